"""The peers of `metrics.py`. Each function returns (query count, call) pairs by peer name."""

import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import harness  # noqa: F401

import faiss
import numpy as np
from FPSim2 import FPSim2Engine
from FPSim2.io import create_db_file
from rdkit import DataStructs
from usearch.index import MetricKind, search


def prepare_tanimoto(molecules, training, queries, packed, k):
    """Also return the mean distances of the first queries, according to RDKit."""

    def search_rdkit():
        rows = (DataStructs.BulkTanimotoSimilarity(query, training) for query in queries[:50])
        return [1 - np.partition(row, -k)[-k:].mean() for row in rows]

    with tempfile.TemporaryDirectory() as directory:
        path = str(Path(directory, "fingerprints.h5"))
        indexed_molecules = ([molecule, index] for index, molecule in enumerate(molecules))
        create_db_file(indexed_molecules, path, "rdkit", "Morgan", {"radius": 2, "fpSize": 2048})
        engine = FPSim2Engine(path)
    pool, subset, train = ThreadPoolExecutor(os.cpu_count()), queries[:500], packed[: len(training)]
    calls = {
        "usearch exact": lambda: search(train, packed[-500:], k, MetricKind.Tanimoto, exact=True),
        "FPSim2": lambda: [
            engine.top_k(query, k, 0.0, n_workers=os.cpu_count()) for query in subset
        ],
        "FPSim2, a query per thread": lambda: list(
            pool.map(lambda query: engine.top_k(query, k, 0.0), subset)
        ),
    }
    peers = {name: (len(subset), call) for name, call in calls.items()}
    return {"RDKit bulk (one core)": (50, lambda: search_rdkit())} | peers, search_rdkit()


def prepare_cosine(train, batch, k):
    """Also return the mean distances of `batch`, according to faiss."""
    index = faiss.IndexFlatIP(train.shape[1])
    faiss.normalize_L2(train)
    faiss.normalize_L2(batch)
    index.add(train)
    distances = 1 - index.search(batch, k)[0].mean(axis=1)
    return {"faiss": (len(batch), lambda: index.search(batch, k))}, distances
