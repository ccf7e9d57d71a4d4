"""Collect the bad rows of a batch, and say where the first one is."""

import numpy as np
import pyarrow as pa

from offpolicy.data.arrays import Bools, Column
from offpolicy.data.sources.base import Batch, Source
from offpolicy.errors import InputError

MAYBE_SUMMARY = "\nThis is the last row. If it only sums up the others, delete it."
"""The advice that is added when the last row is the only bad one."""


class BatchFaults:
    """The faults in one batch. They are collected, so that a caller can name the first or skip them all.

    Attributes:
        source: The source that the batch came from.
        batch: The raw cells.
        excused: Which rows are left out anyway, so that nothing in them is a fault. Shape (rows,).
        bad: Which rows have a fault so far, starting with those that the source found malformed.
        first: The earliest bad row's position in the batch, its column (None for the whole row) and its
            problem. None while no row is bad.
    """

    def __init__(self, source: Source, batch: Batch, excused: Bools | None = None) -> None:
        self.source = source
        self.batch = batch
        self.excused = np.zeros(len(batch), bool) if excused is None else excused
        self.bad = np.zeros(len(batch), bool)
        self.first: tuple[int, str | None, str] | None = None
        for row, fault in batch.faults.items():
            if not self.excused[row]:
                self.bad[row] = True
                self._keep_if_first(row, None, fault)

    def _keep_if_first(self, row: int, column: str | None, problem: str) -> None:
        """Remember a fault if no fault is known in this row or an earlier one."""
        if self.first is None or row < self.first[0]:
            self.first = row, column, problem

    def raw(self, column: str) -> Column:
        """Return a column's unparsed cells, which are all null if the source lacks it."""
        name = self.source.find(column)
        return pa.nulls(len(self.batch)) if name is None else self.batch.columns[name]

    def reject(self, wrong: Bools, column: str, problem: str) -> None:
        """Mark some rows as bad, unless they are excused.

        Args:
            wrong: Which rows have the problem, with shape (rows,).
            column: The column in which it lies.
            problem: What is wrong and what to do. `{}` stands for the cell.
        """
        if not wrong.any():
            return
        wrong = wrong & ~self.excused
        if not wrong.any():
            return
        self.bad |= wrong
        row = int(wrong.argmax())
        cell = self.raw(column)[row].as_py()
        shown = "an empty cell" if cell is None else str(cell)[:60]
        self._keep_if_first(row, column, problem.replace("{}", shown, 1))

    def complaint(self) -> str | None:
        """Return the message for the first bad row, with its file, line and column, or None if none is."""
        if self.first is None:
            return None
        row, column, problem = self.first
        place = int(self.batch.places[row])
        where = self.source.where(place)
        if self.source.is_last(place) and self.bad.sum() == 1 and len(self.bad) > 1:
            problem += MAYBE_SUMMARY
        return f"{where}: {problem}" if column is None else f'{where}, column "{column}": {problem}'

    def insist(self) -> None:
        """Raise an `InputError` for the first bad row, if there is one."""
        if complaint := self.complaint():
            raise InputError(complaint)
