"""Reads one raw batch column by column, and knows where each bad cell is."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
import pyarrow as pa

from offpolicy.data import limits
from offpolicy.data.arrays import Bools, Column, Floats
from offpolicy.data.cells import parse
from offpolicy.data.cells.parse import Kind
from offpolicy.data.ids import Ids, Sets
from offpolicy.data.sources.base import Batch, Source
from offpolicy.errors import InputError

T = TypeVar("T")


class Inspector:
    """Collects faults instead of raising, so that the first bad row is named or all are skipped."""

    def __init__(self, source: Source, batch: Batch, excused: Bools | None = None) -> None:
        self.source, self.batch = source, batch
        self.excused = np.zeros(len(batch), bool) if excused is None else excused
        self.bad = np.zeros(len(batch), bool)
        self.first: tuple[int, str | None, str] | None = None
        for row, fault in batch.faults.items():
            if not self.excused[row]:
                self.bad[row] = True
                self._note(row, None, fault)

    def _note(self, row: int, column: str | None, problem: str) -> None:
        if self.first is None or row < self.first[0]:
            self.first = row, column, problem

    def raw(self, column: str) -> Column:
        name = self.source.find(column)
        return pa.nulls(len(self.batch)) if name is None else self.batch.columns[name]

    def reject(self, wrong: Bools, column: str, problem: str) -> None:
        """`{}` in the problem stands for the cell."""
        if wrong.any() and (wrong := wrong & ~self.excused).any():
            self.bad |= wrong
            row = int(wrong.argmax())
            cell = self.raw(column)[row].as_py()
            self._note(
                row, column, problem.replace("{}", "an empty cell" if cell is None else str(cell)[:60], 1)
            )

    def complaint(self) -> str | None:
        if self.first is None:
            return None
        row, column, problem = self.first
        where = self.source.where(int(self.batch.places[row]))
        return f"{where}: {problem}" if column is None else f'{where}, column "{column}": {problem}'

    def insist(self) -> None:
        if complaint := self.complaint():
            raise InputError(complaint)

    def read(self, convert: Callable[[Column], T], column: str) -> T:
        try:
            return convert(self.raw(column))
        except pa.ArrowException:
            raise InputError(
                f'{self.source.name}, column "{column}": '
                f"cannot use values of type {self.raw(column).type} here.\n"
                "Convert the column, or leave it out with --ignore."
            ) from None

    def ids(self, column: str, if_empty: str | None = None) -> Ids:
        found = self.read(parse.ids, column)
        if if_empty:
            self.reject(found.codes < 0, column, f"the cell is empty.\n{if_empty}")
        return found

    def sets(self, column: str) -> Sets:
        return self.read(parse.sets, column)

    def numbers(self, column: str) -> Floats:
        """NaN for an empty cell."""
        values, words = self.read(lambda raw: parse.numbers(raw, self.source.decimal_comma), column)
        if words is not None:
            self.reject(
                words, column, '"{}" is not a number.\nWrite numbers as 1234.5, with no units or separators.'
            )
        if (
            not -limits.LARGEST_NUMBER
            <= values.min(initial=0)
            <= values.max(initial=0)
            <= limits.LARGEST_NUMBER
        ):
            self.finite(values, column)
        return values

    def finite(self, values: Floats, column: str) -> None:
        problem = "{} is infinite or beyond ±1e30.\nReplace it with a real value, or empty the cell."
        self.reject(np.abs(values) > limits.LARGEST_NUMBER, column, problem)

    def probabilities(self, column: str, may_be_zero: bool) -> Floats:
        values = self.numbers(column)
        least, span = (0, "[0, 1]") if may_be_zero else (1 / limits.LARGEST_NUMBER, "(0, 1]")
        if not least <= values.min(initial=1) <= values.max(initial=1) <= 1 + 1e-9:
            self.reject(
                np.isnan(values), column, f"{{}} is not a probability in {span}.\nEvery row needs one."
            )
            self.reject(
                (values < least) | (values > 1 + 1e-9),
                column,
                f"{{}} is not a probability in {span}.\n"
                "If the column holds percentages or inverse weights, convert it first.",
            )
        return values

    def feature(self, column: str, kind: Kind) -> Floats | Column:
        if kind == "number":
            return self.numbers(column)
        if kind == "category":
            return self.read(parse.texts, column)
        if kind == "sparse":
            features = self.read(parse.sparse, column)
        else:
            features, wrong = self.read(parse.vector, column)
            self.reject(wrong, column, "{} is not a list of numbers.")
        wild = np.abs(parse.numbers(features.flatten().field("value"))[0]) > limits.LARGEST_NUMBER
        if wild.any():
            owners = np.asarray(features.value_parent_indices())[wild]
            self.reject(
                np.isin(np.arange(len(features)), owners), column, "a value is infinite or beyond ±1e30."
            )
        return features
