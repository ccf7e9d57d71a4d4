"""Rows as the positions of slates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from offpolicy.data import limits
from offpolicy.data.arrays import Bools, Ints, distinct
from offpolicy.data.cells import parse
from offpolicy.data.ids import Actions, Sets
from offpolicy.data.inspection.inspector import Inspector
from offpolicy.data.sources.base import Source
from offpolicy.data.sources.wrappers import KeptTogether
from offpolicy.errors import require
from offpolicy.logs.columns.roles import Roles


def prepared(sources: Sequence[Source], roles: Roles) -> tuple[list[Source], Roles]:
    """Return sources whose batches hold whole slates, and the roles with the log's positions filled in.

    This takes one pass over the slate and position columns. Where some run of rows with one slate id lacks
    the top position, the slates are scattered through the file, and its source is told to gather them.
    """
    slate_column = roles.columns.get("slate")
    position_column = roles.columns["position"]
    positions = np.zeros(0)
    prepared_sources = []
    for source in sources:
        if slate_column and not source.whole_slates:
            source = KeptTogether(source, str(source.find(slate_column)))
        lowest_top = -np.inf  # the furthest down that the top of any run lies
        for batch in source.batches(source.present(filter(None, [slate_column, position_column]))):
            inspector = Inspector(source, batch)
            values = inspector.numbers(position_column)
            positions = np.union1d(positions, values[np.isfinite(values)])
            require(
                len(positions) <= limits.POSITIONS,
                f'{source.name}, column "{position_column}": '
                f"it has more than {limits.POSITIONS} positions, the limit.",
            )
            if slate_column and len(batch):
                run_starts = np.flatnonzero(np.diff(inspector.ids(slate_column).codes, prepend=-2))
                run_tops = np.fmin.reduceat(values, run_starts)
                lowest_top = np.fmax.reduce(run_tops, initial=lowest_top)
        if isinstance(source, KeptTogether):
            source.gathers = bool(lowest_top > positions.min(initial=np.inf))
        prepared_sources.append(source)
    return prepared_sources, replace(roles, positions=tuple(positions.tolist()))


@dataclass(frozen=True)
class Slots:
    """The way in which some rows, in any order, make up slates. Every array has one entry for each row."""

    slate: Ints
    """A number that is the same for the rows of one slate."""
    position: Ints
    """The row's position in its slate, from 0."""

    @cached_property
    def order(self) -> Ints:
        """The indices that sort the rows by slate, and then by position."""
        keys = self.slate.astype(np.int64) * (limits.POSITIONS + 1) + self.position
        return np.argsort(keys, kind="stable")  # which is quick on rows that are in order already

    @cached_property
    def _starts_slate(self) -> Bools:
        """Whether each of the sorted rows is the first of its slate."""
        ordered = self.slate[self.order]
        return np.asarray(np.append(True, ordered[1:] != ordered[:-1])[: len(ordered)])

    def _unsorted(self, sorted_values: Ints) -> Ints:
        """Put values for the sorted rows back into the rows' own order."""
        values = np.empty_like(sorted_values)
        values[self.order] = sorted_values
        return values

    @cached_property
    def index(self) -> Ints:
        """The number of each row's slate among these slates, from 0."""
        return self._unsorted(np.cumsum(self._starts_slate) - 1)

    @cached_property
    def top(self) -> Ints:
        """The top row of each row's slate."""
        return np.asarray(self.order[self._starts_slate][self.index])

    @cached_property
    def rank(self) -> Ints:
        """The number of these rows that are above each row in its slate."""
        sorted_place = self._unsorted(np.arange(len(self.slate)))
        return np.asarray(sorted_place - np.flatnonzero(self._starts_slate)[self.index])

    @cached_property
    def length(self) -> Ints:
        """The number of rows in each row's slate."""
        return np.bincount(self.index)[self.index]

    def at(self, rank: Ints, rows: Ints | slice = slice(None)) -> Ints:
        """Return the row that has this rank, in the slate of each of these rows."""
        slate_starts = np.flatnonzero(self._starts_slate)
        return np.asarray(self.order[slate_starts[self.index[rows]] + rank])

    def above(self, action: Actions) -> Sets:
        """Return for each row the set of the actions above it in its slate."""
        rows = np.repeat(np.arange(len(self.rank)), self.rank)
        codes = action.codes[self.at(parse.positions(self.rank), rows)]
        return Sets(np.append(0, np.cumsum(self.rank)), codes, action.vocabulary)

    def first_with(self, flags: Bools) -> Ints:
        """Return the highest row of each row's slate that has the flag, or else the top."""
        flagged = self.order[flags[self.order]]
        flagged_slates, firsts = np.unique(self.index[flagged], return_index=True)
        row_of_slate = self.order[self._starts_slate]
        row_of_slate[flagged_slates] = flagged[firsts]
        return np.asarray(row_of_slate[self.index])

    def anywhere(self, flags: Bools) -> Bools:
        """Say for each row whether some row of its slate has the flag."""
        return np.asarray(np.bincount(self.index, flags)[self.index] > 0)

    def repeats(self, values: Ints) -> Bools:
        """Mark the rows whose value, which is at least -1, an earlier row of the same slate has too."""
        keys = self.index * (int(values.max(initial=0)) + 2) + values + 1
        if len(distinct(keys)) == len(keys):
            return np.zeros(len(keys), bool)
        is_repeat = np.ones(len(keys), bool)
        is_repeat[np.unique(keys, return_index=True)[1]] = False
        return is_repeat


def read_positions(inspector: Inspector, roles: Roles) -> Ints | None:
    """Read each row's position in its slate, counted from 0, or return None if the log has no positions."""
    if not (column := roles.columns.get("position")):
        return None
    values = inspector.numbers(column)
    is_whole = values == np.floor(values)
    inspector.reject(~is_whole, column, "{} is not a position.\nNumber them from the top, as 1, 2, 3.")
    return np.searchsorted(roles.positions, values)


def read_slots(inspector: Inspector, roles: Roles, position: Ints | None) -> Slots | None:
    """Read the slate of each row, or return None if the log lacks positions or slate ids."""
    column = roles.columns.get("slate")
    if position is None or not column:
        return None
    return Slots(inspector.ids(column, "Every row needs its slate.").codes, position)


def with_shared_features(inspector: Inspector, roles: Roles) -> Inspector:
    """Return an inspector of the same batch, in which an empty feature has the value of its slate."""
    if not roles.columns.get("slate") or not roles.columns.get("position"):
        return inspector
    columns = dict(inspector.batch.columns)
    features = [name for name in inspector.source.present(roles.features) if name in columns]
    is_filled = {name: parse.filled(columns[name]) for name in features}
    with_gaps = [name for name in is_filled if not is_filled[name].all()]
    if not with_gaps:
        return inspector
    slots = read_slots(inspector, roles, read_positions(inspector, roles))
    assert slots is not None
    for name in with_gaps:
        rows = np.where(is_filled[name], np.arange(len(slots.slate)), slots.first_with(is_filled[name]))
        columns[name] = columns[name].take(rows)
    return Inspector(inspector.source, replace(inspector.batch, columns=columns), inspector.excused)


def check(inspector: Inspector, roles: Roles, slots: Slots, action: Actions, logger: Ints) -> None:
    """Reject the rows of slates that repeat a position or an item, lack a position, or mix loggers."""
    slate_column = roles.columns["slate"]
    position_column = roles.columns["position"]
    repeats_position = slots.repeats(slots.position)
    inspector.reject(
        repeats_position,
        position_column,
        f'its slate has the position {{}} already.\nEach showing needs its own id in "{slate_column}".',
    )
    inspector.reject(
        slots.repeats(action.codes),
        roles.columns["action"],
        'its slate has the item "{}" already.\nA slate shows an item once.',
    )
    if not roles.marginal:
        inspector.reject(
            (slots.rank != slots.position) & ~slots.anywhere(repeats_position | inspector.bad),
            position_column,
            "a position above {} is missing from its slate.\nKeep every row of a slate, in one file; or "
            "pass --marginal, if the propensities are so.",
        )
    if "logger" in roles.columns:
        inspector.reject(
            logger != logger[slots.top],
            roles.columns["logger"],
            '"{}" is not the logger of the top of its slate.\nOne logger makes a whole slate.',
        )
