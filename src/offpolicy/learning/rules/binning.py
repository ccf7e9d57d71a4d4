"""Cut a column into a few bins, so that the tree search works on sums by bin in place of rows."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from offpolicy.data.arrays import Bools, Column, Floats, Ints
from offpolicy.data.privacy import People
from offpolicy.policies.rules import EVERY_NUMBER, Condition

BINS = 48
"""The most thresholds of a number, and the most listed values of a category."""
LEAST_VALUE_ROWS = 20
"""The fewest rows in which a category's value must occur to be listed, unless no value has so many."""
SINGLE_PRECISION = 2e-7
"""The share of its size that a threshold keeps away from any value. In single precision 0.3 is 0.30000001."""


def short_threshold(low: float, high: float) -> float:
    """Return a number with few digits that separates `low` from `high`, as a threshold for "at most".

    It keeps clear of both, so that it holds in single precision too. Only a whole number may equal `low`,
    since no type rounds that.
    """
    size = max(abs(low), abs(high))
    margin = min(SINGLE_PRECISION * size, (high - low) / 4)
    fewest_decimals = -int(np.log10(max(size, 1))) - 1
    for decimals in range(fewest_decimals, 17):
        if decimals == 0 and low.is_integer() and high <= low + 1:
            candidate = low
        else:
            candidate = round((low + high) / 2, decimals)
        if low + margin < candidate < high - margin or (candidate == low and decimals <= 0):
            return candidate + 0.0  # which turns -0.0 into 0.0
    return low


@dataclass(frozen=True)
class BinnedColumn:
    """A column whose cells are sorted into bins.

    A number has a bin up to each threshold, and one above the last. A category has a bin for each listed
    value, and one for all its rare values. Both then have a last bin for empty cells.

    Attributes:
        name: The column's name.
        bins: The bin of each row.
        thresholds: A number's thresholds, in ascending order. A category has none.
        values: A category's listed values, or None for a number.
        two_values: The lower and the higher value of a number that has just two, as text.
    """

    name: str
    bins: Ints
    thresholds: list[float]
    values: list[str] | None = None
    two_values: tuple[str, ...] = ()

    @property
    def size(self) -> int:
        """The number of bins."""
        return len(self.thresholds if self.values is None else self.values) + 2

    def test_for(self, chosen_bins: Ints, counts: Floats) -> Condition:
        """Return a test that holds for the chosen bins, or else for just the others.

        What a node never saw, such as an empty cell, goes to the side with more rows.

        Args:
            chosen_bins: The bins on one side of the split.
            counts: The number of the node's rows in each bin.
        """
        is_chosen = np.isin(np.arange(self.size), chosen_bins)
        chosen_is_larger = counts[is_chosen].sum() > counts[~is_chosen].sum()
        if not counts[-1]:
            is_chosen[-1] = chosen_is_larger
        if self.values is None:
            return self._number_test(is_chosen, counts)
        is_chosen[counts == 0] = chosen_is_larger
        return self._category_test(self.values, is_chosen, counts)

    def _number_test(self, is_chosen: Bools, counts: Floats) -> Condition:
        """Return the test that a number is at most the upper edge of the chosen bins."""
        last_chosen = int(np.flatnonzero(is_chosen[:-1]).max(initial=-1))
        if last_chosen in (-1, len(self.thresholds)):  # the split parts the empty cells from all the others
            return Condition(column=self.name, threshold=EVERY_NUMBER, saw_empty=True)
        return Condition(
            column=self.name,
            threshold=self.thresholds[last_chosen],
            values=self.two_values[:1],
            others=self.two_values[1:],
            takes_empty=bool(is_chosen[-1]),
            saw_empty=bool(counts[-1]),
        )

    def _category_test(self, values: list[str], is_chosen: Bools, counts: Floats) -> Condition:
        """Return the test that a category is on the side without the rare values, which cannot be listed."""
        rare_bin = len(values)
        holds = ~is_chosen if is_chosen[rare_bin] else is_chosen
        return Condition(
            column=self.name,
            values=tuple(sorted(value for number, value in enumerate(values) if holds[number])),
            others=tuple(sorted(value for number, value in enumerate(values) if not holds[number])),
            takes_empty=bool(holds[-1]),
            saw_empty=bool(counts[-1]),
            saw_rare=bool(counts[rare_bin]),
        )


def bin_column(name: str, cells: Floats | Column, people: People) -> BinnedColumn:
    """Bin a column of numbers or of categories. `people` says which values are too personal to list."""
    if isinstance(cells, np.ndarray):
        return _bin_numbers(name, cells)
    return _bin_categories(name, cells, people)


def _bin_categories(name: str, cells: Column, people: People) -> BinnedColumn:
    """Give a bin to each of the commonest values that a rule may spell out."""
    encoded = cells.dictionary_encode()
    codes = np.asarray(encoded.indices.fill_null(-1))
    filled_rows = np.flatnonzero(codes >= 0)
    counts = np.bincount(codes[filled_rows], minlength=len(encoded.dictionary))
    may_be_listed = counts >= min(LEAST_VALUE_ROWS, counts.max(initial=0))
    may_be_listed &= people.may_be_shown(name, encoded.dictionary, codes[filled_rows], filled_rows)
    commonest_first = np.argsort(-counts, kind="stable")
    listed = commonest_first[may_be_listed[commonest_first]][:BINS]

    rare_bin = len(listed)
    empty_bin = rare_bin + 1
    bin_of_code = np.append(np.full(len(counts), rare_bin), empty_bin)  # the code -1 finds the last
    bin_of_code[listed] = np.arange(len(listed))
    values = encoded.dictionary.take(listed).to_pylist()
    return BinnedColumn(name=name, bins=bin_of_code[codes], thresholds=[], values=values)


def _bin_numbers(name: str, cells: Floats) -> BinnedColumn:
    """Put a threshold between each two neighbouring values, or near each quantile if the values are many."""
    known = np.sort(cells[~np.isnan(cells)])
    distinct = np.unique(known)
    if len(distinct) <= BINS:
        gaps = list(pairwise(distinct))
    else:  # anywhere near a quantile will do, which leaves room for a round number
        ends = np.quantile(known, np.arange(1, 2 * BINS + 1) / (2 * BINS + 1), method="lower")
        gaps = list(zip(ends[::2], ends[1::2], strict=True))
    thresholds = sorted({short_threshold(float(low), float(high)) for low, high in gaps})
    empty_bin = len(thresholds) + 1
    return BinnedColumn(
        name=name,
        bins=np.where(np.isnan(cells), empty_bin, np.searchsorted(thresholds, cells)),
        thresholds=thresholds,
        two_values=tuple(f"{value:g}" for value in distinct) if len(distinct) == 2 else (),
    )
