"""Exploration that keeps to a budget."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from offpolicy.data.arrays import Floats, Ints
from offpolicy.data.ids import Vocabulary
from offpolicy.models.scoring.records import Record, to_record


def exploration_probabilities(prices: Floats, is_offered: Floats, thrift: float) -> Floats:
    """Return each row's probabilities of exploring its actions: 1 / (1 + thrift × extra cost), normalised.

    Args:
        prices: The cost of each action, with shape (rows, actions). Its extra cost is that over the row's
            cheapest eligible action.
        is_offered: A mark on the eligible actions, with the same shape.
        thrift: At 0 the choice is uniform. At a high value every dearer action gets about the same part of
            the money, so none goes untried.
    """
    cheapest = np.where(is_offered, prices, np.inf).min(axis=1, keepdims=True)
    odds = is_offered / (1 + thrift * (prices - cheapest).clip(min=0))
    return np.asarray(odds / odds.sum(axis=1, keepdims=True))


@dataclass(frozen=True, eq=False)
class Pricing:
    """The costs and the budget that a policy was learned with.

    Attributes:
        costs: The cost of each action by its id. Any other action is free.
        budget: The most that a decision may cost on average, or None.
        thrift: The least `thrift` of `exploration_probabilities` at which exploring keeps to the budget.
    """

    costs: dict[str, float]
    budget: float | None = None
    thrift: float = 0.0

    @cached_property
    def _cost_table(self) -> tuple[Vocabulary, Floats]:
        """The actions that have a cost, and those costs followed by a 0, which the code -1 finds."""
        return Vocabulary(list(self.costs)), np.array([*self.costs.values(), 0.0])

    def cost_of(self, action: str) -> float:
        """Return what one action costs."""
        names, costs = self._cost_table
        return float(costs[names.code(action)])

    def exploring(self, vocabulary: Vocabulary, eligible: Ints | None) -> Floats | None:
        """Return the probabilities with which actions are explored, or None where they are uniform.

        They have the shape of `eligible`, the padded codes of each row. Without those they are one row, over
        the whole vocabulary.
        """
        if not self.thrift:
            return None
        codes = np.arange(len(vocabulary))[None] if eligible is None else eligible
        names, costs = self._cost_table
        return exploration_probabilities(costs[names.translate(vocabulary, codes)], codes >= 0, self.thrift)

    def record(self) -> dict[str, Any]:
        """Return the costs and the budget as a policy file holds them."""
        return to_record(
            self, costs=[{"action": action, "cost": cost} for action, cost in self.costs.items()]
        )

    @staticmethod
    def restore(record: Record) -> "Pricing":
        """Read the costs and the budget from a policy file."""
        return Pricing(
            costs={str(entry["action"]): float(entry["cost"]) for entry in record["costs"]},
            budget=None if record["budget"] is None else float(record["budget"]),
            thrift=abs(float(record["thrift"])),
        )
