"""The verdicts of `learn` on logs whose reward depends on nothing, each with its own size and loggers."""

import json
import sys
from collections import Counter

import numpy as np
from scipy.special import softmax

import offpolicy as op


def verdict(seed):
    rng = np.random.default_rng(seed)
    rows = rng.choice([500, 2_000, 5_000])
    actions = rng.choice([2, 5, 20])
    loggers = rng.integers(1, 4)
    x = rng.normal(size=(rows, 5))
    logger = rng.integers(loggers, size=rows)
    probabilities = softmax(
        np.einsum("nd,ndk->nk", x, rng.normal(0, 0.3, (loggers, 5, actions))[logger]), axis=1
    )
    action = (probabilities.cumsum(axis=1)[:, :-1] < rng.random((rows, 1))).sum(axis=1)
    reward = (rng.random(rows) < 0.05, rng.random(rows) < 0.5, rng.lognormal(size=rows))[seed % 3]
    log = {
        "action": action,
        "reward": reward,
        "propensity": probabilities[np.arange(rows), action],
        "logger": logger,
    }
    log |= {f"x{index}": column for index, column in enumerate(x.T)}
    return op.learn(op.read_log(log), seed=seed, threads=1).evaluation.verdict


print(json.dumps({"verdicts": Counter(map(verdict, range(int(sys.argv[1]))))}))
