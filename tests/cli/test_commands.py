"""The four commands, run in this process and compared with the Python API."""

import inspect
import io
import json
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import pytest
import typer.main
from polars.testing import assert_frame_equal

import adframe as adf
from adframe._messages import Message, Parameter
from adframe.cli import main
from adframe.cli._commands import app
from adframe.cli._console import format_message

FEATURES = ["logp", "mw"]
BATCH = "id,logp,mw,note\n007,0.1,0.2,1.10\n008,40,0,NA\n009,NA,0.5,None\n"


class CommandResult(NamedTuple):
    code: int
    stdout: str
    stderr: str


@pytest.fixture
def train():
    values = np.random.default_rng(0).normal(size=(200, 2))
    return pl.DataFrame(values, schema=FEATURES).with_columns(id=pl.format("t{}", pl.row_index()))


@pytest.fixture
def domain(train):
    return adf.ApplicabilityDomain().fit(train, id="id")


@pytest.fixture
def run_cli(tmp_path, monkeypatch, capsys, train, domain):
    monkeypatch.chdir(tmp_path)
    train.write_csv("train.csv")
    domain.save("model.adf")
    (tmp_path / "batch.csv").write_text(BATCH)

    def run_cli(line, *arguments):
        return CommandResult(main([*line.split(), *map(str, arguments)]), *capsys.readouterr())

    return run_cli


def read_as_text(source):
    return pl.read_csv(source, infer_schema=False)


FIT_OPTIONS = {
    "": {},
    "-k 3 --knn-percentile 80 --scale robust": {
        "knn_k": 3,
        "knn_percentile": 80.0,
        "scale": "robust",
    },
    "--knn-threshold mean_std --knn-z 2 --leverage-threshold none --metric manhattan": {
        "knn_threshold": "mean_std",
        "knn_z": 2.0,
        "leverage_threshold": None,
        "metric": "manhattan",
    },
    "--knn-threshold 0.5 --leverage-intercept --scale none --weights logp=2,mw=0.5": {
        "knn_threshold": 0.5,
        "leverage_intercept": True,
        "scale": None,
        "weights": {"logp": 2, "mw": 0.5},
    },
    "--coverage 0.9 --borderline 1 --calibration-rows 100 --random-state 4": {
        "coverage": 0.9,
        "borderline": 1.0,
        "calibration_rows": 100,
        "random_state": 4,
    },
    "--criterion range:quantiles=0.1/0.9 --criterion pca:n_components=1 --calibration-rows all": {
        "extra_criteria": [adf.Range((0.1, 0.9)), adf.PCA(1)],
        "calibration_rows": None,
    },
}


@pytest.mark.parametrize("options", FIT_OPTIONS)
def test_fit_options_match_python_api(run_cli, train, options):
    assert run_cli(f"fit train.csv -o out.adf --id id {options}").code == 0
    expected = adf.ApplicabilityDomain(**FIT_OPTIONS[options]).fit(train, id="id")
    assert json.loads(run_cli("info out.adf --json").stdout).items() >= expected.describe().items()


def test_options_cover_all_api_parameters():
    commands = typer.main.get_command(app).commands
    option_names = {option.name for command in commands.values() for option in command.params}
    estimator = adf.ApplicabilityDomain
    methods = estimator.__init__, estimator.fit, estimator.quarantine, estimator.annotate
    parameters = {name for method in methods for name in inspect.signature(method).parameters}
    assert parameters - option_names == {"self", "y", "extra_criteria", "storage_options"}
    for name in parameters & option_names - {"data"}:
        assert format_message(Message(Parameter(name))) == f"--{name.replace('_', '-')}"


def test_fit_groups_categories_and_missing_match_python_api(run_cli, train):
    table = train.with_columns(
        pl.when(pl.row_index() > 1).then("mw"),
        site=pl.row_index() % 10,
        kind=pl.when(pl.col("logp") > 0).then(pl.lit("None")).otherwise(pl.lit("07")),
    )
    table.write_csv("rich.csv", null_value="NA")
    line = "fit rich.csv -o out.adf --exclude id --groups site --categorical kind"
    assert "--missing drop" in run_cli(line, "--missing", "raise").stderr
    assert "2 incomplete rows dropped" in run_cli(line, "--missing", "drop").stdout
    expected = adf.ApplicabilityDomain().fit(
        table.drop_nulls(), exclude="id", groups="site", categorical="kind"
    )
    assert adf.load("out.adf").thresholds_ == expected.thresholds_
    assert adf.load("out.adf").columns_[-1].levels == ("07", "None")


def test_fit_error_hint_names_options(run_cli, train):
    train[:2].write_csv("few.csv")
    stderr = run_cli("fit few.csv -o out.adf --id id --leverage-threshold auto").stderr
    assert "--leverage-threshold none" in stderr
    assert "--criterion pca" in stderr


class FarFromZero(adf.Standardization):
    name = "far_from_zero"


def test_info_custom_criterion_requires_option(run_cli):
    criterion_option = f"--criterion {__name__}.FarFromZero"
    assert run_cli(f"fit train.csv -o out.adf --id id {criterion_option}").code == 0
    assert "--criterion" in run_cli("info out.adf").stderr
    assert "ad_far_from_zero" in run_cli(f"score out.adf batch.csv {criterion_option}").stdout


def test_score_text_input_appends_scores_and_preserves_text(run_cli, domain):
    batch = read_as_text(BATCH.encode()).cast(dict.fromkeys(FEATURES, pl.Float64), strict=False)
    expected = domain.annotate(batch)
    assert run_cli("score model.adf batch.csv") == (0, expected.write_csv(), "")
    assert expected["id", "note"].rows() == [("007", "1.10"), ("008", "NA"), ("009", "None")]
    for name, read in [("out.parquet", pl.read_parquet), ("out.arrow", pl.read_ipc)]:
        assert run_cli("score model.adf batch.csv -o", name) == (0, "", "")
        assert_frame_equal(read(name), expected)


def test_score_neighbors_and_explain_match_python_api(run_cli, domain, train):
    neighbors, explained = domain.neighbors(train, 2), domain.explain(train, 1)
    assert run_cli("score model.adf train.csv --neighbors 2").stdout == neighbors.write_csv()
    assert run_cli("score model.adf train.csv --explain 1").stdout == explained.write_csv()


def test_score_existing_columns_require_prefix(run_cli):
    run_cli("score model.adf batch.csv -o once.csv")
    assert "--prefix" in run_cli("score model.adf once.csv").stderr
    assert ",b_in_domain," in run_cli("score model.adf once.csv --prefix b_").stdout


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ("", 1),
        ("--max-outside 1", 1),
        ("--max-outside 2", 0),
        ("--max-outside 0.6", 1),
        ("--max-outside 0.7", 0),
        ("--max-outside 70%", 0),
        ("--max-outside expected", 1),
        ("--max-outside 2 --min-rows 4", 1),
        ("--rejected bad.csv", 1),
    ],
)
def test_check_tolerance_determines_exit_code(run_cli, options, code):
    result = run_cli(f"check model.adf batch.csv --json {options}")
    summary = json.loads(result.stdout, parse_constant=pytest.fail)
    assert (result.code, summary["passed"], result.stderr) == (code, code == 0, "")
    assert (summary["n_rows"], summary["n_outside"]) == (3, 2)


def test_check_standard_input_is_read(run_cli, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(BATCH.encode())))
    result = run_cli("check model.adf - --passed good.csv")
    assert result.code == 0
    assert read_as_text("good.csv")["id"].to_list() == ["007"]


def test_check_failed_batch_writes_rejected_and_keeps_passed(run_cli, tmp_path):
    line = "check model.adf batch.csv --passed good.csv --rejected bad.csv --max-outside"
    (tmp_path / "good.csv").write_text("previous")
    assert run_cli(line, 1).code == 1
    assert (tmp_path / "good.csv").read_text() == "previous"
    assert read_as_text("bad.csv")["id", "note"].rows() == [("008", "NA"), ("009", "None")]
    assert run_cli(line, 2).code == 0
    assert (tmp_path / "good.csv").read_text() == "id,logp,mw,note\n007,0.1,0.2,1.10\n"


@pytest.mark.parametrize(
    ("name", "text"), [("a.csv", ""), ("a.csv", "logp,mw\n"), ("a.parquet", "")]
)
def test_check_empty_batch_fails(run_cli, tmp_path, name, text):
    (tmp_path / name).write_text(text)
    for options in ("", "--passed good.csv --rejected bad.csv"):
        result = run_cli(f"check model.adf {name} {options}")
        assert result.code == 1
        assert "empty" in result.stdout
    assert run_cli("score model.adf", name).stdout.startswith("logp,mw,in_domain,")
    assert run_cli("fit -o out.adf", name).code == 2


def test_score_headerless_file_matches_by_position(run_cli, tmp_path):
    (tmp_path / "bare.csv").write_text("0,1;0,2\r\n")
    assert "--no-header" in run_cli("check model.adf bare.csv").stderr
    assert "\n0.1,0.2,true," in run_cli("score model.adf bare.csv --no-header").stdout


def test_score_numeric_and_boolean_levels_match_by_value(run_cli, train, tmp_path):
    table = train.with_columns(size=pl.row_index() % 2, ok=pl.row_index() % 3 == 0)
    adf.ApplicabilityDomain().fit(table, id="id", categorical=["size", "ok"]).save("levels.adf")
    (tmp_path / "new.csv").write_text("logp,mw,size,ok\n0,0,1.0,FALSE\n0,0,2,true\n")
    reasons = read_as_text(run_cli("score levels.adf new.csv").stdout.encode())[
        "ad_reason"
    ].fill_null("")
    assert reasons.str.contains("unseen_category").to_list() == [False, True]


def test_score_vector_features_require_typed_format(run_cli, train):
    table = train.select(v=pl.concat_arr(FEATURES))
    table.write_parquet("v.parquet")
    table.write_ndjson("v.ndjson")
    assert run_cli("fit v.parquet -o v.adf").code == 0
    assert run_cli("score v.adf v.ndjson -o out.parquet").code == 0
    assert pl.read_parquet("out.parquet")["ad_knn"].max() == 0
    assert "CSV cannot hold the type of 'v'" in run_cli("score v.adf v.parquet").stderr
    assert "Use Parquet" in run_cli("check v.adf batch.csv").stderr


INVALID_COMMANDS = {
    "check absent.adf batch.csv": "absent.adf",
    "check train.csv batch.csv": "train.csv",
    "check batch.csv model.adf": "put model.adf first",
    "score batch.csv model.adf": "put model.adf first",
    "check model.adf absent.csv": "No file matches absent.csv",
    "check model.adf file:///absent.csv": "No file matches /absent.csv",
    "check model.adf batch.csv --max-outside 2.5": "For a percentage, write 2.5%.",
    "check model.adf batch.csv --max-outside normal": "--max-outside takes a row count",
    "check model.adf batch.csv --max-outside lots": "'lots'",
    "check model.adf batch.csv --max-outside 120%": "below 100",
    "check model.adf batch.csv --passed a.csv --rejected a.csv": "must not be equal or nested",
    "check model.adf batch.csv --rejected batch.csv": "would replace an input",
    "check model.adf batch.csv --encoding klingon": "--encoding klingon is unknown",
    "check model.adf batch.csv --separator ab": "one ASCII character",
    "check model.adf batch.csv --passed good.csv --report train.csv/r.html": "train.csv",
    "score model.adf batch.csv -o out.docx": "Cannot infer the format",
    "score model.adf batch.csv -o train.csv/out.csv": "train.csv",
    "fit train.csv -o train.csv --id id": "would replace an input",
    "fit train.csv -o out.adf": "'t0' in column 'id', which is not a number",
    "fit train.csv -o out.adf --id id --exclude lopg": "missing column 'lopg'",
    "fit train.csv -o out.adf --id id --criterion magic": "--criterion takes range",
    "fit train.csv -o out.adf --id id --criterion pca:size=2": "'size'",
    "fit train.csv -o out.adf --id id --weights logp": "NAME=VALUE",
    "fit train.csv -o out.adf --id id --scale huge": "'huge'",
}


@pytest.mark.parametrize("line", INVALID_COMMANDS)
def test_main_invalid_input_exits_2_without_output(run_cli, tmp_path, line):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    result = run_cli(line)
    assert (result.code, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert INVALID_COMMANDS[line] in result.stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("line", ["", "check", "check model.adf batch.csv --nope", "frobnicate"])
def test_main_usage_error_exits_2(run_cli, line):
    assert run_cli(line).code == 2


class Panic(BaseException):
    pass


@pytest.mark.parametrize(
    ("exception", "code"),
    [
        (ZeroDivisionError(), 2),
        (MemoryError(), 2),
        (Panic(), 2),
        (EOFError(), 2),
        (SystemExit(1), 2),
        (OSError(28, "No space left on device"), 2),
        (KeyboardInterrupt(), 130),
        (BrokenPipeError(32, "Broken pipe"), 141),
    ],
)
def test_main_unexpected_exception_never_exits_0_or_1(run_cli, monkeypatch, exception, code):
    def raise_exception(*_, **__):
        raise exception

    monkeypatch.setattr(adf.ApplicabilityDomain, "summary", raise_exception)
    result = run_cli("check model.adf batch.csv")
    assert result.code == code
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize(
    ("module", "options", "extra"),
    [("matplotlib", "--report r.html", "plot"), ("distributed", "--scheduler unused", "dask")],
)
def test_check_missing_extra_writes_no_output(
    run_cli, monkeypatch, tmp_path, module, options, extra
):
    monkeypatch.setitem(sys.modules, module, None)
    result = run_cli(f"check model.adf batch.csv --passed good.csv --rejected bad.csv {options}")
    assert result.code == 2
    assert f"adframe[{extra}]" in result.stderr
    assert not (tmp_path / "good.csv").exists()


@pytest.mark.slow
def test_check_failed_batch_writes_report(run_cli, tmp_path):
    assert run_cli("check model.adf batch.csv --report r.html").code == 1
    assert "008" in (tmp_path / "r.html").read_text(encoding="utf-8")


def test_output_control_characters_are_escaped(run_cli, train, monkeypatch):
    name = "[/bold]:smile: id=3\x1b[2J"
    table = train.rename({"logp": name}).with_columns(id=pl.lit("\x1b]0;title\x07"))
    table.write_csv("odd.csv")
    table.with_columns(pl.col(name) + 50).write_csv("far.csv")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    for line in [
        "fit odd.csv -o odd.adf --id id",
        "info odd.adf",
        "check odd.adf far.csv",
        "check odd.adf batch.csv",
        "score odd.adf far.csv",
    ]:
        _, stdout, stderr = run_cli(line)
        assert "[/bold]:smile: id=3\\x1b[2J" in stdout + stderr
        assert "\x1b" not in stdout + stderr


def test_progress_default_requires_terminal(run_cli, monkeypatch):
    without_progress = run_cli("score model.adf train.csv")
    assert without_progress.stderr == ""
    assert "200 rows" in run_cli("check model.adf train.csv --progress").stderr
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with_progress = run_cli("score model.adf train.csv")
    assert "Scoring" in with_progress.stderr
    assert with_progress.stdout == without_progress.stdout
    assert run_cli("score model.adf train.csv --no-progress") == without_progress


@pytest.mark.slow
def test_scheduler_results_match_local_results(run_cli, train, tmp_path):
    import distributed

    (tmp_path / "feed").mkdir()
    train[:90].rename({"mw": "MW"}).write_parquet("feed/0.parquet")
    train[90:].with_columns(pl.col("mw") * 3).write_parquet("feed/1.parquet")
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=2, processes=False, dashboard_address=None
    ) as cluster:
        scheduler_arguments = "--scheduler", cluster.scheduler_address
        for data in ("feed", "batch.csv"):
            for line in (f"score model.adf {data}", f"check model.adf {data}"):
                assert run_cli(line, *scheduler_arguments) == run_cli(line)
        for store in ("", "--store"):
            line = f"fit feed --id id --features logp,mw {store} -o"
            assert run_cli(line, f"remote{store}", *scheduler_arguments) == run_cli(
                line, "local.adf"
            )
            assert (tmp_path / f"remote{store}").is_dir() == bool(store)
        assert (
            run_cli(
                "check model.adf batch.csv --passed good --rejected bad", *scheduler_arguments
            ).code
            == 0
        )
    assert pl.read_parquet("bad")["id"].to_list() == ["008", "009"]


REAL_DATASETS = {
    "qsar_fish_toxicity.csv": ("--no-header --exclude column_7 --missing drop", 909),
    "delaney_esol.csv": ("--exclude smiles", 1128),
    "gasoline_nir.csv": ("--exclude octane --leverage-threshold none --criterion pca", 60),
    "penguins.csv": ("--categorical species,island,sex --missing drop", 344),
    "cookfarm_train.csv": ("--id SOURCEID --exclude VW", 30),
    "cookfarm_grid.csv": ("--exclude row,col --missing drop", 5858),
    "longley.csv": ("--id rownames --exclude Employed", 16),
    "ames.csv": ("--features Lot_Area,Year_Built --categorical Neighborhood,Mas_Vnr_Type", 2930),
    "ames_new.csv": ("--features Lot_Area --leverage-threshold none", 2),
}


@pytest.mark.parametrize("name", REAL_DATASETS)
@pytest.mark.slow
def test_commands_real_datasets_preserve_rows(run_cli, shared_data, name):
    path, (options, n_rows) = shared_data / name, REAL_DATASETS[name]
    id_arguments = ["--id", "Compound ID"] if "delaney" in name else []
    assert run_cli(f"fit -o real.adf {options}", path, *id_arguments).code == 0
    header = "--no-header" if "--no-header" in options else ""
    assert json.loads(run_cli(f"check real.adf --json {header}", path).stdout)["n_rows"] == n_rows
    scored = pl.read_csv(
        run_cli(f"score real.adf {header}", path).stdout.encode(), infer_schema=False
    )
    assert len(scored) == n_rows
    assert scored["ad_knn"].cast(pl.Float64).max() < 1e-9


@pytest.mark.parametrize("dtype", [pl.String, pl.Date])
def test_check_dtype_mismatch_names_file(run_cli, train, dtype):
    integer_table = train.cast({"mw": pl.Int32})
    integer_table.write_parquet("monday.parquet")
    integer_table.cast({"mw": dtype}).write_parquet("tuesday.parquet")
    result = run_cli("check model.adf monday.parquet tuesday.parquet --max-outside none")
    assert result.code == 2
    assert f"tuesday.parquet: 'mw' is {dtype}, where numbers are required" in result.stderr


@pytest.mark.slow
def test_compile_prints_cache_directory(run_command):
    directory = run_command("compile").stdout.removeprefix("Kernels are cached in ").strip()
    assert list(Path(directory).rglob("*search_tiles*.nbc"))
