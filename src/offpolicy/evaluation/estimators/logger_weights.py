"""How much each logger's rows count: in a verdict, in validation and in WCRM's objective."""

import numpy as np

from offpolicy.data.arrays import Floats, Ints
from offpolicy.evaluation.sums import Denominator, Sums, Term

FEW_ROWS = 20
"""A logger with fewer rows has no usable variance of its own."""


def inverse_variance_weights(rows: Floats, divergence: Floats) -> Floats:
    """Share of the estimate that each logger gets: pᵢ ∝ nᵢ / σᵢ².

    These weights give the least variance of any convex mix (Su, Agarwal and Joachims, eq. 7).
    """
    precision = rows / divergence
    return np.asarray(precision / precision.sum())


def row_factors(rows: Floats, divergence: Floats) -> Floats:
    """The same weights as a factor on each logger's rows, 1 on average: pᵢ·n / nᵢ."""
    return np.asarray(inverse_variance_weights(rows, divergence) * rows.sum() / rows.clip(min=1e-300))


def merge_small_loggers(rows: Ints) -> Ints:
    """Each logger's stratum, from 0. Small ones share one, and join the largest if still too few together."""
    small, strata = rows < FEW_ROWS, np.arange(len(rows))
    strata[small] = np.argmax(small) if rows[small].sum() >= FEW_ROWS else np.argmax(rows)
    return np.unique(strata, return_inverse=True)[1]


def stratum_totals(values: Floats, strata: Ints) -> Floats:
    """For each logger, the total of its stratum."""
    return np.bincount(strata, values)[strata]


def weight_divergence(size: Floats, total: Floats, squares: Floats, strata: Ints) -> Floats:
    """Each logger's mean squared importance weight, counting the one heavy row that it has yet to draw.

    Rewards stay out of this: with rare clicks, a logger that saw none would get all the weight.
    """
    size, total, squares = (stratum_totals(values, strata) for values in (size, total, squares))
    return np.asarray((squares + (size - total).clip(min=0) ** 2) / size.clip(min=1e-300)).clip(min=1e-12)


def divergences(sums: Sums, policy: str, denominator: Denominator, by_variance: bool) -> Floats:
    """Return for each cell its logger's divergence from a policy, over all periods.

    With `by_variance` it is the logger's variance of weight × reward, but no less than rewards that vary as
    the log's do would give.
    """
    logger = sums.design.cells.logger
    strata = merge_small_loggers(np.bincount(logger, sums.rows))
    weight, gain = (sums.columns[Term(quantity, policy, denominator)] for quantity in ("weight", "gain"))
    size, total, squares = (
        np.bincount(logger, values)
        for values in (sums.sizes, sums.totals[:, weight], sums.squares[:, weight])
    )
    divergence = weight_divergence(size, total, squares, strata)
    if not by_variance:
        return np.asarray(divergence[logger])
    columns, form = [gain, weight], np.array([1, sums.pivot])
    earned, squared = sums.totals[:, columns] @ form, sums.products[:, columns][:, :, columns] @ form @ form
    size = stratum_totals(size, strata).clip(min=1e-300)
    mean, mean_square = (
        stratum_totals(np.bincount(logger, values), strata) / size for values in (earned, squared)
    )
    return np.asarray(np.maximum(mean_square - mean**2, (sums.reward_spread**2 or 1) * divergence)[logger])
