"""Write a journal of a year's simulated decisions, by so many policies in turn or by a loop's versions."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import offpolicy as op
from offpolicy.online.requests import Job, RewardRequest
from offpolicy.serving.service import DecisionService

ROWS = 100_000
START, YEAR = 1.75e9, 365 * 86_400
kind, versions, journal = sys.argv[1], int(sys.argv[2]), Path(sys.argv[3])
rng = np.random.default_rng(0)
contexts = pd.DataFrame(rng.normal(size=(ROWS, 5)).round(3)).add_prefix("x").to_dict("records")
parts = np.array_split(np.arange(ROWS), versions)


def clicked(rows, actions):
    likes = np.array([contexts[row]["x0"] > 0 for row in rows]) == (np.asarray(actions) == "a")
    return rng.random(len(rows)) < 0.05 + 0.05 * likes


def stretches(rows):
    """Yield a version's rows in runs of at most 100, each with its time."""
    for start in range(0, len(rows), 100):
        yield rows[start : start + 100], START + YEAR * rows[start] / ROWS


def by_policies():
    actions = rng.choice(list("abcd"), 2000)
    log = pd.DataFrame(contexts[:2000]).assign(action=actions, reward=1 * clicked(range(2000), actions))
    op.learn(log.assign(propensity=0.25), method="dr", l2=0.01, test=0).policy.save(
        "served.policy", force=True
    )
    for number, part in enumerate(parts):
        service = DecisionService.of_policy(Path("served.policy"), journal, 0.2 + number * 1e-6, 0)
        for rows, time in stretches(part):
            requests = tuple(service.decider.check(contexts[row]) for row in rows)
            (replies,) = service.answers([Job(requests, time=time)])
            clicks = clicked(rows, [reply["action"] for reply in replies])
            rewards = [RewardRequest(replies[index]["id"], 1.0) for index in np.flatnonzero(clicks)]
            service.answers([Job(rewards=tuple(rewards), time=time)])
        service.close()


def by_a_loop():
    with op.Loop(journal, actions="a,b,c,d", window="1s", seed=0) as loop:
        for part in parts:
            for rows, time in stretches(part):
                chosen = loop.sample([contexts[row] for row in rows], time=time).to_pandas()
                loop.reward(chosen.id[clicked(rows, chosen.action)], 1, time=time)
            loop.update(time=time + 2)


by_a_loop() if kind == "loop" else by_policies()
