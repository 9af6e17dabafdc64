"""A user's classes. The fixture `user_classes.pickle` names this module and both classes."""

import numpy as np

import adframe as adf


class WeightedSum(adf.Criterion):
    name = "weighted_sum"

    def __init__(self, weights):
        self.weights = np.asarray(weights)

    def fit(self, reference):
        return {"mean": reference.moments.mean @ self.weights}

    def values(self, arrays, block):
        return abs(block.numbers @ self.weights - arrays["mean"])


class NamedDomain(adf.ApplicabilityDomain):
    note = None
