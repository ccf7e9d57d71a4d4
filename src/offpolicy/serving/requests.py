"""The bodies of the server's requests and replies, and the error that refuses a request."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from offpolicy.data import limits

Id = Annotated[str, Field(min_length=1, max_length=200, coerce_numbers_to_str=True)]


class Decide(BaseModel):
    """A request for one decision, or for one slate."""

    model_config = ConfigDict(extra="forbid")
    context: dict[str, Any] = Field(
        description=(
            "The policy's features, with `history` if there is one. Any other keys are logged, so that the "
            "next policy can use them."
        )
    )
    eligible: list[Any] | None = Field(None, min_length=1, description="The ids of the eligible actions.")
    id: Id | None = Field(
        None, description="Your own id for the decision. The same request again gets the same reply."
    )
    top: int | None = Field(None, ge=1, le=limits.POSITIONS, description="Ask for a slate of so many items.")


class Decision(BaseModel):
    """The reply to a request for a decision."""

    id: str = Field(description="The id under which to send the reward.")
    action: str | float = Field(description="The action to take. Of a slate, its first item.")
    propensity: float = Field(description="The probability, or density, with which it was chosen.")
    logger: str = Field(description="The name under which the journal knows this policy.")
    actions: list[str] | None = Field(None, description="The items of a slate, from the top.")
    propensities: list[float] | None = Field(
        None, description="The probability of each item of a slate, given the items above it."
    )


class Reward(BaseModel):
    """The outcome of an earlier decision."""

    model_config = ConfigDict(extra="forbid")
    id: Annotated[str, Field(coerce_numbers_to_str=True, description="The id of the decision.")]
    reward: Annotated[float, Field(allow_inf_nan=False, ge=-limits.LARGEST_NUMBER, le=limits.LARGEST_NUMBER)]
    position: int | None = Field(None, ge=1, description="The position in a slate that earned it, from 1.")
    add: bool = Field(False, description="Add to the reward, as for a second purchase or a refund.")
    event: Id | None = Field(
        None, description="With add: an id for this amount, so that a retry counts once."
    )


class RefusedError(Exception):
    """A request that is not carried out.

    Attributes:
        field: The part of the request that is at fault, or None if the fault is the server's.
        status: The HTTP status of the reply.
    """

    def __init__(self, field: str | None, problem: str, status: int = 422) -> None:
        super().__init__(f"{field}: {problem}" if field else problem)
        self.field = field
        self.status = status
