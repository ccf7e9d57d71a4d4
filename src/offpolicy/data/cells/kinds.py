"""Whether a feature column holds numbers, categories, words or vectors, decided over all of its cells."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offpolicy.data.arrays import Column
from offpolicy.data.cells import parse
from offpolicy.data.cells.inspector import Inspector
from offpolicy.data.cells.parse import Kind


@dataclass(frozen=True)
class Profile:
    numbers: int = 0
    words: int = 0
    declared: Kind | None = None
    """Set where the type, or a spelling such as 007, settles it."""
    first_word: tuple[str, int, str] | None = None
    """The source's name, the place and the text, to point at a stray word among numbers."""
    vectors: int = 0
    bags: int = 0
    """Rows of lists whose members seem to be measurements, and those where they seem to be words or ids."""

    def __add__(self, other: "Profile") -> "Profile":
        return Profile(
            self.numbers + other.numbers,
            self.words + other.words,
            self.declared or other.declared,
            self.first_word or other.first_word,
            self.vectors + other.vectors,
            self.bags + other.bags,
        )

    @property
    def kind(self) -> Kind:
        if self.vectors or self.bags:
            return "vector" if self.vectors > self.bags else "sparse"
        return self.declared or ("category" if self.words else "number")

    @property
    def nearly_numbers(self) -> bool:
        return self.declared is None and 0 < self.words <= self.numbers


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


def profile(inspector: Inspector, column: str) -> Profile:
    raw = inspector.raw(column)
    if _holds_lists(raw):
        is_vector = inspector.read(holds_vectors, column)
        filled = int(
            np.count_nonzero(parse.sizes_of(inspector.feature(column, "vector" if is_vector else "sparse")))
        )
        return Profile(vectors=filled) if is_vector else Profile(bags=filled, declared="sparse")
    if pa.types.is_dictionary(raw.type) and parse.is_number(raw.type.value_type):
        return Profile(declared="category")
    values, words = inspector.read(lambda c: parse.numbers(c, inspector.source.decimal_comma), column)
    counted = ~(inspector.excused | inspector.bad)
    numbers = int(np.count_nonzero(np.isfinite(values) & counted))
    may_be_codes = numbers and not parse.is_number(raw.type) and (values >= 1).any()
    if may_be_codes and pc.any(pc.match_substring_regex(raw.cast(pa.string()), r"^\s*0\d+\s*$")).as_py():
        return Profile(declared="category")
    if words is None or not (words := words & counted).any():
        inspector.finite(values, column)
        return Profile(numbers)
    row = int(words.argmax())
    first = (inspector.source.name, int(inspector.batch.places[row]), str(raw[row].as_py())[:40])
    return Profile(numbers, int(words.sum()), first_word=first)
