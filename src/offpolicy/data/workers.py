"""Where work runs. Everything heavy is `batch -> sums`, so threads and a cluster share one code path."""

import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any, Generic, Protocol, TypeVar

from offpolicy.errors import require

A = TypeVar("A")
B = TypeVar("B")
Kept_co = TypeVar("Kept_co", covariant=True)

Progress = Callable[[str], None]
"""Called with a short phrase whenever long work moves on."""


def silent(_: str) -> None:
    """The progress callback of those who want none."""


def add_up(parts: Iterable[A]) -> A:
    """In order, so that the total does not depend on which worker finished first."""
    return reduce(add, parts)


class Shards(Protocol[Kept_co]):
    """Prepared batches that stay where they were made."""

    def total(self, function: Callable[[Kept_co], B]) -> B: ...


class Workers(Protocol):
    @property
    def remote(self) -> bool: ...

    def map(self, function: Callable[[A], B], items: Sequence[A]) -> Iterable[B]:
        """The results, in the items' order."""

    def keep(self, prepare: Callable[[A], list[B]], items: Sequence[A]) -> Shards[B]: ...


class Threads:
    """NumPy, Arrow, LightGBM and the kernel all release the interpreter lock."""

    remote = False

    def __init__(self, count: int | None = None) -> None:
        require(count is None or count >= 1, "--threads must be at least 1.")
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        self.count: int = count or cores or 1

    def map(self, function: Callable[[A], B], items: Sequence[A]) -> Iterable[B]:
        if self.count == 1 or len(items) < 2:
            yield from map(function, items)
            return
        with ThreadPoolExecutor(self.count) as executor:
            yield from executor.map(function, items)

    def keep(self, prepare: Callable[[A], list[B]], items: Sequence[A]) -> "LocalShards[B]":
        return LocalShards([shard for shards in self.map(prepare, items) for shard in shards], self)


@dataclass(frozen=True)
class LocalShards(Generic[A]):
    items: Sequence[A]
    threads: Threads

    def total(self, function: Callable[[A], Any]) -> Any:
        # Fixed runs give the same rounding, and so the same policy, on any number of threads.
        runs = [self.items[start : start + 8] for start in range(0, len(self.items), 8)]
        return add_up(self.threads.map(lambda run: add_up(map(function, run)), runs))
