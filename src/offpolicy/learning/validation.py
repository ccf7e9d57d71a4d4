"""Choosing among candidates on validation rows, without chasing noise."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from offpolicy.data.arrays import Floats, Ints
from offpolicy.evaluation.estimators.logger_weights import merge_small_loggers, row_factors, weight_divergence
from offpolicy.learning.results import Candidate, Point

if TYPE_CHECKING:
    from offpolicy.learning.learner import Learner

HOPELESS = 2.5
"""Standard errors behind the leader at which a candidate gets no more work."""
PROMISING, CONVINCING = 0.5, 1.0
"""Standard errors by which another setting must lead: on the first fold, and then on all of them."""
SOFTER = 2.0
"""Standard errors by which a softer temperature must win: a sharp policy is the better bet."""
LEAST_CLIP = 10.0


@dataclass(frozen=True)
class HeldOut:
    """One fold's validation rows."""

    reward: Floats
    predicted: Floats
    denominator: Floats
    weight: Floats
    logger: Ints

    def values(self, chance: Floats, expected: Floats, clip: float) -> Floats:
        """Each row's clipped doubly robust value. Loggers close to the policy count for more."""
        ratio, strata = chance / self.denominator, merge_small_loggers(np.bincount(self.logger))
        size, total, squares = (np.bincount(self.logger, self.weight * term) for term in (1, ratio, ratio**2))
        factor = row_factors(size, weight_divergence(size, total, squares, strata))[self.logger]
        return np.asarray(expected + np.minimum(factor * ratio, clip) * (self.reward - self.predicted))


@dataclass(eq=False)
class Trial:
    """A learner with one choice of settings, and how it did."""

    learner: "Learner[Any, Any]"
    settings: Any
    temperatures: Sequence[float]
    """Sharpest first."""
    values: dict[int, Floats] = field(default_factory=dict)
    """By fold: temperatures × rows."""
    sharpness: int = 0
    """The position of the chosen temperature."""
    curve: list[Point] = field(default_factory=list)

    @property
    def temperature(self) -> float:
        return self.temperatures[self.sharpness]

    @property
    def shown(self) -> dict[str, Any]:
        return self.learner.shown(self.settings) | {"temperature": self.temperature}


def mean_and_error(values: Floats, weight: Floats, unit: Ints) -> tuple[float, float]:
    """A weighted mean and its standard error, with rows of one unit taken together."""
    mean = float(weight @ values / weight.sum())
    by_unit = np.bincount(np.unique(unit, return_inverse=True)[1], weight * (values - mean))
    return mean, float(np.linalg.norm(by_unit) / weight.sum())


@dataclass(frozen=True)
class Validation:
    """Paired comparisons of trials. The fields are by fold."""

    weights: dict[int, Floats]
    units: dict[int, Ints]
    sign: int = 1
    """From a value to the user's scale."""

    @property
    def clip(self) -> float:
        """The largest importance weight: √n balances bias and variance (Ionides, 2008)."""
        return max(float(np.sqrt(sum(map(len, self.weights.values())))), LEAST_CLIP)

    def record(self, trial: Trial, fold: int, values: Floats) -> None:
        trial.values[fold] = values
        gains = [self._mean({f: v[k] - v[0] for f, v in trial.values.items()}) for k in range(len(values))]
        trial.sharpness = int(np.argmax([gain - SOFTER * error for gain, error in gains]))

    def _mean(self, values: dict[int, Floats]) -> tuple[float, float]:
        weight = np.concatenate([self.weights[fold] for fold in values])
        unit = np.concatenate([self.units[fold] for fold in values])
        return mean_and_error(np.concatenate(list(values.values())), weight, unit)

    def lead(self, one: Trial, other: Trial) -> tuple[float, float]:
        """The paired difference, on the folds that both were tried on, and its standard error."""
        shared = [fold for fold in one.values if fold in other.values]
        return self._mean(
            {fold: one.values[fold][one.sharpness] - other.values[fold][other.sharpness] for fold in shared}
        )

    def value(self, trial: Trial, reference: Trial) -> float:
        """On the user's scale. A trial on fewer folds is placed by its paired difference."""
        base = self._mean({fold: values[reference.sharpness] for fold, values in reference.values.items()})[0]
        return self.sign * (base + self.lead(trial, reference)[0])

    def leader(self, trials: Sequence[Trial]) -> Trial:
        """The best of those tried on the most folds."""
        most = max(len(trial.values) for trial in trials)
        return self._best([trial for trial in trials if len(trial.values) == most])

    def _best(self, trials: Sequence[Trial]) -> Trial:
        return max(trials, key=lambda trial: self.lead(trial, trials[0])[0])

    def is_behind(self, trial: Trial, rival: Trial | None, errors: float = 0.0) -> bool:
        if rival is None:
            return False
        behind, error = self.lead(rival, trial)
        return behind > errors * error + 1e-12

    def choose(self, trials: Sequence[Trial], margin: float) -> Trial:
        """The first that is within `margin` standard errors of the best."""
        best = self._best(trials)
        return next(trial for trial in trials if not self.is_behind(trial, best, margin))

    def candidates(self, trials: Sequence[Trial], chosen: Trial) -> list[Candidate]:
        best = self.leader(trials)
        return [
            Candidate(
                one.learner.name, one.shown, self.value(one, best), self.lead(best, one)[1], one is chosen
            )
            for one in trials
        ]
