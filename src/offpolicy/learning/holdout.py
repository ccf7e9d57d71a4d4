"""Which rows `learn` keeps for its test, so that it meets neither their days nor their users in training."""

from dataclasses import replace

import numpy as np

from offpolicy.data.arrays import Floats
from offpolicy.errors import require
from offpolicy.evaluation.measuring.study import Study
from offpolicy.logs.batches.rows import Rows
from offpolicy.logs.design.units import tells_the_time
from offpolicy.logs.splits import FOLDS, Split

TOLERANCE = 2.0
"""A cut at the start of a day or a block may miss the share that was asked for by this factor."""
TWO_WAY_SHARE, MOST_TWO_WAY_SHARE = 5 / 3, 0.6
"""Where both users and days are held out, the share of each is this many times `--test`, up to the second."""


def held_out(study: Study, keys: Rows, test: float, seed: int, progressive: bool) -> Split:
    """Split a log by time, or by its units where those keep their draw or the times are too few.

    A policy could learn a user's luck only if the user keeps one arm, and a day's luck only if a feature
    tells the day. Where both can happen, the test rows are the latest rows of some users.

    Args:
        study: The log with its design.
        keys: Its settled rows, or a fair sample of them.
        test: The share of the rows to hold out.
        seed: Deals the units.
        progressive: Whether every fold is tested in its turn.
    """
    design, by_units = study.design, Split.of(keys, test, seed)
    if keys.time is None:
        return by_units
    if not any(unit.shares_draws and not unit.length for unit in design.units):
        return _by_time(study, keys, test, seed, progressive) or by_units
    if not (test and design.daily_variance and tells_the_time(study.log, study.sample)):
        return by_units
    require(
        not progressive,
        "--progressive cannot hold out both users who keep their arm and days that a feature tells. Leave "
        "it out, or --ignore that feature.",
    )
    share = min(TWO_WAY_SHARE * test, MOST_TWO_WAY_SHARE)
    latest = _by_time(study, keys, share, seed, progressive)
    return replace(latest, held_units=share) if latest else by_units


def _by_time(study: Study, keys: Rows, test: float, seed: int, progressive: bool) -> Split | None:
    """Cut at the start of a day, or else of a block. Return None if no such cut is near its share."""
    assert keys.time is not None
    plain, times = Split.of(keys, test, seed, by_time=True), np.sort(keys.time)
    first_tested = 0 if progressive else FOLDS - 1 if test else FOLDS
    for starts in _starts(study):
        if not len(starts):
            continue
        shares = np.searchsorted(times, starts) / len(times)
        wanted = (1 - test) * np.arange(1, FOLDS + 1) / FOLDS
        nearest = np.abs(shares - wanted[:, None]).argmin(axis=1)
        cuts = np.append(plain.cuts[:first_tested], starts[nearest[first_tested:]])
        split = replace(plain, cuts=np.minimum.accumulate(cuts[::-1])[::-1])
        sizes = np.bincount(split.fold(keys), minlength=FOLDS + 1) / len(keys)
        tested = sizes[first_tested + 1 :]
        is_near = (tested >= test / TOLERANCE).all() and (tested <= test * TOLERANCE).all()
        if is_near and np.count_nonzero(sizes[:FOLDS]) >= (FOLDS if progressive else 2):
            return split
    return None


def _starts(study: Study) -> list[Floats]:
    """Return the times at which days begin, and those at which blocks do. None parts a shared draw."""
    cells, found = study.design.cells, []
    length = max((unit.length for unit in study.design.units), default=0.0)
    for stretch in (cells.day, cells.block):
        moments = np.array([cells.start_of(stretch == number) for number in np.unique(stretch)[1:]])
        found.append(cells.clock.times(moments // length * length if length else moments))
    return found
