"""The bare check. Rows 1, 3 and 4 of `batch` are not inside."""

import pandera.pandas
import pandera.polars
import polars as pl
import pytest
from pandera.config import config_context
from pandera.errors import SchemaDefinitionError, SchemaError, SchemaErrors
from table_factories import TABLE_FACTORIES, to_polars

from adframe.pandera import in_domain


@pytest.fixture(params=["polars", "pandas"])
def library(request):
    if request.param == "polars":
        return pandera.polars, TABLE_FACTORIES["polars"]
    return pandera.pandas, pl.DataFrame.to_pandas


def test_in_domain_outside_rows_fail_individually(library, domain, batch):
    pa, make_table = library
    check_schema = pa.DataFrameSchema(checks=in_domain(domain))
    assert len(check_schema.validate(make_table(batch[[0, 2, 5]]))) == 3
    with pytest.raises(SchemaError, match="n1"):
        check_schema.validate(make_table(batch))
    with pytest.raises(SchemaErrors) as exc_info:
        check_schema.validate(make_table(pl.concat([batch, batch.clear(1)])), lazy=True)
    assert list(exc_info.value.failure_cases["index"]) == [1, 3, 4, 6]


def test_in_domain_tolerance_applies_and_empty_table_fails(library, domain, batch):
    pa, make_table = library
    assert len(pa.DataFrameSchema(checks=in_domain(domain, 3)).validate(make_table(batch))) == 6
    for tolerance in (2, 0.4, "expected"):
        with pytest.raises(SchemaError, match="in_domain"):
            pa.DataFrameSchema(checks=in_domain(domain, tolerance)).validate(make_table(batch))
    with pytest.raises(SchemaErrors, match="empty"):
        pa.DataFrameSchema(checks=in_domain(domain)).validate(make_table(batch[:0]), lazy=True)


def test_in_domain_drop_invalid_rows_drops_unreported_rows(library, domain, batch):
    pa, make_table = library
    check_schema = pa.DataFrameSchema(checks=in_domain(domain), drop_invalid_rows=True)
    result = check_schema.validate(make_table(batch[[0, 1] * 100]), lazy=True)
    assert list(result["name"]) == ["n0"] * 100
    assert len(check_schema.validate(make_table(batch.drop("b")), lazy=True)) == 0


def test_in_domain_many_failures_message_is_bounded(library, domain, batch):
    pa, make_table = library
    with pytest.raises(SchemaError) as exc_info:
        pa.DataFrameSchema(checks=in_domain(domain)).validate(make_table(batch[[1] * 20_000]))
    assert len(exc_info.value.failure_cases) == 20
    assert len(str(exc_info.value)) < 10_000


def test_in_domain_model_config_validates_rows(library, domain, batch):
    pa, make_table = library
    check = in_domain(domain)

    class DomainModel(pa.DataFrameModel):
        class Config:
            in_domain = check

    with pytest.raises(SchemaError, match="n1"):
        DomainModel.validate(make_table(batch))


def test_in_domain_column_check_raises(library, domain, batch):
    pa, make_table = library
    with pytest.raises((SchemaDefinitionError, SchemaError), match="whole rows"):
        pa.DataFrameSchema({"b": pa.Column(checks=in_domain(domain))}).validate(make_table(batch))


def test_in_domain_lazy_frame_skipped_by_default(domain, batch):
    check_schema = pandera.polars.DataFrameSchema(checks=in_domain(domain))
    assert check_schema.validate(batch.lazy()).collect().equals(batch)
    with config_context(validation_depth="SCHEMA_AND_DATA"), pytest.raises(SchemaError):
        check_schema.validate(batch.lazy())


def test_in_domain_dask_frame_allows_empty_partitions(domain, batch):
    check_schema = pandera.pandas.DataFrameSchema(checks=in_domain(domain))
    assert len(to_polars(check_schema.validate(TABLE_FACTORIES["dask"](batch[[0, 2, 5]])))) == 3
    with pytest.raises(SchemaError, match="in_domain"):
        check_schema.validate(TABLE_FACTORIES["dask"](batch)).compute()


@pytest.mark.parametrize("tolerance", [2, 0.5, "expected"])
def test_in_domain_dask_frame_rejects_tolerance(domain, batch, tolerance):
    check_schema = pandera.pandas.DataFrameSchema(checks=in_domain(domain, tolerance))
    with pytest.raises(SchemaDefinitionError, match="each partition"):
        check_schema.validate(TABLE_FACTORIES["dask"](batch)).compute()
