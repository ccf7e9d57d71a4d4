"""Writing the journal."""

import hashlib
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from offpolicy.data import limits
from offpolicy.data.sources.base import key
from offpolicy.data.sources.journal import SCHEMA, Served, check_format
from offpolicy.errors import InputError, require
from offpolicy.policies.policy import StochasticPolicy

PATIENCE = 2.0
"""Seconds to wait for another writer's lock."""


class Store:
    """Used by one thread at a time. Several processes may share the file."""

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        with self._explained():
            self.connection = sqlite3.connect(path, PATIENCE, isolation_level=None, check_same_thread=False)
            if not self.connection.execute("SELECT 1 FROM sqlite_master").fetchone():
                self.connection.executescript(SCHEMA)
            check_format(self.connection, self.name)
            self.connection.execute("PRAGMA journal_mode = WAL")
            self.connection.execute("PRAGMA synchronous = FULL")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OverflowError) as error:
            raise InputError(f"cannot use {self.name} as a journal: {error}.") from None

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.connection.execute("BEGIN IMMEDIATE")
        with self.connection:
            yield

    def enrol(self, stem: str, stored: bytes, policy: StochasticPolicy, explore: float) -> Served:
        """The logger that is this policy with this exploration."""
        digest = hashlib.sha256(stored).hexdigest()
        with self._explained(), self.transaction():
            known = self.connection.execute(
                "SELECT number, name, explore, columns, digest FROM loggers"
            ).fetchall()
            for *row, known_digest in known:
                served = Served.of(*row)
                if (known_digest, served.explore) == (digest, explore):
                    return served
                require(
                    served.space == policy.space.name,
                    f"{self.name} holds another kind of action than this policy's. Start a new journal.",
                )
            require(len(known) < limits.LOGGERS, f"{self.name} has too many loggers. Start a new journal.")
            taken, stem = {key(row[1]) for row in known}, stem.strip() or "policy"
            names = (stem if k == 1 else f"{stem}-{k}" for k in count(1))
            name = next(name for name in names if key(name) not in taken)
            served = Served(len(known) + 1, name, explore, policy.schema.item, policy.space.name)
            values = served.number, name, explore, digest, served.columns, stored
            self.connection.execute("INSERT INTO loggers VALUES (?, ?, ?, ?, ?, ?)", values)
        return served

    def try_writing(self) -> None:
        """A change that leaves nothing behind, but needs the lock and a few pages of room."""
        with self.transaction():
            self.connection.execute(
                "INSERT INTO decisions VALUES (0, '', 0, 0, zeroblob(16384), NULL, '', 1)"
            )
            self.connection.execute("DELETE FROM decisions WHERE number = 0")

    def last_decision(self) -> int:
        return int(self.connection.execute("SELECT coalesce(max(number), 0) FROM decisions").fetchone()[0])

    def add_decisions(self, rows: Sequence[tuple[Any, ...]]) -> int:
        """The rows lack their numbers, which run on from the one returned."""
        first = self.last_decision() + 1
        numbered = [(number, *row) for number, row in enumerate(rows, first)]
        self.connection.executemany("INSERT INTO decisions VALUES (?, ?, ?, ?, ?, ?, ?, ?)", numbered)
        return first

    def add_reward(self, number: int, token: str, time: float, reward: float) -> tuple[bool, float | None]:
        """Whether the decision exists, and the reward that it had before."""
        found = self.connection.execute(
            "SELECT r.reward FROM decisions d LEFT JOIN rewards r ON r.decision = d.number "
            "WHERE d.number = ? AND d.token = ?",
            (number, token),
        ).fetchone()
        if found == (None,):
            self.connection.execute("INSERT INTO rewards VALUES (NULL, ?, ?, ?)", (number, time, reward))
        return found is not None, found and found[0]
