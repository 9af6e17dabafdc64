"""The commands. Lazy imports keep NumPy and Polars out of ``--help``."""

import dataclasses
import functools
import json
import sys
from typing import Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperGroup

import adframe
from adframe.cli import _console, _options, _parsing
from adframe.cli._options import ExecutionOptions, Names, ReaderOptions
from adframe.errors import InputError, import_extra
lazy from adframe import report as adframe_report
lazy from adframe._gate.rendering import build_summary_text
lazy from adframe._storage.table_writer import validate_output_format
lazy from adframe.cli import _domain_options, _monitoring, _table_io
lazy from adframe.cli._batch_keys import BatchColumns


class _CommandGroup(TyperGroup):
    def parse_args(self, context: Any, arguments: list[str]) -> list[str]:
        return super().parse_args(context, _parsing.expand_bare_checks(arguments))

    def invoke(self, context: Any) -> Any:
        try:
            return super().invoke(context)
        except EOFError as error:  # Typer assumes a closed prompt, and prints only "Aborted."
            raise RuntimeError(f"unexpected end of file ({error!r})") from error
        except typer.TyperException as error:  # A usage error repeats the arguments.
            error.message = _console.redact_secrets(error.message)
            raise


app = typer.Typer(
    cls=_CommandGroup, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False
)

_INPUT_HELP = (
    "Parquet, CSV, TSV, Arrow IPC, NDJSON or Excel files, Delta tables, directories, globs or "
    "URLs; - is standard input."
)
_OUTPUT_HELP = (
    "A .parquet, .arrow, .xlsx, .csv, .tsv or .ndjson file. Text can add .gz, .bz2 or .zst."
)
Domain = Annotated[str, Argument(help="A domain saved by fit.", metavar="DOMAIN")]
DomainOrModel = Annotated[
    str, Argument(help="A domain saved by fit, or a saved ReliabilityModel.", metavar="DOMAIN")
]
Data = Annotated[list[str], Argument(help=_INPUT_HELP, metavar="DATA")]
Prefix = Annotated[str, Option(help="Prefix for the added column names.", metavar="TEXT")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
CustomCriteria = Annotated[
    Names, Option(help="A custom criterion of the domain. Repeatable.", metavar="MODULE.CLASS")
]


class GateFailedError(Exception):
    """The batch failed the gate. Its summary is already printed."""


def _show_version(is_requested: bool) -> None:
    if is_requested:
        _console.print_output(f"adframe {adframe.__version__}")
        raise typer.Exit


@app.callback()
def handle_global_options(
    version: Annotated[
        bool, Option("--version", help="Show the version.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    """Is this prediction interpolation or extrapolation?

    Fit an applicability domain on training data, then check or score new rows against it.

    Exit code 0: passed. 1: the data fails the gate. 2: error.
    """


@app.command(epilog="Example: adframe fit train.csv -o model.adf --id compound --exclude activity")
@_options.expand_option_groups
def fit(
    train: Annotated[list[str], Argument(help=_INPUT_HELP, metavar="TRAIN")],
    output: Annotated[str, Option("--output", "-o", help="Output path.", metavar="DOMAIN")],
    *,
    store: Annotated[
        bool, Option("--store", help="With --scheduler: the workers write DOMAIN, as a directory.")
    ] = False,
    columns: _options.ColumnOptions,
    criteria: _options.CriterionOptions,
    reader: ReaderOptions,
    execution: ExecutionOptions,
) -> None:
    """Fit a domain on training data and save it."""
    domain = _domain_options.create_domain(criteria, columns, execution.n_jobs)
    requirements = _domain_options.get_fit_requirements(columns)
    batch_names = _parsing.parse_names(columns.batch)
    batch_columns = BatchColumns(batch_names, columns.every, columns.date_format)
    with _table_io.open_input_table(
        train, requirements, reader, execution, [output], batch_columns=batch_columns
    ) as table:
        location = execution.resolve_location(output)
        on_workers = execution.scheduler is not None
        domain.fit(
            table,
            columns.target,
            features=_parsing.parse_names(columns.features) if columns.features else None,
            exclude=_parsing.parse_names(columns.exclude),
            categorical=_parsing.parse_names(columns.categorical),
            id=columns.id,
            groups=_parsing.parse_names(columns.groups) or None,
            batch=batch_names or None,
            every=columns.every,
            missing=columns.missing,
            allow_unseen=_parsing.parse_names(columns.allow_unseen),
            store=location if store or not on_workers else None,
            progress=execution.progress,
        )
        if on_workers and not store:
            domain.save(location)
    _console.print_output(
        _domain_options.format_description(_domain_options.build_metadata(domain))
    )


@app.command(epilog="Example: adframe check model.adf 'feed/*.parquet' --max-outside expected")
@_options.expand_option_groups
def check(
    domain: Domain,
    data: Data,
    *,
    gate: _options.GateOptions,
    as_json: AsJson = False,
    outputs: _options.CheckOutputs,
    prefix: Prefix = "",
    criterion: CustomCriteria = None,
    reader: ReaderOptions,
    execution: ExecutionOptions,
) -> None:
    """Validate a batch. Exit code 0: passed. 1: failed. 2: error."""
    passed, rejected, report, partition_by = dataclasses.astuple(outputs)
    gate_arguments = gate.parse_arguments("none" if passed or gate.checks else "0")
    if partition_by and not (passed or rejected):
        raise InputError("--partition-by requires --passed or --rejected.")
    resolve_location = execution.resolve_location
    if report:  # Fail before the first pass over the data.
        for module in ("jinja2", "matplotlib"):
            import_extra(module, "plot")
        _table_io.validate_writable(resolve_location(report))
    estimator = _domain_options.load_domain(domain, criterion, execution, data)
    writes_rows, partition_columns = bool(passed or rejected), _parsing.parse_names(partition_by)
    requirements = _domain_options.get_scoring_requirements(
        estimator, writes_rows, partition_columns
    )
    output_paths = [path for path in (passed, rejected, report) if path]
    with _table_io.open_input_table(
        data, requirements, reader, execution, output_paths, domain
    ) as table:
        if report or not writes_rows:
            # A separate pass, because the report must exist before `passed` is replaced.
            summary = estimator.summary(table, **gate_arguments)
        if report:
            adframe_report.html(summary, resolve_location(report))
        if writes_rows:
            try:
                summary = estimator.quarantine(
                    table,
                    resolve_location(passed) if passed else None,
                    resolve_location(rejected) if rejected else None,
                    **gate_arguments,
                    prefix=prefix,
                    partition_by=partition_columns or None,
                )
            except adframe.OutOfDomainError as error:
                if report and error.summary.failure != summary.failure:
                    # Only `quarantine` applies `min_rows` to the rows in `passed`.
                    adframe_report.html(error.summary, resolve_location(report))
                summary = error.summary
    try:
        if as_json:
            _console.print_json(summary.to_dict())
        else:
            _console.print_output(_console.format_message(build_summary_text(summary).full_text))
    except OSError as error:
        # Exit code 2 guarantees that `passed` is unchanged.
        if isinstance(error, BrokenPipeError) or not (passed and summary.passed):
            raise
        _console.print_error(
            "warning", f"{passed} was written, but printing the summary failed: {error}"
        )
    if not summary.passed:
        raise GateFailedError


@app.command(epilog="Example: adframe monitor model.adf feed/ --by time --every 1d --plot feed.png")
@_options.expand_option_groups
def monitor(
    domain: Domain,
    data: Data,
    *,
    by: Annotated[list[str], Option(help="Columns that identify the batches.", metavar="A,B")],
    every: _options.Every = None,
    date_format: _options.DateFormat = None,
    gate: _options.GateOptions,
    as_json: AsJson = False,
    outputs: _options.MonitorOutputs,
    criterion: CustomCriteria = None,
    reader: ReaderOptions,
    execution: ExecutionOptions,
) -> None:
    """Validate each batch of a feed. Exit code 0: all passed. 1: any failed. 2: error."""
    gate_arguments, names = gate.parse_arguments("expected"), _parsing.parse_names(by)
    output_paths = [path for path in dataclasses.astuple(outputs) if path]
    if outputs.output:  # Fail before the first pass over the data.
        validate_output_format(outputs.output)
    if outputs.plot:
        _monitoring.validate_chart_output(execution.resolve_location(outputs.plot))
    estimator = _domain_options.load_domain(domain, criterion, execution, data)
    requirements = _domain_options.get_scoring_requirements(estimator, False, names)
    # A conversion would change the levels of a categorical feature.
    text_names = [name for name in names if name not in requirements.categories]
    batch_columns = BatchColumns(text_names, every, date_format)
    with _table_io.open_input_table(
        data, requirements, reader, execution, output_paths, domain, batch_columns
    ) as table:
        summarize = functools.partial(
            estimator.summarize_batches, table, names, every, **gate_arguments
        )
        batches = summarize()
        if outputs.plot and len(batches):
            target = execution.resolve_location(outputs.plot)
            _monitoring.write_chart(batches, summarize(detail=True), target)
    if outputs.output:
        target = execution.resolve_location(outputs.output)
        _table_io.write_batches(
            [_table_io.join_list_column(batches, "failed_checks", target)], target
        )
    if as_json:
        _console.print_json(json.loads(batches.write_json()))
    else:
        _console.print_output(_monitoring.format_batches(batches))
    if batches.is_empty() or not batches["passed"].all():
        raise GateFailedError


@app.command(epilog="Example: adframe score model.adf new.csv -o scored.parquet")
@_options.expand_option_groups
def score(
    domain: DomainOrModel,
    data: Data,
    *,
    output: Annotated[
        str | None,
        Option("--output", "-o", help=_OUTPUT_HELP, metavar="FILE", show_default="CSV on stdout"),
    ] = None,
    neighbors: Annotated[
        int | None, Option(help="Write the K nearest training rows instead.", metavar="K")
    ] = None,
    explain: Annotated[
        int | None, Option(help="Write the top N features per row instead.", metavar="N")
    ] = None,
    prefix: Prefix = "",
    criterion: CustomCriteria = None,
    model_options: _options.ModelOptions,
    reader: ReaderOptions,
    execution: ExecutionOptions,
) -> None:
    """Write every row with its status and scores. The status does not affect the exit code."""
    if neighbors is not None and explain is not None:
        raise InputError("--neighbors and --explain are mutually exclusive.")
    output = None if output == "-" else output
    alpha, trusted = dataclasses.astuple(model_options)
    estimator, model = _domain_options.load_domain_or_model(
        domain, criterion, trusted, execution, data
    )
    if alpha is not None and model is None:
        raise InputError("--conformal-alpha requires a saved ReliabilityModel, got a domain.")
    target = execution.resolve_location(output) if output else None
    requirements = _domain_options.get_scoring_requirements(estimator, True, model=model)
    if output is None and sys.stdout.isatty() and execution.progress is None:
        execution = dataclasses.replace(execution, progress=False)  # It would overwrite the rows.
    with _table_io.open_input_table(
        data, requirements, reader, execution, [output] if output else [], domain
    ) as table:
        if neighbors is not None:
            _table_io.write_batches([estimator.neighbors(table, neighbors)], target)
        elif explain is not None:
            _table_io.write_batches([estimator.explain(table, explain)], target)
        elif model is None:
            annotate = functools.partial(estimator.annotate, prefix=prefix)
            _table_io.write_batches(_table_io.annotate_batches(table, annotate), target)
        else:
            predict = functools.partial(model.annotate, prefix=prefix, conformal_alpha=alpha)
            batches, name = _table_io.annotate_batches(table, predict), f"{prefix}conformal_set"
            _table_io.write_batches(
                (_table_io.join_list_column(b, name, target) for b in batches), target
            )


@app.command()
def info(
    domain: DomainOrModel,
    as_json: AsJson = False,
    criterion: CustomCriteria = None,
    trust: _options.TrustedTypes = None,
    storage_option: _options.StorageOptions = None,
) -> None:
    """Show the features, thresholds, history and parameters of a saved domain or model."""
    execution = ExecutionOptions(storage_option)
    saved = _domain_options.load_domain_or_model(domain, criterion, trust, execution)
    metadata = _domain_options.build_metadata(*saved)
    if as_json:
        _console.print_json(metadata)
    else:
        _console.print_output(_domain_options.format_description(metadata, verbose=True))


@app.command()
def clean(
    store: Annotated[
        str | None, Argument(help="A store whose unused segments to delete.", metavar="STORE")
    ] = None,
    cache: Annotated[
        bool, Option("--cache", help="Delete this machine's copies of remote segments.")
    ] = False,
    storage_option: _options.StorageOptions = None,
) -> None:
    """Delete the unused segments of a store, or the cache. Both hold training data."""
    if not (store or cache):
        raise InputError("Pass STORE, --cache or both.")
    if store:
        count = adframe.prune_store(ExecutionOptions(storage_option).resolve_location(store))
        _console.print_output(f"Unused segments deleted: {count:,}")
    if cache:
        _console.print_output(f"Cached segments deleted: {adframe.clear_cache():,}")


@app.command("compile")
def compile_kernels() -> None:
    """Compile every kernel for this CPU, into a cache that may be read-only afterwards."""
    _console.print_output(f"Kernels are cached in {adframe.compile_kernels()}")
