"""Baselines keep the contract of learned policies, in every action space."""

import numpy as np
import pytest
from worlds import radio, shop, tags

import offpolicy as op
from offpolicy.logs.log import NeededColumns
from offpolicy.policies.baselines import baseline

LOGS = {
    "plain": lambda: op.read_log(shop(300)),
    "offers": lambda: op.read_log(shop(300).pipe(lambda t: t.assign(eligible=t["action"] + "|d"))),
    "many actions": lambda: op.read_log(radio(300)),
    "label sets": lambda: op.read_log(tags(300), label_sets=True, loss="loss"),
}
CASES = [(name, log) for log in LOGS for name in ("uniform", "popularity", "always:c")] + [
    ("repeat", "many actions")
]


@pytest.mark.parametrize(("name", "kind"), CASES)
def test_the_verbs_agree(name, kind):
    log = LOGS[kind]()._data
    rows, policy = log.sample(300, NeededColumns(), 0), baseline(name, log)
    (every,) = policy.top(rows.contexts, 1000)
    assert np.bincount(every.rows, every.probability) == pytest.approx(np.ones(300))
    asked = policy.probability(rows.contexts[every.rows], policy.space.parse(every.actions))
    assert asked == pytest.approx(every.probability)
    (drawn,) = policy.sample(rows.contexts, np.random.default_rng(0).random(300), 0.3)
    assert policy.probability(rows.contexts, policy.space.parse(drawn.actions), 0.3) == pytest.approx(
        drawn.probability
    )


@pytest.mark.parametrize("kind", ["plain", "many actions", "label sets"])
def test_popularity_takes_each_entry_as_often_as_the_log(kind):
    log = LOGS[kind]()._data
    rows = log.sample(300, NeededColumns(), 0)
    _, (marginals,) = baseline("popularity", log).assess(
        rows.contexts, rows.action, (np.arange(300) + 0.5) / 300
    )
    assert np.bincount(marginals.codes.ravel(), marginals.shares.ravel()) == pytest.approx(
        rows.entry_weights(), abs=1
    )
