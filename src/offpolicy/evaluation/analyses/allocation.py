"""The policies along a frontier: who would get which action at each budget, with targeting and without.

A targeted policy takes in each row the action with the highest predicted reward less a multiplier times its
cost. That is the best use of its budget, if the predictions are right (Sverdrup and others, 2024).
An untargeted one ranks the actions in the same order for everybody.

A table here has shape (rows, k), for k of the eligible actions.
"""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from offpolicy.data.arrays import Floats, Ints, blocks
from offpolicy.data.hashing import uniform
from offpolicy.logs.batches.rows import Rows
from offpolicy.logs.costs import Costs
from offpolicy.logs.log import NeededColumns
from offpolicy.policies.policy import StochasticPolicy

POINTS = 11
"""The number of evenly spaced budgets."""
MOST_ACTIONS = 200
"""Where rows list no eligible actions, only this many of the commonest are considered."""
MOST_SINGLE_ACTIONS = 8
"""This many of the most promising actions are each tried for everybody."""
FITTING_CELLS = 300_000
"""The most rows × actions from which the multipliers are found."""
BISECTIONS = 32
JITTER = 1e-3
"""Each row's multiplier is moved at random by up to this share of a typical one, which breaks ties."""
JITTER_SALT = 0x51A1


class RewardTable(Protocol):
    """A model that predicts the reward of any action in any row. Higher is better."""

    @property
    def need(self) -> NeededColumns:
        """The columns that it reads."""

    def table(self, rows: Rows, codes: Ints) -> Floats:
        """Predict the rewards of the log's actions with these codes, in the same shape."""


@dataclass(frozen=True)
class OwnRewards:
    """The reward model that a learned policy keeps.

    Attributes:
        model: A policy whose scores are the expected rewards, on the user's scale.
        sign: -1 if those are losses, and otherwise 1.
    """

    model: StochasticPolicy
    sign: int

    @property
    def need(self) -> NeededColumns:
        """The columns that the model reads."""
        return NeededColumns(self.model.schema.features)

    def table(self, rows: Rows, codes: Ints) -> Floats:
        """Predict the rewards. An action that the model does not know gets the worst of its row."""
        scoring = self.model.scorer.prepare(rows.contexts.read_as(self.model.schema.features))
        own_codes = scoring.actions.translate(rows.action.vocabulary, codes)
        rewards = self.sign * scoring.score(np.arange(len(rows)), own_codes)
        return np.where(own_codes >= 0, rewards, rewards.min(axis=1, keepdims=True))


@dataclass(frozen=True, eq=False)
class Allocator:
    """Chooses each row's action under every policy of a frontier.

    Attributes:
        rewards: The model of the reward.
        costs: The actions' costs.
        shortlist: The codes of the actions to consider in rows that list no eligible ones.
        unit: A multiplier of a typical size.
        multipliers: The multiplier of each targeted policy, in rising order of cost.
        rankings: For each untargeted policy, a score for each action of the log. The highest is taken.
    """

    rewards: RewardTable
    costs: Costs
    shortlist: Ints
    unit: float = 1.0
    multipliers: tuple[float, ...] = ()
    rankings: tuple[Floats, ...] = ()

    @staticmethod
    def fit(rewards: RewardTable, costs: Costs, sample: Rows, spent: float) -> "Allocator | None":
        """Find the policies from a sample of the rows, or return None if no choice changes the cost.

        The budgets run from the least possible to what seems worth spending or, if that is more, to twice
        as far as the policy under evaluation goes. That one costs `spent`.
        """
        allocator = Allocator(rewards, costs, _shortlist(sample, costs))
        width = allocator._codes(sample[:1000]).shape[1]
        sample = sample[:: len(sample) * width // FITTING_CELLS + 1]
        tables = allocator._tables(sample)
        least, most = tables.mean_cost(-tables.costs), tables.mean_cost(tables.costs)
        if most - least <= 1e-9 * np.abs(costs.prices).max():
            return None
        unit = (_spread(tables.rewards) or 1.0) / _spread(tables.costs)
        limit = max(tables.mean_cost(tables.rewards), 2 * max(spent, costs.budget or 0) - least)
        limit = most if limit - least < 0.1 * (most - least) and spent <= least else min(limit, most)
        multipliers = [tables.multiplier_for(budget, unit) for budget in np.linspace(least, limit, POINTS)]
        multipliers[0] = np.inf
        return replace(
            allocator, unit=unit, multipliers=tuple(multipliers), rankings=_rankings(tables, costs, unit)
        )

    def choices(self, rows: Rows) -> tuple[Ints, Floats]:
        """Return each policy's action in each row, and the least that each row could cost.

        The actions have shape (policies, rows). The targeted policies come first.
        """
        eligible = rows.contexts.eligible
        width = len(self.shortlist) if eligible is None else int(eligible.sizes.max())
        chosen = np.zeros((len(self.multipliers) + len(self.rankings), len(rows)), np.int32)
        least_costs = np.zeros(len(rows))
        for run in blocks(len(rows), width):
            tables = self._tables(rows[run])
            for number, multiplier in enumerate(self.multipliers):
                chosen[number, run] = tables.best(tables.net(multiplier, self.unit))
            for number, ranking in enumerate(self.rankings, len(self.multipliers)):
                chosen[number, run] = tables.best(ranking[tables.codes])
            least_costs[run] = tables.costs.min(axis=1)
        return chosen, least_costs

    def _codes(self, rows: Rows) -> Ints:
        """Return the table of eligible actions. A row that has fewer than others repeats its first."""
        if rows.contexts.eligible is None:
            return np.tile(self.shortlist, (len(rows), 1))
        codes = rows.contexts.eligible.padded()
        return np.where(codes >= 0, codes, codes[:, :1])

    def _tables(self, rows: Rows) -> "_Tables":
        codes = self._codes(rows)
        jitter = uniform(rows.contexts.number, JITTER_SALT) - 0.5
        return _Tables(codes, self.rewards.table(rows, codes), self.costs.at(codes), rows.weight, jitter)


@dataclass(frozen=True)
class _Tables:
    """The eligible actions of some rows with their predicted rewards and costs, and each row's jitter."""

    codes: Ints
    rewards: Floats
    costs: Floats
    weight: Floats
    jitter: Floats

    def net(self, multiplier: float, unit: float) -> Floats:
        """Return the rewards less a multiplier times the costs. An infinite one leaves only the cheapest."""
        if np.isinf(multiplier):
            return np.where(self.costs == self.costs.min(axis=1, keepdims=True), self.rewards, -np.inf)
        return self.rewards - (multiplier + JITTER * unit * self.jitter[:, None]) * self.costs

    def best(self, scores: Floats) -> Ints:
        """Return the code of the action with the highest score in each row."""
        return np.asarray(self.codes[np.arange(len(scores)), scores.argmax(axis=1)])

    def mean_cost(self, scores: Floats) -> float:
        """Return the mean cost of taking the action with the highest score in each row."""
        return float(
            np.average(self.costs[np.arange(len(scores)), scores.argmax(axis=1)], weights=self.weight)
        )

    def multiplier_for(self, budget: float, unit: float) -> float:
        """Find the least multiplier that keeps to a budget. It is negative where more is spent than pays."""
        low, high = -1.0, 1.0  # the bisection is on t, where a multiplier is unit·t / (1 - |t|)
        for _ in range(BISECTIONS):
            middle = (low + high) / 2
            if self.mean_cost(self.net(unit * middle / (1 - abs(middle)), unit)) <= budget + 1e-12:
                high = middle
            else:
                low = middle
        return unit * high / (1 - abs(high)) if high < 1 else np.inf


def _spread(table: Floats) -> float:
    """Return the typical gap between the entries of a row."""
    return float(np.sqrt(table.var(axis=1).mean()))


def _shortlist(sample: Rows, costs: Costs) -> Ints:
    """Return the codes of the commonest actions, together with the commonest of those that cost least."""
    commonest_first = np.argsort(-sample.entry_weights(), kind="stable")
    cheapest = commonest_first[costs.prices[commonest_first].argmin()]
    return np.unique([*commonest_first[:MOST_ACTIONS], cheapest])


def _rankings(tables: _Tables, costs: Costs, unit: float) -> tuple[Floats, ...]:
    """Return the rankings of the actions that are worth mixing, in order to spend without targeting.

    Some weigh each action's mean predicted reward against its cost. The others put one promising action
    first and the cheapest next, so that the verdict's rows can overrule the model.
    """
    action_count = len(costs.prices)
    advantages = tables.rewards - tables.rewards.mean(axis=1, keepdims=True)
    times_eligible = np.bincount(tables.codes.ravel(), minlength=action_count)
    values = np.bincount(tables.codes.ravel(), advantages.ravel(), action_count) / times_eligible.clip(min=1)
    cheapest_first = np.argsort(np.lexsort((values, -costs.prices))).astype(float)

    trade_offs = [values - multiplier * unit * costs.prices for multiplier in (0, 0.25, 0.5, 1, 2, 4)]
    shortfalls = np.min([scores[times_eligible > 0].max() - scores for scores in trade_offs], axis=0)
    promising = np.argsort(np.where(times_eligible > 0, shortfalls, np.inf))[:MOST_SINGLE_ACTIONS]
    favouring = [cheapest_first + action_count * (np.arange(action_count) == code) for code in promising]

    distinct: dict[bytes, Floats] = {}
    for ranking in (cheapest_first, *favouring, *trade_offs):
        distinct.setdefault(tables.best(ranking[tables.codes]).tobytes(), ranking)
    return tuple(distinct.values())
