"""Check whether the logged propensities can be the true ones.

The checks rest on one identity: with true propensities, the sum of 1 / propensity over the rows that took an
action estimates the number of rows in which that action could be taken.
"""

import numpy as np

from offpolicy.actions.base import ActionSpace
from offpolicy.data.arrays import Floats, Ints
from offpolicy.data.cells import parse
from offpolicy.data.ids import Ids, Vocabulary
from offpolicy.data.notices import Notice, listed
from offpolicy.logs.batches.rows import Rows

WRONG_PROPENSITIES = "wrong-propensities"
"""The code of the warning."""
ROUNDING_TOLERANCE = 0.02
"""The relative error that is put down to propensities being written with few digits."""
ACTION_Z = 4.0
"""The standard errors at which a test of one action is significant. It is high, as every action is tested."""
CERTAIN_PROPENSITY = 0.999
"""A propensity above this counts as 1."""
DETERMINISTIC_SHARE = 0.95
"""A logger is deterministic if its propensity is 1 in more than this share of its rows."""
MIN_ACTION_ROWS = 10
"""An action with fewer rows is not tested, since their sum is far from normal."""
SURPLUS_ACTIONS = 10
"""Actions may be amounts if there are this many times more of them than their propensities allow."""


def _rows_by_logger(rows: Rows, loggers: Vocabulary) -> dict[str, Rows]:
    return {loggers[code]: rows[rows.logger == code] for code in np.unique(rows.logger)}


def _is_deterministic(rows: Rows) -> bool:
    return bool(np.mean(rows.propensity > CERTAIN_PROPENSITY) > DETERMINISTIC_SHARE)


def deterministic_loggers(rows: Rows, loggers: Vocabulary) -> list[Notice]:
    """Warn of the loggers that never explore, in a sample of rows."""
    by_logger = _rows_by_logger(rows, loggers)
    names = [name for name, logger_rows in by_logger.items() if _is_deterministic(logger_rows)]
    if not names:
        return []
    message = (
        f"The logger {listed(names)} is deterministic: its propensities are 1, so its rows say nothing of "
        "other actions. Log a share of random choices, with their propensities."
    )
    return [Notice("deterministic-logger", message)]


def wrong_propensities(rows: Rows, loggers: Vocabulary, space: ActionSpace) -> list[Notice]:
    """Warn of the first sign, in a sample of rows, that the propensities are not the true ones."""
    if not space.is_continuous and _look_like_amounts(rows):
        message = (
            "The actions are amounts that hardly ever repeat, so the propensities look like densities. "
            "If they are, pass `--action-range LOW:HIGH`."
        )
        return [Notice(WRONG_PROPENSITIES, message)]
    for name, logger_rows in _rows_by_logger(rows, loggers).items():
        if _is_deterministic(logger_rows):
            continue
        if not space.is_continuous and _lacks_unlikely_actions(logger_rows):
            message = (
                f'"{name}" has too few rows with a propensity under one half. A propensity is the '
                "probability of the action in its row: if treatment has the probability p, an untreated row "
                "has 1 - p."
            )
            return [Notice(WRONG_PROPENSITIES, message)]
        actions = logger_rows.action.as_ids()
        miscounted = _miscounted_action(logger_rows, actions) if actions else None
        if miscounted is not None:
            message = (
                f'The propensities of "{name}" disagree with how often the action "{miscounted}" was logged. '
                "Log the probability with which it was really chosen, and pass --weight if rows were dropped."
            )
            return [Notice(WRONG_PROPENSITIES, message)]
    return []


def _look_like_amounts(rows: Rows) -> bool:
    """Return whether the actions are mostly fractions, and far more varied than their propensities allow."""
    actions = rows.action.as_ids()
    if not actions or rows.contexts.eligible is not None:
        return False
    taken = actions.used()
    if len(taken) * np.median(rows.propensity) < SURPLUS_ACTIONS:
        return False
    values = parse.numbers(taken.names)[0]
    return bool(np.isfinite(values).all() and np.mean(values % 1 > 0) > 0.5)


def _lacks_unlikely_actions(rows: Rows) -> bool:
    """Return whether under half as many rows have a propensity below one half as the other rows imply.

    For each row with a propensity p above one half, (1 - p) / p rows must have taken something else. They
    seem to be missing where the probability of treatment was logged on untreated rows too.
    """
    propensity = rows.propensity
    implied = rows.weight * np.where(propensity > 0.5, (1 - propensity) / propensity, 0)
    shortfall = implied - np.where(propensity < 0.5, rows.weight, 0)
    clustered_variance = _clustered_variances(rows, shortfall, np.zeros(len(rows), int), 1)[0]
    # The number of unlikely rows has at least a Poisson variance, even where the log shows none of them.
    standard_error = np.sqrt(max(clustered_variance, implied @ rows.weight))
    return bool(shortfall.sum() > ACTION_Z * standard_error + implied.sum() / 2)


def _miscounted_action(rows: Rows, actions: Ids) -> str | None:
    """Return an action whose Σ 1 / propensity disagrees with how often it was eligible, or None.

    Too large a sum is always wrong. Too small a sum is wrong only if the propensity never varies and every
    action falls short, since a logger may simply rule an action out in some contexts.
    """
    action_count = len(actions.vocabulary)
    eligible = rows.contexts.eligible
    if eligible is None:
        times_eligible = np.full(action_count, rows.weight.sum())
    else:
        times_eligible = np.bincount(eligible.codes, rows.weight[eligible.owners()], action_count)
    inverse_propensity = rows.weight / rows.propensity
    implied = np.bincount(actions.codes, inverse_propensity, action_count)
    times_taken = np.bincount(actions.codes, minlength=action_count)

    variances = _clustered_variances(rows, inverse_propensity, actions.codes, action_count)
    standard_error = np.sqrt(variances) + implied * ROUNDING_TOLERANCE + 1e-9
    z_scores = np.where(times_taken >= MIN_ACTION_ROWS, (implied - times_eligible) / standard_error, 0)
    if z_scores.max() > ACTION_Z:
        return actions.vocabulary[int(z_scores.argmax())]
    is_constant = np.ptp(rows.propensity) < 1e-9 and rows.contexts.item is None
    if is_constant and z_scores[times_taken > 0].max() < -ACTION_Z:
        return actions.vocabulary[int(z_scores.argmin())]
    return None


def _clustered_variances(rows: Rows, values: Floats, codes: Ints, code_count: int) -> Floats:
    """Return the variance of the total of `values` for each code, with shape (code_count,).

    It is clustered by whichever kind of unit makes it largest. `values` and `codes` have shape (rows,).
    """
    totals = np.bincount(codes, values, code_count)
    variances = np.zeros(code_count)
    for unit_keys in rows.units.values() or [rows.unit]:
        unit = np.unique(unit_keys, return_inverse=True)[1]
        unit_count = unit.max() + 1
        pairs, pair_of_row = np.unique(unit.astype(np.int64) * code_count + codes, return_inverse=True)
        squares = np.bincount(pairs % code_count, np.bincount(pair_of_row, values) ** 2, code_count)
        # Few units show their variance poorly, so it is inflated about as Student's t would be.
        degrees_of_freedom = max(unit_count - 1, 1)
        inflation = (1 + ACTION_Z**2 / 4 / degrees_of_freedom) ** 2 * unit_count / degrees_of_freedom
        variances = np.maximum(variances, inflation * (squares - totals**2 / unit_count))
    return variances
