"""The likelihood of some decisions' rewards, and its quadratic approximation."""

from dataclasses import dataclass

import numpy as np
import scipy

from offpolicy.data.arrays import Floats, Ints
from offpolicy.online.model.posterior import Evidence

LEVEL_SPREAD = 0.1
"""The usual change, in log-odds, of all actions' rewards at once. Such a change is no reason to forget."""
LEAST_CURVATURE = 1e-4
"""The floor on a decision's curvature, so that a surprise cannot move the weights without bound."""


@dataclass(frozen=True)
class Step:
    """Some encoded decisions, with their quasi-binomial likelihood (Wedderburn, 1974).

    Attributes:
        x: The encoded contexts, with shape (rows, width).
        codes: The place of each decision's action among the model's.
        targets: The rewards, on the model's scale.
        weights: The number of decisions that each stands for.
    """

    x: Floats
    codes: Ints
    targets: Floats
    weights: Floats

    def log_odds(self, weights: Floats) -> Floats:
        """Return the log-odds of each decision's reward, given the weights of every action."""
        return np.asarray(np.einsum("ni,ni->n", self.x, weights[self.codes]))

    def flat_log_odds(self) -> Floats:
        """Return for each decision the log-odds of the mean reward."""
        mean = (self.weights @ self.targets.clip(0, 1) + 0.5) / (self.weights.sum() + 1)
        return np.full(len(self.targets), scipy.special.logit(mean))

    def loss(self, log_odds: Floats, weights: Floats) -> float:
        """Return minus the log-likelihood, less what a small change of level would explain."""
        mean = scipy.special.expit(log_odds)
        gradient = weights @ (self.targets - mean)
        curvature = weights @ (mean * (1 - mean)) + LEVEL_SPREAD**-2
        level = np.clip(gradient / curvature, -1, 1)
        shifted = log_odds + level
        misfit = weights @ (np.logaddexp(0, shifted) - self.targets * shifted)
        return float(misfit + (level / LEVEL_SPREAD) ** 2 / 2)

    def residuals(self, log_odds: Floats, actions: int) -> Floats:
        """Return these decisions' part of `Learner.residuals`."""
        mean = scipy.special.expit(log_odds)
        terms = (1, (self.targets - mean) ** 2, (mean * (1 - mean)).clip(min=LEAST_CURVATURE))
        return np.column_stack([np.bincount(self.codes, self.weights * term, actions) for term in terms])

    def evidence(self, log_odds: Floats, actions: int) -> Evidence:
        """Expand the log-likelihood to second order about these log-odds."""
        mean = scipy.special.expit(log_odds)
        curvatures = self.weights * (mean * (1 - mean)).clip(min=LEAST_CURVATURE)
        pulls = curvatures * log_odds + self.weights * (self.targets - mean)
        width = self.x.shape[1]
        evidence = Evidence(np.zeros((actions, width, width)), np.zeros((actions, width)))
        order = np.argsort(self.codes, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(self.codes[order])) + 1):
            x = self.x[rows]
            evidence.curvature[self.codes[rows[0]]] = (x.T * curvatures[rows]) @ x
            evidence.pull[self.codes[rows[0]]] = pulls[rows] @ x
        return evidence
