"""Policies that choose one action: a softmax over scores, computed in blocks of bounded size."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter

import numpy as np
import pyarrow as pa

from offpolicy.data.arrays import BLOCK_CELLS, Bools, Floats, Ints
from offpolicy.data.ids import Ids, Sets, Vocabulary
from offpolicy.data.rows import Contexts
from offpolicy.models.scorer import softmax
from offpolicy.policies.rule import Outlook, Picks, Rule

Score = Callable[[Ints, Ints | None], Floats]
"""From rows of a batch, and their offers in the policy's codes (None for all), to log-odds."""
EXACT_OFFERS = 16
"""An expectation over more actions than this is taken over a few stratified draws, which is unbiased."""
LEAST_ROWS = 16


@dataclass(frozen=True)
class Choices:
    """Some rows' offers, side by side."""

    rows: Ints
    vocabulary: Vocabulary
    codes: Ints | None
    """Padded with -1. None where every action of the vocabulary is on offer."""
    scores: Floats

    @cached_property
    def chances(self) -> Floats:
        return softmax(self.scores.astype(float, copy=False))

    def mixed(self, explore: float) -> Floats:
        if not explore:
            return self.chances
        offered = np.ones((1, self.scores.shape[1])) if self.codes is None else self.codes >= 0
        return np.asarray(
            (1 - explore) * self.chances + explore * offered / offered.sum(axis=1, keepdims=True)
        )

    def code_at(self, rows: Ints, slots: Ints) -> Ints:
        return slots if self.codes is None else self.codes[rows, slots]

    def chance_of(self, actions: Ids, explore: float = 0.0) -> Floats:
        wanted = actions[self.rows].into(self.vocabulary).codes
        if self.codes is None:
            return np.where(wanted >= 0, self.mixed(explore)[np.arange(len(wanted)), wanted], 0)
        return np.asarray((self.mixed(explore) * (self.codes == wanted[:, None])).sum(axis=1))

    def picks(self, rows: Ints, slots: Ints, chances: Floats) -> Picks:
        return Picks(self.rows[rows], self.vocabulary.names.take(self.code_at(rows, slots)), chances)


def draw(chances: Floats, draws: Floats) -> Ints:
    """The slots on which each row's uniform numbers fall."""
    edges = np.cumsum(chances, axis=1)
    points = draws * edges[:, -1:]
    return np.column_stack([(edges <= points[:, [k]]).sum(axis=1) for k in range(draws.shape[1])])


def _best_slots(scores: Floats, k: int) -> Ints:
    """Best first; ties go to the earlier slot."""
    if k == 1:
        return np.asarray(scores.argmax(axis=1)[:, None])
    if scores.shape[1] <= 4 * k + 64:
        return np.argsort(-scores, axis=1, kind="stable")[:, :k]
    slots = np.array([np.sort(np.argpartition(row, -k)[-k:]) for row in scores])
    return np.take_along_axis(slots, _best_slots(np.take_along_axis(scores, slots, axis=1), k), axis=1)


def _in_row_order(parts: list[Picks]) -> Picks:
    if len(parts) == 1:
        return parts[0]
    rows = np.concatenate([part.rows for part in parts])
    order = np.argsort(rows, kind="stable")
    actions = pa.concat_arrays([part.actions for part in parts]).take(order)
    return Picks(rows[order], actions, np.concatenate([part.probability for part in parts])[order])


class OneOfK(Rule):
    scores_unknown = False
    """Whether the score of the code -1 is that of an action that the policy has never met."""

    @abstractmethod
    def scorer(self, contexts: Contexts) -> Score: ...

    def default_offers(self, contexts: Contexts) -> Sets | None:
        """For rows with no eligible actions. None, or an empty set, is every action."""
        return None

    def ready_for(self, contexts: Contexts) -> "OneOfK":
        """The policy, knowing as many of these contexts' actions as it can."""
        return self

    def choices(self, contexts: Contexts) -> Iterator[list[Choices]]:
        """Runs of rows, in order. A run has one part for each source of offers."""
        policy = self.ready_for(contexts)
        score, size = policy.scorer(contexts), len(contexts)
        plans: list[tuple[Bools, Sets | None]] = []
        left, widths = np.ones(size, bool), np.zeros(size, int)
        for source in (attrgetter("eligible"), policy.default_offers):
            if left.any() and (offers := source(contexts)) is not None:
                chosen = left & (offers.sizes > 0)
                plans.append((chosen, offers))
                left, widths[chosen] = left & ~chosen, offers.sizes.max()
        plans.append((left, None))
        widths[left] = len(policy.actions)
        cost = np.cumsum(widths.clip(32, BLOCK_CELLS // LEAST_ROWS)) // BLOCK_CELLS
        for run in np.split(np.arange(size), np.flatnonzero(np.diff(cost)) + 1):
            parts = ((run[chosen[run]], offers) for chosen, offers in plans)
            yield [policy._score(score, rows, offers) for rows, offers in parts if len(rows)]

    def _score(self, score: Score, rows: Ints, offers: Sets | None) -> Choices:
        if offers is None:
            return Choices(rows, self.actions, None, score(rows, None))
        codes = offers[rows].padded()
        ours = self.actions.translate(offers.vocabulary, codes)
        scores = np.where(codes >= 0 if self.scores_unknown else ours >= 0, score(rows, ours), -np.inf)
        stuck = np.isneginf(scores).all(axis=1)
        scores[stuck] = np.where(codes[stuck] >= 0, 0, -np.inf)
        return Choices(rows, offers.vocabulary, codes, scores)

    def explored(self, contexts: Contexts, actions: Ids | Sets, explore: float) -> Floats:
        assert isinstance(actions, Ids)
        found = np.zeros(len(contexts))
        for run in self.choices(contexts):
            for part in run:
                found[part.rows] = part.chance_of(actions, explore)
        return found

    def probability(self, contexts: Contexts, actions: Ids | Sets) -> Floats:
        return self.explored(contexts, actions, 0.0)

    def outlook(self, contexts: Contexts, actions: Ids | Sets, draws: Floats) -> tuple[Floats, list[Outlook]]:
        assert isinstance(actions, Ids)
        found, outlooks = np.zeros(len(contexts)), []
        for run in self.choices(contexts):
            for part in run:
                found[part.rows], shares = part.chance_of(actions), part.chances
                slots = np.broadcast_to(np.arange(shares.shape[1]), shares.shape)
                if shares.shape[1] > EXACT_OFFERS:
                    slots = draw(shares, (draws[part.rows, None] + np.arange(2)) / 2)
                    shares = np.full(slots.shape, 1 / 2)
                codes = part.code_at(np.arange(len(slots))[:, None], slots)
                outlooks.append(
                    Outlook(part.rows, actions.vocabulary.translate(part.vocabulary, codes), shares)
                )
        return found, outlooks

    def _each(self, contexts: Contexts, pick: Callable[[Choices], Picks]) -> Iterator[Picks]:
        return (_in_row_order([pick(part) for part in run]) for run in self.choices(contexts) if run)

    def top(self, contexts: Contexts, k: int) -> Iterator[Picks]:
        def pick(part: Choices) -> Picks:
            slots = _best_slots(part.scores, k)
            best = np.take_along_axis(part.scores, slots, axis=1).astype(float)
            # Row by row, so that a million actions need no second table of that size.
            total = (
                np.exp(part.scores - best[:, :1]).sum(axis=1)
                if part.scores.size <= 2 * BLOCK_CELLS
                else np.array([np.exp(row - row.max()).sum(dtype=float) for row in part.scores])
            )
            rows, ranks = np.nonzero(best > -np.inf)
            return part.picks(rows, slots[rows, ranks], np.exp(best - best[:, :1])[rows, ranks] / total[rows])

        return self._each(contexts, pick)

    def sample(self, contexts: Contexts, draws: Floats, explore: float = 0.0) -> Iterator[Picks]:
        def pick(part: Choices) -> Picks:
            chances, rows = part.mixed(explore), np.arange(len(part.rows))
            slots = draw(chances, draws[part.rows, None])[:, 0]
            return part.picks(rows, slots, chances[rows, slots].clip(max=1))

        return self._each(contexts, pick)

    def probabilities(self, contexts: Contexts) -> Iterator[Picks]:
        def pick(part: Choices) -> Picks:
            rows, slots = np.nonzero(part.chances)
            return part.picks(rows, slots, part.chances[rows, slots])

        return self._each(contexts, pick)
