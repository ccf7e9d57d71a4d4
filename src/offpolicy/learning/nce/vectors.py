"""Sixteen floats as one value inside Numba.

These are generic LLVM vectors, which compile for AVX2, AVX-512 and NEON alike. Plain loops left to
the auto-vectoriser run the kernel's short products several times slower. Nothing here checks bounds.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from offpolicy.data.arrays import Floats

F = TypeVar("F", bound=Callable[..., Any])
f32 = np.float32
LANES = 16
FLOATS, INTS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(32), LANES)
FAST = ("fast",)


class VectorType(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(name="offpolicy.Vector")


def _model(self: Any, manager: Any, kind: Any) -> None:
    models.PrimitiveModel.__init__(self, manager, kind, FLOATS)


register_model(VectorType)(type("VectorModel", (models.PrimitiveModel,), {"__init__": _model}))
VECTOR = VectorType()


def _operation(result: Any, *kinds: Any) -> Callable[[Callable[..., Any]], Any]:
    """An intrinsic from a function of an IR builder. The kind None is an array's data pointer."""

    def wrap(emit: Callable[..., Any]) -> Any:
        def typer(given: tuple[Any, ...]) -> tuple[Any, Callable[..., Any]]:
            def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
                operands = [
                    context.make_array(actual)(context, builder, value).data if kind is None else value
                    for kind, actual, value in zip(kinds, signature.args, values, strict=True)
                ]
                made = emit(builder, *operands)
                return context.get_dummy_value() if result is types.void else made

            return result(
                *(actual if kind is None else kind for kind, actual in zip(kinds, given, strict=True))
            ), generate

        # Numba reads the number of arguments from the typing function's signature.
        typers = (
            lambda _, a: typer((a,)),
            lambda _, a, b: typer((a, b)),
            lambda _, a, b, c: typer((a, b, c)),
        )
        return intrinsic(typers[len(kinds) - 1])

    return wrap


def _at(builder: Any, data: Any, index: Any, kind: Any = FLOATS) -> Any:
    return builder.bitcast(builder.gep(data, [index]), kind.as_pointer())


def _all(value: float) -> Any:
    return ir.Constant(FLOATS, [value] * LANES)


def _spread(builder: Any, value: Any, kind: Any) -> Any:
    first = builder.insert_element(ir.Constant(kind, ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.Constant(INTS, [0] * LANES))


def _fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return builder.fadd(builder.fmul(a, b, flags=FAST), c, flags=FAST)


def _exp(builder: Any, x: Any) -> Any:
    """2ⁿ times a series for the rest; within 1e-5 of exp. The argument is held to ±40."""
    x = builder.select(builder.fcmp_ordered(">", x, _all(-40)), x, _all(-40))
    x = builder.select(builder.fcmp_ordered("<", x, _all(40)), x, _all(40))
    exponent = builder.fptosi(_fma(builder, x, _all(1.442695041), _all(127.5)), INTS)
    whole = builder.fsub(builder.sitofp(exponent, FLOATS), _all(127))
    rest, series = _fma(builder, whole, _all(-0.693147181), x), _all(1 / 120)
    for coefficient in (1 / 24, 1 / 6, 1 / 2, 1, 1):
        series = _fma(builder, series, rest, _all(coefficient))
    return builder.fmul(
        series, builder.bitcast(builder.shl(exponent, ir.Constant(INTS, [23] * LANES)), FLOATS)
    )


def _total(builder: Any, vector: Any) -> Any:
    width = LANES
    while width > 1:
        width //= 2
        masks = (
            ir.Constant(ir.VectorType(ir.IntType(32), width), list(range(k, k + width))) for k in (0, width)
        )
        vector = builder.fadd(*(builder.shuffle_vector(vector, vector, mask) for mask in masks))
    return builder.extract_element(vector, ir.IntType(32)(0))


def _matches(builder: Any, data: Any, index: Any, value: Any) -> Any:
    same = builder.icmp_signed(
        "==", builder.load(_at(builder, data, index, INTS), align=4), _spread(builder, value, INTS)
    )
    return builder.select(same, _all(1), _all(0))


def _prefetch(builder: Any, data: Any, index: Any) -> None:
    address, word = _at(builder, data, index, ir.IntType(8)), ir.IntType(32)
    kind = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
    builder.call(
        cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"),
        [address, word(1), word(2), word(1)],
    )


load = _operation(VECTOR, None, types.intp)(lambda b, data, i: b.load(_at(b, data, i), align=4))
store = _operation(types.void, None, types.intp, VECTOR)(
    lambda b, data, i, v: b.store(v, _at(b, data, i), align=4)
)
get = _operation(types.float32, None, types.intp)(lambda b, data, i: b.load(b.gep(data, [i])))
put = _operation(types.void, None, types.intp, types.float32)(
    lambda b, data, i, v: b.store(v, b.gep(data, [i]))
)
splat = _operation(VECTOR, types.float32)(lambda b, value: _spread(b, value, FLOATS))
add = _operation(VECTOR, VECTOR, VECTOR)(lambda b, x, y: b.fadd(x, y, flags=FAST))
mul = _operation(VECTOR, VECTOR, VECTOR)(lambda b, x, y: b.fmul(x, y, flags=FAST))
div = _operation(VECTOR, VECTOR, VECTOR)(lambda b, x, y: b.fdiv(x, y))
fma = _operation(VECTOR, VECTOR, VECTOR, VECTOR)(_fma)
exp = _operation(VECTOR, VECTOR)(_exp)
total = _operation(types.float32, VECTOR)(_total)
matches = _operation(VECTOR, None, types.intp, types.int32)(_matches)
prefetch = _operation(types.void, None, types.intp)(_prefetch)


def aligned(size: int) -> Floats:
    """Zeros that begin on a cache line."""
    spare = np.zeros(size + LANES, f32)
    start = -spare.ctypes.data % 64 // 4
    return spare[start : start + size]


def inlined(function: F) -> F:
    return cast(F, numba.njit(fastmath=True, error_model="numpy", _nrt=False, forceinline=True)(function))


@inlined
def plain(code: Any) -> Any:
    """The id in a code that may hold a reward too."""
    return code ^ (code >> 31)


@inlined
def sign(code: Any) -> Any:
    return f32(1 + 2 * (code >> 31))
