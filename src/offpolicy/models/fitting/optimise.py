"""Minimisers with an L2 penalty: L-BFGS on rescaled weights, and Newton's method for small regressions."""

from collections.abc import Callable

import numpy as np
import scipy

from offpolicy.data.arrays import Floats, sigmoid, softplus

Loss = Callable[[Floats], tuple[float, Floats]]
NEWTON_STEPS, HALVINGS, NEWTON_TOLERANCE = 25, 20, 1e-7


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
        scipy.optimize.minimize(rescaled, start / scale, jac=True, method="L-BFGS-B", options=options).x
        * scale
    )


def regress(design: Floats, target: Floats, share: Floats, start: Floats, l2: Floats, binary: bool) -> Floats:
    """Minimise Σ share·loss + Σ l2·w², where the loss is logistic or half the squared error."""

    def objective(weights: Floats) -> float:
        z = design @ weights
        return float(share @ (softplus(z) - target * z) + l2 @ weights**2)

    weights, ridge = start, np.diag(2 * l2 + 1e-12)
    for _ in range(NEWTON_STEPS):
        fitted = sigmoid(design @ weights) if binary else design @ weights
        bend = share * fitted * (1 - fitted) if binary else share
        gradient = (share * (fitted - target)) @ design + 2 * l2 * weights
        step = np.linalg.solve((design.T * bend) @ design + ridge, gradient)
        if not binary or step @ gradient < NEWTON_TOLERANCE:
            return np.asarray(weights - step)
        before = objective(weights)
        tried = (weights - step / 2**halvings for halvings in range(HALVINGS))
        weights = next((one for one in tried if objective(one) < before), weights)
    return weights
