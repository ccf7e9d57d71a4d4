"""A policy's lift over its baseline within each segment of the rows, such as the leaves of a tree."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from offpolicy.data.arrays import Bools, Ints
from offpolicy.evaluation.baselines import Baseline, ContrastSide
from offpolicy.evaluation.contrasts import ContrastBuilder
from offpolicy.evaluation.estimators.estimates import TARGET
from offpolicy.evaluation.estimators.formulas import ESTIMATORS
from offpolicy.evaluation.intervals.confidence import Confidence
from offpolicy.evaluation.measuring.measure import BatchMeasurer, add_by_key
from offpolicy.evaluation.sums import Sums
from offpolicy.evaluation.targets import NamedPolicy, Target
from offpolicy.logs.batches.rows import Rows
from offpolicy.logs.design.design import Design
from offpolicy.logs.log import NeededColumns


@dataclass(frozen=True)
class SegmentSums:
    """The sums of each segment that has rows, by the segment's number. Two batches are merged with `+`."""

    by_segment: dict[int, Sums]

    def __add__(self, other: "SegmentSums") -> "SegmentSums":
        return SegmentSums(add_by_key(self.by_segment, other.by_segment))


@dataclass(frozen=True, eq=False)
class SegmentEvaluator:
    """Repeats the comparison of a finished evaluation within segments of its rows.

    Attributes:
        design: The design of the log.
        baseline: The evaluation's baseline.
        baseline_policies: The policies that the baseline may be made of, by their keys.
        included: The cells that the evaluation's verdict counted, with shape (cells,).
        reward_offset: The constant to subtract from the rewards, to keep the sums precise.
    """

    design: Design
    baseline: Baseline
    baseline_policies: Mapping[str, Target]
    included: Bools
    reward_offset: float

    @property
    def need(self) -> NeededColumns:
        """The columns that the baseline's policies read."""
        return NeededColumns.of_all(target.need for target in self.baseline_policies.values())

    def sums(self, target: Target, segment_of: Callable[[Rows], Ints], rows: Rows) -> SegmentSums:
        """Sum one batch for a policy, in the segments to which `segment_of` assigns the rows.

        Each segment is treated as a log of its own, with no reward model and no balanced weights.
        """
        subjects = {TARGET: NamedPolicy("", target)}
        measure = BatchMeasurer(self.design, subjects, self.baseline_policies, self.reward_offset)
        rows = replace(rows, mixture=None, local_mixture=None, outcomes={"reward": rows.reward})
        segment_of_row = segment_of(rows)
        segments = np.unique(segment_of_row).tolist()
        return SegmentSums({segment: measure(rows[segment_of_row == segment]).sums for segment in segments})

    def lift(
        self, sums: Sums | None, confidence: Confidence
    ) -> tuple[float | None, tuple[float, float] | None]:
        """Return one segment's lift and its interval, or None for both if its rows cannot support them."""
        if sums is None or self.design.is_too_young:
            return None, None
        subject = ContrastSide(TARGET, np.ones_like(self.baseline.side.loggers))
        builder = ContrastBuilder(sums, subject, ESTIMATORS["weighted-snips"], self.included)
        contrast = builder.against(self.baseline)
        interval = contrast.interval(confidence) if contrast else None
        return (contrast.lift, interval) if contrast and interval else (None, None)

    def rows(self, segment_sums: SegmentSums) -> int:
        """Return the number of rows behind all the segments' lifts."""
        return sum(int(sums.rows[self.included].sum()) for sums in segment_sums.by_segment.values())
