"""Test cases that together cover every metric, feature type, criterion and index layout."""

import numpy as np
import polars as pl
from stress_oracle import Case

import adframe as adf

N_TRAIN, N_BATCH = 60, 24
_ROW_COUNT = N_TRAIN + N_BATCH


def _make_floats(width):
    """The standard deviation increases over the last 12 rows of the batch."""
    spread = np.concatenate([np.ones(_ROW_COUNT - 12), np.geomspace(1.2, 6, 12)])[:, None]
    return (np.random.default_rng(width).normal(size=(_ROW_COUNT, width)) * spread).round(3) + 0.5


def _make_columns(width):
    return {
        f"x{index}": column * 10.0 ** (index % 3)
        for index, column in enumerate(_make_floats(width).T)
    }


def _make_bits(width):
    rng = np.random.default_rng(width)
    scaffolds = rng.random((4, width)) < 0.3
    flips = (
        rng.random((_ROW_COUNT, width))
        < np.where(np.arange(_ROW_COUNT) < _ROW_COUNT - 8, 0.05, 0.4)[:, None]
    )
    return (scaffolds[np.arange(_ROW_COUNT) % 4] ^ flips).astype(np.uint8)


def _make_levels(*names):
    return [*np.random.default_rng(len(names)).choice(names, _ROW_COUNT - 1).tolist(), "new"]


def _make_case(columns, roles=(), **options):
    """Row 3 of the batch has a null."""
    frame = pl.DataFrame(columns).with_columns(
        name=pl.format("r{}", pl.int_range(_ROW_COUNT)), site=pl.int_range(_ROW_COUNT) % 10
    )
    train, batch = frame[:N_TRAIN], frame[N_TRAIN:]
    batch = batch.with_columns(pl.when(pl.int_range(N_BATCH) != 3).then(pl.first()).name.keep())
    return Case(train, batch, options, {"features": list(columns), "id": "name", **dict(roles)})


def _make_all_criteria():
    return [adf.Range(), adf.Standardization(), adf.Mahalanobis(), adf.PCA(2), adf.Dissimilarity()]


# The column names are those of the frozen files in tests/compatibility.
CASES = {
    "narrow": _make_case(_make_columns(3), knn_k=3),
    "criteria": _make_case(_make_columns(6), knn_k=2, extra_criteria=_make_all_criteria()),
    "robust_grouped": _make_case(
        _make_columns(5) | {"colour": _make_levels("red", "green", "blue")},
        {"categorical": ["colour"], "groups": "site"},
        scale="robust",
        weights={"x1": 3.0, "colour": 0.5},
        leverage_intercept=True,
        knn_threshold="tukey",
        extra_criteria=_make_all_criteria(),
    ),
    "manhattan": _make_case(
        _make_columns(5) | {"colour": _make_levels("a", "b")},
        {"categorical": ["colour"]},
        metric="manhattan",
        weights={"x0": 0.0},
        knn_k=2,
        coverage=0.9,
        extra_criteria=[adf.Dissimilarity()],
    ),
    "cosine": _make_case(
        {"embedding": _make_floats(8).astype(np.float32)},
        {"groups": "site"},
        metric="cosine",
        knn_k=2,
        extra_criteria=[adf.Dissimilarity(), adf.Range()],
    ),
    "wide": _make_case(
        {"spectrum": _make_floats(64).tolist()},
        leverage_threshold=None,
        scale=None,
        knn_threshold="mean_std",
        extra_criteria=[adf.PCA(2)],
    ),
    "repeats": _make_case(
        {
            "a": np.arange(_ROW_COUNT) % 3,
            "b": np.arange(_ROW_COUNT) % 5 + np.arange(_ROW_COUNT) // 76 * 3,
        },
        knn_k=5,
        knn_threshold=0.5,
    ),
    "levels": _make_case(
        {"colour": _make_levels("a", "b", "c"), "size": np.arange(_ROW_COUNT) % 4},
        {"categorical": ["colour", "size"], "groups": "site"},
        knn_k=4,
    ),
    "bits": _make_case({"bits": _make_bits(40)}, {"groups": "site"}, metric="tanimoto", knn_k=3),
    "packed": _make_case(
        {"bits": [row.tobytes() for row in np.packbits(_make_bits(136), axis=1)]},
        metric="tanimoto",
        extra_criteria=[adf.Dissimilarity()],
    ),
}
