"""The estimators, as functions of sums over the rows.

With w the importance weight, r the reward, m a reward model's estimate for the logged action and d its
expectation under the policy, the sums are:

    rows = Σ 1     weight = Σ w     gain = Σ w·r     predicted = Σ w·m     expected = Σ d
"""

from dataclasses import dataclass
from typing import Literal

from offpolicy.evaluation.sums import Total


def ips(gain: Total, rows: Total) -> Total:
    """Inverse propensity scoring (Horvitz and Thompson, 1952; Su, Agarwal and Joachims, eqs. 4 and 5)."""
    return gain / rows


def snips(gain: Total, weight: Total) -> Total:
    """Self-normalised IPS (Swaminathan and Joachims, 2015). A shift of every reward shifts it alike."""
    return gain / weight


def doubly_robust(gain: Total, predicted: Total, expected: Total, rows: Total) -> Total:
    """A reward model's estimate, corrected by its weighted errors (Dudík, Langford and Li, 2011)."""
    return expected / rows + ips(gain - predicted, rows)


def control_variate(predicted: Total, weight: Total, expected: Total, rows: Total) -> Total:
    """By how much SNIPS misses the value of a reward model, which is known.

    With true propensities this is 0 on average for any model that did not see the rows. Added to SNIPS it
    gives self-normalised DR; any multiple of it is as unbiased.
    """
    return expected / rows - snips(predicted, weight)


Weighing = Literal["pooled", "by variance", "by weights", "balanced"]
"""How several loggers' rows count. Balanced weights divide by the mixture of all of them (Agarwal, Basu,
Schnabel and Joachims, 2017); `logger_weights.py` has the middle two."""


@dataclass(frozen=True)
class Estimator:
    formula: Literal["ips", "snips", "dr", "sndr"]
    weighing: Weighing = "pooled"

    @property
    def balanced(self) -> bool:
        return self.weighing == "balanced"

    @property
    def normalised(self) -> bool:
        return self.formula in ("snips", "sndr")

    @property
    def modelled(self) -> bool:
        return self.formula in ("dr", "sndr")


ESTIMATORS = {
    "ips": Estimator("ips"),
    "snips": Estimator("snips"),
    "dr": Estimator("dr"),
    "sndr": Estimator("sndr"),
    "weighted": Estimator("ips", "by variance"),
    "weighted-snips": Estimator("snips", "by weights"),
    "weighted-sndr": Estimator("sndr", "by weights"),
    "balanced": Estimator("ips", "balanced"),
    "balanced-snips": Estimator("snips", "balanced"),
    "balanced-dr": Estimator("dr", "balanced"),
    "balanced-sndr": Estimator("sndr", "balanced"),
}
NAMES = {estimator: name for name, estimator in ESTIMATORS.items()}
