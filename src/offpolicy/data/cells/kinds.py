"""The kinds that a feature can have, and the test that tells the two kinds of list apart."""

from collections.abc import Mapping
from typing import Literal, get_args

import numpy as np

from offpolicy.data.arrays import Column, Floats, Ints
from offpolicy.data.cells import parse

DateKind = Literal["date", "day-first date", "month-first date"]
"""The way in which 01/02/2024 is read. With a plain "date", the cells must settle the order themselves."""
Kind = Literal["number", "category", "text", "sparse", "vector", "per-action", DateKind]
"""The kind of a feature column.

"text" is free text, whose words are features. "sparse" is a list of words, of ids, or of pairs of a name and
a value. "vector" is a list of numbers by position. "per-action" is one number for each action.
"""
Kinds = Mapping[str, Kind]
"""The kind of each feature, by the name of its column."""
DATES: tuple[DateKind, ...] = get_args(DateKind)
"""The kinds that are dates."""
LISTS = ("sparse", "vector")
"""The kinds that a column of lists can be guessed to have."""


def holds_vectors(column: Column) -> bool:
    """Say whether a column's lists hold measurements by position, and not words or ids.

    The answer does not depend on whether the numbers are typed or are spelled as text.
    """
    if parse.has_names(column.type):
        return _is_named_by_position(parse.sparse(column))
    listed = parse.lists(column)
    values, is_word = parse.numbers(listed.flatten())
    if is_word is not None or not len(values):
        return False
    if ((values < 0) | (values % 1 > 0)).any():
        return True
    return not _are_lists_of_ids(values, parse.sizes_of(listed))


def _is_named_by_position(features: Column) -> bool:
    """Say whether named features are called 0, 1, 2 and so on in every row, and are not all 1."""
    pairs = features.flatten()
    names = parse.numbers(pairs.field("name"))[0]
    if not np.array_equal(names, parse.positions(parse.sizes_of(features))):
        return False
    return bool((parse.numbers(pairs.field("value"))[0] != 1).any())


def _are_lists_of_ids(values: Floats, sizes: Ints) -> bool:
    """Say whether whole numbers, given end to end with the size of each list, are ids.

    They are if the lists have one member or vary in length. They also are if many different numbers move
    between the positions, and none comes twice in a list.
    """
    length = sizes.max()
    if length == 1 or (sizes[sizes > 0] < length).any():
        return True
    table = values.reshape(-1, length)
    if not np.isin(table[:, 0], table[:, 1:]).any():
        return False
    return bool(len(np.unique(table)) > 2 * length and np.diff(np.sort(table)).all())
