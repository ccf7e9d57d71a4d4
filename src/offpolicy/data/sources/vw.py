"""Vowpal Wabbit's text formats: `cb`, one line for each event, and `cb_adf`, one for each action."""

import math
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby, islice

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

Lines = list[tuple[int, str]]
OTHER_KINDS = re.compile(r"\s*(ccb|slates|ca)\s+(?:(?:shared|action|slot)\b|[-+.\d|])")
NOT_BARE = re.compile("[:%#]")
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|[-+]?(nan|inf)", re.IGNORECASE)


def parse_features(text: str) -> Features:
    """What follows the first bar. A word that touches its bar names the namespace, and may scale it."""
    features: Features = []
    for part in text.split("|"):
        words, prefix, scale = part.split(), "", 1.0
        if words and not part[0].isspace():
            space, _, factor = words.pop(0).partition(":")
            prefix, scale = f"{space}^" if space else "", number(factor or 1, f"the scale of {space}")
        unnamed = 0
        for word in words:
            name, _, value = word.partition(":")
            if not name:
                name, unnamed = f"[{unnamed}]", unnamed + 1
            try:
                features.append((prefix + name, scale * float(value or 1)))
            except ValueError:  # `city:Paris` is a category
                features.append((f"{prefix}{name}={value}", scale))
    return [(name, value) for name, value in features if not math.isnan(value)]


def _entries(label: str) -> list[list[str]]:
    """Without the tag: a word that starts with an apostrophe, or that touches the bar and is no label."""
    entries = [word.split(":") for word in label.split() if not word.startswith("'")]
    if entries and not label[-1].isspace() and not label.split()[-1].startswith("'"):
        *others, last = entries
        has_cost = len(last) > 1 and all(map(NUMBER.fullmatch, last[1:]))
        is_label = has_cost and (len(last) == 3 or NUMBER.fullmatch(last[0]))
        if not is_label or any(len(entry) == 3 for entry in others):
            return others
    return entries


def _offers(label: str) -> list[str]:
    """Of a `cb` line, which may list its eligible actions beside the played one, as in `1 2:0.5:0.4 3`."""
    entries = [entry for entry in _entries(label) if len(entry) > 1 or entry[0].isdecimal()]
    return [] if len(entries) == 1 and len(entries[0]) > 1 else [entry[0] for entry in entries]


def parse_label(text: str) -> tuple[str, float, float] | None:
    """The played action, its cost and its probability. Entries with no probability were not played."""
    entries = _entries(text)
    if any(len(entry) > 3 for entry in entries):
        raise MalformedError(f'"{text.strip()[:40]}" is not a label. Write it as action:cost:probability.')
    played = [entry for entry in entries if len(entry) == 3]
    if len(played) > 1:
        played = [entry for entry in played if number(entry[2], "the probability") > 0] or played[:1]
    if len(played) > 1:
        raise MalformedError("more than one action has a probability. Only the played one may.")
    if not played:
        if any(len(entry) == 2 for entry in entries):
            raise MalformedError("the label has a cost but no probability. Write action:cost:probability.")
        return None
    action, cost, probability = played[0]
    return action, number(cost, "the cost"), number(probability, "the probability")


def _split(line: str) -> tuple[str, str]:
    label, bar, features = line.partition("|")
    if not bar:
        raise MalformedError('the line has no "|". If this is not a Vowpal Wabbit file, pass --format.')
    return label, features


@lru_cache(maxsize=1 << 16)
def _action(features: str) -> str:
    """Most lines are bare words, whose id needs no parsing."""
    if NOT_BARE.search(features):
        return action_id(parse_features(features))
    ids = []
    for part in features.split("|"):
        words = part.split()
        prefix = words.pop(0) + "^" if words and not part[0].isspace() else ""
        ids += [prefix + word for word in words]
    return " ".join(ids) or "#"


def _is_shared(label: str) -> bool:
    return label.split()[:1] == ["shared"]


def _runs(lines: Iterator[str]) -> Iterator[Lines]:
    """The runs of lines between empty ones."""
    for empty, run in groupby(enumerate(lines, 1), key=lambda pair: pair[1].isspace()):
        if not empty:
            yield list(run)


def _lists_actions(file: File, if_unlabelled: bool | None) -> bool:
    """`cb_adf` has shared lines, or runs of several lines of which not all have a label."""
    runs = [[line.partition("|")[0] for _, line in run] for run in _runs(islice(file.lines(), 5000))]
    if any(_is_shared(label) for run in runs for label in run):
        return True
    labelled = [[any(len(entry) > 1 for entry in _entries(label)) for label in run] for run in runs]
    if if_unlabelled is not None and not any(map(any, labelled)):
        return if_unlabelled
    several = [run for run in labelled if len(run) > 1]
    if len(runs) == 1:
        return bool(several) and sum(several[0]) == 1
    return 2 * sum(sum(run) <= 1 or not all(run) for run in several) > len(several)


class VowpalWabbit(EventSource):
    def __init__(self, file: File, lists_actions: bool | None = None) -> None:
        """`lists_actions` settles the format of a file with no labels."""
        kind = next(
            (found[1] for line in islice(file.lines(), 5000) if (found := OTHER_KINDS.match(line))), "cb"
        )
        lists_actions = _lists_actions(file, lists_actions) if kind == "cb" else kind != "ca"
        lines = file.lines() if kind == "cb" and not lists_actions else ()
        super().__init__(
            file, lists_actions, any(_offers(line.partition("|")[0]) for line in lines if "|" in line), kind
        )

    def events(self) -> Iterator[Event]:
        single = ([pair] for pair in enumerate(self.file.lines(), 1) if not pair[1].isspace())
        for run in _runs(self.file.lines()) if self.describes_actions else single:
            event = Event(run[0][0])
            try:
                events = self._read(event, run)
            except MalformedError as error:
                events = [Event(event.line, fault=str(error))]
            yield from events

    def _read(self, event: Event, run: Lines) -> list[Event]:
        if (other := OTHER_KINDS.match(run[0][1])) and other[1] != self.kind:
            raise MalformedError(f"this is a {other[1]} event, in a file of {self.kind} events.")
        if self.kind in ("ccb", "slates"):
            return _read_slots(event, run, self.kind)
        (_read_amount if self.kind == "ca" else _read_actions if self.describes_actions else _read_line)(
            event, run
        )
        return [event]


def _read_amount(event: Event, run: Lines) -> None:
    label, features = _split(run[0][1])
    event.features = parse_features(features)
    if played := parse_label(label.lstrip().removeprefix("ca")):
        event.action, event.cost, event.propensity = repr(number(played[0], "the amount")), *played[1:]


def _read_slot(line: int, words: list[str], kind: str) -> Slot:
    """`ccb slot 1:0.5:0.8,0:0.2 0,1` has the action, its cost and probability, then the offers. In `slates`
    it has no cost.
    """
    slot = Slot(line, [])
    for word in words:
        parts = word.partition(",")[0].split(":")
        if len(parts) == 1:
            slot.eligible = [whole(place, "an action") for place in word.split(",") if place]
        elif len(parts) == (3 if kind == "ccb" else 2):
            slot.chosen, slot.propensity = whole(parts[0], "the action"), number(parts[-1], "the probability")
            slot.cost = number(parts[1], "the cost")
        else:
            raise MalformedError(f'"{word[:40]}" is not the label of a {kind} slot.')
    return slot


def _read_slots(event: Event, run: Lines, kind: str) -> list[Event]:
    actions, owners, slots, cost = list[str](), list[int](), list[Slot](), None
    for event.line, line in run:
        label, _, features = line.partition("|")
        words = [word for word in label.split() if not word.startswith("'")]
        if len(words) > 2 and features and not label[-1].isspace() and not NUMBER.match(words[-1]):
            words.pop()  # a tag
        role = words[1] if words[:1] == [kind] and len(words) > 1 else None
        if role == "slot":
            slots.append(_read_slot(event.line, words[2:], kind))
        elif slots or role not in ("shared", "action"):
            raise MalformedError(f'expected "{kind} slot", or an empty line between events.')
        elif role == "action":
            actions.append(_action(features))
            owners += [whole("".join(words[2:3]), "the action's slot")] if kind == "slates" else []
        else:
            event.features += parse_features(features)
            cost = number(words[2], "the cost") if kind == "slates" and len(words) > 2 else None
    return positions(
        event.features, told_apart(actions), within_slots(slots, owners, cost) if kind == "slates" else slots
    )


def _read_line(event: Event, run: Lines) -> None:
    label, features = _split(run[0][1])
    event.features, event.eligible = parse_features(features), _offers(label)
    if played := parse_label(label):
        event.action, event.cost, event.propensity = played


def _read_actions(event: Event, run: Lines) -> None:
    """`event.line` follows the reading, and ends on the label: that is where a bad value is."""
    actions: list[str] = []
    chosen, labelled_at = None, event.line
    for event.line, line in run:
        label, features = _split(line)
        if label and _is_shared(label):
            if actions:
                raise MalformedError("a shared line follows an action. Put an empty line between events.")
            event.features += parse_features(features)
            continue
        if label and (played := parse_label(label)):
            if chosen is not None:
                raise MalformedError(
                    "the event has a second label.\nLabel only the action that was taken. If these are two "
                    "events, put an empty line between them."
                )
            chosen, labelled_at, (_, event.cost, event.propensity) = len(actions), event.line, played
        actions.append(_action(features))
    event.line, event.eligible = labelled_at, told_apart(actions)
    event.action = None if chosen is None else event.eligible[chosen]
