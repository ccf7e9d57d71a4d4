"""The server's Prometheus metrics."""

from collections.abc import Iterator, Mapping

import prometheus_client as prometheus
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from offpolicy.online.fixed import PolicyDecider
from offpolicy.online.recorder import Decider
from offpolicy.online.status import LoopFacts, TrafficFacts

LATENCY_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)
"""The edges of the latency histogram, in seconds."""
LISTED_VERSIONS = 24
"""The number of latest versions that have metrics of their own."""
LISTED_ACTIONS = 200
"""The number of most taken actions that have metrics of their own."""


class Metrics(Collector):
    """The metrics of one server."""

    def __init__(self, decider: Decider) -> None:
        self.decider = decider
        self.status: LoopFacts | None = None
        self.registry = registry = prometheus.CollectorRegistry()
        registry.register(self)
        self.decisions = prometheus.Counter("offpolicy_decisions", "Decisions committed.", registry=registry)
        self.rewards = prometheus.Counter("offpolicy_rewards", "Rewards committed.", registry=registry)
        self.refusals = prometheus.Counter(
            "offpolicy_refusals", "Requests refused.", ["status"], registry=registry
        )
        latency = prometheus.Histogram(
            "offpolicy_latency_seconds",
            "Time to reply.",
            ["route"],
            registry=registry,
            buckets=LATENCY_BUCKETS,
        )
        self.decide_latency = latency.labels("decide")
        self.reward_latency = latency.labels("reward")

    def text(self, status: LoopFacts | None) -> bytes:
        """Return all the metrics as Prometheus text, with those of a loop's status if there is one."""
        self.status = status
        return prometheus.generate_latest(self.registry)

    def collect(self) -> Iterator[Metric]:
        """Yield the metrics that are read when they are asked for, and not counted here."""
        if isinstance(self.decider, PolicyDecider):
            meaning = "Decisions that the policy's verdict does not cover."
            family = CounterMetricFamily("offpolicy_uncovered", meaning, labels=["reason"])
            for reason, count in self.decider.uncovered().items():
                family.add_metric([reason], count)
            yield family
        if self.status is not None:
            yield from _loop_metrics(self.status)


def _loop_metrics(status: LoopFacts) -> Iterator[Metric]:
    """Yield the figures of a loop's status. One that is not known yet is left out."""
    low, high = status.lift_interval or (None, None)
    figures = {
        "lift": ("The mean reward less the baseline's.", status.lift),
        "lift_low": ("The low end of the lift's 95% interval, which holds at every look.", low),
        "lift_high": ("Its high end.", high),
        "mean_reward": ("The mean reward of the settled decisions.", status.mean_reward),
        "baseline_value": ("The baseline's estimated mean reward.", status.baseline_value),
        "share": ("The learner's share of the next decisions.", status.share),
        "decisions": ("Decisions in the journal.", status.decisions),
        "settled": ("Decisions whose window had closed at the latest update.", status.settled),
        "awaited": ("Decisions whose rewards are still awaited.", status.awaited),
        "late": ("Rewards that came after their window had closed.", status.late),
        "pinned": ("1 while the baseline or a version is pinned.", status.pinned is not None),
        "failing": ("1 if the latest update failed.", status.fault is not None),
    }
    for name, (meaning, value) in figures.items():
        if value is not None:
            yield GaugeMetricFamily(f"offpolicy_loop_{name}", meaning, value=float(value))
    serving = GaugeMetricFamily("offpolicy_loop_serving", "The version that decides.", labels=["version"])
    serving.add_metric([status.version], 1)
    yield serving
    yield from _traffic_metrics("version", dict(list(status.versions.items())[-LISTED_VERSIONS:]))
    yield from _traffic_metrics("action", dict(list(status.actions.items())[:LISTED_ACTIONS]))


def _traffic_metrics(label: str, traffic: Mapping[str, TrafficFacts]) -> Iterator[Metric]:
    meanings = {
        "share": f"The {label}'s share of all decisions.",
        "decisions": f"The {label}'s decisions.",
        "mean_reward": f"The mean reward of the {label}'s settled decisions.",
    }
    for figure, meaning in meanings.items():
        family = GaugeMetricFamily(f"offpolicy_loop_{label}_{figure}", meaning, labels=[label])
        for name, facts in traffic.items():
            if (value := getattr(facts, figure)) is not None:
                family.add_metric([name], value)
        yield family
