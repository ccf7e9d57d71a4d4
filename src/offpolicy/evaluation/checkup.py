"""What a log holds, and what in it will mislead, before any training."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from offpolicy.data.arrays import Floats
from offpolicy.data.ids import Ids, Sets
from offpolicy.data.log import LogData, Need
from offpolicy.data.notices import Notice, listed
from offpolicy.data.rows import Rows
from offpolicy.evaluation import confounds
from offpolicy.evaluation.run import SAMPLE_CELLS, log_notices
from offpolicy.evaluation.sums import Extreme

FEW_REWARDS = 100
ID_NAME = re.compile(r"(^|[\W_])(id|uuid|index|row|timestamp|ts|time|date|epoch)$", re.IGNORECASE)


@dataclass(frozen=True)
class LoggerFacts:
    rows: int
    value: float
    mean_propensity: float | None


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


@dataclass(frozen=True)
class Ends:
    best: Extreme
    worst: Extreme

    @staticmethod
    def of(rows: Rows) -> "Ends":
        return Ends(
            Extreme.of(rows.reward, rows.reward.max(), None, 1),
            Extreme.of(rows.reward, rows.reward.min(), None, -1),
        )

    def __add__(self, other: "Ends") -> "Ends":
        return Ends(self.best + other.best, self.worst + other.worst)


def named_roles(log: LogData) -> dict[str, str]:
    renamed = {"reward": "loss"} if log.roles.is_loss else {}
    return {renamed.get(role, role): column for role, column in log.roles.columns.items()}


def check_up(log: LogData, seed: int) -> Checkup:
    sign, known, warnings = log.roles.sign, not log.roles.estimates_propensity, log_notices(log)
    loggers = {
        name: LoggerFacts(
            tally.rows,
            sign * tally.reward / tally.weight + 0.0,
            tally.propensity / tally.weight if known else None,
        )
        for name, tally in log.tallies.items()
    }
    if not loggers:
        return Checkup(0, log.skipped, 0, None, None, {}, dict(log.kinds), named_roles(log), warnings)
    whole, ends = log.whole, log.total(Ends.of, Need(decision=False))
    rows = log.glance(
        min(100_000, max(2 * SAMPLE_CELLS // (len(log.kinds) + 1), 2_000)), log.everything, seed
    )
    assert rows is not None and ends is not None
    if (unusual := whole.rows - max(ends.best.rows, ends.worst.rows)) < FEW_REWARDS:
        message = (
            f"Only {unusual} rows differ from the commonest reward, so only a very large lift could be seen. "
            "Log more rows, or use a more frequent outcome."
        )
        warnings.append(Notice("few-rewards", message))
    if known:
        warnings += _propensities(rows, log)
    warnings += [*_odd_columns(rows, log), *confounds.drift(rows, log.kinds, log.loggers)]
    warnings += confounds.leaks(rows, log.kinds)
    return Checkup(
        whole.rows,
        log.skipped,
        len(log.actions),
        sign * whole.reward / whole.weight + 0.0,
        whole.propensity / whole.weight if known else None,
        loggers,
        dict(log.kinds),
        named_roles(log),
        warnings,
    )


def _propensities(rows: Rows, log: LogData) -> list[Notice]:
    fixed, off = [], []
    for code, name in enumerate(log.loggers.tolist()):
        if not (chosen := rows.logger == code).any():
            continue
        own = rows[chosen]
        if np.mean(own.propensity > 0.999) > 0.95:
            fixed.append(name)
        elif isinstance(own.action, Ids) and (action := _miscounted(own, own.action)) is not None:
            off.append(f'"{name}" (action "{action}")')
    notices = []
    if fixed:
        message = (
            f"The logger {listed(fixed)} is deterministic: its propensities are 1, "
            "so its rows say nothing of "
            "other actions. Log a share of random choices, with their propensities."
        )
        notices.append(Notice("deterministic-logger", message))
    if off:
        message = (
            f"The propensities of {', '.join(off[:3])} disagree with how often the action was logged. "
            "Log the "
            "probability with which it was really chosen, and pass --weight if rows were dropped."
        )
        notices.append(Notice("wrong-propensities", message))
    return notices


def _miscounted(rows: Rows, action: Ids) -> str | None:
    """Σ 1/propensity over an action's rows estimates the number of rows in which it could be chosen.

    More than it was on offer is wrong. Less is wrong only if its propensity never varies and every
    action falls short: otherwise the logger may simply rule it out in some contexts.
    """
    count, offers, inverse = len(action.vocabulary), rows.contexts.eligible, rows.weight / rows.propensity
    offered = rows.weight.sum() if offers is None else _offered(offers, rows.weight, count)
    total, seen = np.bincount(action.codes, inverse, count), np.bincount(action.codes, minlength=count)
    units = np.unique(rows.unit, return_inverse=True)[1]
    cells, place = np.unique(units.astype(np.int64) * count + action.codes, return_inverse=True)
    squares = np.bincount(cells % count, np.bincount(place, inverse) ** 2, count)
    error = np.sqrt((squares - total**2 / (units.max() + 1)).clip(min=0)) + total * 0.02 + 1e-9
    excess = np.where(seen >= 10, (total - offered) / error, 0)
    if excess.max() > 4:
        return action.vocabulary[int(excess.argmax())]
    steady = np.ptp(rows.propensity) < 1e-9 and rows.contexts.item is None
    return action.vocabulary[int(excess.argmin())] if steady and excess[seen > 0].max() < -4 else None


def _offered(offers: Sets, weight: Floats, count: int) -> Floats:
    return np.bincount(offers.codes, weight[offers.owners()], count)


def _odd_columns(rows: Rows, log: LogData) -> list[Notice]:
    notices = []
    for name, kind in log.kinds.items():
        column, is_time = rows.contexts.features[name], False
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
            filled, is_time = pc.count(column).as_py(), confounds.looks_like_time(column)
            is_id = filled >= 20 and pc.count_distinct(column).as_py() > max(filled / 2, 15)
        else:
            continue
        if is_time:
            message = (
                f'"{name}" looks like a timestamp. '
                f"Pass --time {name} to test on the latest rows, or --ignore {name}."
            )
            notices.append(Notice("timestamp-feature", message))
        elif is_id:
            message = (
                f'"{name}" looks like an id. '
                f"Pass --group {name} if its rows belong together, or --ignore {name}."
            )
            notices.append(Notice("id-feature", message))
    return notices
