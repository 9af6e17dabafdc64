"""`schema()` on each table library. Rows 1, 3 and 4 of `batch` are not inside."""

import copy
import json
import pickle

import numpy as np
import pandera.pandas
import pandera.polars
import polars as pl
import pytest
from pandera.config import config_context, set_config
from pandera.errors import SchemaDefinitionError, SchemaError, SchemaErrors
from table_factories import TABLE_FACTORIES, to_polars

import adframe as adf
from adframe.pandera import schema

INSIDE_NAMES = ["n0", "n2", "n5"]


class TableLibrary:
    def __init__(self, name):
        self.name, self.make_table = name, TABLE_FACTORIES[name]
        self.backend = "polars" if name == "lazy" else name
        self.pa = pandera.polars if self.backend == "polars" else pandera.pandas

    def create_schema(self, domain, base=None, max_outside=0):
        return schema(domain, base, max_outside, self.backend)


@pytest.fixture(params=["polars", "lazy", "pandas", "dask"])
def library(request):
    return TableLibrary(request.param)


def get_names(table):
    return to_polars(table)["name"].to_list()


def get_row_indices(cases):
    if "row" in cases.columns:
        return cases["row"].to_list()
    return [json.loads(case)["row"] for case in cases["failure_case"]]


def test_schema_inside_rows_returns_table_unchanged(library, domain, batch):
    domain_schema, table = library.create_schema(domain), library.make_table(batch[[0, 2, 5]])
    assert isinstance(domain_schema, library.pa.DataFrameSchema)
    assert list(domain_schema.columns) == ["a", "b", "c"]
    result = domain_schema(table)
    assert type(result) is type(table)
    assert to_polars(result).equals(batch[[0, 2, 5]])


def test_schema_outside_and_invalid_rows_reports_each(library, domain, batch):
    with pytest.raises(SchemaError, match="3 of 6 rows") as exc_info:
        library.create_schema(domain).validate(library.make_table(batch))
    assert get_row_indices(exc_info.value.failure_cases) == [1, 3, 4]
    assert exc_info.value.__cause__.n_outside == 3
    assert "'b' = 900" in str(exc_info.value)


def test_schema_lazy_validation_reports_row_indices(library, domain, batch):
    with pytest.raises(SchemaErrors, match="3 of 6 rows") as exc_info:
        library.create_schema(domain).validate(library.make_table(batch), lazy=True)
    cases = exc_info.value.failure_cases
    assert list(cases["index"]) == ([100, 101, 102] if library.name == "pandas" else [1, 3, 4])
    assert [json.loads(case)["name"] for case in cases["failure_case"]] == ["n1", "n3", "n4"]
    assert set(cases["check"]) == {"in_domain"}


def test_schema_all_null_row_fails(library, domain, batch):
    table = pl.concat([batch[:1], batch.clear(1)])["a", "b", "c"]
    with pytest.raises(SchemaError, match="1 of 2 rows"):
        library.create_schema(domain).validate(library.make_table(table))


def test_schema_empty_table_fails(library, domain, batch):
    dropping_schema = library.pa.DataFrameSchema(drop_invalid_rows=True)
    with pytest.raises(SchemaError, match="empty"):
        library.create_schema(domain).validate(library.make_table(batch[:0]))
    for base in (None, dropping_schema):
        with pytest.raises(SchemaErrors, match="empty"):
            library.create_schema(domain, base).validate(library.make_table(batch[:0]), lazy=True)


@pytest.mark.parametrize(("sufficient", "insufficient"), [(3, 2), (0.5, 0.49)])
def test_schema_tolerance_applies_to_whole_table(library, domain, batch, sufficient, insufficient):
    # No Dask partition has more than two rows outside, and one has more than half.
    table = library.make_table(batch[[1, 3, 4, 0, 2, 5]])
    assert (
        len(get_names(library.create_schema(domain, max_outside=sufficient).validate(table))) == 6
    )
    with pytest.raises(SchemaError, match="3 of 6 rows"):
        library.create_schema(domain, max_outside=insufficient).validate(table)


def test_schema_expected_tolerance_rejects_only_shifted_rows(library, domain):
    values = np.random.default_rng(1).normal([2, 300, 0], [1, 50, 0.01], size=(400, 3))
    in_distribution, domain_schema = (
        pl.DataFrame(values, ["a", "b", "c"]),
        library.create_schema(domain, None, "expected"),
    )
    assert not domain.predict(in_distribution).all()
    assert len(to_polars(domain_schema.validate(library.make_table(in_distribution)))) == 400
    with pytest.raises(SchemaError, match="location"):
        domain_schema.validate(library.make_table(in_distribution.with_columns(pl.col("a") + 2)))


def test_schema_many_failures_report_is_bounded(library, domain, batch):
    table = library.make_table(batch[[0, 1] * 10_000])
    with pytest.raises(SchemaErrors, match="10,000 of 20,000") as exc_info:
        library.create_schema(domain).validate(table, lazy=True)
    assert get_row_indices(exc_info.value.failure_cases) == list(range(1, 40, 2))
    assert len(str(exc_info.value)) < 2000


@pytest.mark.parametrize("options", [{"head": 1}, {"tail": 1}, {"head": 1, "tail": 1}])
def test_schema_head_or_tail_validates_all_rows(library, domain, batch, options):
    base = library.pa.DataFrameSchema({"b": library.pa.Column(float)})
    with pytest.raises(SchemaError, match="3 of 6 rows"):
        library.create_schema(domain, base).validate(library.make_table(batch), **options)


@pytest.mark.parametrize("name", ["polars", "pandas"])
def test_schema_random_sample_validates_all_rows(name, domain, batch):
    library = TableLibrary(name)
    base = library.pa.DataFrameSchema({"b": library.pa.Column(float)})
    with pytest.raises(SchemaError, match="3 of 6 rows"):
        library.create_schema(domain, base).validate(
            library.make_table(batch), sample=1, random_state=0
        )


@pytest.mark.parametrize(
    "setting",
    [
        {"validation_depth": "SCHEMA_ONLY"},
        {"validation_depth": "DATA_ONLY"},
        {"validation_enabled": False},
    ],
)
def test_schema_any_config_runs_domain_check(library, domain, batch, setting):
    domain_schema = library.create_schema(
        domain, library.pa.DataFrameSchema({"b": library.pa.Column(float)})
    )
    with config_context(**setting), pytest.raises(SchemaErrors, match="3 of 6 rows"):
        domain_schema.validate(library.make_table(batch), lazy=True)


def test_schema_base_checks_are_run(library, domain, batch):
    base = library.pa.DataFrameSchema({"b": library.pa.Column(float, library.pa.Check.ge(290))})
    with pytest.raises(SchemaError, match="greater_than_or_equal_to"):
        library.create_schema(domain, base).validate(library.make_table(batch[[0, 2, 5]]))
    assert base.checks == []
    assert type(base) is library.pa.DataFrameSchema


@pytest.mark.parametrize("name", ["polars", "lazy", "pandas"])
def test_schema_lazy_validation_collects_base_and_domain_errors(name, domain, batch):
    library = TableLibrary(name)
    base = library.pa.DataFrameSchema({"b": library.pa.Column(float, library.pa.Check.ge(290))})
    with pytest.raises(SchemaErrors) as exc_info:
        library.create_schema(domain, base).validate(library.make_table(batch), lazy=True)
    checks = sorted(exc_info.value.failure_cases["check"])
    assert checks == ["greater_than_or_equal_to(290)", *["in_domain"] * 3]


def test_schema_coercion_precedes_domain_check(library, domain, batch):
    base = library.pa.DataFrameSchema({"b": library.pa.Column(float, coerce=True)})
    text, domain_schema = batch.cast({"b": pl.String}), library.create_schema(domain, base)
    assert to_polars(domain_schema.validate(library.make_table(text[[0, 2]])))["b"].to_list() == [
        300,
        310,
    ]
    with pytest.raises(SchemaError, match="1 of 2 rows"):
        domain_schema.validate(library.make_table(text[:2]))


def test_schema_uncoercible_value_reports_coercion_error(library, domain, batch):
    base = library.pa.DataFrameSchema({"note": library.pa.Column(int, coerce=True, nullable=True)})
    with pytest.raises(SchemaErrors, match="DATATYPE_COERCION"):
        library.create_schema(domain, base).validate(library.make_table(batch[[0, 5]]), lazy=True)


@pytest.mark.parametrize("name", ["polars", "lazy", "pandas"])
def test_schema_uncoercible_feature_reports_coercion_error(name, domain, batch):
    library = TableLibrary(name)
    base = library.pa.DataFrameSchema({"b": library.pa.Column(float)}, coerce=True)
    table = library.make_table(batch[[0, 5]].with_columns(b=pl.Series(["300", "NA"])))
    with pytest.raises(SchemaErrors, match="DATATYPE_COERCION"):
        library.create_schema(domain, base).validate(table, lazy=True)


def test_schema_lazy_frame_coercion_does_not_collect(domain, batch, monkeypatch):
    collect, column_counts = pl.LazyFrame.collect, []

    def record_collect(*args, **options):
        result = collect(*args, **options)
        column_counts.append(len({"a", "b", "c"} & set(result.columns)) if len(result) else 0)
        return result

    base = pandera.polars.DataFrameSchema({"b": pandera.polars.Column(float)}, coerce=True)
    domain_schema, table = schema(domain, base), batch[[0, 2, 5]].cast({"b": pl.String}).lazy()
    monkeypatch.setattr(pl.LazyFrame, "collect", record_collect)
    assert domain_schema.validate(table).collect_schema()["b"] == pl.Float64
    assert max(column_counts) <= 1
    assert domain_schema.coerce


def test_schema_strict_filter_drops_columns(library, domain, batch):
    base = library.pa.DataFrameSchema(dict.fromkeys("abc", library.pa.Column()), strict="filter")
    result = library.create_schema(domain, base).validate(library.make_table(batch[[0, 2, 5]]))
    assert to_polars(result).columns == ["c", "b", "a"]


def test_drop_invalid_rows_base_check_exception_is_reported(library, domain, batch):
    base = library.pa.DataFrameSchema(
        checks=library.pa.Check(lambda table: 1 / 0), drop_invalid_rows=True
    )
    with pytest.raises(SchemaErrors, match="ZeroDivisionError"):
        library.create_schema(domain, base).validate(library.make_table(batch), lazy=True)


def test_schema_missing_or_mistyped_column_raises_schema_error(library, domain, batch):
    with pytest.raises(SchemaError, match="'b'"):
        library.create_schema(domain).validate(library.make_table(batch.drop("b")))
    with pytest.raises(SchemaError, match="numeric"):
        library.create_schema(domain).validate(library.make_table(batch.cast({"b": pl.String})))


def test_drop_invalid_rows_outside_rows_are_dropped(library, domain, batch):
    base = library.pa.DataFrameSchema(drop_invalid_rows=True)
    table = library.make_table(batch.with_columns(in_domain=True))  # pandas labels are duplicated
    result = library.create_schema(domain, base).validate(table, lazy=True)
    assert type(result) is type(table)
    assert get_names(result) == INSIDE_NAMES
    assert to_polars(result).columns == [*batch.columns, "in_domain"]
    with pytest.raises(SchemaDefinitionError, match="lazy"):
        library.create_schema(domain, base).validate(table)


def test_drop_invalid_rows_above_tolerance_raises(library, domain, batch):
    base, table = library.pa.DataFrameSchema(drop_invalid_rows=True), library.make_table(batch)
    assert (
        get_names(library.create_schema(domain, base, 3).validate(table, lazy=True)) == INSIDE_NAMES
    )
    with pytest.raises(SchemaErrors, match="3 of 6 rows"):
        library.create_schema(domain, base, 2).validate(table, lazy=True)


def test_drop_invalid_rows_missing_feature_raises(library, domain, batch):
    domain_schema = library.create_schema(
        domain, library.pa.DataFrameSchema(drop_invalid_rows=True)
    )
    with pytest.raises(SchemaErrors, match="'b'"):
        domain_schema.validate(library.make_table(batch.drop("b")), lazy=True)


def test_drop_invalid_rows_duplicate_labels_keeps_valid_rows(library, domain, batch):
    base = library.pa.DataFrameSchema({"a": library.pa.Column(float)}, drop_invalid_rows=True)
    assert (
        get_names(
            library.create_schema(domain, base).validate(library.make_table(batch), lazy=True)
        )
        == INSIDE_NAMES
    )


def test_drop_invalid_rows_check_on_duplicate_labels_raises(domain, batch):
    pa = pandera.pandas
    check = pa.Check(lambda table: (table["b"] < 500) | (table.index < 100))
    domain_schema = schema(domain, pa.DataFrameSchema(checks=check, drop_invalid_rows=True))
    with pytest.raises(SchemaDefinitionError, match="reset_index"):
        domain_schema.validate(TABLE_FACTORIES["pandas"](batch), lazy=True)


@pytest.mark.filterwarnings("ignore:Re-registered pandera backends")
@pytest.mark.parametrize("name", ["polars", "lazy", "pandas"])
def test_schema_narwhals_backend_rejects_outside_rows(name, domain, batch):
    library = TableLibrary(name)
    columns, table = {"b": library.pa.Column(float)}, library.make_table(batch)
    dropping_schema = library.pa.DataFrameSchema(columns, drop_invalid_rows=True)
    check_schema = library.pa.DataFrameSchema(checks=adf.pandera.in_domain(domain))
    set_config(use_narwhals_backend=True)
    try:
        assert (
            get_names(library.create_schema(domain, dropping_schema).validate(table, lazy=True))
            == INSIDE_NAMES
        )
        with pytest.raises(SchemaErrors, match="3 of 6 rows"):
            library.create_schema(domain, library.pa.DataFrameSchema(columns)).validate(
                table, lazy=True
            )
        with config_context(validation_depth="SCHEMA_AND_DATA"):
            assert (
                get_names(check_schema.validate(library.make_table(batch[[0, 2, 5]])))
                == INSIDE_NAMES
            )
            with pytest.raises(SchemaError, match="in_domain"):
                check_schema.validate(table)
    finally:
        set_config(use_narwhals_backend=False)


def test_schema_model_base_is_applied_and_unchanged(library, domain, batch):
    class NameModel(library.pa.DataFrameModel):
        name: str = library.pa.Field(str_startswith="n")

    domain_schema = schema(domain, NameModel)
    assert get_names(domain_schema.validate(library.make_table(batch[[0, 2, 5]]))) == INSIDE_NAMES
    with pytest.raises(SchemaError, match="3 of 6 rows"):
        domain_schema.validate(library.make_table(batch))
    assert NameModel.to_schema().checks == []


def test_check_types_model_with_domain_validates_argument(library, domain, batch):
    from pandera.typing import DataFrame
    from pandera.typing.polars import LazyFrame

    class DomainModel(library.pa.DataFrameModel):
        b: float

        class Config:
            in_domain = (domain, 1)

    annotation = (LazyFrame if library.backend == "polars" else DataFrame)[DomainModel]

    @library.pa.check_types
    def predict(table: annotation):
        return get_names(table)

    assert predict(library.make_table(batch[:2])) == ["n0", "n1"]
    with pytest.raises(SchemaError, match="3 of 6 rows"):
        predict(library.make_table(batch))


def test_pydantic_field_model_with_domain_validates_rows(domain, batch):
    import pydantic
    from pandera.typing import DataFrame

    class DomainModel(pandera.pandas.DataFrameModel):
        class Config:
            in_domain = domain

    class Request(pydantic.BaseModel):
        rows: DataFrame[DomainModel]

    assert len(Request(rows=batch[:1].to_pandas()).rows) == 1
    with pytest.raises(pydantic.ValidationError, match="3 of 6 rows"):
        Request(rows=batch.to_pandas())


def test_schema_piped_dask_frame_accepts_tolerance(domain, batch):
    assert len(TABLE_FACTORIES["dask"](batch).pipe(schema(domain, None, 3, "dask"))) == 6


def test_schema_copied_or_edited_keeps_domain_check(library, domain, batch):
    domain_schema = library.create_schema(domain)
    assert (
        pickle.loads(pickle.dumps(domain_schema))
        == domain_schema
        != library.create_schema(domain, max_outside=1)
    )
    for other in (
        copy.deepcopy(domain_schema),
        pickle.loads(pickle.dumps(domain_schema)),
        domain_schema.add_columns({"name": library.pa.Column(str)}),
        domain_schema.remove_columns(["b"]),
        library.create_schema(domain, domain_schema, max_outside=6),
    ):
        with pytest.raises(SchemaError, match="3 of 6 rows"):
            other.validate(library.make_table(batch))


def test_schema_updated_feature_column_is_validated(library, domain, batch):
    domain_schema = library.create_schema(domain).update_column(
        "b", checks=[library.pa.Check.ge(290)]
    )
    with pytest.raises(SchemaError, match="greater_than_or_equal_to"):
        domain_schema.validate(library.make_table(batch[[0, 2, 5]]))


def test_schema_domain_refit_has_no_effect(train, batch):
    domain = adf.ApplicabilityDomain().fit(train, id="name")
    domain_schema = schema(domain)
    domain.fit(train.with_columns(pl.col("b") + 600), id="name")
    assert domain.predict(batch[:2]).tolist() == [False, True]
    with pytest.raises(SchemaError) as exc_info:
        domain_schema.validate(batch[:2])
    assert get_row_indices(exc_info.value.failure_cases) == [1]


@pytest.mark.slow
def test_schema_passing_lazy_frame_is_streamed_once(domain, batch):
    batch_sizes = []

    def record_batch_size(series):
        batch_sizes.append(len(series))
        return series

    table = batch["a", "b", "c"][np.tile([0, 2, 5], 200_000)].lazy()
    table = table.with_columns(
        pl.col("a").map_batches(record_batch_size, pl.Float64, is_elementwise=True)
    )
    assert schema(domain).validate(table) is table
    assert sum(batch_sizes) == 600_000
    assert max(batch_sizes) < 600_000


def test_schema_single_pass_stream_fails(domain, batch):
    for rows in (batch, batch[[0, 2, 5]]):
        with pytest.raises(SchemaError, match=r"3 of 6 rows|only once"):
            schema(domain).validate(pl.scan_arrow_c_stream(rows.to_arrow().to_reader()))


def test_schema_integer_labels_and_multiindex_reports_index(train, batch):
    integer_labels = {"a": 0, "b": 1, "c": 2}
    domain = adf.ApplicabilityDomain().fit(
        train.drop("name").to_pandas().rename(columns=integer_labels)
    )
    table = batch[:2].to_pandas().rename(columns=integer_labels).set_index(["name", "note"])
    with pytest.raises(SchemaErrors) as exc_info:
        schema(domain, backend="pandas").validate(table, lazy=True)
    assert exc_info.value.failure_cases["index"].tolist() == [("n1", "=1+1")]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_outside": 1.5}, "max_outside must be"),
        ({"max_outside": None}, "would accept every table"),
        ({"backend": "spark"}, "backend must be"),
        ({"base": {"a": float}}, "Expected a DataFrameSchema"),
        ({"base": pandera.polars.DataFrameSchema(), "backend": "pandas"}, "Polars schema"),
        ({"domain": 3}, "fitted ApplicabilityDomain"),
        ({"domain": adf.ApplicabilityDomain()}, "not fitted"),
    ],
)
def test_schema_invalid_argument_raises(domain, options, message):
    with pytest.raises(adf.AdframeError, match=message):
        schema(**{"domain": domain, **options})


def test_schema_lazy_report_separates_message_lines(library):
    rows = pl.DataFrame({"x": np.arange(9.0)})
    domain_schema = library.create_schema(adf.ApplicabilityDomain().fit(rows))
    with pytest.raises(SchemaErrors, match=r"allows none\. Reasons: .*\d Top features"):
        domain_schema.validate(library.make_table(rows + 99), lazy=True)


def test_schema_other_table_library_error_names_fix():
    rows = pl.DataFrame({"x": np.arange(9.0)})
    domain = adf.ApplicabilityDomain().fit(rows)
    for backend, table, hint in [
        ("polars", rows.to_pandas(), "Pass backend='pandas'"),
        ("pandas", rows, "Pass backend='polars'"),
        ("polars", rows.to_arrow(), "call domain.validate"),
    ]:
        with pytest.raises(adf.InputError, match=hint):
            schema(domain, backend=backend).validate(table)
