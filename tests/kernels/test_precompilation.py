"""After `compile_kernels`, no job compiles. As a script, this file checks that."""

import importlib
import os
import pkgutil
import subprocess
import sys
from pathlib import Path

import daily_feed
import numpy as np
import polars as pl
import pytest

import adframe as adf
from adframe import _kernels
from adframe._kernels.jit import KERNELS


@pytest.mark.slow
def test_compile_kernels_covers_signatures_of_all_jobs(tmp_path):
    """A new process, since other tests have added signatures to the kernels of this one."""
    paths = Path(adf.__file__).parents[1], Path(daily_feed.__file__).parent
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))}
    subprocess.run([sys.executable, __file__], cwd=tmp_path, env=environment, check=True)


def count_signatures():
    return {kernel.py_func: len(kernel.signatures) for kernel in KERNELS}


def run_varied_jobs(directory):
    rng = np.random.default_rng(1)
    feed = daily_feed.make_feed(0, 22, 30).drop("time").cast({"site": pl.Categorical})
    jobs = [
        (feed, {"scale": "robust", "knn_k": np.int32(3), "borderline": 1}),
        (feed, {"metric": "manhattan", "extra_criteria": [adf.Dissimilarity(), adf.Range()]}),
        (rng.normal(size=(300, 1)).astype(np.float32), {"knn_threshold": 1}),
        (np.asfortranarray(rng.normal(size=(300, 70))), {"extra_criteria": [adf.PCA(3)]}),
        (rng.normal(size=(300, 20)), {"metric": "cosine", "extra_criteria": [adf.Mahalanobis()]}),
        (rng.random((300, 200)) < 0.2, {"knn_k": 3}),
    ]
    for index, (table, parameters) in enumerate(jobs):
        domain = adf.ApplicabilityDomain(**parameters)
        domain.fit(table, groups=np.arange(len(table)) // 3).save(directory / f"{index}.adf")
        for estimator in domain, adf.load(directory / f"{index}.adf"):
            for rows in table[:1], table[::2]:
                estimator.predict(rows)
                estimator.explain(rows)
                estimator.neighbors(rows, k=200)
                estimator.summary(rows, "expected")


if __name__ == "__main__":
    adf.compile_kernels()
    for module in pkgutil.walk_packages(_kernels.__path__, "adframe._kernels."):
        importlib.import_module(module.name)
    counts = count_signatures()
    assert all(counts.values()), [function for function, count in counts.items() if not count]
    run_varied_jobs(Path.cwd())
    assert count_signatures() == counts, count_signatures().items() - counts.items()
