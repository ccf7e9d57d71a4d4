"""From the paths that the user names (files, folders, patterns, standard input) to files."""

import codecs
import glob
import os
import shutil
import sys
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from offpolicy.data.notices import Notice, listed
from offpolicy.data.scratch import needing_room
from offpolicy.data.sources.base import key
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
NEVER_DATA = (".policy", ".html", ".md", ".crc", ".png", ".pdf", ".py", ".sql", "-wal", "-shm")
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
    passed_over: list[str] = field(default_factory=list)

    @property
    def notices(self) -> list[Notice]:
        message = (
            f"Not read: {listed(self.passed_over)}. If such a file holds rows, name it too, or pass --format."
        )
        return [Notice("passed-over-files", message)] if self.passed_over else []


def _is_pattern(text: str) -> bool:
    return glob.escape(text) != text


def below(path: Path, any_suffix: bool) -> tuple[list[Path], list[Path]]:
    """The files that a path stands for, and the others in its folders.

    Hidden files and markers such as _SUCCESS are neither. A workbook beside other data is mostly a summary.
    """
    if not path.exists():
        matches = sorted(glob.glob(str(path), recursive=True)) if _is_pattern(str(path)) else []
        parts = [below(Path(one), any_suffix) for one in matches if not Path(one).name.startswith(HIDDEN)]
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
    file = File("standard input" if is_standard else str(path), path).stand_in(encoding)
    stream = sys.stdin.buffer if is_standard else path.open("rb")
    with needing_room(), stream, file.path.open("wb") as copy:
        shutil.copyfileobj(stream, copy)
    return file


def list_files(
    data: Any, encoding: str | None, any_suffix: bool = False, expected: Collection[str] = ()
) -> Listing:
    """A folder such as `logger=v1` gives a column if it lies below the path that was named, if it differs
    between the files, or if that column is `expected`.
    """
    encoding = encoding or "utf-8"
    try:
        "".encode(codecs.lookup(encoding).name)
    except LookupError:
        raise InputError(f'--encoding: "{encoding}" is not an encoding. Try cp1252 or utf-16.') from None
    listing, wanted = Listing(), set(map(key, expected))
    for path in map(Path, [data] if is_path(data) else data):
        if str(path) == STANDARD_INPUT or path.is_fifo():
            listing.files.append(_spooled(path, encoding))
            continue
        found, others = below(path, any_suffix)
        require(found or path.exists(), f"{path} does not exist.")
        require(found, f"{path} holds no data files. If their suffix is unusual, pass --format.")
        depth = len(path.parts) if path.exists() else list(map(_is_pattern, path.parts)).index(True)
        for one in found:
            require(one.is_file(), f"{one} is not a plain file.")
            wanted |= set(map(key, _keys(one.parent.parts[depth:])))
            listing.files.append(File(str(one), one.resolve(), encoding, _keys(one.parent.parts)))
        listing.passed_over += map(str, others)
    seen: set[Path] = set()
    for file in listing.files:
        require(file.path not in seen, f"{file.name} is named twice; its rows would count double.")
        seen.add(file.path)
    first = listing.files[0].keys
    wanted |= {key(name) for file in listing.files for name, _ in first.items() ^ file.keys.items()}
    return Listing(
        [
            replace(file, keys={name: value for name, value in file.keys.items() if key(name) in wanted})
            for file in listing.files
        ],
        [name for name in listing.passed_over if Path(name).resolve() not in seen],
    )
