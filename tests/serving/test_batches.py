"""Lists of contexts and of rewards, and the plain path that most requests take."""

from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from fastapi.testclient import TestClient
from worlds import learned, shop_contexts

import offpolicy as op
from offpolicy.serving.app import create_app
from offpolicy.serving.service import DecisionService

CONTEXT = {"x": 1.0, "y": -0.5, "city": "Oslo"}


@contextmanager
def serving(folder, kind="linear", explore=0.2, **options):
    learned(kind)[0].policy.save(folder / "a.policy")
    service = DecisionService.of_policy(folder / "a.policy", folder / "a.journal", explore, 0, **options)
    with TestClient(create_app(service, None)) as client:
        yield service, client


def test_a_batch_is_answered_in_order_and_can_be_retried(tmp_path):
    contexts = [CONTEXT | {"eligible": "c"}, CONTEXT, CONTEXT | {"eligible": ["d"]}]
    body = {"contexts": contexts, "eligible": ["NA"], "ids": ["u", "v", 3]}
    with serving(tmp_path) as (_, client):
        reply = client.post("/decide", json=body).json()
        assert [(one["id"], one["action"]) for one in reply["decisions"]] == [
            ("u", "c"),
            ("v", "NA"),
            ("3", "d"),
        ]
        assert client.post("/decide", json=body).json() == reply
        assert client.post("/decide", json={"contexts": []}).json() == {"decisions": []}
        rewards = [{"id": "u", "reward": 1}, {"id": 3, "reward": 2, "add": True, "event": "e"}]
        assert [client.post("/reward", json=sent).status_code for sent in (rewards, rewards, [])] == [204] * 3
        metrics = client.get("/metrics").text
        assert "offpolicy_rewards_total 2.0" in metrics
    found = op.check(op.read_log(tmp_path / "a.journal", default_reward=0))
    assert (found.rows, found.logged_value) == (3, 1)


@pytest.mark.parametrize(
    ("route", "body", "status", "field"),
    [
        ("/decide", {"contexts": [CONTEXT, {"x": 1, "y": 1}]}, 422, "contexts.1.city"),
        ("/decide", {"contexts": [CONTEXT] * 5 + [CONTEXT | {"x": "tall"}, CONTEXT]}, 422, "contexts.5.x"),
        ("/decide", {"contexts": [CONTEXT] * 2, "ids": ["new", "new"]}, 409, "contexts.1.id"),
        ("/decide", {"contexts": [CONTEXT, CONTEXT | {"x": 2}], "ids": ["new", "old"]}, 409, "contexts.1.id"),
        ("/decide", {"contexts": [CONTEXT], "ids": []}, 422, "ids"),
        ("/decide", {"contexts": [CONTEXT], "context": CONTEXT}, 422, "contexts"),
        ("/reward", [{"id": "old", "reward": 1}, {"id": "unknown", "reward": 1}], 404, "1.id"),
        ("/reward", [{"id": "old", "reward": 1}, {"id": "old", "reward": 2}], 409, "1.reward"),
        ("/reward", [{"id": "old", "reward": 1}, {"id": "old"}], 422, "1.reward"),
    ],
)
def test_a_bad_member_is_named_and_nothing_is_recorded(route, body, status, field, tmp_path):
    with serving(tmp_path) as (_, client):
        client.post("/decide", json={"context": CONTEXT, "id": "old"})
        reply = client.post(route, json=body)
        assert (reply.status_code, reply.json()["field"]) == (status, field)
    found = op.check(op.read_log(tmp_path / "a.journal", default_reward=0))
    assert (found.rows, found.logged_value) == (1, 0)


@pytest.mark.parametrize("kind", ["linear", "trees", "priced"])
def test_plain_requests_get_what_a_table_of_them_gets(kind, tmp_path):
    rng = np.random.default_rng(0)
    contexts = shop_contexts(80).dropna().to_dict("records")
    contexts[0]["x"], contexts[1]["y"] = None, 1e9
    for context in contexts[::2]:
        context["eligible"] = rng.choice(learned(kind)[0].policy.actions, 2, replace=False).tolist()
    with serving(tmp_path, kind) as (service, client):
        decider = service.decider
        requests = [decider.check(context) for context in contexts]
        assert decider._decide_plainly(requests, rng.random(len(requests)))
        replies = client.post("/decide", json={"contexts": contexts}).json()["decisions"]
    actions = decider.policy.space.parse(pa.array([one["action"] for one in replies]))
    expected = decider.policy.probability(
        decider.checker.contexts(requests, np.zeros(len(requests))), actions, 0.2
    )
    assert [one["propensity"] for one in replies] == pytest.approx(expected, rel=1e-6)


def test_a_policys_journal_can_keep_a_window(tmp_path):
    with serving(tmp_path, window=3600) as (_, client):
        client.post("/decide", json={"contexts": [CONTEXT] * 60})
        assert client.get("/status").status_code == client.get("/").status_code == 404
    judged = op.evaluate(tmp_path / "a.journal", "uniform")
    assert judged.decision == "keep-testing" and "late-rewards" in {
        warning.code for warning in judged.warnings
    }


@pytest.mark.slow
def test_many_versions_are_merged_and_each_is_run_on_its_own_rows(tmp_path):
    contexts = shop_contexts(40).dropna().to_dict("records")[:20]
    expected = []
    for number in range(36):
        kind = ("linear", "rules")[number % 2]  # the first records what is wanted, and the second is run
        (tmp_path / "a.policy").unlink(missing_ok=True)
        with serving(tmp_path, kind, 0.1 + number / 100) as (_, client):
            replies = client.post("/decide", json={"contexts": contexts}).json()["decisions"]
        expected += learned(kind)[0].policy.probability(contexts, [one["action"] for one in replies]).tolist()
    log = op.read_log(tmp_path / "a.journal", default_reward=0)
    loggers = op.check(log).loggers
    assert len(loggers) == 24 and {"a to a-2", "a-29", "a-36"} <= set(loggers)
    source = log._sources[0]
    for _ in range(2):
        (batch,) = source.batches([source.unexplored, "decision_version"])
        assert batch.columns[source.unexplored].to_pylist() == pytest.approx(expected)
    assert (
        len(batch.columns["decision_version"].unique()) == 36
        and "decision_version" not in op.check(log).features
    )


@pytest.mark.parametrize("kind", ["linear", "rules", "embedding", "slates"])
def test_excluded_actions_are_never_chosen_and_stay_in_the_log(kind, tmp_path):
    result, contexts = learned(kind)
    context = contexts.dropna().to_dict("records")[-1]
    *banned, last, other = result.policy.actions
    with serving(tmp_path, kind, 0.5) as (_, client):
        bodies = [
            {"context": context, "exclude": banned},
            {"context": context | {"Exclude": "|".join(banned[1:])}, "exclude": banned[0]},
            {"context": context | {"exclude": []}},
        ]
        replies = [client.post("/decide", json=body).json() for body in bodies]
        batch = {"contexts": [context | {"exclude": banned}] * 30, "exclude": ["never met"]}
        drawn = [*replies[:2], *client.post("/decide", json=batch).json()["decisions"]]
        nothing_left = client.post("/decide", json={"context": context, "exclude": result.policy.actions})
    assert (nothing_left.status_code, nothing_left.json()["field"]) == (422, "exclude")
    left = {one["action"] for one in drawn}
    assert left == {last, other} or (kind == "embedding" and left == {other})  # it keeps to its support
    own = result.policy.probability([context | {"exclude": banned}] * 32, [one["action"] for one in drawn])
    assert [one["propensity"] for one in drawn] == pytest.approx(0.5 * own + 0.5 / len(left), rel=1e-5)
    log = op.read_log(tmp_path / "a.journal", default_reward=0)
    assert op.check(log).roles["exclude"] == "exclude"
    assert next(log._sources[0].cells("exclude"))[0].as_py() == banned


def test_slates_that_follow_an_item_are_journalled_and_replayed(tmp_path):
    result, contexts = learned("embedding")
    requests = contexts.to_dict("records") * 5
    with serving(tmp_path, "embedding", 0.0) as (_, client):
        replies = [client.post("/decide", json={"context": one, "top": 3}).json() for one in requests]
        replies += client.post("/decide", json={"contexts": requests, "top": 3}).json()["decisions"]
    assert all(len(set(one["actions"])) == 3 for one in replies)
    log = op.read_log(tmp_path / "a.journal", default_reward=0)
    assert {"item", "slate", "position"} <= set(op.check(log).roles)
    source = log._sources[0]
    propensities = [propensity for one in replies for propensity in one["propensities"]]
    assert next(source.cells(source.unexplored)).to_pylist() == pytest.approx(propensities, rel=1e-4)
    assert op.evaluate(log, result.policy).rows


@pytest.mark.slow
def test_what_ones_own_model_would_do_among_the_actions_left_is_recorded(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "scoring.py").write_text(
        "import offpolicy as op\nrule = op.as_policy(lambda rows: [[3, 2, 1]] * len(rows), actions='a,b,c')"
    )
    service = DecisionService.of_policy(Path("python:scoring:rule"), tmp_path / "a.journal", 0.6, 0)
    with TestClient(create_app(service, None)) as client:
        body = {"contexts": [{"x": 1, "exclude": "a|z"}, {"x": 1}] * 20}
        actions = [one["action"] for one in client.post("/decide", json=body).json()["decisions"]]
    source = op.read_log(tmp_path / "a.journal", default_reward=0)._sources[0]
    expected = op.as_policy(lambda rows: [[3, 2, 1]] * len(rows), actions="a,b,c").probability(
        body["contexts"], actions
    )
    assert next(source.cells(source.unexplored)).to_pylist() == pytest.approx(expected)
