"""Sixteen floats as one value inside Numba.

These are generic LLVM vectors, which compile for AVX2, AVX-512 and NEON alike. Plain loops left to
the auto-vectoriser run the kernel's short products several times slower. Nothing here checks bounds.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen
from numba.extending import intrinsic, models, register_model

from offpolicy.data.arrays import Floats

F = TypeVar("F", bound=Callable[..., Any])
f32 = np.float32
LANES = 16
FLOATS, INTS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(32), LANES)
FAST = ("fast",)
PART: dict[str, Any] = {
    "fastmath": True,
    "error_model": "numpy",
    "_nrt": False,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}
"""Python never calls a part of the kernel, so it needs none of the wrappers that are slow to compile."""
FITS_A_REGISTER = "+avx512f" in codegen.get_host_cpu_features()
"""Elsewhere a vector takes two registers or four, so fewer sums can be kept in them."""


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
            lambda _, a, b, c, d: typer((a, b, c, d)),
            lambda _, a, b, c, d, e: typer((a, b, c, d, e)),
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


def _pick(builder: Any, first: Any, second: Any, places: Iterable[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(INTS, list(places)))


def _square(builder: Any, data: Any, index: Any, stride: Any) -> list[Any]:
    """The addresses of sixteen vectors, one below another."""
    return [_at(builder, data, builder.add(index, builder.mul(stride, stride.type(k)))) for k in range(LANES)]


def _loaded(builder: Any, data: Any, index: Any, stride: Any) -> list[Any]:
    return [builder.load(at, align=4) for at in _square(builder, data, index, stride)]


def _exchanged(builder: Any, first: Any, second: Any, size: int) -> tuple[Any, Any]:
    """The first's odd runs of `size` lanes trade places with the second's even ones."""
    low = [lane + LANES - size if lane & size else lane for lane in range(LANES)]
    return _pick(builder, first, second, low), _pick(builder, first, second, (lane + size for lane in low))


def _totals(builder: Any, vectors: list[Any]) -> Any:
    """Each vector's sum in a lane of its own, for half the work of sixteen separate sums."""
    while (half := len(vectors) // 2) > 0:
        pairs = zip(vectors[:half], vectors[half:], strict=True)
        vectors = [builder.fadd(*_exchanged(builder, first, second, half)) for first, second in pairs]
    return vectors[0]


def _dots(builder: Any, left: Any, right: Any, index: Any, stride: Any) -> Any:
    pairs = zip(*(_loaded(builder, data, index, stride) for data in (left, right)), strict=True)
    return _totals(builder, [builder.fmul(*pair, flags=FAST) for pair in pairs])


def _turn(builder: Any, out: Any, out_index: Any, data: Any, index: Any, stride: Any) -> None:
    """A square, transposed into a table that is two vectors wide."""
    rows = _loaded(builder, data, index, stride)
    for size in (8, 4, 2, 1):
        for k in (k for k in range(LANES) if not k & size):
            rows[k], rows[k + size] = _exchanged(builder, rows[k], rows[k + size], size)
    for row, at in zip(rows, _square(builder, out, out_index, stride.type(2 * LANES)), strict=True):
        builder.store(row, at, align=4)


def _root(builder: Any, vector: Any) -> Any:
    kind = ir.FunctionType(FLOATS, [FLOATS])
    root = cgutils.get_or_insert_function(builder.module, kind, f"llvm.sqrt.v{LANES}f32")
    return builder.call(root, [vector])


def _matches(builder: Any, data: Any, index: Any, value: Any) -> Any:
    same = builder.icmp_signed(
        "==", builder.load(_at(builder, data, index, INTS), align=4), _spread(builder, value, INTS)
    )
    return builder.select(same, _all(1), _all(0))


def _same(builder: Any, ids: Any, index: Any, codes: Any, place: Any) -> Any:
    """1 where an id is the one in a code."""
    left, right = (builder.load(_at(builder, *one, INTS), align=4) for one in ((ids, index), (codes, place)))
    right = builder.xor(right, builder.ashr(right, ir.Constant(INTS, [31] * LANES)))
    return builder.select(builder.icmp_signed("==", left, right), _all(1), _all(0))


def _signs(builder: Any, codes: Any, index: Any) -> Any:
    loaded = builder.load(_at(builder, codes, index, INTS), align=4)
    return builder.select(builder.icmp_signed("<", loaded, ir.Constant(INTS, None)), _all(-1), _all(1))


def _prefetch(builder: Any, data: Any, index: Any) -> None:
    address, word = _at(builder, data, index, ir.IntType(8)), ir.IntType(32)
    kind = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
    builder.call(
        cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"),
        [address, word(0), word(2), word(1)],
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
root = _operation(VECTOR, VECTOR)(_root)
totals = _operation(VECTOR, None, types.intp, types.intp)(lambda b, *square: _totals(b, _loaded(b, *square)))
dots = _operation(VECTOR, None, None, types.intp, types.intp)(_dots)
turn = _operation(types.void, None, types.intp, None, types.intp, types.intp)(_turn)
matches = _operation(VECTOR, None, types.intp, types.int32)(_matches)
same = _operation(VECTOR, None, types.intp, None, types.intp)(_same)
signs = _operation(VECTOR, None, types.intp)(_signs)
prefetch = _operation(types.void, None, types.intp)(_prefetch)


def _whole(_: Any, array: Any, index: Any) -> Any:
    """array[index], of integers, without Numba's test for a negative index."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        return context.cast(builder, builder.load(builder.gep(data, [values[1]])), array.dtype, types.intp)

    return types.intp(array, types.intp), generate


def _onward(_: Any, array: Any, index: Any) -> Any:
    """array[index:], for the operations above only: its length is not put right."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        moved = context.make_array(array)(context, builder, values[0])
        moved.data = builder.gep(moved.data, [values[1]])
        return moved._getvalue()

    return array(array, types.intp), generate


whole, onward = intrinsic(_whole), intrinsic(_onward)


def aligned(size: int) -> Floats:
    """Zeros that begin on a cache line."""
    spare = np.zeros(size + LANES, f32)
    start = -spare.ctypes.data % 64 // 4
    return spare[start : start + size]


def compiled(function: F) -> F:
    """Cached and free of the interpreter lock. These allocate nothing, so they need no reference counts."""
    jit = partial(numba.njit, nogil=True, fastmath=True, error_model="numpy", _nrt=False)
    try:
        return cast(F, jit(cache=True)(function))
    except RuntimeError:  # no folder can be written, so it is compiled in every process
        return cast(F, jit()(function))


def inlined(function: F) -> F:
    return cast(F, numba.njit(**PART, forceinline=True)(function))


def called(function: F) -> F:
    """For a part of the kernel that is too long to be worth copying into each caller."""
    return cast(F, numba.njit(**PART)(function))


@inlined
def plain(code: Any) -> Any:
    """The id in a code that may hold a reward too."""
    return code ^ (code >> 31)


@inlined
def sign(code: Any) -> Any:
    return f32(1 + 2 * (code >> 31))
