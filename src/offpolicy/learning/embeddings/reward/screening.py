"""Whether a term has anything to say, from the errors of the model without it: a score test (Rao, 1948)."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import chdtrc

from offpolicy.data.arrays import Floats
from offpolicy.learning.embeddings.reward.model import RewardFit
from offpolicy.learning.embeddings.reward.terms import OfListener, Term

CHANCE = 0.01
"""That a term which says nothing is tried all the same; for features, that any of them is."""
LEAST_PENALTY = 0.01


def screened(
    term: Term, fit: RewardFit, weights: Floats, sources: Sequence[str]
) -> tuple[Term, float] | None:
    """The term with only its telling features, and the penalty that the size of its slopes suggests.

    `sources` names the feature behind each encoded column.
    """
    seen = fit.seen
    design, errors = term.design(seen.queries, seen.action), fit.errors(fit.scores(weights))[1]
    squares, noise, curvature = (
        design.gradient(errors) ** 2,
        design.squares(errors**2),
        design.squares(seen.weight * fit.bend),
    )
    is_tested = noise > 1e-9
    ratios = np.divide(squares, noise, out=np.zeros_like(noise), where=is_tested)
    across, group = 1, np.zeros(len(noise), int)
    if isinstance(term, OfListener):
        across, group = (
            1 - term.column_axis,
            np.unique(np.array(sources)[term.columns], return_inverse=True)[1],
        )
    statistic, freedom = (np.bincount(group, part.sum(axis=across)) for part in (ratios, is_tested))
    kept = (chdtrc(freedom.clip(min=1), statistic) < CHANCE / len(freedom))[group]
    if not kept.any():
        return None
    # Weights of variance τ² give a squared slope of noise + τ² · curvature², and call for 1 / (2τ²).
    excess, size = (part.sum(axis=across)[kept].sum() for part in (squares - noise, curvature**2))
    if excess <= 0:
        return None
    term = replace(term, columns=term.columns[kept]) if isinstance(term, OfListener) else term
    return term, max(float(size / (2 * excess)), LEAST_PENALTY)
