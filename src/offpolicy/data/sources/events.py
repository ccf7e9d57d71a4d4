"""What Vowpal Wabbit's formats share: events, and their form as an ordinary table."""

import math
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NoReturn

import numpy as np
import pyarrow as pa

from offpolicy.data.cells import parse
from offpolicy.data.sources.base import Batch, Source
from offpolicy.data.sources.files import File
from offpolicy.errors import InputError

Features = list[tuple[str, float]]
"""Pairs of `namespace^name` and value."""

TYPES = {
    "action": pa.string(),
    "cost": pa.float64(),
    "propensity": pa.float64(),
    "weight": pa.float64(),
    "eligible": pa.list_(pa.string()),
    "features": parse.SPARSE,
}
ESCAPES = str.maketrans({mark: f"%{ord(mark):02X}" for mark in "%|: \t\n\r#"})


class MalformedError(ValueError):
    """An event that does not follow its format."""


def refuse_kind(file: File, line: int, kind: str) -> NoReturn:
    """No bad row, to be skipped: read as single actions, the whole file would mislead."""
    raise InputError(
        f"{file.name}, line {line}: this is a Vowpal Wabbit {kind} log, which offpolicy cannot read.\n"
        "It reads cb and cb_adf: one action, from a list, for each decision."
    )


@dataclass
class Event:
    line: int
    features: Features = field(default_factory=list)
    eligible: list[str] = field(default_factory=list)
    action: str | None = None
    cost: float | None = None
    propensity: float | None = None
    weight: float = 1.0
    fault: str | None = None


def number(text: object, what: str) -> float:
    try:
        value = float(text)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        value = math.nan
    if not math.isfinite(value):
        raise MalformedError(f'{what} is "{str(text)[:40]}", which is not a finite number.')
    return value


def action_id(features: Features) -> str:
    """An action is its features, so its id spells them out: `Action^article=sports price:0.5`."""
    words = (name.translate(ESCAPES) + ("" if value == 1 else f":{value:.9g}") for name, value in features)
    return " ".join(words) or "#"


def told_apart(actions: Iterable[str]) -> list[str]:
    """Identical actions in one event get ` #2`, ` #3` and so on."""
    actions = list(actions)
    if len(set(actions)) == len(actions):
        return actions
    seen: Counter[str] = Counter()
    for place, action in enumerate(actions):
        seen[action] += 1
        if seen[action] > 1:
            actions[place] = f"{action} #{seen[action]}"
    return actions


def action_features(action: str) -> Features:
    """The inverse of `action_id`, with names left escaped. Other text gives features that match nothing."""
    pairs = (word.partition(":") for word in action.split(" ") if not word.startswith("#"))
    try:
        return [(name, number(value or 1, name)) for name, _, value in pairs]
    except MalformedError:
        return []


class EventSource(Source):
    def __init__(self, file: File, lists_actions: bool, lists_offers: bool = False) -> None:
        self.file, self.name, self.describes_actions = file, file.name, lists_actions
        self.columns = [name for name in TYPES if lists_actions or lists_offers or name != "eligible"]
        self.defaults, self.bookkeeping = {"loss": "cost"}, ("weight",)

    @abstractmethod
    def events(self) -> Iterator[Event]: ...

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        run: list[Event] = []
        size = 0
        for event in self.events():
            run.append(event)
            size += 20 + len(event.eligible) + len(event.features)
            if size > 1 << 20:
                yield _batch(run, columns)
                run, size = [], 0
        if run:
            yield _batch(run, columns)


def _batch(events: list[Event], columns: Sequence[str]) -> Batch:
    return Batch(
        {name: pa.array([getattr(event, name) for event in events], TYPES[name]) for name in columns},
        np.array([event.line for event in events]),
        {row: event.fault for row, event in enumerate(events) if event.fault},
        np.array([event.cost is None and not event.fault for event in events]),
    )
