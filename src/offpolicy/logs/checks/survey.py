"""A survey: what the first pass over a log gathers for later passes. `surveying.py` makes that pass."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from offpolicy.data import limits
from offpolicy.data.arrays import Floats, Hashes, Ints, distinct
from offpolicy.data.ids import Vocabulary
from offpolicy.data.inspection.profiles import Profile
from offpolicy.errors import require
from offpolicy.logs.batches.rows import Rows
from offpolicy.logs.checks.duplicates import DuplicateSketch
from offpolicy.logs.checks.extremes import LargestRewards

KEPT_GROUPS = 16_384
"""The number of the groups' smallest hashes that are kept. The number of all groups follows from them."""
FEW_LOGGERS = 4
"""The number of loggers up to which sums by logger are taken as a matrix product."""
UNMERGED_IDS = 100_000
"""The number of ids by which the batches' vocabularies may outgrow the first before all are merged."""


@dataclass(frozen=True)
class Tally:
    """The totals of one logger's decisions."""

    rows: int = 0
    """The number of decisions."""
    weight: float = 0.0
    """The sum of their weights."""
    reward: float = 0.0
    """The weighted sum of their rewards."""
    propensity: float = 0.0
    """The weighted sum of their propensities."""

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            rows=self.rows + other.rows,
            weight=self.weight + other.weight,
            reward=self.reward + other.reward,
            propensity=self.propensity + other.propensity,
        )


def tally_by_logger(rows: Rows, loggers: Vocabulary) -> dict[str, Tally]:
    """Return the tally of each logger's rows in a batch, by name, including loggers that have none."""
    row_counts, sum_by_logger = _summing_by_logger(rows.logger, len(loggers))
    decisions = row_counts if rows.count is None else sum_by_logger(rows.count.astype(float))
    if rows.is_unweighted:
        weighted_sums = [
            row_counts,
            sum_by_logger(rows.reward),
            sum_by_logger(np.ascontiguousarray(rows.propensity)),
        ]
    else:
        weight = np.ascontiguousarray(rows.weight)
        weighted_sums = [
            sum_by_logger(weight),
            sum_by_logger(weight * rows.reward),
            sum_by_logger(weight * rows.propensity),
        ]
    sums = np.column_stack(weighted_sums).tolist()
    return {name: Tally(int(decisions[code]), *sums[code]) for code, name in enumerate(loggers.tolist())}


def _summing_by_logger(logger: Ints, loggers: int) -> tuple[Floats, Callable[[Floats], Floats]]:
    """Return the number of rows of each logger, and a function that sums the rows' values by logger."""
    if loggers > FEW_LOGGERS:
        return np.bincount(logger, minlength=loggers).astype(float), partial(
            np.bincount, logger, minlength=loggers
        )
    # With few bins, each of bincount's additions waits for the one before, and a product is faster.
    wrote_row = logger == np.arange(loggers, dtype=np.int32)[:, None]
    row_counts = np.array([np.count_nonzero(flags) for flags in wrote_row], float)
    return row_counts, partial(np.matmul, wrote_row.astype(float))


@dataclass
class Survey:
    """What has been found in some rows of a log: one batch, one piece, or all."""

    loggers: dict[str, Tally] = field(default_factory=dict)
    """The tally of each logger that has rows, by name."""
    actions: list[Vocabulary] = field(default_factory=list)
    """Vocabularies whose union is every action that was taken or was eligible."""
    items: list[Vocabulary] = field(default_factory=list)
    """Vocabularies whose union is every id in the item column."""
    profiles: dict[str, Profile] = field(default_factory=dict)
    """The kinds of cell in each feature."""
    groups: Hashes = field(default_factory=lambda: np.zeros(0, np.uint64))
    """The smallest `KEPT_GROUPS` hashes of the groups, sorted."""
    dropped: list[Ints] = field(default_factory=list)
    """The places of the rows that later passes leave out, with an array for each batch that has any."""
    bad: int = 0
    """The number of rows that were dropped because of a fault."""
    unlabelled: int = 0
    """The number of rows that the format marks as having no outcome."""
    waiting: int = 0
    """The number of a journal's rows whose reward has yet to come."""
    first_fault: str | None = None
    """The error message for the first bad row."""
    rows: int = 0
    """The number of rows that are kept. With a count column, they are fewer than the decisions."""
    duplicates: DuplicateSketch | None = None
    """The sketch from which copied rows are found."""
    largest_rewards: LargestRewards | None = None
    """The few rewards of greatest magnitude."""
    described_actions: dict[str, Vocabulary] = field(default_factory=dict)
    """For each per-action feature, the actions that have a value of it."""
    currencies: dict[str, frozenset[str]] = field(default_factory=dict)
    """For each outcome's column, the currencies in which it is written."""
    varying_within_slates: set[str] = field(default_factory=set)
    """The features that differ between the rows of some slate."""

    def absorb(self, other: "Survey") -> None:
        """Add to this survey, in place, that of some later rows."""
        for name, tally in other.loggers.items():
            self.loggers[name] = self.loggers.get(name, Tally()) + tally
        require(
            len(self.loggers) <= limits.LOGGERS,
            f"The log names more than {limits.LOGGERS:,} loggers, the limit.\n"
            "A logger is a model version or an A/B arm; if the column is something else, --ignore it.",
        )
        for name, profile in other.profiles.items():
            self.profiles[name] = self.profiles.get(name, Profile()) + profile
        _add_vocabularies(self.actions, other.actions)
        _add_vocabularies(self.items, other.items)
        self.groups = distinct(np.concatenate([self.groups, other.groups]))[:KEPT_GROUPS]
        self.dropped += other.dropped
        self.rows += other.rows
        if self.duplicates is None:
            self.duplicates = other.duplicates
        elif other.duplicates is not None:
            self.duplicates += other.duplicates
        if self.largest_rewards is None:
            self.largest_rewards = other.largest_rewards
        elif other.largest_rewards is not None:
            self.largest_rewards += other.largest_rewards
        for name, actions in other.described_actions.items():
            self.described_actions[name] = self.described_actions.get(name, actions).extended(actions)
        for name, currencies in other.currencies.items():
            self.currencies[name] = self.currencies.get(name, frozenset()) | currencies
        self.varying_within_slates |= other.varying_within_slates
        self.bad += other.bad
        self.unlabelled += other.unlabelled
        self.waiting += other.waiting
        self.first_fault = self.first_fault or other.first_fault


def _add_vocabularies(vocabularies: list[Vocabulary], more: list[Vocabulary]) -> None:
    """Extend a list of vocabularies in place, and merge them only now and then, since merging is slow."""
    vocabularies += more
    if len(vocabularies) > 2 and sum(map(len, vocabularies[1:])) > len(vocabularies[0]) + UNMERGED_IDS:
        vocabularies[:] = [Vocabulary.union(vocabularies)]
