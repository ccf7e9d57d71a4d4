"""The cascade estimate with its interval.

Usage: value_slates.py WHO [ESTIMATOR [POLICY]]

Open Bandit Pipeline takes its default 100 resamples. Loading is timed for offpolicy alone.
"""

import json
import sys
import time

import pyarrow.parquet as pq

LOG = pq.read_table("slates.parquet")


def offpolicy(estimator="ips", policy=None):
    import pandas  # noqa: F401  PyArrow imports it on first use, which is start-up.

    from offpolicy import evaluate, read_log

    start = time.process_time()
    log = read_log("slates.parquet", slate="page", position="position", features=[])
    target = {"policy": policy} if policy else {"target_probability": "target"}
    evaluation = evaluate(log, **target, estimator=estimator, threads=1)
    return start, evaluation.estimates["ips"]


def obp():
    from obp.ope import SlateOffPolicyEvaluation, SlateRewardInteractionIPS

    page, position, reward = (LOG[name].to_numpy() for name in ("page", "position", "reward"))
    length = int(position.max()) + 1
    logged, target = (
        LOG[name].to_numpy().reshape(-1, length).cumprod(axis=1).ravel() for name in ("propensity", "target")
    )
    feedback = {"slate_id": page, "context": None, "action": None, "reward": reward, "position": position}
    start = time.process_time()
    evaluator = SlateOffPolicyEvaluation(
        feedback | {"pscore_cascade": logged}, [SlateRewardInteractionIPS(length)]
    )
    value = evaluator.estimate_policy_values(evaluation_policy_pscore_cascade=target)["rips"]
    evaluator.estimate_intervals(evaluation_policy_pscore_cascade=target, random_state=0)
    return start, value / length


start, value = {"offpolicy": offpolicy, "obp": obp}[sys.argv[1]](*sys.argv[2:])
print(json.dumps({"cpu": time.process_time() - start, "value": value}))
