"""Ids, which are text where they enter and leave, and dense integer codes inside.

An id keeps the user's spelling. `7` and `7.0` are one id, and so are two texts that differ only in their
Unicode form, or in characters that nobody can see.
"""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from typing import Protocol, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offpolicy.data.arrays import Bools, Column, Hashes, Index, Ints, distinct, occurring, run_totals

WHOLE_DECIMAL = re.compile(r"(-?(?:0|[1-9][0-9]*))\.0+")
"""A whole number that is written with a decimal point, such as 7.0. The group is the number without it."""
PLAIN_FORMS = {
    **str.maketrans("\u00a0\u2007\u202f\u3000", "    ", "\u00ad\u200b\u200e\u200f\u2060\ufeff"),
    **{code + 0xFEE0: code for code in range(ord("!"), ord("~") + 1)},
}
"""A table for `str.translate` that makes spaces and full-width letters plain, and drops invisible ones."""


def _canonical(name: str) -> str:
    """Return the canonical spelling of one id."""
    if not name.isascii():
        name = name.translate(PLAIN_FORMS).strip() or name
    whole = WHOLE_DECIMAL.fullmatch(name)
    return whole[1] if whole else unicodedata.normalize("NFC", name)


def canonical(names: Column) -> Column:
    """Respell each id in the canonical way, which all of its spellings share.

    If nothing changes, the very same array is returned, so a caller can test that with `is`.
    """
    is_not_ascii = pc.invert(pc.string_is_ascii(names))
    suspect = pc.or_(is_not_ascii, pc.match_substring(names, ".0")).fill_null(False)
    if not pc.any(suspect).as_py():
        return names
    written = names.filter(suspect).dictionary_encode()
    plain = pa.array(map(_canonical, written.dictionary.to_pylist()), pa.string())
    if plain.equals(written.dictionary):
        return names
    return pc.replace_with_mask(names, suspect, plain.take(written.indices))


def one_spelling(names: Column) -> Column:
    """Give the canonical spelling to those of some distinct names that are one id. Others keep theirs."""
    plain = canonical(names)
    if plain is names:
        return names
    codes = np.asarray(plain.dictionary_encode(null_encoding="encode").indices)
    return pc.if_else(np.bincount(codes)[codes] > 1, plain, names)


class Vocabulary:
    """Distinct ids in a fixed order. An id's code is its position.

    Attributes:
        names: The ids, as an Arrow array of text.
    """

    def __init__(self, names: Column | Sequence[str]) -> None:
        self.names: Column = names if isinstance(names, pa.Array) else pa.array(names, pa.string())
        self._last_translation: tuple[Column, Ints] | None = None

    @classmethod
    def union(cls, parts: Iterable["Vocabulary"]) -> Self:
        """Return all the parts' ids, sorted, so that codes do not depend on the order of rows or files."""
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
        """Return this vocabulary with the other's new ids appended, so that its codes stay valid."""
        new_names = other.names.filter(self.find(other.names) < 0)
        return Vocabulary(pa.concat_arrays([self.names, new_names]))

    def tolist(self) -> list[str]:
        """Return the ids as a Python list, in the order of their codes."""
        return list(self.names.to_pylist())

    @cached_property
    def _codes(self) -> dict[str, int]:
        """The code of each id, by its exact spelling."""
        return {name: code for code, name in enumerate(self.tolist())}

    @cached_property
    def _canonical(self) -> "Vocabulary":
        """The same ids with the same codes, in their canonical spellings."""
        return Vocabulary(canonical(self.names))

    def code(self, name: str) -> int:
        """Return the code of an id in any of its spellings, or -1 if it is unknown."""
        code = self._codes.get(name)
        if code is None:
            return self._canonical._codes.get(_canonical(name), -1)
        return code

    def codes(self, names: Sequence[str]) -> Ints:
        """Return the `code` of each name in a short list."""
        codes = np.array(list(map(self._codes.get, names, repeat(-1))), np.int32)
        for index in np.flatnonzero(codes < 0).tolist():
            codes[index] = self.code(names[index])
        return codes

    def find(self, names: Column) -> Ints:
        """Return the code of each name in an Arrow array, or -1 for a null or an unknown id."""
        # Arrow builds its hash table anew on each call, so a few names are faster through the dict.
        has_dict = "_codes" in vars(self)
        if len(names) <= 64 or (has_dict and len(names) <= len(self) // 32):
            return np.array([-1 if name is None else self.code(name) for name in names.to_pylist()], np.int32)
        codes = pc.index_in(names, value_set=self.names)
        if codes.null_count:
            known = self._canonical.names
            wanted = canonical(names)
            if known is not self.names or wanted is not names:
                codes = pc.coalesce(codes, pc.index_in(wanted, value_set=known))
        return np.asarray(codes.fill_null(-1))

    def translate(self, other: "Vocabulary", codes: Ints) -> Ints:
        """Turn codes of the other vocabulary, in any shape, into codes of this one.

        Unknown ids and -1 give -1. The last mapping is kept, since batches often share a vocabulary.
        """
        if other is self:
            return codes
        translation = self._last_translation  # read once, since another thread may replace it
        if translation is None or translation[0] is not other.names:
            translation = (other.names, np.append(self.find(other.names), np.int32(-1)))
            self._last_translation = translation
        return translation[1].take(codes, mode="wrap")


class Actions(Protocol):
    """Some entries of a vocabulary in each row: `Ids` or `Sets`. The action space knows what they mean."""

    @property
    def codes(self) -> Ints:
        """The codes of all the rows, end to end."""

    @property
    def vocabulary(self) -> Vocabulary:
        """The vocabulary that the codes refer to."""

    @property
    def sizes(self) -> Ints:
        """The number of codes in each row, with shape (rows,)."""

    def owners(self) -> Ints:
        """Return the row of each code."""

    def __getitem__(self, rows: Index) -> Self: ...

    def into(self, vocabulary: Vocabulary) -> Self:
        """Return the same rows, coded by another vocabulary. An id that it lacks gets the code -1."""

    def used(self) -> Vocabulary:
        """Return the part of the vocabulary that occurs in these rows."""

    def texts(self) -> Column:
        """Return each row as text, in an Arrow array."""

    def row_totals(self, values: Hashes) -> Hashes:
        """Sum one value for each code into one total for each row."""

    def as_ids(self) -> "Ids | None":
        """Return the rows as `Ids`, or None if they are sets. This is for checks that count actions."""


@dataclass(frozen=True)
class Ids:
    """One id for each row."""

    codes: Ints
    """The code of each row's id, or -1 for an empty cell or an unknown id, with shape (rows,)."""
    vocabulary: Vocabulary
    """The vocabulary that the codes refer to."""

    def __getitem__(self, rows: Index) -> "Ids":
        return Ids(self.codes[rows], self.vocabulary)

    @property
    def sizes(self) -> Ints:
        """The number of codes in each row, which is always 1."""
        return np.ones(len(self.codes), int)

    def owners(self) -> Ints:
        """Return the row of each code, which is its own position."""
        return np.arange(len(self.codes))

    def row_totals(self, values: Hashes) -> Hashes:
        """Return the values unchanged, since each row has one code."""
        return values

    def as_ids(self) -> "Ids":
        """Return these same ids."""
        return self

    def into(self, vocabulary: Vocabulary) -> "Ids":
        """Return the same ids, coded by another vocabulary. One that it lacks gets the code -1."""
        return Ids(vocabulary.translate(self.vocabulary, self.codes), vocabulary)

    def texts(self) -> Column:
        """Return each row's id as text, with null for the code -1."""
        return self.vocabulary.names.take(pa.array(self.codes, mask=self.codes < 0))

    def used(self) -> Vocabulary:
        """Return the part of the vocabulary that occurs in these rows."""
        return _used(self.codes, self.vocabulary)

    @staticmethod
    def join(parts: Sequence["Ids"]) -> "Ids":
        """Concatenate the rows of several parts. The codes of the first stay as they are."""
        vocabulary = _vocabulary_of_all(parts)
        return Ids(np.concatenate([part.into(vocabulary).codes for part in parts]), vocabulary)


@dataclass(frozen=True)
class Sets:
    """A set of ids for each row. Row i has the codes `codes[offsets[i]:offsets[i + 1]]`."""

    offsets: Ints
    """The start of each row's codes, and the end of the last, with shape (rows + 1,)."""
    codes: Ints
    """The codes of all the rows, end to end."""
    vocabulary: Vocabulary
    """The vocabulary that the codes refer to."""

    @staticmethod
    def from_pairs(size: int, rows: Ints, codes: Ints, vocabulary: Vocabulary) -> "Sets":
        """Build `size` sets from pairs of a row and a code. Repeats and negative codes are dropped."""
        width = max(len(vocabulary), 1)
        pair_keys = rows.astype(np.int64) * width + codes
        rows, codes = np.divmod(distinct(pair_keys[codes >= 0]), width)
        return Sets(np.searchsorted(rows, np.arange(size + 1)), codes.astype(np.int32), vocabulary)

    @cached_property
    def sizes(self) -> Ints:
        """The size of each row's set, with shape (rows,)."""
        return np.diff(self.offsets)

    def owners(self) -> Ints:
        """Return the row of each code."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    def row_totals(self, values: Hashes) -> Hashes:
        """Sum one value for each code into one total for each row."""
        return run_totals(values, self.offsets)

    def as_ids(self) -> None:
        """Return None, since a set is no single id."""

    def __getitem__(self, rows: Index) -> "Sets":
        sizes = self.sizes[rows]
        offsets = np.concatenate([[0], np.cumsum(sizes)])
        places = np.repeat(self.offsets[:-1][rows] - offsets[:-1], sizes) + np.arange(offsets[-1])
        return Sets(offsets, self.codes[places], self.vocabulary)

    def into(self, vocabulary: Vocabulary) -> "Sets":
        """Return the same sets, coded by another vocabulary. A member that it lacks gets the code -1."""
        return Sets(self.offsets, vocabulary.translate(self.vocabulary, self.codes), vocabulary)

    def used(self) -> Vocabulary:
        """Return the part of the vocabulary that occurs in these sets."""
        return _used(self.codes, self.vocabulary)

    def union(self, other: "Sets") -> "Sets":
        """Return each row's members together with the other's, of those that this vocabulary has."""
        rows = np.concatenate([self.owners(), other.owners()])
        codes = np.concatenate([self.codes, other.into(self.vocabulary).codes])
        return Sets.from_pairs(len(self.sizes), rows, codes, self.vocabulary)

    def has(self, rows: Ints, codes: Ints) -> Bools:
        """Say for each pair of a row and a code, which are broadcast together, whether that set has it."""
        stride = len(self.vocabulary) + 1  # so that row × stride + code is a key for the pair, also for -1
        keys = (self.owners() * stride + self.codes)[self.codes >= 0]
        return np.isin(rows.astype(np.int64) * stride + codes, keys)

    def or_everything(self) -> "Sets":
        """Replace each empty set by the whole vocabulary."""
        if self.sizes.all():
            return self
        count = len(self.vocabulary)
        everything = Sets(np.array([0, count]), np.arange(count, dtype=np.int32), self.vocabulary)
        extra_row = len(self.sizes)
        return Sets.join([self, everything])[np.where(self.sizes > 0, np.arange(extra_row), extra_row)]

    def padded(self) -> Ints:
        """Return the codes as a table with shape (rows, size of the largest set), padded with -1."""
        table = np.full((len(self.sizes), self.sizes.max(initial=1)), -1, np.int32)
        table[np.arange(table.shape[1]) < self.sizes[:, None]] = self.codes
        return table

    def holds(self, ids: Actions) -> Bools:
        """Say whether each row's set contains that row's one id, with shape (rows,)."""
        owners = self.owners()
        hits = self.codes == ids.into(self.vocabulary).codes[owners]
        return np.bincount(owners[hits], minlength=len(self.sizes)) > 0

    def texts(self) -> Column:
        """Return each set as text, such as `a|b|c`."""
        lists = pa.ListArray.from_arrays(
            self.offsets.astype(np.int32), self.vocabulary.names.take(self.codes)
        )
        return pc.binary_join(lists, "|")

    @staticmethod
    def join(parts: Sequence["Sets"]) -> "Sets":
        """Concatenate the rows of several parts. The codes of the first stay as they are."""
        vocabulary = _vocabulary_of_all(parts)
        offsets = np.cumsum(np.concatenate([[0], *(part.sizes for part in parts)]))
        return Sets(offsets, np.concatenate([part.into(vocabulary).codes for part in parts]), vocabulary)


def _vocabulary_of_all(parts: Sequence[Actions]) -> Vocabulary:
    """Return the first part's vocabulary, extended by any other that a part has."""
    vocabulary = parts[0].vocabulary
    for part in parts[1:]:
        if part.vocabulary is not vocabulary and not part.vocabulary.names.equals(vocabulary.names):
            vocabulary = vocabulary.extended(part.vocabulary)
    return vocabulary


def _used(codes: Ints, vocabulary: Vocabulary) -> Vocabulary:
    """Return the part of a vocabulary that these codes refer to: the same object, if that is all of it."""
    seen = occurring(codes, len(vocabulary))
    return vocabulary if seen.all() else Vocabulary(vocabulary.names.filter(seen))
