"""What every policy can do."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from offpolicy.data.arrays import Column, Floats, Ints
from offpolicy.data.contexts import Schema
from offpolicy.data.ids import Ids, Sets, Vocabulary
from offpolicy.data.rows import Contexts


@dataclass(frozen=True)
class Picks:
    """Actions with their probabilities, ordered by row."""

    rows: Ints
    """Positions in the batch of contexts."""
    actions: Column
    probability: Floats


@dataclass(frozen=True)
class Outlook:
    """Part of a batch, with actions and shares that stand for the policy in an expectation."""

    rows: Ints
    actions: Ints | None
    """Codes in the vocabulary that was asked for, or -1; None for label sets."""
    shares: Floats
    """For label sets, each label's probability."""


class Rule(ABC):
    """A probability over actions for each context."""

    schema: Schema
    actions: Vocabulary
    label_sets = False

    @abstractmethod
    def probability(self, contexts: Contexts, actions: Ids | Sets) -> Floats:
        """Of one given action in each row."""

    @abstractmethod
    def outlook(self, contexts: Contexts, actions: Ids | Sets, draws: Floats) -> tuple[Floats, list[Outlook]]:
        """`probability`, and what a reward model needs to value the policy, in the codes of `actions`."""

    @abstractmethod
    def top(self, contexts: Contexts, k: int) -> Iterator[Picks]: ...

    @abstractmethod
    def sample(self, contexts: Contexts, draws: Floats, explore: float = 0.0) -> Iterator[Picks]:
        """One action for each uniform number in `draws`, from the policy mixed with uniform choice."""

    @abstractmethod
    def probabilities(self, contexts: Contexts) -> Iterator[Picks]: ...

    @abstractmethod
    def explored(self, contexts: Contexts, actions: Ids | Sets, explore: float) -> Floats:
        """`probability` under the mixture that `sample` draws from."""

    def record(self) -> dict[str, Any]:
        raise NotImplementedError("baselines are not saved")
