"""From the paths that the user names (files, folders, patterns, standard input) to files."""

import codecs
import glob
import os
import shutil
import sys
from collections.abc import Collection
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
NEVER_DATA = (
    *(".policy", ".html", ".md", ".crc", ".py", ".ipynb", ".sql", ".yaml", ".yml", ".toml", "-wal", "-shm"),
    *(".png", ".jpg", ".jpeg", ".svg", ".pdf", ".docx", ".pptx"),
)
"""Endings of files that are passed over without a word."""
HIDDEN = (".", "_", "~$")
NULL_KEY = "__HIVE_DEFAULT_PARTITION__"
STANDARD_INPUT = "-"


def is_path(data: Any) -> bool:
    return isinstance(data, str | os.PathLike)


def are_paths(data: Any) -> bool:
    return is_path(data) or (isinstance(data, list | tuple) and len(data) > 0 and all(map(is_path, data)))


def format_by_suffix(name: str) -> str | None:
    suffix = suffix_of(name)
    return next((format for format, suffixes in SUFFIXES.items() if suffix in suffixes), None)


@dataclass
class Listing:
    files: list[File] = field(default_factory=list)
    passed_over: list[File] = field(default_factory=list)
    """The files in its folders whose suffix names no format."""

    @property
    def notices(self) -> list[Notice]:
        names = listed([file.name for file in self.passed_over])
        message = f"Not read: {names}. If such a file holds rows, name it too, or pass --format."
        return [Notice("passed-over-files", message)] if self.passed_over else []


def below(path: Path, any_suffix: bool) -> tuple[list[Path], list[Path]]:
    """The files that a path stands for, and the others in its folders.

    Hidden files and markers such as _SUCCESS are neither. A workbook beside other data is mostly a summary.
    """
    if not path.exists():
        matches = sorted(glob.glob(str(path), recursive=True))
        shown = [one for one in map(Path, matches) if one.exists() and not one.name.startswith(HIDDEN)]
        parts = [below(one, any_suffix) for one in shown]
        taken = list(dict.fromkeys(one for found, _ in parts for one in found))
        return taken, [one for _, others in parts for one in others if one not in taken]
    if not path.is_dir():
        return [path], []
    require(
        not (path / "_delta_log").is_dir() and not any(path.glob("metadata/*.metadata.json")),
        f"{path} is a Delta or Iceberg table, whose files include deleted rows. Export it as Parquet.",
    )
    inside = [
        Path(folder, name)
        for folder, _, names in os.walk(path, onerror=_unreadable, followlinks=True)
        for name in names
        if not any(part.startswith(HIDDEN) for part in Path(folder, name).relative_to(path).parts)
    ]
    inside = sorted(one for one in inside if one.is_file() and not one.name.lower().endswith(NEVER_DATA))
    formats = {one: "given" if any_suffix else format_by_suffix(one.name) for one in inside}
    left_out = (None,) if set(formats.values()) <= {None, "excel"} else (None, "excel")
    return (
        [one for one in inside if formats[one] not in left_out],
        [one for one in inside if formats[one] in left_out],
    )


def _unreadable(error: OSError) -> None:
    raise InputError(f"cannot read {error.filename}: {error.strerror}.")


def _keys(folders: Collection[str]) -> dict[str, str | None]:
    pairs = (folder.partition("=") for folder in folders)
    return {
        unquote(name): None if value in (NULL_KEY, "") else unquote(value)
        for name, sign, value in pairs
        if name and sign
    }


def _spooled(path: Path, encoding: str) -> File:
    """A pipe can be read only once, and a log is read several times."""
    is_standard = str(path) == STANDARD_INPUT
    require(not is_standard or not sys.stdin.isatty(), '"-" reads standard input, but nothing is piped in.')
    scratch = Folder()
    file = File("standard input" if is_standard else str(path), scratch.path / "copy", encoding, {}, scratch)
    stream = sys.stdin.buffer if is_standard else path.open("rb")
    with needing_room(), stream, file.path.open("wb") as copy:
        shutil.copyfileobj(stream, copy)
    return file


def list_files(data: Any, encoding: str | None, any_suffix: bool = False) -> Listing:
    """List the files that some paths stand for. A folder such as `logger=v1` gives its files a column."""
    encoding = encoding or "utf-8"
    try:
        "".encode(codecs.lookup(encoding).name)
    except LookupError:
        raise InputError(f'--encoding: "{encoding}" is not an encoding. Try cp1252 or utf-16.') from None
    files, passed_over = [], []
    for path in map(Path, [data] if is_path(data) else data):
        if str(path) == STANDARD_INPUT or path.is_fifo():
            files.append(_spooled(path, encoding))
            continue
        found, others = below(path, any_suffix)
        require(found or path.exists(), f"{path} does not exist.")
        require(found, f"{path} holds no data files. If their suffix is unusual, pass --format.")
        for one in found:
            require(one.is_file(), f"{one} is not a plain file.")
            files.append(File(str(one), one.resolve(), encoding, _keys(one.parent.parts)))
        passed_over += [File(str(other), other.resolve(), encoding) for other in others]
    seen: set[Path] = set()
    for file in files:
        require(file.path not in seen, f"{file.name} is named twice; its rows would count double.")
        seen.add(file.path)
    return Listing(files, [file for file in passed_over if file.path not in seen])
