"""The lift as the log grew."""

import numpy as np

from offpolicy.evaluation.baselines import Baseline
from offpolicy.evaluation.gate.judge import Judge
from offpolicy.evaluation.results import Look


def timeline(judge: Judge, baseline: Baseline) -> list[Look]:
    """Return the lift over the baseline at the end of each block of time."""
    contrasts, looks = judge.contrasts, []
    sums, cells = contrasts.sums, contrasts.sums.design.cells
    counted = contrasts.within & (sums.rows > 0)
    for block in np.unique(cells.block[counted]):
        so_far = counted & (cells.block <= block)
        found = judge.compare(baseline.name, contrasts.on(so_far).over(baseline))
        time = cells.clock.shown(float(cells.latest[so_far].max()))
        looks.append(Look(time, int(sums.rows[so_far].sum()), found.lift, found.lift_interval))
    return looks
