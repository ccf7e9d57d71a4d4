"""What a log holds, and what in it will mislead, before any training."""

import re
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow.compute as pc

from offpolicy.data.arrays import Column, Floats
from offpolicy.data.cells import times
from offpolicy.data.cells.parse import DATES
from offpolicy.data.notices import Notice
from offpolicy.evaluation.diagnostics import leaks
from offpolicy.evaluation.diagnostics.propensities import deterministic_loggers
from offpolicy.evaluation.diagnostics.slates import PropensityKind, propensity_kind
from offpolicy.evaluation.estimators.estimates import Estimate
from offpolicy.evaluation.intervals.confidence import Confidence
from offpolicy.evaluation.intervals.figures import value_interval
from offpolicy.evaluation.measuring.study import Study
from offpolicy.evaluation.results import Interval
from offpolicy.evaluation.sums import REWARD, Sums
from offpolicy.logs.batches.rows import Rows
from offpolicy.logs.checks.survey import Tally
from offpolicy.logs.design.design import Design
from offpolicy.logs.log import LogData, NeededColumns

CONFIDENCE = Confidence(0.05)
SHOWN_ACTIONS = 50
FEW_REWARDS = 100
ID_NAME = re.compile(r"(^|[\W_])(id|uuid|index|row|timestamp|ts|time|date|epoch)$", re.IGNORECASE)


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
class _Totals:
    sums: Sums
    by_entry: Floats
    """The rows, their weight and their weighted reward, for each entry of the vocabulary."""

    @staticmethod
    def of(design: Design, pivot: float, rows: Rows) -> "_Totals":
        owners, size = rows.action.owners(), len(rows.action.vocabulary)
        count = np.ones(len(rows)) if rows.count is None else rows.count
        terms = count, rows.weight, rows.weight * rows.reward
        by_entry = np.array([np.bincount(rows.action.codes, term[owners], size) for term in terms])
        return _Totals(Sums.of({REWARD: rows.reward - pivot}, rows, design, pivot), by_entry)

    def __add__(self, other: "_Totals") -> "_Totals":
        return _Totals(self.sums + other.sums, self.by_entry + other.by_entry)


def _mean_propensity(log: LogData, tally: Tally) -> float | None:
    """There is none of estimates, nor of a mix of densities and probabilities."""
    has_none = log.roles.estimates_propensity or log.space.has_points
    return None if has_none else tally.propensity / tally.weight / log.space.unit


def _logger_facts(log: LogData, sums: Sums, code: int) -> LoggerFacts:
    tally, sign = log.tallies[log.loggers[code]], log.roles.reward.sign
    mean = Estimate(sums, (sums.design.cells.logger == code).astype(float))
    low, high = sorted(sign * end + 0.0 for end in value_interval(mean, CONFIDENCE))
    return LoggerFacts(
        tally.rows, sign * tally.reward / tally.weight + 0.0, _mean_propensity(log, tally), (low, high)
    )


def _action_facts(log: LogData, by_entry: Floats) -> dict[str, ActionFacts]:
    names, group = log.space.grouped(log.actions)
    rows, weights, rewards = (np.bincount(group, totals) for totals in by_entry)
    shown = [code for code in np.argsort(-rows, kind="stable")[:SHOWN_ACTIONS] if rows[code]]
    return {
        names[code]: ActionFacts(
            int(rows[code]), float(log.roles.reward.sign * rewards[code] / weights[code]) + 0.0
        )
        for code in (shown if not log.space.is_continuous else sorted(shown))
    }


def check_up(log: LogData, seed: int) -> LogCheck:
    """Sum up a log, and run every check that needs no policy."""
    if not log.tallies:
        return LogCheck(
            0, log.skipped, 0, None, None, {}, log.shown_kinds, log.named_roles, list(log.notices)
        )
    study, whole = Study.of(log, [log.everything], seed), log.whole
    log, rows, warnings = study.log, study.sample, list(study.notices)
    totals = log.total(partial(_Totals.of, study.design, whole.reward / whole.weight), NeededColumns())
    assert totals is not None
    if (unusual := totals.sums.unusual_rows) < FEW_REWARDS:
        message = (
            f"Only {unusual} rows differ from the commonest reward, so only a very large lift could be seen. "
            "Log more rows, or use a more frequent outcome."
        )
        warnings.append(Notice("few-rewards", message))
    if not log.roles.estimates_propensity:
        warnings += deterministic_loggers(rows, log.loggers)
    warnings += _odd_columns(rows, log)
    warnings += leaks.leak_notices(rows, log.kinds, study.design, study.has_sound_propensities)
    return LogCheck(
        whole.rows,
        log.skipped,
        len(log.actions),
        log.roles.reward.sign * whole.reward / whole.weight + 0.0,
        _mean_propensity(log, whole),
        {name: _logger_facts(log, totals.sums, code) for code, name in enumerate(log.tallies)},
        log.shown_kinds,
        log.named_roles,
        warnings,
        study.design.sentence(log.loggers.tolist()),
        _action_facts(log, totals.by_entry),
        propensity_kind(rows) if log.space.is_slate else None,
        log.space.entry,
    )


def _odd_columns(rows: Rows, log: LogData) -> list[Notice]:
    notices = []
    for name, kind in log.kinds.items():
        column: Column = rows.contexts.features[name]
        if kind == "number":
            values = column[~np.isnan(column)]
            if len(values) < 20:
                continue
            is_time = any(
                1e9 * unit < values.min() <= values.max() < 2.2e9 * unit for unit in (1, 1e3, 1e6, 1e9)
            )
            unique = len(np.unique(values)) / len(values)
            counts = unique > 0.99 and (np.ptp(values) < 2 * log.whole.rows or (np.diff(values) > 0).all())
            is_id = (values == values.round()).all() and (
                counts or (unique > 0.1 and bool(ID_NAME.search(name)))
            )
        elif kind == "category":
            filled, is_time = pc.count(column).as_py(), times.is_written_out(column.drop_null()[:1])
            is_id = filled >= 20 and pc.count_distinct(column).as_py() > max(filled / 2, 15)
        elif kind in DATES:
            is_time, is_id = "time" not in log.roles.columns, False
        else:
            continue
        if is_time:
            message = (
                f'"{name}" looks like a timestamp. '
                f"If it is the decision's, pass `--time {name}`, so that a season cannot pass for a lift."
            )
            notices.append(Notice("timestamp-feature", message))
        elif is_id:
            message = (
                f'"{name}" looks like an id. '
                f"Pass `--group {name}` if its rows belong together, or `--ignore {name}`."
            )
            notices.append(Notice("id-feature", message))
    return notices
