"""Simulated shops that need no input: one shows a carousel, and one sets prices."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from offpolicy.actions import SLATE
from offpolicy.actions.amounts import Amount
from offpolicy.data.arrays import Floats, Ints, sigmoid
from offpolicy.data.cells import parse
from offpolicy.data.cells.inspector import Inspector
from offpolicy.data.hashing import uniform
from offpolicy.data.ids import Vocabulary
from offpolicy.data.sources.base import Batch, Source
from offpolicy.errors import require
from offpolicy.logs.batches.rows import Contexts
from offpolicy.logs.loading.contexts import read_contexts
from offpolicy.policies import slates
from offpolicy.policies.policy import StochasticPolicy
from offpolicy.simulation.made import Simulated

TRUTH_ROWS = 5_000
TASTES = ("sport", "news", "music", "films")
ITEMS = Vocabulary([f"item{number:02}" for number in range(1, 13)])
APPEAL = "true_appeal_"
SEEN = np.array([1.0, 0.6, 0.35])
"""The chance that a visitor looks at each position."""
PRICES, LIMIT, HESITATION = (10, 50), "true_limit", 3.0
"""A customer buys half of the time at their limit, and the log-odds fall by 1 with each `HESITATION` more."""


def _ranked(scores: Floats, rows: int, rng: np.random.Generator) -> Ints:
    return np.argsort(-(scores + rng.gumbel(size=(rows, len(scores)))), axis=1)[:, : len(SEEN)]


def simulate_slates(pages: int, seed: int) -> Simulated:
    """The logger draws items by their popularity, without replacement. Clicks are independent."""
    rng = np.random.default_rng(seed)
    level, gradient = rng.normal(0, 0.4, len(ITEMS)), rng.normal(0, 0.5, (len(TASTES), len(ITEMS)))
    tastes = rng.normal(size=(pages + TRUTH_ROWS, len(TASTES))).round(2)
    appeal = sigmoid(tastes @ gradient + level - 2)
    shown = _ranked(level, len(tastes), rng)
    chance, odds = np.take_along_axis(appeal, shown, axis=1) * SEEN, np.exp(level)[shown[:pages]]
    page = np.repeat(np.arange(pages), len(SEEN))
    log = {
        "page": page + 1,
        "position": np.tile(np.arange(len(SEEN)) + 1, pages),
        **dict(zip(TASTES, tastes[page].T, strict=True)),
        "action": ITEMS.names.take(shown[:pages].ravel()),
        "reward": rng.binomial(1, chance[:pages]).ravel(),
        "propensity": (odds / (np.exp(level).sum() - odds.cumsum(axis=1) + odds)).ravel(),
    }
    truth = dict(zip(TASTES, tastes[pages:].T, strict=True))
    truth |= {APPEAL + item: appeal[pages:, code] for code, item in enumerate(ITEMS.tolist())}
    return Simulated(pa.table(log), pa.table(truth), {"popular": float(chance[pages:].mean())})


def _revenue(price: Floats, limit: Floats) -> Floats:
    return price * sigmoid((limit - price) / HESITATION)


def simulate_amounts(rows: int, seed: int) -> Simulated:
    """The logger draws prices uniformly. The reward is the price, if the customer buys."""
    rng, size = np.random.default_rng(seed), rows + TRUTH_ROWS
    visits, member = rng.poisson(4, size), rng.random(size) < 0.4
    limit, price = 18 + 12 * np.tanh(visits / 5) + 10 * member, rng.uniform(*PRICES, size).round(2)
    bought = rng.random(size) < _revenue(price, limit) / price
    customers = pa.table({"visits": visits, "plan": np.where(member, "member", "guest")})
    log = {"action": price, "reward": price * bought, "propensity": np.full(size, 1 / np.ptp(PRICES))}
    return Simulated(
        pa.table({**{name: customers[name] for name in customers.column_names}, **log})[:rows],
        customers.append_column(LIMIT, pa.array(limit))[rows:],
        {"uniform": float(_revenue(price, limit)[rows:].mean())},
    )


def _known(policy: StochasticPolicy, source: Source, columns: list[str]) -> Iterator[tuple[Contexts, Floats]]:
    for contexts, known in read_contexts([source], policy.schema, columns):
        inspector = Inspector(source, Batch(known, contexts.number))
        yield contexts, np.column_stack([inspector.numbers(name) for name in columns])


def slate_values(policy: StochasticPolicy, source: Source) -> Iterator[Floats]:
    """For each position of one slate drawn for each visitor. An item that the shop lacks earns nothing."""
    require(
        policy.space.has_eligible_actions, f"{source.name} is about slates, which this policy cannot fill."
    )
    for contexts, appeal in _known(policy, source, [APPEAL + item for item in ITEMS.tolist()]):
        picks = slates.drawn(
            replace(policy, space=SLATE), contexts, len(SEEN), uniform(contexts.number, 0), 0
        )
        codes = parse.ids(picks.actions).into(ITEMS).codes
        yield np.where(codes >= 0, appeal[picks.rows, codes], 0) * SEEN[picks.position - 1]


def amount_values(policy: StochasticPolicy, source: Source) -> Iterator[Floats]:
    """For each customer, over the policy's draws."""
    require(isinstance(policy.space, Amount), f"{source.name} is about amounts, and this policy is not.")
    prices = policy.space.numeric_values(policy.actions)
    for contexts, limit in _known(policy, source, [LIMIT]):
        for run in policy.runs(contexts):
            yield from (one.expectation(_revenue(prices, limit[rows])) for rows, one in run)
