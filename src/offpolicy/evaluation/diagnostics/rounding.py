"""Propensities that were logged with so few digits that the small ones are far off."""

import numpy as np

from offpolicy.data.arrays import Floats
from offpolicy.logs.batches.rows import Rows
from offpolicy.logs.log import LogData

GRIDS = (0.01, 0.001, 0.0001)
NOTABLE_ERROR = 0.05
"""A propensity is small if rounding can have moved it by this share of itself."""
DESIGNED = 0.05
"""Propensities that are all multiples of this were chosen so."""
SURE = 3.0


def rounding_error(log: LogData, sample: Rows) -> float:
    """Return the most by which rounding can have moved a propensity, or 0 if that cannot matter.

    Round figures are often exact. They are taken so if they look designed, and the counts bear them out.
    """
    if "propensity" not in log.roles.columns or log.space.is_continuous:
        return 0.0
    grid = next((grid for grid in GRIDS if _is_on(sample.propensity, grid)), 0.0)
    if not relative_errors(sample.propensity, grid / 2).any():
        return 0.0
    loggers = (sample[sample.logger == code] for code in np.unique(sample.logger))
    return 0.0 if all(_is_exact(rows, grid) for rows in loggers) else grid / 2


def relative_errors(propensity: Floats, error: float) -> Floats:
    """Return the share of itself by which each small propensity may be off, and 0 for the others."""
    shares = error / propensity
    return np.where(shares >= NOTABLE_ERROR - 1e-6, shares, 0)


def _is_on(values: Floats, grid: float) -> bool:
    """Single precision may have moved a value a little."""
    return bool(np.allclose(values, np.round(values / grid) * grid, rtol=2e-7, atol=0))


def _is_exact(rows: Rows, grid: float) -> bool:
    propensity, action, eligible = rows.propensity, rows.action.as_ids(), rows.contexts.eligible
    small = np.unique(propensity[relative_errors(propensity, grid / 2) > 0])
    if not len(small) or _is_on(propensity, DESIGNED) or np.ptp(propensity) == 0:
        return True
    if action is None:
        return False
    if eligible is not None and np.allclose(propensity * eligible.sizes, 1):
        return True
    actions = len(np.unique(action.codes))
    has_one_level = len(np.unique(action.codes + propensity / 2)) == actions
    is_epsilon_greedy = len(small) == 1 and (eligible is not None or len(np.unique(propensity)) <= 2)
    # Each row's 1 / propensity estimates, with true propensities, how many actions could have been taken.
    surplus = rows.weight * (1 / propensity - (actions if eligible is None else eligible.sizes))
    by_unit = np.bincount(np.unique(rows.unit, return_inverse=True)[1], surplus)
    return (has_one_level or is_epsilon_greedy) and bool(abs(by_unit.sum()) <= SURE * np.linalg.norm(by_unit))
