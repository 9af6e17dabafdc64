"""Exact nearest-neighbor libraries, each configured with all cores and its fastest dtype.

A peer is a dtype and a `build(rows)` that returns `query(rows, k)`. This module runs in the
peers' process.
"""

import collections
import contextlib
import functools
import os
import time

from harness import measure_seconds

import faiss
import napf
import numpy as np
import pykdtree.kdtree
import scipy.spatial
import sklearn.neighbors

CORE_COUNT = os.cpu_count()
_MAX_FIT_SECONDS = 1.5


_Trial = collections.namedtuple("_Trial", "query_seconds build_seconds query build rows queries")


def _build_faiss(rows):
    index = faiss.IndexFlatL2(rows.shape[1])
    index.add(rows)
    return index.search


def _make_sklearn_builder(module, algorithm):
    return lambda rows: module.NearestNeighbors(algorithm=algorithm, n_jobs=-1).fit(rows).kneighbors


def _build_scipy(rows):
    tree = scipy.spatial.cKDTree(rows, balanced_tree=False)
    return lambda queries, k: tree.query(queries, k, workers=-1)


def _build_napf(rows):
    return napf.KDT(rows, leaf_size=16, nthread=CORE_COUNT).knn_search


BRUTE_FORCE_PEERS = {
    "faiss": (np.float32, _build_faiss),
    "scikit-learn": (np.float64, _make_sklearn_builder(sklearn.neighbors, "brute")),
}
TREE_PEERS = {
    "scikit-learn tree": (np.float64, _make_sklearn_builder(sklearn.neighbors, "kd_tree")),
    "cKDTree": (np.float64, _build_scipy),
    "pykdtree": (np.float32, lambda rows: pykdtree.kdtree.KDTree(rows).query),
    "napf": (np.float32, _build_napf),
}
with contextlib.suppress(ImportError):
    import sklearnex.neighbors

    BRUTE_FORCE_PEERS["intelex"] = (np.float32, _make_sklearn_builder(sklearnex.neighbors, "brute"))
    TREE_PEERS["intelex tree"] = (np.float32, _make_sklearn_builder(sklearnex.neighbors, "kd_tree"))


def _time_call(call):
    start = time.perf_counter()
    return call(), time.perf_counter() - start


def _run_trials(arrays_by_dtype, k):
    """Return each peer's seconds per query, on a subset of the batch, and its build."""
    trials, width = {}, arrays_by_dtype[np.float32][0].shape[1]
    for name, (dtype, build) in (BRUTE_FORCE_PEERS | (TREE_PEERS if width < 256 else {})).items():
        if name == "pykdtree" and width > 127:
            continue  # its limit
        rows, queries = arrays_by_dtype[dtype]
        query, build_seconds = _time_call(functools.partial(build, rows))
        query(queries[:2], k)
        best_cost = min((trial.query_seconds for trial in trials.values()), default=np.inf)
        # Small subsets understate a peer, so only a very slow one is dropped on their evidence.
        for size, max_ratio in (16, 50), (256, 10), (2048, 4), (16384, 1):
            subset = queries[:size]
            elapsed = _time_call(functools.partial(query, subset, k))[1]
            is_slow = elapsed > 0.04 and elapsed / len(subset) > max_ratio * best_cost
            if is_slow or (elapsed > 0.1 and size > 16) or size >= len(queries):
                break
        trials[name] = _Trial(elapsed / len(subset), build_seconds, query, build, rows, queries)
        time.sleep(0.05)
    return trials


def _select_peer(estimates, calls):
    """Return the name and call of the fastest peer. Only near contenders are timed in full."""
    names = [name for name in calls if estimates[name] < 2 * min(estimates.values())]
    if len(names) > 1:
        names.sort(key=lambda name: measure_seconds(calls[name], 1, 0.1))
    return names[0], calls[names[0]]


def select_fastest(train, batch, k, self_query_count):
    """Return the fastest peer's name and call, for `batch` and for a build with a self-query.

    The second is None without `self_query_count`, or if it would take too long.
    """
    arrays_by_dtype = {
        dtype: [np.ascontiguousarray(rows, dtype) for rows in (train, batch)]
        for dtype in (np.float32, np.float64)
    }
    trials = _run_trials(arrays_by_dtype, k)
    fastest_search = _select_peer(
        {name: trial.query_seconds for name, trial in trials.items()},
        {name: functools.partial(trial.query, trial.queries, k) for name, trial in trials.items()},
    )

    def build_and_query(trial):
        trial.build(trial.rows)(trial.rows[:self_query_count], k + 1)

    estimates = {
        name: trial.build_seconds + trial.query_seconds * self_query_count
        for name, trial in trials.items()
    }
    if not self_query_count or min(estimates.values()) > _MAX_FIT_SECONDS:
        return fastest_search, None
    calls = {name: functools.partial(build_and_query, trial) for name, trial in trials.items()}
    return fastest_search, _select_peer(estimates, calls)
