"""The objectives of the linear learners. Rewards are centred and scaled, so penalties have no unit."""

from dataclasses import dataclass

import numpy as np

from offpolicy.data.arrays import Floats, Ints
from offpolicy.evaluation.logger_weights import inverse_variance_weights
from offpolicy.models.choice import Forward, Shard

EPSILON = 1e-6
LOG_WEIGHTS = (-150.0, 150.0)
"""Within this range a weight and its square stay normal numbers, so w/S needs no special form."""


def _clipped(log_probability: Floats, denominator: Floats, clip: float) -> tuple[Floats, Floats]:
    """min(w, M), and its slope in log π."""
    weight = np.exp((log_probability - np.log(denominator)).clip(*LOG_WEIGHTS))
    return np.minimum(weight, clip), weight * (weight < clip)


@dataclass(frozen=True)
class Counterfactual:
    """Σ pᵢgᵢ + λ·√(Σ pᵢ²sᵢ²/nᵢ), with gᵢ and sᵢ² the mean and variance of U = δ·min(w, M) in pool i.

    This is weighted counterfactual risk minimisation (Su, Agarwal and Joachims, eq. 13). With one pool
    it is plain CRM (Swaminathan and Joachims, 2015). The weights p follow the policy, and the gradient
    goes through them. The loss δ is measured from `centre`, the mean or the worst reward: were it all
    positive, the best policy would be one that avoids every logged action.
    """

    pool: Ints
    """Each logger's pool, numbered from 0."""
    centre: float
    scale: float
    clip: float
    variance_penalty: float
    divergence: str = "guarded"

    def _terms(self, shard: Shard, policy: Forward) -> tuple[Ints, Floats, Floats, Floats]:
        data = shard.data
        weight, slope = _clipped(policy.log_probability, data.propensity, self.clip)
        return (
            self.pool[data.logger],
            (self.centre - data.reward) / self.scale,
            data.weight * weight,
            data.weight * slope,
        )

    def sums(self, shard: Shard, policy: Forward) -> Floats:
        pool, loss, weight, _ = self._terms(shard, policy)
        terms = None, shard.data.weight, weight, loss * weight, (loss * weight) ** 2
        return np.array([np.bincount(pool, term, self.pool.max() + 1) for term in terms], float)

    def slopes(self, shard: Shard, policy: Forward, in_sums: Floats) -> tuple[Floats, None]:
        pool, loss, weight, slope = self._terms(shard, policy)
        return slope * (
            in_sums[2][pool] + loss * (in_sums[3][pool] + 2 * in_sums[4][pool] * loss * weight)
        ), None

    def value(self, sums: Floats) -> tuple[float, Floats]:
        value, in_sums, _ = self._solve(sums)
        return value, in_sums

    def shares(self, sums: Floats) -> Floats:
        """The weights p of eq. 7."""
        return self._solve(sums)[2]

    def _solve(self, sums: Floats) -> tuple[float, Floats, Floats]:
        present = sums[0] > 0
        n, size = sums[:2, present]
        # The means, over a pool, of w (the control variate S of eq. 9), of U and of U².
        per_sum = np.array([1 / size, 1 / size, n / size**2])
        control, g, square = sums[2:, present] * per_sum
        bessel, overall = n / np.maximum(n - 1, 1), n @ g / n.sum()
        empirical = bessel * (square - g**2).clip(min=0)  # eq. 8
        normalised = bessel * (square / control**2 - 2 * overall * g / control + overall**2).clip(
            min=0
        )  # eq. 12
        uses_12 = {"empirical": False, "self-normalized": True, "guarded": normalised > empirical}[
            self.divergence
        ]
        divergence = np.where(uses_12, normalised, empirical) + (
            EPSILON if self.divergence == "guarded" else 1e-30
        )
        p = inverse_variance_weights(n, divergence)
        error = np.sqrt(p**2 @ (empirical / n) + 1e-12)

        in_p = g + self.variance_penalty * p * empirical / (n * error)
        in_divergence = -p / divergence * (in_p - p @ in_p)
        in_12 = bessel * in_divergence * uses_12
        in_8 = bessel * (
            in_divergence * np.logical_not(uses_12) + self.variance_penalty * p**2 / (2 * n * error)
        )
        in_overall = 2 * in_12 @ (overall - g / control)
        in_sums, shares = np.zeros_like(sums), np.zeros(len(present))
        in_sums[2:, present] = per_sum * [
            2 * in_12 * (overall * g - square / control) / control**2,
            p - 2 * in_8 * g - 2 * in_12 * overall / control + in_overall * n / n.sum(),
            in_8 + in_12 / control**2,
        ]
        shares[present] = p
        return float(p @ g + self.variance_penalty * error), in_sums, shares


@dataclass(frozen=True)
class DoublyRobust:
    """-mean[E_π r̂ + min(w, M)·(r - r̂)] + λ·its standard error (Dudík, Langford and Li, 2011)."""

    centre: float
    scale: float
    clip: float
    variance_penalty: float

    def _terms(self, shard: Shard, policy: Forward) -> tuple[Floats, Floats]:
        """Each row's value, and its slope in log π."""
        weight, slope = _clipped(policy.log_probability, shard.data.denominator, self.clip)
        residual = (shard.data.reward - shard.predicted) / self.scale
        return (policy.expected - self.centre) / self.scale + weight * residual, slope * residual

    def sums(self, shard: Shard, policy: Forward) -> Floats:
        c, value = shard.data.weight, self._terms(shard, policy)[0]
        return np.array([c.sum(), c @ value, c @ c, c**2 @ value, c**2 @ value**2])

    def value(self, sums: Floats) -> tuple[float, Floats]:
        size, total, c2, c2_value, c2_square = sums
        mean = total / size
        spread = np.sqrt(max(c2_square - 2 * mean * c2_value + mean**2 * c2, 0) + 1e-12)
        in_squares = self.variance_penalty / (2 * spread * size)
        in_mean = -1 + 2 * in_squares * (mean * c2 - c2_value)
        in_sums = np.array([0, in_mean / size, 0, -2 * mean * in_squares, in_squares])
        return float(self.variance_penalty * spread / size - mean), in_sums

    def slopes(self, shard: Shard, policy: Forward, in_sums: Floats) -> tuple[Floats, Floats]:
        c, (value, slope) = shard.data.weight, self._terms(shard, policy)
        in_value = c * (in_sums[1] + c * (in_sums[3] + 2 * in_sums[4] * value))
        return in_value * slope, in_value / self.scale
