"""Workers that run functions on batches: threads here, and a cluster through the same interface.

All heavy work maps a batch to sums, so the two share one code path.
"""

import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import reduce
from itertools import chain
from operator import add
from typing import Any, Generic, Protocol, TypeVar

from offpolicy.errors import require

A = TypeVar("A")
B = TypeVar("B")
Kept_co = TypeVar("Kept_co", covariant=True)

Progress = Callable[[str], None]
"""A callback that gets a short phrase whenever long work moves on."""

SHARDS_PER_RUN = 8
"""The number of shards that one thread sums at a time."""


def silent(_: str) -> None:
    """Ignore a progress message. This is the callback for callers that want none."""


def add_up(parts: Iterable[A]) -> A:
    """Sum the parts with `+` in their order, so that rounding does not depend on which finished first."""
    return reduce(add, parts)


class Shards(Protocol[Kept_co]):
    """Prepared batches that stay on the workers that made them, for many passes."""

    def total(self, function: Callable[[Kept_co], B]) -> B:
        """Apply a function to every shard, and return the sum of the results."""


class Workers(Protocol):
    """The threads or processes that work on batches."""

    @property
    def remote(self) -> bool:
        """Whether the workers are other processes, so that functions and their data must be pickled."""

    def map(self, function: Callable[[A], B], items: Sequence[A]) -> Iterable[B]:
        """Apply a function to each item, and give the results in the items' order."""

    def keep(self, prepare: Callable[[A], list[B]], items: Sequence[A]) -> Shards[B]:
        """Turn each item into a list of shards with `prepare`, and keep those on the workers."""


class Threads:
    """Workers that are threads of this process: `count` of them, or by default one for each usable core.

    Threads are enough, since NumPy, Arrow, LightGBM and the embedding kernel release the interpreter lock.
    """

    remote = False

    def __init__(self, count: int | None = None) -> None:
        require(count is None or count >= 1, "--threads must be at least 1.")
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        self.count: int = count or cores or 1

    def map(self, function: Callable[[A], B], items: Sequence[A]) -> Iterable[B]:
        """Apply a function to each item, and yield the results in the items' order."""
        if self.count == 1 or len(items) < 2:
            yield from map(function, items)
            return
        with ThreadPoolExecutor(self.count) as executor:
            yield from executor.map(function, items)

    def keep(self, prepare: Callable[[A], list[B]], items: Sequence[A]) -> "LocalShards[B]":
        """Turn each item into a list of shards with `prepare`, and keep those in memory."""
        return LocalShards(list(chain.from_iterable(self.map(prepare, items))), self)


@dataclass(frozen=True)
class LocalShards(Generic[A]):
    """Shards in this process's memory, with the threads that work on them."""

    items: Sequence[A]
    threads: Threads

    def total(self, function: Callable[[A], Any]) -> Any:
        """Apply a function to every shard, and return the sum of the results."""
        # Fixed runs give the same rounding, and so the same policy, on any number of threads.
        starts = range(0, len(self.items), SHARDS_PER_RUN)
        runs = [self.items[start : start + SHARDS_PER_RUN] for start in starts]
        return add_up(self.threads.map(lambda run: add_up(map(function, run)), runs))
