"""The lift within each value of some columns, such as the device, with intervals that all hold at once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from offpolicy.data.arrays import Column, Floats, Ints
from offpolicy.data.cells.kinds import DATES, Kind, Kinds
from offpolicy.data.ids import Vocabulary
from offpolicy.data.inspection.profiles import YesNoSpelling
from offpolicy.data.notices import Notice
from offpolicy.data.privacy import People
from offpolicy.evaluation.measuring.breakdown import Breakdown, PartLift
from offpolicy.evaluation.measuring.study import SAMPLE_ROWS
from offpolicy.evaluation.results import EvaluationResult, Subgroup
from offpolicy.logs.batches.rows import Rows
from offpolicy.logs.clock import Clock
from offpolicy.logs.log import NeededColumns

MOST_VALUES = 12
"""The most values of a category that are listed, from the commonest. The rest are taken together."""
QUARTILES = (0.25, 0.5, 0.75)
OTHER = "(other)"
EMPTY = "(empty)"


@dataclass(frozen=True)
class _Cut:
    """The rule that sorts the cells of one column into parts.

    Attributes:
        column: The column's name.
        labels: The name of each part. The last is that of empty cells.
        values: A category's listed values, which the part for all the others follows. None for a number.
        thresholds: The largest number in each part of a number, but the last.
    """

    column: str
    labels: list[str]
    values: Vocabulary | None = None
    thresholds: Sequence[float] = ()

    def __call__(self, rows: Rows) -> Ints:
        """Return the part of each row."""
        cells: Column = rows.contexts.features[self.column]
        if self.values is None:
            is_empty = np.isnan(cells)
            parts = np.asarray(np.searchsorted(self.thresholds, cells))
        else:
            is_empty = cells.is_null().to_numpy(zero_copy_only=False)
            codes = self.values.find(cells)
            parts = np.where(codes < 0, len(self.values), codes)
        return np.where(is_empty, len(self.labels) - 1, parts)


def with_subgroups(results: Sequence[EvaluationResult], columns: Kinds) -> list[EvaluationResult]:
    """Add to the results of one pass the lift in each part of each of these columns, if there are any."""
    if not columns:
        return list(results)
    breakdowns = [result._details.breakdown for result in results if result._details.breakdown]
    first = breakdowns[0]
    # A column that a policy reads is there as the kind that the policy needs.
    kinds = {name: first.study.need.features.get(name, kind) for name, kind in columns.items()}
    need = NeededColumns(lenient=kinds)
    sample = first.background.log.sample(SAMPLE_ROWS, need, first.study.seed)
    spellings = first.study.log.yes_no_spellings
    cuts = [_cut(name, kind, sample, spellings.get(name)) for name, kind in kinds.items()]
    # Rows that were picked by what came of the action are no fair test of it.
    after_action = [
        name for name, kind in kinds.items() if first.background.leak_notices({name: kind}, sample)
    ]

    completed = []
    for result, by_cut in zip(results, Breakdown.lifts_of_several(breakdowns, cuts, need), strict=True):
        subgroups = []
        for cut, lifts in zip(cuts, by_cut, strict=True):
            for number, part in sorted(lifts.items()):
                shown = PartLift(part.share) if cut.column in after_action else part
                subgroups.append(
                    Subgroup(cut.column, cut.labels[number], shown.share, shown.lift, shown.interval)
                )
        warnings = [*result.warnings, *map(_after_action_notice, after_action)]
        completed.append(replace(result, by=subgroups, warnings=warnings))
    return completed


def _after_action_notice(column: str) -> Notice:
    message = (
        f'"{column}" looks like an outcome of the action, so no lift is given for its values. '
        "Use --by with what was known before the action."
    )
    return Notice("by-an-outcome", message)


def _cut(column: str, kind: Kind, sample: Rows, yes_no: YesNoSpelling | None) -> _Cut:
    """Choose a column's parts from a sample of the rows. The rewards play no part in it."""
    cells: Column = sample.contexts.features[column]
    if kind == "category":
        return _cut_category(column, cells, People(sample.contexts.person))
    known = cells[~np.isnan(cells)]
    if yes_no:
        return _Cut(column, [yes_no.no[0], yes_no.yes[0], EMPTY], thresholds=[0.5])
    return _cut_numbers(column, known, is_date=kind in DATES)


def _cut_category(column: str, cells: Column, people: People) -> _Cut:
    """List the commonest values, leaving out any that could tell who was in the log."""
    encoded = cells.dictionary_encode()
    codes = np.asarray(encoded.indices.fill_null(-1))
    filled_rows = np.flatnonzero(codes >= 0)
    counts = np.bincount(codes[filled_rows], minlength=len(encoded.dictionary))
    may_be_shown = people.may_be_shown(column, encoded.dictionary, codes[filled_rows], filled_rows)
    commonest_first = np.argsort(-counts, kind="stable")
    listed = commonest_first[may_be_shown[commonest_first]][:MOST_VALUES]
    values = Vocabulary(encoded.dictionary.take(listed).to_pylist())
    return _Cut(column, [*values.tolist(), OTHER, EMPTY], values=values)


def _cut_numbers(column: str, known: Floats, is_date: bool) -> _Cut:
    """Cut numbers or dates at their quartiles or, if they have at most four values, into those."""
    distinct = np.unique(known)
    has_few_values = len(distinct) <= len(QUARTILES) + 1
    cuts = distinct if has_few_values else np.unique(np.quantile(known, QUARTILES, method="lower"))
    if not has_few_values:
        cuts = _rounded(cuts[cuts < distinct[-1]], known, is_date)
    written = [Clock(is_dated=True).in_words(cut) if is_date else f"{cut:.12g}" for cut in cuts.tolist()]
    if has_few_values:
        return _Cut(column, [*written, OTHER, EMPTY], thresholds=cuts.tolist())
    above = "after" if is_date else "above"
    middle = [f"{above} {low}, up to {high}" for low, high in pairwise(written)]
    return _Cut(
        column, [f"up to {written[0]}", *middle, f"{above} {written[-1]}", EMPTY], None, cuts.tolist()
    )


def _rounded(cuts: Floats, known: Floats, is_date: bool) -> Floats:
    """Round the cuts as far as leaves the share of the values below each within a per cent of what it was.

    If one value fills the upper three quarters there is no cut yet, and it is parted from the rest.
    """
    ordered = np.sort(known)
    if not len(cuts):
        return np.asarray(ordered[ordered < ordered[-1]][-1:])
    below = np.searchsorted(ordered, cuts, side="right")
    if is_date:
        candidates = [np.round(cuts / unit) * unit for unit in (86_400, 3_600, 60, 1)]
    else:
        candidates = [np.array([float(f"{cut:.{digits}g}") for cut in cuts]) for digits in range(2, 13)]
    for candidate in candidates:
        if np.abs(np.searchsorted(ordered, candidate, side="right") - below).max() <= 0.01 * len(known):
            return np.unique(candidate)
    return cuts
