"""What a policy does: its mix of actions beside the log's, and the features that drive it."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from offpolicy.actions.base import Distribution
from offpolicy.data.arrays import Bools, Floats, Matrix
from offpolicy.data.seeds import Stream
from offpolicy.learning.results import Behaviour, Share
from offpolicy.logs.batches.rows import Rows
from offpolicy.logs.costs import Costs
from offpolicy.models.encoding.rows import POSITION, EncodedRows
from offpolicy.models.scoring.model import Model
from offpolicy.policies.policy import StochasticPolicy

SHOWN = 12
MIX_ROWS, MIX_SCORES = (50, 4_000), 20_000_000
DRIVER_ROWS, DRIVER_SCORES, MOST_DRIVERS = (30, 1_000), 400_000, 300
"""These figures are only shown to the nearest per cent, so a sample within a budget of scores will do."""
TOP_ROWS = 200
LEAST_SHARE, LEAST_CHANGE = 1e-3, 0.005
"""What would be shown as 0."""


def _some(policy: StochasticPolicy, rows: Rows, rng: np.random.Generator) -> tuple[Rows, Floats]:
    """A sample, and how often the policy takes each of the log's entries there; last, any other."""
    eligible = rows.contexts.eligible
    width = len(policy.actions) if eligible is None else int(eligible.sizes.max())
    some = rows[rng.permutation(len(rows))[: int(np.clip(MIX_SCORES // width, *MIX_ROWS))]]
    ours = np.zeros(len(rows.action.vocabulary) + 1)
    for part in policy.assess(some.contexts, some.action, rng.random(len(some)))[1]:
        np.add.at(ours, part.codes, part.shares * some.weight[part.rows, None] / some.weight.sum())
    return some, ours


def spent(policy: StochasticPolicy, rows: Rows, costs: Costs, seed: int) -> float:
    return float(_some(policy, rows, Stream.BEHAVIOUR.generator(seed))[1][:-1] @ costs.prices)


def describe(policy: StochasticPolicy, rows: Rows, seed: int) -> Behaviour:
    some, ours = _some(policy, rows, Stream.BEHAVIOUR.generator(seed))
    names, groups = policy.space.grouped(rows.action.vocabulary)
    logged, taken = (
        np.bincount(groups, rows.entry_weights()) / rows.weight.sum(),
        np.bincount(groups, ours[:-1]),
    )
    shown = np.argsort(-np.maximum(logged, taken), kind="stable")[:SHOWN]
    shown = shown if not policy.space.is_continuous else np.sort(shown)
    mix = {names[code]: Share(float(logged[code]), float(taken[code])) for code in shown}
    if ours[-1] > LEAST_SHARE:
        mix["(never logged)"] = Share(0.0, float(ours[-1]))
    top = np.concatenate([picks.probability for picks in policy.top(some.contexts[:TOP_ROWS], 1)])
    return Behaviour(mix, {}, float(top.mean()) if not policy.space.is_continuous else 1.0)


def drivers(model: Model, temperature: float, data: EncodedRows, seed: int) -> dict[str, float]:
    """The share of decisions that change when each feature is shuffled, the greatest first."""
    rng, labels = Stream.BEHAVIOUR.generator(seed), np.array(data.encoding.encoder.labels)
    affordable = min(DRIVER_SCORES // (DRIVER_ROWS[0] * data.width), MOST_DRIVERS)
    paired = np.array(data.encoding.pair_encoder.sources, str)
    names = list(dict.fromkeys([*paired.tolist(), *(one for one in labels[1:].tolist() if one != POSITION)]))[
        :affordable
    ]
    size = int(np.clip(DRIVER_SCORES // (data.width * max(len(names), 1)), *DRIVER_ROWS))
    data = data[rng.permutation(len(data))[:size]]
    eligible, order = data.padded_eligible(), rng.permutation(len(data))

    def distribution(changed: EncodedRows) -> Distribution:
        return data.encoding.distribution(changed.scores(model, eligible) / temperature, eligible)

    def shuffled(table: Matrix, columns: Bools) -> Matrix:
        share = columns.astype(table.dtype)
        mixed = table * (1 - share) + table[order] * share
        return mixed.tocsr() if sparse.issparse(mixed) else mixed

    usual, changes = distribution(data), {}
    for name in names:
        if name in paired:
            columns = np.tile(paired == name, len(data.encoding.actions))
            changed = replace(data, pairs=shuffled(data.pairs, columns))
        else:
            changed = replace(data, x=shuffled(data.x, labels == name))
        changes[name] = float(usual.distance(distribution(changed)).mean())
    ranked = sorted(changes.items(), key=lambda pair: -pair[1])[:SHOWN]
    return {name: change for name, change in ranked if change >= LEAST_CHANGE}
