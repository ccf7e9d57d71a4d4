"""Summarise a log, and find what in it would mislead, before any policy is learned or evaluated."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from offpolicy.data.arrays import Floats
from offpolicy.data.notices import Notice
from offpolicy.evaluation.diagnostics.misread_features import ids_and_timestamps
from offpolicy.evaluation.diagnostics.propensities import deterministic_loggers
from offpolicy.evaluation.diagnostics.rewards import few_rewards
from offpolicy.evaluation.diagnostics.slates import PropensityKind, propensity_kind
from offpolicy.evaluation.estimators.estimates import Estimate
from offpolicy.evaluation.intervals.confidence import Confidence
from offpolicy.evaluation.intervals.interval_estimate import value_interval
from offpolicy.evaluation.measuring.study import Study
from offpolicy.evaluation.results import Interval
from offpolicy.evaluation.sums import REWARD, Sums
from offpolicy.logs.batches.rows import Rows
from offpolicy.logs.checks.survey import Tally
from offpolicy.logs.design.design import Design
from offpolicy.logs.log import LogData, NeededColumns

CONFIDENCE = Confidence(error_rate=0.05)
"""The confidence of each logger's interval."""
SHOWN_ACTIONS = 50
"""At most this many actions are summarised."""
FEW_REWARDS = 100
"""Fewer rows than this with an unusual reward, such as a click, get a warning."""


@dataclass(frozen=True)
class LoggerFacts:
    """A summary of the rows that one logger wrote.

    Attributes:
        rows: The number of its rows.
        value: Their mean reward (or loss).
        mean_propensity: Their mean propensity. None if the propensities are estimated, or mix densities
            with probabilities.
        interval: The 95% confidence interval of `value`, as (low, high).
    """

    rows: int
    value: float
    mean_propensity: float | None
    interval: Interval


@dataclass(frozen=True)
class ActionFacts:
    """A summary of the rows in which one action was taken.

    Attributes:
        rows: The number of those rows.
        value: Their mean reward (or loss). It is not corrected for which contexts got the action.
    """

    rows: int
    value: float


@dataclass(frozen=True, repr=False)
class LogCheck:
    """A summary of a log, with warnings of what in it would mislead.

    Every row counts, also one whose reward may still come.

    Attributes:
        rows: The number of rows that were read.
        skipped: The number of bad rows that were left out.
        actions: The number of distinct actions, or of labels in a log of label sets.
        logged_value: The mean reward (or loss). None if the log has no rows.
        mean_propensity: The mean propensity. None if the log has no rows, or its propensities are
            estimated, or mix densities with probabilities.
        loggers: A summary of each logger's rows, by its name.
        features: The kind that each feature is read as, such as `number` or `category`, by its column.
        roles: The column that has each role, such as `action` or `reward`.
        warnings: What would make an evaluation or a learned policy mislead, each with a stable code and
            advice.
        design: A sentence on how the log came about: its periods, its independent units such as users, and
            any rows that still wait for their rewards.
        by_action: A summary of up to 50 of the most common actions, the most common first. Amounts are
            grouped into ranges, in rising order.
        slate_propensity: In a log of slates, the kind of propensity that it seems to hold: `conditional`
            on the items above, `marginal`, `joint` for the whole slate, or `unknown`. Otherwise None.
    """

    rows: int
    skipped: int
    actions: int
    logged_value: float | None
    mean_propensity: float | None
    loggers: dict[str, LoggerFacts]
    features: dict[str, str]
    roles: dict[str, str]
    warnings: list[Notice]
    design: str = ""
    by_action: dict[str, ActionFacts] = field(default_factory=dict)
    slate_propensity: PropensityKind | None = None
    _entry: str = "action"
    """The word that the summary uses for one of the `actions`."""


@dataclass(frozen=True)
class _LogTotals:
    """What the pass of a check collects. Those of two batches are merged with `+`.

    Attributes:
        sums: The sums of the reward.
        by_action: The rows, their sampling weight and their weighted reward for each action, or for each
            label in a log of label sets, with shape (3, actions).
    """

    sums: Sums
    by_action: Floats

    @staticmethod
    def of(design: Design, reward_offset: float, rows: Rows) -> "_LogTotals":
        """Sum one batch."""
        row_of_code = rows.action.owners()
        action_count = len(rows.action.vocabulary)
        count = np.ones(len(rows)) if rows.count is None else rows.count
        by_action = [
            np.bincount(rows.action.codes, values[row_of_code], action_count)
            for values in (count, rows.weight, rows.weight * rows.reward)
        ]
        sums = Sums.of({REWARD: rows.reward - reward_offset}, rows, design, reward_offset)
        return _LogTotals(sums, np.array(by_action))

    def __add__(self, other: "_LogTotals") -> "_LogTotals":
        return _LogTotals(self.sums + other.sums, self.by_action + other.by_action)


def check_up(log: LogData, seed: int) -> LogCheck:
    """Summarise a log, and run every check that needs no policy. `seed` draws the checks' sample."""
    if not log.tallies:
        return LogCheck(
            rows=0,
            skipped=log.skipped,
            actions=0,
            logged_value=None,
            mean_propensity=None,
            loggers={},
            features=log.shown_kinds,
            roles=log.named_roles,
            warnings=list(log.notices),
        )
    study = Study.of(log, [log.everything], seed)
    log = study.log
    whole = log.whole
    totals = log.total(partial(_LogTotals.of, study.design, study.mean_reward), NeededColumns())
    assert totals is not None
    return LogCheck(
        rows=whole.rows,
        skipped=log.skipped,
        actions=len(log.actions),
        logged_value=_on_user_scale(log, study.mean_reward),
        mean_propensity=_mean_propensity(log, whole),
        loggers={name: _logger_facts(log, totals.sums, code) for code, name in enumerate(log.tallies)},
        features=log.shown_kinds,
        roles=log.named_roles,
        warnings=_warnings(study, totals.sums),
        design=study.design.sentence(log.loggers.tolist()),
        by_action=_action_facts(log, totals.by_action),
        slate_propensity=propensity_kind(study.sample) if log.space.is_slate else None,
        _entry=log.space.entry,
    )


def _warnings(study: Study, sums: Sums) -> list[Notice]:
    """Run the study's checks, which an evaluation runs too, and those that only advise on the log.

    An evaluation tests for leaks only the features that its policy reads. Here all of them are tested.
    """
    log = study.log
    warnings = [*study.notices, *few_rewards(sums, FEW_REWARDS)]
    if not log.roles.estimates_propensity:
        warnings += deterministic_loggers(study.sample, log.loggers)
    return [*warnings, *ids_and_timestamps(study.sample, log), *study.leak_notices(log.kinds)]


def _on_user_scale(log: LogData, reward: float) -> float:
    """Turn a reward back into a loss, if the log holds losses."""
    return float(log.roles.reward.sign * reward) + 0.0  # adding 0.0 turns -0.0 into 0.0


def _mean_propensity(log: LogData, tally: Tally) -> float | None:
    """Return some rows' mean propensity, or None if they are estimated or mix densities and probabilities."""
    if log.roles.estimates_propensity or log.space.has_points:
        return None
    return tally.propensity / tally.weight / log.space.unit


def _logger_facts(log: LogData, sums: Sums, code: int) -> LoggerFacts:
    """Summarise the rows of the logger with this code."""
    tally = log.tallies[log.loggers[code]]
    mean = Estimate(sums, (sums.design.cells.logger == code).astype(float))
    low, high = sorted(_on_user_scale(log, end) for end in value_interval(mean, CONFIDENCE))
    return LoggerFacts(
        rows=tally.rows,
        value=_on_user_scale(log, tally.reward / tally.weight),
        mean_propensity=_mean_propensity(log, tally),
        interval=(low, high),
    )


def _action_facts(log: LogData, by_action: Floats) -> dict[str, ActionFacts]:
    """Summarise the most common actions, or ranges of amounts, from `_LogTotals.by_action`."""
    names, group_of_action = log.space.grouped(log.actions)
    rows, weights, rewards = (np.bincount(group_of_action, totals) for totals in by_action)
    shown = [group for group in np.argsort(-rows, kind="stable")[:SHOWN_ACTIONS] if rows[group]]
    if log.space.is_continuous:
        shown.sort()
    return {
        names[group]: ActionFacts(int(rows[group]), _on_user_scale(log, rewards[group] / weights[group]))
        for group in shown
    }
