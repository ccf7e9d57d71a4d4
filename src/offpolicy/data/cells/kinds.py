"""Whether a feature column holds numbers, categories, dates, text or lists, decided over all of its cells."""

import re
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offpolicy.data.arrays import Bools, Column, Floats
from offpolicy.data.cells import parse, spelling, times
from offpolicy.data.cells.inspector import UNCLEAR_ZONE, Inspector
from offpolicy.data.cells.parse import Kind

TIME_NAME = re.compile(
    r"(?i:(^|[\W_])(time|timestamp|datetime|date|day|dt|ts|at|epoch|ms|unix)($|[\W_]))|[a-z](At|Time|Date)"
)
"""Under such a name, a number that can be a recent time is taken for one."""
MANY_VALUES, FEW_WORDS = 20, 5
"""Numbers or dates with this many values are measurements, beside at most this many different words."""
FEW_PHRASES, LONG_PHRASE, FRESH_SHARE = 50, 3, 0.1
"""Text has more different phrases than this, and they are this long or this share of its cells is new."""


@dataclass(frozen=True)
class YesNoSpelling:
    """How a column of yes and no spells them."""

    yes: tuple[str, ...] = ()
    no: tuple[str, ...] = ()

    @staticmethod
    def of(raw: Column, values: Floats) -> "YesNoSpelling":
        """Nothing for any other column."""
        if pa.types.is_boolean(raw.type):
            return YesNoSpelling(("true",), ("false",))
        if not parse.is_text(raw.type) or not all(
            map(str.isalpha, raw.filter(~np.isnan(values))[:1].to_pylist())
        ):
            return YesNoSpelling()
        yes, no = (tuple(parse.texts(raw.filter(values == side)).unique().to_pylist()) for side in (1, 0))
        return YesNoSpelling(yes, no)

    def __add__(self, other: "YesNoSpelling") -> "YesNoSpelling":
        return YesNoSpelling(
            tuple(dict.fromkeys(self.yes + other.yes)), tuple(dict.fromkeys(self.no + other.no))
        )

    @property
    def is_boolean(self) -> bool:
        return all(word.lower() == "true" for word in self.yes)


@dataclass(frozen=True)
class Profile:
    """Counts of cells."""

    numbers: int = 0
    words: int = 0
    declared: Kind | None = None
    """Set where the type, or a spelling such as 007, settles it."""
    first_word: tuple[str, int, str] | None = None
    """The source's name, the place and the text, to point at a stray word among numbers or dates."""
    vectors: int = 0
    bags: int = 0
    """Lists whose members seem to be measurements, and those where they seem to be words or ids."""
    dates: int = 0
    epochs: int = 0
    """The numbers that can be times."""
    order: times.Order = field(default_factory=times.Order)
    phrases: int = 0
    """The words that seem to be free text."""
    truth: YesNoSpelling = YesNoSpelling()
    is_varied: bool = False
    """Whether its numbers or dates have so many values that a category of them would teach nothing."""
    different_words: int = 0
    """The most that one batch had."""
    currencies: frozenset[str] = frozenset()
    case_twins: tuple[str, ...] = ()
    """Two of its words that differ only in letter case."""

    def __add__(self, other: "Profile") -> "Profile":
        return Profile(
            self.numbers + other.numbers,
            self.words + other.words,
            self.declared or other.declared,
            self.first_word or other.first_word,
            self.vectors + other.vectors,
            self.bags + other.bags,
            self.dates + other.dates,
            self.epochs + other.epochs,
            self.order + other.order,
            self.phrases + other.phrases,
            self.truth + other.truth,
            self.is_varied or other.is_varied,
            max(self.different_words, other.different_words),
            self.currencies | other.currencies,
            self.case_twins or other.case_twins,
        )

    @property
    def kind(self) -> Kind:
        if self.vectors or self.bags:
            return "vector" if self.vectors > self.bags else "sparse"
        if 2 * self.phrases > self.words + self.numbers:
            return "text"
        if self.declared or self.words or self.order.doubt:
            return self.declared or "category"
        if self.epochs < self.numbers:
            return "category" if self.dates else "number"
        return self.order.kind if self.dates or self.epochs else "number"

    @property
    def nearly(self) -> str | None:
        """What it would hold, but for a few stray words."""
        if self.kind != "category" or self.declared or not self.words:
            return None
        return "dates" if self.words <= self.dates else "numbers" if self.words <= self.numbers else None

    @property
    def meant_kind(self) -> Kind:
        """The kind of its cells that are not words."""
        return self.order.kind if self.nearly == "dates" else "number"

    @property
    def is_spoiled(self) -> bool:
        """Whether it holds measurements, which a few stray words would turn into a useless category."""
        are_few = self.different_words <= FEW_WORDS or 50 * self.words <= self.numbers + self.dates
        return self.nearly is not None and self.is_varied and are_few


def holds_vectors(column: Column) -> bool:
    """Whether lists hold measurements by position, rather than words or ids, however the numbers are spelled.

    Whole numbers are ids if the lists vary in length, or if many different ones move between the positions
    and none comes twice in a list.
    """
    members = parse.lists(column) if not parse.has_names(column.type) else parse.sparse(column)
    sizes, flat = parse.sizes_of(members), members.flatten()
    if parse.has_names(column.type):
        by_position = np.array_equal(parse.numbers(flat.field("name"))[0], parse.positions(sizes))
        return by_position and bool((parse.numbers(flat.field("value"))[0] != 1).any())
    values, words = parse.numbers(flat)
    if words is not None or not len(values):
        return False
    if ((values < 0) | (values % 1 > 0)).any():
        return True
    if (length := sizes.max()) == 1 or (sizes[sizes > 0] < length).any():
        return False
    table = values.reshape(-1, length)
    moves = np.isin(table[:, 0], table[:, 1:]).any()
    return not (moves and len(np.unique(table)) > 2 * length and np.diff(np.sort(table)).all())


def _holds_lists(raw: Column) -> bool:
    if parse.is_list(raw.type) or not parse.is_text(raw.type):
        return parse.is_list(raw.type)
    first = parse.texts(raw.drop_null()[:1])
    return bool(
        pc.all(parse.looks_like_list(first)).as_py()
        and pc.all(parse.looks_like_list(parse.texts(raw))).as_py()
    )


def _holds_phrases(raw: Column) -> bool:
    cells = parse.ids(raw)
    names, filled = cells.vocabulary.names, cells.codes[cells.codes >= 0]
    names = names.take(np.unique(filled))
    if len(names) <= FEW_PHRASES:
        return False
    lengths = np.asarray(pc.count_substring_regex(names[:1000], r"[^\s|]+"))
    fresh = (np.bincount(filled) == 1).sum() >= FRESH_SHARE * len(filled)
    return bool(np.median(lengths) >= 2 and (fresh or lengths.mean() >= LONG_PHRASE))


def profile(inspector: Inspector, column: str, declared: Kind | None = None) -> Profile:
    """Count the kinds of cell in one batch of a column. If its kind is `declared`, only check the cells."""
    raw = inspector.raw(column)
    if declared:
        inspector.feature(column, declared)
        return Profile(declared=declared)
    inspector.reject_failed_formulas(column)
    if _holds_lists(raw):
        is_vector = inspector.read(holds_vectors, column)
        filled = int(
            np.count_nonzero(parse.sizes_of(inspector.feature(column, "vector" if is_vector else "sparse")))
        )
        return Profile(vectors=filled) if is_vector else Profile(bags=filled, declared="sparse")
    if pa.types.is_dictionary(raw.type) and parse.is_number(raw.type.value_type):
        return Profile(declared="category")
    counted = ~(inspector.excused | inspector.bad)
    if times.is_date(raw.type):
        return Profile(dates=int(np.count_nonzero(parse.flags(raw.is_valid()) & counted)))
    if parse.is_text(raw.type) and times.is_written_out(raw.drop_null()[:64]):
        return _of_dates(inspector, column, counted)
    values, words = inspector.numbers_and_words(column)
    is_number = np.isfinite(values) & counted
    if words is not None and (words := words & counted).any():
        if found := _of_words(inspector, column, words, np.where(is_number, values, np.nan)):
            return found
        inspector.numbers(column)  # to say which cell reads two ways
    if _holds_codes(raw, values[is_number]):
        return Profile(declared="category")
    inspector.finite(values, column)
    return Profile(
        int(is_number.sum()),
        epochs=int(times.are_recent(values[is_number]).sum()) if TIME_NAME.search(column) else 0,
        truth=YesNoSpelling.of(raw, values),
        is_varied=_is_varied(values[is_number]),
        currencies=inspector.currencies(column),
    )


def _is_varied(values: Floats) -> bool:
    """Say whether there are many different values or, in a short table, hardly any that repeats."""
    first = values[:1000]
    different = len(np.unique(first))
    least = 1 if (first % 1).any() else 3
    return different >= MANY_VALUES or different > max(0.8 * len(first), least)


def _holds_codes(raw: Column, values: Floats) -> bool:
    """Such as 007."""
    if parse.is_number(raw.type) or not (values >= 1).any():
        return False
    return bool(pc.any(pc.match_substring_regex(raw.cast(pa.string()), r"^\s*0\d+\s*$")).as_py())


def _first(inspector: Inspector, column: str, strays: Bools) -> tuple[str, int, str] | None:
    if not strays.any():
        return None
    row = int(strays.argmax())
    return (
        inspector.source.name,
        int(inspector.batch.places[row]),
        str(inspector.raw(column)[row].as_py())[:40],
    )


def _of_words(inspector: Inspector, column: str, words: Bools, values: Floats) -> Profile | None:
    """None if all are numbers after all, though of a doubtful size."""
    raw = inspector.raw(column)
    written = raw.cast(pa.string())
    different_words = parse.texts(written.filter(words).unique())
    if spelling.reads_two_ways(different_words).all():
        return None
    currencies = spelling.currencies(different_words)
    if len(currencies) > 1 and spelling.are_amounts(different_words).mean() > 0.9:
        is_varied = len(different_words) >= MANY_VALUES
        return Profile(words=int(words.sum()), is_varied=is_varied, currencies=currencies)
    is_number = ~np.isnan(values)
    digits = written.filter(is_number)
    digits = digits.filter(pc.match_substring_regex(digits, r"\d"))
    is_code = bool(pc.any(pc.match_substring_regex(digits, r"^\s*0\d+\s*$")).as_py())
    return Profile(
        len(digits),
        int(words.sum()),
        "category" if is_code else None,
        _first(inspector, column, words),
        phrases=int(words.sum()) if _holds_phrases(raw) else 0,
        is_varied=_is_varied(values[is_number]),
        different_words=len(different_words),
        case_twins=tuple(parse.case_twins(different_words[:2000].unique())[:2].to_pylist()),
    )


def _of_dates(inspector: Inspector, column: str, counted: Bools) -> Profile:
    raw = inspector.raw(column)
    order = times.Order.of(raw.filter(counted))
    # While the order is in doubt, either one shows which cells are dates.
    moments = times.moments(raw, "month-first date" if order.kind == "date" else order.kind)
    read = np.isfinite(moments)
    if not read.all():
        inspector.reject(times.has_unclear_zone(raw), column, UNCLEAR_ZONE)
    strays = counted & ~read & parse.filled(raw) & ~inspector.bad
    return Profile(
        words=int(strays.sum()),
        first_word=_first(inspector, column, strays),
        dates=int((counted & read).sum()),
        order=order,
        phrases=int(strays.sum()) if 2 * strays.sum() > counted.sum() and _holds_phrases(raw) else 0,
        is_varied=_is_varied(moments[counted & read]),
        different_words=len(raw.filter(strays).unique()),
    )
