"""Probability calibration and conformal prediction."""
