"""Synthetic benchmark data, and molecules made from those included with RDKit."""

import functools
from pathlib import Path

import numpy as np
import polars as pl
lazy from rdkit import Chem, RDConfig, RDLogger


def generate_gaussian(rng, row_count, feature_count):
    return rng.normal(size=(row_count, feature_count))


def generate_clustered(rng, row_count, feature_count):
    """Return 40 clusters, each near a subspace of up to 6 dimensions."""
    rows, labels = rng.normal(0, 0.1, (row_count, feature_count)), rng.integers(40, size=row_count)
    for label in range(40):
        mask, rank = labels == label, min(6, feature_count)
        basis = rng.normal(size=(rank, feature_count)) / np.sqrt(rank)
        rows[mask] += rng.normal(0, 3, feature_count) + rng.normal(size=(mask.sum(), rank)) @ basis
    return rows


def generate_factors(rng, row_count, feature_count):
    """Return nonlinear functions of up to 9 latent factors, with 10% noise."""
    rank = min(9, -(-feature_count // 3))
    loadings = rng.normal(size=(rank, feature_count)) / np.sqrt(rank)
    signal = np.tanh(rng.normal(size=(row_count, rank)) @ loadings)
    return signal + rng.normal(0, 0.06, signal.shape)


def generate_lognormal(rng, row_count, feature_count):
    return rng.lognormal(0, 1.5, (row_count, feature_count))


def generate_outlier(rng, row_count, feature_count):
    rows = rng.normal(size=(row_count, feature_count))
    rows[0] = 1e6
    return rows


def generate_discrete(rng, row_count, feature_count):
    """Return Poisson counts in which each distinct row occurs about 20 times."""
    return rng.poisson(1.5, (row_count // 20, feature_count)).astype(float)[
        rng.integers(row_count // 20, size=row_count)
    ]


@functools.cache
def _load_smiles():
    RDLogger.DisableLog("rdApp.*")
    lines = Path(RDConfig.RDDataDir, "NCI", "first_5K.smi").read_text().splitlines()
    texts = [line.split()[0] for line in lines]
    return [text for text in texts if "." not in text and Chem.MolFromSmiles(text)]


def generate_molecules(count):
    """Yield the NCI's compounds, then compounds made by bonding two of the smaller ones."""
    rng, short_smiles = (
        np.random.default_rng(0),
        [text for text in _load_smiles() if len(text) < 32],
    )
    yield from map(Chem.MolFromSmiles, _load_smiles()[:count])
    count -= len(_load_smiles())
    while count > 0:
        first, second = rng.integers(len(short_smiles), size=2)
        if molecule := Chem.MolFromSmiles(short_smiles[first] + short_smiles[second]):
            count -= 1
            yield molecule


GENERATORS = {
    "gaussian": generate_gaussian,
    "clustered": generate_clustered,
    "factors": generate_factors,
    "lognormal": generate_lognormal,
    "outlier": generate_outlier,
    "discrete": generate_discrete,
}


def generate_workload(distribution, row_count, feature_count, query_count, shifted=False):
    """Return training and query rows. `shifted` adds 3 standard deviations to the query rows."""
    rows = GENERATORS[distribution](
        np.random.default_rng(row_count + feature_count), row_count + query_count, feature_count
    )
    train, batch = rows[:row_count], rows[row_count:]
    return train, batch + 3 * train.std(axis=0) * shifted


def to_frame(rows):
    return pl.DataFrame(
        {f"f{index}": np.ascontiguousarray(column) for index, column in enumerate(rows.T)}
    )


def add_nulls(table):
    """Make 20% of the values null, in half of the columns."""
    masks = np.random.default_rng(0).random((table.width // 2, len(table))) < 0.2
    return table.with_columns(
        column.set(pl.Series(mask), None) for column, mask in zip(table, masks, strict=False)
    )


def add_categories(table, level_counts=(3, 4, 6, 12) * 3):
    """Append independent categories, whose level frequencies decrease geometrically."""
    rng = np.random.default_rng(0)
    return table.with_columns(
        pl.Series(f"c{index}", rng.geometric(2 / count, len(table)) % count)
        .cast(pl.String)
        .cast(pl.Categorical)
        for index, count in enumerate(level_counts)
    )
