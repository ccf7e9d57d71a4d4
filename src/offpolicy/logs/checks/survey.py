"""The first pass over a log: check every row, and gather what later passes need."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from offpolicy.data import limits
from offpolicy.data.arrays import Column, Floats, Hashes, Ints, distinct
from offpolicy.data.cells import parse
from offpolicy.data.cells.inspector import Inspector
from offpolicy.data.cells.kinds import Profile, holds_vectors, profile
from offpolicy.data.hashing import (
    bits,
    hash_feature,
    hash_ids,
    mix,
    quick_hash,
    spaced,
)
from offpolicy.data.ids import Vocabulary
from offpolicy.data.sources.base import Batch, Source, key
from offpolicy.errors import InputError, require
from offpolicy.logs.batches.rows import Contexts, Rows
from offpolicy.logs.checks import duplicates
from offpolicy.logs.checks.duplicates import Repeats
from offpolicy.logs.checks.extremes import Largest
from offpolicy.logs.columns import slates
from offpolicy.logs.columns.parsing import Parser, row_keys
from offpolicy.logs.columns.roles import Roles

FEW_GROUPS = 20
SELDOM = 0.25
"""A feature that more slates than this lack at the top, and have below, describes their items."""
KEPT_GROUPS = 16_384
"""The least hashes of the groups are kept, from which the number of all of them follows."""


@dataclass(frozen=True)
class Tally:
    """One logger's decisions. Sums count each by its weight."""

    rows: int = 0
    weight: float = 0.0
    reward: float = 0.0
    propensity: float = 0.0

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.rows + other.rows,
            self.weight + other.weight,
            self.reward + other.reward,
            self.propensity + other.propensity,
        )


@dataclass
class Survey:
    loggers: dict[str, Tally] = field(default_factory=dict)
    actions: list[Vocabulary] = field(default_factory=list)
    items: list[Vocabulary] = field(default_factory=list)
    profiles: dict[str, Profile] = field(default_factory=dict)
    groups: Hashes = field(default_factory=lambda: np.zeros(0, np.uint64))
    """The least `KEPT_GROUPS` hashes."""
    dropped: list[Ints] = field(default_factory=list)
    """The places of rows that later passes leave out."""
    bad: int = 0
    unlabelled: int = 0
    waiting: int = 0
    first_fault: str | None = None
    rows: int = 0
    """That are kept; with a count column, fewer than the decisions."""
    repeats: Repeats | None = None
    largest: Largest | None = None
    described: dict[str, Vocabulary] = field(default_factory=dict)
    """The actions that have a value of each per-action feature."""
    currencies: dict[str, frozenset[str]] = field(default_factory=dict)
    """Those in which each outcome's column is written."""
    unsteady: set[str] = field(default_factory=set)
    """The features that differ between the rows of some slate."""

    def absorb(self, other: "Survey") -> None:
        for name, tally in other.loggers.items():
            self.loggers[name] = self.loggers.get(name, Tally()) + tally
        require(
            len(self.loggers) <= limits.LOGGERS,
            f"The log names more than {limits.LOGGERS:,} loggers, the limit.\n"
            "A logger is a model version or an A/B arm; if the column is something else, --ignore it.",
        )
        for name, found in other.profiles.items():
            self.profiles[name] = self.profiles.get(name, Profile()) + found
        for ours, theirs in ((self.actions, other.actions), (self.items, other.items)):
            ours += theirs
            if len(ours) > 2 and sum(map(len, ours[1:])) > len(ours[0]) + 100_000:
                ours[:] = [Vocabulary.union(ours)]
        self.groups = distinct(np.concatenate([self.groups, other.groups]))[:KEPT_GROUPS]
        self.dropped += other.dropped
        self.rows += other.rows
        if other.repeats is not None:
            self.repeats = other.repeats if self.repeats is None else self.repeats + other.repeats
        if other.largest is not None:
            self.largest = other.largest if self.largest is None else self.largest + other.largest
        for name, actions in other.described.items():
            self.described[name] = self.described.get(name, actions).extended(actions)
        for name, currencies in other.currencies.items():
            self.currencies[name] = self.currencies.get(name, frozenset()) | currencies
        self.unsteady |= other.unsteady
        self.bad += other.bad
        self.unlabelled += other.unlabelled
        self.waiting += other.waiting
        self.first_fault = self.first_fault or other.first_fault


def names_logger(column: str, logger: str) -> bool:
    return key(column) == key(f"propensity_{logger}")


def survey(piece: tuple[Source, str], roles: Roles, features: Sequence[str], earlier: Survey) -> Survey:
    """`features` are those whose cells are to be checked. `earlier` has any pieces that are done already,
    which saves work and changes no result.
    """
    total = Survey()
    for batch in piece[0].batches(surveyed_columns(piece[0], roles, features)):
        total.absorb(survey_batch(piece, batch, roles, features, total, earlier))
    return total


def surveyed_columns(source: Source, roles: Roles, features: Sequence[str]) -> list[str]:
    """Return the columns that a survey reads."""
    names = source.present([*roles.columns.values(), *features, *spaced(roles.features)])
    return list(dict.fromkeys(names + source.behind(roles.paired)))


def survey_batch(
    piece: tuple[Source, str],
    batch: Batch,
    roles: Roles,
    features: Sequence[str],
    so_far: Survey,
    earlier: Survey,
) -> Survey:
    """Check one batch. `so_far` is the survey of the piece's batches before it."""
    source, file_logger = piece
    inspector, found = Inspector(source, batch, batch.unlabelled), Survey()
    parser = Parser(inspector, roles, roles.columns, file_logger)
    action, item, outcomes = parser.action(), parser.item(), parser.outcomes()
    propensity, weight, count, logger = parser.propensity(), parser.weight(), parser.count(), parser.logger()
    contexts = Contexts(inspector.batch.places, {}, item, parser.eligible(action), history=parser.history())
    group, time = parser.group(), parser.time()
    parser.targets()
    for role, column in roles.columns.items():
        if role.startswith("propensity_"):
            roles.space.read_propensities(inspector, column, may_be_zero=True)
    position = slates.read_positions(inspector, roles)
    if (slots := slates.read_slots(inspector, roles, position)) is not None:
        slates.check(inspector, roles, slots, action, logger.codes)
        found.unsteady = {name for name in features if _varies_within_slates(inspector, name, slots)}
        group = row_keys(inspector)[slots.top] if group is None else group
    contexts = replace(contexts, position=position)
    cells = inspector.for_features()
    found.profiles = {name: profile(cells, name, roles.declared.get(name)) for name in features}
    found.currencies = {roles.columns[role]: inspector.currencies(roles.columns[role]) for role in outcomes}
    for name, kind in roles.paired.items():
        entries: Column = cells.feature(name, kind, roles.columns.get("eligible"))
        found.described[name] = parse.ids(entries.flatten().field("name")).vocabulary
    if not roles.skip_bad_rows:
        inspector.insist()
    contexts = replace(
        contexts, features={name: _cell_hashes(inspector, name) for name in spaced(roles.features)}
    )
    rows = Rows(contexts, action, outcomes, propensity, logger.codes, weight, group, time, count=count)

    dropped = inspector.bad | inspector.excused
    if inspector.source.awaits_rewards:
        waiting = np.isnan(rows.reward)
        found.waiting = int((waiting & ~dropped).sum())
        dropped |= waiting
    if slots is not None and not roles.marginal:
        inspector.bad |= slots.anywhere(inspector.bad)
        dropped = slots.anywhere(dropped)
    if dropped.any():
        found.bad, found.unlabelled = int(inspector.bad.sum()), int(inspector.excused.sum())
        found.dropped = [inspector.batch.places[dropped]]
        found.first_fault = so_far.first_fault or inspector.complaint()
        rows = rows[~dropped]
    found.rows = len(rows)
    if rows.count is not None:
        rows = rows[rows.count > 0]
    if not len(rows):
        return found
    found.repeats = Repeats.of(_hashed(rows, roles), earlier.repeats or so_far.repeats)
    found.largest = Largest.of(rows.reward, rows.count, inspector.source.name, rows.contexts.number)
    if rows.count is not None:
        rows = replace(rows, weight=rows.weight * rows.count)
    found.loggers = {name: one for name, one in tally(rows, logger.vocabulary).items() if one.rows}
    found.actions = [ids.used() for ids in (rows.action, rows.contexts.eligible) if ids]
    found.items = [rows.contexts.item.used()] if rows.contexts.item else []
    if rows.group is not None:
        is_full = len(so_far.groups) == KEPT_GROUPS
        found.groups = distinct(rows.group[rows.group < so_far.groups[-1]] if is_full else rows.group)
    return found


def _varies_within_slates(inspector: Inspector, column: str, slots: slates.Slots) -> bool:
    """Say whether a feature's filled cells differ within some slate, or are empty by position.

    A cell that is empty below the top, or now and then at the top, only repeats its slate's value.
    """
    cells = _cell_hashes(inspector, column)
    is_filled = parse.filled(inspector.raw(column))
    source = slots.first_with(is_filled)
    if ((cells != cells[source]) & is_filled & ~inspector.bad).any():
        return True
    lacks_top = slots.anywhere(is_filled) & ~is_filled[slots.top]
    return bool(lacks_top.sum() > max(SELDOM * slots.anywhere(is_filled).sum(), slots.length.max()))


def _cell_hashes(inspector: Inspector, column: str) -> Hashes:
    """The column's kind is not known yet, so numbers are hashed as numbers and anything else as text."""
    raw = inspector.raw(column)
    try:
        if parse.is_list(raw.type):
            return hash_feature(parse.vector(raw)[0] if holds_vectors(raw) else parse.sparse(raw))
        values, words = inspector.numbers_and_words(column)
        return bits(values) if words is None else hash_feature(raw)
    except (pa.ArrowException, InputError):
        return np.zeros(len(raw), np.uint64)


def _hashed(rows: Rows, roles: Roles) -> duplicates.Decisions:
    context = list(rows.contexts.features.values())
    if rows.contexts.item is not None:
        context.append(hash_ids(rows.contexts.item))
    if rows.contexts.history is not None:
        context.append(rows.contexts.history.hashes())
    if rows.contexts.position is not None:
        context.append(mix(rows.contexts.position))
    if rows.time is not None:
        context.append(mix(rows.time.astype(float).view(np.uint64)))
    action, reward = hash_ids(rows.action), bits(rows.reward)
    outcome = [action, reward, bits(rows.propensity)]
    if rows.count is not None:
        outcome.append(mix(rows.count))
    return duplicates.Decisions(
        quick_hash(context, len(rows), 0x9E3779B97F4A7C15),
        action,
        reward,
        quick_hash(outcome, len(rows), 0xBF58476D1CE4E5B9),
        np.broadcast_to(np.nan, len(rows)) if roles.estimates_propensity else rows.propensity,
        rows.weight,
        rows.group,
    )


def tally(rows: Rows, loggers: Vocabulary) -> dict[str, Tally]:
    # With few bins, each of bincount's additions waits for the one before, and a product is faster.
    members = rows.logger == np.arange(len(loggers), dtype=np.int32)[:, None] if len(loggers) <= 4 else None
    few = None if members is None else members.astype(float)

    def total(values: Floats) -> Floats:
        return np.bincount(rows.logger, values, len(loggers)) if few is None else few @ values

    if rows.is_unweighted and members is not None:
        count = np.array([np.count_nonzero(own) for own in members], float)
        sums = np.column_stack([count, total(rows.reward), total(np.ascontiguousarray(rows.propensity))])
    else:
        count = total(np.ones(len(rows)) if rows.count is None else rows.count.astype(float))
        weight = np.ascontiguousarray(rows.weight)
        sums = np.column_stack([total(weight), total(weight * rows.reward), total(weight * rows.propensity)])
    return {name: Tally(int(count[k]), *sums[k].tolist()) for k, name in enumerate(loggers.tolist())}
