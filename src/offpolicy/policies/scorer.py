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
    """A scorer that is ready for one batch of contexts.

    Attributes:
        actions: The vocabulary of the codes that `score` takes.
        score: Takes the indices of some rows, and the padded eligible codes of each or None for every
            action. It returns a new array of log-odds, with shape (rows, actions asked for).
        default_eligible: Gives the actions to choose among in rows that list no eligible ones. None, or an
            empty set, is every action.
        scores_unknown: Whether the score of the code -1 is that of an action never met. Otherwise it
            means nothing.
        ignores_eligible: Whether an action's score is the same whichever others are eligible.
        seen: The actions that each row has had already, which are passed over while any other is left.
    """

    actions: Vocabulary
    score: Callable[[Ints, Ints | None], Floats]
    default_eligible: Callable[[], Sets] | None = None
    scores_unknown: bool = False
    ignores_eligible: bool = False
    seen: Sets | None = None


class Scorer(ABC):
    """Gives log-odds to the actions in raw contexts. It owns whatever encodes those."""

    ignores_context = False
    """Whether every row gets the same scores, so that scoring one is enough."""
    is_density = False
    """Whether the scores spread over a range of amounts, so that the best one alone is another policy."""

    @property
    @abstractmethod
    def actions(self) -> Vocabulary:
        """The actions that it knows."""

    @abstractmethod
    def prepare(self, contexts: Contexts) -> Scoring:
        """Encode a batch of contexts once, so that its rows can be scored in blocks."""

    def drift(self, contexts: Contexts) -> dict[str, str]:
        """Say what in these contexts is unlike anything that it learned from, in a sentence by column."""
        return {}

    def feature_moments(self) -> dict[str, tuple[float, float]]:
        """Return the mean and standard deviation in training of each number that varied, if it kept them."""
        return {}

    def record(self) -> dict[str, Any]:
        """Return the scorer as a policy file holds it. The key `type` names its reader in `file.SCORERS`."""
        raise InputError(
            "Only a policy that offpolicy learned can be saved. Keep your own model in its own format."
        )
