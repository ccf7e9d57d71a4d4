"""One seed gives an independent random stream for each purpose, so that no use of chance disturbs another."""

from enum import IntEnum, auto

import numpy as np


class Stream(IntEnum):
    """New purposes go last, so that a seed keeps its meaning for the others."""

    SAMPLE = 0
    VALIDATION_FOLDS = auto()
    PROPENSITY_FOLDS = auto()
    CONTROL_FOLDS = auto()
    EXPECTATIONS = auto()
    REWARD_MODELS = auto()
    BEHAVIOUR = auto()
    HELD_DEMOS = auto()
    DEMO_EMBEDDING = auto()
    LOG_EMBEDDING = auto()
    OFFER_VECTORS = auto()
    REWARD_VECTORS = auto()
    LEADERBOARD = auto()
    RECENCY_FOLDS = auto()

    def _sequence(self, seed: int) -> np.random.SeedSequence:
        return np.random.SeedSequence(seed).spawn(len(Stream))[self]

    def generator(self, seed: int) -> np.random.Generator:
        return np.random.default_rng(self._sequence(seed))

    def salt(self, seed: int) -> int:
        """For `hashing.uniform`, which gives a row the same number in every batch and process."""
        return int(self._sequence(seed).generate_state(1)[0])
