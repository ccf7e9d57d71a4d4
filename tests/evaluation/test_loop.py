"""Leaderboards, repeated looks, arms and plans, in worlds whose truth is exact."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtri
from sklearn.dummy import DummyRegressor
from worlds import codes, covers

import offpolicy as op
from offpolicy.evaluation.intervals.confidence import simultaneous_error_rate


def coins(rows, seed, edge=0.0, **more):
    """Action 1 earns `edge` more than action 0, and the logger tosses a coin."""
    rng = np.random.default_rng(seed)
    action = rng.integers(2, size=rows)
    return pd.DataFrame(
        {"action": action, "reward": rng.binomial(1, 0.3 + edge * action), "propensity": 0.5, **more}
    )


def test_the_simultaneous_level_at_its_extremes():
    rng = np.random.default_rng(0)
    assert simultaneous_error_rate(np.eye(10), 0.05, rng) == pytest.approx(1 - 0.95**0.1, rel=0.06)
    assert simultaneous_error_rate(np.ones((10, 10)), 0.05, rng) == pytest.approx(0.05, rel=0.06)


@pytest.mark.slow
@pytest.mark.parametrize("grouped", [False, True])
def test_the_best_of_many_equals_is_seldom_better(grouped):
    wins = 0
    for seed in range(30):
        table, rng = coins(1000, seed), np.random.default_rng([seed, 1])
        table = table.assign(
            **{f"r{k}": rng.integers(2, size=1000) for k in range(12)}, group=np.arange(1000) // 2
        )
        names = [f"action:r{k}" for k in range(12)]
        board = op.compare(
            op.read_log(table if grouped else table.drop(columns="group")), names, estimator="snips"
        )
        wins += board.policies[board.best].verdict == "better"
    assert wins <= 2


def test_the_leaderboard(cli):
    table = coins(4000, 0, 0.2).assign(cost=lambda t: 1 - t.reward).drop(columns="reward")
    table.assign(nearly=np.where(table.action == 1, 0.999, 0.001)).to_csv("log.csv")
    names = ["always:0", "always:9", "probability:nearly", "always:1", "uniform"]
    found = cli(
        "compare log.csv --loss cost --require better --json", *(f"--policy={name}" for name in names)
    ).json
    assert list(found["policies"]) == ["always:1", "probability:nearly", "uniform", "always:0", "always:9"]
    assert [one["verdict"] for one in found["policies"].values()] == [
        "better",
        "better",
        "inconclusive",
        "worse",
        "unsupported",
    ]
    assert (found["best"], found["passed"]) == ("always:1", True)
    assert "uniform" not in found["level_with_best"]
    alone = cli("evaluate log.csv --loss cost --ignore nearly --policy always:1 --json").json["lift_interval"]
    low, high = found["policies"]["always:1"]["lift_interval"]
    assert low < alone[0] < 0.1 < alone[1] < high
    assert cli("compare log.csv --loss cost --policy uniform --against always:1 --require better").status == 1


def test_equals_are_level():
    table = coins(2000, 0, a=np.arange(2000) % 2, b=np.arange(2000) // 2 % 2)
    board = op.compare(op.read_log(table), {"a": "action:a", "b": "action:b"})
    assert {board.best, *board.level_with_best} == {"a", "b"}


def test_the_timeline_is_what_each_days_look_showed(tmp_path):
    table = coins(3000, 0, 0.15, at=pd.date_range("2024-03-01", periods=3000, freq="5min")).sample(
        frac=1, random_state=0
    )

    def look(rows):
        return op.evaluate(
            op.read_log(rows, time="at"), "always:1", against="always:0", anytime=True, estimator="snips"
        )

    found = look(table)
    assert (len(found.timeline), found.timeline[2].time, found.timeline[2].rows) == (
        11,
        "2024-03-03T23:55:00",
        864,
    )
    assert found.timeline[2].lift_interval == pytest.approx(
        look(table[table["at"] < "2024-03-04"]).against.lift_interval, abs=0.005
    )
    assert found.timeline[-1].lift_interval == pytest.approx(found.against.lift_interval)
    found.report(tmp_path / "a.html")
    assert "As the log grew" in (tmp_path / "a.html").read_text("utf-8")
    assert "clear of zero since" in repr(found)


@pytest.mark.slow
def test_looking_every_day_does_not_fool_it():
    fooled = 0
    for seed in range(40):
        log = op.read_log(coins(6000, seed, day=np.arange(6000) // 200), time="day")
        looks = op.evaluate(log, "always:1", anytime=True, estimator="snips").timeline
        fooled += not all(covers(one.lift_interval, 0) for one in looks)
    assert len(looks) == 30
    assert fooled <= 1


def arms(season):
    old, new = coins(4000, 0, logger="old"), coins(4000, 1, logger="new")
    new["reward"] = np.random.default_rng(2).binomial(1, 0.3 + season, 4000)
    return pd.concat([old, new]).assign(day=np.arange(8000) // 400)


def test_arms_side_by_side_are_an_ab_test():
    table = arms(0.06).drop(columns="day").sample(frac=1, random_state=0)
    found, by_arm = (
        op.evaluate(op.read_log(table), "logger:new", require="better"),
        table.groupby("logger").reward,
    )
    lift = found.loggers["old"]
    assert found.passed
    assert lift.lift == pytest.approx(by_arm.mean()["new"] - by_arm.mean()["old"])
    assert np.ptp(lift.lift_interval) == pytest.approx(
        2 * 1.96 * np.sqrt((by_arm.var() / 4000).sum()), rel=0.05
    )
    facts = op.check(op.read_log(table)).loggers["old"]
    assert np.ptp(facts.interval) == pytest.approx(2 * 1.96 * by_arm.sem()["old"], rel=0.05)
    assert covers(facts.interval, 0.3)


@pytest.mark.parametrize("options", [{"time": "day"}, {"ignore": "day"}])
def test_a_later_arms_season_is_no_lift(options):
    found = op.evaluate(op.read_log(arms(0.06), **options), "logger:new", against="logger:old", anytime=True)
    assert found.decision == "keep-testing"
    assert found.verdict != "better"


@pytest.mark.parametrize("name", ["dm", "switch-dr", "dr-shrunk"])
def test_model_based_estimators_equal_their_expectation(name):
    """The log holds each action and reward exactly as often as its probability says."""
    chance, mean, guess = np.array([0.98, 0.02]), np.array([0.5, 0.75]), 0.9
    rows = [
        (a, r, chance[a])
        for a in (0, 1)
        for r in (0, 1)
        for _ in range(round(1000 * chance[a] * (mean[a] if r else 1 - mean[a])))
    ]
    log = op.read_log(
        pd.DataFrame(rows, columns=["action", "reward", "propensity"]).sample(frac=1, random_state=0)
    )
    target = np.array([0.2, 0.8])
    policy = op.as_policy(lambda x: np.tile(target, (len(x), 1)), actions=[0, 1], probabilities=True)
    w = target / chance
    tamed = {"dm": 0 * w, "switch-dr": w * (w <= 1000**0.5), "dr-shrunk": 1000 * w / (w**2 + 1000)}[name]
    model = DummyRegressor(strategy="constant", constant=guess)
    found, sound = (op.evaluate(log, policy, estimator=one, reward_model=model) for one in (name, "dr"))
    assert found.value == pytest.approx(guess + chance @ (tamed * (mean - guess)))
    assert sound.value == pytest.approx(target @ mean)
    assert found.lift_interval[0] <= sound.lift_interval[0] + 1e-9


@pytest.mark.slow
def test_a_plan_has_its_power():
    plan = op.plan(op.read_log(coins(2000, 0, 0.06)), "always:1", lift=0.03)
    z = ndtri(0.975) + ndtri(0.8)
    assert plan.ab_rows == pytest.approx(2 * (0.33 * 0.67 + 0.36 * 0.64) * (z / 0.03) ** 2, rel=0.05)
    results = [
        op.evaluate(op.read_log(coins(plan.rows, seed, 0.06)), "always:1", estimator="snips")
        for seed in range(1, 101)
    ]
    assert 0.68 < np.mean([one.verdict == "better" for one in results]) < 0.92


@pytest.mark.slow
def test_a_plan_to_explore(cli):
    log = op.read_log(coins(40_000, 0, 0.06))
    plan = op.plan(log, "always:0", lift=0.054, explore=0.2)
    assert plan.best_action == "1"
    assert plan.cost == pytest.approx(0.2 * -0.03, abs=0.002)
    assert "Exploring costs" in repr(plan)
    found = 0
    for seed in range(100):
        rng = np.random.default_rng(seed)
        action = rng.binomial(1, 0.1, plan.rows)
        table = {
            "action": action,
            "reward": rng.binomial(1, 0.3 + 0.06 * action),
            "propensity": 0.9 - 0.8 * action,
        }
        found += op.evaluate(op.read_log(table), "always:1", estimator="snips").verdict == "better"
    assert 68 < found < 95


def test_no_plan_for_what_the_log_never_shows():
    table = coins(2000, 0, rule=np.where(np.arange(2000) % 10, 1, 7))
    plan = op.plan(op.read_log(table), "action:rule", lift=0.01)
    assert plan.rows is None
    assert plan.ab_rows > 0
    assert "cannot-plan" in codes(plan)
    assert op.plan(op.read_log(table), "logger:log", lift=0.01).rows is None
    with pytest.raises(op.InputError, match="own units"):
        op.plan(op.read_log(table), "uniform", lift=5)
