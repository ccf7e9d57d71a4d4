"""A log whose contexts have features. A cross-fitted reward model judges every learner."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from offpolicy.data.arrays import CERTAIN, Floats
from offpolicy.data.notices import Notice, listed
from offpolicy.data.seeds import Stream
from offpolicy.evaluation.estimators.logger_weights import FEW_ROWS
from offpolicy.learning import behaviour
from offpolicy.learning.job import TrainingJob
from offpolicy.learning.learner import Fit, Learner, Problem, S
from offpolicy.learning.results import LearnedPolicy
from offpolicy.learning.single_action import action_ranks, has_lasting_actions
from offpolicy.learning.validation import PROMISING, HeldOut, Trial, Validation
from offpolicy.logs.loading.contexts import Schema
from offpolicy.logs.splits import FOLDS
from offpolicy.models.encoding.dates import follows_time
from offpolicy.models.encoding.rows import EncodedRows, Encoding
from offpolicy.models.fitting import reward
from offpolicy.models.fitting.cross_fitting import Fitted, RewardModel, blend
from offpolicy.models.fitting.families import Family, ParallelFamily, RewardScale
from offpolicy.models.fitting.imitation import STRENGTHS, MatchedPropensity, imitate, tune_imitation
from offpolicy.models.fitting.training import RowMean, Shard, shards_of
from offpolicy.models.scoring.linear import Linear, per_action
from offpolicy.models.scoring.model import Blend, Model, Reranked
from offpolicy.policies.baselines import ALWAYS, fixed
from offpolicy.policies.features import FeatureScorer
from offpolicy.policies.policy import StochasticPolicy

TUNING_CELLS = 8_000_000
"""Rows × offers on which one setting is fitted, or judged, while tuning."""
RACING_CELLS, LEAST_RACING_ROWS = 200_000, 1_000
"""The same for a policy search that races the reward models. One that wins is refitted on every row."""
CLONING_CELLS = 150_000
CHEAP_CELLS = 100_000
EVIDENCE = 0.5
"""Nats of held-out likelihood."""
AVERAGED_WEIGHTS = 100_000
SPREAD_ROWS, SPREAD_ACTIONS = 300, 200
"""Enough to know the scale of a model's scores to a tenth."""


class FeatureLearner(Learner[Model, S]):
    blends_all: ClassVar[bool] = False
    """Whether it wants every reward model that suits the log."""

    def __init__(self, problem: "FeatureProblem") -> None:
        self.problem, self.job, self.data = problem, problem.job, problem.data

    def suits(self) -> bool:
        """Whether `auto` should try it."""
        return True

    def reward_families(self) -> list[Family]:
        """The reward models that it needs."""
        return [reward.linear_family(self.data)]

    def _rng(self) -> np.random.Generator:
        return Stream.REWARD_MODELS.generator(self.job.request.seed)


def _trends(job: TrainingJob) -> list[str]:
    """Numbers that only count the days, whose later values no model has seen."""
    time, features = job.rows.time, job.rows.contexts.features
    numbers = [name for name, kind in job.log.kinds.items() if kind == "number"]
    return [] if time is None else [name for name in numbers if follows_time(features[name], time)]


class FeatureProblem(Problem[Model]):
    def __init__(self, job: TrainingJob) -> None:
        self.job, self.request, self.threads, self.progress = job, job.request, job.threads, job.progress
        self.folds = job.folds
        self.trends = _trends(job)
        kinds = {name: kind for name, kind in job.log.kinds.items() if name not in self.trends}
        self.data = Encoding.fit(job.log, job.rows, kinds, trend=False).decisions(job.rows, job.fold)
        self.form = self.data.form()
        self.learners: Sequence[FeatureLearner[Any]] = ()
        self._clones: dict[int | None, Floats] = {}

    def without(self, fold: int | None) -> EncodedRows:
        return self.data if fold is None else self.data[self.data.fold != fold]

    def affordable(self, data: EncodedRows) -> EncodedRows:
        return data.thinned(TUNING_CELLS // self.data.width)

    @cached_property
    def _row_cost(self) -> int:
        """In scores. An action that is described by words costs about one for each."""
        described = self.data.action_features
        words = 1 if isinstance(described, np.ndarray) else described.nnz // described.shape[0]
        return self.data.width * max(int(words), 1)

    def to_search(self, fold: int) -> EncodedRows:
        """The rows on which a policy search is tried."""
        cells = RACING_CELLS if len(self.learners) > 1 else TUNING_CELLS
        return self.without(fold).thinned(max(cells // self._row_cost, LEAST_RACING_ROWS))

    def is_worth_tuning(self, entrant: Trial, rival: Trial | None) -> bool:
        """Where a fit is dear, only for one that already leads."""
        if rival is None or len(self.data) * self._row_cost <= CHEAP_CELLS:
            return True
        return self.validation.is_behind(rival, entrant, PROMISING)

    def contenders(self, finalists: Sequence[Trial]) -> Sequence[Trial]:
        """Values are noisier than rewards. Where the rewards show that the actions differ from one context to
        another, one action for everyone is no longer the safe bet, and must itself win clearly.
        """
        validation, (first, *others) = self.validation, finalists
        if not (
            first.learner.ignores_context and others and validation.choose(finalists, self.margin) is first
        ):
            return finalists
        lead, error = validation.lead(first, validation.choose(others, self.margin))
        return others if lead < self.margin * error - 1e-12 and self._actions_interact() else finalists

    def _actions_interact(self) -> bool:
        everywhere, folds = np.ones(len(self.data), bool), range(FOLDS)
        parallel = Fitted(ParallelFamily("parallel", RewardScale.of(self.data)), self.data).tune(folds)
        plain, crossed = (
            one.losses(one.predicted(), everywhere).sum() for one in (parallel, self.reward_fits[0])
        )
        return bool(plain - crossed > EVIDENCE)

    @cached_property
    def reward_fits(self) -> list[Fitted]:
        """Of every family that some learner needs, the simplest first."""
        families: dict[str, Family] = {}
        for learner in self.learners:
            families = {one.name: one for one in learner.reward_families()} | families
        ordered = sorted(families.values(), key=lambda family: family.complexity)
        fits = reward.cross_fit(ordered, self.data, self.threads, self.progress)
        if any(learner.blends_all for learner in self.learners):
            return reward.with_own_trees(fits, self.data, Stream.REWARD_MODELS.generator(self.request.seed))
        return fits

    @cached_property
    def rewards(self) -> RewardModel:
        return blend(self.reward_fits, self.data)

    @cached_property
    def best_logger(self) -> int:
        """By mean reward less a standard error, among those with enough rows."""
        data = self.data
        rows, size = np.bincount(data.logger), np.bincount(data.logger, data.weight).clip(min=1e-300)
        mean = np.bincount(data.logger, data.weight * data.reward) / size
        error = data.reward.std() / np.sqrt(rows.clip(min=1))
        return int(np.argmax(np.where(rows >= min(FEW_ROWS, rows.max()), mean - error, -np.inf)))

    @cached_property
    def logger_uses_context(self) -> bool:
        """Whether the best logger's propensity depends on more than the action."""
        data = self.data
        own = data.logger == self.best_logger
        if not data.space.is_enumerable:
            return True
        usual = np.zeros(len(data.encoding.actions))
        usual[data.action[own]] = data.propensity[own]
        return not np.allclose(usual[data.action[own]], data.propensity[own], rtol=0.01, atol=0)

    def _of_best_logger(self, fold: int | None) -> EncodedRows:
        own = (self.data.logger == self.best_logger) & (self.data.fold != fold)
        return self.data[own].thinned(max(CLONING_CELLS // self._row_cost, LEAST_RACING_ROWS))

    @cached_property
    def _clone_strength(self) -> float:
        if not self.logger_uses_context:
            return STRENGTHS[0]
        return tune_imitation(self._of_best_logger(None), self._imitation)[0]

    @property
    def _imitation(self) -> RowMean:
        return RowMean() if self.job.log.roles.estimates_propensity else MatchedPropensity()

    def clone(self, fold: int | None) -> Floats:
        """The weights of a linear policy that acts as the best logger did outside this fold."""
        if fold not in self._clones:
            self._clones[fold] = imitate(
                self._of_best_logger(fold), self._clone_strength, None, self._imitation
            )
        return self._clones[fold]

    def spread(self, model: Model) -> float:
        """How far a model's scores typically are from uniform choice."""
        some, actions = self.data.thinned(SPREAD_ROWS), len(self.data.encoding.actions)
        eligible = some.padded_eligible()
        if eligible is None and some.space.is_enumerable:
            eligible = np.tile(np.arange(0, actions, max(actions // SPREAD_ACTIONS, 1)), (len(some), 1))
        scores = some.scores(model, eligible).astype(float)
        scores = scores[:, :actions] if eligible is None else np.where(eligible >= 0, scores, scores[:, :1])
        return some.space.spread(scores) or 1.0

    @cached_property
    def _shards(self) -> dict[int, list[Shard]]:
        rewards = self.rewards

        def prepare(fold: int) -> list[Shard]:
            return shards_of(self.affordable(self.data[self.data.fold == fold]), rewards.without(fold))

        return dict(zip(self.folds, self.threads.map(prepare, self.folds), strict=True))

    def _column(self, fold: int, name: str) -> Floats:
        return np.concatenate([getattr(shard.data, name) for shard in self._shards[fold]])

    @cached_property
    def _held(self) -> dict[int, HeldOut]:
        return {
            fold: HeldOut(
                self._column(fold, "reward"),
                np.concatenate([np.asarray(shard.predicted) for shard in shards]),
                self._column(fold, "denominator"),
                self._column(fold, "weight"),
                self.job.strata(self._column(fold, "logger")),
            )
            for fold, shards in self._shards.items()
        }

    @cached_property
    def validation(self) -> Validation:
        weights = {fold: held.weight for fold, held in self._held.items()}
        return Validation(
            weights, {fold: self._column(fold, "unit") for fold in weights}, self.job.log.roles.reward.sign
        )

    def values(self, model: Model, fold: int, temperatures: Sequence[float]) -> Floats:
        passes = []
        for shard in self._shards[fold]:
            if isinstance(model, Blend) and model.parts[0] is self.rewards.without(fold):
                scores = np.asarray(shard.rewards) * model.weights[0]  # scored already
            else:
                scores = shard.data.scores(model, shard.eligible)
            each = (shard.forward(scores / temperature) for temperature in temperatures)
            passes.append([(np.exp(one.log_probability), one.expected) for one in each])
        held, clip = self._held[fold], self.validation.clip
        return np.array(
            [held.values(chance, expected, clip) for chance, expected in np.concatenate(passes, axis=2)]
        )

    def learned(self, fit: Fit[Model], winner: Trial, trials: Sequence[Trial]) -> LearnedPolicy:
        """A soft policy keeps its probabilities, and one that learned from offers has a ranking already."""
        data, is_sharp = self.data, winner.temperature <= self.temperatures[0]
        can_rank = data.space.is_enumerable and data.eligible is None and data.width > 2
        if isinstance(fit.model, Linear) and not winner.learner.ignores_context and is_sharp and can_rank:
            rewards = self.reward_fits[0].without(FOLDS - 1)
            assert isinstance(rewards, Linear)
            margins = replace(rewards, link="identity", offset=0.0, span=1.0)
            fit = replace(fit, model=Reranked(fit.model, replace(margins, span=1 / self.spread(margins))))
        return self.as_learned(fit, winner.temperature)

    def scorer(self, model: Model) -> FeatureScorer:
        return FeatureScorer(self.data.encoding, model, self.job.log.pieces[0].source.describes_actions)

    @property
    def _schema(self) -> Schema:
        encoding = self.data.encoding
        return self.job.schema(encoding.kinds, any(date.is_aged for date in encoding.encoder.dates))

    def reward_policy(self, refitted: Model | None) -> StochasticPolicy | None:
        """Without a model that was refitted on every row, the folds' models serve: their mean, if they are
        small.
        """
        job = self.job
        if not self.data.space.is_enumerable:
            return None
        folds = self.folds if self.form.size <= AVERAGED_WEIGHTS else self.folds[:1]
        parts = [refitted] if refitted else [self.rewards.without(fold) for fold in folds]
        weights = [1 / len(parts)] * len(parts)
        if job.is_net and job.config.costs:
            parts, weights = [*parts, per_action(job.config.costs.prices)], [*weights, 1]
        model = Blend(parts, [job.log.roles.reward.sign * weight for weight in weights])
        return StochasticPolicy(self._schema, self.data.space, self.scorer(model))

    def as_learned(self, fit: Fit[Model], temperature: float) -> LearnedPolicy:
        job, encoding, seed = self.job, self.data.encoding, self.request.seed
        schema, notices = self._schema, []
        policy = StochasticPolicy(schema, encoding.space, self.scorer(fit.model), temperature)
        if self.trends:
            message = f"Left out, as a trend that cannot carry into the future: {listed(self.trends)}."
            notices.append(Notice("unused-features", message))
        if unused := [name for name in job.log.kinds if name not in (*schema.features, *self.trends)]:
            message = f"Left out, because few rows or people share any value, as in an id: {listed(unused)}."
            notices.append(Notice("unused-features", message))
        drivers = behaviour.drivers(fit.model, temperature, self.data, seed)
        return LearnedPolicy(
            policy,
            replace(behaviour.describe(policy, job.rows, seed), features=drivers),
            best_action=self.best_action(),
            notices=notices,
            rewards=self.reward_policy(fit.rewards),
        )

    def best_action(self) -> tuple[str, StochasticPolicy] | None:
        """None under a budget or a guard, which it need not keep to."""
        data, config = self.data, self.job.config
        if not has_lasting_actions(data) or config.budget is not None or config.guards:
            return None
        if config.costs and not self.job.is_net:
            data = replace(data, reward=data.reward - config.costs.at(data.action))
        actions, ranks = data.encoding.actions, action_ranks(data)
        return ALWAYS + actions[int(ranks.argmax())], fixed(
            self.data.space, actions, CERTAIN * ranks.astype(float)
        )

    def sampling_notices(self, fitted_on: str) -> list[Notice]:
        message = (
            f"Models were tuned on a sample of {len(self.data):,} rows; the policy was then fitted on "
            f"{fitted_on}."
        )
        return [] if self.job.is_unsampled else [Notice("tuned-on-sample", message)]
