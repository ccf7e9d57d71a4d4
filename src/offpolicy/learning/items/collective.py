"""Collective NCE (Zhang, Paquet and Hofmann): train on the log and the demos under one objective."""

from abc import abstractmethod
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from offpolicy.data.seeds import Stream
from offpolicy.learning.embeddings.pairs import HeldPairs, Pairs
from offpolicy.learning.embeddings.trainer import LEAST_GAIN, EmbeddingConfig, Trained, Trainer, train
from offpolicy.learning.items.data import ItemData
from offpolicy.learning.items.learner import ItemLearner, ItemSettings
from offpolicy.learning.learner import Configuration, Fit, SearchStep
from offpolicy.learning.settings import rounded
from offpolicy.learning.validation import Validation, ValidationTrial
from offpolicy.models.scoring.embedding import EmbeddingTables

LOG_L2_STRENGTH = 4
"""λ₁ on the summed loss, without demos. It was the best on the simulated radio."""
TIE_STRENGTH = 60
"""λ₂ on the summed loss. It too was the best on the simulated radio."""
ALPHA_RANGE = (0.005, 0.5)
"""By default α is the log's share of all the pairs, within these bounds."""
TRANSFER_FACTORS = (("tie", 8), ("tie", 1 / 8), ("alpha", 3), ("alpha", 1 / 3))
"""The search steps that apply only with demos: a setting, and the factor by which it is multiplied."""
SIZE_FACTORS = (("l2", 4), ("l2", 1 / 4), ("dim", 1 / 2))
"""The search steps that follow, with or without demos."""
MOST_ITEMS = 200_000
"""The largest catalogue in which `auto` tries them. They seldom win, and two domains double the memory."""
MOST_REPEATS = 3
"""The most times that a setting is multiplied by one factor."""


@dataclass(frozen=True)
class CollectiveSettings(EmbeddingConfig, ItemSettings):
    """The trainer's configuration, as a learner's settings."""

    def shown(self) -> dict[str, Any]:
        """Return the settings by name, in the trainer's order."""
        return {setting.name: getattr(self, setting.name) for setting in fields(EmbeddingConfig)}


class CollectiveLearner(ItemLearner[CollectiveSettings]):
    """The learner for either of the paper's objectives, which differ only in the pairs that the log gives."""

    @classmethod
    def suits(cls, data: ItemData) -> bool:
        """Say whether the paper's objectives can take part: no slates, warm start or huge catalogue."""
        return not data.job.log.space.is_slate and data.prior is None and len(data.items) <= MOST_ITEMS

    @abstractmethod
    def log_pairs(self) -> Pairs:
        """Return one pair for each training row, labelled or weighted as the objective needs."""

    @cached_property
    def _log_pairs(self) -> Pairs:
        return self.log_pairs()

    def candidates(self) -> list[Configuration[CollectiveSettings]]:
        """Return the defaults with and without demos, to be tuned on one fold.

        Beside other learners only the first is tried, and is not tuned: these fits are slow, and seldom win.
        """
        given = self.job.request.given
        needed: list[float | None] = [given.l2, given.epochs]
        if self.data.demos is not None:
            needed += [given.alpha, given.tie]
        demo_choices = self.data.demo_choices if self.problem.has_one_learner else self.data.demo_choices[:1]
        return [
            Configuration(
                settings,
                self._search_steps(settings),
                is_final=None not in needed,
                max_folds=1,
                prefers=self.prefers,
            )
            for settings in map(self._initial_settings, demo_choices)
        ]

    def _initial_settings(self, uses_demos: bool) -> CollectiveSettings:
        """Return the defaults for the size of the data, with the user's settings in place."""
        request = self.job.request
        demos = self.data.demos
        row_count = len(self.job.rows)
        if demos is None or not uses_demos:
            log_alone = CollectiveSettings(
                l2=rounded(LOG_L2_STRENGTH / row_count), memory=self.data.contexts.memory
            )
            return request.applied_to(log_alone, keep=("alpha", "tie", "memory"))
        pair_count = demos.data.evidence
        defaults = CollectiveSettings(
            alpha=rounded(np.clip(row_count / (row_count + pair_count), *ALPHA_RANGE)),
            l2=demos.usual_l2,
            tie=rounded(TIE_STRENGTH / pair_count),
            memory=self.data.memory,
        )
        return request.applied_to(defaults)

    def _search_steps(self, settings: CollectiveSettings) -> list[SearchStep]:
        if not self.problem.has_one_learner or not settings.uses_log:
            return []
        factors = [*TRANSFER_FACTORS, *SIZE_FACTORS] if settings.uses_demos else SIZE_FACTORS
        return [SearchStep(name, partial(_scaled, name, factor), MOST_REPEATS) for name, factor in factors]

    def prefers(
        self, challenger: ValidationTrial, best: ValidationTrial, validation: Validation, errors: float
    ) -> bool:
        """Compare two trials by the objective on held-out pairs, which is far less noisy than value."""
        return _held_out_objective(challenger) > _held_out_objective(best) + LEAST_GAIN

    def fit(
        self, fold: int | None, settings: CollectiveSettings, start: Fit[EmbeddingTables] | None
    ) -> Fit[EmbeddingTables]:
        """Train the embedding. On a fold, early stopping settles the epochs for the final fit."""
        trained = self._train(settings, fold)
        model = trained.tables[-1]
        if fold is not None:
            return Fit(model, settings=replace(settings, epochs=trained.epochs), curve=trained.curve)
        is_used = {"demos": settings.uses_demos, "log": settings.uses_log}
        domains = [domain for domain in is_used if is_used[domain]]
        vectors = {domain: tables.context for domain, tables in zip(domains, trained.tables, strict=True)}
        return Fit(model, vectors=vectors)

    def _train(self, settings: CollectiveSettings, fold: int | None) -> Trained:
        """Train on the demos and on the log's rows outside this fold, scoring the fold after each epoch."""
        demos = self.data.demos
        if demos is not None and not settings.uses_log:
            return demos.fit(settings, validate=settings.epochs is None)
        pairs = self._log_pairs
        item_count = len(self.data.items)
        is_training = self.data.is_outside(fold)
        domains = [pairs[is_training]]
        if demos is not None and settings.uses_demos:
            domains.insert(0, demos.pairs)
        rng = Stream.LOG_EMBEDDING.generator(self.job.request.seed)
        held = None if is_training.all() else HeldPairs(pairs[~is_training], item_count, rng)
        trainer = Trainer(item_count, domains, settings, rng, self.job.threads.count)
        label = f"Fitting {self.name}, α = {settings.alpha:g}"
        trained = train(trainer, held, lambda step: self.job.progress(f"{label}: {step}"))
        if pairs.exposure is None:
            return trained
        log_tables = pairs.exposure.removed_from(trained.tables[-1])
        return replace(trained, tables=[*trained.tables[:-1], log_tables])


def _scaled(setting: str, factor: float, value: float) -> list[Any]:
    """Return the one value that a search step tries, or none if α would leave no weight for the demos."""
    scaled = int(value * factor) if setting == "dim" else rounded(value * factor)
    return [] if setting == "alpha" and scaled >= 1 else [scaled]


def _held_out_objective(trial: ValidationTrial) -> float:
    """Return a trial's fit to the held-out pairs, at the epoch that it keeps."""
    epochs: int = trial.settings.epochs
    return float(trial.curve[epochs - 1].validation_fit)
