"""Files that are written whole or not at all, and tables that are safe in a spreadsheet."""

import io
import os
import shutil
import stat
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offpolicy.data.arrays import Column, Table
from offpolicy.data.cells import parse
from offpolicy.data.cells.formulas import guard, matches
from offpolicy.data.scratch import removed_afterwards
from offpolicy.data.sources.dialects import connect
from offpolicy.data.sources.files import codec_of, suffix_of
from offpolicy.data.sources.listing import format_by_suffix
from offpolicy.errors import InputError, require

NEUTRAL_SUFFIXES = (".dat", ".data")
"""The suffixes that are read as Vowpal Wabbit's, but name no format for a table that is to be written."""
OWNER_ONLY = 0o600
"""The mode of a file that only its owner may read and write."""


@contextmanager
def whole_file(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Give a temporary file to write, which atomically replaces `path` if the block ends without an error.

    Its permissions are never wider than those of the file that it replaces.
    """
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise InputError(f"{path} is not a plain file. Name a file to write.")
    try:
        with removed_afterwards(target.with_name(f".{uuid.uuid4().hex}.part")) as part:
            part.touch(OWNER_ONLY if target.exists() else 0o666, exist_ok=False)
            yield part
            with part.open("rb+") as written:
                os.fsync(written.fileno())
            if target.exists():
                _copy_access(target, part)
            part.replace(target)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise InputError(f"cannot write {path}: {cause}.") from None


def _copy_access(old: Path, new: Path) -> None:
    """Give the new file the old one's mode and group. Another group must not get the old one's rights."""
    before = old.stat()
    mode = stat.S_IMODE(before.st_mode)
    if new.stat().st_gid != before.st_gid:
        try:
            shutil.chown(new, group=before.st_gid)
        except PermissionError:
            mode &= ~stat.S_IRWXG
    new.chmod(mode)


def write_csv(tables: Iterable[Table], stream: TextIO, separator: str = ",") -> None:
    """Write tables as one CSV, in which no text can run as a formula."""
    for number, table in enumerate(tables):
        if number == 0:
            _write_rows([pa.array([name]) for name in table.column_names], stream, separator)
        _write_rows([column.combine_chunks() for column in table.columns], stream, separator)


def _write_rows(columns: list[Column], stream: TextIO, separator: str) -> None:
    """Write columns as lines of CSV. Arrow quotes all text or none, so it quotes only if a cell needs it."""
    from pyarrow import csv

    columns = list(map(_csv_ready, columns))
    texts = (column for column in columns if parse.is_text(column.type))
    needs_quotes = any(matches(column, f'["\r\n,{separator}]').any() for column in texts)
    options = csv.WriteOptions(
        include_header=False, delimiter=separator, quoting_style="needed" if needs_quotes else "none"
    )
    written = io.BytesIO()
    csv.write_csv(pa.table(columns, names=list(map(str, range(len(columns))))), written, options)
    stream.write(written.getvalue().decode())


def _csv_ready(column: Column) -> Column:
    """Return a column as numbers, or as text that cannot run as a formula. A list becomes `a|b|c`."""
    if parse.is_list(column.type):  # in their own order, which a per-action list or a vector depends on
        require(not parse.has_names(column.type), "Named values do not fit in a CSV cell. Write Parquet.")
        members = parse.texts(column.flatten())
        offsets = pa.array(np.append(0, np.cumsum(parse.sizes_of(column))), pa.int32())
        column = pc.binary_join(pa.ListArray.from_arrays(offsets, members.fill_null("")), "|")
    return column if parse.is_number(column.type) else guard(column.cast(pa.string()))


def _json_records(tables: Iterable[Table]) -> Iterator[str]:
    """Yield each row as a JSON object. JSON has no NaN or infinity, so those become null."""
    with connect() as connection:
        for table in tables:
            columns = {f"c{index}": _json_ready(column) for index, column in enumerate(table.columns)}
            connection.register("cells", pa.table(columns))
            pairs = ", ".join(f"?, {name}" for name in columns)
            answer = connection.sql(f"SELECT json_object({pairs}) FROM cells", params=table.column_names)
            yield from answer.to_arrow_table().column(0).to_pylist()


def _json_ready(column: Column) -> Column:
    """Return a column with null for NaN and infinity, and with dates and times as text."""
    if pa.types.is_floating(column.type):
        return pc.if_else(pc.is_finite(column), column, None)
    return column.cast(pa.string()) if pa.types.is_temporal(column.type) else column


def _write_text(tables: Iterable[Table], stream: TextIO, suffix: str) -> None:
    """Write tables as JSON Lines, a JSON array, TSV or CSV, as the suffix says."""
    if suffix in (".jsonl", ".ndjson"):
        stream.writelines(f"{record}\n" for record in _json_records(tables))
    elif suffix == ".json":
        stream.write("[")
        separator = "\n"
        for record in _json_records(tables):
            stream.write(separator + record)
            separator = ",\n"
        stream.write("\n]\n")
    else:
        write_csv(tables, stream, "\t" if suffix in (".tsv", ".tab") else ",")


def check_writable(path: str | os.PathLike[str]) -> None:
    """Refuse a file name whose suffix asks for a format that can only be read."""
    is_read_only = format_by_suffix(str(path)) in ("excel", "vw", "dsjson", "journal")
    require(
        not is_read_only or suffix_of(str(path)) in NEUTRAL_SUFFIXES,
        f"cannot write a table as {path}. End its name in .csv, .tsv, .jsonl, .json, .parquet or .feather.",
    )


def write_table(tables: Iterable[Table], path: str | os.PathLike[str]) -> None:
    """Write the parts of a table as one file, in the format that its suffix names, or else as CSV.

    There must be at least one part, and all must have the same columns.
    """
    check_writable(path)
    name = str(path)
    format = format_by_suffix(name)
    with whole_file(path) as part, pa.output_stream(part, codec_of(name)) as sink:
        if format in ("parquet", "feather"):
            _write_typed(iter(tables), sink, format)
        else:
            with io.TextIOWrapper(sink, "utf-8", newline="") as stream:
                _write_text(tables, stream, suffix_of(name))


def _write_typed(tables: Iterator[Table], sink: pa.NativeFile, format: str) -> None:
    """Write tables as Parquet or Feather, with the column types of the first."""
    import pyarrow.parquet as pq

    open_writer = pq.ParquetWriter if format == "parquet" else pa.ipc.new_file
    first = next(tables)
    with open_writer(sink, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table.cast(first.schema))
