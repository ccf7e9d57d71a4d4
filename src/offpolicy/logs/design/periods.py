"""Cut a log's time into periods, within which alone its rows are compared.

Nothing is assumed across periods, so no time effect need be detected. A period ends wherever one of these
changes: the block (a stretch whose rows may be correlated), the level of the time effect, whether rewards
have settled, and, if that leaves few enough cells, the loggers that run.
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

MOST_BLOCKS = 40
"""The largest number of blocks."""
LEAST_BLOCKS = 5
"""The fewest settled days, or hours, that a log must have for those to be its blocks."""
MOST_CELLS = 400
"""The number of cells beyond which periods are made longer. A log of more loggers has about one for each."""
LEAST_STRATUM_DRAWS = 8
"""The fewest draws in a stratum. Centring rewards on its own mean shrinks a lift by one part in so many."""
FALSE_ALARM_PROBABILITY = 1e-3
"""The level of the test that loggers took turns. A false alarm only costs the narrower, pooled intervals."""
STRETCHES = 64
"""The number of stretches into which an undated log is cut for that test."""


def dated_cells(
    calendar: Calendar, clock: Clock, lifetimes: Lifetimes, settled_until: float, draw_length: float
) -> Cells:
    """Return the cells of a log that has a time.

    Args:
        calendar: The log by ticks.
        clock: What its times mean.
        lifetimes: When each logger ran.
        settled_until: The moment after which decisions still wait for their rewards.
        draw_length: The length of a stretch of time that shares one draw, or 0.
    """
    # These have one entry for each tick.
    weights = calendar.sums.logger_weights
    is_settled = calendar.starts <= settled_until
    block = _finest_blocks(calendar, clock, is_settled)
    day = _days(calendar, clock, is_settled, block)
    level = _time_effect_levels(calendar, clock, block, draw_length)
    starts_period = _starts_run(block) | _starts_run(level) | _starts_run(is_settled)
    starts_period |= _starts_run(day) & is_settled
    starts_period = _cut_where_loggers_change(starts_period, lifetimes, weights)

    # These have one entry for each period.
    first_tick = np.flatnonzero(starts_period)
    last_tick = np.append(first_tick[1:], len(block)) - 1
    period_weights = np.add.reduceat(weights, first_tick)
    is_period_settled = is_settled[first_tick]
    edges = calendar.starts[first_tick[1:]]
    if calendar.latest[is_settled][-1] > settled_until:
        # The window ends within a tick, so the last settled period gets an unsettled copy after it.
        last_settled = int(is_period_settled.sum()) - 1
        with_copy = np.insert(np.arange(len(first_tick)), last_settled, last_settled)
        first_tick = first_tick[with_copy]
        last_tick = last_tick[with_copy]
        period_weights = period_weights[with_copy]
        is_period_settled = np.arange(len(with_copy)) <= last_settled
        edges = np.insert(edges, last_settled, np.nextafter(settled_until, np.inf))
    latest = np.minimum(calendar.latest[last_tick], np.where(is_period_settled, settled_until, np.inf))

    # These have one entry for each cell.
    period, logger = np.nonzero(period_weights)
    ran_throughout = lifetimes.throughout(first_tick, last_tick)
    return Cells(
        clock=clock,
        edges=edges,
        numbers=_cell_numbers(period_weights),
        period=period,
        logger=logger,
        weight=period_weights[period, logger],
        stratum=_strata(period, logger, ran_throughout, is_period_settled, level[first_tick]),
        block=block[first_tick][period],
        day=np.unique(day[first_tick], return_inverse=True)[1][period],
        is_settled=is_period_settled[period],
        latest=latest[period],
    )


def _starts_run(values: Ints) -> Bools:
    """Mark each value that differs from the one before it, and the first."""
    return np.append(True, values[1:] != values[:-1])


def _summed_by_run(table: Floats, labels: Ints) -> Floats:
    """Add up the consecutive rows of a table that have the same label."""
    return np.asarray(np.add.reduceat(table, np.flatnonzero(_starts_run(labels))))


def _has_few_cells(weights: Floats, period: Ints) -> bool:
    """Say whether these periods of the ticks leave few enough cells, given the (ticks, loggers) weights."""
    return bool(np.count_nonzero(_summed_by_run(weights, period)) <= MOST_CELLS + weights.shape[1])


def _finest_blocks(calendar: Calendar, clock: Clock, is_settled: Bools) -> Ints:
    """Return each tick's block, with as many blocks as leave few enough cells."""
    for most_blocks in (MOST_BLOCKS, 20, 10, LEAST_BLOCKS, 1):
        block = _blocks(calendar, clock, is_settled, most_blocks)
        if _has_few_cells(calendar.sums.logger_weights, block):
            break
    return block


def _blocks(calendar: Calendar, clock: Clock, is_settled: Bools, most: int) -> Ints:
    """Return each tick's block: a day, an hour or a tick.

    If that makes more than `most` blocks, neighbours are merged into blocks with like numbers of rows.
    """
    stretch = calendar.ticks
    if clock.is_dated:
        for length in (HOUR, DAY):
            coarser = ticks_of(calendar.starts, length)
            if length > calendar.step and len(np.unique(coarser[is_settled])) >= LEAST_BLOCKS:
                stretch = coarser
    block = np.cumsum(_starts_run(stretch)) - 1
    if block[-1] < most:
        return np.asarray(block)
    rows = np.bincount(block, calendar.rows)
    quantile = (np.cumsum(rows) - rows) * most // rows.sum()
    merged_block = np.cumsum(_starts_run(quantile)) - 1
    return np.asarray(merged_block[block])


def _days(calendar: Calendar, clock: Clock, is_settled: Bools, block: Ints) -> Ints:
    """Return each tick's day, from 0, if too few days are settled to be blocks, and otherwise its block."""
    day = ticks_of(calendar.starts, DAY) if clock.is_dated else np.zeros_like(block)
    settled_days = day[is_settled][-1] - day[0] + 1
    return np.asarray(day - day[0]) if settled_days < LEAST_BLOCKS else block


def _time_effect_levels(calendar: Calendar, clock: Clock, block: Ints, draw_length: float) -> Ints:
    """Return a number that is the same for the ticks which are taken to share one time effect.

    That is the tick's block, or a longer stretch where a block holds too few draws. Where whole days share a
    draw, only weekdays and weekends are told apart.
    """
    shortest_stratum = LEAST_STRATUM_DRAWS * draw_length
    if shortest_stratum <= calendar.span / (block[-1] + 1):
        return block
    if not clock.is_dated:
        return np.zeros_like(block)
    if shortest_stratum <= DAY:
        day = ticks_of(calendar.starts, DAY)
        return np.asarray(day - day[0])
    return np.asarray(calendar.is_weekend & (calendar.span <= 4 * MOST_BLOCKS * DAY), int)


def _cut_where_loggers_change(starts_period: Bools, lifetimes: Lifetimes, weights: Floats) -> Bools:
    """Make each tick in which a logger began or ended a period of its own, unless cells get too many."""
    finer = starts_period.copy()
    finer[lifetimes.changes] = True
    finer[(lifetimes.changes + 1).clip(max=len(finer) - 1)] = True
    return finer if _has_few_cells(weights, np.cumsum(finer)) else starts_period


def _strata(period: Ints, logger: Ints, ran_throughout: Bools, is_settled: Bools, level: Ints) -> Ints:
    """Return the stratum of each cell.

    Cells share a stratum if their periods have the same time effect and the same loggers running throughout,
    and are settled alike. A logger that ran for only a part of the period is pooled with no other.

    Args:
        period: The period of each cell.
        logger: The logger of each cell.
        ran_throughout: Whether a logger ran for the whole of a period, with shape (periods, loggers).
        is_settled: Whether each period is settled.
        level: The level of the time effect in each period.
    """
    lineup = np.unique(ran_throughout, axis=0, return_inverse=True)[1].ravel()
    unpooled_logger = np.where(ran_throughout[period, logger], -1, logger)
    keys = np.column_stack([is_settled[period], level[period], lineup[period], unpooled_logger])
    return np.unique(keys, axis=0, return_inverse=True)[1].ravel()


def _cell_numbers(weights: Floats) -> Ints:
    """Return the number of the cell of each period and logger, given their weights in the same shape.

    Only pairs that have rows are cells. A row that rounding puts elsewhere gets its logger's next cell, or
    else its last.
    """
    numbers = (np.cumsum(weights > 0) - 1).reshape(weights.shape)
    periods = np.arange(len(weights))
    for logger in range(weights.shape[1]):
        present = np.flatnonzero(weights[:, logger])
        if len(present):
            next_present = present[np.searchsorted(present, periods).clip(max=len(present) - 1)]
            numbers[:, logger] = numbers[next_present, logger]
    return np.asarray(numbers.clip(min=0))


def shares_move(logger_rows: Floats) -> bool:
    """Say whether the loggers' shares differ between stretches of a log, by Pearson's test at three scales.

    `logger_rows` has the rows of each logger in many short stretches, with shape (stretches, loggers).
    """
    for stretches in (2, 8, STRETCHES):
        table = _summed_by_run(logger_rows, np.arange(len(logger_rows)) * stretches // len(logger_rows))
        table = table[:, table.sum(axis=0) >= min(20, 5 * stretches)]
        table = table[table.sum(axis=1) > 0]
        if min(table.shape) < 2:
            continue
        expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
        # The half row keeps a cell that expects almost nothing from deciding the test.
        statistic = ((table - expected) ** 2 / (expected + 0.5)).sum()
        degrees_of_freedom = (table.shape[0] - 1) * (table.shape[1] - 1)
        if scipy.special.chdtrc(degrees_of_freedom, statistic) < FALSE_ALARM_PROBABILITY:
            return True
    return False


def loggers_by_position(sample: Rows, loggers: int, length: int) -> Floats:
    """Count the sampled rows of each logger along an undated log, with shape (`STRETCHES`, loggers).

    One random row stands for each unit of each logger. `length` is the number of rows in the log.
    """
    number = sample.contexts.number
    unit_keys = mix(sample.unit) ^ mix(sample.logger, 1)
    if sample.serial is not None:  # a counted row's decisions lie together, as one row
        unit_keys = number
    shuffled = np.argsort(mix(number))
    kept = shuffled[np.unique(unit_keys[shuffled], return_index=True)[1]]
    stretch = number[kept] * STRETCHES // length
    counts = np.bincount(stretch * loggers + sample.logger[kept], minlength=STRETCHES * loggers)
    return counts.reshape(STRETCHES, -1)
