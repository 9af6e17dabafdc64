"""A dataframely rule that rejects the rows outside the domain.

Parcel 2 is as large as some and as light as others, but no training row is both.
"""

import dataframely as dy
import numpy as np
import polars as pl

import adframe as adf

rng = np.random.default_rng(0)
liters = rng.uniform(1, 50, 1000)
train = pl.DataFrame({"liters": liters, "kg": liters * rng.normal(0.4, 0.03, 1000)})
domain = adf.ApplicabilityDomain(knn_k=5).fit(train)


class Parcels(dy.Schema):
    parcel = dy.Int64(primary_key=True)
    liters = dy.Float64(min=0)
    kg = dy.Float64(min=0, nullable=True)

    @dy.rule()
    def in_domain(cls) -> pl.Expr:
        return domain.contains()


batch = pl.DataFrame(
    {"parcel": [1, 2, 3, 4], "liters": [10.0, 45.0, 30.0, 20.0], "kg": [4.0, 2.0, 12.0, None]}
)
accepted, failures = Parcels.filter(batch)

if __name__ == "__main__":
    print("Accepted:", accepted["parcel"].to_list())
    print("Failures by rule:", failures.counts())
    print(domain.annotate(failures.invalid()).select("parcel", "ad_status", "ad_reason"))
