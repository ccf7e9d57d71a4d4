"""What the learners of the paper's two objectives share: steps on the log and on the demos together."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from offpolicy.data.seeds import Stream
from offpolicy.learning.embeddings.pairs import HeldPairs, Pairs
from offpolicy.learning.embeddings.trainer import LEAST_GAIN, Config, Trained, Trainer, train
from offpolicy.learning.learner import Fit, Move, rounded
from offpolicy.learning.problems.items import ItemLearner
from offpolicy.learning.validation import Trial, Validation
from offpolicy.models.scoring.embedding import EmbeddingTables

LOG_STRENGTH, TIE_STRENGTH = 4, 60
"""λ₁ without demos and λ₂, on the summed loss. Both were the best on the simulated radio."""
ALPHAS = (0.005, 0.5)
"""By default α is the log's share of all the pairs, within these bounds."""
TRANSFER_FACTORS = (("tie", 8), ("tie", 1 / 8), ("alpha", 3), ("alpha", 1 / 3))
SIZE_FACTORS = (("l2", 4), ("l2", 1 / 4), ("dim", 1 / 2))
MOST_STEPS = 3
"""Tuning moves a setting by one of those factors, at most this often."""


def _scaled(name: str, factor: float, value: float) -> list[Any]:
    scaled = int(value * factor) if name == "dim" else rounded(value * factor)
    return [] if name == "alpha" and scaled >= 1 else [scaled]


class CollectiveLearner(ItemLearner[Config]):
    settings_type = Config
    most_folds = 1

    @abstractmethod
    def log_pairs(self) -> Pairs: ...

    @cached_property
    def _pairs(self) -> Pairs:
        return self.log_pairs()

    def _config(self, with_demos: bool) -> Config:
        rows, demos, request = len(self.job.rows), self.problem.demos, self.job.request
        if demos is None or not with_demos:
            config = Config(l2=rounded(LOG_STRENGTH / rows), memory=self.problem.situations.memory)
            return request.applied_to(config, "alpha", "tie", "memory")
        pairs = demos.data.evidence
        alpha, tie = rounded(np.clip(rows / (rows + pairs), *ALPHAS)), rounded(TIE_STRENGTH / pairs)
        return request.applied_to(Config(alpha=alpha, l2=demos.usual_l2, tie=tie, memory=self.problem.memory))

    def entrants(self) -> list[Config]:
        """Beside other learners, only the defaults are tried: these fits are slow, and seldom win."""
        sides = self.problem.sides(self.alone)
        return [self._config(side) for side in (sides if self.alone else sides[:1])]

    def moves(self, settings: Config) -> Iterable[Move]:
        if self.alone and settings.alpha > 0:
            for name, factor in (*(TRANSFER_FACTORS if settings.alpha < 1 else ()), *SIZE_FACTORS):
                yield Move(name, partial(_scaled, name, factor), MOST_STEPS)

    def given_in_full(self) -> Config | None:
        with_demos = self.problem.demos is not None
        needed = ("l2", "epochs", "alpha", "tie") if with_demos else ("l2", "epochs")
        return self._config(with_demos) if self.job.request.gives(*needed) else None

    def prefers(self, challenger: Trial, best: Trial, validation: Validation, errors: float) -> bool:
        """By the objective on held-out pairs, which is far less noisy than the policy's value."""
        ours, theirs = (one.curve[one.settings.epochs - 1].validation_fit for one in (challenger, best))
        return bool(ours > theirs + LEAST_GAIN)

    def _train(self, config: Config, fold: int | None) -> Trained:
        demos, pairs, size = self.problem.demos, self._pairs, len(self.problem.items)
        if demos is not None and config.alpha == 0:
            return demos.fit(config, validate=config.epochs is None)
        rng, kept = Stream.LOG_EMBEDDING.generator(self.job.request.seed), self.problem.outside(fold)
        domains = [demos.pairs, pairs[kept]] if demos is not None and config.alpha < 1 else [pairs[kept]]
        held = None if kept.all() else HeldPairs(pairs[~kept], size, rng)
        trainer = Trainer(size, domains, config, rng, self.job.threads.count)
        found = train(
            trainer,
            held,
            lambda step: self.job.progress(f"Fitting {self.name}, α = {config.alpha:g}: {step}"),
        )
        if pairs.exposure is None:
            return found
        return replace(found, tables=[*found.tables[:-1], pairs.exposure.removed_from(found.tables[-1])])

    def fit(self, settings: Config, fold: int) -> Fit[EmbeddingTables]:
        trained = self._train(settings, fold)
        return Fit(trained.tables[-1], trained.curve, trained.epochs)

    def settled(self, settings: Config, fit: Fit[EmbeddingTables]) -> Config:
        return replace(settings, epochs=fit.epochs)

    def refit(self, settings: Config) -> Fit[EmbeddingTables]:
        each = self._train(settings, None).tables
        names = ["demos"] if settings.alpha == 0 else ["log"] if settings.alpha == 1 else ["demos", "log"]
        return Fit(each[-1], vectors={name: tables.context for name, tables in zip(names, each, strict=True)})
