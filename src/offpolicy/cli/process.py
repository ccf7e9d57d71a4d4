"""Settings for a process that is the command line's own. The library never makes them for its host."""

import atexit
import gc
import os
import signal
import sys
from collections.abc import Sequence

COLLECTED_AFTER = 100_000
"""The number of new objects after which Python looks for cycles.

Imports alone make that many, so the default would search them a hundred times.
"""
LARGE_BLOCK_BYTES = 16 << 20
"""The size of the block that teaches glibc to keep freed memory."""


class _NoPandas:
    """An import hook under which pandas seems not to be installed."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None = None, target: object = None) -> None:
        """Refuse pandas, and leave every other module to the other finders."""
        if name == "pandas":
            raise ModuleNotFoundError(name)


def _keep_arrow_from_importing_pandas() -> None:
    """Make PyArrow believe that pandas is absent, until a DataFrame is really wanted.

    Wherever pandas is installed, PyArrow imports it to ask whether a list is a Series, and that takes a
    quarter of a short command's time. Told once that there is none, it does not ask again.
    """
    import pyarrow

    hook = _NoPandas()
    sys.meta_path.insert(0, hook)
    try:
        pyarrow.array([])
    finally:
        sys.meta_path.remove(hook)


def _keep_freed_memory() -> None:
    """Allocate and free one large block, so that glibc keeps freed memory for reuse.

    It keeps up to twice the largest block that it has had back. Without this one, every batch's temporaries
    go back to the system and are faulted in again, which takes a fifth of a pass's time.
    """
    bytes(LARGE_BLOCK_BYTES)


def _stop(number: int, _: object) -> None:
    """Remove the temporary files, and then die of the signal as any program would."""
    from offpolicy.data import scratch

    scratch.remove_all()
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


def _clean_up_when_stopped() -> None:
    """Handle the signals that end a process, except one that the caller ignores, as `nohup` does."""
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
    _keep_arrow_from_importing_pandas()
