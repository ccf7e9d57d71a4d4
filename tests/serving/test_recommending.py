"""From interactions to served lists, and from their journal to a better policy. The clicks are simulated."""

import numpy as np
import pytest
from fastapi.testclient import TestClient

import offpolicy as op
from offpolicy.serving.app import create_app
from offpolicy.serving.service import DecisionService


def sessions(count, seed):
    rng = np.random.default_rng(seed)
    return [(20 * rng.integers(3) + rng.choice(20, 6, replace=False)).tolist() for _ in range(count)]


def click_rates(session, items):
    """People click on their own scene, and most on its ids that end in 7, which the demos do not show."""
    items = np.array(items, int)
    return (
        (items // 20 == session[0] // 20) * np.where(items % 10 == 7, 0.8, 0.1) * 0.9 ** np.arange(len(items))
    )


def value(policy, top):
    asked = [session[:3] for session in sessions(200, seed=9)]
    lists = np.reshape(policy.recommend(asked, top)["action"].to_pylist(), (-1, top))
    return np.mean([click_rates(session, items) for session, items in zip(asked, lists, strict=True)])


def serve(policy_file, journal, visits, top, seed):
    rng = np.random.default_rng(seed)
    asked = sessions(visits, seed)
    contexts = [{"item": session[2], "history": session[:2], "exclude": [session[3]]} for session in asked]
    with TestClient(create_app(DecisionService.of_policy(policy_file, journal, 0.1, seed), None)) as client:
        replies = client.post("/decide", json={"contexts": contexts, "top": top}).json()["decisions"]
        clicks = []
        for session, reply in zip(asked, replies, strict=True):
            assert not set(map(int, reply["actions"])) & set(session[:4])
            positions = np.flatnonzero(rng.random(top) < click_rates(session, reply["actions"])) + 1
            clicks += [
                {"id": reply["id"], "position": position, "reward": 1} for position in positions.tolist()
            ]
        assert client.post("/reward", json=clicks).is_success


def read(folder):
    return op.read_log(folder / "lists.journal", default_reward=0, window=0)


@pytest.mark.slow
def test_served_lists_teach_a_better_policy(tmp_path):
    top = 10
    demos = sessions(800, seed=0)
    first = op.learn(demos=demos, l2=1e-3, memory=3, threads=1).policy
    first.save(tmp_path / "v1.policy")
    serve(tmp_path / "v1.policy", tmp_path / "lists.journal", 900, top, seed=1)

    result = op.learn(read(tmp_path), demos=demos, threads=1)
    assert result.method == "nce-reward"
    assert value(result.policy, top) > 1.2 * value(first, top)
    assert result.evaluation.decision != "do-not-ship"
    assert "exclude" not in result.policy._saved.policy.schema.features

    result.policy.save(tmp_path / "v2.policy")
    serve(tmp_path / "v2.policy", tmp_path / "lists.journal", 300, top, seed=2)
    again = op.learn(read(tmp_path), demos=demos, warm_start=tmp_path / "v2.policy", threads=1)
    assert again.rows.train + again.rows.validation + again.rows.test < 700 * top
    assert value(again.policy, top) > 0.95 * value(result.policy, top)
