"""Option groups that the commands have in common."""

import dataclasses
import inspect
from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Annotated, Any, Literal

import typer

from adframe.cli import _parsing
from adframe.errors import InputError
lazy from adframe._storage import paths


def _make_option(
    panel: str, help: str, metavar: str | None = None, flags: Sequence[str] = (), **settings: Any
) -> Any:
    return typer.Option(*flags, help=help, metavar=metavar, rich_help_panel=panel, **settings)


_PANELS = "Text and Excel input", "Columns", "Criteria", "Gate", "Outputs", "Execution"
_reader, _columns, _criteria, _gate, _outputs, _execution = (
    partial(_make_option, panel) for panel in _PANELS
)
Names = list[str] | None
_model = partial(_make_option, "Reliability models")
TrustedTypes = Annotated[
    Names, _model("A type that the model's estimators may use. Repeatable.", "MODULE.CLASS")
]
Every = Annotated[
    str | None, _columns("Truncate the time column to a period, such as 1h, 1d or 1mo.", "PERIOD")
]
DateFormat = Annotated[
    str | None,
    _columns("The format of that column, such as %d/%m/%Y.", "FORMAT", show_default="detected"),
]


@dataclasses.dataclass(frozen=True)
class ReaderOptions:
    header: Annotated[
        bool | None,
        _reader(
            "Whether the first line names the columns. If not, they are column_1, column_2, ...",
            flags=["--header/--no-header"],
            show_default="detected",
        ),
    ] = None
    names: Annotated[Names, _reader("Names of all columns.", "A,B")] = None
    skip_rows: Annotated[int, _reader("Leading lines to skip.", "N", min=0)] = 0
    separator: Annotated[
        str | None, _reader("One character, or tab.", "CHAR", show_default="detected")
    ] = None
    decimal: Annotated[
        Literal[".", ","] | None, _reader("The decimal mark.", show_default="detected")
    ] = None
    encoding: Annotated[str, _reader("Such as cp1252 or utf-16.", "NAME")] = "utf-8"
    na: Annotated[
        Names,
        _reader(
            "Text that marks a missing value, such as -9999. Repeatable. For categories it "
            "replaces the default markers, so --na '' makes NA a level.",
            "TEXT",
        ),
    ] = None
    text_as_missing: Annotated[
        bool, _reader("Read any text in a numeric column as missing.", flags=["--text-as-missing"])
    ] = False
    sheet: Annotated[str | None, _reader("The worksheet to read.", "NAME")] = None


@dataclasses.dataclass(frozen=True)
class ColumnOptions:
    features: Annotated[
        Names, _columns("The features.", "A,B", show_default="all other columns")
    ] = None
    exclude: Annotated[Names, _columns("Non-feature columns.", "A,B")] = None
    target: Annotated[str | None, _columns("The numeric target of pls.", "NAME")] = None
    categorical: Annotated[Names, _columns("Categorical features.", "A,B")] = None
    id: Annotated[str | None, _columns("Row identifier column.", "NAME")] = None
    groups: Annotated[
        Names, _columns("Group columns for leave-one-group-out thresholds.", "A,B")
    ] = None
    batch: Annotated[
        Names, _columns("Columns that identify past batches, for the limits of the checks.", "A,B")
    ] = None
    every: Every = None
    date_format: DateFormat = None
    weights: Annotated[Names, _columns("Feature weights.", "A=2,B=0.5")] = None
    missing: Annotated[
        Literal["learn", "raise", "drop"],
        _columns("Policy for missing values: learn accepts them in features that have 5 or more."),
    ] = "learn"
    allow_unseen: Annotated[
        Names, _columns("Categorical features that may have unseen levels.", "A,B")
    ] = None


@dataclasses.dataclass(frozen=True)
class CriterionOptions:
    knn_k: Annotated[int, _criteria("Neighbor count.", "N", flags=["--knn-k", "-k"])] = 1
    knn_threshold: Annotated[
        str, _criteria("auto (a percentile), mean_std, tukey, a number, or none.", "RULE")
    ] = "auto"
    knn_percentile: Annotated[float, _criteria("The percentile of auto.", "P")] = 95.0
    knn_z: Annotated[float, _criteria("The z of mean_std: mean + z sd.", "Z")] = 3.0
    leverage_threshold: Annotated[
        str, _criteria("adaptive, auto (3(p+1)/n), a number, or none.", "RULE")
    ] = "adaptive"
    leverage_intercept: Annotated[
        bool, _criteria("Add an intercept column.", flags=["--leverage-intercept"])
    ] = False
    scale: Annotated[str, _criteria("standard, robust or none.", "NAME")] = "standard"
    metric: Annotated[str, _criteria("auto, euclidean, manhattan, cosine or tanimoto.", "NAME")] = (
        "auto"
    )
    criterion: Annotated[
        Names,
        _criteria(
            f"Add one of {', '.join(_parsing.CRITERIA)}, or a custom module.Class. Repeatable. "
            "Options follow a colon, as in pca:n_components=3 or range:quantiles=0.01/0.99.",
            "NAME",
        ),
    ] = None
    coverage: Annotated[
        float | None, _criteria("Set thresholds for this in-distribution coverage.", "FRACTION")
    ] = None
    borderline: Annotated[float, _criteria("Scores in (1, 1 + X] are borderline.", "X")] = 0.25
    calibration_rows: Annotated[str, _criteria("Calibration sample size, or all.", "N")] = "100000"
    random_state: Annotated[int, _criteria("Seed of the calibration sample.", "N")] = 0


@dataclasses.dataclass(frozen=True)
class GateOptions:
    max_outside: Annotated[
        str | None,
        _gate(
            "Maximum out-of-domain rows: a count (25), a fraction (0.1 or 10%), none for no "
            "limit, or expected, which runs the checks instead.",
            "LIMIT",
            show_default="check: 0, or none with --passed or --checks; monitor: expected",
        ),
    ] = None
    min_rows: Annotated[int, _gate("Fail if a batch, or --passed, has fewer rows.", "N")] = 1
    checks: Annotated[
        Names, _gate("Compare with past batches: all checks, or those named.", "[A,B]")
    ] = None
    no_checks: Annotated[
        bool, _gate("Run no check that needs past batches.", flags=["--no-checks"])
    ] = False
    ignore: Annotated[Names, _gate("Features that the checks exempt.", "A,B")] = None

    def parse_arguments(self, default_tolerance: str) -> dict[str, Any]:
        """Return the keyword arguments of the gate methods."""
        if self.checks and self.no_checks:
            raise InputError("--checks and --no-checks are mutually exclusive.")
        names = _parsing.parse_names(self.checks)
        checks = True if names == [_parsing.ALL_CHECKS] else names or None
        tolerance = default_tolerance if self.max_outside is None else self.max_outside
        if self.checks and not names:
            raise InputError("--checks got an empty list of names.")
        return {
            "max_outside": _parsing.parse_tolerance(tolerance),
            "min_rows": self.min_rows,
            "checks": False if self.no_checks else checks,
            "ignore": _parsing.parse_names(self.ignore),
        }


@dataclasses.dataclass(frozen=True)
class MonitorOutputs:
    output: Annotated[
        str | None,
        _outputs("Also write the table, in the format of its suffix.", "FILE", ["--output", "-o"]),
    ] = None
    plot: Annotated[str | None, _outputs("Write a control chart: .png, .svg or .pdf.", "FILE")] = (
        None
    )


@dataclasses.dataclass(frozen=True)
class ModelOptions:
    conformal_alpha: Annotated[
        float | None, _model("The miscoverage rate.", "FRACTION", show_default="that of the fit")
    ] = None
    trust: TrustedTypes = None


@dataclasses.dataclass(frozen=True)
class CheckOutputs:
    passed: Annotated[
        str | None, _outputs("Output for in-domain rows, if the batch passes.", "PATH")
    ] = None
    rejected: Annotated[
        str | None, _outputs("Output for all other rows, with reasons.", "PATH")
    ] = None
    report: Annotated[str | None, _outputs("Write an HTML report.", "FILE")] = None
    partition_by: Annotated[
        Names, _outputs("Write --passed and --rejected as hive directories.", "A,B")
    ] = None


StorageOptions = Annotated[
    Names, _execution("An fsspec option for all URLs, such as anon=true. Repeatable.", "KEY=VALUE")
]


@dataclasses.dataclass(frozen=True)
class ExecutionOptions:
    storage_option: StorageOptions = None
    n_jobs: Annotated[int | None, _execution("Thread count.", "N", show_default="all")] = None
    scheduler: Annotated[str | None, _execution("Dask scheduler.", "ADDRESS")] = None
    progress: Annotated[
        bool | None,
        _execution(
            "Show progress.", flags=["--progress/--no-progress"], show_default="on a terminal"
        ),
    ] = None

    def resolve_location(self, path: str) -> paths.Location:
        """Attach the values of ``--storage-option`` to `path` if it is a URL."""
        options = _parsing.parse_storage_options(self.storage_option)
        return paths.add_storage_options(path, options) if options and paths.is_url(path) else path


def expand_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Expose the fields of each dataclass parameter to Typer, and pass `command` an instance."""
    groups: dict[str, Any] = {}
    parameters: list[inspect.Parameter] = []
    for parameter in inspect.signature(command).parameters.values():
        if dataclasses.is_dataclass(parameter.annotation):
            groups[parameter.name] = parameter.annotation
            parameters += inspect.signature(groups[parameter.name]).parameters.values()
        else:
            parameters.append(parameter)

    @wraps(command)
    def run_command(**arguments: Any) -> None:
        for name, group in groups.items():
            arguments[name] = group(*map(arguments.pop, inspect.signature(group).parameters))
        command(**arguments)

    parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]
    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command
