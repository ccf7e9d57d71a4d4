"""What the race knows of a learner, and of the problem that it is set."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any, ClassVar, Generic, TypeVar

from offpolicy.data.arrays import Floats
from offpolicy.data.notices import Notice
from offpolicy.data.workers import Progress, Threads
from offpolicy.learning.request import Request
from offpolicy.learning.results import LearnedPolicy, Point
from offpolicy.learning.validation import Trial, Validation

M = TypeVar("M")
S = TypeVar("S")

TEMPERATURES = (0.01, 0.1, 0.3, 1.0)
"""From all but greedy to the policy as it was fitted."""


@dataclass(frozen=True)
class Fit(Generic[M]):
    model: M
    curve: list[Point] = field(default_factory=list)
    epochs: int | None = None
    """Where training chose its own length."""
    vectors: dict[str, Floats] = field(default_factory=dict)
    logger_weights: dict[str, float] = field(default_factory=dict)
    notices: list[Notice] = field(default_factory=list)
    rewards: Any = None
    """The reward model that it is made of, if any."""


@dataclass(frozen=True)
class Move:
    """A step of tuning. It is left out if its setting was given, or has been moved before."""

    setting: str
    values: Callable[[Any], Sequence[Any]]
    """Those to try, from the best so far."""
    repeats: int = 1
    """While it pays."""


class Problem(ABC, Generic[M]):
    """What the learners of one race share: the rows, and the way that their models are judged."""

    request: Request
    threads: Threads
    progress: Progress
    folds: list[int]
    """Those to validate on, the usual one first."""
    temperatures: tuple[float, ...] = TEMPERATURES
    margin = 1.0
    """Standard errors by which a later entrant must beat an earlier one."""

    @property
    @abstractmethod
    def validation(self) -> Validation: ...

    @abstractmethod
    def values(self, model: M, fold: int, temperatures: Sequence[float]) -> Floats:
        """Temperatures × rows: what the model is worth in each row of a fold that it did not see."""

    @abstractmethod
    def learned(self, fit: Fit[M], winner: Trial, trials: Sequence[Trial]) -> LearnedPolicy:
        """The winner's last fit, as a policy."""

    def is_worth_tuning(self, entrant: Trial, rival: Trial | None) -> bool:
        """After its first fold."""
        return True

    def contenders(self, finalists: Sequence[Trial]) -> Sequence[Trial]:
        """Those among which the winner is chosen."""
        return finalists


class Learner(ABC, Generic[M, S]):
    """Fits a model M with settings S, a frozen dataclass whose fields are named as the options are."""

    name: ClassVar[str]
    description: ClassVar[str]
    settings_type: ClassVar[Any]
    most_folds: ClassVar[int | None] = None
    """For a learner too slow to be tried on every fold."""
    ignores_context: ClassVar[bool] = False
    is_greedy: ClassVar[bool] = False
    """Whether a softer temperature makes no sense."""

    @property
    def options(self) -> set[str]:
        """Those that it takes."""
        return {part.name for part in fields(self.settings_type)}

    @abstractmethod
    def entrants(self) -> Sequence[S]:
        """The settings to start from, with what the user gave; the most trusted first."""

    def moves(self, settings: S) -> Iterable[Move]:
        """The most important first: an entrant that is behind after that one gets no more."""
        return ()

    def given_in_full(self) -> S | None:
        """The settings, if the user has left nothing to tune."""
        return None

    @abstractmethod
    def fit(self, settings: S, fold: int) -> Fit[M]:
        """On the rows outside this fold."""

    @abstractmethod
    def refit(self, settings: S) -> Fit[M]:
        """On every row."""

    def prefers(self, challenger: Trial, best: Trial, validation: Validation, errors: float) -> bool:
        gain, error = validation.lead(challenger, best)
        return gain > errors * error + 1e-12

    def settled(self, settings: S, fit: Fit[M]) -> S:
        """The settings that would repeat this fit without validation rows."""
        return settings

    def shown(self, settings: Any) -> dict[str, Any]:
        return asdict(settings)


def rounded(value: float) -> float:
    """To two digits, so that a tuned setting can be typed back as it is shown."""
    return float(f"{value:.2g}")
