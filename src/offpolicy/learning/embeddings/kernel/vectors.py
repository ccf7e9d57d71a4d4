"""SIMD operations for compiled code, which treat sixteen floats (the lanes) as one value (a vector).

They are generic LLVM vectors, which compile for AVX2, AVX-512 and NEON alike. Plain loops left to the
auto-vectoriser run the kernel's short products several times slower. Nothing here checks bounds.

An operation is written as a function that emits LLVM instructions through a `builder`. Compiled code calls it
without that first argument, as in `load(array, index)`. Arrays are flat, and indices count elements.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

from offpolicy.data.arrays import Floats
from offpolicy.learning.embeddings.kernel import numba_internals
from offpolicy.learning.embeddings.kernel.numba_internals import inlined

f32 = np.float32
"""Single precision, in which the kernel works. A bare Python number would promote a result to double."""
LANES = 16
"""The number of floats in a vector, which is also the number in a cache line."""
CACHE_LINE_BYTES = 64
"""The size of a cache line."""
FITS_A_REGISTER = numba_internals.has_avx512()
"""Whether a vector fits one register. Elsewhere it takes two or four, so fewer sums can be kept in them."""
FLOATS = ir.VectorType(ir.FloatType(), LANES)
"""LLVM's type for a vector of floats."""
INTS = ir.VectorType(ir.IntType(32), LANES)
"""LLVM's type for a vector of 32-bit integers."""
FAST = ("fast",)
"""The flags that let LLVM reorder and fuse floating-point arithmetic."""


class VectorType(types.Type):  # type: ignore[misc]
    """Numba's type for a vector of floats."""

    def __init__(self) -> None:
        super().__init__(name="offpolicy.Vector")


class VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    """The data model that tells Numba to hold a `VectorType` as LLVM's `FLOATS`."""

    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, FLOATS)


register_model(VectorType)(VectorModel)

VECTOR = VectorType()
"""In an operation's signature, a vector of floats."""
INDEX = types.intp
"""In an operation's signature, an index or a stride."""
ARRAY = None
"""In an operation's signature, any array. The operation receives the address of its first element."""


def _operation(result: Any, *parameters: Any) -> Callable[[Callable[..., Any]], Any]:
    """Return a decorator that turns an emitter of LLVM instructions into a function for compiled code.

    Args:
        result: The Numba type of the operation's result.
        *parameters: The Numba type of each of its arguments, or `ARRAY`.
    """

    def decorate(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            operands = []
            for declared, actual, value in zip(parameters, signature.args, values, strict=True):
                if declared is ARRAY:
                    value = numba_internals.data_pointer(context, builder, actual, value)
                operands.append(value)
            emitted = emit(builder, *operands)
            return numba_internals.void_value(context) if result is types.void else emitted

        def typer(*given: Any) -> tuple[Any, Callable[..., Any]]:
            argument_types = [
                actual if declared is ARRAY else declared
                for declared, actual in zip(parameters, given, strict=True)
            ]
            return result(*argument_types), generate

        # Numba reads the number of arguments from the typing function's signature.
        typers_by_count = {
            1: lambda _, a: typer(a),
            2: lambda _, a, b: typer(a, b),
            3: lambda _, a, b, c: typer(a, b, c),
            4: lambda _, a, b, c, d: typer(a, b, c, d),
            5: lambda _, a, b, c, d, e: typer(a, b, c, d, e),
        }
        return intrinsic(typers_by_count[len(parameters)])

    return decorate


def _address(builder: Any, data: Any, index: Any, llvm_type: Any = FLOATS) -> Any:
    """Emit the address of data[index], as a pointer to `llvm_type`."""
    return builder.bitcast(builder.gep(data, [index]), llvm_type.as_pointer())


def _load(builder: Any, data: Any, index: Any, llvm_type: Any = FLOATS) -> Any:
    """Emit a load of sixteen elements, which need not begin on a cache line."""
    return builder.load(_address(builder, data, index, llvm_type), align=4)


def _constant(value: float, llvm_type: Any = FLOATS) -> Any:
    """Return a constant vector with this value in every lane."""
    return ir.Constant(llvm_type, [value] * LANES)


def _broadcast(builder: Any, value: Any, llvm_type: Any) -> Any:
    """Emit a vector with a scalar, known only at run time, in every lane."""
    in_first_lane = builder.insert_element(ir.Constant(llvm_type, ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(in_first_lane, in_first_lane, _constant(0, INTS))


def _multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """Emit a · b + c, which LLVM fuses into one instruction."""
    return builder.fadd(builder.fmul(a, b, flags=FAST), c, flags=FAST)


def _ones_where_equal(builder: Any, left: Any, right: Any) -> Any:
    """Emit 1.0 in the lanes where two vectors of integers agree, and 0.0 elsewhere."""
    return builder.select(builder.icmp_signed("==", left, right), _constant(1), _constant(0))


def _shuffle(builder: Any, first: Any, second: Any, lanes: Iterable[int]) -> Any:
    """Emit a vector of these lanes of the two vectors laid end to end."""
    chosen = list(lanes)
    mask = ir.Constant(ir.VectorType(ir.IntType(32), len(chosen)), chosen)
    return builder.shuffle_vector(first, second, mask)


def _square_addresses(builder: Any, data: Any, index: Any, stride: Any) -> list[Any]:
    """Emit the addresses of a square: sixteen vectors that begin at data[index] and lie `stride` apart."""
    starts = (builder.add(index, builder.mul(stride, stride.type(row))) for row in range(LANES))
    return [_address(builder, data, start) for start in starts]


def _load_square(builder: Any, data: Any, index: Any, stride: Any) -> list[Any]:
    """Emit loads of a square's sixteen rows."""
    return [builder.load(address, align=4) for address in _square_addresses(builder, data, index, stride)]


def _exchange_runs(builder: Any, first: Any, second: Any, size: int) -> tuple[Any, Any]:
    """Emit both vectors, after the first's odd runs of `size` lanes trade places with the second's even."""
    first_lanes = [lane + LANES - size if lane & size else lane for lane in range(LANES)]
    second_lanes = [lane + size for lane in first_lanes]
    return _shuffle(builder, first, second, first_lanes), _shuffle(builder, first, second, second_lanes)


def _sum_each(builder: Any, vectors: list[Any]) -> Any:
    """Emit a vector with the sum of each of sixteen vectors, for half the work of sixteen separate sums."""
    while len(vectors) > 1:
        half = len(vectors) // 2
        pairs = zip(vectors[:half], vectors[half:], strict=True)
        vectors = [builder.fadd(*_exchange_runs(builder, first, second, half)) for first, second in pairs]
    return vectors[0]


@_operation(VECTOR, ARRAY, INDEX)
def load(builder: Any, data: Any, index: Any) -> Any:
    """Return data[index : index + 16] as a vector."""
    return _load(builder, data, index)


@_operation(types.void, ARRAY, INDEX, VECTOR)
def store(builder: Any, data: Any, index: Any, vector: Any) -> None:
    """Write a vector to data[index : index + 16]."""
    builder.store(vector, _address(builder, data, index), align=4)


@_operation(types.float32, ARRAY, INDEX)
def get(builder: Any, data: Any, index: Any) -> Any:
    """Return the float data[index], without Numba's test for a negative index."""
    return builder.load(builder.gep(data, [index]))


@_operation(types.void, ARRAY, INDEX, types.float32)
def put(builder: Any, data: Any, index: Any, value: Any) -> None:
    """Write one float to data[index], without Numba's test for a negative index."""
    builder.store(value, builder.gep(data, [index]))


@_operation(VECTOR, types.float32)
def splat(builder: Any, value: Any) -> Any:
    """Return a vector with this value in every lane."""
    return _broadcast(builder, value, FLOATS)


@_operation(VECTOR, VECTOR, VECTOR)
def add(builder: Any, a: Any, b: Any) -> Any:
    """Return a + b, lane by lane."""
    return builder.fadd(a, b, flags=FAST)


@_operation(VECTOR, VECTOR, VECTOR)
def mul(builder: Any, a: Any, b: Any) -> Any:
    """Return a · b, lane by lane."""
    return builder.fmul(a, b, flags=FAST)


@_operation(VECTOR, VECTOR, VECTOR)
def div(builder: Any, a: Any, b: Any) -> Any:
    """Return a / b, lane by lane."""
    return builder.fdiv(a, b)


@_operation(VECTOR, VECTOR, VECTOR, VECTOR)
def fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """Return a · b + c, lane by lane, as a fused multiply-add."""
    return _multiply_add(builder, a, b, c)


@_operation(VECTOR, VECTOR)
def sqrt(builder: Any, vector: Any) -> Any:
    """Return the square root of each lane."""
    function_type = ir.FunctionType(FLOATS, [FLOATS])
    function = numba_internals.declare_function(builder, function_type, f"llvm.sqrt.v{LANES}f32")
    return builder.call(function, [vector])


@_operation(VECTOR, VECTOR)
def exp(builder: Any, x: Any) -> Any:
    """Return the exponential of each lane, within a relative error of 1e-5, after clipping it to ±40.

    With x = n · log 2 + remainder, it is 2ⁿ times a Taylor series in the remainder.
    """
    x = builder.select(builder.fcmp_ordered(">", x, _constant(-40)), x, _constant(-40))
    x = builder.select(builder.fcmp_ordered("<", x, _constant(40)), x, _constant(40))
    # A float32 holds its exponent plus 127, above 23 bits of mantissa. The further 0.5 rounds to nearest.
    biased_n = builder.fptosi(_multiply_add(builder, x, _constant(1.442695041), _constant(127.5)), INTS)
    n = builder.fsub(builder.sitofp(biased_n, FLOATS), _constant(127))
    remainder = _multiply_add(builder, n, _constant(-0.693147181), x)
    series = _constant(1 / 120)
    for coefficient in (1 / 24, 1 / 6, 1 / 2, 1, 1):
        series = _multiply_add(builder, series, remainder, _constant(coefficient))
    power_of_two = builder.bitcast(builder.shl(biased_n, _constant(23, INTS)), FLOATS)
    return builder.fmul(series, power_of_two)


@_operation(types.float32, VECTOR)
def total(builder: Any, vector: Any) -> Any:
    """Return the sum of a vector's lanes."""
    width = LANES
    while width > 1:
        width //= 2
        low_half = _shuffle(builder, vector, vector, range(width))
        high_half = _shuffle(builder, vector, vector, range(width, 2 * width))
        vector = builder.fadd(low_half, high_half)
    return builder.extract_element(vector, ir.IntType(32)(0))


@_operation(VECTOR, ARRAY, INDEX, INDEX)
def row_totals(builder: Any, data: Any, index: Any, stride: Any) -> Any:
    """Return the sum of each row of the 16 × 16 square at data[index], whose rows lie `stride` apart."""
    return _sum_each(builder, _load_square(builder, data, index, stride))


@_operation(VECTOR, ARRAY, ARRAY, INDEX, INDEX)
def row_dots(builder: Any, left: Any, right: Any, index: Any, stride: Any) -> Any:
    """Return the dot product of each row of the square at left[index] with the same row of `right`."""
    left_rows = _load_square(builder, left, index, stride)
    right_rows = _load_square(builder, right, index, stride)
    products = [builder.fmul(a, b, flags=FAST) for a, b in zip(left_rows, right_rows, strict=True)]
    return _sum_each(builder, products)


@_operation(types.void, ARRAY, INDEX, ARRAY, INDEX, INDEX)
def transpose(builder: Any, out: Any, out_index: Any, data: Any, index: Any, stride: Any) -> None:
    """Write the transpose of the square at data[index] to out[out_index]. `out` is 32 floats wide."""
    rows = _load_square(builder, data, index, stride)
    for size in (8, 4, 2, 1):
        for upper in range(LANES):
            if not upper & size:
                lower = upper + size
                rows[upper], rows[lower] = _exchange_runs(builder, rows[upper], rows[lower], size)
    addresses = _square_addresses(builder, out, out_index, stride.type(2 * LANES))
    for row, address in zip(rows, addresses, strict=True):
        builder.store(row, address, align=4)


@_operation(VECTOR, ARRAY, INDEX, types.int32)
def match_item(builder: Any, items: Any, index: Any, item: Any) -> Any:
    """Return 1 where items[index : index + 16], which are int32, equal this item, and 0 elsewhere."""
    return _ones_where_equal(builder, _load(builder, items, index, INTS), _broadcast(builder, item, INTS))


@_operation(VECTOR, ARRAY, INDEX, ARRAY, INDEX)
def match_codes(builder: Any, items: Any, index: Any, codes: Any, code_index: Any) -> Any:
    """Return 1 where each of sixteen items is the item of the signed code in the same lane, or else 0."""
    loaded_items = _load(builder, items, index, INTS)
    loaded_codes = _load(builder, codes, code_index, INTS)
    coded_items = builder.xor(loaded_codes, builder.ashr(loaded_codes, _constant(31, INTS)))
    return _ones_where_equal(builder, loaded_items, coded_items)


@_operation(VECTOR, ARRAY, INDEX)
def load_rewards(builder: Any, codes: Any, index: Any) -> Any:
    """Return the rewards, ±1, of the signed codes in codes[index : index + 16]."""
    is_negative = builder.icmp_signed("<", _load(builder, codes, index, INTS), _constant(0, INTS))
    return builder.select(is_negative, _constant(-1), _constant(1))


@_operation(types.void, ARRAY, INDEX)
def prefetch(builder: Any, data: Any, index: Any) -> None:
    """Start to bring the cache line of data[index] into the cache. The index may lie past the end."""
    address = _address(builder, data, index, ir.IntType(8))
    int32 = ir.IntType(32)
    function_type = ir.FunctionType(ir.VoidType(), [address.type, int32, int32, int32])
    function = numba_internals.declare_function(builder, function_type, "llvm.prefetch.p0")
    for_reading = int32(0)
    moderate_locality = int32(2)
    data_cache = int32(1)
    builder.call(function, [address, for_reading, moderate_locality, data_cache])


def _type_get_int(_: Any, array_type: Any, index_type: Any) -> Any:
    """Return the signature of `get_int` for this type of array, and the function that emits it."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        array, index = values
        data = numba_internals.data_pointer(context, builder, array_type, array)
        element = builder.load(builder.gep(data, [index]))
        return numba_internals.convert(context, builder, element, array_type.dtype, INDEX)

    return INDEX(array_type, INDEX), generate


def _type_tail(_: Any, array_type: Any, index_type: Any) -> Any:
    """Return the signature of `tail` for this type of array, and the function that emits it."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        array, index = values
        return numba_internals.advance_data_pointer(context, builder, array_type, array, index)

    return array_type(array_type, INDEX), generate


get_int = intrinsic(_type_get_int)
"""`get_int(array, index)` is array[index] for integers, without Numba's test for a negative index."""
tail = intrinsic(_type_tail)
"""`tail(array, index)` is array[index:], for the operations of this module only: its length is wrong."""


@inlined
def item_of(code: Any) -> Any:
    """Return the item of a signed code: j for both j and ~j."""
    return code ^ (code >> 31)


@inlined
def reward_of(code: Any) -> Any:
    """Return the reward of a signed code: +1 for j, and -1 for ~j."""
    return f32(1 + 2 * (code >> 31))


def aligned(size: int) -> Floats:
    """Return float32 zeros that begin on a cache line."""
    spare = np.zeros(size + LANES, f32)
    start = -spare.ctypes.data % CACHE_LINE_BYTES // spare.itemsize
    return spare[start : start + size]


def round_up(count: int, multiple: int) -> int:
    """Return the least multiple of `multiple` that is at least `count`."""
    return -(-count // multiple) * multiple
