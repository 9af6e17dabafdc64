"""A tolerance is never applied to a Dask partition, on any scheduler."""

import dask
import dask.dataframe as dd
import pandera.pandas
import pytest
from distributed import Client
from pandera.errors import SchemaDefinitionError, SchemaError

from adframe import InputError
from adframe.pandera import in_domain, schema

PARTITION_ROUTES = {
    "pandera": lambda validate, frame: validate(frame),
    "map_partitions": lambda validate, frame: frame.map_partitions(validate, meta=frame),
    "unenforced_metadata": lambda validate, frame: frame.map_partitions(
        validate, meta=frame, enforce_metadata=False
    ),
    "fused": lambda validate, frame: (
        (frame * 1).map_partitions(validate, meta=frame, enforce_metadata=False).sum()
    ),
    "map_overlap": lambda validate, frame: frame.map_overlap(validate, 0, 0, meta=frame),
    "to_delayed": lambda validate, frame: [dask.delayed(validate)(p) for p in frame.to_delayed()],
    "delayed_chain": lambda validate, frame: [
        dask.delayed(validate)(partition.dropna()) for partition in frame.to_delayed()
    ],
}


@pytest.fixture(scope="module")
def table(batch):
    """Every second row is outside the domain."""
    return batch[[0, 1] * 3]["a", "b", "c"].to_pandas()


@pytest.fixture(
    scope="module",
    params=["synchronous", "threads", pytest.param("distributed", marks=pytest.mark.slow)],
)
def scheduler(request):
    if request.param != "distributed":
        yield request.param
        return
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with Client(processes=False, n_workers=1, set_as_default=False, **options) as client:
        yield client


def create_validator(domain, max_outside):
    return pandera.pandas.DataFrameSchema(checks=in_domain(domain, max_outside)).validate


@pytest.mark.parametrize("route", PARTITION_ROUTES)
def test_in_domain_partition_rejects_tolerance(domain, table, scheduler, route):
    result = PARTITION_ROUTES[route](create_validator(domain, 1), dd.from_pandas(table, 3))
    with pytest.raises(SchemaDefinitionError, match=r"max_outside=1 .* each partition") as exc_info:
        dask.compute(result, scheduler=scheduler)
    assert isinstance(exc_info.value, InputError)


@pytest.mark.slow
def test_in_domain_process_scheduler_rejects_tolerance(domain, table):
    frame = dd.from_pandas(table, 3)
    result = PARTITION_ROUTES["unenforced_metadata"](create_validator(domain, 1), frame)
    with pytest.raises(SchemaDefinitionError, match="each partition"):
        result.compute(scheduler="processes", num_workers=1)


@pytest.mark.filterwarnings("ignore:Pickling SchemaError")
def test_in_domain_whole_table_in_task_applies_tolerance(domain, table, scheduler):
    def validate_table(max_outside):
        return len(create_validator(domain, max_outside)(table))

    assert dask.delayed(validate_table)(dask.delayed(3)).compute(scheduler=scheduler) == 6
    assert len(dask.delayed(create_validator(domain, 3))(table).compute(scheduler=scheduler)) == 6
    with pytest.raises(SchemaError, match="in_domain"):
        dask.delayed(validate_table)(2).compute(scheduler=scheduler)


def test_schema_upstream_frame_accepts_tolerance_and_partition_does_not(domain, table, scheduler):
    validate = schema(domain, max_outside=3, backend="pandas").validate
    upstream_frame = dask.delayed(table.copy)()
    assert len(dask.delayed(validate)(upstream_frame).compute(scheduler=scheduler)) == 6
    result = PARTITION_ROUTES["unenforced_metadata"](validate, dd.from_pandas(table, 3))
    with pytest.raises(SchemaDefinitionError, match="each partition"):
        result.compute(scheduler=scheduler)
