"""Settings for a process that is the command line's own. The library never makes them for its host."""

import atexit
import gc
import os
import signal
import sys
from collections.abc import Sequence

COLLECTED_AFTER = 100_000
"""New objects. Imports make that many, and Python's default would search them for cycles a hundred times."""


class _NoPandas:
    """An import hook."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None = None, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


def _spare_arrow_pandas() -> None:
    """Wherever pandas is installed, PyArrow imports it to ask whether a list is a Series, which is a quarter
    of a short command. Told once that there is none, it looks again only when a frame is wanted.
    """
    import pyarrow

    sys.meta_path.insert(0, hook := _NoPandas())
    try:
        pyarrow.array([])
    finally:
        sys.meta_path.remove(hook)


def _keep_freed_memory() -> None:
    """glibc keeps freed memory up to twice the largest block that it has had back. Without this one, every
    batch's temporaries go back to the system and are faulted in again, which is a fifth of a pass.
    """
    bytes(16 << 20)


def _stop(number: int, _: object) -> None:
    """Remove the temporary files, and then die of the signal as any program would."""
    from offpolicy.data import scratch

    scratch.remove_all()
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


def _clean_up_when_stopped() -> None:
    """A signal that the caller has set aside, as `nohup` does, stays so."""
    for name in ("SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        if number is not None and signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, _stop)


def prepare() -> None:
    """Set the process up for a command."""
    _clean_up_when_stopped()
    # The work is spread over threads of our own; BLAS threads on top of them only spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(COLLECTED_AFTER)
    atexit.register(gc.freeze)  # or Python would search everything for cycles once more, as it ends
    _keep_freed_memory()
    _spare_arrow_pandas()
