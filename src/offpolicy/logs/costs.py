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
    prices: Floats
    """Of each entry of the log's vocabulary."""
    budget: float | None
    """Without one, costs are taken off the reward."""

    @staticmethod
    def of(
        given: Mapping[Any, float] | str | None, budget: float | None, actions: Vocabulary
    ) -> "Costs | None":
        if not given:
            require(budget is None, "--budget needs --cost, to say what each action costs.")
            return None
        prices, priced = np.zeros(len(actions)), set()
        for name, price in numbers_by_action(given, "--cost", "ACTION=1,OTHER=0.4").items():
            code = actions.code(name)
            require(
                code >= 0, f'--cost: the log has no action "{name}". It has {listed(actions.tolist(), 8)}.'
            )
            require(code not in priced, f'--cost names "{name}" twice.')
            prices[code] = price
            priced.add(code)
        require(np.isfinite(prices).all(), "--cost must give finite numbers.")
        require(budget is None or math.isfinite(budget), "--budget must be a finite number.")
        return Costs(prices, budget)

    def least(self, rows: Rows, space: ActionSpace) -> float:
        """What the cheapest policy would spend on these rows."""
        eligible = rows.contexts.eligible
        if eligible is None:
            return float(self.prices.min() if space.is_enumerable else self.prices.clip(max=0).sum())
        return float(
            np.average(
                np.minimum.reduceat(self.at(eligible.codes), eligible.offsets[:-1]), weights=rows.weight
            )
        )

    def insist_affordable(self, least: float) -> None:
        """`least` is what the cheapest policy would spend."""
        require(
            self.budget is None or least <= self.budget + 1e-12,
            f"`--budget {self.budget}` cannot be met: the cheapest actions cost {least:.4g} a decision.",
        )

    def at(self, codes: Floats) -> Floats:
        """An action that the log lacks is free."""
        return np.where((codes >= 0) & (codes < len(self.prices)), self.prices.take(codes, mode="clip"), 0)

    def of_actions(self, actions: Actions) -> Floats:
        """A set of labels costs their sum."""
        return np.bincount(actions.owners(), self.at(actions.codes), len(actions.sizes))

    def _net(self, rows: Rows) -> Rows:
        return replace(rows, outcomes=rows.outcomes | {REWARD: rows.reward - self.of_actions(rows.action)})

    def taken_off(self, log: LogData) -> LogData:
        return log if self.budget is not None else log.changed_by(Step(self._net, NeededColumns()))
