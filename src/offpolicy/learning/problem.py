"""A learning problem: what model selection needs to validate models and to turn the winner into a policy."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Generic

from offpolicy.data.arrays import Floats
from offpolicy.data.workers import Progress, Threads
from offpolicy.learning.learner import GREEDY_TEMPERATURE, Fit, ModelT
from offpolicy.learning.request import Request
from offpolicy.learning.results import LearnedPolicy
from offpolicy.learning.validation import Validation, ValidationTrial


class Problem(ABC, Generic[ModelT]):
    """The training rows that learners share, and the way that their models are judged.

    Learners hold their problem; a problem knows nothing of its learners.

    Attributes:
        request: What the user asked for.
        threads: The threads on which candidates are fitted side by side.
        progress: Called with a short phrase as the work moves on.
        folds: The folds to validate on. A candidate that gets only one gets the first.
        temperatures: The softmax temperatures to try, from all but greedy to the policy as it was fitted.
        margin: The standard errors by which a later candidate must beat an earlier, simpler one.
    """

    temperatures: tuple[float, ...] = (GREEDY_TEMPERATURE, 0.1, 0.3, 1.0)
    margin = 1.0

    def __init__(self, request: Request, threads: Threads, progress: Progress, folds: list[int]) -> None:
        self.request = request
        self.threads = threads
        self.progress = progress
        self.folds = folds

    @property
    @abstractmethod
    def validation(self) -> Validation:
        """The paired comparisons on this problem's validation rows."""

    @abstractmethod
    def values(self, model: ModelT, fold: int, temperatures: Sequence[float]) -> Floats:
        """Return a model's value in each row of a fold that it did not see, as (temperatures, rows)."""

    @abstractmethod
    def package(
        self, fit: Fit[ModelT], winner: ValidationTrial, trials: Sequence[ValidationTrial]
    ) -> LearnedPolicy:
        """Turn the winner's final fit into a policy. `trials` is empty if nothing was validated."""

    def is_worth_tuning(self, trial: ValidationTrial, baseline: ValidationTrial | None) -> bool:
        """Say whether to search from an initial configuration, now that it was tried on the first fold.

        `baseline` is the best of the candidates that had nothing to tune, if there were any.
        """
        return True

    def contenders(self, finalists: Sequence[ValidationTrial]) -> Sequence[ValidationTrial]:
        """Return the finalists among which the winner is chosen, the simplest first."""
        return finalists
