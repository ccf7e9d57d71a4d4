"""Fit an item log's reward model, for given terms and penalties. `reward_tuning.py` chooses those."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from offpolicy.data.arrays import Floats, Ints
from offpolicy.data.seeds import Stream
from offpolicy.learning.embeddings.reward import lazy
from offpolicy.learning.embeddings.reward.assembly import Assembly, Block
from offpolicy.learning.embeddings.reward.compression import compressed
from offpolicy.learning.embeddings.reward.model import PairRewards, Penalties, RewardFit
from offpolicy.learning.embeddings.reward.terms import PositionEffect, PriorScore, RewardTerm
from offpolicy.learning.embeddings.reward.views import View, view_of_eligible_sets
from offpolicy.learning.embeddings.trainer import EmbeddingConfig, Trained
from offpolicy.learning.items.data import ItemData
from offpolicy.models.fitting.families import RewardScale
from offpolicy.models.scoring.embedding import EmbeddingTables, Queries
from offpolicy.policies.embedding import PairRewardScorer

TERM_ROWS = 2_000_000
"""The most rows on which a model with further terms is fitted, since its rows cannot be summed by pair."""
TRUST_ROWS = 200_000
"""The most rows on which the log's scores are regressed on the demos'."""

LOOSE_PENALTY = 0.1
"""The L2 penalty on a term that the model must have, and whose weights are not known."""
TIGHT_PENALTY = 100.0
"""That on the change in the weight of an earlier reward model, so that a few rows do not undo it."""

TermPenalties = Mapping[RewardTerm, float]
"""The further terms of a reward model, each with its L2 penalty."""


def evenly_thinned(rows: Ints, most: int) -> Ints:
    """Return these row numbers, or `most` evenly spaced ones among them."""
    return rows if len(rows) <= most else rows[np.linspace(0, len(rows) - 1, most).astype(int)]


@dataclass(frozen=True)
class ItemRewardFitter:
    """Regresses the reward on pairs of an item and an action, through vectors learned beforehand."""

    data: ItemData

    @cached_property
    def demo_embedding(self) -> Trained:
        """The embedding of the demos alone, which the reward model builds on."""
        demos = self.data.demos
        assert demos is not None
        defaults = EmbeddingConfig(l2=demos.usual_l2, memory=self.data.memory)
        config = self.data.job.request.applied_to(defaults, keep=("l2", "alpha", "tie", "memory"))
        return demos.fit(config, validate=config.epochs is None)

    @cached_property
    def _demo_view(self) -> View:
        """One vector for each item from the demos: its vectors as a context and as an action, summed."""
        assert self.data.demos is not None
        (tables,) = self.demo_embedding.tables
        pairs = self.data.demos.pairs
        item_count = len(self.data.items)
        counts = np.bincount(np.concatenate([pairs.item, pairs.action]), minlength=item_count)
        return View.of(tables.vectors(Queries(np.arange(item_count + 1))) + tables.action, counts)

    @cached_property
    def demo_history_model(self) -> EmbeddingTables | None:
        """The demos' model of what follows a history, centred, and zero for the items that they lack.

        It is None if the demos were embedded without a history.
        """
        (tables,) = self.demo_embedding.tables
        if tables.earlier is None:
            return None
        is_known = self._demo_view.known[:, None]
        centre = tables.action.mean(axis=0, where=is_known, dtype=float).astype(np.float32)

        def masked(table: Floats, shift: Floats | float = 0) -> Floats:
            return lazy.lazy(
                len(table), table.shape[1], lambda codes: (table[codes] - shift) * is_known[codes]
            )

        return replace(
            tables,
            context=masked(tables.context),
            action=masked(tables.action, centre),
            earlier=masked(tables.earlier),
        )

    @cached_property
    def _eligibility_view(self) -> View | None:
        """One vector for each item from which items were eligible after it, if the log says."""
        job = self.data.job
        eligible = job.rows.contexts.eligible
        if eligible is None:
            return None
        rng = Stream.ELIGIBLE_VECTORS.generator(job.request.seed)
        return view_of_eligible_sets(self.data.item, eligible, len(self.data.items), rng)

    @cached_property
    def _scale(self) -> RewardScale:
        rows = self.data.job.rows
        return RewardScale.of_rewards(rows.reward, np.array(rows.weight))

    @cached_property
    def required_terms(self) -> TermPenalties:
        """The terms that every model has: a slate's positions, and the score of a warm start."""
        data = self.data
        terms: dict[RewardTerm, float] = {}
        position_count = len(data.job.log.roles.positions)
        if position_count > 1:
            terms[PositionEffect(position_count)] = LOOSE_PENALTY
        if data.prior is not None:
            tables = data.prior.tables_for(data.items, data.demos.pairs if data.demos else None)
            span = data.prior.reward_span
            if span is None:
                terms[PriorScore(tables, 0.0)] = LOOSE_PENALTY
            else:
                terms[PriorScore(tables, span / self._scale.span)] = TIGHT_PENALTY
        return terms

    def views(self, uses_demos: bool) -> list[View]:
        """Return the sets of item vectors that a model with or without the demos builds on."""
        demo_view = self._demo_view if uses_demos else None
        return [view for view in (demo_view, self._eligibility_view) if view]

    def regression(self, uses_demos: bool, row_numbers: Ints, terms: TermPenalties | None) -> RewardFit:
        """Set up the regression on some of the rows.

        Args:
            uses_demos: Whether it builds on the demos' vectors.
            row_numbers: The rows to fit.
            terms: Further terms. With None the rows of each pair are summed, which is far faster; with any
                mapping, even an empty one, each row keeps its own context.
        """
        rows = self.data.job.rows
        item_count = len(self.data.items)
        if terms is not None:
            row_numbers = evenly_thinned(row_numbers, TERM_ROWS)
        action = rows.action.codes[row_numbers]
        target = self._scale.target(rows.reward[row_numbers])
        weight = rows.weight[row_numbers]
        if terms is None:
            observed = PairRewards.of(self.data.item[row_numbers], action, target, weight, item_count)
        else:
            observed = PairRewards.of_each(self.data.contexts.queries(row_numbers), action, target, weight)
        regression = RewardFit(observed, self.views(uses_demos), item_count, self._scale.binary)
        for term, l2 in (terms or {}).items():
            regression = regression.with_term(term, l2)
        return regression

    def fit(self, regression: RewardFit, weights: Floats, uses_demos: bool, penalties: Penalties) -> Assembly:
        """Finish a fit from `weights`, its solution with the vectors held fixed. A tie lets them move."""
        request = self.data.job.request
        rng = Stream.REWARD_VECTORS.generator(request.seed)
        return regression.fit(weights, penalties, request.given.dim or EmbeddingConfig.dim, uses_demos, rng)

    def scorer(self, model: Assembly, whole: bool = False) -> PairRewardScorer:
        """Return the scorer of a fitted model. With `whole`, its tables are written out, ready to save."""
        scale = self._scale
        return PairRewardScorer(
            self.data.items,
            model.tables(whole),
            model.level,
            scale.offset,
            scale.span,
            scale.binary,
            model.moods,
            model.positions,
            listener=self.data.contexts.user_encoder,
        )

    def losses(self, model: PairRewardScorer, row_numbers: Ints, queries: Queries) -> Floats:
        """Return a model's loss in each of these rows, whose encoded contexts are `queries`."""
        rows = self.data.job.rows
        predicted = model.rewards(queries, rows.action.codes[row_numbers, None])[:, 0]
        return self._scale.losses(predicted, rows.reward[row_numbers])

    def fit_all_rows(self, uses_demos: bool, terms: TermPenalties, penalties: Penalties) -> PairRewardScorer:
        """Fit the final model on all the training rows."""
        needs_contexts = terms or penalties.memory
        every_row = np.arange(len(self.data.item))
        regression = self.regression(uses_demos, every_row, terms if needs_contexts else None)
        model = self.fit(regression, regression.fit_with_fixed_vectors(penalties.bias), uses_demos, penalties)
        if self.data.prior is not None:
            scorer = self.scorer(model, whole=True)
            return replace(scorer, tables=compressed(scorer.tables))
        if uses_demos and not self.data.contexts.memory and self.demo_history_model:
            _add_history_from_demos(model, self.demo_history_model, regression.seen)
        return self.scorer(model, whole=True)


def _add_history_from_demos(model: Assembly, demos: EmbeddingTables, observed: PairRewards) -> None:
    """Give the model of a log without histories the demos' effect of earlier items.

    The demos are trusted on earlier items as far as on the current one: by the slope of the model's scores
    on theirs, over the logged pairs.
    """
    sample = evenly_thinned(np.arange(len(observed.action)), TRUST_ROWS)
    queries = observed.queries[sample]
    action = observed.action[sample]

    def pair_scores(tables: EmbeddingTables) -> Floats:
        return np.asarray(np.einsum("nd,nd->n", tables.vectors(queries), tables.action[action]))

    log_scores = pair_scores(model.tables(whole=False))
    demo_scores = pair_scores(demos)
    demo_scores -= demo_scores.mean()
    trust = max(float(log_scores @ demo_scores / (demo_scores @ demo_scores + 1e-9)), 0)
    block = Block(lazy.scaled(demos.action, trust), earlier=demos.earlier, distances=demos.distances)
    model.blocks.append(block)
    model.repeats = None if demos.repeats is None else trust * demos.repeats
