"""The estimators of a policy's value, each as a function of sums over the rows.

For one row, let w be the importance weight, r the reward, m a reward model's prediction for the logged
action, and d the expectation of that model's prediction under the policy. The functions take these sums:

    rows = Σ 1                weight = Σ w
    weighted_reward = Σ w·r   weighted_prediction = Σ w·m   expected = Σ d

Each is a `Total`, which carries a gradient, so an estimator's variance follows from its formula.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from offpolicy.data.arrays import Floats
from offpolicy.evaluation.sums import Total


def ips(weighted_reward: Total, rows: Total) -> Total:
    """Compute inverse propensity scoring, Σ w·r / n.

    It is from Horvitz and Thompson (1952), and is eqs. 4 and 5 of Su, Agarwal and Joachims.
    """
    return weighted_reward / rows


def snips(weighted_reward: Total, weight: Total) -> Total:
    """Compute self-normalised IPS, Σ w·r / Σ w (Swaminathan and Joachims, 2015).

    Unlike IPS, it shifts by exactly c when every reward is shifted by c.
    """
    return weighted_reward / weight


def direct_method(expected: Total, rows: Total) -> Total:
    """Compute the direct method, Σ d / n: the policy's value according to the reward model alone."""
    return expected / rows


def doubly_robust(weighted_reward: Total, weighted_prediction: Total, expected: Total, rows: Total) -> Total:
    """Compute the doubly robust estimate, Σ d / n + Σ w·(r - m) / n (Dudík, Langford and Li, 2011)."""
    return direct_method(expected, rows) + ips(weighted_reward - weighted_prediction, rows)


def control_variate(weighted_prediction: Total, weight: Total, expected: Total, rows: Total) -> Total:
    """Compute Σ d / n - Σ w·m / Σ w: by how much SNIPS misses the reward model's value, which is known.

    With true propensities this is 0 on average, for any model that was not fitted on these rows. So any
    multiple of it may be added to SNIPS.
    """
    return direct_method(expected, rows) - snips(weighted_prediction, weight)


def self_normalised_dr(snips_value: Total, control: Total, coefficient: float) -> Total:
    """Compute self-normalised DR: SNIPS plus `coefficient` times the `control_variate`.

    With the coefficient 1 this is Σ d / n + Σ w·(r - m) / Σ w, which is `doubly_robust` with its correction
    normalised as in `snips`.
    """
    return snips_value + control * coefficient


def switch_weights(weight: Floats, rows: float) -> Floats:
    """Return the weights of Switch-DR: w up to √n, and 0 above that (Wang, Agarwal and Dudík, 2017)."""
    return np.where(weight <= np.sqrt(rows), weight, 0)


def shrinkage_weights(weight: Floats, rows: float) -> Floats:
    """Return the weights of optimistic shrinkage, λ·w / (w² + λ), with λ = n.

    They are from Su, Dimakopoulou, Krishnamurthy and Dudík (2020).
    """
    return np.asarray(rows * weight / (weight**2 + rows))


def shrunk_doubly_robust(shrunk_residual: Total, expected: Total, rows: Total) -> Total:
    """Compute Σ d / n + Σ ŵ·(r - m) / n, where ŵ is one of `SHRUNK_WEIGHTS` applied to w.

    `shrunk_residual` is Σ ŵ·(r - m).
    """
    return direct_method(expected, rows) + shrunk_residual / rows


SHRUNK_WEIGHTS = {"switch-dr": switch_weights, "dr-shrunk": shrinkage_weights}
"""For the doubly robust estimators that trade variance for bias, the weights of their correction."""

LoggerWeighting = Literal["pooled", "by variance", "by weights", "balanced"]
"""How the rows of several loggers are combined.

- pooled: every row counts alike.
- by variance: a logger counts in inverse proportion to its variance of weight × reward.
- by weights: a logger counts in inverse proportion to its mean squared importance weight.
- balanced: importance weights divide by the mixture of all the loggers (Agarwal, Basu, Schnabel and
  Joachims, 2017).

`logger_weights.py` computes the middle two.
"""


@dataclass(frozen=True)
class Estimator:
    """An estimator: one of the formulas above, with a way to combine several loggers' rows."""

    formula: Literal["ips", "snips", "dr", "sndr", "dm", "switch-dr", "dr-shrunk"]
    weighting: LoggerWeighting = "pooled"

    @property
    def is_balanced(self) -> bool:
        """Whether its importance weights divide by the mixture of all the loggers."""
        return self.weighting == "balanced"

    @property
    def is_self_normalised(self) -> bool:
        """Whether it divides by the total importance weight, and not by the number of rows."""
        return self.formula in ("snips", "sndr")

    @property
    def uses_reward_model(self) -> bool:
        """Whether it needs a reward model to be fitted."""
        return self.formula not in ("ips", "snips")

    @property
    def needs_full_distribution(self) -> bool:
        """Whether it needs the policy's probability of every action.

        `sndr` does not, since it can use a reward model of the context alone.
        """
        return self.uses_reward_model and self.formula != "sndr"

    @property
    def is_biased(self) -> bool:
        """Whether a wrong reward model makes it wrong on average."""
        return self.formula in ("dm", *SHRUNK_WEIGHTS)


SNIPS = Estimator("snips")
ESTIMATORS = {
    "ips": Estimator("ips"),
    "snips": SNIPS,
    "dr": Estimator("dr"),
    "sndr": Estimator("sndr"),
    "dm": Estimator("dm"),
    "switch-dr": Estimator("switch-dr"),
    "dr-shrunk": Estimator("dr-shrunk"),
    "weighted": Estimator("ips", "by variance"),
    "weighted-snips": Estimator("snips", "by weights"),
    "weighted-sndr": Estimator("sndr", "by weights"),
    "balanced": Estimator("ips", "balanced"),
    "balanced-snips": Estimator("snips", "balanced"),
    "balanced-dr": Estimator("dr", "balanced"),
    "balanced-sndr": Estimator("sndr", "balanced"),
}
"""Every estimator, by the name that users give it."""
ESTIMATOR_NAMES = {estimator: name for name, estimator in ESTIMATORS.items()}
"""The name of each estimator."""
