"""The journal's SQLite file: its format, and its rows as a log."""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from offpolicy.data.sources.base import Batch, Source, check_names
from offpolicy.data.sources.tables import json_column
from offpolicy.errors import InputError, require

FORMAT_VERSION = 1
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
    PRAGMA user_version = {FORMAT_VERSION};
    COMMIT;
"""
OWN_COLUMNS = ("action", "reward", "propensity", "logger", "decision_time")
"""A context may not use these keys, nor `eligible`, nor one that starts with `propensity_`."""


def check_format(connection: sqlite3.Connection, name: str) -> None:
    (application,), (version,) = (
        connection.execute(f"PRAGMA {p}").fetchone() for p in ("application_id", "user_version")
    )
    require(application == APPLICATION_ID, f"{name} is an SQLite file but not an offpolicy journal.")
    require(
        version <= FORMAT_VERSION,
        f"{name} has journal format {version}, "
        f"which is newer than this offpolicy can read ({FORMAT_VERSION}). "
        "Upgrade offpolicy.",
    )


@dataclass(frozen=True)
class Served:
    """A logger of the journal."""

    number: int
    name: str
    explore: float
    item: str | None
    space: str

    @staticmethod
    def of(number: int, name: str, explore: float, columns: str) -> "Served":
        stored = json.loads(columns)
        return Served(
            number, name, explore, stored["item"], "label-sets" if stored["label_sets"] else "choice"
        )

    @property
    def columns(self) -> str:
        """As format 1 stores them."""
        return json.dumps({"item": self.item, "label_sets": self.space == "label-sets"})


class Journal(Source):
    """The journal as it stood when opened: rows only ever get added, so every pass sees the same ones."""

    awaits_rewards = True
    chronological = True
    bookkeeping: tuple[str, ...] = ("decision_time",)

    def __init__(self, path: Path, name: str) -> None:
        self.path, self.name = path, name
        with self.connect() as connection:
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
            keys = "SELECT DISTINCT key FROM decisions, json_each(context) WHERE number <= ?"
            self.context_keys = [key for (key,) in connection.execute(keys, upto)]
            offers = connection.execute(
                "SELECT 1 FROM decisions WHERE eligible IS NOT NULL AND number <= ?", upto
            ).fetchone()
        self.columns = [*OWN_COLUMNS, *(["eligible"] if offers else []), *self.context_keys]
        items = [served.item for served in self.loggers if served.item]
        self.defaults = {"item": items[-1]} if items else {}
        self.space = self.loggers[0].space
        check_names(name, self.columns)

    @contextmanager
    def connect(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(f"{self.path.as_uri()}?mode=ro", uri=True)) as connection:
                check_format(connection, self.name)
                yield connection
        except (sqlite3.Error, json.JSONDecodeError) as error:
            raise InputError(f"cannot read the journal {self.name}: {error}.") from None

    def where(self, place: int) -> str:
        return f"{self.name}, decision {place}"

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        query = """
            SELECT d.number, d.action, r.reward, d.propensity, l.name, d.time, d.eligible, d.context
            FROM decisions d JOIN loggers l ON l.number = d.logger
            LEFT JOIN rewards r ON r.decision = d.number AND r.number <= ?
            WHERE d.number > ? AND d.number <= ? ORDER BY d.number LIMIT 16384"""
        after, wanted = 0, [key for key in self.context_keys if key in columns]
        with self.connect() as connection:
            while rows := connection.execute(query, [self.last_reward, after, self.last_decision]).fetchall():
                numbers, *own, offers, contexts = zip(*rows, strict=True)
                found = {name: pa.array(values) for name, values in zip(OWN_COLUMNS, own, strict=True)}
                if "eligible" in columns:
                    found["eligible"] = pa.array(
                        [offer and json.loads(offer) for offer in offers], pa.list_(pa.string())
                    )
                parsed = json.loads(f"[{','.join(contexts)}]") if wanted else []
                found |= {key: json_column([context.get(key) for context in parsed]) for key in wanted}
                after = numbers[-1]
                yield Batch(found, np.array(numbers))
