"""Writing the journal."""

import hashlib
import json
import re
import sqlite3
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from offpolicy.actions import CHOICE, SLATE, space_named
from offpolicy.data import limits
from offpolicy.data.output import OWNER_ONLY
from offpolicy.data.sources.base import key
from offpolicy.data.sources.journal import SCHEMA, SIDE_FILES, TO_FORMAT_2, Served, check_format
from offpolicy.errors import InputError, require
from offpolicy.policies.policy import StochasticPolicy

OUR_ID = re.compile(r"([1-9][0-9]{0,17})-([0-9a-f]+)")
PATIENCE = 2.0
"""Seconds to wait for another writer's lock."""


def _close_to_others(path: Path) -> None:
    """Keep a journal that every account can open to its owner. One that was shared with a group stays so."""
    for part in (Path(f"{path.resolve()}{ending}") for ending in ("", *SIDE_FILES)):
        with suppress(FileNotFoundError, PermissionError):  # only the owner may change a mode
            if part.stat().st_mode & stat.S_IRWXO:
                part.chmod(OWNER_ONLY)


class Store:
    """Used by one thread at a time. Several processes may share the file."""

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        with self._explained():
            if not path.exists():
                path.touch(OWNER_ONLY)
            self.connection = sqlite3.connect(path, PATIENCE, isolation_level=None, check_same_thread=False)
            if not self.connection.execute("SELECT 1 FROM sqlite_master").fetchone():
                self.connection.executescript(SCHEMA)
            check_format(self.connection, self.name)
            _close_to_others(path)
            self.connection.execute("PRAGMA journal_mode = WAL")
            self.connection.execute("PRAGMA synchronous = FULL")
            self.connection.execute("PRAGMA fullfsync = ON")  # on macOS, fsync does not reach the disk
            with self.transaction():
                for statement in TO_FORMAT_2 if check_format(self.connection, self.name) == 1 else ():
                    self.connection.execute(statement)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OverflowError, OSError) as error:
            raise InputError(f"cannot use {self.name} as a journal: {error}.") from None

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.connection.execute("BEGIN IMMEDIATE")
        with self.connection:
            yield

    def enrol(self, stem: str, stored: bytes, policy: StochasticPolicy, explore: float) -> Served:
        """The logger that is this policy with this exploration. A user's model is known by its name."""
        own_actions = None if stored else len(policy.actions)
        digest = hashlib.sha256(stored or f"{stem} {own_actions}".encode()).hexdigest()
        with self._explained(), self.transaction():
            known = self.connection.execute(
                "SELECT number, name, explore, columns, digest FROM loggers"
            ).fetchall()
            for *row, known_digest in known:
                served = Served.of(*row)
                if (known_digest, served.explore) == (digest, explore):
                    return served
                require(
                    space_named(served.space).accepts(policy.space)
                    or {served.space, policy.space.name} == {CHOICE.name, SLATE.name},
                    f"{self.name} holds another kind of action than this policy's. Start a new journal.",
                )
            require(len(known) < limits.LOGGERS, f"{self.name} has too many loggers. Start a new journal.")
            taken, stem = {key(row[1]) for row in known}, stem.strip() or "policy"
            names = (stem if k == 1 else f"{stem}-{k}" for k in count(1))
            name = next(name for name in names if key(name) not in taken)
            served = Served(len(known) + 1, name, explore, policy.schema.item, policy.space.name, own_actions)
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

    def add_decision(self, name: str | None, rows: Sequence[Sequence[Any]], is_slate: bool) -> int:
        """The rows lack their numbers, of which the first is returned. `name` is the caller's own id."""
        first = self.last_decision() + 1
        numbered = [(number, *row) for number, row in enumerate(rows, first)]
        self.connection.executemany("INSERT INTO decisions VALUES (?, ?, ?, ?, ?, ?, ?, ?)", numbered)
        if is_slate:
            self.connection.executemany(
                "INSERT INTO slots VALUES (?, ?)", [(first + k, k + 1) for k in range(len(rows))]
            )
        if name is not None:
            self.connection.execute("INSERT INTO names VALUES (?, ?)", (name, first))
        return first

    def length(self, number: int) -> int:
        """Of the slate that begins with this decision; 0 if it is none."""
        query = "SELECT count(*) FROM slots WHERE decision BETWEEN ? AND ? AND decision - position = ?"
        return int(self._one(query, number, number + limits.POSITIONS, number - 1))

    def _one(self, query: str, *values: Any) -> Any:
        found = self.connection.execute(query, values).fetchone()
        return found and found[0]

    def find(self, id: str) -> int | None:
        """The number of the decision with this id, the caller's or ours."""
        number = self._one("SELECT decision FROM names WHERE name = ?", id)
        if number is None and (parts := OUR_ID.fullmatch(id)):
            number = self._one(
                "SELECT number FROM decisions WHERE number = ? AND token = ?", int(parts[1]), parts[2]
            )
        return None if number is None else int(number)

    def decided(self, number: int) -> tuple[list[tuple[str, float]], bool, str]:
        """Its actions with their propensities, whether they are a slate, and its logger."""
        query = """SELECT action, propensity, name FROM decisions d JOIN loggers l ON l.number = d.logger
            WHERE d.number >= ? ORDER BY d.number LIMIT ?"""
        rows = self.connection.execute(query, [number, (length := self.length(number)) or 1]).fetchall()
        return [row[:2] for row in rows], length > 0, rows[0][2]

    def asked(self, number: int) -> tuple[dict[str, Any], list[str] | None]:
        """Return the context and the eligible actions that a decision was made for."""
        query = "SELECT context, eligible FROM decisions WHERE number = ?"
        context, eligible = self.connection.execute(query, [number]).fetchone()
        return json.loads(context), eligible and json.loads(eligible)

    def reward(self, decision: int, event: str | None) -> float | None:
        """The decision's own reward, or what this event added to it."""
        if event is None:
            found = self._one("SELECT reward FROM rewards WHERE decision = ?", decision)
        else:
            found = self._one(
                "SELECT reward FROM additions WHERE decision = ? AND event = ?", decision, event
            )
        return None if found is None else float(found)

    def total_reward(self, decision: int) -> float:
        added = self._one("SELECT total(reward) FROM additions WHERE decision = ?", decision)
        return float(added + (self.reward(decision, None) or 0))

    def add_reward(self, decision: int, event: str | None, time: float, reward: float) -> None:
        if event is None:
            self.connection.execute("INSERT INTO rewards VALUES (NULL, ?, ?, ?)", (decision, time, reward))
        else:
            self.connection.execute(
                "INSERT INTO additions VALUES (NULL, ?, ?, ?, ?)", (decision, event, time, reward)
            )
