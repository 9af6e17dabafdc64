"""The outputs of ``adframe monitor``: a text table and a control chart."""

import polars as pl
lazy from matplotlib.figure import Figure

from adframe._formatting import format_printable
from adframe._storage.atomic_file import open_atomic
from adframe._storage.paths import Location
from adframe._storage.table_writer import get_suffix
from adframe.cli._table_io import validate_writable
from adframe.errors import InputError, import_extra
lazy from adframe import plot

_CHART_SUFFIXES, _PANEL_COUNT = (".png", ".svg", ".pdf"), 4


def format_batches(batches: pl.DataFrame) -> str:
    """Format the result of ``summarize_batches`` as aligned columns, and a total."""
    rows = [[format_printable(name, 40) for name in batches.columns[:-4]]]
    rows[0] += ["rows", "outside", "result"]
    for *keys, row_count, outside_count, passed, failed_checks in batches.iter_rows():
        labels = ["(null)" if key is None else format_printable(key, 40) for key in keys]
        result = "passed" if passed else f"FAILED: {', '.join(failed_checks)}"
        rows.append([*labels, f"{row_count:,}", f"{outside_count:,}", result])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    alignments = "<" * (len(widths) - 3) + ">><"
    lines = [
        "  ".join(map("{:{}{}}".format, row, alignments, widths, strict=True)).rstrip()
        for row in rows
    ]
    total = f"{(~batches['passed']).sum():,} of {len(batches):,} batches failed."
    return "\n".join([*lines, total]) if len(batches) else "Failed. The table is empty."


def validate_chart_output(location: Location) -> None:
    if get_suffix(location) not in _CHART_SUFFIXES:
        raise InputError(f"--plot requires one of the suffixes {', '.join(_CHART_SUFFIXES)}.")
    import_extra("matplotlib", "plot")
    validate_writable(location)


def write_chart(batches: pl.DataFrame, checks: pl.DataFrame, location: Location) -> None:
    """Plot the `checks` of all batches or, if none ran, the fraction outside in `batches`."""
    frame, panel_count = (checks, _PANEL_COUNT) if len(checks) else (batches, 1)
    # pyplot is not used, because it would select an interactive back end.
    figure = Figure((8, 1 + 1.7 * panel_count), layout="constrained")
    plot.plot_batches(frame, ax=figure.subplots(panel_count, sharex=True))
    with open_atomic(location) as file:
        figure.savefig(file, format=get_suffix(location)[1:], dpi=150)
