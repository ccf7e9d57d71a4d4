"""The bodies of the server's requests and replies, and the jobs that they ask for."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, RootModel

from offpolicy.data import limits
from offpolicy.online.recorder import Decider
from offpolicy.online.requests import ID_LETTERS, Job, RefusedError, RewardRequest

Id = Annotated[str, Field(min_length=1, max_length=ID_LETTERS, coerce_numbers_to_str=True)]
MOST_IN_A_BATCH = 10_000
"""The most contexts, or rewards, in one request."""


class Decide(BaseModel):
    """A request for one decision, or for one for each of several contexts. A decision may be a slate."""

    model_config = ConfigDict(extra="forbid")
    context: dict[str, Any] | None = Field(
        None,
        description=(
            "The policy's features, with `history` if there is one. Any other keys are logged, so that the "
            "next policy can use them."
        ),
    )
    contexts: list[dict[str, Any]] | None = Field(
        None, max_length=MOST_IN_A_BATCH, description="Several contexts, in place of `context`."
    )
    eligible: list[Any] | None = Field(
        None, min_length=1, description="The ids of the eligible actions, for a context that lists none."
    )
    exclude: Any = Field(None, description="The ids that must not be chosen, as a list or as `a|b|c`.")
    id: Id | None = Field(
        None, description="Your own id for the decision. The same request again gets the same reply."
    )
    ids: list[Id] | None = Field(None, description="With `contexts`: your own id for each decision.")
    top: int | None = Field(None, ge=1, le=limits.POSITIONS, description="Ask for a slate of so many items.")

    def job(self, decider: Decider) -> Job:
        """Check the request against what the decider needs, and return its job."""
        if self.contexts is None:
            if self.context is None:
                raise RefusedError("context", "is missing; send it, or a list as contexts")
            if self.ids is not None:
                raise RefusedError("ids", "goes with contexts; for one context, send id")
            return Job((decider.check(self.context, self.eligible, self.exclude, self.id, self.top),))
        if self.context is not None or self.id is not None:
            raise RefusedError("contexts", "goes with neither context nor id; for your own ids, send ids")
        if self.ids is not None and len(self.ids) != len(self.contexts):
            raise RefusedError("ids", "must have one id for each context")
        requests = []
        ids: Sequence[str | None] = self.ids or [None for _ in self.contexts]
        try:
            for context, id in zip(self.contexts, ids, strict=True):
                requests.append(decider.check(context, self.eligible, self.exclude, id, self.top))
        except RefusedError as refusal:
            raise refusal.at(len(requests)) from None
        return Job(tuple(requests))


class Decision(BaseModel):
    """The reply to a request for a decision."""

    id: str = Field(description="The id under which to send the reward.")
    action: str | float = Field(description="The action to take. Of a slate, its first item.")
    propensity: float = Field(description="The probability, or density, with which it was chosen.")
    logger: str = Field(description="The name under which the journal knows this policy or version.")
    actions: list[str] | None = Field(None, description="The items of a slate, from the top.")
    propensities: list[float] | None = Field(
        None, description="The probability of each item of a slate, given the items above it."
    )


class Decisions(BaseModel):
    """The reply to a request with `contexts`."""

    decisions: list[Decision] = Field(description="The decision for each context, in order.")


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

    def request(self, index: int = 0) -> RewardRequest:
        """Return the reward as it is recorded. `index` is its place in a list."""
        if self.add != (self.event is not None):
            problem = 'goes with "add": true, and each needs the other, so that a retry counts once'
            raise RefusedError("event", problem, index=index)
        return RewardRequest(self.id, self.reward, self.position, self.event)


class Rewards(RootModel[Annotated[list[Reward], Field(max_length=MOST_IN_A_BATCH)]]):
    """Several rewards, which are recorded all together or not at all."""


class Pin(BaseModel):
    """A request to let the baseline or one version decide."""

    model_config = ConfigDict(extra="forbid")
    version: str | None = Field(description='"baseline", the name of a version, or null for the latest.')


@contextmanager
def places_named(list_name: str) -> Iterator[None]:
    """Put the place of a faulty member of a list into its refusal's field, as in `contexts.3.age`."""
    try:
        yield
    except RefusedError as refusal:
        if refusal.index is None or refusal.field is None:
            raise
        within = refusal.field.removeprefix("context").removeprefix(".")
        field = ".".join(filter(None, [list_name, str(refusal.index), within]))
        raise RefusedError(field, refusal.problem, refusal.status) from None
