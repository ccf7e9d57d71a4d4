"""Raw Arrow columns to numbers, ids, sets and sparse features, whichever format they came from."""

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Literal, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offpolicy.data.arrays import Bools, Column, Floats, Ints, occurring
from offpolicy.data.cells import spelling
from offpolicy.data.cells.spelling import Mark
from offpolicy.data.ids import Ids, Sets, Vocabulary, one_spelling

DateKind = Literal["date", "day-first date", "month-first date"]
"""How 01/02/2024 is read. A plain "date" was never written so, and must settle its own order."""
Kind = Literal["number", "category", "text", "sparse", "vector", "per-action", DateKind]
Kinds = Mapping[str, Kind]
DATES: tuple[DateKind, ...] = get_args(DateKind)
LISTS = ("sparse", "vector")

SPARSE = pa.list_(pa.struct([("name", pa.string()), ("value", pa.float64())]))
"""The type of a column that holds any number of named features in each row."""
DENSE_ROWS = 10_000


def is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_nested(kind) and not pa.types.is_struct(kind))


def is_text(kind: pa.DataType) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def is_number(kind: pa.DataType) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)
    return any(test(kind) for test in tests)


def flags(column: Column) -> Bools:
    return np.asarray(column.fill_null(False).to_numpy(zero_copy_only=False))


def texts(column: Column) -> Column:
    """Trimmed text, with null for an empty cell. The integer 7, the float and the decimal 7.0 are all "7"."""
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column)
        whole = pc.and_(pc.equal(pc.floor(column), column), pc.less(pc.abs(column), 2.0**63))
        as_integer = pc.if_else(whole, column, None).cast(pa.int64(), safe=False)
        column = pc.coalesce(as_integer.cast(pa.string()), column.cast(pa.string()))
    elif pa.types.is_decimal(column.type):
        column = pc.replace_substring_regex(column.cast(pa.string()), r"^0E-\d+$", "0")
        column = pc.replace_substring_regex(column, r"\.0+$|(\.\d*[1-9])0+$", r"\1")
    trimmed = pc.utf8_trim_whitespace(column.cast(pa.string()))
    return pc.if_else(pc.equal(trimmed, ""), None, trimmed)


def filled(column: Column) -> Bools:
    """The cells that are neither empty nor a spelling of "missing"."""
    if not is_text(column.type):
        return ~flags(column.is_null(nan_is_null=True))
    written = pc.utf8_lower(texts(column))
    return flags(pc.and_not(written.is_valid(), pc.is_in(written, pa.array(spelling.NO_NUMBER))))


@lru_cache(maxsize=8)
def _whole_numbers(low: int, high: int) -> Vocabulary:
    """The same object for every batch, so that what is worked out about it is kept."""
    return Vocabulary(pa.array(low + np.arange(high - low + 1)).cast(pa.string()))


def _dense_ids(column: Column) -> Ids | None:
    """Whole numbers that fill a short range need no hash table."""
    if len(column) < DENSE_ROWS or column.null_count or not pa.types.is_signed_integer(column.type):
        return None
    values = column.to_numpy()
    low, high = int(values.min()), int(values.max())
    if high - low >= len(values):
        return None
    codes = (np.subtract(values, low, dtype=np.int64) if low else values).astype(np.int32)
    return Ids(codes, _whole_numbers(low, high)) if occurring(codes, high - low + 1).all() else None


def ids(column: Column) -> Ids:
    """Only the distinct values are turned into text."""
    if dense := _dense_ids(column):
        return dense
    if pa.types.is_null(column.type) or pa.types.is_string_view(column.type):
        column = column.cast(pa.string())
    encoded = column if pa.types.is_dictionary(column.type) else column.dictionary_encode()
    names = one_spelling(texts(encoded.dictionary)).dictionary_encode()
    codes = encoded.indices.cast(pa.int32())
    if len(names.dictionary) < len(names):
        codes = names.indices.take(codes)
    return Ids(np.asarray(codes.fill_null(-1) if codes.null_count else codes), Vocabulary(names.dictionary))


def looks_like_list(texts: Column) -> Column:
    return pc.match_substring_regex(
        texts, r"""^\[\s*((["'].*["']|[-+\d.e]+(\s*[,\s]\s*[-+\d.e]+)*)\s*)?\]$"""
    )


def _split(written: Column) -> Column:
    """Text such as `a|b|c`, `["a", "b"]` or `[1, 2]` as lists."""
    as_list = looks_like_list(written)
    if pc.any(as_list).as_py():
        inner = pc.replace_substring_regex(written, r"""^\[\s*["']?|["']?\s*\]$""", "")
        quoted = pc.replace_substring_regex(inner, r"""["']\s*[,\s]\s*["']""", "|")
        bare = pc.replace_substring_regex(inner, r"\s*[,\s]\s*", "|")
        written = pc.if_else(
            as_list, pc.if_else(pc.match_substring_regex(written, """["']"""), quoted, bare), written
        )
    return pc.split_pattern(pc.if_else(pc.equal(written, ""), None, written), "|")


def lists(column: Column) -> Column:
    return column if is_list(column.type) else _split(texts(column))


def sizes_of(lists: Column) -> Ints:
    return np.asarray(pc.list_value_length(lists).fill_null(0))


def sets(column: Column) -> Sets:
    if is_list(column.type):
        return _members(column)
    cells = ids(column)
    written = pa.concat_arrays([cells.vocabulary.names, pa.array([""])])  # the code -1 finds the empty set
    return _members(_split(written))[cells.codes]


def _members(lists: Column) -> Sets:
    members = ids(lists.flatten())
    owners = np.repeat(np.arange(len(lists)), sizes_of(lists))
    return Sets.from_pairs(len(lists), owners, members.codes, members.vocabulary)


def has_names(kind: pa.DataType) -> bool:
    """Whether its members are pairs of a name and a value."""
    members = kind.value_type if is_list(kind) and not pa.types.is_map(kind) else pa.null()
    return bool(pa.types.is_map(kind) or (pa.types.is_struct(members) and members.num_fields == 2))


def _named(column: Column) -> Column:
    if pa.types.is_map(column.type):
        column = column.cast(pa.list_(pa.struct([column.type.key_field, column.type.item_field])))
    names, values, *_ = column.flatten().flatten()
    return column if column.type == SPARSE else pairs(sizes_of(column), names, numbers(values)[0])


def pairs(sizes: Ints, names: Column, values: Floats) -> Column:
    """As `SPARSE`, from the size of each row and their entries end to end."""
    members = pa.StructArray.from_arrays(
        [texts(names), pa.array(values, pa.float64())], fields=list(SPARSE.value_type)
    )
    return pa.ListArray.from_arrays(np.append(0, np.cumsum(sizes)).astype(np.int32), members)


def sparse(column: Column) -> Column:
    """Named features. A list of words or ids counts each once."""
    if has_names(column.type):
        return _named(column)
    members = lists(column)
    return pairs(sizes_of(members), members.flatten(), np.ones(len(members.flatten())))


def fold(names: Column) -> Column:
    """Without the differences of letter case and Unicode form."""
    return pc.utf8_lower(pc.utf8_normalize(names, "NFKC"))


def case_twins(names: Column) -> Column:
    """Return those of some distinct names that another equals but for letter case or a final dot.

    Those that belong together come side by side.
    """
    lowered = pc.utf8_rtrim(pc.utf8_lower(names), ".")
    if lowered.equals(names):
        return names[:0]
    codes = np.asarray(lowered.dictionary_encode(null_encoding="encode").indices)
    twins = np.flatnonzero(np.bincount(codes)[codes] > 1)
    return names.take(twins[np.argsort(codes[twins], kind="stable")])


def words(column: Column) -> Column:
    """Free text as named features. Each word counts once."""
    if is_list(column.type):
        return sparse(column)
    cells = ids(column)
    written = pa.concat_arrays([fold(cells.vocabulary.names), pa.array([""])])
    found = _members(pc.split_pattern_regex(written, r"[^\pL\pN\pM]+"))[cells.codes]
    return pairs(found.sizes, found.vocabulary.names.take(found.codes), np.ones(len(found.codes)))


def positions(sizes: Ints) -> Ints:
    """Of each member in its list."""
    return np.asarray(np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes))


def vector(column: Column) -> tuple[Column, Bools]:
    """Lists of numbers as features named by position; and the rows that hold something else."""
    wrong = np.zeros(len(column), bool)
    if has_names(column.type):
        return _named(column), wrong
    members = lists(column)
    sizes, (values, words) = sizes_of(members), numbers(members.flatten())
    if words is not None:
        wrong[np.repeat(np.arange(len(column)), sizes)[words]] = True
    return pairs(sizes, pa.array(positions(sizes)), values), wrong


def numbers(column: Column, mark: Mark = ".") -> tuple[Floats, Bools | None]:
    """The values, NaN where a cell is empty or is no number; and which are no number, if any are.

    `mark` is the file's decimal mark.
    """
    if pa.types.is_integer(column.type) and isinstance(column, pa.Array) and not column.null_count:
        return column.to_numpy().astype(float), None
    plain = column if is_number(column.type) else column.cast(pa.string())
    if mark == "." or is_number(plain.type) or not pc.any(pc.match_substring(plain, ".")).as_py():
        with suppress(pa.ArrowInvalid):
            return np.asarray(plain.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)), None
    cells = texts(plain).dictionary_encode()
    codes, (values, wrong) = np.asarray(cells.indices.fill_null(-1)), spelling.read(cells.dictionary, mark)
    bad = np.append(wrong, False)[codes]
    return np.append(values, np.nan)[codes], bad if bad.any() else None
