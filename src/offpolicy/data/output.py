"""Files that are written whole or not at all, and tables that are safe in a spreadsheet."""

import csv
import gzip
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from offpolicy.data.arrays import Column, Table
from offpolicy.data.cells import parse
from offpolicy.errors import InputError

FORMULA = r"'*[=+\-@\t\r]"


@contextmanager
def whole_file(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A scratch path that replaces `path` once the block ends without an error."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise InputError(f"{path} is not a plain file. Name a file to write.")
    scratch = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(target)
    except OSError as error:
        raise InputError(
            f"cannot write {path}: {os.strerror(error.errno) if error.errno else error}."
        ) from None
    finally:
        scratch.unlink(missing_ok=True)


def guard(texts: Column) -> Column:
    """An apostrophe keeps a spreadsheet from running text as a formula. Plain numbers need none."""
    number = pc.match_substring_regex(texts, r"^-[\d.]+(e[-+]?\d+)?$")
    return pc.if_else(number, texts, pc.replace_substring_regex(texts, f"^({FORMULA})", r"'\1"))


def unguard(texts: Column) -> Column:
    if not pc.any(pc.starts_with(texts, "'")).as_py():
        return texts
    return pc.replace_substring_regex(texts, f"^'({FORMULA})", r"\1")


def write_csv(tables: Iterable[Table], stream: TextIO, separator: str = ",") -> None:
    writer = csv.writer(stream, delimiter=separator, lineterminator="\n")
    for number, table in enumerate(tables):
        if number == 0:
            writer.writerow(guard(pa.array(table.column_names)).to_pylist())
        writer.writerows(zip(*(_printable(column.combine_chunks()) for column in table.columns), strict=True))


def _printable(column: Column) -> list[object]:
    if parse.is_list(column.type):
        column = parse.sets(column).texts()
    return list((column if parse.is_number(column.type) else guard(column.cast(pa.string()))).to_pylist())


def write_table(tables: Iterable[Table], path: str | os.PathLike[str]) -> None:
    """Parquet, TSV or CSV by the suffix; there is at least one table."""
    name = Path(path).name.lower()
    with whole_file(path) as scratch:
        if name.endswith((".parquet", ".pq")):
            tables = iter(tables)
            first = next(tables)
            with pq.ParquetWriter(scratch, first.schema) as writer:
                writer.write_table(first)
                for table in tables:
                    writer.write_table(table.cast(first.schema))
            return
        opener = gzip.open if name.endswith(".gz") else open
        with opener(scratch, "wt", encoding="utf-8", newline="") as stream:
            write_csv(tables, stream, "\t" if name.removesuffix(".gz").endswith(".tsv") else ",")
