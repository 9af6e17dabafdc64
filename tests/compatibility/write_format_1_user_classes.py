"""Write the pickle fixture of a user's classes and a store. Run it with adframe 1.0.0 only."""

import pickle
from pathlib import Path

from stress_cases import CASES
from stress_user_classes import NamedDomain, WeightedSum

import adframe as adf

FIXTURE_DIRECTORY = Path(__file__).with_name("format_1")


def write_fixture():
    assert not hasattr(adf, "migrate_pickles")
    case = CASES["narrow"]
    domain = NamedDomain(extra_criteria=[WeightedSum([1.0, 0.1, 0.01]), adf.Range((0.1, 0.9))])
    domain.fit(case.train, **case.roles).note = "line 4"
    stored_domain = adf.load(FIXTURE_DIRECTORY / "store")
    for segment in stored_domain._fitted.index.segments:
        segment.folder = "store"  # relative, so that the fixture works in any checkout
    (FIXTURE_DIRECTORY / "user_classes.pickle").write_bytes(pickle.dumps((domain, stored_domain)))
    domain.annotate(case.batch).write_parquet(
        FIXTURE_DIRECTORY / "user_classes.parquet", statistics=False
    )


if __name__ == "__main__":
    write_fixture()
