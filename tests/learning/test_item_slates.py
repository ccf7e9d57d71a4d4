"""Slates after an item, and warm starts with a log. The feedback is simulated."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import offpolicy as op
from offpolicy.learning.embeddings.reward import compression
from offpolicy.models.scoring.embedding import EmbeddingTables, Queries

ITEMS = 60
DEMOS = [(10 * (k % 6) + np.random.default_rng(k).choice(10, 5, replace=False)).tolist() for k in range(600)]
QUICK = {"dim": 8, "epochs": 8, "threads": 1}
ATTENTION = np.array([1, 0.5, 0.2])


def liking(item, action):
    """Items of the current one's scene are liked, and so are all whose id ends in 7."""
    return (0.05 + 0.4 * (item // 10 == action // 10) + 0.4 * (action % 10 == 7)) * (item != action)


def shelves(pages, seed=0, start=1.7e9, among=ITEMS):
    rng = np.random.default_rng(seed)
    item = np.repeat(rng.integers(among, size=pages), 3)
    action = np.argsort(rng.random((pages, among)), axis=1)[:, :3].ravel()
    slot = np.tile(np.arange(3), pages)
    page = np.repeat(np.arange(pages), 3)
    reward = rng.random(3 * pages) < liking(item, action) * ATTENTION[slot]
    columns = {
        "page": page + 10**6 * seed,
        "slot": slot + 1,
        "item": item,
        "action": action,
        "reward": 1 * reward,
    }
    return pd.DataFrame(columns).assign(propensity=1 / (among - slot), time=start + 600 * page)


def read(table):
    return op.read_log(table, slate="page", position="slot")


def value(policy):
    top = np.array(policy.top({"item": np.arange(ITEMS)}, 3)["action"].to_pylist(), int).reshape(ITEMS, 3)
    return (liking(np.arange(ITEMS)[:, None], top) * ATTENTION).mean()


@cache
def learned():
    return op.learn(read(shelves(9000)), demos=DEMOS, estimator="per-position", **QUICK)


def test_slates_after_an_item_are_learned_and_judged():
    result = learned()
    low, high = result.evaluation.interval
    assert low < value(result.policy) < high
    assert value(result.policy) > 0.35
    assert result.evaluation.decision == "ship"
    choice = result.policy.decide({"item": 12, "history": [17]})
    assert len(set(choice.actions) - {"12", "17"}) == 3


def test_an_item_gets_no_credit_for_its_position():
    rng = np.random.default_rng(0)
    is_swapped = np.repeat(rng.random(6000) < 0.1, 2)
    slot = np.tile([0, 1], 6000)
    is_good = (slot == 1) != is_swapped
    log = {
        "page": np.repeat(np.arange(6000), 2),
        "slot": slot,
        "item": ["x"] * 12000,
        "action": np.where(is_good, "good", "usually on top"),
        "reward": rng.random(12000) < np.where(is_good, 0.6, 0.4) * np.where(slot, 0.2, 1),
        "propensity": np.where(slot, 1, np.where(is_swapped, 0.1, 0.9)),
    }
    policy = op.learn(read(log), test=0, **QUICK).policy
    assert policy.top([{"item": "x"}], 1)["action"].to_pylist() == ["good"]


def test_a_log_in_which_repeats_pay_overrules_the_demos():
    rng = np.random.default_rng(0)
    item, action = rng.integers(ITEMS, size=(2, 6000))
    log = {"item": item, "action": action, "reward": rng.random(6000) < 0.1 + 0.8 * (item == action)}
    policy = op.learn(
        op.read_log(log, propensity=1 / ITEMS), demos=DEMOS, support="all", test=0, **QUICK
    ).policy
    assert policy.decide({"item": 5}).action == "5"


def test_a_slate_is_filled_when_the_logged_pairs_run_out():
    policy = op.learn(read(shelves(100)), demos=DEMOS, test=0, **QUICK).policy
    assert len(set(policy.decide({"item": 3}, top=40).actions)) == 40


def test_a_few_new_rows_do_not_undo_what_was_learned(tmp_path):
    learned().policy.save(tmp_path / "old.policy")
    grown = read(pd.concat([shelves(9000), shelves(150, seed=1, start=1.8e9, among=10)]))
    result = op.learn(grown, warm_start=tmp_path / "old.policy", test=0, threads=1)
    assert result.rows.train + result.rows.validation == learned().rows.test + 450
    again = op.learn(read(shelves(150, seed=2, start=1.9e9, among=10)), warm_start=result.policy, test=0)
    assert value(again.policy) > value(learned().policy) - 0.02


def test_a_recommender_goes_on_with_a_log_and_new_demos(tmp_path):
    first = op.learn(demos=DEMOS, l2=1e-3, **QUICK).policy
    new = [(60 + np.random.default_rng(k).choice(10, 5, replace=False)).tolist() for k in range(100)]
    policy = op.learn(read(shelves(3000)), demos=new, warm_start=first, test=0, threads=1).policy
    assert value(policy) > value(first) + 0.05
    assert sum(int(name) >= 60 for name in policy.decide({"item": 61}, top=9).actions) >= 4
    policy.save(tmp_path / "a.policy")
    assert value(op.load(tmp_path / "a.policy")) == value(policy)


def test_a_warm_start_keeps_what_the_users_features_say(tmp_path):
    def with_regions(table):
        is_north = table["page"] % 2 == 1
        is_local_hit = is_north & (table["action"] % 10 == 3)
        return read(
            table.assign(region=np.where(is_north, "n", "s"), reward=table["reward"] + 3.0 * is_local_hit)
        )

    path = tmp_path / "a.policy"
    op.learn(with_regions(shelves(2500)), demos=DEMOS, test=0, **QUICK).policy.save(path)
    for week in (1, 2):
        new = with_regions(shelves(200, seed=week, start=1.7e9 + week * 1e8))
        op.learn(new, warm_start=path, test=0, threads=1).policy.save(path)
    north, south = op.load(path).top({"item": [12, 12], "region": ["n", "s"]}, 1)["action"].to_pylist()
    assert (north[-1], south[-1]) == ("3", "7")
    with pytest.raises(op.InputError, match='uses "region", which this log lacks'):
        op.learn(read(shelves(200, seed=3, start=2e9)), warm_start=path)


def test_rows_that_were_learned_from_cannot_test_a_warm_start():
    untimed = read(shelves(1000).drop(columns="time"))
    policy = op.learn(untimed, test=0, **QUICK).policy
    with pytest.raises(op.InputError, match="learned from rows of this log"):
        op.learn(untimed, warm_start=policy)
    with pytest.raises(op.InputError, match="No row of this log is later"):
        op.learn(read(shelves(1000)), warm_start=learned().policy)
    with pytest.raises(op.InputError, match="Give its new rows too"):
        op.learn(demos=DEMOS, warm_start=policy)


def test_compression_keeps_the_scores():
    rng = np.random.default_rng(0)
    context, action, earlier = rng.normal(size=(3, 41, 130)).astype(np.float32)
    earlier = earlier[:, :5]
    distances = np.full((2, 5), 0.3, np.float32)
    listener = rng.normal(size=(3, 130)).astype(np.float32)
    tables = EmbeddingTables(
        context, action, np.zeros(41), 0.0, earlier, distances, np.zeros(2), None, listener
    )
    queries = Queries(
        np.arange(20), rng.integers(40, size=(20, 2)), rng.normal(size=(20, 3)).astype(np.float32)
    )
    smaller = compression.compressed(tables)
    assert smaller.action.shape[1] == 5 + compression.MOST_PLAIN_COLUMNS
    assert smaller.scores(queries, None) == pytest.approx(tables.scores(queries, None), abs=0.01)
