"""Columns that describe the experiment under the names that people give them.

A time, a user or a model version takes its role when both its name and its cells say so. A column that may
be a sampling weight or a slate's position would change the meaning of every row, so it is asked about.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offpolicy.data import limits
from offpolicy.data.arrays import Column, Floats, Ints
from offpolicy.data.cells import parse, times
from offpolicy.data.notices import listed
from offpolicy.data.privacy import are_contacts
from offpolicy.data.sources.base import Source
from offpolicy.errors import InputError, require
from offpolicy.logs.columns.roles import Roles


def _word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


TIME_WORDS = _word_set("time timestamp ts datetime date day dt ds at on when epoch hour")
DECISION_WORDS = _word_set(
    "event decision decided sent send shown served logged log impression request created occurred exposure "
    "exposed assigned assignment delivered mail email mailing played play visit session view viewed offer "
    "utc gmt local server client ms millis micros unix iso stamp of"
)
"""A time's name has a time word, and otherwise only these. So `signup_date` and `opened_at` are no time."""
PEOPLE = (
    *("user", "customer", "visitor", "member", "subscriber", "recipient", "listener", "patient", "player"),
    *(
        "person",
        "shopper",
        "cust",
        "client",
        "account",
        "contact",
        "cookie",
        "anonymous",
        "device",
        "session",
    ),
)
"""The first that a log has is its user. Later ones tend to lie within earlier ones."""
ID_WORDS = _word_set("id uuid guid key hash hashed pseudo no number ref name")
CONTACT_WORDS = _word_set("email mail phone mobile tel telephone")
VERSIONED = _word_set("model policy ranker recommender algorithm algo logger logging bandit")
VERSION_WORDS = _word_set("version ver release revision")
ARM_WORDS = _word_set("arm variant variation bucket ab experiment test group id name")
ARM_VALUE = re.compile(
    r"(?i)v?\d+(\.\d+)?|[a-d]|.*(\bv\d|_v\d|old|new|control|treat|baseline|champion|challenger|holdout|random).*"
)
"""Under a looser name, such as `model` or `variant`, most values must look like versions."""
WEIGHT_NAME = re.compile(
    r"((sample|sampling|row|case|record|downsampling|event) )?(weights?|wt)|sampl\w+ rate"
)
POSITION_NAME = re.compile(
    r"((item|slot|display|list|slate|carousel) )?(position|pos|slot|rank)( (id|index))?"
)
PEEKED_ROWS, LEAST_USERS = 5_000, 20


def words_of(name: str) -> list[str]:
    """Split a column's name into lower-case words, at marks and at the humps of camelCase."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    spaced = re.sub(rf"\b({'|'.join(PEOPLE)}|u)id\b", r"\1 id", spaced)
    return re.findall(r"[^\W_]+", spaced)


def names_a_time(name: str) -> bool:
    words = set(words_of(name))
    return bool(words & TIME_WORDS) and words <= TIME_WORDS | DECISION_WORDS


def _person_rank(name: str) -> int | None:
    """Return the place in `PEOPLE` of whom the column names, or None if it names nobody."""
    words = words_of(name)
    if words == ["group"]:  # only a journal leaves this name to be judged by its cells
        return -1
    nouns = ["user" if word == "u" else word for word in words if word not in ID_WORDS]
    if len(nouns) != 1 or nouns[0] not in PEOPLE:
        return None
    is_bare_device = words == ["device"]  # a kind of device, more often than one device
    return None if is_bare_device else PEOPLE.index(nouns[0])


def _names_a_contact(name: str) -> bool:
    words = set(words_of(name))
    return bool(words & CONTACT_WORDS) and words <= {*CONTACT_WORDS, *PEOPLE, "e", "address", "number", "no"}


def _surely_names_a_version(name: str) -> bool:
    words = set(words_of(name.replace("version", " version")))
    return bool(words & VERSIONED and words & VERSION_WORDS) and words <= VERSIONED | VERSION_WORDS | {"id"}


def _may_name_a_version(name: str) -> bool:
    words = set(words_of(name))
    is_vague = words <= {"id", "name", "group", "test", "experiment"} and not {"group"} < words - {
        "id",
        "name",
    }
    return words <= VERSIONED | VERSION_WORDS | ARM_WORDS and not is_vague


@dataclass(frozen=True)
class FirstRows:
    """The first few thousand cells of some columns."""

    source: Source
    columns: dict[str, Column]

    @staticmethod
    def of(source: Source, names: Sequence[str]) -> "FirstRows":
        """Read whole batches until there are enough rows."""
        batches = []
        for batch in source.batches(source.present(names)):
            batches.append(batch)
            if sum(map(len, batches)) >= PEEKED_ROWS:
                break
        columns = {}
        for name in source.present(names) if batches else ():
            parts = [batch.columns[name] for batch in batches]
            is_one_type = len({part.type for part in parts}) == 1
            columns[name] = pa.concat_arrays(parts) if is_one_type else parts[0]
        return FirstRows(source, {name: cells for name, cells in columns.items() if _is_flat(cells)})

    def numbers(self, name: str) -> Floats:
        """Return the filled cells as numbers, or none at all if any is a word."""
        if name not in self.columns or times.is_date(self.columns[name].type):
            return np.zeros(0)
        values, words = parse.numbers(self.columns[name], self.source.decimal_mark)
        return values[np.isfinite(values)] if words is None else np.zeros(0)

    def holds_times(self, name: str) -> bool:
        """Say whether the cells are dates, or numbers that can only be dates."""
        if name not in self.columns:
            return False
        if times.is_date(self.columns[name].type) or times.is_written_out(self.columns[name][:PEEKED_ROWS]):
            return True
        values = self.numbers(name)
        return bool(len(values) and times.are_recent(values).mean() > 0.9)

    def holds_people(self, name: str) -> bool:
        """Say whether the cells are many different ids, and not a few kinds or a measurement."""
        if name not in self.columns or (self.numbers(name) % 1 > 0).any():
            return False
        return len(parse.ids(self.columns[name]).used()) >= LEAST_USERS

    def holds_contacts(self, name: str) -> bool:
        """Say whether the cells are many different e-mail addresses or telephone numbers."""
        if not self.holds_people(name):
            return False
        values = parse.ids(self.columns[name]).used().names
        is_bare_number = np.asarray(pc.match_substring_regex(values, r"^\d{7,15}$"))
        return bool((are_contacts(values) | is_bare_number).mean() > 0.9)

    def holds_versions(self, name: str, action: str) -> bool:
        """Say whether the cells look like versions, and are neither the action nor a trait of it."""
        if name not in self.columns or action not in self.columns:
            return False
        values, actions = parse.ids(self.columns[name]), parse.ids(self.columns[action])
        names = values.used()
        if not 0 < len(names) <= limits.LOGGERS or (actions.vocabulary.find(names.names) >= 0).all():
            return False
        looks_alike = np.mean([bool(ARM_VALUE.fullmatch(value)) for value in names.tolist()]) >= 0.5
        return bool(looks_alike) and (len(names) == 1 or not _either_settles(values.codes, actions.codes))

    def holds_weights(self, name: str) -> bool:
        """Say whether the cells are positive numbers that are not all 1."""
        values = self.numbers(name)
        return bool(len(values) and values.min() > 0 and (values != 1).any())

    def holds_positions(self, name: str) -> bool:
        """Say whether the cells are a few whole numbers that begin at the top."""
        values = np.unique(self.numbers(name))
        return bool(1 < len(values) <= limits.POSITIONS and values[0] in (0, 1) and not (values % 1).any())


def _is_flat(cells: Column) -> bool:
    kind = cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type
    return parse.is_text(kind) or parse.is_number(kind) or times.is_date(kind)


def _either_settles(first: Ints, second: Ints) -> bool:
    """Say whether one column of codes follows from the other."""
    size = min(len(first), len(second))
    pairs = len(np.unique(np.column_stack([first[:size], second[:size]]), axis=0))
    return pairs == max(len(np.unique(first[:size])), len(np.unique(second[:size])))


def with_usual_roles(roles: Roles, source: Source) -> Roles:
    """Give the open roles to the columns that plainly have them, and ask about doubtful columns."""
    free, listed_features = roles.unclaimed, roles.features if roles.lists_features else ()
    unlisted = [name for name in free if name not in listed_features]
    candidates = {
        "time": [name for name in free if names_a_time(name)],
        "group": [name for name in free if _person_rank(name) is not None or _names_a_contact(name)],
        "logger": [name for name in unlisted if _surely_names_a_version(name) or _may_name_a_version(name)],
        "weight": [name for name in unlisted if WEIGHT_NAME.fullmatch(" ".join(words_of(name)))],
        "position": [name for name in unlisted if POSITION_NAME.fullmatch(" ".join(words_of(name)))],
    }
    candidates = {role: names if role in roles.open else [] for role, names in candidates.items()}
    names = [name for found in candidates.values() for name in found]
    if not names:
        return roles
    action = roles.columns["action"]
    first = FirstRows.of(source, [*names, action])
    if not source.is_final:  # a journal has its own weights and positions, so such keys are features
        _ask_about(first, candidates["weight"], candidates["position"])
    ids = [name for name in candidates["group"] if _person_rank(name) is not None]
    people = sorted(filter(first.holds_people, ids), key=lambda name: _person_rank(name) or 0)
    people += filter(first.holds_contacts, candidates["group"])
    versions = [name for name in candidates["logger"] if _surely_names_a_version(name)]
    versions += [name for name in candidates["logger"] if first.holds_versions(name, action)]
    found = {"time": _only_time(first, candidates["time"]), "group": people, "logger": versions}
    assumed = {role: names[0] for role, names in found.items() if names}
    taken = tuple(name for name in roles.features if name in assumed.values() and name not in listed_features)
    return replace(
        roles,
        columns=roles.columns | assumed,
        features=tuple(name for name in roles.features if name not in taken),
        taken_from_features=taken,
        assumed=roles.assumed | set(assumed),
        has_users="group" in assumed,
    )


def _only_time(first: FirstRows, names: Sequence[str]) -> list[str]:
    found = [name for name in names if first.holds_times(name)]
    if len(found) > 1:
        raise InputError(
            f"{first.source.name}: each of {listed(found)} could be the time of the decision.\n"
            f"Say which, as in `--time {found[0]}`, or pass `--time none`."
        )
    return found


def _ask_about(first: FirstRows, weights: Sequence[str], positions: Sequence[str]) -> None:
    for name in weights:
        require(
            not first.holds_weights(name),
            f'{first.source.name}, column "{name}": it may be a sampling weight, which every figure would '
            f"need.\nIf a row stands for that many, pass `--weight {name}`; a rate must be inverted first. "
            "If it is an ordinary feature, pass `--weight none`.",
        )
    for name in positions:
        require(
            not first.holds_positions(name),
            f'{first.source.name}, column "{name}": it may be a position in a slate. Judged row by row, one '
            f"item could fill every position.\nIf so, pass `--position {name}` with --slate or --marginal. "
            "If it is an ordinary feature, pass `--position none`.",
        )
