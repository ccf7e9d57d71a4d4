"""Turn the paths that the user names (files, folders, patterns, standard input) into a list of files."""

import codecs
import glob
import os
import shutil
import sys
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from offpolicy.data.notices import Notice, listed
from offpolicy.data.scratch import Folder, needing_room
from offpolicy.data.sources.files import File, suffix_of
from offpolicy.errors import InputError, require

SUFFIXES = {
    "csv": (".csv", ".tsv", ".tab"),
    "jsonl": (".jsonl", ".ndjson", ".json"),
    "parquet": (".parquet", ".pq"),
    "feather": (".feather", ".arrow", ".ipc"),
    "excel": (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"),
    "vw": (".vw", ".dat", ".data", ".ldf"),
    "dsjson": (".dsjson",),
    "journal": (".journal", ".db", ".sqlite", ".sqlite3"),
}
"""The suffixes of each format, by the name that `--format` takes."""
NEVER_DATA = (
    *(".policy", ".html", ".md", ".crc", ".py", ".ipynb", ".sql", ".yaml", ".yml", ".toml", "-wal", "-shm"),
    *(".png", ".jpg", ".jpeg", ".svg", ".pdf", ".docx", ".pptx"),
)
"""The endings of files that are passed over without a warning."""
HIDDEN = (".", "_", "~$")
"""The beginnings of the names of hidden files, markers such as _SUCCESS, and Excel's lock files."""
NULL_KEY = "__HIVE_DEFAULT_PARTITION__"
"""The value with which Hive and Spark name the folder for an empty cell."""
STANDARD_INPUT = "-"
"""The path that stands for standard input."""


def is_path(data: Any) -> bool:
    """Say whether an argument is one path, and not a table."""
    return isinstance(data, str | os.PathLike)


def are_paths(data: Any) -> bool:
    """Say whether an argument is one path, or a list or tuple of one or more."""
    if isinstance(data, list | tuple):
        return len(data) > 0 and all(map(is_path, data))
    return is_path(data)


def format_by_suffix(name: str) -> str | None:
    """Return the format that a file's suffix names, or None."""
    suffix = suffix_of(name)
    return next((format for format, suffixes in SUFFIXES.items() if suffix in suffixes), None)


@dataclass
class Listing:
    """The files that some paths stand for."""

    files: list[File] = field(default_factory=list)
    """The files to read, in order."""
    passed_over: list[File] = field(default_factory=list)
    """The other files in the named folders, which are not taken for data."""

    @property
    def notices(self) -> list[Notice]:
        """The warning about files that were passed over, if there are any."""
        names = listed([file.name for file in self.passed_over])
        message = f"Not read: {names}. If such a file holds rows, name it too, or pass --format."
        return [Notice("passed-over-files", message)] if self.passed_over else []


def below(path: Path, any_suffix: bool) -> tuple[list[Path], list[Path]]:
    """Expand a file, a folder or a pattern.

    Args:
        path: What the user named.
        any_suffix: Whether a folder's files count whatever their suffix, because the format was given.

    Returns:
        The files to read, and the other files in its folders. Hidden files and markers such as _SUCCESS
        are in neither.
    """
    if not path.exists():
        return _matching(path, any_suffix)
    if path.is_dir():
        return _in_folder(path, any_suffix)
    return [path], []


def _matching(pattern: Path, any_suffix: bool) -> tuple[list[Path], list[Path]]:
    """Expand each path that a pattern matches, and return the two lists of `below`."""
    taken: dict[Path, None] = {}
    others: list[Path] = []
    for match in map(Path, sorted(glob.glob(str(pattern), recursive=True))):
        if match.exists() and not match.name.startswith(HIDDEN):
            data_files, other_files = below(match, any_suffix)
            taken |= dict.fromkeys(data_files)
            others += other_files
    return list(taken), [path for path in others if path not in taken]


def _in_folder(folder: Path, any_suffix: bool) -> tuple[list[Path], list[Path]]:
    """Sort the files in a folder and its subfolders into the two lists of `below`."""
    require(
        not (folder / "_delta_log").is_dir() and not any(folder.glob("metadata/*.metadata.json")),
        f"{folder} is a Delta or Iceberg table, whose files include deleted rows. Export it as Parquet.",
    )
    paths = sorted(path for path in _visible_files(folder) if not path.name.lower().endswith(NEVER_DATA))
    if any_suffix:
        return paths, []
    formats = {path: format_by_suffix(path.name) for path in paths}
    # A workbook beside other data is mostly a summary of it.
    has_other_data = any(format not in (None, "excel") for format in formats.values())
    left_out = (None, "excel") if has_other_data else (None,)
    taken = [path for path in paths if formats[path] not in left_out]
    others = [path for path in paths if formats[path] in left_out]
    return taken, others


def _visible_files(folder: Path) -> Iterator[Path]:
    """Yield the plain files at any depth of a folder, except those that are hidden or in hidden folders."""
    for parent, _, names in os.walk(folder, onerror=_unreadable, followlinks=True):
        for name in names:
            path = Path(parent, name)
            is_hidden = any(part.startswith(HIDDEN) for part in path.relative_to(folder).parts)
            if not is_hidden and path.is_file():
                yield path


def _unreadable(error: OSError) -> None:
    """Refuse a folder that cannot be listed, which `os.walk` would otherwise skip in silence."""
    raise InputError(f"cannot read {error.filename}: {error.strerror}.")


def _partition_keys(folders: Collection[str]) -> dict[str, str | None]:
    """Return the column and the value that each folder name such as `logger=v1` gives."""
    keys = {}
    for folder in folders:
        name, equals_sign, value = folder.partition("=")
        if name and equals_sign:
            keys[unquote(name)] = None if value in (NULL_KEY, "") else unquote(value)
    return keys


def _spooled(path: Path, encoding: str) -> File:
    """Copy a pipe to a temporary file. A pipe can be read only once, and a log is read several times."""
    is_standard = str(path) == STANDARD_INPUT
    require(not is_standard or not sys.stdin.isatty(), '"-" reads standard input, but nothing is piped in.')
    scratch = Folder()
    name = "standard input" if is_standard else str(path)
    file = File(name, scratch.path / "copy", encoding, scratch=scratch)
    stream = sys.stdin.buffer if is_standard else path.open("rb")
    with needing_room(), stream, file.path.open("wb") as copy:
        shutil.copyfileobj(stream, copy)
    return file


def list_files(data: Any, encoding: str | None, any_suffix: bool = False) -> Listing:
    """List the files that some paths stand for. A folder such as `logger=v1` gives its files a column.

    Args:
        data: One path or several: files, folders, patterns, or "-" for standard input.
        encoding: The files' character encoding, or None for UTF-8.
        any_suffix: As in `below`.
    """
    encoding = encoding or "utf-8"
    _check_encoding(encoding)
    files = []
    passed_over = []
    for named in map(Path, [data] if is_path(data) else data):
        if str(named) == STANDARD_INPUT or named.is_fifo():
            files.append(_spooled(named, encoding))
            continue
        taken, others = below(named, any_suffix)
        require(taken or named.exists(), f"{named} does not exist.")
        require(taken, f"{named} holds no data files. If their suffix is unusual, pass --format.")
        for path in taken:
            require(path.is_file(), f"{path} is not a plain file.")
            files.append(File(str(path), path.resolve(), encoding, keys=_partition_keys(path.parent.parts)))
        passed_over += [File(str(path), path.resolve(), encoding) for path in others]
    seen: set[Path] = set()
    for file in files:
        require(file.path not in seen, f"{file.name} is named twice; its rows would count double.")
        seen.add(file.path)
    return Listing(files, [file for file in passed_over if file.path not in seen])


def _check_encoding(encoding: str) -> None:
    """Refuse a name that is no text encoding."""
    try:
        "".encode(codecs.lookup(encoding).name)
    except LookupError:
        raise InputError(f'--encoding: "{encoding}" is not an encoding. Try cp1252 or utf-16.') from None
