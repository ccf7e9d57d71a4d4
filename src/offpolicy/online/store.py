"""Write decisions and rewards to the journal, an SQLite file. `data/sources/journal.py` reads it."""

import hashlib
import json
import re
import sqlite3
import stat
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from itertools import chain, count
from pathlib import Path
from typing import Any

from offpolicy.actions import CHOICE, SLATE, space_named
from offpolicy.data import limits
from offpolicy.data.output import OWNER_ONLY
from offpolicy.data.sources.base import key
from offpolicy.data.sources.journal_format import (
    MIGRATIONS,
    SCHEMA,
    SIDE_FILES,
    JournalLogger,
    check_format,
    stored_state,
)
from offpolicy.errors import InputError, require
from offpolicy.policies.policy import StochasticPolicy

SERVER_ID = re.compile(r"([1-9][0-9]{0,17})-([0-9a-f]+)")
"""An id that the server gave: the decision's number, and its token."""
LOCK_TIMEOUT = 2.0
"""How many seconds to wait for another writer's lock."""
ROWS_PER_INSERT = (256, 32, 16, 8, 4, 2, 1)
"""The numbers of decisions that one statement inserts. Python's lock is given up once for each statement."""


def _close_to_others(path: Path) -> None:
    """Restrict a journal that every account can open to its owner. One shared with a group stays so."""
    for ending in ("", *SIDE_FILES):
        part = Path(f"{path.resolve()}{ending}")
        with suppress(FileNotFoundError, PermissionError):  # only the owner may change a mode
            if part.stat().st_mode & stat.S_IRWXO:
                part.chmod(OWNER_ONLY)


class Store:
    """An open journal. One thread uses it at a time, but several processes may share the file."""

    def __init__(self, path: Path, lock_timeout: float | None = None) -> None:
        """Open the journal, after making it or migrating it to the present format if need be."""
        self.name = str(path)
        with self.explained():
            if not path.exists():
                path.touch(OWNER_ONLY)
            self.connection = sqlite3.connect(
                path, lock_timeout or LOCK_TIMEOUT, isolation_level=None, check_same_thread=False
            )
            if not self.connection.execute("SELECT 1 FROM sqlite_master").fetchone():
                self.connection.executescript(SCHEMA)
            version = check_format(self.connection, self.name)
            _close_to_others(path)
            self.connection.execute("PRAGMA journal_mode = WAL")
            self.connection.execute("PRAGMA synchronous = FULL")
            self.connection.execute("PRAGMA fullfsync = ON")  # on macOS, fsync does not reach the disk
            if version in MIGRATIONS:
                self._migrate()

    def _migrate(self) -> None:
        """Take the journal to the present format, in one transaction."""
        with self.transaction():
            while (version := check_format(self.connection, self.name)) in MIGRATIONS:
                for statement in MIGRATIONS[version]:
                    self.connection.execute(statement)

    def close(self) -> None:
        """Close the file."""
        self.connection.close()

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turn a failure of SQLite or of the disk into an error for the user."""
        try:
            yield
        except (sqlite3.Error, OverflowError, OSError) as error:
            raise InputError(f"cannot use {self.name} as a journal: {error}.") from None

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Hold the write lock for the block, and commit all of its changes or none."""
        self.connection.execute("BEGIN IMMEDIATE")
        with self.connection:
            yield

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        """Within a transaction, undo the block's changes if it refuses its input."""
        self.connection.execute("SAVEPOINT job")
        try:
            yield
        except InputError:
            self.connection.execute("ROLLBACK TO job")
            raise
        self.connection.execute("RELEASE job")

    def state(self, name: str) -> Any:
        """Return a value of the table `state`, or None if there is none."""
        return stored_state(self.connection, name)

    def set_state(self, name: str, value: float | str | bytes) -> None:
        """Write a value of the table `state`."""
        self.connection.execute("INSERT OR REPLACE INTO state VALUES (?, ?)", (name, value))

    def register_logger(
        self, name: str, content: bytes, policy: StochasticPolicy, explore: float
    ) -> JournalLogger:
        """Return the logger that is this policy with this exploration, and add it if it is new.

        Args:
            name: The name to give a new logger. It gets a number if another has that name.
            content: The policy's file, by whose digest it is known. A model of the user's own has none, and
                is known by its name.
            policy: The policy.
            explore: The share of decisions that are made at random.
        """
        own_actions = None if content else len(policy.actions)
        digest = hashlib.sha256(content or f"{name} {own_actions}".encode()).hexdigest()
        with self.explained(), self.transaction():
            query = "SELECT number, name, explore, columns, digest FROM loggers"
            taken_names = []
            for *columns, stored_digest in self.connection.execute(query).fetchall():
                logger = JournalLogger.of(*columns)
                if (stored_digest, logger.explore) == (digest, explore):
                    return logger
                self._require_same_kind(logger, policy)
                taken_names.append(logger.name)
            number = len(taken_names) + 1
            name = free_name(name.strip() or "policy", taken_names)
            logger = JournalLogger(number, name, explore, policy.schema.item, policy.space.name, own_actions)
            self.add_logger(logger, digest, content)
        return logger

    def add_logger(self, logger: JournalLogger, digest: str = "", content: bytes = b"") -> None:
        """Write a new logger."""
        values = logger.number, logger.name, logger.explore, digest, logger.columns, content
        self.connection.execute("INSERT INTO loggers VALUES (?, ?, ?, ?, ?, ?)", values)

    def _require_same_kind(self, logger: JournalLogger, policy: StochasticPolicy) -> None:
        """Refuse a policy whose actions cannot stand in one log with those of an earlier logger."""
        are_choice_and_slate = {logger.space, policy.space.name} == {CHOICE.name, SLATE.name}
        require(
            are_choice_and_slate or space_named(logger.space).accepts(policy.space),
            f"{self.name} holds another kind of action than this policy's. Start a new journal.",
        )

    def try_writing(self) -> None:
        """Make a change that leaves nothing behind, but needs the lock and a few pages of room."""
        with self.transaction():
            self.connection.execute(
                "INSERT INTO decisions VALUES (0, '', 0, 0, zeroblob(16384), NULL, '', 1, 0, 0, 0)"
            )
            self.connection.execute("DELETE FROM decisions WHERE number = 0")

    def first_value(self, query: str, *values: Any) -> Any:
        """Return the first cell of a query's answer, or None if it has no row."""
        row = self.connection.execute(query, values).fetchone()
        return None if row is None else row[0]

    def last_decision(self) -> int:
        """Return the number of the latest decision, or 0 if there is none."""
        return int(self.first_value("SELECT coalesce(max(number), 0) FROM decisions"))

    def add_decisions(
        self, rows: Sequence[tuple[Any, ...]], positions: Sequence[tuple[int, int]], names: Mapping[str, int]
    ) -> None:
        """Write some decisions.

        Args:
            rows: Their rows of the table `decisions`. A slate has one for each position.
            positions: The number and the position of each row that is in a slate.
            names: The number of each decision that has an id of the caller's, by that id.
        """
        start = 0
        for size in ROWS_PER_INSERT:
            while len(rows) - start >= size:
                values = list(chain.from_iterable(rows[start : start + size]))
                self.connection.execute(_insertion(size), values)
                start += size
        if positions:
            self.connection.executemany("INSERT INTO slots VALUES (?, ?)", positions)
        if names:
            self.connection.executemany("INSERT INTO names VALUES (?, ?)", names.items())

    def slate_length(self, number: int) -> int:
        """Return the length of the slate that begins with this decision, or 0 for a single action."""
        query = "SELECT count(*) FROM slots WHERE decision BETWEEN ? AND ? AND decision - position = ?"
        return int(self.first_value(query, number, number + limits.POSITIONS, number - 1))

    def find(self, id: str) -> int | None:
        """Return the number of the decision with this id, whether the caller or the server gave it."""
        number = self.first_value("SELECT decision FROM names WHERE name = ?", id)
        parts = SERVER_ID.fullmatch(id)
        if number is None and parts:
            query = "SELECT number FROM decisions WHERE number = ? AND token = ?"
            number = self.first_value(query, int(parts[1]), parts[2])
        return None if number is None else int(number)

    def decision(self, number: int) -> tuple[list[tuple[str, float]], int, str]:
        """Return a decision's actions with their propensities, its `slate_length`, and its logger."""
        length = self.slate_length(number)
        query = """SELECT action, propensity, name FROM decisions d JOIN loggers l ON l.number = d.logger
            WHERE d.number >= ? ORDER BY d.number LIMIT ?"""
        rows = self.connection.execute(query, [number, length or 1]).fetchall()
        picks = [(action, propensity) for action, propensity, _ in rows]
        return picks, length, rows[0][2]

    def request_of(self, number: int) -> tuple[dict[str, Any], list[str] | None]:
        """Return the context and the eligible actions that a decision was made for."""
        query = "SELECT context, eligible FROM decisions WHERE number = ?"
        context, eligible = self.connection.execute(query, [number]).fetchone()
        return json.loads(context), json.loads(eligible) if eligible else None

    def reward(self, decision: int, event: str | None) -> float | None:
        """Return a decision's own reward, or what an event added to it. None means that it has not come."""
        if event is None:
            reward = self.first_value("SELECT reward FROM rewards WHERE decision = ?", decision)
        else:
            query = "SELECT reward FROM additions WHERE decision = ? AND event = ?"
            reward = self.first_value(query, decision, event)
        return None if reward is None else float(reward)

    def total_reward(self, decision: int) -> float:
        """Return a decision's own reward plus all that events have added to it."""
        added = self.first_value("SELECT total(reward) FROM additions WHERE decision = ?", decision)
        return float(added + (self.reward(decision, None) or 0))

    def add_reward(self, decision: int, event: str | None, time: float, reward: float) -> None:
        """Write a decision's own reward or, with an `event`, an amount that is added to it."""
        if event is None:
            self.connection.execute("INSERT INTO rewards VALUES (NULL, ?, ?, ?)", (decision, time, reward))
        else:
            self.connection.execute(
                "INSERT INTO additions VALUES (NULL, ?, ?, ?, ?)", (decision, event, time, reward)
            )


@cache
def _insertion(rows: int) -> str:
    """Return the statement that inserts so many decisions."""
    return "INSERT INTO decisions VALUES " + ", ".join(["(?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"] * rows)


def free_name(name: str, taken: Sequence[str]) -> str:
    """Return the name, or else the first of `name-2`, `name-3` and so on that is not taken."""
    taken_keys = set(map(key, taken))
    candidates = chain([name], (f"{name}-{number}" for number in count(2)))
    return next(candidate for candidate in candidates if key(candidate) not in taken_keys)
