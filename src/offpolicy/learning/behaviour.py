"""Describe what a policy does: its mix of actions beside the log's, and the features that it depends on.

These figures are only shown to the nearest per cent, so each uses a sample within a budget of scores.
"""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from offpolicy.actions.base import Distribution
from offpolicy.data.arrays import Floats
from offpolicy.data.seeds import Stream
from offpolicy.learning.results import ActionShare, Behaviour
from offpolicy.logs.batches.rows import Rows
from offpolicy.logs.costs import Costs
from offpolicy.policies.policy import StochasticPolicy

MOST_SHOWN = 12
"""The most actions, and the most features, that are listed."""
MIX_ROWS = (50, 4_000)
"""The fewest and the most rows from which the mix of actions is measured."""
MIX_SCORES = 20_000_000
"""The budget of rows × eligible actions for the mix of actions."""
IMPORTANCE_ROWS = (30, 1_000)
"""The fewest and the most rows from which permutation importance is measured."""
TOP_ROWS = 200
"""The rows from which the probability of the policy's first choice is measured."""
LEAST_SHARE = 1e-3
"""A smaller share of actions that were never logged would be shown as 0, and is left out."""
LEAST_IMPORTANCE = 0.005
"""A smaller importance would be shown as 0, and is left out."""


def _sampled_shares(policy: StochasticPolicy, rows: Rows, seed: int) -> tuple[Rows, Floats]:
    """Return a sample of the rows, and how often the policy takes each entry of the log's vocabulary there.

    The shares have one more place at the end, for all the entries that the log lacks.
    """
    rng = Stream.BEHAVIOUR.generator(seed)
    eligible = rows.contexts.eligible
    width = len(policy.actions) if eligible is None else int(eligible.sizes.max())
    size = int(np.clip(MIX_SCORES // width, *MIX_ROWS))
    sample = rows[rng.permutation(len(rows))[:size]]
    shares = np.zeros(len(rows.action.vocabulary) + 1)
    for block in policy.assess(sample.contexts, sample.action, rng.random(len(sample)))[1]:
        np.add.at(shares, block.codes, block.shares * sample.weight[block.rows, None] / sample.weight.sum())
    return sample, shares


def mean_cost(policy: StochasticPolicy, rows: Rows, costs: Costs, seed: int) -> float:
    """Estimate the policy's mean cost for a decision, in the contexts of these rows."""
    _, shares = _sampled_shares(policy, rows, seed)
    return float(shares[:-1] @ costs.prices)


def describe(policy: StochasticPolicy, rows: Rows, seed: int, importance: dict[str, float]) -> Behaviour:
    """Measure the policy's mix of actions in these rows, and return it with the features' `importance`."""
    sample, shares = _sampled_shares(policy, rows, seed)
    names, groups = policy.space.grouped(rows.action.vocabulary)
    logged = np.bincount(groups, rows.entry_weights()) / rows.weight.sum()
    taken = np.bincount(groups, shares[:-1])
    shown = np.argsort(-np.maximum(logged, taken), kind="stable")[:MOST_SHOWN]
    if policy.space.is_continuous:
        shown = np.sort(shown)
    mix = {names[code]: ActionShare(float(logged[code]), float(taken[code])) for code in shown}
    if shares[-1] > LEAST_SHARE:
        mix["(never logged)"] = ActionShare(0.0, float(shares[-1]))
    if policy.space.is_continuous:
        return Behaviour(mix, importance)
    top = np.concatenate([chosen.probability for chosen in policy.top(sample.contexts[:TOP_ROWS], 1)])
    return Behaviour(mix, importance, _top_share=float(top.mean()))


def importance_rows(budget: int, width: int, features: int) -> int:
    """Return how many rows to shuffle, so that rows × `width` × `features` is about `budget` scores."""
    return int(np.clip(budget // (width * max(features, 1)), *IMPORTANCE_ROWS))


def permutation_importance(
    names: Sequence[str],
    rows: int,
    usual: Callable[[], Iterable[Distribution]],
    shuffled: Callable[[str], Iterable[Distribution]],
) -> dict[str, float]:
    """Return the share of decisions that change when each feature is shuffled, the largest first.

    Args:
        names: The features to try. Only the most important are returned.
        rows: The number of rows in the sample.
        usual: Gives the policy's distributions in the sample, block by block.
        shuffled: Gives them for the same blocks, with one feature's values shuffled among the rows.
    """
    importance = {}
    for name in names:
        blocks = zip(usual(), shuffled(name), strict=True)
        importance[name] = float(sum(before.distance(after).sum() for before, after in blocks) / rows)
    ranked = sorted(importance, key=lambda name: -importance[name])[:MOST_SHOWN]
    return {name: importance[name] for name in ranked if importance[name] >= LEAST_IMPORTANCE}
