"""Turn feature columns into a matrix of numbers, the same way at learning and at prediction."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy

from offpolicy.data import privacy
from offpolicy.data.arrays import Column, Floats, Ints, Matrix, side_by_side
from offpolicy.data.cells.kinds import DATES, LISTS, Kind, Kinds
from offpolicy.models.encoding.dates import PART, DateEncoder
from offpolicy.models.encoding.levels import Levels, entries_of
from offpolicy.models.encoding.outliers import CONSTANT_SCALE, squeeze
from offpolicy.models.scoring.records import Record, from_record, to_record

DENSE_LEVELS = 64
"""The number of levels up to which the matrix is always dense."""
DENSE_LEVELS_PER_ENTRY = 4
"""It is also dense with up to this many levels for each entry of a typical row that is not zero."""

Features = Mapping[str, Floats | Column]
"""Feature columns by name: numbers and dates as floats, and the others as Arrow arrays."""


def _with_date_parts(features: Features, dates: tuple[DateEncoder, ...]) -> Features:
    """Return the features together with the parts of these dates."""
    extended = dict(features)
    for date in dates:
        extended |= date.derive(features)
    return extended


@dataclass(frozen=True)
class Encoder:
    """Turns features into a matrix.

    Its columns are a constant, the standardised numbers, indicators of empty numbers, and the levels.

    Attributes:
        numbers: The names of the numeric features.
        centre: The mean of each number.
        scale: The standard deviation of each number, or `CONSTANT_SCALE`.
        gaps: The indices in `numbers` of those that had empty cells. An empty cell is encoded as the mean,
            with its indicator set.
        levels: The levels of each other feature.
        is_dense: Whether the matrix is a NumPy array, and not a sparse one.
        dates: The dates, whose parts are among the numbers and the levels.
    """

    numbers: tuple[str, ...]
    centre: Floats
    scale: Floats
    gaps: Ints
    levels: tuple[Levels, ...]
    is_dense: bool
    dates: tuple[DateEncoder, ...] = ()

    @staticmethod
    def fit(
        features: Features,
        kinds: Kinds,
        size: int,
        least: int = 3,
        trend: bool = True,
        people: privacy.People | None = None,
    ) -> "Encoder":
        """Measure the numbers and choose the levels.

        Args:
            features: The columns to learn from.
            kinds: The kind of each feature to encode. Any other column is ignored.
            size: The number of rows.
            least: How often a level must come. A feature with no such level, such as an id, is left out.
            trend: Whether a date itself is a feature. If not, it gives only what carries into the future.
            people: Whose each row is. If given, levels that only a few people have are left out too.
        """
        dates = tuple(
            DateEncoder.fit(name, kind, features, trend) for name, kind in kinds.items() if kind in DATES
        )
        features = _with_date_parts(features, dates)
        kinds = {name: kind for name, kind in kinds.items() if kind not in DATES}
        for date in dates:
            kinds |= date.kinds

        numbers = tuple(name for name, kind in kinds.items() if kind == "number")
        known = [features[name][~np.isnan(features[name])] for name in numbers]
        centre = np.array([values.mean() if len(values) else 0.0 for values in known])
        spread = np.array([values.std() if len(values) else 0.0 for values in known])
        varies = spread > 1e-12 * np.abs(centre)

        candidates = [
            Levels.fit(name, kind, features[name], least, people)
            for name, kind in kinds.items()
            if kind != "number"
        ]
        kept = tuple(levels for levels in candidates if len(levels.names))
        level_count = sum(len(levels.names) for levels in kept)
        levels_per_row = sum(len(entries_of(features[levels.name], levels.kind)[0]) / size for levels in kept)
        entries_per_row = 1 + len(numbers) + levels_per_row
        return Encoder(
            numbers=numbers,
            centre=centre,
            scale=np.where(varies, spread, CONSTANT_SCALE),
            gaps=np.flatnonzero([len(values) < size for values in known]),
            levels=kept,
            is_dense=level_count <= max(DENSE_LEVELS, DENSE_LEVELS_PER_ENTRY * entries_per_row),
            dates=dates,
        )

    @property
    def kinds(self) -> dict[str, Kind]:
        """The kind of each column that the encoder reads. A date stands in place of its parts."""
        kinds: dict[str, Kind] = dict.fromkeys(self.numbers, "number")
        kinds |= {levels.name: levels.kind for levels in self.levels}
        for date in self.dates:
            for part in date.kinds:
                kinds.pop(part, None)
        return kinds | {date.name: date.kind for date in self.dates}

    @property
    def levels_start(self) -> int:
        """The first column of the levels, which follow the constant, the numbers and their indicators."""
        return 1 + len(self.numbers) + len(self.gaps)

    @cached_property
    def sources(self) -> list[str]:
        """The name of the feature behind each column, or "" for the constant."""
        names = ["", *self.numbers, *(self.numbers[index] for index in self.gaps)]
        for levels in self.levels:
            names += [levels.name] * len(levels.names)
        return [name.partition(PART)[0] for name in names] if self.dates else names

    @property
    def labels(self) -> list[str]:
        """The same as `sources`, but a sparse feature's columns go by their names: `city=Paris` is `city`."""
        labels = list(self.sources)
        start = self.levels_start
        for levels in self.levels:
            stop = start + len(levels.names)
            if levels.kind in LISTS:
                labels[start:stop] = [name.partition("=")[0] for name in levels.names.tolist()]
            start = stop
        return labels

    @property
    def width(self) -> int:
        """The number of columns of the matrix."""
        return len(self.sources)

    def with_date_parts(self, features: Features) -> Features:
        """Return the features together with the parts of their dates."""
        return _with_date_parts(features, self.dates) if self.dates else features

    def encode(self, features: Features, size: int) -> Matrix:
        """Encode `size` rows of features as a single-precision matrix with shape (size, width)."""
        features = self.with_date_parts(features)
        start = self.levels_start
        x = np.zeros((size, self.width if self.is_dense else start), np.float32)
        x[:, 0] = 1
        if self.numbers:
            standardised = (np.array([features[name] for name in self.numbers]).T - self.centre) / self.scale
            is_empty = np.isnan(standardised)
            standardised[is_empty] = 0
            numbers_end = 1 + len(self.numbers)
            x[:, 1:numbers_end] = squeeze(standardised)
            x[:, numbers_end:start] = is_empty[:, self.gaps]
        parts = [x]
        for levels in self.levels:
            rows, codes, values = levels.encode(features[levels.name])
            if self.is_dense:
                np.add.at(x, (rows, start + codes), values.astype(np.float32))
            else:
                parts.append(scipy.sparse.csr_array((values, (rows, codes)), (size, len(levels.names))))
            start += len(levels.names)
        return x if self.is_dense else side_by_side(parts)

    def record(self, seals: bool = False) -> dict[str, Any]:
        """Return the encoder as a policy file holds it. With `seals`, no level's name is readable."""
        stored_levels = [levels.sealed() if seals else levels for levels in self.levels]
        return {
            "numbers": list(self.numbers),
            "centre": self.centre,
            "scale": self.scale,
            "gaps": self.gaps,
            "levels": [levels.record() for levels in stored_levels],
            "dense": self.is_dense,
            "dates": [to_record(date) for date in self.dates],
        }

    @staticmethod
    def restore(record: Record) -> "Encoder":
        """Read the encoder from a policy file. The record may hold other keys too."""
        return Encoder(
            numbers=tuple(record["numbers"]),
            centre=record["centre"],
            scale=record["scale"],
            gaps=record["gaps"],
            levels=tuple(Levels.restore(levels) for levels in record["levels"]),
            is_dense=record["dense"],
            dates=tuple(from_record(DateEncoder, date) for date in record.get("dates", ())),
        )
