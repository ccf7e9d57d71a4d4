"""Vowpal Wabbit's decision-service JSON."""

import json
import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

from offpolicy.data.sources.events import (
    Event,
    EventSource,
    Features,
    MalformedError,
    action_id,
    number,
    refuse_kind,
    told_apart,
)
from offpolicy.data.sources.files import File
from offpolicy.data.sources.jsonl import NOT_AN_OBJECT, json_lines

REPEATED = "\0"


def _keeping_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Vowpal Wabbit reads a key as often as it comes, so each repeat gets a mark to tell it apart."""
    node = dict(pairs)
    if len(node) < len(pairs):
        node, seen = {}, Counter[str]()
        for name, value in pairs:
            node[name + (f"{REPEATED}{seen[name]}" if seen[name] else "")] = value
            seen[name] += 1
    return node


def flatten(node: dict[str, Any], space: str = "") -> Features:
    """An object or array is a namespace, text is a category, and keys that start with `_` are notes."""
    features: Features = []
    prefix = f"{space}^" if space else ""
    for marked, value in node.items():
        name = marked.partition(REPEATED)[0]
        if name == "_text" and isinstance(value, str):
            features += [(prefix + word, 1.0) for word in value.split()]
        elif name.startswith("_") or value is None or value is False:
            continue
        elif isinstance(value, dict):
            features += flatten(value, name)
        elif isinstance(value, list):
            for place, member in enumerate(value):
                features += flatten(member if isinstance(member, dict) else {f"[{place}]": member}, name)
        elif isinstance(value, str):
            features.append((f"{prefix}{name}={value}", 1.0))
        elif not (isinstance(value, float) and math.isnan(value)):
            features.append((prefix + name, number(value, name)))
    return [(name.encode(errors="replace").decode(), value) for name, value in features]


def _is_bookkeeping(record: Any) -> bool:
    """A checkpoint, or a reward that came too late to be joined to its event."""
    if isinstance(record, dict):
        return "c" not in record and not any(name.startswith(("_label", "_multi")) for name in record)
    return isinstance(record, list) and all(map(_is_bookkeeping, record))


def parse_event(line: int, text: str) -> Event | None:
    try:
        record = json.loads(text, object_pairs_hook=_keeping_repeats)
    except ValueError:
        raise MalformedError(NOT_AN_OBJECT) from None
    if _is_bookkeeping(record):
        return None
    context = record.get("c") if isinstance(record, dict) else None
    actions = context.get("_multi") if isinstance(context, dict) else None
    if (
        not context
        or not isinstance(actions, list)
        or not all(isinstance(action, dict) for action in actions)
    ):
        raise MalformedError('the event has no list of actions under "c" and "_multi".')
    event = Event(line, flatten(context), told_apart(action_id(flatten(action)) for action in actions))
    if record.get("_label_cost") is None or record.get("_skipLearn") is True:
        return event
    place = record.get("_labelIndex")
    if place is None:
        place = number(record.get("_label_Action"), "_label_Action") - 1
    if place not in range(len(actions)):
        raise MalformedError(f"_labelIndex is {str(place)[:40]}, but the event has {len(actions)} actions.")
    dropped = number(record.get("pdrop", 0), "pdrop")
    if not 0 <= dropped < 1:
        raise MalformedError(f"pdrop is {dropped:g}, which is not in [0, 1).")
    event.action, event.weight = event.eligible[int(place)], 1 / (1 - dropped)
    event.cost = number(record["_label_cost"], "_label_cost")
    event.propensity = number(record.get("_label_probability"), "_label_probability")
    return event


class DecisionJson(EventSource):
    def __init__(self, file: File) -> None:
        super().__init__(file, lists_actions=True)
        self.defaults = {**self.defaults, "weight": "weight"}

    def events(self) -> Iterator[Event]:
        for line, text in json_lines(self.file):
            if '"_slots"' in text:
                refuse_kind(self.file, line, "slates" if '"_slot_id"' in text else "ccb")
            if '"_label_ca"' in text:
                refuse_kind(self.file, line, "ca")
            try:
                if event := parse_event(line, text):
                    yield event
            except MalformedError as error:
                yield Event(line, fault=str(error))
