"""Colors, markers and Axes styling shared by all plots, and escaping of user text."""

from typing import Any, NamedTuple

from matplotlib.axes import Axes
lazy from matplotlib import pyplot

from adframe._formatting import format_printable
from adframe._messages import Parameter
from adframe.errors import InputError


class MarkerStyle(NamedTuple):
    color: str
    marker: str
    is_highlighted: bool = True


# From the Okabe-Ito palette, which is distinguishable with common color vision deficiencies.
BLUE, ORANGE, VERMILION, PURPLE = "#0072b2", "#e69f00", "#c4420a", "#cc79a7"
DARK_GRAY, GRAY, LIGHT_GRAY = "#22272e", "#9aa1a9", "#e6e8eb"
STATUS_STYLES = {
    "inside": MarkerStyle(BLUE, "o", is_highlighted=False),
    "borderline": MarkerStyle(ORANGE, "D"),
    "outside": MarkerStyle(VERMILION, "^"),
    "unknown": MarkerStyle(GRAY, "x"),
}
DASHED_LINE: dict[str, Any] = {"color": DARK_GRAY, "lw": 1, "ls": (0, (4, 3)), "zorder": 5}


def prepare_axes(ax: Axes | None) -> Axes:
    """Apply the shared style to `ax`, or to the Axes of a new pyplot figure if it is None."""
    if ax is None:
        ax = pyplot.figure(figsize=(6.4, 4.4), layout="constrained").add_subplot()
    elif not isinstance(ax, Axes):
        raise InputError(t"{Parameter('ax')} must be a matplotlib Axes, got {type(ax).__name__}.")
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(GRAY)
    ax.tick_params(which="both", color=GRAY, labelsize="small")
    return ax


def escape_label(value: object, max_length: int = 32) -> str:
    """Format `value` as one line of up to `max_length` characters, with mathtext escaped."""
    return format_printable(value, max_length).replace("$", r"\$")


def format_percent_tick(fraction: float, _: object) -> str:
    return f"{100 * fraction:zg}%"


def add_legend(ax: Axes, column_count: int = 4) -> None:
    """Add a legend of the labeled artists above `ax`, so that it overlaps no point."""
    if ax.get_legend_handles_labels()[0]:
        ax.legend(
            loc="lower left",
            bbox_to_anchor=(0, 1.01),
            ncols=column_count,
            frameon=False,
            fontsize="small",
            borderaxespad=0,
            borderpad=0,
            columnspacing=1.2,
            handlelength=1.4,
            handletextpad=0.4,
        )


def add_empty_message(ax: Axes) -> None:
    text = "No rows to draw"
    ax.text(0.5, 0.5, text, transform=ax.transAxes, ha="center", va="center", color=DARK_GRAY)
