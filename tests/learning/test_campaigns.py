"""Costs, budgets, guards, expected rewards, rules and explanations, in a mailing whose truth is exact."""

import sqlite3
from contextlib import closing
from functools import cache

import duckdb
import numpy as np
import pandas as pd
import pytest
from worlds import (
    ACTIONS,
    FIXED,
    ROOT,
    SONGS,
    codes,
    covers,
    learned,
    matrix,
    radio,
    shop,
    shop_contexts,
    shop_rewards,
    tags,
)

import offpolicy as op

NAMES = ["none", "O'Neil, 10% = off"]
MAIL = NAMES[1]


def customers(rows, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            'the "area"': rng.choice(["rural", "d'Or", "city", None], rows),
            "spend": rng.gamma(2, 50, rows).round(2),
        }
    )
    return table.assign(
        spend=table.spend.mask(rng.random(rows) < 0.2),
        member=rng.choice(["Yes", "No"], rows),
        new=rng.random(rows) < 0.5,
    )


def truth(table):
    """The chance of a sale, and of leaving, without and with the mail."""
    gain = np.where(table['the "area"'] == "rural", -0.15, np.where(table.spend <= 80, 0.1, 0.3))
    zero = np.zeros(len(table))
    return 0.3 + np.c_[zero, gain], 0.1 + np.c_[zero, 0.4 * (table.member == "No")]


@cache
def mailing(rows=8000, seed=0, mailed=0.5):
    table, rng, at = customers(rows, seed), np.random.default_rng([seed, 1]), np.arange(rows)
    action, (sale, leaving) = rng.binomial(1, mailed, rows), truth(table)
    table = table.assign(action=np.take(NAMES, action), propensity=np.where(action, mailed, 1 - mailed))
    return table.assign(reward=rng.binomial(1, sale[at, action]), left=rng.binomial(1, leaving[at, action]))


LOG, FRESH = op.read_log(mailing(), outcomes="left"), customers(4000, 9)


def worth(policy):
    """Its share mailed, sales and leaving."""
    probabilities = matrix(policy, FRESH, NAMES)
    return probabilities[:, 1].mean(), *((probabilities * table).sum(axis=1).mean() for table in truth(FRESH))


@pytest.mark.slow
def test_an_outcomes_change_is_judged_as_a_reward_would_be():
    table = mailing().assign(group=np.arange(8000) // 3, logger=["a", "b"] * 4000)
    for against in ("log", "b", "always:none"):
        found = op.evaluate(
            op.read_log(table, outcomes="left"), f"always:{MAIL}", against=against, estimator="snips"
        )
        alone = op.evaluate(
            op.read_log(table, reward="left", ignore="reward"),
            f"always:{MAIL}",
            against=against,
            estimator="snips",
        )
        assert found.outcomes["left"].change_interval == pytest.approx(alone.lift_interval)
    assert covers(found.outcomes["left"].change_interval, 0.2)
    assert "left" not in op.check(LOG).features


@pytest.mark.parametrize(
    ("guard", "decision"),
    [
        ("left<=0.15", "ship"),
        ("LEFT <= 70%", "ship"),
        ("left>=0", "ship"),
        ("left<=0.1", "keep-testing"),
        ("left<=20%", "do-not-ship"),
    ],
)
def test_guards_decide(guard, decision):
    found = op.evaluate(op.read_log(mailing()), f"always:{MAIL}", guard=[guard], require="better")
    assert (found.verdict, found.decision, found.passed) == ("better", decision, decision == "ship")
    assert decision == "ship" or "but the guardrail on left is" in " ".join(repr(found).split())


@pytest.mark.slow
@pytest.mark.parametrize("method", ["trees", "rules"])
def test_learn_seeks_a_policy_that_passes(method):
    result = op.learn(
        op.read_log(mailing(20_000, seed=3)), method=method, guard="left<=-0.06", require="better"
    )
    _, sales, leaving = worth(result.policy)
    assert result.evaluation.passed
    assert leaving < 0.14
    assert sales > 0.38


def test_a_guard_out_of_reach_is_said_to_be():
    result = op.learn(LOG, method="trees", guard="left<=-0.5")
    assert "guard-out-of-reach" in codes(result)
    assert result.evaluation.decision == "do-not-ship"


@pytest.mark.parametrize("method", ["auto", "rules", "dr"])
def test_costs_come_off_the_reward(method):
    result = op.learn(
        LOG, method=method, cost=f"{MAIL}=0.2", **(FIXED | {"temperature": 0.01} if method == "dr" else {})
    )
    mailed, sales, _ = worth(result.policy)
    assert sales - 0.2 * mailed > 0.33
    assert covers(result.evaluation.interval, sales - 0.2 * mailed)
    assert result.spent == pytest.approx(0.2 * mailed, abs=0.01)
    expected = result.policy.expected(FRESH).to_pandas().groupby("action").expected.mean()
    assert expected[NAMES].tolist() == pytest.approx(truth(FRESH)[0].mean(axis=0), abs=0.03)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["trees", "rules"])
def test_a_budget_holds_on_new_rows(method):
    result = op.learn(LOG, method=method, cost={MAIL: 2}, budget=0.4)
    mailed, sales, _ = worth(result.policy)
    assert 0.17 < mailed < 0.21
    assert sales > 0.3 + 0.28 * mailed
    assert "rival-spends-more" in codes(result)
    assert result.evaluation.rival_spent == pytest.approx(0.4)


def test_tied_rows_share_a_budget(tmp_path):
    result = op.learn(op.read_log(mailing(), features=[]), cost={MAIL: 1}, budget=0.3, test=0)
    result.policy.save(tmp_path / "a.policy")
    policy = op.load(tmp_path / "a.policy")
    assert worth(policy)[0] == pytest.approx(0.3)
    with pytest.warns(UserWarning, match="does not keep to the budget"):
        policy.top(FRESH)
    assert (policy.predict(FRESH) == MAIL).mean() == pytest.approx(0.3, abs=0.02)


@pytest.mark.slow
def test_a_baseline_that_overspends_is_cut_back():
    table = mailing(30_000)
    rich = (table['the "area"'] == "city") & ~(table.spend <= 80)
    log = op.read_log(
        table.assign(good=np.take(NAMES, rich), bad=np.take(NAMES, (table.spend <= 45) & table.new)),
        outcomes="left",
    )
    board = op.compare(
        log, {"good": "action:good", "bad": "action:bad", "all": f"always:{MAIL}"}, cost={MAIL: 1}, budget=0.2
    )
    assert [one.decision == "ship" for one in board.policies.values()] == [
        True,
        False,
        False,
    ]
    assert board.best == "good"
    found = op.evaluate(log, "action:good", cost={MAIL: 1}, budget=0.2)
    gain = np.diff(truth(table)[0]).mean()
    assert found.spent == pytest.approx(rich.mean())
    assert found.loggers["log"].verdict == "worse"
    assert (found.baseline, found.verdict) == ("log cut back to the budget", "better")
    assert covers(found.lift_interval, 0.3 * rich.mean() - 0.2 * gain)
    assert covers(found.at_random.lift_interval, (0.3 - gain) * rich.mean())
    assert "but the budget is exceeded" in " ".join(
        repr(op.evaluate(log, f"always:{MAIL}", cost={MAIL: 1}, budget=0.2)).split()
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cost": {"mial": 1}}, 'no action "mial"'),
        ({"cost": "none:1"}, "ACTION=1"),
        ({"budget": 1}, "needs cost="),
        ({"cost": {"none": 1, MAIL: 2}, "budget": 0.5}, "cannot be met"),
        ({"cost": {MAIL: 1}, "budget": 0.5, "method": "crm"}, "kept only by"),
        ({"guard": "left<0.1"}, "not a guard"),
        ({"guard": ["lef<=0.1"]}, 'Is it "left"'),
        ({"guard": ["action<=0.1"]}, "cannot be an outcome"),
        ({"method": "rules", "depth": 9}, "from 1 to 6"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(op.InputError, match=message):
        op.learn(LOG, **options)


def test_costs_of_labels_add_up_in_a_loss():
    log = op.read_log(tags(), label_sets=True, loss="loss")
    plain, priced = (
        op.evaluate(log, "always:a|b", estimator="snips", cost=cost) for cost in (None, {"a": 1, "b": 2})
    )
    assert priced.value == pytest.approx(plain.value + 3)
    assert priced.spent == pytest.approx(3)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["linear", "trees", "blend", "described", "rules", "priced"])
def test_expected_rewards(kind, tmp_path):
    learned(kind)[0].policy.save(tmp_path / "a.policy")
    contexts = shop_contexts(500, 7)
    found = (
        op.load(tmp_path / "a.policy")
        .expected(contexts)
        .to_pandas()
        .pivot(index="row", columns="action", values="expected")
    )
    assert np.abs(found[ACTIONS].to_numpy() - shop_rewards(contexts)).mean() < 0.11


def test_expected_losses_offers_items_and_old_files(cli):
    op.learn(
        op.read_log(shop().assign(reward=lambda t: 5 + t.reward), loss="reward"), method="crm", **FIXED
    ).policy.save("a.policy")
    shop_contexts(3).assign(eligible="c|d").to_csv("contexts.csv")
    header, *lines = cli("predict a.policy contexts.csv --expected").out.splitlines()
    assert header == "row,action,expected"
    assert len(lines) == 6
    assert all(5 < float(line.split(",")[2]) < 6 for line in lines)
    found = (
        op.learn(op.read_log(radio(3000)), method="nce-reward").policy.expected({"item": SONGS}).to_pandas()
    )
    assert found.expected.mean() == pytest.approx(radio(3000).reward.mean(), abs=0.08)
    assert (
        "has no reward model"
        in cli("predict", ROOT / "tests/stored/v1/linear.policy", "contexts.csv", "--expected").err
    )


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_the_sql_chooses_as_the_policy_does(seed, tmp_path):
    table, rng = customers(3000, seed), np.random.default_rng([seed, 1])
    sides = [
        table['the "area"'].isin(["d'Or"]) | table['the "area"'].isna() * (seed % 2),
        table.spend > 90.5,
        table.member == "Yes",
        table.new,
        table.spend.isna(),
    ]
    right = np.logical_xor.reduce([sides[k] for k in (seed, seed + 1)])
    action = rng.integers(2, size=3000)
    log = op.read_log(table.assign(action=np.take(NAMES, action), reward=action == right), propensity=0.5)
    op.learn(log, method="rules", test=0).policy.save(tmp_path / "a.policy")
    policy, fresh = op.load(tmp_path / "a.policy"), FRESH.copy()
    assert np.mean(policy.top(table)["action"].to_numpy() == np.take(NAMES, right)) > 0.97
    fresh.loc[::7, 'the "area"'], fresh.loc[::11, "member"] = "Atlantis", None
    query, chosen = (
        f"SELECT {op.explain(policy, log).sql} FROM fresh",
        policy.top(fresh)["action"].to_pylist(),
    )
    with closing(sqlite3.connect(":memory:")) as database:
        fresh.to_sql("fresh", database)
        assert (
            [row[0] for row in database.execute(query)]
            == [row[0] for row in duckdb.sql(query).fetchall()]
            == chosen
        )


@pytest.mark.slow
def test_lifts_come_from_rows_that_the_policy_did_not_see(cli):
    mailing().to_csv("log.csv", index=False), mailing()[::-1].to_csv("reversed.csv", index=False)
    cli("learn log.csv --outcomes left --method trees -o a.policy")
    told = cli("explain a.policy log.csv --outcomes left --json").json
    rural = next(one for one in told["segments"] if one["rule"] == 'the "area" is rural')
    assert (told["rows"], told["warnings"], rural["action"]) == (1600, [], "none")
    assert told["fidelity"] > 0.9
    assert covers(rural["lift_interval"], 0.075)
    assert rural["share"] == pytest.approx(0.25, abs=0.02)
    assert "learned-from-this-log" in cli("explain a.policy reversed.csv --outcomes left").err
    assert cli("explain always:none log.csv --sql").out == "CASE\n  WHEN 1 = 1 THEN 'none'\nEND\n"


def test_a_function_is_explained_in_the_users_units():
    told = op.explain(lambda rows: np.take(NAMES, (rows.spend > 100) & (rows.member == "Yes")), LOG)
    mailed = next(one for one in told.segments if one.action == MAIL)
    assert set(mailed.rule.split(", and ")) == {"spend is above 100", "member is Yes"}
    assert told.fidelity == 1
