"""Hold out the latest events of some demos, so that a recommender is tuned and measured on its future."""

from dataclasses import dataclass

import numpy as np

from offpolicy.data.arrays import Bools
from offpolicy.data.hashing import uniform
from offpolicy.data.seeds import Stream
from offpolicy.logs.batches.interactions import Interactions

HELD_SHARE = 0.1
"""The share of the events that is held out."""
MOST_HELD = 100_000
"""The most events that are held out, so that a long history is not judged by its distant future."""
SHARE_SLACK = 4
"""Many events may have the same time. A cut by time may hold out this many times too few or too many."""
STRANGER_SHARE = 0.3
"""Whole sequences are held out too, for tuning alone: this share of as many events as the latest ones. The
model may know the others' owners by heart, and must suit newcomers as well."""
LEAST_HELD = 20
"""The fewest held-out events, with another before them, that are worth tuning and measuring on."""
LEAST_SEQUENCES = 50
"""With fewer sequences than this, single events are dealt into the halves, and none is held out whole."""


@dataclass(frozen=True)
class Holdout:
    """The division of some new events into earlier and latest ones. Each field has a mark for every event.

    Attributes:
        is_earlier: The events that the first model learns from.
        is_tuning: Half of the latest events and a few whole sequences, which choose its settings and blend.
        is_test: The other latest events, on which its ranking is measured.
    """

    is_earlier: Bools
    is_tuning: Bools
    is_test: Bools

    @staticmethod
    def of(interactions: Interactions, is_new: Bools, seed: int) -> "Holdout | None":
        """Hold out the latest of the events that are marked as new, or return None if they are too few."""
        share = min(HELD_SHARE, MOST_HELD / int(np.count_nonzero(is_new)))
        salt = Stream.HELD_DEMOS.salt(seed)
        has_context = is_new & (interactions.place > 0)
        is_held = _latest_by_time(interactions, has_context, share)
        if is_held is None:
            is_held = _ends_of_sequences(interactions, share, salt)
        is_held &= is_new
        if np.count_nonzero(is_held & has_context) < LEAST_HELD or not (has_context & ~is_held).any():
            return None
        owner = interactions.owner
        units = owner if len(np.unique(owner[is_held])) >= LEAST_SEQUENCES else np.arange(len(owner))
        is_tuning = uniform(np.where(interactions.is_basket[owner], owner, units), salt + 1) < 0.5
        if np.count_nonzero(interactions.sizes) >= LEAST_SEQUENCES:
            is_stranger = uniform(owner, salt + 2) < STRANGER_SHARE * share
            is_stranger &= is_new & ~interactions.is_basket[owner]
            if (has_context & ~is_held & ~is_stranger).any():
                is_held |= is_stranger
                is_tuning |= is_stranger
        return Holdout(is_new & ~is_held, is_held & is_tuning, is_held & ~is_tuning)

    @property
    def is_held(self) -> Bools:
        """The events of both halves."""
        return np.asarray(self.is_tuning | self.is_test)


def _latest_by_time(interactions: Interactions, is_counted: Bools, share: float) -> Bools | None:
    """Mark the events after one moment, or return None if none leaves about this share of the counted."""
    time = interactions.time
    if time is None or not is_counted.any():
        return None
    moment = np.quantile(time[is_counted], 1 - share, method="higher")
    for is_later in (time > moment, time >= moment):
        if share / SHARE_SLACK <= is_later[is_counted].mean() <= share * SHARE_SLACK:
            return np.asarray(is_later)
    return None


def _ends_of_sequences(interactions: Interactions, share: float, salt: int) -> Bools:
    """Mark about this share at the end of every sequence, and of the baskets as wholes."""
    sizes = interactions.sizes
    draws = uniform(np.arange(len(sizes)), salt)
    held_counts = np.where(
        interactions.is_basket, sizes * (draws < share), np.floor((sizes - 1) * share + draws)
    )
    return np.asarray(interactions.place >= (sizes - held_counts)[interactions.owner])
