"""A FastAPI endpoint that scores one record. Serve it with `uvicorn fastapi_endpoint:app`."""

from typing import Any

import numpy as np
import polars as pl
from fastapi import FastAPI, HTTPException

import adframe as adf

rng = np.random.default_rng(0)
train = pl.DataFrame(
    {"area": rng.normal(80, 15, 1000), "heating": rng.choice(["gas", "electric"], 1000)}
)
domain = adf.ApplicabilityDomain(knn_k=5).fit(train, categorical="heating")  # or adf.load(path)
domain.score_record(train.row(0, named=True))  # loads the kernels before the first request

app = FastAPI(telemetry={"tracing": False, "metrics": False, "logs": False})


@app.post("/score")
def score_record(record: dict[str, Any]) -> dict[str, Any]:
    try:
        return domain.score_record(record)
    except adf.InputError as error:
        raise HTTPException(422, str(error)) from error


if __name__ == "__main__":
    from fastapi.testclient import TestClient

    with TestClient(app) as client:
        for area in (82, 900, "large"):
            response = client.post("/score", json={"area": area, "heating": "gas"})
            print(response.status_code, response.json())
