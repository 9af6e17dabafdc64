"""Write the files of `format_1`, each with its tables and its results, checked by the oracle.

    python tests/compatibility/write_format_1.py

Run this script with adframe 1.0.0 only. The files represent data that users have saved, so a test
that fails on them indicates a change that requires a new format version.
"""

import shutil
import sys
from pathlib import Path

import polars as pl
from sklearn.linear_model import LogisticRegression

import adframe as adf

sys.path.append(str(Path(__file__).parents[1] / "support"))

from stress_cases import CASES
from stress_oracle import assert_right
from table_factories import TABLE_FACTORIES

FIXTURE_DIRECTORY = Path(__file__).with_name("format_1")


def write_outputs(name, case, domain):
    assert_right(domain, case)
    rows = [case.train, domain.annotate(case.batch)]
    pl.concat(rows, how="diagonal").write_parquet(
        FIXTURE_DIRECTORY / f"{name}.parquet", statistics=False
    )


def main():
    shutil.rmtree(FIXTURE_DIRECTORY, ignore_errors=True)
    FIXTURE_DIRECTORY.mkdir()
    for name, case in CASES.items():
        case.fit().save(FIXTURE_DIRECTORY / f"{name}.adf")
        write_outputs(name, case, adf.load(FIXTURE_DIRECTORY / f"{name}.adf"))

    case = CASES["robust_grouped"]
    write_outputs(
        "store", case, case.fit(TABLE_FACTORIES["dask"], store=FIXTURE_DIRECTORY / "store")
    )

    case = CASES["narrow"]
    model = adf.ReliabilityModel(random_state=0).fit(
        case.train,
        case.train["x0"].to_numpy() > 0.5,
        model=[LogisticRegression()],
        domain=adf.ApplicabilityDomain(**case.options),
        **case.roles,
    )
    model.save(FIXTURE_DIRECTORY / "reliability.adf")
    write_outputs("reliability", case, model.domain_)


if __name__ == "__main__":
    main()
