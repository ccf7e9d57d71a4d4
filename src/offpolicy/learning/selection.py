"""Choosing among candidates on validation rows, without chasing noise."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from offpolicy.data.arrays import Floats, Ints
from offpolicy.evaluation.logger_weights import inverse_variance_weights, pools, weight_divergence
from offpolicy.learning.results import Candidate
from offpolicy.models.reward import mean_and_error

TEMPERATURES = (0.01, 0.1, 0.3, 1.0)
HOPELESS = 2.5
"""Standard errors behind the leader at which a candidate gets no more work."""


@dataclass(frozen=True)
class Held:
    """One fold's validation rows."""

    reward: Floats
    predicted: Floats
    denominator: Floats
    weight: Floats
    logger: Ints
    """All zero where the denominator is already the loggers' mixture."""
    unit: Ints

    def values(self, chance: Floats, expected: Floats, clip: float) -> Floats:
        """Each row's clipped doubly robust value. Loggers close to the policy count for more."""
        ratio, rows = chance / self.denominator, np.bincount(self.logger)
        size, total, squares = (np.bincount(self.logger, self.weight * term) for term in (1, ratio, ratio**2))
        shares = inverse_variance_weights(size, weight_divergence(size, total, squares, pools(rows)))
        factor = (shares * size.sum() / size.clip(min=1e-300))[self.logger]
        return np.asarray(expected + np.minimum(factor * ratio, clip) * (self.reward - self.predicted))


@dataclass(eq=False)
class Trial:
    method: str
    settings: dict[str, Any]
    temperatures: Sequence[float]
    """Sharpest first."""
    values: dict[int, Floats] = field(default_factory=dict)
    """By fold: temperatures × rows."""
    sharpness: int = 0
    """The position of the chosen temperature."""

    @property
    def temperature(self) -> float:
        return self.temperatures[self.sharpness]


@dataclass(frozen=True)
class Panel:
    held: dict[int, Held]

    @property
    def clip(self) -> float:
        return max(float(np.sqrt(sum(len(held.reward) for held in self.held.values()))), 10.0)

    def record(self, trial: Trial, fold: int, chances: Sequence[Floats], expected: Sequence[Floats]) -> None:
        """A sharp policy is the better bet, so a softer one must win clearly."""
        pairs = zip(chances, expected, strict=True)
        trial.values[fold] = np.array(
            [self.held[fold].values(chance, mean, self.clip) for chance, mean in pairs]
        )
        gains = [
            self._mean({f: v[k] - v[0] for f, v in trial.values.items()})
            for k in range(len(trial.temperatures))
        ]
        trial.sharpness = int(np.argmax([gain - 2 * error for gain, error in gains]))

    def _mean(self, values: dict[int, Floats]) -> tuple[float, float]:
        weight = np.concatenate([self.held[fold].weight for fold in values])
        unit = np.concatenate([self.held[fold].unit for fold in values])
        return mean_and_error(np.concatenate(list(values.values())), weight, unit)

    def lead(self, one: Trial, other: Trial) -> tuple[float, float]:
        """The paired difference, on the folds that both were tried on, and its standard error."""
        shared = [fold for fold in one.values if fold in other.values]
        return self._mean(
            {fold: one.values[fold][one.sharpness] - other.values[fold][other.sharpness] for fold in shared}
        )

    def value(self, trial: Trial, reference: Trial) -> float:
        """A trial on fewer folds than the reference is placed by its paired difference."""
        base = self._mean({fold: values[reference.sharpness] for fold, values in reference.values.items()})[0]
        return base + self.lead(trial, reference)[0]

    def leader(self, trials: Sequence[Trial]) -> Trial:
        """The best of those tried on the most folds."""
        most = max(len(trial.values) for trial in trials)
        complete = [trial for trial in trials if len(trial.values) == most]
        return max(complete, key=lambda trial: self.lead(trial, complete[0])[0])

    def is_hopeless(self, trial: Trial, rival: Trial) -> bool:
        behind, error = self.lead(rival, trial)
        return behind > HOPELESS * error

    def choose(self, trials: Sequence[Trial]) -> Trial:
        """The first that is within a standard error of the best; the trials come simplest first."""
        best = self.leader(trials)
        close = (
            (trial, *self.lead(best, trial)) for trial in trials if len(trial.values) == len(best.values)
        )
        return next(trial for trial, behind, error in close if behind <= error + 1e-12)

    def candidates(self, trials: Sequence[Trial], chosen: Trial, sign: int) -> list[Candidate]:
        best = self.leader(trials)
        return [
            Candidate(
                trial.method,
                trial.settings | {"temperature": trial.temperature},
                sign * self.value(trial, best),
                self.lead(best, trial)[1],
                trial is chosen,
            )
            for trial in trials
        ]


def rounded(value: float) -> float:
    """To two digits, so that a tuned setting can be typed back as it is shown."""
    return float(f"{value:.2g}")
