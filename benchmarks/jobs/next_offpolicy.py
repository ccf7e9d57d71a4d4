"""Demos alone, with the settings given as JSON and the others tuned. The time includes reading the lists."""

import json
import sys
import time

import next_item
import numpy as np

import offpolicy as op

train, before = next_item.read()
op.learn(demos=train[:20], epochs=1, l2=0)  # the kernels are compiled once
start = time.process_time()
result = op.learn(demos=train, threads=1, **json.loads(sys.argv[1]))
seconds = time.process_time() - start
top = result.policy.recommend(before, next_item.TOP)
ranked = np.array(top["action"].to_pylist(), int).reshape(-1, next_item.TOP)
print(json.dumps(next_item.quality(ranked) | {"cpu": seconds, "settings": result.settings}))
