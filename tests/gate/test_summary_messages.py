"""Gate messages keep their parameters, so that the command line can render option names."""

import pickle

import numpy as np
import pytest

import adframe as adf


def format_option(parameter):
    return f"<{parameter.name} {parameter.value}>"


@pytest.mark.parametrize(
    ("max_outside", "min_rows", "python_text", "rendered_text"),
    [
        (np.int64(1), 1, "max_outside=1 allows 1.", "<max_outside 1> allows 1."),
        (np.float32(0.2), 1, "max_outside=0.2 allows 1.", "<max_outside 0.2> allows 1."),
        (6, np.int64(7), "min_rows=7 requires", "<min_rows 7> requires"),
    ],
)
def test_failure_parameters_rendered(
    domain, batch, max_outside, min_rows, python_text, rendered_text
):
    with pytest.raises(adf.OutOfDomainError) as caught:
        domain.validate(batch, max_outside, min_rows)
    error = pickle.loads(pickle.dumps(caught.value))
    summary = error.summary
    assert rendered_text in error.message.render(format_option)
    for text in (summary.failure, str(summary), str(error)):
        assert (type(text), python_text in text) == (str, True)
    record = summary.to_dict()
    assert (type(record["failure"]), record["failure"]) == (str, summary.failure)


def test_hint_parameters_rendered(domain):
    rows = np.random.default_rng(5).normal([2, 300, 0], [1, 50, 0.01], (500, 3))
    with pytest.raises(adf.OutOfDomainError) as caught:
        domain.validate(rows)
    hint = caught.value.message.render(format_option).splitlines()[-1]
    assert "<max_outside expected> tolerates" in hint
    assert hint.endswith("<coverage 0.999>.")
    assert "tolerates this rate" in caught.value.summary._repr_html_()


def test_failure_parameter_syntax_in_id_not_rendered(domain, batch):
    rows = batch.with_columns(batch["name"].str.replace("n", "min_rows="))
    with pytest.raises(adf.OutOfDomainError) as caught:
        domain.validate(rows)
    assert "('min_rows=1')" in caught.value.message.render(format_option)
