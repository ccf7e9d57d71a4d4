"""A probability over actions for each context, computed in blocks of bounded size."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from offpolicy.actions.base import ActionSpace, ChosenActions, Distribution, Marginals
from offpolicy.data.arrays import BLOCK_CELLS, LEAST_WIDTH, Bools, Floats, Ints
from offpolicy.data.ids import Actions, Sets, Vocabulary
from offpolicy.logs.batches.rows import Contexts
from offpolicy.logs.loading.contexts import Schema
from offpolicy.policies.exploration import Pricing
from offpolicy.policies.scorer import Scorer, Scoring

LEAST_ROWS = 16
"""In a block, however many actions there are: one product with a large table then serves several rows."""

Block = tuple[Ints, Distribution]
"""Some rows of a batch, and their distribution."""


def _without(codes: Ints, above: Sets) -> Ints:
    """Offers that are above become padding, unless a row would have none left."""
    width, known = len(above.vocabulary) + 1, above.codes >= 0
    taken = np.isin(
        np.arange(len(codes))[:, None] * width + codes, (above.owners() * width + above.codes)[known]
    )
    return np.where(taken & ((codes >= 0) & ~taken).any(axis=1, keepdims=True), -1, codes)


@dataclass(frozen=True, eq=False)
class StochasticPolicy:
    schema: Schema
    space: ActionSpace
    scorer: Scorer
    temperature: float = 1.0
    pricing: Pricing | None = None

    @property
    def budget(self) -> float | None:
        """Return the most that a decision may cost on average, exploration included."""
        return None if self.pricing is None else self.pricing.budget

    @property
    def actions(self) -> Vocabulary:
        return self.scorer.actions

    def runs(self, contexts: Contexts) -> Iterator[list[Block]]:
        """Runs of rows, in order. A run has one block for each source of offers."""
        if not len(contexts):
            return
        scoring = self.scorer.prepare(contexts)
        sources, widths = self._offer_sources(contexts, scoring), np.zeros(len(contexts), int)
        for chosen, eligible in sources:
            widths[chosen] = len(scoring.actions) if eligible is None else eligible.sizes.max()
        cost = np.cumsum(widths.clip(LEAST_WIDTH, BLOCK_CELLS // LEAST_ROWS)) // BLOCK_CELLS
        for run in np.split(np.arange(len(contexts)), np.flatnonzero(np.diff(cost)) + 1):
            parts = ((run[chosen[run]], eligible) for chosen, eligible in sources)
            yield [
                (rows, self._distribution(scoring, rows, eligible, contexts.above))
                for rows, eligible in parts
                if len(rows)
            ]

    def _offer_sources(self, contexts: Contexts, scoring: Scoring) -> list[tuple[Bools, Sets | None]]:
        """The rows with eligible actions, then those with the scorer's own offers, then the rest."""
        sources: list[tuple[Bools, Sets | None]] = []
        left = np.ones(len(contexts), bool)

        def take(eligible: Sets) -> None:
            chosen = left & (eligible.sizes > 0)
            sources.append((chosen, eligible))
            left[chosen] = False

        if contexts.eligible is not None and self.space.has_eligible_actions:
            take(contexts.eligible)
        if scoring.default_offers is not None and left.any():
            take(scoring.default_offers())
        return [*sources, (left, None)]

    def _distribution(
        self, scoring: Scoring, rows: Ints, eligible: Sets | None, above: Sets | None
    ) -> Distribution:
        """Where the scorer would take none of a row's offers, they are equally likely."""
        if eligible is None and above is None:
            scores = scoring.score(rows, None)
            scores /= self.temperature
            return self._within_budget(self.space.distribution(scores, scoring.actions))
        vocabulary = scoring.actions if eligible is None else eligible.vocabulary
        codes = (
            np.tile(np.arange(len(vocabulary)), (len(rows), 1))
            if eligible is None
            else eligible[rows].padded()
        )
        if above is not None:
            codes = _without(codes, above[rows].into(vocabulary))
        ours = scoring.actions.translate(vocabulary, codes)
        scored = codes >= 0 if scoring.scores_unknown else ours >= 0
        scores = np.where(scored, scoring.score(rows, ours) / self.temperature, -np.inf)
        scores[np.isneginf(scores).all(axis=1)] = 0
        return self._within_budget(self.space.distribution(scores, vocabulary, codes))

    def _within_budget(self, distribution: Distribution) -> Distribution:
        if self.pricing is None:
            return distribution
        exploring = self.pricing.exploring(distribution.vocabulary, distribution.eligible)
        return replace(distribution, exploring=exploring)

    def _blocks(self, contexts: Contexts) -> Iterator[Block]:
        """In any order. One row's distribution stands for all, where they are alike."""
        if (
            self.scorer.ignores_context
            and contexts.eligible is None
            and contexts.above is None
            and len(contexts)
        ):
            ((_, distribution),) = next(self.runs(contexts[:1]))
            return iter([(np.arange(len(contexts)), distribution)])
        return (block for run in self.runs(contexts) for block in run)

    def probability(self, contexts: Contexts, actions: Actions, explore: float = 0.0) -> Floats:
        """Of one action in each row, with this share of exploration mixed in."""
        found = np.zeros(len(contexts))
        for rows, distribution in self._blocks(contexts):
            found[rows] = distribution.probability(actions[rows], explore)
        return found

    def assess(self, contexts: Contexts, actions: Actions, draws: Floats) -> tuple[Floats, list[Marginals]]:
        """`probability`, and what a reward model needs to value the policy, in the codes of `actions`."""
        found, marginals = np.zeros(len(contexts)), []
        for rows, distribution in self._blocks(contexts):
            found[rows] = distribution.probability(actions[rows])
            marginals.append(distribution.marginals(rows, draws[rows], actions.vocabulary))
        return found, marginals

    def top(self, contexts: Contexts, k: int) -> Iterator[ChosenActions]:
        return self._picks(contexts, lambda _, distribution: distribution.top(k))

    def sample(self, contexts: Contexts, draws: Floats, explore: float = 0.0) -> Iterator[ChosenActions]:
        """One action for each uniform number in `draws`."""
        return self._picks(contexts, lambda rows, distribution: distribution.sample(draws[rows], explore))

    def probabilities(self, contexts: Contexts) -> Iterator[ChosenActions]:
        return self._picks(contexts, lambda _, distribution: distribution.entries())

    def scores(self, contexts: Contexts) -> Iterator[ChosenActions]:
        """Of each action on offer that the scorer knows, in the place of its probability."""

        def known(_: Ints, found: Distribution) -> ChosenActions:
            codes = np.broadcast_to(
                np.arange(found.scores.shape[1]) if found.eligible is None else found.eligible,
                found.scores.shape,
            )
            rows, slots = np.nonzero(self.actions.translate(found.vocabulary, codes) >= 0)
            return ChosenActions(
                rows, found.vocabulary.names.take(codes[rows, slots]), found.scores[rows, slots]
            )

        return self._picks(contexts, known)

    def _picks(
        self, contexts: Contexts, pick: Callable[[Ints, Distribution], ChosenActions]
    ) -> Iterator[ChosenActions]:
        for run in self.runs(contexts):
            parts = [(rows, pick(rows, distribution)) for rows, distribution in run]
            rows = np.concatenate([rows[picks.rows] for rows, picks in parts])
            actions = pa.concat_arrays([picks.actions for _, picks in parts])
            probability = np.concatenate([picks.probability for _, picks in parts])
            if len(parts) > 1:
                order = np.argsort(rows, kind="stable")
                rows, actions, probability = rows[order], actions.take(order), probability[order]
            yield ChosenActions(rows, actions, probability)
