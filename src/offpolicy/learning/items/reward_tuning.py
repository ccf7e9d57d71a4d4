"""An item log's reward model, tuned by held-out loss: that tells models apart far sooner than value does."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from offpolicy.data.arrays import Floats, Ints
from offpolicy.data.seeds import Stream
from offpolicy.learning.embeddings.reward import lazy
from offpolicy.learning.embeddings.reward.assembly import Assembly, Block
from offpolicy.learning.embeddings.reward.model import PairRewards, Penalties, RewardFit
from offpolicy.learning.embeddings.reward.screening import screened
from offpolicy.learning.embeddings.reward.terms import Term
from offpolicy.learning.embeddings.reward.views import View, view_of_offers
from offpolicy.learning.embeddings.trainer import Config, Trained
from offpolicy.learning.items.demos import DemoEmbedder
from offpolicy.learning.items.situations import Situations
from offpolicy.learning.job import TrainingJob
from offpolicy.learning.validation import mean_and_error
from offpolicy.models.fitting.families import RewardScale
from offpolicy.models.scoring.embedding import EmbeddingTables, Queries
from offpolicy.policies.embedding import PairRewardScorer

BIAS_PENALTIES = (0.3, 1.0, 4.0, 16.0)
TIES = (16.0, 8.0, 4.0, 2.0, 1.0, 0.5)
"""Both on the summed loss."""
WORSE, BETTER = 1.001, 0.9995
"""Ratios of held-out loss at which the ties are no longer loosened, and at which a looser one is taken."""
SHOWN_ALPHA = 0.5
"""The demos and the log are fitted in turn, so α only sets the scale on which the penalties are given."""
CHOOSING_ROWS, TERM_ROWS = 200_000, 2_000_000
"""On which terms are chosen, and on which a model with any is fitted: its rows cannot be summed by pair."""
TERM_STEP, TERM_STEPS, TERM_ERRORS = 4, 3, 1.0
"""A term's penalty is loosened by this factor, at most so often. It must gain so many standard errors."""

Terms = Mapping[Term, float]
"""Each with its penalty."""


@dataclass(frozen=True)
class TunedRewards:
    alpha: float
    per_row: float
    """From a penalty on the summed loss to one beside α times the mean loss, as in eq. 16."""
    penalties: Penalties
    terms: Terms
    by_fold: dict[int, PairRewardScorer]
    loss: float


def _thinned(rows: Ints, most: int) -> Ints:
    return rows if len(rows) <= most else rows[np.linspace(0, len(rows) - 1, most).astype(int)]


@dataclass(frozen=True)
class RewardTuner:
    job: TrainingJob
    item: Ints
    situations: Situations
    demos: DemoEmbedder | None
    memory: int
    takes_penalties: bool
    """Whether the user's l2 and tie are meant for this model."""

    @property
    def size(self) -> int:
        return len(self.situations.items)

    @cached_property
    def embedded(self) -> Trained:
        assert self.demos is not None
        config = Config(l2=self.demos.usual_l2, memory=self.memory)
        config = self.job.request.applied_to(config, "l2", "alpha", "tie", "memory")
        return self.demos.fit(config, validate=config.epochs is None)

    @cached_property
    def _demo_view(self) -> View:
        assert self.demos is not None
        (tables,), pairs = self.embedded.tables, self.demos.pairs
        counts = np.bincount(np.concatenate([pairs.item, pairs.action]), minlength=self.size)
        return View.of(tables.vectors(Queries(np.arange(self.size + 1))) + tables.action, counts)

    @cached_property
    def _sequels(self) -> EmbeddingTables | None:
        """The demos' model of what follows a history, centred, and blank for the items that they lack."""
        (tables,), known = self.embedded.tables, self._demo_view.known[:, None]
        if tables.earlier is None:
            return None
        centre = tables.action.mean(axis=0, where=known, dtype=float).astype(np.float32)

        def blanked(table: Floats, shift: Floats | float = 0) -> Floats:
            return lazy.lazy(len(table), table.shape[1], lambda codes: (table[codes] - shift) * known[codes])

        context, earlier = blanked(tables.context), blanked(tables.earlier)
        return replace(tables, context=context, action=blanked(tables.action, centre), earlier=earlier)

    @cached_property
    def _offer_view(self) -> View | None:
        eligible, rng = self.job.rows.contexts.eligible, Stream.OFFER_VECTORS.generator(self.job.request.seed)
        return None if eligible is None else view_of_offers(self.item, eligible, self.size, rng)

    @cached_property
    def _scale(self) -> RewardScale:
        return RewardScale.of_rewards(self.job.rows.reward, np.array(self.job.rows.weight))

    def views(self, with_demos: bool) -> list[View]:
        return [view for view in (self._demo_view if with_demos else None, self._offer_view) if view]

    def prepared(self, with_demos: bool, at: Ints, terms: Terms | None) -> RewardFit:
        """On these rows. Without terms, a pair's rows are summed."""
        rows, at = self.job.rows, at if terms is None else _thinned(at, TERM_ROWS)
        outcome = rows.action.codes[at], self._scale.target(rows.reward[at]), rows.weight[at]
        if terms is None:
            seen = PairRewards.of(self.item[at], *outcome, self.size)
        else:
            seen = PairRewards.of_each(self.situations.queries(at), *outcome)
        fit = RewardFit(seen, self.views(with_demos), self.size, self._scale.binary)
        for term, l2 in (terms or {}).items():
            fit = fit.with_term(term, l2)
        return fit

    def scorer(self, model: Assembly, whole: bool = False) -> PairRewardScorer:
        scale, situations = self._scale, self.situations
        link = model.level, scale.offset, scale.span, scale.binary, model.moods
        return PairRewardScorer(situations.items, model.tables(whole), *link, listener=situations.listener)

    def fit(self, fit: RewardFit, weights: Floats, with_demos: bool, penalties: Penalties) -> Assembly:
        request = self.job.request
        dim, rng = request.given.get("dim", Config.dim), Stream.REWARD_VECTORS.generator(request.seed)
        return fit.fit(weights, penalties, dim, with_demos, rng)

    def memory_of(self, tuned: TunedRewards) -> int:
        """That of its refit."""
        if tuned.alpha < 1 and not self.situations.memory:
            return self.memory
        return next(iter(tuned.by_fold.values())).tables.memory

    def refit(self, with_demos: bool, tuned: TunedRewards) -> PairRewardScorer:
        by_row = tuned.terms or tuned.penalties.recalls
        fit = self.prepared(with_demos, np.arange(len(self.item)), tuned.terms if by_row else None)
        model = self.fit(fit, fit.held_fixed(tuned.penalties.bias), with_demos, tuned.penalties)
        if with_demos and not self.situations.memory and self._sequels:
            self._trust_demos(model, self._sequels, fit.seen)
        return self.scorer(model, whole=True)

    @staticmethod
    def _trust_demos(model: Assembly, demos: EmbeddingTables, seen: PairRewards) -> None:
        """For a log with no history: the demos are trusted on earlier items as far as on the current one."""
        at = _thinned(np.arange(len(seen.action)), CHOOSING_ROWS)
        queries, action = seen.queries[at], seen.action[at]
        ours, theirs = (
            np.einsum("nd,nd->n", one.vectors(queries), one.action[action])
            for one in (model.tables(whole=False), demos)
        )
        theirs -= theirs.mean()
        trust = max(float(ours @ theirs / (theirs @ theirs + 1e-9)), 0)
        model.blocks.append(Block(lazy.scaled(demos.action, trust), None, demos.earlier, demos.distances))
        model.repeats = None if demos.repeats is None else trust * demos.repeats

    def losses(self, model: PairRewardScorer, at: Ints, queries: Queries) -> Floats:
        rows = self.job.rows
        return self._scale.losses(model.rewards(queries, rows.action.codes[at, None])[:, 0], rows.reward[at])

    def _chosen_terms(self, with_demos: bool, bias: float) -> Terms:
        """One at a time, each if it passes the screen and then clearly lowers the held-out loss."""
        job, situations = self.job, self.situations
        some = _thinned(np.arange(len(self.item)), CHOOSING_ROWS)
        held = [some[job.fold[some] == fold] for fold in job.folds]
        asked, judged = [situations.queries(at) for at in held], np.concatenate(held)
        weight, unit = job.rows.weight[judged], job.rows.unit[judged]

        def attempt(fits: list[RewardFit], starts: list[Floats]) -> _Attempt:
            weights = [fit.held_fixed(bias, start) for fit, start in zip(fits, starts, strict=True)]
            models = map(self.scorer, map(RewardFit.assembled, fits, weights))
            return _Attempt(fits, weights, np.concatenate(list(map(self.losses, models, held, asked))))

        plain = [self.prepared(with_demos, some[job.fold[some] != fold], {}) for fold in job.folds]
        best, chosen = attempt(plain, [np.zeros(0)] * len(plain)), {}
        spaces, sources = (
            [view.vectors for view in self.views(with_demos)],
            situations.listener.sources if situations.listener else [],
        )
        for offered in situations.terms(spaces, self._sequels if with_demos else None, job.rows.action.codes):
            if not (found := screened(offered, best.fits[0], best.weights[0], sources)):
                continue
            (term, l2), tried = found, dict[float, _Attempt]()
            last = best
            for penalty in l2 * float(TERM_STEP) ** (1 - np.arange(TERM_STEPS + 1)):
                tried[penalty] = attempt([fit.with_term(term, penalty) for fit in best.fits], last.weights)
                if last is not best and weight @ tried[penalty].losses > weight @ last.losses:
                    break
                last, l2 = tried[penalty], penalty
            gain, error = mean_and_error(best.losses - last.losses, weight, unit)
            if gain > TERM_ERRORS * error:
                best, chosen[term] = last, l2
        return chosen

    def tune(self, with_demos: bool) -> TunedRewards:
        job, alpha = self.job, SHOWN_ALPHA if with_demos else 1.0
        job.progress(f"Fitting the reward {'with' if with_demos else 'without'} demos")
        given, per_row = job.request.given if self.takes_penalties else {}, alpha / len(job.rows)
        biases = [given["l2"] / per_row] if "l2" in given else BIAS_PENALTIES
        ties = [given["tie"] / per_row] if "tie" in given else TIES
        search = _Search(self, with_demos, alpha, per_row, None)
        best = search.among(biases)
        if not self.situations.are_bare and (terms := self._chosen_terms(with_demos, best.penalties.bias)):
            search = replace(search, terms=terms)
            best = search.among(biases)
        if "tie" in given:
            best = search.attempt(replace(best.penalties, tie=ties[0]))
        else:
            best = search.loosened(best, ties, recalls=False)
        if self.situations.memory:
            best = (search if search.terms else replace(search, terms={})).loosened(best, ties, recalls=True)
        return best


@dataclass(frozen=True)
class _Attempt:
    fits: list[RewardFit]
    weights: list[Floats]
    losses: Floats


@dataclass(frozen=True)
class _Search:
    """For the penalties of a model with these terms."""

    tuner: RewardTuner
    with_demos: bool
    alpha: float
    per_row: float
    terms: Terms | None

    @cached_property
    def _folds(self) -> dict[int, tuple[RewardFit, Ints, Queries]]:
        tuner, found = self.tuner, {}
        for fold in tuner.job.folds:
            held = _thinned(np.flatnonzero(tuner.job.fold == fold), TERM_ROWS)
            fit = tuner.prepared(self.with_demos, np.flatnonzero(tuner.job.fold != fold), self.terms)
            found[fold] = fit, held, tuner.situations.queries(held)
        return found

    @cached_property
    def _held_fixed(self) -> Callable[[int, float], Floats]:
        fits = {fold: fit for fold, (fit, _, _) in self._folds.items()}
        return cache(lambda fold, bias: fits[fold].held_fixed(bias))

    def attempt(self, penalties: Penalties) -> TunedRewards:
        tuner, models, loss = self.tuner, {}, 0.0
        for fold, (fit, held, queries) in self._folds.items():
            weights = self._held_fixed(fold, penalties.bias)
            models[fold] = tuner.scorer(tuner.fit(fit, weights, self.with_demos, penalties))
            loss += tuner.job.rows.weight[held] @ tuner.losses(models[fold], held, queries)
        return TunedRewards(self.alpha, self.per_row, penalties, self.terms or {}, models, loss)

    def among(self, biases: Sequence[float]) -> TunedRewards:
        return min((self.attempt(Penalties(bias)) for bias in biases), key=lambda found: found.loss)

    def loosened(self, best: TunedRewards, ties: Sequence[float], recalls: bool) -> TunedRewards:
        """The ties in turn, until the loss rises."""
        least = np.inf if recalls else best.loss
        for tie in ties:
            found = self.attempt(replace(best.penalties, tie=tie, recalls=recalls))
            if found.loss > WORSE * least:
                break
            if found.loss < BETTER * best.loss:
                best = found
            least = min(least, found.loss) if recalls else best.loss
        return best
