"""What must be kept with a policy, so that what runs is what was judged."""

from dataclasses import replace

import numpy as np

from offpolicy.data.arrays import BLOCK_CELLS
from offpolicy.learning import limits
from offpolicy.learning.results import LearnedPolicy
from offpolicy.logs.batches.rows import Rows
from offpolicy.logs.costs import Costs
from offpolicy.policies.exploration import Pricing, thrifty_shares
from offpolicy.policies.scales import scales_of

SHARP = 0.95
"""A policy is its first choice if that has this probability on average."""
BISECTIONS = 40


def ready_to_run(learned: LearnedPolicy, rows: Rows, costs: Costs | None) -> LearnedPolicy:
    """Add its costs, the scales of its features, and whether it needs draws and eligible actions."""
    policy, eligible = learned.policy, rows.contexts.eligible
    is_a_density = policy.space.is_continuous
    return replace(
        learned,
        policy=replace(policy, pricing=None if costs is None else _pricing(costs, rows)),
        scales=scales_of(policy, rows.contexts),
        within_eligible=eligible is not None and bool((eligible.sizes < len(rows.action.vocabulary)).any()),
        needs_draws=learned.needs_draws or is_a_density or learned.behaviour._top_share < SHARP,
    )


def _pricing(costs: Costs, rows: Rows) -> Pricing:
    names = rows.action.vocabulary
    by_action = {names[code]: float(costs.prices[code]) for code in np.flatnonzero(costs.prices).tolist()}
    if (budget := costs.budget) is None:
        return Pricing(by_action)
    if (eligible := rows.contexts.eligible) is None:
        codes, weight = np.arange(len(names))[None], np.ones(1)
    else:
        stride = len(rows) * int(eligible.sizes.max()) // (4 * BLOCK_CELLS) + 1
        codes, weight = eligible[np.arange(0, len(rows), stride)].padded(), rows.weight[::stride]
    prices = costs.at(codes)

    def is_affordable(thrift: float) -> bool:
        spent = (thrifty_shares(prices, codes >= 0, thrift) * prices).sum(axis=1)
        return bool(np.average(spent, weights=weight) <= budget)

    return Pricing(
        by_action, budget, limits.bisected(is_affordable, len(names) / (np.ptp(prices) or 1), BISECTIONS)
    )
