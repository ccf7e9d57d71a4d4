"""The learning problem of a recommender: its events, what it goes on from, and the policy that it becomes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from offpolicy.data.arrays import Bools, Floats, Ints, occurring
from offpolicy.data.ids import Vocabulary
from offpolicy.data.seeds import Stream
from offpolicy.data.workers import Progress, Threads
from offpolicy.errors import require
from offpolicy.learning.embeddings.pairs import HeldPairs, Pairs
from offpolicy.learning.embeddings.trainer import INITIAL_SQUARES
from offpolicy.learning.items.demo_problem import ONLY_FOLD, HeldPairsProblem, check_memory, policy_of_demos
from offpolicy.learning.items.demos import hardly_repeat, pairs_in
from offpolicy.learning.items.recommender.annealing import Checkpoint
from offpolicy.learning.items.recommender.blending import Blend, within_memory
from offpolicy.learning.items.recommender.counting import Counts
from offpolicy.learning.items.recommender.holdout import Holdout
from offpolicy.learning.learner import Fit
from offpolicy.learning.request import Request
from offpolicy.learning.results import LearnedPolicy, RowCounts
from offpolicy.learning.validation import ValidationTrial
from offpolicy.logs.loading.demo_sketch import DemoSketch
from offpolicy.logs.loading.demos import DemoData
from offpolicy.models.scoring.embedding import EmbeddingTables
from offpolicy.policies.embedding import EmbeddingScorer
from offpolicy.policies.file import StoredPolicy

VALIDATION_PAIRS = 3_000
"""The most held-out pairs that are scored after each round."""


@dataclass(frozen=True)
class Start:
    """An earlier recommender, taken apart so that it can go on learning.

    Attributes:
        scorer: Its scorer.
        checkpoint: Its embedding, without the blend.
        counts: Its counts.
        blend: Its weights.
        sketch: Its sketch of the events that it learned from.
        reach: The number of earlier items that its links look at.
    """

    scorer: EmbeddingScorer
    checkpoint: Checkpoint
    counts: Counts
    blend: Blend
    sketch: DemoSketch
    reach: int

    @staticmethod
    def of(stored: StoredPolicy) -> "Start":
        """Take apart a policy that `nce-blend` learned. It may have further items, known by features."""
        scorer = stored.policy.scorer
        assert isinstance(scorer, EmbeddingScorer)
        training = scorer.training
        links = scorer.tables.links
        assert training is not None and links is not None
        blend = Blend(training.embedding_weight, training.popularity_weight, links.weights)
        tables = within_memory(blend.removed_from(scorer.tables, training.plays), stored.settings["memory"])
        untrained = (0, len(scorer.items) - len(training.plays))
        checkpoint = Checkpoint(
            tables,
            noise=np.pad(training.noise, untrained, constant_values=1),
            squares=np.pad(training.squares, [(0, 0), untrained], constant_values=INITIAL_SQUARES),
        )
        counts = Counts.in_links(links, training.plays, training.link_scales)
        return Start(scorer, checkpoint, counts, blend, training.sketch, links.reach)


class RecommenderProblem(HeldPairsProblem):
    """Learn a recommender from demos. Embeddings are judged by the likelihood of some of the latest pairs.

    Attributes:
        demos: The demos.
        kernel_threads: The threads that one fit may use. The fits take turns, as each looks at those before.
        start: The recommender to go on from, if any.
        items: The items of the start, and then the demos' others.
        is_new: For each event, whether the start has not learned from it.
        is_unordered: Whether a context is a basket.
        skips_seen: Whether what a context has had already is passed over.
        holdout: The latest of the new events, or None if they are too few.
        margin: 0, so that a history is kept only if it is ahead.
    """

    margin = 0.0

    def __init__(self, demos: DemoData, request: Request, threads: Threads, progress: Progress) -> None:
        super().__init__(request, Threads(1), progress, folds=[ONLY_FOLD])
        interactions = demos.interactions
        self.demos = demos
        self.kernel_threads = threads.count
        self.start = None if request.warm_start is None else Start.of(request.warm_start)
        if self.start is None:
            check_memory(request, demos)
            self.items: Vocabulary = demos.items
            self.is_new: Bools = np.ones(len(interactions), bool)
            self.is_unordered = interactions.are_baskets and request.given.memory != 0
            self.skips_seen = hardly_repeat(demos)
        else:
            self.items = self.start.scorer.items.extended(demos.items)
            self.is_new = self.start.sketch.later_events(interactions)
            self.is_unordered = self.start.scorer.is_unordered
            self.skips_seen = self.start.scorer.skips_seen
        require(self.is_new[demos.event].any(), "--warm-start has learned from all of these demos already.")
        self.holdout = Holdout.of(interactions, self.is_new, request.seed)

    @cached_property
    def sketch(self) -> DemoSketch:
        """The sketch of the demos' events, together with those of the start."""
        sketch = DemoSketch.of(self.demos.interactions)
        return sketch if self.start is None else self.start.sketch + sketch

    @cached_property
    def _pairs(self) -> Pairs:
        return pairs_in(self.demos, self.items)

    def pairs_of(self, is_chosen: Bools) -> Pairs:
        """Return the pairs whose next item is one of these events. Their histories are left whole."""
        return self._pairs[is_chosen[self.demos.event]]

    def noise_of(self, is_chosen: Bools) -> Floats:
        """Count each item as the next one in these events and in those of the start, and add 1."""
        counts = np.bincount(self._pairs.action[is_chosen[self.demos.event]], minlength=len(self.items))
        before = np.zeros(0) if self.start is None else self.start.checkpoint.noise
        return np.asarray(counts + np.pad(before, (0, len(counts) - len(before)), constant_values=1))

    @cached_property
    def absent_items(self) -> Ints:
        """The items of the start that are in no new event, and of which those therefore say nothing."""
        codes = self.demos.interactions.item.into(self.items).codes[self.is_new]
        return np.flatnonzero(~occurring(codes, len(self.items)))

    def counts_of(self, is_chosen: Bools) -> Counts:
        """Count the links in these events, and add them to those of the start."""
        events = self.demos.interactions.only(is_chosen).known_to(self.items)
        return Counts.of(events, self.is_unordered, self.start.counts if self.start else None)

    @cached_property
    def held_pairs(self) -> HeldPairs | None:
        """The tuning pairs whose next item came earlier too, or None if there is none."""
        if self.holdout is None:
            return None
        pairs = self.pairs_of(self.holdout.is_tuning)
        pairs = pairs[self.noise_of(self.holdout.is_earlier)[pairs.action] > 1]
        rng = Stream.HELD_DEMOS.generator(self.request.seed)
        sample = pairs[rng.permutation(len(pairs))[:VALIDATION_PAIRS]]
        return HeldPairs(sample, len(self.items), rng) if len(sample) else None

    def is_worth_tuning(self, trial: ValidationTrial, baseline: ValidationTrial | None) -> bool:
        """Say whether a trial outlasted its first round. Where a history helps much, one without does not."""
        return len(trial.curve) > 1 or trial.settings.memory > 0 or self.request.given.memory == 0

    def package(
        self, fit: Fit[EmbeddingTables], winner: ValidationTrial, trials: Sequence[ValidationTrial]
    ) -> LearnedPolicy:
        """Turn the final fit into a policy, with the ranking figures of the model before it."""
        scorer = replace(self.scorer_of(fit.model), vectors=fit.vectors, training=fit.training)
        policy = policy_of_demos(scorer, self.demos.action_features, winner.temperature)
        return LearnedPolicy(policy, ranked=fit.ranked)

    def scorer_of(self, tables: EmbeddingTables) -> EmbeddingScorer:
        """Return the scorer of a model of these items."""
        return EmbeddingScorer(self.items, tables, skips_seen=self.skips_seen, is_unordered=self.is_unordered)

    def row_counts(self) -> RowCounts:
        """Count the new pairs that the first model learned from, and those that were held out from it."""
        new = int(np.count_nonzero(self.is_new[self.demos.event]))
        held = int(np.count_nonzero(self.holdout.is_held[self.demos.event])) if self.holdout else 0
        return RowCounts(train=new - held, validation=held, test=0)
