"""What a policy does: its mix of actions beside the log's, and the features that drive it."""

import numpy as np
from scipy import sparse

from offpolicy.data.arrays import Floats, Matrix
from offpolicy.data.hashing import uniform
from offpolicy.data.ids import Sets
from offpolicy.data.rows import Rows
from offpolicy.learning.results import Behaviour, Share
from offpolicy.models.scorer import sigmoid, softmax
from offpolicy.policies.label_sets import LabelSets
from offpolicy.policies.rule import Rule
from offpolicy.policies.scored import Scored

SHOWN = 12
MOST_SCORES = 400_000


def describe(rule: Rule, rows: Rows, rng: np.random.Generator) -> Behaviour:
    offers = rows.contexts.eligible
    width = len(rule.actions) if offers is None else int(offers.sizes.max())
    some = rows[rng.permutation(len(rows))[: int(np.clip(50 * MOST_SCORES // width, 50, 4_000))]]
    drivers = _drivers(rule, some, width, rng) if isinstance(rule, Scored | LabelSets) else {}
    top = np.concatenate([picks.probability for picks in rule.top(some.contexts[:200], 1)])
    return Behaviour(_mix(rule, rows, some), drivers, float(top.mean()))


def _mix(rule: Rule, rows: Rows, some: Rows) -> dict[str, Share]:
    action = rows.action
    count, weight = (
        len(action.vocabulary),
        rows.weight[action.owners()] if isinstance(action, Sets) else rows.weight,
    )
    logged, ours = np.bincount(action.codes, weight, count) / rows.weight.sum(), np.zeros(count + 1)
    for part in rule.outlook(some.contexts, some.action, uniform(some.contexts.number, 0))[1]:
        shares = part.shares * some.weight[part.rows, None] / some.weight.sum()
        np.add.at(
            ours,
            np.broadcast_to(np.arange(count), shares.shape) if part.actions is None else part.actions,
            shares,
        )
    shown = np.argsort(-np.maximum(logged, ours[:-1]), kind="stable")[:SHOWN]
    mix = {action.vocabulary[code]: Share(float(logged[code]), float(ours[code])) for code in shown}
    return mix | ({"(never logged)": Share(0.0, float(ours[-1]))} if ours[-1] > 1e-3 else {})


def _drivers(rule: Scored | LabelSets, rows: Rows, width: int, rng: np.random.Generator) -> dict[str, float]:
    space = rule.space
    labels = np.array(space.encoder.labels)
    names = list(dict.fromkeys(labels[1:].tolist()))[: 25 * MOST_SCORES // (30 * width)][:500]
    rows = rows[: int(np.clip(MOST_SCORES // (width * max(len(names), 1)), 30, 1_000))]
    x, eligible = space.encode(rows.contexts), rows.contexts.eligible
    offers = None if eligible is None else eligible.padded()
    shuffled = x[rng.permutation(len(rows))]

    def chances(x: Matrix) -> Floats:
        scores = rule.model.scores(x, space.traits, offers) / rule.temperature
        if rule.label_sets:
            return sigmoid(scores[:, : len(rule.actions)])
        return softmax(scores if offers is None else np.where(offers >= 0, scores, -np.inf))

    usual, changes = chances(x), {}
    for name in names:
        moved = (labels == name).astype(x.dtype)
        mixed = x * (1 - moved) + shuffled * moved
        change = np.abs(chances(mixed.tocsr() if sparse.issparse(mixed) else mixed) - usual)
        changes[name] = float(
            (1 - (1 - change).prod(axis=1) if rule.label_sets else change.sum(axis=1) / 2).mean()
        )
    ranked = sorted(changes.items(), key=lambda pair: -pair[1])[:SHOWN]
    return {name: change for name, change in ranked if change >= 0.005}
