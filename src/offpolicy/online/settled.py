"""Read a loop's settled decisions from its journal, a bounded number at a time."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from offpolicy.data.arrays import Floats, Ints
from offpolicy.online.model.examples import Examples
from offpolicy.online.store import Store

LOT_ROWS = 20_000
"""The most decisions that are held in memory at once."""


class Period(NamedTuple):
    """The decisions that were made between two updates: a row of the table `periods`.

    Attributes:
        number: Its key.
        first: The number of its first decision.
        last: That of its last.
        earliest: The earliest time of any of them.
        latest: The latest.
        settled_until: The time up to which they have been settled.
    """

    number: int
    first: int
    last: int
    earliest: float
    latest: float
    settled_until: float


@dataclass(frozen=True)
class Lot:
    """Some settled decisions in order. Each field has one entry for each.

    Attributes:
        numbers: The decision's number.
        loggers: Its logger.
        propensities: Its propensity.
        shares: The learner's share, or NaN if it was not made beside a baseline.
        examples: What the learner takes.
    """

    numbers: Ints
    loggers: list[int]
    propensities: Floats
    shares: Floats
    examples: Examples


@dataclass(frozen=True)
class SettledDecisions:
    """The decisions whose window has closed. Their rewards are those that came within it, or else 0.

    Attributes:
        store: The journal.
        window: The length of the window, in seconds.
        until: The time of the latest decisions that are settled.
        has_baseline: Whether the loop has a baseline. If so, a decision from before that counts as the
            baseline's own.
    """

    store: Store
    window: float
    until: float
    has_baseline: bool

    def _lot(self, condition: str, order: str, most: int, **values: float) -> Lot | None:
        in_time = "decision = d.number AND time <= d.time + :window"
        query = f"""
            SELECT number, logger, propensity, share, context, time, action, coalesce(baseline, propensity),
                (SELECT total(reward) FROM rewards WHERE {in_time})
                + (SELECT total(reward) FROM additions WHERE {in_time})
            FROM decisions d WHERE time <= :until AND {condition} ORDER BY number {order} LIMIT {most}"""
        rows = self.store.connection.execute(query, {"window": self.window, "until": self.until, **values})
        columns = list(zip(*sorted(rows), strict=True))
        if not columns:
            return None
        numbers, loggers, propensities, shares, contexts, times, actions, baseline, rewards = columns
        examples = Examples(
            contexts=json.loads(f"[{','.join(contexts)}]"),
            times=np.array(times),
            actions=actions,
            baseline=np.array(baseline) * self.has_baseline,
            rewards=np.array(rewards, float),
            weights=np.ones(len(numbers)),
        )
        return Lot(
            np.array(numbers), list(loggers), np.array(propensities), np.array(shares, float), examples
        )

    def newly_settled(self, period: Period) -> Iterator[Lot]:
        """Yield those of a period's decisions that no earlier update has settled."""
        condition = "number >= :first AND number <= :last AND time > :after"
        first = period.first
        while lot := self._lot(
            condition, "ASC", LOT_ROWS, first=first, last=period.last, after=period.settled_until
        ):
            yield lot
            first = int(lot.numbers[-1]) + 1

    def latest(self, last_number: int, most: int) -> Examples:
        """Return the latest settled decisions up to this one, which must be settled."""
        lot = self._lot("number <= :last", "DESC", most, last=last_number)
        assert lot is not None
        return lot.examples


def last_arrivals(store: Store) -> tuple[int, int]:
    """Return the numbers of the last reward and the last addition."""
    query = "SELECT coalesce(max(number), 0) FROM {}"
    return store.first_value(query.format("rewards")), store.first_value(query.format("additions"))


def late_arrivals(store: Store, window: float, after: tuple[int, int]) -> tuple[int, tuple[int, int]]:
    """Count the rewards and additions after these numbers that missed their window.

    Returns:
        The count, and the numbers of the last reward and the last addition.
    """
    late = 0
    last_numbers = []
    for table, number in zip(("rewards", "additions"), after, strict=True):
        query = f"""SELECT total(r.time > d.time + ? AND r.reward <> 0), coalesce(max(r.number), ?)
            FROM {table} r JOIN decisions d ON d.number = r.decision WHERE r.number > ?"""
        count, last_number = store.connection.execute(query, (window, number, number)).fetchone()
        late += int(count)
        last_numbers.append(last_number)
    return late, (last_numbers[0], last_numbers[1])
