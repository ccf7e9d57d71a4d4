"""Tune an item log's reward model by held-out loss, which tells models apart far sooner than value does."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from offpolicy.data.arrays import Floats, Ints
from offpolicy.learning.embeddings.reward.model import Penalties, RewardFit
from offpolicy.learning.embeddings.reward.screening import screened
from offpolicy.learning.embeddings.reward.terms import RewardTerm
from offpolicy.learning.estimates import mean_and_error
from offpolicy.learning.items.data import ItemData
from offpolicy.learning.items.reward_fitting import TERM_ROWS, ItemRewardFitter, TermPenalties, evenly_thinned
from offpolicy.models.fitting.grid import walk_grid
from offpolicy.models.scoring.embedding import Queries
from offpolicy.options.learning import GivenSettings
from offpolicy.policies.embedding import PairRewardScorer

BIAS_PENALTIES = (0.3, 1.0, 4.0, 16.0)
"""The L2 penalties to try on the main effects of items and actions, beside the summed loss."""
TIES = (16.0, 8.0, 4.0, 2.0, 1.0, 0.5)
"""The penalties to try on how far the item vectors move, beside the summed loss; the tightest first."""
WORSE = 1.001
"""The ratio of held-out losses above which the tie is loosened no further."""
BETTER = 0.9995
"""The ratio of held-out losses below which a looser tie is taken."""
SHOWN_ALPHA = 0.5
"""The demos and the log are fitted in turn, so α only sets the scale on which penalties are given."""
CHOOSING_ROWS = 200_000
"""The most rows on which the terms are chosen."""
TERM_FACTOR = 4
"""The factor between one penalty on a term and the next."""
TERM_STEPS = 3
"""The most times that a term's penalty is loosened."""
TERM_ERRORS = 1.0
"""The standard errors by which a term must lower the held-out loss to be kept."""


@dataclass(frozen=True)
class TunedRewards:
    """A cross-fitted reward model with its hyperparameters.

    Attributes:
        uses_demos: Whether it builds on the demos' vectors.
        penalties: Its penalties, beside the summed loss.
        terms: Its further terms, each with its penalty.
        by_fold: For each validation fold, the model that did not see it.
        loss: The summed loss of those models on their folds.
    """

    uses_demos: bool
    penalties: Penalties
    terms: TermPenalties
    by_fold: dict[int, PairRewardScorer]
    loss: float

    @property
    def needs_contexts(self) -> bool:
        """Whether it looks at more than the item, so that it is fitted on at most `TERM_ROWS` rows."""
        return bool(self.terms or self.penalties.memory)


def shown_alpha(uses_demos: bool) -> float:
    """Return the task weight α that stands in the settings of a reward model with or without demos."""
    return SHOWN_ALPHA if uses_demos else 1.0


class ItemRewardModels:
    """The tuned reward models of an item log, with and without the demos. Each is tuned when first used.

    Attributes:
        fitter: Fits such models.
    """

    def __init__(self, data: ItemData, given: GivenSettings) -> None:
        """Of the settings `given`, the penalties `l2` and `tie` are fixed and not tuned."""
        self.fitter = ItemRewardFitter(data)
        self._data = data
        self._given = given

    @cached_property
    def tuned(self) -> dict[bool, TunedRewards]:
        """The tuned models, by whether they use the demos."""
        choices = self._data.demo_choices
        self.fitter.views(choices[0])  # prepared here, before several threads need them
        _ = self.fitter.required_terms
        return dict(zip(choices, self._data.job.threads.map(self._tune, choices), strict=True))

    @property
    def best(self) -> TunedRewards:
        """The model with the least held-out loss, which validates every learner."""
        return min(self.tuned.values(), key=lambda model: model.loss)

    def penalty_scale(self, uses_demos: bool) -> float:
        """Return the factor from a penalty beside the summed loss to one beside α times the mean (eq. 16)."""
        return shown_alpha(uses_demos) / len(self._data.job.rows)

    def _tune(self, uses_demos: bool) -> TunedRewards:
        """Choose the penalty on main effects, the terms, the tie, and then whether history vectors move."""
        contexts = self._data.contexts
        given = self._given
        self._data.job.progress(f"Fitting the reward {'with' if uses_demos else 'without'} demos")
        scale = self.penalty_scale(uses_demos)
        biases = BIAS_PENALTIES if given.l2 is None else [given.l2 / scale]
        ties = TIES if given.tie is None else [given.tie / scale]

        search = _PenaltySearch(self.fitter, uses_demos, self.fitter.required_terms or None)
        best = search.best_bias(biases)
        if not contexts.has_only_items:
            terms = _TermSelection(self.fitter, uses_demos, best.penalties.bias).choose()
            if len(terms) > len(self.fitter.required_terms):
                search = _PenaltySearch(self.fitter, uses_demos, terms)
                best = search.best_bias(biases)
        if given.tie is None:
            best = search.best_tie(best, ties, memory=0)
        else:
            best = search.cross_fit(replace(best.penalties, tie=ties[0]))
        if contexts.fits_history_vectors:
            if not search.terms:
                search = _PenaltySearch(self.fitter, uses_demos, terms={})
            best = search.best_tie(best, ties, contexts.memory)
        return best


@dataclass(frozen=True)
class _TermTrial:
    """The regression of each fold with some terms, their solutions, and the loss in every held-out row."""

    regressions: list[RewardFit]
    weights: list[Floats]
    losses: Floats


class _TermSelection:
    """Forward selection of a reward model's terms, on a sample of the rows, with the vectors fixed."""

    def __init__(self, fitter: ItemRewardFitter, uses_demos: bool, bias_penalty: float) -> None:
        job = fitter.data.job
        self._fitter = fitter
        self._uses_demos = uses_demos
        self._bias_penalty = bias_penalty
        sample = evenly_thinned(np.arange(len(job.rows)), CHOOSING_ROWS)
        self._training_rows = [sample[job.fold[sample] != fold] for fold in job.folds]
        self._held_rows = [sample[job.fold[sample] == fold] for fold in job.folds]
        self._held_queries = [fitter.data.contexts.queries(rows) for rows in self._held_rows]
        all_held = np.concatenate(self._held_rows)
        self._weight = job.rows.weight[all_held]
        self._unit = job.rows.unit[all_held]

    def choose(self) -> TermPenalties:
        """Add each term in turn, if it passes a score test and then clearly lowers the held-out loss."""
        fitter = self._fitter
        contexts = fitter.data.contexts
        plain = [
            fitter.regression(self._uses_demos, rows, fitter.required_terms) for rows in self._training_rows
        ]
        best = self._trial(plain, starts=[np.zeros(0)] * len(plain))
        candidates = contexts.reward_terms(
            item_vectors=[view.vectors for view in fitter.views(self._uses_demos)],
            demos=fitter.demo_history_model if self._uses_demos else None,
            action=fitter.data.job.rows.action.codes,
        )
        feature_of_column = contexts.user_encoder.sources if contexts.user_encoder else []
        chosen = dict(fitter.required_terms)
        for candidate in candidates:
            passed = screened(candidate, best.regressions[0], best.weights[0], feature_of_column)
            if not passed:
                continue
            term, suggested_l2 = passed
            l2, trial = walk_grid(self._ever_looser(best, term, suggested_l2), self._summed_loss)
            gain, error = mean_and_error(best.losses - trial.losses, self._weight, self._unit)
            if gain > TERM_ERRORS * error:
                best = trial
                chosen[term] = l2
        return chosen

    def _ever_looser(
        self, base: _TermTrial, term: RewardTerm, l2: float
    ) -> Iterator[tuple[float, _TermTrial]]:
        """Yield each penalty, from one step above `l2` down, with the trial that adds the term under it."""
        previous = base
        for penalty in l2 * float(TERM_FACTOR) ** (1 - np.arange(TERM_STEPS + 1)):
            regressions = [regression.with_term(term, penalty) for regression in base.regressions]
            previous = self._trial(regressions, starts=previous.weights)
            yield penalty, previous

    def _summed_loss(self, penalty_and_trial: tuple[float, _TermTrial]) -> float:
        return float(self._weight @ penalty_and_trial[1].losses)

    def _trial(self, regressions: list[RewardFit], starts: list[Floats]) -> _TermTrial:
        """Solve each fold's regression from its start, and score it on that fold."""
        weights = []
        losses = []
        for index, regression in enumerate(regressions):
            weights.append(regression.fit_with_fixed_vectors(self._bias_penalty, starts[index]))
            model = self._fitter.scorer(regression.assembled(weights[index]))
            losses.append(self._fitter.losses(model, self._held_rows[index], self._held_queries[index]))
        return _TermTrial(regressions, weights, np.concatenate(losses))


class _PenaltySearch:
    """The search for the penalties of a reward model whose terms are settled."""

    def __init__(self, fitter: ItemRewardFitter, uses_demos: bool, terms: TermPenalties | None) -> None:
        self.terms = terms
        self._fitter = fitter
        self._uses_demos = uses_demos
        self._weights_by_fold_and_bias: dict[tuple[int, float], Floats] = {}

    @cached_property
    def _folds(self) -> dict[int, tuple[RewardFit, Ints, Queries]]:
        """For each fold: the regression on the other rows, its own rows, and their encoded contexts."""
        data = self._fitter.data
        folds = {}
        for fold in data.job.folds:
            held = evenly_thinned(np.flatnonzero(data.job.fold == fold), TERM_ROWS)
            training = np.flatnonzero(data.job.fold != fold)
            regression = self._fitter.regression(self._uses_demos, training, self.terms)
            folds[fold] = regression, held, data.contexts.queries(held)
        return folds

    def cross_fit(self, penalties: Penalties) -> TunedRewards:
        """Fit a model for each fold with these penalties, and sum their held-out losses."""
        fitter = self._fitter
        solved = self._weights_by_fold_and_bias
        by_fold = {}
        loss = 0.0
        for fold, (regression, held, queries) in self._folds.items():
            if (fold, penalties.bias) not in solved:
                solved[fold, penalties.bias] = regression.fit_with_fixed_vectors(penalties.bias)
            model = fitter.fit(regression, solved[fold, penalties.bias], self._uses_demos, penalties)
            by_fold[fold] = fitter.scorer(model)
            loss += fitter.data.job.rows.weight[held] @ fitter.losses(by_fold[fold], held, queries)
        return TunedRewards(self._uses_demos, penalties, self.terms or {}, by_fold, loss)

    def best_bias(self, biases: Sequence[float]) -> TunedRewards:
        """Return the best model among these penalties on the main effects, with the vectors held fixed."""
        return min((self.cross_fit(Penalties(bias)) for bias in biases), key=lambda model: model.loss)

    def best_tie(self, incumbent: TunedRewards, ties: Sequence[float], memory: int) -> TunedRewards:
        """Loosen the tie until the held-out loss rises, and return the best model or the incumbent.

        With a `memory` the vectors of earlier items move too. That is another model, whose loss may
        begin above the incumbent's, so its walk goes on for as long as it descends.
        """
        models = (self.cross_fit(replace(incumbent.penalties, tie=tie, memory=memory)) for tie in ties)
        return walk_grid(
            models,
            lambda model: model.loss,
            has_risen=lambda loss, least: loss > WORSE * least,
            is_better=lambda loss, least: loss < BETTER * least,
            incumbent=incumbent,
            rise_from_lowest=memory > 0,
        )
