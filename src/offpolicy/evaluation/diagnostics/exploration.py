"""What a log's propensities show about how its loggers explored: how widely, and whether adaptively."""

import numpy as np

from offpolicy.actions.base import ActionSpace
from offpolicy.data.arrays import Floats
from offpolicy.data.hashing import hash_together, mix
from offpolicy.evaluation.diagnostics.columns import independent_draws
from offpolicy.evaluation.diagnostics.propensities import ROUNDING_TOLERANCE
from offpolicy.logs.batches.rows import Rows
from offpolicy.logs.design.design import Design

TESTED_SERIES = 16
"""The propensities of this many of the most common actions, under one logger each, are tested for drift."""
STRETCHES = 16
"""An action's rows are cut, in order of time, into this many stretches."""
MIN_STRETCH_ROWS = 5
"""An action is tested only if each stretch has this many rows."""
DRIFT_SHARE = 0.5
"""Propensities drift if more than this share of the variance of their logarithm is between the stretches."""
MAX_CANDIDATE_WINNERS = 100
"""Cap on the number of actions among which the error rate is divided."""


def has_full_support(rows: Rows, space: ActionSpace) -> bool:
    """Return whether every logger could take each of its actions in every context of a sample.

    That is so if the largest propensities of a logger's actions add up to 1: it then needs all of them in
    every context, and so rules none out.
    """
    if rows.action.as_ids() is None:
        return False
    if space.is_continuous:
        return all(_has_one_density(rows[rows.logger == code]) for code in np.unique(rows.logger))
    for code in np.unique(rows.logger):
        is_logger = rows.logger == code
        largest = np.zeros(len(rows.action.vocabulary))
        np.maximum.at(largest, rows.action.codes[is_logger], rows.propensity[is_logger])
        if abs(largest.sum() - 1) > largest[largest > 0].min() / 2:
            return False
    return True


def _has_one_density(rows: Rows) -> bool:
    """Return whether a logger drew amounts from the same density in every context.

    Otherwise the mean propensities of the steps of the range add up to more than 1.
    """
    steps = rows.action.codes
    means = np.bincount(steps, rows.propensity) / np.bincount(steps).clip(min=1)
    return bool(abs(means.sum() - 1) < ROUNDING_TOLERANCE / 2)


def candidate_winners(rows: Rows, design: Design) -> int:
    """Return among how many actions an adaptive logger has sought a winner, or 1 if no logger is adaptive.

    The propensities of an adaptive logger, such as a bandit, drift with time, or with the order of an undated
    log. The action that it ends on was picked for its luck in these very rows, so a test of that action
    must allow for all the others.
    """
    if rows.action.as_ids() is None:
        return 1
    rows = independent_draws(rows, design)
    rows = rows[np.argsort(rows.contexts.number if rows.time is None else rows.time, kind="stable")]

    # A series is the rows of one logger, action and position. A run of short-lived loggers counts as one.
    logger = np.where(design.recent_run[rows.logger], -1, rows.logger)
    position = np.zeros_like(logger) if rows.contexts.position is None else rows.contexts.position
    series_keys = hash_together([mix(logger), mix(rows.action.codes), mix(position)], len(rows))
    _, series_of_row, series_sizes = np.unique(series_keys, return_inverse=True, return_counts=True)
    for series in np.argsort(-series_sizes)[:TESTED_SERIES]:
        if _drifts(rows.propensity[series_of_row == series]):
            return min(len(rows.action.vocabulary), MAX_CANDIDATE_WINNERS)
    return 1


def _drifts(propensities: Floats) -> bool:
    """Return whether propensities, in order of time, vary more between stretches than within them."""
    logarithms = np.log(propensities)
    if len(logarithms) < STRETCHES * MIN_STRETCH_ROWS or logarithms.std() < ROUNDING_TOLERANCE:
        return False
    within = np.mean([stretch.var() for stretch in np.array_split(logarithms, STRETCHES)])
    return bool(within < (1 - DRIFT_SHARE) * logarithms.var())


def max_unlogged_share(rows: Rows, probability: Floats) -> float:
    """Return a rough upper bound on a policy's probability on actions that the log lacks.

    Where whole units are randomised, some actions come too seldom by mere luck, and the mean importance
    weight says little. The policy's mean probability of each logged action is far less noisy, and those add
    up to 1 if no action is missing. The bound is their shortfall plus a standard error.

    Args:
        rows: A sample of the log.
        probability: The policy's probability of each row's logged action.
    """
    inverse_propensity = rows.weight / rows.propensity
    action_totals = np.bincount(rows.action.codes, inverse_propensity).clip(min=1e-300)
    mean_probability = np.bincount(rows.action.codes, inverse_propensity * probability) / action_totals
    standard_error = (probability / rows.propensity).std() / np.sqrt(len(rows))
    return max(1 - float(mean_probability.sum()), 0.0) + float(standard_error)
