"""Parse the columns of one raw batch, and reject the cells that do not hold what their column should."""

from collections.abc import Callable
from typing import TypeVar, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offpolicy.data import limits
from offpolicy.data.arrays import Bools, Column, Floats, Ints
from offpolicy.data.cells import formulas, parse, spelling, times
from offpolicy.data.cells.kinds import DATES, DateKind, Kind
from offpolicy.data.ids import Ids, Sets, canonical
from offpolicy.data.inspection.faults import BatchFaults
from offpolicy.errors import InputError

T = TypeVar("T")
MOST_PROBABILITY = 1 + 1e-9
"""The largest probability that is accepted, which allows for rounding."""

# The problems that a cell can have. `{}` stands for the cell.
NOT_A_VECTOR = "{} is not a list of numbers."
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


class Inspector(BatchFaults):
    """A parser for the columns of one batch, which records bad cells as faults instead of raising.

    Each method returns a value for every row, bad or not. Afterwards, call `insist` or leave out the `bad`.
    """

    def for_features(self) -> "Inspector":
        """Return the inspector with which to read features.

        If nobody can mend the source, that is a new one whose faults go unheeded, so that an unreadable
        feature counts as empty.
        """
        return Inspector(self.source, self.batch, self.excused) if self.source.is_final else self

    def read(self, convert: Callable[[Column], T], column: str) -> T:
        """Apply a parsing function to a raw column, and refuse at once an Arrow type that it cannot take."""
        try:
            return convert(self.raw(column))
        except pa.ArrowException:
            raise InputError(
                f'{self.source.name}, column "{column}": '
                f"cannot use values of type {self.raw(column).type} here.\n"
                "Convert the column, or leave it out with --ignore."
            ) from None

    def _read_once(self, form: str, convert: Callable[[Column], T], column: str) -> T:
        """Do as `read` does, and cache the result in the batch under the name `form`."""
        if (form, column) not in self.batch.parsed:
            self.batch.parsed[form, column] = self.read(convert, column)
        return cast(T, self.batch.parsed[form, column])

    # Ids.

    def ids(self, column: str, if_empty: str | None = None) -> Ids:
        """Read a column of ids. If advice is given as `if_empty`, reject empty cells with it."""
        ids = self._read_once("ids", parse.ids, column)
        if if_empty and ids.codes.min(initial=0) < 0:
            self.reject(ids.codes < 0, column, f"the cell is empty.\n{if_empty}")
        if not self.source.is_final:
            self._reject_mangled(ids, column)
        return ids

    def _reject_mangled(self, ids: Ids, column: str) -> None:
        """Reject ids that a spreadsheet or a floating-point type has destroyed."""
        raw = self.raw(column)
        if pa.types.is_floating(raw.type):
            exact_below = 2**24 if raw.type == pa.float32() else limits.EXACT_ID
            self.reject(np.abs(parse.numbers(raw)[0]) >= exact_below, column, LOST_DIGITS)
        elif parse.is_text(raw.type):
            for pattern, problem in ((formulas.ERROR, FAILED_FORMULA), (formulas.LOST_DIGITS, LOST_DIGITS)):
                is_mangled = formulas.matches(ids.vocabulary.names, pattern)
                if is_mangled.any():
                    self.reject(np.append(is_mangled, False)[ids.codes], column, problem)

    def sets(self, column: str) -> Sets:
        """Read a column of sets of ids, such as `a|b|c`."""
        return self.read(parse.sets, column)

    # Numbers.

    def numbers_and_words(self, column: str) -> tuple[Floats, Bools | None]:
        """Return what `parse.numbers` does with the source's decimal mark, and reject nothing."""
        return self._read_once("numbers", lambda raw: parse.numbers(raw, self.source.decimal_mark), column)

    def numbers(self, column: str) -> Floats:
        """Read a column of numbers, with NaN for an empty cell. Reject words and huge values."""
        values = self._numbers_of_any_size(column)
        if pa.types.is_integer(self.raw(column).type):
            return values
        largest = max(-values.min(initial=0), values.max(initial=0))
        if not largest <= limits.LARGEST_NUMBER:  # or it is NaN, which hides the largest
            self.reject_huge(values, column)
        return values

    def _numbers_of_any_size(self, column: str) -> Floats:
        """Read a column of numbers, and reject each word with the most specific problem that fits it."""
        values, is_word = self.numbers_and_words(column)
        if is_word is not None:
            is_ambiguous = is_word & spelling.reads_two_ways(parse.texts(self.raw(column)))
            self.reject(is_ambiguous, column, TWO_WAYS)
            self.reject_failed_formulas(column)
            self.reject(is_word, column, NOT_A_NUMBER)
        return values

    def reject_huge(self, values: Floats, column: str) -> None:
        """Reject the rows whose value is infinite, or too large to compute with."""
        problem = "{} is infinite or beyond ±1e30.\nReplace it with a real value, or empty the cell."
        self.reject(np.abs(values) > limits.LARGEST_NUMBER, column, problem)

    def reject_failed_formulas(self, column: str) -> None:
        """Reject the cells that hold a spreadsheet's error, such as #DIV/0!."""
        raw = self.raw(column)
        if parse.is_text(raw.type):
            self.reject(formulas.matches(raw.cast(pa.string()), formulas.ERROR), column, FAILED_FORMULA)

    def probabilities(self, column: str, may_be_zero: bool) -> Floats:
        """Read a column of probabilities. Reject empty cells, and values out of range."""
        values = self._numbers_of_any_size(column)
        least = 0 if may_be_zero else 1 / limits.LARGEST_NUMBER
        if least <= values.min(initial=1) and values.max(initial=1) <= MOST_PROBABILITY:
            return values
        interval = "[0, 1]" if may_be_zero else "(0, 1]"
        problem = f"{{}} is not a probability in {interval}."
        self.reject(np.isnan(values), column, f"{problem}\nEvery row needs one.")
        self.reject(
            (values < least) | (values > MOST_PROBABILITY),
            column,
            f"{problem}\nIf the column holds percentages or inverse weights, convert it first.",
        )
        return values

    def currencies(self, column: str) -> frozenset[str]:
        """Return the currencies in which the column's cells are written."""
        raw = self.raw(column)
        return spelling.currencies(raw.cast(pa.string())) if parse.is_text(raw.type) else frozenset()

    # Dates.

    def dates(self, column: str, kind: DateKind) -> Floats:
        """Read a column of dates as seconds since 1970, with NaN for an empty cell. Reject other cells."""
        raw = self.raw(column)
        order = times.Order.of(raw) if kind == "date" else times.Order(kind)
        if order.doubt:
            self.reject(parse.flags(pc.equal(parse.texts(raw), order.doubtful)), column, order.doubt)
        values = self.read(lambda raw: times.moments(raw, order.kind, serials=True), column)
        has_no_time = np.isnan(values)
        if has_no_time.any():
            problem = f'"{{}}" is not a {order.kind}.\nWrite it as 2024-03-31 14:05:00.'
            self._reject_unread_times(has_no_time & parse.filled(raw), column, problem)
        return values

    def seconds(self, column: str, kind: DateKind, may_decline: bool = True) -> Floats:
        """Read each row's time, and reject a row without one. Dates become seconds since 1970.

        Args:
            column: The time column's name. Its plain numbers stay as they are.
            kind: The order of day and month in its dates.
            may_decline: Whether the advice offers to do without the column.
        """
        values = self.read(lambda raw: times.seconds(raw, kind, self.source.decimal_mark), column)
        problem = "{} is not a time.\nWrite it as 2024-03-31 14:05:00"
        problem += ", or pass `--time none`." if may_decline else "."
        self._reject_unread_times(~np.isfinite(values), column, problem)
        return values

    def _reject_unread_times(self, unread: Bools, column: str, problem: str) -> None:
        """Reject cells that gave no time, and blame their zone where that is the cause."""
        if unread.any():
            self.reject(times.has_unclear_zone(self.raw(column)), column, UNCLEAR_ZONE)
            self.reject(unread, column, problem)

    # Features.

    def feature(self, column: str, kind: Kind, eligible: str | None = None) -> Floats | Column:
        """Read a feature of any kind.

        Args:
            column: The feature's name.
            kind: What its cells should hold.
            eligible: The column of eligible actions, whose order a list of per-action values follows.

        Returns:
            A NumPy array for numbers and dates, Arrow text for a category, and named features of the type
            `parse.SPARSE` for the other kinds. A number that is too large is NaN.
        """
        if kind == "number":
            values = self.numbers(column)
            return np.where(np.abs(values) > limits.LARGEST_NUMBER, np.nan, values) if self.first else values
        if kind == "category":
            self.reject_failed_formulas(column)
            return canonical(self.read(parse.texts, column))
        if kind in DATES:
            return self.dates(column, kind)
        if kind == "text":
            return self.read(parse.words, column)
        if kind == "per-action":
            features = self._per_action(column, eligible or "eligible")
        elif kind == "sparse":
            features = self.read(parse.sparse, column)
        else:
            features = self._vectors(column)
        return self._without_huge_values(features, column)

    def _vectors(self, column: str) -> Column:
        """Read lists of numbers as named features, and reject a list that holds a word."""
        features, has_word = self.read(parse.vector, column)
        self.reject(has_word, column, NOT_A_VECTOR)
        return features

    def _without_huge_values(self, features: Column, column: str) -> Column:
        """Reject the rows in which a named feature is too large, and make such values NaN."""
        names, raw_values = features.flatten().flatten()
        values = parse.numbers(raw_values)[0]
        is_huge = np.abs(values) > limits.LARGEST_NUMBER
        if not is_huge.any():
            return features
        sizes = parse.sizes_of(features)
        rows = np.arange(len(sizes))
        has_huge = np.isin(rows, np.repeat(rows, sizes)[is_huge])
        self.reject(has_huge, column, "a value is infinite or beyond ±1e30.")
        return parse.pairs(sizes, names, np.where(is_huge, np.nan, values))

    def _per_action(self, name: str, eligible: str) -> Column:
        """Read each row's values, named by their actions, from the columns `name` and `name_<action>`."""
        rows, actions, values = self._listed_per_action(name, eligible)
        if action_of := self.source.family(name):
            table = np.column_stack([self.numbers(column) for column in action_of])
            filled_rows, filled_columns = np.nonzero(~np.isnan(table))
            rows = np.append(rows, filled_rows)
            actions = pa.concat_arrays([actions, pa.array(list(action_of.values())).take(filled_columns)])
            values = np.append(values, table[filled_rows, filled_columns])
        order = np.argsort(rows, kind="stable")
        order = order[~np.isnan(values[order])]
        sizes = np.bincount(rows[order], minlength=len(self.batch))
        return parse.pairs(sizes, actions.take(order), values[order])

    def _listed_per_action(self, column: str, eligible: str) -> tuple[Ints, Column, Floats]:
        """Read a column whose cells list a value for each action: by name, or in the order of `eligible`.

        Returns:
            Three aligned arrays, with the row, the action and the value of each member of each list.
        """
        features = self._vectors(column)
        sizes = parse.sizes_of(features)
        rows = np.repeat(np.arange(len(sizes)), sizes)
        names, raw_values = features.flatten().flatten()
        values = parse.numbers(raw_values)[0]
        if parse.has_names(self.raw(column).type) or not len(rows):
            return rows, names, values
        eligible_lists = self.read(parse.lists, eligible)
        row_fits = sizes == parse.sizes_of(eligible_lists)
        self.reject(
            (sizes > 0) & ~row_fits,
            column,
            f'{{}} is not one value for each action in "{eligible}".\n'
            f"List them in the same order, or write a column {column}_<action> for each action.",
        )
        is_kept = row_fits[rows]
        actions = parse.texts(eligible_lists.filter(row_fits).flatten())
        return rows[is_kept], actions, values[is_kept]
