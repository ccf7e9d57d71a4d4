"""Choose the rows that `learn` tests on, so that training meets neither their days nor their users."""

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
TWO_WAY_FACTOR = 5 / 3
"""Where both users and days are held out, the share of each is this many times `--test`."""
MOST_TWO_WAY_SHARE = 0.6
"""That share is at most this."""


def split_for_testing(study: Study, sample: Rows, test: float, seed: int, progressive: bool) -> Split:
    """Split a log by time, or by its units where those keep their draw or the times are too few.

    A policy could learn a user's luck only if the user keeps one arm, and a day's luck only if a feature
    tells the day. Where both can happen, the test rows are the latest rows of some users.

    Args:
        study: The log with its design.
        sample: Its settled rows, or a fair sample of them.
        test: The share of the rows to hold out.
        seed: The seed by which units are assigned to folds.
        progressive: Whether every fold but the first is tested in its turn.
    """
    design = study.design
    by_units = Split.of(sample, test, seed)
    if sample.time is None:
        return by_units
    users_keep_their_arm = any(unit.shares_draws and not unit.length for unit in design.units)
    if not users_keep_their_arm:
        return _by_time(study, sample, test, seed, progressive) or by_units
    must_hold_out_days = test and design.daily_variance and tells_the_time(study.log, study.sample)
    if not must_hold_out_days:
        return by_units
    require(
        not progressive,
        "--progressive cannot hold out both users who keep their arm and days that a feature tells. Leave "
        "it out, or --ignore that feature.",
    )
    share = min(TWO_WAY_FACTOR * test, MOST_TWO_WAY_SHARE)
    latest = _by_time(study, sample, share, seed, progressive)
    return replace(latest, held_units=share) if latest else by_units


def require_enough(has_enough: bool, rows: Rows) -> None:
    """Refuse a log that is too small to split, in the name of the units of these rows, such as users."""
    units = next(iter(rows.units), "rows")
    require(
        has_enough, f"The log has too few {units} to set some aside for validation and testing. Log more."
    )


def _by_time(study: Study, sample: Rows, test: float, seed: int, progressive: bool) -> Split | None:
    """Split by time, with each tested block starting as a day does, or else as a block of the design does.

    Return None if no such cuts come near the shares that were asked for.
    """
    assert sample.time is not None
    exact = Split.of(sample, test, seed, by_time=True)
    times = np.sort(sample.time)
    if progressive:
        first_moved_cut = 0
    elif test:
        first_moved_cut = FOLDS - 1
    else:
        first_moved_cut = FOLDS
    wanted_shares = (1 - test) * np.arange(1, FOLDS + 1) / FOLDS
    least_folds = FOLDS if progressive else 2
    for starts in _possible_cuts(study):
        if not len(starts):
            continue
        shares_before = np.searchsorted(times, starts) / len(times)
        nearest = np.abs(shares_before - wanted_shares[:, None]).argmin(axis=1)
        cuts = np.append(exact.cuts[:first_moved_cut], starts[nearest[first_moved_cut:]])
        ascending_cuts = np.minimum.accumulate(cuts[::-1])[::-1]
        split = replace(exact, cuts=ascending_cuts)
        sizes = np.bincount(split.fold(sample), minlength=FOLDS + 1) / len(sample)
        tested_sizes = sizes[first_moved_cut + 1 :]
        is_near = (tested_sizes >= test / TOLERANCE).all() and (tested_sizes <= test * TOLERANCE).all()
        if is_near and np.count_nonzero(sizes[:FOLDS]) >= least_folds:
            return split
    return None


def _possible_cuts(study: Study) -> list[Floats]:
    """Return the times at which days begin, and those at which blocks do.

    Where one draw lasts for a span of time, each is moved back to the start of its span, to keep that whole.
    """
    cells = study.design.cells
    span = max((unit.length for unit in study.design.units), default=0.0)
    cuts = []
    for period in (cells.day, cells.block):
        moments = np.array([cells.start_of(period == number) for number in np.unique(period)[1:]])
        if span:
            moments = moments // span * span
        cuts.append(cells.clock.times(moments))
    return cuts
