"""Estimators get the dtypes and values of the user's table."""

import datetime
import pickle
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pytest
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from sklearn.tree import DecisionTreeRegressor
from table_factories import to_polars

import adframe as adf

ROW_COUNT = 60
DOSE = np.random.default_rng(3).normal(size=ROW_COUNT)
CODES = np.arange(ROW_COUNT) % 3
TARGET = DOSE + np.array([5.0, -4.0, 1.0])[CODES]
DATES = pd.to_datetime(["2024-03-01", "2023-01-05", "2025-07-09"])
NUMERIC_COLUMNS = {
    "int8": pd.Series([3, -1, 7], dtype="int8"),
    "uint64": pd.Series([2**63 + 1, 2**63 + 3, 5], dtype="uint64"),
    "int64": pd.Series([2**53 + 1, 0, -9]),
    "float32": pd.Series([0.1, 0.7, 2.5], dtype="float32"),
    "bool": pd.Series([True, False, True]),
    "nullable": pd.Series([3, 1, 2], dtype="Int32"),
    "arrow": pd.Series([0.5, 1, 2], dtype="float[pyarrow]"),
}
CATEGORICAL_COLUMNS = {
    "str": pd.Series(["07", "b", "a"]),
    "string": pd.Series(["07", "b", "a"], dtype="string"),
    "object": pd.Series(["07", "b", "a"], dtype=object),
    "int16": pd.Series([30, 4, 100], dtype="int16"),
    "float": pd.Series([1.0, 2.0, 30.0]),
    "bool": pd.Series([True, False, True]),
    "datetime": pd.Series(DATES.tz_localize("Asia/Tokyo")),
    "date": pd.Series(DATES.date),
    "decimal": pd.Series([Decimal("1.50"), Decimal("2.00"), Decimal("0.25")]),
    "ordered": pd.Series(pd.Categorical(["lo", "hi", "mid"], ["lo", "mid", "hi", "max"], True)),
    "int_category": pd.Series(pd.Categorical([30, 4, 100], [100, 30, 4])),
    "bool_category": pd.Series(pd.Categorical([True, False, True])),
    "interval": pd.Series(pd.cut([1, 5, 9], [0, 3, 6, 10])),
}


class RecordingRegressor:
    """Keeps the input of the latest call."""

    def fit(self, X, y):
        self.fit_input_ = X
        return self

    def predict(self, X):
        self.predict_input_ = X
        return np.zeros(len(X))


def make_table(levels):
    return pd.DataFrame({"plate": levels.take(CODES).reset_index(drop=True), "dose": DOSE})


def fit_model(table, estimator, **options):
    model = adf.ReliabilityModel(0, n_jobs=1)
    return model.fit(table, TARGET, model=[estimator], conformal_alpha=None, **options)


def get_predict_input(model, table):
    model.predict(table)
    return model.members_[0].predict_input_


def make_encoding_pipeline(columns=("plate",)):
    columns = columns if callable(columns) else list(columns)
    encoder = OneHotEncoder(handle_unknown="ignore")
    transformer = make_column_transformer((encoder, columns), remainder="passthrough")
    return make_pipeline(transformer, LinearRegression())


@pytest.mark.parametrize(
    ("levels", "categorical"),
    [pytest.param(column, (), id=name) for name, column in NUMERIC_COLUMNS.items()]
    + [pytest.param(c, "plate", id=f"{name}_levels") for name, c in CATEGORICAL_COLUMNS.items()],
)
def test_estimator_input_pandas_column_is_unchanged(levels, categorical):
    table = make_table(levels)
    model = fit_model(table, RecordingRegressor(), categorical=categorical)
    pd.testing.assert_frame_equal(model.members_[0].fit_input_, table, check_exact=True)
    for restored in model, pickle.loads(pickle.dumps(model)):
        actual = get_predict_input(restored, table[:2])
        pd.testing.assert_frame_equal(actual, table[:2], check_exact=True)


def test_estimator_input_any_table_library_has_fitted_dtypes(kind):
    table = make_table(CATEGORICAL_COLUMNS["ordered"]).assign(
        count=CODES.astype("int8"), flag=CODES == 1, lot=pd.Categorical(CODES * 10, [20, 0, 10])
    )
    model = fit_model(table, RecordingRegressor())
    row = {"plate": ["lo"], "dose": DOSE[:1], "count": [0.0], "flag": [0], "lot": ["0"]}
    result = model.predict(kind(pl.DataFrame(row)))
    assert len(to_polars(result)) == 1
    if kind.name != "dask":  # Dask predicts with a copy of the model
        pd.testing.assert_frame_equal(model.members_[0].predict_input_, table[:1])


@pytest.mark.parametrize("dtype", ["int8", "bool", "float32", "Int32"])
@pytest.mark.parametrize("value", [0.1, 1e35, 300.000001])
def test_estimator_input_value_outside_fitted_dtype_is_unchanged(dtype, value):
    model = fit_model(make_table(pd.Series([0, 1, 1]).astype(dtype)), RecordingRegressor())
    actual = get_predict_input(model, pl.DataFrame({"plate": [value], "dose": [0.0]}))
    assert actual["plate"].tolist() == [value]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("str", "08"),
        ("int16", 70_000),
        ("int16", 2.5),
        ("int_category", 8),
        ("int_category", "other"),
        ("bool", "maybe"),
        ("ordered", "other"),
        ("datetime", datetime.datetime(2020, 1, 1, 5, tzinfo=datetime.UTC)),
    ],
)
def test_estimator_input_unseen_level_keeps_its_value(name, value):
    table = make_table(CATEGORICAL_COLUMNS[name])
    model = fit_model(table, RecordingRegressor(), categorical="plate")
    actual = get_predict_input(model, pl.DataFrame({"plate": [value], "dose": [0.0]}))
    assert actual["plate"].tolist() == [value]


@pytest.mark.parametrize("dtype", ["float32", "int16", "int64", "bool"])
def test_estimator_input_array_is_unchanged(dtype):
    offset = 2**53 if dtype == "int64" else 0
    array = np.column_stack([np.arange(ROW_COUNT) * 7 + offset, CODES]).astype(dtype)
    array = np.random.default_rng(0).random((ROW_COUNT, 12)) < 0.5 if dtype == "bool" else array
    model = fit_model(array, RecordingRegressor())
    np.testing.assert_array_equal(get_predict_input(model, array), array, strict=True)


@pytest.mark.parametrize(
    "convert",
    [
        lambda table: dd.from_pandas(table.astype({"plate": int}), 3).astype({"plate": "category"}),
        pa.Table.from_pandas,
        lambda table: pyarrow.dataset.dataset(pa.Table.from_pandas(table)),
    ],
    ids=["dask_unknown_categories", "arrow", "dataset"],
)
def test_predict_integer_categories_matches_pipeline(convert):
    table = make_table(CATEGORICAL_COLUMNS["int_category"])
    pipeline = make_encoding_pipeline().fit(table, TARGET)
    model = fit_model(convert(table), pipeline, categorical="plate")
    np.testing.assert_allclose(model.predict(table)["prediction"], TARGET)


def test_fit_dask_unknown_category_labels_stay_integers():
    table = dd.from_pandas(pd.DataFrame({"dose": DOSE, "label": CODES + 4}), 2)
    model = adf.ReliabilityModel(0).fit(table.astype({"label": "category"}), "label", n_bootstrap=3)
    assert model.classes_ == [4, 5, 6]


def test_fit_distinct_values_with_one_level_raises():
    table = make_table(pd.Series([3, "3", "4"]))
    with pytest.raises(adf.InputError, match=r"'plate' has distinct values"):
        fit_model(table, RecordingRegressor(), categorical="plate")


def test_fit_pipeline_selecting_strings_finds_column():
    table = make_table(CATEGORICAL_COLUMNS["str"])
    pipeline = make_encoding_pipeline(make_column_selector(dtype_include="str"))
    model = fit_model(pl.from_pandas(table), pipeline, categorical="plate")
    np.testing.assert_allclose(model.predict(table)["prediction"], TARGET)


# scikit-learn warns about its own encoded array when it fits categorical features of a frame.
@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("estimator_type", [RandomForestRegressor, HistGradientBoostingRegressor])
@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_predict_native_categorical_support_matches_estimator(estimator_type, library):
    table = make_table(CATEGORICAL_COLUMNS["int_category"])
    if library == "polars":
        table = pl.DataFrame(table.astype({"plate": str})).cast(
            {"plate": pl.Enum(["4", "100", "30"])}
        )
    size = {"n_estimators" if estimator_type is RandomForestRegressor else "max_iter": 4}
    estimator = estimator_type(categorical_features=["plate"], random_state=0, **size)
    model = fit_model(table, estimator.fit(table, TARGET))
    np.testing.assert_allclose(model.predict(table)["prediction"], estimator.predict(table))


def encode_with_polars(frame):
    return frame.select(pl.col("plate").to_physical() ** 2, "dose", pl.col("day").cast(pl.Int32))


def test_predict_pipeline_with_polars_code_matches_pipeline(tmp_path):
    table = pl.DataFrame(
        {
            "plate": np.array(["x", "y", "z"])[CODES],
            "dose": DOSE,
            "day": DATES.date[CODES].tolist(),
        },
        schema_overrides={"plate": pl.Enum(["z", "unused", "x", "y"])},
    )
    pipeline = make_pipeline(FunctionTransformer(encode_with_polars), LinearRegression())
    expected = pipeline.fit(table, TARGET).predict(table)
    model = fit_model(table.lazy(), pipeline, categorical="day")
    model.save(tmp_path / "model.adf")
    trusted = [f"{__name__}.encode_with_polars"]
    for restored in model, adf.ReliabilityModel.load(tmp_path / "model.adf", trusted):
        actual = restored.predict(table.cast({"plate": pl.String}).to_pandas())["prediction"]
        np.testing.assert_allclose(actual, expected)
    assert model.predict(table.with_columns(plate=pl.lit("new")))["prediction"].is_finite().all()


def test_predict_pipeline_with_pandas_code_accepts_polars_table():
    table = make_table(NUMERIC_COLUMNS["int8"])
    pipeline = make_pipeline(FunctionTransformer(lambda X: X.iloc[:, ::-1]), LinearRegression())
    expected = pipeline.fit(table, TARGET).predict(table)
    model = fit_model(pl.from_pandas(table), pipeline)
    np.testing.assert_allclose(model.predict(table)["prediction"], expected)


def test_predict_pipeline_fitted_on_object_array_matches_pipeline():
    array = make_table(CATEGORICAL_COLUMNS["str"]).to_numpy()
    model = fit_model(array, make_encoding_pipeline([0]).fit(array, TARGET), categorical="x0")
    np.testing.assert_allclose(model.predict(array)["prediction"], TARGET)


def test_predict_extreme_value_is_clipped_only_if_rejected():
    rows = np.array([[0.5], [1e35], [-1e200]])
    linear = LinearRegression().fit(DOSE[:, None], TARGET)
    actual = fit_model(DOSE[:, None], linear).predict(rows)["prediction"]
    np.testing.assert_allclose(actual, linear.predict(rows))
    tree = DecisionTreeRegressor().fit(DOSE[:, None], TARGET)
    actual = fit_model(DOSE[:, None], tree).predict(rows)["prediction"]
    np.testing.assert_allclose(actual, tree.predict(rows.clip(-1e36)))
