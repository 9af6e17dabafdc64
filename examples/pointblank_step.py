"""A Pointblank step that fails the rows outside the domain.

Loan 2 has a common income and a common amount, but no training row has both.
"""

import numpy as np
import pointblank as pb
import polars as pl

import adframe as adf

rng = np.random.default_rng(0)
income = rng.uniform(20, 120, 1000)
train = pl.DataFrame({"income": income, "amount": income * rng.normal(3, 0.2, 1000)})
domain = adf.ApplicabilityDomain(knn_k=5).fit(train)

batch = pl.DataFrame(
    {"loan": [1, 2, 3, 4], "income": [40.0, 25.0, 80.0, 60.0], "amount": [120, 330, 240, None]}
)
validation = (
    pb.Validate(batch, thresholds=pb.Thresholds(error=0.2))
    .col_vals_gt("income", 0)
    .col_vals_expr(domain.contains(), brief="The row is inside the applicability domain.")
    .interrogate()
)

if __name__ == "__main__":
    print("Failed rows by step:", validation.n_failed())
    print("Above the error threshold:", validation.above_threshold("error"))
    print(validation.get_data_extracts(i=2, frame=True))
