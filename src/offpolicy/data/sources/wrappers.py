"""Sources that are another source with something added."""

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
    def __init__(self, source: Source) -> None:
        self.source = source
        for trait in Source.__annotations__:
            setattr(self, trait, getattr(source, trait))

    @property
    def notices(self) -> list[Notice]:
        return self.source.notices

    def where(self, place: int) -> str:
        return self.source.where(place)

    def count_rows(self) -> int | None:
        return self.source.count_rows()

    def is_last(self, place: int) -> bool:
        return self.source.is_last(place)

    def delays(self) -> Delays | None:
        return self.source.delays()


class Held(Wrapper):
    """A small text file, parsed once for all the passes over it."""

    held: list[Batch] | None = None

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        if self.held is None:
            self.held = list(self.source.batches(self.columns))
        return iter(self.held)


class Widened(Wrapper):
    """With columns that have one value, or none, in every row. The source's own columns come first."""

    def __init__(
        self, source: Source, constants: Mapping[str, str | None], notices: Sequence[Notice] = ()
    ) -> None:
        super().__init__(source)
        self.constants = {name: value for name, value in constants.items() if source.find(name) is None}
        self.columns, self.own_notices = [*source.columns, *self.constants], notices
        check_names(self.name, self.columns)

    @property
    def notices(self) -> list[Notice]:
        return [*self.own_notices, *self.source.notices]

    def pieces(self) -> list[Source]:
        parts = self.source.pieces()
        pieces = [copy.copy(self) for _ in parts]
        for piece, part in zip(pieces, parts, strict=True):
            piece.source = part
        return [*pieces]

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        for batch in self.source.batches([name for name in columns if name not in self.constants]):
            added = {
                name: pa.repeat(pa.scalar(value, pa.string()), len(batch))
                for name, value in self.constants.items()
                if name in columns
            }
            yield replace(batch, columns={**batch.columns, **added})


def aligned(sources: Sequence[Source], only_omitted: bool = False) -> list[Source]:
    """The files with each other's columns. With `only_omitted`, just those whose format omits empty cells."""
    spellings: dict[str, str] = {}
    for source in sources:
        for name in source.columns:
            if name not in source.bookkeeping and not key(name).startswith("propensity_"):
                spellings.setdefault(key(name), name)
    found: list[Source] = []
    for source in sources:
        absent = [name for name in spellings.values() if source.find(name) is None]
        if absent and (source.omits_empty_cells or not only_omitted):
            source = Widened(source, dict.fromkeys(absent))
            source.lacking = () if source.omits_empty_cells else tuple(absent)
        found.append(source)
    return found


def missing_columns(sources: Sequence[Source], used: Sequence[str]) -> list[Notice]:
    keys = set(map(key, used))
    gaps = [(source.name, name) for source in sources for name in source.lacking if key(name) in keys]
    files, names = (list(dict.fromkeys(gap[side] for gap in gaps)) for side in (0, 1))
    message = (
        f"Not every file has {listed(names)}: in {listed(files, 3)} such cells count as empty. "
        "If a column was renamed, give it one name."
    )
    return [Notice("missing-columns", message)] if gaps else []


def _joined(batches: Sequence[Batch]) -> Batch:
    starts = np.cumsum([0, *map(len, batches)]).tolist()
    return Batch(
        {name: pa.concat_arrays([batch.columns[name] for batch in batches]) for name in batches[0].columns},
        np.concatenate([batch.places for batch in batches]),
        {
            start + row: fault
            for batch, start in zip(batches, starts, strict=False)
            for row, fault in batch.faults.items()
        },
    )


def _taken(batch: Batch, rows: Ints) -> Batch:
    faulty = np.flatnonzero(np.isin(rows, list(batch.faults))).tolist()
    columns = {name: column.take(rows) for name, column in batch.columns.items()}
    return Batch(columns, batch.places[rows], {row: batch.faults[rows[row]] for row in faulty})


class Together(Wrapper):
    """No batch parts neighbouring rows that have the same id in this column.

    With `gathers`, rows of one id need not be neighbours, and the wanted columns are held in memory.
    """

    def __init__(self, source: Source, column: str, gathers: bool = False) -> None:
        super().__init__(source)
        self.column, self.gathers = column, gathers

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        batches = self.source.batches(list(dict.fromkeys([*columns, self.column])))
        batches = self._gathered(list(batches)) if self.gathers else batches
        ready = next(batches, None)
        for batch in batches:
            assert ready is not None
            ids = parse.ids(ready.columns[self.column]).codes
            end = int(np.flatnonzero(ids != ids[-1]).max(initial=-1)) + 1
            if len(ready) - end > limits.POSITIONS:  # no slate is so long, and the survey will say so
                end = len(ready)
            if end:
                yield _taken(ready, np.arange(end))
            ready = _joined([_taken(ready, np.arange(end, len(ready))), batch])
        if ready is not None:
            yield ready

    def _gathered(self, batches: list[Batch]) -> Iterator[Batch]:
        whole = _joined(batches)
        order = np.argsort(parse.ids(whole.columns[self.column]).codes, kind="stable")
        return (
            _taken(whole, order[start : start + BATCH_ROWS]) for start in range(0, len(order), BATCH_ROWS)
        )
