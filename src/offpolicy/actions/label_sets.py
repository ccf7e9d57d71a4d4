"""Sets of labels: a policy switches each label on or off, independently of the others.

With one weight vector for each label, the CRF of Su, Agarwal and Joachims (eq. 14) is such a product. A
reward model has one score for each label's effect, and then one for the reward of the empty set.
"""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from offpolicy.actions.base import (
    ActionSpace,
    ChosenActions,
    Distribution,
    ForwardPass,
    Marginals,
    RewardScores,
)
from offpolicy.actions.uses import Use
from offpolicy.data import limits
from offpolicy.data.arrays import CERTAIN, Bools, Column, Floats, Ints, sigmoid, softplus
from offpolicy.data.cells import parse
from offpolicy.data.hashing import uniform
from offpolicy.data.ids import Actions, Sets, Vocabulary
from offpolicy.data.inspection.inspector import Inspector

MOST_TRAINING_LOG_ODDS = 45
"""The bound on log-odds in training. Beyond it, single precision gives slow subnormal numbers."""
TYPICAL_VARIANCE = 0.2
"""A typical variance p(1 - p) of one label's indicator, which is the curvature in its score."""


def _indicators(actions: Actions) -> Bools:
    """Say which labels each row's set has, with shape (rows, labels). Unknown labels are left out."""
    on = np.zeros((len(actions.sizes), len(actions.vocabulary) + 1), bool)
    on[actions.owners(), actions.codes] = True
    return on[:, :-1]


def _set_probability(logits: Floats, on: Bools, explore: float = 0.0) -> Floats:
    """Return the probability of each row's set, given log-odds and indicators with shape (rows, labels).

    Exploration, which has the weight `explore`, is uniform over all sets.
    """
    unexplored = np.exp(-softplus(np.where(on, -logits, logits)).sum(axis=1))
    return np.asarray((1 - explore) * unexplored + explore * 0.5 ** on.shape[1])


def _additive_reward(rewards: Floats, on: Floats) -> Floats:
    """Return the empty set's reward plus each label's effect, weighted by its indicator or probability.

    `rewards` has shape (rows, labels + 1), and `on` has shape (rows, labels).
    """
    return np.asarray((rewards[:, :-1] * on).sum(axis=1) + rewards[:, -1], float)


def _marginals_of_labels(rows: Ints, shares: Floats) -> Marginals:
    """Return marginals that list every label in every row. One row of `shares` may stand for all."""
    shape = len(rows), shares.shape[1]
    return Marginals(rows, np.broadcast_to(np.arange(shape[1]), shape), np.broadcast_to(shares, shape))


def _cheapest_flips(costs: Floats, k: int) -> Iterator[list[int]]:
    """Yield the k subsets of labels with the least total cost, cheapest first.

    The search is best-first over the labels in order of cost. A subset's successors add the label after its
    last one, or swap its last one for that label, so each subset is reached just once.
    """
    order = np.argsort(costs, kind="stable").tolist()
    heap: list[tuple[float, list[int]]] = [(0.0, [])]
    while heap and k:
        _, ranks = heapq.heappop(heap)
        yield [order[rank] for rank in ranks]
        k -= 1
        following = ranks[-1] + 1 if ranks else 0
        if following == len(order):
            continue
        successors = [[*ranks, following]]
        if ranks:
            successors.append([*ranks[:-1], following])
        for successor in successors:
            cost = float(sum(costs[order[rank]] for rank in successor))
            heapq.heappush(heap, (cost, successor))


@dataclass(frozen=True)
class Bernoullis(Distribution):
    """A product of independent Bernoulli distributions. A score is the log-odds that a label is on."""

    @property
    def probabilities(self) -> Floats:
        """The probability that each label is on, with shape (rows, labels)."""
        return np.exp(-softplus(-self.scores))

    def _chosen(self, rows: Ints, on: Bools, probabilities: Floats) -> ChosenActions:
        """Write out sets as `a|b|c`, given their indicators with shape (sets, labels)."""
        owners, labels = np.nonzero(on)
        sets = Sets.from_pairs(len(on), owners, labels, self.vocabulary)
        return ChosenActions(rows, sets.texts(), probabilities)

    def probability(self, actions: Actions, explore: float = 0.0) -> Floats:
        """Return the probability of each row's set, which is 0 if it has an unknown label."""
        on = _indicators(actions.into(self.vocabulary))
        all_known = on.sum(axis=1) == actions.sizes
        return np.where(all_known, _set_probability(self.scores, on, explore), 0)

    def sample(self, draws: Floats, explore: float = 0.0) -> ChosenActions:
        """Draw one set in each row, by tossing a coin for each label. A row that explores has fair coins."""
        # The 53 bits of a row's draw, with a label's code in the other 11, are the key to that label's coin.
        keys = (draws[:, None] * 2.0**53).astype(np.uint64) << np.uint64(11)
        coins = uniform(keys + np.arange(len(self.vocabulary), dtype=np.uint64), 0)
        on = coins < np.where(draws[:, None] < explore, 0.5, self.probabilities)
        return self._chosen(np.arange(len(on)), on, _set_probability(self.scores, on, explore))

    def top(self, k: int) -> ChosenActions:
        """Return each row's k most probable sets.

        The best set has the labels with positive scores. Flipping a label lowers the log-probability by the
        absolute value of its score, so the next best sets are the cheapest flips.
        """
        count = min(k, 2 ** len(self.vocabulary))
        repeated = np.repeat(self.scores, count, axis=0)
        on = repeated > 0
        if count > 1:
            for row, costs in enumerate(np.abs(self.scores)):
                for rank, flips in enumerate(_cheapest_flips(costs, count)):
                    on[row * count + rank, flips] ^= True
        return self._chosen(np.repeat(np.arange(len(self.scores)), count), on, _set_probability(repeated, on))

    def entries(self) -> ChosenActions:
        """Return every label in every row, with the probability that it is on."""
        rows, labels = np.indices(self.scores.shape).reshape(2, -1)
        return ChosenActions(rows, self.vocabulary.names.take(labels), self.probabilities.ravel())

    def marginals(self, rows: Ints, draws: Floats, vocabulary: Vocabulary) -> Marginals:
        """Return the exact probability of each label of `vocabulary`, or 0 if the policy lacks it."""
        own_codes = self.vocabulary.find(vocabulary.names)
        return _marginals_of_labels(rows, np.where(own_codes >= 0, self.probabilities[:, own_codes], 0))

    def expectation(self, rewards: Floats) -> Floats:
        """Return the empty set's reward plus each label's effect times its probability."""
        return _additive_reward(rewards, self.probabilities)

    def forward(self, located: Bools, rewards: Floats | None) -> ForwardPass:
        """Compute the log-probability of each logged set, given as indicators, and the expected reward.

        With probabilities p, their gradients in score j are [j is on] - p_j, and p_j (1 - p_j) r_j.
        """
        taken = np.asfortranarray(located, self.scores.dtype)
        on = sigmoid(self.scores)
        bounded = self.scores.clip(-MOST_TRAINING_LOG_ODDS, MOST_TRAINING_LOG_ODDS)
        log_probability = -softplus((1 - 2 * taken) * bounded).sum(axis=1, dtype=float)
        expected = np.zeros(len(on)) if rewards is None else _additive_reward(rewards, on)

        def backward(grad_log: Floats, grad_expected: Floats | None) -> Floats:
            gradient = grad_log.astype(on.dtype)[:, None] * (taken - on)
            if rewards is not None and grad_expected is not None:
                gradient += grad_expected.astype(on.dtype)[:, None] * on * (1 - on) * rewards[:, :-1]
            return np.asarray(gradient)

        return ForwardPass(log_probability, expected, backward)

    def distance(self, other: Distribution) -> Floats:
        """Return the probability that the two policies disagree on at least one label."""
        assert isinstance(other, Bernoullis)
        return np.asarray(1 - (1 - np.abs(self.probabilities - other.probabilities)).prod(axis=1))

    def expected_mismatches(self, right: Actions) -> Floats:
        """Return the expected Hamming distance from the right set. An unknown label is always missed."""
        on = _indicators(right.into(self.vocabulary))
        unknown = right.sizes - on.sum(axis=1)
        return np.asarray(np.abs(self.probabilities - on).sum(axis=1) + unknown)


class LabelSets(ActionSpace):
    """The action space in which a decision is any subset of the labels."""

    name = "label-sets"
    plural = "sets of labels"
    flag = "--label-sets"
    uses = frozenset(
        {Use.COUNT, Use.ESTIMATED_PROPENSITIES, Use.COSTS, Use.BUDGET, Use.EVERY_METHOD, Use.ACTION_MIX}
    )
    entry = "label"
    description = "sets of labels: pass --label-sets"
    is_enumerable = False
    has_eligible_actions = False
    most_entries = limits.LABELS
    usual_clip = 3.0
    """A low clip, since a set's importance weight is a product over its labels and has a heavy tail."""

    def __reduce__(self) -> str:
        return "LABEL_SETS"

    def parse(self, column: Column) -> Sets:
        """Read each cell as a set of labels, such as `a|b|c`."""
        return parse.sets(column)

    def read(self, inspector: Inspector, column: str) -> Sets:
        """Read each cell as a set of labels. An empty cell is the empty set, and no fault."""
        return inspector.sets(column)

    def count(self, entries: int) -> float:
        """Return the number of subsets of so many labels, capped so that it fits a float."""
        return float(min(2**entries, limits.LARGEST_NUMBER))

    def mismatches(self, actions: Actions, others: Actions) -> Ints:
        """Return the Hamming distance between each row's two sets."""
        shared = (_indicators(actions.into(others.vocabulary)) & _indicators(others)).sum(axis=1)
        return np.asarray(actions.sizes + others.sizes - 2 * shared)

    def distribution(
        self, scores: Floats, vocabulary: Vocabulary, eligible: Ints | None = None
    ) -> Bernoullis:
        """Return an independent coin for each label. A reward model's last score, if given, is ignored."""
        return Bernoullis(scores[:, : len(vocabulary)], vocabulary)

    def certain(self, actions: Actions) -> Marginals:
        """Give the probability 1 to each label in a row's set, and 0 to the others."""
        return _marginals_of_labels(np.arange(len(actions.sizes)), _indicators(actions).astype(float))

    def scores_of_always(self, action: str, known: Vocabulary) -> tuple[Vocabulary, Floats]:
        """Return the known labels and the set's own, with scores that switch on just the set's."""
        labels = parse.sets(pa.array([action])).vocabulary
        known = known.extended(labels)
        return known, np.where(labels.find(known.names) >= 0, CERTAIN, -CERTAIN)

    def scores_of_shares(self, shares: Floats) -> Floats:
        """Return the log-odds of the shares, kept finite."""
        with np.errstate(divide="ignore"):
            log_odds = np.log(shares) - np.log((1 - shares).clip(min=0))
        return np.asarray(log_odds.clip(-CERTAIN, CERTAIN))

    def spread(self, scores: Floats) -> float:
        """Return the mean absolute log-odds."""
        return float(np.abs(scores).mean())

    def encode(self, actions: Actions) -> Bools:
        """Return the indicators of each row's labels, with shape (rows, labels)."""
        return _indicators(actions)

    def reward_of(self, encoded: Bools, rewards: RewardScores) -> Floats:
        """Return the empty set's reward plus the effects of each row's labels."""
        return _additive_reward(rewards(None), encoded)

    def expected_reward(self, marginals: Marginals, rewards: RewardScores, unlogged: float) -> Floats:
        """Return the empty set's reward plus each label's effect times its probability."""
        return _additive_reward(rewards(None), marginals.shares)

    def curvature(self, encoded: Bools) -> tuple[None, Floats]:
        """Put the same typical curvature on the score of every label."""
        return None, np.full(encoded.shape, TYPICAL_VARIANCE)


LABEL_SETS = LabelSets()
