"""Single faults of a log that would pass for a lift. Each has a twin with a real gain, which must ship."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from worlds import choose, codes, covers

import offpolicy as op

SPLIT = {"control": 0.5, "B": 0.25, "C": 0.25}


def export(lost=0.0, rows=30_000):
    rng = np.random.default_rng(0)
    arm = rng.choice(list(SPLIT), rows, p=list(SPLIT.values()))
    table = pd.DataFrame({"action": arm, "reward": 1 * (rng.random(rows) < 0.1 + 0.03 * (arm == "B"))})
    return table[(arm != "B") | (table["reward"] > 0) | (rng.random(rows) > lost)]


@pytest.mark.parametrize("split", [SPLIT, "control=0.5,B=0.25,C=0.25", "control=50%, B=1/4, C=.25"])
def test_a_stated_split_gives_the_propensities(split):
    table = export()
    found, spelled = (
        op.evaluate(log, "always:B", against="always:control")
        for log in (
            op.read_log(table, propensity=split),
            op.read_log(table.assign(propensity=table["action"].map(SPLIT))),
        )
    )
    assert found.decision == "ship"
    assert found.lift_interval == pytest.approx(spelled.lift_interval)
    facts = op.check(op.read_log(table, propensity=split)).by_action["B"]
    assert (facts.rows, facts.value) == pytest.approx(
        tuple(table.query("action == 'B'")["reward"].agg(["size", "mean"]))
    )


@pytest.mark.parametrize(
    ("split", "message"),
    [
        ("control=0.5,B=0.5", '"C" is not in the split'),
        ("control=0.5,B=0.25", "add up to 0.75"),
        ("B=x", "write"),
    ],
)
def test_a_faulty_split_is_refused(split, message):
    with pytest.raises(op.InputError, match=message):
        op.read_log(export(), propensity=split)


def test_a_sample_ratio_mismatch_is_serious():
    log = op.read_log(export(lost=0.08), propensity=SPLIT)
    found = op.evaluate(log, "always:B", against="always:control")
    assert found.decision == "do-not-ship"
    assert codes(op.check(log)) == {"sample-ratio-mismatch"}


@pytest.mark.parametrize("propensity", [0.5, "estimate"])
def test_a_split_that_changed(propensity):
    rng = np.random.default_rng(0)
    day = np.sort(rng.integers(28, size=8000))
    action = 1 * (rng.random(8000) < np.where(day < 14, 0.1, 0.9))
    table = {"day": day, "action": action, "reward": rng.random(8000) < np.where(day < 14, 0.1, 0.3)}
    found = op.evaluate(op.read_log(table, propensity=propensity, time="day"), "always:1", against="always:0")
    assert found.decision != "ship"
    assert propensity == 0.5 or covers(found.lift_interval, 0)
    assert ("sample-ratio-mismatch" in codes(found)) == (propensity == 0.5)


def test_users_who_keep_their_arm_are_no_mismatch():
    rng = np.random.default_rng(0)
    user = np.repeat(np.arange(500), rng.geometric(0.02, 500))
    table = {
        "user": user,
        "action": rng.integers(2, size=500)[user],
        "reward": rng.integers(2, size=len(user)),
    }
    assert not codes(op.check(op.read_log(table, propensity=0.5)))


@pytest.mark.parametrize("is_leak", [True, False])
def test_a_feature_filled_in_after_the_action_under_little_exploration(is_leak):
    rng, shares, rows = np.random.default_rng(0), np.array([0.9, 0.05, 0.05]), 40_000
    action, clicked = rng.choice(3, rows, p=shares), rng.random(rows) < 0.02
    page = action if is_leak else rng.integers(3, size=rows)
    reward = rng.random(rows) < 0.005 + 0.6 * clicked * (action == page)
    table = {
        "page": np.where(clicked, page, -1),
        "action": action,
        "reward": reward,
        "propensity": shares[action],
    }
    found = op.evaluate(op.read_log(table), op.as_policy(lambda rows: rows.page.clip(0), features=["page"]))
    assert ("outcome-as-feature" in codes(found), found.decision == "ship") == (is_leak, not is_leak)


def test_demos_do_not_give_the_test_away():
    """Listens are noise, and the demos are those very listens."""
    rng = np.random.default_rng(0)
    item, action = rng.integers(60, size=(2, 3000))
    table = pd.DataFrame({"item": item, "action": action, "reward": 1 * (rng.random(3000) < 0.4)})
    demos = op.read_demos(table.query("reward > 0")[["item", "action"]])
    settings = {"alpha": 0.3, "l2": 1e-3, "tie": 0.05, "epochs": 15, "temperature": 1.0, "threads": 1}
    result = op.learn(
        op.read_log(table, propensity=1 / 60), demos=demos, method="nce-value", test=0.3, **settings
    )
    assert covers(result.evaluation.lift_interval, 0)


@pytest.mark.parametrize(("gain", "decision"), [(0, "keep-testing"), (0.4, "ship")])
def test_small_propensities_rounded_to_two_digits(gain, decision):
    rng, rows = np.random.default_rng(1), 40_000
    is_regular = rng.random(rows) < 0.5
    each = np.where(is_regular, 0.0135, 0.0255)
    action = np.where(rng.random(rows) < 19 * each, rng.integers(1, 20, rows), 0)
    reward = rng.random(rows) < np.where(is_regular, 0.5, 0.1) + gain * (action == 1)
    table = {"action": action, "reward": reward, "propensity": np.where(action, each, 1 - 19 * each).round(2)}
    found = op.evaluate(op.read_log(table), "always:1", against="log")
    assert found.decision == decision
    assert covers(found.loggers["log"].lift_interval, gain * 0.98)


def test_round_propensities_that_are_exact_cost_nothing():
    rng, shares = np.random.default_rng(0), np.array([0.94, 0.03, 0.03])
    action = rng.choice(3, 20_000, p=shares)
    table = pd.DataFrame(
        {"action": action, "reward": rng.integers(2, size=20_000), "propensity": shares[action]}
    )
    exact, unround = (
        op.evaluate(op.read_log(table.assign(propensity=table["propensity"] * factor)), "always:1")
        for factor in (1, 1 + 1e-6)
    )
    assert exact.lift_interval == pytest.approx(unround.lift_interval, abs=1e-4)


@pytest.mark.slow
def test_the_other_arms_heavy_tail():
    """The means are equal, but most of arm 0's is in orders that a log seldom sees."""
    rng, shipped = np.random.default_rng(0), 0
    for _ in range(40):
        action = rng.integers(2, size=4000)
        size = np.where(action, rng.gamma(4, 1.25 / 0.25 / 4, 4000), 1 + rng.pareto(1.25, 4000))
        table = {"action": action, "reward": size * (rng.random(4000) < 0.25)}
        shipped += op.evaluate(op.read_log(table, propensity=0.5), "always:1").decision == "ship"
    assert shipped <= 3


def test_a_bandits_error_is_shared_among_its_actions():
    rng = np.random.default_rng(0)
    share = np.linspace(0.1, 0.8, 4000)
    shares = np.column_stack([share, *[(1 - share) / 9] * 9])
    action = choose(shares, rng)
    table = pd.DataFrame(
        {"action": action, "reward": rng.random(4000) < 0.2, "propensity": shares[range(4000), action]}
    )
    moving, still = (
        op.evaluate(op.read_log(rows), "always:0") for rows in (table, table.sample(frac=1, random_state=0))
    )
    assert np.ptp(moving.lift_interval) == pytest.approx(2.81 / 1.96 * np.ptp(still.lift_interval), rel=0.1)


SLATES = np.array(list(permutations(range(6), 3)))


def carousel(pages=3000, propensity=(1 / 6, 1 / 5, 1 / 4)):
    """Users see all three items and click at most one, so an item's clicks depend on those below it."""
    rng = np.random.default_rng(0)
    shown = SLATES[rng.integers(120, size=pages)]
    appeal = np.array([2.0, 1.5, 0.3, 0.2, 0.1, 0.1])[shown]
    clicks = np.eye(4)[choose(np.c_[appeal, np.ones(pages)] / (1 + appeal.sum(axis=1, keepdims=True)), rng)]
    columns = {"action": shown, "reward": clicks[:, :3], "propensity": np.tile(propensity, (pages, 1))}
    columns["target"] = 1.0 * (shown == [5, 1, 0])
    columns["left"] = np.c_[shown[:, 1] == 1, np.zeros((pages, 2))]
    table = pd.DataFrame({name: values.ravel() for name, values in columns.items()})
    return table.assign(page=table.index // 3, slot=table.index % 3)


def test_users_who_see_the_whole_carousel_get_whole_slate_weights():
    log = op.read_log(carousel(), slate="page", position="slot", outcomes="left")
    found = op.evaluate(log, "probability:target")
    assert "assumes nothing" in found.assumes
    assert covers(found.interval, 3.6 / 4.6 / 3)


def test_an_outcome_of_the_whole_page_is_weighed_and_counted_by_the_page():
    log = op.read_log(carousel(), slate="page", position="slot", outcomes="left")
    found = op.evaluate(log, "probability:target", estimator="cascade", guard="left<=0.3")
    assert found.outcomes["left"].value == pytest.approx(1)
    assert found.guards[0].status != "met"


@pytest.mark.parametrize(
    ("propensity", "kind"),
    [((1 / 6, 1 / 5, 1 / 4), "conditional"), ([1 / 6] * 3, "marginal"), ([1 / 120] * 3, "joint")],
)
def test_check_says_which_slate_propensity_it_was_given(propensity, kind):
    found = op.check(
        op.read_log(
            carousel(500, propensity)[["action", "reward", "propensity", "page", "slot"]],
            slate="page",
            position="slot",
        )
    )
    assert found.slate_propensity == kind
    assert ("wrong-propensities" in codes(found)) == (kind != "conditional")


@pytest.mark.parametrize(
    ("ours", "theirs", "ships"), [(18, 19.99, False), (20.01, 23, False), (17, 23, True)]
)
def test_a_price_beside_a_cliff_in_demand(ours, theirs, ships):
    """Below 20 and above it, every price earns the same."""
    rng = np.random.default_rng(0)
    price = rng.uniform(10, 50, 20_000)
    table = {"action": price, "reward": np.where(price < 20, 10, 5) + rng.normal(size=20_000)}
    found = op.evaluate(
        op.read_log(table, propensity=1 / 40, action_range=(10, 50)),
        f"always:{ours}",
        against=f"always:{theirs}",
    )
    assert (found.decision == "ship") == ships


@pytest.mark.slow
def test_a_control_group_at_exactly_zero_is_a_point(tmp_path):
    rng = np.random.default_rng(0)
    is_control, x = rng.random(4000) < 0.5, rng.random(4000)
    discount = np.where(is_control, 0, rng.uniform(0.01, 30, 4000)).round(2)
    reward = 10 + np.where(is_control, 0, np.where(x > 0.5, 2, -2)) + rng.normal(size=4000)
    table = {"x": x, "action": discount, "reward": reward, "propensity": np.where(is_control, 0.5, 0.5 / 30)}
    log = op.read_log(table, action_range=(0, 30))
    assert op.evaluate(log, "always:0").value == pytest.approx(10, abs=0.08)
    result = op.learn(log, method="trees")
    result.policy.save(tmp_path / "a.policy")
    policy = op.load(tmp_path / "a.policy")
    low, high = policy.sample({"x": [0.1, 0.9]}, seed=0).to_pylist()
    assert (low["action"], low["probability"]) == (0, 1)
    assert high["action"] > 0
    assert policy.probability({"x": [0.1, 0.1]}, [0, 0.1]).tolist() == [1, 0]
    assert result.evaluation.decision == "ship"
    assert covers(result.evaluation.interval, 11)
