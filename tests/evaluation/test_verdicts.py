import json

import numpy as np
import pytest
from worlds import (
    ACTIONS,
    FIXED,
    SONGS,
    codes,
    learned,
    radio,
    shop,
    shop_contexts,
    shop_policy,
    shop_rewards,
    shop_target,
    tags,
)

import offpolicy as op

MANY = shop_contexts(200_000, 77)
TRUTH = (shop_policy(MANY, 2.0) * shop_rewards(MANY)).sum(axis=1).mean()


def judged(table, skill=2.0, reading=None, **options):
    return op.evaluate(
        op.read_log(table, **reading or {}), target_probability=shop_target(table, skill), **options
    )


def plain(seed):
    return shop(400, seed), {}


def repeated_users(seed):
    table = shop(150, seed).assign(group=range(150))
    return table.loc[table.index.repeat(6)], {}


def down_sampled(seed):
    table = shop(1000, seed)
    kept = (table["reward"] == 1) | (np.random.default_rng(seed).random(1000) < 0.25)
    return table[kept].assign(n=lambda t: 4 - 3 * t["reward"]), {"weight": "n"}


@pytest.mark.slow
@pytest.mark.parametrize("world", [plain, repeated_users, down_sampled])
def test_intervals_cover_without_being_vast(world):
    results = [judged(table, reading=reading) for table, reading in map(world, range(80))]
    low, high = np.array([one.interval for one in results if one.interval]).T
    assert len(low) >= 76
    assert np.mean((low < TRUTH) & (high > TRUTH)) >= 0.92
    assert np.median(high - low) < 1.6 * 3.92 * np.std([one.value for one in results])


def test_the_four_verdicts():
    table = shop(3000, skills=(0.5,))
    assert judged(table, 2).verdict == "better"
    assert judged(table, -1).verdict == "worse"
    assert judged(table, 0.5).verdict == "inconclusive"
    found = op.evaluate(op.read_log(table), "always:never tried")
    assert (found.verdict, found.interval, found.effective_rows) == ("unsupported", None, 0)
    assert "Log a share of random choices" in " ".join(repr(found).split())


def test_the_baseline_is_the_logger_that_is_hardest_to_beat():
    table = shop(4000, skills=(3, -1, -1))
    found = judged(table, 0.5, require="better")
    assert (found.baseline, found.verdict, found.decision, found.passed) == (
        "v0",
        "worse",
        "do-not-ship",
        False,
    )
    assert found.lift == found.loggers["v0"].lift == pytest.approx(found.value - found.loggers["v0"].value)
    assert repr(found).startswith("Do not ship: ")
    assert 'That is the target against the version "v0"' in repr(found)
    whole = judged(table, 0.5, against="log")
    assert (whole.baseline, whole.verdict) == ("log", "better")
    assert whole.lift == pytest.approx(whole.value - table["reward"].mean())
    assert judged(table, 0.5, require="better", against="v1").passed
    assert judged(table, 0.5, require="better", against="uniform").against.verdict == "better"


def test_a_policy_does_not_beat_itself():
    policy = learned("linear")[0].policy
    found = op.evaluate(op.read_log(shop(1000, 3)), policy, against=policy)
    assert (found.against.lift, found.against.verdict) == (pytest.approx(0, abs=1e-12), "inconclusive")


def test_a_loss_is_shown_as_one_and_a_positive_lift_is_better():
    table = shop(2000)
    reward, loss = judged(table), judged(table.assign(reward=1 - table["reward"]), reading={"loss": "reward"})
    assert (loss.value, loss.lift, *loss.lift_interval) == pytest.approx(
        (1 - reward.value, reward.lift, *reward.lift_interval)
    )


def test_the_log_that_a_policy_learned_from_is_recognised(tmp_path):
    policy = learned("linear")[0].policy
    shop().sample(frac=0.7, random_state=0).to_csv(tmp_path / "cut.csv", index=False)
    for source, own in ((shop(), True), (tmp_path / "cut.csv", True), (shop(seed=1), False)):
        found = op.evaluate(op.read_log(source), policy, estimator="snips", require="better")
        assert ("learned-from-this-log" in codes(found), found.passed) == (own, not own)


def test_loggers_that_saw_different_worlds():
    table = shop(1500).assign(day=np.random.default_rng(0).permutation(1500))
    late = table["logger"] == "v0"
    assert not codes(judged(table, reading={"time": "day"}))
    in_turn = judged(table.assign(day=table["day"] + 2000 * late), reading={"time": "day"})
    assert (in_turn.baseline, in_turn.loggers["v1"].weight, codes(in_turn)) == ("v0", 0, set())
    assert codes(judged(table.assign(day=table["day"] + 2000 * late))) == {"contexts-differ"}


@pytest.mark.parametrize("estimator", ["auto", "weighted", "dr"])
def test_odd_loggers_get_no_undue_weight(estimator):
    table = shop(1000, skills=(0.5, 0.5))
    table.loc[table["logger"] == "v1", "reward"] = 0
    table.loc[0, "logger"] = "one row"
    found = op.evaluate(op.read_log(table), "uniform", estimator=estimator, against="log")
    assert max(one.weight for one in found.loggers.values()) < 0.8
    assert found.loggers["one row"].weight < 0.01
    assert found.loggers["one row"].verdict in ("inconclusive", "unsupported")
    assert "null" not in json.dumps([found.to_dict()["estimates"], found.interval], allow_nan=False)


@pytest.mark.parametrize("table", [shop(1), shop(300).assign(reward=1)], ids=["one row", "constant reward"])
def test_logs_that_can_show_nothing(table):
    found = op.evaluate(op.read_log(table), "uniform")
    assert found.verdict == "unsupported"
    assert np.isfinite(list(found.estimates.values())).all()


def test_wrong_propensities_are_refused():
    table = shop(2000)
    found = judged(table.assign(propensity=table["propensity"] / 3))
    assert (found.verdict, codes(found)) == ("unsupported", {"wrong-propensities"})


def test_estimated_propensities_come_close_and_say_so():
    found = judged(shop(4000).drop(columns="propensity"), reading={"propensity": "estimate"})
    assert found.value == pytest.approx(TRUTH, abs=0.04)
    assert "estimated-propensities" in codes(found)


def test_an_item_logs_propensities_are_its_pair_counts():
    rows = [{"item": "i", "action": "i" if k % 4 == 0 else "j", "reward": k % 4 == 0} for k in range(80)]
    assert op.evaluate(op.read_log(rows, propensity="estimate"), "repeat", estimator="ips").value == 1


def test_the_target_column_enters_no_model():
    table = shop(1500)
    rule = np.where(table["reward"] == 1, table["action"], "c")
    by_name = op.evaluate(op.read_log(table.assign(rule=rule)), target_action="rule")
    assert by_name.estimates == op.evaluate(op.read_log(table), target_action=rule).estimates


@pytest.mark.parametrize("name", ["uniform", "popularity", "repeat", "always:a1"])
def test_baselines(name):
    table = radio(3000)
    chance = {
        "uniform": np.full(len(table), 1 / len(SONGS)),
        "popularity": table["action"].map(table["action"].value_counts(normalize=True)),
        "repeat": table["action"] == table["item"],
        "always:a1": table["action"] == "a1",
    }[name]
    expected = np.mean(chance * 60 * table["reward"])
    assert op.evaluate(op.read_log(table), name).estimates["ips"] == pytest.approx(expected)


def test_uniform_is_over_the_offer():
    table = shop(500).pipe(lambda t: t.assign(eligible=t["action"] + "|other"))
    found = op.evaluate(op.read_log(table), "uniform", estimator="ips")
    assert found.value == pytest.approx(np.mean(0.5 / table["propensity"] * table["reward"]))


def test_label_set_baselines():
    found = op.evaluate(op.read_log(tags(3000), label_sets=True, loss="loss"), "always:a")
    assert found.estimates == pytest.approx(dict.fromkeys(["ips", "snips", "dr", "sndr"], 1), abs=0.1)


def test_an_outcome_used_as_a_feature_is_named():
    table = shop(3000, skills=(0,))
    table["spend"] = table["reward"] * (np.arange(3000) % 10 == 0) * (1 + np.arange(3000) % 7)
    found = op.learn(op.read_log(table), method="crm", **FIXED).evaluation
    assert [w.message.split()[0] for w in found.warnings if w.code == "outcome-as-feature"] == ['"spend"']


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({}, None),
        ({"propensity": 1.0}, "deterministic-logger"),
        ({"propensity": 0.1}, "wrong-propensities"),
        ({"propensity": 0.5}, "wrong-propensities"),
        ({"ticket": [f"c{k}" for k in range(2000)]}, "id-feature"),
        ({"seen": 1.7e9 + np.arange(2000) * 60}, "timestamp-feature"),
        ({"reward": np.arange(2000) < 20}, "few-rewards"),
    ],
)
def test_check_warns_of_what_will_mislead(change, code):
    found = op.check(op.read_log(shop(2000).assign(**change)))
    assert codes(found) == ({code} if code else set())
    assert found.actions == len(ACTIONS)


def test_balanced_weights_give_way_where_loggers_saw_different_traffic():
    table = shop(1500, balanced=True)
    assert judged(table).estimator == "balanced-snips"
    assert judged(table.assign(new=table["logger"] == "v1")).estimator == "snips"


@pytest.mark.parametrize("role", ["reward", "loss"])
def test_an_interval_stays_among_the_possible_rewards(role):
    table = shop(300).assign(reward=[1] + [0] * 299)
    low, high = op.evaluate(op.read_log(table, **{role: "reward"}), "uniform", estimator="snips").interval
    assert low == 0
    assert 1 / 300 < high < 0.1


def test_a_column_about_the_action_is_not_another_audience():
    table = shop(3000, balanced=True)
    found = judged(table.assign(score=shop_target(table)))
    assert (found.estimator, codes(found)) == ("balanced-snips", set())
    found = judged(table.assign(age=shop_contexts(3000, 9)["x"] + (table["logger"] == "v0")))
    assert (found.estimator, codes(found)) == ("snips", {"contexts-differ"})
