"""Reads one raw batch column by column, and knows where each bad cell is."""

from collections.abc import Callable
from typing import TypeVar, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offpolicy.data import limits
from offpolicy.data.arrays import Bools, Column, Floats, Ints
from offpolicy.data.cells import formulas, parse, spelling, times
from offpolicy.data.cells.parse import DateKind, Kind
from offpolicy.data.ids import Ids, Sets, canonical
from offpolicy.data.sources.base import Batch, Source
from offpolicy.errors import InputError

T = TypeVar("T")
NOT_A_NUMBER = '"{}" is not a number.\nWrite numbers as 1234.5, with no units and in one currency.'
TWO_WAYS = (
    '"{}" could have a thousands separator or a decimal mark, and the other cells do not settle it.\n'
    "Export the column without thousands separators."
)
FAILED_FORMULA = '"{}" is the error of a spreadsheet\'s formula.\nMend the formula, or empty the cell.'
LOST_DIGITS = (
    "the id {} has lost its last digits, as a long id does when it is kept as a number.\n"
    "Export it again from where it came, as text."
)
UNCLEAR_ZONE = (
    '"{}" ends in an abbreviation that does not name just one time zone.\n'
    "Write the zone as an offset such as +01:00, or as a place such as Europe/London."
)
MAYBE_SUMMARY = "\nThis is the last row. If it only sums up the others, delete it."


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

    def for_features(self) -> "Inspector":
        """Where the source cannot be mended, an unreadable feature counts as empty."""
        return Inspector(self.source, self.batch, self.excused) if self.source.is_final else self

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
        place = int(self.batch.places[row])
        where = self.source.where(place)
        if self.source.is_last(place) and self.bad.sum() == 1 < len(self.bad):
            problem += MAYBE_SUMMARY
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

    def _read_once(self, form: str, convert: Callable[[Column], T], column: str) -> T:
        if (form, column) not in self.batch.parsed:
            self.batch.parsed[form, column] = self.read(convert, column)
        return cast(T, self.batch.parsed[form, column])

    def numbers_and_words(self, column: str) -> tuple[Floats, Bools | None]:
        """Return the values, with NaN for any other cell, and which cells are words, if any are."""
        return self._read_once("numbers", lambda raw: parse.numbers(raw, self.source.decimal_mark), column)

    def ids(self, column: str, if_empty: str | None = None) -> Ids:
        found = self._read_once("ids", parse.ids, column)
        if if_empty and found.codes.min(initial=0) < 0:
            self.reject(found.codes < 0, column, f"the cell is empty.\n{if_empty}")
        if not self.source.is_final:
            self._reject_mangled(found, column)
        return found

    def _reject_mangled(self, ids: Ids, column: str) -> None:
        """Reject ids that a spreadsheet or a floating-point type has destroyed."""
        raw = self.raw(column)
        if pa.types.is_floating(raw.type):
            exact_below = 2**24 if raw.type == pa.float32() else limits.EXACT_ID
            self.reject(np.abs(parse.numbers(raw)[0]) >= exact_below, column, LOST_DIGITS)
        elif parse.is_text(raw.type):
            for pattern, problem in ((formulas.ERROR, FAILED_FORMULA), (formulas.LOST_DIGITS, LOST_DIGITS)):
                if (is_mangled := formulas.matches(ids.vocabulary.names, pattern)).any():
                    self.reject(np.append(is_mangled, False)[ids.codes], column, problem)

    def reject_failed_formulas(self, column: str) -> Bools:
        """Reject the cells that hold a spreadsheet's error, and return which they are."""
        if not parse.is_text(self.raw(column).type):
            return np.zeros(len(self.batch), bool)
        has_failed = formulas.matches(self.raw(column).cast(pa.string()), formulas.ERROR)
        self.reject(has_failed, column, FAILED_FORMULA)
        return has_failed

    def reject_unread_times(self, unread: Bools, column: str, problem: str) -> None:
        """Reject cells that gave no time, and blame their zone where that is the cause."""
        if unread.any():
            self.reject(times.has_unclear_zone(self.raw(column)), column, UNCLEAR_ZONE)
            self.reject(unread, column, problem)

    def currencies(self, column: str) -> frozenset[str]:
        """Return the currencies in which the column's cells are written."""
        raw = self.raw(column)
        return spelling.currencies(raw.cast(pa.string())) if parse.is_text(raw.type) else frozenset()

    def sets(self, column: str) -> Sets:
        return self.read(parse.sets, column)

    def numbers(self, column: str) -> Floats:
        """Read finite numbers, with NaN for an empty cell."""
        values = self._parsed_numbers(column)
        is_bounded = pa.types.is_integer(self.raw(column).type)
        if not is_bounded and not max(-values.min(initial=0), values.max(initial=0)) <= limits.LARGEST_NUMBER:
            self.finite(values, column)
        return values

    def _parsed_numbers(self, column: str) -> Floats:
        values, words = self.numbers_and_words(column)
        if words is not None:
            doubtful = words & spelling.reads_two_ways(parse.texts(self.raw(column)))
            self.reject(doubtful, column, TWO_WAYS)
            self.reject_failed_formulas(column)
            self.reject(words, column, NOT_A_NUMBER)
        return values

    def finite(self, values: Floats, column: str) -> None:
        problem = "{} is infinite or beyond ±1e30.\nReplace it with a real value, or empty the cell."
        self.reject(np.abs(values) > limits.LARGEST_NUMBER, column, problem)

    def probabilities(self, column: str, may_be_zero: bool) -> Floats:
        values = self._parsed_numbers(column)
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

    def dates(self, column: str, kind: DateKind) -> Floats:
        """NaN for an empty cell."""
        raw = self.raw(column)
        order = times.Order.of(raw) if kind == "date" else times.Order(kind)
        if order.doubt:
            self.reject(parse.flags(pc.equal(parse.texts(raw), order.doubtful)), column, order.doubt)
        values = self.read(lambda raw: times.moments(raw, order.kind, serials=True), column)
        if (empty := np.isnan(values)).any():
            problem = f'"{{}}" is not a {order.kind}.\nWrite it as 2024-03-31 14:05:00.'
            self.reject_unread_times(empty & parse.filled(raw), column, problem)
        return values

    def feature(self, column: str, kind: Kind, eligible: str | None = None) -> Floats | Column:
        """`eligible` is the column whose order a list of per-action values follows."""
        if kind == "number":
            values = self.numbers(column)
            return np.where(np.abs(values) > limits.LARGEST_NUMBER, np.nan, values) if self.first else values
        if kind == "category":
            self.reject_failed_formulas(column)
            return canonical(self.read(parse.texts, column))
        if kind in parse.DATES:
            return self.dates(column, kind)
        if kind == "text":
            return self.read(parse.words, column)
        if kind == "per-action":
            features = self._per_action(column, eligible)
        elif kind == "sparse":
            features = self.read(parse.sparse, column)
        else:
            features, wrong = self.read(parse.vector, column)
            self.reject(wrong, column, "{} is not a list of numbers.")
        names, values = features.flatten().flatten()
        if (wild := np.abs(values := parse.numbers(values)[0]) > limits.LARGEST_NUMBER).any():
            sizes = parse.sizes_of(features)
            owners = np.repeat(np.arange(len(sizes)), sizes)[wild]
            self.reject(
                np.isin(np.arange(len(sizes)), owners), column, "a value is infinite or beyond ±1e30."
            )
            return parse.pairs(sizes, names, np.where(wild, np.nan, values))
        return features

    def _per_action(self, name: str, eligible: str | None) -> Column:
        """Each row's values, named by their actions: from `name` itself, and from `name_<action>`."""
        rows, actions, values = self._listed_per_action(name, eligible)
        if family := self.source.family(name):
            table = np.column_stack([self.numbers(column) for column in family])
            owners, members = np.nonzero(~np.isnan(table))
            rows, values = np.append(rows, owners), np.append(values, table[owners, members])
            actions = pa.concat_arrays([actions, pa.array(list(family.values())).take(members)])
        order = np.argsort(rows, kind="stable")
        order = order[~np.isnan(values[order])]
        return parse.pairs(
            np.bincount(rows[order], minlength=len(self.batch)), actions.take(order), values[order]
        )

    def _listed_per_action(self, column: str, eligible: str | None) -> tuple[Ints, Column, Floats]:
        listed, wrong = self.read(parse.vector, column)
        self.reject(wrong, column, "{} is not a list of numbers.")
        sizes, (actions, values) = parse.sizes_of(listed), listed.flatten().flatten()
        rows, values = np.repeat(np.arange(len(sizes)), sizes), parse.numbers(values)[0]
        if parse.has_names(self.raw(column).type) or not len(rows):
            return rows, actions, values
        listed_actions = self.read(parse.lists, eligible or "eligible")
        fits = sizes == parse.sizes_of(listed_actions)
        self.reject(
            (sizes > 0) & ~fits,
            column,
            f'{{}} is not one value for each action in "{eligible or "eligible"}".\n'
            f"List them in the same order, or write a column {column}_<action> for each action.",
        )
        return rows[fits[rows]], parse.texts(listed_actions.filter(fits).flatten()), values[fits[rows]]
