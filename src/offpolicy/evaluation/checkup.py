"""What a log holds, and what in it will mislead, before any training."""

import re
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow.compute as pc

from offpolicy.data.arrays import Column
from offpolicy.data.cells import times
from offpolicy.data.cells.parse import DATES
from offpolicy.data.notices import Notice
from offpolicy.evaluation import confounds
from offpolicy.evaluation.confidence import Confidence
from offpolicy.evaluation.estimates import LoggedMean
from offpolicy.evaluation.intervals import logged_interval
from offpolicy.evaluation.periods import periods_of
from offpolicy.evaluation.propensities import deterministic_loggers, wrong_propensities
from offpolicy.evaluation.results import Interval
from offpolicy.evaluation.sums import REWARD, Sums
from offpolicy.logs.log import LogData, Need
from offpolicy.logs.rows import Rows

CONFIDENCE = Confidence(0.05)
SAMPLE_ROWS, SAMPLE_CELLS, LEAST_SAMPLE = 50_000, 4_000_000, 2_000
"""For the warnings and a verdict's reward model. More rows than these hardly improve either."""
FEW_REWARDS = 100
ID_NAME = re.compile(r"(^|[\W_])(id|uuid|index|row|timestamp|ts|time|date|epoch)$", re.IGNORECASE)


@dataclass(frozen=True)
class LoggerFacts:
    rows: int
    value: float
    mean_propensity: float | None
    interval: Interval
    """Of the value, at 95%."""


@dataclass(frozen=True, repr=False)
class Checkup:
    rows: int
    skipped: int
    actions: int
    logged_value: float | None
    mean_propensity: float | None
    loggers: dict[str, LoggerFacts]
    features: dict[str, str]
    roles: dict[str, str]
    warnings: list[Notice]
    _entry: str = "action"


def sample_size(log: LogData) -> int:
    return min(SAMPLE_ROWS, max(SAMPLE_CELLS // (len(log.kinds) + 1), LEAST_SAMPLE))


def log_notices(log: LogData) -> list[Notice]:
    """What every result on this log must say."""
    message = (
        "The propensities were estimated, so this holds only if the columns include all that the loggers "
        "acted on. Log the real propensities."
    )
    return [
        *log.notices,
        *([Notice("estimated-propensities", message)] if log.roles.estimates_propensity else []),
    ]


def _reward_sums(loggers: int, pivot: float, rows: Rows) -> Sums:
    return Sums.of({REWARD: rows.reward - pivot}, rows, loggers, pivot)


def _facts(log: LogData, sums: Sums, code: int) -> LoggerFacts:
    tally, sign = log.tallies[log.loggers[code]], log.roles.reward.sign
    ends = logged_interval(LoggedMean(sums, np.arange(len(log.loggers)) == code), CONFIDENCE)
    low, high = sorted(sign * end + 0.0 for end in ends)
    propensity = None if log.roles.estimates_propensity else tally.propensity / tally.weight / log.space.unit
    return LoggerFacts(tally.rows, sign * tally.reward / tally.weight + 0.0, propensity, (low, high))


def check_up(log: LogData, seed: int) -> Checkup:
    sign, known, warnings = log.roles.reward.sign, not log.roles.estimates_propensity, log_notices(log)
    if not log.tallies:
        return Checkup(0, log.skipped, 0, None, None, {}, log.shown_kinds, log.named_roles, warnings)
    whole = log.whole
    ends = log.total(
        partial(_reward_sums, len(log.loggers), whole.reward / whole.weight), Need(decision=False)
    )
    rows = log.quick_sample(2 * sample_size(log), log.everything, seed)
    assert ends is not None
    if (unusual := whole.rows - max(ends.best.rows, ends.worst.rows)) < FEW_REWARDS:
        message = (
            f"Only {unusual} rows differ from the commonest reward, so only a very large lift could be seen. "
            "Log more rows, or use a more frequent outcome."
        )
        warnings.append(Notice("few-rewards", message))
    if known:
        warnings += [
            *deterministic_loggers(rows, log.loggers),
            *wrong_propensities(rows, log.loggers, log.space),
        ]
    warnings += [*_odd_columns(rows, log), *periods_of(log, rows).notices()]
    warnings += confounds.audiences(rows, log.kinds, log.loggers)
    warnings += confounds.leaks(rows, log.kinds)
    return Checkup(
        whole.rows,
        log.skipped,
        len(log.actions),
        sign * whole.reward / whole.weight + 0.0,
        whole.propensity / whole.weight / log.space.unit if known else None,
        {name: _facts(log, ends, code) for code, name in enumerate(log.tallies)},
        log.shown_kinds,
        log.named_roles,
        warnings,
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
                f"If it is the decision's, pass `--time {name}` to test on the latest rows."
            )
            notices.append(Notice("timestamp-feature", message))
        elif is_id:
            message = (
                f'"{name}" looks like an id. '
                f"Pass `--group {name}` if its rows belong together, or `--ignore {name}`."
            )
            notices.append(Notice("id-feature", message))
    return notices
