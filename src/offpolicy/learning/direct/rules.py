"""The learner of rules: a small decision tree, searched for the value of its policy."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from offpolicy.actions.choice import softmax
from offpolicy.data.arrays import Floats, Ints
from offpolicy.data.cells.kinds import Kinds
from offpolicy.data.notices import Notice, listed
from offpolicy.learning import behaviour
from offpolicy.learning.direct.blend import BlendedRewards
from offpolicy.learning.direct.constraints import find_multipliers, penalty
from offpolicy.learning.direct.tables import ActionTables
from offpolicy.learning.estimates import doubly_robust_rows
from offpolicy.learning.features.data import FeatureData
from offpolicy.learning.features.learner import FeatureLearner
from offpolicy.learning.features.reward_models import RewardNeeds
from offpolicy.learning.learner import Configuration, Fit
from offpolicy.learning.results import LearnedPolicy
from offpolicy.learning.rules import tree_search
from offpolicy.learning.rules.tree_search import TreeSearch
from offpolicy.learning.settings import LearnerSettings
from offpolicy.policies.policy import StochasticPolicy
from offpolicy.policies.rules import Fork, RuleScorer, Tree, leaf_numbers, leaf_scores, tests

CORRECTION_SHARE = 0.5
"""A row's score is the reward model's, plus this share of its doubly robust correction.

None of it would copy the model's errors into the rules, and all of it would chase noise.
"""
CLIP = 20.0
"""The largest inverse propensity in that correction."""
LEAST_GAIN = 0.005
"""A split must gain this share of what the reward model expects from personalising altogether."""
LEAST_ERRORS = 2.0
"""A split must also gain this many standard errors."""
WELL_SPENT = 0.8
"""Rules that spend less than this share of what they usefully could get a warning."""
BISECTIONS = 9
"""The halvings for each Lagrange multiplier. They are few, since each one is a whole tree search."""
POLISHES = 3
"""The most small changes to a tree that was found under constraints. More would fit the noise."""


@dataclass(frozen=True)
class RuleSettings(LearnerSettings):
    """The depth of the tree: the most questions that it asks of a row."""

    depth: int = tree_search.USUAL_DEPTH


class RuleLearner(FeatureLearner[RuleSettings]):
    """Searches for a decision tree that a person can read, within any budget and guards."""

    name = "rules"
    description = "a small decision tree"

    @classmethod
    def suits(cls, data: FeatureData) -> bool:
        """Say no: rules give up reward to be readable, so they are learned only on request."""
        return False

    @classmethod
    def reward_needs(cls, data: FeatureData) -> RewardNeeds:
        """Ask for the whole blend, whose predictions the tree is fitted to."""
        return BlendedRewards.reward_needs(data)

    def candidates(self) -> list[Configuration[RuleSettings]]:
        """Return the one configuration, which has no temperature and nothing to tune."""
        return [Configuration(self.job.request.applied_to(RuleSettings()), is_final=True, temperatures=[])]

    def fit(self, fold: int | None, settings: RuleSettings, start: Fit[Tree] | None) -> Fit[Tree]:
        """Find the best tree, and package it as a policy that needs only the features that it asks about."""
        assert fold is None, "A lone final configuration is never validated."
        job = self.job
        tables = ActionTables(self.problem)
        kinds = tree_search.usable(
            {name: kind for name, kind in job.log.kinds.items() if name not in self.data.trends}
        )
        search = _ConstrainedTreeSearch(tables, kinds, settings.depth)
        job.progress("Searching for rules")
        tree = search.best_tree()

        used_kinds = {test.column: kinds[test.column] for test in tests(tree)}
        scorer = RuleScorer(tables.encoded.encoding.actions, tree)
        policy = StochasticPolicy(job.schema(used_kinds), job.log.space, scorer)
        spent = tables.mean_cost(search.probabilities(tree))
        packaged = LearnedPolicy(
            policy,
            behaviour.describe(policy, job.rows, job.request.seed, importance={}),
            best_action=self.problem.packager.best_action(),
            rewards=self.problem.packager.reward_policy(None),
            spent=None if job.config.costs is None else spent,
        )
        return Fit(tree, notices=self._notices(tables, kinds, spent), packaged=packaged)

    def _notices(self, tables: ActionTables, usable_kinds: Kinds, spent: float) -> list[Notice]:
        """Warn of unreachable guards, sampling, features that rules cannot use, and an unspent budget."""
        notices = [*tables.notices, *self.data.sampling_notices("the same rows")]
        unused = [name for name in self.job.log.kinds if name not in usable_kinds]
        if unused:
            message = (
                f"Rules are made of numbers and categories, and no trend, so they leave out {listed(unused)}."
            )
            notices.append(Notice("unused-features", message))
        budget = self.job.config.budget
        if budget is None:
            return notices
        unconstrained_cost = tables.mean_cost(softmax(1e9 * tables.rewards, tables.eligible)[0])
        if spent < WELL_SPENT * min(budget, unconstrained_cost):
            message = (
                f"The rules spend only {spent:.3g} of a budget of {budget:g}, since they cannot split rows "
                "that are alike. `--method auto` can, and may earn more."
            )
            notices.append(Notice("budget-unspent", message))
        return notices


class _ConstrainedTreeSearch:
    """Finds the tree over these features whose policy has the best value within the tables' constraints."""

    def __init__(self, tables: ActionTables, kinds: Kinds, depth: int) -> None:
        rows = tables.encoded
        self._tables = tables
        self._depth = depth
        self._action_count = len(rows.encoding.actions)
        self._columns = {name: tables.raw.contexts.features[name] for name in kinds}
        self._weight = rows.weight / rows.weight.mean()

        net_rewards = tables.rewards - tables.deducted_costs
        self._actions = self._likely_actions(net_rewards)
        self._scores = net_rewards.copy()
        self._scores[np.arange(len(rows)), tables.logged_column] = doubly_robust_rows(
            expected=tables.at_logged(net_rewards),
            importance_weight=CORRECTION_SHARE * np.minimum(1 / rows.denominator, CLIP),
            residual=rows.reward - tables.at_logged(tables.rewards),
        )

        modelled = self._by_action(tables.rewards)
        least_gain = LEAST_GAIN * (modelled.max(axis=1).sum() - modelled.sum(axis=0).max())
        # A split that rations an action must stay, though it gains little at the right multiplier.
        least_errors = LEAST_ERRORS / 2 if tables.constraints else LEAST_ERRORS
        self._search = TreeSearch(
            self._columns, tables.raw.contexts, least_gain, least_errors, least_gain / 2
        )

    def best_tree(self) -> Tree:
        """Find the best tree within the constraints.

        Spending is a step function of the Lagrange multiplier, which jumps from a tree that underspends to
        one that overspends. So bisect on that first, and then move the thresholds of both trees.
        """
        tried: list[Tree] = []

        def search_under(penalties: Floats) -> Floats:
            tree = self._search.best(self._by_action(self._scores - penalties), self._actions, self._depth)
            tried.append(tree)
            return self.probabilities(tree)

        constraints = self._tables.constraints
        multipliers = find_multipliers(self._tables.rewards, constraints, search_under, BISECTIONS)
        search_under(penalty(constraints, multipliers))
        if not constraints or len(set(tried)) == 1:
            return tried[-1]
        ranked = sorted(set(tried), key=self._sort_key)
        infeasible = [tree for tree in ranked if any(self._sort_key(tree)[:-1])]
        return min(map(self._polished, [ranked[0], *infeasible[:1]]), key=self._sort_key)

    def probabilities(self, tree: Tree) -> Floats:
        """Return the tree's probability of each eligible action in each row."""
        eligible = self._tables.eligible
        leaf = leaf_numbers(tree, self._columns, len(self._weight))
        scores_by_leaf = leaf_scores(tree, self._action_count)
        scores = scores_by_leaf[leaf] if eligible is None else scores_by_leaf[leaf[:, None], eligible]
        return softmax(scores, eligible)[0]

    def _likely_actions(self, net_rewards: Floats) -> Ints:
        """Return the codes of the actions that a leaf may take.

        If there are too many, keep those that are most often a row's best or its cheapest.
        """
        if self._action_count <= tree_search.MOST_ACTIONS:
            return np.arange(self._action_count)
        best = net_rewards.argmax(axis=1)
        cheapest = (net_rewards - 1e6 * self._tables.costs).argmax(axis=1)
        columns = np.column_stack([best, cheapest])
        eligible = self._tables.eligible
        codes = columns if eligible is None else np.take_along_axis(eligible, columns, 1)
        votes = np.bincount(codes.ravel(), minlength=self._action_count)
        return np.sort(np.argsort(-votes, kind="stable")[: tree_search.MOST_ACTIONS])

    def _by_action(self, table: Floats) -> Floats:
        """Rearrange a table to have a column for each action that a leaf may take, and weight its rows.

        Where such an action is not eligible another is taken, which earns about the row's mean.
        """
        eligible = self._tables.eligible
        if eligible is None:
            return np.asarray(table[:, self._actions] * self._weight[:, None])
        row_means = table.mean(axis=1, where=eligible >= 0, keepdims=True)
        by_action = np.repeat(row_means, len(self._actions), axis=1)
        rows, columns = np.nonzero(np.isin(eligible, self._actions))
        by_action[rows, np.searchsorted(self._actions, eligible[rows, columns])] = table[rows, columns]
        return np.asarray(by_action * self._weight[:, None])

    def _sort_key(self, tree: Tree) -> tuple[float, ...]:
        """Return a key that sorts better trees first: excess over the budget, over the guards, -value."""
        probabilities = self.probabilities(tree)
        excesses = [max(constraint.excess(probabilities), 0) for constraint in self._tables.constraints]
        value = float(self._weight @ (probabilities * self._scores).sum(axis=1))
        return *reversed(excesses), -value

    def _polished(self, tree: Tree) -> Tree:
        """Move to the best neighbouring tree a few times, for as long as that is better."""
        for _ in range(POLISHES):
            best = min((tree, *self._neighbours(tree)), key=self._sort_key)
            if best is tree:
                break
            tree = best
        return tree

    def _neighbours(self, tree: Tree) -> Iterator[Tree]:
        """Yield the trees with one threshold moved, or with one value of a category on the other side."""
        if not isinstance(tree, Fork):
            return
        test = tree.test
        column = next(binned for binned in self._search.binned if binned.name == test.column)
        for threshold in column.thresholds:
            yield replace(tree, test=replace(test, threshold=threshold))
        if test.threshold is None:
            for moved in (*test.values, *test.others):
                values = tuple(sorted(set(test.values) ^ {moved}))
                others = tuple(sorted(set(test.others) ^ {moved}))
                if values and others:
                    yield replace(tree, test=replace(test, values=values, others=others))
        for branch in self._neighbours(tree.yes):
            yield replace(tree, yes=branch)
        for branch in self._neighbours(tree.no):
            yield replace(tree, no=branch)
