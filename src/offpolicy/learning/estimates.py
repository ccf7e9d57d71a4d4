"""The two estimates that all of learning shares: a row's doubly robust value, and a clustered mean."""

import numpy as np

from offpolicy.data.arrays import Floats, Ints


def doubly_robust_rows(expected: Floats, importance_weight: Floats, residual: Floats) -> Floats:
    """Return each row's doubly robust value, E_π r̂ + w·(r - r̂) (Dudík, Langford and Li, 2011).

    Args:
        expected: The reward model's value of the policy in each row.
        importance_weight: The policy's probability of the logged action over its propensity, after any
            clipping.
        residual: The logged reward less the model's prediction for the logged action.
    """
    return np.asarray(expected + importance_weight * residual)


def mean_and_error(values: Floats, weight: Floats, unit: Ints) -> tuple[float, float]:
    """Return the weighted mean of `values` and its standard error, clustered by each row's `unit`."""
    mean = float(weight @ values / weight.sum())
    unit_numbers = np.unique(unit, return_inverse=True)[1]
    deviation_by_unit = np.bincount(unit_numbers, weight * (values - mean))
    return mean, float(np.linalg.norm(deviation_by_unit) / weight.sum())
