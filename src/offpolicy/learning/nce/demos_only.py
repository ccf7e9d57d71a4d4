"""An embedding of the demos alone: the paper's playlist model."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from offpolicy.data.arrays import Bools
from offpolicy.data.contexts import Schema
from offpolicy.data.demos import DemoData
from offpolicy.data.hashing import uniform
from offpolicy.data.pool import Progress, Threads
from offpolicy.learning.nce.trainer import HELD_PAIRS, Config, Pairs, Trained, Trainer, held_out_fit, train
from offpolicy.learning.results import Candidate, Outcome, RowCounts
from offpolicy.learning.selection import rounded
from offpolicy.learning.settings import Settings
from offpolicy.policies.embedding import Embedding

SHAPING = ("dim", "negatives", "nce_loss", "tables", "epochs")
TUNING_PAIRS = 5_000_000
"""With more pairs than this, only the default settings are tried."""


def usual_l2(pairs: int) -> float:
    """The penalty is on a mean, so it must fall as the pairs grow or it erases the rarer items."""
    return rounded(2 / pairs)


def shown(config: Config, *hidden: str) -> dict[str, Any]:
    return {name: value for name, value in asdict(config).items() if name not in hidden}


@dataclass
class DemoFit:
    demos: DemoData
    pairs: Pairs
    """The demos in the codes of the vocabulary being learned."""
    size: int
    seed: int
    threads: Threads
    progress: Progress

    @cached_property
    def held(self) -> Bools:
        """Whole sequences, a tenth of the pairs at most; single pairs where sequences are few."""
        sequence = self.demos.sequence
        units = sequence if sequence[-1] - sequence[0] >= 50 else np.arange(len(sequence))
        line = uniform(units, self.seed)
        return np.asarray(line < min(0.1, 5 * HELD_PAIRS / len(line)))

    def fit(self, config: Config, validate: bool) -> Trained:
        rng = np.random.default_rng([self.seed, 11])
        validate = validate and 0 < self.held.sum() < len(self.held)
        pairs, score = self.pairs, held_out_fit(self.pairs[self.held], self.size, rng) if validate else None
        trainer = Trainer(
            self.size, [pairs[~self.held] if validate else pairs], config, rng, self.threads.count
        )
        return train(trainer, score, lambda step: self.progress(f"Embedding the demos: {step}"))


def learn_demos(
    demos: DemoData, settings: Settings, threads: Threads, progress: Progress
) -> tuple[Outcome, RowCounts]:
    fitter = DemoFit(
        demos, Pairs(demos.context, demos.action), len(demos.items), settings.seed, threads, progress
    )
    config = Config(l2=usual_l2(len(demos)), alpha=0.0).changed(settings.given(*SHAPING, "l2"))
    tried: dict[Config, Trained] = {}
    if len(settings.given("l2", "epochs")) < 2 and 0 < fitter.held.sum() < len(demos):
        tried[config] = fitter.fit(config, validate=True)
        steps = [
            ("l2", rounded(config.l2 * 3)),
            ("l2", rounded(config.l2 / 3)),
            ("dim", 64),
            ("negatives", 100),
        ]
        for name, value in steps if len(demos) <= TUNING_PAIRS else ():
            if not settings.given(name) and not (name == "l2" and config is not next(iter(tried))):
                other = config.changed({name: value})
                tried[other] = fitter.fit(other, validate=True)
                config = other if tried[other].fit > tried[config].fit + 0.003 else config
    candidates = [
        Candidate(
            "nce-likelihood",
            shown(replace(one, epochs=found.epochs), "alpha", "tie"),
            found.fit,
            None,
            one is config,
        )
        for one, found in tried.items()
    ]
    curve = tried[config].curve if tried else []
    config = replace(config, epochs=tried[config].epochs) if tried else config
    (tables,) = fitter.fit(config, validate=False).tables
    rule = Embedding(
        Schema({}, item="item"),
        demos.items,
        tables,
        settings.temperature or 1.0,
        None,
        {"demos": tables.context},
    )
    chosen, held = shown(config, "alpha", "tie"), int(fitter.held.sum()) if tried else 0
    candidates = candidates or [Candidate("nce-likelihood", chosen, None, None, True)]
    outcome = Outcome(rule, "nce-likelihood", chosen, candidates, folds=int(bool(tried)), curve=curve)
    return outcome, RowCounts(len(demos) - held, held, 0)
