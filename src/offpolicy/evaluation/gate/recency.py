"""Detect a decline in a lift over time, by a search for one change point.

A lift that has gone from the latest periods is no reason to ship, however large it once was.
"""

import numpy as np

from offpolicy.data.arrays import Bools, Floats
from offpolicy.evaluation.contrasts import Contrast
from offpolicy.evaluation.intervals.confidence import student_critical_value
from offpolicy.evaluation.variance import variance

MIN_BLOCKS = 3
"""With fewer blocks of time than this, a decline cannot be told from the variation between blocks."""
MIN_LATE_SHARE = 0.02
"""A change point must have at least this share of the evidence after it."""
MAX_LATE_SHARE = 0.7
"""A change point may have at most this share of the evidence after it."""
CHANGE_POINT_Z = 3.4
"""The standard errors at which a decline is significant. It is high, as every change point is tested."""
BLOCK_ERROR_RATE = 0.02
"""The one-sided error rate of the second test, of the decline against the variation between blocks."""
LATEST_SHARE = 0.25
"""The share of the evidence, from the end, in which a significant lift must still be above zero."""
LATEST_Z = 2.0
"""The standard errors that a decline needs, if it leaves no lift at all in the `LATEST_SHARE`."""


def cells_since_decline(contrast: Contrast, is_significant: bool) -> Bools | None:
    """Mark the cells after the time at which a lift declined, or return None if it did not.

    `is_significant` says whether the lift over all the cells is significantly above zero. Such a lift also
    counts as declined on weaker evidence, if nothing is left of it in the latest periods.
    """
    sums = contrast.target.sums
    block_of_cell = sums.design.cells.block
    lift = contrast.total
    shares = np.bincount(block_of_cell, sums.by_cell(contrast.target.rows)) / contrast.target.rows.value
    blocks = np.flatnonzero(shares > 0)
    if len(blocks) < MIN_BLOCKS:
        return None
    shares = shares[blocks]
    influences = np.bincount(block_of_cell, sums.by_cell(lift))[blocks]

    # From here on, an array has one entry for each change point, which is the start of a block but the first.
    first_late_block = blocks[1:]
    late_share = _totals_after_each_boundary(shares)
    late_influence = _totals_after_each_boundary(influences)
    late_lift = lift.value + late_influence / late_share

    # As in an analysis of variance, the blocks' sum of squares has a part between the early and the late
    # blocks, and a part within them. Only a decline counts, not a rise.
    between = late_influence**2 / (late_share * (1 - late_share)).clip(min=1e-12)
    between = np.where(late_influence < 0, between, 0)
    degrees_of_freedom = len(blocks) - 2
    within = ((influences**2 / shares).sum() - between) / degrees_of_freedom
    z_over_rows = np.sqrt(between / max(variance(sums, lift, over_time=False), 1e-300))
    t_over_blocks = np.sqrt(between / within.clip(min=1e-300))

    is_decline = (
        (z_over_rows > CHANGE_POINT_Z)
        & (t_over_blocks > student_critical_value(degrees_of_freedom, BLOCK_ERROR_RATE))
        & (late_share >= MIN_LATE_SHARE)
        & (late_share <= MAX_LATE_SHARE)
    )
    if is_decline.any():
        sharpest = np.where(is_decline, between, 0).argmax()
        return np.asarray(block_of_cell >= first_late_block[sharpest])
    latest = np.abs(late_share - LATEST_SHARE).argmin()
    if is_significant and late_lift[latest] <= 0 and z_over_rows[latest] > LATEST_Z:
        return np.asarray(block_of_cell >= first_late_block[latest])
    return None


def _totals_after_each_boundary(values: Floats) -> Floats:
    """Return the totals of `values[1:]`, of `values[2:]`, and so on."""
    return np.cumsum(values[::-1])[::-1][1:]
