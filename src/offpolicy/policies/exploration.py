"""Exploration that keeps to a budget."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from offpolicy.data.arrays import Floats, Ints
from offpolicy.data.ids import Vocabulary


def thrifty_shares(prices: Floats, is_offered: Floats, thrift: float) -> Floats:
    """Return each row's probabilities of exploring its actions: 1 / (1 + thrift × extra cost), normalised.

    The extra cost is over the row's cheapest action. With no thrift the choice is uniform. With much, every
    dearer action gets about the same part of the money, so none goes untried.
    """
    cheapest = np.where(is_offered, prices, np.inf).min(axis=1, keepdims=True)
    odds = is_offered / (1 + thrift * (prices - cheapest).clip(min=0))
    return np.asarray(odds / odds.sum(axis=1, keepdims=True))


@dataclass(frozen=True, eq=False)
class Pricing:
    """The costs and the budget that a policy was learned with."""

    costs: dict[str, float]
    """By action. The others are free."""
    budget: float | None = None
    thrift: float = 0.0
    """The least at which exploring spends no more than the budget."""

    @cached_property
    def _priced(self) -> tuple[Vocabulary, Floats]:
        return Vocabulary(list(self.costs)), np.array([*self.costs.values(), 0.0])

    def cost_of(self, action: str) -> float:
        """Return what one action costs."""
        names, prices = self._priced
        return float(prices[names.code(action)])

    def exploring(self, vocabulary: Vocabulary, eligible: Ints | None) -> Floats | None:
        """Return the probabilities of exploring each row's padded offers, or None where they are uniform."""
        if not self.thrift:
            return None
        codes = np.arange(len(vocabulary))[None] if eligible is None else eligible
        names, prices = self._priced
        return thrifty_shares(prices[names.translate(vocabulary, codes)], codes >= 0, self.thrift)

    def record(self) -> dict[str, Any]:
        """Return it as a policy file holds it."""
        costs = [{"action": action, "cost": cost} for action, cost in self.costs.items()]
        return {"costs": costs, "budget": self.budget, "thrift": self.thrift}

    @staticmethod
    def restore(record: Mapping[str, Any]) -> "Pricing":
        """Read it from a policy file."""
        costs = {str(entry["action"]): float(entry["cost"]) for entry in record["costs"]}
        budget = None if record["budget"] is None else float(record["budget"])
        return Pricing(costs, budget, abs(float(record["thrift"])))
