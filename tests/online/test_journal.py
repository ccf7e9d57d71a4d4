"""A loop's calls, and the journal that it leaves."""

import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from worlds import ROOT, codes, learned, shop_contexts

import offpolicy as op
from offpolicy.online import state, updating
from offpolicy.online.model.learner import Learner

HOUR = 3600
START = 1.78e9
STORED = ROOT / "tests" / "stored"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.journal"


def rounds(loop, count, first=0, size=200, **columns):
    """Play hours in which `a` suits x > 0 and `b` the rest: 0.6 against 0.2. Any other action gets 0.2."""
    rng = np.random.default_rng(first)
    for number in range(first, first + count):
        x = rng.normal(size=size)
        chosen = loop.sample(pd.DataFrame({"x": x}).assign(**columns), time=START + number * HOUR).to_pandas()
        mean = np.where(chosen.action == np.where(x > 0, "a", "b"), 0.6, 0.2)
        loop.reward(chosen.id[rng.random(size) < mean], 1, time=START + number * HOUR)
        loop.update(time=START + (number + 1) * HOUR)


@pytest.mark.slow
@pytest.mark.parametrize("baseline", [None, "always:c", "uniform", "action:usual"])
def test_a_propensity_is_how_often_the_action_is_drawn(baseline, path):
    with op.Loop(path, "a,b,c", baseline, "1h", risk=0.4, seed=0) as loop:
        rounds(loop, 2, usual="b")
        loop.pin(loop.status().version)
        with closing(sqlite3.connect(path)) as journal, journal:  # so that one share holds for all
            journal.execute(
                "UPDATE state SET value = json_set(value, '$.traffic.until', 99999) WHERE name = 'serving'"
            )
        drawn = loop.sample([{"x": 0.05, "usual": "b", "eligible": "a|b|c|new"}] * 20_000).to_pandas()
    by_action = drawn.groupby("action").propensity
    assert (by_action.nunique() == 1).all() and by_action.first().sum() == pytest.approx(1)
    assert (by_action.size() / 20_000).to_numpy() == pytest.approx(by_action.first().to_numpy(), abs=0.012)


@pytest.mark.slow
def test_the_journal_is_a_log_that_needs_no_option(path):
    with op.Loop(path, "a,b,c", window="1h", seed=0) as loop:
        rounds(loop, 40, size=150)
        loop.sample({"x": np.ones(500)}, time=START + 40 * HOUR)  # whose rewards are still to come
    log = op.read_log(path)
    assert op.check(log).rows == 6500 and op.check(log).features == {"x": "number"}
    assert len(op.check(log).loggers) <= 24 and "v41" in op.check(log).loggers
    judged = op.evaluate(log, lambda rows: np.where(rows.x > 0, "a", "b"))
    assert judged.interval[0] < 0.6 < judged.interval[1] and judged.value == pytest.approx(0.6, abs=0.02)
    assert "late-rewards" in codes(judged) and "wrong-propensities" not in codes(judged)
    assert op.evaluate(log, "uniform").decision != "ship"
    assert op.learn(log, method="rules", threads=1).policy.predict({"x": [-1, 1]}).tolist() == ["b", "a"]


@pytest.mark.slow
def test_the_status_adds_up_and_a_restart_resumes(path):
    with op.Loop(path, "a,b,c", "uniform", "2h", seed=0) as loop:
        rounds(loop, 5)
        loop.decide({"x": 1}, time=START + 5 * HOUR)
        status = loop.status()
    assert (status.decisions, status.settled, status.awaited) == (1001, 800, 201)
    for table in (status.to_pandas(), status.to_pandas("versions")):
        assert (table.decisions.sum(), table.share.sum()) == (1001, pytest.approx(1))
    with closing(sqlite3.connect(path)) as journal:
        (clicks,) = journal.execute("SELECT count(*) FROM rewards WHERE decision <= 800").fetchone()
    assert status.mean_reward == clicks / 800 and "uniform" in repr(status)
    assert status.to_dict()["timeline"][0]["decisions"] == len(status.to_pandas("timeline")) * 40
    with op.Loop(path) as loop:
        assert loop.status() == status
        assert loop.decide({"x": 1}).logger == status.version


def test_a_reward_counts_once_and_only_within_its_window(path):
    noon = datetime(2026, 3, 1, 12)
    with op.Loop(path, ["a"], window=timedelta(hours=1)) as loop:
        prompt, late, added, _ = (loop.decide({}, time=noon).id for _ in range(4))
        earlier = loop.decide({}, time="2026-03-01 09:00").id  # out of order, as in a replay
        loop.reward([prompt, prompt], 1, time=noon + timedelta(hours=1))
        loop.reward(earlier, 2, time="2026-03-01T10:30+01:00")
        loop.update(time=noon + timedelta(minutes=59))
        assert loop.status().settled == 1
        loop.reward([added] * 3, [5, 5, -2], time=noon, event=["order", "order", "refund"])
        with pytest.warns(UserWarning, match="too late"):
            loop.reward(late, 100, time=noon + timedelta(minutes=61))
        for _ in range(2):
            loop.update(time=noon + timedelta(hours=2))
        assert (loop.status().settled, loop.status().mean_reward, loop.status().late) == (5, 6 / 5, 1)
    assert op.check(path).logged_value == 6 / 5 and "missed-window" in codes(op.check(path))


def test_a_call_is_recorded_whole_or_not_at_all(path):
    with op.Loop(path, "a,b", window="1h") as loop:
        with pytest.raises(op.InputError, match="Row 2, exclude: leaves no action"):
            loop.sample({"exclude": ["a", "a|b"]})
        first, second = loop.sample({"x": [1, 2]}, time=START)["id"].to_pylist()
        with pytest.raises(op.InputError, match='"9-abc": no decision'):
            loop.reward([first, "9-abc"], 1, time=START)
        loop.reward([first, second], [0, 4], time=START)
        loop.update()
        assert (loop.status().decisions, loop.status().mean_reward) == (2, 2)


def test_an_id_is_for_one_request(path):
    with op.Loop(path, "a,b,c,d") as loop:
        choice = loop.decide({"x": np.float32(1)}, id=7, exclude="d")
        plain = loop.decide({"x": 1}, id="plain")
    with op.Loop(path, "a,b,c,d,e") as loop:
        assert choice.id == "7" and loop.decide({"x": 1}, "a|b|c", id="7", exclude=["d"]) == choice
        assert loop.decide({"x": 1}, id="plain") == plain
        assert loop.decide({"x": 1}, id="later") == loop.decide({"x": 1}, id="later")
        with pytest.raises(op.InputError, match="another request"):
            loop.decide({"x": 2}, id=7, exclude="d")


def test_the_journal_knows_which_actions_were_on_offer(path):
    with op.Loop(path, "a,b", window="1h") as loop:
        rounds(loop, 1, size=30)
        assert {loop.decide({"x": 0, "exclude": "a"}, time=START).action for _ in range(10)} == {"b"}
    with op.Loop(path, "b,c") as loop:
        rounds(loop, 2, first=1, size=30)
    (batch,) = op.read_log(path)._sources[0].batches(["eligible", "exclude"])
    assert batch.columns["eligible"].to_pylist() == [["a", "b"]] * 30 + [["b"]] * 10 + [["b", "c"]] * 60
    assert batch.columns["exclude"].to_pylist()[29:31] == [None, ["a"]]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The policy does not know")
@pytest.mark.parametrize("kind", ["linear", "trees", "function"])
def test_a_pinned_policy_decides_as_it_would_alone(kind, path):
    contexts = shop_contexts(60)
    rule = op.as_policy(lambda rows: np.where(rows.x > 0, "c", "d"), actions=["c", "d"])
    policy = rule if kind == "function" else learned(kind)[0].policy
    with op.Loop(path, baseline=policy) as loop:
        loop.pin("baseline")
        for table in (contexts, contexts.dropna().assign(eligible="c|d|new")):
            chosen = loop.sample(table).to_pandas()
            assert chosen.propensity.to_numpy() == pytest.approx(policy.probability(table, chosen.action))
    if kind == "function":
        with pytest.raises(op.InputError, match="Name it again"):
            op.Loop(path)
    else:
        with op.Loop(path) as loop:
            assert loop.decide(contexts.iloc[0]).logger == "baseline"


@pytest.mark.slow
def test_a_pinned_version_outlives_those_that_are_dropped(path, monkeypatch):
    monkeypatch.setattr(state, "KEPT_MODELS", 2)
    with op.Loop(path, "a,b", window="1h") as loop, op.Loop(path) as other:
        rounds(loop, 2, size=30)
        other.pin("v2")
        rounds(loop, 4, first=2, size=30)
        assert loop.decide({}).logger == "v2" and loop.status().pinnable == ["v7", "v6", "v2", "v1"]
        for name in ("v3", "baseline"):
            with pytest.raises(op.InputError, match="pin"):
                loop.pin(name)
        other.pin(None)
        assert loop.decide({}).logger == "v7"


@pytest.mark.slow
def test_a_bad_update_leaves_the_last_good_version(path, monkeypatch):
    with op.Loop(path, "a,b", "uniform", "1h") as loop:
        rounds(loop, 1)
        with monkeypatch.context() as patched, pytest.warns(UserWarning, match="last good version"):
            patched.setattr(Learner, "_dispersions", np.full(2, np.nan))
            rounds(loop, 1, first=1)
        status = loop.status()
        assert status.fault and (loop.decide({}, time=START).logger, status.settled) == ("v2", 400)
        with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
            patched.setattr(updating, "allowed_traffic", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
            rounds(loop, 1, first=2)
        assert loop.status().settled == 400
        rounds(loop, 1, first=3)
        assert (loop.status().fault, loop.status().version, loop.status().settled) == (None, "v3", 801)
    with closing(sqlite3.connect(path)) as journal, journal:
        journal.execute("UPDATE models SET model = x'00' WHERE logger = 3")
        journal.execute("UPDATE state SET value = x'00' WHERE name = 'learner'")
    with op.Loop(path) as loop:
        assert loop.decide({}, time=START).logger == "v2"
        rounds(loop, 1, first=4)
        assert loop.decide({}).logger == "v4"


@pytest.mark.slow
def test_threads_decide_while_others_update(path):
    with op.Loop(path, "a,b", "uniform", "1h") as loop, ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda first: rounds(loop, 4, first=4 * first, size=50), range(4)))
        loop.update()
        status = loop.status()
    assert (status.decisions, status.settled) == (800, 800)


@pytest.mark.slow
@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_loop_goes_on_in_an_old_journal(version, path):
    shutil.copy(STORED / version / "log.journal", path)
    before = op.check(op.read_log(path, default_reward=0))
    with op.Loop(path, "a,b", window="100w") as loop:
        loop.update(time=4e9)
        status = loop.status()
        assert (status.settled, status.mean_reward) == (before.rows, pytest.approx(before.logged_value))
        assert loop.decide({"x": 0}).logger == "v2"
    after = op.check(path)
    assert after.rows == before.rows + 1
    for name, facts in before.loggers.items():
        assert (after.loggers[name].rows, after.loggers[name].value) == (facts.rows, facts.value)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"baseline": STORED / "v2" / "slates.policy"}, "chooses slates"),
        ({"baseline": STORED / "v2" / "amounts.policy"}, "chooses amounts"),
        ({"baseline": STORED / "v2" / "label-sets.policy"}, "chooses (label )?sets"),
        ({"baseline": STORED / "v3" / "budget.policy"}, "budget"),
        ({"baseline": "popularity"}, "only beside a log"),
        ({"baseline": "always:z", "actions": "a,b"}, "takes none"),
        ({"baseline": "action:action"}, "uses the name"),
        ({"window": "7"}, "not a length of time"),
        ({"risk": 5}, "risk= must be"),
        ({"actions": []}, "empty"),
    ],
)
def test_refusals_name_their_cause(options, words, path):
    with pytest.raises(op.InputError, match=words):
        op.Loop(path, **options)


def test_other_refusals(path):
    with pytest.raises(op.InputError, match="holds slates"):
        op.Loop(shutil.copy(STORED / "v2" / "slates.journal", path.with_name("slates.journal")))
    with op.Loop(path, baseline="action:usual") as loop:
        for call, words in [
            (lambda: loop.decide({"usual": "a"}), "eligible: is needed"),
            (lambda: loop.decide({}, "a|b"), "context.usual"),
            (lambda: loop.decide({"usual": "c"}, "a|b"), "is not eligible"),
            (lambda: loop.decide({"usual": "a", "reward": 1}, "a|b"), "uses this name"),
            (lambda: loop.decide({"usual": "a"}, "a|b", time="soon"), "not a time"),
            (lambda: loop.reward("1-a", float("nan")), "finite number"),
            (lambda: loop.reward(["1-a"], [1, 2]), "1 ids but 2"),
        ]:
            with pytest.raises(op.InputError, match=words):
                call()
    with pytest.raises(op.InputError, match="closed"):
        loop.decide({"usual": "a"}, "a|b")
