import resource
import signal
import subprocess
import sys

import fsspec
import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal
from table_factories import TABLE_FACTORIES

import adframe as adf
from adframe._tables.partitions import concatenate_chunks

READERS = {
    ".parquet": pl.read_parquet,
    ".arrow": pl.read_ipc,
    ".csv": lambda path: pl.read_csv(path, infer_schema=False),
}


def read_output(path):
    return pl.concat(map(READERS[path.suffix], sorted(path.iterdir()) if path.is_dir() else [path]))


@pytest.mark.parametrize("suffix", READERS)
def test_quarantine_each_row_written_once(kind, domain, batch, tmp_path, suffix):
    passed, rejected = tmp_path / f"passed{suffix}", tmp_path / f"rejected{suffix}"
    for _ in range(2):  # the second time replaces the first
        summary = domain.quarantine(kind(batch), passed=passed, rejected=rejected)
    assert (summary.n_rows, summary.n_outside, summary.passed) == (6, 3, True)
    assert read_output(passed)["name", "note"].rows() == [("n0", "007"), ("n2", None), ("n5", "z")]
    assert read_output(rejected)["name", "ad_reason"].rows() == [
        ("n1", "leverage,knn"),
        ("n3", "missing"),
        ("n4", "missing"),
    ]
    assert sorted(tmp_path.iterdir()) == [passed, rejected]


def test_quarantine_failed_gate_writes_only_rejected_rows(kind, domain, batch, tmp_path):
    passed, rejected = tmp_path / "passed.parquet", tmp_path / "rejected.parquet"
    domain.quarantine(kind(batch[[0]]), passed, rejected, max_outside=0)
    assert read_output(rejected).is_empty()
    for rows in (batch[:0], batch):
        with pytest.raises(adf.OutOfDomainError):
            domain.quarantine(kind(rows), passed, rejected, max_outside=2)
    assert (len(read_output(passed)), len(read_output(rejected))) == (1, 3)
    assert len(list(tmp_path.iterdir())) == 2


def test_quarantine_url_outputs_written(kind, domain, batch):
    directory = f"memory://{kind.name}"
    domain.quarantine(kind(batch), f"{directory}/passed.parquet", f"{directory}/rejected.parquet")
    file_system = fsspec.filesystem("memory")
    paths = [path for path in file_system.find(directory) if not path.endswith("_SUCCESS")]
    assert sum(len(pl.read_parquet(file_system.cat(path))) for path in paths) == 6


@pytest.mark.slow
def test_quarantine_read_error_preserves_outputs(domain, batch, tmp_path):
    outputs = [tmp_path / "passed.parquet", tmp_path / "rejected.csv"]
    for path in outputs:
        path.write_text("old")

    def iterate_batches():
        yield from batch.sample(400_000, with_replacement=True, seed=0).to_arrow().to_batches()
        raise OSError("source read failed")

    with pytest.raises(OSError, match="source read failed"):
        domain.quarantine(
            pa.RecordBatchReader.from_batches(batch.to_arrow().schema, iterate_batches()), *outputs
        )
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old", "old"]


@pytest.mark.slow
def test_quarantine_write_error_preserves_outputs(domain, train, tmp_path):
    suffixes = [*READERS, ".csv.gz", ".xlsx"]
    domain.save(tmp_path / "model.adf")
    train.write_parquet(tmp_path / "in.parquet")
    (tmp_path / "out").mkdir()
    for suffix in suffixes:
        (tmp_path / "out" / f"passed{suffix}").write_text("old")
    program = f"""
import adframe as adf, polars as pl, resource, signal, sys
domain, rows = adf.load("model.adf"), pl.read_parquet("in.parquet")
domain.summary(rows)
sys.dont_write_bytecode = True
signal.signal({int(signal.SIGXFSZ)}, signal.SIG_IGN)
resource.setrlimit({resource.RLIMIT_FSIZE}, (3000, 3000))
for suffix in {suffixes}:
    try:
        domain.quarantine(rows, "out/passed" + suffix, "out/rejected" + suffix)
    except OSError as error:
        print(error)
"""
    process = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert (process.stdout.count("too large"), process.stderr) == (len(suffixes), "")
    assert [path.read_text() for path in (tmp_path / "out").iterdir()] == ["old"] * len(suffixes)


@pytest.mark.parametrize("suffix", [".parquet", ".arrow"])
@pytest.mark.slow
def test_quarantine_overwriting_source_preserves_categories(domain, tmp_path, suffix):
    values = np.random.default_rng(0).normal([2, 300, 0], [1, 50, 0.01], (600_000, 3))
    label = (pl.int_range(600_000) // 200_000).cast(pl.String)
    rows = pl.DataFrame(values, ["a", "b", "c"]).with_columns(
        loose=label.cast(pl.Categorical), fixed=label.cast(pl.Enum(["2", "1", "0"]))
    )
    source = tmp_path / f"feed{suffix}"
    (rows.write_parquet if suffix == ".parquet" else rows.write_ipc)(source)
    lazy = (pl.scan_parquet if suffix == ".parquet" else pl.scan_ipc)(source)
    domain.quarantine(lazy, source, tmp_path / f"rejected{suffix}")
    for path, expected in zip(
        (source, tmp_path / f"rejected{suffix}"), domain.split(rows), strict=True
    ):
        assert_frame_equal(read_output(path).cast({"loose": pl.Categorical}), expected)


def test_quarantine_lossy_outputs_raise(domain, batch, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "thesis.txt").touch()
    for rows, passed, rejected, message in [
        (batch, "a.csv", "./a.csv", "overlap"),
        (batch.with_columns(v=pl.lit(1, pl.Int128)), "a.parquet", "b.parquet", "'v'"),
        (batch, "a.txt", "b.csv", "format"),
        (batch.with_columns(v=pl.lit([1])), "a.csv", "b.csv", "CSV cannot hold"),
        (TABLE_FACTORIES["dask"](batch), "mine", "b", "thesis.txt"),
        (TABLE_FACTORIES["dask"](batch), "a", "a/b", "overlap"),
    ]:
        with pytest.raises(adf.InputError, match=message):
            domain.quarantine(rows, f"{tmp_path}/{passed}", f"{tmp_path}/{rejected}")
    assert [path.name for path in tmp_path.rglob("*")] == ["mine", "thesis.txt"]


def test_concatenate_chunks_mixed_dtypes_promoted():
    joined = concatenate_chunks(
        [pl.DataFrame({"*": [1], "b": [None]}), pl.DataFrame({"*": [1.5], "b": ["x"]})]
    )
    assert joined.to_dicts() == [{"*": 1.0, "b": None}, {"*": 1.5, "b": "x"}]


def test_quarantine_with_too_few_passing_rows_keeps_previous_output(kind, domain, batch, tmp_path):
    passed, rejected = tmp_path / "passed.parquet", tmp_path / "rejected.parquet"
    domain.quarantine(kind(batch), passed, min_rows=3)
    assert list(tmp_path.iterdir()) == [passed]
    for rows, min_rows in [(batch[[1, 3, 4]], 1), (batch[:5], 3)]:
        with pytest.raises(adf.OutOfDomainError, match=f"min_rows={min_rows} requires"):
            domain.quarantine(kind(rows), passed, rejected, min_rows=min_rows)
        assert (len(read_output(passed)), len(read_output(rejected))) == (3, 3)


def test_quarantine_without_passed_writes_only_rejected_rows(kind, domain, batch, tmp_path):
    domain.quarantine(kind(batch[[1, 3, 4]]), None, tmp_path / "rejected.csv")
    assert [list(read_output(path)["name"]) for path in tmp_path.iterdir()] == [["n1", "n3", "n4"]]


def test_quarantine_without_outputs_raises(domain, batch):
    with pytest.raises(adf.InputError, match="passed, rejected or both"):
        domain.quarantine(batch)


def test_quarantine_without_tolerance_reports_counts(domain, batch, tmp_path):
    assert str(domain.quarantine(batch, tmp_path / "a.csv")).startswith("Counted. 3 of 6 rows")
    assert str(domain.quarantine(batch, tmp_path / "a.csv", None, 3)).startswith("Passed. 3 of 6")


def test_quarantine_error_omits_url_password(domain, batch):
    url = "memory://ann:hunter2@host/out"
    for rejected in (None, url):
        with pytest.raises(adf.InputError, match=r"ann:\*\*\*@host") as caught:
            domain.quarantine(batch, url, rejected)
        assert "hunter2" not in str(caught.value)
