"""Policies whose action is a set of labels, each switched on independently."""

import heapq
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit

from offpolicy.data.arrays import Bools, Floats, Ints, blocks
from offpolicy.data.contexts import Schema
from offpolicy.data.decisions import Space
from offpolicy.data.hashing import uniform
from offpolicy.data.ids import Ids, Sets
from offpolicy.data.rows import Contexts
from offpolicy.models.scorer import Scorer, softplus
from offpolicy.policies.rule import Outlook, Picks, Rule
from offpolicy.policies.scored import record_model, restore_model


def _chance(logits: Floats, on: Bools, explore: float = 0.0) -> Floats:
    own = np.exp(-softplus(np.where(on, -logits, logits)).sum(axis=1))
    return np.asarray((1 - explore) * own + explore * 0.5 ** on.shape[1])


def _cheapest_flips(costs: Floats, k: int) -> Iterator[list[int]]:
    """The k subsets of least total cost, cheapest first."""
    order = np.argsort(costs, kind="stable").tolist()
    heap: list[tuple[float, list[int]]] = [(0.0, [])]
    while heap and k:
        _, flips = heapq.heappop(heap)
        yield [order[place] for place in flips]
        k -= 1
        if (following := flips[-1] + 1 if flips else 0) < len(order):
            for grown in ([*flips, following], [*flips[:-1], following])[: 1 + bool(flips)]:
                heapq.heappush(heap, (float(sum(costs[order[place]] for place in grown)), grown))


@dataclass(eq=False)
class LabelSets(Rule):
    schema: Schema
    space: Space
    model: Scorer
    temperature: float
    label_sets = True

    def __post_init__(self) -> None:
        self.actions = self.space.actions

    def _logits(self, contexts: Contexts) -> Iterator[tuple[Ints, Floats]]:
        x = self.space.encode(contexts)
        for rows in blocks(len(contexts), max(len(self.actions), 32)):
            scores = self.model.scores(x[rows].astype(float), self.space.traits, None)
            yield np.arange(rows.start, rows.stop), scores[:, : len(self.actions)] / self.temperature

    def _picks(self, rows: Ints, on: Bools, chances: Floats) -> Picks:
        owners, labels = np.nonzero(on)
        return Picks(rows, Sets.from_pairs(len(on), owners, labels, self.actions).texts(), chances)

    def _chance_of(self, logits: Floats, actions: Sets, explore: float = 0.0) -> Floats:
        on = actions.into(self.actions).indicators()
        return np.asarray(_chance(logits, on, explore) * (on.sum(axis=1) == actions.sizes))

    def explored(self, contexts: Contexts, actions: Ids | Sets, explore: float) -> Floats:
        assert isinstance(actions, Sets)
        parts = [self._chance_of(logits, actions[rows], explore) for rows, logits in self._logits(contexts)]
        return np.concatenate([np.zeros(0), *parts])

    def probability(self, contexts: Contexts, actions: Ids | Sets) -> Floats:
        return self.explored(contexts, actions, 0.0)

    def outlook(self, contexts: Contexts, actions: Ids | Sets, draws: Floats) -> tuple[Floats, list[Outlook]]:
        assert isinstance(actions, Sets)
        found, outlooks = np.zeros(len(contexts)), []
        ours = self.actions.find(actions.vocabulary.names)
        for rows, logits in self._logits(contexts):
            found[rows] = self._chance_of(logits, actions[rows])
            outlooks.append(Outlook(rows, None, np.where(ours >= 0, expit(logits)[:, ours], 0)))
        return found, outlooks

    def top(self, contexts: Contexts, k: int) -> Iterator[Picks]:
        count = min(k, 2 ** len(self.actions))
        for rows, logits in self._logits(contexts):
            repeated = np.repeat(logits, count, axis=0)
            on = repeated > 0
            for row, costs in enumerate(np.abs(logits) if count > 1 else ()):
                for rank, flips in enumerate(_cheapest_flips(costs, count)):
                    on[row * count + rank, flips] ^= True
            yield self._picks(np.repeat(rows, count), on, _chance(repeated, on))

    def sample(self, contexts: Contexts, draws: Floats, explore: float = 0.0) -> Iterator[Picks]:
        for rows, logits in self._logits(contexts):
            seeds = (draws[rows, None] * 2.0**53).astype(np.uint64) << np.uint64(11)
            coins = uniform(seeds + np.arange(len(self.actions), dtype=np.uint64), 0)
            on = coins < np.where(draws[rows, None] < explore, 0.5, expit(logits))
            yield self._picks(rows, on, _chance(logits, on, explore))

    def probabilities(self, contexts: Contexts) -> Iterator[Picks]:
        for rows, logits in self._logits(contexts):
            owners, labels = np.indices(logits.shape).reshape(2, -1)
            yield Picks(rows[owners], self.actions.names.take(labels), expit(logits).ravel())

    def record(self) -> dict[str, Any]:
        return {"kind": "label-sets", **record_model(self.space, self.model, self.temperature)}

    @staticmethod
    def restore(schema: Schema, record: Mapping[str, Any]) -> "LabelSets":
        return LabelSets(schema, *restore_model(record))
