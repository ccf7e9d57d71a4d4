"""What Vowpal Wabbit's text and JSON formats share: events, and their form as an ordinary table.

Vowpal Wabbit's names for the kinds of event are used here: `cb` takes one action, `ca` an amount, and `ccb`
and `slates` fill several slots. `ccb` has a cost for each slot, and `slates` one for the whole slate.
"""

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
"""A list of features, each a pair of `namespace^name` and a value."""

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
"""The Arrow type of each column that events can have. A column is the `Event` field of the same name."""
SLATE_COLUMNS = ("slate", "position")
"""The columns that only slates have."""
ESCAPES = str.maketrans({mark: f"%{ord(mark):02X}" for mark in "%|: \t\n\r#"})
"""A table for `str.translate` that escapes the characters with a meaning in an action's id."""

SLATE_KINDS = ("ccb", "slates")
"""The kinds of event that fill several slots."""
BATCH_VALUES = 1 << 20
"""The rough number of features and eligible actions in a batch."""
EVENT_OVERHEAD = 20
"""The number of such values that an event counts as, before its own."""


class MalformedError(ValueError):
    """An event that does not follow its format."""


@dataclass
class Event:
    """One row of the table: a decision, or one position of a slate."""

    line: int
    """The line of the file that a message about it should name."""
    features: Features = field(default_factory=list)
    """The features of the context."""
    eligible: list[str] = field(default_factory=list)
    """The ids of the eligible actions, or none if the event does not list them."""
    action: str | None = None
    """The action that was taken, or None if the event has no label."""
    cost: float | None = None
    """The cost, which is a negative reward."""
    propensity: float | None = None
    """The probability of the action, or the density at an amount."""
    weight: float = 1.0
    """The sampling weight: the inverse of the probability that the event was kept."""
    fault: str | None = None
    """The problem of an event that is malformed."""
    slate: int = 0
    """The number of its slate, counted through the file."""
    position: int = 1
    """The position in its slate, from 1."""


def finite_number(text: object, what: str) -> float:
    """Convert text or a JSON value to a float, or raise `MalformedError`. `what` names it there."""
    try:
        value = float(text)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        value = math.nan
    if not math.isfinite(value):
        raise MalformedError(f'{what} is "{str(text)[:40]}", which is not a finite number.')
    return value


def action_id(features: Features) -> str:
    """Return an action's id, which spells out its features, as in `Action^article=sports price:0.5`.

    These formats give an action no other identity. An action without features is "#".
    """
    words = (name.translate(ESCAPES) + ("" if value == 1 else f":{value:.9g}") for name, value in features)
    return " ".join(words) or "#"


def with_repeats_numbered(actions: Iterable[str]) -> list[str]:
    """Tell identical actions in one event apart, by ending the repeats with ` #2`, ` #3` and so on."""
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
    """Recover the features from an `action_id`, with their names still escaped.

    Any other text gives features that match nothing.
    """
    if ":" not in action and "#" not in action:
        return [(word, 1.0) for word in action.split(" ")]
    pairs = (word.partition(":") for word in action.split(" ") if not word.startswith("#"))
    try:
        return [(name, finite_number(value or 1, name)) for name, _, value in pairs]
    except MalformedError:
        return []


@dataclass
class Slot:
    """One position of a slate, as the file describes it. Actions are indices into the event's list."""

    line: int
    """The line on which it is described."""
    eligible: list[int]
    """The actions that may fill it, or none if all may."""
    chosen: int | None = None
    """The action that filled it, or None if it has no label."""
    cost: float | None = None
    """The cost of that action."""
    propensity: float | None = None
    """The probability of that action, given the slots before."""


def slate_events(
    features: Features, actions: list[str], slots: list[Slot], weight: float = 1.0
) -> list[Event]:
    """Return one event for each position of a slate.

    The slate ends before its first slot without a label. If that is its very first, all the slots become
    events without labels. A slot's own features are not kept: its position stands for them.

    Args:
        features: The features that all the positions share.
        actions: The ids of the event's actions, which the slots refer to.
        slots: The slots, in order.
        weight: The sampling weight of the slate.
    """
    if not slots or not actions:
        raise MalformedError("the event needs both actions and slots.")
    labelled = list(takewhile(lambda slot: slot.chosen is not None and slot.cost is not None, slots))
    events = []
    for position, slot in enumerate(labelled or slots, 1):
        for index in (*slot.eligible, slot.chosen or 0):
            if index not in range(len(actions)):
                raise MalformedError(f"a slot names the action {index}, but the event has {len(actions)}.")
        eligible = [actions[index] for index in slot.eligible] or actions
        event = Event(slot.line, features, eligible, weight=weight, position=position)
        if labelled and slot.chosen is not None:
            event.action = actions[slot.chosen]
            event.cost = slot.cost
            event.propensity = slot.propensity
        events.append(event)
    return events


def as_ccb_slots(slots: list[Slot], slot_of_action: list[int], cost: float | None) -> list[Slot]:
    """Rewrite the slots of a `slates` event, in place, as a `ccb` event would give them, and return them.

    In `slates`, each action belongs to one slot, a label counts only among that slot's actions, and all
    the slots share one cost.
    """
    for number, slot in enumerate(slots):
        slot.eligible = [index for index, owner in enumerate(slot_of_action) if owner == number]
        slot.cost = cost
        if (slot.chosen or 0) not in range(len(slot.eligible)):
            raise MalformedError(
                f"slot {number} has {len(slot.eligible)} actions, which is too few for its label."
            )
        if slot.chosen is not None:
            slot.chosen = slot.eligible[slot.chosen]
    return slots


def whole_number(text: object, what: str) -> int:
    """Convert text or a JSON value to an integer, or raise `MalformedError`. `what` names it there."""
    value = finite_number(text, what)
    if not value.is_integer():
        raise MalformedError(f"{what} is {value:g}, which is not a whole number.")
    return int(value)


class EventSource(Source):
    """A file of Vowpal Wabbit events, as a table. A subclass parses the events. A place is a line.

    Args:
        file: The file.
        kind: The kind of its events: cb, ccb, slates or ca.
        lists_actions: Whether each event lists its actions with their features.
        lists_eligible: Whether events list their eligible actions by number instead.
    """

    bookkeeping = ("weight",)
    whole_slates = True

    def __init__(self, file: File, kind: str, lists_actions: bool, lists_eligible: bool = False) -> None:
        self.file = file
        self.name = file.name
        self.kind = kind
        self.describes_actions = lists_actions
        self.slate_rewards = kind == "slates"
        self.columns = [name for name in TYPES if name not in SLATE_COLUMNS]
        self.defaults = {"loss": "cost"}
        if not (lists_actions or lists_eligible):
            self.columns.remove("eligible")
        if kind in SLATE_KINDS:
            self.columns += SLATE_COLUMNS
            self.defaults = {**self.defaults, "slate": "slate", "position": "position"}
        if kind == "ca":
            amounts = [float(event.action) for event in self.events() if event.action]
            self.logged_range = (min(amounts), max(amounts)) if amounts else None

    @abstractmethod
    def events(self) -> Iterator[Event]:
        """Yield the file's events in order. A malformed one is yielded with its `fault`, not raised."""

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        """Yield the events, with their slates numbered, in batches that never split a slate."""
        events: list[Event] = []
        values = 0
        slate = -1
        for event in self.events():
            if event.position == 1:
                slate += 1
                if values > BATCH_VALUES:
                    yield _batch(events, columns)
                    events = []
                    values = 0
            event.slate = slate
            events.append(event)
            values += EVENT_OVERHEAD + len(event.eligible) + len(event.features)
        if events:
            yield _batch(events, columns)


def _batch(events: list[Event], columns: Sequence[str]) -> Batch:
    """Turn events into a batch with these columns."""
    cells = {name: pa.array([getattr(event, name) for event in events], TYPES[name]) for name in columns}
    return Batch(
        columns=cells,
        places=np.array([event.line for event in events]),
        faults={row: event.fault for row, event in enumerate(events) if event.fault},
        unlabelled=np.array([event.cost is None and not event.fault for event in events]),
    )
