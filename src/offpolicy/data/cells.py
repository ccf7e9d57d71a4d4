"""Raw Arrow columns to numbers, ids, sets and sparse features, whichever format they came from."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offpolicy.data.arrays import Bools, Column, Floats
from offpolicy.data.ids import Ids, Sets, Vocabulary

SPARSE = pa.list_(pa.struct([("name", pa.string()), ("value", pa.float64())]))
"""The type of a column that holds any number of named features in each row."""

NO_NUMBER = ["na", "n/a", "#n/a", "nan", "null", "none", "-", "?", "\\n"]
"""Spellings of "missing" in a column of numbers. In a column of ids they are ids."""


def is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_nested(kind) and not pa.types.is_struct(kind))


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


def sets(column: Column) -> Sets:
    """From lists, or from text such as `a|b|c` or `["a", "b"]`."""
    if is_list(column.type):
        return _members(column)
    cells = ids(column)
    written = pa.concat_arrays([cells.vocabulary.names, pa.array([""])])  # the code -1 finds the empty set
    as_list = pc.match_substring_regex(written, r"""^\[\s*((["'].*["']|[-\d.]+(\s*,\s*[-\d.]+)*)\s*)?\]$""")
    if pc.any(as_list).as_py():
        inner = pc.replace_substring_regex(written, r"""^\[\s*["']?|["']?\s*\]$""", "")
        joined = pc.replace_substring_regex(inner, r"""["']\s*,\s*["']""", "|")
        bare = pc.match_substring_regex(written, r"""^\[[^"']*$""")
        written = pc.if_else(
            as_list, pc.if_else(bare, pc.replace_substring(inner, ",", "|"), joined), written
        )
    return _members(pc.split_pattern(written, "|"))[cells.codes]


def _members(lists: Column) -> Sets:
    members = ids(lists.flatten())
    owners = np.repeat(np.arange(len(lists)), np.asarray(pc.list_value_length(lists).fill_null(0)))
    return Sets.from_pairs(len(lists), owners, members.codes, members.vocabulary)


def sparse(column: Column) -> Column:
    """A list of numbers names them by position; a list of words counts each once."""
    if column.type == SPARSE:
        return column
    if pa.types.is_map(column.type):
        return (
            column.cast(pa.list_(pa.struct([column.type.key_field, column.type.item_field])))
            .view(pa.list_(pa.struct([("name", column.type.key_type), ("value", column.type.item_type)])))
            .cast(SPARSE)
        )
    if not is_list(column.type):
        column = pc.split_pattern(texts(column), "|")
    sizes = np.asarray(pc.list_value_length(column).fill_null(0))
    offsets = np.concatenate([[0], np.cumsum(sizes)]).astype(np.int32)
    flat = column.flatten()
    if pa.types.is_floating(flat.type):
        names, values = pa.array(np.arange(len(flat)) - np.repeat(offsets[:-1], sizes)), flat
    else:
        names, values = flat, pa.array(np.ones(len(flat)))
    pairs = pa.StructArray.from_arrays(
        [texts(names), values.cast(pa.float64())], fields=list(SPARSE.value_type)
    )
    return pa.ListArray.from_arrays(offsets, pairs)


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
