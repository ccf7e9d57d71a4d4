"""Demos with no log. Embeddings are judged by the likelihood of held-out pairs."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from offpolicy.actions import CHOICE
from offpolicy.data.arrays import Floats
from offpolicy.data.workers import Progress, Threads
from offpolicy.errors import require
from offpolicy.learning.embeddings.pairs import HeldPairs
from offpolicy.learning.items.demos import DemoEmbedder
from offpolicy.learning.learner import Fit, Problem
from offpolicy.learning.request import Request
from offpolicy.learning.results import LearnedPolicy
from offpolicy.learning.validation import Trial, Validation
from offpolicy.logs.batches.histories import HISTORY
from offpolicy.logs.loading.contexts import Schema
from offpolicy.logs.loading.demos import DemoData
from offpolicy.models.encoding.descriptions import Catalogue
from offpolicy.models.scoring.embedding import EmbeddingTables
from offpolicy.policies.embedding import EmbeddingScorer
from offpolicy.policies.policy import StochasticPolicy


class DemoProblem(Problem[EmbeddingTables]):
    temperatures = (1.0,)

    def __init__(self, demos: DemoData, request: Request, threads: Threads, progress: Progress) -> None:
        require(
            not request.given.get("memory") or demos.depth.any(),
            "--memory needs sequences of three items or more, and these demos are single pairs.",
        )
        self.request, self.threads, self.progress, self.folds = request, threads, progress, [0]
        self.demos = DemoEmbedder(demos, demos.items, request.seed, threads, progress)

    @property
    def _held(self) -> HeldPairs:
        assert self.demos.held_pairs is not None
        return self.demos.held_pairs

    @cached_property
    def validation(self) -> Validation:
        size = len(self._held.pairs)
        return Validation({0: np.ones(size)}, {0: np.arange(size)})

    def values(self, model: EmbeddingTables, fold: int, temperatures: Sequence[float]) -> Floats:
        return self._held.log_likelihoods(model)[None]

    def learned(self, fit: Fit[EmbeddingTables], winner: Trial, trials: Sequence[Trial]) -> LearnedPolicy:
        data, history = self.demos.data, HISTORY if fit.model.memory else None
        scorer = EmbeddingScorer(data.items, fit.model, None, fit.vectors)
        if (table := data.action_features) is not None:
            met = np.arange(len(data.items) + 1) < len(data.items)
            scorer = scorer.described(Catalogue.of(data.items, table), met, table)
        policy = StochasticPolicy(
            Schema({}, item="item", history=history), CHOICE, scorer, winner.temperature
        )
        return LearnedPolicy(policy)
