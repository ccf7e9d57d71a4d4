"""Raw Arrow columns to numbers, ids, sets and sparse features, whichever format they came from."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offpolicy.data.arrays import Bools, Column, Floats, Ints
from offpolicy.data.ids import Ids, Sets, Vocabulary

Kind = Literal["number", "category", "sparse", "vector"]
Kinds = Mapping[str, Kind]
LISTS = ("sparse", "vector")

SPARSE = pa.list_(pa.struct([("name", pa.string()), ("value", pa.float64())]))
"""The type of a column that holds any number of named features in each row."""

NO_NUMBER = ["na", "n/a", "#n/a", "nan", "null", "none", "-", "?", "\\n"]
"""Spellings of "missing" in a column of numbers. In a column of ids they are ids."""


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
    """Trimmed text, with null for an empty cell. The integer 7 and the float 7.0 are both "7"."""
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column)
        if pc.all(pc.and_(pc.equal(pc.floor(column), column), pc.less(pc.abs(column), 2.0**63))).as_py():
            column = column.cast(pa.int64(), safe=False)
    trimmed = pc.utf8_trim_whitespace(column.cast(pa.string()))
    return pc.if_else(pc.equal(trimmed, ""), None, trimmed)


def ids(column: Column) -> Ids:
    """Only the distinct values are turned into text."""
    if pa.types.is_null(column.type) or pa.types.is_string_view(column.type):
        column = column.cast(pa.string())
    encoded = column if pa.types.is_dictionary(column.type) else column.dictionary_encode()
    names = texts(encoded.dictionary).dictionary_encode()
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
    return column if column.type == SPARSE else _pairs(sizes_of(column), names, numbers(values)[0])


def _pairs(sizes: Ints, names: Column, values: Floats) -> Column:
    pairs = pa.StructArray.from_arrays(
        [texts(names), pa.array(values, pa.float64())], fields=list(SPARSE.value_type)
    )
    return pa.ListArray.from_arrays(np.append(0, np.cumsum(sizes)).astype(np.int32), pairs)


def sparse(column: Column) -> Column:
    """Named features. A list of words or ids counts each once."""
    if has_names(column.type):
        return _named(column)
    words = lists(column)
    return _pairs(sizes_of(words), words.flatten(), np.ones(len(words.flatten())))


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
    return _pairs(sizes, pa.array(positions(sizes)), values), wrong


def numbers(column: Column, decimal_comma: bool = False) -> tuple[Floats, Bools | None]:
    """The values, NaN where a cell is empty or is no number; and which are no number, if any are."""
    try:
        plain = column if is_number(column.type) else column.cast(pa.string())
        return _floats(plain.cast(pa.float64(), safe=False)), None
    except pa.ArrowInvalid:
        cells = ids(column)
    values, words = _spelled(pc.utf8_lower(cells.vocabulary.names), decimal_comma)
    bad = np.append(words, False)[cells.codes]
    return np.append(values, np.nan)[cells.codes], bad if bad.any() else None


def _floats(column: Column) -> Floats:
    return np.asarray(column.to_numpy(zero_copy_only=False))


def _spelled(cells: Column, decimal_comma: bool) -> tuple[Floats, Bools]:
    """Numbers as people write them. `1,234` is left unread unless the file's separator settles it."""

    def like(pattern: str) -> Column:
        return pc.match_substring_regex(cells, f"^[-+]?({pattern})$")

    def without(mark: str) -> Column:
        return pc.replace_substring(cells, mark, "")

    cells = pc.replace_substring(cells, "\N{MINUS SIGN}", "-")
    cells = pc.replace_substring_regex(cells, r"(\d)[ '\x{a0}\x{202f}](\d{3})", r"\1\2")
    comma = like(r"\d*,\d+(e[-+]?\d+)?|[1-9]\d{0,2}(\.\d{3})+,\d+")
    if decimal_comma and pc.any(comma).as_py():
        comma = pc.or_(comma, like(r"[1-9]\d{0,2}(\.\d{3})+"))
    elif not decimal_comma:
        comma = pc.and_not(comma, like(r"[1-9]\d{0,2},\d{3}"))
    grouped = like(r"[1-9]\d{0,2}((,\d{3})+\.\d+|(,\d{3}){2,})")
    cells = pc.if_else(comma, pc.replace_substring(without("."), ",", "."), cells)
    cells = pc.if_else(grouped, without(","), cells)
    cells = pc.if_else(pc.equal(cells, "true"), "1", pc.if_else(pc.equal(cells, "false"), "0", cells))
    readable = like(r"(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity")
    missing = pc.is_in(cells, pa.array(NO_NUMBER))
    return _floats(pc.if_else(readable, cells, None).cast(pa.float64())), ~flags(pc.or_(readable, missing))
