"""Columns that describe the experiment under the names that people give them.

A time, a user or a model version takes its role when both its name and its cells say so. A column that may
be a sampling weight or a slate's position would change the meaning of every row, so it is asked about.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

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
"""The words of which the name of a decision's time has at least one."""
DECISION_WORDS = _word_set(
    "event decision decided sent send shown served logged log impression request created occurred exposure "
    "exposed assigned assignment delivered mail email mailing played play visit session view viewed offer "
    "utc gmt local server client ms millis micros unix iso stamp of"
)
"""The only other words that such a name may have. So `signup_date` and `opened_at` are not the time."""
PEOPLE = (
    *("user", "customer", "visitor", "member", "subscriber", "recipient", "listener", "patient", "player"),
    *("person", "shopper", "cust", "client", "account", "contact", "cookie", "anonymous", "device"),
    "session",
)
"""The words for a user. The first that a log has is its user: later ones tend to lie within earlier ones."""
ID_WORDS = _word_set("id uuid guid key hash hashed pseudo no number ref name")
"""The words that may stand beside one of `PEOPLE` in the name of a user's id."""
CONTACT_WORDS = _word_set("email mail phone mobile tel telephone")
"""The words for contact details, which tell users apart as an id does."""
MODEL_WORDS = _word_set("model policy ranker recommender algorithm algo logger logging bandit")
"""The words for a logging policy."""
VERSION_WORDS = _word_set("version ver release revision")
"""The words for a version of one."""
ARM_WORDS = _word_set("arm variant variation bucket ab experiment test group id name")
"""The words in the name of an A/B test's arm."""
ARM_VALUE = re.compile(
    r"(?i)v?\d+(\.\d+)?|[a-d]|.*(\bv\d|_v\d|old|new|control|treat|baseline|champion|challenger|holdout|random).*"
)
"""The pattern of a version. Under a loose name, such as `model` or `variant`, most values must match it."""
WEIGHT_NAME = re.compile(
    r"((sample|sampling|row|case|record|downsampling|event) )?(weights?|wt)|sampl\w+ rate"
)
"""The pattern of a sampling weight's name, with spaces between its words."""
POSITION_NAME = re.compile(
    r"((item|slot|display|list|slate|carousel) )?(position|pos|slot|rank)( (id|index))?"
)
"""The pattern of the name of a position in a slate, with spaces between its words."""
PEEKED_ROWS = 5_000
"""The number of first rows from which a column's cells are judged."""
LEAST_USERS = 20
"""The fewest distinct values that a column of users has in those rows."""


def words_of(name: str) -> list[str]:
    """Split a column's name into lower-case words, at marks and at the humps of camelCase."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    spaced = re.sub(rf"\b({'|'.join(PEOPLE)}|u)id\b", r"\1 id", spaced)
    return re.findall(r"[^\W_]+", spaced)


def names_a_time(name: str) -> bool:
    """Say whether a column's name is a usual one for the time of a decision."""
    words = set(words_of(name))
    return bool(words & TIME_WORDS) and words <= TIME_WORDS | DECISION_WORDS


def _person_rank(name: str) -> int | None:
    """Return the place in `PEOPLE` of whom the column names, or None if it names nobody."""
    words = words_of(name)
    if words == ["group"]:  # only a journal leaves this name to be judged by its cells
        return -1
    if words == ["device"]:  # a kind of device, more often than one device
        return None
    nouns = [word for word in words if word not in ID_WORDS]
    if nouns == ["u"]:
        nouns = ["user"]
    if len(nouns) != 1 or nouns[0] not in PEOPLE:
        return None
    return PEOPLE.index(nouns[0])


def _names_a_contact(name: str) -> bool:
    """Say whether a name is one for contact details, such as `customer_email`."""
    words = set(words_of(name))
    return bool(words & CONTACT_WORDS) and words <= {*CONTACT_WORDS, *PEOPLE, "e", "address", "number", "no"}


def _surely_names_a_version(name: str) -> bool:
    """Say whether a name, such as `model_version`, makes its column the logger whatever the cells are."""
    words = set(words_of(name.replace("version", " version")))
    has_both_words = bool(words & MODEL_WORDS and words & VERSION_WORDS)
    return has_both_words and words <= MODEL_WORDS | VERSION_WORDS | {"id"}


def _may_name_a_version(name: str) -> bool:
    """Say whether a name, such as `variant`, makes its column the logger if the cells look like versions."""
    words = set(words_of(name))
    nouns = words - {"id", "name"}
    # `test` and `group_id` are too vague, but `test_group` is not.
    is_vague = nouns <= {"test", "experiment"} or nouns == {"group"}
    return words <= MODEL_WORDS | VERSION_WORDS | ARM_WORDS and not is_vague


@dataclass(frozen=True)
class FirstRows:
    """The first few thousand cells of some columns, from which to judge what the columns hold."""

    source: Source
    """The table that they come from."""
    columns: dict[str, Column]
    """The cells of each column that holds text, numbers or dates."""

    @staticmethod
    def of(source: Source, names: Sequence[str]) -> "FirstRows":
        """Read whole batches of these columns until there are enough rows."""
        names = source.present(names)
        batches = []
        for batch in source.batches(names):
            batches.append(batch)
            if sum(map(len, batches)) >= PEEKED_ROWS:
                break
        if not batches:
            return FirstRows(source, {})
        columns = {}
        for name in names:
            parts = [batch.columns[name] for batch in batches]
            is_one_type = len({part.type for part in parts}) == 1
            columns[name] = pa.concat_arrays(parts) if is_one_type else parts[0]
        return FirstRows(source, {name: cells for name, cells in columns.items() if _is_flat(cells)})

    def numbers(self, name: str) -> Floats:
        """Return the filled cells as numbers, or none at all if any is a word."""
        if name not in self.columns or times.is_date(self.columns[name].type):
            return np.zeros(0)
        values, is_word = parse.numbers(self.columns[name], self.source.decimal_mark)
        return values[np.isfinite(values)] if is_word is None else np.zeros(0)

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
        values = parse.ids(self.columns[name])
        actions = parse.ids(self.columns[action])
        versions = values.used()
        if not 0 < len(versions) <= limits.LOGGERS:
            return False
        are_all_actions = (actions.vocabulary.find(versions.names) >= 0).all()
        matching_share = np.mean([bool(ARM_VALUE.fullmatch(version)) for version in versions.tolist()])
        if are_all_actions or matching_share < 0.5:
            return False
        return len(versions) == 1 or not _either_determines_other(values.codes, actions.codes)

    def holds_weights(self, name: str) -> bool:
        """Say whether the cells are positive numbers that are not all 1."""
        values = self.numbers(name)
        return bool(len(values) and values.min() > 0 and (values != 1).any())

    def holds_positions(self, name: str) -> bool:
        """Say whether the cells are a few whole numbers that begin at the top."""
        values = np.unique(self.numbers(name))
        return bool(1 < len(values) <= limits.POSITIONS and values[0] in (0, 1) and not (values % 1).any())


def _is_flat(cells: Column) -> bool:
    """Say whether a column holds text, numbers or dates, and not lists or records."""
    cell_type = cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type
    return parse.is_text(cell_type) or parse.is_number(cell_type) or times.is_date(cell_type)


def _either_determines_other(first: Ints, second: Ints) -> bool:
    """Say whether one column of codes is a function of the other."""
    size = min(len(first), len(second))
    distinct_pairs = len(np.unique(np.column_stack([first[:size], second[:size]]), axis=0))
    return distinct_pairs == max(len(np.unique(first[:size])), len(np.unique(second[:size])))


def with_usual_roles(roles: Roles, source: Source) -> Roles:
    """Give the unsettled roles to the columns that plainly have them, and ask about doubtful columns."""
    listed_features = roles.features if roles.lists_features else ()
    candidates = _candidates_by_name(roles, listed_features)
    names = list(chain.from_iterable(candidates.values()))
    if not names:
        return roles
    action = roles.columns["action"]
    first_rows = FirstRows.of(source, [*names, action])
    if not source.is_final:  # a journal has its own weights and positions, so such keys are features
        _ask_about(first_rows, candidates["weight"], candidates["position"])
    best_columns = {
        "time": _time_column(first_rows, candidates["time"]),
        "group": _user_column(first_rows, candidates["group"]),
        "logger": _version_column(first_rows, candidates["logger"], action),
    }
    assumed = {role: name for role, name in best_columns.items() if name is not None}
    taken = tuple(name for name in roles.features if name in assumed.values() and name not in listed_features)
    return replace(
        roles,
        columns=roles.columns | assumed,
        features=tuple(name for name in roles.features if name not in taken),
        taken_from_features=taken,
        assumed=roles.assumed | set(assumed),
        has_users="group" in assumed,
    )


def _candidates_by_name(roles: Roles, listed_features: Sequence[str]) -> dict[str, list[str]]:
    """Return for each role the unclaimed columns whose names suit it. A settled role gets none.

    A column that the user listed as a feature may still be the time or the user, but nothing else.
    """
    unlisted = [name for name in roles.unclaimed if name not in listed_features]
    candidates = {
        "time": [name for name in roles.unclaimed if names_a_time(name)],
        "group": [
            name for name in roles.unclaimed if _person_rank(name) is not None or _names_a_contact(name)
        ],
        "logger": [name for name in unlisted if _surely_names_a_version(name) or _may_name_a_version(name)],
        "weight": [name for name in unlisted if WEIGHT_NAME.fullmatch(" ".join(words_of(name)))],
        "position": [name for name in unlisted if POSITION_NAME.fullmatch(" ".join(words_of(name)))],
    }
    return {role: names if role in roles.unsettled else [] for role, names in candidates.items()}


def _time_column(first_rows: FirstRows, candidates: Sequence[str]) -> str | None:
    """Return the candidate that holds times, and refuse the log if several do."""
    columns = [name for name in candidates if first_rows.holds_times(name)]
    if len(columns) > 1:
        raise InputError(
            f"{first_rows.source.name}: each of {listed(columns)} could be the time of the decision.\n"
            f"Say which, as in `--time {columns[0]}`, or pass `--time none`."
        )
    return columns[0] if columns else None


def _user_column(first_rows: FirstRows, candidates: Sequence[str]) -> str | None:
    """Return the candidate that best tells users apart: the first id by `PEOPLE`, or else contact details."""
    ids = [name for name in candidates if _person_rank(name) is not None and first_rows.holds_people(name)]
    if ids:
        return min(ids, key=lambda name: _person_rank(name) or 0)
    return next(filter(first_rows.holds_contacts, candidates), None)


def _version_column(first_rows: FirstRows, candidates: Sequence[str], action: str) -> str | None:
    """Return the first candidate that is the logger by its name alone, or else by its cells."""
    columns = [name for name in candidates if _surely_names_a_version(name)]
    columns += [name for name in candidates if first_rows.holds_versions(name, action)]
    return columns[0] if columns else None


def _ask_about(first_rows: FirstRows, weights: Sequence[str], positions: Sequence[str]) -> None:
    """Refuse a log in which one of these columns looks like a sampling weight, or like a position."""
    for name in weights:
        require(
            not first_rows.holds_weights(name),
            f'{first_rows.source.name}, column "{name}": '
            "it may be a sampling weight, which every figure would need.\n"
            f"If a row stands for that many, pass `--weight {name}`; a rate must be inverted first. "
            "If it is an ordinary feature, pass `--weight none`.",
        )
    for name in positions:
        require(
            not first_rows.holds_positions(name),
            f'{first_rows.source.name}, column "{name}": '
            "it may be a position in a slate. Judged row by row, one item could fill every position.\n"
            f"If so, pass `--position {name}` with --slate or --marginal. "
            "If it is an ordinary feature, pass `--position none`.",
        )
