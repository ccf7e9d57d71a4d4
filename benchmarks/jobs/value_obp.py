"""SNIPS with its interval, at OffPolicyEvaluation's default of 100 resamples. Loading is not timed."""

import json
import time

import numpy as np
import pyarrow.parquet as pq
from obp.ope import OffPolicyEvaluation, SelfNormalizedInverseProbabilityWeighting

log, distribution = (
    pq.read_table("log80.parquet", columns=["action", "reward", "propensity"]),
    np.load("distribution.npy"),
)
feedback = {
    "action": log["action"].to_numpy(),
    "reward": log["reward"].to_numpy(),
    "pscore": log["propensity"].to_numpy(),
    "position": None,
    "context": None,
}
start = time.process_time()
evaluator = OffPolicyEvaluation(feedback, [SelfNormalizedInverseProbabilityWeighting()])
value = evaluator.estimate_policy_values(distribution[:, :, None])["snipw"]
interval = evaluator.estimate_intervals(distribution[:, :, None], random_state=0)["snipw"]
print(json.dumps({"cpu": time.process_time() - start, "value": value, "interval": interval}))
