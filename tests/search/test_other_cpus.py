"""The kernels select instructions by CPU, so each variant is compiled and run."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import adframe as adf
from adframe._kernels.jit import has_cpu_feature

AVX2 = "+avx,+avx2,+fma,+bmi,+bmi2,+popcnt,+sse4.2"
TARGETS = {
    "generic": ("generic", "", ""),
    "avx2": ("haswell", AVX2, "avx2"),
    "avx2 with vnni": ("alderlake", f"{AVX2},+avxvnni,-gfni,-vaes", "avxvnni"),
    "avx512 without vnni": ("skylake-avx512", f"{AVX2},+avx512f,+avx512bw,+avx512vl", "avx512bw"),
}
PROGRAM = """
import sys, numpy as np, polars as pl, adframe as adf
for name in sys.argv[1:]:
    actual = adf.load(name + ".adf").annotate(pl.read_parquet(name + ".parquet"))
    np.save(name + "-actual.npy", actual["ad_knn", "ad_nearest_train", "ood_score"].to_numpy())
"""


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The reference has extreme outliers")
@pytest.mark.parametrize("target", TARGETS)
def test_search_other_cpu_target_gives_identical_distances(target, tmp_path):
    cpu, features, required_feature = TARGETS[target]
    if required_feature and not has_cpu_feature(required_feature):
        pytest.skip(f"the CPU does not support {required_feature}")
    rng, expected = np.random.default_rng(0), {}
    normal = rng.normal(size=(4300, 150))
    cases = {
        "narrow": normal[:, :2],
        "keys": np.exp(normal[:, :21]),
        "projected": np.tanh(normal[:, :6] @ normal[:6, :60]) + normal[:, 90:] / 20,
        "categories": np.column_stack([normal[:, :3], rng.integers(5, size=(4300, 7))]),
        "16_bit": np.vstack([np.full(21, 1e30), normal[1:, :21]]),
        "8_bit": np.exp(normal),
        "fingerprints": rng.random((4300, 300)) < 0.1,
    }
    for name, values in cases.items():
        rows = pl.DataFrame(values.astype(float))
        if name == "categories":
            rows = rows.with_columns(pl.nth(range(3, 10)).cast(pl.String).cast(pl.Categorical))
        domain = adf.ApplicabilityDomain(
            knn_k=5,
            metric="tanimoto" if name == "fingerprints" else "euclidean",
            **{"scale": None, "leverage_threshold": None} if name == "16_bit" else {},
        )
        domain.fit(rows[:4000]).save(tmp_path / f"{name}.adf")
        rows[4000:].write_parquet(tmp_path / f"{name}.parquet")
        expected[name] = domain.annotate(rows[4000:])[
            "ad_knn", "ad_nearest_train", "ood_score"
        ].to_numpy()
    environment = {
        "NUMBA_CPU_NAME": cpu,
        "NUMBA_CPU_FEATURES": features,
        "NUMBA_CACHE_DIR": str(tmp_path),
        "PYTHONPATH": str(Path(adf.__file__).parents[1]),
    }
    subprocess.run(
        [sys.executable, "-c", PROGRAM, *cases],
        cwd=tmp_path,
        env=os.environ | environment,
        check=True,
    )
    for name in cases:
        actual = np.load(tmp_path / f"{name}-actual.npy")
        np.testing.assert_array_equal(actual[:, :2], expected[name][:, :2])
        np.testing.assert_allclose(actual[:, 2], expected[name][:, 2], rtol=1e-12)
