"""The SQL that reads a journal as it stood at one moment, while a server may still be adding to it."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from sqlite3 import Connection
from typing import Any, NamedTuple

import numpy as np

from offpolicy.data.sources.base import Delays
from offpolicy.data.sources.journal_format import UPDATED, WINDOW, JournalLogger, stored_state

SAMPLED_DELAYS = 200_000
"""The most rewards, and the most additions, whose delays are read."""


@dataclass(frozen=True)
class FixedWindow(Delays):
    """The delays of a journal that was given a window. None are sampled, since no later reward counts."""

    window: float
    """The seconds within which a reward counts."""


class DecisionColumns(NamedTuple):
    """Some consecutive decisions of a journal, with one tuple of values for each column."""

    number: tuple[int, ...]
    action: tuple[str, ...]
    reward: tuple[float | None, ...]
    """The reward with any amounts added to it, or None if nothing has come and there is no window."""
    propensity: tuple[float, ...]
    logger: tuple[int, ...]
    """The number of the logger."""
    time: tuple[float, ...]
    eligible: tuple[str | None, ...]
    """The eligible actions as a JSON array, or None if the request named none."""
    context: tuple[str, ...]
    """The context as a JSON object."""
    unexplored: tuple[float | None, ...]
    """The probability that the action would have had with no exploration, if that was recorded."""
    position: tuple[int, ...]
    """The position in a slate, from 1. It is 1 for a decision that is in no slate."""


@dataclass(frozen=True)
class JournalSnapshot:
    """The extent of a journal's tables at one moment.

    Rows only ever get added, so queries that stop at these numbers see the same rows on every pass.
    """

    last_decision: int
    """The number of the last decision, or 0 if there is none."""
    last_reward: int
    """The number of the last reward, or 0."""
    last_addition: int
    """The number of the last amount that was added to a reward, or 0."""
    has_slates: bool
    """Whether any decision is a position of a slate."""
    version: int
    """The journal's format."""
    window: float | None
    """The seconds within which a reward counts, if the journal was given a window."""
    updated: float
    """The time of a loop's latest update, or 0."""

    @staticmethod
    def take(connection: Connection, version: int) -> "JournalSnapshot":
        """Record the extent of a journal in this format version. Call it inside one transaction."""
        is_extended = version >= 2  # format 1 has no additions and no slots
        return JournalSnapshot(
            last_decision=_last_number(connection, "decisions"),
            last_reward=_last_number(connection, "rewards"),
            last_addition=_last_number(connection, "additions") if is_extended else 0,
            has_slates=is_extended and bool(connection.execute("SELECT 1 FROM slots").fetchone()),
            version=version,
            window=stored_state(connection, WINDOW) if version >= 3 else None,
            updated=(stored_state(connection, UPDATED) if version >= 3 else None) or 0.0,
        )

    def loggers(self, connection: Connection) -> list[tuple[JournalLogger, int]]:
        """Return each logger that made a decision, with how many it made. The latest used is last."""
        query = """SELECT number, name, explore, columns, made FROM loggers JOIN (
                SELECT logger, count(*) AS made, max(number) AS latest FROM decisions WHERE number <= ?
                GROUP BY logger)
            ON logger = number ORDER BY latest"""
        rows = connection.execute(query, [self.last_decision])
        return [(JournalLogger.of(*fields), decisions) for *fields, decisions in rows]

    def contexts(self, connection: Connection) -> Iterator[dict[str, Any]]:
        """Yield the context of every decision."""
        query = "SELECT context FROM decisions WHERE number <= ?"
        for (text,) in connection.execute(query, [self.last_decision]):
            yield json.loads(text)

    def has_eligible(self, connection: Connection) -> bool:
        """Say whether any decision was limited to some eligible actions."""
        query = "SELECT 1 FROM decisions WHERE eligible IS NOT NULL AND number <= ?"
        return bool(connection.execute(query, [self.last_decision]).fetchone())

    def records_unexplored(self, connection: Connection) -> bool:
        """Say whether every decision has the probability that its action would have had unexplored."""
        query = "SELECT 1 FROM decisions WHERE unexplored IS NULL AND number <= ?"
        return self.version >= 3 and not connection.execute(query, [self.last_decision]).fetchone()

    def decisions(self, connection: Connection, most: int) -> Iterator[DecisionColumns]:
        """Yield all the decisions in order, at most `most` at a time, and never part of a slate."""
        query = f"""
            SELECT d.number, d.action, {self._reward_sql}, d.propensity, d.logger, d.time, d.eligible,
                d.context, {"d.unexplored" if self.version >= 3 else "NULL"}, {self._position_sql}
            FROM decisions d
            LEFT JOIN rewards r ON r.decision = d.number AND r.number <= ? {self._in_time_sql("r")}
            WHERE d.number > ? AND d.number <= ?
            ORDER BY d.number LIMIT {most}"""
        after = 0
        while rows := connection.execute(query, [self.last_reward, after, self.last_decision]).fetchall():
            if self.has_slates and len(rows) == most:  # the last slate may go on, so it is left for later
                last_position = rows[-1][-1]
                rows = rows[:-last_position]
            decisions = DecisionColumns(*zip(*rows, strict=True))
            after = decisions.number[-1]
            yield decisions

    @property
    def _reward_sql(self) -> str:
        """The expression for the reward `r` of the decision `d` plus its additions."""
        silence = "NULL" if self.window is None else "0.0"
        if not self.last_addition:
            return f"coalesce(r.reward, {silence})"
        added = f"""(SELECT sum(reward) FROM additions a
            WHERE decision = d.number AND number <= {self.last_addition} {self._in_time_sql("a")})"""
        return f"coalesce(r.reward + {added}, r.reward, {added}, {silence})"

    def _in_time_sql(self, table: str) -> str:
        """Return the further condition that a row of rewards or additions came within any window."""
        return "" if self.window is None else f"AND {table}.time <= d.time + {float(self.window)!r}"

    def late_rewards(self, connection: Connection) -> int:
        """Count the rewards and additions, other than 0, that came after the window had closed."""
        if self.window is None:
            return 0
        query = """SELECT count(*) FROM {} r JOIN decisions d ON d.number = r.decision
            WHERE r.number <= ? AND r.time > d.time + ? AND r.reward <> 0"""
        tables = {"rewards": self.last_reward, "additions": self.last_addition}
        counts = (
            connection.execute(query.format(name), [last, self.window]) for name, last in tables.items()
        )
        return sum(cursor.fetchone()[0] for cursor in counts)

    @property
    def _position_sql(self) -> str:
        """The expression for the position of the decision `d` in its slate."""
        if not self.has_slates:
            return "1"
        return "coalesce((SELECT position FROM slots WHERE decision = d.number), 1)"

    @property
    def is_fully_rewarded(self) -> bool:
        """Whether every decision has its reward and callers add to none, so that nothing more can come."""
        return self.last_reward == self.last_decision and not self.last_addition

    def delays(self, connection: Connection) -> Delays | None:
        """Sample the delays of rewards and additions, or return None if none has come and there is no window.

        Rewards of 0 are left out, since a caller may send those when its own timer runs out.
        """
        latest = max(_latest_time(connection, "decisions", self.last_decision), self.updated)
        arrivals = []
        for table, last_number in (("rewards", self.last_reward), ("additions", self.last_addition)):
            if last_number:
                arrivals += _sampled_arrivals(connection, table, last_number)
                latest = max(latest, _latest_time(connection, table, last_number))
        if self.window is not None:
            return FixedWindow(
                decided=np.zeros(0), arrived=np.zeros(0), action=[], last=latest, window=self.window
            )
        if not arrivals:
            return None
        decided, arrived, actions = zip(*arrivals, strict=True)
        return Delays(decided=np.array(decided), arrived=np.array(arrived), action=list(actions), last=latest)


def _last_number(connection: Connection, table: str) -> int:
    """Return the number of a table's last row, or 0 if it is empty."""
    (number,) = connection.execute(f"SELECT coalesce(max(number), 0) FROM {table}").fetchone()
    return int(number)


def _latest_time(connection: Connection, table: str, last_number: int) -> float:
    """Return the latest time among a table's rows up to this number."""
    (time,) = connection.execute(f"SELECT max(time) FROM {table} WHERE number <= ?", [last_number]).fetchone()
    return float(time)


def _sampled_arrivals(connection: Connection, table: str, last_number: int) -> list[tuple[float, float, str]]:
    """Return the decision's time, the arrival's time and the action, for evenly spaced rows of a table."""
    query = f"""SELECT d.time, r.time, d.action
        FROM {table} r JOIN decisions d ON d.number = r.decision
        WHERE r.number <= ? AND r.number % ? = 0 AND r.reward <> 0"""
    stride = last_number // SAMPLED_DELAYS + 1
    return connection.execute(query, [last_number, stride]).fetchall()
