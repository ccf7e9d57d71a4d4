"""The examples of one domain, and how well an embedding predicts some that it did not see."""

from dataclasses import dataclass, replace

import numpy as np

from offpolicy.actions.choice import softmax
from offpolicy.data.arrays import Floats, Index, Ints
from offpolicy.learning.embeddings.noise import Alias
from offpolicy.logs.batches.histories import Windows
from offpolicy.models.scoring.embedding import EmbeddingTables, Queries

HELD_PAIRS = 20_000
"""Enough to see a change of a few thousandths of a nat."""
EXACT_ITEMS = 3_000
SAMPLED_PAIRS, SAMPLED_ITEMS = 5_000, 1_000
"""In a larger catalogue, so many pairs are judged against one fixed draw of so many items."""


@dataclass(frozen=True)
class Exposure:
    """How often each action is on offer, and how much more often (in logs) as a repeat.

    Objective 2's policy is normalised over the logger's support. Noise drawn from that support stands
    in for this: what the scores add to the exposure is then the reward's doing, and is the policy.
    """

    counts: Floats
    repeat: float

    @staticmethod
    def of(item: Ints, action: Ints, weight: Floats, size: int) -> "Exposure":
        counts = np.bincount(action, weight, size) + weight.mean()
        by_chance = weight @ counts[item] / counts.sum()
        return Exposure(
            counts, float(np.log((weight @ (item == action) + weight.mean()) / (by_chance + weight.mean())))
        )

    def removed_from(self, tables: EmbeddingTables) -> EmbeddingTables:
        bias = tables.bias[:-1] - np.log(self.counts / self.counts.sum()).astype(np.float32)
        return replace(tables, bias=np.append(bias, np.float32(0)), repeat=tables.repeat - self.repeat)


@dataclass(frozen=True)
class Pairs:
    """One domain's examples."""

    item: Ints
    action: Ints
    reward: Floats | None = None
    """±1, for the joint model of objective 1."""
    weight: Floats | None = None
    """Rows are drawn in proportion to it: as step sizes, inverse propensities would blow up."""
    exposure: Exposure | None = None
    history: Windows | None = None

    def __len__(self) -> int:
        return len(self.item)

    def __getitem__(self, rows: Index) -> "Pairs":
        reward, weight = (None if part is None else part[rows] for part in (self.reward, self.weight))
        history = self.history and self.history[rows]
        return Pairs(self.item[rows], self.action[rows], reward, weight, self.exposure, history)

    def queries(self, memory: int) -> Queries:
        return Queries(self.item, self.history.codes(memory) if self.history else None)

    def noise(self, size: int) -> Floats:
        """How often each action comes, smoothed the more the fewer rows there are for each."""
        weight = (
            np.ones(len(self))
            if self.weight is None
            else self.weight * self.weight.sum() / (self.weight @ self.weight)
        )
        return np.bincount(self.action, weight, size) + 1.0


class HeldPairs:
    def __init__(self, pairs: Pairs, size: int, rng: np.random.Generator) -> None:
        self.pairs = pairs[rng.permutation(len(pairs))[:HELD_PAIRS]]
        self.drawn: tuple[Ints, Floats] | None = None
        if size > EXACT_ITEMS:
            noise = Alias(self.pairs.noise(size) - 1 + len(self.pairs) / size)
            items = noise.draw(SAMPLED_ITEMS, rng)
            self.pairs, self.drawn = (
                self.pairs[:SAMPLED_PAIRS],
                (items, np.log(SAMPLED_ITEMS * noise.probabilities[items])),
            )

    def log_likelihoods(self, tables: EmbeddingTables) -> Floats:
        queries, action, reward = self.pairs.queries(tables.memory), self.pairs.action, self.pairs.reward
        if self.drawn is None:
            if reward is None:
                return tables.log_conditional(queries, action)
            return tables.log_joint(queries, action, reward)
        drawn, log_counts = self.drawn
        own = tables.scores(queries, action[:, None], 1.0 if reward is None else reward)
        products = tables.vectors(queries) @ tables.action[drawn].T + tables.repeated(queries, drawn[None])
        offset = (tables.bias[drawn] - log_counts).astype(np.float32)
        others = [sign * products + offset for sign in ((1,) if reward is None else (1, -1))]
        return np.asarray(own[:, 0] - softmax(np.hstack([own, *others]))[1])

    def fit(self, tables: EmbeddingTables) -> float:
        return float(np.average(self.log_likelihoods(tables), weights=self.pairs.weight))
