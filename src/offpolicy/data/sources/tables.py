"""Parquet and Feather files, and tables that are already in memory."""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain, groupby
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offpolicy.data.arrays import Column, Table
from offpolicy.data.cells import parse
from offpolicy.data.cells.kinds import Kind, holds_vectors
from offpolicy.data.cells.types import plain
from offpolicy.data.sources.base import Batch, Source, arrays_of, batch_rows, check_names, flattened
from offpolicy.data.sources.files import File
from offpolicy.errors import InputError, require

PIECE_ROWS = 1 << 20
"""The rough number of rows in each piece of a Parquet file that is read on its own."""


class ArrowFile(Source):
    """A file that PyArrow reads with its types: what Parquet and Feather share."""

    format: str
    """The format's name, for messages."""

    def __init__(self, file: File) -> None:
        self.file = file
        self.name = file.name

    @contextmanager
    def _path(self) -> Iterator[Path]:
        """Give the path to read, and explain any error of PyArrow's in the block."""
        with self.file.unpacked() as path:
            try:
                yield path
            except (pa.ArrowException, OSError) as error:
                raise InputError(
                    f"{self.name} is not a whole {self.format} file: {error}\nExport it again."
                ) from None

    def _set_columns(self, schema: Any) -> None:
        """Take the names of the columns from the file's schema, with nested records flattened."""
        self.columns = flattened(schema.empty_table()).column_names
        check_names(self.name, self.columns)

    def where(self, place: int) -> str:
        """Name a row by its number, counted from 1."""
        return f"{self.name}, row {place + 1}"


class Parquet(ArrowFile):
    """A Parquet file, whose row groups can be read at the same time.

    `pyarrow.dataset` would do this too, but it imports pandas, which doubles the time to start.

    Attributes:
        groups: The row groups that this source reads: all of them, or a consecutive run for a piece.
        starts: The first row of every group in the file, and last the number of rows.
    """

    format = "Parquet"

    def __init__(self, file: File) -> None:
        super().__init__(file)
        with self._open() as opened:
            schema = opened.schema_arrow
            metadata = opened.metadata
        self._set_columns(schema)
        # Text is read as a dictionary, which is how Parquet stores ids.
        self.coded = tuple(field.name for field in schema if field.type in (pa.string(), pa.large_string()))
        self.groups = list(range(metadata.num_row_groups))
        self.starts = np.cumsum([0, *(metadata.row_group(group).num_rows for group in self.groups)])

    @contextmanager
    def _open(self, **options: Any) -> Iterator[Any]:
        """Open the file as a `pyarrow.parquet.ParquetFile`, with these further options."""
        import pyarrow.parquet as pq

        with (
            self._path() as path,
            pq.ParquetFile(path, memory_map=True, pre_buffer=False, **options) as opened,
        ):
            yield opened

    def count_rows(self) -> int:
        """Return the number of rows, which the file's footer gives."""
        return int(np.diff(self.starts)[self.groups].sum())

    def pieces(self) -> list[Source]:
        """Split the file into runs of row groups, unless each would have to unpack the whole file."""
        if self.file.zipped or not self.groups:
            return [self]
        pieces: list[Source] = []
        for _, groups in groupby(self.groups, key=lambda group: self.starts[group] // PIECE_ROWS):
            piece = copy.copy(self)
            piece.groups = list(groups)
            pieces.append(piece)
        return pieces

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        """Yield these columns of the source's row groups."""
        if not self.groups:
            return
        start = int(self.starts[self.groups[0]])
        with self._open(read_dictionary=[name for name in self.coded if name in columns]) as opened:
            names = list(columns) or self.columns[:1]  # one column is needed to count the rows
            for batch in opened.iter_batches(batch_rows(len(names)), self.groups, names, use_threads=False):
                table = flattened(pa.Table.from_batches([batch]))
                yield Batch(arrays_of(table, columns), np.arange(start, start + batch.num_rows))
                start += batch.num_rows


class Feather(ArrowFile):
    """A Feather file, which is mapped into memory."""

    format = "Feather"

    def __init__(self, file: File) -> None:
        super().__init__(file)
        with self._open() as opened:
            self._set_columns(opened.schema)

    @contextmanager
    def _open(self) -> Iterator[Any]:
        """Open the file with Arrow's reader of record batches."""
        with self._path() as path, pa.memory_map(str(path)) as mapped:
            yield pa.ipc.open_file(mapped)

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        """Yield these columns of each record batch, in slices of a bounded size."""
        start = 0
        with self._open() as opened:
            for number in range(opened.num_record_batches):
                table = flattened(pa.Table.from_batches([opened.get_batch(number)]))
                yield from _sliced(table, columns, start)
                start += table.num_rows


def _sliced(table: Table, columns: Sequence[str], first: int = 0) -> Iterator[Batch]:
    """Yield these columns of a table in batches, with places that count up from `first`."""
    step = batch_rows(len(columns))
    for start in range(0, table.num_rows, step):
        part = table.slice(start, step)
        yield Batch(arrays_of(part, columns), first + np.arange(start, start + part.num_rows))


class Memory(Source):
    """A pandas, Polars or Arrow table, a dict of columns, or a list of dicts."""

    def __init__(self, data: Any, name: str = "the table") -> None:
        self.name = name
        try:
            self.table = flattened(_to_arrow(data))
        except (pa.ArrowException, TypeError, ValueError, AttributeError) as error:
            raise InputError(
                f"cannot read a {type(data).__name__} as a table: {error}\n"
                "Pass a path, or a pandas, Polars or Arrow table."
            ) from None
        self.columns = self.table.column_names
        check_names(name, self.columns)

    def where(self, place: int) -> str:
        """Name a row by its number, counted from 1."""
        return f"{self.name}, row {place + 1}"

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        """Yield these columns in slices of a bounded size."""
        return _sliced(self.table, columns)


def _to_arrow(data: Any) -> Table:
    """Convert any table that `Memory` takes to an Arrow table, without importing pandas or Polars."""
    if isinstance(data, list):
        names = dict.fromkeys(chain.from_iterable(data))
        data = {name: [row.get(name) for row in data] for name in names}
    is_pandas = hasattr(data, "iloc")
    if isinstance(data, Mapping) or is_pandas:
        pairs = list(data.items())
        for name, values in pairs:
            require(is_column(values), f'"{name}" is a single value, and not a column. Put it in a list.')
        return pa.table([column_of(values) for _, values in pairs], names=[str(name) for name, _ in pairs])
    is_polars = hasattr(data, "get_columns")
    if is_polars:
        _refuse_unexportable(data.schema)
    return pa.table(data)


def is_column(values: Any) -> bool:
    """Say whether a value of a dict is a whole column. Text is one value, and not its letters."""
    return isinstance(values, Iterable) and not isinstance(values, str | bytes | Mapping)


def _refuse_unexportable(schema: Mapping[str, Any]) -> None:
    """Refuse Polars' 128-bit integers, which Arrow lacks, and its objects, which would be addresses."""
    for name, kind in schema.items():
        require(
            str(kind) not in ("Object", "Int128", "UInt128"),
            f'the column "{name}" has the Polars type {kind}. Cast it to text, or drop it.',
        )


def column_of(values: Any) -> Column:
    """Convert a list, a NumPy or Arrow array, or a pandas or Polars series to one Arrow array.

    Values of mixed types become text, so that a word among numbers is then found as it is in a file.
    """
    if hasattr(values, "to_arrow"):
        values = values.to_arrow()
    if _holds_intervals(values):
        values = values.astype(str).where(values.notna(), None)
    if not isinstance(values, pa.Array | pa.ChunkedArray):
        try:
            values = pa.array(values, from_pandas=True)
        except (pa.ArrowException, TypeError, OverflowError):
            values = pa.array([_as_text(value) for value in values], pa.string())
    if isinstance(values, pa.ChunkedArray):
        values = values.combine_chunks()
    return plain(values)


def _holds_intervals(values: Any) -> bool:
    """Say whether these are pandas' intervals or periods, or categories of those, as `pandas.cut` gives."""
    dtype = getattr(values, "dtype", None)
    categories = getattr(dtype, "categories", None)
    return str(getattr(categories, "dtype", dtype)).startswith(("interval", "period"))


def is_missing(value: Any) -> bool:
    """Say whether a Python value is None, NaN, or pandas' `NA` or `NaT`."""
    if isinstance(value, float | np.floating | np.datetime64):
        return bool(np.isnan(value))
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def _as_text(value: Any) -> str | None:
    """Spell a Python value as `parse.texts` would spell it in a column of its own type."""
    if is_missing(value):
        return None
    if isinstance(value, list | tuple | set):
        return "|".join(_as_text(member) or "" for member in value)
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else str(value)
    return str(value).lower() if isinstance(value, bool | np.bool_) else str(value)


def json_column(values: Sequence[Any], kind: Kind | None = None) -> Column:
    """Convert the values that one key has in several JSON requests to an Arrow array.

    If any is a list of objects with a name and a value, all become named features of the type `parse.SPARSE`.

    Args:
        values: The key's value in each request, or None.
        kind: The feature's kind, if a policy has fixed it.
    """
    if kind == "category":
        return pa.array([_as_text(value) for value in values], pa.string())
    is_named = [isinstance(value, list) and bool(value) and isinstance(value[0], dict) for value in values]
    unnamed = column_of([None if named else value for value, named in zip(values, is_named, strict=True)])
    if not any(is_named):
        return unnamed
    of_named = [value if named else None for value, named in zip(values, is_named, strict=True)]
    pairs = pa.array(of_named, parse.SPARSE)
    is_vector = kind == "vector" if kind else holds_vectors(unnamed)
    return pc.if_else(is_named, pairs, parse.vector(unnamed)[0] if is_vector else parse.sparse(unnamed))
