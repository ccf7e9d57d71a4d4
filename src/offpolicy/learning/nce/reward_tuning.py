"""An item log's reward model, tuned by held-out loss: that tells models apart far sooner than value does."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from offpolicy.data.arrays import Bools, Ints
from offpolicy.data.seeds import Stream
from offpolicy.learning.job import Job
from offpolicy.learning.nce.demos import DemoEmbedder
from offpolicy.learning.nce.reward import (
    PairRewards,
    Penalties,
    RewardFit,
    RewardTables,
    View,
    view_of_offers,
)
from offpolicy.learning.nce.trainer import Config, Trained
from offpolicy.models.families import Scale

BIAS_PENALTIES = (0.3, 1.0, 4.0, 16.0)
TIES = (16.0, 8.0, 4.0, 2.0, 1.0, 0.5)
"""Both on the summed loss."""
WORSE, BETTER = 1.001, 0.9995
"""Ratios of held-out loss at which the ties are no longer loosened, and at which a looser one is taken."""
SHOWN_ALPHA = 0.5
"""The demos and the log are fitted in turn, so α only sets the scale on which the penalties are given."""


@dataclass(frozen=True)
class TunedRewards:
    alpha: float
    per_row: float
    """From a penalty on the summed loss to one beside α times the mean loss, as in eq. 16."""
    penalties: Penalties
    by_fold: dict[int, RewardTables]
    loss: float


@dataclass(frozen=True)
class RewardTuner:
    job: Job
    item: Ints
    size: int
    demos: DemoEmbedder | None
    takes_penalties: bool
    """Whether the user's l2 and tie are meant for this model."""

    @cached_property
    def embedded(self) -> Trained:
        assert self.demos is not None
        config = self.job.request.applied_to(Config(l2=self.demos.usual_l2), "l2", "alpha", "tie")
        return self.demos.fit(config, validate=config.epochs is None)

    @cached_property
    def _demo_view(self) -> View:
        assert self.demos is not None
        (tables,), pairs = self.embedded.tables, self.demos.pairs
        counts = np.bincount(np.concatenate([pairs.item, pairs.action]), minlength=self.size)
        return View.of(tables.context + tables.action, counts)

    @cached_property
    def _offer_view(self) -> View | None:
        offers, rng = self.job.rows.contexts.eligible, Stream.OFFER_VECTORS.generator(self.job.request.seed)
        return None if offers is None else view_of_offers(self.item, offers, self.size, rng)

    @cached_property
    def _scale(self) -> Scale:
        return Scale.of_rewards(self.job.rows.reward, np.array(self.job.rows.weight))

    def views(self, with_demos: bool) -> list[View]:
        return [view for view in (self._demo_view if with_demos else None, self._offer_view) if view]

    def _prepared(self, with_demos: bool, kept: Bools) -> RewardFit:
        rows = self.job.rows
        target = self._scale.target(rows.reward[kept])
        seen = PairRewards.of(self.item[kept], rows.action.codes[kept], target, rows.weight[kept], self.size)
        return RewardFit(seen, self.views(with_demos), self.size, self._scale.binary)

    def _fit(self, fit: RewardFit, with_demos: bool, penalties: Penalties) -> RewardTables:
        request = self.job.request
        dim, rng = request.given.get("dim", Config.dim), Stream.REWARD_VECTORS.generator(request.seed)
        return RewardTables(*fit.fit(penalties, dim, with_demos, rng), self._scale)

    def refit(self, with_demos: bool, penalties: Penalties) -> RewardTables:
        return self._fit(self._prepared(with_demos, np.ones(len(self.item), bool)), with_demos, penalties)

    def tune(self, with_demos: bool) -> TunedRewards:
        job, rows, alpha = self.job, self.job.rows, SHOWN_ALPHA if with_demos else 1.0
        fits = {fold: self._prepared(with_demos, job.fold != fold) for fold in job.folds}
        given, per_row = job.request.given if self.takes_penalties else {}, alpha / len(rows)
        job.progress(f"Fitting the reward {'with' if with_demos else 'without'} demos")

        def attempt(penalties: Penalties) -> TunedRewards:
            models, loss = {fold: self._fit(fit, with_demos, penalties) for fold, fit in fits.items()}, 0.0
            for fold, model in models.items():
                held = job.fold == fold
                predicted = model.rewards(self.item[held], rows.action.codes[held, None])[:, 0]
                loss += rows.weight[held] @ self._scale.losses(predicted, rows.reward[held])
            return TunedRewards(alpha, per_row, penalties, models, loss)

        biases = [given["l2"] / per_row] if "l2" in given else BIAS_PENALTIES
        best = min((attempt(Penalties(bias)) for bias in biases), key=lambda found: found.loss)
        if "tie" in given:
            return attempt(replace(best.penalties, tie=given["tie"] / per_row))
        for tie in TIES:
            found = attempt(replace(best.penalties, tie=tie))
            if found.loss > WORSE * best.loss:
                break
            if found.loss < BETTER * best.loss:
                best = found
        return best
