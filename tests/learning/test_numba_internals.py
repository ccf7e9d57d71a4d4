"""The private parts of Numba that the kernel relies on are still there, and one module alone uses them."""

import pkgutil
import re
from contextlib import contextmanager
from pathlib import Path

import numba
import numpy as np
import pytest

SOURCE = Path(__file__).parents[2] / "src" / "offpolicy"
PRIVATE_NAMES = [
    "numba.core.base:BaseContext.cast",
    "numba.core.base:BaseContext.get_dummy_value",
    "numba.core.base:BaseContext.make_array",
    "numba.core.cgutils:Structure._getvalue",
    "numba.core.cgutils:get_or_insert_function",
    "numba.core.codegen:get_host_cpu_features",
]


@contextmanager
def relying_on(part):
    """Turn any error into a failure that says which part of Numba changed, and where to adapt."""
    try:
        yield
    except Exception as error:
        pytest.fail(
            f"Numba {numba.__version__} has changed {part}, which the embedding kernel relies on. Adapt "
            f"learning/embeddings/kernel/numba_internals.py, or cap Numba's version in pyproject.toml. "
            f"The error was {error!r}.",
            pytrace=False,
        )


@pytest.mark.parametrize("name", PRIVATE_NAMES)
def test_numba_has_each_private_name(name):
    with relying_on(name):
        pkgutil.resolve_name(name)


@pytest.mark.parametrize("options", ["KERNEL_OPTIONS", "NO_WRAPPERS"])
def test_numba_takes_the_private_options(options):
    with relying_on(f"one of the options of njit in {options}"):
        from offpolicy.learning.embeddings.kernel import numba_internals

        numba.njit("int64(int64)", **getattr(numba_internals, options))(lambda x: x + 1)


def test_the_private_parts_do_what_the_kernel_expects():
    with relying_on("the way that an intrinsic reaches an array's data, converts a value or calls LLVM"):
        from offpolicy.learning.embeddings.kernel.numba_internals import KERNEL_OPTIONS, has_avx512
        from offpolicy.learning.embeddings.kernel.vectors import get_int, load, sqrt, store, tail

        @numba.njit(**KERNEL_OPTIONS)
        def take_roots(values, starts):
            store(values, 0, sqrt(load(tail(values, get_int(starts, 1)), 0)))

        values = np.arange(32, dtype=np.float32) ** 2
        take_roots(values, np.array([0, 16], np.int32))
        assert values[:16] == pytest.approx(np.arange(16, 32))
        assert isinstance(has_avx512(), bool)


def test_no_other_module_uses_them():
    private = re.compile(
        r"numba\.core|llvmlite\.binding|\b(_nrt|_getvalue|make_array|get_dummy_value|no_\w+_wrapper)\b"
    )
    users = [path.name for path in SOURCE.rglob("*.py") if private.search(path.read_text("utf-8"))]
    assert users == ["numba_internals.py"]
