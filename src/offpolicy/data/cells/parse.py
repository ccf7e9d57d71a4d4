"""Convert one raw Arrow column to text, numbers, ids, lists, sets or named features.

The functions work alike whichever format the column came from, and report no faults: `Inspector` does that.
"""

from contextlib import suppress
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offpolicy.data.arrays import Bools, Column, Floats, Ints, occurring
from offpolicy.data.cells import spelling
from offpolicy.data.cells.spelling import Mark
from offpolicy.data.ids import Ids, Sets, Vocabulary, one_spelling

SPARSE = pa.list_(pa.struct([("name", pa.string()), ("value", pa.float64())]))
"""The Arrow type of a column that holds any number of named features in each row."""
LEAST_DENSE_ROWS = 10_000
"""The number of rows from which it pays to look for integer ids that fill a range."""


# Tests of Arrow types.


def is_list(dtype: pa.DataType) -> bool:
    """Say whether an Arrow type is a list or a map."""
    return bool(pa.types.is_nested(dtype) and not pa.types.is_struct(dtype))


def is_text(dtype: pa.DataType) -> bool:
    """Say whether an Arrow type is text, which may be dictionary-encoded."""
    if pa.types.is_dictionary(dtype):
        dtype = dtype.value_type
    return dtype in (pa.string(), pa.large_string(), pa.string_view())


def is_number(dtype: pa.DataType) -> bool:
    """Say whether an Arrow type is an integer, a float, a decimal or a Boolean."""
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)
    return any(test(dtype) for test in tests)


def has_names(dtype: pa.DataType) -> bool:
    """Say whether an Arrow type is a map, or a list of pairs of a name and a value."""
    if pa.types.is_map(dtype):
        return True
    return bool(is_list(dtype) and pa.types.is_struct(dtype.value_type) and dtype.value_type.num_fields == 2)


# Text and numbers.


def flags(column: Column) -> Bools:
    """Return Arrow Booleans as a NumPy array, with False for null."""
    return np.asarray(column.fill_null(False).to_numpy(zero_copy_only=False))


def texts(column: Column) -> Column:
    """Return each cell as trimmed text, or null if it is empty. The number 7 is "7" in any type."""
    if pa.types.is_floating(column.type):
        column = _floats_as_text(column)
    elif pa.types.is_decimal(column.type):
        column = _decimals_as_text(column)
    trimmed = pc.utf8_trim_whitespace(column.cast(pa.string()))
    return pc.if_else(pc.equal(trimmed, ""), None, trimmed)


def _floats_as_text(column: Column) -> Column:
    """Spell floats, with whole ones as integers and NaN as null."""
    column = pc.if_else(pc.is_nan(column), None, column)
    is_whole = pc.and_(pc.equal(pc.floor(column), column), pc.less(pc.abs(column), 2.0**63))
    as_integer = pc.if_else(is_whole, column, None).cast(pa.int64(), safe=False)
    return pc.coalesce(as_integer.cast(pa.string()), column.cast(pa.string()))


def _decimals_as_text(column: Column) -> Column:
    """Spell decimals without trailing zeros."""
    column = pc.replace_substring_regex(column.cast(pa.string()), r"^0E-\d+$", "0")
    return pc.replace_substring_regex(column, r"\.0+$|(\.\d*[1-9])0+$", r"\1")


def filled(column: Column) -> Bools:
    """Say which cells are neither empty nor a spelling of "missing", such as N/A."""
    if not is_text(column.type):
        return ~flags(column.is_null(nan_is_null=True))
    written = pc.utf8_lower(texts(column))
    return flags(pc.and_not(written.is_valid(), pc.is_in(written, pa.array(spelling.NO_NUMBER))))


def fold(names: Column) -> Column:
    """Return text in lower case and in one Unicode form, so that it compares equal despite those."""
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


def numbers(column: Column, mark: Mark = ".") -> tuple[Floats, Bools | None]:
    """Read each cell as a number, in any spelling that `spelling.read` knows.

    Args:
        column: The raw column.
        mark: The file's decimal mark.

    Returns:
        The values, with NaN where a cell is empty or is no number; and which cells are no number, or None
        if there are no such cells.
    """
    if pa.types.is_integer(column.type) and isinstance(column, pa.Array) and not column.null_count:
        return column.to_numpy().astype(float), None
    if not is_number(column.type):
        column = column.cast(pa.string())
    # Arrow's cast is fast, but it takes every point for a decimal mark.
    if mark == "." or is_number(column.type) or not pc.any(pc.match_substring(column, ".")).as_py():
        with suppress(pa.ArrowInvalid):
            return np.asarray(column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)), None
    return _spelled_numbers(column, mark)


def _spelled_numbers(column: Column, mark: Mark) -> tuple[Floats, Bools | None]:
    """Do the work of `numbers` for text that Arrow cannot cast, reading each distinct cell once."""
    cells = texts(column).dictionary_encode()
    codes = np.asarray(cells.indices.fill_null(-1))
    values, is_word = spelling.read(cells.dictionary, mark)
    # The code -1, of an empty cell, selects what is appended.
    values = np.append(values, np.nan)[codes]
    is_word = np.append(is_word, False)[codes]
    return values, is_word if is_word.any() else None


# Ids.


def ids(column: Column) -> Ids:
    """Read each cell as an id, with the code -1 for an empty one. Only distinct values are made text."""
    if dense := _dense_ids(column):
        return dense
    if pa.types.is_null(column.type) or pa.types.is_string_view(column.type):
        column = column.cast(pa.string())
    encoded = column if pa.types.is_dictionary(column.type) else column.dictionary_encode()
    names = one_spelling(texts(encoded.dictionary)).dictionary_encode()
    codes = encoded.indices.cast(pa.int32())
    if len(names.dictionary) < len(names):  # some values are empty, or are spellings of one id
        codes = names.indices.take(codes)
    if codes.null_count:
        codes = codes.fill_null(-1)
    return Ids(np.asarray(codes), Vocabulary(names.dictionary))


def _dense_ids(column: Column) -> Ids | None:
    """Code integers that fill a range by subtraction, which needs no hash table. Return None for others."""
    if len(column) < LEAST_DENSE_ROWS or column.null_count or not pa.types.is_signed_integer(column.type):
        return None
    values = column.to_numpy()
    low, high = int(values.min()), int(values.max())
    if high - low >= len(values):
        return None
    if low:
        values = np.subtract(values, low, dtype=np.int64)
    codes = values.astype(np.int32)
    if not occurring(codes, high - low + 1).all():
        return None
    return Ids(codes, _whole_numbers(low, high))


@lru_cache(maxsize=8)
def _whole_numbers(low: int, high: int) -> Vocabulary:
    """Return the ids from `low` to `high`. Batches get the same object, and so share its caches."""
    return Vocabulary(pa.array(low + np.arange(high - low + 1)).cast(pa.string()))


# Lists and sets.


def looks_like_list(texts: Column) -> Column:
    """Say, as Arrow Booleans, which cells are a list in brackets, such as `["a", "b"]` or `[1 2]`."""
    return pc.match_substring_regex(
        texts, r"""^\[\s*((["'].*["']|[-+\d.e]+(\s*[,\s]\s*[-+\d.e]+)*)\s*)?\]$"""
    )


def lists(column: Column) -> Column:
    """Return each cell as an Arrow list, in its own order. Text such as `a|b|c` or `[1, 2]` is split."""
    return column if is_list(column.type) else _split(texts(column))


def _split(written: Column) -> Column:
    """Split text such as `a|b|c`, `["a", "b"]` or `[1, 2]` into lists. Empty text gives null."""
    is_bracketed = looks_like_list(written)
    if pc.any(is_bracketed).as_py():
        written = pc.if_else(is_bracketed, _brackets_as_bars(written), written)
    return pc.split_pattern(pc.if_else(pc.equal(written, ""), None, written), "|")


def _brackets_as_bars(written: Column) -> Column:
    """Rewrite `["a", "b"]` as `a|b`, and `[1, 2]` as `1|2`."""
    inner = pc.replace_substring_regex(written, r"""^\[\s*["']?|["']?\s*\]$""", "")
    if_quoted = pc.replace_substring_regex(inner, r"""["']\s*[,\s]\s*["']""", "|")
    if_bare = pc.replace_substring_regex(inner, r"\s*[,\s]\s*", "|")
    return pc.if_else(pc.match_substring_regex(written, """["']"""), if_quoted, if_bare)


def sizes_of(lists: Column) -> Ints:
    """Return the length of each list in an Arrow column, with 0 for null."""
    return np.asarray(pc.list_value_length(lists).fill_null(0))


def positions(sizes: Ints) -> Ints:
    """Return each member's position in its list, from 0, for lists of these sizes laid end to end."""
    return np.asarray(np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes))


def sets(column: Column) -> Sets:
    """Read each cell as a set of ids. An empty cell is the empty set."""
    if is_list(column.type):
        return _lists_as_sets(column)
    cells = ids(column)
    written = pa.concat_arrays([cells.vocabulary.names, pa.array([""])])  # the code -1 finds the empty set
    return _lists_as_sets(_split(written))[cells.codes]


def _lists_as_sets(lists: Column) -> Sets:
    """Turn Arrow lists into sets of ids, without repeated or empty members."""
    members = ids(lists.flatten())
    owners = np.repeat(np.arange(len(lists)), sizes_of(lists))
    return Sets.from_pairs(len(lists), owners, members.codes, members.vocabulary)


# Named features, as columns of the type `SPARSE`.


def pairs(sizes: Ints, names: Column, values: Floats) -> Column:
    """Build named features from the number in each row, and all the names and values end to end."""
    members = pa.StructArray.from_arrays(
        [texts(names), pa.array(values, pa.float64())], fields=list(SPARSE.value_type)
    )
    return pa.ListArray.from_arrays(np.append(0, np.cumsum(sizes)).astype(np.int32), members)


def _as_sparse(column: Column) -> Column:
    """Convert a map, or a list of pairs of a name and a value, to the type `SPARSE`."""
    if pa.types.is_map(column.type):
        column = column.cast(pa.list_(pa.struct([column.type.key_field, column.type.item_field])))
    if column.type == SPARSE:
        return column
    names, values, *_ = column.flatten().flatten()
    return pairs(sizes_of(column), names, numbers(values)[0])


def sparse(column: Column) -> Column:
    """Read each cell as named features. In a list of words or ids, each member has the value 1."""
    if has_names(column.type):
        return _as_sparse(column)
    listed = lists(column)
    members = listed.flatten()
    return pairs(sizes_of(listed), members, np.ones(len(members)))


def words(column: Column) -> Column:
    """Read free text as named features: each distinct word, in lower case, with the value 1."""
    if is_list(column.type):
        return sparse(column)
    cells = ids(column)
    written = pa.concat_arrays([fold(cells.vocabulary.names), pa.array([""])])
    bags = _lists_as_sets(pc.split_pattern_regex(written, r"[^\pL\pN\pM]+"))[cells.codes]
    return pairs(bags.sizes, bags.vocabulary.names.take(bags.codes), np.ones(len(bags.codes)))


def vector(column: Column) -> tuple[Column, Bools]:
    """Read lists of numbers as features that are named by position. Pairs keep their own names.

    Returns:
        The named features, and which rows have a member that is no number.
    """
    has_word = np.zeros(len(column), bool)
    if has_names(column.type):
        return _as_sparse(column), has_word
    listed = lists(column)
    sizes = sizes_of(listed)
    values, is_word = numbers(listed.flatten())
    if is_word is not None:
        owners = np.repeat(np.arange(len(column)), sizes)
        has_word[owners[is_word]] = True
    return pairs(sizes, pa.array(positions(sizes)), values), has_word
