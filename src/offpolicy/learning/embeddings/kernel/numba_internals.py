"""Every use of a part of Numba that Numba does not promise to keep.

These are the `numba.core` modules, the compiler's `context` object, and some undocumented options of `njit`.
No other module touches them, and `tests/learning/test_numba_internals.py` says which one a new Numba changed.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.core import cgutils, codegen

F = TypeVar("F", bound=Callable[..., Any])

KERNEL_OPTIONS: dict[str, Any] = {"fastmath": True, "error_model": "numpy", "_nrt": False}
"""Options for all compiled code. It allocates nothing, so `_nrt` turns off the counting of references."""
NO_WRAPPERS: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
"""Options for code that only compiled code calls. They skip wrappers that are slow to compile."""


def compiled(function: F) -> F:
    """Compile a function that Python calls. It is cached on disk, and releases the interpreter lock."""
    try:
        return cast(F, numba.njit(**KERNEL_OPTIONS, nogil=True, cache=True)(function))
    except RuntimeError:  # no folder can be written, so it is compiled in every process
        return cast(F, numba.njit(**KERNEL_OPTIONS, nogil=True)(function))


def inlined(function: F) -> F:
    """Compile a part of the kernel into each of its callers. Python must never call it."""
    return cast(F, numba.njit(**KERNEL_OPTIONS, **NO_WRAPPERS, forceinline=True)(function))


def called(function: F) -> F:
    """Compile a part of the kernel that is too long to copy into each caller. Python must never call it."""
    return cast(F, numba.njit(**KERNEL_OPTIONS, **NO_WRAPPERS)(function))


def has_avx512() -> bool:
    """Say whether this CPU has AVX-512."""
    return "+avx512f" in codegen.get_host_cpu_features()


def declare_function(builder: Any, function_type: Any, name: str) -> Any:
    """Declare an LLVM function in the module that is being built, unless it is there, and return it."""
    return cgutils.get_or_insert_function(builder.module, function_type, name)


def data_pointer(context: Any, builder: Any, array_type: Any, array: Any) -> Any:
    """Emit the address of an array's first element."""
    return context.make_array(array_type)(context, builder, array).data


def advance_data_pointer(context: Any, builder: Any, array_type: Any, array: Any, count: Any) -> Any:
    """Emit an array whose data begins `count` elements later. Its recorded length stays as it was."""
    fields = context.make_array(array_type)(context, builder, array)
    fields.data = builder.gep(fields.data, [count])
    return fields._getvalue()


def convert(context: Any, builder: Any, value: Any, from_type: Any, to_type: Any) -> Any:
    """Emit the conversion of a value from one Numba type to another."""
    return context.cast(builder, value, from_type, to_type)


def void_value(context: Any) -> Any:
    """Return what an intrinsic with no result must hand back to Numba."""
    return context.get_dummy_value()
