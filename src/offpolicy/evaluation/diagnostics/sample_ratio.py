"""Whether the actions' counts fit the split of an A/B test, overall and in each period.

A mismatch means that rows were lost or that the split changed, and either can pass for a lift.
"""

from dataclasses import replace
from functools import partial
from statistics import NormalDist

import numpy as np

from offpolicy.data.arrays import Floats
from offpolicy.data.notices import Notice
from offpolicy.evaluation.sums import ONE, Sums, Term
from offpolicy.evaluation.variance import variance
from offpolicy.logs.batches.rows import Rows
from offpolicy.logs.design.design import Design
from offpolicy.logs.log import LogData, NeededColumns

SAMPLE_RATIO_MISMATCH = "sample-ratio-mismatch"
CHANCE = 5e-4
"""Of a false alarm over the whole log, and again of one in any period."""
MOST_ACTIONS, LEAST_EXPECTED = 32, 30
OFF_SPLIT = Term("off the split")


def sample_ratio_mismatch(log: LogData, design: Design, sample: Rows) -> list[Notice]:
    """Count the actions in one pass, if each has one propensity under each logger, and test the counts."""
    table = _fixed_split(log, sample)
    if table is None:
        return []
    sums = log.without_mixture().total(partial(_counted, design, table), NeededColumns())
    assert sums is not None
    if sums.totals[:, sums.columns[OFF_SPLIT]].any():
        return []
    stated, cells = table / table.sum(axis=1, keepdims=True).clip(min=1e-300), design.cells
    shares, slack = stated[cells.logger], _rounding(table)[cells.logger]
    actions = range(table.shape[1])
    counts = np.column_stack([sums.totals[:, sums.columns[Term(str(code))]] for code in actions])
    inflation = np.array([_design_effect(sums, Term(str(code))) for code in actions])
    expected = shares * sums.sizes[:, None]
    variances = shares * (1 - shares) * sums.products[:, :1, 0] * inflation
    for stretch in (np.zeros(len(cells), int), cells.block):
        members = (stretch == np.unique(stretch)[:, None]).astype(float)
        excess = np.abs(members @ (counts - expected)) - members @ (slack * sums.sizes[:, None])
        is_tested = members @ (shares * sums.rows[:, None]) >= LEAST_EXPECTED
        errors = np.where(is_tested, excess / np.sqrt(members @ variances + 1e-9), 0)
        if errors.max() > -NormalDist().inv_cdf(CHANCE / 2 / max(is_tested.sum(), 1)):
            worst, code = np.unravel_index(errors.argmax(), errors.shape)
            inside = members[worst] > 0
            when = (
                ""
                if inside.all()
                else f" in the period up to {cells.clock.in_words(cells.latest[inside].max())}"
            )
            seen, due = (
                values[inside, code].sum() / sums.sizes[inside].sum() for values in (counts, expected)
            )
            message = (
                f'"{log.actions[int(code)]}" has {seen:.1%} of the rows{when}, where the split gives it '
                f"{due:.1%}. That is not chance: rows were lost, or the split changed. Find the cause, and "
                "log each row's real propensity."
            )
            return [Notice(SAMPLE_RATIO_MISMATCH, message)]
    return []


def _fixed_split(log: LogData, sample: Rows) -> Floats | None:
    """Return loggers × actions of the propensities, if they do not depend on the context and add up to 1."""
    is_single_choice = (
        log.space.is_single_choice and sample.contexts.eligible is None and not log.roles.estimates_propensity
    )
    if not is_single_choice or len(log.actions) > MOST_ACTIONS:
        return None
    table = np.zeros((len(log.loggers), len(log.actions)))
    table[sample.logger, sample.action.codes] = sample.propensity
    if log.roles.split is not None:  # an arm that the export leaves out takes nothing from the others
        return table
    totals = table.sum(axis=1)
    adds_up = np.allclose(totals[totals > 0], 1, atol=0.015)
    return (
        table
        if adds_up and np.array_equal(table[sample.logger, sample.action.codes], sample.propensity)
        else None
    )


def _rounding(table: Floats) -> Floats:
    """Return how far each share may be from what was written, as 2/3 is from 0.67."""

    def is_multiple(of: float) -> Floats:
        return np.isclose(table / of, np.round(table / of), rtol=0, atol=1e-4)

    is_even = table == table.max(axis=1, keepdims=True)
    is_exact = is_multiple(0.025) | (table < 0.1) | (is_even | (table == 0)).all(axis=1, keepdims=True)
    return np.select([is_exact, is_multiple(0.01), is_multiple(0.001)], [0, 0.005, 0.0005], 0.00005)


def _counted(design: Design, table: Floats, rows: Rows) -> Sums:
    taken = {Term(str(code)): (rows.action.codes == code).astype(float) for code in range(table.shape[1])}
    is_off = table[rows.logger, rows.action.codes] != rows.propensity
    rows = replace(rows, outcomes={"reward": np.zeros(len(rows))})
    return Sums.of(taken | {OFF_SPLIT: is_off.astype(float)}, rows, design, 0.0)


def _design_effect(sums: Sums, term: Term) -> float:
    """Return how many times as much an action's count varies, because units share their draws."""
    cells, everywhere = sums.design.cells, np.ones(len(sums.sizes))
    taken = sums.totals[:, sums.columns[term]]
    seen = cells.in_stratum(taken) / cells.in_stratum(sums.sizes).clip(min=1e-300)
    deviation = sums.total(term, everywhere) - sums.total(ONE, seen)
    return max(
        variance(sums, deviation, over_time=False) / (sums.row_products(deviation, deviation) or np.inf), 1
    )
