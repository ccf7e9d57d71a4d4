"""A log that has been checked once, and can be read again in batches, anywhere."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from itertools import chain
from operator import or_
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from offpolicy.actions.base import ActionSpace
from offpolicy.data.arrays import Bools, Column, Floats, Hashes, Ints, Table
from offpolicy.data.cells import times
from offpolicy.data.cells.kinds import DATES, Kind, Kinds
from offpolicy.data.hashing import mix, uniform
from offpolicy.data.ids import Vocabulary
from offpolicy.data.inspection.inspector import Inspector
from offpolicy.data.inspection.profiles import YesNoSpelling
from offpolicy.data.notices import Notice
from offpolicy.data.seeds import Stream
from offpolicy.data.sources.base import Batch, Source
from offpolicy.data.workers import Workers, add_up
from offpolicy.logs.batches import counted
from offpolicy.logs.batches.frames import Frame, Wanted
from offpolicy.logs.batches.histories import HISTORY
from offpolicy.logs.batches.rows import EXCLUDE, Contexts, Rows, reread_name
from offpolicy.logs.cells import Cells
from offpolicy.logs.checks.survey import Tally, tally_by_logger
from offpolicy.logs.columns import slates
from offpolicy.logs.columns.parsing import Parser
from offpolicy.logs.columns.roles import LOGGER_PROPENSITY, Roles

T = TypeVar("T")
LONG_LOG = 1 << 20
"""The number of rows beyond which a sample is not worth a pass of its own."""
SAMPLED_PIECES = 8
"""The number of pieces whose first rows stand for a long log."""
DECISION_ROLES = ("action", "item", HISTORY, "eligible", EXCLUDE)
"""The roles whose columns are read only if `NeededColumns.decision` asks for them."""


@dataclass(frozen=True)
class NeededColumns:
    """The columns that a pass must read, beyond reward, propensity, logger, weight, group and time.

    `a | b` is what a pass must read to serve both. Where they disagree on a feature's kind, that of `a` is
    read under the feature's name and that of `b` becomes a rereading.
    """

    features: Kinds = field(default_factory=dict)
    """The features, each with the kind as which it is read."""
    decision: bool = True
    """Whether to read the action, the item, its history, and the eligible and excluded actions."""
    lenient: Kinds = field(default_factory=dict)
    """The features whose unreadable cells count as empty."""
    raw: Wanted | None = None
    """The columns of the pandas frame for a model of the user's own, if one is needed."""
    rereadings: frozenset[tuple[str, Kind]] = frozenset()
    """The features that another policy reads as another kind, each with that kind."""

    @property
    def kinds(self) -> Kinds:
        """The kind of every feature to read, lenient or not."""
        return {**self.lenient, **self.features}

    @property
    def has_dates(self) -> bool:
        """Whether some feature is read as a date."""
        return any(kind in DATES for _, kind in (*self.kinds.items(), *self.rereadings))

    def __or__(self, other: "NeededColumns") -> "NeededColumns":
        differing = {
            (name, kind) for name, kind in other.features.items() if self.features.get(name, kind) != kind
        }
        return NeededColumns(
            features={**other.features, **self.features},
            decision=self.decision or other.decision,
            lenient={**other.lenient, **self.lenient},
            raw=self.raw if other.raw is None else {**other.raw, **(self.raw or {})},
            rereadings=self.rereadings | other.rereadings | differing,
        )

    @staticmethod
    def of_all(needs: Iterable["NeededColumns"]) -> "NeededColumns":
        """Return what one pass must read to serve all of these needs."""
        return reduce(or_, needs, NeededColumns(decision=False))


@dataclass(frozen=True)
class Step:
    """Something done to each batch as it is read, such as a filter or the estimation of propensities."""

    apply: Callable[[Rows], Rows]
    """The function from a batch to the changed batch."""
    need: NeededColumns = NeededColumns(decision=False)
    """The columns that the function uses."""


@dataclass(frozen=True)
class Piece:
    """A part of the log that one worker reads."""

    source: Source
    """The source of its rows."""
    file_logger: str
    """The name of its logger, if no column gives one."""
    start: int
    """The number of the log's rows that come before it."""
    dropped: Ints
    """The sorted places, as in `Batch.places`, of the rows that are left out."""


@dataclass(frozen=True)
class Reader:
    """All that a worker needs to turn a piece into rows."""

    roles: Roles
    """The role of each column."""
    actions: Vocabulary
    """The log's actions, by which those of every batch are coded."""
    items: Vocabulary
    """The ids in the log's item column."""
    loggers: Vocabulary
    """The names of the log's loggers."""
    shares: Floats | None
    """Each logger's share of the log, where each has a `propensity_<logger>` column."""
    steps: tuple[Step, ...] = ()
    """The steps that are applied to each batch, in order."""
    cells: Cells | None = None
    """The cells of the log's design, where the loggers' shares differ from one stratum to the next."""

    def read(self, piece: Piece, need: NeededColumns) -> Iterator[Rows]:
        """Yield the rows of a piece in batches, with every step applied. No batch is empty."""
        for step in self.steps:
            need |= step.need
        wanted_roles = self._roles_to_read(need)
        names = [
            *(self.roles.columns[role] for role in wanted_roles),
            *piece.source.behind(need.kinds),
            *(need.raw or ()),
        ]
        start = piece.start
        for batch in piece.source.batches(piece.source.present(names)):
            is_dropped = _dropped_rows(batch, piece.dropped)
            inspector = slates.with_shared_features(Inspector(piece.source, batch, is_dropped), self.roles)
            parser = Parser(inspector, self.roles, wanted_roles, piece.file_logger)
            rows = self._rows(parser, need, _row_numbers(start, len(batch), is_dropped))
            inspector.insist()
            if is_dropped is not None:
                rows = rows[~is_dropped]
            start += len(rows)
            yield from self._apply_steps(rows)

    def _roles_to_read(self, need: NeededColumns) -> list[str]:
        skipped = set() if need.decision else set(DECISION_ROLES)
        if self.roles.propensity_needs_action:
            skipped.discard("action")
        return [role for role in self.roles.columns if role not in skipped]

    def _apply_steps(self, rows: Rows) -> Iterator[Rows]:
        """Yield what the steps leave of a batch. Rows with a count are first dealt into lots."""
        parts = [rows] if rows.count is None else counted.deal_into_lots(rows)
        for part in parts:
            for step in self.steps:
                if len(part):
                    part = step.apply(part)
            if len(part):
                yield part

    def _rows(self, parser: Parser, need: NeededColumns, number: Ints) -> Rows:
        """Parse one batch, whose rows have these numbers in the log. The inspector collects any faults."""
        inspector = parser.inspector
        time = parser.time()
        features = self._features(inspector, need)
        action = parser.action()
        item = parser.item()
        eligible = parser.eligible(action)
        excluded = parser.exclude(action)
        logger = parser.logger().into(self.loggers).codes
        propensity = parser.propensity()
        weight = parser.weight()
        count = parser.count()
        position = slates.read_positions(inspector, self.roles)
        mixture, local_mixture = self._mixtures(parser, logger, propensity, time)
        contexts = Contexts(
            number=number,
            features=features,
            item=item and item.into(self.items),
            eligible=eligible and eligible.into(self.actions).or_everything(),
            exclude=excluded and excluded.into(self.actions),
            time=times.from_epoch(time) if time is not None and need.has_dates else None,
            frame=None if need.raw is None else Frame.of(inspector, need.raw),
            position=position,
            history=parser.history(),
        )
        rows = Rows(
            contexts=contexts,
            action=action.into(self.actions) if need.decision else action,
            outcomes=parser.outcomes(),
            propensity=propensity,
            logger=logger,
            weight=weight if count is None else weight * count,
            group=parser.group(),
            time=time,
            mixture=mixture,
            targets=parser.targets(),
            count=count,
            local_mixture=local_mixture,
        )
        slots = slates.read_slots(inspector, self.roles, position)
        return rows if slots is None else self._in_slates(rows, slots, need)

    def _features(self, inspector: Inspector, need: NeededColumns) -> dict[str, Floats | Column]:
        """Read the needed features of a batch."""
        eligible_column = self.roles.columns.get("eligible")
        lenient = Inspector(inspector.source, inspector.batch)  # nobody asks this one for its faults
        strict = inspector.for_features()
        features = {}
        for name, kind in need.lenient.items():
            features[name] = lenient.feature(name, kind, eligible_column)
        for name, kind in need.features.items():
            features[name] = strict.feature(name, kind, eligible_column)
        for name, kind in need.rereadings:
            features[reread_name(name, kind)] = strict.feature(name, kind, eligible_column)
        return features

    def _in_slates(self, rows: Rows, slots: slates.Slots, need: NeededColumns) -> Rows:
        """Give each row its slate and the items above it.

        A slate's rows take the group and the time of its top row, so that no split parts them.
        """
        slate = rows.contexts.number[slots.top]
        above = slots.above(rows.action) if need.decision and not self.roles.marginal else None
        return replace(
            rows,
            contexts=replace(rows.contexts, slate=slate, above=above),
            group=mix(slate) if rows.group is None else rows.group[slots.top],
            time=None if rows.time is None else rows.time[slots.top],
        )

    def _mixtures(
        self, parser: Parser, logger: Ints, propensity: Floats, time: Floats | None
    ) -> tuple[Floats | None, Floats | None]:
        """Return the probability of each logged action under two mixtures of the loggers.

        The first mixes them by their shares of the log, and the second by their shares of the row's stratum.
        Either is None where those shares are not known.
        """
        if self.shares is None:
            return None, None
        cell = None if self.cells is None else self.cells.of(time, logger)
        mixture = np.zeros(len(logger))
        local_mixture = np.zeros(len(logger))
        for code, name in enumerate(self.loggers.tolist()):
            column = self.roles.columns[LOGGER_PROPENSITY + name]
            probability = _logger_probability(parser, column, logger == code, propensity)
            mixture += self.shares[code] * probability
            if self.cells is not None:
                local_mixture += self.cells.shares_of(code)[cell] * probability
        return mixture, None if cell is None else local_mixture


def _logger_probability(parser: Parser, column: str, wrote_row: Bools, propensity: Floats) -> Floats:
    """Read one logger's probability of each logged action.

    In the rows which that logger wrote, the column must agree with the propensity, up to rounding.
    """
    probability = parser.probabilities(column, may_be_zero=True)
    parser.inspector.reject(
        wrote_row & (np.abs(probability - propensity) > 0.02 * propensity + 1e-3),
        column,
        "{} is not the propensity of this row, which that logger wrote.\n"
        "The column must hold the logger's probability of the logged action; if not, --ignore it.",
    )
    return np.where(wrote_row, propensity, probability)


def _dropped_rows(batch: Batch, dropped_places: Ints) -> Bools | None:
    """Mark the rows of a batch that are at these sorted places, or return None if there are no places."""
    if not len(dropped_places):
        return None
    nearest = np.searchsorted(dropped_places, batch.places).clip(max=len(dropped_places) - 1)
    return np.asarray(dropped_places[nearest] == batch.places)


def _row_numbers(start: int, size: int, is_dropped: Bools | None) -> Ints:
    """Return the number in the log of each row of a batch, counting from `start` only those that are kept."""
    if is_dropped is None:
        return np.arange(start, start + size)
    return np.asarray(start + np.cumsum(~is_dropped) - 1)


@dataclass(frozen=True, eq=False, repr=False)
class LogData:
    """A checked log. It holds no rows: each pass reads them again from the pieces, in batches."""

    pieces: Sequence[Piece]
    """The parts that can be read at the same time."""
    length: int
    """The number of rows in the input, before any filter. With a count column, the tallies have more."""
    reader: Reader
    """The reader that turns a piece into rows."""
    tallies: Mapping[str, Tally]
    """The totals of each logger, by name and in the order of `loggers`."""
    kinds: Kinds
    """The kind of each feature."""
    workers: Workers
    """The threads or the cluster on which passes run."""
    skipped: int = 0
    """The number of rows that were left out as bad, unlabelled or waiting."""
    waiting: int = 0
    """The number of those that still wait for their rewards."""
    notices: tuple[Notice, ...] = ()
    """The warnings that reading gave."""
    action_features: Table | None = None
    """A table whose first column is the action's id, and whose others have been read as features."""
    groups: Hashes = field(default_factory=lambda: np.zeros(0, np.uint64))
    """The smallest hashes of the groups, as the survey kept them."""
    skimmed: bool = False
    """Whether `kinds` rests on the first rows only, because no policy will use the features."""
    yes_no_spellings: Mapping[str, YesNoSpelling] = field(default_factory=dict)
    """The features that are written as yes and no, each with its spelling of those."""

    @property
    def roles(self) -> Roles:
        """The role of each column."""
        return self.reader.roles

    @property
    def space(self) -> ActionSpace:
        """The kind of action."""
        return self.roles.space

    @property
    def actions(self) -> Vocabulary:
        """Every entry that was taken or was eligible in some row."""
        return self.reader.actions

    @property
    def loggers(self) -> Vocabulary:
        """The names of the loggers."""
        return self.reader.loggers

    @property
    def has_items(self) -> bool:
        """Whether each context has a current item."""
        return "item" in self.roles.columns

    @property
    def named_roles(self) -> dict[str, str]:
        """The column of each role, with a reward that is a loss listed under "loss"."""
        renamed = {"reward": "loss"} if self.roles.reward.is_loss else {}
        return {renamed.get(role, role): column for role, column in self.roles.columns.items()}

    @property
    def shown_kinds(self) -> dict[str, str]:
        """The kind of each feature as users see it, with all orders of day and month called "date"."""
        return {name: "date" if kind in DATES else kind for name, kind in self.kinds.items()}

    @cached_property
    def whole(self) -> Tally:
        """The totals over all loggers."""
        return add_up([Tally(), *self.tallies.values()])

    @property
    def everything(self) -> NeededColumns:
        """The need for every feature. Features that were only skimmed are read leniently."""
        return NeededColumns(lenient=self.kinds) if self.skimmed else NeededColumns(self.kinds)

    def then(self, step: Step) -> "LogData":
        """Return the log with one more step applied to each batch. The tallies stay as they are."""
        return self._with_reader(replace(self.reader, steps=(*self.reader.steps, step)))

    def where(self, keep: Callable[[Rows], Bools]) -> "LogData":
        """Return the log of the rows that `keep` marks, with its own tallies and mixture of loggers."""
        return self.changed_by(Step(partial(_filtered, keep)))

    def changed_by(self, step: Step) -> "LogData":
        """Return the log with one more step, and with its tallies made again in one pass."""
        changed = self.then(step)
        tallies = changed.total(partial(_tally_array, self.loggers), NeededColumns(decision=False))
        shares = None
        if tallies is None:
            tallies = np.full(len(self.loggers), Tally())
        elif self.reader.shares is not None:
            weights = np.array([tally.weight for tally in tallies])
            shares = weights / weights.sum()
        by_logger = dict(zip(self.loggers.tolist(), tallies, strict=True))
        return replace(changed, tallies=by_logger, reader=replace(changed.reader, shares=shares))

    def with_roles(self, columns: Mapping[str, str]) -> "LogData":
        """Return the log with more roles filled. `columns` gives the column of each."""
        roles = replace(self.roles, columns={**self.roles.columns, **columns})
        return self._with_reader(replace(self.reader, roles=roles))

    def without_mixture(self) -> "LogData":
        """Return the log that does not read the `propensity_<logger>` columns, and so has no mixture."""
        columns = {
            role: name for role, name in self.roles.columns.items() if not role.startswith(LOGGER_PROPENSITY)
        }
        roles = replace(self.roles, columns=columns)
        return self._with_reader(replace(self.reader, roles=roles, shares=None))

    def _with_reader(self, reader: Reader) -> "LogData":
        return replace(self, reader=reader)

    def total(self, function: Callable[[Rows], T], need: NeededColumns) -> T | None:
        """Apply `function` to every batch in one pass, and return the sum, or None if there is no row."""
        return _sum_or_none(self.workers.map(partial(_piece_total, self.reader, need, function), self.pieces))

    def unfiltered_total(self, function: Callable[[Rows], T], need: NeededColumns) -> T | None:
        """Return the `total` over every row of the input, with no step applied."""
        log = self.without_mixture()
        return log._with_reader(replace(log.reader, steps=())).total(function, need)

    def sample(self, most: int, need: NeededColumns, seed: int) -> Rows:
        """Return every row, or about `most` of them in whole groups. There must be a row to draw."""
        return Rows.join(self._sampled_batches(most, need, seed))

    def quick_sample(self, most: int, need: NeededColumns, seed: int) -> Rows:
        """Return a `sample`, reading only the first batches of a few pieces if the log is long."""
        is_long = len(self.pieces) > 1 and self.whole.rows > LONG_LOG
        needs_full_pass = "count" in self.roles.columns or "slate" in self.roles.columns
        batches = []
        if is_long and not needs_full_pass:
            pieces = spread_out(self.pieces)
            read_first_rows = partial(_first_rows, self.reader, need, most // len(pieces))
            batches = list(chain.from_iterable(self.workers.map(read_first_rows, pieces)))
        return Rows.join(batches or self._sampled_batches(most, need, seed))

    def _sampled_batches(self, most: int, need: NeededColumns, seed: int) -> list[Rows]:
        share = most / self.whole.rows
        if "count" in self.roles.columns:
            return self.then(Step(partial(counted.single_decisions, share=share, seed=seed)))._batches(need)
        if share >= 1:
            return self._batches(need)
        batches = self.then(Step(partial(_thinned, share=share, seed=seed, by_group=True)))._batches(need)
        if most / 20 < sum(map(len, batches)) < most * 2:
            return batches
        # A few huge groups cannot be sampled whole.
        return self.then(Step(partial(_thinned, share=share, seed=seed, by_group=False)))._batches(need)

    def _batches(self, need: NeededColumns) -> list[Rows]:
        """Read all the batches into memory."""
        return self.total(_in_a_list, need) or []


def spread_out(pieces: Sequence[T]) -> list[T]:
    """Pick the few evenly spaced pieces whose first rows stand for a long log."""
    indices = np.unique(np.linspace(0, len(pieces) - 1, SAMPLED_PIECES).astype(int))
    return [pieces[index] for index in indices]


# These are functions of the module, and not lambdas, so that they can be sent to a cluster's workers.


def _in_a_list(rows: Rows) -> list[Rows]:
    return [rows]


def _filtered(keep: Callable[[Rows], Bools], rows: Rows) -> Rows:
    return rows[keep(rows)]


def _tally_array(loggers: Vocabulary, rows: Rows) -> NDArray[np.object_]:
    """Return a batch's tallies as an array, so that those of two batches add up logger by logger."""
    return np.array(list(tally_by_logger(rows, loggers).values()))


def _thinned(rows: Rows, share: float, seed: int, by_group: bool) -> Rows:
    """Keep a random share of the rows, in whole groups or one by one."""
    keys = rows.unit if by_group else rows.contexts.number
    return rows[uniform(keys, Stream.SAMPLE.salt(seed)) < share]


def _first_rows(reader: Reader, need: NeededColumns, count: int, piece: Piece) -> list[Rows]:
    """Return about `count` evenly spaced rows of a piece's first batch, in a list of at most one batch."""
    for rows in reader.read(piece, need):
        stride = max(len(rows) // count, 1)
        return [rows[np.arange(0, len(rows), stride)]]
    return []


def _piece_total(
    reader: Reader, need: NeededColumns, function: Callable[[Rows], T], piece: Piece
) -> T | None:
    return _sum_or_none(map(function, reader.read(piece, need)))


def _sum_or_none(parts: Iterable[T | None]) -> T | None:
    """Add up the parts that are not None, as they come. Return None if there is no such part."""
    present = (part for part in parts if part is not None)
    first = next(present, None)
    return None if first is None else add_up(chain([first], present))
