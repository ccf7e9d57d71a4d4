"""The base of every learner for a log whose context is an item, and of its settings."""

from dataclasses import dataclass
from typing import ClassVar, TypeVar

from offpolicy.learning.items.data import ItemData
from offpolicy.learning.items.problem import ItemProblem
from offpolicy.learning.learner import Learner
from offpolicy.learning.settings import LearnerSettings
from offpolicy.models.scoring.embedding import EmbeddingTables


@dataclass(frozen=True)
class ItemSettings(LearnerSettings):
    """Settings with a task weight `alpha`: the log's share of the objective, with the rest for the demos."""

    alpha: float

    @property
    def uses_demos(self) -> bool:
        """Whether the demos have any weight."""
        return self.alpha < 1

    @property
    def uses_log(self) -> bool:
        """Whether the log has any weight."""
        return self.alpha > 0


ItemSettingsT = TypeVar("ItemSettingsT", bound=ItemSettings)


class ItemLearner(Learner[ItemData, EmbeddingTables, ItemSettingsT]):
    """A learner for an item log.

    Attributes:
        is_direct: Whether its policy follows the problem's reward model, so that the user's `l2` and `tie`
            are meant for that model.
        problem: The reward models and the validation rows that all the learners share.
        data: The training rows and the demos.
        job: What was asked.
    """

    is_direct: ClassVar[bool] = False

    def __init__(self, problem: ItemProblem) -> None:
        self.problem = problem
        self.data = problem.data
        self.job = problem.job
