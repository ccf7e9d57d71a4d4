"""Temporary files and folders, which are all known in one place so that a stopped process can remove them."""

import errno
import shutil
import tempfile
import uuid
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from offpolicy.errors import InputError

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
"""The error numbers of a full disk, a used-up quota, and a file that is too large."""
_in_use: set[Path] = set()
"""The temporary paths that have not been removed yet."""


def _remove(path: Path) -> None:
    """Remove a file or a folder, if it exists, and forget it."""
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()
    _in_use.discard(path)


def remove_all() -> None:
    """Remove every temporary file and folder, even those that are still being written."""
    for path in list(_in_use):
        _remove(path)


@contextmanager
def removed_afterwards(path: Path) -> Iterator[Path]:
    """Remove whatever is at this path when the block ends, or when the process is stopped."""
    _in_use.add(path)
    try:
        yield path
    finally:
        _remove(path)


def no_room(cause: object) -> InputError:
    """Return the error for a temporary folder that is full."""
    return InputError(
        f"The temporary folder {tempfile.gettempdir()} ran out of room ({cause}).\n"
        "Free some space there, or name another folder in the environment variable TMPDIR."
    )


@contextmanager
def needing_room() -> Iterator[None]:
    """Turn a full disk, within the block, into the error that names the temporary folder."""
    try:
        yield
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        raise no_room(error.strerror) from None


class Folder:
    """A temporary folder that only its owner can open. It is removed with this object, or after `with`."""

    def __init__(self) -> None:
        self.path = Path(tempfile.gettempdir()) / f"offpolicy-{uuid.uuid4().hex}"
        _in_use.add(self.path)
        weakref.finalize(self, _remove, self.path)
        with needing_room():
            self.path.mkdir(mode=0o700)

    def __enter__(self) -> Path:
        return self.path

    def __exit__(self, *_: object) -> None:
        _remove(self.path)
