"""Batches of clean, typed rows: what everything past the reader sees."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa

from offpolicy.data.arrays import Column, Floats, Hashes, Index, Ints
from offpolicy.data.ids import Ids, Sets

Kind = Literal["number", "category", "sparse"]
Kinds = Mapping[str, Kind]


def _take(value: Any, rows: Index) -> Any:
    if isinstance(value, dict):
        return {name: _take(column, rows) for name, column in value.items()}
    if isinstance(value, pa.Array) and not isinstance(rows, slice):
        return value.filter(rows) if rows.dtype == bool else value.take(rows)
    return None if value is None else value[rows]


def _join(values: Sequence[Any]) -> Any:
    first = values[0]
    if first is None:
        return None
    if isinstance(first, dict):
        return {name: _join([value[name] for value in values]) for name in first}
    if isinstance(first, np.ndarray):
        return np.concatenate(values)
    return pa.concat_arrays(values) if isinstance(first, pa.Array) else first.join(values)


@dataclass(frozen=True)
class Columnar:
    """A dataclass in which every field has one entry for each row."""

    def __getitem__(self, rows: Index) -> Self:
        return type(self)(*(_take(getattr(self, part.name), rows) for part in fields(self)))

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        return cls(*(_join([getattr(one, part.name) for one in parts]) for part in fields(cls)))


@dataclass(frozen=True)
class Contexts(Columnar):
    """What a policy may look at."""

    number: Ints
    """Each row's position in the whole input, from 0."""
    features: dict[str, Floats | Column] = field(default_factory=dict)
    """Numbers as floats with NaN, categories as Arrow text, sparse features as `cells.SPARSE`."""
    item: Ids | None = None
    eligible: Sets | None = None

    def __len__(self) -> int:
        return len(self.number)


@dataclass(frozen=True)
class Rows(Columnar):
    contexts: Contexts
    action: Ids | Sets
    reward: Floats
    """Higher is better: a loss has been negated."""
    propensity: Floats
    logger: Ints
    weight: Floats
    """How many of the system's decisions the row stands for: its sampling weight times its count."""
    group: Hashes | None = None
    time: Floats | None = None
    mixture: Floats | None = None
    """Σᵢ (nᵢ/n)·πᵢ(a|x), where every logger's probability is known."""
    targets: dict[str, Any] = field(default_factory=dict)
    """Columns that hold another policy's probability or action, by role."""
    count: Ints | None = None
    """How many identical decisions were summed into the row."""
    lot: Ints | None = None
    """See `counted.py`."""
    serial: Hashes | None = None
    """Tells apart the decisions of one counted row, once each has a row of its own."""

    def __len__(self) -> int:
        return len(self.reward)

    @property
    def unit(self) -> Ints:
        """Rows with different units are independent."""
        if self.group is not None:
            return self.group
        return self.contexts.number if self.serial is None else self.serial

    @property
    def split_key(self) -> Ints:
        """Rows with the same key stay on one side of a split."""
        return self.unit if self.lot is None else self.lot
