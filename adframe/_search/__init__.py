"""The exact nearest-neighbor index. It depends on no threshold rule and no table library.

An index is a list of *segments*, each a mapping of flat arrays that can be memory-mapped. A search
updates each query's top-k list with one segment at a time.
"""

from adframe._search.index import Neighbors, build_segment, search_segments
from adframe._search.metric_space import METRICS, MetricSpace
from adframe._search.segment import regroup_segment
from adframe._search.validation import validate_segment

__all__ = [
    "METRICS",
    "MetricSpace",
    "Neighbors",
    "build_segment",
    "regroup_segment",
    "search_segments",
    "validate_segment",
]
