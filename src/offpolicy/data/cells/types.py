"""The many Arrow types that writers use, as the few that the parser knows."""

import uuid

import pyarrow as pa
import pyarrow.compute as pc

from offpolicy.data.arrays import Column

USUAL = (pa.float64(), pa.int64(), pa.string())
UUID = pa.binary(16)
BINARY = (pa.binary(), pa.large_binary(), pa.binary_view())
PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
OTHER_LISTS = (
    pa.types.is_list,
    pa.types.is_large_list,
    pa.types.is_fixed_size_list,
    pa.types.is_list_view,
    pa.types.is_large_list_view,
)


def plain(column: Column) -> Column:
    kind = column.type
    if kind in USUAL:
        return column
    if isinstance(kind, pa.BaseExtensionType):
        return plain(column.storage)
    if pa.types.is_dictionary(kind):
        values = column.dictionary
        simple = plain(values)
        return column if simple is values else pa.DictionaryArray.from_arrays(column.indices, simple)
    if pa.types.is_string_view(kind):
        return column.cast(pa.string())
    if kind in BINARY or pa.types.is_fixed_size_binary(kind):
        return _from_bytes(column)
    if pa.types.is_float16(kind):
        return column.cast(pa.float32())
    if pa.types.is_duration(kind):
        return pc.divide(column.cast(pa.int64()).cast(pa.float64(), safe=False), PER_SECOND[kind.unit])
    if any(test(kind) for test in OTHER_LISTS):
        return _list(column)
    return column


def _from_bytes(column: Column) -> Column:
    """Text that was stored without saying so, a UUID, or else hexadecimal digits."""
    if column.type == UUID:
        return pa.array([cell and str(uuid.UUID(bytes=cell)) for cell in column.to_pylist()], pa.string())
    try:
        return column.cast(pa.string())
    except pa.ArrowInvalid:
        return pa.array([cell and cell.hex() for cell in column.to_pylist()], pa.string())


def _list(column: Column) -> Column:
    members = column.flatten()
    simple = plain(members)
    if simple is members and pa.types.is_list(column.type):
        return column
    ends = pc.cumulative_sum(pc.list_value_length(column).fill_null(0).cast(pa.int32()))
    offsets = pa.concat_arrays([pa.array([0], pa.int32()), ends])
    return pa.ListArray.from_arrays(offsets, simple, mask=column.is_null())
