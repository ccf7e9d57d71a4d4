"""Units: users, hours or anything else whose rows are not independent.

A unit is the log's group, or is found because the draws within it agree more than chance allows. Stretches
of time that share a draw are found in `switchbacks.py`.
"""

from dataclasses import dataclass, field

import numpy as np

from offpolicy.data.arrays import Floats, Hashes, Ints, distinct
from offpolicy.data.cells.kinds import DATES, Kinds
from offpolicy.data.hashing import hash_feature, hash_ids, hash_together, mix, spaced
from offpolicy.logs.batches.rows import Rows
from offpolicy.logs.checks.survey import KEPT_GROUPS
from offpolicy.logs.clock import Clock
from offpolicy.logs.design.calendar import ticks_of
from offpolicy.logs.log import LogData

MOST_BUCKETS = 1_024
"""The largest number of buckets into which units are dealt, each whole, to keep sums by unit small."""
CRITICAL_VALUE = 5.0
"""The standard errors by which agreement must exceed chance. This is high, because every column is tried."""
LEAST_AGREEMENT = 0.15
"""Cohen's κ from which rows count as sharing their draws."""
LEAST_AGREEMENT_WITHOUT_PROPENSITIES = 0.9
"""The same threshold where no propensities say how often draws would agree by chance."""
LEAST_UNITS = 8
"""The fewest units that a log can be divided into."""
UNITS_PER_ACTION = 4
"""A column with fewer values than this for each action, or logger, describes that and is no unit."""
TESTED_ROWS = 20_000
"""The largest number of rows on which agreement is tested."""
TESTED_COLUMNS = 100
"""The largest number of features that are tested."""
COARSE_VALUES = 200
"""Columns with at most this many values may tell a user only together."""
BALANCED_ACTIONS = 12
"""The number of common actions whose balance shows whether a column only describes the action."""
DESCRIBES_ODDS = 20
"""The likelihood ratio from which it is taken to."""


@dataclass(frozen=True, eq=False)
class Unit:
    """One kind of unit, such as users."""

    name: str
    """The units' name in the plural, as a message says it."""
    count: int
    """The number of units, which is an estimate if they are many."""
    keys: Hashes
    """The sorted hashes of the units: all of them, unless there are many."""
    shares_draws: bool = True
    """Whether the rows of one unit tend to get the same action."""
    columns: Kinds = field(default_factory=dict)
    """The features that tell a row's unit, if it is neither the log's group nor a stretch of time."""
    length: float = 0.0
    """The length of the stretch of time, if the unit is one."""

    def of(self, rows: Rows, clock: Clock) -> Hashes:
        """Return the hash of each row's unit."""
        if self.length:
            assert rows.time is not None
            return mix(ticks_of(clock.moments(rows.time), self.length))
        if self.columns:
            return _joint_hash([hash_feature(rows.contexts.features[name]) for name in self.columns])
        assert rows.group is not None
        return rows.group

    def has_same_buckets(self, other: "Unit") -> bool:
        """Say whether another kind of unit puts every row into the same bucket."""
        are_many = min(len(self.keys), len(other.keys)) > MOST_BUCKETS
        is_same_kind = (self.name, self.columns, self.length) == (other.name, other.columns, other.length)
        return is_same_kind and (are_many or np.array_equal(self.keys, other.keys))

    def buckets(self, hashes: Hashes, count: int) -> Ints:
        """Return the bucket, one of `count`, of each of these units. Few enough units get a bucket each."""
        if len(self.keys) <= count:
            return np.searchsorted(self.keys, hashes).clip(max=len(self.keys) - 1)
        return np.asarray(hashes % np.uint64(count), np.int64)


def _joint_hash(columns: list[Hashes]) -> Hashes:
    """Return one hash for each row of several columns of hashes."""
    return mix(hash_together(columns, len(columns[0])))


@dataclass(frozen=True)
class Draws:
    """What was drawn in some rows, such as the action or the logger."""

    outcome: Hashes
    """A hash of what was drawn in each row."""
    probability: Floats
    """The probability that another draw in that row would repeat it."""
    least_agreement: float = LEAST_AGREEMENT
    """Cohen's κ from which agreement counts."""

    @staticmethod
    def by_frequency(outcome: Hashes, stratum: Ints, least_agreement: float = LEAST_AGREEMENT) -> "Draws":
        """Return draws whose probability is each outcome's share of the rows in its stratum."""
        _, pair, counts = np.unique(mix(stratum) ^ outcome, return_inverse=True, return_counts=True)
        return Draws(outcome, counts[pair] / np.bincount(stratum)[stratum], least_agreement)

    def agreement(self, first: Ints, second: Ints) -> float:
        """Return Cohen's κ between these pairs of rows, or 0 unless it is sure and large.

        Two independent draws agree with at most the mean of their probabilities, whatever their contexts.
        """
        expected = (self.probability[first] + self.probability[second]) / 2
        excess = (self.outcome[first] == self.outcome[second]) - expected
        standard_error = np.sqrt(max(excess @ excess, expected @ (1 - expected), 1))
        kappa = excess.sum() / max((1 - expected).sum(), 1)
        is_sure = excess.sum() > CRITICAL_VALUE * standard_error
        return float(kappa) if is_sure and kappa >= self.least_agreement else 0.0


def _pairs(keys: Hashes, known_units: list[Hashes]) -> tuple[Ints, Ints]:
    """Return disjoint pairs of rows that have the same key, and are in none of the known units together.

    The rows must be in random order. The result is the first row of each pair, and the second.
    """
    order = np.argsort(keys, kind="stable")
    ordered = keys[order]
    places = np.arange(len(keys))
    starts_run = np.append(True, ordered[1:] != ordered[:-1])
    place_in_run = places - np.maximum.accumulate(np.where(starts_run, places, 0))
    odd_places = np.flatnonzero(place_in_run % 2 == 1)
    first = order[odd_places - 1]
    second = order[odd_places]
    are_apart = np.ones(len(first), bool)
    for unit in known_units:
        are_apart &= unit[first] != unit[second]
    return first[are_apart], second[are_apart]


def _tested_rows(sample: Rows) -> Rows:
    """Return the rows to test, in random order. The top of a slate stands for it."""
    if sample.contexts.slate is not None and sample.contexts.position is not None:
        sample = sample[sample.contexts.position == sample.contexts.position.min()]
    return sample[np.argsort(mix(sample.key))[:TESTED_ROWS]]


def _tested_features(log: LogData) -> list[str]:
    """Return the features to test: those with one plain value in a cell, thinned out if they are many."""
    names = [name for name, kind in log.kinds.items() if kind in ("number", "category", *DATES)]
    return spaced(names, TESTED_COLUMNS)


def _action_draws(log: LogData, rows: Rows) -> Draws:
    """Return the rows' actions as draws, with their propensities if the log has them."""
    action = hash_ids(rows.action)
    if log.roles.estimates_propensity:
        return Draws.by_frequency(action, np.zeros(len(rows), int), LEAST_AGREEMENT_WITHOUT_PROPENSITIES)
    # Down-sampling makes the kept rows commoner.
    return Draws(action, (rows.propensity * rows.weight.max() / rows.weight).clip(max=1))


def group_unit(log: LogData, sample: Rows) -> Unit | None:
    """Return the log's own groups, or its slates, as a unit, or None if it has neither."""
    if sample.group is None:
        return None
    count = len(log.groups)
    if count == KEPT_GROUPS:  # the smallest of so many uniform hashes show how many there are
        estimate = (count - 1) * 2.0**64 / float(log.groups[-1])
        count = int(float(f"{estimate:.2g}"))
    if log.roles.has_users:
        name = "users"
    elif "group" in log.roles.columns:
        name = "groups"
    else:
        name = "slates"
    rows = _tested_rows(sample)
    agreement = _action_draws(log, rows).agreement(*_pairs(rows.unit, []))
    return Unit(name=name, count=count, keys=log.groups, shares_draws=agreement > 0)


def column_unit(log: LogData, sample: Rows, known: list[Unit], clock: Clock) -> Unit | None:
    """Find the feature, or the coarse features together, within which draws agree most beyond `known` units.

    The sample's rows must have their cells. The result is None if no feature shows any agreement.
    """
    if "count" in log.roles.columns:  # its rows were gathered by their draws
        return None
    agreements = _agreement_by_features(log, _tested_rows(sample), known, clock)
    best = max(agreements.values(), default=0.0)
    if not best:
        return None
    # Where several agree about as well, the first single column is the plainest to name.
    names = next(names for names, kappa in agreements.items() if kappa >= 0.97 * best)
    keys = distinct(_joint_hash([hash_feature(sample.contexts.features[name]) for name in names]))
    quoted = ", ".join(f'"{name}"' for name in names[:3])
    if len(names) > 3:
        quoted += " and others"
    columns = {name: log.kinds[name] for name in names}
    return Unit(name=f"values of {quoted}", count=len(keys), keys=keys, columns=columns)


def _agreement_by_features(
    log: LogData, rows: Rows, known: list[Unit], clock: Clock
) -> dict[tuple[str, ...], float]:
    """Return Cohen's κ within the values of each possible unit: single features, and then all coarse ones."""
    hashes = {name: hash_feature(rows.contexts.features[name]) for name in _tested_features(log)}
    actions = _action_draws(log, rows)
    known_units = [unit.of(rows, clock) for unit in known]
    agreements: dict[tuple[str, ...], float] = {}
    coarse = []
    for name, keys in hashes.items():
        values = len(distinct(keys))
        if LEAST_UNITS <= values < len(rows):
            agreements[(name,)] = _agreement(rows, actions, known_units, keys)
        if 1 < values <= COARSE_VALUES and not _goes_with_the_draw(rows, actions, keys):
            coarse.append(name)
    if len(coarse) > 1:
        keys = _joint_hash([hashes[name] for name in coarse])
        agreements[tuple(coarse)] = _agreement(rows, actions, known_units, keys)
    return agreements


def _goes_with_the_draw(rows: Rows, actions: Draws, keys: Hashes) -> bool:
    """Say whether a coarse column goes with the action or the logger, as a price does."""
    pairs = _pairs(keys, [])
    loggers = Draws.by_frequency(mix(rows.logger), np.zeros(len(rows), int))
    return max(actions.agreement(*pairs), loggers.agreement(*pairs)) > 0


def _agreement(rows: Rows, actions: Draws, known_units: list[Hashes], keys: Hashes) -> float:
    """Return Cohen's κ of the actions, or else of the loggers, among rows with the same key."""
    first, second = _pairs(keys, known_units)
    values = len(distinct(keys))
    kappa = actions.agreement(first, second)
    if (
        kappa
        and values >= UNITS_PER_ACTION * len(distinct(actions.outcome))
        and not _describes_the_action(rows, keys)
    ):
        return kappa
    loggers = len(distinct(rows.logger))
    if loggers == 1 or values < UNITS_PER_ACTION * loggers:
        return 0.0
    assert rows.period is not None
    return Draws.by_frequency(mix(rows.logger), rows.period).agreement(first, second)


def _describes_the_action(rows: Rows, keys: Hashes) -> bool:
    """Say whether the actions are too well balanced to have been drawn once for each key.

    A column such as a model's score of the logged action has one action for each value, as a unit would. But
    an action's inverse propensities add up to about the number of rows, and miss it by much less if each row
    had its own draw than if each key had. This compares the normal likelihoods of the miss under the two.
    """
    action = np.unique(hash_ids(rows.action), return_inverse=True)[1]
    key = np.unique(keys, return_inverse=True)[1]
    inverse_propensity = rows.weight / rows.weight.mean() / rows.propensity
    commonest_first = np.argsort(-np.bincount(action), kind="stable")
    log_ratio = 0.0
    for code in commonest_first[1 : 1 + BALANCED_ACTIONS]:
        surplus = np.where(action == code, inverse_propensity, 0) - 1
        variance_by_rows = surplus @ surplus
        variance_by_keys = (np.bincount(key, surplus) ** 2).sum()
        if variance_by_keys > variance_by_rows > 0:
            misfit = surplus.sum() ** 2 * (1 / variance_by_rows - 1 / variance_by_keys) / 2
            log_ratio += np.log(variance_by_keys / variance_by_rows) / 2 - misfit
    return bool(log_ratio > np.log(DESCRIBES_ODDS))


def tells_the_time(log: LogData, sample: Rows) -> bool:
    """Say whether some feature, such as the temperature, mostly has one value within a period."""
    rows = _tested_rows(sample)
    assert rows.period is not None
    pairs = _pairs(mix(rows.period), [])
    one_stratum = np.zeros(len(rows), int)
    for name in _tested_features(log):
        if Draws.by_frequency(hash_feature(rows.contexts.features[name]), one_stratum).agreement(*pairs):
            return True
    return False
