"""The learning problem of demos with no log."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from offpolicy.actions import CHOICE
from offpolicy.data.arrays import Floats, Table
from offpolicy.data.workers import Progress, Threads
from offpolicy.errors import require
from offpolicy.learning.embeddings.pairs import HeldPairs
from offpolicy.learning.items.demos import DemoEmbedder
from offpolicy.learning.learner import Fit
from offpolicy.learning.problem import Problem
from offpolicy.learning.request import Request
from offpolicy.learning.results import LearnedPolicy
from offpolicy.learning.validation import Validation, ValidationTrial
from offpolicy.logs.batches.histories import HISTORY
from offpolicy.logs.loading.contexts import Schema
from offpolicy.logs.loading.demos import DemoData
from offpolicy.models.encoding.descriptions import Catalogue
from offpolicy.models.scoring.embedding import EmbeddingTables
from offpolicy.policies.embedding import EmbeddingScorer
from offpolicy.policies.policy import StochasticPolicy

ONLY_FOLD = 0
"""The number of the one validation fold, which is the held-out pairs."""


class HeldPairsProblem(Problem[EmbeddingTables]):
    """A problem with no rewards, whose models are judged by the likelihood of held-out pairs.

    Attributes:
        temperatures: Only 1, at which the policy is the fitted distribution of the next item.
    """

    temperatures = (1.0,)

    @property
    @abstractmethod
    def held_pairs(self) -> HeldPairs | None:
        """The pairs to validate on, or None if there are too few to set some aside."""

    @cached_property
    def validation(self) -> Validation:
        """The paired comparisons on the held-out pairs, each of which counts as a unit of its own."""
        assert self.held_pairs is not None
        count = len(self.held_pairs.pairs)
        return Validation(weights={ONLY_FOLD: np.ones(count)}, units={ONLY_FOLD: np.arange(count)})

    def values(self, model: EmbeddingTables, fold: int, temperatures: Sequence[float]) -> Floats:
        """Return the log-likelihood of each held-out pair, with shape (1, pairs)."""
        assert self.held_pairs is not None
        return self.held_pairs.log_likelihoods(model)[None]


class DemoProblem(HeldPairsProblem):
    """Learn an embedding from demos.

    Attributes:
        embedder: The pairs, and the way to train on them.
    """

    def __init__(self, demos: DemoData, request: Request, threads: Threads, progress: Progress) -> None:
        check_memory(request, demos)
        super().__init__(request, threads, progress, folds=[ONLY_FOLD])
        self.embedder = DemoEmbedder(demos, demos.items, request.seed, threads, progress)

    @property
    def held_pairs(self) -> HeldPairs | None:
        """The embedder's held-out pairs."""
        return self.embedder.held_pairs

    def package(
        self, fit: Fit[EmbeddingTables], winner: ValidationTrial, trials: Sequence[ValidationTrial]
    ) -> LearnedPolicy:
        """Turn the final fit into a policy over the demos' items, and any known by features alone."""
        demos = self.embedder.data
        scorer = EmbeddingScorer(demos.items, fit.model, None, fit.vectors)
        return LearnedPolicy(policy_of_demos(scorer, demos.action_features, winner.temperature))


def check_memory(request: Request, demos: DemoData) -> None:
    """Refuse a memory where the demos have no history to learn it from."""
    require(
        not request.given.memory or demos.depth.any(),
        "--memory needs sequences of three items or more, and these demos are single pairs.",
    )


def policy_of_demos(scorer: EmbeddingScorer, features: Table | None, temperature: float) -> StochasticPolicy:
    """Return the policy of a scorer that learned from demos, with any items known by `features` alone."""
    if features is not None:
        size = len(scorer.items)
        was_seen = np.ones(size, bool) if scorer.training is None else scorer.training.plays > 0
        was_seen = np.append(was_seen, False)  # the last row is the unknown item
        scorer = scorer.described(Catalogue.of(scorer.items, features), was_seen, features)
    has_history = scorer.tables.reach or scorer.skips_seen
    schema = Schema({}, item="item", history=HISTORY if has_history else None)
    return StochasticPolicy(schema, CHOICE, scorer, temperature)
