"""Simulated shops that need no input: one shows a carousel, and one sets prices."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from offpolicy.actions import SLATE
from offpolicy.actions.uses import Use
from offpolicy.data.arrays import Floats, Ints, sigmoid
from offpolicy.data.cells import parse
from offpolicy.data.hashing import uniform
from offpolicy.data.ids import Vocabulary
from offpolicy.data.inspection.inspector import Inspector
from offpolicy.data.sources.base import Batch, Source
from offpolicy.errors import require
from offpolicy.logs.batches.rows import Contexts
from offpolicy.logs.loading.contexts import read_contexts
from offpolicy.policies import slates
from offpolicy.policies.policy import StochasticPolicy
from offpolicy.simulation.made import Simulated

TRUTH_ROWS = 5_000
"""How many visitors or customers the truth has."""
TASTES = ("sport", "news", "music", "films")
"""The features of a visitor to the carousel."""
ITEMS = Vocabulary([f"item{number:02}" for number in range(1, 13)])
APPEAL = "true_appeal_"
"""With an item's name, the truth's column with the probability of a click on it, once it is seen."""
EXAMINATION = np.array([1.0, 0.6, 0.35])
"""The probability that a visitor looks at each position."""
PRICES = (10, 50)
"""The lowest and the highest price."""
WILLINGNESS = "true_limit"
"""The truth's column with the price at which a customer buys half of the time."""
PRICE_SCALE = 3.0
"""The rise in price that lowers the log-odds of buying by 1."""


def _plackett_luce(scores: Floats, count: int, rng: np.random.Generator) -> Ints:
    """Draw slates without replacement, with odds exp(scores). The result has shape (count, positions)."""
    perturbed = scores + rng.gumbel(size=(count, len(scores)))
    return np.argsort(-perturbed, axis=1)[:, : len(EXAMINATION)]


def simulate_slates(pages: int, seed: int) -> Simulated:
    """Simulate a carousel whose logger draws items by their popularity, and whose clicks are independent."""
    rng = np.random.default_rng(seed)
    popularity = rng.normal(0, 0.4, len(ITEMS))
    affinities = rng.normal(0, 0.5, (len(TASTES), len(ITEMS)))
    tastes = rng.normal(size=(pages + TRUTH_ROWS, len(TASTES))).round(2)
    appeal = sigmoid(tastes @ affinities + popularity - 2)
    shown = _plackett_luce(popularity, len(tastes), rng)
    click_probability = np.take_along_axis(appeal, shown, axis=1) * EXAMINATION

    odds = np.exp(popularity)[shown[:pages]]
    odds_left = np.exp(popularity).sum() - odds.cumsum(axis=1) + odds
    page = np.repeat(np.arange(pages), len(EXAMINATION))
    log = {
        "page": page + 1,
        "position": np.tile(np.arange(len(EXAMINATION)) + 1, pages),
        **dict(zip(TASTES, tastes[page].T, strict=True)),
        "action": ITEMS.names.take(shown[:pages].ravel()),
        "reward": rng.binomial(1, click_probability[:pages]).ravel(),
        "propensity": (odds / odds_left).ravel(),
    }
    truth = dict(zip(TASTES, tastes[pages:].T, strict=True))
    truth |= {APPEAL + item: appeal[pages:, code] for code, item in enumerate(ITEMS.tolist())}
    return Simulated(pa.table(log), pa.table(truth), {"popular": float(click_probability[pages:].mean())})


def _expected_revenue(price: Floats, willingness: Floats) -> Floats:
    return price * sigmoid((willingness - price) / PRICE_SCALE)


def simulate_amounts(rows: int, seed: int) -> Simulated:
    """Simulate a shop whose logger draws prices uniformly. The reward is the price, if the customer buys."""
    rng = np.random.default_rng(seed)
    size = rows + TRUTH_ROWS
    visits = rng.poisson(4, size)
    is_member = rng.random(size) < 0.4
    willingness = 18 + 12 * np.tanh(visits / 5) + 10 * is_member
    price = rng.uniform(*PRICES, size).round(2)
    revenue = _expected_revenue(price, willingness)
    bought = rng.random(size) < revenue / price

    customers = {"visits": visits, "plan": np.where(is_member, "member", "guest")}
    decisions = {"action": price, "reward": price * bought, "propensity": np.full(size, 1 / np.ptp(PRICES))}
    return Simulated(
        log=pa.table(customers | decisions)[:rows],
        truth=pa.table(customers | {WILLINGNESS: willingness})[rows:],
        loggers={"uniform": float(revenue[rows:].mean())},
    )


def _read_truth(
    policy: StochasticPolicy, source: Source, columns: list[str]
) -> Iterator[tuple[Contexts, Floats]]:
    """Yield batches of the truth's contexts, each with these columns as an array of shape (rows, columns)."""
    for contexts, cells in read_contexts([source], policy.schema, columns):
        inspector = Inspector(source, Batch(cells, contexts.number))
        yield contexts, np.column_stack([inspector.numbers(name) for name in columns])


def slate_values(policy: StochasticPolicy, source: Source) -> Iterator[Floats]:
    """Draw one slate for each visitor of the truth, and yield the expected clicks at each position.

    An item that the shop lacks earns nothing.
    """
    require(
        policy.space.supports(Use.RANKING), f"{source.name} is about slates, which this policy cannot fill."
    )
    ranking = replace(policy, space=SLATE)
    for contexts, appeal in _read_truth(policy, source, [APPEAL + item for item in ITEMS.tolist()]):
        chosen = slates.drawn(ranking, contexts, len(EXAMINATION), uniform(contexts.number, 0), 0)
        codes = parse.ids(chosen.actions).into(ITEMS).codes
        chosen_appeal = np.where(codes >= 0, appeal[chosen.rows, codes], 0)
        yield chosen_appeal * EXAMINATION[chosen.position - 1]


def amount_values(policy: StochasticPolicy, source: Source) -> Iterator[Floats]:
    """Yield the expected revenue from each customer of the truth, over the policy's prices."""
    require(policy.space.is_continuous, f"{source.name} is about amounts, and this policy is not.")
    prices = policy.space.numeric_values(policy.actions)
    for contexts, willingness in _read_truth(policy, source, [WILLINGNESS]):
        for run in policy.runs(contexts):
            for rows, distribution in run:
                yield distribution.expectation(_expected_revenue(prices, willingness[rows]))
