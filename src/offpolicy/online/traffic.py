"""The learner's share of the traffic, which keeps a loop within its risk (after Wu et al., 2016).

The loop may fall `risk` behind the baseline. So the learner can always have that share, even if it earns
nothing. Whatever it does earn is saved, and a larger share is granted only while cautiously estimated savings
would cover its loss on all the decisions whose rewards are not yet known.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from offpolicy.online.ledger import Ledger, Sums

Standing = Literal["ahead", "unclear", "behind"]
"""How the learner has lately done against the baseline."""
SURE_ERRORS = 2.5
"""The number of standard errors by which the learner is surely ahead, or surely behind."""
CAUTION_ERRORS = 2.0
"""The number of standard errors by which savings and losses are taken to be worse than they seem."""
LEAST_EVIDENCE = 20
"""The fewest decisions of the learner from which its standing is judged."""
UNCLEAR_SHARE = 0.5
"""The most that the learner gets until it is surely ahead. An even split shows that soonest."""
AHEAD_SHARE = 0.9
"""The most that it gets while it is surely ahead."""
PROVEN_SHARE = 0.95
"""The most that it gets once the lift's interval is above 0 too. The rest is the holdout."""
LEAST_SHARE = 0.1
"""The part of `risk` that the learner keeps whatever happens, so that it can go on learning."""
GROWTH = 1.1
"""The factor by which the decisions until the next update may exceed those of recent periods."""
LEAST_STAKE = 0.5
"""The least part of the baseline's earnings that is taken to be at stake, however often the two agree."""


@dataclass(frozen=True)
class Traffic:
    """The learner's share of the coming decisions.

    Attributes:
        share: Its share of the decisions up to the number `until`.
        until: The last decision that the savings cover.
        lasting_share: Its share after that, which needs no savings. So the bound also holds through a burst
            of requests, or if updates stop.
    """

    share: float
    until: int
    lasting_share: float

    @staticmethod
    def steady(share: float) -> "Traffic":
        """Return the traffic that gives the learner one share for good."""
        return Traffic(share, 0, share)

    def share_at(self, decision: int) -> float:
        """Return the learner's share of the decision with this number."""
        return self.share if decision <= self.until else self.lasting_share


@dataclass(frozen=True)
class Exposure:
    """The decisions whose rewards are not known at an update.

    Attributes:
        awaited: The number of decisions that have been made, and are not settled.
        awaited_share: The sum of the learner's shares of those.
        coming: The number of decisions that may come before the next update.
        last_decision: The number of the latest decision.
    """

    awaited: float
    awaited_share: float
    coming: float
    last_decision: int


def standing(ledger: Ledger) -> tuple[Standing, Sums]:
    """Return the learner's standing over the shortest stretch that shows it, and the sums of that stretch."""
    for sums in ledger.recent:
        if sums.share >= LEAST_EVIDENCE and sums.gain**2 > SURE_ERRORS**2 * sums.variance:
            return "ahead" if sums.gain > 0 else "behind", sums
    return "unclear", ledger.recent[-1]


def first_traffic(risk: float) -> Traffic:
    """Return the learner's share while nothing is known of it."""
    return Traffic.steady(min(risk, PROVEN_SHARE))


def allowed_traffic(ledger: Ledger, risk: float, exposure: Exposure) -> Traffic:
    """Return the largest share that the learner may have until the next update."""
    total = ledger.total
    if not total.rows or not (total.reward or total.negative):
        return first_traffic(risk)
    position, evidence = standing(ledger)

    # These are for one decision. The learner is taken to lose at least all that the baseline would earn.
    baseline_earnings = abs(total.reward - total.gain)
    latest = ledger.recent[0]
    latest_earnings = abs(latest.reward - latest.gain) / latest.rows if latest.rows else 0.0
    earnings = max(baseline_earnings / total.rows, latest_earnings)
    allowance = risk * earnings
    loss = earnings + 2 * min(total.negative, total.reward + total.negative) / total.rows
    if total.negative and evidence.share:
        loss = max(loss, (CAUTION_ERRORS * np.sqrt(evidence.variance) - evidence.gain) / evidence.share)
    lasting = max(allowance / loss if loss else risk, LEAST_SHARE * risk)
    lasting = min(float(lasting), PROVEN_SHARE)

    savings = risk * baseline_earnings + total.gain
    doubt = CAUTION_ERRORS * ledger.gain_error
    if savings + doubt < 0:
        return Traffic.steady(LEAST_SHARE * risk)
    savings -= doubt
    loss *= _part_at_stake(ledger.recent[1], earnings) if position == "ahead" or not total.negative else 1
    free = savings - max(loss * exposure.awaited_share - allowance * exposure.awaited, 0)
    if position == "behind" or free <= 0 or not loss:
        return Traffic.steady(lasting)

    # The savings are spread over a whole window, so that the share does not swing within one.
    coming = GROWTH * max(exposure.coming, 1)
    extra = min(free / coming, savings / (coming + exposure.awaited)) / loss
    share = min(lasting + extra, _most_share(ledger, position))
    if share <= lasting:
        return Traffic.steady(lasting)
    covered = min(free / (loss * (share - lasting)), 1e15)
    return Traffic(float(share), exposure.last_decision + int(covered), lasting)


def _part_at_stake(recent: Sums, earnings: float) -> float:
    """Return the part of the baseline's earnings that the learner can lose: none where the two agree."""
    if recent.share < LEAST_EVIDENCE or not earnings:
        return 1.0
    return float(np.clip(recent.stake / recent.share / earnings, LEAST_STAKE, 1))


def _most_share(ledger: Ledger, position: Standing) -> float:
    if position != "ahead":
        return UNCLEAR_SHARE
    interval = ledger.lift_interval
    return PROVEN_SHARE if interval and interval[0] > 0 else AHEAD_SHARE
