"""A probability over actions for each context, computed in blocks of bounded size."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from offpolicy.actions.base import ActionSpace, ChosenActions, Distribution, Marginals
from offpolicy.data.arrays import BLOCK_CELLS, LEAST_WIDTH, Bools, Floats, Ints
from offpolicy.data.ids import Actions, Sets, Vocabulary
from offpolicy.errors import InputError
from offpolicy.logs.batches.rows import Contexts
from offpolicy.logs.loading.contexts import Schema
from offpolicy.policies.exploration import Pricing
from offpolicy.policies.scorer import Scorer, Scoring

LEAST_ROWS = 16
"""The fewest rows in a block, however many actions, so that one product with a large table serves several."""

NOTHING_LEFT = '"exclude" leaves no action to choose. Exclude fewer, or make more eligible.'
"""The message for a context in which every action is ruled out."""

ScoredBlock = tuple[Ints, Distribution]
"""The indices of some rows of a batch, and their distribution over the actions."""


def _without(codes: Ints, removed: Sets, is_every_action: bool) -> tuple[Ints, Bools]:
    """Turn each row's `removed` codes into padding, unless it would have none left.

    Args:
        codes: The padded codes of some rows.
        removed: The codes to remove from each row.
        is_every_action: Whether each code stands in the slot of that number, so that none must be searched.

    Returns:
        The codes that are left, and a mark on the rows that would have had none.
    """
    left = codes.copy()
    if is_every_action:
        is_known = removed.codes >= 0
        left[removed.owners()[is_known], removed.codes[is_known]] = -1
    else:
        left[removed.has(np.arange(len(codes))[:, None], codes)] = -1
    is_emptied = left.max(axis=1) < 0
    left[is_emptied] = codes[is_emptied]
    return left, is_emptied


@dataclass(frozen=True, eq=False)
class StochasticPolicy:
    """A distribution over the actions in each context, made from a scorer's log-odds.

    Attributes:
        schema: The columns that it reads.
        space: The kind of action, which turns scores into a distribution.
        scorer: Gives the scores.
        temperature: What the scores are divided by. A low one is nearly greedy.
        pricing: The costs and the budget that it was learned with, if any.
    """

    schema: Schema
    space: ActionSpace
    scorer: Scorer
    temperature: float = 1.0
    pricing: Pricing | None = None

    @property
    def budget(self) -> float | None:
        """The most that a decision may cost on average, exploration included; or None."""
        return None if self.pricing is None else self.pricing.budget

    @property
    def actions(self) -> Vocabulary:
        """The actions that the scorer knows."""
        return self.scorer.actions

    def runs(self, contexts: Contexts) -> Iterator[list[ScoredBlock]]:
        """Score the contexts in runs of consecutive rows, in order, with about `BLOCK_CELLS` scores in each.

        A run has one block for each source of eligible actions that some of its rows use.
        """
        if not len(contexts):
            return
        if not self.space.has_eligible_actions:
            contexts = replace(contexts, exclude=None)
        scoring = self.scorer.prepare(contexts)
        sources = self._sources_of_eligible(contexts, scoring)
        widths = np.zeros(len(contexts), int)
        for uses_source, eligible in sources:
            widths[uses_source] = len(scoring.actions) if eligible is None else eligible.sizes.max()
        run_of_row = np.cumsum(widths.clip(LEAST_WIDTH, BLOCK_CELLS // LEAST_ROWS)) // BLOCK_CELLS
        for run in np.split(np.arange(len(contexts)), np.flatnonzero(np.diff(run_of_row)) + 1):
            blocks = []
            for uses_source, eligible in sources:
                rows = run[uses_source[run]]
                if len(rows):
                    blocks.append((rows, self._distribution(scoring, contexts, rows, eligible)))
            yield blocks

    def _sources_of_eligible(self, contexts: Contexts, scoring: Scoring) -> list[tuple[Bools, Sets | None]]:
        """Divide the rows by where their eligible actions come from, as pairs of a mask and those actions.

        A row uses the ones that it lists, or failing that the scorer's own, or failing that every action,
        for which the source is None. The scorer's own fail too once all of them are ruled out.
        """
        sources: list[tuple[Bools, Sets | None]] = []
        is_left = np.ones(len(contexts), bool)

        def add(eligible: Sets, has_any: Bools) -> None:
            uses_source = is_left & has_any
            sources.append((uses_source, eligible))
            is_left[uses_source] = False

        if contexts.eligible is not None and self.space.has_eligible_actions:
            add(contexts.eligible, contexts.eligible.sizes > 0)
        if scoring.default_eligible is not None and is_left.any():
            own = scoring.default_eligible()
            owners = own.owners()
            is_open = np.ones(len(owners), bool)
            for removed in filter(None, (contexts.exclude, scoring.seen, contexts.above)):
                is_open &= ~removed.into(own.vocabulary).has(owners, own.codes)
            add(own, np.bincount(owners[is_open], minlength=len(contexts)) > 0)
        return [*sources, (is_left, None)]

    def _distribution(
        self, scoring: Scoring, contexts: Contexts, rows: Ints, eligible: Sets | None
    ) -> Distribution:
        """Return the distribution in some rows, over their eligible actions less those that are ruled out.

        Where the scorer would take none of those that are left, they are equally likely.
        """
        if eligible is None and not any((contexts.exclude, scoring.seen, contexts.above)):
            scores = scoring.score(rows, None)
            scores /= self.temperature
            return self._exploring_within_budget(self.space.distribution(scores, scoring.actions))
        if eligible is None:
            vocabulary = scoring.actions
            codes: Ints = np.tile(np.arange(len(vocabulary), dtype=np.int32), (len(rows), 1))
        else:
            vocabulary = eligible.vocabulary
            codes = eligible[rows].padded()
        if contexts.exclude is not None:
            codes, is_emptied = _without(codes, contexts.exclude[rows].into(vocabulary), eligible is None)
            if is_emptied.any():
                raise InputError(f"Row {contexts.number[rows][is_emptied][0] + 1:,}: {NOTHING_LEFT}")
        for passed_over in filter(None, (scoring.seen, contexts.above)):
            codes, _ = _without(codes, passed_over[rows].into(vocabulary), eligible is None)

        scorer_codes = scoring.actions.translate(vocabulary, codes)
        is_scored = codes >= 0 if scoring.scores_unknown else scorer_codes >= 0
        scores = scoring.score(rows, None if eligible is None and scoring.ignores_eligible else scorer_codes)
        scores = np.where(is_scored, scores / self.temperature, -np.inf)
        scores[scores.max(axis=1) == -np.inf] = 0
        return self._exploring_within_budget(self.space.distribution(scores, vocabulary, codes))

    def _exploring_within_budget(self, distribution: Distribution) -> Distribution:
        """Make a distribution explore dear actions less often, if the policy's budget needs that."""
        if self.pricing is None:
            return distribution
        exploring = self.pricing.exploring(distribution.vocabulary, distribution.eligible)
        return replace(distribution, exploring=exploring)

    def _blocks(self, contexts: Contexts) -> Iterator[ScoredBlock]:
        """Yield blocks that cover the rows, in any order. Where all rows are alike, one's scores do."""
        has_limits = any((contexts.eligible, contexts.exclude, contexts.above))
        are_alike = self.scorer.ignores_context and not has_limits
        if are_alike and len(contexts):
            ((_, distribution),) = next(self.runs(contexts[:1]))
            yield np.arange(len(contexts)), distribution
            return
        for run in self.runs(contexts):
            yield from run

    def probability(self, contexts: Contexts, actions: Actions, explore: float = 0.0) -> Floats:
        """Return the probability of one action in each row, with this share of exploration mixed in."""
        probability = np.zeros(len(contexts))
        for rows, distribution in self._blocks(contexts):
            probability[rows] = distribution.probability(actions[rows], explore)
        return probability

    def assess(self, contexts: Contexts, actions: Actions, draws: Floats) -> tuple[Floats, list[Marginals]]:
        """Return what a doubly robust estimate needs of the policy, scoring each row once.

        Args:
            contexts: The logged contexts.
            actions: The logged actions.
            draws: A uniform number for each row, used where the marginals have to be sampled.

        Returns:
            The probability of each logged action, and the marginals of each block in the codes of `actions`.
        """
        probability = np.zeros(len(contexts))
        marginals = []
        for rows, distribution in self._blocks(contexts):
            probability[rows] = distribution.probability(actions[rows])
            marginals.append(distribution.marginals(rows, draws[rows], actions.vocabulary))
        return probability, marginals

    def top(self, contexts: Contexts, k: int) -> Iterator[ChosenActions]:
        """Yield the `k` most probable actions of each row, best first, in runs of rows."""
        return self._picks(contexts, lambda _, distribution: distribution.top(k))

    def sample(self, contexts: Contexts, draws: Floats, explore: float = 0.0) -> Iterator[ChosenActions]:
        """Yield an action for each row, drawn with its uniform number and this share of exploration."""
        return self._picks(contexts, lambda rows, distribution: distribution.sample(draws[rows], explore))

    def probabilities(self, contexts: Contexts) -> Iterator[ChosenActions]:
        """Yield each row's actions, or labels, with the probability that each is taken."""
        return self._picks(contexts, lambda _, distribution: distribution.entries())

    def scores(self, contexts: Contexts) -> Iterator[ChosenActions]:
        """Yield each eligible action that the scorer knows, with its score in the place of a probability."""

        def known_scores(_: Ints, distribution: Distribution) -> ChosenActions:
            scores = distribution.scores
            codes = np.arange(scores.shape[1]) if distribution.eligible is None else distribution.eligible
            codes = np.broadcast_to(codes, scores.shape)
            rows, columns = np.nonzero(self.actions.translate(distribution.vocabulary, codes) >= 0)
            names = distribution.vocabulary.names.take(codes[rows, columns])
            return ChosenActions(rows, names, scores[rows, columns])

        return self._picks(contexts, known_scores)

    def _picks(
        self, contexts: Contexts, pick: Callable[[Ints, Distribution], ChosenActions]
    ) -> Iterator[ChosenActions]:
        """Apply `pick` to each block's rows and distribution, and yield each run's results ordered by row."""
        for run in self.runs(contexts):
            parts = [(rows, pick(rows, distribution)) for rows, distribution in run]
            rows = np.concatenate([rows[picks.rows] for rows, picks in parts])
            actions = pa.concat_arrays([picks.actions for _, picks in parts])
            probability = np.concatenate([picks.probability for _, picks in parts])
            if len(parts) == 1:
                yield ChosenActions(rows, actions, probability)
            else:
                order = np.argsort(rows, kind="stable")
                yield ChosenActions(rows[order], actions.take(order), probability[order])
