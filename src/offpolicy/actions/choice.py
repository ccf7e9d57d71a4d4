"""An action is one entry of a list, and a policy is a softmax over those on offer."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from offpolicy.actions.base import ActionSpace, ChosenActions, Distribution, ForwardPass, Marginals, Rewards
from offpolicy.actions.uses import Use
from offpolicy.data.arrays import BLOCK_CELLS, Column, Floats, Ints
from offpolicy.data.cells import parse
from offpolicy.data.cells.inspector import Inspector
from offpolicy.data.ids import Actions, Ids, Sets, Vocabulary
from offpolicy.errors import require

EXACT_OFFERS = 16
STRATIFIED_DRAWS = 2
"""An expectation over more offers than `EXACT_OFFERS` is taken over this many draws, which is unbiased."""
NEGLIGIBLE = 1e-9
"""A probability for which a reward model is not asked."""
LEAST_SINGLE_LOG_ODDS = -45
"""In single precision, smaller odds turn into subnormal numbers in the gradient, which are slow."""
NARROW = 64
"""Rows up to this long are summed faster by a product, and sorted faster than they are partitioned."""


def softmax(scores: Floats, eligible: Ints | None = None) -> tuple[Floats, Floats]:
    """Each row's probabilities, and the log of its normaliser (Su, Agarwal and Joachims, eq. 14).

    SciPy's gives no normaliser, and takes 1.4 times as long on a sharp policy in single precision.
    """
    if eligible is not None:
        scores = np.where(eligible >= 0, scores, -np.inf)
    peak = scores.max(axis=1)
    odds = scores - peak[:, None]
    if odds.dtype == np.float32:
        odds.clip(LEAST_SINGLE_LOG_ODDS, 0, out=odds)
    np.exp(odds, out=odds)
    total = odds @ np.ones(odds.shape[1], odds.dtype) if odds.shape[1] <= NARROW else odds.sum(axis=1)
    odds /= total[:, None]
    return odds, peak + np.log(total, dtype=float)


def draw(chances: Floats, draws: Floats) -> Ints:
    """The slots on which each row's uniform numbers fall."""
    edges = np.cumsum(chances, axis=1)
    points = draws * edges[:, -1:]
    if len(edges) == 1:
        return np.asarray(np.searchsorted(edges[0], points, side="right"))
    return np.column_stack([(edges <= points[:, [k]]).sum(axis=1) for k in range(draws.shape[1])])


def _best_slots(scores: Floats, k: int) -> Ints:
    """Best first; ties go to the earlier slot."""
    if k == 1:
        return np.asarray(scores.argmax(axis=1)[:, None])
    if scores.shape[1] <= 4 * k + NARROW:
        return np.argsort(-scores, axis=1, kind="stable")[:, :k]
    slots = np.array([np.sort(np.argpartition(row, -k)[-k:]) for row in scores])
    return np.take_along_axis(slots, _best_slots(np.take_along_axis(scores, slots, axis=1), k), axis=1)


@dataclass(frozen=True)
class Categorical(Distribution):
    @cached_property
    def probabilities(self) -> Floats:
        return softmax(self.scores.astype(float, copy=False), self.eligible)[0]

    def _explored(self, explore: float) -> Floats:
        if not explore:
            return self.probabilities
        exploring = self.exploring
        if exploring is None:
            exploring = softmax(np.zeros(self.scores.shape), self.eligible)[0]
        return (1 - explore) * self.probabilities + explore * exploring

    def codes_at(self, rows: Ints, slots: Ints) -> Ints:
        return slots if self.eligible is None else self.eligible[rows, slots]

    def _picks(self, rows: Ints, slots: Ints, chances: Floats) -> ChosenActions:
        return ChosenActions(rows, self.vocabulary.names.take(self.codes_at(rows, slots)), chances)

    def probability(self, actions: Actions, explore: float = 0.0) -> Floats:
        wanted, chances = actions.into(self.vocabulary).codes, self._explored(explore)
        if self.eligible is not None:
            return np.asarray(chances.sum(axis=1, where=self.eligible == wanted[:, None]))
        chances = np.broadcast_to(chances, (len(wanted), chances.shape[1]))
        return np.where(wanted >= 0, chances[np.arange(len(wanted)), wanted], 0)

    def sample(self, draws: Floats, explore: float = 0.0) -> ChosenActions:
        chances, rows = self._explored(explore), np.arange(len(draws))
        slots = draw(chances, draws[:, None])[:, 0]
        return self._picks(rows, slots, chances[rows, slots].clip(max=1))

    def top(self, k: int) -> ChosenActions:
        scores = self.scores if self.eligible is None else np.where(self.eligible >= 0, self.scores, -np.inf)
        slots = _best_slots(scores, k)
        best = np.take_along_axis(scores, slots, axis=1)
        # A large table goes row by row, so that a million actions need no second table of that size.
        parts = np.split(scores, len(scores) if scores.size > 2 * BLOCK_CELLS else 1)
        log_totals = np.concatenate([softmax(part)[1] for part in parts])
        rows, ranks = np.nonzero(best > -np.inf)
        return self._picks(rows, slots[rows, ranks], np.exp(best[rows, ranks] - log_totals[rows]))

    def entries(self) -> ChosenActions:
        rows, slots = np.nonzero(self.probabilities)
        return self._picks(rows, slots, self.probabilities[rows, slots])

    def marginals(self, rows: Ints, draws: Floats, vocabulary: Vocabulary) -> Marginals:
        width = self.scores.shape[1]
        if width <= EXACT_OFFERS:
            slots, shares = (
                np.broadcast_to(one, (len(rows), width)) for one in (np.arange(width), self.probabilities)
            )
        else:
            slots = draw(
                self.probabilities, (draws[:, None] + np.arange(STRATIFIED_DRAWS)) / STRATIFIED_DRAWS
            )
            shares = np.full(slots.shape, 1 / STRATIFIED_DRAWS)
        codes = self.codes_at(np.arange(len(rows))[:, None], slots)
        return Marginals(rows, vocabulary.translate(self.vocabulary, codes), shares)

    def expectation(self, rewards: Floats) -> Floats:
        return np.asarray(np.einsum("nk,nk->n", self.probabilities, rewards))

    def forward(self, located: Ints, rewards: Floats | None) -> ForwardPass:
        rows = np.arange(len(located))
        chances, log_total = softmax(self.scores, self.eligible)
        expected = np.zeros(len(rows)) if rewards is None else np.einsum("nk,nk->n", chances, rewards)

        def backward(in_log: Floats, in_expected: Floats | None) -> Floats:
            if rewards is None or in_expected is None:
                gradient = chances * -in_log.astype(chances.dtype)[:, None]
            else:
                gradient = rewards * in_expected.astype(chances.dtype)[:, None]
                gradient -= (in_expected * expected + in_log).astype(chances.dtype)[:, None]
                gradient *= chances
            gradient[rows, located] += in_log
            return np.asarray(gradient)

        return ForwardPass(self.scores[rows, located] - log_total, expected.astype(float), backward)

    def distance(self, other: Distribution) -> Floats:
        assert isinstance(other, Categorical)
        return np.asarray(np.abs(self.probabilities - other.probabilities).sum(axis=1) / 2)

    def expected_mismatches(self, right: Actions) -> Floats:
        return 1 - self.probability(right)


class Choice(ActionSpace):
    name = "choice"
    plural = "single actions"
    uses = frozenset(Use)
    entry = "action"
    description = "one action: leave out --label-sets"
    is_enumerable = True
    has_eligible_actions = True
    is_single_choice = True
    usual_clip = 10.0

    def parse(self, column: Column) -> Ids:
        return parse.ids(column)

    def read(self, inspector: Inspector, column: str) -> Ids:
        return inspector.ids(
            column, "Every row needs an action. If it is a set of labels, pass --label-sets."
        )

    def count(self, entries: int) -> float:
        return entries

    def mismatches(self, actions: Actions, others: Actions) -> Ints:
        return np.asarray(actions.into(others.vocabulary).codes != others.codes, int)

    def distribution(
        self, scores: Floats, vocabulary: Vocabulary, eligible: Ints | None = None
    ) -> Categorical:
        return Categorical(scores, vocabulary, eligible)

    def certain(self, actions: Actions) -> Marginals:
        size = len(actions.codes)
        return Marginals(np.arange(size), actions.codes[:, None], np.ones((size, 1)))

    def scores_of_always(self, action: str, known: Vocabulary) -> tuple[Vocabulary, Floats]:
        require(action, "Name the action, as in always:ACTION.")
        return Vocabulary([action]), np.zeros(1)

    def scores_of_shares(self, shares: Floats) -> Floats:
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(shares))

    def spread(self, scores: Floats) -> float:
        return float(scores.std(axis=1).mean())

    def restrict(self, actions: Actions, eligible: Sets | None) -> Actions:
        if eligible is None:
            return actions
        return Ids(np.where(eligible.holds(actions), actions.codes, -1), actions.vocabulary)

    def encode(self, actions: Actions) -> Ints:
        return actions.codes

    def locate(self, encoded: Ints, eligible: Ints | None) -> Ints:
        return encoded if eligible is None else np.asarray((eligible == encoded[:, None]).argmax(axis=1))

    def reward_of(self, encoded: Ints, rewards: Rewards) -> Floats:
        return rewards(encoded[:, None])[:, 0]

    def expected_reward(self, marginals: Marginals, rewards: Rewards, unlogged: float) -> Floats:
        width = int((marginals.shares > NEGLIGIBLE).sum(axis=1).max())
        likeliest = np.argsort(-marginals.shares, axis=1)[:, :width]
        codes = np.take_along_axis(marginals.codes, likeliest, axis=1)
        shares = np.take_along_axis(marginals.shares, likeliest, axis=1)
        return np.asarray((np.where(codes >= 0, rewards(codes), unlogged) * shares).sum(axis=1))

    def curvature(self, encoded: Ints) -> tuple[Ints, Floats]:
        return encoded[:, None], np.ones((len(encoded), 1))


CHOICE = Choice()
