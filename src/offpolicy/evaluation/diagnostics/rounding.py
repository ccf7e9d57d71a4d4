"""Detect propensities that were logged with so few decimals that the small ones are far off."""

import numpy as np

from offpolicy.data.arrays import Floats
from offpolicy.evaluation.variance import cluster_sums
from offpolicy.logs.batches.rows import Rows
from offpolicy.logs.log import LogData

ROUNDING_STEPS = (0.01, 0.001, 0.0001)
"""The steps to which propensities may have been rounded, the coarsest first."""
NOTABLE_ERROR = 0.05
"""A propensity counts as small if rounding can have moved it by this share of itself."""
DESIGNED_STEP = 0.05
"""Propensities that are all multiples of this were chosen so, and were not rounded."""
MISMATCH_Z = 3.0
"""The standard errors beyond which the actions' counts show that round propensities are not exact."""


def rounding_error(log: LogData, sample: Rows) -> float:
    """Return the most by which rounding can have moved a propensity, or 0 if that cannot matter.

    Round propensities are often exact. They are taken so if they look designed, and the counts agree.
    """
    if "propensity" not in log.roles.columns or log.space.is_continuous:
        return 0.0
    step = next((step for step in ROUNDING_STEPS if _are_multiples(sample.propensity, step)), 0.0)
    if not relative_errors(sample.propensity, step / 2).any():
        return 0.0
    by_logger = (sample[sample.logger == code] for code in np.unique(sample.logger))
    return 0.0 if all(_are_exact(rows, step) for rows in by_logger) else step / 2


def relative_errors(propensity: Floats, error: float) -> Floats:
    """Return `error` as a share of each small propensity, and 0 for those where that is negligible."""
    shares = error / propensity
    return np.where(shares >= NOTABLE_ERROR - 1e-6, shares, 0)


def _are_multiples(values: Floats, step: float) -> bool:
    """Return whether all the values are multiples of `step`, to within single precision."""
    return bool(np.allclose(values, np.round(values / step) * step, rtol=2e-7, atol=0))


def _are_exact(rows: Rows, step: float) -> bool:
    """Return whether one logger's propensities, all multiples of `step`, can be taken as exact."""
    propensity = rows.propensity
    small_values = np.unique(propensity[relative_errors(propensity, step / 2) > 0])
    if not len(small_values) or _are_multiples(propensity, DESIGNED_STEP) or np.ptp(propensity) == 0:
        return True
    action = rows.action.as_ids()
    if action is None:
        return False
    eligible = rows.contexts.eligible
    if eligible is not None and np.allclose(propensity * eligible.sizes, 1):  # uniform among the eligible
        return True

    action_count = len(np.unique(action.codes))
    distinct_pairs = len(np.unique(action.codes + propensity / 2))  # of an action and its propensity
    is_fixed_split = distinct_pairs == action_count
    is_epsilon_greedy = len(small_values) == 1 and (eligible is not None or len(np.unique(propensity)) <= 2)
    if not (is_fixed_split or is_epsilon_greedy):
        return False
    # With true propensities, the mean of 1 / propensity is the number of actions that could be taken.
    surplus = rows.weight * (1 / propensity - (action_count if eligible is None else eligible.sizes))
    by_unit = cluster_sums(rows.unit, surplus)
    return bool(abs(by_unit.sum()) <= MISMATCH_Z * np.linalg.norm(by_unit))
