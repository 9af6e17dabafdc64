"""Schemas that refer to a saved domain, written to files and restored."""

import subprocess
import sys

import numpy as np
import pandera.pandas
import pandera.polars
import pytest
from pandera.api.parsers import Parser
from pandera.errors import SchemaError
from table_factories import TABLE_FACTORIES, to_polars

import adframe as adf
from adframe.pandera import in_domain, schema


@pytest.fixture(scope="module")
def path(domain, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "model.adf"
    domain.save(path)
    return path


@pytest.mark.parametrize("file_format", ["yaml", "json"])
@pytest.mark.parametrize("name", ["polars", "lazy", "pandas", "dask"])
def test_schema_file_round_trip_preserves_checks(path, batch, name, file_format):
    pa = pandera.polars if name in ("polars", "lazy") else pandera.pandas
    base = pa.DataFrameSchema({"b": pa.Column(float, pa.Check.ge(290))})
    text = getattr(schema(path, base, np.int64(2)), f"to_{file_format}")()
    restored = getattr(pa.DataFrameSchema, f"from_{file_format}")(text)
    assert getattr(restored, f"to_{file_format}")() == text
    assert len(to_polars(restored.validate(TABLE_FACTORIES[name](batch[:4])))) == 4
    with pytest.raises(SchemaError, match="3 of 5 rows"):
        restored.validate(TABLE_FACTORIES[name](batch[:5]), head=1)
    with pytest.raises(SchemaError, match="greater_than_or_equal_to"):
        restored.validate(TABLE_FACTORIES[name](batch[5:]))


@pytest.mark.parametrize("tolerance", [0, 1, 0.25, "expected"])
def test_to_yaml_relative_path_is_made_absolute(path, monkeypatch, tmp_path, tolerance):
    monkeypatch.chdir(path.parent)
    domain_schema = schema(path.name, max_outside=tolerance)
    monkeypatch.chdir(tmp_path)
    domain_schema.to_yaml(tmp_path / "schema.yaml")
    assert pandera.polars.DataFrameSchema.from_yaml(tmp_path / "schema.yaml") == domain_schema


def test_from_yaml_bare_check_is_restored(path, batch):
    check_schema = pandera.polars.DataFrameSchema(checks=in_domain(path))
    restored = pandera.polars.DataFrameSchema.from_yaml(check_schema.to_yaml())
    assert restored == check_schema
    with pytest.raises(SchemaError, match="n1"):
        restored.validate(batch)


@pytest.mark.parametrize("pa", [pandera.polars, pandera.pandas])
@pytest.mark.parametrize("method", ["to_yaml", "to_json", "to_script"])
def test_schema_file_unserializable_component_raises(pa, method, domain, path, tmp_path):
    target = tmp_path / "schema"
    target.write_text("before")
    custom = pa.DataFrameSchema({"a": pa.Column(checks=pa.Check(bool, name="custom_check"))})
    for unserializable, message in [
        (schema(domain, pa.DataFrameSchema()), "only in memory"),
        (pa.DataFrameSchema(checks=in_domain(domain)), "only in memory"),
        (schema(path, custom), "'custom_check'"),
        (schema(path, pa.DataFrameSchema(parsers=Parser(abs))), "'abs'"),
    ]:
        with pytest.raises(adf.InputError, match=message):
            getattr(unserializable, method)(target)
    assert target.read_text() == "before"


def test_to_script_schema_keeps_domain_and_model_raises(path, batch, monkeypatch):
    monkeypatch.setattr("pandera.io.common_io._format_script", str)  # which needs black
    namespace = {}
    exec(schema(path).to_script(), namespace)
    with pytest.raises(SchemaError, match="3 of 6 rows"):
        namespace["schema"].validate(batch.lazy())
    with pytest.raises(adf.InputError, match="model script"):
        schema(path).to_script(script_type="model")


def test_from_yaml_misspelled_option_raises(path):
    with pytest.raises(adf.InputError, match="max_outsde"):
        pandera.polars.DataFrameSchema.from_yaml(
            schema(path).to_yaml().replace("max_outside", "max_outsde")
        )


def test_from_yaml_missing_domain_raises(domain, tmp_path):
    domain.save(tmp_path / "saved.adf")
    text = schema(tmp_path / "saved.adf").to_yaml()
    with pytest.raises((adf.AdframeError, FileNotFoundError), match="other"):
        pandera.polars.DataFrameSchema.from_yaml(text.replace("saved.adf", "other.adf"))


def format_schema(domain_schema):
    """Return every text form of a schema."""
    texts = [domain_schema.to_yaml(), domain_schema.to_json(), domain_schema.to_script()]
    return "".join([*texts, repr(domain_schema), repr(vars(domain_schema.checks[0]))])


def test_schema_file_url_password_is_redacted(domain, monkeypatch):
    monkeypatch.setattr("pandera.io.common_io._format_script", str)
    url = "memory://ann:hunter2@models/schema.adf"
    domain.save(url)
    for domain_schema in schema(url), pandera.polars.DataFrameSchema(checks=in_domain(url)):
        assert "hunter2" not in format_schema(domain_schema)
        with pytest.raises(adf.InputError, match=r"ann:\*\*\*@models.* were redacted"):
            pandera.polars.DataFrameSchema.from_yaml(domain_schema.to_yaml())
    with pytest.raises((adf.InputError, FileNotFoundError), match="missing") as exc_info:
        schema(url.replace("schema", "missing"))
    assert "hunter2" not in str(exc_info.value)


@pytest.mark.slow
def test_schema_file_storage_options_are_used_but_not_written(path, batch, s3_bucket, monkeypatch):
    monkeypatch.setattr("pandera.io.common_io._format_script", str)
    url, options = f"{s3_bucket.url}/model.adf", s3_bucket.storage_options
    s3_bucket.filesystem.put_file(path, url)

    class DomainModel(pandera.polars.DataFrameModel):
        class Config:
            in_domain = {"domain": url, "storage_options": options}  # noqa: RUF012

    for domain_schema in (
        schema(url, storage_options=options),
        pandera.polars.DataFrameSchema(checks=in_domain(url, storage_options=options)),
        DomainModel.to_schema(),
    ):
        with pytest.raises(SchemaError):
            domain_schema.validate(batch)
        assert url in format_schema(domain_schema)
        assert options["secret"] not in format_schema(domain_schema)


SCRIPT_WITHOUT_PANDAS = """
import sys

class PandasBlocker:
    def find_spec(self, name, *args):
        if name.partition(".")[0] in ("pandas", "dask"):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)

sys.meta_path.insert(0, PandasBlocker())
import polars as pl, pandera.polars as pa

try:
    pa.DataFrameSchema.from_yaml(sys.argv[1])
except AttributeError:
    print("unknown check")
import adframe.pandera

try:
    pa.DataFrameSchema.from_yaml(sys.argv[1]).validate(pl.LazyFrame({"a": 2, "b": 900, "c": 0}))
except pa.errors.SchemaError as error:
    print(error)
"""


@pytest.mark.slow
def test_from_yaml_without_pandas_restores_schema(path):
    command = [sys.executable, "-c", SCRIPT_WITHOUT_PANDAS, schema(path).to_yaml()]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.stdout.startswith("unknown check\n1 of 1 rows"), process.stderr
