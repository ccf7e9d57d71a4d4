"""The cluster-robust variance of an estimate, for when the rows of one user or of one day are correlated.

It is the variance of independent rows, plus what each kind of unit adds to that, plus what the blocks of time
add beyond the units (after Cameron, Gelbach and Miller, 2011). No addition is ever negative.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from offpolicy.data.arrays import Floats, Hashes, Ints
from offpolicy.evaluation.sums import Sums, Total

MIN_REMAINING_SHARE = 0.05
"""Floor on the share of the weight outside one cluster, so that its leverage correction stays finite."""
ENOUGH_BLOCKS = 4.5
"""With fewer effective blocks of time than this, the variance between them is mostly noise."""
MIN_BLOCK_FREEDOM = 2.0
"""Floor on the degrees of freedom where there are fewer than `ENOUGH_BLOCKS`."""


@dataclass(frozen=True)
class SamplingError:
    """The sampling variance of an estimate, and how well that variance is known.

    Attributes:
        variance: The variance.
        degrees_of_freedom: Those of Student's t. They come from the scarcest kind of unit.
        influences: For each kind of unit, the influence of each of its buckets on the estimate.
    """

    variance: float
    degrees_of_freedom: float
    influences: list[Floats] = field(default_factory=list)


def cluster_sums(cluster: Hashes, values: Floats) -> Floats:
    """Sum values within each cluster, such as a user.

    Args:
        cluster: The id of each row's cluster, with shape (rows,).
        values: The values, with shape (rows,) or (series, rows).

    Returns:
        The sums in the order of the ids, with shape (clusters,) or (series, clusters).
    """
    index = np.unique(cluster, return_inverse=True)[1]
    if values.ndim == 1:
        return np.bincount(index, values)
    return np.array([np.bincount(index, series) for series in values])


def _effective_size(squared_shares: float) -> float:
    """Return Kish's effective sample size, from the sum of the squares of shares that add up to 1."""
    return 1 / squared_shares if squared_shares > 0 else 0.0


def effective_rows(sums: Sums, shares: Total) -> float:
    """Return the effective number of rows, given each row's share of the importance weight."""
    return _effective_size(sums.row_products(shares, shares))


def effective_units(sums: Sums, shares: Total) -> dict[str, float]:
    """Return the effective number of each kind of unit, given each row's share of the importance weight."""
    counts = {}
    for unit in sums.design.units:
        bucket_shares = sums.by_bucket(shares, unit.name)
        squared_shares = float(bucket_shares @ bucket_shares)
        bucket_count = len(bucket_shares)
        if len(unit.keys) > bucket_count and squared_shares > 0:
            # Units share buckets, which adds about 1 / buckets to the squares. Take that out again.
            corrected = (squared_shares - 1 / bucket_count) / (1 - 1 / bucket_count)
            squared_shares = max(corrected, sums.row_products(shares, shares))
        counts[unit.name] = _effective_size(squared_shares)
    return counts


def variance(sums: Sums, total: Total, over_time: bool = True) -> float:
    """Return the variance of a total, with no small-sample correction.

    With `over_time`, blocks of time count as clusters too.
    """
    return sampling_error(sums, total, (), over_time=over_time).variance


def covariances(sums: Sums, totals: Sequence[Total]) -> Floats:
    """Return the covariance matrix of some totals, clustered by the first kind of unit if there is one."""
    if not sums.by_unit:
        return np.array([[sums.row_products(first, second) for second in totals] for first in totals])
    influences = np.array([sums.by_bucket(total, sums.design.units[0].name) for total in totals])
    return np.asarray(influences @ influences.T)


def sampling_error(
    sums: Sums, total: Total, shares: Sequence[Total], daily_variance: float = 0.0, over_time: bool = True
) -> SamplingError:
    """Compute the sampling error of an estimate, with small-sample corrections.

    Args:
        sums: The sums that the estimate was made from.
        total: The estimate.
        shares: For each policy in the estimate, the rows' shares of that policy's importance weight. They
            give the leverage of each cluster, and the degrees of freedom.
        daily_variance: The variance of the true value from day to day. It is used only if there are too few
            days to see that variance in the estimate itself.
        over_time: Whether blocks of time count as clusters too.
    """
    row_variance = max(sums.row_products(total, total), 0.0)
    error = _error_over_units(sums, total, shares, row_variance)
    cells = sums.design.cells
    if not over_time or not cells.block.any():
        return error

    # Time is clustered by blocks and, where those are shorter than a day, by days. The worse case counts.
    by_time = [_excess_over_time(sums, total, shares, cells.day, row_variance, error, daily_variance)]
    if not np.array_equal(cells.block, cells.day):
        by_time.append(_excess_over_time(sums, total, shares, cells.block, row_variance, error, 0.0))
    return replace(
        error,
        variance=error.variance + max(excess for excess, _ in by_time),
        degrees_of_freedom=min(error.degrees_of_freedom, *(freedom for _, freedom in by_time)),
    )


def _error_over_units(
    sums: Sums, total: Total, shares: Sequence[Total], row_variance: float
) -> SamplingError:
    """Add to the variance of independent rows whatever clustering by each kind of unit adds to it."""
    clustered_variance = row_variance
    all_influences = []
    effective_sizes = [effective_rows(sums, policy_shares) for policy_shares in shares]
    for unit, table in sums.by_unit.items():
        leverages = [sums.by_bucket(policy_shares, unit) for policy_shares in shares]
        influences = _corrected_for_leverage(sums.by_bucket(total, unit), leverages)
        all_influences.append(influences)
        clustered_variance += max(float(influences @ influences) - row_variance, 0.0)
        bucket_count = table.shape[2]
        for policy_shares in shares:
            effective_sizes.append(min(effective_units(sums, policy_shares)[unit], bucket_count))
    degrees_of_freedom = max(min(effective_sizes, default=np.inf) - 1, 1)
    return SamplingError(clustered_variance, degrees_of_freedom, all_influences)


def _excess_over_time(
    sums: Sums,
    total: Total,
    shares: Sequence[Total],
    block: Ints,
    row_variance: float,
    unit_error: SamplingError,
    fallback_variance: float,
) -> tuple[float, float]:
    """Compute the variance that clustering by blocks of time adds to that of the rows and the units.

    Args:
        sums: The sums that the estimate was made from.
        total: The estimate.
        shares: For each policy in the estimate, the rows' shares of its importance weight.
        block: The block of each cell, with shape (cells,).
        row_variance: The estimate's variance if the rows were independent.
        unit_error: Its sampling error when clustered by units alone.
        fallback_variance: The variance of one block's true value, assumed where there are too few blocks.

    Returns:
        The added variance, and the most degrees of freedom that these blocks allow.
    """
    leverages = [np.bincount(block, sums.by_cell(policy_shares)) for policy_shares in shares]
    influences = _corrected_for_leverage(np.bincount(block, sums.by_cell(total)), leverages)
    counted = max(row_variance, _variance_within_blocks(sums, total, block))
    excess = max(float(influences @ influences) - counted, 0.0)
    block_count = min((_effective_size(float(leverage @ leverage)) for leverage in leverages), default=np.inf)
    if block_count >= ENOUGH_BLOCKS:
        return excess, block_count - 1

    # With so few blocks, an excess counts only if it is beyond its own standard error.
    assumed = fallback_variance / max(block_count, 1)
    if excess <= counted * np.sqrt(2 / max(block_count - 1, 0.5)):
        return assumed, np.inf
    satterthwaite = (block_count - 1) * (1 + unit_error.variance / excess) ** 2
    return max(excess, assumed), max(satterthwaite, MIN_BLOCK_FREEDOM)


def _corrected_for_leverage(influences: Floats, leverages: Sequence[Floats]) -> Floats:
    """Divide each cluster's influence by √(1 - leverage), where leverage is its largest share of a weight.

    A heavy cluster pulls the estimate towards itself, which hides part of its deviation from the truth.
    """
    leverage = np.max([np.zeros(len(influences)), *leverages], axis=0)
    return np.asarray(influences / np.sqrt((1 - leverage).clip(min=MIN_REMAINING_SHARE)))


def _variance_within_blocks(sums: Sums, total: Total, block: Ints) -> float:
    """Return the variance clustered by unit and block together, for the kind of unit that makes it largest.

    Clustering by units and clustering by blocks both count this part, and it must count only once.
    """
    membership = (block == np.arange(block.max() + 1)[:, None]).astype(float)  # shape (blocks, cells)
    influences = (membership @ sums.by_cell_and_bucket(total, unit) for unit in sums.by_unit)
    return max((float((table**2).sum()) for table in influences), default=0.0)
