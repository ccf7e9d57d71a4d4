"""What a learner's slates or amounts are worth in `offpolicy simulate`'s shops.

Usage: pages.py KIND LEARNER

The score is the share of the way from the logger to the best possible policy. Vowpal Wabbit gets the best of
several settings, picked on the truth.
"""

import json
import sys
from itertools import product
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

LOG, TRUTH = (pq.read_table(name) for name in ("log.parquet", "log-truth.parquet"))
TASTES = ("sport", "news", "music", "films")
SEEN = np.array([1.0, 0.6, 0.35])
"""The probability that a visitor looks at each position."""
ITEMS = [f"item{number:02}" for number in range(1, 13)]
LOW, HIGH = 10, 50


def share(value, best):
    """Return a value as the share of the way from the logger's value to the best."""
    logged = LOG["reward"].to_numpy().mean()
    return (value - logged) / (best - logged)


def worth_of_slates(slates):
    appeal = np.column_stack([TRUTH[f"true_appeal_{item}"] for item in ITEMS])
    best = -np.sort(-appeal, axis=1)[:, :3]
    return share((np.take_along_axis(appeal, slates, axis=1) * SEEN).mean(), (best * SEEN).mean())


def worth_of_amounts(prices):
    def revenue(asked):
        return asked / (1 + np.exp((asked - TRUTH["true_limit"].to_numpy()) / 3))

    return share(revenue(prices).mean(), revenue(np.linspace(LOW, HIGH, 401)[:, None]).max(axis=0).mean())


def offpolicy_slates():
    import offpolicy as op

    policy = op.learn(op.read_log(LOG, slate="page", position="position"), test=0, threads=1).policy
    return worth_of_slates(np.searchsorted(ITEMS, policy.top(TRUTH, 3)["action"].to_pylist()).reshape(-1, 3))


def offpolicy_amounts():
    import offpolicy as op

    policy = op.learn(op.read_log(LOG, action_range=(LOW, HIGH)), test=0, threads=1).policy
    return worth_of_amounts(policy.sample(TRUTH, seed=0)["action"].to_numpy())


def vw_predictions(options, contexts):
    from vowpalwabbit import Workspace

    Workspace(f"--quiet -d log.vw -f vw.model -c -k --holdout_off {options}").finish()
    model = Workspace("--quiet -t -i vw.model --epsilon 0")
    return [model.predict(context) for context in contexts]


def vw_slates():
    def lines(visitor, labels):
        return [
            "ccb shared |u " + " ".join(f"{name}:{visitor[name]}" for name in TASTES),
            *(f"ccb action |a {item}" for item in ITEMS),
            *(f"ccb slot {label} |s p{position}" for position, label in enumerate(labels)),
        ]

    rows = LOG.to_pylist()
    labels = [f"{ITEMS.index(row['action'])}:{-row['reward']}:{row['propensity']:.6f}" for row in rows]
    events = (lines(rows[top], labels[top : top + 3]) for top in range(0, len(rows), 3))
    Path("log.vw").write_text("".join("\n".join(event) + "\n\n" for event in events))
    contexts = [lines(visitor, [""] * 3) for visitor in TRUTH.to_pylist()]

    def tried(settings):
        predictions = vw_predictions(f"--ccb_explore_adf -q ua --passes 2 {settings}", contexts)
        return worth_of_slates(np.array([[slot[0][0] for slot in slate] for slate in predictions]))

    return max(map(tried, ("", "-l 0.05", "-l 0.01", "-l 0.05 --clip_p 0.5", "-l 0.02 --cb_type dr")))


def vw_amounts():
    def features(customer):
        return f"|c visits:{customer['visits'] / 5} visits={customer['visits']} {customer['plan']}"

    contexts, worths = list(map(features, TRUTH.to_pylist())), []
    for free in (HIGH, LOW):  # the revenue whose cost is zero
        lines = (
            f"ca {row['action']}:{(free - row['reward']) / HIGH:.5f}:{row['propensity']} {features(row)}\n"
            for row in LOG.to_pylist()
        )
        Path("log.vw").write_text("".join(lines))
        for (steps, bandwidth), rate in product([(8, 2.5), (16, 1.25), (16, 2.5), (32, 1.25)], (0.5, 0.05)):
            options = f"--cats {steps} --bandwidth {bandwidth} --min_value {LOW} --max_value {HIGH} -l {rate}"
            predictions = vw_predictions(f"{options} --passes 3", contexts)
            worths.append(worth_of_amounts(np.array([amount for amount, _ in predictions])))
    return max(worths)


LEARNERS = {
    ("slates", "offpolicy"): offpolicy_slates,
    ("slates", "vw"): vw_slates,
    ("amounts", "offpolicy"): offpolicy_amounts,
    ("amounts", "vw"): vw_amounts,
}
print(json.dumps({"worth": LEARNERS[sys.argv[1], sys.argv[2]]()}))
