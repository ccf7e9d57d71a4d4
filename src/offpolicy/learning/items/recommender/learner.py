"""The learner `nce-blend`: an embedding that is trained by NCE, and then blended with counted links."""

from dataclasses import asdict, dataclass, fields, replace

import numpy as np

from offpolicy.data.arrays import Bools
from offpolicy.data.seeds import Stream
from offpolicy.evaluation.analyses import ranking
from offpolicy.learning.embeddings.trainer import EmbeddingConfig
from offpolicy.learning.items.demo_problem import policy_of_demos
from offpolicy.learning.items.nce_demos import LEAST_GAIN, DemoSettings, gains_likelihood
from offpolicy.learning.items.recommender import blending
from offpolicy.learning.items.recommender.annealing import (
    ROUND_PAIRS,
    Annealed,
    AnnealedTrainer,
    Checkpoint,
    anneal,
)
from offpolicy.learning.items.recommender.blending import Blend
from offpolicy.learning.items.recommender.counting import Counts
from offpolicy.learning.items.recommender.holdout import Holdout
from offpolicy.learning.items.recommender.problem import RecommenderProblem
from offpolicy.learning.items.recommender.rehearsal import with_rehearsal
from offpolicy.learning.learner import Configuration, Fit, Learner, SearchStep
from offpolicy.learning.request import RECOMMENDER_METHOD
from offpolicy.learning.settings import rounded
from offpolicy.logs.batches.histories import MOST_MEMORY
from offpolicy.logs.loading.demos import DemoData
from offpolicy.models.scoring.embedding import EmbeddingTables
from offpolicy.models.scoring.links import Links
from offpolicy.options.judging import USUAL_LEVEL
from offpolicy.policies.demo_training import DemoTraining
from offpolicy.policies.embedding import seen_items

L2_STRENGTH = 4
"""λ₁ on the summed loss. It suited playlists, groceries and films alike."""
SEQUENCE_MEMORY = 20
"""The number of earlier items that the embedding of sequences starts with."""
BASKET_MEMORY = 10
"""The same for baskets. A larger basket's vectors are averaged, so all its items count."""
SHORT_MEMORY = 3
"""The memory that is tried where only the last few items may matter."""
USUAL_DIM = 64
"""The length of an item's vector."""
LARGE_CATALOGUE = 200_000
"""Above this many items the vectors are half as long, since they fill the memory and most items are rare."""
SMALL_DEMOS = 500_000
"""Up to this many pairs, all the settings are tuned. With more, trials are slow and gain little."""
REHEARSAL_EPOCHS = 3
"""The epochs in which the new items of a warm start learn where they do not belong."""
REHEARSAL_SQUARES = 1.0
"""Adagrad's sums with which their rows begin those."""
PENALTY_STEPS = (
    SearchStep("l2", lambda l2: [rounded(l2 * 3)], repeats=2),
    SearchStep("l2", lambda l2: [rounded(l2 / 3)], repeats=2),
)
"""A stronger penalty, or else a weaker one."""
SHORT_HISTORY = SearchStep("memory", lambda memory: [SHORT_MEMORY] if memory > 2 * SHORT_MEMORY else [])
"""The step that tries a short memory."""


@dataclass(frozen=True)
class _Recommender:
    """The parts of a recommender that has learned from some events."""

    checkpoint: Checkpoint
    counts: Counts
    links: Links


class NceBlend(Learner[DemoData, EmbeddingTables, DemoSettings]):
    """Predicts the next item of a sequence, or the missing one of a basket."""

    name = RECOMMENDER_METHOD
    description = "an embedding, blended with counts"

    def __init__(self, problem: RecommenderProblem) -> None:
        self.problem = problem
        self.request = problem.request
        self._best: dict[bool, Annealed] = {}
        """The best trial so far with a history and without. The final fit goes on from one of them."""

    def candidates(self) -> list[Configuration[DemoSettings]]:
        """Tune the defaults with a history and without one; or keep the settings of a warm start."""
        problem = self.problem
        settings = self.request.applied_to(self._usual_settings())
        is_tuned = problem.start is None and len(problem.demos) <= SMALL_DEMOS
        steps = PENALTY_STEPS if is_tuned else ()
        first = Configuration(settings, steps, is_final=problem.held_pairs is None, prefers=gains_likelihood)
        is_memory_open = (
            problem.start is None and self.request.given.memory is None and not problem.is_unordered
        )
        if not is_memory_open or not settings.memory:
            return [first]
        with_history = replace(first, steps=(*steps, SHORT_HISTORY)) if is_tuned else first
        return [with_history, replace(first, settings=replace(settings, memory=0))]

    def _usual_settings(self) -> DemoSettings:
        problem = self.problem
        start = self.request.warm_start
        if start is not None:
            kept = {setting.name: start.settings[setting.name] for setting in fields(DemoSettings)}
            return replace(DemoSettings(**kept), epochs=None)
        deepest = int(problem.demos.depth.max())
        memory = (
            max(min(BASKET_MEMORY, deepest), 1) if problem.is_unordered else min(SEQUENCE_MEMORY, deepest)
        )
        return DemoSettings(
            l2=rounded(L2_STRENGTH / problem.demos.evidence),
            dim=USUAL_DIM if len(problem.items) <= LARGE_CATALOGUE else USUAL_DIM // 2,
            memory=memory,
        )

    def fit(
        self, fold: int | None, settings: DemoSettings, start: Fit[EmbeddingTables] | None
    ) -> Fit[EmbeddingTables]:
        """On the fold, train the embedding on the earlier events. For the final fit, finish the best one."""
        problem = self.problem
        if fold is None:
            return self._finish(settings)
        assert problem.holdout is not None
        trainer = self._trainer(problem.holdout.is_earlier, settings, self._starting_point)
        has_history = settings.memory > 0
        best = self._best.get(has_history)
        to_beat = best or self._best.get(True)
        annealed = anneal(trainer, problem.held_pairs, to_beat.curve if to_beat else [], problem.progress)
        if best is None or annealed.fit > best.fit + LEAST_GAIN:
            self._best[has_history] = annealed
        chosen = replace(settings, epochs=annealed.epochs)
        return Fit(annealed.checkpoint.tables, settings=chosen, curve=annealed.curve)

    @property
    def _starting_point(self) -> Checkpoint | None:
        return self.problem.start.checkpoint if self.problem.start else None

    def _trainer(self, events: Bools, settings: DemoSettings, start: Checkpoint | None) -> AnnealedTrainer:
        """Return a trainer for the pairs of these events."""
        problem = self.problem
        trainer = AnnealedTrainer(
            problem.pairs_of(events),
            problem.noise_of(events),
            EmbeddingConfig(alpha=0.0, **asdict(settings)),
            problem.is_unordered,
            start,
            Stream.DEMO_EMBEDDING.generator(self.request.seed),
            problem.kernel_threads,
        )
        trainer.freeze(problem.absent_items)
        return trainer

    def _finish(self, settings: DemoSettings) -> Fit[EmbeddingTables]:
        """Blend and measure the best trial, and then let it learn from the held-out events too."""
        problem = self.problem
        holdout = problem.holdout
        blend = problem.start.blend if problem.start else None
        ranked = None
        best = self._best.get(settings.memory > 0)
        self._best.clear()
        if holdout is None or best is None:
            trainer = self._trainer(problem.is_new, settings, self._starting_point)
            checkpoint = anneal(trainer, None, [], problem.progress).checkpoint
        else:
            rehearsed = self._rehearsed(best.checkpoint, holdout.is_earlier, settings)
            earlier = self._counted(rehearsed, holdout.is_earlier)
            blend = blend or self._blend(earlier, holdout.is_tuning)
            ranked = self._measure(earlier, blend, holdout.is_test)
            trainer = self._trainer(problem.is_new, settings, best.checkpoint)
            epochs = best.epochs
            del best, rehearsed, earlier  # each holds tables of the whole catalogue
            checkpoint = self._go_on(trainer, holdout, epochs)
        del trainer
        final = self._counted(self._rehearsed(checkpoint, problem.is_new, settings), problem.is_new)
        blend = blend or self._blend(final, np.zeros_like(problem.is_new))
        tables, training = self._blended(final, blend)
        return Fit(tables, vectors={"demos": tables.context}, training=training, ranked=ranked)

    def _go_on(self, trainer: AnnealedTrainer, holdout: Holdout, epochs: int) -> Checkpoint:
        """Train on the held-out pairs as often as on the others, whose last time is one epoch on all."""
        self.problem.progress("Embedding the latest events")
        every_pair = trainer.domains[0]
        trainer.switch_to(self.problem.pairs_of(holdout.is_held))
        for _ in range(epochs - 1):
            trainer.epoch()
        trainer.switch_to(every_pair)
        trainer.cool()
        trainer.epoch()
        return trainer.checkpoint()

    def _rehearsed(self, checkpoint: Checkpoint, events: Bools, settings: DemoSettings) -> Checkpoint:
        """Train the new items of a warm start, and nothing else, on these events and on made-up old ones."""
        start = self.problem.start
        if start is None:
            return checkpoint
        is_old = np.zeros(len(checkpoint.noise), bool)
        is_old[: len(start.counts.plays)] = start.counts.plays > 0
        is_old[self.problem.absent_items] = True
        if is_old.all():
            return checkpoint
        warmed = replace(
            checkpoint, squares=np.where(is_old, checkpoint.squares, np.float32(REHEARSAL_SQUARES))
        )
        trainer = self._trainer(events, settings, warmed)
        trainer.freeze(np.flatnonzero(is_old))
        trainer.switch_to(with_rehearsal(trainer.domains[0], start.counts, ROUND_PAIRS, trainer.rng))
        for _ in range(REHEARSAL_EPOCHS):
            trainer.epoch()
            trainer.cool()
        return trainer.checkpoint()

    def _counted(self, checkpoint: Checkpoint, events: Bools) -> _Recommender:
        """Count the links of the events that an embedding has learned from."""
        problem = self.problem
        problem.progress("Counting which items come together")
        counts = problem.counts_of(events)
        reach = MOST_MEMORY if self.request.given.memory is None else self.request.given.memory
        if problem.start is not None:
            reach = problem.start.reach
        links = counts.links(problem.is_unordered, has_repeats=not problem.skips_seen, reach=reach)
        return _Recommender(checkpoint, counts, links)

    def _embedding(self, recommender: _Recommender) -> EmbeddingTables:
        tables = recommender.checkpoint.tables
        return blending.for_any_basket(tables) if self.problem.is_unordered else tables

    def _blend(self, recommender: _Recommender, events: Bools) -> Blend:
        """Fit the weights to some held-out events, of those whose item it has met and may choose."""
        problem = self.problem
        problem.progress("Blending the embedding with the counts")
        plays = recommender.counts.plays
        tables = self._embedding(recommender)
        rng = Stream.RANKED_EVENTS.generator(self.request.seed)
        most = blending.affordable_questions(len(plays))
        questions = ranking.Questions.of(problem.demos.interactions, events, problem.items, most, rng)
        is_fair = np.append(plays, 0)[questions.answers] > 0
        seen = seen_items(questions.contexts) if problem.skips_seen else None
        if seen is not None:
            is_fair &= ~seen.has(np.arange(len(questions)), questions.answers)
            seen = seen[is_fair]
        queries = problem.scorer_of(replace(tables, links=recommender.links)).queries(questions.contexts)
        if not problem.is_unordered and queries.history is not None:
            queries = blending.with_some_shortened(queries, rng)
        answers = questions.answers[is_fair]
        return blending.fit_blend(tables, plays, recommender.links, queries[is_fair], answers, seen, rng)

    def _blended(self, recommender: _Recommender, blend: Blend) -> tuple[EmbeddingTables, DemoTraining]:
        """Return a recommender's tables with a blend in them, and what its policy keeps of the training."""
        counts = recommender.counts
        training = DemoTraining(
            plays=counts.plays.astype(np.float32),
            noise=recommender.checkpoint.noise.astype(np.float32),
            squares=recommender.checkpoint.squares,
            link_scales=counts.scales,
            embedding_weight=blend.embedding,
            popularity_weight=blend.popularity,
            sketch=self.problem.sketch,
        )
        return blend.applied(self._embedding(recommender), counts.plays, recommender.links), training

    def _measure(self, recommender: _Recommender, blend: Blend, events: Bools) -> ranking.RankedEvents | None:
        """Measure how a recommender ranks some events that it has not learned from, if any can be asked."""
        problem = self.problem
        problem.progress("Ranking the latest events")
        rng = Stream.RANKED_EVENTS.generator(self.request.seed)
        most = ranking.affordable_questions(len(problem.items))
        questions = ranking.Questions.of(problem.demos.interactions, events, problem.items, most, rng)
        if not len(questions):
            return None
        tables, training = self._blended(recommender, blend)
        policy = policy_of_demos(replace(problem.scorer_of(tables), training=training), None, 1.0)
        return ranking.RankedEvents(
            ranking.measure(policy, questions, USUAL_LEVEL), len(questions), USUAL_LEVEL, []
        )
