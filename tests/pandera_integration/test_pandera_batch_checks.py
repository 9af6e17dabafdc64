"""The batch checks in pandera schemas."""

import dask.dataframe as dd
import numpy as np
import pandera.pandas
import pandera.polars
import polars as pl
import pytest
from daily_feed import fit_daily_domain, make_feed, replace_fraction
from pandera.errors import SchemaDefinitionError, SchemaError, SchemaErrors
from table_factories import TABLE_FACTORIES, to_polars

import adframe as adf
from adframe.pandera import in_domain, schema

FAILED_CHECK = "point_mass of 'delay'"
HEALTHY = make_feed(1, 1)
BROKEN = HEALTHY.with_columns(replace_fraction("delay", 14.0, 0.5))


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "feed.adf"
    fit_daily_domain(make_feed(0, 20)).save(path)
    return path


@pytest.fixture(params=["polars", "lazy", "pandas", "dask"])
def library(request):
    api = pandera.polars if request.param in ("polars", "lazy") else pandera.pandas
    return api, TABLE_FACTORIES[request.param]


@pytest.mark.parametrize("drops_rows", [False, True])
def test_schema_failed_check_is_one_case_without_index(path, library, drops_rows):
    pa, make_table = library
    gate = schema(path, pa.DataFrameSchema(drop_invalid_rows=drops_rows), "expected")
    result = to_polars(gate.validate(make_table(HEALTHY), lazy=True))
    assert result["humidity"].has_nulls()
    assert (len(result) < len(HEALTHY)) == drops_rows
    with pytest.raises(SchemaErrors, match=r"delay: 5\d% of values are 14") as exc_info:
        gate.validate(make_table(BROKEN), lazy=True)
    (case,) = exc_info.value.failure_cases["failure_case"]
    assert FAILED_CHECK in case
    assert list(exc_info.value.failure_cases["index"]) == [None]


@pytest.mark.parametrize("pa", [pandera.polars, pandera.pandas])
@pytest.mark.parametrize("drops_rows", [False, True])
@pytest.mark.parametrize(
    ("options", "message"), [({"checks": True}, FAILED_CHECK), ({"min_rows": 401}, "only 400 rows")]
)
def test_in_domain_batch_failure_raises(path, pa, drops_rows, options, message):
    gate = pa.DataFrameSchema(checks=in_domain(path, **options), drop_invalid_rows=drops_rows)
    with pytest.raises(SchemaErrors) as exc_info:
        gate.validate(BROKEN if pa is pandera.polars else BROKEN.to_pandas(), lazy=True)
    (case,) = exc_info.value.failure_cases["failure_case"]
    assert message in case


def test_schema_checks_and_ignore_narrow_the_gate(path):
    schema(path, max_outside="expected", ignore="delay").validate(BROKEN)
    schema(path, max_outside=0.5, checks=["null_rate"]).validate(BROKEN)
    schema(path, min_rows=0).validate(BROKEN[:0])
    with pytest.raises(SchemaError, match=FAILED_CHECK):
        schema(path, max_outside=None, checks=iter(["point_mass"])).validate(BROKEN)
    with pytest.raises(adf.InputError, match="'dealy', which is not a feature"):
        schema(path, max_outside="expected", ignore="dealy")


def test_model_config_takes_gate_options(path):
    class Feed(pandera.polars.DataFrameModel):
        class Config:
            in_domain = {"domain": path, "max_outside": 0.5, "checks": True, "min_rows": 100}  # noqa: RUF012

    Feed.validate(HEALTHY.lazy())
    with pytest.raises(SchemaError, match=FAILED_CHECK):
        Feed.validate(BROKEN.lazy())
    with pytest.raises(SchemaError, match="only 99 rows"):
        Feed.validate(HEALTHY[:99])


@pytest.mark.parametrize("pa", [pandera.polars, pandera.pandas])
@pytest.mark.parametrize("file_format", ["yaml", "json"])
def test_schema_file_round_trip_preserves_gate_options(path, pa, file_format):
    options = {"checks": ("point_mass", "location"), "ignore": "load", "min_rows": np.int64(9)}
    gate = schema(path, pa.DataFrameSchema(), None, **options)
    text = getattr(gate, f"to_{file_format}")()
    restored = getattr(pa.DataFrameSchema, f"from_{file_format}")(text)
    assert restored == gate != schema(path, pa.DataFrameSchema(), None, checks=True)
    make_table = pl.DataFrame.lazy if pa is pandera.polars else pl.DataFrame.to_pandas
    restored.validate(make_table(HEALTHY.with_columns(load=50.0)))
    for table, message in [(BROKEN, FAILED_CHECK), (HEALTHY[:8], "only 8 rows")]:
        with pytest.raises(SchemaError, match=message):
            restored.validate(make_table(table))


@pytest.mark.parametrize("drops_rows", [False, True])
@pytest.mark.parametrize("options", [{"checks": True}, {"min_rows": 5}])
def test_schema_dask_partition_rejects_batch_rules(path, options, drops_rows):
    frame = dd.from_pandas(HEALTHY.to_pandas(), 2)
    base = pandera.pandas.DataFrameSchema(drop_invalid_rows=drops_rows)
    result = frame.map_partitions(schema(path, base, **options).validate, lazy=True, meta=frame)
    with pytest.raises(SchemaDefinitionError, match=f"{next(iter(options))}=.* each partition"):
        result.compute(scheduler="synchronous")
