"""Compare 90% regression intervals with crepes and MAPIE on compounds with new scaffolds.

python tests/benchmarks/intervals.py [DATA_DIRECTORY] [--repeats 3] [--split rare]

All methods share one fitted forest, one calibration set and one definition of "inside". The data
are ESOL (Delaney 2004) and two ChEMBL sets (van Tilborg, Alenicheva and Grisoni 2022).
"""

import argparse
import itertools
import warnings
from pathlib import Path
from typing import NamedTuple

from harness import print_header, print_row

import numpy as np
import polars as pl
from crepes import WrapRegressor
from crepes.extras import DifficultyEstimator, MondrianCategorizer
from mapie.conformity_scores import ResidualNormalisedScore
from mapie.regression import SplitConformalRegressor
from rdkit import Chem
from rdkit.Chem import Descriptors, rdFingerprintGenerator
from rdkit.Chem.Scaffolds.MurckoScaffold import MurckoScaffoldSmiles
from sklearn.ensemble import RandomForestRegressor
from sklearn.model_selection import GroupShuffleSplit, train_test_split

import adframe as adf

ALPHA = 0.1
TEST_FRACTION = 0.2
CALIBRATION_FRACTION = 0.25
LABEL_COLUMNS = {
    "delaney_esol": "measured log solubility in mols per litre",
    "thrombin_ki": "pki",
    "serotonin_5ht1a_ki": "pki",
}


class Compounds(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    scaffolds: np.ndarray

    def take_rows(self, indices):
        return Compounds(*(array[indices] for array in self))


def read_compounds(path):
    """Return the compounds of the CSV file at `path` in each representation."""
    table = pl.read_csv(path)
    molecules = [Chem.MolFromSmiles(smiles.strip()) for smiles in table["smiles"]]
    descriptors = np.array(
        [list(Descriptors.CalcMolDescriptors(molecule, np.nan).values()) for molecule in molecules]
    )
    generator = rdFingerprintGenerator.GetMorganGenerator(radius=2, fpSize=1024)
    matrices = {
        # The peers reject NaN, and trees reject values beyond float32.
        "descriptors": descriptors[:, (np.abs(descriptors) < 1e30).all(axis=0)],
        "fingerprints": np.array(list(map(generator.GetFingerprintAsNumPy, molecules))),
    }
    y = table[LABEL_COLUMNS[path.stem]].to_numpy()
    scaffolds = np.array([MurckoScaffoldSmiles(mol=molecule) for molecule in molecules])
    return {name: Compounds(X, y, scaffolds) for name, X in matrices.items()}


def split_compounds(compounds, split, seed):
    """Return training, calibration and test compounds. Only the last have their own scaffolds."""
    _, groups, sizes = np.unique(compounds.scaffolds, return_inverse=True, return_counts=True)
    if split == "rare":
        order = np.lexsort((np.random.default_rng(seed).random(len(sizes)), sizes))
        is_test = np.isin(groups, order[sizes[order].cumsum() <= TEST_FRACTION * len(groups)])
        known, test = np.flatnonzero(~is_test), np.flatnonzero(is_test)
    else:
        splitter = GroupShuffleSplit(1, test_size=TEST_FRACTION, random_state=seed)
        known, test = next(splitter.split(groups, groups=groups))
    train, calibration = train_test_split(known, test_size=CALIBRATION_FRACTION, random_state=seed)
    return map(compounds.take_rows, (train, calibration, test))


def create_forest(seed, **options):
    return RandomForestRegressor(100, max_features=0.2, random_state=seed, **options)


def predict_adframe(forest, train, calibration, test, *, use_groups):
    model = adf.ReliabilityModel(forest.random_state).fit(
        train.X,
        train.y,
        model=forest,
        groups=train.scaffolds if use_groups else None,
        calibration=tuple(calibration) if use_groups else calibration[:2],
        conformal_alpha=ALPHA,
    )
    result = model.predict(test.X)
    return result[["conformal_low", "conformal_high"]].to_numpy(), result["in_domain"].to_numpy()


def predict_crepes(forest, train, calibration, test):
    def compute_tree_std(X):
        return np.std([tree.predict(X) for tree in forest.estimators_], axis=0)

    def fit_difficulty(**options):
        return DifficultyEstimator().fit(train.X, **options)

    tree_std = fit_difficulty(f=compute_tree_std)
    residuals = train.y - forest.oob_prediction_
    recipes = {
        "constant width": {},
        "tree std": {"de": tree_std},
        "tree std + 0.25": {"de": fit_difficulty(f=compute_tree_std, beta=0.25)},
        "tree variance": {"de": fit_difficulty(learner=forest, scaler=True, beta=0.1)},
        "kNN distance": {"de": fit_difficulty()},
        "kNN label std": {"de": fit_difficulty(y=train.y, beta=0.25)},
        "kNN residuals": {"de": fit_difficulty(residuals=residuals, beta=0.25)},
        "Mondrian by tree std": {
            "mc": MondrianCategorizer().fit(calibration.X, de=tree_std, no_bins=4)
        },
    }
    for name, options in recipes.items():
        regressor = WrapRegressor(forest)
        regressor.calibrate(calibration.X, calibration.y, seed=0, **options)
        yield f"crepes, {name}", regressor.predict_int(test.X, confidence=1 - ALPHA)


def predict_mapie(forest, calibration, test):
    residual_model = create_forest(0, min_samples_leaf=5)
    scores = {
        "constant width": "absolute",
        "residual model": ResidualNormalisedScore(residual_model, split_size=0.5, random_state=0),
    }
    for name, score in scores.items():
        regressor = SplitConformalRegressor(forest, 1 - ALPHA, score, prefit=True)
        regressor.conformalize(calibration.X, calibration.y)
        yield f"MAPIE, {name}", regressor.predict_interval(test.X)[1][:, :, 0]


def evaluate_split(compounds, split, seed):
    """Return a row for each method and test compound."""
    train, calibration, test = split_compounds(compounds, split, seed)
    forest = create_forest(seed, oob_score=True).fit(train.X, train.y)
    bounds, inside = predict_adframe(forest, train, calibration, test, use_groups=False)
    grouped_bounds, _ = predict_adframe(forest, train, calibration, test, use_groups=True)
    methods = [
        ("adframe", bounds),
        ("adframe, scaffolds as groups", grouped_bounds),
        *predict_crepes(forest, train, calibration, test),
        *predict_mapie(forest, calibration, test),
    ]
    frames = []
    for method, (low, high) in ((name, array.T) for name, array in methods):
        miss = np.maximum(low - test.y, 0) + np.maximum(test.y - high, 0)
        columns = {"inside": inside, "covered": miss == 0, "width": high - low}
        frames.append(
            pl.DataFrame(columns | {"score": high - low + 2 / ALPHA * miss, "method": method})
        )
    return pl.concat(frames)


def print_results(rows):
    """Pool the repeats of each data set and representation, and then average those."""
    covered = pl.col("covered")
    by_setting = rows.group_by("method", "setting", maintain_order=True).agg(
        pl.col("width", "score").mean(),
        inside=covered.filter("inside").mean(),
        outside=covered.filter(~pl.col("inside")).mean(),
    )
    means = by_setting.drop("setting").group_by("method", maintain_order=True).mean()
    print_header("method", "coverage inside", "outside", "width", "interval score")
    for method, width, score, inside, outside in means.iter_rows():
        print_row(method, f"{inside:.1%}", f"{outside:.1%}", f"{width:.2f}", f"{score:.3f}")
    print()
    print_header("setting", "adframe inside", "outside", "interval score", "best peer", "its score")
    for (setting,), frame in by_setting.group_by("setting", maintain_order=True):
        _, _, _, score, inside, outside = frame.row(by_predicate=pl.col("method") == "adframe")
        peers = frame.filter(~pl.col("method").str.starts_with("adframe")).sort("score")
        cells = f"{inside:.1%}", f"{outside:.1%}", f"{score:.3f}"
        print_row(setting, *cells, peers["method"][0], f"{peers['score'][0]:.3f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", nargs="?", type=Path, default=Path("../shared/data"))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument(
        "--split", choices=["rare", "random"], default="rare", help="the scaffolds to test on"
    )
    options = parser.parse_args()
    paths = [options.directory / f"{name}.csv" for name in LABEL_COLUMNS]
    if missing_paths := [str(path) for path in paths if not path.exists()]:
        print(f"Skipped, because these files are missing: {', '.join(missing_paths)}")
        return
    warnings.simplefilter("ignore", adf.AdframeWarning)
    frames = []
    for path in paths:
        cases = itertools.product(read_compounds(path).items(), range(options.repeats))
        for (representation, compounds), seed in cases:
            frame = evaluate_split(compounds, options.split, seed)
            frames.append(frame.with_columns(setting=pl.lit(f"{path.stem}, {representation}")))
    print_results(pl.concat(frames))


if __name__ == "__main__":
    main()
