"""Batches of clean, typed rows: what everything past the reader sees."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from offpolicy.data.arrays import Column, Floats, Hashes, Index, Ints
from offpolicy.data.cells.kinds import Kind, Kinds
from offpolicy.data.ids import Actions, Ids, Sets, Vocabulary
from offpolicy.logs.batches.frames import Frame
from offpolicy.logs.batches.histories import Histories

REWARD = "reward"
"""The name of the outcome that policies are learned for and judged on."""
EXCLUDE = "exclude"
"""The name of the role, and of the column in any contexts, with the actions that must not be taken."""
SHARED = {"shared": True}
"""The metadata that marks a field of a `Columnar` as holding for all its rows."""


def reread_name(name: str, kind: Kind) -> str:
    """Return the key in `Contexts.features` of a feature that was read a second time, as another kind."""
    return f"{name}\0{kind}"


def _take(value: Any, rows: Index) -> Any:
    """Select some rows of one field, which is an array, a dict of them, anything indexable or None."""
    if isinstance(value, dict):
        return {name: _take(column, rows) for name, column in value.items()}
    if isinstance(value, pa.Array) and not isinstance(rows, slice):
        return value.filter(rows) if rows.dtype == bool else value.take(rows)
    return None if value is None else value[rows]


def _join(values: Sequence[Any]) -> Any:
    """Concatenate the values that one field has in several batches."""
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
    """A dataclass in which every field that is not `SHARED` has one entry for each row.

    Indexing it selects the same rows of all those fields.
    """

    def _row_fields(self) -> list[str]:
        return [member.name for member in fields(self) if member.metadata != SHARED]

    def __getitem__(self, rows: Index) -> Self:
        return replace(self, **{name: _take(getattr(self, name), rows) for name in self._row_fields()})

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Return the rows of several batches, one after another, with the shared fields of the first."""
        if len(parts) == 1:
            return parts[0]
        joined = {name: _join([getattr(part, name) for part in parts]) for name in parts[0]._row_fields()}
        return replace(parts[0], **joined)


@dataclass(frozen=True)
class Contexts(Columnar):
    """What is known before each decision of a batch: all that a policy may look at."""

    number: Ints
    """Each row's position in the whole input, from 0."""
    features: dict[str, Floats | Column] = field(default_factory=dict)
    """The features by name. Numbers and dates are floats with NaN for an empty cell, categories are Arrow
    text, and the others have the type `parse.SPARSE`."""
    item: Ids | None = None
    """The current item, in a log of items that follow one another."""
    eligible: Sets | None = None
    """The actions that could be taken, or None if all could."""
    exclude: Sets | None = None
    """The actions that must not be taken, even if they are eligible."""
    time: Floats | None = None
    """The time of the decision in seconds since 1970, where a date's age is measured against it."""
    frame: Frame | None = None
    """The raw columns, for a model of the user's own."""
    position: Ints | None = None
    """The row's position in its slate, from 0."""
    slate: Ints | None = None
    """A number that is the same for the rows of one slate."""
    above: Sets | None = None
    """The items higher in the slate, which cannot be taken again. Without them, a position's probabilities
    are marginal."""
    history: Histories | None = None
    """The items that came before the current one."""
    person: Hashes | None = None
    """A hash of the person whose context it is, where a log says. No policy looks at it."""

    def __len__(self) -> int:
        return len(self.number)

    def read_as(self, kinds: Kinds) -> "Contexts":
        """Return the contexts as they are for a policy that reads its features as these kinds.

        One pass may serve several policies, which need not agree on what kind a column is.
        """
        rereadings = {
            name: self.features[reread_name(name, kind)]
            for name, kind in kinds.items()
            if reread_name(name, kind) in self.features
        }
        return replace(self, features=self.features | rereadings) if rereadings else self

    def items_in(self, vocabulary: Vocabulary) -> Ints:
        """Return the code of each row's item in a vocabulary. The contexts must have items."""
        assert self.item is not None
        return self.item.into(vocabulary).codes


@dataclass(frozen=True)
class Rows(Columnar):
    """A batch of logged decisions, each with its context, action, propensity and outcomes."""

    contexts: Contexts
    """What was known before each decision."""
    action: Actions
    """The action that was taken."""
    outcomes: dict[str, Floats]
    """The reward and any other outcomes, by role. Higher is better: a loss has been negated."""
    propensity: Floats
    """The probability with which the row's logger took the action."""
    logger: Ints
    """The code of the logging policy that wrote the row."""
    weight: Floats
    """The number of the system's decisions that the row stands for: its sampling weight times its count."""
    group: Hashes | None = None
    """A hash of the row's group. The rows of one group are not independent."""
    time: Floats | None = None
    """The time of the decision, on the scale of the log's column. A `Clock` says what that is."""
    mixture: Floats | None = None
    """The loggers' mixed probability of the action, Σᵢ (nᵢ/n)·πᵢ(a|x), where each logger's is known."""
    targets: dict[str, Any] = field(default_factory=dict)
    """The columns that hold another policy's probability or action, by role."""
    count: Ints | None = None
    """The number of identical decisions that were summed into the row."""
    lot: Ints | None = None
    """The lot into which these decisions of a counted row were dealt. See `counted.py`."""
    serial: Hashes | None = None
    """A key that tells apart the decisions of one counted row, once each has a row of its own."""
    cell: Ints | None = None
    """The row's pair of a period and a logger, as the log's design numbers them."""
    period: Ints | None = None
    """The row's period in that design."""
    units: dict[str, Hashes] = field(default_factory=dict)
    """For each kind of unit in that design, a hash of the unit that the row belongs to."""
    local_mixture: Floats | None = None
    """The same probability as `mixture`, with the loggers' shares in the row's own stratum."""

    def __len__(self) -> int:
        return len(self.contexts)

    @property
    def reward(self) -> Floats:
        """The reward of each row. Higher is better."""
        return self.outcomes[REWARD]

    @property
    def is_unweighted(self) -> bool:
        """Whether every row stands for exactly one decision."""
        is_broadcast = self.weight.strides == (0,)
        weight = self.weight[:1] if is_broadcast else self.weight
        return self.count is None and bool((weight == 1).all())

    @property
    def denominator(self) -> Floats:
        """The denominator of the importance weight: the mixture where it is known, or else the propensity."""
        return self.propensity if self.mixture is None else self.mixture

    def entry_weights(self) -> Floats:
        """Return for each entry of the vocabulary the total weight of the rows whose action has it."""
        return np.bincount(self.action.codes, self.weight[self.action.owners()], len(self.action.vocabulary))

    @property
    def unit(self) -> Ints:
        """The key of each row's group, or its own key. Rows with different units are independent."""
        if self.group is not None:
            return self.group
        return self.key

    @property
    def key(self) -> Ints:
        """A number that is different for each decision."""
        return self.contexts.number if self.serial is None else self.serial

    @property
    def split_key(self) -> Ints:
        """A key such that rows with the same one stay on one side of a split."""
        return self.unit if self.lot is None else self.lot
