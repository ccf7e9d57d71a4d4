"""Read JSON Lines and JSON arrays. Scalars are read as text, so that "007" and 7 stay what they are."""

import glob
import json
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offpolicy.data import limits
from offpolicy.data.arrays import Column, Table
from offpolicy.data.sources.base import Batch, Source, batch_rows, check_names
from offpolicy.data.sources.dialects import cause_of, connect
from offpolicy.data.sources.files import File
from offpolicy.errors import InputError, require

NOT_AN_OBJECT = "the line is not a JSON object.\nWrite one whole object on each line."
"""The problem of a line that does not parse."""
STRING = re.compile(r'"(?:[^"\\]|\\.)*+"')
"""A JSON string, inside which brackets do not count."""
MOST_RECORDS = 1 << 14
"""The most records that are parsed at once."""


def too_deep(text: str) -> bool:
    """Say whether JSON text is nested past the limit. Parsers recurse, and could run out of stack."""
    if text.count("{") + text.count("[") <= limits.JSON_DEPTH:
        return False
    brackets = np.array(re.findall(r"[\[\]{}]", STRING.sub("", text)), "U1")
    depths = np.cumsum(np.where(np.isin(brackets, ["[", "{"]), 1, -1))
    return bool(depths.max(initial=0) > limits.JSON_DEPTH)


def nested_too_deep(where: str) -> InputError:
    """Return the error for a record that is nested past the limit."""
    return InputError(f"{where}: nested deeper than {limits.JSON_DEPTH}, the limit.")


class Json(Source):
    """A file of JSON objects, one on each line or all in one array.

    Nested objects become columns such as `user.age`. A key that an object lacks is an empty cell. Opening it
    reads the whole file once, to find every key.

    Attributes:
        is_array: Whether the file is one array.
        pointers: The JSON pointer (RFC 6901) of each column.
        lists: The columns that hold arrays.
    """

    omits_empty_cells = True
    is_text = True

    def __init__(self, file: File, is_array: bool) -> None:
        self.file = file
        self.name = file.name
        self.is_array = is_array
        self.pointers: dict[str, str] = {}
        self.lists: set[str] = set()
        query = "SELECT json_group_structure(line) FROM objects WHERE line IS NOT NULL"
        for answer in self._query_batches(query):
            self._add_columns(json.loads(answer.column(0)[0].as_py() or "{}"), ())
        if not self.pointers:
            file.check_lines()
        require(self.pointers, f"{self.name} holds no JSON objects.\nWrite one whole object on each line.")
        self.columns = list(self.pointers)
        check_names(self.name, self.columns)

    def _add_columns(self, structure: Any, keys: tuple[str, ...]) -> None:
        """Add a column for each leaf of a structure that DuckDB found under this path of keys."""
        column = ".".join(keys)
        if isinstance(structure, dict):
            for name, inner in structure.items():
                self._add_columns(inner, (*keys, name))
        elif keys:
            self.pointers[column] = "".join("/" + name.replace("~", "~0").replace("/", "~1") for name in keys)
            if isinstance(structure, list):
                self.lists.add(column)

    def where(self, place: int) -> str:
        """Name a record of an array by its number, and any other by its line."""
        if self.is_array:
            return f"{self.name}, record {place + 1}"
        numbers = (number for number, line in enumerate(self.file.lines(), 1) if not line.isspace())
        return f"{self.name}, line {max(islice(numbers, place + 1))}"

    def _texts(self, rows: int) -> Iterator[Column]:
        """Yield the text of each record, in batches. A line that is not JSON is null."""
        import duckdb

        layout = "format = 'array'" if self.is_array else "format = 'newline_delimited', ignore_errors = true"
        query = f"""SELECT json::VARCHAR FROM read_json_objects($path, {layout},
            compression = 'uncompressed', hive_partitioning = false,
            maximum_object_size = {limits.LINE_BYTES})"""
        with self.file.as_utf8() as path, connect() as connection:
            try:
                answer = connection.sql(query, params={"path": glob.escape(str(path))})
                for batch in answer.to_arrow_reader(rows):
                    yield batch.column(0)
            except (duckdb.Error, pa.ArrowException, OSError) as error:
                self.file.check_lines()
                cause = cause_of(error).replace(str(path), self.name)
                what = "one whole JSON array of objects" if self.is_array else "JSON Lines"
                raise InputError(f"{self.name} is not {what}: {cause}") from None

    def _query_batches(self, query: str, rows: int = MOST_RECORDS, **values: Any) -> Iterator[Table]:
        """Run a query on each batch of records. `objects.line` is null where a record is no object."""
        objects = "WITH objects AS (SELECT if(starts_with(text, '{'), text::JSON, NULL) AS line FROM raw) "
        start = 0
        with connect() as connection:
            for texts in self._texts(rows):
                brackets = pc.add(pc.count_substring(texts, "{"), pc.count_substring(texts, "["))
                for row in np.flatnonzero(np.asarray(brackets.fill_null(0)) > limits.JSON_DEPTH):
                    if too_deep(texts[row].as_py()):
                        raise nested_too_deep(self.where(start + int(row)))
                start += len(texts)
                connection.register("raw", pa.table({"text": texts}))
                yield connection.sql(objects + query, params=values or None).to_arrow_table()

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        """Yield these keys of every record, as text or as lists of text."""
        cells = "".join(
            f", try_cast(try_cast(cell[{index}] AS JSON) AS VARCHAR[])"
            if name in self.lists
            else f", cell[{index}]"
            for index, name in enumerate(columns, 1)
        )
        query = f"""SELECT is_bad {cells} FROM (
            SELECT line IS NULL AS is_bad, json_extract_string(line, $paths) AS cell FROM objects)"""
        paths = [self.pointers[name] for name in columns] or ["/"]
        start = 0
        for answer in self._query_batches(
            query, min(batch_rows(len(self.columns)), MOST_RECORDS), paths=paths
        ):
            faults = dict.fromkeys(np.flatnonzero(answer.column(0).to_numpy()).tolist(), NOT_AN_OBJECT)
            arrays = {name: answer.column(index).combine_chunks() for index, name in enumerate(columns, 1)}
            yield Batch(arrays, np.arange(start, start + len(answer)), faults)
            start += len(answer)
