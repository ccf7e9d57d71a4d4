"""The interface of a learner: `suits`, `candidates` and `fit`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from offpolicy.data.arrays import Floats
from offpolicy.data.notices import Notice
from offpolicy.evaluation.analyses.ranking import RankedEvents
from offpolicy.learning.results import CurvePoint, LearnedPolicy
from offpolicy.learning.settings import LearnerSettings
from offpolicy.learning.validation import Preference, leads_in_value
from offpolicy.policies.demo_training import DemoTraining

DataT = TypeVar("DataT")
ModelT = TypeVar("ModelT")
SettingsT = TypeVar("SettingsT", bound=LearnerSettings)

GREEDY_TEMPERATURE = 0.01
"""The softmax temperature at which a fitted policy all but always takes its best action."""


@dataclass(frozen=True)
class Fit(Generic[ModelT]):
    """A fitted model, with whatever else its fitting found out.

    Attributes:
        model: Scores the actions. The policy is the softmax of those scores over a temperature.
        settings: The settings that would repeat this fit, if the fit chose some itself, as early stopping
            chooses the epochs. They replace those that it was called with.
        parameters: The optimiser's own vector at full precision, from which a later fit can start.
        reward_model: The reward model that `model` is built on, if any.
        curve: The fit to the validation rows after each epoch.
        vectors: An embedding's item vectors, by domain ("demos" or "log").
        logger_weights: The weight that the objective gave to each logger, by name.
        training: The state in which a recommender's training ended.
        ranked: How well a recommender ranked the latest events, before it learned from them.
        notices: Warnings for the user.
        description: Replaces the learner's description, where that depends on the fit.
        packaged: The finished policy, from a learner whose policy is not just the softmax of `model`.
            Otherwise the problem packages the model.
    """

    model: ModelT
    settings: LearnerSettings | None = None
    parameters: Floats | None = None
    reward_model: Any = None
    curve: list[CurvePoint] = field(default_factory=list)
    vectors: dict[str, Floats] = field(default_factory=dict)
    logger_weights: dict[str, float] = field(default_factory=dict)
    training: DemoTraining | None = None
    ranked: RankedEvents | None = None
    notices: list[Notice] = field(default_factory=list)
    description: str | None = None
    packaged: LearnedPolicy | None = None


@dataclass(frozen=True)
class SearchStep:
    """One step of tuning: try other values of one setting, and keep the best if it clearly wins.

    The step is skipped if the user gave that setting, or if an earlier step has already changed it.

    Attributes:
        setting: The name of a field of the learner's settings.
        values: Maps that field's best value so far to the values to try.
        repeats: The most times to take this step. It stops once validation no longer improves.
    """

    setting: str
    values: Callable[[Any], Sequence[Any]]
    repeats: int = 1


@dataclass(frozen=True)
class Configuration(Generic[SettingsT]):
    """Settings from which model selection starts, and how it may search from there.

    Attributes:
        settings: The initial settings, with those that the user gave in place.
        steps: The search steps, the most important first. A configuration that trails after the first
            step gets no more.
        start: Maps a fold (None for the final fit) to the earlier fit from which every fit for that fold
            begins. That fit must not have seen the fold's rows. None starts from scratch.
        is_final: Whether nothing is left to tune. If no other learner takes part and there is at most one
            temperature, validation is then skipped.
        temperatures: The softmax temperatures to try, the sharpest first. None takes the problem's, and an
            empty sequence says that the policy has no temperature.
        max_folds: The most validation folds to use, for a learner that is too slow for all of them.
        prefers: Decides whether a trial should replace the best one so far.
        ignores_context: Whether the policy takes the same action for everyone.
    """

    settings: SettingsT
    steps: Sequence[SearchStep] = ()
    start: Callable[[int | None], Fit[Any]] | None = None
    is_final: bool = False
    temperatures: Sequence[float] | None = None
    max_folds: int | None = None
    prefers: Preference = leads_in_value
    ignores_context: bool = False


class Learner(ABC, Generic[DataT, ModelT, SettingsT]):
    """A way to fit a policy. It is listed in `registry.py`, and constructed with the problem to solve.

    Attributes:
        name: The method's name in results, and for `--method`.
        description: What it fits, in a few words, for summaries and reports.
    """

    name: str
    description: str

    @classmethod
    def suits(cls, data: DataT) -> bool:
        """Say whether `--method auto` should try this learner on these training rows."""
        return True

    @abstractmethod
    def candidates(self) -> Sequence[Configuration[SettingsT]]:
        """Return the initial configurations with their search steps, the most trusted first."""

    @abstractmethod
    def fit(self, fold: int | None, settings: SettingsT, start: Fit[ModelT] | None) -> Fit[ModelT]:
        """Fit a model. Several calls may run at once, on different threads.

        Args:
            fold: The validation fold to leave out, or None for the final fit on all the training rows.
            settings: The hyperparameters.
            start: An earlier fit to begin from, or None to begin from scratch. A learner that cannot
                warm-start names no `Configuration.start`, and so always gets None.
        """
