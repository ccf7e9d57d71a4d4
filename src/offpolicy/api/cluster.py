"""The same maps and sums as on threads, on Dask distributed."""

import logging
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any, TypeVar

from threadpoolctl import threadpool_limits

from offpolicy.data.scratch import Folder
from offpolicy.data.workers import Threads, Workers, add_up
from offpolicy.errors import InputError, require

A = TypeVar("A")
B = TypeVar("B")


def workers_for(cluster: str | None, threads: int | None) -> Workers:
    return Threads(threads) if cluster is None else Cluster(cluster, Threads(threads).count)


def _total(function: Callable[[A], B], shards: list[A]) -> list[B]:
    return [add_up(map(function, shards))] if shards else []


@dataclass(frozen=True)
class RemoteShards:
    """If a worker dies, Dask makes its shards again from the files."""

    client: Any
    kept: list[Any]

    def total(self, function: Callable[[Any], B]) -> B:
        parts = self.client.gather(self.client.map(partial(_total, function), self.kept, pure=False))
        return add_up(total for part in parts for total in part)  # type: ignore[no-any-return]


class Cluster:
    """Workers open the files themselves, so they must see them at the same paths."""

    remote = True

    def __init__(self, address: str, workers: int) -> None:
        try:
            import dask
            from distributed import Client
        except ImportError:
            raise InputError(
                '--cluster needs Dask. In the project\'s folder, run: pip install ".[dask]"'
            ) from None
        self.folder = Folder()
        local = {
            "n_workers": workers,
            "threads_per_worker": 1,
            "dashboard_address": None,
            "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            "silence_logs": logging.ERROR,
        }
        try:
            with dask.config.set(temporary_directory=str(self.folder.path)):
                where = local if address == "local" else {"address": address, "timeout": 10}
                self.client: Any = Client(**where, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"--cluster: no Dask scheduler answers at {address} ({error}).") from None
        weakref.finalize(self, self.client.close)
        try:
            self.client.wait_for_workers(1, timeout=30)
        except TimeoutError:
            raise InputError(
                f"--cluster: {address} has no workers. Start one with: dask worker {address}"
            ) from None
        # Asked with a function of the standard library, since ours could not even be unpacked there.
        probe = partial(find_spec, "offpolicy")
        places = {"the scheduler": self.client.run_on_scheduler(probe), **self.client.run(probe)}
        lacking = [name for name, found in places.items() if found is None]
        require(
            not lacking, f"--cluster: offpolicy is not installed on {', '.join(lacking)}. Install it there."
        )
        self.client.run(_one_blas_thread)

    def map(self, function: Callable[[A], B], items: Sequence[A]) -> Iterable[B]:
        futures = self._submit(function, items)[::-1]
        while futures:
            yield futures.pop().result()

    def keep(self, prepare: Callable[[A], list[B]], items: Sequence[A]) -> RemoteShards:
        return RemoteShards(self.client, self._submit(prepare, items))

    def _submit(self, function: Callable[[A], Any], items: Sequence[A]) -> list[Any]:
        # Bound, so that Dask does not take a tuple among the items for a task.
        return [self.client.submit(partial(function, item), pure=False) for item in items]


def _one_blas_thread() -> None:
    threadpool_limits(1)
