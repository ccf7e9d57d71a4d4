"""Detect that the best actions have changed, so that a policy should learn from recent rows alone."""

from dataclasses import replace
from functools import partial

import numpy as np

from offpolicy.data.arrays import Bools, Floats, Ints
from offpolicy.data.seeds import Stream
from offpolicy.evaluation.intervals.confidence import student_critical_value
from offpolicy.learning.estimates import mean_and_error
from offpolicy.logs.batches.rows import Rows
from offpolicy.logs.cells import Cells
from offpolicy.logs.log import LogData
from offpolicy.logs.splits import FOLDS, Split
from offpolicy.models.encoding.rows import EncodedRows, Encoding
from offpolicy.models.fitting import reward

WINDOWS = (1 / 2, 1 / 3, 1 / 4, 1 / 8, 1 / 16)
"""The shares of the latest rows that are tried as the window."""
SAMPLE_ROWS = 40_000
"""The most rows that the test looks at."""
SAMPLE_CELLS = 1_000_000
"""The most rows × features that it looks at."""
SAMPLE_SCORES = 8_000_000
"""The most rows × actions that it scores."""
LEAST_ROWS = 300
"""The fewest rows in a window."""
LEAST_BLOCKS = 2
"""The fewest blocks of time in a window."""
UNIT_SIGNIFICANCE = 0.002
"""The probability of taking a given window although nothing has changed, with errors clustered by unit."""
BLOCK_SIGNIFICANCE = 0.05
"""The level of a second test that a window must pass, with errors clustered by block of time."""
TEMPERATURE = 1e-3
"""The temperature of the policies that are compared, in standard deviations of the reward."""
MOST_WEIGHT = 50
"""The clip on the difference between the two policies' importance weights."""


def rows_since(log: LogData, cells: Cells, moment: float) -> LogData:
    """Return the part of a dated log from this moment on."""
    return log.where(partial(_is_since, cells, moment))


def _is_since(cells: Cells, moment: float, rows: Rows) -> Bools:
    assert rows.time is not None
    return np.asarray(cells.clock.moments(rows.time) >= moment)


def latest_window(log: LogData, cells: Cells, seed: int) -> float | None:
    """Return the moment from which rows should be learned from, or None if all should.

    For each window, a linear reward model of its rows competes with one of all the rows. Each takes its best
    action on the window's rows that it did not see. Of the windows whose gain is significant, the one with
    the highest lower bound wins.
    """
    sampled = _detrended_sample(log, cells, seed)
    if sampled is None:
        return None
    rows, block = sampled
    from_all_rows = _greedy_probabilities(rows)

    best_start = None
    best_bound = 0.0
    for first_block in np.unique(np.quantile(block, 1 - np.array(WINDOWS), method="higher")):
        inside = block >= first_block
        window = rows[inside]
        if inside.all() or len(window) < LEAST_ROWS or len(np.unique(block[inside])) < LEAST_BLOCKS:
            continue
        weight_gap = (_greedy_probabilities(window) - from_all_rows[inside]) / window.propensity
        gains = weight_gap.clip(-MOST_WEIGHT, MOST_WEIGHT) * window.reward
        bound = _significant_gain(gains, window, block[inside])
        if bound > best_bound:
            best_start = cells.start_of(cells.block == first_block)
            best_bound = bound
    return best_start


def _detrended_sample(log: LogData, cells: Cells, seed: int) -> tuple[EncodedRows, Ints] | None:
    """Return a sample in random folds, with the time effect taken off its rewards, and each row's block.

    Return None if the log has only one block of time, or too few rows to tell.
    """
    if not cells.block.any() or log.whole.rows < 2 * LEAST_ROWS:
        return None
    size = min(SAMPLE_ROWS, SAMPLE_CELLS // (len(log.kinds) + 1), SAMPLE_SCORES // len(log.actions))
    if size < 2 * LEAST_ROWS:
        return None
    sample = log.sample(size, log.everything, seed)
    fold = Split.of(sample, 0, Stream.RECENCY_FOLDS.salt(seed)).fold(sample).clip(max=FOLDS - 1)
    if len(np.unique(fold)) < FOLDS:
        return None
    rows = Encoding.fit(log, sample, log.kinds, trend=False).decisions(sample, fold)
    block = cells.block[sample.cell]
    block_means = np.bincount(block, rows.weight * rows.reward) / np.bincount(block, rows.weight).clip(
        min=1e-300
    )
    return replace(rows, reward=rows.reward - block_means[block]), block


def _significant_gain(gains: Floats, window: EncodedRows, block: Ints) -> float:
    """Return the mean of the rows' gains less two standard errors, or 0 unless it passes both tests."""
    blocks = len(np.unique(block))
    gain, unit_error = mean_and_error(gains, window.weight, window.unit)
    block_error = mean_and_error(gains, window.weight, block)[1] * np.sqrt(blocks / (blocks - 1))
    threshold = max(
        student_critical_value(1e9, UNIT_SIGNIFICANCE) * unit_error,
        student_critical_value(blocks - 1, BLOCK_SIGNIFICANCE) * block_error,
    )
    return gain - 2 * unit_error if gain > threshold else 0.0


def _greedy_probabilities(rows: EncodedRows) -> Floats:
    """Return each logged action's probability under the greedy policy of a model that did not see it."""
    family = reward.linear_family(rows)
    untuned_penalty = family.grid[len(family.grid) // 3]
    temperature = TEMPERATURE * rows.reward.std() or 1
    probabilities = np.zeros(len(rows))
    for fold in np.unique(rows.fold):
        is_held = rows.fold == fold
        if is_held.all():
            break
        held = rows[is_held]
        model = family.fit(rows[~is_held], untuned_penalty, None, None)
        eligible = held.padded_eligible()
        policy = rows.encoding.distribution(
            held.scores(model, eligible).astype(float) / temperature, eligible
        )
        logged_column = rows.space.locate(held.action, eligible)
        probabilities[is_held] = np.exp(policy.forward(logged_column, None).log_probability)
    return probabilities
