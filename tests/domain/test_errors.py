import pickle

import pytest

import adframe as adf
from adframe._messages import Parameter

EXCEPTION_TYPES = [
    adf.InputError,
    adf.SavedFileError,
    adf.NotFittedError,
    adf.MissingExtraError,
    adf.OutOfDomainError,
    adf.AdframeWarning,
]


@pytest.mark.parametrize("exception_type", EXCEPTION_TYPES)
@pytest.mark.parametrize("message", ["k=5 is invalid.", t"{Parameter('k', 5)} is invalid."])
def test_error_str_is_exact_str(exception_type, message):
    error = exception_type(message)
    assert str(error) == "k=5 is invalid."
    assert type(str(error)) is type(error.args[0]) is str


@pytest.mark.parametrize("exception_type", EXCEPTION_TYPES)
def test_error_pickle_keeps_message_parameters(exception_type):
    original = exception_type(t"{Parameter('k', 5)} is invalid.")
    error = pickle.loads(pickle.dumps(original))
    assert type(error) is type(original)
    assert type(str(error)) is str
    assert error.message.render(lambda parameter: f"--{parameter.name}") == "--k is invalid."
