"""Whether tastes have changed, so that a policy should learn from the latest rows alone."""

from dataclasses import replace

import numpy as np

from offpolicy.data.arrays import Floats
from offpolicy.data.seeds import Stream
from offpolicy.evaluation.intervals.confidence import student_critical_value
from offpolicy.learning.validation import mean_and_error
from offpolicy.logs.cells import Cells
from offpolicy.logs.log import LogData
from offpolicy.logs.splits import FOLDS, Split
from offpolicy.models.encoding.rows import EncodedRows, Encoding
from offpolicy.models.fitting import reward

WINDOWS = (1 / 2, 1 / 3, 1 / 4, 1 / 8, 1 / 16)
"""The shares of the rows that are tried as the latest."""
SAMPLE_ROWS, SAMPLE_CELLS, SCORES = 40_000, 1_000_000, 2_000_000
LEAST_ROWS, LEAST_BLOCKS = 300, 2
"""In a window."""
CHANCE = 0.002
"""Of taking a window where nothing has changed, for each that is tried."""
GREEDY = 1e-3
"""The temperature of the policies that are compared, in standard deviations of the reward."""
MOST_WEIGHT = 50


def latest_window(log: LogData, cells: Cells, seed: int) -> float | None:
    """Return the moment from which rows should be learned from, or None if all should.

    For each window, a linear reward model of its rows competes with one of all the rows. Each takes its best
    action on the window's rows that it did not see. The window with the surest gain wins, if that is sure.
    """
    if not cells.block.any() or log.whole.rows < 2 * LEAST_ROWS:
        return None
    size = max(min(SAMPLE_ROWS, SAMPLE_CELLS // (len(log.kinds) + 1), SCORES * 4 // len(log.actions)), 1)
    if size < 2 * LEAST_ROWS:
        return None
    rows = log.sample(size, log.everything, seed)
    fold = Split.of(rows, 0, Stream.RECENCY_FOLDS.salt(seed)).fold(rows).clip(max=FOLDS - 1)
    data, block = (
        Encoding.fit(log, rows, log.kinds, trend=False).decisions(rows, fold),
        cells.block[rows.cell],
    )
    if len(np.unique(fold)) < FOLDS:
        return None
    seasons = np.bincount(block, data.weight * data.reward) / np.bincount(block, data.weight).clip(min=1e-300)
    data = replace(data, reward=data.reward - seasons[block])
    of_all = _greedy_probabilities(data)

    best, best_gain = None, 0.0
    for first in np.unique(np.quantile(block, 1 - np.array(WINDOWS), method="higher")):
        inside = block >= first
        window, blocks = data[inside], len(np.unique(block[inside]))
        if inside.all() or len(window) < LEAST_ROWS or blocks < LEAST_BLOCKS:
            continue
        ratio = (_greedy_probabilities(window) - of_all[inside]) / window.propensity
        gains = ratio.clip(-MOST_WEIGHT, MOST_WEIGHT) * window.reward
        gain, by_unit = mean_and_error(gains, window.weight, window.unit)
        by_block = mean_and_error(gains, window.weight, block[inside])[1] * np.sqrt(blocks / (blocks - 1))
        reach = max(
            student_critical_value(1e9, CHANCE) * by_unit, student_critical_value(blocks - 1, 0.05) * by_block
        )
        if gain > reach and gain - 2 * by_unit > best_gain:
            best, best_gain = cells.start_of(cells.block == first), gain - 2 * by_unit
    return best


def _greedy_probabilities(data: EncodedRows) -> Floats:
    """Return for each row whether the best action of a model that did not see it is the logged one."""
    family, found = reward.linear_family(data), np.zeros(len(data))
    for fold in np.unique(data.fold):
        is_held = data.fold == fold
        if is_held.all():
            break
        held = data[is_held]
        model = family.fit(data[~is_held], family.grid[len(family.grid) // 3], None, None)
        eligible = held.padded_eligible()
        scores = held.scores(model, eligible).astype(float) / (GREEDY * data.reward.std() or 1)
        located = data.space.locate(held.action, eligible)
        found[is_held] = np.exp(
            data.encoding.distribution(scores, eligible).forward(located, None).log_probability
        )
    return found
