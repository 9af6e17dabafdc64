"""The contracts of numba's private API. A failure here means that a numba release changed it."""

import inspect
import re
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.core import caching

from adframe._kernels import numba_internals
from adframe._kernels.jit import compile_inline
from adframe._kernels.simd import F64, define_intrinsic
from adframe._kernels.structs import Tree


def test_private_api_in_package_is_imported_by_one_module():
    paths = Path(numba_internals.__file__).parents[1].rglob("*.py")
    pattern = re.compile(r"numba\.core|from numba import .*\bcore\b")
    assert [path.name for path in paths if pattern.search(path.read_text())] == [
        "numba_internals.py"
    ]


@pytest.mark.parametrize(
    ("base", "method", "parameters"),
    [
        (caching.IndexDataCacheFile, "__init__", ["cache_path", "filename_base", "source_stamp"]),
        (caching.IndexDataCacheFile, "save", ["key", "data"]),
        (caching.IndexDataCacheFile, "load", ["key"]),
        (caching.IndexDataCacheFile, "_load_index", []),
        (caching.IndexDataCacheFile, "_load_data", ["name"]),
        (caching.IndexDataCacheFile, "_open_for_write", ["filepath"]),
        (caching.FunctionCache, "save_overload", ["sig", "data"]),
        (caching.FunctionCache, "load_overload", ["sig", "target_context"]),
        (caching.FunctionCache, "_index_key", ["sig", "codegen"]),
        (caching.CompileResultCacheImpl, "rebuild", ["target_context", "payload"]),
        (caching.UserWideCacheLocator, "ensure_cache_path", []),
    ],
)
def test_cache_class_overridden_method_keeps_signature(base, method, parameters):
    assert list(inspect.signature(getattr(base, method)).parameters)[1:] == parameters


def test_get_cpu_features_override_takes_precedence(monkeypatch):
    monkeypatch.setattr(numba.config, "CPU_FEATURES", "+avx2,-fma")
    assert numba_internals.get_cpu_features() == ["+avx2", "-fma"]


def test_get_cpu_features_host_returns_signed_names(monkeypatch):
    monkeypatch.setattr(numba.config, "CPU_FEATURES", None)
    assert all(re.fullmatch(r"([+-][\w.-]+)?", name) for name in numba_internals.get_cpu_features())


def test_jit_options_array_argument_is_not_reference_counted():
    def count_references(options):
        dispatcher = numba.njit(**options)(lambda array: array[0])
        assert dispatcher(np.ones(1)) == 1
        return dispatcher.inspect_llvm(dispatcher.signatures[0]).count("NRT_")

    assert count_references(numba_internals.PRIVATE_JIT_OPTIONS) == 0 < count_references({})


def test_compile_inline_function_has_no_wrappers():
    double_value = compile_inline(lambda value: 2 * value)
    assert numba.njit(lambda value: double_value(value))(4) == 8
    [result] = double_value.overloads.values()
    assert not re.search(r"^define .*(cpython|cfunc)", result.library.get_llvm_str(), re.MULTILINE)


def test_intrinsic_named_tuple_argument_reads_and_writes_arrays():
    @define_intrinsic()
    def sum_row(emit, tree, row):
        total = emit.make_variable(F64, 0)
        with emit.loop(0, tree.boxes.shape[1]) as column:
            total.value += abs(tree.boxes[row, column])
        tree.nodes[row] = total.value.cast_to(tree.nodes.element)

    tree = Tree(np.zeros(2, np.int32), np.array([[1.0, 2, 3], [-4, 5, -6]]))
    assert numba.njit(lambda tree: sum_row(tree, 1))(tree) is None
    assert tree.nodes.tolist() == [0, 15]
