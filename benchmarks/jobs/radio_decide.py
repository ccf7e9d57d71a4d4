"""One decision of ten items after ten others, in milliseconds and beside the bare arithmetic in NumPy.

Usage: radio_decide.py POLICY

The bare arithmetic sums eleven vectors, multiplies the items' by that, and finds the ten best.
"""

import json
import sys
import time

import numpy as np

import offpolicy as op

ELIGIBLE = 200
HISTORY = 10
TOP = 10
DECISIONS = 100
policy = op.load(sys.argv[1])
rng = np.random.default_rng(0)
names = policy.actions
codes = {name: code for code, name in enumerate(names)}
vectors = np.array(list(policy.vectors().values()))
asked = [
    [names[code] for code in rng.choice(len(names), 1 + HISTORY + ELIGIBLE, replace=False)]
    for _ in range(DECISIONS)
]


def decide(ids, eligible):
    policy.decide({"item": ids[0], "history": ids[1 : 1 + HISTORY]}, eligible, top=TOP)


def bare(ids, eligible):
    query = vectors[[codes[name] for name in ids[: 1 + HISTORY]]].sum(axis=0)
    table = vectors if eligible is None else vectors[[codes[name] for name in eligible]]
    np.argpartition(table @ query, -TOP)


def milliseconds(work, is_among_eligible):
    """Return the mean time of a decision, in the fastest of three rounds."""
    rounds = []
    for _ in range(3):
        start = time.process_time()
        for ids in asked:
            work(ids, ids[-ELIGIBLE:] if is_among_eligible else None)
        rounds.append(1000 * (time.process_time() - start) / DECISIONS)
    return min(rounds)


cases = {"catalogue": False, "eligible": True}
print(
    json.dumps({name: [milliseconds(work, case) for work in (decide, bare)] for name, case in cases.items()})
)
