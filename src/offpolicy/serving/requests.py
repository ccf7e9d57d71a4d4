"""Requests, checked so that whatever is logged can be read back and scored the same way."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
from pydantic import BaseModel, ConfigDict, Field

from offpolicy.data import cells, limits
from offpolicy.data.journal import OWN_COLUMNS
from offpolicy.data.rows import Contexts, Kind
from offpolicy.data.sources.base import key
from offpolicy.policies.rule import Rule

MOST_KEYS = limits.COLUMNS // 2


class Decide(BaseModel):
    model_config = ConfigDict(extra="forbid")
    context: dict[str, Any] = Field(description="The policy's features; any others are logged for the next.")
    eligible: list[Any] | None = Field(None, min_length=1, description="The ids of the actions on offer.")


class Decision(BaseModel):
    id: str
    action: str
    propensity: float
    logger: str


class Reward(BaseModel):
    model_config = ConfigDict(extra="forbid")
    id: str
    reward: Annotated[float, Field(allow_inf_nan=False, ge=-limits.LARGEST_NUMBER, le=limits.LARGEST_NUMBER)]


class RefusedError(Exception):
    def __init__(self, field: str | None, problem: str, status: int = 422) -> None:
        super().__init__(f"{field}: {problem}" if field else problem)
        self.field, self.status = field, status


@dataclass(frozen=True)
class Question:
    context: dict[str, Any]
    eligible: list[str] | None


def _number(value: Any, field: str) -> float:
    try:
        if abs(number := float(value)) <= limits.LARGEST_NUMBER:
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    raise RefusedError(field, "must be a finite number within ±1e30")


def _id(value: Any, field: str) -> str:
    """Spelled as a table's cell would be: 7.0 is "7", and true is "true"."""
    if isinstance(value, float) and _number(value, field).is_integer():
        value = int(value)
    if not isinstance(value, str | int | float):
        raise RefusedError(field, "must be text or a number")
    return str(value).lower() if isinstance(value, bool) else str(value).strip()


def _sparse(value: Any, field: str) -> list[dict[str, Any]]:
    if isinstance(value, str):
        value = value.split("|")
    if isinstance(value, list):
        by_position = any(isinstance(member, float) for member in value)
        pairs = list(enumerate(value)) if by_position else [(member, 1) for member in value]
    elif isinstance(value, dict):
        pairs = list(value.items())
    else:
        raise RefusedError(field, "must be a list, or an object of numbers")
    return [{"name": _id(name, field), "value": _number(amount, field)} for name, amount in pairs]


def _value(value: Any, kind: Kind | None, field: str) -> Any:
    """`kind` is None for a key that the policy does not use."""
    if value is None or value == "":
        return None
    if kind == "number":
        return _number(value, field)
    if kind == "sparse" or (kind is None and isinstance(value, list)):
        return _sparse(value, field)
    if kind is None and isinstance(value, float):
        return _number(value, field)
    return _id(value, field) or None


class Checker:
    def __init__(self, rule: Rule) -> None:
        self.rule, item = rule, rule.schema.item
        self.kinds: dict[str, Kind] = {**rule.schema.features, **({item: "category"} if item else {})}
        self.spellings = {key(name): name for name in self.kinds}

    def _flat(self, context: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
        """Nested objects become keys such as `user.age`, spelled as the policy spells them."""
        for given, value in context.items():
            name = prefix + given
            if name not in self.kinds:
                name = self.spellings.get(key(name), name)
            if name in self.kinds:
                yield name, value
            elif isinstance(value, dict):
                yield from self._flat(value, f"{name}.")
            elif is_reserved(name):
                raise RefusedError(f"context.{name}", "the journal uses this name itself; rename the key")
            else:
                yield name, value

    def check(self, request: Decide) -> Question:
        context = {
            name: _value(value, self.kinds.get(name), f"context.{name}")
            for name, value in self._flat(request.context)
        }
        if len(context) > len(self.kinds) + MOST_KEYS:
            raise RefusedError("context", f"has more than {MOST_KEYS:,} keys that the policy does not use")
        for name in self.kinds:
            if name not in context:
                raise RefusedError(f"context.{name}", "is missing; the policy needs it, if only as null")
        if (item := self.rule.schema.item) and context[item] is None:
            raise RefusedError(f"context.{item}", "must name the current item")
        if request.eligible is None:
            return Question(context, None)
        if self.rule.label_sets:
            raise RefusedError("eligible", "does not apply to a policy over sets of labels")
        eligible = list(dict.fromkeys(_id(action, "eligible") for action in request.eligible))
        if "" in eligible:
            raise RefusedError("eligible", "holds an empty id")
        return Question(context, eligible)

    def contexts(self, questions: Sequence[Question]) -> Contexts:
        schema, offers = self.rule.schema, [one.eligible for one in questions]

        def column(name: str, kind: Kind) -> Any:
            values = [one.context[name] for one in questions]
            if kind == "number":
                return np.array(values, float)
            return pa.array(values, pa.string() if kind == "category" else cells.SPARSE)

        return Contexts(
            np.arange(len(questions)),
            {name: column(name, kind) for name, kind in schema.features.items()},
            cells.ids(column(schema.item, "category")) if schema.item else None,
            cells.sets(pa.array(offers, pa.list_(pa.string()))) if any(offers) else None,
        )


def is_reserved(name: str) -> bool:
    return key(name) in (*OWN_COLUMNS, "eligible", "") or key(name).startswith("propensity_")
