"""The sampling variance of an estimate, when rows of one user or of one day share their luck.

It is the variance of independent rows, plus what each kind of unit adds to that, plus what the blocks of time
add beyond the units (after Cameron, Gelbach and Miller, 2011). Nothing is ever taken off.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from offpolicy.data.arrays import Floats, Ints
from offpolicy.evaluation.sums import Sums, Total

LEAST_REMAINDER = 0.05
"""Of the weight outside one unit, so that the correction for its leverage stays finite."""
ENOUGH_BLOCKS = 4.5
"""With fewer effective blocks of time, their own variance is mostly noise."""
LEAST_BLOCK_FREEDOM = 2.0


@dataclass(frozen=True)
class SamplingError:
    """The variance of an estimate, and how well that is known."""

    variance: float
    freedom: float
    """For Student's t: that of the fewest units."""
    influences: list[Floats] = field(default_factory=list)
    """For each kind of unit, the influence of each bucket."""


def _effective(sum_of_squares: float) -> float:
    """Return Kish's effective sample size, from shares that add up to 1."""
    return 1 / sum_of_squares if sum_of_squares > 0 else 0.0


def effective_rows(sums: Sums, shares: Total) -> float:
    """Return how many equal rows would be as steady as rows with these shares of the weight."""
    return _effective(sums.row_products(shares, shares))


def effective_units(sums: Sums, shares: Total) -> dict[str, float]:
    """Return the same for each kind of unit."""
    found = {}
    for unit in sums.design.units:
        by_bucket = sums.by_bucket(shares, unit.name)
        squares, buckets = float(by_bucket @ by_bucket), len(by_bucket)
        if len(unit.keys) > buckets and squares > 0:  # take out what dealing the units into buckets added
            squares = max((squares - 1 / buckets) / (1 - 1 / buckets), sums.row_products(shares, shares))
        found[unit.name] = _effective(squares)
    return found


def variance(sums: Sums, total: Total, over_time: bool = True) -> float:
    """Return the variance of a total, with no correction for having few units."""
    return sampling_error(sums, total, (), over_time=over_time).variance


def covariances(sums: Sums, totals: Sequence[Total]) -> Floats:
    """Return the covariances of some totals over the first kind of unit, or else over the rows."""
    if not sums.by_unit:
        return np.array([[sums.row_products(first, second) for second in totals] for first in totals])
    influences = np.array([sums.by_bucket(total, sums.design.units[0].name) for total in totals])
    return np.asarray(influences @ influences.T)


def sampling_error(
    sums: Sums, total: Total, shares: Sequence[Total], daily_variance: float = 0.0, over_time: bool = True
) -> SamplingError:
    """Work out the sampling error of an estimate.

    Args:
        sums: What it was made from.
        total: The estimate.
        shares: For each side of it, the rows' shares of that side's weight.
        daily_variance: How much one day's true value varies, for where there are too few days to see that.
        over_time: Whether blocks of time count as units too.
    """
    of_rows = max(sums.row_products(total, total), 0.0)
    found, influences = of_rows, []
    sizes = [effective_rows(sums, side) for side in shares]
    for name, table in sums.by_unit.items():
        leverage = [sums.by_bucket(side, name) for side in shares]
        influences.append(_restored(sums.by_bucket(total, name), leverage))
        found += max(float(influences[-1] @ influences[-1]) - of_rows, 0.0)
        sizes += [min(effective_units(sums, side)[name], table.shape[2]) for side in shares]
    freedom = max(min(sizes, default=np.inf) - 1, 1)
    cells = sums.design.cells
    if not over_time or not cells.block.any():
        return SamplingError(found, freedom, influences)

    added = 0.0
    for block, is_day in ((cells.block, False), (cells.day, True)):
        if not is_day and np.array_equal(block, cells.day):
            continue
        leverage = [np.bincount(block, sums.by_cell(side)) for side in shares]
        by_block = _restored(np.bincount(block, sums.by_cell(total)), leverage)
        counted = max(of_rows, _within(sums, total, block))
        excess = max(float(by_block @ by_block) - counted, 0.0)
        count = min((_effective(float(side @ side)) for side in leverage), default=np.inf)
        if count >= ENOUGH_BLOCKS:
            freedom = min(freedom, count - 1)
        else:  # only an excess beyond its own standard error counts, with Satterthwaite's degrees of freedom
            excess *= excess > counted * np.sqrt(2 / max(count - 1, 0.5))
            if excess:
                freedom = min(freedom, max((count - 1) * (1 + found / excess) ** 2, LEAST_BLOCK_FREEDOM))
        borrowed = daily_variance / max(count, 1) if is_day and count < ENOUGH_BLOCKS else 0.0
        added = max(added, excess, borrowed)
    return SamplingError(found + added, freedom, influences)


def _restored(influences: Floats, leverage: Sequence[Floats]) -> Floats:
    """Undo the pull of each unit on the estimate, which hides part of its deviation from it."""
    share = np.max([np.zeros(len(influences)), *leverage], axis=0)
    return np.asarray(influences / np.sqrt((1 - share).clip(min=LEAST_REMAINDER)))


def _within(sums: Sums, total: Total, block: Ints) -> float:
    """Return the part of the blocks' variance that some kind of unit has counted already."""
    members = (block == np.arange(block.max() + 1)[:, None]).astype(float)
    tables = (members @ sums.by_cell_and_bucket(total, name) for name in sums.by_unit)
    return max((float((table**2).sum()) for table in tables), default=0.0)
