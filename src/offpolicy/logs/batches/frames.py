"""Columns as the user's own model wants them: a pandas DataFrame, typed as pandas would have read them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from offpolicy.data.arrays import Column, Index
from offpolicy.data.cells import parse
from offpolicy.data.inspection.inspector import Inspector
from offpolicy.data.sources.base import INDEX_COLUMN, Source, key
from offpolicy.data.sources.journal_format import is_reserved

Wanted = Mapping[str, bool]
"""Column names, each with whether it is known to hold text even where that looks like numbers."""


@dataclass(frozen=True)
class Frame:
    """The raw columns of some rows, which can be indexed and joined like the other fields of `Contexts`."""

    table: Any
    """A pandas DataFrame."""

    def __getitem__(self, rows: Index) -> "Frame":
        return Frame(self.table.iloc[rows])

    @staticmethod
    def join(parts: Sequence["Frame"]) -> "Frame":
        """Return the rows of several frames, one after another."""
        import pandas as pd

        return Frame(pd.concat([part.table for part in parts], ignore_index=True))

    @staticmethod
    def of(inspector: Inspector, wanted: Wanted) -> "Frame":
        """Read the wanted columns of the inspector's batch."""
        import pandas as pd

        source = inspector.source
        columns = {
            name: _typed(inspector.raw(name), source, name, is_text) for name, is_text in wanted.items()
        }
        rows = pd.RangeIndex(len(inspector.batch))
        return Frame(pd.DataFrame({name: column.to_pandas() for name, column in columns.items()}, index=rows))


def unreserved(source: Source) -> Wanted:
    """Return the columns that count as features where no log says which do.

    Those are all but a saved index and the columns under a role's usual name.
    """
    return {
        name: False
        for name in source.columns
        if not is_reserved(name) and not INDEX_COLUMN.fullmatch(key(name))
    }


def _typed(column: Column, source: Source, name: str, is_text: bool) -> Column:
    """Give a raw column the type that pandas would give it. With `is_text`, text stays text."""
    if source.find(name) in source.coded:
        return column.cast(pa.string())
    if pa.types.is_null(column.type) or pa.types.is_decimal(column.type):
        return column.cast(pa.float64())
    if not source.is_text or is_text:
        return column
    if parse.is_list(column.type):
        with suppress(pa.ArrowInvalid):
            return column.cast(pa.list_(pa.float64()))
        return column
    if not parse.is_text(column.type):
        return column
    return _typed_text(column, source)


def _typed_text(column: Column, source: Source) -> Column:
    """Turn text into booleans, integers or floats if every cell is one, and otherwise leave it."""
    lower_case = pc.utf8_lower(column).drop_null()
    if len(lower_case) and pc.all(pc.is_in(lower_case, pa.array(["true", "false"]))).as_py():
        return column.cast(pa.bool_())
    values, is_word = parse.numbers(column, source.decimal_mark)
    if is_word is not None:
        return column
    if pc.any(pc.match_substring_regex(lower_case, r"^(y|n|t|f|yes|no|0\d+)$")).as_py():
        return column  # yes, no and 007 parse as numbers here, but the model knows them as text
    with suppress(pa.ArrowInvalid):
        return column.cast(pa.int64())
    return pa.array(values)
