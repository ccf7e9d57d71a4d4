import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pytest
from fastapi.testclient import TestClient
from servers import answers
from worlds import FIXED, KINDS, codes, learned, shop_contexts

import offpolicy as op
from offpolicy.online import store
from offpolicy.serving.app import create_app
from offpolicy.serving.bodies import Decide
from offpolicy.serving.service import DecisionService

CONTEXT = {"x": 1.0, "y": -0.5, "city": "Oslo"}


@contextmanager
def serving(folder, kind="linear", explore=0.2, token=None):
    learned(kind)[0].policy.save(folder / "new.policy")
    with TestClient(
        create_app(DecisionService.of_policy(folder / "new.policy", folder / "a.journal", explore, 0), token)
    ) as client:
        yield client


def decide(client, context=CONTEXT, **more):
    reply = client.post("/decide", json={"context": context, **more})
    assert reply.status_code == 200, reply.text
    return reply.json()


def records(contexts):
    return contexts.astype(object).where(contexts.notna(), None).to_dict("records")


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "priced"])
def test_the_propensity_is_the_mixtures(kind, tmp_path):
    result, contexts = learned(kind)
    with serving(tmp_path, kind) as client:
        replies = [decide(client, context) for context in records(contexts)]
    choices = {"slates": 4, "amounts": 40}.get(kind)  # the items, and the width of the range
    if choices is None:
        choices = result.policy.top(contexts, 1000).to_pandas().groupby("row").size().to_numpy()
    own = result.policy.probability(contexts, [reply["action"] for reply in replies])
    assert [reply["propensity"] for reply in replies] == pytest.approx(0.8 * own + 0.2 / choices, rel=1e-5)
    rows = len(contexts) * (2 if kind == "slates" else 1)
    assert op.check(op.read_log(tmp_path / "a.journal", default_reward=0)).rows == rows


def test_exploration_keeps_to_the_eligible_actions(tmp_path):
    with serving(tmp_path, explore=1) as client:
        replies = [decide(client, eligible=["007", "brand new", "007"]) for _ in range(30)]
    assert {(reply["action"], reply["propensity"]) for reply in replies} == {("007", 0.5), ("brand new", 0.5)}


def test_rewards(tmp_path):
    with serving(tmp_path) as client:
        first, _ = decide(client)["id"], decide(client)
        sent = [
            (first, 1),
            (first, 1.0),
            (first, 0),
            ("9-abc", 1),
            (first + "0", 1),
            ("é", 1),
            (first, "many"),
        ]
        statuses = [client.post("/reward", json={"id": id, "reward": r}).status_code for id, r in sent]
        assert statuses == [204, 204, 409, 404, 404, 404, 422]
        metrics = client.get("/metrics").text
        assert "offpolicy_decisions_total 2.0" in metrics and "offpolicy_rewards_total 1.0" in metrics
        assert 'offpolicy_latency_seconds_count{route="decide"} 2.0' in metrics
        assert client.get("/docs").status_code == 200 and "eligible" in client.get("/openapi.json").text

        log = op.read_log(tmp_path / "a.journal")
        assert (op.check(log).rows, op.check(log).skipped) == (1, 1)
        with pytest.raises(op.InputError, match="default_reward=0"):
            op.evaluate(log, "uniform")
        filled = op.read_log(tmp_path / "a.journal", default_reward=0)
        decide(client)
        assert op.evaluate(filled, "uniform").logged_value == 0.5


def test_check_takes_a_journal_with_no_reward_yet(tmp_path, cli):
    with serving(tmp_path) as client:
        assert "no decisions yet" in cli("check a.journal").err
        decide(client)
        assert cli("check a.journal --json").json["skipped"] == 1


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ("{", "body"),
        ("[]", "body"),
        ("{}", "context"),
        ('{"context": {"x": 1, "y": 2}}', "context.city"),
        ('{"context": {"x": "tall", "y": 2, "city": null}}', "context.x"),
        ('{"context": {"x": NaN}}', "context.x"),
        ('{"context": {"other": 1e999}}', "context.other"),
        ('{"context": {"city": ["a"]}}', "context.city"),
        ('{"context": {"Reward": 1}}', "context.Reward"),
        ('{"context": {"x": 1, "y": 2, "city": null}, "eligible": []}', "eligible"),
        ('{"context": {"x": 1, "y": 2, "city": null}, "eligible": [null]}', "eligible"),
        ('{"context": {}, "elligible": ["a"]}', "elligible"),
        ('{"context": {"city": "\\ud800"}}', "body"),
        ('{"context":' + "[" * 5000, "body"),
        (" " * (2**20 + 1), "body"),
    ],
    ids=lambda text: text[:40],
)
def test_a_bad_request_names_its_field(body, field, tmp_path):
    with serving(tmp_path) as client:
        reply = client.post("/decide", content=body, headers={"content-type": "application/json"})
        assert (reply.status_code, reply.json()["field"]) == (413 if len(body) > 2**20 else 422, field)
        assert decide(client)["id"].startswith("1-")


def test_other_keys_become_features_of_the_next_log(tmp_path):
    with serving(tmp_path) as client:
        decide(client, {"X": 1, "y": "2", "city": 7, "user": {"age": 30, "new": True}, "tags": ["a", "b"]})
        decide(client, CONTEXT | {"tags": []})
    found = op.check(op.read_log(tmp_path / "a.journal", default_reward=0)).features
    assert found == {
        "x": "number",
        "y": "number",
        "city": "category",
        "user.age": "number",
        "user.new": "number",
        "tags": "sparse",
    }


def test_a_locked_journal_gives_503(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "LOCK_TIMEOUT", 0.05)
    with serving(tmp_path) as client, closing(sqlite3.connect(tmp_path / "a.journal")) as other:
        other.execute("BEGIN IMMEDIATE")
        assert client.post("/decide", json={"context": CONTEXT}).status_code == 503
        assert client.get("/health").status_code == 503
        other.rollback()
        assert client.get("/health").json()["status"] == "ok"
        assert decide(client)["id"].startswith("1-")


def test_a_full_journal_gives_503(tmp_path):
    learned("linear")[0].policy.save(tmp_path / "new.policy")
    service = DecisionService.of_policy(tmp_path / "new.policy", tmp_path / "a.journal", 0.1, 0)
    service.store.connection.execute("PRAGMA max_page_count = 1")
    with TestClient(create_app(service, None)) as client:
        statuses = [client.post("/decide", json={"context": CONTEXT}).status_code for _ in range(80)]
        assert client.get("/health").status_code == 503
    assert set(statuses) == {200, 503}
    assert len(op.read_log(tmp_path / "a.journal", default_reward=0)) == statuses.count(200)


def test_the_token(tmp_path):
    with serving(tmp_path, token="secret") as client:
        for header, status in (("", 401), ("Bearer wrong", 401), ("Bearer secret", 200)):
            headers = {"Authorization": header}
            assert client.post("/decide", json={"context": CONTEXT}, headers=headers).status_code == status
            assert client.get("/metrics", headers=headers).status_code == status
        assert client.get("/health").status_code == 200


def test_each_policy_is_a_logger_and_all_can_be_replayed(tmp_path):
    contexts, replies = shop_contexts(90), []
    for (kind, explore), part in zip(
        [("linear", 0.2), ("trees", 0.5), ("linear", 0.2)], np.split(np.arange(90), 3), strict=True
    ):
        with serving(tmp_path, kind, explore) as client:
            replies += [decide(client, context) for context in records(contexts.iloc[part])]
    assert [reply["logger"] for reply in replies[::30]] == ["new", "new-2", "new"]
    data, taken = (
        op.read_log(tmp_path / "a.journal", default_reward=0)._data,
        [reply["action"] for reply in replies],
    )
    linear, trees = (learned(kind)[0].policy.probability(contexts, taken) for kind in ("linear", "trees"))
    expected = 2 / 3 * (0.8 * linear + 0.05) + 1 / 3 * (0.5 * trees + 0.125)
    assert data.sample(90, data.everything, 0).mixture == pytest.approx(expected)


def test_another_file_is_not_taken_for_a_journal(tmp_path):
    with closing(sqlite3.connect(tmp_path / "a.journal")) as other:
        other.execute("CREATE TABLE mine (x)")
    before = (tmp_path / "a.journal").read_bytes()
    with pytest.raises(op.InputError, match="not an offpolicy journal"), serving(tmp_path):
        pass
    assert (tmp_path / "a.journal").read_bytes() == before


def test_a_bad_cell_fails_only_its_own_request_in_a_batch(tmp_path):
    learned("linear")[0].policy.save(tmp_path / "new.policy")
    service = DecisionService.of_policy(tmp_path / "new.policy", tmp_path / "a.journal", 0.0, 0)
    cells = [1, "1.0", "tall", True, " 1 "]
    replies = answers(service, [Decide(context=CONTEXT | {"x": x}) for x in cells])
    assert replies.pop(2).field == "context.x" and service.store.last_decision() == 4
    asked = learned("linear")[0].policy.probability([CONTEXT] * 4, [one["action"] for one in replies])
    assert [one["propensity"] for one in replies] == pytest.approx(asked)
    service.close()


def test_whatever_is_accepted_stays_readable(tmp_path):
    odd = ["inf", "1e999", [1, "a"], 10**25, "01/02/2024", "13/13/2024", "$5", {"a": [None]}, {}, True, "\0"]
    with serving(tmp_path) as client:
        for call in range(3):
            decide(client, CONTEXT | {f"k{call}_{k}": k for k in range(7000)})
        for value in odd:
            decide(client, CONTEXT | {"odd": value, "huge": "1e999"})
        assert client.post("/decide", json={"context": CONTEXT | {"\0position": 1}}).status_code == 422
    found = op.check(op.read_log(tmp_path / "a.journal", default_reward=0))
    assert found.rows == 14 and {"x", "odd", "huge"} <= set(found.features) and len(found.features) < 10
    assert "rare-keys" in codes(found)


def test_a_journal_in_a_read_only_folder(tmp_path, monkeypatch):
    with serving(tmp_path) as client:
        decide(client)
    before = set(tmp_path.iterdir())
    monkeypatch.setattr("os.access", lambda *_: False)
    assert len(op.read_log(tmp_path / "a.journal", default_reward=0)) == 1
    assert set(tmp_path.iterdir()) == before


def test_dates_and_per_action_values_are_served_and_replayed(tmp_path):
    rng, at = np.random.default_rng(0), np.arange(600)
    score, action = rng.random((600, 2)), rng.integers(2, size=600)
    table = {
        "score_a": score[:, 0],
        "score_b": score[:, 1],
        "at": 1.7e9 + at,
        "joined_at": 1.7e9 - 1e7 * rng.random(600),
    }
    table |= {"action": np.take(["a", "b"], action), "reward": score[at, action]}
    log = op.read_log(table, propensity=0.5, per_action="score", time="at")
    op.learn(log, method="dr", test=0, **FIXED).policy.save(tmp_path / "new.policy")
    forms = [
        ({"score_a": 0, "Score_b": 1}, {}),
        ({"score": {"a": 0, "b": 1}}, {}),
        ({"score": [1, 0]}, {"eligible": ["b", "a"]}),
    ]
    for explore in (0, 0.01):
        service = DecisionService.of_policy(tmp_path / "new.policy", tmp_path / "a.journal", explore, 0)
        with TestClient(create_app(service, None)) as client:
            for when in ({}, {"at": "2023-11-20"}):
                replies = [
                    decide(client, {"joined_at": "2023-11-01"} | when | own, **more) for own, more in forms
                ]
            assert [reply["action"] for reply in replies] == ["b"] * 3
    journal = op.read_log(tmp_path / "a.journal", default_reward=0, per_action="score", time="decision_time")
    assert op.evaluate(journal, tmp_path / "new.policy").rows == 12


def test_own_ids_and_rewards_that_add_up(tmp_path):
    with serving(tmp_path, explore=1) as client:
        first = decide(client, id="order 7")
        assert first["id"] == "order 7" and all(decide(client, id="order 7") == first for _ in range(9))
        decide(client, id=8), decide(client, id="silent")
        sent = [
            ({"id": "order 7", "reward": 30, "add": True, "event": "a"}, 204),
            ({"id": "order 7", "reward": 30, "add": True, "event": "a"}, 204),
            ({"id": "order 7", "reward": 31, "add": True, "event": "a"}, 409),
            ({"id": "order 7", "reward": -10, "add": True, "event": "refund"}, 204),
            ({"id": "order 7", "reward": 1}, 204),
            ({"id": 8, "reward": 5, "add": True, "event": "a"}, 204),
            ({"id": "8", "reward": 5, "add": True}, 422),
            ({"id": "8", "reward": 5, "event": "b"}, 422),
        ]
        assert [client.post("/reward", json=body).status_code for body, _ in sent] == [
            status for _, status in sent
        ]
    with serving(tmp_path, "trees") as client:
        assert decide(client, id="order 7") == first
    found = op.check(op.read_log(tmp_path / "a.journal"))
    assert (found.rows, found.skipped, found.logged_value) == (2, 1, 13)


@pytest.mark.slow
def test_a_model_of_ones_own(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "served_rule.py").write_text(
        "import offpolicy as op\n"
        "rule = op.as_policy(lambda rows: (rows.x > 0).map({True: 'c', False: 'd'}), actions='c,d')\n"
    )
    service = DecisionService.of_policy(Path("python:served_rule:rule"), tmp_path / "a.journal", 0.2, 0)
    bodies = [{"x": 1}, {"x": -1.5, "more": "a"}, {"y": 1}, {"x": "text"}, {"x": 2}, {"x": 2}]
    requests = [(Decide(context=one, id="same" if k > 3 else None)) for k, one in enumerate(bodies)]
    replies = answers(service, requests)
    assert [getattr(one, "status", 200) for one in replies] == [200, 200, 500, 500, 200, 200] and replies[
        4
    ] == replies[5]
    assert "python:served_rule:rule raised AttributeError" in str(replies[2])
    with TestClient(create_app(service, None)) as client:
        for k in range(400):
            reply = decide(client, {"x": k - 199.5})
            client.post("/reward", json={"id": reply["id"], "reward": (reply["action"] == "c") == (k >= 200)})
    found = op.evaluate(
        op.read_log(tmp_path / "a.journal", default_reward=0, features="x"), "python:served_rule:rule"
    )
    assert (found.verdict, found.decision) == (
        "inconclusive",
        "do-not-ship",
    ) and "without its exploration" in repr(found)
