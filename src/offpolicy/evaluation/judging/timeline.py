"""The lift as it would have been estimated while the log grew."""

import numpy as np

from offpolicy.evaluation.baselines import Baseline
from offpolicy.evaluation.gate.lifts import LiftTester
from offpolicy.evaluation.results import TimelinePoint


def timeline(tester: LiftTester, baseline: Baseline) -> list[TimelinePoint]:
    """Estimate the lift over a baseline on the rows up to the end of each block of time."""
    builder = tester.builder
    sums = builder.sums
    cells = sums.design.cells
    counted = builder.included & (sums.rows > 0)
    points = []
    for block in np.unique(cells.block[counted]):
        so_far = counted & (cells.block <= block)
        comparison = tester.compare(baseline.name, builder.on_cells(so_far).against(baseline))
        points.append(
            TimelinePoint(
                time=cells.clock.shown(float(cells.latest[so_far].max())),
                rows=int(sums.rows[so_far].sum()),
                lift=comparison.lift,
                lift_interval=comparison.lift_interval,
            )
        )
    return points
