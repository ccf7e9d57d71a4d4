"""Sources that wrap another, to cache its batches, add columns, or keep slates together."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from offpolicy.data import limits
from offpolicy.data.arrays import Ints
from offpolicy.data.cells import parse
from offpolicy.data.notices import Notice, listed
from offpolicy.data.sources.base import BATCH_ROWS, Batch, Delays, Source, check_names, key


class Wrapper(Source):
    """A source that describes itself as the wrapped `source` does. A subclass provides the batches.

    The attributes are copied, so a subclass may change its own. They are explained in `Source`.
    """

    def __init__(self, source: Source) -> None:
        self.source = source
        self.name = source.name
        self.columns = source.columns

        self.is_text = source.is_text
        self.decimal_mark = source.decimal_mark
        self.coded = source.coded
        self.omits_empty_cells = source.omits_empty_cells
        self.lacking = source.lacking
        self.is_final = source.is_final

        self.defaults = source.defaults
        self.bookkeeping = source.bookkeeping
        self.clock = source.clock
        self.unexplored = source.unexplored

        self.space = source.space
        self.describes_actions = source.describes_actions
        self.logged_range = source.logged_range
        self.points = source.points
        self.whole_slates = source.whole_slates

        self.slate_rewards = source.slate_rewards
        self.awaits_rewards = source.awaits_rewards

    @property
    def notices(self) -> list[Notice]:
        """The wrapped source's warnings."""
        return self.source.notices

    def where(self, place: int) -> str:
        """Name a row as the wrapped source does."""
        return self.source.where(place)

    def count_rows(self) -> int | None:
        """Return the wrapped source's number of rows, if it knows that."""
        return self.source.count_rows()

    def is_last(self, place: int) -> bool:
        """Say whether this is the wrapped source's last row."""
        return self.source.is_last(place)

    def delays(self) -> Delays | None:
        """Return the delays of the wrapped source's rewards, if it records them."""
        return self.source.delays()


class Held(Wrapper):
    """A small text file that is read once, and then kept in memory for all the passes over it."""

    _batches: list[Batch] | None = None

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        """Yield the kept batches, which have every column."""
        if self._batches is None:
            self._batches = list(self.source.batches(self.columns))
        return iter(self._batches)


class Widened(Wrapper):
    """A source with extra columns that are the same in every row, and perhaps extra warnings.

    Args:
        source: The source. Its own columns come first, and win over constants of the same name.
        constants: The text in each extra column, or None for an empty column.
        notices: Warnings to put before the source's own.
    """

    def __init__(
        self, source: Source, constants: Mapping[str, str | None], notices: Sequence[Notice] = ()
    ) -> None:
        super().__init__(source)
        self.constants = {name: value for name, value in constants.items() if source.find(name) is None}
        self.columns = [*source.columns, *self.constants]
        self._extra_notices = notices
        check_names(self.name, self.columns)

    @property
    def notices(self) -> list[Notice]:
        """The extra warnings, and then the source's own."""
        return [*self._extra_notices, *self.source.notices]

    def pieces(self) -> list[Source]:
        """Return the source's pieces, each with the same extra columns."""
        pieces: list[Source] = []
        for part in self.source.pieces():
            piece = copy.copy(self)
            piece.source = part
            pieces.append(piece)
        return pieces

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        """Yield the source's batches, with those of the extra columns that are asked for."""
        for batch in self.source.batches([name for name in columns if name not in self.constants]):
            added = {
                name: pa.repeat(pa.scalar(value, pa.string()), len(batch))
                for name, value in self.constants.items()
                if name in columns
            }
            yield replace(batch, columns={**batch.columns, **added})


def aligned(sources: Sequence[Source], only_omitted: bool = False) -> list[Source]:
    """Give each source the columns that only the others have, as empty columns.

    A format's bookkeeping columns and the `propensity_<logger>` columns are not passed on. With
    `only_omitted`, only sources whose format omits empty cells get new columns.
    """
    spellings: dict[str, str] = {}
    for source in sources:
        for name in source.columns:
            if name not in source.bookkeeping and not key(name).startswith("propensity_"):
                spellings.setdefault(key(name), name)
    widened: list[Source] = []
    for source in sources:
        absent = [name for name in spellings.values() if source.find(name) is None]
        if absent and (source.omits_empty_cells or not only_omitted):
            source = Widened(source, dict.fromkeys(absent))
            source.lacking = () if source.omits_empty_cells else tuple(absent)
        widened.append(source)
    return widened


def missing_columns(sources: Sequence[Source], used: Sequence[str]) -> list[Notice]:
    """Return a warning if some of the `aligned` sources lack a column that is used, or else nothing."""
    used_keys = set(map(key, used))
    files: list[str] = []
    names: list[str] = []
    for source in sources:
        lacking = [name for name in source.lacking if key(name) in used_keys]
        if lacking:
            files.append(source.name)
            names += lacking
    if not files:
        return []
    files = list(dict.fromkeys(files))
    names = list(dict.fromkeys(names))
    message = (
        f"Not every file has {listed(names)}: in {listed(files, 3)} such cells count as empty. "
        "If a column was renamed, give it one name."
    )
    return [Notice("missing-columns", message)]


def _joined(batches: Sequence[Batch]) -> Batch:
    """Concatenate batches that have the same columns."""
    faults = {}
    start = 0
    for batch in batches:
        for row, fault in batch.faults.items():
            faults[start + row] = fault
        start += len(batch)
    columns = {
        name: pa.concat_arrays([batch.columns[name] for batch in batches]) for name in batches[0].columns
    }
    return Batch(columns, np.concatenate([batch.places for batch in batches]), faults)


def _taken(batch: Batch, rows: Ints) -> Batch:
    """Return the rows of a batch at these positions, with their faults."""
    faulty = np.flatnonzero(np.isin(rows, list(batch.faults))).tolist()
    columns = {name: column.take(rows) for name, column in batch.columns.items()}
    return Batch(columns, batch.places[rows], {row: batch.faults[rows[row]] for row in faulty})


class KeptTogether(Wrapper):
    """A source whose batches never separate neighbouring rows with the same id, such as those of a slate.

    Attributes:
        column: The column of ids.
        gathers: Whether to first bring together the rows of each id, which then need not be neighbours. That
            holds the wanted columns in memory.
    """

    def __init__(self, source: Source, column: str, gathers: bool = False) -> None:
        super().__init__(source)
        self.column = column
        self.gathers = gathers

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        """Yield the source's batches, with the rows of each batch's last id moved to the next batch."""
        batches = self.source.batches(list(dict.fromkeys([*columns, self.column])))
        if self.gathers:
            batches = self._sorted_by_id(list(batches))
        pending = next(batches, None)
        if pending is None:
            return
        for batch in batches:
            end = self._complete_rows(pending)
            if end:
                yield _taken(pending, np.arange(end))
            unfinished = _taken(pending, np.arange(end, len(pending)))
            pending = _joined([unfinished, batch])
        yield pending

    def _complete_rows(self, batch: Batch) -> int:
        """Count the rows before the batch's last run of equal ids, which may go on in the next batch."""
        ids = parse.ids(batch.columns[self.column]).codes
        end = int(np.flatnonzero(ids != ids[-1]).max(initial=-1)) + 1
        if len(batch) - end > limits.POSITIONS:  # no slate is so long, and the survey will say so
            return len(batch)
        return end

    def _sorted_by_id(self, batches: list[Batch]) -> Iterator[Batch]:
        """Yield all the rows in new batches, with those of each id side by side in their own order."""
        whole = _joined(batches)
        order = np.argsort(parse.ids(whole.columns[self.column]).codes, kind="stable")
        for start in range(0, len(order), BATCH_ROWS):
            yield _taken(whole, order[start : start + BATCH_ROWS])
