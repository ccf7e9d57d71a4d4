"""The training pairs of one domain, and the likelihood of pairs that were held out."""

from dataclasses import dataclass, replace

import numpy as np

from offpolicy.actions.choice import softmax
from offpolicy.data.arrays import Floats, Index, Ints
from offpolicy.learning.embeddings.sampling import AliasSampler
from offpolicy.logs.batches.histories import Windows
from offpolicy.models.scoring.embedding import EmbeddingTables, Queries

HELD_PAIRS = 20_000
"""The most held-out pairs that are scored. They are enough to see a change of a few thousandths of a nat."""
EXACT_ITEMS = 3_000
"""The largest catalogue in which the held-out likelihood is normalised over every item."""
SAMPLED_PAIRS = 5_000
"""The most held-out pairs that are scored in a larger catalogue."""
SAMPLED_ITEMS = 1_000
"""The number of items, drawn once, over which their likelihood is then normalised."""


@dataclass(frozen=True)
class Exposure:
    """How often each action was eligible in the log.

    Objective 2's policy is normalised over the logger's support. Noise drawn from that support stands in for
    this: what the scores add to the exposure is then due to the reward, and is the policy.

    Attributes:
        counts: The smoothed number of times that each item was eligible, with shape (items,).
        repeat: The logarithm of how many times more often the current item was eligible than `counts` imply.
    """

    counts: Floats
    repeat: float

    @staticmethod
    def of(item: Ints, action: Ints, weight: Floats, size: int) -> "Exposure":
        """Count weighted pairs of a current item and an action that was eligible, among `size` items."""
        smoothing = weight.mean()
        counts = np.bincount(action, weight, size) + smoothing
        repeats = weight @ (item == action)
        expected_repeats = weight @ counts[item] / counts.sum()
        return Exposure(counts, float(np.log((repeats + smoothing) / (expected_repeats + smoothing))))

    def removed_from(self, tables: EmbeddingTables) -> EmbeddingTables:
        """Return trained tables with the exposure taken out of their biases and their repeat term."""
        bias = tables.bias[:-1] - np.log(self.counts / self.counts.sum()).astype(np.float32)
        return replace(tables, bias=np.append(bias, np.float32(0)), repeat=tables.repeat - self.repeat)


@dataclass(frozen=True)
class Pairs:
    """One domain's examples, each a current item and the item that came next.

    Attributes:
        item: The code of each pair's current item, i.
        action: The code of its next item, j.
        reward: Its reward of ±1, for the joint model of objective 1 (eq. 1). None fits eq. 3 instead.
        weight: Its weight, such as objective 2's r / P_D. Pairs are drawn in proportion to it, because
            inverse propensities overflow when they are used as step sizes. None counts all pairs alike.
        exposure: The distribution to draw noise from. None draws it by how often each action comes.
        history: The items before each pair's current one, if they are known.
    """

    item: Ints
    action: Ints
    reward: Floats | None = None
    weight: Floats | None = None
    exposure: Exposure | None = None
    history: Windows | None = None

    def __len__(self) -> int:
        return len(self.item)

    def __getitem__(self, rows: Index) -> "Pairs":
        return Pairs(
            item=self.item[rows],
            action=self.action[rows],
            reward=None if self.reward is None else self.reward[rows],
            weight=None if self.weight is None else self.weight[rows],
            exposure=self.exposure,
            history=None if self.history is None else self.history[rows],
        )

    def queries(self, memory: int) -> Queries:
        """Return the pairs' contexts, with up to `memory` earlier items each, for a model to score."""
        return Queries(self.item, self.history.codes(memory) if self.history else None)

    def smoothed_action_counts(self, size: int) -> Floats:
        """Count how often each of `size` items is the action, and add 1 to each count.

        Weights are scaled to sum to the effective sample size, so uneven weights are smoothed more.
        """
        if self.weight is None:
            weight = np.ones(len(self))
        else:
            weight = self.weight * self.weight.sum() / (self.weight @ self.weight)
        return np.bincount(self.action, weight, size) + 1.0


class HeldPairs:
    """A random sample of held-out pairs from a catalogue of `size` items, on which models are validated.

    Attributes:
        pairs: The pairs that are scored.
        sampled_items: The items over which a large catalogue's softmax is estimated, or None if it is exact.
        log_expected_counts: The logarithm of the number of times that each of those is drawn on average.
    """

    def __init__(self, pairs: Pairs, size: int, rng: np.random.Generator) -> None:
        self.pairs = pairs[rng.permutation(len(pairs))[:HELD_PAIRS]]
        self.sampled_items: Ints | None = None
        self.log_expected_counts: Floats = np.zeros(0)
        if size > EXACT_ITEMS:
            # Half of the draws follow the actions' frequencies, and half are uniform.
            sampler = AliasSampler(self.pairs.smoothed_action_counts(size) - 1 + len(self.pairs) / size)
            self.sampled_items = sampler.draw(SAMPLED_ITEMS, rng)
            self.log_expected_counts = np.log(SAMPLED_ITEMS * sampler.probabilities[self.sampled_items])
            self.pairs = self.pairs[:SAMPLED_PAIRS]

    def log_likelihoods(self, tables: EmbeddingTables) -> Floats:
        """Return each pair's log P(j, r | i) if it has a reward (eq. 1), or its log P(j | i) (eq. 3)."""
        queries = self.pairs.queries(tables.memory)
        if self.sampled_items is not None:
            return self._sampled_log_likelihoods(tables, queries, self.sampled_items)
        if self.pairs.reward is None:
            return tables.log_conditional(queries, self.pairs.action)
        return tables.log_joint(queries, self.pairs.action, self.pairs.reward)

    def _sampled_log_likelihoods(self, tables: EmbeddingTables, queries: Queries, items: Ints) -> Floats:
        """Estimate the log-likelihoods, with each normaliser found by importance sampling from `items`."""
        reward = self.pairs.reward
        action_scores = tables.scores(queries, self.pairs.action[:, None], 1.0 if reward is None else reward)
        products = tables.vectors(queries) @ tables.action[items].T + tables.repeated(queries, items[None])
        corrected_bias = (tables.bias[items] - self.log_expected_counts).astype(np.float32)
        possible_rewards = (1,) if reward is None else (1, -1)
        sampled_scores = [sign * products + corrected_bias for sign in possible_rewards]
        _, log_normaliser = softmax(np.hstack([action_scores, *sampled_scores]))
        return np.asarray(action_scores[:, 0] - log_normaliser)

    def fit(self, tables: EmbeddingTables) -> float:
        """Return how well a model fits the pairs: their mean log-likelihood, weighted as in training."""
        return float(np.average(self.log_likelihoods(tables), weights=self.pairs.weight))
