"""Workers on a Dask cluster, which run the same maps and sums as threads do."""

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

Input = TypeVar("Input")
Output = TypeVar("Output")

CONNECT_SECONDS = 10
"""How long to wait for a scheduler to answer."""
FIRST_WORKER_SECONDS = 30
"""How long to wait for the cluster to have a worker."""


def workers_for(cluster: str | None, threads: int | None) -> Workers:
    """Return the workers that the options `cluster` and `threads` ask for."""
    return Threads(threads) if cluster is None else Cluster(cluster, Threads(threads).count)


def moved_to(current: Workers, cluster: str | None, threads: int | None) -> Workers:
    """Return the workers for a call on a log: the `current` ones that read it, unless the call names others.

    `threads` alone does not take a log off its cluster, and the same cluster is not started twice.
    """
    if cluster is None:
        return current if threads is None or current.remote else Threads(threads)
    if isinstance(current, Cluster) and (current.address, current.size) == (cluster, Threads(threads).count):
        return current
    return workers_for(cluster, threads)


@dataclass(frozen=True)
class RemoteShards:
    """Prepared batches that stay in the workers' memory. If a worker dies, Dask makes its own again.

    Attributes:
        client: The Dask client.
        kept: A future for each piece of the log, which holds the list of that piece's shards.
    """

    client: Any
    kept: list[Any]

    def total(self, function: Callable[[Any], Output]) -> Output:
        """Apply a function to each shard where it lies, and add up the results."""
        futures = self.client.map(partial(_total_of_piece, function), self.kept, pure=False)
        totals: list[Output] = []
        for total_or_nothing in self.client.gather(futures):
            totals.extend(total_or_nothing)
        return add_up(totals)


def _total_of_piece(function: Callable[[Input], Output], shards: list[Input]) -> list[Output]:
    """Return the sum over a piece's shards as a list of one, or an empty list if it has no shards."""
    return [add_up(map(function, shards))] if shards else []


class Cluster:
    """A connection to a Dask cluster, which closes when it is no longer used.

    The workers open the files themselves, so they must see them at the same paths.

    Args:
        address: The scheduler's address, or "local" to start a cluster on this machine.
        size: The number of workers of a local cluster.
    """

    remote = True

    def __init__(self, address: str, size: int) -> None:
        self.address = address
        self.size = size
        self.folder = Folder()
        self.client = self._connect()
        weakref.finalize(self, self.client.close)
        try:
            self.client.wait_for_workers(1, timeout=FIRST_WORKER_SECONDS)
        except TimeoutError:
            raise InputError(
                f"--cluster: {address} has no workers. Start one with: dask worker {address}"
            ) from None
        self._require_package_everywhere()
        self.client.run(_use_one_blas_thread)

    def _connect(self) -> Any:
        """Return a Dask client, after starting the cluster if it is to be local."""
        try:
            import dask
            from distributed import Client
        except ImportError:
            raise InputError(
                '--cluster needs Dask. In the project\'s folder, run: pip install ".[dask]"'
            ) from None
        settings: dict[str, Any] = {"address": self.address, "timeout": CONNECT_SECONDS}
        if self.address == "local":
            settings = {
                "n_workers": self.size,
                "threads_per_worker": 1,
                "dashboard_address": None,
                "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
                "silence_logs": logging.ERROR,
            }
        try:
            with dask.config.set(temporary_directory=str(self.folder.path)):
                return Client(**settings, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"--cluster: no Dask scheduler answers at {self.address} ({error}).") from None

    def _require_package_everywhere(self) -> None:
        """Refuse a cluster whose scheduler or workers cannot import this package."""
        # The probe is from the standard library, since a function of ours could not be unpickled there.
        probe = partial(find_spec, "offpolicy")
        specs = {"the scheduler": self.client.run_on_scheduler(probe), **self.client.run(probe)}
        lacking = [place for place, spec in specs.items() if spec is None]
        require(
            not lacking, f"--cluster: offpolicy is not installed on {', '.join(lacking)}. Install it there."
        )

    def map(self, function: Callable[[Input], Output], items: Sequence[Input]) -> Iterable[Output]:
        """Yield the function's result for each item, in order. The cluster drops each once it is fetched."""
        futures = self._submit(function, items)[::-1]
        while futures:
            yield futures.pop().result()

    def keep(self, prepare: Callable[[Input], list[Output]], items: Sequence[Input]) -> RemoteShards:
        """Prepare the shards of each item on the workers, and leave them there."""
        return RemoteShards(self.client, self._submit(prepare, items))

    def _submit(self, function: Callable[[Input], Any], items: Sequence[Input]) -> list[Any]:
        """Start the function on each item, and return the futures."""
        # Each item is bound to the function, so that Dask does not take a tuple among them for a task.
        return [self.client.submit(partial(function, item), pure=False) for item in items]


def _use_one_blas_thread() -> None:
    """Limit a worker's BLAS to one thread, since the workers already fill the cores."""
    threadpool_limits(1)
