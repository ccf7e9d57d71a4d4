"""Convert the many Arrow types that writers use into the few that the parser knows."""

import uuid

import pyarrow as pa
import pyarrow.compute as pc

from offpolicy.data.arrays import Column

USUAL = (pa.float64(), pa.int64(), pa.string())
"""The commonest types, which need no conversion."""
UUID = pa.binary(16)
"""The type in which a UUID is stored."""
BINARY = (pa.binary(), pa.large_binary(), pa.binary_view())
"""The types of bytes with any length."""
PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
"""The number of each of Arrow's time units in a second."""
LIST_TESTS = (
    pa.types.is_list,
    pa.types.is_large_list,
    pa.types.is_fixed_size_list,
    pa.types.is_list_view,
    pa.types.is_large_list_view,
)
"""A test for each of Arrow's list types."""


def plain(column: Column) -> Column:
    """Convert a column to a type that the parser knows, or return the very same column if it has one.

    Extension types are unwrapped, bytes and string views become text, half precision becomes single,
    durations become seconds, and every kind of list becomes an ordinary one.
    """
    dtype = column.type
    if dtype in USUAL:
        return column
    if isinstance(dtype, pa.BaseExtensionType):
        return plain(column.storage)
    if pa.types.is_dictionary(dtype):
        values = column.dictionary
        converted = plain(values)
        return column if converted is values else pa.DictionaryArray.from_arrays(column.indices, converted)
    if pa.types.is_string_view(dtype):
        return column.cast(pa.string())
    if dtype in BINARY or pa.types.is_fixed_size_binary(dtype):
        return _from_bytes(column)
    if pa.types.is_float16(dtype):
        return column.cast(pa.float32())
    if pa.types.is_duration(dtype):
        ticks = column.cast(pa.int64()).cast(pa.float64(), safe=False)
        return pc.divide(ticks, PER_SECOND[dtype.unit])
    if any(test(dtype) for test in LIST_TESTS):
        return _plain_list(column)
    return column


def _from_bytes(column: Column) -> Column:
    """Spell bytes as a UUID if they have its size, as text if they are UTF-8, and otherwise in hex."""
    if column.type == UUID:
        return pa.array([cell and str(uuid.UUID(bytes=cell)) for cell in column.to_pylist()], pa.string())
    try:
        return column.cast(pa.string())
    except pa.ArrowInvalid:
        return pa.array([cell and cell.hex() for cell in column.to_pylist()], pa.string())


def _plain_list(column: Column) -> Column:
    """Convert any kind of list to an ordinary list whose members have a plain type."""
    members = column.flatten()
    converted = plain(members)
    if converted is members and pa.types.is_list(column.type):
        return column
    ends = pc.cumulative_sum(pc.list_value_length(column).fill_null(0).cast(pa.int32()))
    offsets = pa.concat_arrays([pa.array([0], pa.int32()), ends])
    return pa.ListArray.from_arrays(offsets, converted, mask=column.is_null())
