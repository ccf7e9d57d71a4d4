"""Turn an embedding that was fitted on an item log into a policy, with what is reported beside it."""

from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from offpolicy.data.notices import Notice, listed
from offpolicy.learning import behaviour
from offpolicy.learning.items.data import ItemData
from offpolicy.learning.items.importance import context_importance
from offpolicy.learning.items.reward_fitting import TERM_ROWS
from offpolicy.learning.items.reward_tuning import ItemRewardModels
from offpolicy.learning.learner import Fit
from offpolicy.learning.results import LearnedPolicy
from offpolicy.logs.batches.histories import HISTORY
from offpolicy.models.scoring.embedding import EmbeddingTables
from offpolicy.policies.embedding import EmbeddingScorer, ItemScorer, PairRewardScorer
from offpolicy.policies.policy import StochasticPolicy

ScorerT = TypeVar("ScorerT", bound=ItemScorer)


@dataclass(frozen=True)
class ItemPackager:
    """Builds policies over the items of these training rows."""

    data: ItemData
    reward_models: ItemRewardModels

    def package(self, fit: Fit[EmbeddingTables], temperature: float, was_validated: bool) -> LearnedPolicy:
        """Return the softmax policy of a final fit, with its behaviour and its expected rewards.

        Args:
            fit: The fit on all the training rows.
            temperature: Divides the scores before the softmax.
            was_validated: Whether candidates were compared, so that there is a reward model to keep even
                if the fit has none of its own.
        """
        data = self.data
        job = data.job
        support = data.logged_support(None) if job.request.support == "logged" else None
        scorer = EmbeddingScorer(
            data.items, fit.model, support, fit.vectors, data.mean_reward, data.skips_seen
        )
        policy = data.policy(self._finished(scorer), temperature)
        importance = context_importance(policy, job.rows.contexts, job.request.seed)

        is_direct = fit.reward_model is not None
        reward_model = fit.reward_model
        if reward_model is None and was_validated:
            first_fold = self.reward_models.best.by_fold[job.folds[0]]
            reward_model = replace(first_fold, tables=first_fold.tables.written_out())
        return LearnedPolicy(
            policy,
            behaviour.describe(policy, job.rows, job.request.seed, importance),
            notices=[
                *self._ignored_feature_notices(policy, is_direct),
                *self._history_notices(policy),
                *self._data_notices(is_direct),
            ],
            rewards=self._reward_policy(reward_model),
        )

    def _reward_policy(self, model: PairRewardScorer | None) -> StochasticPolicy | None:
        """Return a policy that scores expected rewards on the user's scale, unless costs were deducted."""
        job = self.data.job
        if model is None or job.is_net:
            return None
        sign = job.log.roles.reward.sign
        on_users_scale = replace(model, offset=sign * model.offset, span=sign * model.span)
        return self.data.policy(self._finished(on_users_scale))

    def _finished(self, scorer: ScorerT) -> ScorerT:
        """Drop the user features that a scorer does not use, and add the items known by features alone."""
        data = self.data
        scorer = self._without_unused_features(scorer)
        if data.contexts.catalogue is None:
            return scorer
        was_seen = np.zeros(len(data.items) + 1, bool)
        was_seen[data.item] = True
        was_seen[data.job.rows.action.codes] = True
        if data.prior:
            was_seen[data.items.find(data.prior.scorer.items.names)] = True
        if data.demos:
            was_seen[data.items.find(data.demos.data.items.names)] = True
        return scorer.described(data.contexts.catalogue, was_seen, data.contexts.action_features)

    def _without_unused_features(self, scorer: ScorerT) -> ScorerT:
        """Keep only the user features that have weights, so that new contexts need not have the others."""
        contexts = self.data.contexts
        if contexts.user_encoder is None or contexts.inherited_encoder is not None:
            return replace(scorer, listener=contexts.inherited_encoder)
        feature_of_column = np.array(contexts.user_encoder.sources)  # "" for the constant
        interactions = scorer.tables.listener
        main_effects = scorer.moods if isinstance(scorer, PairRewardScorer) else None
        used: set[str] = set()
        for weights in (interactions, main_effects):
            if weights is not None:
                used.update(feature_of_column[np.nonzero(weights)[0]].tolist())
        is_kept = np.isin(feature_of_column, ["", *used])
        if isinstance(scorer, PairRewardScorer) and main_effects is not None:
            scorer = replace(scorer, moods=main_effects[is_kept])
        tables = replace(scorer.tables, listener=None if interactions is None else interactions[is_kept])
        return replace(scorer, tables=tables, listener=contexts.user_encoder_of(used))

    def _ignored_feature_notices(self, policy: StochasticPolicy, is_direct: bool) -> list[Notice]:
        """Warn of the log's features, and its history, that the policy does not use, and say why."""
        log = self.data.job.log
        history_column = log.roles.columns.get(HISTORY)
        if log.roles.estimates_propensity:
            reason = "propensities that are estimated by counting know only the item"
            ignores_history = True
        elif is_direct:
            reason = "the log shows no sign that it changes which item is best"
            ignores_history = bool(self.data.contexts.memory) and not policy.schema.history
        else:
            reason = "only nce-reward learns from user features"
            ignores_history = False
        ignored = [name for name in log.kinds if name not in policy.schema.features]
        if history_column and ignores_history:
            ignored.append(history_column)
        if not ignored:
            return []
        return [Notice("ignored-features", f"The policy does not use {listed(ignored)}: {reason}.")]

    def _history_notices(self, policy: StochasticPolicy) -> list[Notice]:
        """Warn of a history that looks misread, one that was not judged, or a `--memory` with no effect."""
        job = self.data.job
        contexts = job.rows.contexts
        notices = []
        if contexts.history and contexts.item:
            doubt = contexts.history.doubt(contexts.item, self.data.items)
            if doubt:
                notices.append(Notice("doubtful-history", f'"{job.log.roles.columns.get(HISTORY)}": {doubt}'))
        if self.data.contexts.memory:
            return notices
        if policy.schema.history and not contexts.history:
            message = (
                "Only the demos taught the policy what to do with a history, and it was judged without one. "
                "To learn and judge that too, log the history and name it with --history."
            )
            notices.append(Notice("unjudged-history", message))
        elif job.request.given.memory:
            message = "--memory had no effect: the policy learned from no --history and no demos."
            notices.append(Notice("unused-options", message))
        return notices

    def _data_notices(self, is_direct: bool) -> list[Notice]:
        """Warn of demos that share no item with the log, and of a fit on only a sample of the rows."""
        log = self.data.job.log
        demos = self.data.demos
        notices = []
        if demos and (log.actions.find(demos.data.items.names) < 0).all():
            message = (
                "The demos and the log share no id, so nothing can transfer. Check that both spell ids alike."
            )
            notices.append(Notice("no-shared-ids", message))
        fitted_rows = len(self.data.item)
        if is_direct and any(model.needs_contexts for model in self.reward_models.tuned.values()):
            fitted_rows = min(fitted_rows, TERM_ROWS)
        if fitted_rows < log.whole.rows:
            message = f"The policy was learned from a sample of {fitted_rows:,} rows."
            notices.append(Notice("tuned-on-sample", message))
        return notices
