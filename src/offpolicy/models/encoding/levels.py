"""One column for each level of a feature: each value of a category, or each name in a sparse feature."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow.compute as pc

from offpolicy.data import privacy
from offpolicy.data.arrays import Column, Floats, Ints
from offpolicy.data.cells import parse
from offpolicy.data.cells.kinds import Kind
from offpolicy.data.ids import Vocabulary
from offpolicy.models.encoding.dates import PART
from offpolicy.models.encoding.outliers import squeeze
from offpolicy.models.scoring.records import Record, from_record, to_record

MOST_LEVELS = 2_000
"""The most levels of one category. Rarer values, and those never seen, are all encoded as zeros."""
MOST_SPARSE = 20_000
"""The most levels of one sparse feature."""
FEW_LEVELS = 50
"""The number of levels up to which even those that come once are kept."""
UNKNOWN_COVERAGE = 0.5
"""The coverage that is assumed for a file of format 1, which does not hold it."""


@dataclass(frozen=True)
class Levels:
    """The levels of one feature that have a column.

    Attributes:
        name: The feature's name.
        kind: The feature's kind.
        names: The levels, the commonest first. In a policy file they may be digests.
        scale: The root mean square of each level's values, by which they are divided.
        coverage: The share of the entries in training that had one of these levels.
        folded_digests: The digests of the levels in one letter case. It is set only if `names` are digests.
    """

    name: str
    kind: Kind
    names: Vocabulary
    scale: Floats
    coverage: float
    folded_digests: Vocabulary | None = None

    @staticmethod
    def fit(name: str, kind: Kind, column: Column, least: int, people: privacy.People | None) -> "Levels":
        """Keep the commonest levels of a column.

        Args:
            name: The feature's name.
            kind: The feature's kind.
            column: Its cells.
            least: How often a level must come, unless there are few levels.
            people: Whose each row is. If given, a level that only a few people have is left out.
        """
        rows, names, values = entries_of(column, kind)
        encoded = names.dictionary_encode()
        codes = np.asarray(encoded.indices)
        distinct = len(encoded.dictionary)
        counts = np.bincount(codes, minlength=distinct)

        has_few_levels = distinct <= min(FEW_LEVELS, max(len(column) // 2, 2))
        is_kept = counts >= (1 if has_few_levels else least)
        if people is not None and kind != "vector" and not _is_derived(name):
            is_kept &= people.share(encoded.dictionary, codes, rows)
        commonest_first = np.lexsort((np.asarray(pc.rank(encoded.dictionary)), -counts))
        most = MOST_LEVELS if kind == "category" else MOST_SPARSE
        kept = commonest_first[is_kept[commonest_first]][:most]

        scale = np.sqrt(np.bincount(codes, values**2, distinct)[kept] / counts[kept])
        return Levels(
            name=name,
            kind=kind,
            names=Vocabulary(encoded.dictionary.take(kept)),
            scale=np.where(scale > 0, scale, 1),
            coverage=float(counts[kept].sum() / (counts.sum() + 1)),
        )

    @property
    def _is_sealed(self) -> bool:
        """Whether `names` are digests."""
        return self.folded_digests is not None

    def find(self, names: Column) -> Ints:
        """Return the code of each name, or -1."""
        return self.names.find(privacy.digests(self.name, names) if self._is_sealed else names)

    def code(self, name: str) -> int:
        """Return the code of one name, or -1. Among digests, only the canonical spelling is found."""
        return self.names.code(name if self.folded_digests is None else privacy.digest(self.name, name))

    def sealed(self) -> "Levels":
        """Return the same levels with digests for names. Those that offpolicy made itself are no secret."""
        if self._is_sealed or _is_derived(self.name):
            return self
        digests = privacy.digests(self.name, self.names.names)
        folded_digests = privacy.digests(self.name, parse.fold(self.names.names))
        return replace(self, names=Vocabulary(digests), folded_digests=Vocabulary(folded_digests))

    def encode(self, column: Column) -> tuple[Ints, Ints, Floats]:
        """Return the row, the level's code and the scaled value of each entry whose level is known."""
        rows, names, values = entries_of(column, self.kind)
        codes = self.find(names)
        is_unseen = codes < 0
        if self.kind == "category" and is_unseen.any():
            codes = codes.copy()
            codes[is_unseen] = self._find_in_any_case(names.filter(is_unseen))
        known = codes >= 0
        return rows[known], codes[known], squeeze(values[known] / self.scale[codes[known]])

    def _find_in_any_case(self, names: Column) -> Ints:
        """Return the code of each name whatever its letter case, so that an unseen `OSLO` is `Oslo`."""
        folded = parse.fold(names)
        return self._folded.find(privacy.digests(self.name, folded) if self._is_sealed else folded)

    @cached_property
    def _folded(self) -> Vocabulary:
        """The levels in one letter case. Of two that fold alike, only the commoner can be found."""
        folded = parse.fold(self.names.names) if self.folded_digests is None else self.folded_digests.names
        is_first = np.asarray(pc.index_in(folded, value_set=folded)) == np.arange(len(folded))
        return Vocabulary(pc.if_else(is_first, folded, None))

    def record(self) -> dict[str, Any]:
        """Return the levels as a policy file holds them."""
        folded_digests = self.folded_digests and self.folded_digests.tolist()
        return to_record(self, names=self.names.tolist(), folded_digests=folded_digests)

    @staticmethod
    def restore(record: Record) -> "Levels":
        """Read the levels from a policy file."""
        folded_digests = record.get("folded_digests")
        return from_record(
            Levels,
            {"coverage": UNKNOWN_COVERAGE, **record},
            names=Vocabulary(record["names"]),
            folded_digests=Vocabulary(folded_digests) if folded_digests else None,
        )


def _is_derived(name: str) -> bool:
    """Say whether offpolicy made this column itself, as it does a date's weekday or a slate's position."""
    return PART in name or name.startswith("\0")


def entries_of(column: Column, kind: Kind) -> tuple[Ints, Column, Floats]:
    """Return the row, the level and the value of each entry. A category has one in each row, of value 1."""
    if kind == "category":
        return np.arange(len(column)), column.fill_null(""), np.ones(len(column))
    entries = column.flatten()
    sizes = np.asarray(pc.list_value_length(column).fill_null(0))
    values = np.nan_to_num(parse.numbers(entries.field("value"))[0])
    return np.repeat(np.arange(len(column)), sizes), entries.field("name").fill_null(""), values
