"""What the loop's model learns from: settled decisions, and the features of actions."""

from collections.abc import Sequence
from dataclasses import dataclass

from offpolicy.data.arrays import Floats
from offpolicy.online.model.cells import Context


@dataclass(frozen=True)
class Examples:
    """Settled decisions, oldest first. Each field has one entry for each.

    Attributes:
        contexts: The context.
        times: The time of the decision.
        actions: The action that was taken.
        baseline: The baseline's probability of that action, or 0 if there is no baseline.
        rewards: The reward.
        weights: The number of decisions that it stands for.
    """

    contexts: Sequence[Context]
    times: Floats
    actions: Sequence[str]
    baseline: Floats
    rewards: Floats
    weights: Floats

    def __len__(self) -> int:
        return len(self.rewards)

    def __getitem__(self, rows: slice) -> "Examples":
        return Examples(**{name: values[rows] for name, values in vars(self).items()})


@dataclass(frozen=True)
class Descriptions:
    """The features of some actions, as principal components, the largest first.

    Attributes:
        actions: The actions.
        components: Their features, with shape (actions, components).
    """

    actions: list[str]
    components: Floats
