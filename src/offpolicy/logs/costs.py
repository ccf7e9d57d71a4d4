"""What actions cost, and how much a decision may cost on average."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from offpolicy.actions.base import ActionSpace
from offpolicy.data.arrays import Floats
from offpolicy.data.ids import Actions, Vocabulary
from offpolicy.data.notices import listed
from offpolicy.errors import require
from offpolicy.logs.batches.rows import REWARD, Rows
from offpolicy.logs.columns.stated import numbers_by_action
from offpolicy.logs.log import LogData, NeededColumns, Step


@dataclass(frozen=True, eq=False)
class Costs:
    """The cost of each action, with the budget if there is one."""

    prices: Floats
    """The cost of each entry of the log's vocabulary of actions."""
    budget: float | None
    """The most that a decision may cost on average. Without one, costs are subtracted from the reward."""

    @staticmethod
    def of(
        given: Mapping[Any, float] | str | None, budget: float | None, actions: Vocabulary
    ) -> "Costs | None":
        """Read the values of `--cost` and `--budget`, and return None if no cost is given.

        Any of the log's `actions` that `given` does not name is free.
        """
        if not given:
            require(budget is None, "--budget needs --cost, to say what each action costs.")
            return None
        prices = np.zeros(len(actions))
        priced_codes = set()
        for name, price in numbers_by_action(given, "--cost", "ACTION=1,OTHER=0.4").items():
            code = actions.code(name)
            require(
                code >= 0, f'--cost: the log has no action "{name}". It has {listed(actions.tolist(), 8)}.'
            )
            require(code not in priced_codes, f'--cost names "{name}" twice.')
            prices[code] = price
            priced_codes.add(code)
        require(np.isfinite(prices).all(), "--cost must give finite numbers.")
        require(budget is None or math.isfinite(budget), "--budget must be a finite number.")
        return Costs(prices, budget)

    def least(self, rows: Rows, space: ActionSpace) -> float:
        """Return the mean cost of a decision under the cheapest possible policy on these rows."""
        eligible = rows.contexts.eligible
        if eligible is not None:
            cheapest = np.minimum.reduceat(self.at(eligible.codes), eligible.offsets[:-1])
            return float(np.average(cheapest, weights=rows.weight))
        if space.is_enumerable:
            return float(self.prices.min())
        # The cheapest set of labels holds just those whose cost is negative.
        return float(self.prices.clip(max=0).sum())

    def require_affordable(self, least: float) -> None:
        """Refuse a budget below `least`, which is what the cheapest policy would spend on a decision."""
        require(
            self.budget is None or least <= self.budget + 1e-12,
            f"`--budget {self.budget}` cannot be met: the cheapest actions cost {least:.4g} a decision.",
        )

    def at(self, codes: Floats) -> Floats:
        """Return the cost of the entries with these codes. An action that the log lacks is free."""
        is_known = (codes >= 0) & (codes < len(self.prices))
        return np.where(is_known, self.prices.take(codes, mode="clip"), 0)

    def of_actions(self, actions: Actions) -> Floats:
        """Return the cost of each row's action. A set of labels costs the sum of its labels' costs."""
        return np.bincount(actions.owners(), self.at(actions.codes), len(actions.sizes))

    def subtracted_from(self, log: LogData) -> LogData:
        """Return the log with each action's cost subtracted from its reward, unless there is a budget."""
        if self.budget is not None:
            return log
        return log.changed_by(Step(self._with_net_rewards, NeededColumns()))

    def _with_net_rewards(self, rows: Rows) -> Rows:
        net_reward = rows.reward - self.of_actions(rows.action)
        return replace(rows, outcomes=rows.outcomes | {REWARD: net_reward})
