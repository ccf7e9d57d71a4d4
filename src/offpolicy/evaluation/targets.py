"""What can be evaluated."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, Protocol

import numpy as np

from offpolicy.actions.base import ActionSpace, Marginals
from offpolicy.data.arrays import CERTAIN, Floats
from offpolicy.data.ids import Actions
from offpolicy.logs.costs import Costs
from offpolicy.logs.fingerprint import AnyFingerprint
from offpolicy.logs.log import LogData, Need
from offpolicy.logs.rows import Rows
from offpolicy.logs.splits import Split, TestRows
from offpolicy.policies.baselines import fixed
from offpolicy.policies.policy import StochasticPolicy
from offpolicy.policies.slates import with_own_items_above

FAVOURITE = 0.5 + 1e-6
"""A row with a greater propensity took its logger's most probable action."""


class Target(Protocol):
    @property
    def need(self) -> Need: ...

    @property
    def is_whole(self) -> bool:
        """Whether its probability of every action is known, not just that of the logged one."""

    def chances(self, rows: Rows, draws: Floats) -> tuple[Floats, list[Marginals]]:
        """Its probability of each logged action and, from these uniform numbers, its marginals."""


@dataclass(frozen=True)
class Named:
    name: str
    target: Target
    fingerprint: AnyFingerprint | None = None
    """Of the log that it learned from."""
    tested: TestRows | None = None


@dataclass(frozen=True)
class OfPolicy:
    policy: StochasticPolicy
    is_whole: ClassVar[bool] = True

    @property
    def need(self) -> Need:
        return Need(self.policy.schema.features, raw=self.policy.schema.raw)

    def chances(self, rows: Rows, draws: Floats) -> tuple[Floats, list[Marginals]]:
        contexts = rows.contexts.read_as(self.policy.schema.features)
        if contexts.position is not None and contexts.above is None:
            contexts = with_own_items_above(self.policy, contexts, draws)
        return self.policy.assess(contexts, rows.action, draws)


@dataclass(frozen=True)
class OfProbabilities:
    """An outside model's probabilities: those in the log's column with this role, or these values."""

    given: str | Floats
    need: ClassVar[Need] = Need(decision=False)
    is_whole: ClassVar[bool] = False

    def chances(self, rows: Rows, draws: Floats) -> tuple[Floats, list[Marginals]]:
        if isinstance(self.given, str):
            return rows.targets[self.given], []
        return self.given[rows.contexts.number], []


@dataclass(frozen=True)
class OfActions:
    """An outside rule's actions: those in the log's column with this role, or these."""

    given: str | Actions
    space: ActionSpace
    need: ClassVar[Need] = Need()
    is_whole: ClassVar[bool] = True

    def chances(self, rows: Rows, draws: Floats) -> tuple[Floats, list[Marginals]]:
        taken = rows.targets[self.given] if isinstance(self.given, str) else self.given[rows.contexts.number]
        taken = self.space.restrict(taken.into(rows.action.vocabulary), rows.contexts.eligible)
        chance, marginals = self.space.follow(taken, rows.action)
        return chance, [marginals]


@dataclass(frozen=True)
class OfLogger:
    """What one logger did. It is known on that logger's own rows alone, where its weight is 1."""

    code: int
    need: ClassVar[Need] = Need(decision=False)
    is_whole: ClassVar[bool] = False

    def chances(self, rows: Rows, draws: Floats) -> tuple[Floats, list[Marginals]]:
        return np.where(rows.logger == self.code, rows.propensity, 0), []


@dataclass(frozen=True)
class Favourite:
    """Each row's logger, had it always taken its most probable action; if that has over half the chance."""

    need: ClassVar[Need] = Need(decision=False)
    is_whole: ClassVar[bool] = False

    def chances(self, rows: Rows, draws: Floats) -> tuple[Floats, list[Marginals]]:
        return (rows.propensity > FAVOURITE).astype(float), []


@dataclass(frozen=True)
class Piecewise:
    """Another policy in each block of the log."""

    split: Split
    by_block: Mapping[int, Target]
    is_whole: ClassVar[bool] = True

    @property
    def need(self) -> Need:
        return Need.of_all(target.need for target in self.by_block.values())

    def chances(self, rows: Rows, draws: Floats) -> tuple[Floats, list[Marginals]]:
        blocks, found, marginals = self.split.fold(rows), np.zeros(len(rows)), []
        for block, target in self.by_block.items():
            if len(inside := np.flatnonzero(blocks == block)):
                found[inside], parts = target.chances(rows[inside], draws[inside])
                marginals += [replace(part, rows=inside[part.rows]) for part in parts]
        return found, marginals


def cheapest(log: LogData, costs: Costs) -> Target:
    """The cheapest action on offer. Of several that cost the same, each is taken as often as the others."""
    if log.space.enumerable:
        scores = -CERTAIN * np.unique(costs.prices, return_inverse=True)[1]
    else:
        scores = -CERTAIN * np.sign(costs.prices)
    return OfPolicy(fixed(log.space, log.actions, scores.astype(float)))


def dealt_at_random(log: LogData, rows: Rows, marginals: list[Marginals]) -> Target:
    """Takes each action as often as a policy does in these rows, whatever the context."""
    shares = np.zeros(len(log.actions) + 1)
    for part in marginals:
        np.add.at(shares, part.codes, part.shares * rows.weight[part.rows, None])
    return OfPolicy(
        fixed(log.space, log.actions, log.space.scores_of_shares(shares[:-1] / rows.weight.sum()))
    )
