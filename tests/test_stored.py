"""Files of every released format version must open, whole, in every later release. Never rewrite them."""

import json
import shutil

import pytest
from worlds import ROOT, shop

import offpolicy as op
from offpolicy.data import journal
from offpolicy.policies import file
from offpolicy.serving.desk import Desk

STORED = ROOT / "tests" / "stored"
V1 = STORED / "v1"
EXPECTED = json.loads((V1 / "policies.json").read_text())


def test_every_format_version_has_its_files():
    assert all(any((STORED / f"v{k + 1}").glob("*.policy")) for k in range(file.FORMAT_VERSION))
    assert all(any((STORED / f"v{k + 1}").glob("*.journal")) for k in range(journal.FORMAT_VERSION))


@pytest.mark.parametrize("name", EXPECTED)
def test_policies_of_version_1(name):
    found = op.load(V1 / f"{name}.policy").top(EXPECTED[name]["contexts"], 3)
    assert found["action"].to_pylist() == EXPECTED[name]["actions"]
    assert found["probability"].to_pylist() == pytest.approx(EXPECTED[name]["probabilities"], abs=1e-5)


def test_a_policy_of_version_1_still_knows_its_log():
    found = op.evaluate(op.read_log(shop()), V1 / "linear.policy", estimator="snips")
    assert [warning.code for warning in found.warnings] == ["learned-from-this-log"]


def test_a_journal_of_version_1(tmp_path):
    path = shutil.copy(V1 / "log.journal", tmp_path / "log.journal")
    found = op.check(op.read_log(path))
    assert (found.rows, found.skipped, list(found.loggers)) == (36, 4, ["blend", "linear"])
    assert found.features == {"x": "number", "y": "number", "city": "category", "tags": "sparse"}
    judged = op.evaluate(op.read_log(path, default_reward=0), "uniform", estimator="balanced")
    assert judged.value == pytest.approx(0.492341, abs=1e-5)
    desk = Desk(V1 / "linear.policy", path, 0.2, 0)
    assert (desk.name, desk.store.last_decision()) == ("linear", 40)
    desk.close()
