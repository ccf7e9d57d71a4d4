"""Compare candidates on validation rows by paired differences, so that noise does not choose among them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from offpolicy.data.arrays import Floats, Ints
from offpolicy.learning.estimates import mean_and_error
from offpolicy.learning.results import Candidate, CurvePoint

HOPELESS = 2.5
"""A candidate that trails the leader by this many standard errors gets no more work."""
PROMISING = 0.5
"""Other settings are tried on the remaining folds if they lead by this many standard errors on the first."""
CONVINCING = 1.0
"""Other settings replace the best so far if they lead by this many standard errors on all the folds."""
SOFTER = 2.0
"""A softer temperature must win by this many standard errors, since a sharp policy is the better bet."""
LEAST_CLIP = 10.0
"""The floor on the largest importance weight, for small validation sets."""
TIE = 1e-12
"""A difference in value that is below this is rounding error."""


@dataclass(eq=False)
class ValidationTrial:
    """One learner with one choice of settings, and how it did on the folds that it was tried on.

    Attributes:
        method: The learner's name.
        settings: The learner's settings, a `LearnerSettings`.
        temperatures: The temperatures that are tried, the sharpest first. Empty if the policy has none.
        ignores_context: Whether the policy takes the same action for everyone.
        values: For each fold tried so far, the policy's value in each row, with shape (temperatures, rows).
        temperature_index: The position in `temperatures` of the best one so far.
        curve: The learning curve of the latest fit.
    """

    method: str
    settings: Any
    temperatures: Sequence[float]
    ignores_context: bool = False
    values: dict[int, Floats] = field(default_factory=dict)
    temperature_index: int = 0
    curve: list[CurvePoint] = field(default_factory=list)

    @property
    def temperature(self) -> float:
        """The chosen temperature; 1 for a policy that has none."""
        return self.temperatures[self.temperature_index] if self.temperatures else 1.0

    def row_values(self, fold: int) -> Floats:
        """Return the policy's value in each row of a fold, at the chosen temperature."""
        return np.asarray(self.values[fold][self.temperature_index])

    def shown(self) -> dict[str, Any]:
        """Return the settings and the temperature by name, as results give them."""
        settings: dict[str, Any] = self.settings.shown()
        return settings | {"temperature": self.temperature} if self.temperatures else settings


@dataclass(frozen=True)
class Validation:
    """Paired comparisons of trials on the validation folds.

    Attributes:
        weights: For each fold, the sampling weight of each row.
        units: For each fold, the unit (such as the user) of each row, by which errors are clustered.
        sign: 1 for a reward and -1 for a loss. It turns a value, where higher is better, to the user's scale.
    """

    weights: dict[int, Floats]
    units: dict[int, Ints]
    sign: int = 1

    @property
    def clip(self) -> float:
        """The largest importance weight. √n balances bias and variance (Ionides, 2008)."""
        rows = sum(map(len, self.weights.values()))
        return max(float(np.sqrt(rows)), LEAST_CLIP)

    def record(self, trial: ValidationTrial, fold: int, values: Floats) -> None:
        """Add a fold's values, with shape (temperatures, rows), to a trial, and choose its temperature."""
        trial.values[fold] = values
        sure_gains = []
        for index in range(len(values)):
            over_sharpest = {tried: table[index] - table[0] for tried, table in trial.values.items()}
            gain, error = self._mean(over_sharpest)
            sure_gains.append(gain - SOFTER * error)
        trial.temperature_index = int(np.argmax(sure_gains))

    def _mean(self, values: dict[int, Floats]) -> tuple[float, float]:
        """Return the mean and standard error of per-row values that are given for some of the folds."""
        weight = np.concatenate([self.weights[fold] for fold in values])
        unit = np.concatenate([self.units[fold] for fold in values])
        return mean_and_error(np.concatenate(list(values.values())), weight, unit)

    def lead(self, trial: ValidationTrial, other: ValidationTrial) -> tuple[float, float]:
        """Return `trial` less `other`, on the folds that both were tried on, and its standard error."""
        shared = [fold for fold in trial.values if fold in other.values]
        return self._mean({fold: trial.row_values(fold) - other.row_values(fold) for fold in shared})

    def value(self, trial: ValidationTrial, reference: ValidationTrial) -> float:
        """Return a trial's value on the user's scale, as the reference's value plus the paired difference.

        Trials that saw different folds are thereby put on one scale.
        """
        reference_value = self._mean({fold: reference.row_values(fold) for fold in reference.values})[0]
        return self.sign * (reference_value + self.lead(trial, reference)[0])

    def leader(self, trials: Sequence[ValidationTrial]) -> ValidationTrial:
        """Return the best of the trials that were tried on the most folds."""
        most_folds = max(len(trial.values) for trial in trials)
        return self._best([trial for trial in trials if len(trial.values) == most_folds])

    def _best(self, trials: Sequence[ValidationTrial]) -> ValidationTrial:
        return max(trials, key=lambda trial: self.lead(trial, trials[0])[0])

    def is_behind(self, trial: ValidationTrial, other: ValidationTrial | None, errors: float = 0.0) -> bool:
        """Say whether there is an `other`, and `trial` trails it by over `errors` standard errors."""
        return other is not None and leads_in_value(other, trial, self, errors)

    def choose(self, trials: Sequence[ValidationTrial], margin: float) -> ValidationTrial:
        """Return the first trial that is within `margin` standard errors of the best."""
        best = self._best(trials)
        return next(trial for trial in trials if not self.is_behind(trial, best, margin))

    def candidates(self, trials: Sequence[ValidationTrial], chosen: ValidationTrial) -> list[Candidate]:
        """Return the record of each trial for the user."""
        best = self.leader(trials)
        return [
            Candidate(
                method=trial.method,
                settings=trial.shown(),
                validation_value=self.value(trial, best),
                standard_error=self.lead(best, trial)[1],
                chosen=trial is chosen,
            )
            for trial in trials
        ]


Preference = Callable[[ValidationTrial, ValidationTrial, Validation, float], bool]
"""A test of whether a challenger should replace the best trial, with the arguments of `leads_in_value`."""


def leads_in_value(
    challenger: ValidationTrial, best: ValidationTrial, validation: Validation, errors: float
) -> bool:
    """Say whether the challenger's value is above the best trial's by over `errors` standard errors."""
    gain, error = validation.lead(challenger, best)
    return gain > errors * error + TIE
