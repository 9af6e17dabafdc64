"""``fit --criterion pls --target``."""

import pytest

import adframe as adf


@pytest.mark.parametrize("columns", ["", "--features x,y", "--exclude z"])
def test_fit_pls_target_matches_library(run_command, reference, columns):
    table = reference[:20].with_columns(z=reference["x"][:20] - reference["y"][20:40])
    table.write_csv("train.csv")
    run_command(f"fit train.csv -o pls.adf --criterion pls:n_components=1 --target z {columns}")
    expected = adf.ApplicabilityDomain(extra_criteria=[adf.PLS(1)]).fit(table, "z")
    assert adf.load("pls.adf").thresholds_ == pytest.approx(expected.thresholds_)


def test_fit_pls_without_target_names_option(run_command, reference):
    reference.write_csv("train.csv")
    result = run_command("fit train.csv -o pls.adf --criterion pls", expected_code=2)
    assert "requires --target" in result.stderr
