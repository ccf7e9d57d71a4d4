"""What a policy asks of its scorer."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from offpolicy.data.arrays import Floats, Ints
from offpolicy.data.ids import Sets, Vocabulary
from offpolicy.errors import InputError
from offpolicy.logs.batches.rows import Contexts


@dataclass(frozen=True)
class Scoring:
    """A scorer that is ready for one batch of contexts."""

    actions: Vocabulary
    score: Callable[[Ints, Ints | None], Floats]
    """From some rows, and the codes on offer in each (None for all), to a new array of log-odds."""
    default_offers: Callable[[], Sets] | None = None
    """For rows with no eligible actions. None, or an empty set, is every action."""
    scores_unknown: bool = False
    """Whether the score of the code -1 is that of an action never met. Otherwise it means nothing."""


class Scorer(ABC):
    """Takes raw contexts, and owns whatever encodes them."""

    ignores_context = False

    @property
    @abstractmethod
    def actions(self) -> Vocabulary: ...

    @abstractmethod
    def prepare(self, contexts: Contexts) -> Scoring: ...

    def drift(self, contexts: Contexts) -> dict[str, str]:
        """What in these contexts is unlike anything that it learned from, as a sentence for each column."""
        return {}

    def record(self) -> dict[str, Any]:
        """For the policy file; `type` names its reader there."""
        raise InputError(
            "Only a policy that offpolicy learned can be saved. Keep your own model in its own format."
        )
