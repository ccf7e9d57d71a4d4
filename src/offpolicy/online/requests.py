"""Requests for decisions and rewards, in the form in which they are carried out, and their refusal."""

from typing import Any, NamedTuple

from offpolicy.errors import InputError

ID_LETTERS = 200
"""The most characters in an id that a caller gives."""


class DecisionRequest(NamedTuple):
    """A checked request for a decision, in the form in which the journal stores it.

    Attributes:
        context: The flattened context, with its keys spelled as the policy spells them.
        eligible: The distinct ids of the eligible actions, or None if every action is.
        id: The caller's own id for the decision, if it gave one.
        slate_length: How many items are wanted, or 0 for a single action.
    """

    context: dict[str, Any]
    eligible: list[str] | None
    id: str | None
    slate_length: int


class RewardRequest(NamedTuple):
    """The outcome of an earlier decision.

    Attributes:
        id: The decision's id.
        reward: The number.
        position: The position in a slate that earned it, from 1.
        event: An id for this amount, if it is added to the decision's reward.
    """

    id: str
    reward: float
    position: int | None = None
    event: str | None = None


class Job(NamedTuple):
    """The decisions or the rewards of one call, which are recorded all together or not at all.

    Attributes:
        decisions: The requests for decisions.
        rewards: The rewards.
        time: When they happened, in seconds since 1970. None is now.
    """

    decisions: tuple[DecisionRequest, ...] = ()
    rewards: tuple[RewardRequest, ...] = ()
    time: float | None = None


class RefusedError(InputError):
    """A request that is not carried out.

    Attributes:
        field: The part of the request that is at fault, or None if the fault is the server's.
        problem: What is wrong with it.
        status: The HTTP status of the reply.
        index: The place of the faulty context or reward among those of its job, if that is known.
    """

    def __init__(self, field: str | None, problem: str, status: int = 422, index: int | None = None) -> None:
        super().__init__(f"{field}: {problem}" if field else problem)
        self.field = field
        self.problem = problem
        self.status = status
        self.index = index

    def at(self, index: int) -> "RefusedError":
        """Return the same refusal, as that of the context or reward in this place of its job."""
        return RefusedError(self.field, self.problem, self.status, index)
