"""Convert the batch history to and from named arrays."""

import numpy as np

from adframe._arrays import Array, NamedArrays, make_readonly_view
from adframe._checks.base import ReferenceProfile
from adframe._checks.binning import SampleProfile
from adframe._checks.counts import BatchTable
from adframe._checks.history import CHECK_TYPES, BatchHistory
from adframe._checks.learned_limits import LearnedLimits
from adframe._kernels.histograms import BIN_COUNT, BUCKET_COUNT, EDGE_COUNT, NULL_BIN, Binning
from adframe._serialization.fields import Content
from adframe._state.series import SeriesMap
from adframe._storage.format_checks import (
    get_integer,
    get_number,
    read_array,
    require_ascending,
    require_indices,
    require_valid,
)

_MAX_COUNT = 2**62


def describe_history(history: BatchHistory) -> tuple[Content, dict[str, Array]]:
    sample, totals, copy_counts, batch_sizes = history.profile
    content = {
        "alarm_rate": history.alarm_rate,
        "correlation_count": sample.correlation_count,
        "collision_probability": sample.collision_probability,
        "distinct_count": float(totals.distinct_counts[0]),
        "scored_count": int(totals.scored_counts[0]),
        "outside_count": int(totals.outside_counts[0]),
    }
    arrays = {
        "scaling": sample.binning.scaling,
        "edges": sample.binning.edges,
        "level_bins": sample.binning.level_bins,
        "pairs": sample.binning.pairs,
        "pair_scores": sample.binning.pair_scores,
        "bin_values": sample.bin_values,
        "bins": totals.bins[0],
        "buckets": totals.buckets[0],
        "products": totals.products[0],
        "unseen_counts": totals.unseen_counts[0],
        "copy_counts": copy_counts,
        "batch_sizes": batch_sizes,
        "window_sizes": history.window_sizes,
        **{f"limits/{key}": limits for key, limits in history.limits.items()},
    }
    return content, {f"history/{name}": array for name, array in arrays.items()}


def restore_history(
    content: Content, arrays: NamedArrays, series_map: SeriesMap, row_count: int
) -> BatchHistory:
    """Validate everything that a kernel uses as an index. Call it in `translate_format_errors`."""

    def read_floats(name: str, dtype: type, *shape: int | None) -> Array:
        array = read_array(arrays, f"history/{name}", dtype, *shape)
        require_valid(not np.isnan(array).any(), f"history/{name}", "not contain NaN")
        return array

    def read_integers(name: str, dtype: type, bounds: range, *shape: int | None) -> Array:
        array = read_array(arrays, f"history/{name}", dtype, *shape)
        require_indices(f"history/{name}", array, bounds.start, bounds.stop)
        return array

    series_count, level_counts = len(series_map.series), series_map.level_counts
    numeric_count, counts = series_count - len(level_counts), range(row_count + 1)
    offsets = np.cumsum([1, *np.add(level_counts, 2)], dtype=np.int64)
    pairs = read_integers("pairs", np.int64, range(series_count), None, 2)
    binning = Binning(
        make_readonly_view(series_map.sources),
        read_floats("scaling", np.float64, numeric_count, 2),
        read_floats("edges", np.float32, numeric_count, EDGE_COUNT),
        make_readonly_view(offsets[:-1]),
        read_integers("level_bins", np.uint8, range(BIN_COUNT), offsets[-1] - 1),
        pairs,
        read_array(arrays, "history/pair_scores", np.int32, len(pairs), 2, BIN_COUNT),
    )
    sample = SampleProfile(
        binning,
        read_floats("bin_values", np.float64, numeric_count, NULL_BIN),
        get_integer(content, "correlation_count", 0, len(pairs)),
        get_number(content, "collision_probability", 1),
    )
    scored_count = get_integer(content, "scored_count", 1, row_count)
    fields = (
        read_integers("bins", np.int64, counts, series_count, BIN_COUNT),
        read_integers("buckets", np.int64, counts, numeric_count, BUCKET_COUNT),
        read_array(arrays, "history/products", np.int64, len(pairs)),
        row_count,
        get_number(content, "distinct_count"),
        row_count,
        np.zeros(series_count, np.int64),
        scored_count,
        get_integer(content, "outside_count", 0, scored_count),
        read_integers("unseen_counts", np.int64, range(scored_count + 1), len(level_counts)),
    )
    profile = ReferenceProfile(
        sample,
        BatchTable(*(np.array([field]) for field in fields)),
        read_integers("copy_counts", np.int64, counts[1:], None),
        read_integers("batch_sizes", np.int64, range(1, _MAX_COUNT), None),
    )
    window_sizes = read_integers("window_sizes", np.int64, counts, None)
    require_ascending("history/window_sizes", window_sizes)
    shape = len(window_sizes) + bool(len(profile.batch_sizes)), len(LearnedLimits._fields)
    limits = {}
    for key, check_type in CHECK_TYPES.items():
        name = f"history/limits/{key}"
        limits[key] = read_array(arrays, name, np.float64, *shape, len(check_type(profile).series))
        require_valid(np.isfinite(limits[key][:, :4]).all(), name, "be finite")
    return BatchHistory(profile, window_sizes, limits, get_number(content, "alarm_rate", 1))
