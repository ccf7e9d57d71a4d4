"""The estimators, as functions of sums over the rows.

With w the importance weight, r the reward, m a reward model's estimate for the logged action and d its
expectation under the policy, the sums are:

    rows = Σ 1     weight = Σ w     gain = Σ w·r     predicted = Σ w·m     expected = Σ d
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from offpolicy.data.arrays import Floats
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


def direct_method(expected: Total, rows: Total) -> Total:
    """The reward model's estimate alone."""
    return expected / rows


def switched(weight: Floats, rows: float) -> Floats:
    """Switch-DR leaves a row with a weight above √n to the model (Wang, Agarwal and Dudík, 2017)."""
    return np.where(weight <= np.sqrt(rows), weight, 0)


def shrunk(weight: Floats, rows: float) -> Floats:
    """Optimistic shrinkage, with λ = n (Su, Dimakopoulou, Krishnamurthy and Dudík, 2020)."""
    return np.asarray(rows * weight / (weight**2 + rows))


TAMED = {"switch-dr": switched, "dr-shrunk": shrunk}
"""Doubly robust estimators whose correction has these weights in place of w."""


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
    formula: Literal["ips", "snips", "dr", "sndr", "dm", "switch-dr", "dr-shrunk"]
    weighing: Weighing = "pooled"

    @property
    def balanced(self) -> bool:
        return self.weighing == "balanced"

    @property
    def normalised(self) -> bool:
        return self.formula in ("snips", "sndr")

    @property
    def modelled(self) -> bool:
        return self.formula not in ("ips", "snips")

    @property
    def needs_whole_policy(self) -> bool:
        return self.modelled and self.formula != "sndr"

    @property
    def is_biased(self) -> bool:
        """Whether it is wrong on average where the reward model is."""
        return self.formula in ("dm", *TAMED)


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
NAMES = {estimator: name for name, estimator in ESTIMATORS.items()}
