"""From what the user names (files, folders, a table) to sources."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from offpolicy.data.sources.base import Source
from offpolicy.data.sources.delimited import Delimited
from offpolicy.data.sources.dsjson import DecisionJson
from offpolicy.data.sources.files import File
from offpolicy.data.sources.jsonl import JsonArray, JsonLines
from offpolicy.data.sources.listing import SUFFIXES, Listing, are_paths, format_by_suffix, list_files
from offpolicy.data.sources.tables import Feather, Memory, Parquet
from offpolicy.data.sources.vw import VowpalWabbit
from offpolicy.data.sources.workbook import Workbook
from offpolicy.data.sources.wrappers import Held, Widened, aligned
from offpolicy.errors import InputError, one_of, require

HELD_BYTES = 48 << 20
"""Text up to this size is parsed once and kept; more is streamed on every pass."""
PACKING = 8
"""About how much larger a compressed file is once unpacked."""
START_BYTES = 256
SIGNATURES = {b"SQLite format 3\0": "journal", b"PAR1": "parquet", b"ARROW1": "feather"}
ARCHIVES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
PACKED = (b"\x1f\x8b", b"BZh9", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ")
HEAD_LETTERS = 1 << 20
DSJSON = re.compile(r'^\{.*"(_multi|_label_ca)"', re.MULTILINE)
"""An event's line. Checkpoints and late rewards may come before the first."""


@dataclass(frozen=True)
class Hints:
    """What the caller knows of the table that it wants."""

    expected: Collection[str] = ()
    """Columns, to find a header below a title, or a sheet among several."""
    keeps_blanks: bool = False
    lists_actions: bool | None = None
    """Whether Vowpal Wabbit lines are actions, for a file with no labels to tell by."""


def _start(file: File) -> bytes:
    with file.open() as stream:
        return stream.read(START_BYTES)


def _is_empty(file: File) -> bool:
    start = _start(file)
    return len(start) < START_BYTES and start.strip(b"\xef\xbb\xbf \t\r\n[]") == b""


def _head(file: File) -> str:
    with file.open_text() as stream:
        return str(stream.read(HEAD_LETTERS)).lstrip()


def format_of(file: File) -> str:
    start, found = _start(file), format_by_suffix(file.name)
    for signature, format in SIGNATURES.items():
        if start.startswith(signature) and (found is None or format == "journal"):
            return format
    if start.startswith(ARCHIVES):
        return "excel"
    require(
        not start.startswith(PACKED),
        f"{file.name} is compressed. Unpack it, or end its name in .gz, .bz2, .zst or .lz4.",
    )
    found = found or ("jsonl" if re.match(rb"(\xef\xbb\xbf)?\s*(\[\s*)?\{", start) else "csv")
    return "dsjson" if found == "jsonl" and DSJSON.search(_head(file)) else found


def _open(
    file: File, format: str, hints: Hints, hold: bool, journal: Callable[[File], Source] | None
) -> Source:
    source: Source
    match format:
        case "parquet":
            return Parquet(file)
        case "feather":
            return Feather(file)
        case "journal":
            if journal is None:
                raise InputError(f"{file.name} is a journal, which can only be read as a log.")
            return journal(file)
        case "jsonl":
            source = JsonArray(file) if _head(file).startswith("[") else JsonLines(file)
        case "vw":
            source = VowpalWabbit(file, hints.lists_actions)
        case "dsjson":
            source = DecisionJson(file)
        case "excel":
            source = Workbook(file, hints.expected, hints.keeps_blanks)
        case _:
            source = Delimited(file, hints.expected, hints.keeps_blanks)
    return Held(source) if hold else source


def open_sources(
    data: Any,
    hints: Hints,
    *,
    format: str | None = None,
    encoding: str | None = None,
    hold: bool = False,
    journal: Callable[[File], Source] | None = None,
) -> list[Source]:
    one_of("--format", format, (*SUFFIXES, "tsv", "json"))
    if isinstance(data, Source):
        return [data]
    if not are_paths(data):
        return [Memory(data)]
    return open_files(
        list_files(data, encoding, format is not None, hints.expected), hints, format, hold, journal
    )


def open_files(
    listing: Listing,
    hints: Hints,
    format: str | None = None,
    hold: bool = False,
    journal: Callable[[File], Source] | None = None,
) -> list[Source]:
    files = [file for file in listing.files if not _is_empty(file)]
    require(files, f"{listing.files[0].name} is empty.")
    size = sum(file.path.stat().st_size * (PACKING if file.zipped else 1) for file in files)
    sources: list[Source] = []
    for file in files:
        found = "jsonl" if format == "json" else format or format_of(file)
        source = _open(file, found, hints, hold and size <= HELD_BYTES, journal)
        notices = [] if sources else listing.notices
        sources.append(Widened(source, file.keys, notices) if file.keys or notices else source)
    return aligned(sources, only_omitted=True)
