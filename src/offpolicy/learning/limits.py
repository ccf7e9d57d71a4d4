"""A budget and guards, each met by one multiplier on its cost or outcome, which is found by bisection."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import ndtri

from offpolicy.data.arrays import Floats, Ints
from offpolicy.data.notices import Notice
from offpolicy.evaluation.guards import Guard
from offpolicy.learning.validation import mean_and_error
from offpolicy.models.encoding.rows import EncodedRows

OUT_OF_REACH = "guard-out-of-reach"
PASSING_CHANCE = 0.9
"""That is aimed at for each guard."""
STRONGEST = 1e4
"""A multiplier, in units at which its table varies as much as the reward's does."""
ROUNDS = 4
"""Over several limits, each of which moves the others."""
Choose = Callable[[Floats], Floats]
"""From what is taken off each offer's reward, to the policy's chance of each."""


@dataclass(frozen=True)
class Limit:
    table: Floats
    """Rows × offers of what is to be kept low."""
    excess: Callable[[Floats], float]
    """By how much a policy with these chances is too high."""


def budget_limit(data: EncodedRows, prices: Floats, budget: float) -> Limit:
    """One standard error is kept in hand, since new rows are not these."""

    def excess(chances: Floats) -> float:
        return sum(mean_and_error((chances * prices).sum(axis=1), data.weight, data.unit)) - budget - 1e-12

    return Limit(prices, excess)


@dataclass(frozen=True)
class GuardEstimate:
    """How a policy would stand with a guard. `data` has the outcome as its reward."""

    guard: Guard
    data: EncodedRows
    table: Floats
    located: Ints
    rival: Floats
    """Each row's importance weight under the rival."""
    test_ratio: float
    """Test rows for each of these rows; 0 if there will be no test."""
    level: float
    allowance: float = 0.0

    def change(self, chances: Floats) -> tuple[float, float]:
        """Doubly robust, less the bound; and the room that the test's interval, and luck, will need."""
        data, rows = self.data, np.arange(len(chances))
        weight = chances[rows, self.located] / data.denominator
        values = (chances * self.table).sum(axis=1) + weight * (data.reward - self.table[rows, self.located])
        ours, theirs = (
            np.average(y, weights=data.weight * w) for y, w in ((values, 1), (data.reward, self.rival))
        )
        influence = weight * (data.reward - ours) - self.rival * (data.reward - theirs)
        error, reach = mean_and_error(influence, data.weight, data.unit)[1], -ndtri((1 - self.level) / 2)
        room = reach * error
        if self.test_ratio:
            tested = error / np.sqrt(self.test_ratio)
            room = reach * tested + ndtri(PASSING_CHANCE) * np.hypot(error, tested)
        return float(self.guard.side * (ours - theirs - self.guard.bound(theirs))), float(room)

    @property
    def limit(self) -> Limit:
        return Limit(self.guard.side * self.table, lambda chances: sum(self.change(chances)) - self.allowance)

    def modelled_limit(self, table: Floats, held_out: Floats) -> Limit:
        """For a policy that minds this table. It may exceed the `held_out` one by what that has spare."""

        def modelled(chances: Floats) -> float:
            return float(
                self.guard.side * np.average((chances * self.table).sum(axis=1), weights=self.data.weight)
            )

        most = modelled(held_out) - self.limit.excess(held_out)
        return Limit(self.guard.side * table, lambda chances: modelled(chances) - most)

    def within_reach(self, strongest: Floats) -> tuple["GuardEstimate | None", list[Notice]]:
        """`strongest` are the chances of the policy that minds this guard alone."""
        change, room = self.change(strongest)
        if change + room <= 0:
            return self, []
        if change > 0:
            message = f'No policy seems able to meet "{self.guard.text}", so it was not sought. Loosen it.'
            return None, [Notice(OUT_OF_REACH, message)]
        message = (
            f'"{self.guard.text}" can be met, but this log is probably too short to show it. '
            "Log more rows, or loosen it."
        )
        # All the room cannot be had, so the aim is half of the way from the bound to what can.
        return replace(self, allowance=change / 2 + room), [Notice(OUT_OF_REACH, message)]


def unit_of(rewards: Floats, table: Floats) -> float:
    """The multiplier at which a table's gaps between offers are as large as the rewards'."""
    ours, theirs = (float(np.sqrt(one.var(axis=1).mean())) for one in (rewards, table))
    return (ours or 1.0) / (theirs or 1.0)


def bisected(meets: Callable[[float], bool], unit: float, steps: int) -> float:
    """The least multiplier that meets a limit, or the strongest if none does."""
    if meets(0.0):
        return 0.0
    low, high = 0.0, STRONGEST / (STRONGEST + 1)
    for _ in range(steps):
        middle = (low + high) / 2
        low, high = (low, middle) if meets(unit * middle / (1 - middle)) else (middle, high)
    return unit * high / (1 - high)


def penalty(limits: Sequence[Limit], multipliers: Sequence[float]) -> Floats:
    return np.asarray(sum(weight * limit.table for limit, weight in zip(limits, multipliers, strict=True)))


def multipliers(rewards: Floats, limits: Sequence[Limit], choose: Choose, steps: int) -> list[float]:
    """The last limit is settled last, and so is the surest to hold."""
    found = [0.0] * len(limits)

    def meets(number: int, multiplier: float) -> bool:
        found[number] = multiplier
        return limits[number].excess(choose(penalty(limits, found))) <= 0

    for _ in range(ROUNDS if len(limits) > 1 else 1):
        before = list(found)
        for number, limit in enumerate(limits):
            found[number] = bisected(partial(meets, number), unit_of(rewards, limit.table), steps)
        if np.allclose(before, found, rtol=0.01):
            break
    return found
