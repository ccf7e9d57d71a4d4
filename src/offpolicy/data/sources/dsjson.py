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
    Slot,
    action_id,
    number,
    positions,
    told_apart,
    whole,
    within_slots,
)
from offpolicy.data.sources.files import File
from offpolicy.data.sources.jsonl import NOT_AN_OBJECT, nested_too_deep, too_deep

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


def _objects(node: Any, name: str) -> list[dict[str, Any]]:
    found = node.get(name) if isinstance(node, dict) else None
    if not isinstance(found, list) or not all(isinstance(one, dict) for one in found):
        raise MalformedError(f'the event has no list of objects under "{name}".')
    return found


def _weight(record: dict[str, Any]) -> float:
    dropped = number(record.get("pdrop", 0), "pdrop")
    if not 0 <= dropped < 1:
        raise MalformedError(f"pdrop is {dropped:g}, which is not in [0, 1).")
    return 1 / (1 - dropped)


def _of_choice(line: int, record: dict[str, Any], context: dict[str, Any]) -> Event:
    actions = _objects(context, "_multi")
    event = Event(line, flatten(context), told_apart(action_id(flatten(action)) for action in actions))
    if record.get("_label_cost") is None or record.get("_skipLearn") is True:
        return event
    place = record.get("_labelIndex")
    if place is None:
        place = number(record.get("_label_Action"), "_label_Action") - 1
    if place not in range(len(actions)):
        raise MalformedError(f"_labelIndex is {str(place)[:40]}, but the event has {len(actions)} actions.")
    event.action, event.weight = event.eligible[int(place)], _weight(record)
    event.cost = number(record["_label_cost"], "_label_cost")
    event.propensity = number(record.get("_label_probability"), "_label_probability")
    return event


def _of_amount(line: int, record: dict[str, Any], context: dict[str, Any]) -> Event:
    event, label = Event(line, flatten(context), weight=_weight(record)), record.get("_label_ca")
    if isinstance(label, dict) and label.get("cost") is not None and record.get("_skipLearn") is not True:
        amount, event.cost, event.propensity = (
            number(label.get(name), name) for name in ("action", "cost", "pdf_value")
        )
        event.action = repr(amount)
    return event


def _of_slots(line: int, record: dict[str, Any], context: dict[str, Any], kind: str) -> list[Event]:
    """An outcome names the chosen action and its probability, alone or first in a list."""
    actions, slots = _objects(context, "_multi"), []
    outcomes = (
        _objects(record, "_outcomes")
        if "_outcomes" in record and record.get("_skipLearn") is not True
        else []
    )
    for place_of_slot, described in enumerate(_objects(context, "_slots")):
        included = described.get("_inc")
        slot = Slot(line, [whole(place, "_inc") for place in included] if isinstance(included, list) else [])
        for outcome in outcomes[place_of_slot : place_of_slot + 1]:
            chosen, chance = (
                next(iter(one), None) if isinstance(one := outcome.get(name), list) else one
                for name in ("_a", "_p")
            )
            slot.chosen, slot.propensity = whole(chosen, "_a"), number(chance, "_p")
            slot.cost = (
                None if outcome.get("_label_cost") is None else number(outcome["_label_cost"], "_label_cost")
            )
        slots.append(slot)
    if kind == "slates":
        cost = None if record.get("_label_cost") is None else number(record["_label_cost"], "_label_cost")
        slots = within_slots(slots, [whole(action.get("_slot_id"), "_slot_id") for action in actions], cost)
    return positions(
        flatten(context), told_apart(action_id(flatten(action)) for action in actions), slots, _weight(record)
    )


def parse_events(line: int, text: str, kind: str) -> list[Event]:
    try:
        record = json.loads(text, object_pairs_hook=_keeping_repeats)
    except ValueError:
        raise MalformedError(NOT_AN_OBJECT) from None
    if _is_bookkeeping(record):
        return []
    if not isinstance(record, dict) or not isinstance(context := record.get("c", record), dict):
        raise MalformedError('the event has no context under "c".')
    if (own := _kind_of(text)) not in (kind, None):
        raise MalformedError(f"this is a {own} event, in a file of {kind} events.")
    if kind in ("ccb", "slates"):
        return _of_slots(line, record, context, kind)
    return [(_of_amount if kind == "ca" else _of_choice)(line, record, context)]


def _kind_of(text: str) -> str | None:
    if '"_slots"' in text:
        return "slates" if '"_slot_id"' in text else "ccb"
    return "ca" if '"_label_ca"' in text else "cb" if '"_multi"' in text else None


def json_lines(file: File) -> Iterator[tuple[int, str]]:
    """Yield the lines that are not empty, each with its number."""
    for line, text in enumerate(file.lines(), 1):
        if too_deep(text):
            raise nested_too_deep(f"{file.name}, line {line}")
        if not text.isspace():
            yield line, text


class DecisionJson(EventSource):
    def __init__(self, file: File) -> None:
        kind = next(filter(None, (_kind_of(text) for _, text in json_lines(file))), "ca")
        super().__init__(file, lists_actions=kind != "ca", kind=kind)
        self.defaults = {**self.defaults, "weight": "weight"}

    def events(self) -> Iterator[Event]:
        for line, text in json_lines(self.file):
            try:
                yield from parse_events(line, text, self.kind)
            except MalformedError as error:
                yield Event(line, fault=str(error))
