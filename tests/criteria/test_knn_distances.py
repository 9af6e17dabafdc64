"""Threshold rules, scales, weights, categories and metrics."""

import numpy as np
import polars as pl
import pytest
from criterion_helpers import (
    get_leave_one_out,
    make_column,
    make_correlated_rows,
    make_knn_domain,
    make_single_criterion_domain,
    score_by_refit,
)
from numpy.testing import assert_allclose
from pyod.models.knn import KNN
from rdkit import Chem, DataStructs
from rdkit.Chem import rdFingerprintGenerator
from scipy.spatial.distance import cdist, pdist
from sklearn.preprocessing import FunctionTransformer, RobustScaler, StandardScaler

import adframe as adf

TRAIN, NEW = make_correlated_rows(0, 150), 1.2 * make_correlated_rows(1, 40)
SCALERS = {"standard": StandardScaler, "robust": RobustScaler, None: FunctionTransformer}


def compute_knn_mean(distances, k):
    return np.sort(distances, axis=1)[:, :k].mean(axis=1)


def compute_tukey_fence(values):
    first, third = np.percentile(values, [25, 75])
    return min(third + 1.5 * (third - first), values.max())


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize("scale", SCALERS)
def test_knn_distances_and_threshold_match_pyod(scale, metric):
    scaler = SCALERS[scale]().fit(TRAIN)
    oracle = KNN(0.05, n_neighbors=4, method="mean", metric=metric).fit(scaler.transform(TRAIN))
    domain = make_knn_domain(4, scale=scale, metric=metric).fit(TRAIN)
    expected = oracle.decision_function(scaler.transform(NEW))
    assert_allclose(domain.evaluate(NEW).knn_distance, expected, rtol=1e-9)
    assert_allclose(get_leave_one_out(domain, "ad_knn"), oracle.decision_scores_, rtol=1e-9)
    assert domain.knn_threshold_ == pytest.approx(oracle.threshold_, rel=1e-9)


@pytest.mark.parametrize(
    ("options", "rule"),
    [
        ({"knn_percentile": 80}, lambda values: np.percentile(values, 80)),
        ({"knn_percentile": 100}, np.max),
        ({"knn_threshold": "mean_std"}, lambda values: values.mean() + 3 * values.std()),
        (
            {"knn_threshold": "mean_std", "knn_z": 0.5},
            lambda values: values.mean() + values.std() / 2,
        ),
        ({"knn_threshold": "tukey"}, compute_tukey_fence),
        ({"knn_threshold": 0.7}, lambda values: 0.7),
    ],
)
def test_knn_threshold_rules_match_formulas(options, rule):
    scaler = StandardScaler().fit(TRAIN)
    oracle = KNN(n_neighbors=3, method="mean").fit(scaler.transform(TRAIN))
    domain, threshold = make_knn_domain(3, **options).fit(TRAIN), rule(oracle.decision_scores_)
    assert domain.knn_threshold_ == pytest.approx(threshold, rel=1e-9)
    assert (
        domain.predict(NEW) == (oracle.decision_function(scaler.transform(NEW)) <= threshold)
    ).all()


def test_tukey_fence_capped_at_max_distance():
    assert (
        make_knn_domain(1, "tukey", scale=None).fit(make_column([0, 1, 3, 6, 10])).knn_threshold_
        == 4
    )


def test_annotate_known_distances_give_status_score_and_p_value():
    domain = make_knn_domain(1, 2.0, scale=None, borderline=0.5).fit(make_column([0, 1, 3, 7]))
    scored = domain.annotate(make_column([7, 9, 10, 11, 11.5]))  # left out: 1, 1, 2, 4
    assert scored["ood_score"].to_list() == [0, 1, 1.5, 2, 2.25]
    assert scored["ad_status"].to_list() == ["inside", "inside", "borderline", "outside", "outside"]
    assert scored["ad_pvalue"].to_list() == [1, 3 / 5, 2 / 5, 2 / 5, 1 / 5]
    assert domain.expected_outside_ == 1 / 4


def test_robust_scale_zero_iqr_uses_sd():
    rare = np.r_[np.zeros(140), np.arange(1, 11)] * 1e-3
    train = np.column_stack([TRAIN[:, 0], rare])
    domain = make_knn_domain(scale="robust").fit(train)
    assert domain.evaluate(train[:1] - [0, 0.05]).knn_distance == pytest.approx(0.05 / rare.std())


def test_scale_constant_column_is_one():
    train = np.column_stack([TRAIN, np.full(len(TRAIN), 50)])
    with pytest.warns(adf.AdframeWarning, match="constant"):
        domain = make_knn_domain().fit(train)
    assert domain.evaluate(train[:1] + np.array([0, 0, 0, 0, 3])).knn_distance == pytest.approx(3)


@pytest.mark.parametrize(("metric", "power"), [("euclidean", 2), ("manhattan", 1)])
def test_knn_weights_and_categories_match_brute_force(metric, power):
    rng = np.random.default_rng(0)
    sites, new_sites = rng.choice(list("pqr"), len(TRAIN)), rng.choice(list("pqrs"), len(NEW))
    train = pl.DataFrame(TRAIN, list("abcd")).with_columns(site=sites)
    new = pl.DataFrame(NEW, list("abcd")).with_columns(site=new_sites)
    weights = {"a": 3, "c": 0, "site": 0.7}
    domain = adf.ApplicabilityDomain(knn_k=2, weights=weights, metric=metric)
    scored = domain.fit(train, categorical="site").annotate(new)
    differences = np.abs(NEW[:, None] - TRAIN) / TRAIN.std(axis=0) * [3, 1, 0, 1]
    reduced_distances = (differences**power).sum(axis=2) + 0.7**power * (
        new_sites[:, None] != sites
    )
    assert_allclose(
        scored["ad_knn"], compute_knn_mean(reduced_distances ** (1 / power), 2), rtol=1e-9
    )
    assert (np.isinf(scored["ood_score"].to_numpy()) == (new_sites == "s")).all()
    # Leverage sees neither the weights nor the category.
    assert_allclose(
        scored["ad_leverage"], adf.ApplicabilityDomain().fit(TRAIN).evaluate(NEW).leverage
    )
    assert domain.leverage_threshold_ == pytest.approx(3 * 5 / 150)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ({"z": 1}, "names 'z'"),
        ({"a": -1}, "weight of 'a'"),
        ({"a": np.nan}, "weight of 'a'"),
        ({"a": 0, "b": 0, "c": 0}, "All weights are 0"),
    ],
)
def test_fit_invalid_weights_raises(train, weights, message):
    with pytest.raises(adf.InputError, match=message):
        adf.ApplicabilityDomain(weights=weights).fit(train, id="name")


def test_unseen_category_level_of_one_group_fails_leave_one_out():
    train = pl.DataFrame({"x": np.arange(6.0), "site": list("ppqqrp"), "plot": [1, 2, 3, 3, 4, 4]})
    for groups, unseen in ((None, [4]), ("plot", [2, 3, 4])):
        domain = make_knn_domain(1, 99.0).fit(
            train, features=["x", "site"], categorical="site", groups=groups
        )
        assert (
            np.flatnonzero(get_leave_one_out(domain, "ad_reason") == "unseen_category").tolist()
            == unseen
        )


def test_cosine_matches_scipy_without_leverage():
    domain = adf.ApplicabilityDomain(knn_k=3, metric="cosine").fit(TRAIN - TRAIN.mean(axis=0))
    distances = cdist(NEW, TRAIN - TRAIN.mean(axis=0), "cosine")
    assert_allclose(domain.evaluate(NEW).knn_distance, compute_knn_mean(distances, 3), atol=1e-14)
    assert list(domain.thresholds_) == ["knn"]


@pytest.mark.parametrize("layout", ["columns", "array", "binary"])
def test_tanimoto_layouts_match_rdkit(layout):
    morgan = rdFingerprintGenerator.GetMorganGenerator(radius=2, fpSize=512)
    cores, tails = (
        ["c1ccccc1", "C1CCNCC1", "c1ccoc1", "OC(=O)"],
        ["C", "CCO", "N(C)C", "Cl", "CC#N"],
    )
    smiles = ["", *(core + tail for core in cores for tail in tails), ""]  # "" sets no bit
    fingerprints = [morgan.GetFingerprint(Chem.MolFromSmiles(text)) for text in smiles]
    bits = np.array([list(fingerprint) for fingerprint in fingerprints], np.uint8)
    table = {
        "columns": pl.DataFrame(bits),
        "array": pl.DataFrame({"fp": bits}),
        "binary": pl.DataFrame(
            {"fp": [DataStructs.BitVectToBinaryText(fingerprint) for fingerprint in fingerprints]}
        ),
    }[layout]
    distances = 1 - np.array(
        [
            DataStructs.BulkTanimotoSimilarity(fingerprint, fingerprints[:14])
            for fingerprint in fingerprints
        ]
    )
    domain = adf.ApplicabilityDomain(knn_k=3, metric="tanimoto").fit(table[:14])
    assert_allclose(domain.evaluate(table[14:]).knn_distance, compute_knn_mean(distances[14:], 3))
    held_out_rows = distances[:14] + np.diag(np.full(14, np.inf))
    assert_allclose(get_leave_one_out(domain, "ad_knn"), compute_knn_mean(held_out_rows, 3))


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_knn_groups_excluded_whole(metric):
    groups = np.random.default_rng(0).integers(12, size=len(TRAIN))
    name = metric.replace("manhattan", "cityblock")
    domain = make_knn_domain(3, scale=None, metric=metric, extra_criteria=[adf.Dissimilarity()])
    domain.fit(TRAIN, groups=groups)
    means = score_by_refit(
        lambda training_rows, held_out_rows: compute_knn_mean(
            cdist(held_out_rows, training_rows, name), 3
        ),
        TRAIN,
        groups,
    )
    nearest = score_by_refit(
        lambda training_rows, held_out_rows: cdist(held_out_rows, training_rows, name).min(axis=1),
        TRAIN,
        groups,
    )
    index = nearest / pdist(TRAIN, name).mean()
    assert_allclose(get_leave_one_out(domain, "ad_knn"), means, rtol=1e-7)
    assert_allclose(get_leave_one_out(domain, "ad_dissimilarity"), index, rtol=1e-7, atol=1e-10)
    assert domain.thresholds_ == pytest.approx(
        {"knn": np.percentile(means, 95), "dissimilarity": compute_tukey_fence(index)}
    )


def test_dissimilarity_weights_applied():
    weights = np.array([2, 1, 0.1, 1])
    domain = make_single_criterion_domain(
        adf.Dissimilarity(), weights=dict(zip("abcd", weights, strict=True))
    )
    factors = weights / TRAIN.std(axis=0, ddof=1)
    expected = cdist(NEW * factors, TRAIN * factors).min(axis=1) / pdist(TRAIN * factors).mean()
    scored = domain.fit(pl.DataFrame(TRAIN, list("abcd"))).annotate(NEW)
    assert_allclose(scored["ad_dissimilarity"], expected, rtol=1e-9)
    assert (domain.predict(NEW) == (expected <= domain.thresholds_["dissimilarity"])).all()


def test_calibration_sample_searched_against_all_rows():
    all_distances = get_leave_one_out(make_knn_domain(3).fit(TRAIN), "ad_knn")
    domain = make_knn_domain(3, calibration_rows=40).fit(TRAIN)
    sampled = ~np.isnan(get_leave_one_out(domain, "ad_knn"))
    assert sampled.sum() == 40
    assert (get_leave_one_out(domain, "ad_knn")[sampled] == all_distances[sampled]).all()
    assert domain.knn_threshold_ == pytest.approx(np.percentile(all_distances[sampled], 95))


def test_fit_replicates_are_left_out_together():
    tripled = np.repeat(TRAIN, 3, axis=0)
    grouped = make_knn_domain(3).fit(tripled, groups=np.arange(len(tripled)) // 3)
    assert make_knn_domain(3).fit(tripled).knn_threshold_ == grouped.knn_threshold_
    few_copies = make_knn_domain().fit(np.vstack([TRAIN, TRAIN[:5]]))
    assert not get_leave_one_out(few_copies, "ad_knn")[:5].any()
    assert_allclose(
        get_leave_one_out(grouped, "ad_knn")[::3],
        get_leave_one_out(make_knn_domain().fit(TRAIN), "ad_knn"),
    )


@pytest.mark.parametrize("replicates", [1, 2])
def test_knn_short_wide_table_uses_out_of_fold_scaling(replicates):
    def compute_scaled_distances(scaled_by, training_rows, held_out_rows):
        return cdist(held_out_rows, training_rows, "seuclidean", V=scaled_by.var(axis=0)).min(
            axis=1
        )

    rows = np.random.default_rng(0).lognormal(size=(30, 200))
    groups = np.arange(30) // replicates
    domain = make_knn_domain().fit(rows, groups=groups if replicates > 1 else None)
    refitted = score_by_refit(
        lambda training_rows, held_out_rows: compute_scaled_distances(
            training_rows, training_rows, held_out_rows
        ),
        rows,
        groups,
    )
    textbook = score_by_refit(
        lambda training_rows, held_out_rows: compute_scaled_distances(
            rows, training_rows, held_out_rows
        ),
        rows,
        groups,
    )
    assert_allclose(get_leave_one_out(domain, "ad_knn"), refitted, rtol=1e-9)
    assert domain.knn_threshold_ == pytest.approx(np.percentile(textbook, 95))
    assert domain.expected_outside_ > 0.5
