"""Minimisers with an L2 penalty: L-BFGS on rescaled weights, and Newton's method for small regressions."""

from collections.abc import Callable

import numpy as np
import scipy

from offpolicy.data.arrays import Floats, sigmoid
from offpolicy.models.fitting.losses import logistic_loss

Loss = Callable[[Floats], tuple[float, Floats]]
"""A function from a vector of weights to a loss and its gradient."""
NEWTON_STEPS = 25
"""The most steps of Newton's method."""
HALVINGS = 20
"""How many ever shorter versions of a Newton step are tried, until one lowers the objective."""
NEWTON_TOLERANCE = 1e-7
"""The squared Newton decrement below which the method has converged."""


def minimise(
    loss: Loss,
    start: Floats,
    l2: Floats | float,
    curvature: Floats | float = 1.0,
    steps: int = 100,
    tolerance: float = 1e-6,
) -> Floats:
    """Return the weights w that minimise loss(w) + Σ l2·w², by L-BFGS.

    Args:
        loss: Gives the loss and its gradient.
        start: The initial weights.
        l2: The penalty, on all weights or on each.
        curvature: A guess at the diagonal of the loss's Hessian. The weights are rescaled by it, so that
            rare actions and rare categories converge as fast as common ones.
        steps: The most iterations.
        tolerance: The relative fall in the objective below which it stops.
    """
    scale = 1 / np.sqrt(curvature + 2 * np.asarray(l2) + 1e-12)

    def rescaled(point: Floats) -> tuple[float, Floats]:
        weights = point * scale
        value, gradient = loss(weights)
        penalised = l2 * weights
        return value + float(penalised @ weights), (gradient + 2 * penalised) * scale

    options = {"maxiter": steps, "maxfun": 2 * steps, "ftol": tolerance, "gtol": 1e-8, "maxcor": 8}
    result = scipy.optimize.minimize(rescaled, start / scale, jac=True, method="L-BFGS-B", options=options)
    return np.asarray(result.x * scale)


def newton_regression(
    design: Floats, target: Floats, share: Floats, start: Floats, l2: Floats, binary: bool
) -> Floats:
    """Return the weights w that minimise Σ share·loss + Σ l2·w², by Newton's method.

    Args:
        design: The design matrix, with shape (rows, weights).
        target: What each row's prediction is compared with.
        share: The weight of each row.
        start: The initial weights.
        l2: The penalty on each weight.
        binary: Whether the loss is logistic. Otherwise it is half the squared error, and one step is exact.
    """

    def objective(weights: Floats) -> float:
        return float(share @ logistic_loss(design @ weights, target) + l2 @ weights**2)

    weights = start
    ridge = np.diag(2 * l2 + 1e-12)
    for _ in range(NEWTON_STEPS):
        fitted = sigmoid(design @ weights) if binary else design @ weights
        curvature = share * fitted * (1 - fitted) if binary else share
        gradient = (share * (fitted - target)) @ design + 2 * l2 * weights
        step = np.linalg.solve((design.T * curvature) @ design + ridge, gradient)
        if not binary or step @ gradient < NEWTON_TOLERANCE:
            return np.asarray(weights - step)
        weights = _backtrack(objective, weights, step)
    return weights


def _backtrack(objective: Callable[[Floats], float], weights: Floats, step: Floats) -> Floats:
    """Halve a step until subtracting it lowers the objective. If it never does, stay put."""
    before = objective(weights)
    for halvings in range(HALVINGS):
        moved: Floats = weights - step / 2**halvings
        if objective(moved) < before:
            return moved
    return weights
