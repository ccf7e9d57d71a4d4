"""How much each logger's rows count."""

import numpy as np

from offpolicy.data.arrays import Floats, Ints

FEW_ROWS = 20
"""A logger with fewer rows has no usable variance of its own."""


def inverse_variance_weights(rows: Floats, divergence: Floats) -> Floats:
    """Share of the estimate that each logger gets: pᵢ ∝ nᵢ / σᵢ².

    These weights give the least variance of any convex mix (Su, Agarwal and Joachims, eq. 7).
    """
    precision = rows / divergence
    return np.asarray(precision / precision.sum())


def pools(rows: Ints) -> Ints:
    """A label for each logger. Small ones share one, and join the largest if still too few together."""
    small = rows < FEW_ROWS
    label = np.arange(len(rows))
    label[small] = np.argmax(small) if rows[small].sum() >= FEW_ROWS else np.argmax(rows)
    return label


def pooled(values: Floats, label: Ints) -> Floats:
    """For each logger, the total of its pool."""
    return np.bincount(label, values, len(label))[label]


def weight_divergence(size: Floats, total: Floats, squares: Floats, label: Ints) -> Floats:
    """Each logger's mean squared importance weight, counting the one heavy row that it has yet to draw.

    Rewards stay out of this: with rare clicks, a logger that saw none would get all the weight.
    """
    size, total, squares = (pooled(values, label) for values in (size, total, squares))
    return np.asarray((squares + (size - total).clip(min=0) ** 2) / size.clip(min=1e-300)).clip(min=1e-12)
