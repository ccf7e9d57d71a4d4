"""Read Vowpal Wabbit's decision-service JSON, which has one event on each line.

A record holds its context under "c", with the actions in "_multi" and any slots in "_slots". Its label is in
keys that start with "_label", or in "_outcomes" for slots.
"""

import json
import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

from offpolicy.data.sources.events import (
    SLATE_KINDS,
    Event,
    EventSource,
    Features,
    MalformedError,
    Slot,
    action_id,
    as_ccb_slots,
    finite_number,
    slate_events,
    whole_number,
    with_repeats_numbered,
)
from offpolicy.data.sources.files import File
from offpolicy.data.sources.jsonl import NOT_AN_OBJECT, nested_too_deep, too_deep

JsonObject = dict[str, Any]

REPEAT_MARK = "\0"
"""The character between a repeated key and the count that makes it unique."""


def _keeping_repeats(pairs: list[tuple[str, Any]]) -> JsonObject:
    """Build a JSON object whose repeated keys are made unique, since Vowpal Wabbit reads them all."""
    node = dict(pairs)
    if len(node) == len(pairs):
        return node
    node = {}
    seen: Counter[str] = Counter()
    for name, value in pairs:
        unique_name = f"{name}{REPEAT_MARK}{seen[name]}" if seen[name] else name
        node[unique_name] = value
        seen[name] += 1
    return node


def flatten(node: JsonObject, namespace: str = "") -> Features:
    """Turn a JSON object into features, as Vowpal Wabbit does.

    A nested object or array is a namespace, and text is a category. Keys that start with `_` are not
    features, except that each word of `_text` is one.
    """
    features: Features = []
    prefix = f"{namespace}^" if namespace else ""
    for unique_name, value in node.items():
        name = unique_name.partition(REPEAT_MARK)[0]
        if name == "_text" and isinstance(value, str):
            features += [(prefix + word, 1.0) for word in value.split()]
        elif name.startswith("_") or value is None or value is False:
            continue
        elif isinstance(value, dict):
            features += flatten(value, name)
        elif isinstance(value, list):
            for index, member in enumerate(value):
                features += flatten(member if isinstance(member, dict) else {f"[{index}]": member}, name)
        elif isinstance(value, str):
            features.append((f"{prefix}{name}={value}", 1.0))
        elif not (isinstance(value, float) and math.isnan(value)):
            features.append((prefix + name, finite_number(value, name)))
    # JSON can spell half of a surrogate pair, which Arrow would refuse.
    return [(name.encode(errors="replace").decode(), value) for name, value in features]


def _is_bookkeeping(record: Any) -> bool:
    """Say whether a line is a checkpoint, or a reward that came too late to be joined to its event."""
    if isinstance(record, dict):
        return "c" not in record and not any(name.startswith(("_label", "_multi")) for name in record)
    return isinstance(record, list) and all(map(_is_bookkeeping, record))


def _objects(node: JsonObject, name: str) -> list[JsonObject]:
    """Return the list of objects under a key, which must have one."""
    members = node.get(name)
    if not isinstance(members, list) or not all(isinstance(member, dict) for member in members):
        raise MalformedError(f'the event has no list of objects under "{name}".')
    return members


def _action_ids(actions: list[JsonObject]) -> list[str]:
    """Return a distinct id for each action of an event."""
    return with_repeats_numbered(action_id(flatten(action)) for action in actions)


def _weight(record: JsonObject) -> float:
    """Return an event's sampling weight, from the probability `pdrop` with which such events were dropped."""
    dropped = finite_number(record.get("pdrop", 0), "pdrop")
    if not 0 <= dropped < 1:
        raise MalformedError(f"pdrop is {dropped:g}, which is not in [0, 1).")
    return 1 / (1 - dropped)


def _cost(node: JsonObject) -> float | None:
    """Return the cost of a record or of a slot's outcome, or None if it has none."""
    cost = node.get("_label_cost")
    return None if cost is None else finite_number(cost, "_label_cost")


def _is_skipped(record: JsonObject) -> bool:
    """Say whether the service marked an event as not to be learned from, so that its label is ignored."""
    return record.get("_skipLearn") is True


def _read_choice(line: int, record: JsonObject, context: JsonObject) -> Event:
    """Read a `cb` event, which takes one of its listed actions."""
    actions = _objects(context, "_multi")
    event = Event(line, features=flatten(context), eligible=_action_ids(actions))
    if record.get("_label_cost") is None or _is_skipped(record):
        return event
    index = record.get("_labelIndex")
    if index is None:
        index = finite_number(record.get("_label_Action"), "_label_Action") - 1
    if index not in range(len(actions)):
        raise MalformedError(f"_labelIndex is {str(index)[:40]}, but the event has {len(actions)} actions.")
    event.action = event.eligible[int(index)]
    event.weight = _weight(record)
    event.cost = _cost(record)
    event.propensity = finite_number(record.get("_label_probability"), "_label_probability")
    return event


def _read_amount(line: int, record: JsonObject, context: JsonObject) -> Event:
    """Read a `ca` event, whose action is an amount and whose propensity is a density."""
    event = Event(line, features=flatten(context), weight=_weight(record))
    label = record.get("_label_ca")
    if isinstance(label, dict) and label.get("cost") is not None and not _is_skipped(record):
        event.action = repr(finite_number(label.get("action"), "action"))
        event.cost = finite_number(label.get("cost"), "cost")
        event.propensity = finite_number(label.get("pdf_value"), "pdf_value")
    return event


def _first_if_list(value: Any) -> Any:
    """Return a list's first member, or None if it is empty. Return any other value as it is."""
    return next(iter(value), None) if isinstance(value, list) else value


def _read_slot(line: int, description: JsonObject, outcome: JsonObject | None) -> Slot:
    """Read one slot. Its outcome names the chosen action and its probability, alone or first in a list."""
    included = description.get("_inc")
    eligible = [whole_number(index, "_inc") for index in included] if isinstance(included, list) else []
    slot = Slot(line, eligible)
    if outcome is not None:
        slot.chosen = whole_number(_first_if_list(outcome.get("_a")), "_a")
        slot.propensity = finite_number(_first_if_list(outcome.get("_p")), "_p")
        slot.cost = _cost(outcome)
    return slot


def _read_slate(line: int, record: JsonObject, context: JsonObject, kind: str) -> list[Event]:
    """Read a `ccb` or `slates` event, as one event for each position."""
    actions = _objects(context, "_multi")
    has_outcomes = "_outcomes" in record and not _is_skipped(record)
    outcomes = _objects(record, "_outcomes") if has_outcomes else []
    slots = []
    for index, description in enumerate(_objects(context, "_slots")):
        outcome = outcomes[index] if index < len(outcomes) else None
        slots.append(_read_slot(line, description, outcome))
    if kind == "slates":
        cost = _cost(record)
        slot_of_action = [whole_number(action.get("_slot_id"), "_slot_id") for action in actions]
        slots = as_ccb_slots(slots, slot_of_action, cost)
    return slate_events(flatten(context), _action_ids(actions), slots, _weight(record))


def parse_events(line: int, text: str, kind: str) -> list[Event]:
    """Parse one line of a file of this kind: into one event, one for each slot, or none for bookkeeping."""
    try:
        record = json.loads(text, object_pairs_hook=_keeping_repeats)
    except ValueError:
        raise MalformedError(NOT_AN_OBJECT) from None
    if _is_bookkeeping(record):
        return []
    context = record.get("c", record) if isinstance(record, dict) else None
    if not isinstance(context, dict):
        raise MalformedError('the event has no context under "c".')
    line_kind = _kind_of(text)
    if line_kind not in (kind, None):
        raise MalformedError(f"this is a {line_kind} event, in a file of {kind} events.")
    if kind in SLATE_KINDS:
        return _read_slate(line, record, context, kind)
    if kind == "ca":
        return [_read_amount(line, record, context)]
    return [_read_choice(line, record, context)]


def _kind_of(text: str) -> str | None:
    """Tell the kind of a line's event from the keys that it mentions, or return None if they do not say."""
    if '"_slots"' in text:
        return "slates" if '"_slot_id"' in text else "ccb"
    if '"_label_ca"' in text:
        return "ca"
    return "cb" if '"_multi"' in text else None


def json_lines(file: File) -> Iterator[tuple[int, str]]:
    """Yield the lines that are not empty, each after its number. Refuse one that is nested too deep."""
    for line, text in enumerate(file.lines(), 1):
        if too_deep(text):
            raise nested_too_deep(f"{file.name}, line {line}")
        if not text.isspace():
            yield line, text


class DecisionJson(EventSource):
    """A file of decision-service JSON. The first line that shows a kind of event settles the file's."""

    def __init__(self, file: File) -> None:
        kinds = (_kind_of(text) for _, text in json_lines(file))
        kind = next(filter(None, kinds), "ca")  # only an amount's context needs no "_multi"
        super().__init__(file, kind, lists_actions=kind != "ca")
        self.defaults = {**self.defaults, "weight": "weight"}

    def events(self) -> Iterator[Event]:
        """Yield the events of each line, or one event with the fault if the line is malformed."""
        for line, text in json_lines(self.file):
            try:
                yield from parse_events(line, text, self.kind)
            except MalformedError as error:
                yield Event(line, fault=str(error))
