"""A small decision tree, searched for the value of its policy."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from offpolicy.actions.choice import softmax
from offpolicy.data.arrays import Floats, Ints
from offpolicy.data.notices import Notice, listed
from offpolicy.learning import behaviour, limits
from offpolicy.learning.problems.features import FeatureProblem
from offpolicy.learning.results import LearnedPolicy, unraced
from offpolicy.learning.rules import tree_search
from offpolicy.learning.rules.tree_search import TreeSearch
from offpolicy.learning.tables import Tables
from offpolicy.policies.policy import StochasticPolicy
from offpolicy.policies.rules import Fork, RuleScorer, Tree, leaf_numbers, leaf_scores, tests

CORRECTION, CLIP = 0.5, 20.0
"""A row's score is the reward model's, plus this share of its clipped doubly robust correction. None of it
would copy the model's errors into the rules; all of it would chase noise."""
LEAST_GAIN, LEAST_ERRORS = 0.005, 2.0
"""For a split to stay: a share of what the model expects personalising to gain, and standard errors."""
WELL_SPENT = 0.8
STEPS = 9
"""Of bisection; each is a search."""
POLISHES = 3
"""Small changes to a tree that was found under limits. More would fit the noise."""


class Rules:
    """There is nothing to tune, and so no race."""

    name = "rules"
    description = "a small decision tree"

    def __init__(self, problem: FeatureProblem) -> None:
        self.problem, self.depth = problem, problem.request.given.get("depth", tree_search.USUAL_DEPTH)
        self.tables = tables = Tables(problem)
        self.kinds = tree_search.usable(
            {n: k for n, k in problem.job.log.kinds.items() if n not in problem.trends}
        )
        self.columns = {name: tables.rows.contexts.features[name] for name in self.kinds}
        data, rows = tables.data, np.arange(len(tables.data))
        self.weight, self.net = data.weight / data.weight.mean(), tables.rewards - tables.charged
        self.scores = self.net.copy()
        error = data.reward - tables.rewards[rows, tables.located]
        self.scores[rows, tables.located] += CORRECTION * np.minimum(1 / data.denominator, CLIP) * error
        self.actions = self._likely_actions()
        modelled = self._by_action(tables.rewards)
        gain = modelled.max(axis=1).sum() - modelled.sum(axis=0).max()
        # Under a limit, a split that rations an action gains little at the right price, and must stay.
        errors = LEAST_ERRORS / 2 if tables.limits else LEAST_ERRORS
        self.search = TreeSearch(
            self.columns, tables.rows.contexts, LEAST_GAIN * gain, errors, LEAST_GAIN * gain / 2
        )

    def _likely_actions(self) -> Ints:
        """Those that the model most often likes best, and the cheapest."""
        eligible, count = self.tables.eligible, len(self.tables.data.encoding.actions)
        if count <= tree_search.MOST_ACTIONS:
            return np.arange(count)
        slots = np.column_stack(
            [self.net.argmax(axis=1), (self.net - 1e6 * self.tables.prices).argmax(axis=1)]
        )
        votes = np.bincount(
            (slots if eligible is None else np.take_along_axis(eligible, slots, 1)).ravel(), minlength=count
        )
        return np.sort(np.argsort(-votes, kind="stable")[: tree_search.MOST_ACTIONS])

    def _by_action(self, table: Floats) -> Floats:
        """Where an action is not on offer, another is taken, which earns about the row's mean."""
        if (eligible := self.tables.eligible) is None:
            return np.asarray(table[:, self.actions] * self.weight[:, None])
        found = np.repeat(table.mean(axis=1, where=eligible >= 0, keepdims=True), len(self.actions), axis=1)
        rows, slots = np.nonzero(np.isin(eligible, self.actions))
        found[rows, np.searchsorted(self.actions, eligible[rows, slots])] = table[rows, slots]
        return np.asarray(found * self.weight[:, None])

    def _chances(self, tree: Tree) -> Floats:
        eligible, leaf = self.tables.eligible, leaf_numbers(tree, self.columns, len(self.weight))
        scores = leaf_scores(tree, len(self.tables.data.encoding.actions))
        return softmax(scores[leaf] if eligible is None else scores[leaf[:, None], eligible], eligible)[0]

    def _rank(self, tree: Tree) -> tuple[float, ...]:
        """Lower is better: first the budget, then the guards, then the value."""
        chances = self._chances(tree)
        excesses = (max(limit.excess(chances), 0) for limit in reversed(self.tables.limits))
        return *excesses, -float(self.weight @ (chances * self.scores).sum(axis=1))

    def _neighbours(self, tree: Tree) -> Iterator[Tree]:
        """With one threshold moved, or one value of a category on the other side."""
        if not isinstance(tree, Fork):
            return
        test = tree.test
        column = next(one for one in self.search.binned if one.name == test.column)
        yield from (replace(tree, test=replace(test, threshold=one)) for one in column.thresholds)
        for value in (*test.values, *test.others) if test.threshold is None else ():
            values, others = (tuple(sorted(set(side) ^ {value})) for side in (test.values, test.others))
            if values and others:
                yield replace(tree, test=replace(test, values=values, others=others))
        yield from (replace(tree, yes=one) for one in self._neighbours(tree.yes))
        yield from (replace(tree, no=one) for one in self._neighbours(tree.no))

    def _polished(self, tree: Tree) -> Tree:
        for _ in range(POLISHES):
            if (best := min((tree, *self._neighbours(tree)), key=self._rank)) is tree:
                break
            tree = best
        return tree

    def _tree(self) -> Tree:
        """A price jumps from a tree that underspends to one that overspends; a threshold need not."""
        tried: list[Tree] = []

        def choose(less: Floats) -> Floats:
            tried.append(self.search.best(self._by_action(self.scores - less), self.actions, self.depth))
            return self._chances(tried[-1])

        bounds = self.tables.limits
        choose(limits.penalty(bounds, limits.multipliers(self.tables.rewards, bounds, choose, STEPS)))
        if not bounds or len(set(tried)) == 1:
            return tried[-1]
        ranked = sorted(set(tried), key=self._rank)
        nearest_over = [tree for tree in ranked if any(self._rank(tree)[:-1])][:1]
        return min(map(self._polished, (ranked[0], *nearest_over)), key=self._rank)

    def run(self) -> LearnedPolicy:
        problem, job, tables = self.problem, self.problem.job, self.tables
        problem.progress("Searching for rules")
        tree = self._tree()
        used = {test.column: self.kinds[test.column] for test in tests(tree)}
        policy = StochasticPolicy(
            job.schema(used), job.log.space, RuleScorer(tables.data.encoding.actions, tree)
        )
        notices = [*tables.notices, *problem.sampling_notices("the same rows")]
        if unused := [name for name in job.log.kinds if name not in self.kinds]:
            message = (
                f"Rules are made of numbers and categories, and no trend, so they leave out {listed(unused)}."
            )
            notices.append(Notice("unused-features", message))
        spent, budget = tables.spent(self._chances(tree)), job.config.budget
        wanted = tables.spent(softmax(1e9 * tables.rewards, tables.eligible)[0])
        if budget is not None and spent < WELL_SPENT * min(budget, wanted):
            message = (
                f"The rules spend only {spent:.3g} of a budget of {budget:g}, since they cannot split rows "
                "that are alike. "
                "`--method auto` can, and may earn more."
            )
            notices.append(Notice("budget-unspent", message))
        learned = LearnedPolicy(
            policy,
            behaviour.describe(policy, job.rows, job.request.seed),
            best_action=problem.best_action(),
            rewards=problem.reward_policy(None),
            spent=None if job.config.costs is None else spent,
        )
        return unraced(learned, self.name, self.description, {"depth": self.depth}, notices)
