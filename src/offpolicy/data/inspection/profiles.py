"""Guess whether a feature column holds numbers, categories, dates, text or lists.

`profile` counts the kinds of cell in one batch. The profiles of all batches are added up, and
`Profile.kind` decides, so that the guess rests on every cell.
"""

import re
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offpolicy.data.arrays import Bools, Column, Floats
from offpolicy.data.cells import parse, spelling, times
from offpolicy.data.cells.kinds import Kind, holds_vectors
from offpolicy.data.inspection.inspector import UNCLEAR_ZONE, Inspector

TIME_NAME = re.compile(
    r"(?i:(^|[\W_])(time|timestamp|datetime|date|day|dt|ts|at|epoch|ms|unix)($|[\W_]))|[a-z](At|Time|Date)"
)
"""The name of a column in which a number that can be a recent time is taken for one."""
MANY_VALUES = 20
"""The number of different values from which numbers or dates are taken for measurements."""
FEW_WORDS = 5
"""The most different words among measurements that are taken for strays, however often they occur."""
FEW_PHRASES = 50
"""The most different phrases that are always a category, and never free text."""
LONG_PHRASE = 3
"""The mean number of words from which phrases are free text."""
FRESH_SHARE = 0.1
"""The share of cells that occur only once, from which shorter phrases are free text too."""
LEADING_ZERO = r"^\s*0\d+\s*$"
"""A cell such as 007, which is a code and not a quantity."""


@dataclass(frozen=True)
class YesNoSpelling:
    """The words with which a column spells yes and no. Both are empty for any other column."""

    yes: tuple[str, ...] = ()
    """The words that were read as 1."""
    no: tuple[str, ...] = ()
    """The words that were read as 0."""

    @staticmethod
    def of(raw: Column, values: Floats) -> "YesNoSpelling":
        """Find the spellings in a raw column, given the numbers as which its cells were read."""
        if pa.types.is_boolean(raw.type):
            return YesNoSpelling(("true",), ("false",))
        if not parse.is_text(raw.type):
            return YesNoSpelling()
        first_read = raw.filter(~np.isnan(values))[:1].to_pylist()
        if first_read and not first_read[0].isalpha():
            return YesNoSpelling()

        def spellings_of(value: int) -> tuple[str, ...]:
            return tuple(parse.texts(raw.filter(values == value)).unique().to_pylist())

        return YesNoSpelling(yes=spellings_of(1), no=spellings_of(0))

    def __add__(self, other: "YesNoSpelling") -> "YesNoSpelling":
        return YesNoSpelling(
            yes=tuple(dict.fromkeys(self.yes + other.yes)), no=tuple(dict.fromkeys(self.no + other.no))
        )


@dataclass(frozen=True)
class Profile:
    """Counts of the kinds of cell in a column. Those of several batches are merged with `+`."""

    numbers: int = 0
    """The number of cells that are numbers."""
    words: int = 0
    """The number of filled cells that are neither numbers nor dates."""
    declared: Kind | None = None
    """The kind, if the caller, the column's type, or a spelling such as 007 settles it."""
    first_word: tuple[str, int, str] | None = None
    """The source's name, the place and the text of the first word, to point at one among numbers or dates."""
    vectors: int = 0
    """The number of lists whose members seem to be measurements."""
    bags: int = 0
    """The number of lists whose members seem to be words or ids."""
    dates: int = 0
    """The number of cells that are dates, by their type or their spelling."""
    epochs: int = 0
    """The number of numbers that can be recent times, in a column that is named like a time."""
    order: times.Order = field(default_factory=times.Order)
    """The order of day and month that the dates show."""
    phrases: int = 0
    """The number of `words` that seem to be free text."""
    truth: YesNoSpelling = YesNoSpelling()
    """The spellings of yes and no, if the column holds those."""
    is_varied: bool = False
    """Whether its numbers or dates have so many values that a category of them would teach nothing."""
    different_words: int = 0
    """The largest number of different words in one batch."""
    currencies: frozenset[str] = frozenset()
    """The currencies in which its amounts are written."""
    case_twins: tuple[str, ...] = ()
    """Two of its words that differ only in letter case, if there are such."""

    def __add__(self, other: "Profile") -> "Profile":
        return Profile(
            numbers=self.numbers + other.numbers,
            words=self.words + other.words,
            declared=self.declared or other.declared,
            first_word=self.first_word or other.first_word,
            vectors=self.vectors + other.vectors,
            bags=self.bags + other.bags,
            dates=self.dates + other.dates,
            epochs=self.epochs + other.epochs,
            order=self.order + other.order,
            phrases=self.phrases + other.phrases,
            truth=self.truth + other.truth,
            is_varied=self.is_varied or other.is_varied,
            different_words=max(self.different_words, other.different_words),
            currencies=self.currencies | other.currencies,
            case_twins=self.case_twins or other.case_twins,
        )

    @property
    def kind(self) -> Kind:
        """The kind of feature as which the column is read. A single word makes numbers a category."""
        if self.vectors or self.bags:
            return "vector" if self.vectors > self.bags else "sparse"
        if 2 * self.phrases > self.words + self.numbers:
            return "text"
        if self.declared:
            return self.declared
        if self.words or self.order.doubt:
            return "category"
        if self.epochs < self.numbers:  # some numbers can be no times
            return "category" if self.dates else "number"
        return self.order.kind if self.dates or self.epochs else "number"

    @property
    def nearly(self) -> str | None:
        """The word "dates" or "numbers", if a category mostly holds those. None for any other column."""
        if self.kind != "category" or self.declared or not self.words:
            return None
        if self.words <= self.dates:
            return "dates"
        if self.words <= self.numbers:
            return "numbers"
        return None

    @property
    def meant_kind(self) -> Kind:
        """The kind that the column would have without its stray words."""
        return self.order.kind if self.nearly == "dates" else "number"

    @property
    def is_spoiled(self) -> bool:
        """Whether it holds measurements, which a few stray words would turn into a useless category."""
        words_are_few = self.different_words <= FEW_WORDS or 50 * self.words <= self.numbers + self.dates
        return self.nearly is not None and self.is_varied and words_are_few


def _holds_lists(raw: Column) -> bool:
    """Say whether a column has a list type, or is text whose filled cells are all lists in brackets."""
    if parse.is_list(raw.type):
        return True
    if not parse.is_text(raw.type):
        return False
    first_cell = raw.drop_null()[:1]  # which rules out most columns at no cost
    return all(pc.all(parse.looks_like_list(parse.texts(cells))).as_py() for cells in (first_cell, raw))


def _holds_phrases(raw: Column) -> bool:
    """Say whether cells are free text: many different phrases, which are long or often occur only once."""
    cells = parse.ids(raw)
    codes = cells.codes[cells.codes >= 0]
    phrases = cells.vocabulary.names.take(np.unique(codes))
    if len(phrases) <= FEW_PHRASES:
        return False
    word_counts = np.asarray(pc.count_substring_regex(phrases[:1000], r"[^\s|]+"))
    are_fresh = (np.bincount(codes) == 1).sum() >= FRESH_SHARE * len(codes)
    return bool(np.median(word_counts) >= 2 and (are_fresh or word_counts.mean() >= LONG_PHRASE))


def profile(inspector: Inspector, column: str, declared: Kind | None = None) -> Profile:
    """Count the kinds of cell in one batch of a column. If its kind is `declared`, only check the cells."""
    raw = inspector.raw(column)
    if declared:
        inspector.feature(column, declared)
        return Profile(declared=declared)
    inspector.reject_failed_formulas(column)
    if _holds_lists(raw):
        return _profile_lists(inspector, column)
    if pa.types.is_dictionary(raw.type) and parse.is_number(raw.type.value_type):
        return Profile(declared="category")
    counted = ~(inspector.excused | inspector.bad)
    if times.is_date(raw.type):
        return Profile(dates=int(np.count_nonzero(parse.flags(raw.is_valid()) & counted)))
    if parse.is_text(raw.type) and times.is_written_out(raw.drop_null()[:64]):
        return _profile_dates(inspector, column, counted)
    return _profile_numbers(inspector, column, counted)


def _profile_lists(inspector: Inspector, column: str) -> Profile:
    """Profile a column of lists, as either vectors or bags of words or ids."""
    is_vector = inspector.read(holds_vectors, column)
    features = inspector.feature(column, "vector" if is_vector else "sparse")
    filled = int(np.count_nonzero(parse.sizes_of(features)))
    return Profile(vectors=filled) if is_vector else Profile(bags=filled, declared="sparse")


def _profile_numbers(inspector: Inspector, column: str, counted: Bools) -> Profile:
    """Profile the `counted` rows of a column of numbers, words or both."""
    raw = inspector.raw(column)
    values, is_word = inspector.numbers_and_words(column)
    is_number = np.isfinite(values) & counted
    if is_word is not None and (is_word & counted).any():
        with_words = _profile_words(inspector, column, is_word & counted, np.where(is_number, values, np.nan))
        if with_words is not None:
            return with_words
        inspector.numbers(column)  # to reject the cells that read two ways
    numbers = values[is_number]
    if _holds_codes(raw, numbers):
        return Profile(declared="category")
    inspector.reject_huge(values, column)
    return Profile(
        numbers=len(numbers),
        epochs=int(times.are_recent(numbers).sum()) if TIME_NAME.search(column) else 0,
        truth=YesNoSpelling.of(raw, values),
        is_varied=_is_varied(numbers),
        currencies=inspector.currencies(column),
    )


def _is_varied(values: Floats) -> bool:
    """Say whether there are many different values or, in a short table, hardly any that repeats."""
    first = values[:1000]
    different = len(np.unique(first))
    least = 1 if (first % 1).any() else 3
    return different >= MANY_VALUES or different > max(0.8 * len(first), least)


def _holds_codes(raw: Column, values: Floats) -> bool:
    """Say whether text that reads as these numbers has a leading zero, as in 007, which marks codes."""
    if parse.is_number(raw.type) or not (values >= 1).any():
        return False
    return _has_leading_zero(raw.cast(pa.string()))


def _has_leading_zero(texts: Column) -> bool:
    """Say whether some cell is written like 007."""
    return bool(pc.any(pc.match_substring_regex(texts, LEADING_ZERO)).as_py())


def _first_word(inspector: Inspector, column: str, is_word: Bools) -> tuple[str, int, str] | None:
    """Return the source's name, the place and the text of the first word, or None if there is none."""
    if not is_word.any():
        return None
    row = int(is_word.argmax())
    text = str(inspector.raw(column)[row].as_py())[:40]
    return inspector.source.name, int(inspector.batch.places[row]), text


def _profile_words(inspector: Inspector, column: str, is_word: Bools, values: Floats) -> Profile | None:
    """Profile a column that has words, given its values, which are NaN except for the counted numbers.

    Return None if the words are all numbers like 1.234, whose decimal mark is in doubt.
    """
    raw = inspector.raw(column)
    written = raw.cast(pa.string())
    word_count = int(is_word.sum())
    different_words = parse.texts(written.filter(is_word).unique())
    if spelling.reads_two_ways(different_words).all():
        return None
    currencies = spelling.currencies(different_words)
    if len(currencies) > 1 and spelling.are_amounts(different_words).mean() > 0.9:
        is_varied = len(different_words) >= MANY_VALUES
        return Profile(words=word_count, is_varied=is_varied, currencies=currencies)
    is_number = ~np.isnan(values)
    numerals = written.filter(is_number)
    numerals = numerals.filter(pc.match_substring_regex(numerals, r"\d"))  # not yes or no
    twins = parse.case_twins(different_words[:2000].unique())
    return Profile(
        numbers=len(numerals),
        words=word_count,
        declared="category" if _has_leading_zero(numerals) else None,
        first_word=_first_word(inspector, column, is_word),
        phrases=word_count if _holds_phrases(raw) else 0,
        is_varied=_is_varied(values[is_number]),
        different_words=len(different_words),
        case_twins=tuple(twins[:2].to_pylist()),
    )


def _profile_dates(inspector: Inspector, column: str, counted: Bools) -> Profile:
    """Profile the `counted` rows of a column in which some cells are written-out dates."""
    raw = inspector.raw(column)
    order = times.Order.of(raw.filter(counted))
    # While the order is in doubt, either one shows which cells are dates.
    moments = times.moments(raw, "month-first date" if order.kind == "date" else order.kind)
    is_date = np.isfinite(moments)
    if not is_date.all():
        inspector.reject(times.has_unclear_zone(raw), column, UNCLEAR_ZONE)
    is_word = counted & ~is_date & parse.filled(raw) & ~inspector.bad
    word_count = int(is_word.sum())
    is_free_text = 2 * word_count > counted.sum() and _holds_phrases(raw)
    return Profile(
        words=word_count,
        first_word=_first_word(inspector, column, is_word),
        dates=int((counted & is_date).sum()),
        order=order,
        phrases=word_count if is_free_text else 0,
        is_varied=_is_varied(moments[counted & is_date]),
        different_words=len(raw.filter(is_word).unique()),
    )
