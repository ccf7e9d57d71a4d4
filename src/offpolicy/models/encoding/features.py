"""Feature columns to a matrix of numbers, the same way at learning and at prediction."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow.compute as pc
import scipy

from offpolicy.data import privacy
from offpolicy.data.arrays import Column, Floats, Ints, Matrix, side_by_side
from offpolicy.data.cells import parse
from offpolicy.data.cells.parse import Kind, Kinds
from offpolicy.data.ids import Vocabulary
from offpolicy.models.encoding.dates import PART, Dated

MOST_LEVELS = 2_000
"""For each category. Rarer values, and those never seen, are all encoded as zeros."""
MOST_SPARSE = 20_000
TAIL = 4.0
"""Standard deviations beyond which a number is squeezed, so that one outlier cannot decide."""
UNKNOWN_COVERAGE = 0.5
"""For a file of format 1."""

Features = Mapping[str, Floats | Column]


@dataclass(frozen=True)
class Levels:
    """A category's values, or a sparse column's names."""

    name: str
    kind: Kind
    names: Vocabulary
    scale: Floats
    coverage: float
    """The share of the entries that had one of these names when it was fitted."""
    folded_digests: Vocabulary | None = None
    """Set where the names are digests, as in a policy file: those of the names in one letter case."""

    def find(self, names: Column) -> Ints:
        """Return the code of each name, or -1."""
        return self.names.find(names if self.folded_digests is None else privacy.digests(self.name, names))

    def code(self, name: str) -> int:
        """Return the code of one name, or -1. Of digests, it finds only that of the canonical spelling."""
        return self.names.code(name if self.folded_digests is None else privacy.digest(self.name, name))

    def sealed(self) -> "Levels":
        """Return the same levels with digests for names. Those that offpolicy made itself are no secret."""
        if self.folded_digests is not None or _is_own(self.name):
            return self
        names, folded = (
            privacy.digests(self.name, part) for part in (self.names.names, parse.fold(self.names.names))
        )
        return replace(self, names=Vocabulary(names), folded_digests=Vocabulary(folded))

    def encode(self, column: Column) -> tuple[Ints, Ints, Floats]:
        """The row, column and value of each entry that is not zero."""
        owners, names, values = _entries(column, self.kind)
        codes = self.find(names)
        if self.kind == "category" and (unseen := codes < 0).any():
            codes = codes.copy()
            folded = parse.fold(names.filter(unseen))
            is_sealed = self.folded_digests is not None
            codes[unseen] = self._folded.find(privacy.digests(self.name, folded) if is_sealed else folded)
        known = codes >= 0
        return owners[known], codes[known], squeeze(values[known] / self.scale[codes[known]])

    @cached_property
    def _folded(self) -> Vocabulary:
        """`OSLO`, if it was never seen, is `Oslo`. Of two values that fold alike, the commoner is found."""
        folded = parse.fold(self.names.names) if self.folded_digests is None else self.folded_digests.names
        first = np.asarray(pc.index_in(folded, value_set=folded)) == np.arange(len(folded))
        return Vocabulary(pc.if_else(first, folded, None))


def _is_own(name: str) -> bool:
    """Say whether offpolicy made this column itself, as it does a date's weekday or a slate's position."""
    return PART in name or name.startswith("\0")


def _entries(column: Column, kind: Kind) -> tuple[Ints, Column, Floats]:
    if kind == "category":
        return np.arange(len(column)), column.fill_null(""), np.ones(len(column))
    flat, sizes = column.flatten(), np.asarray(pc.list_value_length(column).fill_null(0))
    values = np.nan_to_num(parse.numbers(flat.field("value"))[0])
    return np.repeat(np.arange(len(column)), sizes), flat.field("name").fill_null(""), values


def squeeze(z: Floats) -> Floats:
    kept = z.clip(-TAIL, TAIL)
    return z if np.array_equal(kept, z) else kept + np.arcsinh(z - kept)


def _fit_levels(name: str, kind: Kind, column: Column, least: int, people: privacy.People | None) -> Levels:
    owners, names, values = _entries(column, kind)
    encoded = names.dictionary_encode()
    codes, size = np.asarray(encoded.indices), len(encoded.dictionary)
    counts = np.bincount(codes, minlength=size)
    ranked = np.lexsort((np.asarray(pc.rank(encoded.dictionary)), -counts))
    few = size <= min(50, max(len(column) // 2, 2))
    is_kept = counts >= (1 if few else least)
    if people is not None and kind != "vector" and not _is_own(name):
        is_kept &= people.share(encoded.dictionary, codes, owners)
    kept = ranked[is_kept[ranked]][: MOST_LEVELS if kind == "category" else MOST_SPARSE]
    scale = np.sqrt(np.bincount(codes, values**2, size)[kept] / counts[kept])
    coverage = float(counts[kept].sum() / (counts.sum() + 1))
    return Levels(
        name, kind, Vocabulary(encoded.dictionary.take(kept)), np.where(scale > 0, scale, 1), coverage
    )


def _with_parts(features: Features, dates: tuple[Dated, ...]) -> Features:
    return {**features, **{name: part for date in dates for name, part in date.derive(features).items()}}


@dataclass(frozen=True)
class Encoder:
    """The columns are: a constant, the standardised numbers, marks for empty numbers, then the levels."""

    numbers: tuple[str, ...]
    centre: Floats
    scale: Floats
    gaps: Ints
    """The numbers that had empty cells. An empty cell counts as the mean, plus its mark."""
    levels: tuple[Levels, ...]
    is_dense: bool
    dates: tuple[Dated, ...] = ()
    """Their parts are among the numbers and the levels."""

    @staticmethod
    def fit(
        features: Features,
        kinds: Kinds,
        size: int,
        least: int = 3,
        trend: bool = True,
        people: privacy.People | None = None,
    ) -> "Encoder":
        """A category in which no value comes `least` times, such as an id, is left out.

        Without `trend`, a date gives only what carries into the future. With `people`, values that only a few
        of them have are left out too.
        """
        dates = tuple(
            Dated.fit(name, kind, features, trend) for name, kind in kinds.items() if kind in parse.DATES
        )
        features, kinds = (
            _with_parts(features, dates),
            {n: k for n, k in kinds.items() if k not in parse.DATES},
        )
        kinds |= {name: kind for date in dates for name, kind in date.kinds.items()}
        numbers = tuple(name for name, kind in kinds.items() if kind == "number")
        known = [features[name][~np.isnan(features[name])] for name in numbers]
        centre = np.array([values.mean() if len(values) else 0.0 for values in known])
        spread = np.array([values.std() if len(values) else 0.0 for values in known])
        varies = spread > 1e-12 * np.abs(centre)
        gaps = np.flatnonzero([len(values) < size for values in known])
        fitted = [
            _fit_levels(name, kind, features[name], least, people)
            for name, kind in kinds.items()
            if kind != "number"
        ]
        levels = tuple(one for one in fitted if len(one.names))
        filled = (
            1 + len(numbers) + sum(len(_entries(features[one.name], one.kind)[0]) / size for one in levels)
        )
        is_dense = sum(len(one.names) for one in levels) <= max(64, 4 * filled)
        return Encoder(numbers, centre, np.where(varies, spread, 1e300), gaps, levels, is_dense, dates)

    @property
    def kinds(self) -> dict[str, Kind]:
        numbers: dict[str, Kind] = dict.fromkeys(self.numbers, "number")
        encoded = numbers | {one.name: one.kind for one in self.levels}
        parts = {name for date in self.dates for name in date.kinds}
        own = {name: kind for name, kind in encoded.items() if name not in parts}
        return own | {date.name: date.kind for date in self.dates}

    @cached_property
    def sources(self) -> list[str]:
        """The feature behind each column; "" for the constant."""
        levels = (one.name for one in self.levels for _ in range(len(one.names)))
        names = ["", *self.numbers, *(self.numbers[k] for k in self.gaps), *levels]
        return [name.partition(PART)[0] for name in names] if self.dates else names

    @property
    def labels(self) -> list[str]:
        """Like `sources`, but a sparse column is told apart into its names: `city=Paris` is `city`."""
        labels, start = list(self.sources), 1 + len(self.numbers) + len(self.gaps)
        for one in self.levels:
            if one.kind in parse.LISTS:
                labels[start : start + len(one.names)] = [
                    name.partition("=")[0] for name in one.names.tolist()
                ]
            start += len(one.names)
        return labels

    @property
    def width(self) -> int:
        return len(self.sources)

    def with_parts(self, features: Features) -> Features:
        return _with_parts(features, self.dates) if self.dates else features

    def encode(self, features: Features, size: int) -> Matrix:
        features, count = self.with_parts(features), len(self.numbers)
        plain = 1 + count + len(self.gaps)
        x = np.zeros((size, self.width if self.is_dense else plain), np.float32)
        x[:, 0] = 1
        if count:
            z = (np.array([features[name] for name in self.numbers]).T - self.centre) / self.scale
            empty = np.isnan(z)
            z[empty] = 0
            x[:, 1 : 1 + count], x[:, 1 + count : plain] = squeeze(z), empty[:, self.gaps]
        parts, start = [x], plain
        for one in self.levels:
            rows, columns, values = one.encode(features[one.name])
            if self.is_dense:
                np.add.at(x, (rows, start + columns), values.astype(np.float32))
            else:
                parts.append(scipy.sparse.csr_array((values, (rows, columns)), (size, len(one.names))))
            start += len(one.names)
        return x if self.is_dense else side_by_side(parts)

    def record(self, seals: bool = False) -> dict[str, Any]:
        """Return it as a policy file holds it. With `seals`, no category's value or word is readable."""
        levels = [
            {
                "name": one.name,
                "kind": one.kind,
                "names": one.names.tolist(),
                "scale": one.scale,
                "coverage": one.coverage,
                "folded_digests": one.folded_digests and one.folded_digests.tolist(),
            }
            for one in (map(Levels.sealed, self.levels) if seals else self.levels)
        ]
        return {
            "numbers": list(self.numbers),
            "centre": self.centre,
            "scale": self.scale,
            "gaps": self.gaps,
            "levels": levels,
            "dense": self.is_dense,
            "dates": [vars(date) for date in self.dates],
        }

    @staticmethod
    def restore(record: Mapping[str, Any]) -> "Encoder":
        levels = tuple(
            Levels(
                one["name"],
                one["kind"],
                Vocabulary(one["names"]),
                one["scale"],
                float(one.get("coverage", UNKNOWN_COVERAGE)),
                Vocabulary(one["folded_digests"]) if one.get("folded_digests") else None,
            )
            for one in record["levels"]
        )
        return Encoder(
            tuple(record["numbers"]),
            record["centre"],
            record["scale"],
            record["gaps"],
            levels,
            record["dense"],
            tuple(Dated(one["name"], one["kind"], tuple(one["parts"])) for one in record.get("dates", ())),
        )
