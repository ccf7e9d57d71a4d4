"""An embedding of the demos alone: the paper's playlist model."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from offpolicy.data.arrays import Bools
from offpolicy.data.hashing import uniform
from offpolicy.data.ids import Vocabulary
from offpolicy.data.seeds import Stream
from offpolicy.data.workers import Progress, Threads
from offpolicy.learning.embeddings.pairs import HELD_PAIRS, HeldPairs, Pairs
from offpolicy.learning.embeddings.trainer import Config, Trained, Trainer, train
from offpolicy.learning.learner import rounded
from offpolicy.logs.loading.demos import DemoData

STRENGTH = 2
"""λ₁ on the summed loss. On a mean it must fall as the pairs grow, or it erases the rarer items."""
HELD_SHARE, LEAST_SEQUENCES = 0.1, 50
SPARE = 5
"""Times as many pairs are set aside as are judged, so that those come from many sequences."""


@dataclass(frozen=True)
class DemoEmbedder:
    data: DemoData
    items: Vocabulary
    """Those being learned, which include the demos'."""
    seed: int
    threads: Threads
    progress: Progress

    @cached_property
    def pairs(self) -> Pairs:
        history = self.data.histories(self.items)
        return Pairs(history.plays, self.items.translate(self.data.items, self.data.action), history=history)

    @property
    def usual_l2(self) -> float:
        return rounded(STRENGTH / self.data.evidence)

    @cached_property
    def held(self) -> Bools:
        """Whole sequences; single pairs where sequences are few."""
        sequence = self.data.sequence
        units = sequence if sequence[-1] - sequence[0] >= LEAST_SEQUENCES else np.arange(len(sequence))
        line = uniform(units, Stream.HELD_DEMOS.salt(self.seed))
        return np.asarray(line < min(HELD_SHARE, SPARE * HELD_PAIRS / len(line)))

    @cached_property
    def held_pairs(self) -> HeldPairs | None:
        """None where there are too few to set some aside."""
        if self.held.all() or not self.held.any():
            return None
        return HeldPairs(self.pairs[self.held], len(self.items), Stream.HELD_DEMOS.generator(self.seed))

    def fit(self, config: Config, validate: bool) -> Trained:
        held = self.held_pairs if validate else None
        pairs, rng = (
            self.pairs if held is None else self.pairs[~self.held],
            Stream.DEMO_EMBEDDING.generator(self.seed),
        )
        trainer = Trainer(len(self.items), [pairs], config, rng, self.threads.count)
        return train(trainer, held, lambda step: self.progress(f"Embedding the demos: {step}"))
