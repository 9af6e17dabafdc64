import doctest
import inspect
import pickle

import pytest

import adframe as adf
from adframe import _public


@pytest.mark.parametrize("name", _public.__all__)
def test_pickle_public_name_has_no_private_module(name):
    data = pickle.dumps(getattr(adf, name))
    assert b"adframe._" not in data
    assert pickle.loads(data) is getattr(adf, name)


def test_docstring_examples_public_names_pass():
    """Doctest collection skips an object whose `__module__` is not its defining module."""
    runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS)
    for name in _public.__all__:
        value = getattr(adf, name)
        for item in [value, *filter(inspect.isfunction, vars(value).values())]:
            text = item.__doc__ or ""
            runner.run(doctest.DocTestParser().get_doctest(text, {}, item.__qualname__, None, 0))
    assert runner.tries > 0
    assert runner.failures == 0
