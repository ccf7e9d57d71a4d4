"""Every log is judged by its design, with no options: periods, units, settled rows and one baseline."""

import json
import sqlite3

import numpy as np
import pandas as pd
import pytest
from worlds import FIXED, codes, covers

import offpolicy as op
from offpolicy.serving.service import DecisionService

START = pd.Timestamp("2026-03-02")


def at(days):
    return START + pd.to_timedelta(days, "D")


def times(rng, rows, days=28):
    return np.sort(rng.uniform(0, days, rows))


def ab(action, reward, **columns):
    return pd.DataFrame({**columns, "action": action, "reward": 1 * reward, "propensity": 0.5})


def judged(table, policy="always:1", against="always:0", **reading):
    return op.evaluate(op.read_log(table, **reading), policy, against=against)


def ramp_up(seed, gain, rows=12_000):
    """The new version's share and everybody's clicks both rise. It suits its action to the user."""
    rng = np.random.default_rng(seed)
    day, kind = times(rng, rows), rng.integers(2, size=rows)
    is_new = rng.random(rows) < np.array([0.05, 0.2, 0.5, 0.9])[(day // 7).astype(int)]
    action = np.where(is_new, kind, rng.integers(2, size=rows))
    reward = rng.random(rows) < 0.05 + day / 100 + 2 * gain * (action == kind)
    table = ab(action, reward, Timestamp=at(day), modelVersion=np.where(is_new, "new", "old"))
    return table.assign(propensity=np.where(is_new, 1, 0.5))


def test_a_ramp_up_is_compared_within_each_day():
    equal = [op.evaluate(op.read_log(ramp_up(seed, 0)), "logger:new") for seed in range(12)]
    assert sum(covers(result.lift_interval, 0) for result in equal) >= 11
    better = op.evaluate(op.read_log(ramp_up(0, 0.06)), "logger:new")
    assert (better.baseline, better.decision) == ("old", "ship")
    assert covers(better.lift_interval, 0.06)
    assert better.design == "28 days; a draw for each row; 2 versions side by side, in changing shares"


@pytest.mark.parametrize(
    "written",
    [
        lambda time: time.dt.strftime("%d.%m.%Y %H:%M"),
        lambda time: time.astype("datetime64[ms]").astype("int64"),
        lambda time: time.dt.strftime("%Y%m%d").astype(int),
    ],
    ids=["written out", "milliseconds", "digits"],
)
def test_the_spelling_and_the_order_of_times_change_nothing(written):
    table = ramp_up(0, 0.06)
    plain = op.evaluate(op.read_log(table), "logger:new")
    other = table.assign(Timestamp=written(table["Timestamp"])).sample(frac=1, random_state=0)
    assert op.evaluate(op.read_log(other), "logger:new").lift_interval == pytest.approx(plain.lift_interval)


def test_one_placeholder_date_does_not_retire_every_version():
    table = ramp_up(0, 0.06).astype({"Timestamp": "datetime64[s]"})
    table.loc[5, "Timestamp"] = np.datetime64("9999-12-31")
    result = op.evaluate(op.read_log(table), "logger:new")
    assert result.decision == "ship"
    assert result.design.startswith("28 days")


def test_arms_that_met_only_on_the_day_of_the_switch_are_not_compared():
    rng = np.random.default_rng(0)
    day = times(rng, 20_000)
    reward = rng.random(20_000) < 0.1 + 0.2 * (day % 1)
    table = ab(
        rng.integers(2, size=20_000), reward, date=at(day // 1), version=np.where(day > 14.5, "v2", "v1")
    )
    result = op.evaluate(op.read_log(table), "logger:v2")
    assert (result.verdict, result.decision) == ("unsupported", "keep-testing")


def test_balanced_weights_use_the_shares_of_each_period():
    """With the whole log's shares, the rise in clicks would go to whatever the later version prefers."""
    rng = np.random.default_rng(0)
    day = times(rng, 40_000)
    is_new = rng.random(40_000) < np.where(day < 14, 0.1, 0.9)
    action = 1 * (rng.random(40_000) < np.where(is_new, 0.9, 0.1))
    old, new = np.where(action, 0.1, 0.9), np.where(action, 0.9, 0.1)
    table = ab(
        action, rng.random(40_000) < 0.1 + day / 70, time=at(day), logger=np.where(is_new, "new", "old")
    )
    result = judged(
        table.assign(propensity=np.where(is_new, new, old), propensity_old=old, propensity_new=new)
    )
    assert result.estimator == "balanced-snips"
    assert covers(result.lift_interval, 0)


def shared_draws(seed, unit, gain=0.0, rows=6000):
    """A unit's rows share their action and their luck. It is named by no usual name."""
    rng = np.random.default_rng(seed)
    day = times(rng, rows, 4 if unit == "hour" else 60)
    key = {"household": rng.integers(300, size=rows), "hour": 24 * day, "day": day}[unit].astype(int)
    action, keen = rng.integers(2, size=key.max() + 1)[key], rng.beta(2, 4, key.max() + 1)[key]
    columns = {"hh": key + 1000} if unit == "household" else {"ts": at(day)}
    return ab(action, rng.random(rows) < keen + gain * action, **columns)


@pytest.mark.parametrize(
    ("unit", "said"), [("household", '300 values of "hh"'), ("hour", "96 hours"), ("day", "60 days")]
)
def test_units_that_share_a_draw_are_found(unit, said):
    results = [judged(shared_draws(seed, unit)) for seed in range(10)]
    assert f"{said}, each of which shares a draw" in results[0].design
    assert sum(covers(result.lift_interval, 0) for result in results) >= 9
    assert codes(results[0]) <= {"few-effective-rows"}
    assert judged(shared_draws(0, unit, 0.3)).decision == "ship"


def test_a_score_of_the_logged_action_is_no_unit():
    rng = np.random.default_rng(0)
    kind, action = rng.integers(40, size=20_000), rng.integers(5, size=20_000)
    table = ab(action, rng.random(20_000) < 0.2, score=rng.random((40, 5))[kind, action]).assign(
        propensity=0.2
    )
    assert op.check(op.read_log(table)).design == "no time column; a draw for each row"


def test_many_users_cost_no_more_memory_and_give_the_same_interval():
    rng = np.random.default_rng(0)
    user = rng.integers(20_000, size=60_000)
    action = rng.integers(2, size=20_000)[user]
    table = ab(action, rng.random(60_000) < rng.beta(1, 2, 20_000)[user], user_id=user)
    result = judged(table)
    pull = np.where(action, 1 / action.sum(), -1 / (1 - action).sum()) * (
        table["reward"] - table["reward"].mean()
    )
    assert np.ptp(result.lift_interval) == pytest.approx(
        3.92 * np.linalg.norm(np.bincount(user, pull)), rel=0.08
    )
    assert result.design.startswith("no time column; 19,000 users")
    assert result.diagnostics.effective_groups == pytest.approx(7500, rel=0.15)


def test_learn_does_not_ship_the_luck_of_users_that_it_met():
    table = shared_draws(0, "household").assign(hh=lambda t: "h" + t["hh"].astype(str))
    table["sent_at"] = at(np.linspace(0, 28, len(table)))
    result = op.learn(op.read_log(table), method="crm", **FIXED | {"temperature": 0.01}).evaluation
    assert covers(result.lift_interval, 0)


def test_learn_tests_on_whole_days():
    table = ramp_up(0, 0).drop(columns="modelVersion").assign(propensity=0.5)
    tested = op.learn(op.read_log(table), method="crm", **FIXED).rows.test
    assert tested == (table["Timestamp"] >= at(22)).sum()


def test_a_mailing_of_one_day_is_split_at_random():
    rng = np.random.default_rng(0)
    table = ab(rng.integers(2, size=1000), rng.random(1000) < 0.3, sent_at=at(0))
    assert op.learn(op.read_log(table), method="crm", **FIXED).rows.test == 200


def late_offers(seed, gain=0.0, rows=20_000, delay=lambda rng, rows: rng.exponential(3, rows)):
    """Offer 1 pays at once, and offer 0 after some days."""
    rng = np.random.default_rng(seed)
    day, action = times(rng, rows), rng.integers(2, size=rows)
    has_come = day + (action == 0) * delay(rng, rows) < 28
    return ab(action, (rng.random(rows) < 0.2 + gain * action) & has_come, date=at(day))


@pytest.mark.parametrize(
    "delay",
    [lambda rng, rows: rng.exponential(3, rows), lambda rng, rows: rng.uniform(0, 8, rows), lambda *_: 5],
    ids=["exponential", "uniform", "fixed"],
)
def test_the_offer_that_pays_sooner_does_not_win(delay):
    results = [judged(late_offers(seed, delay=delay)) for seed in range(5)]
    assert all("late-rewards" in codes(result) for result in results)
    assert all("still waiting for rewards" in result.design for result in results)
    assert sum(covers(result.lift_interval, 0) for result in results) >= 4
    assert results[0].rows > 10_000
    assert judged(late_offers(0, 0.04, delay=delay)).decision == "ship"


def test_a_window_leaves_out_the_young_decisions_and_check_counts_them_all():
    table = late_offers(0)
    young = int((table["date"] > table["date"].max() - pd.Timedelta(days=7)).sum())
    result = judged(table, window="7d")
    assert result.rows == 20_000 - young
    assert f"the {young:,} younger decisions" in result.warnings[0].message
    assert op.check(op.read_log(table, window="7d")).rows == 20_000
    learned = op.learn(op.read_log(table, window="7d"), method="crm", **FIXED)
    assert learned.rows.train + learned.rows.test == 20_000 - young
    assert judged(table, window="30d").verdict == "unsupported"
    assert judged(table, window=0).rows == 20_000


@pytest.mark.parametrize(
    ("options", "message"),
    [({"window": "7"}, "needs a unit"), ({"window": "7d", "time": "none"}, "needs each")],
)
def test_a_window_needs_times_of_its_kind(options, message):
    with pytest.raises(op.InputError, match=message):
        judged(late_offers(0, rows=500), **options)


def test_an_offer_that_broke_is_not_taken_for_a_slow_one():
    rng = np.random.default_rng(0)
    day, action = times(rng, 30_000), rng.integers(2, size=30_000)
    table = ab(action, rng.random(30_000) < np.where(action, 0.3 * (day < 24), 0.1), date=at(day))
    assert judged(table).decision != "ship"


def journal(path, gain, rows=12_000):
    """Twenty days of uniform choice. The rewards of action b take two days on average."""
    first = op.read_log({"action": ["a", "b"] * 20, "reward": [1, 0] * 20}, propensity=0.5)
    op.learn(first, test=0).policy.save(path / "old.policy")
    DecisionService.of_policy(path / "old.policy", path / "a.journal", 1.0, 0).close()
    rng = np.random.default_rng(0)
    day, action = times(rng, rows, 20), rng.integers(2, size=rows)
    arrival = day + rng.exponential(np.where(action, 2, 0.01))
    is_rewarded = (rng.random(rows) < 0.3 + gain * action) & (arrival < 20)
    decided, arrived = (START.timestamp() + 86_400 * days for days in (day, arrival))
    with sqlite3.connect(path / "a.journal") as connection:
        decisions = [
            (k + 1, decided[k], json.dumps({"weight": k % 7 + 1}), "ab"[action[k]]) for k in range(rows)
        ]
        values = "?, 't', ?, 1, ?, NULL, ?, 0.5, NULL, NULL, NULL"
        connection.executemany(f"INSERT INTO decisions VALUES ({values})", decisions)
        rewards = [(int(k) + 1, arrived[k]) for k in np.flatnonzero(is_rewarded)]
        connection.executemany("INSERT INTO rewards (decision, time, reward) VALUES (?, ?, 1)", rewards)
    return op.read_log(path / "a.journal", default_reward=0)


@pytest.mark.slow
def test_a_journal_knows_its_own_delays_and_is_looked_at_again(tmp_path):
    log = journal(tmp_path, 0.08)
    result = op.evaluate(log, "always:b", against="always:a")
    assert result.anytime
    assert result.decision == "ship"
    assert result.lift == pytest.approx(0.08, abs=0.02)
    assert "This journal's rewards take up to 10 days" in result.warnings[0].message
    once = op.evaluate(log, "always:b", against="always:a", anytime=False)
    assert not once.anytime
    assert np.ptp(once.lift_interval) < 0.8 * np.ptp(result.lift_interval)


def tastes(swap, rows=8000):
    rng = np.random.default_rng(0)
    day, kind, action = times(rng, rows, 100), rng.integers(2, size=rows), rng.integers(2, size=rows)
    is_liked = action == kind ^ (day > swap)
    return ab(action, rng.random(rows) < np.where(is_liked, 0.4, 0.1), date=at(day), kind=kind)


def test_a_lift_that_has_gone_does_not_ship():
    table = tastes(85)
    result = op.evaluate(op.read_log(table), target_action=table["kind"])
    assert (result.decision, codes(result)) == ("do-not-ship", {"lift-has-faded"})
    assert covers(result.lift_interval, -0.15)


@pytest.mark.parametrize("swap", [60, 200])
def test_learn_follows_tastes_that_changed(swap):
    result = op.learn(op.read_log(tastes(swap)), method="dr", **FIXED | {"temperature": 0.01})
    assert result.policy.top({"kind": [0, 1]})["action"].to_pylist() == (
        ["1", "0"] if swap == 60 else ["0", "1"]
    )
    assert result.evaluation.decision == "ship"
    assert ("tastes-changed" in codes(result)) == (swap == 60)


def replaced(first, second, buys, leaves, rows=10_000):
    rng, parts = np.random.default_rng(0), []
    for number, shares in enumerate([first, second]):
        action = rng.choice(3, rows, p=shares)
        outcomes = {
            "reward": rng.random(rows) < np.take(buys, action),
            "left": rng.random(rows) < np.take(leaves, action),
        }
        known = {
            "date": at(14 * number + times(rng, rows, 14)),
            "model_version": f"v{number + 1}",
            "action": action,
        }
        parts.append(pd.DataFrame(known | outcomes | {"propensity": np.take(shares, action)}))
    return op.read_log(pd.concat(parts), outcomes="left")


def test_one_baseline_serves_the_reward_the_guards_the_segments_and_a_plan():
    """The retired version drove users away. Action 2 drives fewer away than it did, but more than v2 does."""
    log = replaced([0.1, 0.7, 0.2], [0.45, 0.1, 0.45], [0.08, 0.1, 0.16], [0, 0.12, 0.05])
    result = op.evaluate(log, "always:2", guard="left<=0", anytime=True)
    assert (result.baseline, result.verdict, result.guards[0].status) == ("v2", "better", "broken")
    assert result.timeline[-1].lift == pytest.approx(result.lift)
    assert result.timeline[0].lift is None
    assert op.evaluate(log, "always:2", guard="left<=0", against="log").guards[0].status == "met"
    explanation, board = op.explain("always:2", log), op.compare(log, ["always:2", "always:1"])
    assert explanation.segments[0].lift == pytest.approx(result.lift) == board.policies["always:2"].lift
    assert {explanation.baseline, board.baseline, op.plan(log, "always:2", lift=0.01).baseline} == {"v2"}


def test_a_retired_version_can_only_veto():
    log = replaced([0.1, 0.1, 0.8], [0.6, 0.3, 0.1], [0.05, 0.2, 0.4], [0, 0, 0.1])
    result = op.evaluate(log, "always:1")
    assert (result.baseline, result.decision, codes(result)) == (
        "v2",
        "do-not-ship",
        {"worse-than-a-version"},
    )
    assert 'but it loses to the version "v1"' in " ".join(repr(result).split())


def test_a_relative_guard_allows_for_the_baselines_own_error():
    log = replaced([0.1, 0.7, 0.2], [0.45, 0.1, 0.45], [0.1] * 3, [0.01, 0.002, 0.02], rows=3000)
    result = op.evaluate(log, "always:2", against="always:1", guard="left<=500%")
    change = result.outcomes["left"]
    assert change.change_interval[0] > 5 * change.rival_value
    assert result.guards[0].status == "not shown"
