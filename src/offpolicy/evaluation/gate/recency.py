"""A lift that has gone from the latest periods is no reason to ship, however large it once was."""

import numpy as np

from offpolicy.data.arrays import Bools, Floats
from offpolicy.evaluation.contrasts import Contrast
from offpolicy.evaluation.intervals.confidence import student_critical_value
from offpolicy.evaluation.variance import variance

LEAST_BLOCKS = 3
LATEST_SHARE = 0.25
"""The lift has gone if it is not above zero in this last share of the evidence, and seems to have fallen."""
LATE_SHARES = (0.02, 0.7)
"""A fall is looked for wherever the share of the evidence after it is within these."""
SURE, SEEMING = 3.4, 2.0
"""Standard errors of a fall. The first is high, because every time is tried."""
BLOCK_CHANCE = 0.02


def since_the_fall(contrast: Contrast, was_sure: bool) -> Bools | None:
    """Return the cells after the time at which the lift fell, or None if it did not.

    `was_sure` says whether the lift over all the cells is surely above zero.
    """
    sums, block, total = contrast.target.sums, contrast.target.sums.design.cells.block, contrast.total
    shares = np.bincount(block, sums.by_cell(contrast.target.rows)) / contrast.target.rows.value
    used = np.flatnonzero(shares > 0)
    if len(used) < LEAST_BLOCKS:
        return None
    shares, influences = shares[used], np.bincount(block, sums.by_cell(total))[used]
    late_share, late_influence = _from_each_block_on(shares), _from_each_block_on(influences)
    late_lift = total.value + late_influence / late_share

    # The blocks' sum of squares has one part between the early and the late ones, and one within them.
    between = late_influence**2 / (late_share * (1 - late_share)).clip(min=1e-12) * (late_influence < 0)
    within = ((influences**2 / shares).sum() - between) / (len(used) - 2)
    by_rows = np.sqrt(between / max(variance(sums, total, over_time=False), 1e-300))
    by_blocks = np.sqrt(between / within.clip(min=1e-300))

    is_sure = (by_rows > SURE) & (by_blocks > student_critical_value(len(used) - 2, BLOCK_CHANCE))
    is_sure &= (late_share >= LATE_SHARES[0]) & (late_share <= LATE_SHARES[1])
    if is_sure.any():
        return np.asarray(block >= used[1 + np.argmax(between * is_sure)])
    latest = np.abs(late_share - LATEST_SHARE).argmin()
    has_gone = was_sure and late_lift[latest] <= 0 and by_rows[latest] > SEEMING
    return np.asarray(block >= used[1 + latest]) if has_gone else None


def _from_each_block_on(values: Floats) -> Floats:
    """Return the total from the second block on, from the third on, and so forth."""
    return np.cumsum(values[::-1])[::-1][1:]
