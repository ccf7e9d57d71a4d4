"""How a loop is doing, from the totals that updates keep, and from the decisions since the last."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import numpy as np

from offpolicy.data.arrays import Floats
from offpolicy.data.sources.journal_format import UPDATED
from offpolicy.online.settled import late_arrivals
from offpolicy.online.state import LoopState, Progress
from offpolicy.online.traffic import standing

MOST_POINTS = 60
"""The most points in the timeline. Beyond that, each stands for several periods."""
TIMELINE_ACTIONS = 8
"""The number of most taken actions that each point of the timeline lists."""


@dataclass(frozen=True)
class TrafficFacts:
    """The decisions of one version of a loop, or those that took one action.

    Attributes:
        share: Their share of all the decisions.
        decisions: Their number.
        settled: How many of them were settled at the latest update.
        mean_reward: The mean reward of those, or None if there are none.
    """

    share: float
    decisions: int
    settled: int
    mean_reward: float | None


@dataclass(frozen=True)
class LoopPeriod:
    """A stretch of a loop's life, between two of its updates.

    Attributes:
        time: The time of its latest decision, in ISO 8601 and UTC.
        decisions: The number of its decisions.
        settled: How many of them are settled.
        mean_reward: The mean reward of those, or None if there are none.
        share: The learner's share of its traffic.
        lift: The loop's lift so far, as it was known at the end of the stretch.
        lift_interval: The interval of that lift.
        actions: The stretch's decisions for each of its most taken actions.
    """

    time: str
    decisions: int
    settled: int
    mean_reward: float | None
    share: float
    lift: float | None
    lift_interval: tuple[float, float] | None
    actions: dict[str, TrafficFacts]


@dataclass(frozen=True)
class LoopFacts:
    """The state of a loop.

    Attributes:
        version: The name of the version that decides now.
        pinned: The name that is pinned, or None while the latest version serves.
        baseline: The baseline's name, or None if there is none.
        risk: The share of the baseline's earnings that the loop may fall behind.
        window: The seconds within which a reward counts.
        share: The learner's share of the next decisions. The baseline has the rest.
        standing: Whether the learner has lately been surely "ahead" of the baseline, surely "behind" it, or
            that is "unclear". It is None without a baseline.
        lift: The loop's mean reward, less what the baseline's would have been, over the settled decisions
            since that baseline was set. It is None without a baseline.
        lift_interval: A 95% interval of the lift, which holds however often you look. It is None until 100
            decisions are settled, and their rewards differ.
        baseline_value: The baseline's estimated mean reward on the same decisions.
        mean_reward: The mean reward of all settled decisions, or None if there are none.
        decisions: The number of decisions.
        settled: How many of them were settled at the latest update.
        awaited: How many were not, so that their rewards are still awaited.
        late: The number of rewards that came after their window had closed, and do not count.
        updated: The time of the latest update in ISO 8601 and UTC, or None before the first.
        fault: Why the latest update failed, or None if it did not. The last good version serves meanwhile.
        versions: The traffic of each version that has decided or is serving, oldest first.
        actions: The traffic of each action, the most taken first.
        timeline: The loop's life up to the latest update, in at most 60 stretches.
        pinnable: The names that can be pinned.
    """

    version: str
    pinned: str | None
    baseline: str | None
    risk: float
    window: float
    share: float
    standing: str | None
    lift: float | None
    lift_interval: tuple[float, float] | None
    baseline_value: float | None
    mean_reward: float | None
    decisions: int
    settled: int
    awaited: int
    late: int
    updated: str | None
    fault: str | None
    versions: dict[str, TrafficFacts]
    actions: dict[str, TrafficFacts]
    timeline: list[LoopPeriod]
    pinnable: list[str]


Totals = dict[str, Floats]
"""The decisions, the settled decisions and the sum of their rewards, for each version or action."""


class Recent:
    """What has come since a loop's latest update. It is kept between looks, so that no row is read twice.

    Attributes:
        decisions: The number of decisions, by the number of their logger and their action.
        late: The number of late rewards, of all time.
    """

    def __init__(self) -> None:
        self.decisions: Counter[tuple[int, str]] = Counter()
        self.late = 0
        self._revision = -1
        self._last_decision = 0
        self._last_arrivals = (0, 0)

    def catch_up(self, state: LoopState, progress: Progress) -> None:
        """Count what is new. Call it within a transaction."""
        if progress.revision != self._revision:
            self.decisions.clear()
            self.late = progress.late
            self._revision = progress.revision
            self._last_decision = progress.last_decision
            self._last_arrivals = progress.last_arrivals
        query = "SELECT logger, action, count(*) FROM decisions WHERE number > ? GROUP BY logger, action"
        rows = state.store.connection.execute(query, [self._last_decision]).fetchall()
        self._last_decision = state.store.last_decision()
        self.decisions.update({(logger, action): count for logger, action, count in rows})
        late, self._last_arrivals = late_arrivals(state.store, state.window, self._last_arrivals)
        self.late += late


def facts_of(state: LoopState, recent: Recent) -> LoopFacts:
    """Read a loop's state as it stands at one moment."""
    connection = state.store.connection
    connection.execute("BEGIN")
    with connection:
        settings, progress, serving = state.settings, state.progress, state.serving
        version = state.logger(serving.logger).name
        recent.catch_up(state, progress)
        versions, actions = _totals(state, recent)
        versions.setdefault(version, np.zeros(3))
        decisions, settled, reward = np.sum(list(versions.values()), axis=0).tolist()
        ledger = progress.ledger
        has_baseline = settings.baseline is not None
        updated = state.store.state(UPDATED)
        return LoopFacts(
            version=version,
            pinned=serving.pinned,
            baseline=settings.baseline,
            risk=settings.risk,
            window=state.window,
            share=serving.traffic_in_force.share_at(int(decisions) + 1),
            standing=standing(ledger)[0] if has_baseline else None,
            lift=ledger.lift,
            lift_interval=ledger.lift_interval,
            baseline_value=_mean(ledger.total.reward - ledger.total.gain, ledger.total.rows),
            mean_reward=_mean(reward, settled),
            decisions=int(decisions),
            settled=int(settled),
            awaited=int(decisions - settled),
            late=recent.late,
            updated=None if updated is None else _iso(updated),
            fault=progress.fault,
            versions=_traffic_facts(versions, decisions),
            actions=_traffic_facts(actions, decisions),
            timeline=_timeline(state, has_baseline),
            pinnable=[*["baseline"] * has_baseline, *state.kept_versions()],
        )


def _totals(state: LoopState, recent: Recent) -> tuple[Totals, Totals]:
    """Return the totals of each version, the oldest first, and of each action, the most taken first."""
    execute = state.store.connection.execute
    query = "SELECT {0}, total(decisions), total(settled), total(reward) FROM tallies GROUP BY {0}"
    by_logger, by_action = (
        {name: np.array(totals) for name, *totals in execute(query.format(column))}
        for column in ("logger", "action")
    )
    for (logger, action), decisions in recent.decisions.items():
        by_logger.setdefault(logger, np.zeros(3))[0] += decisions
        by_action.setdefault(action, np.zeros(3))[0] += decisions
    names = dict(execute("SELECT number, name FROM loggers"))
    return {names[logger]: by_logger[logger] for logger in sorted(by_logger)}, _most_taken_first(by_action)


def _most_taken_first(totals: Totals) -> Totals:
    return dict(sorted(totals.items(), key=lambda entry: -entry[1][0]))


def _traffic_facts(totals: Totals, all_decisions: float) -> dict[str, TrafficFacts]:
    facts = {}
    for name, sums in totals.items():
        decisions, settled, reward = sums.tolist()
        share = decisions / (all_decisions or 1)
        facts[name] = TrafficFacts(share, int(decisions), int(settled), _mean(reward, settled))
    return facts


def _timeline(state: LoopState, has_baseline: bool) -> list[LoopPeriod]:
    """Sum the periods up into at most `MOST_POINTS` stretches."""
    execute = state.store.connection.execute
    periods = state.store.first_value("SELECT coalesce(max(number), 0) FROM periods")
    step = max(-(-periods // MOST_POINTS), 1)
    totals: dict[int, Totals] = defaultdict(dict)
    shares: dict[int, float] = defaultdict(float)
    query = """SELECT (period - 1) / ? AS point, action, total(share), total(decisions), total(settled),
        total(reward) FROM tallies GROUP BY point, action"""
    for point, action, share, *sums in execute(query, [step]):
        totals[point][action] = np.array(sums)
        shares[point] += share
    timeline = []
    query = (
        "SELECT (number - 1) / ? AS point, max(number), latest, lift, low, high FROM periods GROUP BY point"
    )
    for point, _, latest, lift, low, high in execute(query, [step]):
        decisions, settled, reward = np.sum(list(totals[point].values()), axis=0).tolist()
        most_taken = dict(list(_most_taken_first(totals[point]).items())[:TIMELINE_ACTIONS])
        period = LoopPeriod(
            time=_iso(latest),
            decisions=int(decisions),
            settled=int(settled),
            mean_reward=_mean(reward, settled),
            share=shares[point] / decisions if has_baseline else 1.0,
            lift=lift,
            lift_interval=None if low is None else (low, high),
            actions=_traffic_facts(most_taken, decisions),
        )
        timeline.append(period)
    return timeline


def _mean(total: float, count: float) -> float | None:
    return total / count if count else None


def _iso(seconds: Any) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")
