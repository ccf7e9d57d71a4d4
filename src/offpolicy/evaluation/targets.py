"""Target policies: everything that can be evaluated on a log, behind one small interface."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, Protocol

import numpy as np

from offpolicy.actions import CHOICE
from offpolicy.actions.amounts import STEPS, Amount
from offpolicy.actions.base import ActionSpace, Marginals
from offpolicy.actions.choice import softmax
from offpolicy.data.arrays import CERTAIN, Floats
from offpolicy.data.cells import parse
from offpolicy.data.hashing import uniform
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

GREEDY_PROPENSITY = 0.5 + 1e-6
"""A row with a higher propensity than this must have taken its logger's most probable action."""


class Target(Protocol):
    """A policy as an evaluation sees it: something that gives a probability to each logged action."""

    @property
    def need(self) -> NeededColumns:
        """The columns of the log that the policy reads."""

    @property
    def has_full_distribution(self) -> bool:
        """Whether its probability of every action is known, and not only that of the logged action."""

    def probabilities(self, rows: Rows, draws: Floats) -> tuple[Floats, list[Marginals]]:
        """Compute the policy's probabilities on a batch.

        Args:
            rows: The batch.
            draws: A uniform random number for each row, for a policy that must sample to find its marginals.

        Returns:
            The probability of each row's logged action, with shape (rows,); and the probability of every
            action, in blocks of rows. That list is empty unless `has_full_distribution`.
        """


def fixed_draws(rows: Rows) -> Floats:
    """Return `draws` for `Target.probabilities` that depend on the rows' numbers alone, and on no seed."""
    return uniform(rows.contexts.number, 0)


def logged_action_probabilities(target: Target, rows: Rows) -> Floats:
    """Return a policy's probability of each row's logged action, with shape (rows,)."""
    return target.probabilities(rows, fixed_draws(rows))[0]


@dataclass(frozen=True)
class NamedPolicy:
    """A target policy with its name, and what is known of how it was learned.

    Attributes:
        name: The name that results show.
        target: The policy.
        fingerprint: The fingerprint of the log that it learned from, by which those rows are recognised.
        tested: The rows of that log that were held out to test it.
        guards: The guards that it was learned with, as they were written.
        rewards: Opens the reward model that it keeps, if it has one, as a policy whose scores are rewards.
    """

    name: str
    target: Target
    fingerprint: AnyFingerprint | None = None
    tested: TestRows | None = None
    guards: tuple[str, ...] = ()
    rewards: Callable[[], StochasticPolicy] | None = None


@dataclass(frozen=True)
class PolicyTarget:
    """A policy that this library can run: a learned one, a baseline, or a user's wrapped model."""

    policy: StochasticPolicy
    has_full_distribution: ClassVar[bool] = True

    @property
    def need(self) -> NeededColumns:
        """The policy's features, each read as the kind that it had in training."""
        return NeededColumns(self.policy.schema.features, raw=self.policy.schema.raw)

    def probabilities(self, rows: Rows, draws: Floats) -> tuple[Floats, list[Marginals]]:
        """Run the policy. In a slate whose items above are not given, it samples its own."""
        contexts = rows.contexts.read_as(self.policy.schema.features)
        if contexts.position is not None and contexts.above is None:
            contexts = with_own_items_above(self.policy, contexts, draws)
        return self.policy.assess(contexts, rows.action, draws)


@dataclass(frozen=True)
class ProbabilityTarget:
    """An outside policy that is known only by its probability of each logged action.

    Attributes:
        given: The role of the log's column that holds the probabilities, or an array with one for each row
            of the log.
        space: The action space, which turns an array of densities into probabilities.
    """

    given: str | Floats
    space: ActionSpace = CHOICE
    need: ClassVar[NeededColumns] = NeededColumns(decision=False)
    has_full_distribution: ClassVar[bool] = False

    def probabilities(self, rows: Rows, draws: Floats) -> tuple[Floats, list[Marginals]]:
        """Look up the given probability of each logged action. There are no marginals."""
        if isinstance(self.given, str):
            return rows.targets[self.given], []
        return self.given[rows.contexts.number] * self.space.units(rows.action), []


@dataclass(frozen=True)
class ActionTarget:
    """An outside deterministic policy that is known by the action it takes in each row.

    Attributes:
        given: The role of the log's column that holds the actions, or one action for each row of the log.
        space: The action space.
    """

    given: str | Actions
    space: ActionSpace
    need: ClassVar[NeededColumns] = NeededColumns()
    has_full_distribution: ClassVar[bool] = True

    def probabilities(self, rows: Rows, draws: Floats) -> tuple[Floats, list[Marginals]]:
        """Return the probabilities of following the given actions. An amount is smoothed first."""
        probability, marginals = self.space.follow(self.taken(rows), rows.action)
        return probability, [marginals]

    def taken(self, rows: Rows) -> Actions:
        """Return the action that the policy takes in each row, coded as the log's actions are."""
        taken = rows.targets[self.given] if isinstance(self.given, str) else self.given[rows.contexts.number]
        return self.space.restrict(taken.into(rows.action.vocabulary), rows.contexts.eligible)


@dataclass(frozen=True)
class OneSidedSmoothing:
    """A deterministic policy for amounts, smoothed by a kernel that lies on one side of its amount.

    Next to a cliff in demand, a two-sided kernel credits a price with the rewards from across the cliff.

    Attributes:
        rule: The policy, which names one amount for each context.
        space: The range of amounts.
        side: -1 to smooth with the amounts below the policy's, and 1 with those above it.
    """

    rule: PolicyTarget | ActionTarget
    space: Amount
    side: int
    has_full_distribution: ClassVar[bool] = False

    @property
    def need(self) -> NeededColumns:
        """The columns that the unsmoothed policy reads."""
        return self.rule.need

    def probabilities(self, rows: Rows, draws: Floats) -> tuple[Floats, list[Marginals]]:
        """Return the kernel's probability of each logged amount. There are no marginals."""
        if isinstance(self.rule, ActionTarget):
            amounts = self.space.numeric_values(self.space.vocabulary)[self.rule.taken(rows).codes]
        else:
            top_picks = self.rule.policy.top(rows.contexts, 1)
            amounts = np.concatenate([parse.numbers(picks.actions)[0] for picks in top_picks])
        probabilities = softmax(self.space.scores_of_rule(amounts, self.side))[0]
        return probabilities[np.arange(len(rows)), rows.action.codes], []


def one_sided_keys(key: str) -> tuple[str, str]:
    """Return the keys of a policy's smoothings from below and from above, given its own key."""
    return f"{key} from below", f"{key} from above"


def one_sided_smoothings(key: str, target: Target, space: ActionSpace) -> dict[str, Target]:
    """Return by their keys both smoothings of a deterministic policy for amounts, and none of any other."""
    if not isinstance(space, Amount) or not isinstance(target, PolicyTarget | ActionTarget):
        return {}
    if isinstance(target, PolicyTarget):
        scorer = target.policy.scorer
        is_spread_out = isinstance(scorer, FixedScorer) and np.isfinite(scorer.log_odds).sum() > STEPS / 4
        if isinstance(scorer, AmountScorer) or is_spread_out:  # it has a density of its own
            return {}
    below, above = one_sided_keys(key)
    return {below: OneSidedSmoothing(target, space, -1), above: OneSidedSmoothing(target, space, 1)}


@dataclass(frozen=True)
class LoggerTarget:
    """One logger as it ran, such as an arm of an A/B test.

    It is known only on its own rows, where its importance weight is 1.

    Attributes:
        code: The logger's index among the log's loggers.
    """

    code: int
    need: ClassVar[NeededColumns] = NeededColumns(decision=False)
    has_full_distribution: ClassVar[bool] = False

    def probabilities(self, rows: Rows, draws: Floats) -> tuple[Floats, list[Marginals]]:
        """Return the propensity on this logger's rows, and 0 on the others. There are no marginals."""
        return np.where(rows.logger == self.code, rows.propensity, 0), []


@dataclass(frozen=True)
class GreedyLoggerTarget:
    """Each row's logger, had it never explored but always taken its most probable action.

    That action can be recognised only in contexts where its probability is over one half.
    """

    need: ClassVar[NeededColumns] = NeededColumns(decision=False)
    has_full_distribution: ClassVar[bool] = False

    def probabilities(self, rows: Rows, draws: Floats) -> tuple[Floats, list[Marginals]]:
        """Return 1 where the logged action was the greedy one, and 0 elsewhere. There are no marginals."""
        return (rows.propensity > GREEDY_PROPENSITY).astype(float), []


@dataclass(frozen=True)
class PiecewiseTarget:
    """A different policy in each block of the log, as in progressive validation.

    Attributes:
        split: The split that says which block a row is in.
        by_block: The policy of each block. Rows of any other block get the probability 0.
    """

    split: Split
    by_block: Mapping[int, Target]
    has_full_distribution: ClassVar[bool] = True

    @property
    def need(self) -> NeededColumns:
        """The columns that any of the policies reads."""
        return NeededColumns.of_all(target.need for target in self.by_block.values())

    def probabilities(self, rows: Rows, draws: Floats) -> tuple[Floats, list[Marginals]]:
        """Run each block's policy on that block's rows."""
        block_of_row = self.split.fold(rows)
        probability = np.zeros(len(rows))
        marginals = []
        for block, target in self.by_block.items():
            members = np.flatnonzero(block_of_row == block)
            if len(members):
                probability[members], parts = target.probabilities(rows[members], draws[members])
                marginals += [replace(part, rows=members[part.rows]) for part in parts]
        return probability, marginals


def cheapest_policy(log: LogData, costs: Costs) -> Target:
    """Return the policy that takes the cheapest eligible action, and breaks ties uniformly at random."""
    if log.space.is_enumerable:
        price_ranks = np.unique(costs.prices, return_inverse=True)[1]
        scores = -CERTAIN * price_ranks
    else:  # each label is decided by itself: never if it costs, and always if it pays
        scores = -CERTAIN * np.sign(costs.prices)
    return PolicyTarget(fixed(log.space, log.actions, scores.astype(float)))


def untargeted_policy(log: LogData, shares: Floats) -> Target:
    """Return the policy that ignores the context, and takes each of the log's entries in a given share."""
    return PolicyTarget(fixed(log.space, log.actions, log.space.scores_of_shares(shares)))
