"""Milliseconds for a decision among 200 offers, after ten items: radio_decide.py POLICY"""

import json
import sys
import time

import numpy as np

import offpolicy as op

OFFERS, HISTORY, DECISIONS = 200, 10, 1_000
policy, rng = op.load(sys.argv[1]), np.random.default_rng(0)
names = policy.actions
asked = [[names[k] for k in rng.integers(len(names), size=1 + HISTORY + OFFERS)] for _ in range(DECISIONS)]


def seconds(ids):
    start = time.process_time()
    policy.decide({"item": ids[0], "history": ids[1 : 1 + HISTORY], "region": "3"}, ids[-OFFERS:])
    return time.process_time() - start


seconds(asked[0])
print(json.dumps({"decide": 1000 * np.mean([seconds(ids) for ids in asked])}))
