"""Weighted counterfactual risk minimisation. Equations are those of Su, Agarwal and Joachims.

The functions take one entry for each logger, or stratum of small loggers; the first takes one for each row.
"""

from dataclasses import dataclass

import numpy as np

from offpolicy.actions.base import ForwardPass
from offpolicy.data.arrays import Bools, Floats, Ints
from offpolicy.evaluation.estimators.logger_weights import inverse_variance_weights
from offpolicy.models.fitting.training import Shard

LOG_WEIGHTS = (-150.0, 150.0)
"""Within this range a weight and its square stay normal numbers, so w/S needs no special form."""


def importance_weight(log_probability: Floats, propensity: Floats) -> Floats:
    return np.asarray(np.exp((log_probability - np.log(propensity)).clip(*LOG_WEIGHTS)))


def reweighted_loss(loss: Floats, weight: Floats, clip: float) -> Floats:
    """U = δ·min(M, π / πᵢ) (Su, Agarwal and Joachims, eq. 4, clipped as in their section 2.3)."""
    return np.asarray(loss * np.minimum(weight, clip))


def weighted_ips(shares: Floats, means: Floats) -> float:
    """Σ pᵢ·Uⁱ, where Uⁱ is a logger's IPS estimate (Su, Agarwal and Joachims, eq. 6)."""
    return float(shares @ means)


def empirical_divergence(rows: Floats, mean: Floats, mean_square: Floats) -> Floats:
    """Σ (U - Uⁱ)² / (nᵢ - 1) (Su, Agarwal and Joachims, eq. 8)."""
    return np.asarray(_bessel(rows) * (mean_square - mean**2).clip(min=0))


def control_variate(total_weight: Floats, rows: Floats) -> Floats:
    """Sⁱ, the mean importance weight, whose expectation is 1 (Su, Agarwal and Joachims, eq. 9)."""
    return np.asarray(total_weight / rows)


def overall_mean(rows: Floats, means: Floats) -> float:
    """Ū, over the rows of all the loggers (Su, Agarwal and Joachims, eq. 10)."""
    return float(rows @ means / rows.sum())


def self_normalised_divergence(rows: Floats, mean: Floats, mean_square: Floats, control: Floats) -> Floats:
    """Σ (U / Sⁱ - Ū)² / (nᵢ - 1) (Su, Agarwal and Joachims, eq. 12)."""
    overall = overall_mean(rows, mean)
    squares = mean_square / control**2 - 2 * overall * mean / control + overall**2
    return np.asarray(_bessel(rows) * squares.clip(min=0))


def standard_error(shares: Floats, variance: Floats, rows: Floats) -> float:
    """Of eq. 6, whose terms are independent."""
    return float(np.sqrt(shares**2 @ (variance / rows) + 1e-12))


def weighted_risk(shares: Floats, means: Floats, error: float, variance_penalty: float) -> float:
    """The estimate plus λ standard errors (Su, Agarwal and Joachims, eq. 13)."""
    return weighted_ips(shares, means) + variance_penalty * error


def _bessel(rows: Floats) -> Floats:
    return np.asarray(rows / np.maximum(rows - 1, 1))


@dataclass(frozen=True)
class Divergence:
    """Which estimate of a logger's divergence sets its weight. With both, the larger does."""

    empirical: bool
    self_normalised: bool
    clips_control: bool = True
    floor: float = 1e-30

    def uses_self_normalised(self, is_larger: Bools) -> Bools:
        return (
            is_larger
            if self.empirical and self.self_normalised
            else np.full(len(is_larger), self.self_normalised)
        )


DIVERGENCES = {
    "guarded": Divergence(empirical=True, self_normalised=True, floor=1e-6),
    "self-normalized": Divergence(empirical=False, self_normalised=True),
    "unclipped": Divergence(empirical=False, self_normalised=True, clips_control=False),
    "empirical": Divergence(empirical=True, self_normalised=False),
}


@dataclass(frozen=True)
class CounterfactualRisk:
    """Eq. 13 as an objective. With one stratum it is plain CRM (Swaminathan and Joachims, 2015).

    The weights p follow the policy, and the gradient goes through them. The loss δ is measured from `centre`,
    the mean or the worst reward: were it all positive, the best policy would avoid every logged action.
    """

    strata: Ints
    """Of each logger."""
    centre: float
    scale: float
    clip: float
    variance_penalty: float
    divergence: Divergence = DIVERGENCES["guarded"]

    def _terms(self, shard: Shard, policy: ForwardPass) -> tuple[Floats, Floats]:
        """Each row's importance weight, and its U times its sampling weight."""
        data = shard.data
        weight = importance_weight(policy.log_probability, data.propensity)
        return weight, data.weight * reweighted_loss(
            (self.centre - data.reward) / self.scale, weight, self.clip
        )

    def sums(self, shard: Shard, policy: ForwardPass) -> Floats:
        data, (weight, loss) = shard.data, self._terms(shard, policy)
        control = np.minimum(weight, self.clip) if self.divergence.clips_control else weight
        terms = None, data.weight, data.weight * control, loss, loss**2
        return np.array(
            [np.bincount(self.strata[data.logger], term, self.strata.max() + 1) for term in terms], float
        )

    def gradient(self, shard: Shard, policy: ForwardPass, in_sums: Floats) -> tuple[Floats, None]:
        """Below the clip, w and U are each their own slope in log π."""
        data, (weight, loss) = shard.data, self._terms(shard, policy)
        in_control, in_loss, in_square = in_sums[2:, self.strata[data.logger]]
        by_control, by_loss = in_control * data.weight * weight, loss * (in_loss + 2 * in_square * loss)
        when_clipped = 0 if self.divergence.clips_control else by_control
        return np.where(weight < self.clip, by_control + by_loss, when_clipped), None

    def value(self, sums: Floats) -> tuple[float, Floats]:
        value, in_sums, _ = self._solve(sums)
        return value, in_sums

    def shares(self, sums: Floats) -> Floats:
        """The weights p of eq. 7."""
        return self._solve(sums)[2]

    def _solve(self, sums: Floats) -> tuple[float, Floats, Floats]:
        present = sums[0] > 0
        n, size, total_weight, total, total_square = sums[:, present]
        control, mean, square = control_variate(total_weight, size), total / size, total_square * n / size**2
        empirical, normalised = (
            empirical_divergence(n, mean, square),
            self_normalised_divergence(n, mean, square, control),
        )
        is_normalised = self.divergence.uses_self_normalised(normalised > empirical)
        divergence = np.where(is_normalised, normalised, empirical) + self.divergence.floor
        p = inverse_variance_weights(n, divergence)
        error = standard_error(p, empirical, n)

        # The chain rule, back through the same steps.
        overall, per_error = overall_mean(n, mean), self.variance_penalty / (n * error)
        in_p = mean + per_error * p * empirical
        in_divergence = -p / divergence * (in_p - p @ in_p)
        in_normalised = _bessel(n) * np.where(is_normalised, in_divergence, 0)
        in_empirical = _bessel(n) * (np.where(is_normalised, 0, in_divergence) + per_error * p**2 / 2)
        in_overall = 2 * in_normalised @ (overall - mean / control)
        in_control = 2 * in_normalised * (overall * mean - square / control) / control**2
        in_mean = (
            p - 2 * in_empirical * mean - 2 * in_normalised * overall / control + in_overall * n / n.sum()
        )
        in_square = in_empirical + in_normalised / control**2
        in_sums, shares = np.zeros_like(sums), np.zeros(len(present))
        in_sums[2:, present], shares[present] = (
            [in_control / size, in_mean / size, in_square * n / size**2],
            p,
        )
        return weighted_risk(p, mean, error, self.variance_penalty), in_sums, shares
