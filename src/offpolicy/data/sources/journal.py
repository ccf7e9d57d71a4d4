"""The journal's SQLite file: its format, and its rows as a log."""

import json
import os
import re
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from offpolicy.data import limits
from offpolicy.data.notices import Notice, listed
from offpolicy.data.sources.base import Batch, Delays, Source, batch_rows, check_names, key
from offpolicy.data.sources.tables import json_column
from offpolicy.errors import InputError, require

FORMAT_VERSION = 2
APPLICATION_ID = 0x6F66706C
SCHEMA = f"""
    BEGIN;
    CREATE TABLE loggers (
        number INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, explore REAL NOT NULL, digest TEXT NOT NULL,
        columns TEXT NOT NULL, policy BLOB NOT NULL);
    CREATE TABLE decisions (
        number INTEGER PRIMARY KEY, token TEXT NOT NULL, time REAL NOT NULL,
        logger INTEGER NOT NULL REFERENCES loggers, context TEXT NOT NULL, eligible TEXT,
        action TEXT NOT NULL, propensity REAL NOT NULL);
    CREATE TABLE rewards (
        number INTEGER PRIMARY KEY, decision INTEGER NOT NULL UNIQUE REFERENCES decisions,
        time REAL NOT NULL, reward REAL NOT NULL);
    PRAGMA application_id = {APPLICATION_ID};
    PRAGMA user_version = 1;
    COMMIT;
"""
TO_FORMAT_2 = (
    """CREATE TABLE names (
        name TEXT PRIMARY KEY, decision INTEGER NOT NULL REFERENCES decisions) WITHOUT ROWID""",
    """CREATE TABLE additions (
        number INTEGER PRIMARY KEY, decision INTEGER NOT NULL REFERENCES decisions, event TEXT NOT NULL,
        time REAL NOT NULL, reward REAL NOT NULL, UNIQUE (decision, event))""",
    "CREATE TABLE slots (decision INTEGER PRIMARY KEY REFERENCES decisions, position INTEGER NOT NULL)",
    "PRAGMA user_version = 2",
)
"""Callers' own ids for decisions, amounts added to rewards, and the positions of slates, whose decisions have
consecutive numbers. Nothing of format 1 changes.
"""
SIDE_FILES = ("-wal", "-shm")
"""SQLite's endings for the files that are part of a journal while it is open."""
SLOT = {"slate": "decision_slate", "position": "decision_position"}
OWN_COLUMNS = ("action", "reward", "propensity", "logger", "decision_time")
"""A context may not use these keys, nor `eligible`, nor one that starts with `propensity_`."""
INNER_MARKS = re.compile(r"[\x00\x1f]")
"""Control characters that mark the columns which offpolicy derives."""
SAMPLED_DELAYS = 200_000
MOST_KEYS = limits.COLUMNS // 2
FREE_CELLS, CELLS_PER_VALUE = 1_000_000, 100
"""Reading may cost this many cells, and this many more for each value that was sent."""


def is_reserved(name: str) -> bool:
    """Say whether a context may not have this key."""
    is_own = key(name) in (*OWN_COLUMNS, *SLOT.values(), "eligible", "") or key(name).startswith(
        "propensity_"
    )
    return is_own or bool(INNER_MARKS.search(name))


def _is_an_id(value: object) -> bool:
    return isinstance(value, str | int | float) and bool(str(value).strip())


def check_format(connection: sqlite3.Connection, name: str) -> int:
    (application,), (version,) = (
        connection.execute(f"PRAGMA {p}").fetchone() for p in ("application_id", "user_version")
    )
    require(application == APPLICATION_ID, f"{name} is an SQLite file but not an offpolicy journal.")
    require(
        version <= FORMAT_VERSION,
        f"{name} has journal format {version}, which is newer than this offpolicy can read "
        f"({FORMAT_VERSION}). Upgrade offpolicy.",
    )
    return int(version)


@dataclass(frozen=True)
class Served:
    """A logger of the journal."""

    number: int
    name: str
    explore: float
    item: str | None
    space: str
    own_actions: int | None = None
    """For a model of the user's own, which is not stored: how many actions it explores among."""

    @staticmethod
    def of(number: int, name: str, explore: float, columns: str) -> "Served":
        stored = json.loads(columns)
        return Served(
            number,
            name,
            explore,
            stored["item"],
            stored.get("space", "label-sets" if stored["label_sets"] else "choice"),
            stored.get("own_actions"),
        )

    @property
    def columns(self) -> str:
        return json.dumps(
            {
                "item": self.item,
                "label_sets": self.space == "label-sets",
                "space": self.space,
                "own_actions": self.own_actions,
            }
        )


class Journal(Source):
    """The journal as it stood when opened: rows only ever get added, so every pass sees the same ones."""

    awaits_rewards = True
    is_final = True
    clock = "decision_time"
    bookkeeping: tuple[str, ...] = ("decision_time",)

    def __init__(self, path: Path, name: str) -> None:
        self.path, self.name = path, name
        with self.connect() as connection:
            connection.execute("BEGIN")  # one view of all the tables
            self.last_addition, self.has_slates = 0, False
            if check_format(connection, name) >= 2:
                ((self.last_addition,),) = connection.execute(
                    "SELECT coalesce(max(number), 0) FROM additions"
                )
                self.has_slates = bool(connection.execute("SELECT 1 FROM slots").fetchone())
            self.last_decision, self.last_reward = connection.execute(
                "SELECT (SELECT max(number) FROM decisions), (SELECT coalesce(max(number), 0) FROM rewards)"
            ).fetchone()
            require(self.last_decision, f"{name} holds no decisions yet.")
            upto = [self.last_decision]
            self.loggers = [
                Served.of(*row)
                for row in connection.execute(
                    "SELECT number, name, explore, columns FROM loggers WHERE number IN "
                    "(SELECT logger FROM decisions WHERE number <= ?) ORDER BY number",
                    upto,
                )
            ]
            item = next((served.item for served in reversed(self.loggers) if served.item), "item")
            counts, always_has_item = Counter[str](), True
            for (text,) in connection.execute("SELECT context FROM decisions WHERE number <= ?", upto):
                context = json.loads(text)
                counts.update(context.keys())
                always_has_item = always_has_item and _is_an_id(context.get(item))
            eligible = connection.execute(
                "SELECT 1 FROM decisions WHERE eligible IS NOT NULL AND number <= ?", upto
            ).fetchone()
        kept = {name for name in self._affordable(counts) if not INNER_MARKS.search(name)}
        self.context_keys = [name for name in counts if name in kept]
        self.rare_keys = [name for name in counts if name not in kept]
        self.columns = [*OWN_COLUMNS, *(["eligible"] if eligible else []), *self.context_keys]
        is_plain = self.loggers[0].space == "choice" and not self.has_slates
        self.defaults = {"item": item} if always_has_item and is_plain else {}
        self.space, self.whole_slates = self.loggers[0].space, True
        self.points = tuple(float(point) for served in self.loggers for point in served.space.split()[3:])
        if self.has_slates:
            self.columns, self.defaults = [*self.columns, *SLOT.values()], {**self.defaults, **SLOT}
        check_names(name, self.columns)

    def needed_keys(self, sent: Iterable[str]) -> set[str]:
        """Those that are columns however rare they are."""
        return set()

    def _affordable(self, counts: Counter[str]) -> set[str]:
        """Every key is a column of every row, so callers who make keys up must not make reading quadratic."""
        rows = self.last_decision
        if len(counts) <= MOST_KEYS and len(counts) * rows <= FREE_CELLS + CELLS_PER_VALUE * counts.total():
            return set(counts)
        least = max(rows / CELLS_PER_VALUE, 2)
        return self.needed_keys(counts) | {
            name for name, count in counts.most_common(MOST_KEYS) if count >= least
        }

    @property
    def notices(self) -> list[Notice]:
        message = (
            f"Context keys that hardly any decision has are left out: {listed(self.rare_keys, 3)}. "
            "Send such names as the members of one list."
        )
        return (
            [Notice("rare-keys", message, "Context keys that hardly any decision has are left out.")]
            if self.rare_keys
            else []
        )

    @contextmanager
    def connect(self) -> Iterator[sqlite3.Connection]:
        # SQLite makes side files even to read. Where it cannot, and no server has made them, nothing writes.
        frozen = not os.access(self.path.parent, os.W_OK) and not Path(f"{self.path}-wal").exists()
        address = f"{self.path.as_uri()}?{'immutable=1' if frozen else 'mode=ro'}"
        try:
            with closing(sqlite3.connect(address, uri=True)) as connection:
                check_format(connection, self.name)
                yield connection
        except (sqlite3.Error, json.JSONDecodeError) as error:
            raise InputError(f"cannot read the journal {self.name}: {error}.") from None

    def where(self, place: int) -> str:
        return f"{self.name}, decision {place}"

    def delays(self) -> Delays | None:
        """Rewards of 0 are left out: a caller may send those when its own timer runs out."""
        if self.last_reward == self.last_decision and not self.last_addition:  # nothing more can come
            return None
        tables = {"rewards": self.last_reward, "additions": self.last_addition}
        arrivals = []
        with self.connect() as connection:
            (last,) = connection.execute(
                "SELECT max(time) FROM decisions WHERE number <= ?", [self.last_decision]
            ).fetchone()
            for table, count in tables.items():
                if not count:
                    continue
                query = f"""SELECT d.time, r.time, d.action
                    FROM {table} r JOIN decisions d ON d.number = r.decision
                    WHERE r.number <= ? AND r.number % ? = 0 AND r.reward <> 0"""
                arrivals += connection.execute(query, [count, count // SAMPLED_DELAYS + 1]).fetchall()
                (latest,) = connection.execute(
                    f"SELECT max(time) FROM {table} WHERE number <= ?", [count]
                ).fetchone()
                last = max(last, latest)
        if not arrivals:
            return None
        decided, arrived, actions = zip(*arrivals, strict=True)
        return Delays(np.array(decided), np.array(arrived), list(actions), last)

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        reward = "r.reward"
        if self.last_addition:
            added = f"""(SELECT sum(reward) FROM additions
                WHERE decision = d.number AND number <= {self.last_addition})"""
            reward = f"coalesce(r.reward + {added}, r.reward, {added})"
        position = (
            "coalesce((SELECT position FROM slots WHERE decision = d.number), 1)" if self.has_slates else 1
        )
        most = min(batch_rows(len(columns)), 1 << 14)
        query = f"""
            SELECT d.number, d.action, {reward}, d.propensity, l.name, d.time, d.eligible, d.context,
                {position}
            FROM decisions d JOIN loggers l ON l.number = d.logger
            LEFT JOIN rewards r ON r.decision = d.number AND r.number <= ?
            WHERE d.number > ? AND d.number <= ?
            ORDER BY d.number LIMIT {most}"""
        after, wanted = 0, set(self.context_keys).intersection(columns)
        with self.connect() as connection:
            while rows := connection.execute(query, [self.last_reward, after, self.last_decision]).fetchall():
                if self.has_slates and len(rows) == most:
                    rows = rows[: -rows[-1][-1]]  # the last slate may go on in the next batch
                numbers, *own, eligible, contexts, positions = zip(*rows, strict=True)
                found = {name: pa.array(values) for name, values in zip(OWN_COLUMNS, own, strict=True)}
                if self.has_slates:
                    found |= {
                        SLOT["slate"]: pa.array(np.subtract(numbers, positions)),
                        SLOT["position"]: pa.array(positions),
                    }
                if "eligible" in columns:
                    found["eligible"] = pa.array(
                        [offer and json.loads(offer) for offer in eligible], pa.list_(pa.string())
                    )
                parsed = json.loads(f"[{','.join(contexts)}]") if wanted else []
                found |= {name: json_column([context.get(name) for context in parsed]) for name in wanted}
                after = numbers[-1]
                yield Batch(found, np.array(numbers))
