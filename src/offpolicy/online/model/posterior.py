"""The Gaussian posterior of a hierarchical logistic model with one vector of weights for each action.

An action's weights are θ = Bᵀf + ε. Here f is 1 followed by the action's own features, B is shared by all
actions, and ε is the action's own. So a new action starts from what is known of the actions like it.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from offpolicy.data.arrays import Floats
from offpolicy.online.model.columns import BASELINE_COLUMN, BEND, LINE, PAIR

FIRST_SPREADS = {"constant": 0.5, "baseline": 0.5, "per-action": 0.15, LINE: 0.2, BEND: 0.2, PAIR: 0.06}
"""The prior standard deviation of an action's own weight, by the column's shape, before any is learned."""
SHARED_SPREADS = {"constant": 5.0, "baseline": 1.0, "per-action": 1.0, LINE: 0.15, BEND: 0.15, PAIR: 0.05}
"""The prior standard deviation of the weight that all actions share, by the column's shape."""
BASELINE_LEAN = 0.5
"""The prior mean of the shared weight of the baseline's probability: its choices are likely to be good."""
PRIOR_WEIGHTS = 3.0
"""The number of well-measured weights that a variance's starting value counts as."""


@dataclass(frozen=True)
class Evidence:
    """A quadratic approximation to the log-likelihood of each action's weights: bᵀθ - θᵀHθ / 2.

    Attributes:
        curvature: H, with shape (actions, width, width).
        pull: b, with shape (actions, width).
    """

    curvature: Floats
    pull: Floats

    def __add__(self, other: "Evidence") -> "Evidence":
        return Evidence(self.curvature + other.curvature, self.pull + other.pull)

    def times(self, factor: float | Floats) -> "Evidence":
        """Return the evidence with its weight multiplied by one factor, or by one for each action."""
        factors = np.reshape(factor, (-1, 1))
        return Evidence(self.curvature * factors[:, :, None], self.pull * factors)


@dataclass(frozen=True)
class Prior:
    """The variances of the weights, which are learned from the evidence too.

    Attributes:
        groups: The key and the shape of each column. The columns of one group share a variance.
        own: The variance of ε in each column.
        described: The variance of the weights of an action feature, in each column.
    """

    groups: list[tuple[str, str]]
    own: Floats
    described: Floats

    @staticmethod
    def first(groups: list[tuple[str, str]]) -> "Prior":
        """Return the prior before any evidence."""
        variances = np.array([FIRST_SPREADS[shape] for _, shape in groups]) ** 2
        return Prior(groups, variances, variances)

    def resized(self, groups: list[tuple[str, str]]) -> "Prior":
        """Return the prior for more columns or fewer. Those that stay keep their variances."""
        first = Prior.first(groups)
        kept = min(len(groups), len(self.groups))
        own = np.append(self.own[:kept], first.own[kept:])
        return Prior(groups, own, np.append(self.described[:kept], first.described[kept:]))

    def shared(self, features: int) -> tuple[Floats, Floats]:
        """Return the mean and the variance of B, each with shape (features, width)."""
        mean = np.zeros((features, len(self.groups)))
        mean[0, BASELINE_COLUMN] = BASELINE_LEAN
        variance = np.tile(self.described, (features, 1))
        variance[0] = np.array([SHARED_SPREADS[shape] for _, shape in self.groups]) ** 2
        return mean, variance

    def refitted(self, squares: Floats, measured: Floats) -> Floats:
        """Return each column's variance by MacKay's (1992) update, shrunk to that of its shape.

        Args:
            squares: The sum of the squared posterior means of each column's weights.
            measured: The sum over those weights of 1 - posterior variance / prior variance.
        """
        variances = Prior.first(self.groups).own
        for labels in ([shape for _, shape in self.groups], list(map(repr, self.groups))):
            code = np.unique(labels, return_inverse=True)[1]
            total = np.bincount(code, squares)[code] + PRIOR_WEIGHTS * variances
            variances = total / (np.bincount(code, measured.clip(min=0))[code] + PRIOR_WEIGHTS)
        return np.asarray(variances.clip(1e-6, 25))


class Posterior:
    """The posterior of B and of every action's weights. Each ε is integrated out to solve for B.

    Args:
        evidence: What the decisions say of each action.
        prior: The prior.
        features: f for each action, with shape (actions, features).

    Attributes:
        shared_mean: The posterior mean of B, with shape (features, width).
        mean: That of each action's weights, with shape (actions, width).
    """

    def __init__(self, evidence: Evidence, prior: Prior, features: Floats) -> None:
        self.prior = prior
        self.features = features
        actions, width = evidence.pull.shape
        count = features.shape[1]
        precision = 1 / prior.own
        # Given B, an action's weights have this covariance, and the mean `alone + carry @ Bᵀf`.
        self.covariance = np.linalg.inv(evidence.curvature + np.diag(precision))
        self.alone = np.einsum("kij,kj->ki", self.covariance, evidence.pull)
        self.carry = self.covariance * precision

        messages = np.diag(precision) - precision[:, None] * self.carry
        pairs = (features[:, :, None] * features[:, None, :]).reshape(actions, -1)
        blocks = (pairs.T @ messages.reshape(actions, -1)).reshape(count, count, width, width)
        prior_mean, prior_variance = prior.shared(count)
        self.shared_precision = blocks.transpose(0, 2, 1, 3).reshape(count * width, -1)
        self.shared_precision += np.diag(1 / prior_variance.ravel())
        pull = features.T @ (self.alone * precision) + prior_mean / prior_variance
        self.shared_mean = np.linalg.solve(self.shared_precision, pull.ravel()).reshape(count, width)
        self.mean = self.alone + np.einsum("kij,kj->ki", self.carry, features @ self.shared_mean)

    @cached_property
    def shared_covariance(self) -> Floats:
        """The posterior covariance of B, flattened to a square matrix."""
        return np.linalg.inv(self.shared_precision)

    def better_prior(self) -> Prior:
        """Return the prior after one step towards the variances that make the evidence likeliest."""
        prior = self.prior
        count, width = self.shared_mean.shape
        own_mean = self.mean - self.features @ self.shared_mean
        blocks = self.shared_covariance.reshape(count, width, count, width)
        inherited = np.einsum("kf,figj,kg->kij", self.features, blocks, self.features, optimize=True)
        leak = self.carry - np.eye(width)
        own_variance = np.einsum("kii->ki", self.covariance) + ((leak @ inherited) * leak).sum(axis=2)
        own = prior.refitted((own_mean**2).sum(axis=0), (1 - own_variance / prior.own).sum(axis=0))
        variance = np.diag(self.shared_covariance).reshape(count, width)[1:]
        squares = (self.shared_mean[1:] ** 2).sum(axis=0)
        described = prior.refitted(squares, (1 - variance / prior.described).sum(axis=0))
        return replace(prior, own=own, described=described)

    def deviations(self, count: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Draw from the posterior, and return the draws less their means.

        Returns:
            Those of each action's weights, with shape (actions, width, count); and those of the weights that
            all actions share, with shape (width, count).
        """
        noise = rng.standard_normal((len(self.shared_precision), count))
        shared = (_root(self.shared_covariance) @ noise).reshape(*self.shared_mean.shape, count)
        own = _root(self.covariance) @ rng.standard_normal((*self.mean.shape, count))
        return own + self.carry @ np.tensordot(self.features, shared, 1), shared[0]


def _root(covariance: Floats) -> Floats:
    """Return a square root of each covariance matrix, which rounding may have left slightly indefinite."""
    values, vectors = np.linalg.eigh(covariance)
    return np.asarray(vectors * np.sqrt(values.clip(min=0))[..., None, :])
