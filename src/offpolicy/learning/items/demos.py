"""Fit an embedding to the demos alone: the playlist model of Zhang, Paquet and Hofmann."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from offpolicy.data.arrays import Bools
from offpolicy.data.hashing import uniform
from offpolicy.data.ids import Vocabulary
from offpolicy.data.seeds import Stream
from offpolicy.data.workers import Progress, Threads
from offpolicy.learning.embeddings.pairs import HELD_PAIRS, HeldPairs, Pairs
from offpolicy.learning.embeddings.trainer import EmbeddingConfig, Trained, Trainer, train
from offpolicy.learning.settings import rounded
from offpolicy.logs.loading.demos import DemoData

L2_STRENGTH = 2
"""λ₁ on the summed loss. On a mean loss it must fall as the pairs grow, or it erases the rarer items."""
HELD_SHARE = 0.1
"""The largest share of the pairs that is held out."""
LEAST_SEQUENCES = 50
"""With fewer sequences than this, single pairs are held out instead of whole sequences."""
OVERSAMPLING = 5
"""This many times as many pairs are held out as are scored, so that those come from many sequences."""
MOST_REPEAT_SHARE = 0.01
"""Demos hardly ever repeat an item if no more than this share of their events do."""


def pairs_in(demos: DemoData, items: Vocabulary) -> Pairs:
    """Return every pair of an item and the next, with its history, in the codes of `items`."""
    history = demos.histories(items)
    return Pairs(history.plays, items.translate(demos.items, demos.action), history=history)


def hardly_repeat(demos: DemoData) -> bool:
    """Say whether people hardly ever come back to an item. Single pairs of items cannot show that."""
    interactions = demos.interactions
    can_tell = interactions.are_baskets or bool(demos.depth.any())
    return can_tell and interactions.repeat_share() <= MOST_REPEAT_SHARE


@dataclass(frozen=True)
class DemoEmbedder:
    """The demos as pairs to train on, with some held out for early stopping and validation.

    Attributes:
        data: The demos.
        items: All the items that get a vector, which include those of the demos.
        seed: The seed of the held-out pairs and of training.
        threads: The threads that one fit may use.
        progress: Called with a short phrase as the work moves on.
    """

    data: DemoData
    items: Vocabulary
    seed: int
    threads: Threads
    progress: Progress

    @property
    def pairs(self) -> Pairs:
        """The pairs, which are made anew each time so that their memory is freed."""
        return pairs_in(self.data, self.items)

    @property
    def usual_l2(self) -> float:
        """The default L2 penalty, beside a mean loss."""
        return rounded(L2_STRENGTH / self.data.evidence)

    @cached_property
    def is_held_out(self) -> Bools:
        """Whether each pair is held out. Whole sequences are, unless sequences are few."""
        sequence = self.data.sequence
        units = sequence if sequence[-1] - sequence[0] >= LEAST_SEQUENCES else np.arange(len(sequence))
        draws = uniform(units, Stream.HELD_DEMOS.salt(self.seed))
        return np.asarray(draws < min(HELD_SHARE, OVERSAMPLING * HELD_PAIRS / len(draws)))

    @cached_property
    def held_pairs(self) -> HeldPairs | None:
        """The held-out pairs, or None where there are too few pairs to set some aside."""
        if self.is_held_out.all() or not self.is_held_out.any():
            return None
        rng = Stream.HELD_DEMOS.generator(self.seed)
        return HeldPairs(self.pairs[self.is_held_out], len(self.items), rng)

    def fit(self, config: EmbeddingConfig, validate: bool) -> Trained:
        """Train an embedding. With `validate`, the held-out pairs are left out and are scored every epoch."""
        held = self.held_pairs if validate else None
        pairs = self.pairs if held is None else self.pairs[~self.is_held_out]
        rng = Stream.DEMO_EMBEDDING.generator(self.seed)
        trainer = Trainer(len(self.items), [pairs], config, rng, self.threads.count)
        return train(trainer, held, lambda step: self.progress(f"Embedding the demos: {step}"))
