"""Screen a term before it is fitted, by a score test on the residuals of the model without it (Rao, 1948)."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import chdtrc

from offpolicy.data.arrays import Floats
from offpolicy.learning.embeddings.reward.model import RewardFit
from offpolicy.learning.embeddings.reward.terms import RewardTerm, UserTerm

SIGNIFICANCE = 0.01
"""The probability that a term with no effect passes. A term's user features share it, by Bonferroni."""
LEAST_PENALTY = 0.01
"""The floor on the L2 penalty that is suggested for a term."""


def screened(
    term: RewardTerm, fit: RewardFit, weights: Floats, sources: Sequence[str]
) -> tuple[RewardTerm, float] | None:
    """Test whether a term would improve a fitted model. A term of user features is tested feature by feature.

    Args:
        term: The term to test.
        fit: The problem without that term.
        weights: Its fitted weights.
        sources: The name of the user feature behind each encoded column.

    Returns:
        The term, with only the features that pass, and the L2 penalty that the size of its gradient suggests.
        None if nothing passes.
    """
    seen = fit.seen
    design = term.design(seen.queries, seen.action)
    _, residuals = fit.loss_and_residuals(fit.scores(weights))
    squared_gradient = design.gradient(residuals) ** 2
    null_variance = design.squares(residuals**2)
    curvature = design.squares(seen.weight * fit.loss_curvature)
    is_tested = null_variance > 1e-9
    squared_z = np.divide(squared_gradient, null_variance, out=np.zeros_like(null_variance), where=is_tested)

    # The weights are a matrix. Sum along one axis, and give each entry of the other to one χ² test.
    if isinstance(term, UserTerm):
        summed_axis = 1 - term.column_axis
        _, test_of_entry = np.unique(np.array(sources)[term.columns], return_inverse=True)
    else:
        summed_axis = 1
        test_of_entry = np.zeros(len(null_variance), int)
    statistics = np.bincount(test_of_entry, squared_z.sum(axis=summed_axis))
    degrees_of_freedom = np.bincount(test_of_entry, is_tested.sum(axis=summed_axis))
    p_values = chdtrc(degrees_of_freedom.clip(min=1), statistics)
    passes = (p_values < SIGNIFICANCE / len(p_values))[test_of_entry]
    if not passes.any():
        return None

    # True weights of variance τ² give a squared gradient of null_variance + τ² · curvature² on average.
    # A normal prior of that variance is an L2 penalty of 1 / (2τ²).
    excess = (squared_gradient - null_variance).sum(axis=summed_axis)[passes].sum()
    squared_curvature = (curvature**2).sum(axis=summed_axis)[passes].sum()
    if excess <= 0:
        return None
    if isinstance(term, UserTerm):
        term = replace(term, columns=term.columns[passes])
    return term, max(float(squared_curvature / (2 * excess)), LEAST_PENALTY)
