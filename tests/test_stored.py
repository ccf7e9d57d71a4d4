"""Files of every released format version must open, whole, in every later release. Never rewrite them."""

import json
import shutil

import pytest
from servers import answers
from worlds import FIXED, ROOT, shop

import offpolicy as op
from offpolicy.data.sources import journal_format
from offpolicy.online.model.learner import Learner
from offpolicy.online.state import unpacked
from offpolicy.policies import file
from offpolicy.serving.bodies import Decide, Reward
from offpolicy.serving.service import DecisionService

STORED = ROOT / "tests" / "stored"
V1 = STORED / "v1"
EXPECTED = {
    folder / f"{name}.policy": expected
    for folder in sorted(STORED.iterdir())
    for name, expected in json.loads((folder / "policies.json").read_text()).items()
}


def test_every_format_version_has_its_files():
    assert all(any((STORED / f"v{k + 1}").glob("*.policy")) for k in range(file.FORMAT_VERSION))
    assert all(any((STORED / f"v{k + 1}").glob("*.journal")) for k in range(journal_format.FORMAT_VERSION))


@pytest.mark.parametrize("path", EXPECTED, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_policies_open_and_survive_another_save(path, tmp_path):
    op.load(path).save(tmp_path / "again.policy")
    for file_name in (path, tmp_path / "again.policy"):
        found = op.load(file_name).top(EXPECTED[path]["contexts"], 1 if "amounts" in path.stem else 3)
        assert found["action"].to_pylist() == pytest.approx(EXPECTED[path]["actions"])
        assert found["probability"].to_pylist() == pytest.approx(EXPECTED[path]["probabilities"], abs=1e-5)
        if expected := EXPECTED[path].get("expected"):
            found = op.load(file_name).expected(EXPECTED[path]["contexts"])
            assert found["expected"].to_pylist() == pytest.approx(expected, abs=1e-5)


def test_a_policy_of_version_3_keeps_its_decision_budget_and_scales():
    policy = op.load(STORED / "v3" / "budget.policy")
    drawn = policy.sample({"x": [0.0] * 2000, "y": [0.0] * 2000, "city": ["OSLO"] * 2000}, 0, explore=1)
    assert drawn["action"].to_pylist().count("c") == pytest.approx(200, abs=40)
    assert policy.decision == "keep-testing"
    with pytest.raises(op.InputError, match='"x" mostly holds'):
        policy.top({"x": [100] * 3, "y": [0] * 3, "city": ["Oslo"] * 3})


def test_older_policies_have_no_decision_and_are_guarded_all_the_same(tmp_path):
    path = shutil.copy(V1 / "linear.policy", tmp_path)
    assert op.load(path).decision is None
    with pytest.raises(op.InputError, match="may have shipped"):
        op.learn(op.read_log(shop(300)), method="dr", test=0, **FIXED).policy.save(path)
    with pytest.raises(op.InputError, match='"x" mostly holds'):
        op.load(path).top({"x": [100] * 3, "y": [0] * 3, "city": ["Oslo"] * 3})


def test_a_policy_of_version_1_still_knows_its_log():
    found = op.evaluate(op.read_log(shop()), V1 / "linear.policy", estimator="snips")
    assert [warning.code for warning in found.warnings] == ["learned-from-this-log"]


def test_a_journal_of_version_1(tmp_path):
    path = shutil.copy(V1 / "log.journal", tmp_path / "log.journal")
    found = op.check(op.read_log(path))
    assert (found.rows, found.skipped, list(found.loggers)) == (36, 4, ["blend", "linear"])
    assert found.features == {"x": "number", "y": "number", "city": "category", "tags": "sparse"}
    judged = op.evaluate(op.read_log(path, default_reward=0), "uniform", estimator="balanced")
    assert judged.estimates["balanced"] == pytest.approx(0.492341, abs=1e-5)
    service = DecisionService.of_policy(V1 / "linear.policy", path, 0.2, 0)
    assert (service.decider.name, service.store.last_decision()) == ("linear", 40)
    (reply,) = answers(service, [(Decide(context={"x": 0, "y": 0, "city": "Oslo"}, id="mine"))])
    assert answers(service, [Reward(id=reply["id"], reward=2, add=True, event="a")]) == [True]
    service.close()
    grown = op.check(op.read_log(path))
    assert (grown.rows, grown.loggers["blend"].value) == (37, found.loggers["blend"].value)


def test_a_journal_of_slates(tmp_path):
    log = op.read_log(shutil.copy(STORED / "v2" / "slates.journal", tmp_path), default_reward=0)
    found = op.check(log)
    assert (found.rows, found.logged_value, found.roles["position"]) == (8, 0.5, "decision_position")


def test_a_journal_of_version_2(tmp_path):
    found = op.check(op.read_log(shutil.copy(STORED / "v2" / "log.journal", tmp_path)))
    assert (found.rows, found.logged_value, list(found.loggers)) == (8, 2.25, ["linear", "mine.rule"])


def test_a_loops_journal_of_version_3(tmp_path):
    path = shutil.copy(STORED / "v3" / "loop.journal", tmp_path)
    found = op.check(path)
    assert (found.rows, found.logged_value) == (210, pytest.approx(95 / 210))
    assert list(found.loggers) == ["v1", "v2", "v3"]
    with op.Loop(path) as loop:
        status = loop.status()
        assert (status.baseline, status.risk, status.window, status.awaited) == (
            "action:usual",
            0.3,
            3600,
            70,
        )
        assert status.lift == pytest.approx(0.0943895)
        context = {"x": 0.3, "city": "Oslo", "price": [1, 2, 3, 4, 5], "usual": "c", "eligible": "a|b|c|d|e"}
        drawn = loop.sample([context] * 2000, time=1.79e9).to_pandas().tail(1000)
        expected = {"a": 0.07455, "b": 0.019988, "c": 0.7018, "d": 0.092737, "e": 0.110925}
        assert drawn.groupby("action").propensity.first().to_dict() == pytest.approx(expected, abs=1e-6)
        assert Learner.restore(unpacked(loop._state.store.state("learner"))).rows == 140
        loop.update(time=1.7801e9)
        assert (loop.status().settled, loop.status().version, loop.status().fault) == (210, "v4", None)
