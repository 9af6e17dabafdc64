"""Embeddings: reject a batch that contains a class absent from the training set.

Requires scikit-learn, for its handwritten digits and a small network.
"""

import numpy as np
import polars as pl
from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier

import adframe as adf

images, digits = load_digits(return_X_y=True)
images /= 16
train_mask = (np.random.default_rng(0).random(len(digits)) < 0.7) & (digits != 4)
network = MLPClassifier([128], learning_rate_init=0.003, tol=0.003, random_state=0)
network.fit(images[train_mask], digits[train_mask])

# A 2-D array becomes one Array column, with one feature per element.
hidden = np.maximum(images @ network.coefs_[0] + network.intercepts_[0], 0).astype(np.float32)
table = pl.DataFrame({"image": np.arange(len(digits)), "digit": digits, "embedding": hidden})
train, test = table.filter(train_mask), table.filter(~train_mask)

domain = adf.ApplicabilityDomain(knn_k=5, metric="cosine", coverage=0.95)
domain.fit(train, features=["embedding"], id="image")

inside_fractions = test.group_by("digit").agg(inside=domain.contains().mean().round(2))
print(inside_fractions.sort("digit"))
print(domain.neighbors(test.head(1), k=3))

# At coverage=0.95, about 5% of in-distribution rows are outside, so the gate tests for an excess.
domain.validate(test.filter(pl.col("digit") != 4), max_outside="expected")
print("Without digit 4, the batch passes.")
try:
    domain.validate(test, max_outside="expected")
except adf.OutOfDomainError as error:
    print(f"With digit 4, it is rejected: {error.n_outside} of {error.n_rows} rows are outside.")
