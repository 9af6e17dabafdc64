"""Fit a domain on real data, score a Parquet file lazily, and validate two batches.

The data are the diabetes patients of Efron, Hastie, Johnstone and Tibshirani (2004), which
scikit-learn includes.
"""

import tempfile
from pathlib import Path

import polars as pl
from sklearn.datasets import load_diabetes

import adframe as adf

diabetes = load_diabetes(scaled=False)
patients = pl.DataFrame(diabetes.data, diabetes.feature_names).with_row_index("patient")
train, batch = patients[:340], patients[340:]

domain = adf.ApplicabilityDomain(knn_k=5).fit(train, id="patient")
print(domain, end="\n\n")

with tempfile.TemporaryDirectory() as directory:
    input_path, output_path = Path(directory, "feed.parquet"), Path(directory, "scored.parquet")
    batch.write_parquet(input_path)
    pl.scan_parquet(input_path).pipe(domain.annotate).sink_parquet(output_path)
    results = pl.read_parquet(output_path)["patient", "ad_status", "ood_score", "ad_nearest_id"]
    print(results.top_k(5, by="ood_score").write_csv(separator="\t", float_precision=2))

domain.validate(batch, max_outside="expected")
print(f"The in-distribution batch of {len(batch)} rows passes the gate.\n")

# The lab starts to report glucose in mmol/L instead of mg/dL.
shifted = batch.with_columns(pl.col("s6") / 18)
try:
    domain.validate(shifted, max_outside="expected")
except adf.OutOfDomainError as error:
    print(f"The shifted batch is rejected: {error}")
