"""L-BFGS with an L2 penalty, on rescaled weights."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize

from offpolicy.data.arrays import Floats

Loss = Callable[[Floats], tuple[float, Floats]]


def minimise(
    loss: Loss,
    start: Floats,
    l2: Floats | float,
    curvature: Floats | float = 1.0,
    steps: int = 100,
    tolerance: float = 1e-6,
) -> Floats:
    """Minimise loss(w) + Σ l2·w². `curvature` is a guess at the diagonal of the loss's Hessian.

    Dividing by it lets rare actions and rare categories converge as fast as common ones.
    """
    scale = 1 / np.sqrt(curvature + 2 * np.asarray(l2) + 1e-12)

    def rescaled(point: Floats) -> tuple[float, Floats]:
        weights = point * scale
        value, gradient = loss(weights)
        pull = l2 * weights
        return value + float(pull @ weights), (gradient + 2 * pull) * scale

    options = {"maxiter": steps, "maxfun": 2 * steps, "ftol": tolerance, "gtol": 1e-8, "maxcor": 8}
    return np.asarray(
        minimize(rescaled, start / scale, jac=True, method="L-BFGS-B", options=options).x * scale
    )
