"""The listeners' simulation, and stored policies that have a history, a listener and descriptions."""

import json

import numpy as np
import pytest
from worlds import ROOT

import offpolicy as op
from offpolicy.logs.loading import demos
from offpolicy.simulation.radio import made_up_playlists, simulate_radio

STORED = ROOT / "tests" / "stored" / "v2" / "listeners"


@pytest.mark.parametrize(
    ("name", "verb", "answer"),
    [
        ("radio", "probabilities", "probability"),
        ("radio", "expected", "expected"),
        ("demos", "probabilities", "from demos"),
    ],
)
def test_stored_policies_give_their_stored_answers(name, verb, answer, tmp_path):
    """Never rewrite these files."""
    stored = json.loads((STORED / "answers.json").read_text())
    op.load(STORED / f"{name}.policy").save(tmp_path / "again.policy")
    for policy in map(op.load, (STORED / f"{name}.policy", tmp_path / "again.policy")):
        answers = getattr(policy, verb)(stored["contexts"], action_features=stored["new"])
        assert answers.columns[-1].to_pylist() == pytest.approx(stored[answer], abs=1e-5)


def test_simulated_listeners_earn_what_their_truth_says():
    playlists = demos.read(made_up_playlists(np.random.default_rng(0), count=300))
    made, _ = simulate_radio(playlists, 20_000, 100, 0, listeners=True)
    log = made.log.to_pandas()
    truth = made.truth.to_pandas()
    assert log["reward"].mean() == pytest.approx(made.loggers["log"], abs=0.03)
    assert truth["true_share"].sum() == pytest.approx(30)
    again = np.array([action in before for action, before in zip(log["action"], log["history"], strict=True)])
    assert log["reward"][again].mean() < -0.65
    logged = log.groupby(["region", log["action"].str[:-3]])["reward"].mean()
    true = truth.groupby(["region", truth["action"].str[:-3]])["true_reward"].mean()
    assert np.corrcoef(logged, true)[0, 1] > 0.95
    assert true.groupby("action").std().mean() > 0.1
