"""From what the user names (files, folders, a table) to sources."""

import codecs
import os
import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from offpolicy.data.sources.base import Source
from offpolicy.data.sources.delimited import Delimited
from offpolicy.data.sources.dsjson import DecisionJson
from offpolicy.data.sources.files import File
from offpolicy.data.sources.jsonl import JsonLines, json_lines
from offpolicy.data.sources.tables import Held, Memory, Parquet
from offpolicy.data.sources.vw import VowpalWabbit
from offpolicy.errors import InputError, one_of, require

SUFFIXES = {
    "csv": (".csv", ".tsv", ".tab"),
    "jsonl": (".jsonl", ".ndjson", ".json"),
    "parquet": (".parquet", ".pq"),
    "vw": (".vw", ".dat", ".data", ".ldf"),
    "dsjson": (".dsjson",),
    "journal": (".journal", ".db", ".sqlite", ".sqlite3"),
}
READERS: dict[str, Callable[[File], Source]] = {
    "jsonl": JsonLines,
    "vw": VowpalWabbit,
    "dsjson": DecisionJson,
}
HELD_BYTES = 48 << 20
"""Text up to this size is parsed once and kept; more is streamed on every pass."""


def is_path(data: Any) -> bool:
    return isinstance(data, str | os.PathLike)


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _by_suffix(path: Path) -> str | None:
    return next((name for name, suffixes in SUFFIXES.items() if suffix_of(path) in suffixes), None)


def list_files(data: Any, encoding: str | None, any_suffix: bool = False) -> list[File]:
    """A folder stands for all the data files below it, less hidden ones and markers such as _SUCCESS."""
    try:
        "".encode(codecs.lookup(encoding or "utf-8").name)
    except LookupError:
        raise InputError(f'--encoding: "{encoding}" is not an encoding. Try cp1252 or utf-16.') from None
    paths: list[Path] = []
    for path in map(Path, [data] if is_path(data) else data):
        require(path.exists(), f"{path} does not exist.")
        require(
            path.is_dir() or path.is_file(), f"{path} is not a plain file. Save it first: it is read twice."
        )
        inside = [
            found
            for found in (sorted(path.rglob("*")) if path.is_dir() else [])
            if found.is_file() and (any_suffix or _by_suffix(found))
            if not any(part.startswith((".", "_")) for part in found.relative_to(path).parts)
        ]
        require(
            inside or path.is_file(),
            f"{path} holds no data files. If their suffix is unusual, pass --format.",
        )
        paths += inside or [path]
    files = [File(str(path), path.resolve(), encoding or "utf-8") for path in paths]
    seen: set[Path] = set()
    for file in files:
        require(file.path not in seen, f"{file.name} is named twice; its rows would count double.")
        seen.add(file.path)
    return files


def format_of(file: File) -> str:
    with file.open("rb") as stream:
        start = stream.read(16)
    require(start, f"{file.name} is empty.")
    if start == b"SQLite format 3\0":
        return "journal"
    require(
        not start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")),
        f"{file.name} is a workbook or a zip file, not a table. Save it as CSV.",
    )
    found = _by_suffix(Path(file.name)) or ("parquet" if start.startswith(b"PAR1") else "csv")
    if found == "jsonl" and re.search('"_multi"|"_label_ca"', next(json_lines(file), (0, ""))[1]):
        return "dsjson"
    return found


def open_sources(
    data: Any,
    *,
    format: str | None = None,
    encoding: str | None = None,
    expected: Collection[str] = (),
    keeps_blanks: bool = False,
    hold: bool = False,
    journal: Callable[[File], Source] | None = None,
) -> list[Source]:
    """`expected` names columns that help to find a header below a title."""
    one_of("--format", format, (*SUFFIXES, "tsv"))
    if isinstance(data, Source):
        return [data]
    if not (is_path(data) or (isinstance(data, list | tuple) and data and all(map(is_path, data)))):
        return [Memory(data)]
    files = list_files(data, encoding, any_suffix=format is not None)
    hold = hold and sum(file.path.stat().st_size * (8 if file.zipped else 1) for file in files) <= HELD_BYTES
    sources: list[Source] = []
    for file in files:
        found = format or format_of(file)
        if found == "parquet":
            sources.append(Parquet(file))
        elif found == "journal":
            if journal is None:
                raise InputError(f"{file.name} is a journal, which can only be read as a log.")
            sources.append(journal(file))
        else:
            source = READERS[found](file) if found in READERS else Delimited(file, expected, keeps_blanks)
            sources.append(Held(source) if hold else source)
    return sources
