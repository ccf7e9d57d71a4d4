"""Break a verdict's lift down by parts of its rows, such as the segments of a tree or the values of a column.

A part is estimated just as the whole was: the same two policies, cells, estimator and reward model, on the
sums of that part's rows. This takes one more pass over the log.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from offpolicy.data.arrays import Floats, Ints
from offpolicy.errors import require
from offpolicy.evaluation.contrasts import Contrast
from offpolicy.evaluation.intervals.confidence import Confidence
from offpolicy.evaluation.measuring.measure import BatchMeasurer, add_by_key
from offpolicy.evaluation.measuring.study import Study
from offpolicy.evaluation.sums import Sums
from offpolicy.evaluation.targets import Target
from offpolicy.evaluation.variance import variance
from offpolicy.logs.batches.rows import Contexts, Rows
from offpolicy.logs.log import NeededColumns

Partition = Callable[[Rows], Ints]
"""A function that gives each row of a batch the number of its part."""
PART_BUCKETS = 512
"""The most buckets of units that a part's sums keep, so that many parts fit in memory."""
NO_DIFFERENCE = 1e-9
"""A lift below this share of the rewards' range is only rounding, where both sides weight the rows alike."""


@dataclass(frozen=True)
class PartLift:
    """The comparison of a policy with its baseline in one part of the rows.

    Attributes:
        share: The part's share of the verdict's rows, each weighted as it is in the verdict.
        lift: The lift in the part, or None if a side has no value there.
        interval: The interval of the lift, or None if the part's rows cannot support one.
    """

    share: float
    lift: float | None = None
    interval: tuple[float, float] | None = None


@dataclass(frozen=True)
class _PartSums:
    """The sums of each part, by the numbers of its partition and of itself. Batches are merged with `+`."""

    by_part: dict[tuple[int, int], Sums]

    def __add__(self, other: "_PartSums") -> "_PartSums":
        return _PartSums(add_by_key(self.by_part, other.by_part))


class Breakdown:
    """Repeats the comparison of a finished evaluation within parts of its rows.

    It refers to the log, so it is left behind when a result is pickled or copied.

    Attributes:
        study: The rows that were judged.
        background: The log that they are part of.
        target: The policy that was judged.
    """

    def __init__(
        self,
        *,
        study: Study,
        background: Study,
        target: Target,
        measurer: BatchMeasurer,
        sums: Sums,
        factors: Floats,
        contrast: Contrast | None,
        confidence: Confidence,
    ) -> None:
        """Keep what is needed to repeat the comparison.

        Args:
            study: The rows that were judged.
            background: The log that they are part of.
            target: The policy that was judged.
            measurer: The function that summed the rows.
            sums: What it found.
            factors: How much each cell's rows count in the verdict.
            contrast: The verdict's contrast, or None if it has no interval. No part has one then.
            confidence: The confidence at which all the parts' intervals are to hold at once.
        """
        self.study = study
        self.background = background
        self.target = target
        self._measurer = measurer
        self._sums = sums
        self._factors = factors if factors.any() else np.ones(len(factors))
        self._contrast = contrast
        self._confidence = confidence

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()

    def lifts(self, partitions: Sequence[Partition], need: NeededColumns) -> list[dict[int, PartLift]]:
        """Return for each partition the lift of each part that has rows. The intervals hold at once.

        Args:
            partitions: The ways to divide the rows.
            need: The columns that they read.

        Raises:
            InputError: The log no longer holds the rows that were judged.
        """
        return Breakdown.lifts_of_several([self], partitions, need)[0]

    @staticmethod
    def lifts_of_several(
        breakdowns: Sequence["Breakdown"], partitions: Sequence[Partition], need: NeededColumns
    ) -> list[list[dict[int, PartLift]]]:
        """Return the `lifts` of each of several policies that were measured together, from one more pass."""
        by_partition = breakdowns[0]._sum_parts(partitions, need)
        return [breakdown._lifts_from(by_partition) for breakdown in breakdowns]

    def _sum_parts(self, partitions: Sequence[Partition], need: NeededColumns) -> list[dict[int, Sums]]:
        """Sum the parts of each partition in one pass. Each allows for rewards as extreme as the whole's."""
        whole = self._sums
        found = self.study.log.total(
            partial(_sum_batch, self._measurer, partitions), self._measurer.need | need
        )
        by_partition: list[dict[int, Sums]] = [{} for _ in partitions]
        for (partition, part), sums in found.by_part.items() if found else ():
            by_partition[partition][part] = replace(
                sums, design=whole.design, best=whole.best, worst=whole.worst
            )
        totals = sum(sums.totals for sums in by_partition[0].values())
        tolerance = 1e-4 * np.sqrt(whole.squares * whole.sizes[:, None])
        require(
            (np.abs(totals - whole.totals) <= tolerance).all(),
            "The log, or what the policy does on it, has changed since the verdict. Evaluate it again.",
        )
        return by_partition

    def _lifts_from(self, by_partition: list[dict[int, Sums]]) -> list[dict[int, PartLift]]:
        """Estimate the parts that have rows in the verdict. Their intervals share the error rate."""
        size = self._factors @ self._sums.sizes
        shares = [
            {
                part: float(self._factors @ sums.sizes / size)
                for part, sums in parts.items()
                if self._factors @ sums.sizes
            }
            for parts in by_partition
        ]
        whole = self._contrast
        if whole is None:
            return [{part: PartLift(share) for part, share in parts.items()} for parts in shares]
        contrasts = [
            {part: on_sums(whole, sums[part]) for part in parts}
            for parts, sums in zip(shares, by_partition, strict=True)
        ]
        tests = sum(
            part.interval_estimate is not None and _differs(part)
            for parts in contrasts
            for part in parts.values()
        )
        confidence = self._confidence / max(tests, 1)
        return [_part_lifts(*pair, whole, confidence) for pair in zip(shares, contrasts, strict=True)]


def _part_lifts(
    shares: dict[int, float], contrasts: dict[int, Contrast], whole: Contrast, confidence: Confidence
) -> dict[int, PartLift]:
    """Return the lifts of one partition's parts, which add up to that of the `whole` if each has one."""
    lifts = {}
    variances = {}
    for part, contrast in contrasts.items():
        if contrast.lift is None:
            lifts[part] = PartLift(shares[part])
        elif _differs(contrast):
            lifts[part] = PartLift(shares[part], contrast.lift, contrast.interval(confidence))
            variances[part] = variance(contrast.target.sums, contrast.total) + 1e-300
        else:
            lifts[part] = PartLift(shares[part], 0.0, (0.0, 0.0) if contrast.interval_estimate else None)
    if not variances or any(part.lift is None for part in lifts.values()):
        return lifts
    if len(variances) == 1:
        (only,) = variances
        return lifts | {only: _carrying_the_whole(shares[only], whole, confidence)}
    return _benchmarked(lifts, variances, whole.total.value)


def on_sums(contrast: Contrast, sums: Sums) -> Contrast:
    """Return the same contrast, with the same weights on the cells, estimated from other sums."""
    return replace(
        contrast,
        target=replace(contrast.target, sums=sums),
        baseline=[(share, replace(estimate, sums=sums)) for share, estimate in contrast.baseline],
        variants=tuple(on_sums(variant, sums) for variant in contrast.variants),
    )


def _differs(contrast: Contrast) -> bool:
    """Say whether the policy does anything else than its baseline, on the rows of a contrast."""
    sums = contrast.target.sums
    rounding = NO_DIFFERENCE * (sums.best.value + sums.worst.value)
    return abs(contrast.total.value) > rounding or not contrast.is_same_policy


def _carrying_the_whole(share: float, whole: Contrast, confidence: Confidence) -> PartLift:
    """Return the lift of the only part in which the policy differs from its baseline."""
    interval = whole.interval(confidence)
    assert interval is not None
    return PartLift(share, whole.total.value / share, (interval[0] / share, interval[1] / share))


def _benchmarked(
    lifts: dict[int, PartLift], variances: dict[int, float], whole: float
) -> dict[int, PartLift]:
    """Move the parts' lifts until, weighted by their shares, they add up to the `whole` lift.

    Each part normalises its own importance weights, so their sum misses the whole by a little noise. Least
    squares gives each part a share of that gap in proportion to its variance. An interval is stretched by the
    move, and so covers all that it did before.
    """
    gap = whole - sum(part.share * (part.lift or 0) for part in lifts.values())
    total_variance = sum(lifts[number].share ** 2 * variances[number] for number in variances)
    moved = dict(lifts)
    for number in variances:
        part = lifts[number]
        move = gap * part.share * variances[number] / total_variance
        interval = part.interval and (part.interval[0] + min(move, 0), part.interval[1] + max(move, 0))
        moved[number] = PartLift(part.share, (part.lift or 0) + move, interval)
    return moved


def _sum_batch(measurer: BatchMeasurer, partitions: Sequence[Partition], rows: Rows) -> _PartSums:
    """Sum the terms of one batch in each part of each partition."""
    total = _PartSums({})
    for run in measurer.runs(rows):
        terms = measurer.terms(run)
        bare_rows = replace(run, contexts=Contexts(run.contexts.number))
        by_part = {}
        for number, partition in enumerate(partitions):
            part_of_row = partition(run)
            for part in np.unique(part_of_row).tolist():
                members = np.flatnonzero(part_of_row == part)
                values = {term: column[members] for term, column in terms.items()}
                sums = Sums.of(values, bare_rows[members], measurer.design, measurer.reward_offset)
                by_part[number, part] = _with_fewer_buckets(sums)
        total += _PartSums(by_part)
    return total


def _with_fewer_buckets(sums: Sums) -> Sums:
    """Merge neighbouring buckets of units until there are at most `PART_BUCKETS` of each kind."""
    by_unit = {}
    for name, table in sums.by_unit.items():
        bucket_count = table.shape[2]
        starts = np.unique(np.arange(PART_BUCKETS) * bucket_count // PART_BUCKETS)
        by_unit[name] = np.add.reduceat(table, starts, axis=2)
    return replace(sums, by_unit=by_unit)
