"""`validate_segment` accepts every built segment, and rejects each corrupted array."""

import functools
from pathlib import Path

import numpy as np
import pytest

from adframe._search import MetricSpace, build_segment, search_segments, validate_segment
from adframe._storage.archive import Archive

FIXTURE_DIRECTORY = next(Path(__file__).parents[1].glob("*/format_1"))
# The saved format fixes these columns of `nodes`.
START, STOP, CHILD, PARENT, SPLIT_COLUMN, MIN_ROW, GROUP, LEAF_INDEX = range(8)
# Metric, numeric column count and category column count.
LAYOUTS = {
    "narrow": ("euclidean", 1, 1),
    "manhattan": ("manhattan", 7, 0),
    "keys": ("euclidean", 5, 2),
    "projected": ("euclidean", 40, 0),
    "16_bit": ("euclidean", 5, 2),
    "8_bit": ("euclidean", 70, 0),
    "cosine": ("cosine", 6, 0),
    "tanimoto": ("tanimoto", 256, 0),
}


@functools.cache
def build_example(layout, point_count=4500):
    metric, numeric_count, category_count = LAYOUTS[layout]
    rng = np.random.default_rng(0)
    if metric == "tanimoto":
        points = rng.integers(-(2**63), 2**63, (point_count, 4))
    else:
        numbers = rng.normal(size=(point_count, numeric_count))
        points = np.hstack([numbers, rng.integers(90, size=(point_count, category_count))])
    if layout == "projected":
        points = points[:, :5] @ rng.normal(size=(5, numeric_count))
    if layout == "16_bit":
        points[-1, 0] = 1e30  # beyond the range of keys
    values = np.vstack([points, points])
    space = MetricSpace(metric, np.ones(numeric_count + category_count), numeric_count)
    rows = np.arange(len(values))
    return space, build_segment(space, values, rows, rows // 7), values[:20]


def replace_value(segment, name, index, value):
    array = segment[name].copy()
    array[index] = value
    return {**segment, name: array}


def build_chain(leaf_count):
    """Return a one-column segment whose tree has one single-point leaf at each level."""
    nodes, parent = np.zeros((2 * leaf_count, 8), np.int64), 1
    nodes[1, STOP] = leaf_count
    for point in range(leaf_count - 1):
        left = nodes[parent, CHILD] = 2 * point + 2
        nodes[left, [START, STOP, PARENT]] = point, point + 1, parent
        nodes[left + 1, [START, STOP, PARENT]] = point + 1, leaf_count, parent
        parent = left + 1
    return {
        "points": np.arange(leaf_count, dtype=float)[:, None],
        "rows": np.arange(leaf_count),
        "runs": np.arange(leaf_count + 1),
        "point_of": np.arange(leaf_count, dtype=np.int32),
        "nodes": nodes,
        "splits": np.zeros(len(nodes)),
        "boxes": np.zeros((2 * len(nodes), 1)),
    }


@pytest.mark.parametrize("point_count", [1, 33, 4500])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_validate_segment_built_segment_is_accepted(layout, point_count):
    space, segment, _ = build_example(layout, point_count)
    assert validate_segment(space, segment) is None


def test_validate_segment_version_1_fixtures_are_accepted():
    segment_count = 0
    for path in FIXTURE_DIRECTORY.rglob("*.adf"):
        if path.parent.name == "segments":
            continue
        archive = Archive.open(path)
        content = archive.content.get("domain", archive.content)
        prefix = "domain/" if "domain" in archive.content else ""
        arrays = archive.get_section(prefix)
        columns, multipliers = content["blueprint"]["columns"], arrays["multipliers"]
        category_count = sum(bool(column["levels"]) for column in columns)
        space = MetricSpace(content["metric"], multipliers, len(multipliers) - category_count)
        for index in range(len(arrays["starts"])):
            if digests := content["segments"]:
                segment = Archive.open(path.parent / "segments" / f"{digests[index]}.adf")
            else:
                segment = archive.get_section(f"{prefix}segments/{index}/")
            validate_segment(space, segment)
            segment_count += 1
    assert segment_count >= 14


@pytest.mark.parametrize("layout", LAYOUTS)
def test_validate_segment_missing_array_raises(layout):
    space, segment, _ = build_example(layout)
    for name in segment.keys() - {"groups", "equal"}:
        with pytest.raises(ValueError, match=f"'{name}' is missing"):
            validate_segment(space, {key: segment[key] for key in segment.keys() - {name}})


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda array: np.zeros(array.shape, np.uint16),
        lambda array: array.astype(array.dtype.newbyteorder()),
        lambda array: array[:-1],
        lambda array: array[:0],
        lambda array: array[..., :-1].copy(),
        lambda array: array[None],
        lambda array: np.concatenate([array, array[-1:]]),
    ],
    ids=["dtype", "byte_order", "truncated", "empty", "last_axis", "extra_axis", "extended"],
)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_validate_segment_wrong_dtype_or_shape_raises(layout, corrupt):
    space, segment, _ = build_example(layout)
    for name, array in segment.items():
        corrupted = corrupt(array)
        if (corrupted.shape, corrupted.dtype) == (array.shape, array.dtype):
            continue  # an empty axis cannot be shortened
        if name == "key_axes" and corrupted.shape == (len(array), array.shape[1] - 1):
            continue  # fewer axes can have keys of the same padded width
        if name == "level_columns" and not corrupted.size:
            continue  # no column needs a lookup
        with pytest.raises(ValueError, match="The segment array"):
            validate_segment(space, {**segment, name: corrupted})


@pytest.mark.parametrize(
    ("layout", "name", "index", "value"),
    [
        ("narrow", "points", (3, 0), np.nan),
        ("narrow", "points", (3, 1), -1),
        ("narrow", "points", (3, 1), 0.5),
        ("narrow", "boxes", (5, 0), np.nan),
        ("narrow", "runs", 0, -1),
        ("narrow", "runs", 5, 8),
        ("narrow", "runs", 5, 2**40),
        ("narrow", "runs", -1, 9001),
        ("narrow", "rows", 5, -1),
        ("narrow", "point_of", 5, -1),
        ("narrow", "point_of", 5, 4500),
        ("narrow", "by_level", (0, 5), -1),
        ("narrow", "by_level", (0, 5), 4500),
        ("narrow", "levels", (0, 5), 89),
        ("narrow", "levels", (0, -1), 90),
        ("narrow", "equal", 5, 4500),
        ("narrow", "equal", 5, -2),
        ("narrow", "equal", slice(None), 0),
        ("narrow", "nodes", (1, CHILD), 0),
        ("keys", "key_origin", 0, np.nan),
        ("keys", "key_unit", 0, 0),
        ("keys", "key_unit", 0, np.inf),
        ("keys", "key_boxes", (5, 0), np.nan),
        ("keys", "key_centers", (0, 0), np.inf),
        ("keys", "key_stats", (0, 0), np.nan),
        ("keys", "key_spans", 1, 10**6),
        ("keys", "level_columns", 1, 2),
        ("keys", "level_columns", 0, -1),
        ("keys", "nodes", (-1, LEAF_INDEX), 10**6),
        ("keys", "nodes", (1, SPLIT_COLUMN), 16),
        ("projected", "key_axes", (0, 0), 2),
        ("16_bit", "bits", 0, 32),
        ("16_bit", "spans", (0, 1), 10**6),
        ("16_bit", "spans", (-1, 2), 10**6),
        ("16_bit", "spans", (0, 3), -1),
        ("16_bit", "spans", (0, 3), 10**6),
        ("16_bit", "nodes", (-1, LEAF_INDEX), 10**6),
        ("8_bit", "cells", (0, 1), np.inf),
        ("8_bit", "centres", (0, 1), np.nan),
        ("tanimoto", "sizes", 0, -1),
        ("tanimoto", "sizes", 0, 256),
    ],
)
def test_validate_segment_invalid_value_names_the_array(layout, name, index, value):
    space, segment, _ = build_example(layout)
    with pytest.raises(ValueError, match=f"array '{name}'"):
        validate_segment(space, replace_value(segment, name, index, value))


@pytest.mark.parametrize("field", [START, STOP, CHILD, PARENT])
def test_validate_segment_any_changed_tree_link_raises(field):
    space, segment, _ = build_example("narrow", 100)
    nodes = segment["nodes"]
    for node in range(len(nodes)):
        for value in {-(2**63), *range(-1, len(nodes) + 1), 101, 2**63 - 1} - {nodes[node, field]}:
            with pytest.raises(ValueError, match="'nodes'"):
                validate_segment(space, replace_value(segment, "nodes", (node, field), value))


@pytest.mark.parametrize("column", [-1, 2])
def test_validate_segment_split_column_out_of_range_raises(column):
    space, segment, _ = build_example("narrow")
    with pytest.raises(ValueError, match=r"'nodes'.*\[0, 2\)"):
        validate_segment(space, replace_value(segment, "nodes", (1, SPLIT_COLUMN), column))


@pytest.mark.parametrize(("layout", "limit"), [("narrow", 32), ("keys", 2048), ("8_bit", 4096)])
def test_validate_segment_oversized_leaf_raises(layout, limit):
    space, segment, _ = build_example(layout, limit + 1)
    root_only = {name: segment[name][:size] for name, size in [("splits", 2), ("boxes", 4)]}
    root_only["nodes"] = replace_value(segment, "nodes", (1, CHILD), 0)["nodes"][:2]
    with pytest.raises(ValueError, match=f"over {limit} points"):
        validate_segment(space, segment | root_only)


def test_validate_segment_tree_deeper_than_stack_raises():
    space = MetricSpace("euclidean", np.ones(1), 1)
    validate_segment(space, build_chain(1300))
    with pytest.raises(ValueError, match="levels"):
        validate_segment(space, build_chain(1400))


@pytest.mark.parametrize(
    "space",
    [
        MetricSpace("chebyshev", np.ones(3), 2),
        MetricSpace("euclidean", np.ones(3), 4),
        MetricSpace("euclidean", np.ones(3), -1),
        MetricSpace("euclidean", np.ones((3, 1)), 2),
        MetricSpace("euclidean", np.array([1, np.nan, 1]), 2),
    ],
)
def test_validate_segment_invalid_space_raises(space):
    with pytest.raises(ValueError, match=r"metric|multipliers"):
        validate_segment(space, build_example("narrow")[1])


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
def test_search_accepted_random_corruption_returns_stored_rows(layout):
    space, segment, queries = build_example(layout)
    queries, rng = (
        np.roll(queries, 1, axis=0 if layout == "narrow" else 1),
        np.random.default_rng(1),
    )
    accepted_count = 0
    for name in sorted(name for name, array in segment.items() if array.size) * 10:
        array = segment[name].copy()
        raw_bytes = array.reshape(-1).view(np.uint8)
        raw_bytes[rng.integers(len(raw_bytes), size=3)] = rng.integers(256, size=3)
        array.setflags(write=False)
        corrupted = {**segment, name: array}
        try:
            validate_segment(space, corrupted)
        except ValueError:
            continue
        accepted_count += 1
        neighbors = search_segments(space, [corrupted], queries, 3, stop_flag=np.zeros(1, np.int64))
        assert np.isin(neighbors.rows, [*corrupted["rows"], 2**63 - 1]).all()
    assert accepted_count > 10
