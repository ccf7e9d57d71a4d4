"""How often the default intervals hold the truth, in simulated worlds of 10 contexts and 6 actions."""

import json
import sys
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

import offpolicy as op

MEANS = np.random.default_rng(0).uniform(0.1, 0.6, (10, 6))


def leaning(skill):
    return softmax(skill * MEANS, axis=1)


def without_last_action(policy):
    kept = np.where(np.arange(6) < 5, policy, 0)
    return kept / kept.sum(axis=1, keepdims=True)


@dataclass
class World:
    target: np.ndarray
    loggers: tuple = (leaning(0),)
    rows: int = 2_000
    scale: float = 1.0
    """Of the chances of a click."""
    balanced: bool = False
    rows_per_user: int = 1
    skewed: bool = False
    season: float = 0.0
    """Added to the chance of a click for each logger that ran before."""

    def log(self, rng):
        users = self.rows // self.rows_per_user
        logger, context = rng.integers(len(self.loggers), size=users), rng.integers(10, size=users)
        logger, tables = np.sort(logger) if self.season else logger, np.array(self.loggers)
        action = (tables[logger, context].cumsum(axis=1)[:, :-1] < rng.random((users, 1))).sum(axis=1)
        user = np.repeat(np.arange(users), self.rows_per_user)
        logger, context, action = logger[user], context[user], action[user]
        reward = rng.binomial(1, self.scale * MEANS[context, action] + self.season * logger)
        log = {
            "action": action,
            "reward": reward * rng.lognormal(-0.5, 1, len(user)) if self.skewed else reward,
            "propensity": tables[logger, context, action],
            "logger": logger,
            "target": self.target[context, action],
        }
        if self.rows_per_user > 1:
            log["group"] = user
        if self.balanced:
            log |= {f"propensity_{k}": table[context, action] for k, table in enumerate(tables)}
        return op.read_log(log)

    def lift(self, logger):
        return self.scale * ((self.target - self.loggers[logger]) * MEANS).sum(axis=1).mean()


WORLDS = {
    "easy": World(leaning(8)),
    "200 rows": World(leaning(8), rows=200),
    "0.7% clicks, 2,000 rows": World(leaning(8), scale=0.02),
    "0.7% clicks, 50,000 rows": World(leaning(8), scale=0.02, rows=50_000),
    "heavy weights": World(leaning(8), (leaning(-8),)),
    "a good and a bad logger": World(leaning(8), (leaning(4), leaning(-12))),
    "the same, balanced": World(leaning(8), (leaning(4), leaning(-12)), balanced=True),
    "20 loggers of 60 rows": World(leaning(8), tuple(map(leaning, np.linspace(-3, 3, 20))), rows=1_200),
    "10 rows a user": World(leaning(8), rows=5_000, rows_per_user=10),
    "skewed revenue": World(leaning(8), skewed=True),
    "the target is the logger": World(leaning(4), (leaning(4),)),
    "slightly worse": World(leaning(3.5), (leaning(4),)),
    "worse, with a good season": World(leaning(2), (leaning(3), leaning(3)), rows=10_000, season=0.1),
    "mostly untried": World(0.4 * leaning(0) + 0.6 * np.eye(6)[5], (without_last_action(leaning(0)),)),
    "a deterministic logger": World(leaning(0), (np.eye(6)[MEANS.argmax(axis=1)],)),
}


def measured(world, repeats):
    rng, covered, shipped, refused = np.random.default_rng(1), [], 0, 0
    for _ in range(repeats):
        found = op.evaluate(world.log(rng), target_probability="target", threads=1)
        shipped, refused = shipped + (found.decision == "ship"), refused + (found.verdict == "unsupported")
        intervals = {int(name): one.lift_interval for name, one in found.loggers.items() if one.lift_interval}
        covered += [
            low - 1e-9 <= world.lift(logger) <= high + 1e-9 for logger, (low, high) in intervals.items()
        ]
    is_better = min(map(world.lift, range(len(world.loggers)))) > 1e-9
    shares = [
        f"{np.mean(covered):.1%}" if covered else "–",
        f"{refused / repeats:.0%}",
        f"{shipped / repeats:.1%}",
    ]
    return ["yes" if is_better else "no", *shares]


print(json.dumps({"rows": [[name, *measured(world, int(sys.argv[1]))] for name, world in WORLDS.items()]}))
