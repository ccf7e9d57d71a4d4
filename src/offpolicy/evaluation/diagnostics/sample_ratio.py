"""Check for a sample ratio mismatch: actions' counts that do not fit the split of an A/B test.

A mismatch, overall or in one period, means that rows were lost or that the split changed. Either can be
mistaken for a lift.
"""

from dataclasses import replace
from functools import partial
from statistics import NormalDist

import numpy as np

from offpolicy.data.arrays import Bools, Floats
from offpolicy.data.notices import Notice
from offpolicy.evaluation.sums import ONE, Sums, Term
from offpolicy.evaluation.variance import variance
from offpolicy.logs.batches.rows import Rows
from offpolicy.logs.design.design import Design
from offpolicy.logs.log import LogData, NeededColumns

SAMPLE_RATIO_MISMATCH = "sample-ratio-mismatch"
"""The code of the warning."""
FALSE_ALARM_RATE = 5e-4
"""The probability of a false alarm over the whole log, and again that of one in any block of time."""
MAX_ACTIONS = 32
"""A log with more actions than this is not taken for an A/B test."""
MIN_EXPECTED_ROWS = 30
"""A count is tested only where at least this many rows are expected, so that it is about normal."""
OFF_SPLIT = Term("off the split")
"""The term that is 1 in a row whose propensity is not the one that the split gives its action."""


def sample_ratio_mismatch(log: LogData, design: Design, sample: Rows) -> list[Notice]:
    """Warn if the actions' counts do not fit a fixed split. Where there is one, this takes a pass."""
    split = _fixed_split(log, sample)
    if split is None:
        return []
    sums = log.without_mixture().total(partial(_count_actions, design, split), NeededColumns())
    assert sums is not None
    if sums.totals[:, sums.columns[OFF_SPLIT]].any():  # the split was fixed only in the sample
        return []

    # These arrays have shape (cells, actions).
    cells = design.cells
    terms = [_action_term(code) for code in range(split.shape[1])]
    shares = (split / split.sum(axis=1, keepdims=True).clip(min=1e-300))[cells.logger]
    observed = sums.totals[:, [sums.columns[term] for term in terms]]
    expected = shares * sums.sizes[:, None]
    expected_rows = shares * sums.rows[:, None]
    rounding_slack = _rounding_slack(split)[cells.logger] * sums.sizes[:, None]
    design_effects = np.array([_design_effect(sums, term) for term in terms])
    variances = shares * (1 - shares) * sums.products[:, :1, 0] * design_effects

    whole_log = np.zeros(len(cells), int)
    for stretch_of_cell in (whole_log, cells.block):
        membership = (stretch_of_cell == np.unique(stretch_of_cell)[:, None]).astype(float)
        excess = np.abs(membership @ (observed - expected)) - membership @ rounding_slack
        is_tested = membership @ expected_rows >= MIN_EXPECTED_ROWS
        z_scores = np.where(is_tested, excess / np.sqrt(membership @ variances + 1e-9), 0)
        critical_value = -NormalDist().inv_cdf(FALSE_ALARM_RATE / 2 / max(is_tested.sum(), 1))
        if z_scores.max() > critical_value:
            stretch, code = np.unravel_index(z_scores.argmax(), z_scores.shape)
            action = log.actions[int(code)]
            return [_mismatch(action, sums, membership[stretch] > 0, observed[:, code], expected[:, code])]
    return []


def _mismatch(action: str, sums: Sums, in_stretch: Bools, observed: Floats, expected: Floats) -> Notice:
    """Word the warning about one action in one stretch of time. The arrays have shape (cells,)."""
    cells = sums.design.cells
    when = ""
    if not in_stretch.all():
        when = f" in the period up to {cells.clock.in_words(cells.latest[in_stretch].max())}"
    size = sums.sizes[in_stretch].sum()
    message = (
        f'"{action}" has {observed[in_stretch].sum() / size:.1%} of the rows{when}, where the split gives it '
        f"{expected[in_stretch].sum() / size:.1%}. That is too far off to be random: rows were lost, or the "
        "split changed. Find the cause, and log each row's real propensity."
    )
    return Notice(SAMPLE_RATIO_MISMATCH, message)


def _fixed_split(log: LogData, sample: Rows) -> Floats | None:
    """Return each logger's propensity of each action, with shape (loggers, actions), or None.

    It is None unless the propensities in the sample do not depend on the context, and add up to 1.
    """
    if not log.space.is_single_choice or sample.contexts.eligible is not None:
        return None
    if log.roles.estimates_propensity or len(log.actions) > MAX_ACTIONS:
        return None
    split = np.zeros((len(log.loggers), len(log.actions)))
    split[sample.logger, sample.action.codes] = sample.propensity
    if log.roles.split is not None:  # a stated split need not add up, as an export may leave an arm out
        return split
    totals = split.sum(axis=1)
    adds_up = np.allclose(totals[totals > 0], 1, atol=0.015)
    is_fixed = np.array_equal(split[sample.logger, sample.action.codes], sample.propensity)
    return split if adds_up and is_fixed else None


def _rounding_slack(split: Floats) -> Floats:
    """Return how far each true share may be from the written one, as 2/3 is from 0.67."""

    def is_multiple_of(step: float) -> Bools:
        return np.isclose(split / step, np.round(split / step), rtol=0, atol=1e-4)

    is_largest = split == split.max(axis=1, keepdims=True)
    is_even_split = (is_largest | (split == 0)).all(axis=1, keepdims=True)
    is_exact = is_multiple_of(0.025) | (split < 0.1) | is_even_split
    return np.select([is_exact, is_multiple_of(0.01), is_multiple_of(0.001)], [0, 0.005, 0.0005], 0.00005)


def _action_term(code: int) -> Term:
    """Return the term that is 1 in the rows that took this action."""
    return Term(str(code))


def _count_actions(design: Design, split: Floats, rows: Rows) -> Sums:
    """Count, in one batch, the rows of each action and those that are `OFF_SPLIT`."""
    terms = {_action_term(code): (rows.action.codes == code).astype(float) for code in range(split.shape[1])}
    terms[OFF_SPLIT] = (split[rows.logger, rows.action.codes] != rows.propensity).astype(float)
    rows = replace(rows, outcomes={"reward": np.zeros(len(rows))})  # the rewards play no part
    return Sums.of(terms, rows, design, 0.0)


def _design_effect(sums: Sums, term: Term) -> float:
    """Return the factor, at least 1, by which randomising whole units inflates the variance of a count."""
    in_stratum = sums.design.cells.in_stratum
    observed_share = in_stratum(sums.totals[:, sums.columns[term]]) / in_stratum(sums.sizes).clip(min=1e-300)
    deviation = sums.total(term, np.ones(len(sums.sizes))) - sums.total(ONE, observed_share)
    row_variance = sums.row_products(deviation, deviation)
    return max(variance(sums, deviation, over_time=False) / (row_variance or np.inf), 1)
