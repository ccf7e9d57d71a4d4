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

PLAIN = (".dat", ".data")
"""Suffixes that say nothing of a table that is to be written."""
OWNER_ONLY = 0o600


@contextmanager
def whole_file(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Give a part file to write, which replaces `path` once the block ends without an error.

    It is never more open than the file that it replaces.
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
        raise InputError(
            f"cannot write {path}: {os.strerror(error.errno) if error.errno else error}."
        ) from None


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
    """Arrow quotes all text or none, so it is told to only where some cell needs it."""
    from pyarrow import csv

    columns = list(map(_printable, columns))
    texts = (column for column in columns if parse.is_text(column.type))
    needs_quotes = any(matches(column, f'["\r\n,{separator}]').any() for column in texts)
    options = csv.WriteOptions(
        include_header=False, delimiter=separator, quoting_style="needed" if needs_quotes else "none"
    )
    written = io.BytesIO()
    csv.write_csv(pa.table(columns, names=list(map(str, range(len(columns))))), written, options)
    stream.write(written.getvalue().decode())


def _printable(column: Column) -> Column:
    if parse.is_list(column.type):  # in their own order, which a per-action list or a vector depends on
        require(
            not parse.has_names(column.type), "NamedPolicy values do not fit in a CSV cell. Write Parquet."
        )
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
    if pa.types.is_floating(column.type):
        return pc.if_else(pc.is_finite(column), column, None)
    return column.cast(pa.string()) if pa.types.is_temporal(column.type) else column


def _write_text(tables: Iterable[Table], stream: TextIO, suffix: str) -> None:
    if suffix in (".jsonl", ".ndjson"):
        stream.writelines(f"{record}\n" for record in _json_records(tables))
    elif suffix == ".json":
        stream.write("[")
        stream.writelines(f"{',' * (k > 0)}\n{record}" for k, record in enumerate(_json_records(tables)))
        stream.write("\n]\n")
    else:
        write_csv(tables, stream, "\t" if suffix in (".tsv", ".tab") else ",")


def check_writable(path: str | os.PathLike[str]) -> None:
    """Whether a table can be written in the format that this name asks for."""
    require(
        format_by_suffix(str(path)) not in ("excel", "vw", "dsjson", "journal")
        or suffix_of(str(path)) in PLAIN,
        f"cannot write a table as {path}. End its name in .csv, .tsv, .jsonl, .json, .parquet or .feather.",
    )


def write_table(tables: Iterable[Table], path: str | os.PathLike[str]) -> None:
    """In the format that the suffix names, or as CSV. There is at least one table."""
    import pyarrow.parquet as pq

    check_writable(path)
    name, tables = str(path), iter(tables)
    with whole_file(path) as scratch, pa.output_stream(scratch, codec_of(name)) as sink:
        if opener := {"parquet": pq.ParquetWriter, "feather": pa.ipc.new_file}.get(
            format_by_suffix(name) or ""
        ):
            first = next(tables)
            with opener(sink, first.schema) as writer:
                for table in chain([first], tables):
                    writer.write_table(table.cast(first.schema))
        else:
            with io.TextIOWrapper(sink, "utf-8", newline="") as stream:
                _write_text(tables, stream, suffix_of(name))
