"""Set axis scales and ticks so that dense regions and extreme outliers are both visible.

An axis is linear over the typical range, and logarithmic above it if the values require that.
Infinite and extreme values are clipped to the end of the axis, where they get a separate tick.
"""

import math
from typing import Literal, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from adframe._arrays import Array
from adframe.plot._style import DASHED_LINE, GRAY

# Multiples of the linear range. The scores that the variance floor sets exceed the second.
_MAX_LINEAR_RATIO, _MAX_UNCLIPPED_RATIO = 2.5, 1e4


class AxisSpec(NamedTuple):
    label: str
    linear_range: float
    thresholds: tuple[float, ...] = ()


def compute_linear_range(training_values: Array, threshold: float = 0.0) -> float:
    """Round up the 99th percentile magnitude, clipped to 1.4 to 3 times a positive `threshold`."""
    magnitudes = np.abs(training_values[np.isfinite(training_values)])
    bound = float(np.quantile(magnitudes, 0.99)) if len(magnitudes) else 0.0
    if 0 < threshold < math.inf:
        bound = min(max(bound, 1.4 * threshold), 3 * threshold)
    return float(MaxNLocator(2, steps=[1, 2, 5, 10]).tick_values(0, bound)[-1]) if bound else 1.0


def configure_axis(
    ax: Axes, name: Literal["x", "y"], spec: AxisSpec, arrays: list[Array]
) -> list[Array]:
    """Set the scale, ticks, label and threshold lines. Return the clipped values of `arrays`."""
    axis, draw_line = (ax.xaxis, ax.axvline) if name == "x" else (ax.yaxis, ax.axhline)
    label, linear_range, thresholds = spec
    values = np.concatenate([*arrays, list(filter(math.isfinite, thresholds))])
    is_clipped = np.abs(values) > _MAX_UNCLIPPED_RATIO * linear_range
    low, high = float(values[~is_clipped].min(initial=0)), float(values[~is_clipped].max(initial=0))
    if low == high:
        high = linear_range
    if (max_magnitude := max(-low, high)) > _MAX_LINEAR_RATIO * linear_range:
        decades = math.log10(max_magnitude / linear_range)
        linscale = decades * (0.7 if low < -linear_range / 2 else 1.1)
        getattr(ax, f"set_{name}scale")("symlog", linthresh=linear_range, linscale=linscale)
        axis.set_ticks([], minor=True)
        ticks = _compute_symlog_ticks(linear_range, max_magnitude, low < -linear_range)
        label += f" (log scale past {'±' * (low < -linear_range)}{linear_range:g})"
    else:
        ticks = np.asarray(MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(low, high))
    axis.set_label_text(label)

    def offset_value(value: float, fraction: float) -> float:
        """Move `value` by `fraction` of the axis length, in display space."""
        transform = axis.get_transform()
        start, end, position = transform.transform(np.array([low, high, value]))
        return float(transform.inverted().transform([position + fraction * (end - start)])[0])

    bounds = [offset_value(low, -0.04), offset_value(high, 0.04)]
    labels = {float(tick): _format_tick(tick) for tick in ticks if bounds[0] <= tick <= bounds[1]}
    positions = values.copy()
    for side, (edge, sign) in enumerate([(low, -1), (high, 1)]):
        if (mask := is_clipped & (np.sign(values) == sign)).any():
            positions[mask] = position = offset_value(edge, sign * 0.14)
            labels[position] = _format_clipped_tick(values[mask])
            bounds[side] = offset_value(edge, sign * 0.2)
            draw_line(offset_value(edge, sign * 0.07), color=GRAY, linewidth=0.8, linestyle=":")
    if is_clipped.any() or axis.get_scale() != "linear":  # Automatic ticks adapt to zooming.
        axis.set_ticks(sorted(labels), [labels[tick] for tick in sorted(labels)])
    ax.set(**{f"{name}lim": bounds})
    split_indices = np.cumsum([len(array) for array in arrays], dtype=int)
    *array_positions, threshold_positions = np.split(positions, split_indices)
    for position in threshold_positions:
        draw_line(position, **DASHED_LINE)
    return array_positions


def _compute_symlog_ticks(linear_range: float, max_magnitude: float, is_two_sided: bool) -> Array:
    max_exponent, max_count = math.floor(math.log10(max_magnitude)), 2 if is_two_sided else 3
    exponents = np.arange(math.ceil(math.log10(linear_range)), max_exponent + 1)
    ticks = 10.0 ** exponents[:: -max(1, math.ceil(len(exponents) / max_count))]
    # Drop ticks that would overlap the tick at the end of the linear range.
    min_distance = 0.6 / max_count * math.log(max_magnitude / linear_range)
    ticks = ticks[np.log(ticks / linear_range) > min_distance]
    if not len(ticks):
        ticks = np.array([max_magnitude // 10.0**max_exponent * 10.0**max_exponent])
    ticks = np.append([linear_range] if is_two_sided else [linear_range / 2, linear_range], ticks)
    return np.concatenate([-ticks, [0], ticks])


def _format_tick(value: float) -> str:
    text = f"{value:g}" if abs(value) < 1e5 else f"{value:.2g}"
    return text.replace("e+0", "e").replace("e+", "e").replace("-", "\N{MINUS SIGN}")


def _format_clipped_tick(values: Array) -> str:
    smallest = values[np.abs(values).argmin()]
    if np.isinf(smallest):
        return "∞" if smallest > 0 else "\N{MINUS SIGN}∞"
    exponent = math.floor(math.log10(abs(smallest)))
    return f"≥1e{exponent}" if smallest > 0 else f"≤\N{MINUS SIGN}1e{exponent}"
