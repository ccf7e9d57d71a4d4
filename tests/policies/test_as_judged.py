"""What runs is what was judged: within its budget, on contexts that its verdict covers, and as SQL."""

import io
from functools import cache

import numpy as np
import pandas as pd
import pytest
from worlds import FIXED, codes, learned, learned_prices, learned_slates, prices, shop_contexts

import offpolicy as op
from offpolicy.policies.scales import FeatureScale

COSTS = {"none": 0, "v10": 10, "v20": 20, "v50": 50}
SHARP = FIXED | {"temperature": 0.01, "method": "dr"}


@cache
def mailing(budget, rows=6000):
    """Half of the customers gain from a mail, and all of those tie."""
    rng = np.random.default_rng(0)
    tier, is_mailed = rng.choice(["gold", "plain"], rows), rng.random(rows) < 0.5
    reward = rng.random(rows) < 0.05 + 0.3 * is_mailed * (tier == "gold")
    table = pd.DataFrame({"tier": tier, "action": np.where(is_mailed, "mail", "none"), "reward": reward})
    return op.learn(op.read_log(table, propensity=0.5), cost={"mail": 1}, budget=budget).policy, table


@pytest.mark.slow
@pytest.mark.parametrize("budget", [0.02, 0.3])
def test_predict_spends_the_budget_repeatably(budget, cli):
    policy, table = mailing(budget)
    policy.save("a.policy")
    table[["tier"]].to_csv("customers.csv", index=False)
    chosen = pd.read_csv(io.StringIO(cli("predict a.policy customers.csv").out))["action"]
    assert (chosen == "mail").mean() == pytest.approx(budget, rel=0.2)
    assert chosen.tolist() == policy.predict(table).tolist() != policy.predict(table, seed=1).tolist()
    assert "does not keep to the budget" in cli("predict a.policy customers.csv --top 1").err


@pytest.mark.slow
def test_predict_draws_only_where_the_policy_does():
    rules, contexts = learned("rules")[0].policy, shop_contexts(300, 5).set_index(np.arange(300) + 7)
    chosen = rules.predict(contexts)
    assert chosen.index.equals(contexts.index)
    assert chosen.tolist() == rules.top(contexts)["action"].to_pylist()
    for policy, rows in ((learned("linear")[0].policy, contexts), (learned_prices().policy, prices()[1])):
        assert policy.predict(rows).tolist() == policy.sample(rows, seed=0)["action"].to_pylist()


@pytest.mark.slow
def test_predict_gives_whole_numbers_and_slates_back_as_such():
    log = op.read_log({"action": [1, 2] * 50, "reward": [0, 1] * 50}, propensity=0.5)
    assert op.learn(log, test=0).policy.predict([{"x": 0}]).tolist() == [2]
    slates = learned_slates().policy
    assert [
        len(slate)
        for slate in slates.predict([dict.fromkeys(slates._saved.policy.schema.names, 0)] * 2, force=True)
    ] == [3, 3]


@pytest.mark.slow
@pytest.mark.parametrize("method", ["trees", "rules"])
@pytest.mark.parametrize("has_eligible", [False, True])
def test_exploring_keeps_to_the_budget_and_tries_every_action(method, has_eligible, tmp_path):
    rng, rows = np.random.default_rng(0), 4000
    x, action = rng.random(rows), rng.integers(4, size=rows)
    table = pd.DataFrame({"x": x, "action": np.array(list(COSTS))[action]})
    table["reward"] = rng.random(rows) < 0.05 + 0.6 * (action == 1) * (x > 0.8)
    if has_eligible:
        table["eligible"] = np.where((action < 3) & (rng.random(rows) < 0.5), "none|v10|v20", "|".join(COSTS))
    op.learn(op.read_log(table, propensity=0.25), method=method, cost=COSTS, budget=2).policy.save(
        tmp_path / "a"
    )
    policy = op.load(tmp_path / "a")
    drawn = policy.sample(pd.concat([table] * 10), seed=0, explore=1).to_pandas()
    assert drawn["action"].map(COSTS).mean() == pytest.approx(2, rel=0.06)
    assert (1 / drawn["probability"]).mean() == pytest.approx(4 - 0.375 * has_eligible, rel=0.06)
    context = table.iloc[0].to_dict() | ({"eligible": list(COSTS)} if has_eligible else {})
    for seed in range(20):
        one, batch = (
            policy.decide(context, explore=0.9, seed=seed),
            policy.sample([context], seed, explore=0.9),
        )
        assert one.propensity == pytest.approx(batch["probability"][0].as_py())


def baskets(values, rows=4000):
    rng = np.random.default_rng(0)
    basket, action = values(rng, rows), rng.integers(2, size=rows)
    reward = rng.random(rows) < 0.1 + 0.4 * (action == (basket > np.median(basket)))
    return pd.DataFrame({"basket": basket, "action": action, "reward": reward, "propensity": 0.5})


SHAPES = {
    "even": lambda rng, rows: rng.uniform(0, 100, rows),
    "long-tailed": lambda rng, rows: rng.lognormal(3, 2, rows),
    "centred": lambda rng, rows: rng.normal(size=rows),
    "mostly zero": lambda rng, rows: rng.gamma(2, 20, rows) * (rng.random(rows) < 0.1),
    "counts": lambda rng, rows: rng.poisson(2, rows) * 1.0,
}


@pytest.mark.parametrize("shape", SHAPES)
def test_another_unit_is_off_the_scale_and_a_part_of_the_old_rows_is_not(shape):
    rng = np.random.default_rng(0)
    scale, new = FeatureScale.of(SHAPES[shape](rng, 5000)), np.sort(SHAPES[shape](rng, 2000))
    assert scale.fault(new * 100)
    assert scale.fault(new / 100)
    assert not any(map(scale.fault, [new, new * 1.3, new[:1000], new[-400:], new[-2:]]))


@pytest.mark.slow
@pytest.mark.parametrize("options", [SHARP, {"method": "rules"}], ids=["linear", "rules"])
def test_cents_for_dollars_are_refused_unless_forced(options, cli):
    table = baskets(SHAPES["even"])
    op.learn(op.read_log(table), **options).policy.save("a.policy")
    (100 * table[["basket"]]).to_csv("cents.csv", index=False)
    for mode in ("", "--sample", "--top 2", "--expected"):
        ran = cli(f"predict a.policy cents.csv {mode}")
        assert (ran.status, ran.out) == (2, "")
        assert '"basket" mostly holds' in ran.err
    assert cli("predict a.policy cents.csv --force").status == 0


def test_a_sorted_table_is_judged_whole():
    policy = op.learn(op.read_log(baskets(SHAPES["long-tailed"])), method="rules").policy
    basket = np.sort(SHAPES["long-tailed"](np.random.default_rng(1), 2**17 + 40))
    assert len(policy.top({"basket": basket})) == len(basket)


def loans(rows=4000):
    rng = np.random.default_rng(0)
    is_allowed = rng.random(rows) < 0.3
    action = rng.integers(2 + is_allowed)
    table = {
        "age": rng.integers(18, 80, rows),
        "eligible": np.where(is_allowed, "card|none|loan", "card|none"),
        "action": np.array(["card", "none", "loan"])[action],
        "reward": rng.random(rows) < np.array([0.15, 0.05, 0.5])[action],
    }
    return pd.DataFrame(table | {"propensity": 1 / (2 + is_allowed)})


def test_a_policy_judged_within_eligible_actions_needs_them():
    table = loans()
    policy = op.learn(op.read_log(table), method="rules").policy
    for contexts in (table[["age"]][:1], table.assign(eligible="")):
        with pytest.raises(op.InputError, match='"eligible" is'):
            policy.predict(contexts)
    explanation = op.explain(policy, op.read_log(table))
    assert explanation.sql is None
    assert "may not have" in explanation.warnings[0].message


def test_eligible_sets_of_every_action_bind_nothing():
    table = baskets(SHAPES["even"]).assign(eligible="0|1")
    assert len(op.learn(op.read_log(table), **SHARP).policy.predict(table[["basket"]])) == len(table)


@pytest.mark.slow
@pytest.mark.parametrize(("known_to_the_logger", "decision"), [(7, "do-not-ship"), (0, "ship")])
def test_sql_that_is_not_the_policy_is_judged_itself(known_to_the_logger, decision, cli):
    """The policy adds up twelve numbers, which a tree of three questions cannot."""
    rng, rows = np.random.default_rng(0), 15_000
    x = rng.normal(size=(rows, 12)).round(2)
    usual = 1 * (x[:, :known_to_the_logger].sum(axis=1) > 0)
    action = np.where(rng.random(rows) < 0.15, 1 - usual, usual)
    table = pd.DataFrame(x).add_prefix("x").assign(action=action)
    table["reward"] = 1 * (rng.random(rows) < 0.1 + 0.6 * (action == (x.sum(axis=1) > 0)))
    table["propensity"] = np.where(action == usual, 0.85, 0.15)
    table.to_csv("log.csv", index=False)
    op.learn(op.read_log("log.csv"), **SHARP).policy.save("a.policy")
    explanation, ran = op.explain("a.policy", op.read_log("log.csv")), cli("explain a.policy log.csv --sql")
    ships = decision == "ship"
    assert (explanation.sql_decision == "ship") == ships
    assert (explanation.sql is not None) == ships
    assert ("CASE" in ran.out) == ships
    assert (ran.status, "--method rules" in ran.err) == ((0, False) if decision == "ship" else (1, True))
    assert "CASE" in cli("explain a.policy log.csv --sql --force").out


def test_sql_must_keep_to_the_policys_budget():
    policy, table = mailing(0.3)
    explanation = op.explain(policy, op.read_log(table, propensity=0.5))
    assert explanation.sql is None
    assert codes(explanation) == {"sql-withheld"}
    assert "budget" in explanation.warnings[0].message
