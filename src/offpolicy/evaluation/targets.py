"""What can be evaluated."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, Protocol

import numpy as np

from offpolicy.actions import CHOICE
from offpolicy.actions.amounts import STEPS, Amount
from offpolicy.actions.base import ActionSpace, Marginals
from offpolicy.actions.choice import softmax
from offpolicy.data.arrays import CERTAIN, Floats
from offpolicy.data.cells import parse
from offpolicy.data.ids import Actions
from offpolicy.logs.batches.rows import Rows
from offpolicy.logs.checks.fingerprint import AnyFingerprint
from offpolicy.logs.costs import Costs
from offpolicy.logs.log import LogData, NeededColumns
from offpolicy.logs.splits import Split, TestRows
from offpolicy.policies.amounts import AmountScorer
from offpolicy.policies.baselines import FixedScorer, fixed
from offpolicy.policies.policy import StochasticPolicy
from offpolicy.policies.slates import with_own_items_above

FAVOURITE = 0.5 + 1e-6
"""A row with a greater propensity took its logger's most probable action."""


class Target(Protocol):
    @property
    def need(self) -> NeededColumns: ...

    @property
    def has_full_distribution(self) -> bool:
        """Whether its probability of every action is known, not just that of the logged one."""

    def probabilities(self, rows: Rows, draws: Floats) -> tuple[Floats, list[Marginals]]:
        """Its probability of each logged action and, from these uniform numbers, its marginals."""


@dataclass(frozen=True)
class NamedPolicy:
    name: str
    target: Target
    fingerprint: AnyFingerprint | None = None
    """Of the log that it learned from."""
    tested: TestRows | None = None
    guards: tuple[str, ...] = ()
    """That it was learned with."""


@dataclass(frozen=True)
class PolicyTarget:
    policy: StochasticPolicy
    has_full_distribution: ClassVar[bool] = True

    @property
    def need(self) -> NeededColumns:
        return NeededColumns(self.policy.schema.features, raw=self.policy.schema.raw)

    def probabilities(self, rows: Rows, draws: Floats) -> tuple[Floats, list[Marginals]]:
        contexts = rows.contexts.read_as(self.policy.schema.features)
        if contexts.position is not None and contexts.above is None:
            contexts = with_own_items_above(self.policy, contexts, draws)
        return self.policy.assess(contexts, rows.action, draws)


@dataclass(frozen=True)
class ProbabilityTarget:
    """An outside model's probabilities: those in the log's column with this role, or these values."""

    given: str | Floats
    space: ActionSpace = CHOICE
    """Says how the values, if they are densities, become probabilities."""
    need: ClassVar[NeededColumns] = NeededColumns(decision=False)
    has_full_distribution: ClassVar[bool] = False

    def probabilities(self, rows: Rows, draws: Floats) -> tuple[Floats, list[Marginals]]:
        if isinstance(self.given, str):
            return rows.targets[self.given], []
        return self.given[rows.contexts.number] * self.space.units(rows.action), []


@dataclass(frozen=True)
class ActionTarget:
    """An outside rule's actions: those in the log's column with this role, or these."""

    given: str | Actions
    space: ActionSpace
    need: ClassVar[NeededColumns] = NeededColumns()
    has_full_distribution: ClassVar[bool] = True

    def probabilities(self, rows: Rows, draws: Floats) -> tuple[Floats, list[Marginals]]:
        chance, marginals = self.space.follow(self.taken(rows), rows.action)
        return chance, [marginals]

    def taken(self, rows: Rows) -> Actions:
        """Return the action that the rule takes in each row."""
        taken = rows.targets[self.given] if isinstance(self.given, str) else self.given[rows.contexts.number]
        return self.space.restrict(taken.into(rows.action.vocabulary), rows.contexts.eligible)


@dataclass(frozen=True)
class OneSided:
    """A rule that names one amount, smoothed from one side only.

    Beside a cliff in demand, smoothing from both sides credits a price with what lies across the cliff.
    """

    rule: PolicyTarget | ActionTarget
    space: Amount
    side: int
    has_full_distribution: ClassVar[bool] = False

    @property
    def need(self) -> NeededColumns:
        return self.rule.need

    def probabilities(self, rows: Rows, draws: Floats) -> tuple[Floats, list[Marginals]]:
        if isinstance(self.rule, ActionTarget):
            amounts = self.space.numeric_values(self.space.vocabulary)[self.rule.taken(rows).codes]
        else:
            tops = self.rule.policy.top(rows.contexts, 1)
            amounts = np.concatenate([parse.numbers(picks.actions)[0] for picks in tops])
        probabilities = softmax(self.space.scores_of_rule(amounts, self.side))[0]
        return probabilities[np.arange(len(rows)), rows.action.codes], []


def one_sided_names(name: str) -> tuple[str, str]:
    """Return the names, among the terms, of a rule smoothed from below and from above."""
    return f"{name} from below", f"{name} from above"


def one_sided(name: str, target: Target, space: ActionSpace) -> dict[str, Target]:
    """Return both smoothings of a rule that names one amount, and nothing for any other target."""
    if not isinstance(space, Amount) or not isinstance(target, PolicyTarget | ActionTarget):
        return {}
    if isinstance(target, PolicyTarget):
        scorer = target.policy.scorer
        is_spread_out = isinstance(scorer, FixedScorer) and np.isfinite(scorer.log_odds).sum() > STEPS / 4
        if isinstance(scorer, AmountScorer) or is_spread_out:
            return {}
    below, above = one_sided_names(name)
    return {below: OneSided(target, space, -1), above: OneSided(target, space, 1)}


@dataclass(frozen=True)
class LoggerTarget:
    """What one logger did. It is known on that logger's own rows alone, where its weight is 1."""

    code: int
    need: ClassVar[NeededColumns] = NeededColumns(decision=False)
    has_full_distribution: ClassVar[bool] = False

    def probabilities(self, rows: Rows, draws: Floats) -> tuple[Floats, list[Marginals]]:
        return np.where(rows.logger == self.code, rows.propensity, 0), []


@dataclass(frozen=True)
class Favourite:
    """Each row's logger, had it always taken its most probable action; if that has over half the chance."""

    need: ClassVar[NeededColumns] = NeededColumns(decision=False)
    has_full_distribution: ClassVar[bool] = False

    def probabilities(self, rows: Rows, draws: Floats) -> tuple[Floats, list[Marginals]]:
        return (rows.propensity > FAVOURITE).astype(float), []


@dataclass(frozen=True)
class PiecewiseTarget:
    """Another policy in each block of the log."""

    split: Split
    by_block: Mapping[int, Target]
    has_full_distribution: ClassVar[bool] = True

    @property
    def need(self) -> NeededColumns:
        return NeededColumns.of_all(target.need for target in self.by_block.values())

    def probabilities(self, rows: Rows, draws: Floats) -> tuple[Floats, list[Marginals]]:
        blocks, found, marginals = self.split.fold(rows), np.zeros(len(rows)), []
        for block, target in self.by_block.items():
            if len(inside := np.flatnonzero(blocks == block)):
                found[inside], parts = target.probabilities(rows[inside], draws[inside])
                marginals += [replace(part, rows=inside[part.rows]) for part in parts]
        return found, marginals


def cheapest(log: LogData, costs: Costs) -> Target:
    """The cheapest action on offer. Of several that cost the same, each is taken as often as the others."""
    if log.space.is_enumerable:
        scores = -CERTAIN * np.unique(costs.prices, return_inverse=True)[1]
    else:
        scores = -CERTAIN * np.sign(costs.prices)
    return PolicyTarget(fixed(log.space, log.actions, scores.astype(float)))


def dealt_at_random(log: LogData, rows: Rows, marginals: list[Marginals]) -> Target:
    """Takes each action as often as a policy does in these rows, whatever the context."""
    shares = np.zeros(len(log.actions) + 1)
    for part in marginals:
        np.add.at(shares, part.codes, part.shares * rows.weight[part.rows, None])
    return PolicyTarget(
        fixed(log.space, log.actions, log.space.scores_of_shares(shares[:-1] / rows.weight.sum()))
    )
