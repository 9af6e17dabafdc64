"""Contract tests for the private API of pandera and Dask."""

import pickle

import dask
import dask.dataframe as dd
import pandas as pd
import pandera.pandas
import pandera.polars
import polars as pl
import pytest
from pandera.api.checks import Check
from pandera.api.dataframe.container import DataFrameSchema
from pandera.errors import SchemaError

from adframe.pandera import _patches
from adframe.pandera._patches import TaskInput

TABLE = pd.DataFrame({"x": [1, 2]})


class EmptyMixin(DataFrameSchema):
    pass


@pytest.fixture(params=[pandera.polars, pandera.pandas], ids=["polars", "pandas"])
def api(request):
    return request.param


def make_table(api):
    return pl.from_pandas(TABLE) if api is pandera.polars else TABLE


def test_detect_task_input_each_context_is_classified():
    detect = dask.delayed(lambda _: _patches.detect_task_input())
    partition = dd.from_pandas(TABLE, 2).to_delayed()[0]
    assert _patches.detect_task_input() is TaskInput.WHOLE_TABLE
    assert detect(TABLE).compute() is TaskInput.WHOLE_TABLE
    assert detect(partition).compute() is TaskInput.PARTITION
    assert detect(partition.copy()).compute() is TaskInput.UPSTREAM_FRAME


def test_transform_dask_meta_category_cast_has_unknown_categories():
    frame = dd.from_pandas(TABLE, 2)
    meta = _patches.transform_dask_meta(frame, lambda empty: empty.astype("category"))
    assert meta.shape == (0, 1)
    assert not frame.map_partitions(pd.DataFrame.astype, "category", meta=meta)["x"].cat.known


def test_find_schema_library_each_backend_returns_its_name(api):
    assert f"pandera.{_patches.find_schema_library(api.DataFrameSchema())}" == api.__name__
    assert _patches.find_schema_library(api.Column()) is None


def test_requires_only_column_names_any_constraint_returns_false(api):
    columns = {"x": api.Column(nullable=True)}
    assert _patches.requires_only_column_names(api.DataFrameSchema(columns))
    assert not _patches.requires_only_column_names(api.DataFrameSchema(columns, strict=True))
    for column in api.Column(), api.Column(int, nullable=True):
        assert not _patches.requires_only_column_names(api.DataFrameSchema({"x": column}))


def test_copy_schema_as_without_checks_keeps_columns(api):
    original = api.DataFrameSchema({"x": api.Column(int)}, checks=api.Check.gt(5))
    actual = _patches.copy_schema_as(original, api.DataFrameSchema, [])
    assert actual == api.DataFrameSchema({"x": api.Column(int)})
    assert len(original.checks) == 1


def test_add_schema_mixin_pickled_schema_validates(api):
    schema = api.DataFrameSchema({"x": api.Column(int, api.Check.gt(1))})
    _patches.add_schema_mixin(schema, EmptyMixin)
    restored = pickle.loads(pickle.dumps(schema))
    assert isinstance(restored, EmptyMixin)
    assert restored.original_class is api.DataFrameSchema
    with pytest.raises(SchemaError, match="greater_than"):
        restored.validate(make_table(api))


def test_add_constructor_hook_yaml_and_model_call_hook(api, monkeypatch):
    monkeypatch.setattr(DataFrameSchema, "__init__", DataFrameSchema.__init__)  # restores it
    schemas, text = [], api.DataFrameSchema().to_yaml()
    _patches.add_constructor_hook(schemas.append)

    class Model(api.DataFrameModel):
        x: int

    for schema in api.DataFrameSchema.from_yaml(text), Model.to_schema():
        assert any(schema is recorded for recorded in schemas)


def test_register_check_factory_name_becomes_check_method():
    _patches.register_check_factory("above_limit", Check.gt)
    try:
        assert Check.above_limit(3) == Check.gt(3)
    finally:
        del Check.REGISTERED_CUSTOM_CHECKS["above_limit"]
