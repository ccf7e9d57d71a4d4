"""Milliseconds for a decision among 200 eligible items, after ten items.

Usage: radio_decide.py POLICY
"""

import json
import sys
import time

import numpy as np

import offpolicy as op

ELIGIBLE = 200
HISTORY = 10
DECISIONS = 1_000
policy = op.load(sys.argv[1])
rng = np.random.default_rng(0)
names = policy.actions
asked = [
    [names[code] for code in rng.integers(len(names), size=1 + HISTORY + ELIGIBLE)] for _ in range(DECISIONS)
]


def seconds(ids):
    start = time.process_time()
    policy.decide({"item": ids[0], "history": ids[1 : 1 + HISTORY], "region": "3"}, ids[-ELIGIBLE:])
    return time.process_time() - start


seconds(asked[0])
print(json.dumps({"decide": 1000 * np.mean([seconds(ids) for ids in asked])}))
