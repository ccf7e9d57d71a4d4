"""Read Vowpal Wabbit's text formats.

A line is a label, a bar, and features. In `cb` and `ca`, each line is an event. In `cb_adf`, `ccb` and
`slates`, an event is a run of lines that ends at an empty one: shared features, actions, and then any slots.
"""

import math
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain, groupby, islice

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

Lines = list[tuple[int, str]]
"""The lines of one event, each after its number."""

HEAD_LINES = 5000
"""The number of first lines from which a file's format is guessed."""
OTHER_KINDS = re.compile(r"\s*(ccb|slates|ca)\s+(?:(?:shared|action|slot)\b|[-+.\d|])")
"""The start of a line that names its kind of event. Lines of `cb` and `cb_adf` name none."""
NOT_BARE = re.compile("[:%#]")
"""A character that gives a feature a value, or that an action's id must escape."""
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|[-+]?(nan|inf)", re.IGNORECASE)
"""A number, as a label may spell it."""


def parse_features(text: str) -> Features:
    """Parse what follows a line's first bar. A word touching a bar names a namespace, and may scale it."""
    features: Features = []
    for part in text.split("|"):
        words = part.split()
        prefix = ""
        scale = 1.0
        if words and not part[0].isspace():
            namespace, _, factor = words.pop(0).partition(":")
            prefix = f"{namespace}^" if namespace else ""
            scale = finite_number(factor or 1, f"the scale of {namespace}")
        unnamed = 0
        for word in words:
            name, _, value = word.partition(":")
            if not name:
                name = f"[{unnamed}]"
                unnamed += 1
            try:
                features.append((prefix + name, scale * float(value or 1)))
            except ValueError:  # `city:Paris` is a category
                features.append((f"{prefix}{name}={value}", scale))
    return [(name, value) for name, value in features if not math.isnan(value)]


def _label_entries(label: str) -> list[list[str]]:
    """Split a label into its entries, and each of those into `action`, `cost` and `probability` as given.

    The tag is left out. It is a word that starts with an apostrophe, or that touches the bar and is no label.
    """
    entries = [word.split(":") for word in label.split() if not word.startswith("'")]
    if entries and not label[-1].isspace() and not label.split()[-1].startswith("'"):
        *others, last = entries
        has_cost = len(last) > 1 and all(map(NUMBER.fullmatch, last[1:]))
        is_label = has_cost and (len(last) == 3 or NUMBER.fullmatch(last[0]))
        if not is_label or any(len(entry) == 3 for entry in others):
            return others
    return entries


def _eligible_actions(label: str) -> list[str]:
    """Return the eligible actions that a `cb` label lists, as `1 2:0.5:0.4 3` does, or none."""
    entries = [entry for entry in _label_entries(label) if len(entry) > 1 or entry[0].isdecimal()]
    is_only_the_played = len(entries) == 1 and len(entries[0]) > 1
    return [] if is_only_the_played else [entry[0] for entry in entries]


def parse_label(text: str) -> tuple[str, float, float] | None:
    """Return the played action, its cost and its probability, or None if the line has no label.

    Entries without a probability were not played.
    """
    entries = _label_entries(text)
    if any(len(entry) > 3 for entry in entries):
        raise MalformedError(f'"{text.strip()[:40]}" is not a label. Write it as action:cost:probability.')
    played = [entry for entry in entries if len(entry) == 3]
    if len(played) > 1:
        played = [entry for entry in played if finite_number(entry[2], "the probability") > 0] or played[:1]
    if len(played) > 1:
        raise MalformedError("more than one action has a probability. Only the played one may.")
    if not played:
        if any(len(entry) == 2 for entry in entries):
            raise MalformedError("the label has a cost but no probability. Write action:cost:probability.")
        return None
    action, cost, probability = played[0]
    return action, finite_number(cost, "the cost"), finite_number(probability, "the probability")


def _label_and_features(line: str) -> tuple[str, str]:
    """Split a line at its first bar, which it must have."""
    label, bar, features = line.partition("|")
    if not bar:
        raise MalformedError('the line has no "|". If this is not a Vowpal Wabbit file, pass --format.')
    return label, features


def _label_of(line: str) -> str:
    """Return what comes before a line's first bar, or the whole line if it has none."""
    return line.partition("|")[0]


@lru_cache(maxsize=1 << 16)
def _id_of_action(features: str) -> str:
    """Return the `action_id` for the text of an action's features. Bare words take a faster path."""
    if NOT_BARE.search(features):
        return action_id(parse_features(features))
    names = []
    for part in features.split("|"):
        words = part.split()
        prefix = words.pop(0) + "^" if words and not part[0].isspace() else ""
        names += [prefix + word for word in words]
    return " ".join(names) or "#"


def _is_shared(label: str) -> bool:
    """Say whether a `cb_adf` line holds the features that the event's actions share."""
    return label.split()[:1] == ["shared"]


def _has_cost(label: str) -> bool:
    """Say whether some entry of a label has a cost."""
    return any(len(entry) > 1 for entry in _label_entries(label))


def _runs(lines: Iterable[str]) -> Iterator[Lines]:
    """Yield the runs of lines between empty ones."""
    for is_empty, run in groupby(enumerate(lines, 1), key=lambda pair: pair[1].isspace()):
        if not is_empty:
            yield list(run)


def _single_lines(lines: Iterable[str]) -> Iterator[Lines]:
    """Yield each line that is not empty as a run of its own."""
    for number, line in enumerate(lines, 1):
        if not line.isspace():
            yield [(number, line)]


def _kind_of(file: File) -> str:
    """Return the kind of event that a file's first lines name, or "cb" if they name none."""
    for line in islice(file.lines(), HEAD_LINES):
        if named := OTHER_KINDS.match(line):
            return named[1]
    return "cb"


def _is_adf(file: File, if_unlabelled: bool | None) -> bool:
    """Guess whether a file is `cb_adf`, with a line for each action, and not `cb`.

    It is if it has shared lines, or mostly runs of several lines of which not all have a label. For a file
    with no labels at all, `if_unlabelled` decides, unless it is None.
    """
    runs = [[_label_of(line) for _, line in run] for run in _runs(islice(file.lines(), HEAD_LINES))]
    if any(map(_is_shared, chain.from_iterable(runs))):
        return True
    has_label = [list(map(_has_cost, run)) for run in runs]
    if if_unlabelled is not None and not any(map(any, has_label)):
        return if_unlabelled
    long_runs = [run for run in has_label if len(run) > 1]
    if len(runs) == 1:
        return bool(long_runs) and sum(long_runs[0]) == 1
    partly_labelled = sum(not all(run) for run in long_runs)
    return 2 * partly_labelled > len(long_runs)


def _lists_eligible(file: File) -> bool:
    """Say whether any line of a `cb` file lists its eligible actions."""
    return any(_eligible_actions(_label_of(line)) for line in file.lines() if "|" in line)


class VowpalWabbit(EventSource):
    """A file in one of Vowpal Wabbit's text formats, which is guessed from its first lines.

    Args:
        file: The file.
        lists_actions: Whether its lines are actions, as in `cb_adf`, if it has no labels to tell by.
    """

    def __init__(self, file: File, lists_actions: bool | None = None) -> None:
        kind = _kind_of(file)
        lists_actions = _is_adf(file, lists_actions) if kind == "cb" else kind in SLATE_KINDS
        lists_eligible = kind == "cb" and not lists_actions and _lists_eligible(file)
        super().__init__(file, kind, lists_actions=lists_actions, lists_eligible=lists_eligible)

    def events(self) -> Iterator[Event]:
        """Yield the events of each run of lines, or one event with the fault if the run is malformed."""
        split = _runs if self.describes_actions else _single_lines
        for run in split(self.file.lines()):
            event = Event(line=run[0][0])
            try:
                events = self._read(event, run)
            except MalformedError as error:
                events = [Event(event.line, fault=str(error))]
            yield from events

    def _read(self, event: Event, run: Lines) -> list[Event]:
        """Fill in `event` from its lines, and return it, or one event for each position of a slate.

        While lines are read, `event.line` follows them, so that after an error it names the bad line.
        """
        first_line = run[0][1]
        named = OTHER_KINDS.match(first_line)
        if named and named[1] != self.kind:
            raise MalformedError(f"this is a {named[1]} event, in a file of {self.kind} events.")
        if self.kind in SLATE_KINDS:
            return _read_slate(event, run, self.kind)
        if self.kind == "ca":
            _read_amount(event, first_line)
        elif self.describes_actions:
            _read_adf(event, run)
        else:
            _read_cb(event, first_line)
        return [event]


def _read_cb(event: Event, line: str) -> None:
    """Fill in an event from a line such as `2:0.5:0.4 | features`."""
    label, features = _label_and_features(line)
    event.features = parse_features(features)
    event.eligible = _eligible_actions(label)
    if played := parse_label(label):
        event.action, event.cost, event.propensity = played


def _read_amount(event: Event, line: str) -> None:
    """Fill in an event from a line such as `ca amount:cost:density | features`."""
    label, features = _label_and_features(line)
    event.features = parse_features(features)
    if played := parse_label(label.lstrip().removeprefix("ca")):
        amount, event.cost, event.propensity = played
        event.action = repr(finite_number(amount, "the amount"))


def _read_adf(event: Event, run: Lines) -> None:
    """Fill in an event from `cb_adf` lines. `event.line` ends on the label, where a bad value would be."""
    actions: list[str] = []
    chosen = None
    label_line = event.line
    for number, line in run:
        event.line = number
        label, features = _label_and_features(line)
        if label and _is_shared(label):
            if actions:
                raise MalformedError("a shared line follows an action. Put an empty line between events.")
            event.features += parse_features(features)
            continue
        played = parse_label(label) if label else None
        if played:
            if chosen is not None:
                raise MalformedError(
                    "the event has a second label.\nLabel only the action that was taken. If these are two "
                    "events, put an empty line between them."
                )
            chosen = len(actions)
            label_line = number
            _, event.cost, event.propensity = played
        actions.append(_id_of_action(features))
    event.line = label_line
    event.eligible = with_repeats_numbered(actions)
    event.action = None if chosen is None else event.eligible[chosen]


def _read_slate(event: Event, run: Lines, kind: str) -> list[Event]:
    """Read `ccb` or `slates` lines as one event for each position. `event` collects the shared features."""
    actions: list[str] = []
    slot_of_action: list[int] = []
    slots: list[Slot] = []
    slate_cost = None
    for number, line in run:
        event.line = number
        label, _, features = line.partition("|")
        role, words = _role_and_words(label, kind, has_features=bool(features))
        if role == "slot":
            slots.append(_read_slot(number, words, kind))
        elif slots or role not in ("shared", "action"):
            raise MalformedError(f'expected "{kind} slot", or an empty line between events.')
        elif role == "action":
            actions.append(_id_of_action(features))
            if kind == "slates":
                slot_of_action.append(whole_number(words[0] if words else "", "the action's slot"))
        else:
            event.features += parse_features(features)
            slate_cost = finite_number(words[0], "the cost") if kind == "slates" and words else None
    if kind == "slates":
        slots = as_ccb_slots(slots, slot_of_action, slate_cost)
    return slate_events(event.features, with_repeats_numbered(actions), slots)


def _role_and_words(label: str, kind: str, has_features: bool) -> tuple[str | None, list[str]]:
    """Split a label such as `ccb slot 1:0.5:0.8` into its role and the words after it, without any tag.

    The role is None if the label does not start with the file's kind and another word.
    """
    words = [word for word in label.split() if not word.startswith("'")]
    ends_in_tag = len(words) > 2 and has_features and not label[-1].isspace() and not NUMBER.match(words[-1])
    if ends_in_tag:
        words.pop()
    if len(words) < 2 or words[0] != kind:
        return None, []
    return words[1], words[2:]


def _read_slot(line: int, words: list[str], kind: str) -> Slot:
    """Read the words of a slot's label.

    `ccb slot 1:0.5:0.8,0:0.2 0,1` has the chosen action with its cost and probability, other actions'
    probabilities, which are ignored, and then the eligible actions. In `slates` a label has no cost.
    """
    slot = Slot(line, eligible=[])
    label_length = 3 if kind == "ccb" else 2
    for word in words:
        parts = word.partition(",")[0].split(":")
        if len(parts) == 1:
            slot.eligible = [whole_number(index, "an action") for index in word.split(",") if index]
        elif len(parts) == label_length:
            slot.chosen = whole_number(parts[0], "the action")
            slot.propensity = finite_number(parts[-1], "the probability")
            if kind == "ccb":
                slot.cost = finite_number(parts[1], "the cost")
        else:
            raise MalformedError(f'"{word[:40]}" is not the label of a {kind} slot.')
    return slot
