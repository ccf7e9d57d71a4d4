"""Units: users, hours or anything else whose rows are not independent.

A unit is the log's group, or is found because the draws within it agree more than chance allows.
"""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from offpolicy.data.arrays import Bools, Floats, Hashes, Ints, distinct
from offpolicy.data.cells.parse import DATES, Kinds
from offpolicy.data.durations import DAY, HOUR, MINUTE, WEEK
from offpolicy.data.hashing import hash_feature, hash_ids, hash_together, mix, spaced
from offpolicy.logs.batches.rows import Rows
from offpolicy.logs.checks.survey import KEPT_GROUPS
from offpolicy.logs.clock import Clock
from offpolicy.logs.design.calendar import Calendar, ticks_of
from offpolicy.logs.design.versions import Lifetimes
from offpolicy.logs.log import LogData

MOST_BUCKETS = 1_024
SURE = 5.0
"""Standard errors. This is high, because every column is tried."""
LEAST_AGREEMENT = 0.15
"""Cohen's κ, from which rows count as sharing their draws."""
UNWEIGHTED_AGREEMENT = 0.9
"""The same where no propensities say how often draws would agree by chance."""
LEAST_UNITS, UNITS_PER_ACTION = 8, 4
"""A column with fewer values describes the action, or the logger."""
TESTED_ROWS, TESTED_COLUMNS = 20_000, 100
COARSE_VALUES = 200
"""Columns with so few values tell a user only together."""
DESCRIBES_ODDS = 20
DATED_LENGTHS = (
    *(1, 10, MINUTE, 5 * MINUTE, 10 * MINUTE, 15 * MINUTE, 30 * MINUTE),
    *(HOUR, 2 * HOUR, 3 * HOUR, 4 * HOUR, 6 * HOUR, 8 * HOUR, 12 * HOUR, DAY, 2 * DAY, 3 * DAY, WEEK),
)
PLAIN_TICKS = (1, 2, 3, 5, 10, 20, 30, 50, 100, 200)
FADED = 0.3
"""A stretch of time is a unit if so little of its agreement is left with the next stretch."""


@dataclass(frozen=True, eq=False)
class Unit:
    """One kind of unit, such as users."""

    name: str
    """In the plural, as a message says it."""
    count: int
    keys: Hashes
    """The sorted hashes of the units: all of them, unless there are many."""
    shares_draws: bool = True
    """Whether the rows of one unit tend to get the same action."""
    columns: Kinds = field(default_factory=dict)
    """The features that tell a row's unit, if it is neither the log's group nor a stretch of time."""
    length: float = 0.0
    """Of the stretch of time, if it is one."""

    def of(self, rows: Rows, clock: Clock) -> Hashes:
        """Return the hash of each row's unit."""
        if self.length:
            assert rows.time is not None
            return mix(ticks_of(clock.moments(rows.time), self.length))
        if self.columns:
            return _together([hash_feature(rows.contexts.features[name]) for name in self.columns])
        assert rows.group is not None
        return rows.group

    def deals_like(self, other: "Unit") -> bool:
        """Say whether another kind of unit puts every row into the same bucket."""
        are_many = min(len(self.keys), len(other.keys)) > MOST_BUCKETS
        is_same_kind = (self.name, self.columns, self.length) == (other.name, other.columns, other.length)
        return is_same_kind and (are_many or np.array_equal(self.keys, other.keys))

    def buckets(self, hashes: Hashes, count: int) -> Ints:
        """Deal the units into so many buckets, each whole. Few enough units get a bucket each."""
        if len(self.keys) <= count:
            return np.searchsorted(self.keys, hashes).clip(max=len(self.keys) - 1)
        return np.asarray(hashes % np.uint64(count), np.int64)


def _together(columns: list[Hashes]) -> Hashes:
    return mix(hash_together(columns, len(columns[0])))


@dataclass(frozen=True)
class Draws:
    """What was drawn in some rows, and the probability that another draw there would repeat it."""

    outcome: Hashes
    probability: Floats
    least_agreement: float = LEAST_AGREEMENT

    @staticmethod
    def counted(outcome: Hashes, stratum: Ints, least_agreement: float = LEAST_AGREEMENT) -> "Draws":
        """Take each outcome's share of its stratum for its probability."""
        _, pair, counts = np.unique(mix(stratum) ^ outcome, return_inverse=True, return_counts=True)
        return Draws(outcome, counts[pair] / np.bincount(stratum)[stratum], least_agreement)

    def agreement(self, first: Ints, second: Ints) -> float:
        """Return Cohen's κ between these pairs of rows, or 0 unless it is sure and large.

        Two independent draws agree with at most the mean of their probabilities, whatever their contexts.
        """
        by_chance = (self.probability[first] + self.probability[second]) / 2
        excess = (self.outcome[first] == self.outcome[second]) - by_chance
        error = np.sqrt(max(excess @ excess, by_chance @ (1 - by_chance), 1))
        kappa = excess.sum() / max((1 - by_chance).sum(), 1)
        return float(kappa) if excess.sum() > SURE * error and kappa >= self.least_agreement else 0.0


def _pairs(keys: Hashes, known: list[Hashes]) -> tuple[Ints, Ints]:
    """Return disjoint pairs of rows that have the same key, and are in none of the `known` units together.

    The rows must be in random order.
    """
    order = np.argsort(keys, kind="stable")
    ordered, places = keys[order], np.arange(len(keys))
    run_start = np.maximum.accumulate(np.where(np.append(True, ordered[1:] != ordered[:-1]), places, 0))
    later = np.flatnonzero((places - run_start) % 2 == 1)
    first, second = order[later - 1], order[later]
    is_new: Bools = np.all(
        [np.ones(len(first), bool), *(unit[first] != unit[second] for unit in known)], axis=0
    )
    return first[is_new], second[is_new]


def _shuffled(sample: Rows) -> Rows:
    """Return the rows to test, in random order. The top of a slate stands for it."""
    if sample.contexts.slate is not None and sample.contexts.position is not None:
        sample = sample[sample.contexts.position == sample.contexts.position.min()]
    return sample[np.argsort(mix(sample.key))[:TESTED_ROWS]]


def _action_draws(log: LogData, rows: Rows) -> Draws:
    action = hash_ids(rows.action)
    if log.roles.estimates_propensity:
        return Draws.counted(action, np.zeros(len(rows), int), UNWEIGHTED_AGREEMENT)
    # Down-sampling makes the kept rows commoner.
    return Draws(action, (rows.propensity * rows.weight.max() / rows.weight).clip(max=1))


def group_unit(log: LogData, sample: Rows) -> Unit | None:
    """Return the log's own groups, or its slates, as a unit."""
    if sample.group is None:
        return None
    count = len(log.groups)
    if count == KEPT_GROUPS:  # the least of so many uniform hashes show how many there are
        count = int(float(f"{(count - 1) * 2.0**64 / float(log.groups[-1]):.2g}"))
    name = "users" if log.roles.has_users else "groups" if "group" in log.roles.columns else "slates"
    rows = _shuffled(sample)
    shares_draws = _action_draws(log, rows).agreement(*_pairs(rows.unit, [])) > 0
    return Unit(name, count, log.groups, shares_draws)


def column_unit(log: LogData, sample: Rows, known: list[Unit], clock: Clock) -> Unit | None:
    """Find the feature, or the coarse features together, within which draws agree most beyond `known` units.

    The sample's rows must have their cells.
    """
    if "count" in log.roles.columns:  # its rows were gathered by their draws
        return None
    rows = _shuffled(sample)
    kinds = {name: kind for name, kind in log.kinds.items() if kind in ("number", "category", *DATES)}
    hashes = {
        name: hash_feature(rows.contexts.features[name]) for name in spaced(list(kinds), TESTED_COLUMNS)
    }
    sizes = {name: len(distinct(column)) for name, column in hashes.items()}
    actions = _action_draws(log, rows)
    agreement = partial(_agreement, rows, actions, [unit.of(rows, clock) for unit in known])

    found: dict[tuple[str, ...], float] = {
        (name,): agreement(hashes[name]) for name in hashes if LEAST_UNITS <= sizes[name] < len(rows)
    }
    coarse = [name for name in hashes if 1 < sizes[name] <= COARSE_VALUES]
    coarse = [name for name in coarse if not _tells_the_draw(rows, actions, hashes[name])]
    if len(coarse) > 1:
        found[tuple(coarse)] = agreement(_together([hashes[name] for name in coarse]))
    if not any(found.values()):
        return None
    # Where several agree about as well, the first single column is the plainest to name.
    names = next(names for names, kappa in found.items() if kappa >= 0.97 * max(found.values()))
    columns = {name: kinds[name] for name in names}
    keys = distinct(_together([hash_feature(sample.contexts.features[name]) for name in names]))
    quoted = ", ".join(f'"{name}"' for name in names[:3]) + " and others" * (len(names) > 3)
    return Unit(f"values of {quoted}", len(keys), keys, columns=columns)


def _tells_the_draw(rows: Rows, actions: Draws, keys: Hashes) -> bool:
    """Say whether a coarse column goes with the action or the logger, as a price does."""
    pairs = _pairs(keys, [])
    loggers = Draws.counted(mix(rows.logger), np.zeros(len(rows), int))
    return max(actions.agreement(*pairs), loggers.agreement(*pairs)) > 0


def _agreement(rows: Rows, actions: Draws, known: list[Hashes], keys: Hashes) -> float:
    """Return how far the actions, or else the arms, agree among rows with the same key."""
    first, second = _pairs(keys, known)
    values = len(distinct(keys))
    kappa = actions.agreement(first, second)
    if kappa and values >= UNITS_PER_ACTION * len(distinct(actions.outcome)) and not _describes(rows, keys):
        return kappa
    loggers = len(distinct(rows.logger))
    if loggers == 1 or values < UNITS_PER_ACTION * loggers:
        return 0.0
    assert rows.period is not None
    return Draws.counted(mix(rows.logger), rows.period).agreement(first, second)


def _describes(rows: Rows, keys: Hashes) -> bool:
    """Say whether the actions are too well balanced to have been drawn once for each key.

    A column such as a model's score of the logged action has one action for each value, as a unit would.
    """
    action, key = (np.unique(values, return_inverse=True)[1] for values in (hash_ids(rows.action), keys))
    inverse, evidence = rows.weight / rows.weight.mean() / rows.propensity, 0.0
    common = np.argsort(-np.bincount(action), kind="stable")[:13]
    for code in common[1:]:
        surplus = np.where(action == code, inverse, 0) - 1
        by_rows, by_keys = surplus @ surplus, (np.bincount(key, surplus) ** 2).sum()
        if by_keys > by_rows > 0:
            evidence += np.log(by_keys / by_rows) / 2 - surplus.sum() ** 2 * (1 / by_rows - 1 / by_keys) / 2
    return bool(evidence > np.log(DESCRIBES_ODDS))


def time_unit(
    calendar: Calendar, clock: Clock, lifetimes: Lifetimes, knows_propensities: bool
) -> Unit | None:
    """Find the stretch of time that shares one draw of the action or of the arm, as in a switchback test."""
    tables, rows = calendar.tables, calendar.rows
    actions = tables.action_rows[:, :-1]
    least = np.average(tables.propensities / rows, weights=rows) if knows_propensities else 0.0
    usual = np.broadcast_to(actions.sum(axis=0) / rows.sum(), actions.shape)
    length = _shared_length(calendar, clock, actions, usual, least)
    running = lifetimes.running(np.arange(len(rows)))
    rates = running * tables.logger_rows.sum(axis=0) / (rows @ running).clip(min=1)
    shares = rates / rates.sum(axis=1, keepdims=True)
    length = max(length, _shared_length(calendar, clock, tables.logger_rows, shares, 0.0))
    if not length:
        return None
    keys = distinct(mix(ticks_of(calendar.starts, length)))
    name = {HOUR: "hours", DAY: "days"}.get(int(length)) if clock.is_dated else None
    return Unit(name or f"stretches of {clock.length_in_words(length)}", len(keys), keys, length=length)


def _shared_length(calendar: Calendar, clock: Clock, counts: Floats, usual: Floats, least: float) -> float:
    """Return the shortest length of time after which an excess of agreement has gone, or 0.

    A split that was changed also makes draws agree, but that lasts from one stretch to the next.

    Args:
        calendar: The ticks.
        clock: What their times mean.
        counts: Ticks × outcomes of a draw.
        usual: The same as shares, were the draws independent.
        least: How often the propensities alone may make two draws agree.
    """
    rows = calendar.rows
    is_paired = rows >= 2
    if is_paired.sum() < LEAST_UNITS:
        return 0.0
    agreeing = (counts * (counts - 1)).sum(axis=1)[is_paired] / (rows * (rows - 1))[is_paired]
    deviation = counts / rows[:, None] - usual
    by_chance = (usual * (usual + 2 * deviation)).sum(axis=1)[is_paired]
    excess, room = agreeing - by_chance, 1 - (usual**2).sum(axis=1).mean()
    is_sure = excess.mean() > SURE * excess.std() / np.sqrt(len(excess))
    is_beyond_propensities = agreeing.mean() - least > LEAST_AGREEMENT * (1 - least)
    if not (is_sure and is_beyond_propensities and excess.mean() > LEAST_AGREEMENT * room > 0):
        return 0.0
    lengths = DATED_LENGTHS if clock.is_dated else [calendar.step * ticks for ticks in PLAIN_TICKS]
    for length in lengths:
        lag = length / calendar.step
        if lag < 1 or abs(lag - round(lag)) > 1e-6 or length * LEAST_UNITS > calendar.span:
            continue
        _, earlier, later = np.intersect1d(calendar.ticks + round(lag), calendar.ticks, return_indices=True)
        if (
            len(earlier)
            and (deviation[earlier] * deviation[later]).sum(axis=1).mean() < FADED * excess.mean()
        ):
            return float(length)
    return 0.0


def tells_the_time(log: LogData, sample: Rows) -> bool:
    """Say whether some feature, such as the temperature, mostly has one value within a period."""
    rows = _shuffled(sample)
    assert rows.period is not None
    pairs, everywhere = _pairs(mix(rows.period), []), np.zeros(len(rows), int)
    names = [name for name, kind in log.kinds.items() if kind in ("number", "category", *DATES)]
    columns = (hash_feature(rows.contexts.features[name]) for name in spaced(names, TESTED_COLUMNS))
    return any(Draws.counted(column, everywhere).agreement(*pairs) for column in columns)
