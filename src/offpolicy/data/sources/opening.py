"""From what the user names (files, folders, a table) to sources."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from itertools import islice
from typing import Any

from offpolicy.data.sources.base import Source
from offpolicy.data.sources.delimited import SEPARATORS, Delimited
from offpolicy.data.sources.dsjson import DecisionJson
from offpolicy.data.sources.files import File
from offpolicy.data.sources.jsonl import Json
from offpolicy.data.sources.layout import HEADER_ROWS, count_named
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
JOURNAL_START = b"SQLite format 3\0"
"""`serve --journal` takes any name, so a journal alone is known by its first bytes."""
HEAD_LETTERS = 1 << 20
JSON_START = re.compile(r'(\[\s*)?\{\s*"')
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
    """Return the format that a file's suffix names. Text with no such suffix is JSON or CSV."""
    if _start(file).startswith(JOURNAL_START):
        return "journal"
    found = format_by_suffix(file.name)
    if found is None and JSON_START.match(_head(file)):
        found = "jsonl"
    return "dsjson" if found == "jsonl" and DSJSON.search(_head(file)) else found or "csv"


def _may_hold_rows(file: File, columns: Collection[str]) -> bool:
    """Say whether a file that was passed over could be another part of a table with these columns."""
    try:
        if format_by_suffix(file.name) == "excel":
            return 2 * count_named(Workbook(file, columns).columns, columns) > len(columns)
        lines = [line for line in islice(file.lines(), HEADER_ROWS) if not line.isspace()]
    except InputError:
        return format_by_suffix(file.name) is None  # it is no text, so nobody can tell
    if any(count_named(re.split(f'[{SEPARATORS}"]', line), columns) > 1 for line in lines):
        return True
    most_split = max(sum(separator in line for line in lines) for separator in SEPARATORS)
    return len(lines) > 2 and most_split >= 0.9 * len(lines)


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
            source = Json(file, is_array=_head(file).startswith("["))
        case "vw":
            source = VowpalWabbit(file, hints.lists_actions)
        case "dsjson":
            source = DecisionJson(file)
        case "excel":
            return Workbook(file, hints.expected, hints.keeps_blanks)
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
    return open_files(list_files(data, encoding, format is not None), hints, format, hold, journal)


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
    for file in listing.passed_over:
        require(
            not _may_hold_rows(file, sources[0].columns),
            f"{file.name} may hold more rows, but a file with its suffix is not read from a folder.\n"
            "If it belongs, name it too, or give it the suffix of its format. If not, move it away, or name "
            'the others with a pattern such as "*.csv".',
        )
    return aligned(sources, only_omitted=True)
