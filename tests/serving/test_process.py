"""A real server process."""

import socket
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import httpx
import numpy as np
import pytest
from servers import running
from worlds import FIXED, learned

import offpolicy as op


def server(policy, explore=0.1):
    return running(f"{policy} --journal a.journal --explore {explore} --seed 0")


@pytest.mark.parametrize("policy", ["a.policy", "python:mine:policy"])
@pytest.mark.slow
def test_nothing_acknowledged_is_lost_to_a_kill(policy, cli):
    learned("linear")[0].policy.save("a.policy")
    Path("mine.py").write_text(
        "import offpolicy as op\npolicy = op.as_policy(lambda t: t[['x', 'y']], actions='a,b')"
    )
    decided, rewarded = {}, set()

    def load(_):
        with suppress(httpx.TransportError):
            while True:
                reply = client.post("/decide", json={"context": {"x": 0, "y": 0, "city": "Oslo"}}).json()
                decided[reply["id"]] = reply["action"], reply["propensity"]
                client.post("/reward", json={"id": reply["id"], "reward": 1}).raise_for_status()
                added = {"id": reply["id"], "reward": 2, "add": True, "event": "again"}
                client.post("/reward", json=added).raise_for_status()
                rewarded.add(reply["id"])
                if len(rewarded) >= 300:
                    process.kill()

    with server(policy) as (process, client), ThreadPoolExecutor(12) as pool:
        list(pool.map(load, range(12)))
    with server(policy) as (_, client), closing(sqlite3.connect("a.journal")) as journal:
        kept = {
            id: (a, p)
            for id, a, p in journal.execute(
                "SELECT number || '-' || token, action, propensity FROM decisions"
            )
        }
        assert len(rewarded) >= 300 and decided.items() <= kept.items()
        assert {client.post("/reward", json={"id": id, "reward": 0}).status_code for id in rewarded} == {409}
        other = {"reward": 0, "add": True, "event": "again"}
        assert {client.post("/reward", json={"id": id, **other}).status_code for id in rewarded} == {409}


@pytest.mark.slow
def test_three_rounds_raise_the_true_value(cli):
    """Each of 60 segments clicks on one of six actions, and the first policy knows nothing."""
    rng = np.random.default_rng(0)
    segments, wanted = [{"segment": f"s{k}"} for k in range(60)], rng.choice(list("abcdef"), 60)
    start = op.read_log({"action": list("abcdef") * 5, "reward": [0] * 30}, propensity=1 / 6)
    op.learn(start, method="crm", start="zero", test=0, **FIXED).policy.save("v0.policy")
    for number, visits in enumerate([400, 800, 1600]):
        with server(f"v{number}.policy", explore=0.4) as (_, client):
            for k in rng.integers(60, size=visits):
                reply = client.post("/decide", json={"context": segments[k]}).json()
                if reply["action"] == wanted[k]:
                    client.post("/reward", json={"id": reply["id"], "reward": 1}).raise_for_status()
            line = f"learn a.journal --default-reward 0 --test 0.5 --require better -o v{number + 1}.policy"
            assert cli(line, "--json", "--method", "dr").json["evaluation"]["baseline"] == f"v{number}"
    values = [op.load(f"v{number}.policy").probability(segments, wanted).mean() for number in range(4)]
    assert np.diff(values).min() > 0.05 and values[-1] > 0.85


@pytest.mark.slow
def test_relearning_the_served_policy_does_not_pass(cli):
    """With this much exploration no propensity is above one half, so only the journal shows the favourite."""
    rng = np.random.default_rng(0)
    first = op.read_log({"action": list("abc") * 20, "reward": [1, 0, 0] * 20}, propensity=1 / 3)
    op.learn(first, test=0).policy.save("v1.policy")
    with server("v1.policy", explore=0.9) as (_, client):
        for _ in range(600):
            reply = client.post("/decide", json={"context": {}}).json()
            if rng.random() < (0.8 if reply["action"] == "a" else 0.1):
                client.post("/reward", json={"id": reply["id"], "reward": 1})
    ran = cli("learn a.journal --default-reward 0 --test 0.5 --require better -o v2.policy")
    assert ran.status == 1 and "Do not ship: the new policy is just v1 without its exploration" in ran.out


def test_another_address_needs_a_token(cli, monkeypatch):
    monkeypatch.delenv("OFFPOLICY_TOKEN", raising=False)
    ran = cli("serve a.policy --journal a.journal --host 0.0.0.0")
    assert ran.status == 2 and "OFFPOLICY_TOKEN" in ran.err


def test_without_the_extra_it_says_what_to_install(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "fastapi", None)
    ran = cli("serve a.policy --journal a.journal")
    assert ran.status == 2 and ".[serve]" in ran.err


@pytest.mark.slow
def test_a_half_sent_request_does_not_block_shutdown(cli):
    learned("linear")[0].policy.save("a.policy")
    with server("a.policy") as (process, client):
        head = b"POST /decide HTTP/1.1\r\nHost: a\r\nContent-Type: application/json\r\nContent-Length: 99"
        with socket.create_connection((client.base_url.host, client.base_url.port)) as half:
            half.sendall(head + b"\r\n\r\n{")
            assert client.get("/health").status_code == 200
            process.terminate()
            assert "Traceback" not in process.communicate(timeout=25)[1]


@pytest.mark.slow
def test_with_no_token_only_this_machines_names_are_answered(cli):
    learned("linear")[0].policy.save("a.policy")
    with server("a.policy") as (_, client):
        hosts = ["localhost:80", "127.0.0.1", "other.example", "localhost.other.example"]
        statuses = [client.get("/metrics", headers={"Host": host}).status_code for host in hosts]
    assert statuses == [200, 200, 400, 400]
