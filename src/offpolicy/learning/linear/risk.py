"""The objective of weighted counterfactual risk minimisation (WCRM), and its gradient.

Equations are those of Su, Agarwal and Joachims, "Learning from Logged Bandit Feedback of Multiple Loggers".
Here π is the policy, πᵢ a logger with nᵢ rows, δ a row's loss and w = π / πᵢ its importance weight.

The first two functions take arrays with an entry for each row. The others take one entry for each stratum,
which is a logger or a group of small loggers.
"""

from dataclasses import dataclass

import numpy as np

from offpolicy.actions.base import ForwardPass
from offpolicy.data.arrays import Bools, Floats, Ints
from offpolicy.evaluation.estimators.logger_weights import inverse_variance_weights
from offpolicy.models.fitting.training import Shard

LOG_WEIGHT_RANGE = (-150.0, 150.0)
"""The bounds on log w. Within them w and its square stay normal numbers, so w / S needs no special form."""


def importance_weight(log_probability: Floats, propensity: Floats) -> Floats:
    """Return w = π / πᵢ, from the policy's log-probability of each logged action and its propensity."""
    return np.asarray(np.exp((log_probability - np.log(propensity)).clip(*LOG_WEIGHT_RANGE)))


def reweighted_loss(loss: Floats, weight: Floats, clip: float) -> Floats:
    """Return U = δ·min(M, w) for the clip M (eq. 4, clipped as in the paper's section 2.3)."""
    return np.asarray(loss * np.minimum(weight, clip))


def logger_ips(total_loss: Floats, rows: Floats) -> Floats:
    """Return Uⁱ = Σ U / nᵢ, the IPS estimate of the policy's risk from each logger alone (eq. 5)."""
    return np.asarray(total_loss / rows)


def weighted_ips(shares: Floats, means: Floats) -> float:
    """Return Σ pᵢ·Uⁱ, the loggers' IPS estimates mixed by the weights p (eq. 6)."""
    return float(shares @ means)


def empirical_divergence(rows: Floats, mean: Floats, mean_square: Floats) -> Floats:
    """Return Σ (U - Uⁱ)² / (nᵢ - 1), from each logger's means of U and of U² (eq. 8)."""
    return np.asarray(_bessel_factor(rows) * (mean_square - mean**2).clip(min=0))


def control_variate(total_weight: Floats, rows: Floats) -> Floats:
    """Return Sⁱ = Σ w / nᵢ, the mean importance weight, whose expectation is 1 (eq. 9)."""
    return np.asarray(total_weight / rows)


def overall_mean(rows: Floats, means: Floats) -> float:
    """Return Ū, the mean of U over the rows of all the loggers (eq. 10)."""
    return float(rows @ means / rows.sum())


def self_normalised_divergence(rows: Floats, mean: Floats, mean_square: Floats, control: Floats) -> Floats:
    """Return Σ (U / Sⁱ - Ū)² / (nᵢ - 1), from each logger's means of U and of U², and its Sⁱ (eq. 12)."""
    overall = overall_mean(rows, mean)
    squares = mean_square / control**2 - 2 * overall * mean / control + overall**2
    return np.asarray(_bessel_factor(rows) * squares.clip(min=0))


def standard_error(shares: Floats, variance: Floats, rows: Floats) -> float:
    """Return √(Σ pᵢ²·sᵢ² / nᵢ), the standard error of eq. 6, from each logger's variance sᵢ² of U."""
    return float(np.sqrt(shares**2 @ (variance / rows) + 1e-12))


def weighted_risk(shares: Floats, means: Floats, error: float, variance_penalty: float) -> float:
    """Return the WCRM objective: the estimate of eq. 6, plus λ times its standard error (eq. 13)."""
    return weighted_ips(shares, means) + variance_penalty * error


def _bessel_factor(rows: Floats) -> Floats:
    """Return n / (n - 1), which turns a mean squared deviation into an unbiased variance."""
    return np.asarray(rows / np.maximum(rows - 1, 1))


@dataclass(frozen=True)
class Divergence:
    """A way to estimate a logger's divergence from the policy (eq. 3), which sets its weight in eq. 7.

    Attributes:
        empirical: Whether eq. 8 is used.
        self_normalised: Whether eq. 12 is used. With both, the larger counts.
        clips_control: Whether eq. 9's S is the mean of clipped weights, as U has. The paper's is unclipped.
        floor: A small number that is added to the estimate, so that eq. 7 never divides by zero.
    """

    empirical: bool
    self_normalised: bool
    clips_control: bool = True
    floor: float = 1e-30

    def uses_self_normalised(self, is_larger: Bools) -> Bools:
        """Say for each stratum whether eq. 12 counts, given whether it is larger than eq. 8 there."""
        if self.empirical and self.self_normalised:
            return is_larger
        return np.full(len(is_larger), self.self_normalised)


DIVERGENCES = {
    "guarded": Divergence(empirical=True, self_normalised=True, floor=1e-6),
    "self-normalized": Divergence(empirical=False, self_normalised=True),
    "unclipped": Divergence(empirical=False, self_normalised=True, clips_control=False),
    "empirical": Divergence(empirical=True, self_normalised=False),
}
"""The choices of `--divergence`."""


@dataclass(frozen=True)
class _RiskTerms:
    """The quantities on the way to eq. 13. The arrays have an entry for each stratum that has rows.

    Attributes:
        rows: The number of rows, nᵢ.
        size: Their total sampling weight, by which the means divide.
        control: Eq. 9's Sⁱ.
        mean: Eq. 5's Uⁱ.
        mean_square: The mean of U².
        variance: Eq. 8's variance of U.
        is_self_normalised: Whether the divergence is eq. 12's, and not eq. 8's.
        divergence: The divergence that sets the stratum's weight.
        shares: Eq. 7's weights p.
        error: The standard error of eq. 6.
    """

    rows: Floats
    size: Floats
    control: Floats
    mean: Floats
    mean_square: Floats
    variance: Floats
    is_self_normalised: Bools
    divergence: Floats
    shares: Floats
    error: float


@dataclass(frozen=True)
class CounterfactualRisk:
    """Eq. 13 as an objective to minimise. With one stratum it is plain CRM (Swaminathan and Joachims, 2015).

    The weights p follow the policy, and the gradient goes through them.

    Attributes:
        strata: The stratum of each logger, counted from 0.
        centre: The reward at which the loss δ is 0: the mean or the worst. Were δ positive everywhere, the
            best policy would avoid every logged action.
        scale: The unit of the loss, which is δ = (centre - reward) / scale.
        clip: The cap M on importance weights.
        variance_penalty: The number λ of standard errors that are added to the estimate.
        divergence: The way to estimate each stratum's divergence.
    """

    strata: Ints
    centre: float
    scale: float
    clip: float
    variance_penalty: float
    divergence: Divergence = DIVERGENCES["guarded"]

    def _weights_and_losses(self, shard: Shard, policy: ForwardPass) -> tuple[Floats, Floats]:
        """Return each row's importance weight w, and its U times its sampling weight."""
        data = shard.data
        weight = importance_weight(policy.log_probability, data.propensity)
        loss = (self.centre - data.reward) / self.scale
        return weight, data.weight * reweighted_loss(loss, weight, self.clip)

    def sums(self, shard: Shard, policy: ForwardPass) -> Floats:
        """Return a shard's sums for each stratum, with shape (5, strata).

        With c a row's sampling weight, they are the sums of 1, c, c·w, c·U and (c·U)².
        """
        data = shard.data
        weight, loss = self._weights_and_losses(shard, policy)
        control = np.minimum(weight, self.clip) if self.divergence.clips_control else weight
        stratum = self.strata[data.logger]
        summands = (None, data.weight, data.weight * control, loss, loss**2)
        return np.array([np.bincount(stratum, summand, self.strata.max() + 1) for summand in summands], float)

    def value(self, sums: Floats) -> tuple[float, Floats]:
        """Return the objective for the total of all shards' sums, and its gradient in those sums."""
        has_rows = sums[0] > 0
        terms = self._risk_terms(sums[:, has_rows])
        grad_sums = np.zeros_like(sums)
        grad_sums[2:, has_rows] = self._backward(terms)
        return weighted_risk(terms.shares, terms.mean, terms.error, self.variance_penalty), grad_sums

    def gradient(self, shard: Shard, policy: ForwardPass, grad_sums: Floats) -> tuple[Floats, None]:
        """Return the objective's gradient in each row's log π, from its gradient in the sums.

        Below the clip, w and U are each their own derivative in log π. The second result is None, since the
        objective uses no reward model's expectation.
        """
        data = shard.data
        weight, loss = self._weights_and_losses(shard, policy)
        grad_control, grad_loss, grad_square = grad_sums[2:, self.strata[data.logger]]
        through_control = grad_control * data.weight * weight
        through_loss = loss * (grad_loss + 2 * grad_square * loss)
        when_clipped = 0 if self.divergence.clips_control else through_control
        return np.where(weight < self.clip, through_control + through_loss, when_clipped), None

    def shares(self, sums: Floats) -> Floats:
        """Return each stratum's weight p of eq. 7, which is 0 if it has no rows."""
        has_rows = sums[0] > 0
        shares = np.zeros(len(has_rows))
        shares[has_rows] = self._risk_terms(sums[:, has_rows]).shares
        return shares

    def _risk_terms(self, sums: Floats) -> _RiskTerms:
        """Work through eqs. 5 to 12, from the sums of strata that have rows."""
        rows, size, total_weight, total_loss, total_square = sums
        control = control_variate(total_weight, size)
        mean = logger_ips(total_loss, size)
        mean_square = total_square * rows / size**2  # with the sampling weights scaled to a mean of 1
        variance = empirical_divergence(rows, mean, mean_square)
        self_normalised = self_normalised_divergence(rows, mean, mean_square, control)
        is_self_normalised = self.divergence.uses_self_normalised(self_normalised > variance)
        divergence = np.where(is_self_normalised, self_normalised, variance) + self.divergence.floor
        shares = inverse_variance_weights(rows, divergence)
        return _RiskTerms(
            rows=rows,
            size=size,
            control=control,
            mean=mean,
            mean_square=mean_square,
            variance=variance,
            is_self_normalised=is_self_normalised,
            divergence=divergence,
            shares=shares,
            error=standard_error(shares, variance, rows),
        )

    def _backward(self, terms: _RiskTerms) -> Floats:
        """Return eq. 13's gradient in the sums of c·w, c·U and (c·U)², by the chain rule from its end."""
        rows = terms.rows
        shares = terms.shares
        mean = terms.mean
        control = terms.control
        overall = overall_mean(rows, mean)

        # Through eq. 13, and then eq. 7.
        penalty_factor = self.variance_penalty / (rows * terms.error)
        grad_shares = mean + penalty_factor * shares * terms.variance
        grad_divergence = -shares / terms.divergence * (grad_shares - shares @ grad_shares)

        # To the mean squared deviations of eqs. 12 and 8. The standard error uses eq. 8's in any case.
        bessel = _bessel_factor(rows)
        grad_eq12 = bessel * np.where(terms.is_self_normalised, grad_divergence, 0)
        through_error = penalty_factor * shares**2 / 2
        grad_eq8 = bessel * (np.where(terms.is_self_normalised, 0, grad_divergence) + through_error)

        # To the means that those are made of.
        grad_overall = 2 * grad_eq12 @ (overall - mean / control)
        grad_control = 2 * grad_eq12 * (overall * mean - terms.mean_square / control) / control**2
        grad_mean = (
            shares
            - 2 * grad_eq8 * mean
            - 2 * grad_eq12 * overall / control
            + grad_overall * rows / rows.sum()
        )
        grad_mean_square = grad_eq8 + grad_eq12 / control**2
        size = terms.size
        return np.array([grad_control / size, grad_mean / size, grad_mean_square * rows / size**2])
