"""The lift over the baseline within each of some segments of the rows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from offpolicy.data.arrays import Bools, Ints
from offpolicy.evaluation.baselines import Baseline, Side
from offpolicy.evaluation.contrasts import Contrasts
from offpolicy.evaluation.estimators.estimates import TARGET
from offpolicy.evaluation.estimators.formulas import Estimator
from offpolicy.evaluation.intervals.confidence import Confidence
from offpolicy.evaluation.measuring.measure import Measure, merged
from offpolicy.evaluation.sums import Sums
from offpolicy.evaluation.targets import NamedPolicy, Target
from offpolicy.logs.batches.rows import Rows
from offpolicy.logs.design.design import Design
from offpolicy.logs.log import NeededColumns


@dataclass(frozen=True)
class SegmentSums:
    """The sums of each segment that has rows, by its number."""

    by_segment: dict[int, Sums]

    def __add__(self, other: "SegmentSums") -> "SegmentSums":
        return SegmentSums(merged(self.by_segment, other.by_segment))


@dataclass(frozen=True, eq=False)
class Segmenting:
    """What of an evaluation is needed to repeat its contrast within segments."""

    design: Design
    baselines: Mapping[str, Target]
    """The policies that a baseline may be made of."""
    pivot: float
    baseline: Baseline | None = None
    within: Bools | None = None

    @property
    def need(self) -> NeededColumns:
        """Return the columns that the baseline needs."""
        return NeededColumns.of_all(target.need for target in self.baselines.values())

    def sums(self, target: Target, segment_of: Callable[[Rows], Ints], rows: Rows) -> SegmentSums:
        """Sum one batch. Each segment is a log of its own, with no reward model and no balanced weights."""
        measure = Measure(self.design, {TARGET: NamedPolicy("", target)}, self.baselines, self.pivot)
        rows = replace(rows, mixture=None, local_mixture=None, outcomes={"reward": rows.reward})
        segment = segment_of(rows)
        return SegmentSums({k: measure(rows[segment == k]).sums for k in np.unique(segment).tolist()})

    def lift(
        self, sums: Sums | None, confidence: Confidence
    ) -> tuple[float | None, tuple[float, float] | None]:
        """Return one segment's lift and its interval, or neither where its rows cannot judge them."""
        assert self.baseline is not None and self.within is not None
        if sums is None or self.design.is_too_young:
            return None, None
        subject = Side(TARGET, np.ones_like(self.baseline.side.loggers))
        contrast = Contrasts(sums, subject, Estimator("snips", "by weights"), self.within).over(self.baseline)
        ends = contrast.interval(confidence) if contrast else None
        return (contrast.lift, ends) if contrast and ends else (None, None)

    def rows(self, found: SegmentSums) -> int:
        """Return how many rows are behind the lifts."""
        return sum(int(sums.rows[self.within].sum()) for sums in found.by_segment.values())
