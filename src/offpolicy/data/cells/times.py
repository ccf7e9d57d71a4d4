"""Read dates and times, in the spellings that exports use, as seconds since 1970 in UTC."""

import warnings
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from offpolicy.data.arrays import Bools, Column, Floats
from offpolicy.data.cells import parse, zones
from offpolicy.data.cells.formulas import matches
from offpolicy.data.cells.kinds import DateKind
from offpolicy.data.cells.spelling import Mark
from offpolicy.errors import InputError

TWO_FIELDS = r"^(?P<first>\d{1,2})(?P<mark>[-/.])(?P<second>\d{1,2})[-/.]\d{2}"
"""The start of a date like 01/02/2024, whose first two fields are the day and the month in either order."""
DATE = (
    r"(?i)^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/]\d\d?[-/](\d\d|\d{4})|\d\d?\.\d\d?\.\d{4}"
    r"|\d{8}T\d{4}(\d\d)?Z?"
    r"|([a-z]+, )?(\d\d?[-/ ][a-z]{3,9}[-/ ,]+|[a-z]{3,9} \d\d?,? )(\d\d|\d{4}))($|[T ,:])"
)
"""The start of any written-out date. A version such as 10.2.13 does not match."""
CLOCK_AND_ZONE = r"(?i)^(?P<local>.*?\d:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[ap]m\b)?|.*) *(?P<zone>.*)$"
"""A written time, split into everything up to the end of its clock, and the zone that follows."""
COMPACT_YEARS = (1990, 2100)
"""The years within which a number such as 2026070112 is taken for a date and an hour."""
EPOCH_UNITS = (1.0, 1e3, 1e6, 1e9)
"""The number of seconds, milliseconds, microseconds and nanoseconds in a second."""
EPOCH_SECONDS = (1e8, 1e10)
"""The years 1973 to 2286, in seconds. A number in this range, in any of those units, can be a time."""
SERIAL_OF_1970 = 25_569
"""The serial of 1 January 1970. A serial is a spreadsheet's date: a count of days."""
SERIALS = (10_000, 80_000)
"""The range of numbers that can be serials, from 1927 to 2119."""
RECENT_SECONDS = (6e8, 2.6e9)
"""The years 1989 to 2052, in seconds."""


@dataclass(frozen=True)
class Order:
    """The order of day and month in dates like 01/02/2024, as far as some cells show it.

    The evidence of several batches is merged with `+`, and the first that settles the order wins.
    """

    kind: DateKind = "date"
    """The order, or "date" if no cell has settled it."""
    doubtful: str | None = None
    """The first cell that can be read both ways, if there is one."""

    @staticmethod
    def of(column: Column) -> "Order":
        """Work out the order from a column. A field above 12 is a day, and dotted dates are day first."""
        if not parse.is_text(column.type):
            return Order()
        written = parse.texts(column)
        written = written.filter(pc.match_substring_regex(written, TWO_FIELDS))
        fields = pc.extract_regex(written, TWO_FIELDS)
        first, second = (np.asarray(fields.field(name).cast(pa.int32())) for name in ("first", "second"))
        if (first > 12).any():
            return Order("day-first date")
        if (second > 12).any():
            return Order("month-first date")
        if "." in pc.unique(fields.field("mark")).to_pylist():
            return Order("day-first date")
        return Order(doubtful=next((cell.as_py() for cell in written.filter(first != second)), None))

    def __add__(self, other: "Order") -> "Order":
        return Order(other.kind if self.kind == "date" else self.kind, self.doubtful or other.doubtful)

    @property
    def doubt(self) -> str | None:
        """The message for a user if the order matters and is not settled, and otherwise None."""
        if self.kind != "date" or self.doubtful is None:
            return None
        return (
            f"{self.doubtful} could be day/month or month/day, and no row settles it.\n"
            "Write the dates as year-month-day."
        )


def order_of(files: Iterable[Iterable[Column]], where: str) -> DateKind:
    """Work out how dates like 01/02/2024 are read in a column, or refuse if that stays in doubt.

    The first batch that can be read in only one way settles it. A file whose first batch has no such dates
    is not read further.

    Args:
        files: For each file, the column's batches.
        where: The file and the column, to start an error message with.
    """
    order = Order()
    for batches in files:
        for column in batches:
            order += Order.of(column)
            if order.kind != "date":
                return order.kind
            has_cells = column.null_count < len(column)
            if order.doubtful is None and has_cells and not _has_two_fields(column):
                break
    if order.doubt:
        raise InputError(f"{where}: {order.doubt}")
    return order.kind


def _has_two_fields(column: Column) -> bool:
    """Say whether some cell is a date like 01/02/2024."""
    return parse.is_text(column.type) and bool(matches(parse.texts(column), TWO_FIELDS).any())


def is_date(kind: pa.DataType) -> bool:
    """Say whether an Arrow type is a timestamp or a date."""
    return bool(pa.types.is_timestamp(kind) or pa.types.is_date(kind))


def seconds(column: Column, kind: DateKind, mark: Mark = ".") -> Floats:
    """Read dates as seconds since 1970, with NaN where a cell is no time.

    A number such as 20240331 is a date. Other numbers are kept as they are, since only their order matters.
    """
    if is_date(column.type):
        return _of_timestamps(column)
    if parse.is_text(column.type):
        for zone in (None, "UTC"):  # Arrow takes ISO times either all with a zone, or all without
            with suppress(pa.ArrowInvalid):
                return _of_timestamps(column.cast(pa.string()).cast(pa.timestamp("us", zone)))
    values, words = parse.numbers(column, mark)
    if words is None:
        return _with_compact_dates(values)
    written = parse.ids(column)
    return np.append(_of_spelled(written.vocabulary.names, kind), np.nan)[written.codes]


def _of_timestamps(column: Column) -> Floats:
    """Return Arrow timestamps or dates as seconds since 1970, with NaN for null."""
    return parse.numbers(column.cast(pa.timestamp("us"), safe=False).cast(pa.int64()))[0] / 1e6


def _with_compact_dates(values: Floats) -> Floats:
    """Read numbers such as 20240331 and 202403311405 as seconds, if most numbers are such dates.

    The rest then become NaN. Otherwise the values are returned as they are.
    """
    for layout in ("%Y%m%d", "%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S"):
        one_year = 100.0 ** (layout.count("%") - 1)
        in_range = (values >= COMPACT_YEARS[0] * one_year) & (values < COMPACT_YEARS[1] * one_year)
        if 2 * np.count_nonzero(in_range) <= np.count_nonzero(values > 0):
            continue
        digits = parse.texts(pa.array(values[in_range]))
        dates = pc.strptime(digits, layout, "s", error_is_null=True)
        is_real = parse.flags(pc.equal(pc.strftime(dates, layout), digits))
        if is_real.mean() > 0.5:
            as_seconds = np.full(len(values), np.nan)
            as_seconds[in_range] = np.where(is_real, _of_timestamps(dates), np.nan)
            return as_seconds
    return values


def _year_first(cells: Column, kind: DateKind) -> Column:
    """Rewrite dates like 01/02/2024 as year-month-day, so that pandas has no order to guess.

    A cell becomes null if it is no date, or does not fit the order.
    """
    order = Order.of(cells) if kind == "date" else Order(kind)
    is_usable = matches(cells, DATE)
    if order.doubt:
        is_usable &= ~matches(cells, TWO_FIELDS)
    # A year of two digits lies from 1969 to 2068.
    two_fields = r"^(\d\d?[-/.]\d\d?[-/.])"
    cells = pc.replace_substring_regex(cells, two_fields + r"(69|[7-9]\d)\b", r"\119\2")
    cells = pc.replace_substring_regex(cells, two_fields + r"(\d\d)\b", r"\120\2")
    rewritten = r"\3-\2-\1" if order.kind == "day-first date" else r"\3-\1-\2"
    cells = pc.replace_substring_regex(cells, r"^(\d\d?)[-/.](\d\d?)[-/.](\d{4})", rewritten)
    is_usable &= ~matches(cells, r"^\d{4}[-/.](1[3-9]|[2-9]\d)")  # a month above 12
    return pc.if_else(is_usable, cells, None)


def _clock_and_zone(cells: Column) -> tuple[Column, Column]:
    """Split written times into the local time and its zone, which is "" where there is none."""
    cells = pc.replace_substring_regex(cells, r"(/\d{4}):", r"\1 ")  # as in Apache's 31/Mar/2024:14:05:00
    local, zone = pc.extract_regex(cells, CLOCK_AND_ZONE).flatten()
    return local, zone.fill_null("")


def _of_spelled(cells: Column, kind: DateKind) -> Floats:
    """Read written-out times as seconds since 1970, with NaN where a cell or its zone cannot be read."""
    local, zone = _clock_and_zone(_year_first(cells, kind))
    instants = _local_times(local)
    for name in zone.unique().to_pylist():
        rows = parse.flags(pc.equal(zone, name))
        instants[rows] = _in_utc(instants[rows], name)
    return _of_timestamps(pa.array(instants))


def _local_times(cells: Column) -> NDArray[np.datetime64]:
    """Read times without zones with pandas. It is given no zones, because it drops those that it doubts."""
    import pandas as pd

    written = np.array(cells.to_pylist(), object)
    local = np.full(len(written), np.datetime64("NaT", "us"))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that it found no format, and so reads cell by cell
        for layout in (None, "mixed"):  # the format of the first cell is fast, and "mixed" reads the rest
            unread = np.isnat(local)
            read = pd.to_datetime(written[unread], format=layout, errors="coerce", utc=True)
            local[unread] = read.tz_localize(None).to_numpy()
    return local


def _in_utc(local: NDArray[np.datetime64], zone: str) -> NDArray[np.datetime64]:
    """Convert local times to UTC. An unknown zone gives NaT, as does an hour that clocks skip or repeat."""
    import pandas as pd

    offset = zones.seconds_ahead(zone)
    if offset is not None:
        return local - np.timedelta64(offset, "s")
    if zones.is_place(zone):
        placed = pd.DatetimeIndex(local).tz_localize(zone, ambiguous="NaT", nonexistent="NaT")
        return np.asarray(placed.tz_convert(None).to_numpy())
    return np.full(len(local), np.datetime64("NaT", "us"))


def has_unclear_zone(column: Column) -> Bools:
    """Say which cells are times that end in an abbreviation which names no single zone."""
    if not parse.is_text(column.type):
        return np.zeros(len(column), bool)
    cells = parse.texts(column)
    zone = _clock_and_zone(cells)[1]
    unclear = [name for name in zone.unique().to_pylist() if not zones.is_known(name)]
    is_unclear = parse.flags(pc.is_in(zone, pa.array(unclear, pa.string())))
    return np.asarray(is_unclear & matches(zone, "^[A-Z]{2,5}$") & matches(cells, DATE))


def from_epoch(values: Floats, serials: bool = False) -> Floats:
    """Turn times since 1970 into seconds, guessing each one's unit from its size. Other numbers become NaN.

    With `serials`, a spreadsheet's count of days is a date too.
    """
    is_serial = serials & (values > SERIALS[0]) & (values < SERIALS[1])
    as_seconds = np.where(is_serial, np.round((values - SERIAL_OF_1970) * 86400), np.nan)
    for unit in EPOCH_UNITS:
        fits = (values >= EPOCH_SECONDS[0] * unit) & (values < EPOCH_SECONDS[1] * unit)
        as_seconds[fits] = values[fits] / unit
    return as_seconds


def are_recent(values: Floats) -> Bools:
    """Say which numbers, read as times, lie between 1989 and 2052."""
    as_seconds = from_epoch(_with_compact_dates(values), serials=True)
    return np.asarray((as_seconds > RECENT_SECONDS[0]) & (as_seconds < RECENT_SECONDS[1]))


def moments(column: Column, kind: DateKind, serials: bool = False) -> Floats:
    """Read a column that must hold real times as seconds since 1970.

    Unlike `seconds`, this reads a plain number as `from_epoch` does, so one that can be no time is NaN.
    """
    values = seconds(column, kind)
    if is_date(column.type) or is_written_out(column):
        return values
    are_nanoseconds = values >= EPOCH_SECONDS[0] * 1e9
    if are_nanoseconds.any():
        with suppress(pa.ArrowInvalid):  # a float cannot hold all their digits, so they are cut as integers
            nanoseconds = parse.texts(column).cast(pa.int64()).cast(pa.timestamp("ns"))
            values = np.where(are_nanoseconds, _of_timestamps(nanoseconds), values)
    return from_epoch(values, serials)


def is_written_out(column: Column) -> bool:
    """Say whether some cell is text that begins as a date does."""
    if not parse.is_text(column.type):
        return False
    return bool(pc.any(pc.match_substring_regex(parse.texts(column), DATE)).as_py())
