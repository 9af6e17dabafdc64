"""A float64 brute force by direct differences. It shares no code with adframe."""

import numpy as np


def distances(train, query, metric="euclidean", multipliers=1.0, categories=0):
    """Return one query's distance to every training row. The last columns may be categories."""
    if metric == "tanimoto":
        intersection, union = (train * query).sum(axis=1), np.maximum(train, query).sum(axis=1)
        return 1 - intersection / np.maximum(union, 1)
    if metric == "cosine":
        rows = np.vstack([train, query]) * multipliers
        norms = np.linalg.norm(rows, axis=1)
        unit_vectors = rows / np.where(norms > 0, norms, 1)[:, None]
        cosine_distances = np.square(unit_vectors[:-1] - unit_vectors[-1]).sum(axis=1) / 2
        return np.where((norms[:-1] > 0) & (norms[-1] > 0), cosine_distances, 1)
    differences = np.abs(train - query)
    if categories:
        differences[:, -categories:] = differences[:, -categories:] > 0
    differences = differences * multipliers
    with np.errstate(over="ignore"):
        return (
            differences.sum(axis=1)
            if metric == "manhattan"
            else np.sqrt(np.square(differences).sum(axis=1))
        )


def nearest(train, queries, k, *, hidden=None, **options):
    """Return the distances and rows of the k nearest. `hidden[q]` masks q's excluded rows."""
    nearest_distances, rows = np.empty((len(queries), k)), np.empty((len(queries), k), int)
    for index, query in enumerate(queries):
        all_distances = distances(train, query, **options)
        candidates = np.arange(len(train)) if hidden is None else np.flatnonzero(~hidden[index])
        rows[index] = candidates[np.argsort(all_distances[candidates], kind="stable")[:k]]
        nearest_distances[index] = all_distances[rows[index]]
    return nearest_distances, rows
