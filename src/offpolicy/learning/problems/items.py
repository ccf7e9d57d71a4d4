"""A log whose context is an item, with or without demos. A reward model over pairs judges every learner."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from offpolicy.data.arrays import Bools, Floats, Ints
from offpolicy.data.ids import Ids, Sets
from offpolicy.data.notices import Notice, listed
from offpolicy.data.workers import Threads
from offpolicy.learning import behaviour
from offpolicy.learning.job import Job
from offpolicy.learning.learner import Fit, Learner, Problem, S
from offpolicy.learning.nce.demos import DemoEmbedder
from offpolicy.learning.nce.reward import RewardTables
from offpolicy.learning.nce.reward_tuning import RewardTuner, TunedRewards
from offpolicy.learning.nce.trainer import THREADED_ITEMS
from offpolicy.learning.results import Learned, Transfer
from offpolicy.learning.validation import HeldOut, Trial, Validation
from offpolicy.logs.demos import DemoData
from offpolicy.logs.rows import Contexts
from offpolicy.models.embedding import Tables
from offpolicy.policies.embedding import EmbeddingScorer, PairRewardScorer
from offpolicy.policies.policy import StochasticPolicy

JUDGED_CELLS = 3_000_000
"""Rows × offers of each fold on which candidates are compared."""
SCORED_IN_FULL = 5_000
"""Items. A larger catalogue is judged on logged pairs."""
WITH_DEMOS, LOG_ONLY = True, False


class ItemLearner(Learner[Tables, S]):
    def __init__(self, problem: "ItemProblem", alone: bool) -> None:
        """`alone` is whether no other learner is in the race."""
        self.problem, self.job, self.alone = problem, problem.job, alone


class ItemProblem(Problem[Tables]):
    margin = 2.0
    """The paper's objectives are tried on one fold only."""

    def __init__(self, job: Job, demos: DemoData | None, rewards_compete: bool) -> None:
        self.job, self.request, self.progress, self.folds = job, job.request, job.progress, job.folds
        demos = None if self.request.given.get("alpha") == 1 else demos
        self.items = job.log.actions.extended(job.log.reader.items)
        self.items = self.items.extended(demos.items) if demos else self.items
        self.item = job.rows.contexts.items_in(self.items)
        self.mean_reward = float(np.average(job.rows.reward, weights=job.rows.weight))
        self.demos = (
            DemoEmbedder(demos, self.items, self.request.seed, job.threads, job.progress) if demos else None
        )
        self.reward_tuner = RewardTuner(job, self.item, len(self.items), self.demos, rewards_compete)
        # In a large catalogue each fit has the threads to itself.
        self.threads = job.threads if len(self.items) < THREADED_ITEMS else Threads(1)

    def outside(self, fold: int | None) -> Bools:
        return np.asarray(self.job.fold != fold)

    def sides(self, follows_alpha: bool) -> list[bool]:
        if self.demos is None:
            return [LOG_ONLY]
        if follows_alpha and self.request.gives("alpha"):
            return [WITH_DEMOS]
        return [WITH_DEMOS, LOG_ONLY]

    @cached_property
    def reward_models(self) -> dict[bool, TunedRewards]:
        """By whether they use the demos."""
        sides = self.sides(follows_alpha=True)
        self.reward_tuner.views(sides[0])  # once, before the threads need them
        return dict(zip(sides, self.job.threads.map(self.reward_tuner.tune, sides), strict=True))

    @cached_property
    def _judges(self) -> dict[int, RewardTables]:
        return min(self.reward_models.values(), key=lambda one: one.loss).by_fold

    def _support(self, kept: Bools) -> Sets:
        """The pairs that these rows offered or, without offers, tried."""
        rows = self.job.rows
        shown = (rows.contexts.eligible or rows.action)[kept]
        return Sets.from_pairs(len(self.items) + 1, self.item[kept][shown.owners()], shown.codes, self.items)

    @cached_property
    def _judged(self) -> dict[int, tuple[Ints, Sets | None]]:
        """Each fold's rows, as many as can be afforded, and the support there."""
        found, offers, size = {}, self.job.rows.contexts.eligible, len(self.items)
        unlimited = offers is not None or (self.request.support == "all" and size <= SCORED_IN_FULL)
        for fold in self.folds:
            held = np.flatnonzero(self.job.fold == fold)
            support = None if unlimited else self._support(self.outside(fold))
            widths = (
                offers.sizes[held]
                if offers
                else support.sizes[self.item[held]]
                if support
                else np.zeros(len(held))
            )
            widths = np.where(widths > 0, widths, size)
            order = np.argsort(widths > SCORED_IN_FULL, kind="stable")
            count = max(int(np.searchsorted(np.cumsum(widths[order]), JUDGED_CELLS)), 1)
            found[fold] = np.sort(held[order[:count]]), support
        return found

    @cached_property
    def _held(self) -> dict[int, HeldOut]:
        rows, held = self.job.rows, {}
        for fold, (at, _) in self._judged.items():
            predicted = self._judges[fold].rewards(self.item[at], rows.action.codes[at, None])[:, 0]
            strata = self.job.strata(rows.logger[at])
            held[fold] = HeldOut(rows.reward[at], predicted, rows.denominator[at], rows.weight[at], strata)
        return held

    @cached_property
    def validation(self) -> Validation:
        weights = {fold: held.weight for fold, held in self._held.items()}
        units = {fold: self.job.rows.unit[at] for fold, (at, _) in self._judged.items()}
        return Validation(weights, units, self.job.log.roles.reward.sign)

    def _policy(self, scorer: EmbeddingScorer, temperature: float) -> StochasticPolicy:
        return StochasticPolicy(self.job.schema({}), self.job.log.space, scorer, temperature)

    def values(self, model: Tables, fold: int, temperatures: Sequence[float]) -> Floats:
        (at, support), offers = self._judged[fold], self.job.rows.contexts.eligible
        items, taken = self.item[at], self.job.rows.action[at]
        contexts = Contexts(at, item=Ids(items, self.items), eligible=offers and offers[at])
        chances, expected = np.zeros((2, len(temperatures), len(at)))
        for run in self._policy(EmbeddingScorer(self.items, model, support), 1.0).runs(contexts):
            for rows, fitted in run:
                rewards = self._judges[fold].rewards(items[rows], fitted.offers)
                for k, temperature in enumerate(temperatures):
                    tempered = replace(fitted, scores=fitted.scores.astype(float) / temperature)
                    chances[k, rows], expected[k, rows] = (
                        tempered.probability(taken[rows]),
                        tempered.expectation(rewards),
                    )
        held, clip = self._held[fold], self.validation.clip
        return np.array([held.values(*pair, clip) for pair in zip(chances, expected, strict=True)])

    def learned(self, fit: Fit[Tables], winner: Trial, trials: Sequence[Trial]) -> Learned:
        support = self._support(self.outside(None)) if self.request.support == "logged" else None
        scorer = EmbeddingScorer(self.items, fit.model, support, fit.vectors, self.mean_reward)
        policy = self._policy(scorer, winner.temperature)
        return Learned(
            policy,
            behaviour.describe(policy, self.job.rows, self.request.seed),
            self._transfer(winner, trials),
            notices=self._notices(),
            within_offers=self.job.rows.contexts.eligible is not None,
            rewards=self._reward_policy(fit.rewards or (self._judges[self.folds[0]] if trials else None)),
        )

    def _reward_policy(self, model: RewardTables | None) -> StochasticPolicy | None:
        """There is none where nothing was tuned, and none of use where it was fitted after costs."""
        if model is None or self.job.is_net:
            return None
        sign, scale = self.job.log.roles.reward.sign, model.scale
        scorer = PairRewardScorer(
            self.items, model.tables, model.level, sign * scale.offset, sign * scale.span, scale.binary
        )
        return StochasticPolicy(self.job.schema({}), self.job.log.space, scorer)

    def _transfer(self, winner: Trial, trials: Sequence[Trial]) -> Transfer | None:
        """Each side's first trial is its best. The winner's learner speaks, if it tried both."""
        for among in ([one for one in trials if one.learner is winner.learner], trials):
            firsts = {one.settings.alpha < 1: one for one in reversed(among)}
            if len(firsts) == 2:
                validation, helped, alone = self.validation, firsts[WITH_DEMOS], firsts[LOG_ONLY]
                best = validation.leader(trials)
                values = validation.value(helped, best), validation.value(alone, best)
                return Transfer(*values, *validation.lead(helped, alone), winner.settings.alpha < 1)
        return None

    def _notices(self) -> list[Notice]:
        log, notices = self.job.log, []
        if ignored := [*log.kinds, *(["the action features"] if log.action_features is not None else [])]:
            message = (
                f"An embedding policy looks at the item alone, and ignores {listed(ignored)}. To learn from "
                f'features instead, leave out --item and list "{log.roles.columns["item"]}" in --features.'
            )
            notices.append(Notice("ignored-features", message))
        if self.demos and (log.actions.find(self.demos.data.items.names) < 0).all():
            message = (
                "The demos and the log share no id, so nothing can transfer. Check that both spell ids alike."
            )
            notices.append(Notice("no-shared-ids", message))
        if not self.job.is_whole:
            message = f"The policy was learned from a sample of {len(self.item):,} rows."
            notices.append(Notice("tuned-on-sample", message))
        return notices
