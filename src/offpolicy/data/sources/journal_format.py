"""The format of the journal: the SQLite file in which a server records its decisions and their rewards."""

import json
import re
import sqlite3
from dataclasses import dataclass
from typing import Any

from offpolicy.data.sources.base import key
from offpolicy.errors import require

FORMAT_VERSION = 3
"""The newest format of a journal that this version can read, and the one that it writes."""
APPLICATION_ID = 0x6F66706C
"""The number that marks an SQLite file as a journal: the letters "ofpl"."""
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
"""The script that creates a journal in format 1."""
TO_FORMAT_2 = (
    """CREATE TABLE names (
        name TEXT PRIMARY KEY, decision INTEGER NOT NULL REFERENCES decisions) WITHOUT ROWID""",
    """CREATE TABLE additions (
        number INTEGER PRIMARY KEY, decision INTEGER NOT NULL REFERENCES decisions, event TEXT NOT NULL,
        time REAL NOT NULL, reward REAL NOT NULL, UNIQUE (decision, event))""",
    "CREATE TABLE slots (decision INTEGER PRIMARY KEY REFERENCES decisions, position INTEGER NOT NULL)",
    "PRAGMA user_version = 2",
)
"""The statements that take a journal from format 1 to format 2, which only adds tables.

They hold callers' own ids for decisions, amounts added to rewards, and the positions of slates. The decisions
of one slate have consecutive numbers.
"""
TO_FORMAT_3 = (
    "ALTER TABLE decisions ADD COLUMN share REAL",
    "ALTER TABLE decisions ADD COLUMN baseline REAL",
    "ALTER TABLE decisions ADD COLUMN unexplored REAL",
    "CREATE TABLE state (name TEXT PRIMARY KEY, value NOT NULL)",
    "CREATE TABLE models (logger INTEGER PRIMARY KEY REFERENCES loggers, model BLOB NOT NULL)",
    """CREATE TABLE periods (
        number INTEGER PRIMARY KEY, first INTEGER NOT NULL, last INTEGER NOT NULL, earliest REAL NOT NULL,
        latest REAL NOT NULL, settled_until REAL NOT NULL, lift REAL, low REAL, high REAL)""",
    "CREATE INDEX awaited ON periods (number) WHERE settled_until < latest",
    """CREATE TABLE tallies (
        period INTEGER NOT NULL REFERENCES periods, logger INTEGER NOT NULL REFERENCES loggers,
        action TEXT NOT NULL, decisions INTEGER NOT NULL, share REAL NOT NULL, settled INTEGER NOT NULL,
        reward REAL NOT NULL, PRIMARY KEY (period, logger, action)) WITHOUT ROWID""",
    "PRAGMA user_version = 3",
)
"""The statements that take a journal from format 2 to format 3. They rewrite no row.

They add what a loop needs: three probabilities for each decision, which `online/recorder.py` describes; its
state; the models of its latest versions; and totals for each period between two updates.
"""
MIGRATIONS = {1: TO_FORMAT_2, 2: TO_FORMAT_3}
"""The statements that take a journal from each format to the next."""
WINDOW = "window"
"""The name in the table `state` of the seconds within which a reward counts."""
UPDATED = "updated"
"""The name in the table `state` of the time of a loop's latest update."""
SIDE_FILES = ("-wal", "-shm")
"""SQLite's endings for the files that are part of a journal while it is open."""
SLOT = {"slate": "decision_slate", "position": "decision_position"}
"""The column for each role of a slate's row, in a journal that has slates."""
OWN_COLUMNS = ("action", "reward", "propensity", "logger", "decision_time")
"""The columns that every journal has, besides the keys of its contexts."""
VERSION = "decision_version"
"""The column with each decision's own logger, in a journal whose column `logger` merges some."""
LOGGER_NUMBER = "\0logger"
"""The name under which a batch holds the number of each decision's logger."""
RECORDED_UNEXPLORED = "\0unexplored"
"""The name under which a batch holds the column `unexplored` of the table `decisions`."""
INNER_MARKS = re.compile(r"[\x00\x1f]")
"""The control characters that mark the columns which offpolicy derives."""


def is_reserved(name: str) -> bool:
    """Say whether a context may not have this key, because it would clash with a column of the journal."""
    column = key(name)
    is_own = column in (*OWN_COLUMNS, *SLOT.values(), VERSION, "eligible", "")
    return is_own or column.startswith("propensity_") or bool(INNER_MARKS.search(name))


def check_format(connection: sqlite3.Connection, name: str) -> int:
    """Return the named journal's format version. Refuse another kind of file, or a newer format."""
    (application,) = connection.execute("PRAGMA application_id").fetchone()
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    require(application == APPLICATION_ID, f"{name} is an SQLite file but not an offpolicy journal.")
    require(
        version <= FORMAT_VERSION,
        f"{name} has journal format {version}, which is newer than this offpolicy can read "
        f"({FORMAT_VERSION}). Upgrade offpolicy.",
    )
    return int(version)


def stored_state(connection: sqlite3.Connection, name: str) -> Any:
    """Return a value of the table `state`, which came with format 3, or None if there is none."""
    row = connection.execute("SELECT value FROM state WHERE name = ?", [name]).fetchone()
    return None if row is None else row[0]


@dataclass(frozen=True)
class JournalLogger:
    """A logging policy of the journal: a policy with one rate of exploration, or a loop's version."""

    number: int
    """Its key in the table `loggers`."""
    name: str
    """Its name in the log's `logger` column."""
    explore: float
    """The probability with which it explores."""
    item: str | None
    """The context key that holds the current item, if the policy has one."""
    space: str
    """The `ActionSpace.name` of its actions."""
    own_actions: int | None = None
    """The number of actions that it explores among, if it is a user's own model, which is not stored."""
    is_of_loop: bool = False
    """Whether it is a version of a loop, which records its probabilities and cannot be run again."""
    actions: list[str] | None = None
    """The actions that a version of a loop chose among, in decisions that list no eligible ones."""

    @staticmethod
    def of(number: int, name: str, explore: float, columns: str) -> "JournalLogger":
        """Build a logger from those fields of its row in the table `loggers`."""
        stored = json.loads(columns)
        space_in_format_1 = "label-sets" if stored["label_sets"] else "choice"
        return JournalLogger(
            number=number,
            name=name,
            explore=explore,
            item=stored["item"],
            space=stored.get("space", space_in_format_1),
            own_actions=stored.get("own_actions"),
            is_of_loop=stored.get("loop", False),
            actions=stored.get("actions"),
        )

    @property
    def columns(self) -> str:
        """The JSON text that is stored in the field `columns` of its row."""
        return json.dumps(
            {
                "item": self.item,
                "label_sets": self.space == "label-sets",
                "space": self.space,
                "own_actions": self.own_actions,
                "loop": self.is_of_loop,
                "actions": self.actions,
            }
        )

    @property
    def points(self) -> list[float]:
        """The exact amounts in the name of its space, which is "amount LOW HIGH POINT...", if it has any."""
        return [float(point) for point in self.space.split()[3:]]
