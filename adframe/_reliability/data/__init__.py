"""Training data: rows, labels, estimator inputs and resampling."""
