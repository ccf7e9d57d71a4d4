"""Rows as the positions of slates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from offpolicy.data import limits
from offpolicy.data.arrays import Bools, Ints, distinct
from offpolicy.data.cells import parse
from offpolicy.data.cells.inspector import Inspector
from offpolicy.data.ids import Actions, Sets
from offpolicy.data.sources.base import Source
from offpolicy.data.sources.wrappers import Together
from offpolicy.errors import require
from offpolicy.logs.columns.roles import Roles


def prepared(sources: Sequence[Source], roles: Roles) -> tuple[list[Source], Roles]:
    """Sources whose batches hold whole slates, and roles that know the positions.

    Where some run of rows with one slate id lacks the top position, slates are scattered, and are gathered.
    """
    slate, position = roles.columns.get("slate"), roles.columns["position"]
    positions, found = np.zeros(0), []
    for source in sources:
        if slate and not source.whole_slates:
            source = Together(source, str(source.find(slate)))
        lowest_top = -np.inf
        for batch in source.batches(source.present(filter(None, [slate, position]))):
            inspector = Inspector(source, batch)
            values = inspector.numbers(position)
            positions = np.union1d(positions, values[np.isfinite(values)])
            require(
                len(positions) <= limits.POSITIONS,
                f'{source.name}, column "{position}": it has more than {limits.POSITIONS} positions, the '
                "limit.",
            )
            if slate and len(batch):
                starts = np.flatnonzero(np.diff(inspector.ids(slate).codes, prepend=-2))
                lowest_top = np.fmax.reduce(np.fmin.reduceat(values, starts), initial=lowest_top)
        if isinstance(source, Together):
            source.gathers = bool(lowest_top > positions.min(initial=np.inf))
        found.append(source)
    return found, replace(roles, positions=tuple(positions.tolist()))


@dataclass(frozen=True)
class Slots:
    """Some rows, each with its slate and its position from 0."""

    slate: Ints
    position: Ints

    @cached_property
    def order(self) -> Ints:
        keys = self.slate.astype(np.int64) * (limits.POSITIONS + 1) + self.position
        return np.argsort(keys, kind="stable")  # which is quick on rows that are in order already

    @cached_property
    def _starts(self) -> Bools:
        ordered = self.slate[self.order]
        return np.asarray(np.append(True, ordered[1:] != ordered[:-1])[: len(ordered)])

    def _unsorted(self, values: Ints) -> Ints:
        found = np.empty_like(values)
        found[self.order] = values
        return found

    @cached_property
    def index(self) -> Ints:
        """The number of each row's slate among these."""
        return self._unsorted(np.cumsum(self._starts) - 1)

    @cached_property
    def top(self) -> Ints:
        """The first row of each row's slate."""
        return np.asarray(self.order[self._starts][self.index])

    @cached_property
    def rank(self) -> Ints:
        """How many of these rows are above each."""
        return np.asarray(
            self._unsorted(np.arange(len(self.slate))) - np.flatnonzero(self._starts)[self.index]
        )

    @cached_property
    def length(self) -> Ints:
        return np.bincount(self.index)[self.index]

    def at(self, rank: Ints, rows: Ints | slice = slice(None)) -> Ints:
        """The row with this rank, in the slate of each of these rows."""
        return np.asarray(self.order[np.flatnonzero(self._starts)[self.index[rows]] + rank])

    def above(self, action: Actions) -> Sets:
        owners = np.repeat(np.arange(len(self.rank)), self.rank)
        codes = action.codes[self.at(parse.positions(self.rank), owners)]
        return Sets(np.append(0, np.cumsum(self.rank)), codes, action.vocabulary)

    def first_with(self, flags: Bools) -> Ints:
        """Return the highest row of each row's slate that has the flag, or else the top."""
        flagged = self.order[flags[self.order]]
        slates, firsts = np.unique(self.index[flagged], return_index=True)
        rows = self.order[self._starts]
        rows[slates] = flagged[firsts]
        return np.asarray(rows[self.index])

    def anywhere(self, flags: Bools) -> Bools:
        """Whether some row of each row's slate has the flag."""
        return np.asarray(np.bincount(self.index, flags)[self.index] > 0)


def read_positions(inspector: Inspector, roles: Roles) -> Ints | None:
    if not (column := roles.columns.get("position")):
        return None
    values = inspector.numbers(column)
    inspector.reject(
        ~(values == np.floor(values)), column, "{} is not a position.\nNumber them from the top, as 1, 2, 3."
    )
    return np.searchsorted(roles.positions, values)


def read_slots(inspector: Inspector, roles: Roles, position: Ints | None) -> Slots | None:
    if position is None or not (column := roles.columns.get("slate")):
        return None
    return Slots(inspector.ids(column, "Every row needs its slate.").codes, position)


def with_shared_features(inspector: Inspector, roles: Roles) -> Inspector:
    """Return an inspector of the same batch, in which an empty feature has the value of its slate."""
    slate, position = roles.columns.get("slate"), roles.columns.get("position")
    columns = dict(inspector.batch.columns)
    features = [name for name in inspector.source.present(roles.features) if name in columns]
    filled = {name: parse.filled(columns[name]) for name in features} if slate and position else {}
    gappy = [name for name, is_filled in filled.items() if not is_filled.all()]
    slots = read_slots(inspector, roles, read_positions(inspector, roles)) if gappy else None
    if slots is None:
        return inspector
    for name in gappy:
        rows = np.where(filled[name], np.arange(len(slots.slate)), slots.first_with(filled[name]))
        columns[name] = columns[name].take(rows)
    return Inspector(inspector.source, replace(inspector.batch, columns=columns), inspector.excused)


def check(inspector: Inspector, roles: Roles, slots: Slots, action: Actions, logger: Ints) -> None:
    def repeats(values: Ints) -> Bools:
        keys = slots.index * (int(values.max(initial=0)) + 2) + values + 1
        if len(distinct(keys)) == len(keys):
            return np.zeros(len(keys), bool)
        return np.asarray(np.bincount(np.unique(keys, return_index=True)[1], minlength=len(keys)) == 0)

    slate, position = roles.columns["slate"], roles.columns["position"]
    twice = repeats(slots.position)
    inspector.reject(
        twice,
        position,
        f'its slate has the position {{}} already.\nEach showing needs its own id in "{slate}".',
    )
    inspector.reject(
        repeats(action.codes),
        roles.columns["action"],
        'its slate has the item "{}" already.\nA slate shows an item once.',
    )
    if not roles.marginal:
        inspector.reject(
            (slots.rank != slots.position) & ~slots.anywhere(twice | inspector.bad),
            position,
            "a position above {} is missing from its slate.\nKeep every row of a slate, in one file; or "
            "pass --marginal, if the propensities are so.",
        )
    if "logger" in roles.columns:
        inspector.reject(
            logger != logger[slots.top],
            roles.columns["logger"],
            '"{}" is not the logger of the top of its slate.\nOne logger makes a whole slate.',
        )
