import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient
from worlds import as_slates, carousel, covers, learned_prices, learned_slates, prices

import offpolicy as op
from offpolicy.serving.app import create_app
from offpolicy.serving.service import DecisionService
from offpolicy.simulation.truth import true_value

VISITOR = {"sport": 1.0, "news": -1.0, "music": 0.5, "films": 0.0}


def client_of(policy, folder, explore=0.3):
    policy.save(folder / "new.policy")
    return TestClient(
        create_app(DecisionService.of_policy(folder / "new.policy", folder / "a.journal", explore, 0), None)
    )


def test_slates_are_better_and_repeat_nothing():
    policy, truth = learned_slates().policy, carousel()[1]
    assert true_value(policy._saved.policy, truth)[0] > 1.4 * carousel()[0]["reward"].mean()
    best = policy.top(truth[:50], 5).to_pandas()
    assert (best.groupby("row")["action"].nunique() == 5).all()
    assert best["position"].tolist() == [1, 2, 3, 4, 5] * 50
    few = policy.top(truth[:50].assign(eligible="item03|item07"), 3).to_pandas()
    assert len(few) == 100
    assert set(few["action"]) == {"item03", "item07"}


def test_a_drawn_slate_has_the_product_of_its_propensities():
    contexts = pd.DataFrame([VISITOR] * 6000).assign(eligible="item01|item02|item03")
    drawn = learned_slates().policy.sample(contexts, seed=0, top=2, explore=0.6).to_pandas()
    slates = (
        drawn.groupby("row").agg(slate=("action", "sum"), chance=("probability", "prod")).groupby("slate")
    )
    assert len(slates) == 6
    assert slates["chance"].mean().sum() == pytest.approx(1)
    assert (slates.size() / 6000).to_numpy() == pytest.approx(slates["chance"].mean().to_numpy(), abs=0.02)


def test_position_is_learned_apart_from_the_item():
    """The poor item is nearly always on top, where anything is clicked."""
    rng, pages = np.random.default_rng(0), 3000
    usual = rng.random(pages) < 0.9
    shown = np.where(usual[:, None], ["poor", "good"], ["good", "poor"])
    clicks = rng.random((pages, 2)) < np.where(shown == "good", 0.8, 0.5) * [1, 0.2]
    table = pd.DataFrame(
        {"action": shown.ravel(), "reward": clicks.ravel(), "x": np.repeat(rng.random(pages), 2)}
    )
    table = table.assign(page=table.index // 2, position=table.index % 2)
    table["propensity"] = np.c_[np.where(usual, 0.9, 0.1), np.ones(pages)].ravel()
    assert op.learn(as_slates(table), method="trees", test=0).policy.decide({"x": 0.5}).actions == (
        "good",
        "poor",
    )


def test_slates_are_served_and_read_back(tmp_path):
    with client_of(learned_slates().policy, tmp_path) as client:
        replies = [
            client.post("/decide", json={"context": VISITOR, "top": 2, "id": f"v{k}"}).json()
            for k in range(20)
        ]
        assert client.post("/decide", json={"context": VISITOR, "top": 2, "id": "v0"}).json() == replies[0]
        assert client.post("/decide", json={"context": VISITOR, "id": "v0"}).status_code == 409
        statuses = [
            client.post("/reward", json={"id": "v0", "reward": 1, **where}).status_code
            for where in ({"position": 2}, {"position": 3}, {})
        ]
    assert statuses == [204, 422, 422]
    assert all(len(set(reply["actions"])) == 2 for reply in replies)
    log = op.read_log(tmp_path / "a.journal", default_reward=0)
    found = op.check(log)
    assert (found.rows, found.logged_value) == (40, 1 / 40)
    assert "position" in found.roles
    assert found.mean_propensity == pytest.approx(np.mean([reply["propensities"] for reply in replies]))
    assert "above it" in op.evaluate(log, "uniform").assumes


def test_prices_are_better_and_judged_as_drawn():
    result, truth = learned_prices(), prices()[1]
    value = true_value(result.policy._saved.policy, truth)[0]
    assert value > 18.5
    assert covers(result.evaluation.interval, value)
    assert result.evaluation.decision == "ship"


def test_a_density_adds_up_to_one_and_is_what_is_drawn():
    policy, customer = learned_prices().policy, {"visits": 4, "plan": "guest"}
    grid = np.linspace(10, 50, 6401)[:-1] + 40 / 12800
    density = policy.probability([customer] * len(grid), grid)
    assert density.mean() * 40 == pytest.approx(1)
    drawn = policy.sample([customer] * 4000, seed=0).to_pandas()
    assert drawn["probability"].to_numpy() == pytest.approx(
        policy.probability([customer] * 4000, drawn["action"])
    )
    assert drawn["action"].mean() == pytest.approx(grid @ density / density.sum(), abs=0.1)
    assert policy.top([customer])["action"][0].as_py() == pytest.approx(drawn["action"].mean(), abs=0.15)


def test_densities_may_exceed_one_and_a_rule_is_smoothed():
    dose = np.random.default_rng(0).uniform(0, 0.1, 20_000)
    log = op.read_log(
        {"action": dose, "reward": 10 * dose, "rule": dose * 0 + 0.07}, propensity=10, action_range=(0, 0.1)
    )
    found = op.evaluate(log, target_action="rule")
    assert found.value == pytest.approx(0.7, abs=0.01)
    assert "standard deviation of 0.00313" in found.assumes


def test_amounts_that_were_never_tried_are_not_vouched_for():
    table = prices()[0].query("action < 30").assign(propensity=1 / 20)
    assert op.evaluate(op.read_log(table, action_range=(10, 50)), "always:40").verdict == "unsupported"
    with pytest.raises(op.InputError, match="is not an amount from 10 to 20"):
        op.read_log(table, action_range=(10, 20))


def test_amounts_are_served_and_read_back(tmp_path):
    with client_of(learned_prices().policy, tmp_path) as client:
        replies = [
            client.post("/decide", json={"context": {"visits": 4, "plan": "guest"}}).json() for _ in range(30)
        ]
    assert all(10 <= reply["action"] <= 50 for reply in replies)
    found = op.check(op.read_log(tmp_path / "a.journal", default_reward=0))
    assert found.mean_propensity == pytest.approx(np.mean([reply["propensity"] for reply in replies]))


def discounts(seed, rows=1500):
    rng = np.random.default_rng(seed)
    discount = rng.integers(27, size=rows)
    x = rng.uniform(-1, 1, rows)
    reward = rng.normal(-(((discount - 13 - 8 * x) / 10) ** 2), 1)
    return pd.DataFrame({"x": x, "action": discount, "reward": reward, "propensity": 1 / 27})


def regret(table, method):
    """The mean squared distance from the best discount. One discount for everyone has 21 or more."""
    policy = op.learn(op.read_log(table), method=method, test=0).policy
    chosen = np.array([int(name.lstrip("d")) for name in policy.top(table[["x"]])["action"].to_pylist()])
    return np.mean((chosen - 13 - 8 * table["x"]) ** 2)


@pytest.mark.slow
def test_ordinal_actions_share_strength_and_mere_ids_do_not():
    tables = [discounts(seed) for seed in range(1, 6)]
    named = [table.assign(action="d" + table["action"].astype(str)) for table in tables]
    assert sum(regret(one, "trees") for one in tables) < 0.8 * sum(regret(one, "trees") for one in named)
    shuffled = tables[0].assign(action=np.random.default_rng(9).permutation(27)[tables[0]["action"]])
    policy = op.learn(op.read_log(shuffled), method="trees", test=0).policy
    assert not policy._saved.policy.scorer.encoding.action_encoder.kinds


def test_the_rewards_evidence_counts_for_described_actions_too():
    """Values alone are too noisy here to beat a constant."""
    assert regret(discounts(5), "auto") < 10


@pytest.mark.parametrize(
    ("verb", "message"),
    [
        (lambda log: op.learn(log, method="crm"), "auto or trees"),
        (lambda log: op.learn(log, cost={"item01": 1}, budget=0.5), "not go with"),
    ],
)
def test_what_does_not_apply_is_refused_by_name(verb, message):
    for log in (as_slates(carousel()[0]), op.read_log(prices()[0], action_range=(10, 50))):
        with pytest.raises(op.InputError, match=message):
            verb(log)
