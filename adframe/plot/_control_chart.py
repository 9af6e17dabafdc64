"""A control chart of the batches of a feed, with the limits of the gate."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
lazy from matplotlib import pyplot

from adframe._arrays import Array
from adframe._domain import ApplicabilityDomain
from adframe._gate.batch_keys import Period
from adframe._gate.check_outcome import CHECK_SCHEMA
from adframe._messages import Parameter
from adframe._validation import validate_count
from adframe.errors import InputError
from adframe.plot import _style as style
from adframe.plot._batch_statistics import (
    PanelSelector,
    Statistic,
    is_rate_check,
    rank_statistics,
    select_statistics,
)
from adframe.plot._data import validate_domain

_MAX_TEXT_TICKS, _MAX_MAGNITUDE = 40, 1e30
_DESCRIPTIONS = {
    "outside_rate": "rows outside the domain",
    "invalid_rows": "rows that cannot be scored",
    "extreme_outlier": "largest distance, relative to the reference's",
    "null_rate": "nulls",
    "location": "typical value",
    "spread": "spread, relative to the reference's",
    "range_exceedance": "values outside the usual range",
    "point_mass": "one repeated value",
    "level_frequency": "frequency of {}",
    "unseen_level_rate": "unseen levels",
    "correlation": "correlation with {}",
    "duplicate_rate": "repeated rows",
    "row_count": "rows",
}


def plot_batches(
    domain: ApplicabilityDomain | pl.DataFrame,
    data: Any = None,
    by: str | Sequence[str] | None = None,
    every: Period | None = None,
    *,
    panels: int | Sequence[PanelSelector] = 4,
    ax: Axes | Sequence[Axes] | None = None,
    **options: Any,
) -> Figure:
    """Plot statistics of each batch between their learned limits, and mark the failed batches.

    Args:
        domain: A fitted domain, or the result of its ``summarize_batches``, which replaces
            `data`, `by` and `every`. Without ``detail=True``, that has only the fraction outside.
        data: Any supported table.
        by: The columns whose values identify the batches.
        every: The period of a batch, such as ``"1d"``, if `by` is a time column.
        panels: The number of statistics to plot: failed ones first, then those nearest to a
            limit. Or one selector per panel: a check, a column, or a ``(check, column)`` pair.
        ax: One Axes per panel. By default, those of a new pyplot figure.
        **options: ``checks`` and ``ignore``, as in ``summarize_batches``.

    Returns:
        The figure, whose ``axes`` are the panels.

    Raises:
        InputError: If `data` does not match the fitted schema, there is no batch or no check, or
            a selector matches no statistic.
        NotFittedError: If `domain` is not fitted.

    Examples:
        >>> import numpy as np, polars as pl, adframe as adf, matplotlib.pyplot as plt
        >>> values = np.random.default_rng(0).normal(size=2000)
        >>> feed = pl.DataFrame({"day": np.arange(2000) // 100, "x": values})
        >>> domain = adf.ApplicabilityDomain().fit(feed, batch="day")
        >>> figure = adf.plot.plot_batches(domain, feed, "day", panels=[("location", "x")])
        >>> figure.axes[0].get_title("left")
        'x: typical value (location)'
        >>> plt.close(figure)
    """
    if not isinstance(domain, pl.DataFrame):
        domain = validate_domain(domain).summarize_batches(data, by, every, detail=True, **options)  # type: ignore[arg-type]
    elif options or any(argument is not None for argument in (data, by, every)):
        raise InputError(
            t"The result of summarize_batches() replaces {Parameter('data')}, {Parameter('by')}, "
            t"{Parameter('every')} and the options of the gate. Pass those to it."
        )
    keys, checks, has_failed = _split_keys(domain)
    frames = rank_statistics(checks)
    axes = None if ax is None else list(np.ravel(np.array(ax, object)))
    if isinstance(panels, Sequence):
        statistics = select_statistics(
            list(frames), [panels] if isinstance(panels, str) else panels
        )
    else:
        statistics = list(frames)[: len(axes) if axes else validate_count("panels", panels)]
    axes = _prepare_panels(axes, len(statistics))
    positions, is_ordered = _configure_key_axis(axes, keys)
    edges = _compute_edges(positions)
    for panel, statistic in zip(axes, statistics, strict=True):
        all_batches = pl.DataFrame({"batch": np.arange(len(keys), dtype=np.uint32)})
        frame = all_batches.join(frames[statistic], "batch", "left", maintain_order="left")
        _draw_statistic(panel, statistic, frame, positions, edges, is_ordered=is_ordered)
        panel.broken_barh(
            list(zip(edges[:-1][has_failed], np.diff(edges)[has_failed], strict=True)),
            (0, 1),
            transform=panel.get_xaxis_transform(),
            facecolor=(style.VERMILION, 0.16),
            label=f"failed batches ({has_failed.sum():,} of {len(keys):,})",
        )
        panel.set_xlim(edges[0], edges[-1])
    axes[0].legend(
        loc="lower left",
        bbox_to_anchor=(0, 1.2),
        ncols=4,
        frameon=False,
        fontsize="small",
        borderpad=0,
        borderaxespad=0,
    )
    figure = axes[0].get_figure(root=True)
    assert figure is not None
    return figure


def _split_keys(frame: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame, Array]:
    """Return the sorted keys, the checks with a ``batch`` index, and a mask of failed batches."""
    is_detailed = set(CHECK_SCHEMA) <= set(frame.columns)
    first_name = "check" if is_detailed else "n_rows"
    has_columns = is_detailed or {"n_rows", "n_outside", "passed"} <= set(frame.columns)
    if not has_columns or frame.columns[0] == first_name:
        raise InputError(
            t"{Parameter('domain')} must be a fitted domain or the result of its "
            t"summarize_batches(), with the key columns."
        )
    if frame.is_empty():
        raise InputError("There is nothing to plot: the table is empty, or no check ran.")
    key_names = frame.columns[: frame.columns.index(first_name)]
    keys = frame[:, : len(key_names)]
    keys.columns = [f"key{index}" for index in range(keys.width)]
    distinct = keys.unique().sort(keys.columns, nulls_last=True).with_row_index("batch")
    batches = keys.join(distinct, keys.columns, nulls_equal=True, maintain_order="left")["batch"]
    has_failed = np.isin(np.arange(len(distinct)), batches.filter(~frame["passed"]))
    if not is_detailed:
        rates = frame["n_outside"] / frame["n_rows"]
        values = dict.fromkeys(CHECK_SCHEMA) | {"check": "outside_rate", "passed": True}
        frame = pl.DataFrame([values | {"observed": rate} for rate in rates], CHECK_SCHEMA)
    distinct = distinct.drop("batch")
    distinct.columns = key_names
    return distinct, frame.select(*CHECK_SCHEMA, batches), has_failed


def _prepare_panels(axes: list[Axes] | None, panel_count: int) -> list[Axes]:
    if not panel_count or (axes is not None and len(axes) < panel_count):
        raise InputError(
            t"{Parameter('panels')} must select at least one statistic, and {Parameter('ax')} "
            t"must have one Axes for each, got {panel_count} statistics."
        )
    if axes is None:
        figure = pyplot.figure(figsize=(8, 1 + 1.7 * panel_count), layout="constrained")
        axes = list(figure.subplots(panel_count, sharex=True, squeeze=False)[:, 0])
    axes = list(map(style.prepare_axes, axes))
    for unused in axes[panel_count:]:
        unused.set_visible(False)
    return axes[:panel_count]


def _configure_key_axis(axes: list[Axes], keys: pl.DataFrame) -> tuple[Array, bool]:
    """Return the x coordinate of each batch, and whether the keys are times or numbers."""
    axes[-1].set_xlabel(style.escape_label(", ".join(keys.columns), 60))
    axes[-1].tick_params(labelbottom=True)
    key = keys.to_series().alias("")
    is_single = keys.width == 1 and not key.has_nulls()
    if is_single and isinstance(key.dtype, pl.Date | pl.Datetime):
        time_zone = getattr(key.dtype, "time_zone", None)
        for ax in axes:
            locator = dates.AutoDateLocator(time_zone, minticks=3, maxticks=9)  # type: ignore[no-untyped-call]
            ax.xaxis.set_major_locator(locator)
            ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, time_zone))  # type: ignore[no-untyped-call]
        return dates.date2num(key.to_numpy()), True  # type: ignore[no-untyped-call]
    if is_single and key.dtype.is_numeric() and key.cast(pl.Float64).is_finite().all():
        for ax in axes:
            ax.xaxis.set_major_locator(MaxNLocator(integer=key.dtype.is_integer()))
            ax.ticklabel_format(axis="x", useOffset=False, scilimits=(-5, 12))
        return key.cast(pl.Float64).to_numpy(), True
    positions, step = np.arange(len(keys)), -(-len(keys) // _MAX_TEXT_TICKS)
    texts = [
        ", ".join("(null)" if v is None else str(v) for v in row) for row in keys[::step].rows()
    ]
    labels = [style.escape_label(text, 24) for text in texts]
    is_crowded = len(labels) * max(map(len, labels)) > 70
    rotation: dict[str, Any] = {"rotation": 45, "rotation_mode": "xtick"} if is_crowded else {}
    for ax in axes:
        ax.set_xticks(positions[::step], labels, **rotation)
    return positions.astype(np.float64), False


def _compute_edges(positions: Array) -> Array:
    """Return the boundaries between adjacent batches."""
    margin = np.median(np.diff(positions)) / 2 if len(positions) > 1 else 0.5
    midpoints = (positions[1:] + positions[:-1]) / 2
    return np.concatenate([[positions[0] - margin], midpoints, [positions[-1] + margin]])


def _format_title(statistic: Statistic) -> str:
    check, column, item = statistic
    item_text = "rare levels" if item is None else style.escape_label(repr(item))
    prefix = "" if column is None else f"{style.escape_label(column)}: "
    return f"{prefix}{_DESCRIPTIONS.get(check, 'value').format(item_text)} ({check})"


def _draw_statistic(
    ax: Axes,
    statistic: Statistic,
    frame: pl.DataFrame,
    positions: Array,
    edges: Array,
    *,
    is_ordered: bool,
) -> None:
    values = frame["observed", "lower", "upper"].to_numpy().clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE)
    observed, lower, upper = values.T
    if not np.isnan(upper).all():
        band = np.repeat(edges, 2)[1:-1], np.repeat(lower, 2), np.repeat(upper, 2)
        ax.fill_between(
            *band,
            facecolor=style.LIGHT_GRAY,
            edgecolor=style.GRAY,
            lw=0.6,
            label="limits",
            zorder=0.5,
        )
    size = 4 if len(positions) <= 100 else 2
    line_style = "-" if is_ordered else ""
    ax.plot(
        positions, observed, f"o{line_style}", color=style.BLUE, lw=1, ms=size, label="observed"
    )
    if (is_beyond := ~frame["passed"].fill_null(True).to_numpy()).any():
        x, y = positions[is_beyond], observed[is_beyond]
        ax.scatter(x, y, 48, style.VERMILION, marker="^", label="beyond a limit", zorder=3)
    ax.set_title(_format_title(statistic), loc="left", fontsize="medium")
    ax.locator_params(axis="y", nbins=5, steps=[1, 2, 5, 10])
    ax.margins(y=0.1)
    if is_rate_check(statistic.check):
        ax.yaxis.set_major_formatter(style.format_percent_tick)
    elif statistic.check == "extreme_outlier":
        ax.set_yscale("symlog", linthresh=1)
