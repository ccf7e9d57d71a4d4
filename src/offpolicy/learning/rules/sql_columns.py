"""Find how a log stores the columns that a tree tests. SQL sees the raw cells, and a policy their meaning."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from offpolicy.data.arrays import Column
from offpolicy.data.cells import parse
from offpolicy.data.cells.formulas import matches
from offpolicy.data.ids import Vocabulary
from offpolicy.data.sources.base import Source
from offpolicy.logs.loading.contexts import decoded
from offpolicy.policies.rules import Condition

PLAIN_NUMBER = r"^ *[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)? *$"
"""The pattern of a number as any database reads it, with no separators, units or decimal comma."""
MOST_ODD_NUMBERS = 100
"""The most examples that are kept of one column's numbers that are not plain."""


@dataclass
class Spelling:
    """How one column is stored in a log, as gathered from all its cells.

    Attributes:
        name: The column's name, as the log spells it.
        is_text: Whether its cells are text.
        is_from_text_file: Whether it has no type of its own, so that a database will guess one when it loads
            the file.
        is_boolean: Whether its type is boolean.
        is_single_precision: Whether its type is a 32-bit float.
        has_words: Whether some cell is text that no database would take for a number.
        has_plain_numbers: Whether some cell is a plain number other than 0 and 1.
        empties: The cells besides NULL that mean "missing".
        categories: The raw cells that stand for a category which the tree lists, each with that category.
        odd_numbers: Some cells such as "yes" or "$4,500", each with the number that it means.
    """

    name: str
    is_text: bool = False
    is_from_text_file: bool = False
    is_boolean: bool = False
    is_single_precision: bool = False
    has_words: bool = False
    has_plain_numbers: bool = False
    empties: set[str] = field(default_factory=set)
    categories: dict[Any, str] = field(default_factory=dict)
    odd_numbers: dict[str, float] = field(default_factory=dict)

    @property
    def is_yes_or_no(self) -> bool:
        """Whether the column holds words for true and false."""
        are_words = all(cell.strip().isalpha() for cell in self.odd_numbers)
        return bool(self.odd_numbers) and are_words and not self.has_plain_numbers

    @property
    def has_odd_numbers(self) -> bool:
        """Whether the column holds numbers that SQL cannot read."""
        return bool(self.odd_numbers) and not self.is_yes_or_no

    def note_type(self, cells: Column, source: Source) -> None:
        """Record what the type of some distinct cells says about the column."""
        self.is_boolean |= pa.types.is_boolean(cells.type)
        self.is_single_precision |= cells.type == pa.float32()
        if parse.is_text(cells.type):
            self.is_text = True
            self.is_from_text_file |= source.is_text
            self.has_words |= not matches(cells, PLAIN_NUMBER).all()
        elif pa.types.is_floating(cells.type) and np.isnan(cells.to_numpy()).any():
            self.empties.add("NaN")

    def note_categories(self, cells: Column, listed: Vocabulary) -> None:
        """Record which of a category's distinct cells are empty, and which mean a `listed` value."""
        texts = parse.texts(cells)
        codes = listed.find(texts)
        for cell, code in zip(cells.filter(codes >= 0).to_pylist(), codes[codes >= 0], strict=True):
            self.categories[cell] = listed[code]
        if parse.is_text(cells.type):
            self.empties.update(cells.filter(texts.is_null()).to_pylist())

    def note_numbers(self, cells: Column, source: Source) -> None:
        """Record which distinct text cells of a numeric feature are plain numbers, odd ones, or empty."""
        values = parse.numbers(cells, source.decimal_mark)[0]
        is_plain = matches(cells, PLAIN_NUMBER)
        # With a decimal comma, "1.500" looks plain but means 1500.
        is_plain[is_plain] = parse.numbers(cells.filter(is_plain))[0] == values[is_plain]
        self.has_plain_numbers |= bool((is_plain & (values != 0) & (values != 1)).any())
        for cell, value in zip(cells.filter(~is_plain).to_pylist(), values[~is_plain], strict=True):
            if math.isnan(value):
                self.empties.add(cell)
            elif len(self.odd_numbers) < MOST_ODD_NUMBERS:
                self.odd_numbers[cell] = value


def _spelling_of(sources: Sequence[Source], column: str, tests: Sequence[Condition]) -> Spelling:
    """Read every cell of one column, on which the tree has these tests."""
    is_category = tests[0].threshold is None
    listed = Vocabulary(list(dict.fromkeys(chain.from_iterable(test.values for test in tests))))
    spelling = Spelling(sources[0].find(column) or column)
    for source in sources:
        for batch in source.cells(column):
            if batch.null_count == len(batch):
                continue
            cells = decoded(batch).drop_null().unique()
            spelling.note_type(cells, source)
            if is_category:
                spelling.note_categories(cells, listed)
            elif parse.is_text(cells.type):
                spelling.note_numbers(cells, source)
    return spelling


def spellings_of(sources: Sequence[Source], tests: Sequence[Condition]) -> dict[str, Spelling]:
    """Read every cell of the tested columns, and return how each column is stored."""
    tests_by_column: dict[str, list[Condition]] = {}
    for test in tests:
        tests_by_column.setdefault(test.column, []).append(test)
    return {
        column: _spelling_of(sources, column, column_tests)
        for column, column_tests in tests_by_column.items()
    }
