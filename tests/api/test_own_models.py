"""Functions and models of the user's own, and the other ways to name a policy."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LogisticRegression
from worlds import (
    ACTIONS,
    KINDS,
    ROOT,
    codes,
    covers,
    learned,
    shop,
    shop_contexts,
    shop_policy,
    shop_rewards,
    shop_target,
)

import offpolicy as op

TABLE = shop(3000)


def best(rows):
    return ACTIONS[shop_rewards(rows).argmax(axis=1)]


def ips(policy=None, table=TABLE, **options):
    return op.evaluate(op.read_log(table), policy, estimator="ips", **options).value


@pytest.mark.parametrize(
    "policy",
    [
        best,
        lambda rows: list(best(rows)),
        lambda rows: pd.Series(best(rows), rows.index).sort_values(),
        op.as_policy(best, actions=ACTIONS),
        op.as_policy(shop_rewards, actions=ACTIONS, features="x,y"),
        op.as_policy(
            lambda rows: pd.DataFrame(shop_rewards(rows), columns=ACTIONS).iloc[:, ::-1], actions=ACTIONS
        ),
    ],
)
def test_every_form_equals_its_column(policy):
    assert ips(policy) == pytest.approx(ips(target_action=best(TABLE)))


def test_probabilities():
    mix = op.as_policy(lambda rows: shop_policy(rows, 2.0), actions=ACTIONS, probabilities=True)
    assert ips(mix) == pytest.approx(ips(target_probability=shop_target(TABLE)))
    fitted = LogisticRegression().fit(TABLE[["y", "x"]], best(TABLE))
    probabilities = fitted.predict_proba(TABLE[["y", "x"]])[
        np.arange(3000), np.searchsorted(fitted.classes_, TABLE.action)
    ]
    assert ips(op.as_policy(fitted, actions=ACTIONS[::-1], probabilities=True)) == pytest.approx(
        ips(target_probability=probabilities)
    )


@pytest.mark.parametrize("name", ["log.csv", "log.parquet", "log.jsonl"])
def test_it_sees_raw_features_and_nothing_else(name, tmp_path):
    table = TABLE.assign(
        n=np.arange(3000) % 5, member=["yes", "no"] * 1500, new=[True, False] * 1500, code="007"
    )
    table.to_csv(tmp_path / "log.csv", index=False), table.to_parquet(tmp_path / "log.parquet")
    table.to_json(tmp_path / "log.jsonl", orient="records", lines=True)
    seen = []
    op.evaluate(op.read_log(tmp_path / name), lambda rows: seen.append(rows) or best(rows))
    pd.testing.assert_frame_equal(seen[-1], table.drop(columns=["action", "reward", "propensity", "logger"]))
    with pytest.raises(op.InputError, match="not known before"):
        ips(op.as_policy(best, features=["x", "y", "Reward"]))


def test_lightgbm_with_categories_on_a_csv(tmp_path):
    x = TABLE[["x", "y", "city"]].astype({"city": "category"})
    model = lightgbm.LGBMClassifier(n_estimators=5, verbose=-1, n_jobs=1).fit(
        x, np.where(x.city == "Oslo", "c", "d")
    )
    TABLE.to_csv(tmp_path / "log.csv")
    assert ips(model, tmp_path / "log.csv") == pytest.approx(ips(target_action=model.predict(x)))


def test_a_leaked_outcome_stops_the_gate():
    result = op.evaluate(op.read_log(TABLE.assign(paid=TABLE.reward * 5)), best)
    assert result.decision == "do-not-ship"
    assert "outcome-as-feature" in codes(result)


def at_row_8(rows):
    return rows.x.to_numpy() == TABLE.x[7]


def fussy(rows):
    if at_row_8(rows).any():
        raise KeyError("no such customer")
    return best(rows)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (fussy, {}, "raised KeyError for row 8"),
        (lambda rows: best(rows)[1:], {}, "returned the shape"),
        (lambda rows: None, {}, "returned the shape"),
        (shop_rewards, {}, "actions=.*"),
        (lambda rows: np.where(at_row_8(rows), None, "c"), {}, "NaN or nothing.*row 8"),
        (lambda rows: np.where(at_row_8(rows), "e", "c"), {"actions": ACTIONS}, '"e".*row 8'),
        (
            lambda rows: np.where(at_row_8(rows), np.nan, 1)[:, None] * [1, 2],
            {"actions": "c,d"},
            "NaN, for row 8",
        ),
        (
            lambda rows: (1 + at_row_8(rows))[:, None] * [0.5, 0.5],
            {"actions": "c,d", "probabilities": True},
            "sum to 2, not 1, for row 8",
        ),
    ],
)
def test_a_fault_names_the_model_and_the_row(model, options, message):
    with pytest.raises(op.InputError, match=f"^mine .*{message}"):
        op.compare(op.read_log(TABLE), {"mine": op.as_policy(model, **options)})


def test_it_is_a_policy_in_all_but_save(tmp_path):
    policy, contexts = op.as_policy(shop_rewards, actions=ACTIONS), shop_contexts(50)
    assert policy.top(contexts)["action"].to_pylist() == best(contexts).tolist()
    offered = policy.sample(contexts.assign(eligible="c|d"), explore=0.2).to_pandas()
    assert np.allclose(offered.probability, np.where((offered.action == "c") == (contexts.y > 0), 0.9, 0.1))
    assert policy.decide({"x": 1, "y": 0}) == op.Choice("007", 1)
    with pytest.raises(op.InputError, match="can be saved"):
        policy.save(tmp_path / "a.policy")
    with pytest.raises(op.InputError, match="list of its actions"):
        op.as_policy(best).sample(contexts, explore=0.1)


@pytest.mark.slow
def test_names_on_the_command_line(cli, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("team_rules.py").write_text(
        "print('hello')\ndef east(rows):\n    print('hi')\n"
        "    return rows.x.gt(0).map({True: '007', False: 'NA'})\n"
    )
    table = TABLE.assign(rule=np.where(TABLE.x > 0, "007", "NA"), p=shop_target(TABLE))
    table.to_csv("log.csv", index=False), table.assign(logger="python:never_imported:x").to_csv("odd.csv")
    names = ["python:team_rules:east", "action:rule", "probability:p", "logger:v0"]
    board = cli("compare log.csv --estimator auto --json", *(f"--policy={name}" for name in names)).json[
        "policies"
    ]
    assert board[names[0]]["value"] == board[names[1]]["value"]
    assert board[names[3]]["value"] == pytest.approx(TABLE.reward[TABLE.logger == "v0"].mean())
    for name in names:
        assert (
            cli("evaluate log.csv --policy uniform --json --against", name).json["against"]["verdict"]
            == "worse"
        )
    found = cli(
        "learn log.csv --ignore p --method dr --l2 0.001 --against action:rule -o a.policy --json"
    ).json
    assert found["evaluation"]["against"]["name"] == "rule"
    assert len(op.load("a.policy").top(shop_contexts(1))) == 1
    assert cli("predict python:team_rules:east log.csv").out.splitlines()[1] == f"1,{table.rule[0]},1"
    assert cli("evaluate odd.csv --policy uniform --against python:never_imported:x").status == 0
    for line in (
        "predict uniform log.csv",
        "predict python:team_rules:west log.csv",
        "evaluate log.csv --policy logger:v9",
    ):
        assert cli(line).status == 2


def test_an_unnamed_baseline_is_called_the_other_one():
    log, policy = op.read_log(TABLE.assign(**{"the policy": "c"})), learned("linear")[0].policy
    names = [
        op.evaluate(log, "uniform", against=baseline, estimator="ips").baseline
        for baseline in (policy, lambda rows: best(rows), best, "action:the policy")
    ]
    assert names == ["the other policy", "the other function", "best", "the policy"]


def test_two_policies_may_read_one_column_differently():
    table = shop(1500).assign(x=lambda t: t.x.round())
    as_words = op.learn(op.read_log(table.astype({"x": "category"})), method="trees", test=0).policy
    log, other = op.read_log(TABLE.assign(x=TABLE.x.round())), learned("linear")[0].policy
    board = op.compare(log, {"a": other, "b": as_words}, estimator="ips")
    assert [board.policies[name].value for name in "ab"] == pytest.approx(
        [op.evaluate(log, one, estimator="ips").value for one in (other, as_words)]
    )
    assert (
        op.load(ROOT / "tests/stored/v1/linear.policy").decide({"x": 1, "y": 0, "city": "Oslo"}).propensity
        > 0
    )


def test_the_users_reward_model():
    log, weight = op.read_log(TABLE), (best(TABLE) == TABLE.action) / TABLE.propensity
    model = DummyRegressor(strategy="constant", constant=0.25)
    assert op.evaluate(log, best, estimator="dm", reward_model=model).value == pytest.approx(0.25)
    found = op.evaluate(log, best, estimator="dr", reward_model=model)
    assert found.value == pytest.approx(0.25 + np.mean(weight * (TABLE.reward - 0.25)))
    assert not hasattr(model, "constant_")
    assert covers(op.evaluate(log, best, reward_model=LogisticRegression()).interval, 0.73)
    with pytest.raises(op.InputError, match="The reward model DummyRegressor raised"):
        op.evaluate(log, best, reward_model=DummyRegressor(strategy="none"))


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_decide_is_sample_on_one_row(kind):
    result, contexts = learned(kind)
    policy, some = result.policy, None if kind in ("label sets", "amounts") else result.policy.actions[:0:-1]
    odd = (
        []
        if "item" in contexts
        else [{"x": "1.5", "Y": 99, "city": " OSLO"}, {"x": True, "y": -9e9, "city": "LIMA"}]
    )
    for seed, context in enumerate(contexts.to_dict("records") + odd):
        for eligible in (None, some):
            row = policy.sample(
                [context | ({"eligible": eligible} if eligible else {})], seed, explore=0.3
            ).to_pylist()[0]
            made = policy.decide(context, eligible, 0.3, seed=seed)
            assert (made.action, made.propensity) == (
                row["action"],
                pytest.approx(row["probability"], rel=1e-5),
            )


def test_decide_across_threads():
    policy, context = learned("trees")[0].policy, {"x": 0.3, "y": 0.2, "city": "Oslo"}
    with ThreadPoolExecutor(8) as pool:
        made = list(pool.map(lambda _: policy.decide(context, explore=0.4), range(2000)))
    probabilities = 0.1 + 0.6 * policy.probability([context] * 4, ACTIONS)
    for action, probability in zip(ACTIONS, probabilities, strict=True):
        taken = [one.propensity for one in made if one.action == action]
        assert np.allclose(taken, probability)
        assert abs(len(taken) / 2000 - probability) < 0.06
    with pytest.raises(op.InputError, match='no column "y"'):
        policy.decide({"x": 1, "city": "Oslo"})


@pytest.mark.parametrize("binary", [True, False])
def test_trees_decide_as_they_score(binary):
    rng, names = np.random.default_rng(0), [f"a{k}" for k in range(30)]
    table, taken, price = shop_contexts(600), rng.integers(30, size=600), rng.normal(size=30)
    reward = table.x * price[taken] + (taken % 3 == 0) * (table.city == "Oslo") + rng.normal(size=600)
    log = table.assign(
        action=np.take(names, taken), reward=reward > 0 if binary else reward, propensity=1 / 30
    )
    log = op.read_log(log, action_features={"action": names, "price": price})
    policy = op.learn(log, method="trees", test=0, temperature=10.0).policy
    made = [policy.decide(row, explore=0) for row in table[:200].to_dict("records")]
    assert [one.propensity for one in made] == pytest.approx(
        policy.probability(table[:200], [one.action for one in made])
    )
