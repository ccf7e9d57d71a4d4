"""The time column, as seconds, in the spellings that exports use."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offpolicy.data.arrays import Column, Floats
from offpolicy.data.cells import parse
from offpolicy.errors import require

CLOCKS = ("", " %H:%M:%S", " %H:%M", " %H:%M:%S.%f", " %I:%M:%S %p", " %I:%M %p")
NAMED_MONTHS = ("%d/%b/%y", "%d/%b/%Y", "%d/%B/%Y", "%b/%d/%Y", "%B/%d/%Y", "%Y/%m/%d")
TWO_FIELDS = r"^(?P<first>\d{1,2})(?P<mark>[-/.])(?P<second>\d{1,2})[-/.]\d{2}"


def days_come_first(columns: Iterable[Column], where: str) -> bool:
    """Settle dates like 01/02/2024 by the first that can be read in only one way."""
    doubtful = None
    for column in columns:
        if parse.is_number(column.type) or pa.types.is_temporal(column.type):
            continue
        written = parse.ids(column).vocabulary.names
        written = written.filter(pc.match_substring_regex(written, TWO_FIELDS))
        if not len(written) and doubtful is None:
            break
        fields = pc.extract_regex(written, TWO_FIELDS)
        first, second = (np.asarray(fields.field(name).cast(pa.int32())) for name in ("first", "second"))
        if (first > 12).any() or "." in pc.unique(fields.field("mark")).to_pylist():
            return True
        if (second > 12).any():
            return False
        if (first != second).any():
            doubtful = written[int(np.argmax(first != second))]
    require(
        doubtful is None,
        f"{where}: {doubtful} could be day/month or month/day, and no row settles it.\n"
        "Write the dates as year-month-day.",
    )
    return False


def seconds(column: Column, day_first: bool, decimal_comma: bool) -> Floats:
    """NaN where a cell is no time. Plain numbers are kept as they are: only their order matters."""
    if pa.types.is_temporal(column.type):
        moments = column.cast(pa.timestamp("us"), safe=False).cast(pa.int64())
        return parse.numbers(moments)[0] / 1e6
    values, words = parse.numbers(column, decimal_comma)
    if words is None:
        return values
    import duckdb

    written = parse.ids(column)
    order = "%d/%m" if day_first else "%m/%d"
    formats = [day + clock for day in (f"{order}/%y", f"{order}/%Y", *NAMED_MONTHS) for clock in CLOCKS]
    with duckdb.connect() as connection:
        connection.execute("SET TimeZone = 'UTC'")
        connection.register("cells", pa.table({"cell": written.vocabulary.names}))
        parsed = connection.sql(
            r"""SELECT coalesce(
                    epoch(CASE WHEN regexp_matches(cell, '^\d{4}-') THEN try_cast(cell AS TIMESTAMPTZ) END),
                    epoch(try_strptime(regexp_replace(
                        cell, '^(\w+)[-/., ]+(\w+)[-/., ]+(\d+),?', '\1/\2/\3'), $formats)))
                FROM cells""",
            params={"formats": formats},
        ).to_arrow_table()
    return np.append(parse.numbers(parsed.column(0).combine_chunks())[0], np.nan)[written.codes]
