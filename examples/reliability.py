"""Separate a classifier's reliable predictions from those that require review.

Requires the `models` extra. The data are scikit-learn's copy of the Wisconsin breast cancer set.
"""

import polars as pl
from sklearn.datasets import load_breast_cancer

import adframe as adf

dataset = load_breast_cancer()
biopsies = (
    pl.DataFrame(dataset.data, schema=dataset.feature_names.tolist())
    .with_columns(diagnosis=dataset.target_names[dataset.target])
    .sample(fraction=1, shuffle=True, seed=0)
)
train, test = biopsies[:400], biopsies[400:]

model = adf.ReliabilityModel(random_state=0).fit(train, "diagnosis", label_pos="malignant")
print(model)

print("\nExpected metrics, from the out-of-bag scores:")
print(model.eval().by_reliable)

print("\nObserved metrics on the test rows:")
print(model.eval(test, "diagnosis").by_reliable)

print("\nCoverage by distance at 95%, without a refit:")
print(model.eval(test, "diagnosis", n_bins=3, conformal_alpha=0.05).by_distance)

print("\nUnreliable rows, by descending ood_score:")
unreliable = model.annotate(test).filter(~pl.col("reliable")).sort("ood_score", descending=True)
print(unreliable["diagnosis", "score", "score_std", "conformal_set", "ad_status"].head())

print("\nFeature contributions of the first row:")
print(model.domain_.explain(unreliable.head(1))["feature", "value", "neighbor_value", "share"])
