"""Training and prediction of the ensemble members."""
