"""Independent random streams from one seed, so that the draws for one purpose never disturb another's."""

from enum import IntEnum, auto

import numpy as np


class Stream(IntEnum):
    """A purpose that has random numbers of its own.

    Add new purposes last, so that a seed keeps its meaning for the others.
    """

    SAMPLE = 0
    """The sample of a log's rows that is held in memory."""
    VALIDATION_FOLDS = auto()
    """The folds of the training rows, where those that the log was read with no longer fit."""
    PROPENSITY_FOLDS = auto()
    """The folds in which estimated propensities are cross-fitted."""
    REWARD_MODEL_FOLDS = auto()
    """The folds in which the reward model of an evaluation is cross-fitted."""
    EXPECTATIONS = auto()
    """The actions that are sampled to estimate a policy's marginals."""
    REWARD_MODELS = auto()
    """The fitting of reward models."""
    BEHAVIOUR = auto()
    """The summaries of a policy's behaviour: its mix of actions, and permutation importance."""
    HELD_DEMOS = auto()
    """The demonstrations that are held out, and the noise against which they are scored."""
    DEMO_EMBEDDING = auto()
    """The training of embeddings on demonstrations."""
    LOG_EMBEDDING = auto()
    """The training of embeddings on logged rows."""
    ELIGIBLE_VECTORS = auto()
    """The item vectors that are learned from the sets of eligible actions."""
    REWARD_VECTORS = auto()
    """The item vectors that are learned from rewards."""
    LEADERBOARD = auto()
    """The simulation of a leaderboard's simultaneous intervals."""
    RECENCY_FOLDS = auto()
    """The folds that choose how much recent rows count."""
    RANKED_EVENTS = auto()
    """The events of demos on which a ranking is blended and measured."""

    def _sequence(self, seed: int) -> np.random.SeedSequence:
        """Return the child of the user's seed that belongs to this purpose."""
        return np.random.SeedSequence(seed).spawn(len(Stream))[self]

    def generator(self, seed: int) -> np.random.Generator:
        """Return a new generator for this purpose. The same seed gives the same draws."""
        return np.random.default_rng(self._sequence(seed))

    def salt(self, seed: int) -> int:
        """Return a seed for `hashing.uniform`, which gives a row the same number in any batch or process."""
        return int(self._sequence(seed).generate_state(1)[0])
