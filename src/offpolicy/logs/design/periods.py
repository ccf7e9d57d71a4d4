"""Cut a log's time into periods, within which alone its rows are compared.

Nothing is assumed across periods, so no season need be detected.
"""

import numpy as np
import scipy

from offpolicy.data.arrays import Bools, Floats, Ints
from offpolicy.data.durations import DAY, HOUR
from offpolicy.data.hashing import mix
from offpolicy.logs.batches.rows import Rows
from offpolicy.logs.cells import Cells
from offpolicy.logs.clock import Clock
from offpolicy.logs.design.calendar import Calendar, ticks_of
from offpolicy.logs.design.versions import Lifetimes

MOST_BLOCKS, LEAST_BLOCKS = 40, 5
MOST_CELLS = 400
"""Beyond this, periods are longer. A log of more loggers has about one cell for each."""
LEAST_STRATUM_DRAWS = 8
"""Measuring rewards from a stratum's own mean shrinks a lift by one part in so many."""
CHANCE = 1e-3
"""Of a false alarm that loggers took turns. That only costs the narrower intervals that pooling gives."""


def dated_cells(
    calendar: Calendar, clock: Clock, lifetimes: Lifetimes, settled_until: float, draw_length: float
) -> Cells:
    """Return the cells of a log that has a time.

    Args:
        calendar: The log by ticks.
        clock: What its times mean.
        lifetimes: When each logger ran.
        settled_until: Later decisions still wait for their rewards.
        draw_length: How long a stretch of time shares one draw, or 0.
    """
    weights = calendar.tables.logger_weights
    is_settled = calendar.starts <= settled_until
    most_cells = MOST_CELLS + weights.shape[1]
    for most_blocks in (MOST_BLOCKS, 20, 10, LEAST_BLOCKS, 1):
        block = _blocks(calendar, clock, is_settled, most_blocks)
        if np.count_nonzero(_by_period(weights, block)) <= most_cells:
            break
    day = ticks_of(calendar.starts, DAY) if clock.is_dated else np.zeros_like(block)
    day = day - day[0] if day[is_settled][-1] - day[0] + 1 < LEAST_BLOCKS else block
    season = _seasons(calendar, clock, block, draw_length)
    starts_period = _differs(block) | _differs(season) | _differs(is_settled) | (_differs(day) & is_settled)
    finer = starts_period.copy()
    finer[lifetimes.changes] = finer[(lifetimes.changes + 1).clip(max=len(finer) - 1)] = True
    if np.count_nonzero(_by_period(weights, np.cumsum(finer))) <= most_cells:
        starts_period = finer

    first = np.flatnonzero(starts_period)
    last = np.append(first[1:], len(block)) - 1
    table, edges = np.add.reduceat(weights, first), calendar.starts[first[1:]]
    settled = is_settled[first]
    if calendar.latest[is_settled][-1] > settled_until:  # the window ends within a tick
        at = int(settled.sum()) - 1
        twice = np.insert(np.arange(len(first)), at, at)
        first, last, table = first[twice], last[twice], table[twice]
        settled = np.arange(len(twice)) <= at
        edges = np.insert(edges, at, np.nextafter(settled_until, np.inf))

    period, logger = np.nonzero(table)
    ran_throughout = lifetimes.throughout(first, last)
    lineup = np.unique(ran_throughout, axis=0, return_inverse=True)[1].ravel()
    alone = np.where(ran_throughout[period, logger], -1, logger)
    traits = np.column_stack([settled[period], season[first][period], lineup[period], alone])
    return Cells(
        clock,
        edges,
        _numbers(table),
        period,
        logger,
        table[period, logger],
        np.unique(traits, axis=0, return_inverse=True)[1].ravel(),
        block[first][period],
        np.unique(day[first], return_inverse=True)[1][period],
        settled[period],
        np.minimum(calendar.latest[last], np.where(settled, settled_until, np.inf))[period],
    )


def _differs(values: Ints) -> Bools:
    return np.append(True, values[1:] != values[:-1])


def _by_period(table: Floats, period: Ints) -> Floats:
    return np.asarray(np.add.reduceat(table, np.flatnonzero(_differs(period))))


def _numbers(table: Floats) -> Ints:
    """Number the cells that occur. A row that rounding puts elsewhere gets its logger's nearest cell."""
    numbers = (np.cumsum(table > 0) - 1).reshape(table.shape)
    for own, column in zip(numbers.T, table.T, strict=True):
        present = np.flatnonzero(column)
        if len(present):
            own[:] = own[present[np.searchsorted(present, np.arange(len(own))).clip(max=len(present) - 1)]]
    return np.asarray(numbers.clip(min=0))


def _blocks(calendar: Calendar, clock: Clock, is_settled: Bools, most: int) -> Ints:
    """Return each tick's block: a day, an hour or a tick; or several, so that blocks have like sizes."""
    whole = calendar.ticks
    for length in (HOUR, DAY) if clock.is_dated else ():
        coarser = ticks_of(calendar.starts, length)
        if length > calendar.step and len(np.unique(coarser[is_settled])) >= LEAST_BLOCKS:
            whole = coarser
    number = np.cumsum(_differs(whole)) - 1
    if number[-1] < most:
        return np.asarray(number)
    rows = np.bincount(number, calendar.rows)
    quantile = (np.cumsum(rows) - rows) * most // rows.sum()
    return np.asarray((np.cumsum(_differs(quantile)) - 1)[number])


def _seasons(calendar: Calendar, clock: Clock, block: Ints, draw_length: float) -> Ints:
    """Return each tick's season: its block, or a longer stretch where a block holds too few draws.

    Where whole days share a draw, only weekdays and weekends are told apart.
    """
    if LEAST_STRATUM_DRAWS * draw_length <= calendar.span / (block[-1] + 1):
        return block
    if not clock.is_dated:
        return np.zeros_like(block)
    day = ticks_of(calendar.starts, DAY)
    if LEAST_STRATUM_DRAWS * draw_length <= DAY:
        return np.asarray(day - day[0])
    return np.asarray(calendar.is_weekend & (calendar.span <= 4 * MOST_BLOCKS * DAY), int)


def shares_move(table: Floats) -> bool:
    """Say whether the loggers' shares differ between stretches of a log, by Pearson's test.

    `table` has the rows of each logger in each of many short stretches, in order.
    """
    for count in (2, 8, 64):
        merged = _by_period(table, np.arange(len(table)) * count // len(table))
        merged = merged[:, merged.sum(axis=0) >= min(20, 5 * count)]
        merged = merged[merged.sum(axis=1) > 0]
        if min(merged.shape) < 2:
            continue
        expected = np.outer(merged.sum(axis=1), merged.sum(axis=0)) / merged.sum()
        # The half row keeps a cell that expects almost nothing from deciding the test.
        statistic = ((merged - expected) ** 2 / (expected + 0.5)).sum()
        if scipy.special.chdtrc((merged.shape[0] - 1) * (merged.shape[1] - 1), statistic) < CHANCE:
            return True
    return False


def loggers_by_position(sample: Rows, loggers: int, length: int) -> Floats:
    """Count the rows of each logger in 64 stretches of an undated log. One row stands for each unit."""
    shuffled = np.argsort(mix(sample.contexts.number))
    pairs = mix(sample.unit) ^ mix(sample.logger, 1)
    if sample.serial is not None:  # a counted row's decisions lie together, as one row
        pairs = sample.contexts.number
    kept = shuffled[np.unique(pairs[shuffled], return_index=True)[1]]
    stretch = sample.contexts.number[kept] * 64 // length
    return np.bincount(stretch * loggers + sample.logger[kept], minlength=64 * loggers).reshape(64, -1)
