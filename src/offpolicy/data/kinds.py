"""Whether a feature column holds numbers or categories, decided over all of its cells."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offpolicy.data import cells
from offpolicy.data.inspector import Inspector
from offpolicy.data.rows import Kind


@dataclass(frozen=True)
class Profile:
    numbers: int = 0
    words: int = 0
    declared: Kind | None = None
    """Set where the type, or a spelling such as 007, settles it."""
    first_word: tuple[str, int, str] | None = None
    """The source's name, the place and the text, to point at a stray word among numbers."""

    def __add__(self, other: "Profile") -> "Profile":
        return Profile(
            self.numbers + other.numbers,
            self.words + other.words,
            self.declared or other.declared,
            self.first_word or other.first_word,
        )

    @property
    def kind(self) -> Kind:
        return self.declared or ("category" if self.words else "number")

    @property
    def nearly_numbers(self) -> bool:
        return self.declared is None and 0 < self.words <= self.numbers


def profile(inspector: Inspector, column: str) -> Profile:
    raw = inspector.raw(column)
    if cells.is_list(raw.type):
        inspector.feature(column, "sparse")
        return Profile(declared="sparse")
    if pa.types.is_dictionary(raw.type) and cells.is_number(raw.type.value_type):
        return Profile(declared="category")
    values, words = inspector.read(lambda c: cells.numbers(c, inspector.source.decimal_comma), column)
    counted = ~(inspector.excused | inspector.bad)
    numbers = int(np.count_nonzero(np.isfinite(values) & counted))
    may_be_codes = numbers and not cells.is_number(raw.type) and (values >= 1).any()
    if may_be_codes and pc.any(pc.match_substring_regex(raw.cast(pa.string()), r"^\s*0\d+\s*$")).as_py():
        return Profile(declared="category")
    if words is None or not (words := words & counted).any():
        inspector.finite(values, column)
        return Profile(numbers)
    row = int(words.argmax())
    first = (inspector.source.name, int(inspector.batch.places[row]), str(raw[row].as_py())[:40])
    return Profile(numbers, int(words.sum()), first_word=first)
