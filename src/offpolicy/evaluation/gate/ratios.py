"""A ratio of two outcomes' means under a policy, such as revenue for each order, by the delta method.

The pass sums the denominator d, and in the place of the reward the residual z = n - c·d of the numerator n,
where the centre c is roughly the log's own ratio. A policy's ratio is then c + mean(z) / mean(d). Its
sampling error follows from both means together, and the other allowances of an interval are those of z.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from offpolicy.data.workers import add_up
from offpolicy.evaluation.estimators.estimates import SIGNIFICANT_Z, Estimate
from offpolicy.evaluation.estimators.overlap import is_supported
from offpolicy.evaluation.intervals.interval_estimate import Combination, IntervalEstimate, interval_estimate
from offpolicy.evaluation.measuring.measure import OF_DENOMINATOR
from offpolicy.evaluation.sums import Total
from offpolicy.evaluation.variance import sampling_error, variance

SWAPPED_QUANTITIES = OF_DENOMINATOR | {denominator: own for own, denominator in OF_DENOMINATOR.items()}


def value(policy: Combination, centre: float) -> float | None:
    """Return the ratio under a policy, which may be a mixture of estimates, or None if it has none."""
    if any(estimate.value is None for _, estimate in policy):
        return None
    denominator = _denominator(policy)
    return _ratio(policy, centre).value if abs(denominator.value) > 1e-100 else None


def combined(terms: Sequence[tuple[float, Combination]], centre: float) -> IntervalEstimate | None:
    """Estimate a sum of several policies' ratios, each times a coefficient.

    It is None if the rows cannot support a policy, or do not show its denominator to be clear of zero.
    """
    estimates = [estimate for _, policy in terms for _, estimate in policy]
    if not all(map(is_supported, estimates)):
        return None
    sums = estimates[0].sums
    residuals = []
    for coefficient, policy in terms:
        denominator = _denominator(policy)
        if abs(denominator.value) <= SIGNIFICANT_Z * np.sqrt(variance(sums, denominator, over_time=False)):
            return None
        residuals += [(coefficient * share / denominator.value, estimate) for share, estimate in policy]
    total = add_up(_ratio(policy, centre) * coefficient for coefficient, policy in terms)
    error = sampling_error(sums, total, [estimate.shares for estimate in estimates])
    return replace(interval_estimate(residuals), value=total.value, variance=error.variance)


def _ratio(policy: Combination, centre: float) -> Total:
    residual = add_up(estimate.total * share for share, estimate in policy)
    return residual / _denominator(policy) + centre


def _denominator(policy: Combination) -> Total:
    return add_up(_of_denominator(estimate).total * share for share, estimate in policy)


def _of_denominator(estimate: Estimate) -> Estimate:
    """Return the same estimate of the denominator, by giving its terms the names of the reward's."""
    sums = estimate.sums
    terms = [
        term._replace(quantity=SWAPPED_QUANTITIES.get(term.quantity, term.quantity)) for term in sums.terms
    ]
    return replace(estimate, sums=replace(sums, terms=tuple(terms)))
