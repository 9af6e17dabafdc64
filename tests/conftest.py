import logging
import os
import uuid
from pathlib import Path
from types import SimpleNamespace

# Idle BLAS and OpenMP threads busy-wait, which starves the other test processes.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")

import numpy as np
import polars as pl
import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers
lazy import s3fs
lazy from moto.server import ThreadedMotoServer

import adframe as adf

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# Hypothesis also draws the literals of imported modules, which depend on the order of the tests.
providers._get_local_constants = lambda: providers._local_constants


@pytest.fixture(params=["polars", "lazy", "pandas", "arrow", "dataset", "reader", "duckdb", "dask"])
def kind(request):
    """A function that converts a Polars frame to the table type in its `name` attribute."""
    from table_factories import TABLE_FACTORIES

    def make_table(frame):
        return TABLE_FACTORIES[request.param](frame)

    make_table.name = request.param
    return make_table


@pytest.fixture(scope="session")
def shared_data():
    """The directory of third-party data sets, which the project does not ship."""
    directory = Path(__file__).parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("the third-party data sets are not available")
    return directory


@pytest.fixture(scope="session")
def train():
    """300 valid rows: three features in different units, and an id."""
    values = np.random.default_rng(0).normal([2, 300, 0], [1, 50, 0.01], size=(300, 3))
    names = pl.Series("name", [f"t{row}" for row in range(300)])
    return pl.DataFrame(values, ["a", "b", "c"]).insert_column(0, names)


@pytest.fixture(scope="session")
def domain(train):
    return adf.ApplicabilityDomain(knn_k=3).fit(train, id="name")


@pytest.fixture(scope="session")
def batch():
    """Rows 0, 2 and 5 are inside, 1 is an outlier in `b`, 3 has a null and 4 an infinity."""
    return pl.DataFrame(
        {
            "name": [f"n{row}" for row in range(6)],
            "c": [0.0, 0.0, 0.002, 0.0, float("inf"), -0.004],
            "note": ["007", "=1+1", None, "x", "y", "z"],
            "b": [300.0, 900.0, 310.0, 300.0, 300.0, 280.0],
            "a": [2.0, 2.0, 2.2, None, 2.0, 1.7],
        }
    )


@pytest.fixture(scope="session")
def s3_endpoint():
    """The URL of a moto server on the loopback interface."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


@pytest.fixture
def s3_bucket(s3_endpoint, monkeypatch):
    """An empty bucket, with `url`, `storage_options`, `environment` and `filesystem`.

    The test process gets the endpoint but no credentials, so a call that drops `storage_options`
    fails without leaving the loopback interface. Set `environment` to use plain URLs.
    """
    isolation = {
        "AWS_ENDPOINT_URL": s3_endpoint,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "NO_PROXY": "127.0.0.1",
    }
    credentials = {"AWS_ACCESS_KEY_ID": "testing", "AWS_SECRET_ACCESS_KEY": "dummy-secret"}
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in isolation.items():
        monkeypatch.setenv(name, value)
    storage_options = {"key": "testing", "secret": "dummy-secret", "endpoint_url": s3_endpoint}
    s3fs.S3FileSystem.clear_instance_cache()
    filesystem = s3fs.S3FileSystem(**storage_options, use_listings_cache=False)
    name = f"bucket-{uuid.uuid4().hex}"
    filesystem.mkdir(name)
    return SimpleNamespace(
        url=f"s3://{name}",
        storage_options=storage_options,
        environment=isolation | credentials,
        filesystem=filesystem,
    )
