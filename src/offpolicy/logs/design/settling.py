"""Which decisions are too young for their rewards to have come.

Counting those as zeros favours whatever pays sooner. The window is the user's, or comes from a journal's own
delays, or from a sag in the newest rewards.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from offpolicy.data.durations import Window
from offpolicy.data.sources.base import Delays
from offpolicy.data.sources.journal_snapshot import FixedWindow
from offpolicy.errors import require
from offpolicy.logs.clock import Clock
from offpolicy.logs.design.calendar import Calendar
from offpolicy.logs.design.sag import fit_sag

AWAITED_SHARE = 0.99
"""The share of each action's rewards in a journal that the window must cover."""
LEAST_DELAYS = 20
"""The fewest rewards from which an action's own delays are judged."""
MOST_ACTIONS = 1_000
"""The largest number of actions whose own delays are judged."""
NEGLIGIBLE_DELAY = 1.0
"""Rewards that come within this many seconds are not waited for."""


@dataclass(frozen=True)
class Settling:
    """How long rewards take to come, and how that is known."""

    until: float = np.inf
    """The last moment at which a decision is settled."""
    window: float = 0.0
    """The length of time for which a decision waits for its reward."""
    evidence: Literal["none", "option", "journal", "sag"] = "none"
    """The source of that window: `--window`, a journal's delays, or a sag in the newest rewards."""
    is_doubtful: bool = False
    """Whether the sag may be a real change. The young rows may then still stop a policy."""


def find_settling(
    calendar: Calendar, clock: Clock, given: Window | None, delays: Sequence[Delays], judged_share: float
) -> Settling:
    """Find the last moment at which decisions are settled, for the outcome that takes longest.

    Args:
        calendar: The log by ticks.
        clock: What its times mean.
        given: The user's window, which overrides everything else.
        delays: The delays of the rewards in each of the log's journals.
        judged_share: The share of the latest rows on which a verdict is to rest. A small share meets all the
            missing rewards, and so waits longer.
    """
    last = max([float(calendar.latest[-1]), *(journal.last for journal in delays)])
    if given is not None:
        _check_window(given, clock)
        return Settling(until=last - given.length, window=given.length, evidence="option")
    outcomes = range(calendar.sums.events.shape[2])
    by_outcome = [_settling_by_sag(calendar, clock, outcome, np.sqrt(judged_share)) for outcome in outcomes]
    if window := max((_journal_window(journal, calendar) for journal in delays), default=0.0):
        by_outcome[0] = Settling(until=last - window, window=window, evidence="journal")  # the reward's
    return min(by_outcome, key=lambda settling: settling.until)


def _check_window(window: Window, clock: Clock) -> None:
    """Refuse a window that lacks a unit where the times are dates, or has one where they are not."""
    if not window.length:
        return
    if clock.is_dated:
        require(window.has_unit, "--window needs a unit, as in 7d.")
    else:
        require(not window.has_unit, "The times are plain numbers, so --window must be one too.")


def _settling_by_sag(calendar: Calendar, clock: Clock, outcome: int, tolerance: float) -> Settling:
    """Return the settling that a sag in one outcome shows, in whole ticks. Arguments are `fit_sag`'s."""
    unsettled_share, is_doubtful = fit_sag(calendar, clock, outcome, tolerance)
    if not unsettled_share:
        return Settling()
    first_unsettled = (calendar.end - unsettled_share * calendar.span) // calendar.step * calendar.step
    return Settling(
        until=float(np.nextafter(first_unsettled, -np.inf)),
        window=calendar.end - first_unsettled,
        evidence="sag",
        is_doubtful=is_doubtful,
    )


def _journal_window(delays: Delays, calendar: Calendar) -> float:
    """Return the delay within which nearly all rewards of the slowest action came, or 0 if none is awaited.

    Young decisions have not yet shown their long delays, so each action's oldest third speaks for it. A
    journal that was given a window has that.
    """
    if isinstance(delays, FixedWindow):
        return delays.window
    waited = delays.arrived - delays.decided
    action = np.unique(delays.action, return_inverse=True)[1]
    common_actions = np.flatnonzero(np.bincount(action) >= LEAST_DELAYS)[:MOST_ACTIONS]
    subsets = [np.ones(len(action), bool), *(action == code for code in common_actions)]
    windows = []
    for in_subset in subsets:
        is_old = in_subset & (delays.decided <= np.quantile(delays.decided[in_subset], 1 / 3))
        windows.append(np.quantile(waited[is_old], AWAITED_SHARE, method="higher"))
    window = float(max(windows))
    return 0.0 if window < NEGLIGIBLE_DELAY or _came_in_a_batch(delays, calendar) else window


def _came_in_a_batch(delays: Delays, calendar: Calendar) -> bool:
    """Say whether the youngest decisions have their rewards, despite the older ones' delays."""
    middle = np.median(delays.decided)
    older_delays = (delays.arrived - delays.decided)[delays.decided <= middle]
    is_young = calendar.starts > max(delays.last - np.quantile(older_delays, 0.3), middle)
    if not is_young.any() or is_young.all():
        return False
    events = calendar.sums.events[:, :, 0].sum(axis=1)
    weights = calendar.sums.action_weights.sum(axis=1)
    expected = weights[is_young].sum() * events[~is_young].sum() / weights[~is_young].sum()
    return bool(events[is_young].sum() >= 0.7 * expected > 0)
