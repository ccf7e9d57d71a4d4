"""Where a command may write."""

import io
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TextIO

from offpolicy.data.sources.listing import below
from offpolicy.errors import require


def data_stream() -> TextIO:
    """Standard output for ids, which must come out whole whatever the terminal's code page is."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    return sys.stdout


def check_outputs(
    outputs: Iterable[Path | None], inputs: Iterable[Path | str | None], any_suffix: bool = False
) -> None:
    """Before the work, not after it. An output may replace an older one, but never an input."""
    taken = {
        file.resolve() for path in inputs if path for file in (Path(path), *below(Path(path), any_suffix)[0])
    }
    for path in filter(None, outputs):
        target = path.resolve()
        require(
            target not in taken,
            f"{path} is also an input or another output, and would be overwritten. Name another file.",
        )
        require(not target.is_dir(), f"{path} is a folder. Name a file to write.")
        require(target.parent.is_dir(), f"cannot write {path}: the folder {path.parent} does not exist.")
        require(os.access(target.parent, os.W_OK), f"cannot write {path}: permission denied.")
        taken.add(target)
