"""Single actions: an action is one entry of a list, and a policy is a softmax over the eligible ones."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from offpolicy.actions.base import (
    ActionSpace,
    ChosenActions,
    Distribution,
    ForwardPass,
    Marginals,
    RewardScores,
)
from offpolicy.actions.uses import Use
from offpolicy.data.arrays import BLOCK_CELLS, Column, Floats, Ints
from offpolicy.data.cells import parse
from offpolicy.data.ids import Actions, Ids, Sets, Vocabulary
from offpolicy.data.inspection.inspector import Inspector
from offpolicy.errors import require

MOST_EXACT_SLOTS = 16
"""Marginals are exact for rows of up to this many slots, and sampled for longer ones."""
STRATIFIED_DRAWS = 2
"""The number of stratified draws that make sampled marginals, which are unbiased."""
NEGLIGIBLE = 1e-9
"""The probability up to which an action need not be scored by a reward model."""
LEAST_FLOAT32_LOG_ODDS = -45
"""The floor on log-odds in single precision. Lower ones give slow subnormal numbers in the gradient."""
NARROW = 64
"""Rows up to this long are summed faster by a product, and sorted faster than they are partitioned."""


def softmax(scores: Floats, eligible: Ints | None = None) -> tuple[Floats, Floats]:
    """Return each row's probabilities and the log of its normaliser (Su, Agarwal and Joachims, eq. 14).

    SciPy's gives no normaliser, and takes 1.4 times as long on a sharp policy in single precision.

    Args:
        scores: The scores, with shape (rows, slots).
        eligible: Codes in the same shape. A slot whose code is -1 is padding, and is left out.

    Returns:
        The probabilities, with shape (rows, slots), and the log-normalisers, with shape (rows,).
    """
    if eligible is not None:
        scores = np.where(eligible >= 0, scores, -np.inf)
    peak = scores.max(axis=1)
    odds = scores - peak[:, None]
    if odds.dtype == np.float32:
        odds.clip(LEAST_FLOAT32_LOG_ODDS, 0, out=odds)
    np.exp(odds, out=odds)
    total = odds @ np.ones(odds.shape[1], odds.dtype) if odds.shape[1] <= NARROW else odds.sum(axis=1)
    odds /= total[:, None]
    return odds, peak + np.log(total, dtype=float)


def draw(probabilities: Floats, draws: Floats) -> Ints:
    """Sample slots by inverting each row's cumulative distribution.

    Args:
        probabilities: The weights, with shape (rows, slots), or (1, slots) if all rows share them. They
            need not sum to 1.
        draws: Uniform numbers in [0, 1), with shape (rows, k).

    Returns:
        The slot on which each number falls, with shape (rows, k).
    """
    edges = np.cumsum(probabilities, axis=1)
    points = draws * edges[:, -1:]
    if len(edges) == 1:
        return np.asarray(np.searchsorted(edges[0], points, side="right"))
    return np.column_stack([(edges <= points[:, [column]]).sum(axis=1) for column in range(draws.shape[1])])


def best_slots(scores: Floats, k: int) -> Ints:
    """Return the slots of each row's k highest scores, best first. Ties go to the earlier slot."""
    if k == 1:
        return np.asarray(scores.argmax(axis=1)[:, None])
    if scores.shape[1] <= 4 * k + NARROW:
        return np.argsort(-scores, axis=1, kind="stable")[:, :k]
    slots = np.array([np.sort(np.argpartition(row, -k)[-k:]) for row in scores])
    order = best_slots(np.take_along_axis(scores, slots, axis=1), k)
    return np.take_along_axis(slots, order, axis=1)


@dataclass(frozen=True)
class Categorical(Distribution):
    """A softmax over the eligible entries of each row."""

    @cached_property
    def probabilities(self) -> Floats:
        """The probability of each slot, without exploration, with shape (rows, slots)."""
        return softmax(self.scores.astype(float, copy=False), self.eligible)[0]

    def _with_exploration(self, explore: float) -> Floats:
        """Return `probabilities` with exploration mixed in at this weight."""
        if not explore:
            return self.probabilities
        exploring = self.exploring
        if exploring is None:
            exploring = softmax(np.zeros(self.scores.shape), self.eligible)[0]
        return (1 - explore) * self.probabilities + explore * exploring

    def _codes_at(self, rows: Ints, slots: Ints) -> Ints:
        """Return the code of the entry in each pair of a row and a slot."""
        return slots if self.eligible is None else self.eligible[rows, slots]

    def _chosen(self, rows: Ints, slots: Ints, probabilities: Floats) -> ChosenActions:
        """Name the action in each pair of a row and a slot."""
        names = self.vocabulary.names.take(self._codes_at(rows, slots))
        return ChosenActions(rows, names, probabilities)

    def probability(self, actions: Actions, explore: float = 0.0) -> Floats:
        """Return the probability of each row's action, which is 0 if it is unknown or not eligible."""
        codes = actions.into(self.vocabulary).codes
        probabilities = self._with_exploration(explore)
        if self.eligible is not None:
            return np.asarray(probabilities.sum(axis=1, where=self.eligible == codes[:, None]))
        probabilities = np.broadcast_to(probabilities, (len(codes), probabilities.shape[1]))
        return np.where(codes >= 0, probabilities[np.arange(len(codes)), codes], 0)

    def sample(self, draws: Floats, explore: float = 0.0) -> ChosenActions:
        """Draw one action in each row, by inverting its cumulative distribution."""
        probabilities = self._with_exploration(explore)
        rows = np.arange(len(draws))
        slots = draw(probabilities, draws[:, None])[:, 0]
        return self._chosen(rows, slots, probabilities[rows, slots].clip(max=1))

    def top(self, k: int) -> ChosenActions:
        """Return the k eligible actions with the highest scores in each row, best first."""
        scores = self.scores if self.eligible is None else np.where(self.eligible >= 0, self.scores, -np.inf)
        slots = best_slots(scores, k)
        best = np.take_along_axis(scores, slots, axis=1)
        # A large table goes row by row, so that a million actions need no second table of that size.
        parts = np.split(scores, len(scores) if scores.size > 2 * BLOCK_CELLS else 1)
        log_totals = np.concatenate([softmax(part)[1] for part in parts])
        rows, ranks = np.nonzero(best > -np.inf)
        return self._chosen(rows, slots[rows, ranks], np.exp(best[rows, ranks] - log_totals[rows]))

    def entries(self) -> ChosenActions:
        """Return every action whose probability is above 0."""
        rows, slots = np.nonzero(self.probabilities)
        return self._chosen(rows, slots, self.probabilities[rows, slots])

    def marginals(self, rows: Ints, draws: Floats, vocabulary: Vocabulary) -> Marginals:
        """Return the probability of every slot or, if there are many, a stratified sample of slots."""
        width = self.scores.shape[1]
        if width <= MOST_EXACT_SLOTS:
            slots = np.broadcast_to(np.arange(width), (len(rows), width))
            shares = np.broadcast_to(self.probabilities, slots.shape)
        else:
            stratified = (draws[:, None] + np.arange(STRATIFIED_DRAWS)) / STRATIFIED_DRAWS
            slots = draw(self.probabilities, stratified)
            shares = np.full(slots.shape, 1 / STRATIFIED_DRAWS)
        codes = self._codes_at(np.arange(len(rows))[:, None], slots)
        return Marginals(rows, vocabulary.translate(self.vocabulary, codes), shares)

    def expectation(self, rewards: Floats) -> Floats:
        """Return each row's sum of probability times predicted reward."""
        return np.asarray(np.einsum("nk,nk->n", self.probabilities, rewards))

    def forward(self, located: Ints, rewards: Floats | None) -> ForwardPass:
        """Compute the log-probability of each row's `located` slot, and the expected reward.

        With probabilities p, their gradients in score j are [j is logged] - p_j, and p_j (r_j - expected).
        """
        rows = np.arange(len(located))
        probabilities, log_total = softmax(self.scores, self.eligible)
        dtype = probabilities.dtype
        expected = np.zeros(len(rows)) if rewards is None else np.einsum("nk,nk->n", probabilities, rewards)

        def backward(grad_log: Floats, grad_expected: Floats | None) -> Floats:
            if rewards is None or grad_expected is None:
                gradient = probabilities * -grad_log.astype(dtype)[:, None]
            else:
                gradient = rewards * grad_expected.astype(dtype)[:, None]
                gradient -= (grad_expected * expected + grad_log).astype(dtype)[:, None]
                gradient *= probabilities
            gradient[rows, located] += grad_log
            return np.asarray(gradient)

        return ForwardPass(self.scores[rows, located] - log_total, expected.astype(float), backward)

    def distance(self, other: Distribution) -> Floats:
        """Return the total variation distance between the two distributions in each row."""
        assert isinstance(other, Categorical)
        return np.asarray(np.abs(self.probabilities - other.probabilities).sum(axis=1) / 2)

    def expected_mismatches(self, right: Actions) -> Floats:
        """Return the probability of drawing any action but the right one."""
        return 1 - self.probability(right)


class SingleChoice(ActionSpace):
    """The action space in which a decision takes one action from a list."""

    name = "choice"
    plural = "single actions"
    uses = frozenset(Use)
    entry = "action"
    description = "one action: leave out --label-sets"
    is_enumerable = True
    has_eligible_actions = True
    is_single_choice = True
    usual_clip = 10.0

    def __reduce__(self) -> str | tuple[Any, ...]:
        return "CHOICE"

    def parse(self, column: Column) -> Ids:
        """Read each cell as an id."""
        return parse.ids(column)

    def read(self, inspector: Inspector, column: str) -> Ids:
        """Read each cell as an id, and reject empty cells."""
        return inspector.ids(
            column, "Every row needs an action. If it is a set of labels, pass --label-sets."
        )

    def count(self, entries: int) -> float:
        """Return the number of entries, since each is an action."""
        return entries

    def mismatches(self, actions: Actions, others: Actions) -> Ints:
        """Return 1 in each row whose two actions differ, and 0 in the others."""
        return np.asarray(actions.into(others.vocabulary).codes != others.codes, int)

    def distribution(
        self, scores: Floats, vocabulary: Vocabulary, eligible: Ints | None = None
    ) -> Categorical:
        """Return the softmax of the scores."""
        return Categorical(scores, vocabulary, eligible)

    def certain(self, actions: Actions) -> Marginals:
        """Give each row's action the probability 1."""
        size = len(actions.codes)
        return Marginals(np.arange(size), actions.codes[:, None], np.ones((size, 1)))

    def scores_of_always(self, action: str, known: Vocabulary) -> tuple[Vocabulary, Floats]:
        """Return a vocabulary of just this action, so that nothing else can be taken."""
        require(action, "Name the action, as in always:ACTION.")
        return Vocabulary([action]), np.zeros(1)

    def scores_of_shares(self, shares: Floats) -> Floats:
        """Return the logarithms of the shares."""
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(shares))

    def spread(self, scores: Floats) -> float:
        """Return the standard deviation of a row's scores, averaged over the rows."""
        return float(scores.std(axis=1).mean())

    def restrict(self, actions: Actions, eligible: Sets | None) -> Actions:
        """Replace each action that is not eligible in its row by the code -1."""
        if eligible is None:
            return actions
        return Ids(np.where(eligible.holds(actions), actions.codes, -1), actions.vocabulary)

    def encode(self, actions: Actions) -> Ints:
        """Return the actions' codes, with shape (rows,)."""
        return actions.codes

    def locate(self, encoded: Ints, eligible: Ints | None) -> Ints:
        """Return the slot that holds each row's action, with shape (rows,)."""
        if eligible is None:
            return encoded
        return np.asarray((eligible == encoded[:, None]).argmax(axis=1))

    def reward_of(self, encoded: Ints, rewards: RewardScores) -> Floats:
        """Return the model's score of each row's action."""
        return rewards(encoded[:, None])[:, 0]

    def expected_reward(self, marginals: Marginals, rewards: RewardScores, unlogged: float) -> Floats:
        """Return the expected reward, asking the model only about each row's likeliest actions."""
        width = int((marginals.shares > NEGLIGIBLE).sum(axis=1).max())
        likeliest = np.argsort(-marginals.shares, axis=1)[:, :width]
        codes = np.take_along_axis(marginals.codes, likeliest, axis=1)
        shares = np.take_along_axis(marginals.shares, likeliest, axis=1)
        return np.asarray((np.where(codes >= 0, rewards(codes), unlogged) * shares).sum(axis=1))

    def curvature(self, encoded: Ints) -> tuple[Ints, Floats]:
        """Put a curvature of 1 on the score of each row's logged action."""
        return encoded[:, None], np.ones((len(encoded), 1))


CHOICE = SingleChoice()
