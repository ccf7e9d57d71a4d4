"""How much each logger's rows count, in a verdict, in validation and in WCRM's objective.

A logger that is far from the target policy gives a noisy estimate, so it should count for less. The paper
calls a logger's variance σᵢ² its divergence from the policy. Arrays here have one entry for each logger,
unless they say otherwise.
"""

import numpy as np

from offpolicy.data.arrays import Floats, Ints
from offpolicy.evaluation.sums import Denominator, Sums, Term

FEW_ROWS = 20
"""A logger with fewer rows than this has no usable variance of its own."""


def inverse_variance_weights(rows: Floats, divergence: Floats) -> Floats:
    """Return each logger's share of the estimate, pᵢ ∝ nᵢ / σᵢ², from its rows nᵢ and its divergence σᵢ².

    These shares give the least variance of any convex combination (Su, Agarwal and Joachims, eq. 7).
    """
    precision = rows / divergence
    return np.asarray(precision / precision.sum())


def row_factors(rows: Floats, divergence: Floats) -> Floats:
    """Return the inverse-variance weights as a factor on each logger's rows, pᵢ·n / nᵢ, which averages 1."""
    return np.asarray(inverse_variance_weights(rows, divergence) * rows.sum() / rows.clip(min=1e-300))


def merge_small_loggers(rows: Ints) -> Ints:
    """Group the loggers so that each group has enough rows for a variance, and return each logger's group.

    The groups are numbered from 0. A large logger has its own. The small ones share one, or join the largest
    logger if even together they have too few rows.
    """
    is_small = rows < FEW_ROWS
    groups = np.arange(len(rows))
    groups[is_small] = np.argmax(is_small) if rows[is_small].sum() >= FEW_ROWS else np.argmax(rows)
    return np.unique(groups, return_inverse=True)[1]


def group_totals(values: Floats, strata: Ints) -> Floats:
    """Return for each logger the total of `values` over its group. `strata` is from `merge_small_loggers`."""
    return np.bincount(strata, values)[strata]


def weight_divergence(size: Floats, total: Floats, squares: Floats, strata: Ints) -> Floats:
    """Return each logger's mean squared importance weight, as a divergence that uses no reward.

    The weights should add up to the number of rows. Any shortfall is counted as one heavy row that the
    logger has yet to draw. Rewards stay out of this because, with rare clicks, a logger that saw none would
    seem to have no variance and would get all the weight.

    Args:
        size: Each logger's number of rows.
        total: Its sum of the importance weights.
        squares: Its sum of their squares.
        strata: Its group, from `merge_small_loggers`.
    """
    group_size = group_totals(size, strata)
    missing_weight = (group_size - group_totals(total, strata)).clip(min=0)
    mean_square = (group_totals(squares, strata) + missing_weight**2) / group_size.clip(min=1e-300)
    return np.asarray(mean_square).clip(min=1e-12)


def divergences(sums: Sums, policy: str, denominator: Denominator, by_variance: bool) -> Floats:
    """Return for each cell the divergence of its logger from a policy, measured over all periods.

    Args:
        sums: The sums of the log.
        policy: The policy's key.
        denominator: What its importance weights divide by.
        by_variance: Whether to use the logger's variance of weight × reward, in place of
            `weight_divergence`. It is floored at the latter times the variance of the log's rewards.
    """
    logger = sums.design.cells.logger
    strata = merge_small_loggers(np.bincount(logger, sums.rows))
    weight_column = sums.columns[Term("weight", policy, denominator)]
    size = np.bincount(logger, sums.sizes)
    divergence = weight_divergence(
        size=size,
        total=np.bincount(logger, sums.totals[:, weight_column]),
        squares=np.bincount(logger, sums.squares[:, weight_column]),
        strata=strata,
    )
    if not by_variance:
        return np.asarray(divergence[logger])

    # The sums hold w·(r - offset), so w·r is that term plus offset·w.
    columns = [sums.columns[Term("weighted reward", policy, denominator)], weight_column]
    combination = np.array([1, sums.reward_offset])
    cell_totals = sums.totals[:, columns] @ combination
    cell_squares = sums.products[:, columns][:, :, columns] @ combination @ combination
    group_size = group_totals(size, strata).clip(min=1e-300)
    mean = group_totals(np.bincount(logger, cell_totals), strata) / group_size
    mean_square = group_totals(np.bincount(logger, cell_squares), strata) / group_size
    floor = (sums.reward_std**2 or 1) * divergence
    return np.asarray(np.maximum(mean_square - mean**2, floor)[logger])
