"""Requests, checked so that whatever is logged can be read back and scored the same way."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
from pydantic import BaseModel, ConfigDict, Field

from offpolicy.data import limits
from offpolicy.data.cells import parse
from offpolicy.data.cells.inspector import Inspector
from offpolicy.data.cells.parse import Kind
from offpolicy.data.sources.base import Batch, Source, key
from offpolicy.data.sources.journal import Journal, is_reserved
from offpolicy.data.sources.tables import json_column
from offpolicy.errors import InputError
from offpolicy.logs.batches.histories import HISTORY
from offpolicy.logs.batches.rows import Contexts
from offpolicy.logs.loading.contexts import contexts_of
from offpolicy.policies.policy import StochasticPolicy

MOST_KEYS = limits.COLUMNS // 2
Id = Annotated[str, Field(min_length=1, max_length=200, coerce_numbers_to_str=True)]


class Decide(BaseModel):
    model_config = ConfigDict(extra="forbid")
    context: dict[str, Any] = Field(
        description=(
            "The policy's features, with `history` if there is one; any others are logged for the next."
        )
    )
    eligible: list[Any] | None = Field(None, min_length=1, description="The ids of the actions on offer.")
    id: Id | None = Field(None, description="Your own id for it. The same request again gets the same reply.")
    top: int | None = Field(None, ge=1, le=limits.POSITIONS, description="For a slate of this many items.")


class Decision(BaseModel):
    id: str
    action: str | float
    propensity: float
    logger: str
    actions: list[str] | None = Field(None, description="Of a slate, from the top.")
    propensities: list[float] | None = Field(None, description="Each given the items above.")


class Reward(BaseModel):
    model_config = ConfigDict(extra="forbid")
    id: Annotated[str, Field(coerce_numbers_to_str=True)]
    reward: Annotated[float, Field(allow_inf_nan=False, ge=-limits.LARGEST_NUMBER, le=limits.LARGEST_NUMBER)]
    position: int | None = Field(None, ge=1, description="In a slate, from 1.")
    add: bool = Field(False, description="Add to the reward, as for a second purchase or a refund.")
    event: Id | None = Field(
        None, description="With add: an id for this amount, so that a retry counts once."
    )


class RefusedError(Exception):
    def __init__(self, field: str | None, problem: str, status: int = 422) -> None:
        super().__init__(f"{field}: {problem}" if field else problem)
        self.field, self.status = field, status


@dataclass(frozen=True)
class Checked:
    context: dict[str, Any]
    eligible: list[str] | None
    id: str | None
    top: int
    """0 for a single action."""


def _check_scalar(value: Any, field: str) -> None:
    if not (value is None or isinstance(value, str | int | float)):
        raise RefusedError(field, "must be text or a number")
    if isinstance(value, int | float) and not abs(value) <= limits.LARGEST_NUMBER:
        raise RefusedError(field, "must be a finite number within ±1e30")


def _storable(value: Any, kind: Kind | None, field: str) -> Any:
    """Only its shape is checked here. `kind` is None for a key that the policy does not use."""
    if isinstance(value, dict) and kind in parse.LISTS:
        if not all(
            isinstance(one, int | float) and abs(one) <= limits.LARGEST_NUMBER for one in value.values()
        ):
            raise RefusedError(field, "must be a list, or an object of finite numbers")
        return [{"name": name, "value": float(amount)} for name, amount in value.items()]
    if value == {}:
        return None
    for member in (
        value if isinstance(value, list) and kind in (None, "per-action", *parse.LISTS) else [value]
    ):
        _check_scalar(member, field)
    return value


def _history(value: Any) -> list[str | None] | None:
    """As a list of ids, however it was written."""
    for member in value if isinstance(value, list) else [value]:
        _check_scalar(member, f"context.{HISTORY}")
    if value is None:
        return None
    if isinstance(value, list):
        return list(json_column(value, "category").to_pylist())
    return list(parse.lists(json_column([value], "category")).flatten().to_pylist())


class Requests(Source):
    """Names the columns of a batch that was made of requests."""

    name = "the request"
    clock = Journal.clock

    def __init__(self, keys: Iterable[str]) -> None:
        self.columns = list(dict.fromkeys([*keys, "eligible", str(self.clock)]))

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        return iter(())


class Checker:
    def __init__(self, policy: StochasticPolicy) -> None:
        self.policy, self.kinds = policy, policy.schema.required()
        self.paired = [name for name, kind in self.kinds.items() if kind == "per-action"]
        self.names = [*policy.schema.names, *filter(None, [policy.schema.time])]
        self.spellings = {key(name): name for name in self.names}
        self.history = HISTORY if policy.schema.item and HISTORY not in map(key, self.names) else None
        if self.history:  # under one name, so that the journal has one column for it
            self.spellings |= dict.fromkeys(map(key, [HISTORY, *policy.schema.history_names]), HISTORY)
        self.source = Requests([*self.names, *policy.schema.history_names[-1:]])

    def _flat(self, context: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
        """Nested objects become keys such as `user.age`, spelled as the policy spells them."""
        for given, value in context.items():
            name = prefix + given
            if name not in self.kinds:
                name = self.spellings.get(key(name), name)
            if name == self.history and (self.policy.schema.history or isinstance(value, list)):
                yield name, _history(value)
            elif name in self.kinds and not (name in self.paired and value and isinstance(value, dict)):
                yield name, value
            elif isinstance(value, dict):
                yield from self._flat(value, f"{name}.")
            elif is_reserved(name):
                raise RefusedError(f"context.{name}", "the journal uses this name itself; rename the key")
            else:
                yield name, value

    def check(self, request: Decide) -> Checked:
        context = {
            name: _storable(value, self.kinds.get(name), f"context.{name}")
            for name, value in self._flat(request.context)
        }
        if len(context) > len(self.kinds) + MOST_KEYS:
            raise RefusedError("context", f"has more than {MOST_KEYS:,} keys that the policy does not use")
        for name in self.policy.schema.names:
            if name not in context and not (name in self.paired and Requests(context).family(name)):
                raise RefusedError(f"context.{name}", "is missing; the policy needs it, if only as null")
        if (item := self.policy.schema.item) and not str(
            context[item] if context[item] is not None else ""
        ).strip():
            raise RefusedError(f"context.{item}", "must name the current item")
        if (
            top := request.top or self.policy.schema.positions
        ) and not self.policy.space.has_eligible_actions:
            raise RefusedError("top", "does not apply to this policy's kind of action")
        if top and (item or self.policy.budget is not None):
            raise RefusedError("top", "does not go with a policy that follows an item, or keeps to a budget")
        if request.eligible is None:
            return Checked(context, None, request.id, top)
        if not self.policy.space.has_eligible_actions:
            raise RefusedError("eligible", "does not apply to this policy's kind of action")
        for action in request.eligible:
            _check_scalar(action, "eligible")
        eligible = parse.texts(json_column(request.eligible, "category"))
        if eligible.null_count:
            raise RefusedError("eligible", "holds an empty id")
        return Checked(context, eligible.unique().to_pylist(), request.id, top)

    def is_retry(
        self, request: Checked, context: dict[str, Any], eligible: list[str] | None, length: int
    ) -> bool:
        """Say whether a request is the one that a stored decision, or a slate of this length, answered."""
        ours, theirs = (
            {key(name): value for name, value in sent.items()} for sent in (request.context, context)
        )
        # A list of per-action values follows the order of the eligible actions.
        in_order = list if self.paired else sorted
        available = len(request.eligible or self.policy.actions) or request.top
        return (
            ours == theirs
            and in_order(request.eligible or ()) == in_order(eligible or ())
            and length in (request.top, min(request.top, available))
        )

    def are_alike(self, checked: Sequence[Checked]) -> bool:
        """A model of the user's own must see each request as it would alone: the same columns and types."""
        if len({bool(one.top) for one in checked}) > 1:
            return False
        if not (schema := self.policy.schema).takes_frame:
            return True
        shapes = {
            tuple(
                (name, type(value))
                for name, value in one.context.items()
                if schema.raw is None or name in schema.raw
            )
            for one in checked
        }
        return len(shapes) <= 1

    def contexts(self, checked: Sequence[Checked], now: float) -> Contexts:
        """Their cells are read as a file's are. One bad cell refuses them all."""
        source = self.source
        if self.paired:
            sent = Requests(name for one in checked for name in one.context)
            source = Requests([*self.names, *sent.behind(self.kinds)])
        elif self.policy.schema.takes_frame and self.policy.schema.raw is None:
            source = Requests(checked[0].context)
        columns = {
            name: json_column([one.context.get(name) for one in checked], self.kinds.get(name))
            for name in source.columns
        }
        columns[str(source.clock)] = pa.repeat(now, len(checked))
        eligible = [one.eligible for one in checked]
        columns["eligible"] = pa.array(eligible, pa.list_(pa.string()))
        inspector = Inspector(source, Batch(columns, np.arange(len(checked))))
        try:
            contexts = contexts_of(inspector, self.policy.schema, "eligible" if any(eligible) else None, 0)
        except InputError as error:
            raise RefusedError("context", str(error).splitlines()[0]) from None
        if inspector.first:
            _, name, problem = inspector.first
            raise RefusedError(f"context.{name}", problem.replace("\n", " "))
        return contexts
