"""JSON Lines and JSON arrays. Scalars are read as text, so that "007" and 7 stay what they are."""

import glob
import json
import re
import shutil
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from offpolicy.data import limits
from offpolicy.data.arrays import Table
from offpolicy.data.scratch import needing_room
from offpolicy.data.sources.base import Batch, Source, batch_rows, check_names
from offpolicy.data.sources.files import File
from offpolicy.errors import InputError, require

NOT_AN_OBJECT = "the line is not a JSON object.\nWrite one whole object on each line."
STRING = re.compile(r'"(?:[^"\\]|\\.)*+"')


def too_deep(text: str) -> bool:
    if text.count("{") + text.count("[") <= limits.JSON_DEPTH:
        return False
    letters = (
        np.frombuffer(STRING.sub("", text).encode(errors="replace"), np.uint8) | 32
    )  # [ and ] become { and }
    return bool(
        np.cumsum((letters == ord("{")).astype(int) - (letters == ord("}"))).max(initial=0)
        > limits.JSON_DEPTH
    )


def json_lines(file: File) -> Iterator[tuple[int, str]]:
    """The numbered lines that are not empty."""
    for number, line in enumerate(file.lines(), 1):
        if too_deep(line):
            raise InputError(
                f"{file.name}, line {number}: nested deeper than {limits.JSON_DEPTH}, the limit."
            )
        if not line.isspace():
            yield number, line


class JsonLines(Source):
    """Nested objects become columns such as `user.age`; a key that a line lacks is an empty cell."""

    omits_empty_cells = True
    is_text = True

    def __init__(self, file: File) -> None:
        self.file, self.name = file, file.name
        self.paths: dict[str, tuple[str, bool]] = {}
        for _, answer in self._ask(
            "SELECT json_group_structure(line) FROM objects WHERE line IS NOT NULL", 1 << 14
        ):
            self._add(json.loads(answer.column(0)[0].as_py() or "{}"), ())
        require(self.paths, f"{self.name} holds no JSON objects.\nWrite one whole object on each line.")
        self.columns = list(self.paths)
        check_names(self.name, self.columns)

    def _add(self, structure: Any, keys: tuple[str, ...]) -> None:
        if isinstance(structure, dict):
            for name, inner in structure.items():
                self._add(inner, (*keys, name))
        elif keys and (structure != "NULL" or ".".join(keys) not in self.paths):
            pointer = "".join("/" + name.replace("~", "~0").replace("/", "~1") for name in keys)
            self.paths[".".join(keys)] = pointer, isinstance(structure, list)

    def _ask(
        self, query: str, rows: int, values: dict[str, Any] | None = None
    ) -> Iterator[tuple[list[int], Table]]:
        """Run a query on each run of lines; `objects.line` is null where a line is no object."""
        import duckdb

        lines = json_lines(self.file)
        with duckdb.connect(config={"threads": 1}) as connection:
            while run := list(islice(lines, rows)):
                connection.register("raw", pa.table({"text": [line for _, line in run]}))
                objects = """WITH objects AS (SELECT CASE WHEN starts_with(ltrim(text, ' ' || chr(9)), '{')
                             THEN try_cast(text AS JSON) END AS line FROM raw) """
                answer = connection.sql(objects + query, params=values).to_arrow_table()
                yield [number for number, _ in run], answer

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        picked = [self.paths[name] for name in columns]
        cells = "".join(
            f", try_cast(try_cast(cell[{k}] AS JSON) AS VARCHAR[])" if is_list else f", cell[{k}]"
            for k, (_, is_list) in enumerate(picked, 1)
        )
        query = (
            f"SELECT bad {cells} FROM (SELECT line IS NULL AS bad, json_extract_string(line, "
            "$paths) AS cell FROM objects)"
        )
        paths = [pointer for pointer, _ in picked] or ["/"]
        for numbers, answer in self._ask(
            query, min(batch_rows(len(self.columns)), 1 << 14), {"paths": paths}
        ):
            faults = dict.fromkeys(np.flatnonzero(answer.column(0).to_numpy()).tolist(), NOT_AN_OBJECT)
            arrays = {name: answer.column(k).combine_chunks() for k, name in enumerate(columns, 1)}
            yield Batch(arrays, np.array(numbers), faults)


class JsonArray(JsonLines):
    """One array of objects, which is first written out with one on each line."""

    def __init__(self, file: File) -> None:
        import duckdb

        copy = file.stand_in()
        query = f"""SELECT json(json)::VARCHAR FROM read_json_objects($path, format = 'array',
            compression = 'none', hive_partitioning = false, maximum_object_size = {limits.LINE_BYTES})"""
        with (
            file.open_text() as text,
            copy.path.open("w", encoding="utf-8", errors="surrogateescape") as plain,
        ):
            shutil.copyfileobj(text, plain)
        lines = file.stand_in()
        try:
            with (
                needing_room(),
                duckdb.connect(config={"threads": 1}) as connection,
                lines.path.open("w", encoding="utf-8") as out,
            ):
                connection.execute("SET enable_progress_bar = false")
                for batch in connection.sql(
                    query, params={"path": glob.escape(str(copy.path))}
                ).to_arrow_reader(1 << 14):
                    out.writelines(f"{record}\n" for record in batch.column(0).to_pylist())
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            cause = str(error).splitlines()[0].rpartition("Error: ")[2].replace(str(copy.path), file.name)
            raise InputError(f"{file.name} is not one whole JSON array of objects: {cause}") from None
        super().__init__(lines)

    def where(self, place: int) -> str:
        return f"{self.name}, record {place}"
