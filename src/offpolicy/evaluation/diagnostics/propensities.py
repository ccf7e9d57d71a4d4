"""Whether the logged propensities can be the true ones."""

import numpy as np

from offpolicy.actions.base import ActionSpace
from offpolicy.data.arrays import Floats, Ints
from offpolicy.data.cells import parse
from offpolicy.data.hashing import hash_together, mix
from offpolicy.data.ids import Ids, Sets, Vocabulary
from offpolicy.data.notices import Notice, listed
from offpolicy.evaluation.diagnostics.columns import independent_draws
from offpolicy.logs.batches.rows import Rows
from offpolicy.logs.design.design import Design

WRONG_PROPENSITIES = "wrong-propensities"
ROUNDING = 0.02
"""The relative error that is put down to propensities written with few digits."""
SURE = 4.0
"""Standard errors. High, because every action is tried."""
DETERMINISTIC, NEARLY_ALL = 0.999, 0.95
"""A logger is deterministic if its propensity is above the first in this share of its rows."""
LEAST_SEEN = 10
"""Rows of an action, below which the normal curve is no guide to their sum."""
SURPLUS_ACTIONS = 10
"""Times as many distinct actions as a logger with these propensities could choose among."""
STRETCHES, ROWS_OF_A_STRETCH, MOVING_SHARE, MOST_WINNERS = 16, 5, 0.5, 100
"""An action's propensities move with time if this share of their variance lies between the stretches."""


def _by_logger(rows: Rows, loggers: Vocabulary) -> dict[str, Rows]:
    return {loggers[code]: rows[rows.logger == code] for code in np.unique(rows.logger)}


def _is_deterministic(rows: Rows) -> bool:
    return bool(np.mean(rows.propensity > DETERMINISTIC) > NEARLY_ALL)


def is_experiment(rows: Rows, space: ActionSpace) -> bool:
    """Whether each logger needs all of its actions to make up a probability of 1, and so rules none out."""
    if rows.action.as_ids() is None:
        return False
    if space.is_continuous:
        return all(_is_one_density(rows[rows.logger == code]) for code in np.unique(rows.logger))
    for code in np.unique(rows.logger):
        own, greatest = rows.logger == code, np.zeros(len(rows.action.vocabulary))
        np.maximum.at(greatest, rows.action.codes[own], rows.propensity[own])
        if abs(greatest.sum() - 1) > greatest[greatest > 0].min() / 2:
            return False
    return True


def _is_one_density(rows: Rows) -> bool:
    """The steps' mean propensities add up to more than 1 if the density varies with the context."""
    steps = rows.action.codes
    means = np.bincount(steps, rows.propensity) / np.bincount(steps).clip(min=1)
    return bool(abs(means.sum() - 1) < ROUNDING / 2)


def adaptive_actions(rows: Rows, design: Design) -> int:
    """Return among how many actions a logger has been seeking its winner, or 1 if it has not.

    The propensities of such a logger move with time, or with the order of an undated log. The action that it
    ends on was picked for its luck in these very rows.
    """
    if rows.action.as_ids() is None:
        return 1
    rows = independent_draws(rows, design)
    rows = rows[np.argsort(rows.contexts.number if rows.time is None else rows.time, kind="stable")]
    logger = np.where(design.recent_run[rows.logger], -1, rows.logger)
    position = 0 if rows.contexts.position is None else rows.contexts.position
    _, pair, counts = np.unique(
        hash_together([mix(logger), mix(rows.action.codes), mix(position + 0 * logger)], len(rows)),
        return_inverse=True,
        return_counts=True,
    )
    for common in np.argsort(-counts)[:STRETCHES]:
        levels = np.log(rows.propensity[pair == common])
        if len(levels) < STRETCHES * ROWS_OF_A_STRETCH or levels.std() < ROUNDING:
            continue
        within = np.mean([stretch.var() for stretch in np.array_split(levels, STRETCHES)])
        if within < (1 - MOVING_SHARE) * levels.var():
            return min(len(rows.action.vocabulary), MOST_WINNERS)
    return 1


def unlogged_share(rows: Rows, probability: Floats) -> float:
    """Return about how much of a policy's probability can be on actions that the log lacks.

    Where units share their draws, some actions come too seldom by chance, and the mean weight says little.
    The policy's mean probability of each logged action is far steadier, and those add up to 1 if none is
    missing. `probability` is that of each row's logged action.
    """
    inverse = rows.weight / rows.propensity
    taken, policy = (np.bincount(rows.action.codes, values) for values in (inverse, inverse * probability))
    weights = probability / rows.propensity
    return max(1 - float((policy / taken.clip(min=1e-300)).sum()), 0.0) + float(
        weights.std() / np.sqrt(len(rows))
    )


def deterministic_loggers(rows: Rows, loggers: Vocabulary) -> list[Notice]:
    names = [name for name, own in _by_logger(rows, loggers).items() if _is_deterministic(own)]
    message = (
        f"The logger {listed(names)} is deterministic: its propensities are 1, so its rows say nothing of "
        "other actions. Log a share of random choices, with their propensities."
    )
    return [Notice("deterministic-logger", message)] if names else []


def wrong_propensities(rows: Rows, loggers: Vocabulary, space: ActionSpace) -> list[Notice]:
    is_density = space.is_continuous
    if not is_density and (ids := rows.action.as_ids()) and _are_amounts(rows, ids):
        message = (
            "The actions are amounts that hardly ever repeat, so the propensities look like densities. "
            "If they are, pass `--action-range LOW:HIGH`."
        )
        return [Notice(WRONG_PROPENSITIES, message)]
    for name, own in _by_logger(rows, loggers).items():
        if _is_deterministic(own):
            continue
        if not is_density and _lacks_alternatives(own):
            message = (
                f'"{name}" has too few rows with a propensity under one half. A propensity is the chance of '
                "the action in its row: if treatment has the chance p, an untreated row has 1 - p."
            )
            return [Notice(WRONG_PROPENSITIES, message)]
        if (ids := own.action.as_ids()) and (action := _miscounted(own, ids)) is not None:
            message = (
                f'The propensities of "{name}" disagree with how often the action "{action}" was logged. Log '
                "the probability with which it was really chosen, and pass --weight if rows were dropped."
            )
            return [Notice(WRONG_PROPENSITIES, message)]
    return []


def _are_amounts(rows: Rows, action: Ids) -> bool:
    """Fractions, and far more of them than a logger with these propensities could choose among."""
    taken = action.used()
    if rows.contexts.eligible is not None or len(taken) * np.median(rows.propensity) < SURPLUS_ACTIONS:
        return False
    values = parse.numbers(taken.names)[0]
    return bool(np.isfinite(values).all() and np.mean(values % 1 > 0) > 0.5)


def _lacks_alternatives(rows: Rows) -> bool:
    """For each row with a propensity p above one half, (1 - p) / p rows must have taken something else."""
    p = rows.propensity
    due = rows.weight * np.where(p > 0.5, (1 - p) / p, 0)
    shortfall = due - np.where(p < 0.5, rows.weight, 0)
    of_units = _variances(rows, shortfall, np.zeros(len(rows), int), 1)[0]
    # Chance alone varies the number of other rows by about its root, even where the log shows none.
    error = np.sqrt(max(of_units, due @ rows.weight))
    return bool(shortfall.sum() > SURE * error + due.sum() / 2)


def _variances(rows: Rows, values: Floats, codes: Ints, count: int) -> Floats:
    """Return the variance of the values' total for each code, over the kind of unit that makes it largest."""
    total, found = np.bincount(codes, values, count), np.zeros(count)
    for keys in rows.units.values() or [rows.unit]:
        units = np.unique(keys, return_inverse=True)[1]
        pairs, place = np.unique(units.astype(np.int64) * count + codes, return_inverse=True)
        squares, number = np.bincount(pairs % count, np.bincount(place, values) ** 2, count), units.max() + 1
        # Few units show their variance poorly, so it is stretched as Student's t would be.
        stretch = (1 + SURE**2 / 4 / max(number - 1, 1)) ** 2 * number / max(number - 1, 1)
        found = np.maximum(found, stretch * (squares - total**2 / number))
    return found


def _miscounted(rows: Rows, action: Ids) -> str | None:
    """Σ 1/propensity over an action's rows estimates the number of rows in which it could be chosen.

    More than it was on offer is wrong. Less is wrong only if its propensity never varies and every
    action falls short: otherwise the logger may simply rule it out in some contexts.
    """
    count, eligible, inverse = len(action.vocabulary), rows.contexts.eligible, rows.weight / rows.propensity
    offered = rows.weight.sum() if eligible is None else _offered(eligible, rows.weight, count)
    total, seen = np.bincount(action.codes, inverse, count), np.bincount(action.codes, minlength=count)
    error = np.sqrt(_variances(rows, inverse, action.codes, count)) + total * ROUNDING + 1e-9
    excess = np.where(seen >= LEAST_SEEN, (total - offered) / error, 0)
    if excess.max() > SURE:
        return action.vocabulary[int(excess.argmax())]
    steady = np.ptp(rows.propensity) < 1e-9 and rows.contexts.item is None
    return action.vocabulary[int(excess.argmin())] if steady and excess[seen > 0].max() < -SURE else None


def _offered(eligible: Sets, weight: Floats, count: int) -> Floats:
    return np.bincount(eligible.codes, weight[eligible.owners()], count)
