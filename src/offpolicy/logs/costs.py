"""What actions cost, and how much a decision may cost on average."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from offpolicy.actions.base import ActionSpace
from offpolicy.data.arrays import Floats
from offpolicy.data.cells import parse
from offpolicy.data.ids import Actions, Vocabulary
from offpolicy.data.notices import listed
from offpolicy.data.sources.tables import column_of
from offpolicy.errors import InputError, require
from offpolicy.logs.log import LogData, Need, Step
from offpolicy.logs.rows import REWARD, Rows

PRICE = re.compile(r"\s*(.+?)\s*=\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*(?:,|$)")
"""An action's name may hold commas and equals signs."""


def _pairs(given: Mapping[Any, float] | str) -> list[tuple[Any, Any]]:
    if isinstance(given, Mapping):
        return list(given.items())
    require(
        isinstance(given, str) and not PRICE.sub("", given), f'--cost: write "{given}" as ACTION=1,OTHER=0.4.'
    )
    return PRICE.findall(given)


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
        for action, price in _pairs(given):
            name = parse.texts(column_of([action]))[0].as_py() or ""
            code = actions.code(name)
            require(
                code >= 0, f'--cost: the log has no action "{name}". It has {listed(actions.tolist(), 8)}.'
            )
            require(code not in priced, f'--cost names "{name}" twice.')
            try:
                prices[code] = float(price)
            except (TypeError, ValueError):
                raise InputError(f'--cost: "{price}" is not a number.') from None
            priced.add(code)
        require(np.isfinite(prices).all(), "--cost must give finite numbers.")
        require(budget is None or math.isfinite(budget), "--budget must be a finite number.")
        return Costs(prices, budget)

    def least(self, rows: Rows, space: ActionSpace) -> float:
        """What the cheapest policy would spend on these rows."""
        offers = rows.contexts.eligible
        if offers is None:
            return float(self.prices.min() if space.enumerable else self.prices.clip(max=0).sum())
        return float(
            np.average(np.minimum.reduceat(self.at(offers.codes), offers.offsets[:-1]), weights=rows.weight)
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
        return log if self.budget is not None else log.changed_by(Step(self._net, Need()))
