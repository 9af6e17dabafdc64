"""Define a custom criterion, with its own column, reason code, threshold and saved state."""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import adframe as adf


class Total(adf.Criterion):
    """Deviation of the sum of a mixture's components from the training mean of that sum."""

    name = "total"

    def __init__(self, percentile=99):
        self.percentile = percentile  # Parameters are instance attributes.

    def fit(self, reference):
        # The reference is iterated in blocks, because it can be larger than memory.
        total = sum(block.numbers.sum() for block in reference)
        return {"mean_total": total / len(reference)}  # Fitted state is a dict of arrays.

    def values(self, arrays, block):
        return abs(block.numbers.sum(axis=1) - arrays["mean_total"])

    def threshold(self, arrays, left_out):  # Optional. The default is the 95th percentile.
        return np.percentile(left_out, self.percentile)


rng = np.random.default_rng(0)
soils = 100 * rng.dirichlet([8, 6, 4], 500) + rng.normal(0, 0.1, (500, 3))
train = pl.DataFrame(soils, ["sand", "silt", "clay"])
domain = adf.ApplicabilityDomain(leverage_threshold=None, extra_criteria=[Total()]).fit(train)
print(domain.thresholds_)

# The second sample is near the training rows, but sums to 102%.
batch = pl.DataFrame({"sand": [45.0, 46.0], "silt": [33.0, 33.5], "clay": [22.0, 22.5]})
with tempfile.TemporaryDirectory() as directory:
    domain.save(Path(directory) / "soils.adf")
    # The file contains no code, so the class is passed to load.
    loaded = adf.load(Path(directory) / "soils.adf", criteria=[Total])
    print(loaded.annotate(batch).select("ad_status", "ad_reason", "ad_knn", "ad_total"))
