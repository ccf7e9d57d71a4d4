"""Batches of clean, typed rows: what everything past the reader sees."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from offpolicy.data.arrays import Column, Floats, Hashes, Index, Ints
from offpolicy.data.cells.parse import Kind, Kinds
from offpolicy.data.ids import Actions, Ids, Sets, Vocabulary
from offpolicy.logs.batches.frames import Frame
from offpolicy.logs.batches.histories import Histories

REWARD = "reward"
"""The name of the outcome that policies are learned for and judged on."""
SHARED = {"shared": True}
"""Marks a field of a `Columnar` that holds for all its rows."""


def reread(name: str, kind: Kind) -> str:
    """The name of a feature that was read a second time, as another kind."""
    return f"{name}\0{kind}"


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
    """A dataclass in which every field that is not `SHARED` has one entry for each row."""

    def _by_row(self) -> list[str]:
        return [part.name for part in fields(self) if part.metadata != SHARED]

    def __getitem__(self, rows: Index) -> Self:
        return replace(self, **{name: _take(getattr(self, name), rows) for name in self._by_row()})

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        return replace(
            parts[0], **{name: _join([getattr(one, name) for one in parts]) for name in parts[0]._by_row()}
        )


@dataclass(frozen=True)
class Contexts(Columnar):
    """What a policy may look at."""

    number: Ints
    """Each row's position in the whole input, from 0."""
    features: dict[str, Floats | Column] = field(default_factory=dict)
    """Numbers and dates as floats with NaN, categories as Arrow text, the others as `parse.SPARSE`."""
    item: Ids | None = None
    eligible: Sets | None = None
    time: Floats | None = None
    """Of the decision, in seconds since 1970, where a date's age is measured against it."""
    frame: Frame | None = None
    """The raw columns, for a model of the user's own."""
    position: Ints | None = None
    """In a slate, from 0."""
    slate: Ints | None = None
    """The same for the rows of one slate."""
    above: Sets | None = None
    """The items above it, which cannot be taken. Without them, a position's chances are marginal."""
    history: Histories | None = None
    person: Hashes | None = None
    """Whose context it is, where a log says. No policy looks at it."""

    def __len__(self) -> int:
        return len(self.number)

    def read_as(self, kinds: Kinds) -> "Contexts":
        """For one of several policies, which need not agree on what a column is."""
        own = {
            name: self.features[reread(name, kind)]
            for name, kind in kinds.items()
            if reread(name, kind) in self.features
        }
        return replace(self, features=self.features | own) if own else self

    def items_in(self, vocabulary: Vocabulary) -> Ints:
        """The code of each row's item, in contexts that have one."""
        assert self.item is not None
        return self.item.into(vocabulary).codes


@dataclass(frozen=True)
class Rows(Columnar):
    contexts: Contexts
    action: Actions
    outcomes: dict[str, Floats]
    """By name. Higher is better: a loss has been negated."""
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
    cell: Ints | None = None
    """The row's period and logger, as the log's design numbers them."""
    period: Ints | None = None
    units: dict[str, Hashes] = field(default_factory=dict)
    """For each kind of unit in that design, the one that the row belongs to."""
    local_mixture: Floats | None = None
    """Like `mixture`, with the loggers' shares in the row's own stratum."""

    def __len__(self) -> int:
        return len(self.contexts)

    @property
    def reward(self) -> Floats:
        return self.outcomes[REWARD]

    @property
    def is_unweighted(self) -> bool:
        weight = self.weight[:1] if self.weight.strides == (0,) else self.weight
        return self.count is None and bool((weight == 1).all())

    @property
    def denominator(self) -> Floats:
        """Of the importance weight: balanced where the log allows."""
        return self.propensity if self.mixture is None else self.mixture

    def entry_weights(self) -> Floats:
        """For each entry of the vocabulary, the weight of the rows whose action has it."""
        return np.bincount(self.action.codes, self.weight[self.action.owners()], len(self.action.vocabulary))

    @property
    def unit(self) -> Ints:
        """Rows with different units are independent."""
        if self.group is not None:
            return self.group
        return self.key

    @property
    def key(self) -> Ints:
        """Return a number that is different for each decision."""
        return self.contexts.number if self.serial is None else self.serial

    @property
    def split_key(self) -> Ints:
        """Rows with the same key stay on one side of a split."""
        return self.unit if self.lot is None else self.lot
