"""The checks on where a command may write, made before it does any work."""

import io
import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TextIO

from offpolicy.api.replacing import FileKind, check_kind
from offpolicy.data.sources.journal_format import SIDE_FILES
from offpolicy.data.sources.listing import below
from offpolicy.errors import require


def data_stream() -> TextIO:
    """Return standard output for ids, which must come out whole whatever the terminal's code page is."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    return sys.stdout


def is_same_file(first: Path, second: Path) -> bool:
    """Say whether two paths name one file, through links or in another letter case."""
    if os.path.exists(first) and os.path.exists(second):
        return first.samefile(second)
    return first.resolve() == second.resolve()


def files_of(inputs: Iterable[Path | str | None], any_suffix: bool = False) -> list[Path]:
    """Return the files that these inputs stand for: themselves, those in a folder, and a journal's parts.

    With `any_suffix`, as under `--format`, a folder's files count whatever their suffix is.
    """
    files = []
    for path in map(Path, filter(None, inputs)):
        in_folder = below(path, any_suffix)[0]
        side_files = [Path(f"{path}{ending}") for ending in SIDE_FILES]
        files += [path, *in_folder, *side_files]
    return files


def check_outputs(
    outputs: Sequence[tuple[Path | None, FileKind | None]], inputs: Sequence[Path], force: bool = False
) -> None:
    """Refuse, before the work, an output that could not be written or would destroy something.

    Args:
        outputs: Each path with the kind of file that it may replace, or with None for any.
        inputs: Files that are never replaced.
        force: Whether a file of another kind may be replaced.
    """
    taken = list(inputs)
    for path, kind in outputs:
        if path is None:
            continue
        require(
            not any(is_same_file(path, other) for other in taken),
            f"{path} is also an input or another output, and would be overwritten. Name another file.",
        )
        target = path.resolve()
        require(not target.is_dir(), f"{path} is a folder. Name a file to write.")
        require(target.parent.is_dir(), f"cannot write {path}: the folder {path.parent} does not exist.")
        require(os.access(target.parent, os.W_OK), f"cannot write {path}: permission denied.")
        if kind and not force:
            check_kind(path, kind)
        taken.append(path)
