"""Dates and times, as seconds since 1970 in UTC, in the spellings that exports use."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offpolicy.data.arrays import Column, Floats
from offpolicy.data.cells import parse
from offpolicy.data.cells.parse import DateKind
from offpolicy.data.cells.spelling import Mark
from offpolicy.errors import InputError

CLOCKS = ("", " %H:%M:%S", " %H:%M", " %H:%M:%S.%f", " %I:%M:%S %p", " %I:%M %p")
NAMED_MONTHS = ("%d/%b/%y", "%d/%b/%Y", "%d/%B/%Y", "%b/%d/%Y", "%B/%d/%Y", "%Y/%m/%d")
TWO_FIELDS = r"^(?P<first>\d{1,2})(?P<mark>[-/.])(?P<second>\d{1,2})[-/.]\d{2}"
DATE = (
    r"(?i)^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/]\d\d?[-/](\d\d|\d{4})|\d\d?\.\d\d?\.\d{4}"
    r"|([a-z]+, )?(\d\d?[-/ ][a-z]{3,9}[-/ ,]+|[a-z]{3,9} \d\d?,? )(\d\d|\d{4}))($|[T ,:])"
)
"""How a date begins. A version such as 10.2.13 is none."""
EPOCH_UNITS = (1.0, 1e3, 1e6, 1e9)
EPOCH_SECONDS = (1e8, 1e10)
"""From 1973 to 2286. A number in this range, in any of those units, can be a time."""
SERIAL_OF_1970, SERIALS = 25_569, (10_000, 80_000)


@dataclass(frozen=True)
class Order:
    """What some cells show about dates like 01/02/2024."""

    kind: DateKind = "date"
    doubtful: str | None = None
    """A cell that can be read both ways."""

    @staticmethod
    def of(column: Column) -> "Order":
        if not parse.is_text(column.type):
            return Order()
        written = parse.texts(column)
        written = written.filter(pc.match_substring_regex(written, TWO_FIELDS))
        fields = pc.extract_regex(written, TWO_FIELDS)
        first, second = (np.asarray(fields.field(name).cast(pa.int32())) for name in ("first", "second"))
        if (first > 12).any() or "." in pc.unique(fields.field("mark")).to_pylist():
            return Order("day-first date")
        if (second > 12).any():
            return Order("month-first date")
        return Order(doubtful=next((cell.as_py() for cell in written.filter(first != second)), None))

    def __add__(self, other: "Order") -> "Order":
        return Order(other.kind if self.kind == "date" else self.kind, self.doubtful or other.doubtful)

    @property
    def doubt(self) -> str | None:
        if self.kind != "date" or self.doubtful is None:
            return None
        return (
            f"{self.doubtful} could be day/month or month/day, and no row settles it.\n"
            "Write the dates as year-month-day."
        )


def order_of(columns: Iterable[Column], where: str) -> DateKind:
    """Settled by the first cell that can be read in only one way."""
    order = Order()
    for column in columns:
        order += Order.of(column)
        if order.kind != "date" or (order.doubtful is None and column.null_count < len(column)):
            break
    if order.doubt:
        raise InputError(f"{where}: {order.doubt}")
    return order.kind


def is_date(kind: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(kind) or pa.types.is_date(kind))


def seconds(column: Column, kind: DateKind, mark: Mark = ".") -> Floats:
    """NaN where a cell is no time. Plain numbers are kept as they are: only their order matters."""
    if is_date(column.type):
        return _of_timestamps(column)
    if parse.is_text(column.type):
        for zone in (None, "UTC"):  # Arrow takes ISO times either all with a zone, or all without
            with suppress(pa.ArrowInvalid):
                return _of_timestamps(column.cast(pa.string()).cast(pa.timestamp("us", zone)))
    values, words = parse.numbers(column, mark)
    if words is None:
        return values
    written = parse.ids(column)
    return np.append(_of_spelled(written.vocabulary.names, kind), np.nan)[written.codes]


def _of_timestamps(column: Column) -> Floats:
    return parse.numbers(column.cast(pa.timestamp("us"), safe=False).cast(pa.int64()))[0] / 1e6


def _of_spelled(cells: Column, kind: DateKind) -> Floats:
    import duckdb

    order = "%d/%m" if kind == "day-first date" else "%m/%d"
    days = (f"{order}/%y", f"{order}/%Y", *NAMED_MONTHS)
    formats = [day + clock + zone for zone in ("", "%z") for day in days for clock in CLOCKS]
    cells = pc.replace_substring_regex(cells, r"^[A-Za-z]+, ", "")  # the day of the week
    cells = pc.replace_substring_regex(cells, r" ?(UTC|GMT|Z)$", "+00")
    cells = pc.replace_substring_regex(cells, r" ([-+]\d\d(:?\d\d)?)( [A-Z]{3,4})?$", r"\1")
    slashed = pc.replace_substring_regex(cells, r"^(\w+)[-/., ]+(\w+)[-/., ]+(\d+)[,:]? ?", r"\1/\2/\3 ")
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        connection.execute("SET TimeZone = 'UTC'")
        connection.register("cells", pa.table({"cell": cells, "slashed": pc.utf8_rtrim_whitespace(slashed)}))
        parsed = connection.sql(
            r"""SELECT coalesce(
                    epoch(CASE WHEN regexp_matches(cell, '^\d{4}-') THEN try_cast(cell AS TIMESTAMPTZ) END),
                    epoch(try_strptime(slashed, $formats)))
                FROM cells""",
            params={"formats": formats},
        ).to_arrow_table()
    return parse.numbers(parsed.column(0).combine_chunks())[0]


def from_epoch(values: Floats, serials: bool = False) -> Floats:
    """Seconds to nanoseconds since 1970, or a date such as 20240331, as seconds. NaN for other numbers.

    With `serials`, a spreadsheet's count of days is a date too.
    """
    is_serial = serials & (values > SERIALS[0]) & (values < SERIALS[1])
    found = np.where(is_serial, np.round((values - SERIAL_OF_1970) * 86400), np.nan)
    for unit in EPOCH_UNITS:
        fits = (values >= EPOCH_SECONDS[0] * unit) & (values < EPOCH_SECONDS[1] * unit)
        found[fits] = values[fits] / unit
    if (digits := (values > 19e6) & (values < 22e6)).any():
        days = pc.strptime(parse.texts(pa.array(values[digits])), "%Y%m%d", "s", error_is_null=True)
        found[digits] = _of_timestamps(days)
    return found


def moments(column: Column, kind: DateKind, serials: bool = False) -> Floats:
    """Like `seconds`, for a column that must hold real times."""
    if is_date(column.type):
        return _of_timestamps(column)
    found = seconds(column, kind)
    return found if is_written_out(column) else from_epoch(found, serials)


def is_written_out(column: Column) -> bool:
    """Whether some cell is text that begins as a date does."""
    return parse.is_text(column.type) and bool(
        pc.any(pc.match_substring_regex(parse.texts(column), DATE)).as_py()
    )
