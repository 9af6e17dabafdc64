"""Round trips and corruption of saved domains."""

import os
import signal
import subprocess
import sys

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal

import adframe as adf
from adframe._domain import get_fitted_state
from adframe._fitting import index_builder
from adframe._storage import archive
from adframe._storage.archive import FORMAT_VERSION, write_archive
from adframe._tables import partitions


@pytest.fixture
def saved_path(domain, tmp_path):
    domain.save(tmp_path / "model.adf")
    return tmp_path / "model.adf"


@pytest.fixture
def low_memory_budget(monkeypatch):
    """Lower the memory limits so that a few thousand rows spill to disk."""
    monkeypatch.setattr(index_builder, "SEGMENT_BYTES", 60_000)
    monkeypatch.setattr(partitions, "MEMORY_BUDGET", 10_000)
    monkeypatch.setattr("adframe._tables.base.choose_batch_row_count", lambda schema: 700)


class Total(adf.Criterion):
    name = "total"

    def __init__(self, power=1):
        self.power = power

    def fit(self, reference):
        return {"baseline": reference.moments.mean.sum()}

    def values(self, arrays, block):
        return abs(block.numbers.sum(axis=1) - arrays["baseline"]) ** np.sum(self.power)


def test_load_saved_domain_equals_original(domain, saved_path, batch):
    loaded = adf.load(saved_path)
    assert_frame_equal(loaded.annotate(batch), domain.annotate(batch), check_exact=True)
    assert (loaded.get_params(), loaded.describe()) == (domain.get_params(), domain.describe())
    assert pa.ipc.open_file(saved_path).read_all().schema.metadata == {b"adframe_format": b"2"}
    loaded.save(saved_path)  # over the file that it is mapped from
    assert_frame_equal(loaded.reference().collect(), adf.load(saved_path).reference().collect())


def test_save_different_n_jobs_writes_identical_bytes(train, saved_path, tmp_path):
    adf.ApplicabilityDomain(knn_k=3, n_jobs=3).fit(train, id="name").save(tmp_path / "other.adf")
    assert (tmp_path / "other.adf").read_bytes() == saved_path.read_bytes()


def test_save_url_round_trips(domain, batch):
    domain.save("memory://models/a.adf")
    assert_frame_equal(adf.load("memory://models/a.adf").annotate(batch), domain.annotate(batch))


def test_load_small_file_overwritten_in_place_keeps_results(domain, saved_path, batch):
    loaded = adf.load(saved_path)
    saved_path.write_bytes(bytes(saved_path.stat().st_size))
    assert_frame_equal(loaded.annotate(batch), domain.annotate(batch))


@pytest.mark.parametrize("copied_bytes", [0, 1 << 20], ids=["mapped", "copied"])
@pytest.mark.slow
def test_load_corrupted_byte_raises_or_keeps_results(
    domain, saved_path, batch, tmp_path, monkeypatch, copied_bytes
):
    monkeypatch.setattr(archive, "_MAX_COPIED_BYTES", copied_bytes)
    original, expected, generator = (
        saved_path.read_bytes(),
        domain.annotate(batch),
        np.random.default_rng(0),
    )
    offsets = [
        *range(0, 700, 3),
        *generator.integers(len(original), size=500),
        *range(len(original) - 1100, len(original), 3),
    ]
    error_count = 0
    for index, offset in enumerate(offsets):
        damaged = bytearray(original)
        damaged[offset] ^= generator.integers(1, 256)
        (path := tmp_path / f"{index}.adf").write_bytes(damaged)
        try:
            assert adf.load(path).annotate(batch).equals(expected)
        except adf.SavedFileError:
            error_count += 1
        path.unlink()
    assert error_count > len(offsets) / 3


@pytest.mark.parametrize("fraction", [0, 0.001, 0.5, 0.9999])
def test_load_truncated_file_raises(saved_path, fraction):
    os.truncate(saved_path, int(saved_path.stat().st_size * fraction))
    with pytest.raises(adf.SavedFileError, match="truncated"):
        adf.load(saved_path)


def test_load_unsupported_file_raises(train, saved_path, tmp_path):
    train.write_ipc(tmp_path / "table.arrow")
    for path, message in [
        (tmp_path / "table.arrow", "not saved by adframe"),
        (tmp_path, "not a store"),
    ]:
        with pytest.raises(adf.SavedFileError, match=message):
            adf.load(path)
    write_archive(saved_path, None, {}, FORMAT_VERSION + 1)
    with pytest.raises(adf.SavedFileError, match=rf"version {FORMAT_VERSION + 1}.*Upgrade"):
        adf.load(saved_path)


@pytest.mark.slow
def test_save_killed_process_keeps_previous_file(saved_path):
    expected = saved_path.read_bytes()
    program = f"""
import os, signal, adframe as adf
from adframe._storage.archive import ArchiveWriter
ArchiveWriter.finish = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
adf.ApplicabilityDomain().fit([[0], [1], [3]]).save({str(saved_path)!r})
"""
    assert (
        subprocess.run([sys.executable, "-c", program], check=False).returncode == -signal.SIGKILL
    )
    assert saved_path.read_bytes() == expected


@pytest.mark.parametrize(
    ("power", "criterion"), [(2, Total), (2, Total()), (np.array([2]), Total(np.array([2])))]
)
def test_load_custom_criterion_requires_criteria_argument(train, batch, tmp_path, power, criterion):
    domain = adf.ApplicabilityDomain(extra_criteria=[Total(power)]).fit(train, id="name")
    domain.save(tmp_path / "custom.adf")
    with pytest.raises(adf.InputError, match=r"criteria=\[Total"):
        adf.load(tmp_path / "custom.adf")
    assert_frame_equal(
        adf.load(tmp_path / "custom.adf", [criterion]).annotate(batch), domain.annotate(batch)
    )


@pytest.mark.parametrize("is_stored", [True, False])
@pytest.mark.parametrize("source", [pl.DataFrame.lazy, lambda rows: rows.to_arrow().to_reader(333)])
@pytest.mark.slow
def test_fit_reference_above_memory_budget_matches_in_memory_fit(
    request, tmp_path, source, is_stored
):
    values = np.random.default_rng(0).integers(40, size=(6000, 5)).astype(float)
    values[1000:2500, 2] = np.nan  # a whole segment is dropped
    rows = pl.DataFrame(values).with_columns(
        name=pl.int_range(6000).cast(pl.String), fold=pl.int_range(6000) % 90
    )

    def fit(table, **options):
        with pytest.warns(adf.AdframeWarning, match="Dropped 1500 of 6000"):
            return adf.ApplicabilityDomain(knn_k=4, scale=None).fit(
                table, id="name", groups="fold", missing="drop", **options
            )

    expected = fit(rows)
    request.getfixturevalue("low_memory_budget")
    streamed = fit(source(rows), store=tmp_path / "store.adf" if is_stored else None)
    assert len(get_fitted_state(streamed).index.segments) > 3
    assert [path.name for path in tmp_path.iterdir()] == ["store.adf"] * is_stored
    queries = rows[::7].with_columns(pl.col("column_0") + 3)
    for domain in (streamed, adf.load(tmp_path / "store.adf")) if is_stored else [streamed]:
        assert_frame_equal(domain.neighbors(queries), expected.neighbors(queries), check_exact=True)
        assert_frame_equal(domain.explain(queries), expected.explain(queries))
        assert_frame_equal(
            domain.reference().collect().drop("ad_pvalue"),
            expected.reference().collect().drop("ad_pvalue"),
        )
