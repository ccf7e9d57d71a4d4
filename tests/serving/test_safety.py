"""The server keeps its journal readable and private, and answers only what it should."""

import json
import os
import stat
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from fastapi.testclient import TestClient
from hypothesis import given, settings
from hypothesis import strategies as st
from servers import answers
from worlds import ROOT, codes, learned, shop

import offpolicy as op
from offpolicy.online.requests import RefusedError
from offpolicy.serving.app import create_app
from offpolicy.serving.bodies import Decide
from offpolicy.serving.service import DecisionService

CONTEXT = {"x": 1.0, "y": -0.5, "city": "Oslo"}
STORED = ROOT / "tests" / "stored" / "v2"
KEYS = ["item", "Item", "group", "history", "weight", "position", "timestamp", "date", "user_id", "loss"]
VALUES = [None, "", "socks", 1, 1e30, True, "6.154", "1e999", "01/02/2024", "a|b", [], [1, "a"], {"b": [1]}]


def service_of(policy, folder, **options):
    policy.save(folder / "a.policy")
    return DecisionService.of_policy(folder / "a.policy", folder / "a.journal", 0.5, 0, **options)


@settings(max_examples=40)
@given(
    st.sampled_from(["rules", "label-sets", "amounts", "reward-embedding", "slates"]),
    st.lists(
        st.dictionaries(st.sampled_from(KEYS), st.sampled_from(VALUES), max_size=3), min_size=1, max_size=6
    ),
    st.booleans(),
)
@pytest.mark.slow
def test_no_key_takes_a_role_that_makes_the_journal_unreadable(name, extras, asks_for_a_slate):
    usual = json.loads((STORED / "policies.json").read_text())[name]["contexts"][0]
    requests = [Decide(context=usual | extra) for extra in extras]
    requests += [Decide(context=usual)] * 5  # so that some label is drawn, in a journal of label sets
    requests.append(Decide(context=usual, top=2 if asks_for_a_slate else None))
    with TemporaryDirectory() as folder:
        service = DecisionService.of_policy(STORED / f"{name}.policy", Path(folder) / "a.journal", 0.5, 0)
        for request in requests:
            with suppress(RefusedError):
                answers(service, [request])
        rows = service.store.last_decision()
        service.close()
        assert not rows or op.check(op.read_log(Path(folder) / "a.journal", default_reward=0)).rows == rows


def test_an_id_is_for_one_request(tmp_path):
    with TestClient(create_app(service_of(learned("linear")[0].policy, tmp_path), None)) as client:
        first = {"id": "order", "context": CONTEXT, "eligible": ["c", "d"]}
        reply = client.post("/decide", json=first).json()
        again = {"context": {"city": "Oslo", "y": -0.5, "x": 1}, "eligible": ["d", "c"]}
        assert client.post("/decide", json=first | again).json() == reply
        for other in ({"eligible": ["NA"]}, {"eligible": None}, {"context": CONTEXT | {"x": 2}}, {"top": 2}):
            assert client.post("/decide", json=first | other).status_code == 409


def test_uncovered_decisions_are_counted(tmp_path):
    table = shop(600).assign(eligible=lambda rows: rows["action"] + "|c")
    with TestClient(
        create_app(service_of(op.learn(op.read_log(table), method="trees").policy, tmp_path), None)
    ) as client:
        for body in ({}, {}, {"eligible": ["c"]}, {"eligible": ["c"], "context": CONTEXT | {"x": 100}}):
            client.post("/decide", json={"context": CONTEXT} | body).raise_for_status()
        metrics = client.get("/metrics").text
    assert 'uncovered_total{reason="no_eligible"} 2.0' in metrics and '"off_scale"} 1.0' in metrics


def test_exploration_within_a_budget_is_replayed(tmp_path):
    for kind in ("linear", "priced"):
        learned(kind)[0].policy.save(tmp_path / f"{kind}.policy")
        service = DecisionService.of_policy(tmp_path / f"{kind}.policy", tmp_path / "a.journal", 1.0, 0)
        replies = answers(service, [(Decide(context=CONTEXT)) for _ in range(1000)])
        service.close()
    assert np.mean([reply["action"] == "c" for reply in replies]) == pytest.approx(0.1, abs=0.03)
    log = op.read_log(tmp_path / "a.journal", default_reward=0)
    replayed = next(log._sources[0].batches(["propensity_priced"])).columns["propensity_priced"][1000:]
    assert replayed.to_pylist() == pytest.approx([reply["propensity"] for reply in replies])
    assert "wrong-propensities" not in codes(op.check(log))


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX modes")
@pytest.mark.parametrize(("before", "after"), [(None, 0o600), (0o644, 0o600), (0o640, 0o640)])
def test_other_accounts_cannot_read_the_journal(before, after, tmp_path):
    if before:
        service_of(learned("linear")[0].policy, tmp_path).close()
        (tmp_path / "a.journal").chmod(before)
    service = service_of(learned("linear")[0].policy, tmp_path)
    assert [stat.S_IMODE(path.stat().st_mode) for path in tmp_path.glob("a.journal*")] == [after] * 3
    assert service.store.connection.execute("PRAGMA fullfsync").fetchone() == (1,)
    service.close()


def test_a_full_journal_is_told_once_and_so_is_its_recovery(tmp_path):
    said = []
    service = service_of(learned("linear")[0].policy, tmp_path, say=said.append)
    request = Decide(context=CONTEXT | {"note": "x" * 20_000})
    service.store.connection.execute("PRAGMA max_page_count = 1")
    assert [answers(service, [request])[0].status for _ in range(3)] == [503] * 3
    service.store.connection.execute("PRAGMA max_page_count = 100000")
    assert "action" in answers(service, [request])[0]
    assert len(said) == 2 and "is full" in said[0] and "written again" in said[1]
    service.close()
