import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from worlds import (
    ACTION_FEATURES,
    ACTIONS,
    FIXED,
    choose,
    learned,
    matrix,
    shared,
    shop,
    shop_contexts,
    shop_value,
    tags,
)

import offpolicy as op
from offpolicy.learning.procedure import training


@pytest.mark.parametrize("method", ["auto", "crm", "wcrm", "dr", "trees"])
def test_every_method_comes_near_the_best_policy(method):
    result = op.learn(op.read_log(shop(3000)), method=method)
    truth, (low, high) = shop_value(result.policy), result.evaluation.interval
    assert truth > 0.69
    assert low < truth < high
    assert result.evaluation.loggers["v0"].verdict == "better"
    assert sum(vars(result.rows).values()) == 3000
    assert result.rows.test == 600
    assert set(list(result.behaviour.features)[:2]) == {"x", "y"}


@pytest.mark.parametrize("method", ["auto", "crm", "dr"])
def test_label_sets(method):
    policy = op.learn(op.read_log(tags(), label_sets=True, loss="loss"), method=method, test=0).policy
    contexts = shop_contexts(500, 9)
    assert np.abs(matrix(policy, contexts, ["a", "b"]) - (contexts[["x", "y"]] > 0)).sum(axis=1).mean() < 0.15


@pytest.mark.parametrize("method", ["crm", "wcrm"])
def test_a_start_from_zero_catches_up_with_a_sharp_logger(method):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 8))
    on = rng.random(x.shape) < expit(4 * x)
    names, contexts = np.array(list("abcdefgh")), pd.DataFrame(x).add_prefix("x")
    table = contexts.assign(
        action=["|".join(names[row]) for row in on],
        loss=(on != (x > 0)).sum(axis=1),
        propensity=expit(np.where(on, 4 * x, -4 * x)).prod(axis=1),
    )
    log = op.read_log(table, label_sets=True, loss="loss")
    policy = op.learn(log, method=method, start="zero", test=0, **FIXED | {"l2": 0}).policy
    assert np.abs(matrix(policy, contexts, names) - (x > 0)).sum(axis=1).mean() < table["loss"].mean()


def test_wcrm_leans_on_the_logger_nearer_to_the_policy():
    result = op.learn(op.read_log(shop(3000, skills=(1, -3))), method="wcrm", **FIXED)
    assert result.logger_weights["v0"] > 0.7
    assert sum(result.logger_weights.values()) == pytest.approx(1)


@pytest.mark.slow
def test_test_rows_touch_nothing():
    table = shop(1000).assign(day=range(1000))
    spoiled = table.assign(reward=np.where(table["day"] >= 800, 1 - table["reward"], table["reward"]))
    first, second = (op.learn(op.read_log(one, time="day"), method="dr") for one in (table, spoiled))
    assert first.policy.probabilities(table) == second.policy.probabilities(table)
    assert first.evaluation.logged_value == pytest.approx(table["reward"][800:].mean())


def test_groups_stay_on_one_side():
    result = op.learn(op.read_log(shop(1100).assign(group=np.arange(1100) // 11)), method="crm", **FIXED)
    assert result.rows.test % 11 == 0
    assert result.evaluation.diagnostics.effective_groups <= 21


@pytest.mark.slow
def test_noise_is_not_called_better():
    def verdict(seed):
        table = shop(500, seed).assign(reward=np.random.default_rng(seed).random(500) < 0.3)
        return op.learn(op.read_log(table), method="dr", seed=seed, **FIXED).evaluation.verdict

    assert sum(verdict(seed) == "better" for seed in range(20)) <= 1


def test_one_action_for_all_wins_where_context_says_nothing():
    table = shop(4000, skills=(0,))
    table["reward"] = np.random.default_rng(0).random(4000) < np.where(table["action"] == "NA", 0.6, 0.3)
    result = op.learn(op.read_log(table))
    assert result.method == "constant"
    assert 'same action: "NA"' in " ".join(repr(result).split())


def test_weights_reach_the_objective():
    """Unweighted, a looks perfect: its misses were down-sampled."""
    cells = [("a", 1, 1, 300), ("a", 0, 30, 30), ("b", 1, 1, 600), ("b", 0, 1, 600)]
    rows = [{"action": a, "reward": r, "n": n} for a, r, n, count in cells for _ in range(count)]
    for method in ("auto", "crm", "wcrm", "dr", "trees"):
        policy = op.learn(op.read_log(rows, propensity=0.5, weight="n"), method=method, test=0).policy
        assert policy.top({"any": [1]})["action"].to_pylist() == ["b"], method


@pytest.mark.parametrize("method", ["crm", "dr", "trees"])
def test_eligible_actions(method):
    rng, table = np.random.default_rng(0), shop(2000, skills=(0,))
    other = ACTIONS[(pd.Index(ACTIONS).get_indexer(table["action"]) + rng.integers(1, 4, 2000)) % 4]
    result = op.learn(
        op.read_log(table.assign(eligible=table["action"] + "|" + other, propensity=0.5)), method=method
    )
    assert result.evaluation.verdict == "better"
    assert abs(result.evaluation.diagnostics.mean_weight - 1) < 0.15
    asked = {"x": [3, 3], "y": [1, 1], "city": ["Oslo"] * 2, "eligible": [None, "c|d"]}
    assert result.policy.top(asked)["action"].to_pylist() == ["007", "c"]


def test_action_features_score_an_action_never_logged():
    rng, contexts = np.random.default_rng(0), shop_contexts(3000)
    east, action = np.linspace(-1, 1, 200), choose(np.full((3000, 200), 1 / 200), rng)
    table = contexts.assign(action=action, reward=contexts["x"] * east[action] + rng.normal(size=3000))
    log = op.read_log(table, propensity=1 / 200, action_features={"action": range(200), "east": east})
    policy, asked = (
        op.learn(log, test=0).policy,
        {"x": [2, -2], "y": [0, 0], "city": ["Oslo"] * 2, "eligible": ["100|new"] * 2},
    )
    assert policy.top(asked, action_features={"action": ["new"], "east": [0.9]})["action"].to_pylist() == [
        "new",
        "100",
    ]


def test_ids_are_left_out_of_the_policy():
    result = op.learn(
        op.read_log(shop(600).assign(ticket=[f"c{k}" for k in range(600)])), method="crm", **FIXED
    )
    assert "unused-features" in [warning.code for warning in result.warnings]
    assert len(result.policy.top(shop_contexts(3))) == 3


@pytest.mark.parametrize("method", ["auto", "dr"])
def test_a_long_log_is_tuned_on_a_sample(method, monkeypatch):
    monkeypatch.setattr(training, "TUNING_ROWS", 1000)
    result = op.learn(op.read_log(shop(5000)), method=method)
    assert "tuned-on-sample" in [warning.code for warning in result.warnings]
    assert shop_value(result.policy) > 0.69
    assert sum(vars(result.rows).values()) == 5000


@pytest.mark.slow
def test_threads_do_not_change_the_policy(tmp_path):
    for threads in (1, 2):
        op.learn(op.read_log(shop(600)), threads=threads).policy.save(tmp_path / str(threads))
    assert (tmp_path / "1").read_bytes() == (tmp_path / "2").read_bytes()


@pytest.mark.parametrize(
    "table",
    [
        shop(12),
        shop(300).assign(reward=0),
        shop(300).assign(action="a", propensity=1),
        shop(300).assign(x=np.nan, y=1),
    ],
    ids=["a dozen rows", "no clicks", "one action", "empty features"],
)
def test_poor_logs_give_a_policy_and_claim_nothing(table):
    result = op.learn(op.read_log(table))
    assert result.evaluation.loggers["v0"].verdict != "better"
    assert result.policy.probabilities(table)["probability"].to_numpy().sum() == pytest.approx(len(table))


@pytest.mark.slow
def test_the_e_mail_experiment():
    path = shared("data", "hillstrom", "hillstrom.csv.gz")
    log = op.read_log(path, action="segment", reward="visit", propensity="1/3", ignore="conversion")
    found = op.learn(log, method="dr", **FIXED).evaluation
    assert [warning.message.split()[0] for warning in found.warnings] == ['"spend"']
    assert (found.verdict, found.best_action.name) == ("better", "always:Mens E-Mail")
    assert "Most of the gain comes from giving everyone the same action" in " ".join(repr(found).split())


def test_action_features_need_a_policy_that_has_them():
    with pytest.raises(op.InputError, match="without action_features="):
        learned("linear")[0].policy.top(shop_contexts(1), action_features=ACTION_FEATURES)


def test_a_category_in_another_letter_case_is_the_same():
    policy = learned("linear")[0].policy
    cities = ["Oslo", "OSLO", "ｏslo", "Lima", "lima", "Atlantis"]
    found = policy.probability({"x": [0] * 6, "y": [0] * 6, "city": cities}, ["c"] * 6).round(12)
    assert found[0] == found[1] == found[2] != found[3] == found[4] != found[5] != found[0]


def test_an_option_that_no_learner_takes_is_named():
    result = op.learn(op.read_log(shop(300)), method="crm", dim=3, divergence="unclipped", **FIXED)
    assert "divergence=, dim= had no effect" in next(
        w.message for w in result.warnings if w.code == "unused-options"
    )


def clicks(rng, probabilities, means, rows):
    action = rng.choice(len(probabilities), rows, p=probabilities)
    columns = {"action": action, "reward": 1 * (rng.random(rows) < np.take(means, action))}
    return pd.DataFrame(columns | {"propensity": np.take(probabilities, action), "x": rng.normal(size=rows)})


@pytest.mark.parametrize("method", ["dr", "crm"])
def test_the_runner_up_is_taken_where_the_best_is_withdrawn(method):
    table = clicks(np.random.default_rng(0), [0.2] * 5, [0.1, 0.9, 0.2, 0.7, 0.1], 2000)
    policy = op.learn(op.read_log(table), method=method, test=0, **FIXED | {"temperature": 0.01}).policy
    chosen = policy.top({"x": np.linspace(-2, 2, 50), "eligible": ["0|2|3|4"] * 50})["action"]
    assert set(chosen.to_pylist()) == {"3"}


@pytest.mark.parametrize("second", [0.1, 0.25])
def test_one_lucky_row_does_not_beat_a_well_measured_action(second):
    table = clicks(np.random.default_rng(0), [0.5, 0.5], [0.35, second], 3000)
    table.loc[0] = 2, 1, 1 / 3000, 0.0
    policy = op.learn(op.read_log(table), test=0).policy
    assert policy.top({"x": np.linspace(-2, 2, 50)})["action"].to_pylist().count("0") >= 48


@pytest.mark.slow
def test_trees_tell_apart_the_rarest_of_150_actions():
    probabilities, means = np.r_[np.full(140, 1.0), np.full(10, 0.6)] / 146, np.r_[np.full(149, 0.1), 0.95]
    log = op.read_log(clicks(np.random.default_rng(0), probabilities, means, 15_000))
    assert op.learn(log, method="trees", test=0).policy.top({"x": [0.0]})["action"].to_pylist() == ["149"]
