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
from offpolicy.data.arrays import Bools, Floats, Hashes, Ints, Table
from offpolicy.data.cells import parse, times
from offpolicy.data.cells.inspector import Inspector
from offpolicy.data.cells.kinds import YesNoSpelling
from offpolicy.data.cells.parse import Kind, Kinds
from offpolicy.data.hashing import mix, uniform
from offpolicy.data.ids import Sets, Vocabulary
from offpolicy.data.notices import Notice
from offpolicy.data.seeds import Stream
from offpolicy.data.sources.base import Batch, Source
from offpolicy.data.workers import Workers, add_up
from offpolicy.logs.batches import counted
from offpolicy.logs.batches.frames import Frame, Wanted
from offpolicy.logs.batches.histories import HISTORY
from offpolicy.logs.batches.rows import Contexts, Rows, reread
from offpolicy.logs.cells import Cells
from offpolicy.logs.checks.survey import Tally, tally
from offpolicy.logs.columns import slates
from offpolicy.logs.columns.parsing import Parser
from offpolicy.logs.columns.roles import Roles

T = TypeVar("T")
LONG_LOG = 1 << 20
"""From so many rows on, a sample is not worth a pass of its own."""
DECISION = ("action", "item", HISTORY, "eligible")


@dataclass(frozen=True)
class NeededColumns:
    """The columns that a pass must read, beyond reward, propensity, logger, weight, group and time."""

    features: Kinds = field(default_factory=dict)
    decision: bool = True
    """The action, the item, its history and the eligible actions."""
    lenient: Kinds = field(default_factory=dict)
    """Features whose unreadable cells count as empty."""
    raw: Wanted | None = None
    """The columns of the frame, if one is needed."""
    rereadings: frozenset[tuple[str, Kind]] = frozenset()
    """Features that another policy reads as another kind."""

    @property
    def kinds(self) -> Kinds:
        return {**self.lenient, **self.features}

    def __or__(self, other: "NeededColumns") -> "NeededColumns":
        differing = {
            (name, kind) for name, kind in other.features.items() if self.features.get(name, kind) != kind
        }
        return NeededColumns(
            {**other.features, **self.features},
            self.decision or other.decision,
            {**other.lenient, **self.lenient},
            self.raw if other.raw is None else {**other.raw, **(self.raw or {})},
            self.rereadings | other.rereadings | differing,
        )

    @staticmethod
    def of_all(needs: Iterable["NeededColumns"]) -> "NeededColumns":
        return reduce(or_, needs, NeededColumns(decision=False))


@dataclass(frozen=True)
class Step:
    """Something done to each batch as it is read: a filter, or estimated propensities."""

    apply: Callable[[Rows], Rows]
    need: NeededColumns = NeededColumns(decision=False)


@dataclass(frozen=True)
class Piece:
    """A part of the log that one worker reads."""

    source: Source
    file_logger: str
    start: int
    """How many rows of the log come before it."""
    dropped: Ints


@dataclass(frozen=True)
class Reader:
    """All that a worker needs to turn a piece into rows."""

    roles: Roles
    actions: Vocabulary
    items: Vocabulary
    loggers: Vocabulary
    shares: Floats | None
    """Each logger's share of the log, where each has a `propensity_<logger>` column."""
    steps: tuple[Step, ...] = ()
    cells: Cells | None = None
    """Of the log's design, where the loggers' shares differ from one stratum to the next."""

    def read(self, piece: Piece, need: NeededColumns) -> Iterator[Rows]:
        for step in self.steps:
            need |= step.need
        unwanted = set() if need.decision else set(DECISION)
        unwanted -= {"action"} if self.roles.propensity_needs_action else set()
        wanted = [role for role in self.roles.columns if role not in unwanted]
        names = [
            *(self.roles.columns[role] for role in wanted),
            *piece.source.behind(need.kinds),
            *(need.raw or ()),
        ]
        start = piece.start
        for batch in piece.source.batches(piece.source.present(names)):
            dropped = _dropped(batch, piece.dropped)
            inspector = slates.with_shared_features(Inspector(piece.source, batch, dropped), self.roles)
            number = (
                np.arange(start, start + len(batch)) if dropped is None else start + np.cumsum(~dropped) - 1
            )
            rows = self._rows(Parser(inspector, self.roles, wanted, piece.file_logger), need, number)
            inspector.insist()
            rows = rows if dropped is None else rows[~dropped]
            start += len(rows)
            for part in [rows] if rows.count is None else counted.dealt(rows):
                for step in self.steps:
                    part = step.apply(part) if len(part) else part
                if len(part):
                    yield part

    def _rows(self, parser: Parser, need: NeededColumns, number: Ints) -> Rows:
        inspector = parser.inspector
        forgiving = Inspector(inspector.source, inspector.batch)
        cells, order_column, time = (
            inspector.for_features(),
            self.roles.columns.get("eligible"),
            parser.time(),
        )
        features = {name: forgiving.feature(name, kind, order_column) for name, kind in need.lenient.items()}
        features |= {name: cells.feature(name, kind, order_column) for name, kind in need.features.items()}
        features |= {
            reread(name, kind): cells.feature(name, kind, order_column) for name, kind in need.rereadings
        }
        has_dates = any(kind in parse.DATES for _, kind in (*need.kinds.items(), *need.rereadings))
        action, item = parser.action(), parser.item()
        eligible = parser.eligible(action)
        logger, propensity = parser.logger().into(self.loggers).codes, parser.propensity()
        weight, count = parser.weight(), parser.count()
        position = slates.read_positions(inspector, self.roles)
        mixture, local_mixture = self._mixtures(parser, logger, propensity, time)
        rows = Rows(
            Contexts(
                number,
                features,
                item and item.into(self.items),
                eligible and self._offers(eligible),
                times.from_epoch(time) if has_dates and time is not None else None,
                None if need.raw is None else Frame.of(inspector, need.raw),
                position,
                history=parser.history(),
            ),
            action.into(self.actions) if need.decision else action,
            parser.outcomes(),
            propensity,
            logger,
            weight if count is None else weight * count,
            parser.group(),
            time,
            mixture,
            parser.targets(),
            count,
            local_mixture=local_mixture,
        )
        slots = slates.read_slots(inspector, self.roles, position)
        return rows if slots is None else self._in_slates(rows, slots, need)

    def _in_slates(self, rows: Rows, slots: slates.Slots, need: NeededColumns) -> Rows:
        """A slate's rows take the group and the time of its top, so that no split parts them."""
        slate = rows.contexts.number[slots.top]
        above = slots.above(rows.action) if need.decision and not self.roles.marginal else None
        return replace(
            rows,
            contexts=replace(rows.contexts, slate=slate, above=above),
            group=mix(slate) if rows.group is None else rows.group[slots.top],
            time=None if rows.time is None else rows.time[slots.top],
        )

    def _offers(self, eligible: Sets) -> Sets:
        return eligible.into(self.actions).or_everything()

    def _mixtures(
        self, parser: Parser, logger: Ints, propensity: Floats, time: Floats | None
    ) -> tuple[Floats | None, Floats | None]:
        """Mix the loggers' probabilities by their shares of the log, and by their shares of each stratum."""
        if self.shares is None:
            return None, None
        cell = None if self.cells is None else self.cells.of(time, logger)
        mixture, local = np.zeros((2, len(logger)))
        for code, name in enumerate(self.loggers.tolist()):
            column = self.roles.columns[f"propensity_{name}"]
            probability, own = parser.probabilities(column, may_be_zero=True), logger == code
            parser.inspector.reject(
                own & (np.abs(probability - propensity) > 0.02 * propensity + 1e-3),
                column,
                "{} is not the propensity of this row, which that logger wrote.\n"
                "The column must hold the logger's probability of the logged action; if not, --ignore it.",
            )
            probability = np.where(own, propensity, probability)
            mixture += self.shares[code] * probability
            if self.cells is not None:
                local += self.cells.shares_of(code)[cell] * probability
        return mixture, None if cell is None else local


def _dropped(batch: Batch, places: Ints) -> Bools | None:
    if not len(places):
        return None
    return np.asarray(places[np.searchsorted(places, batch.places).clip(max=len(places) - 1)] == batch.places)


@dataclass(frozen=True, eq=False, repr=False)
class LogData:
    pieces: Sequence[Piece]
    length: int
    """Rows in the input, before any filter. With a count column, the tallies have more."""
    reader: Reader
    tallies: Mapping[str, Tally]
    """By logger, in the order of `loggers`."""
    kinds: Kinds
    workers: Workers
    skipped: int = 0
    waiting: int = 0
    notices: tuple[Notice, ...] = ()
    action_features: Table | None = None
    """The first column is the action's id; the others have been read as features."""
    groups: Hashes = field(default_factory=lambda: np.zeros(0, np.uint64))
    """The least hashes of the groups, as the survey kept them."""
    skimmed: bool = False
    """Whether `kinds` rests on the first rows only, because no policy will use the features."""
    truths: Mapping[str, YesNoSpelling] = field(default_factory=dict)
    """The features that are written as yes and no."""

    @property
    def roles(self) -> Roles:
        return self.reader.roles

    @property
    def space(self) -> ActionSpace:
        return self.roles.space

    @property
    def actions(self) -> Vocabulary:
        """Every entry that was taken or on offer."""
        return self.reader.actions

    @property
    def loggers(self) -> Vocabulary:
        return self.reader.loggers

    @property
    def has_items(self) -> bool:
        return "item" in self.roles.columns

    @property
    def named_roles(self) -> dict[str, str]:
        renamed = {"reward": "loss"} if self.roles.reward.is_loss else {}
        return {renamed.get(role, role): column for role, column in self.roles.columns.items()}

    @property
    def shown_kinds(self) -> dict[str, str]:
        return {name: "date" if kind in parse.DATES else kind for name, kind in self.kinds.items()}

    @cached_property
    def whole(self) -> Tally:
        return add_up([Tally(), *self.tallies.values()])

    @property
    def everything(self) -> NeededColumns:
        return NeededColumns(lenient=self.kinds) if self.skimmed else NeededColumns(self.kinds)

    def then(self, step: Step) -> "LogData":
        return replace(self, reader=replace(self.reader, steps=(*self.reader.steps, step)))

    def where(self, keep: Callable[[Rows], Bools]) -> "LogData":
        """The log of these rows alone, with its own tallies and so its own mixture of loggers."""
        return self.changed_by(Step(partial(_kept, keep)))

    def changed_by(self, step: Step) -> "LogData":
        """Like `then`, for a step after which the tallies must be made again."""
        kept = self.then(step)
        found = kept.total(partial(_tallied, self.loggers), NeededColumns(decision=False))
        tallies = np.full(len(self.loggers), Tally()) if found is None else found
        weights = np.array([one.weight for one in tallies])
        shares = None if self.reader.shares is None or found is None else weights / weights.sum()
        named = dict(zip(self.loggers.tolist(), tallies, strict=True))
        return replace(kept, tallies=named, reader=replace(kept.reader, shares=shares))

    def with_roles(self, columns: Mapping[str, str]) -> "LogData":
        roles = replace(self.roles, columns={**self.roles.columns, **columns})
        return replace(self, reader=replace(self.reader, roles=roles))

    def without_mixture(self) -> "LogData":
        columns = {
            role: name for role, name in self.roles.columns.items() if not role.startswith("propensity_")
        }
        return replace(
            self, reader=replace(self.reader, roles=replace(self.roles, columns=columns), shares=None)
        )

    def unfiltered_total(self, function: Callable[[Rows], T], need: NeededColumns) -> T | None:
        """Like `total`, over every row of the input."""
        whole = self.without_mixture()
        return replace(whole, reader=replace(whole.reader, steps=())).total(function, need)

    def total(self, function: Callable[[Rows], T], need: NeededColumns) -> T | None:
        """`function` of every batch, added up; None if there is no row."""
        return _merge(self.workers.map(partial(_piece_total, self.reader, need, function), self.pieces))

    def sample(self, most: int, need: NeededColumns, seed: int) -> Rows:
        """Every row, or about `most` of them in whole groups. There must be a row to draw."""
        return Rows.join(self._draw(most, need, seed))

    def _draw(self, most: int, need: NeededColumns, seed: int) -> list[Rows]:
        share = most / self.whole.rows
        if "count" in self.roles.columns:
            step = Step(partial(counted.single_decisions, share=share, seed=seed))
            return self.then(step).total(_listed, need) or []
        if share >= 1:
            return self.total(_listed, need) or []
        batches = self.then(Step(partial(_thin, share, seed, True))).total(_listed, need) or []
        if most / 20 < sum(map(len, batches)) < most * 2:
            return batches
        # A few huge groups cannot be sampled whole.
        return self.then(Step(partial(_thin, share, seed, False))).total(_listed, need) or []

    def quick_sample(self, most: int, need: NeededColumns, seed: int) -> Rows:
        """Like `sample`, but of a long log in many pieces only the first batches of a few are read."""
        batches = []
        if (
            len(self.pieces) > 1
            and self.whole.rows > LONG_LOG
            and not {"count", "slate"} & set(self.roles.columns)
        ):
            spread = spread_out(self.pieces)
            firsts = self.workers.map(partial(_first_rows, self.reader, need, most // len(spread)), spread)
            batches = [rows for found in firsts for rows in found]
        return Rows.join(batches or self._draw(most, need, seed))


def spread_out(pieces: Sequence[T]) -> list[T]:
    """Pick the few pieces whose first rows stand for a long log."""
    return [pieces[index] for index in np.unique(np.linspace(0, len(pieces) - 1, 8).astype(int))]


def _listed(rows: Rows) -> list[Rows]:
    return [rows]


def _kept(keep: Callable[[Rows], Bools], rows: Rows) -> Rows:
    return rows[keep(rows)]


def _tallied(loggers: Vocabulary, rows: Rows) -> NDArray[np.object_]:
    """An array, so that those of two batches add up logger by logger."""
    return np.array(list(tally(rows, loggers).values()))


def _thin(share: float, seed: int, by_group: bool, rows: Rows) -> Rows:
    return rows[uniform(rows.unit if by_group else rows.contexts.number, Stream.SAMPLE.salt(seed)) < share]


def _first_rows(reader: Reader, need: NeededColumns, count: int, piece: Piece) -> list[Rows]:
    for rows in reader.read(piece, need):
        return [rows[np.arange(0, len(rows), max(len(rows) // count, 1))]]
    return []


def _piece_total(
    reader: Reader, need: NeededColumns, function: Callable[[Rows], T], piece: Piece
) -> T | None:
    return _merge(map(function, reader.read(piece, need)))


def _merge(parts: Iterable[T | None]) -> T | None:
    present = (part for part in parts if part is not None)
    first = next(present, None)
    return None if first is None else add_up(chain([first], present))
