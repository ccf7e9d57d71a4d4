"""Ids are text at the edge and dense integers inside.

An id keeps the user's spelling. `7` and `7.0` are one id, and so are two texts that differ
only in their Unicode form, or in characters that nobody can see.
"""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offpolicy.data.arrays import Bools, Column, Hashes, Index, Ints, distinct, occurring, run_totals

WHOLE_DECIMAL = re.compile(r"(-?(?:0|[1-9][0-9]*))\.0+")
PLAIN_FORMS = {
    **str.maketrans("\u00a0\u2007\u202f\u3000", "    ", "\u00ad\u200b\u200e\u200f\u2060\ufeff"),
    **{code + 0xFEE0: code for code in range(ord("!"), ord("~") + 1)},
}
"""Turns no-break spaces and full-width letters into plain ones, and drops characters that take no room."""


def _canonical(name: str) -> str:
    if not name.isascii():
        name = name.translate(PLAIN_FORMS).strip() or name
    whole = WHOLE_DECIMAL.fullmatch(name)
    return whole[1] if whole else unicodedata.normalize("NFC", name)


def canonical(names: Column) -> Column:
    """The one spelling that all of an id's spellings share. The same array, if it has no other."""
    suspect = pc.or_(pc.invert(pc.string_is_ascii(names)), pc.match_substring(names, ".0")).fill_null(False)
    if not pc.any(suspect).as_py():
        return names
    written = names.filter(suspect).dictionary_encode()
    plain = pa.array(map(_canonical, written.dictionary.to_pylist()), pa.string())
    if plain.equals(written.dictionary):
        return names
    return pc.replace_with_mask(names, suspect, plain.take(written.indices))


def one_spelling(names: Column) -> Column:
    """Distinct names, of which those that are one id get its canonical spelling."""
    if (plain := canonical(names)) is names:
        return names
    codes = np.asarray(plain.dictionary_encode(null_encoding="encode").indices)
    return pc.if_else(np.bincount(codes)[codes] > 1, plain, names)


class Vocabulary:
    """Distinct ids in a fixed order; an id's code is its position."""

    def __init__(self, names: Column | Sequence[str]) -> None:
        self.names: Column = names if isinstance(names, pa.Array) else pa.array(names, pa.string())
        self._translated: tuple[Column, Ints] | None = None

    @classmethod
    def union(cls, parts: Iterable["Vocabulary"]) -> Self:
        """Sorted, so that codes do not depend on the order of rows or files."""
        names = pc.unique(pa.chunked_array([part.names for part in parts], pa.string()))
        merged = one_spelling(names)
        return cls((names if merged is names else pc.unique(merged)).sort())

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, code: int) -> str:
        return str(self.names[int(code)].as_py())

    def __reduce__(self) -> tuple[type["Vocabulary"], tuple[Column]]:
        return Vocabulary, (self.names,)

    def extended(self, other: "Vocabulary") -> "Vocabulary":
        """Our ids with their codes, then the other's new ones."""
        return Vocabulary(pa.concat_arrays([self.names, other.names.filter(self.find(other.names) < 0)]))

    def tolist(self) -> list[str]:
        return list(self.names.to_pylist())

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {name: code for code, name in enumerate(self.tolist())}

    @cached_property
    def _canonical(self) -> "Vocabulary":
        return Vocabulary(canonical(self.names))

    def code(self, name: str) -> int:
        """-1 for an unknown id."""
        found = self._codes.get(name)
        return self._canonical._codes.get(_canonical(name), -1) if found is None else found

    def find(self, names: Column) -> Ints:
        """Each name's code, or -1. Arrow builds its hash table anew on each call, so few names use a dict."""
        if len(names) <= 64 or (len(names) <= len(self) // 32 and "_codes" in vars(self)):
            return np.array([-1 if one is None else self.code(one) for one in names.to_pylist()], np.int32)
        codes = pc.index_in(names, value_set=self.names)
        if codes.null_count:
            ours, theirs = self._canonical.names, canonical(names)
            if ours is not self.names or theirs is not names:
                codes = pc.coalesce(codes, pc.index_in(theirs, value_set=ours))
        return np.asarray(codes.fill_null(-1))

    def translate(self, other: "Vocabulary", codes: Ints) -> Ints:
        """Turn the other vocabulary's codes into ours; unknown ids and -1 give -1."""
        if other is self:
            return codes
        known = self._translated
        if known is None or known[0] is not other.names:
            known = self._translated = (other.names, np.append(self.find(other.names), np.int32(-1)))
        return known[1].take(codes, mode="wrap")


class Actions(Protocol):
    """Some entries of a vocabulary in each row. Only the action space knows what they mean."""

    @property
    def codes(self) -> Ints:
        """Those of all the rows, end to end."""

    @property
    def vocabulary(self) -> Vocabulary: ...

    @property
    def sizes(self) -> Ints:
        """How many codes each row has."""

    def owners(self) -> Ints:
        """The row of each code."""

    def __getitem__(self, rows: Index) -> Self: ...

    def into(self, vocabulary: Vocabulary) -> Self: ...

    def used(self) -> Vocabulary: ...

    def texts(self) -> Column: ...

    def row_totals(self, values: Hashes) -> Hashes:
        """From a value for each code to their sum in each row."""

    def as_ids(self) -> "Ids | None":
        """For checks that count actions: None unless each is one entry."""


@dataclass(frozen=True)
class Ids:
    """One id for each row; the code -1 stands for an empty cell."""

    codes: Ints
    vocabulary: Vocabulary

    def __getitem__(self, rows: Index) -> "Ids":
        return Ids(self.codes[rows], self.vocabulary)

    @property
    def sizes(self) -> Ints:
        return np.ones(len(self.codes), int)

    def owners(self) -> Ints:
        return np.arange(len(self.codes))

    def row_totals(self, values: Hashes) -> Hashes:
        return values

    def as_ids(self) -> "Ids":
        return self

    def into(self, vocabulary: Vocabulary) -> "Ids":
        return Ids(vocabulary.translate(self.vocabulary, self.codes), vocabulary)

    def texts(self) -> Column:
        return self.vocabulary.names.take(pa.array(self.codes, mask=self.codes < 0))

    def used(self) -> Vocabulary:
        return _used(self.codes, self.vocabulary)

    @staticmethod
    def join(parts: Sequence["Ids"]) -> "Ids":
        """The parts share one vocabulary."""
        return Ids(np.concatenate([part.codes for part in parts]), parts[0].vocabulary)


@dataclass(frozen=True)
class Sets:
    """A set of ids for each row: `codes[offsets[i]:offsets[i + 1]]`."""

    offsets: Ints
    codes: Ints
    vocabulary: Vocabulary

    @staticmethod
    def from_pairs(size: int, rows: Ints, codes: Ints, vocabulary: Vocabulary) -> "Sets":
        """Repeats and negative codes are dropped."""
        width = max(len(vocabulary), 1)
        rows, codes = np.divmod(distinct((rows.astype(np.int64) * width + codes)[codes >= 0]), width)
        return Sets(np.searchsorted(rows, np.arange(size + 1)), codes.astype(np.int32), vocabulary)

    @cached_property
    def sizes(self) -> Ints:
        return np.diff(self.offsets)

    def owners(self) -> Ints:
        """The row of each code."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    def row_totals(self, values: Hashes) -> Hashes:
        return run_totals(values, self.offsets)

    def as_ids(self) -> None:
        return None

    def __getitem__(self, rows: Index) -> "Sets":
        sizes = self.sizes[rows]
        offsets = np.concatenate([[0], np.cumsum(sizes)])
        places = np.repeat(self.offsets[:-1][rows] - offsets[:-1], sizes) + np.arange(offsets[-1])
        return Sets(offsets, self.codes[places], self.vocabulary)

    def into(self, vocabulary: Vocabulary) -> "Sets":
        return Sets(self.offsets, vocabulary.translate(self.vocabulary, self.codes), vocabulary)

    def used(self) -> Vocabulary:
        return _used(self.codes, self.vocabulary)

    def or_everything(self) -> "Sets":
        """An empty set becomes the whole vocabulary."""
        if self.sizes.all():
            return self
        count, rows = len(self.vocabulary), len(self.sizes)
        everything = Sets(np.array([0, count]), np.arange(count, dtype=np.int32), self.vocabulary)
        return Sets.join([self, everything])[np.where(self.sizes > 0, np.arange(rows), rows)]

    def padded(self) -> Ints:
        """Rows of equal length, filled up with -1."""
        table = np.full((len(self.sizes), self.sizes.max(initial=1)), -1, np.int32)
        table[np.arange(table.shape[1]) < self.sizes[:, None]] = self.codes
        return table

    def holds(self, ids: Actions) -> Bools:
        owners = self.owners()
        hits = self.codes == ids.into(self.vocabulary).codes[owners]
        return np.bincount(owners[hits], minlength=len(self.sizes)) > 0

    def texts(self) -> Column:
        """Each set as `a|b|c`."""
        lists = pa.ListArray.from_arrays(
            self.offsets.astype(np.int32), self.vocabulary.names.take(self.codes)
        )
        return pc.binary_join(lists, "|")

    @staticmethod
    def join(parts: Sequence["Sets"]) -> "Sets":
        """The parts share one vocabulary."""
        offsets = np.cumsum(np.concatenate([[0], *(part.sizes for part in parts)]))
        return Sets(offsets, np.concatenate([part.codes for part in parts]), parts[0].vocabulary)


def _used(codes: Ints, vocabulary: Vocabulary) -> Vocabulary:
    seen = occurring(codes, len(vocabulary))
    return vocabulary if seen.all() else Vocabulary(vocabulary.names.filter(seen))
