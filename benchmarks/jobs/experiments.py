"""Simulated experiments whose design is drawn at random, trait by trait, and whose truth is exact."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

TRAITS = {
    "length": ["4 days", "14 days", "28 days", "90 days"],
    "rollout": ["one version", "two arms", "a ramp-up", "a replacement", "daily retraining"],
    "draws": ["draws by row", "draws by user", "draws by unnamed id", "draws by hour"],
    "season": ["no season", "growth", "decline", "busy evenings and weekends"],
    "effect": ["a steady effect", "a steady effect", "daily luck"],
    "delay": ["prompt rewards", "prompt rewards", "exponential delays", "log-normal delays", "a fixed lag"],
    "reward": ["clicks", "rare clicks", "revenue"],
    "dates": ["timestamps", "timestamps", "dates only"],
}
KINDS = 8
"""The kinds of user, which are the one feature."""
OFFERS = 3
"""The actions."""
ROWS = 40_000
USERS = 8_000
DAILY_LUCK = 0.15
"""The standard deviation of the factor by which an offer does better or worse on one day."""


@dataclass(frozen=True)
class Experiment:
    """A shop shows one of three offers to eight kinds of user. The first offer pays at once, others may not.

    The candidate leans to the first offer. Where two versions share the traffic it is the new one in half of
    the experiments; otherwise it is an outside policy, given by its probability of each logged offer.
    """

    seed: int

    @cached_property
    def traits(self):
        rng = np.random.default_rng([self.seed, 0])
        traits = {name: values[rng.integers(len(values))] for name, values in TRAITS.items()}
        if traits["draws"] == "draws by hour":  # no log can show hours without its timestamps
            traits["dates"] = "timestamps"
        is_arm = traits["rollout"] in ("two arms", "a ramp-up") and rng.random() < 0.5
        return traits | {"question": "an arm" if is_arm else "an outside policy"}

    def has(self, trait):
        return trait in self.traits.values()

    @property
    def days(self):
        return int(self.traits["length"].split()[0])

    @property
    def mean_delay(self):
        """The mean delay of a late reward, in days."""
        return 0 if self.has("prompt rewards") else self.days / 12

    @cached_property
    def means(self):
        """The probability of a sale, with shape (kinds of user, offers)."""
        level = 0.03 if self.has("rare clicks") else 0.15
        return level * np.random.default_rng([self.seed, 1]).uniform(0.3, 1.7, (KINDS, OFFERS))

    def value(self, policy):
        return (policy * self.means).sum(axis=1).mean()

    def with_value(self, policy, value):
        """Mix a policy with the best or the worst one until it has this value. None if no mix does."""
        pick = np.argmax if value > self.value(policy) else np.argmin
        extreme = np.eye(OFFERS)[pick(self.means, axis=1)]
        share = (value - self.value(policy)) / (self.value(extreme) - self.value(policy))
        return policy + share * (extreme - policy) if share < 0.97 else None

    @cached_property
    def usual_value(self):
        return self.value(np.full((KINDS, OFFERS), 1 / OFFERS))

    @cached_property
    def versions(self):
        """The loggers, with shape (loggers, kinds of user, offers). They differ, but have the same value."""
        count = {"one version": 1, "daily retraining": self.days}.get(self.traits["rollout"], 2)
        leanings = np.random.default_rng([self.seed, 2]).dirichlet(np.full(OFFERS, 25), (count, KINDS))
        return np.array([self.with_value(leaning, self.usual_value) for leaning in leanings])

    def candidate(self, gain):
        """Return the policy under evaluation, with this gain over the loggers. None if none has it."""
        leaning = np.random.default_rng([self.seed, 3]).dirichlet([6, 2, 2], KINDS)
        return self.with_value(leaning, self.usual_value + gain)

    def _version(self, time, luck):
        """Return the logger of each row, from its time in days and its uniform draw."""
        day = time.astype(int)
        if self.has("two arms"):
            return 1 * (luck < 0.5)
        if self.has("a ramp-up"):
            return 1 * (luck < np.array([0.1, 0.2, 0.5, 0.7])[day * 4 // self.days])
        if self.has("a replacement"):
            return 1 * (time > 0.4 * self.days)
        return day * self.has("daily retraining")

    def _time_effect(self, time):
        """Return the factor by which every reward is higher at each time, which is in days."""
        if self.has("busy evenings and weekends"):
            return (1 + 0.3 * np.sin(2 * np.pi * (time - 0.55))) * np.where(time % 7 >= 5, 1.25, 0.9)
        slope = {"growth": 0.6, "decline": -0.4}.get(self.traits["season"], 0)
        return 1 + slope * (time / self.days - 0.5)

    def _delays(self, rng):
        if self.has("log-normal delays"):
            return self.mean_delay * rng.lognormal(-0.32, 0.8, ROWS)
        return self.mean_delay * (rng.exponential(size=ROWS) if self.has("exponential delays") else 1)

    def log(self, gain, repeat=0):
        """Return the log of an experiment in which the candidate gains so much, once all sales have come."""
        rng = np.random.default_rng([self.seed, 4, repeat])
        rows = np.arange(ROWS)
        time = np.sort(rng.uniform(0, self.days, ROWS))
        activity = rng.lognormal(0, 0.8, USERS)
        user = rng.choice(USERS, ROWS, p=activity / activity.sum())
        kind = user % KINDS
        sharing = {"draws by row": rows, "draws by hour": (24 * time).astype(int)}.get(
            self.traits["draws"], user
        )
        arm_luck, offer_luck = rng.random((2, sharing.max() + 1))[:, sharing]

        versions = self.versions.copy()
        version = self._version(time, arm_luck)
        if self.has("an arm"):
            versions[1] = self.candidate(gain)
        probabilities = versions[version, kind]
        offer = (offer_luck[:, None] > probabilities.cumsum(axis=1)[:, :-1]).sum(axis=1)

        sale_probability = self.means[kind, offer] * rng.gamma(5, 0.2, USERS)[user] * self._time_effect(time)
        if self.has("daily luck"):
            sale_probability *= rng.normal(1, DAILY_LUCK, (self.days, OFFERS))[time.astype(int), offer]
        has_come = time + (offer > 0) * self._delays(rng) < self.days
        reward = (
            (rng.random(ROWS) < sale_probability)
            * has_come
            * (rng.lognormal(-0.5, 1, ROWS) if self.has("revenue") else 1)
        )

        stamps = pd.Timestamp("2026-01-05") + pd.to_timedelta(time, "D")
        log = {
            "Sent At": stamps.floor("D" if self.has("dates only") else "s"),
            "hh_ref" if self.has("draws by unnamed id") else "customerId": user + 100_000,
            "kind": np.array(list("stuvwxyz"))[kind],
            "model_version": np.array([f"v{number}" for number in range(len(versions))])[version],
            "action": offer,
            "reward": reward,
            "propensity": probabilities[rows, offer],
        }
        if self.has("an outside policy"):
            log["candidate"] = self.candidate(gain)[kind, offer]
        return pd.DataFrame(log)

    def _informed_lift(self, log):
        """Estimate the lift as somebody would who knew the design: day by day, on the settled rows."""
        day = (log["Sent At"] - log["Sent At"].min().floor("D")).dt.days
        log = log.assign(day=day)[day + 1 <= max(self.days - 3 * self.mean_delay, 1)]
        is_new = log["model_version"] == "v1"
        if self.has("an arm"):
            contrast = is_new - is_new.groupby(log["day"]).transform("mean")
            return (contrast * log["reward"]).sum() / (contrast**2).sum()
        log = log if self.has("one version") or self.has("daily retraining") else log[is_new]
        surplus = log["reward"] - log.groupby("day")["reward"].transform("mean")
        return (log["candidate"] / log["propensity"] * surplus).mean()

    def clear_gain(self):
        """Return five of that estimate's standard errors, or None if no policy gains so much."""
        gain = 5 * np.std([self._informed_lift(self.log(0, repeat)) for repeat in range(1, 17)], ddof=1)
        return gain if self.candidate(gain) is not None else None
