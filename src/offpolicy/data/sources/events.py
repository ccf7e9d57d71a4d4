"""What Vowpal Wabbit's formats share: events, and their form as an ordinary table."""

import math
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

import numpy as np
import pyarrow as pa

from offpolicy.data.cells import parse
from offpolicy.data.sources.base import Batch, Source
from offpolicy.data.sources.files import File

Features = list[tuple[str, float]]
"""Pairs of `namespace^name` and value."""

TYPES = {
    "action": pa.string(),
    "cost": pa.float64(),
    "propensity": pa.float64(),
    "weight": pa.float64(),
    "eligible": pa.list_(pa.string()),
    "features": parse.SPARSE,
    "slate": pa.int64(),
    "position": pa.int64(),
}
SLOT = ("slate", "position")
ESCAPES = str.maketrans({mark: f"%{ord(mark):02X}" for mark in "%|: \t\n\r#"})


class MalformedError(ValueError):
    """An event that does not follow its format."""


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
    slate: int = 0
    position: int = 1
    """A slate has one of these for each position."""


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
    if ":" not in action and "#" not in action:
        return [(word, 1.0) for word in action.split(" ")]
    pairs = (word.partition(":") for word in action.split(" ") if not word.startswith("#"))
    try:
        return [(name, number(value or 1, name)) for name, _, value in pairs]
    except MalformedError:
        return []


@dataclass
class Slot:
    line: int
    eligible: list[int]
    """Places among the event's actions; none for all of them."""
    chosen: int | None = None
    cost: float | None = None
    propensity: float | None = None


def positions(features: Features, actions: list[str], slots: list[Slot], weight: float = 1.0) -> list[Event]:
    """A slate's events. Its labelled slots end at the first without a label. A slot's own features are its
    position.
    """
    labelled = list(takewhile(lambda slot: slot.chosen is not None and slot.cost is not None, slots))
    if not slots or not actions:
        raise MalformedError("the event needs both actions and slots.")
    events = []
    for position, slot in enumerate(labelled or slots, 1):
        for place in (*slot.eligible, slot.chosen or 0):
            if place not in range(len(actions)):
                raise MalformedError(f"a slot names the action {place}, but the event has {len(actions)}.")
        eligible = [actions[place] for place in slot.eligible] or actions
        event = Event(slot.line, features, eligible, weight=weight, position=position)
        if labelled and slot.chosen is not None:
            event.action, event.cost, event.propensity = actions[slot.chosen], slot.cost, slot.propensity
        events.append(event)
    return events


def within_slots(slots: list[Slot], owners: list[int], cost: float | None) -> list[Slot]:
    """In the `slates` format each action belongs to one slot, which counts among its own, and all share the
    cost.
    """
    for number, slot in enumerate(slots):
        slot.eligible, slot.cost = [place for place, owner in enumerate(owners) if owner == number], cost
        if not slot.eligible or (slot.chosen or 0) not in range(len(slot.eligible)):
            raise MalformedError(
                f"slot {number} has {len(slot.eligible)} actions, which is too few for its label."
            )
        slot.chosen = None if slot.chosen is None else slot.eligible[slot.chosen]
    return slots


def whole(text: object, what: str) -> int:
    if not (value := number(text, what)).is_integer():
        raise MalformedError(f"{what} is {value:g}, which is not a whole number.")
    return int(value)


class EventSource(Source):
    def __init__(self, file: File, lists_actions: bool, lists_offers: bool = False, kind: str = "cb") -> None:
        """`kind` is Vowpal Wabbit's own word: cb, ccb, slates or ca."""
        self.file, self.name, self.describes_actions = file, file.name, lists_actions
        self.kind, is_slate = kind, kind in ("ccb", "slates")
        absent = [*(() if lists_actions or lists_offers else ["eligible"]), *(() if is_slate else SLOT)]
        self.columns = [name for name in TYPES if name not in absent]
        self.defaults, self.bookkeeping = (
            {"loss": "cost"} | {name: name for name in SLOT if is_slate},
            ("weight",),
        )
        self.whole_slates, self.slate_rewards = True, kind == "slates"
        if kind == "ca" and (amounts := [float(one.action) for one in self.events() if one.action]):
            self.logged_range = min(amounts), max(amounts)

    @abstractmethod
    def events(self) -> Iterator[Event]: ...

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        run: list[Event] = []
        size, slates = 0, -1
        for event in self.events():
            if event.position == 1:
                slates += 1
                if size > 1 << 20:
                    yield _batch(run, columns)
                    run, size = [], 0
            event.slate = slates
            run.append(event)
            size += 20 + len(event.eligible) + len(event.features)
        if run:
            yield _batch(run, columns)


def _batch(events: list[Event], columns: Sequence[str]) -> Batch:
    return Batch(
        {name: pa.array([getattr(event, name) for event in events], TYPES[name]) for name in columns},
        np.array([event.line for event in events]),
        {row: event.fault for row, event in enumerate(events) if event.fault},
        np.array([event.cost is None and not event.fault for event in events]),
    )
