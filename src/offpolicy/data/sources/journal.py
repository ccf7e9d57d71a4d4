"""Read the SQLite journal of a server as a log."""

import json
import os
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from offpolicy.data import limits
from offpolicy.data.arrays import Column
from offpolicy.data.durations import in_words
from offpolicy.data.notices import Notice, listed
from offpolicy.data.sources.base import Batch, Delays, Source, batch_rows, check_names
from offpolicy.data.sources.journal_format import (
    INNER_MARKS,
    LOGGER_NUMBER,
    OWN_COLUMNS,
    RECORDED_UNEXPLORED,
    SLOT,
    VERSION,
    JournalLogger,
    check_format,
)
from offpolicy.data.sources.journal_snapshot import DecisionColumns, JournalSnapshot
from offpolicy.data.sources.tables import json_column
from offpolicy.errors import InputError, require

MOST_KEYS = limits.COLUMNS // 2
"""The most context keys that become columns."""
FREE_CELLS = 1_000_000
"""The number of cells, empty ones included, that the contexts may always take up as a table."""
CELLS_PER_VALUE = 100
"""The number of further cells that they may take up for each value that was sent."""
MOST_BATCH_ROWS = 1 << 14
"""The most decisions in a batch. Their contexts are parsed as Python objects, which are large."""
MOST_LOGGERS = 24
"""The most loggers that a journal has as a log. An evaluation's cost grows with them, so more are merged."""
LATEST_APART = 8
"""The number of latest loggers that are never merged."""


def _is_an_id(value: object) -> bool:
    """Say whether a JSON value is a number, or text that is not blank."""
    return isinstance(value, str | int | float) and bool(str(value).strip())


class Journal(Source):
    """A journal's decisions as a log, as it stood when it was opened. A place is a decision's number.

    Each key of the contexts becomes a column, after the `OWN_COLUMNS`.

    Attributes:
        path: The absolute path of the SQLite file.
        loggers: The logging policies that have made a decision, oldest first.
        has_slates: Whether any decision is a position of a slate.
        last_decision: The number of the last decision, which is also the number of rows.
        records_unexplored: Whether every decision has its action's probability with no exploration.
    """

    awaits_rewards = True
    is_final = True
    whole_slates = True
    clock = "decision_time"
    bookkeeping: tuple[str, ...] = ("decision_time", "logger", VERSION)

    def __init__(self, path: Path, name: str) -> None:
        self.path = path
        self.name = name
        with self.connect() as connection:
            connection.execute("BEGIN")  # one view of all the tables
            self._snapshot = JournalSnapshot.take(connection, check_format(connection, name))
            require(self._snapshot.last_decision, f"{name} holds no decisions yet.")
            loggers = self._snapshot.loggers(connection)
            self.loggers = sorted((logger for logger, _ in loggers), key=lambda logger: logger.number)
            item_key = self._item_key()
            key_counts, always_has_item = _count_keys(self._snapshot.contexts(connection), item_key)
            has_eligible = self._snapshot.has_eligible(connection)
            self.records_unexplored = self._snapshot.records_unexplored(connection)
            self._late_rewards = self._snapshot.late_rewards(connection)
        self._logger_names = _names_in_the_log(loggers)
        self._loop_actions = {logger.number: logger.actions for logger in self.loggers if logger.actions}
        has_eligible |= len({frozenset(actions) for actions in self._loop_actions.values()}) > 1
        self.has_slates = self._snapshot.has_slates
        self.last_decision = self._snapshot.last_decision
        self.space = self.loggers[0].space
        self.points = tuple(chain.from_iterable(served.points for served in self.loggers))
        self._choose_context_keys(key_counts)
        self._set_columns(has_eligible)
        if self.has_slates:
            self.defaults = dict(SLOT)
        follows_items = any(served.item for served in self.loggers)
        if always_has_item and (follows_items or (self.space == "choice" and not self.has_slates)):
            self.defaults = {**self.defaults, "item": item_key}

    def _item_key(self) -> str:
        """Return the context key for the current item, as the latest logger that has one names it."""
        return next((served.item for served in reversed(self.loggers) if served.item), "item")

    def _choose_context_keys(self, key_counts: Counter[str]) -> None:
        """Split the contexts' keys into those that become columns and those that are left out."""
        kept = {name for name in self._affordable_keys(key_counts) if not INNER_MARKS.search(name)}
        self._context_keys = [name for name in key_counts if name in kept]
        self._rare_keys = [name for name in key_counts if name not in kept]

    def _affordable_keys(self, key_counts: Counter[str]) -> set[str]:
        """Return every key if the table can afford that, and otherwise only the common and the needed ones.

        Each key is a column of every row, so callers who make keys up would make reading quadratic.
        """
        rows = self.last_decision
        affordable_cells = FREE_CELLS + CELLS_PER_VALUE * key_counts.total()
        if len(key_counts) <= MOST_KEYS and len(key_counts) * rows <= affordable_cells:
            return set(key_counts)
        least = max(rows / CELLS_PER_VALUE, 2)
        common = {name for name, count in key_counts.most_common(MOST_KEYS) if count >= least}
        return self.needed_keys(key_counts) | common | {"exclude"}

    def needed_keys(self, sent: Iterable[str]) -> set[str]:
        """Return those of the sent keys that must be columns however rare they are. A subclass has some."""
        return set()

    def _set_columns(self, has_eligible: bool) -> None:
        """List the columns: the journal's own, the context keys, and those of slates."""
        self.columns = list(OWN_COLUMNS)
        if has_eligible:
            self.columns.append("eligible")
        if len(set(self._logger_names.values())) < len(self.loggers):
            self.columns.append(VERSION)
        self.columns += self._context_keys
        if self.has_slates:
            self.columns += SLOT.values()
        check_names(self.name, self.columns)

    @contextmanager
    def connect(self) -> Iterator[sqlite3.Connection]:
        """Open the file for reading only. SQLite's errors within the block become an `InputError`."""
        # SQLite makes side files even to read. Where it cannot, and no server has made them, nothing writes.
        is_frozen = not os.access(self.path.parent, os.W_OK) and not Path(f"{self.path}-wal").exists()
        mode = "immutable=1" if is_frozen else "mode=ro"
        try:
            with closing(sqlite3.connect(f"{self.path.as_uri()}?{mode}", uri=True)) as connection:
                check_format(connection, self.name)
                yield connection
        except (sqlite3.Error, json.JSONDecodeError) as error:
            raise InputError(f"cannot read the journal {self.name}: {error}.") from None

    @property
    def notices(self) -> list[Notice]:
        """The warnings about context keys and late rewards that were left out, if any were."""
        notices = []
        if self._rare_keys:
            fact = "Context keys that hardly any decision has are left out"
            message = f"{fact}: {listed(self._rare_keys, 3)}. Send such names as the members of one list."
            notices.append(Notice("rare-keys", message, _without_cells=f"{fact}."))
        if self._late_rewards:
            message = (
                f"Rewards that came more than {in_words(self._snapshot.window or 0)} after their decisions "
                f"do not count, and there are {self._late_rewards:,}. To count them, serve the journal with "
                "a longer window."
            )
            notices.append(Notice("missed-window", message))
        return notices

    def where(self, place: int) -> str:
        """Name a row by its decision's number."""
        return f"{self.name}, decision {place}"

    def delays(self) -> Delays | None:
        """Return a sample of the rewards' delays, or None if no reward has come or none is outstanding."""
        if self._snapshot.is_fully_rewarded and self._snapshot.window is None:
            return None
        with self.connect() as connection:
            return self._snapshot.delays(connection)

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        """Yield the decisions in order, with the journal's own columns and those that are asked for."""
        most = min(batch_rows(len(columns)), MOST_BATCH_ROWS)
        wanted_keys = set(self._context_keys).intersection(columns)
        with self.connect() as connection:
            for decisions in self._snapshot.decisions(connection, most):
                cells = self._own_cells(decisions)
                if self.has_slates:
                    cells |= _slate_cells(decisions)
                if "eligible" in columns:
                    cells["eligible"] = self._eligible_cells(decisions)
                cells |= _context_cells(decisions, wanted_keys)
                yield Batch(cells, np.array(decisions.number))

    def _own_cells(self, decisions: DecisionColumns) -> dict[str, Column]:
        """Return the `OWN_COLUMNS` of some decisions, and what else the journal knows of their loggers."""
        numbers, logger_of_row = np.unique(decisions.logger, return_inverse=True)
        loggers = [self.logger_by_number[number] for number in numbers.tolist()]
        return {
            "action": pa.array(decisions.action),
            "reward": pa.array(decisions.reward),
            "propensity": pa.array(decisions.propensity),
            "logger": pa.array([self._logger_names[logger.number] for logger in loggers]).take(logger_of_row),
            "decision_time": pa.array(decisions.time),
            VERSION: pa.array([logger.name for logger in loggers]).take(logger_of_row),
            LOGGER_NUMBER: pa.array(decisions.logger),
            RECORDED_UNEXPLORED: pa.array(decisions.unexplored, pa.float64()),
        }

    @cached_property
    def logger_by_number(self) -> dict[int, JournalLogger]:
        """The loggers, by their numbers."""
        return {logger.number: logger for logger in self.loggers}

    def _eligible_cells(self, decisions: DecisionColumns) -> Column:
        """Return each decision's list of eligible actions, or else its loop's, or else null."""
        lists = {text: json.loads(text) for text in set(decisions.eligible) if text}
        pairs = zip(decisions.eligible, decisions.logger, strict=True)
        cells = [lists[text] if text else self._loop_actions.get(logger) for text, logger in pairs]
        return pa.array(cells, pa.list_(pa.string()))


def _names_in_the_log(loggers: Sequence[tuple[JournalLogger, int]]) -> dict[int, str]:
    """Return each logger's name in the log, by its number, given its decisions, with the latest used last.

    Where there are too many, the earlier ones are merged into runs with like numbers of decisions, named as
    "v1 to v40". A run is a logging policy too, one that changed with time, and its propensities are exact.
    """
    names = {logger.number: logger.name for logger, _ in loggers}
    if len(loggers) <= MOST_LOGGERS:
        return names
    earlier = loggers[:-LATEST_APART]
    sizes = np.array([decisions for _, decisions in earlier])
    run_of_logger = (np.cumsum(sizes) - sizes) * (MOST_LOGGERS - LATEST_APART) // sizes.sum()
    for run in np.split(np.arange(len(earlier)), np.flatnonzero(np.diff(run_of_logger)) + 1):
        members = [earlier[place][0] for place in run]
        if len(members) > 1:
            names |= {member.number: f"{members[0].name} to {members[-1].name}" for member in members}
    return names


def _count_keys(contexts: Iterable[dict[str, Any]], item_key: str) -> tuple[Counter[str], bool]:
    """Return the number of contexts that have each key, and whether all have an id under `item_key`."""
    key_counts: Counter[str] = Counter()
    always_has_item = True
    for context in contexts:
        key_counts.update(context.keys())
        always_has_item = always_has_item and _is_an_id(context.get(item_key))
    return key_counts, always_has_item


def _slate_cells(decisions: DecisionColumns) -> dict[str, Column]:
    """Return each decision's slate and position. A slate's id is the number before its first decision's."""
    return {
        SLOT["slate"]: pa.array(np.subtract(decisions.number, decisions.position)),
        SLOT["position"]: pa.array(decisions.position),
    }


def _context_cells(decisions: DecisionColumns, keys: set[str]) -> dict[str, Column]:
    """Return a column for each of these context keys."""
    if not keys:
        return {}
    contexts = json.loads(f"[{','.join(decisions.context)}]")  # one call is faster than one for each
    return {name: json_column([context.get(name) for context in contexts]) for name in keys}
