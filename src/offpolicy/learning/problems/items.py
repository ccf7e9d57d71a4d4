"""A log whose context is an item, with or without demos. A reward model over pairs judges every learner."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from offpolicy.data.arrays import Bools, Floats, Ints
from offpolicy.data.ids import Sets
from offpolicy.data.notices import Notice
from offpolicy.data.workers import Threads
from offpolicy.learning import behaviour
from offpolicy.learning.embeddings.trainer import THREADED_ITEMS
from offpolicy.learning.items.demos import DemoEmbedder
from offpolicy.learning.items.reward_tuning import TERM_ROWS, RewardTuner, TunedRewards
from offpolicy.learning.job import TrainingJob
from offpolicy.learning.learner import Fit, Learner, Problem, S
from offpolicy.learning.problems import listeners
from offpolicy.learning.results import LearnedPolicy, Transfer
from offpolicy.learning.validation import HeldOut, Trial, Validation
from offpolicy.logs.batches.histories import HISTORY, Windows
from offpolicy.logs.loading.demos import DemoData
from offpolicy.models.scoring.embedding import EmbeddingTables
from offpolicy.policies.embedding import Embedded, EmbeddingScorer, PairRewardScorer
from offpolicy.policies.policy import StochasticPolicy

JUDGED_CELLS = 3_000_000
"""Rows × offers of each fold on which candidates are compared."""
SCORED_IN_FULL = 5_000
"""Items. A larger catalogue is judged on logged pairs."""
WITH_DEMOS, LOG_ONLY = True, False
E = TypeVar("E", bound=Embedded)


class ItemLearner(Learner[EmbeddingTables, S]):
    def __init__(self, problem: "ItemProblem", alone: bool) -> None:
        """`alone` is whether no other learner is in the race."""
        self.problem, self.job, self.alone = problem, problem.job, alone


class ItemProblem(Problem[EmbeddingTables]):
    margin = 2.0
    """The paper's objectives are tried on one fold only."""

    def __init__(self, job: TrainingJob, demos: DemoData | None, rewards_compete: bool) -> None:
        self.job, self.request, self.progress, self.folds = job, job.request, job.progress, job.folds
        demos = None if self.request.given.get("alpha") == 1 else demos
        self.items = job.log.actions.extended(job.log.reader.items)
        self.items = self.items.extended(demos.items) if demos else self.items
        self.item = job.rows.contexts.items_in(self.items)
        self.mean_reward = float(np.average(job.rows.reward, weights=job.rows.weight))
        self.demos = (
            DemoEmbedder(demos, self.items, self.request.seed, job.threads, job.progress) if demos else None
        )
        self.memory = listeners.memory_of(job, self.items)
        self.situations = listeners.situations_of(job, self.items, self.memory, demos)
        self.reward_tuner = RewardTuner(
            job, self.item, self.situations, self.demos, self.memory, rewards_compete
        )
        # In a large catalogue each fit has the threads to itself.
        self.threads = job.threads if len(self.items) < THREADED_ITEMS else Threads(1)

    def outside(self, fold: int | None) -> Bools:
        return np.asarray(self.job.fold != fold)

    @cached_property
    def windows(self) -> Windows | None:
        history, memory = self.job.rows.contexts.history, self.situations.memory
        return Windows.of(history.codes_in(self.items, memory)) if history and memory else None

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
    def _judges(self) -> dict[int, PairRewardScorer]:
        return min(self.reward_models.values(), key=lambda one: one.loss).by_fold

    def _support(self, kept: Bools) -> Sets:
        """The pairs that these rows offered or, without offers, tried."""
        rows = self.job.rows
        shown = (rows.contexts.eligible or rows.action)[kept]
        return Sets.from_pairs(len(self.items) + 1, self.item[kept][shown.owners()], shown.codes, self.items)

    @cached_property
    def _judged(self) -> dict[int, tuple[Ints, Sets | None]]:
        """Each fold's rows, as many as can be afforded, and the support there."""
        found, eligible, size = {}, self.job.rows.contexts.eligible, len(self.items)
        unlimited = eligible is not None or (self.request.support == "all" and size <= SCORED_IN_FULL)
        for fold in self.folds:
            held = np.flatnonzero(self.job.fold == fold)
            support = None if unlimited else self._support(self.outside(fold))
            widths = (
                eligible.sizes[held]
                if eligible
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
            predicted = self._judges[fold].rewards(self.situations.queries(at), rows.action.codes[at, None])[
                :, 0
            ]
            strata = self.job.strata(rows.logger[at])
            held[fold] = HeldOut(rows.reward[at], predicted, rows.denominator[at], rows.weight[at], strata)
        return held

    @cached_property
    def validation(self) -> Validation:
        weights = {fold: held.weight for fold, held in self._held.items()}
        units = {fold: self.job.rows.unit[at] for fold, (at, _) in self._judged.items()}
        return Validation(weights, units, self.job.log.roles.reward.sign)

    def _policy(self, scorer: Embedded, temperature: float = 1.0) -> StochasticPolicy:
        encoder, columns = scorer.listener.encoder if scorer.listener else None, self.job.log.roles.columns
        is_aged = encoder is not None and any(date.is_aged for date in encoder.dates)
        schema = self.job.schema(encoder.kinds if encoder else {}, is_aged)
        schema = replace(schema, history=columns.get(HISTORY, HISTORY) if scorer.tables.memory else None)
        return StochasticPolicy(schema, self.job.log.space, scorer, temperature)

    def values(self, model: EmbeddingTables, fold: int, temperatures: Sequence[float]) -> Floats:
        at, support = self._judged[fold]
        contexts, queries, taken = (
            self.job.rows.contexts[at],
            self.situations.queries(at),
            self.job.rows.action[at],
        )
        scorer = EmbeddingScorer(self.items, model, support, listener=self.situations.listener)
        chances, expected = np.zeros((2, len(temperatures), len(at)))
        for run in self._policy(scorer).runs(contexts):
            for rows, fitted in run:
                rewards = self._judges[fold].rewards(queries[rows], fitted.eligible)
                for k, temperature in enumerate(temperatures):
                    tempered = replace(fitted, scores=fitted.scores.astype(float) / temperature)
                    chances[k, rows], expected[k, rows] = (
                        tempered.probability(taken[rows]),
                        tempered.expectation(rewards),
                    )
        held, clip = self._held[fold], self.validation.clip
        return np.array([held.values(*pair, clip) for pair in zip(chances, expected, strict=True)])

    def learned(self, fit: Fit[EmbeddingTables], winner: Trial, trials: Sequence[Trial]) -> LearnedPolicy:
        support = self._support(self.outside(None)) if self.request.support == "logged" else None
        scorer = EmbeddingScorer(self.items, fit.model, support, fit.vectors, self.mean_reward)
        policy = self._policy(self._finished(scorer), winner.temperature)
        described, seed = behaviour.describe(policy, self.job.rows, self.request.seed), self.request.seed
        return LearnedPolicy(
            policy,
            replace(described, features=listeners.drivers(policy, self.job.rows.contexts, seed)),
            self._transfer(winner, trials),
            notices=[
                *listeners.notices(self.job, self.situations, policy, fit.rewards is not None),
                *self._notices(fit),
            ],
            rewards=self._reward_policy(fit.rewards or (self._first_judge() if trials else None)),
        )

    def _first_judge(self) -> PairRewardScorer:
        judge = self._judges[self.folds[0]]
        return replace(judge, tables=judge.tables.written_out())

    def _finished(self, scorer: E) -> E:
        """With only the features that it uses, and with the items that are known by description alone."""
        situations = self.situations
        scorer = listeners.with_own_features(scorer, situations)
        if situations.catalogue is None:
            return scorer
        met = np.zeros(len(self.items) + 1, bool)
        for codes in (
            self.item,
            self.job.rows.action.codes,
            *((self.demos.pairs.item, self.demos.pairs.action) if self.demos else ()),
        ):
            met[codes] = True
        return scorer.described(situations.catalogue, met, situations.action_features)

    def _reward_policy(self, model: PairRewardScorer | None) -> StochasticPolicy | None:
        """There is none where nothing was tuned, and none of use where it was fitted after costs."""
        if model is None or self.job.is_net:
            return None
        sign = self.job.log.roles.reward.sign
        return self._policy(
            self._finished(replace(model, offset=sign * model.offset, span=sign * model.span))
        )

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

    def _notices(self, fit: Fit[EmbeddingTables]) -> list[Notice]:
        log, notices, size = self.job.log, [], len(self.item)
        if fit.rewards is not None and any(
            one.terms or one.penalties.recalls for one in self.reward_models.values()
        ):
            size = min(size, TERM_ROWS)
        if self.demos and (log.actions.find(self.demos.data.items.names) < 0).all():
            message = (
                "The demos and the log share no id, so nothing can transfer. Check that both spell ids alike."
            )
            notices.append(Notice("no-shared-ids", message))
        if size < log.whole.rows:
            message = f"The policy was learned from a sample of {size:,} rows."
            notices.append(Notice("tuned-on-sample", message))
        return notices
