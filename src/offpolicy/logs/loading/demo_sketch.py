"""A small sketch by which a policy knows the interactions that it learned from."""

from dataclasses import dataclass

import numpy as np

from offpolicy.data.arrays import Bools, Hashes, distinct
from offpolicy.data.hashing import hash_ids, hash_texts, mix
from offpolicy.logs.batches.interactions import Interactions

KEPT_EVENTS = 4_096
"""The number of events whose hashes a sketch keeps."""
LEAST_PLACE = 3
"""Without times, an event is known by all that came before it. With fewer items, that is too common."""
SAME_SHARE = 0.5
"""The share of some events that must be in the sketch for them to count as learned from."""


def _event_hashes(interactions: Interactions) -> tuple[Hashes, Bools]:
    """Return a hash of each event, and whether another event is unlikely to have the same."""
    items = hash_ids(interactions.item)
    if interactions.time is not None:
        names = hash_texts(interactions.names)[interactions.owner]
        moments = mix(interactions.time.astype(float).view(np.uint64))
        return mix(mix(items ^ moments) + names), np.ones(len(items), bool)
    totals = np.cumsum(mix(items + interactions.place.astype(np.uint64)))
    before_sequence = np.append(np.uint64(0), totals)[interactions.offsets[interactions.owner]]
    return mix(totals - before_sequence), interactions.place >= LEAST_PLACE


@dataclass(frozen=True)
class DemoSketch:
    """What a policy remembers of its demos. The names of the fields are keys in a policy file.

    Attributes:
        hashes: The smallest hashes of the events, sorted. They are a random sample of the events.
        until: The time of the last event, if they had times.
    """

    hashes: Hashes
    until: float | None

    @staticmethod
    def of(interactions: Interactions) -> "DemoSketch":
        """Sketch some interactions."""
        hashes, is_telling = _event_hashes(interactions)
        until = None if interactions.time is None else float(interactions.time.max())
        return DemoSketch(distinct(hashes[is_telling])[:KEPT_EVENTS].copy(), until)

    def __add__(self, other: "DemoSketch") -> "DemoSketch":
        times = [until for until in (self.until, other.until) if until is not None]
        return DemoSketch(np.union1d(self.hashes, other.hashes)[:KEPT_EVENTS], max(times, default=None))

    def recognises(self, interactions: Interactions, among: Bools) -> bool | None:
        """Say whether most of these events were learned from, or return None if the sample cannot tell."""
        hashes, is_telling = _event_hashes(interactions)
        is_sampled = among & is_telling
        if len(self.hashes) == KEPT_EVENTS:
            is_sampled &= hashes <= self.hashes[-1]
        if not is_sampled.any():
            return None
        return bool(np.isin(hashes[is_sampled], self.hashes).mean() > SAME_SHARE)

    def later_events(self, interactions: Interactions) -> Bools:
        """Mark the events that come after those learned from. Without times, that is all of them.

        Older events count too if they are plainly others, such as those of another shop.
        """
        every_event = np.ones(len(interactions), bool)
        if interactions.time is None or self.until is None:
            return every_event
        is_later = np.asarray(interactions.time > self.until)
        are_older_learned = self.recognises(interactions, ~is_later)
        if are_older_learned is None:
            are_older_learned = bool(is_later.any())
        return is_later if are_older_learned else every_event
