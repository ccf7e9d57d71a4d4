"""Add to a policy what must be saved with it, so that what runs is what was judged."""

from dataclasses import replace

import numpy as np

from offpolicy.data.arrays import BLOCK_CELLS
from offpolicy.learning.direct.constraints import least_multiplier
from offpolicy.learning.results import LearnedPolicy
from offpolicy.logs.batches.rows import Rows
from offpolicy.logs.costs import Costs
from offpolicy.policies.exploration import Pricing, exploration_probabilities
from offpolicy.policies.scales import scales_of

SHARP = 0.95
"""A policy counts as deterministic if its first choice has at least this probability on average."""
BISECTIONS = 40
"""The halvings in the search for the multiplier that keeps exploration within the budget."""


def ready_to_run(learned: LearnedPolicy, rows: Rows, costs: Costs | None) -> LearnedPolicy:
    """Add a policy's costs, the scales of its features, and whether it needs draws and eligible actions."""
    policy = learned.policy
    eligible = rows.contexts.eligible
    is_stochastic = policy.space.is_continuous or learned.behaviour._top_share < SHARP
    return replace(
        learned,
        policy=replace(policy, pricing=None if costs is None else _pricing(costs, rows)),
        scales=scales_of(policy, rows.contexts),
        within_eligible=eligible is not None and bool((eligible.sizes < len(rows.action.vocabulary)).any()),
        needs_draws=learned.needs_draws or is_stochastic,
    )


def _pricing(costs: Costs, rows: Rows) -> Pricing:
    """Return the costs by action and, under a budget, the least multiplier at which exploring keeps to it."""
    names = rows.action.vocabulary
    by_action = {names[code]: float(costs.prices[code]) for code in np.flatnonzero(costs.prices).tolist()}
    budget = costs.budget
    if budget is None:
        return Pricing(by_action)
    eligible = rows.contexts.eligible
    if eligible is None:  # one row then stands for all
        codes = np.arange(len(names))[None]
        weight = np.ones(1)
    else:
        stride = len(rows) * int(eligible.sizes.max()) // (4 * BLOCK_CELLS) + 1
        codes = eligible[np.arange(0, len(rows), stride)].padded()
        weight = rows.weight[::stride]
    cost_table = costs.at(codes)

    def is_affordable(multiplier: float) -> bool:
        spent = (exploration_probabilities(cost_table, codes >= 0, multiplier) * cost_table).sum(axis=1)
        return bool(np.average(spent, weights=weight) <= budget)

    typical_multiplier = len(names) / (np.ptp(cost_table) or 1)
    return Pricing(by_action, budget, least_multiplier(is_affordable, typical_multiplier, BISECTIONS))
