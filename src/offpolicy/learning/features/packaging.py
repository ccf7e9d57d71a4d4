"""Turn a model that was fitted on a feature log into a policy, with what is reported and stored beside it."""

from dataclasses import dataclass, replace

from offpolicy.data.arrays import CERTAIN
from offpolicy.data.notices import Notice, listed
from offpolicy.learning import behaviour
from offpolicy.learning.features.data import FeatureData
from offpolicy.learning.features.importance import feature_importance
from offpolicy.learning.features.reward_models import SharedRewardModels
from offpolicy.learning.results import LearnedPolicy
from offpolicy.learning.single_action import action_ranks, has_lasting_actions
from offpolicy.logs.loading.contexts import Schema
from offpolicy.logs.splits import FOLDS
from offpolicy.models.scoring.linear import Linear, per_action
from offpolicy.models.scoring.model import Blend, Model, Reranked
from offpolicy.policies.baselines import ALWAYS, fixed
from offpolicy.policies.features import FeatureScorer
from offpolicy.policies.policy import StochasticPolicy

AVERAGED_WEIGHTS = 100_000
"""The folds' reward models are averaged if a linear model has at most this many weights."""


@dataclass(frozen=True)
class FeaturePackager:
    """Builds policies over the encoding of these training rows."""

    data: FeatureData
    reward_models: SharedRewardModels

    def package(self, model: Model, temperature: float, reward_model: Model | None) -> LearnedPolicy:
        """Return the softmax policy of a model, with its behaviour, its baseline and its expected rewards.

        Args:
            model: Scores the actions.
            temperature: Divides the scores before the softmax.
            reward_model: A reward model that was refitted on all the training rows, if there is one.
        """
        job = self.data.job
        rows = self.data.rows
        policy = StochasticPolicy(self._schema, rows.space, self.scorer(model), temperature)
        importance = feature_importance(model, temperature, rows, job.request.seed)
        return LearnedPolicy(
            policy,
            behaviour.describe(policy, job.rows, job.request.seed, importance),
            best_action=self.best_action(),
            notices=self._unused_feature_notices(),
            rewards=self.reward_policy(reward_model),
        )

    def scorer(self, model: Model) -> FeatureScorer:
        """Return a scorer that encodes raw contexts as the training rows were, and applies the model."""
        describes_actions = self.data.job.log.pieces[0].source.describes_actions
        return FeatureScorer(self.data.rows.encoding, model, describes_actions)

    def with_runners_up(self, model: Linear) -> Model:
        """Keep a linear policy's first choice, and rank the other actions by the linear reward model.

        Policy search learns only which action is best, but `--top` and a withdrawn action need the next.
        """
        rewards = self.reward_models.simplest.without(FOLDS - 1)
        assert isinstance(rewards, Linear)
        margins = replace(rewards, link="identity", offset=0.0, span=1.0)
        return Reranked(model, replace(margins, span=1 / self.data.score_spread(margins)))

    def reward_policy(self, refitted: Model | None) -> StochasticPolicy | None:
        """Return a policy whose scores are the expected rewards, on the user's scale and before costs.

        Without a `refitted` model the folds' models serve: their mean if they are small, or else one of
        them. There is no such policy where actions cannot be listed one by one.
        """
        job = self.data.job
        space = self.data.rows.space
        if not space.is_enumerable:
            return None
        if refitted:
            parts = [refitted]
        else:
            folds = job.folds if self.data.form.size <= AVERAGED_WEIGHTS else job.folds[:1]
            parts = [self.reward_models.blended.without(fold) for fold in folds]
        weights = [1 / len(parts)] * len(parts)
        if job.is_net and job.config.costs:
            parts.append(per_action(job.config.costs.prices))
            weights.append(1)
        model = Blend(parts, [job.log.roles.reward.sign * weight for weight in weights])
        return StochasticPolicy(self._schema, space, self.scorer(model))

    def best_action(self) -> tuple[str, StochasticPolicy] | None:
        """Return the name and the policy of the best single action, as a baseline for the verdict.

        There is none under a budget or a guard, since that action need not keep to them.
        """
        rows = self.data.rows
        config = self.data.job.config
        if not has_lasting_actions(rows) or config.budget is not None or config.guards:
            return None
        if config.costs and not self.data.job.is_net:
            rows = replace(rows, reward=rows.reward - config.costs.at(rows.action))
        actions = rows.encoding.actions
        ranks = action_ranks(rows)
        name = ALWAYS + actions[int(ranks.argmax())]
        return name, fixed(rows.space, actions, CERTAIN * ranks.astype(float))

    @property
    def _schema(self) -> Schema:
        encoding = self.data.rows.encoding
        needs_time = any(date.is_aged for date in encoding.encoder.dates)
        return self.data.job.schema(encoding.kinds, needs_time)

    def _unused_feature_notices(self) -> list[Notice]:
        """Warn of the log's features that the encoding left out, and say why."""
        trends = self.data.trends
        notices = []
        if trends:
            message = f"Left out, as a trend that cannot carry into the future: {listed(trends)}."
            notices.append(Notice("unused-features", message))
        accounted_for = {*self._schema.features, *trends}
        id_like = [name for name in self.data.job.log.kinds if name not in accounted_for]
        if id_like:
            message = f"Left out, because few rows or people share any value, as in an id: {listed(id_like)}."
            notices.append(Notice("unused-features", message))
        return notices
