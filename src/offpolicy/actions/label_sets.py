"""An action is a set of labels, and a policy switches each on independently.

With one weight vector for each label, the CRF of Su, Agarwal and Joachims (eq. 14) is such a product. A
reward model scores each label's effect, and last the reward of the empty set.
"""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from offpolicy.actions.base import ActionSpace, ChosenActions, Distribution, ForwardPass, Marginals, Rewards
from offpolicy.actions.uses import Use
from offpolicy.data import limits
from offpolicy.data.arrays import CERTAIN, Bools, Column, Floats, Ints, sigmoid, softplus
from offpolicy.data.cells import parse
from offpolicy.data.cells.inspector import Inspector
from offpolicy.data.hashing import uniform
from offpolicy.data.ids import Actions, Sets, Vocabulary

MOST_TRAINING_LOG_ODDS = 45
"""Beyond this, single precision gives slow subnormal numbers."""
TYPICAL_VARIANCE = 0.2
"""Of one label's coin."""


def _indicators(actions: Actions) -> Bools:
    """A column for each label of the vocabulary; unknown labels are left out."""
    on = np.zeros((len(actions.sizes), len(actions.vocabulary) + 1), bool)
    on[actions.owners(), actions.codes] = True
    return on[:, :-1]


def _chance(logits: Floats, on: Bools, explore: float = 0.0) -> Floats:
    own = np.exp(-softplus(np.where(on, -logits, logits)).sum(axis=1))
    return np.asarray((1 - explore) * own + explore * 0.5 ** on.shape[1])


def _additive(rewards: Floats, on: Floats) -> Floats:
    return np.asarray((rewards[:, :-1] * on).sum(axis=1) + rewards[:, -1], float)


def _of_every_label(rows: Ints, shares: Floats) -> Marginals:
    shape = len(rows), shares.shape[1]
    return Marginals(rows, np.broadcast_to(np.arange(shape[1]), shape), np.broadcast_to(shares, shape))


def _cheapest_flips(costs: Floats, k: int) -> Iterator[list[int]]:
    """The k subsets of least total cost, cheapest first."""
    order = np.argsort(costs, kind="stable").tolist()
    heap: list[tuple[float, list[int]]] = [(0.0, [])]
    while heap and k:
        _, flips = heapq.heappop(heap)
        yield [order[place] for place in flips]
        k -= 1
        if (following := flips[-1] + 1 if flips else 0) < len(order):
            added, swapped = [*flips, following], [*flips[:-1], following]
            for grown in (added, swapped) if flips else (added,):
                heapq.heappush(heap, (float(sum(costs[order[place]] for place in grown)), grown))


@dataclass(frozen=True)
class Bernoullis(Distribution):
    @property
    def probabilities(self) -> Floats:
        return np.exp(-softplus(-self.scores))

    def _picks(self, rows: Ints, on: Bools, chances: Floats) -> ChosenActions:
        owners, labels = np.nonzero(on)
        return ChosenActions(rows, Sets.from_pairs(len(on), owners, labels, self.vocabulary).texts(), chances)

    def probability(self, actions: Actions, explore: float = 0.0) -> Floats:
        on = _indicators(actions.into(self.vocabulary))
        all_known = on.sum(axis=1) == actions.sizes
        return np.where(all_known, _chance(self.scores, on, explore), 0)

    def sample(self, draws: Floats, explore: float = 0.0) -> ChosenActions:
        # The 53 bits of a row's draw, with a label's code in the other 11, are the key to that label's coin.
        keys = (draws[:, None] * 2.0**53).astype(np.uint64) << np.uint64(11)
        coins = uniform(keys + np.arange(len(self.vocabulary), dtype=np.uint64), 0)
        on = coins < np.where(draws[:, None] < explore, 0.5, self.probabilities)
        return self._picks(np.arange(len(on)), on, _chance(self.scores, on, explore))

    def top(self, k: int) -> ChosenActions:
        count = min(k, 2 ** len(self.vocabulary))
        repeated = np.repeat(self.scores, count, axis=0)
        on = repeated > 0
        if count > 1:
            for row, costs in enumerate(np.abs(self.scores)):
                for rank, flips in enumerate(_cheapest_flips(costs, count)):
                    on[row * count + rank, flips] ^= True
        return self._picks(np.repeat(np.arange(len(self.scores)), count), on, _chance(repeated, on))

    def entries(self) -> ChosenActions:
        rows, labels = np.indices(self.scores.shape).reshape(2, -1)
        return ChosenActions(rows, self.vocabulary.names.take(labels), self.probabilities.ravel())

    def marginals(self, rows: Ints, draws: Floats, vocabulary: Vocabulary) -> Marginals:
        ours = self.vocabulary.find(vocabulary.names)
        return _of_every_label(rows, np.where(ours >= 0, self.probabilities[:, ours], 0))

    def expectation(self, rewards: Floats) -> Floats:
        return _additive(rewards, self.probabilities)

    def forward(self, located: Bools, rewards: Floats | None) -> ForwardPass:
        taken, on = np.asfortranarray(located, self.scores.dtype), sigmoid(self.scores)
        bounded = self.scores.clip(-MOST_TRAINING_LOG_ODDS, MOST_TRAINING_LOG_ODDS)
        log_probability = -softplus((1 - 2 * taken) * bounded).sum(axis=1, dtype=float)

        def backward(in_log: Floats, in_expected: Floats | None) -> Floats:
            gradient = in_log.astype(on.dtype)[:, None] * (taken - on)
            if rewards is not None and in_expected is not None:
                gradient += in_expected.astype(on.dtype)[:, None] * on * (1 - on) * rewards[:, :-1]
            return np.asarray(gradient)

        return ForwardPass(
            log_probability, np.zeros(len(on)) if rewards is None else _additive(rewards, on), backward
        )

    def distance(self, other: Distribution) -> Floats:
        assert isinstance(other, Bernoullis)
        return np.asarray(1 - (1 - np.abs(self.probabilities - other.probabilities)).prod(axis=1))

    def expected_mismatches(self, right: Actions) -> Floats:
        on = _indicators(right.into(self.vocabulary))
        unknown = right.sizes - on.sum(axis=1)
        return np.asarray(np.abs(self.probabilities - on).sum(axis=1) + unknown)


class LabelSets(ActionSpace):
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
    """A set's weight is a product over its labels, whose heavy tail calls for a low clip."""

    def parse(self, column: Column) -> Sets:
        return parse.sets(column)

    def read(self, inspector: Inspector, column: str) -> Sets:
        return inspector.sets(column)

    def count(self, entries: int) -> float:
        return float(min(2**entries, limits.LARGEST_NUMBER))

    def mismatches(self, actions: Actions, others: Actions) -> Ints:
        shared = (_indicators(actions.into(others.vocabulary)) & _indicators(others)).sum(axis=1)
        return np.asarray(actions.sizes + others.sizes - 2 * shared)

    def distribution(
        self, scores: Floats, vocabulary: Vocabulary, eligible: Ints | None = None
    ) -> Bernoullis:
        """A reward model's scores may serve: the empty set's reward is then left out."""
        return Bernoullis(scores[:, : len(vocabulary)], vocabulary)

    def certain(self, actions: Actions) -> Marginals:
        return _of_every_label(np.arange(len(actions.sizes)), _indicators(actions).astype(float))

    def scores_of_always(self, action: str, known: Vocabulary) -> tuple[Vocabulary, Floats]:
        labels = parse.sets(pa.array([action])).vocabulary
        known = known.extended(labels)
        return known, np.where(labels.find(known.names) >= 0, CERTAIN, -CERTAIN)

    def scores_of_shares(self, shares: Floats) -> Floats:
        with np.errstate(divide="ignore"):
            return np.asarray((np.log(shares) - np.log((1 - shares).clip(min=0))).clip(-CERTAIN, CERTAIN))

    def spread(self, scores: Floats) -> float:
        return float(np.abs(scores).mean())

    def encode(self, actions: Actions) -> Bools:
        return _indicators(actions)

    def reward_of(self, encoded: Bools, rewards: Rewards) -> Floats:
        return _additive(rewards(None), encoded)

    def expected_reward(self, marginals: Marginals, rewards: Rewards, unlogged: float) -> Floats:
        return _additive(rewards(None), marginals.shares)

    def curvature(self, encoded: Bools) -> tuple[None, Floats]:
        return None, np.full(encoded.shape, TYPICAL_VARIANCE)


LABEL_SETS = LabelSets()
