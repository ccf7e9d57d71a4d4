"""A real server that learns as it serves: under load, under SIGKILL, and in a browser."""

import os
import shutil
import signal
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import count

import httpx
import numpy as np
import psutil
import pytest
from playwright.sync_api import expect, sync_playwright
from servers import running

import offpolicy as op

LOOP = "uniform --journal a.journal --learn-every 0.01s --window 0.3s --actions a,b,c --risk 0.3"
"""A server that is hardly ever between updates."""
SCRIPT = "<script>document.title='run'</script>"


class Shop:
    """Visitors who click on `a` if x > 0, and otherwise on `b`. It remembers what was acknowledged."""

    def __init__(self):
        self.decided, self.rewarded, self.numbers = {}, set(), count()

    def visit(self, client):
        number = next(self.numbers)
        contexts = [{"x": x} for x in np.random.default_rng(number).normal(size=1 + 9 * (number % 2))]
        reply = client.post("/decide", json={"contexts": contexts}).raise_for_status()
        clicks = []
        for context, one in zip(contexts, reply.json()["decisions"], strict=True):
            self.decided[one["id"]] = one["action"], one["propensity"], one["logger"]
            clicks += [one["id"]] * (one["action"] == "ab"[int(context["x"] <= 0)])
        client.post("/reward", json=[{"id": id, "reward": 1} for id in clicks]).raise_for_status()
        self.rewarded.update(clicks)

    def visit_until_it_dies(self, client):
        with suppress(httpx.TransportError):
            while True:
                self.visit(client)

    def versions(self):
        return {logger for _, _, logger in list(self.decided.values())}


def wait_for(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def is_being_written_by_an_update(server):
    """Freeze the server, and say whether another process holds the journal's lock. If not, thaw it."""
    server.suspend()
    with closing(sqlite3.connect("a.journal", timeout=0)) as journal:
        try:
            journal.execute("BEGIN IMMEDIATE")
            journal.rollback()  # so the server was not frozen with the lock
            for _ in range(2000):
                journal.execute("BEGIN IMMEDIATE")
                journal.rollback()
                time.sleep(0)
        except sqlite3.OperationalError:
            return True
    server.resume()
    return False


@pytest.mark.slow
def test_nothing_acknowledged_is_lost_to_kills_during_updates_and_swaps(cli):
    shop = Shop()
    for moment in ("at a swap", "in a transaction", "at any moment", "the server alone"):
        with running(LOOP) as (process, client), ThreadPoolExecutor(6) as pool:
            known = len(shop.versions())
            visitors = [pool.submit(shop.visit_until_it_dies, client) for _ in range(6)]
            try:
                wait_for(lambda known=known: len(shop.versions()) >= known + 3)
                server = psutil.Process(process.pid)
                (updater,) = server.children()
                if moment == "in a transaction":
                    wait_for(lambda server=server: is_being_written_by_an_update(server))
                if moment == "at any moment":
                    time.sleep(0.137)
                if moment != "the server alone":
                    updater.kill()
            finally:
                process.kill()
            for visitor in visitors:
                visitor.result()  # no request failed while the server lived
        with suppress(psutil.NoSuchProcess):
            wait_for(lambda updater=updater: updater.status() == psutil.STATUS_ZOMBIE)

    with closing(sqlite3.connect("a.journal")) as journal:
        assert journal.execute("PRAGMA integrity_check").fetchone() == ("ok",)
        id_sql = "d.number || '-' || token"
        query = (
            f"SELECT {id_sql}, action, propensity, name FROM decisions d JOIN loggers l ON l.number = logger"
        )
        kept = {id: tuple(rest) for id, *rest in journal.execute(query)}
        query = (
            f"SELECT {id_sql}, r.time <= d.time + 0.3 FROM decisions d JOIN rewards r ON decision = d.number"
        )
        in_time = dict(journal.execute(query))
    assert shop.decided.items() <= kept.items() and shop.rewarded <= in_time.keys()
    with op.Loop("a.journal") as loop:  # each decision has been settled once, and what was learned is there
        loop.update(time=time.time() + 1)
        status = loop.status()
        assert status.decisions == status.settled == len(kept) == op.check("a.journal").rows
        assert status.mean_reward == pytest.approx(sum(in_time.values()) / len(kept))
        assert status.fault is None and status.lift > 0


@pytest.mark.slow
def test_a_killed_update_is_reported_and_made_again_while_requests_go_on(cli):
    shop = Shop()

    def visit_until(condition):
        wait_for(lambda: shop.visit(client) or condition())

    with running(LOOP) as (process, client):
        visit_until(lambda: len(shop.versions()) > 2)
        psutil.Process(process.pid).children()[0].kill()
        visit_until(lambda: client.get("/status").json()["fault"])
        assert "offpolicy_loop_failing 1.0" in client.get("/metrics").text
        known = len(shop.versions())
        visit_until(lambda: len(shop.versions()) > known + 1 and not client.get("/status").json()["fault"])
        (updater,) = psutil.Process(process.pid).children()
        process.send_signal(signal.SIGTERM)
        said = process.communicate(timeout=30)[1]
    assert "last good version" in said and "work again" in said and "Traceback" not in said
    assert not updater.is_running()


@pytest.fixture(scope="module")
def lived_in(tmp_path_factory):
    """A journal of a loop that has beaten its baseline, with names that must stay text."""
    path, rng = tmp_path_factory.mktemp("loop") / "a.journal", np.random.default_rng(0)
    with op.Loop(path, ["old", SCRIPT, "long" * 30], "always:old", "1h", seed=0) as loop:
        for day in range(9):
            chosen = loop.sample({"x": rng.normal(size=800)}, time=1.7e9 + 86_400 * day).to_pandas()
            clicks = rng.random(800) < np.where(chosen.action == SCRIPT, 0.5, 0.2)
            loop.reward(chosen.id[clicks], 1, time=1.7e9 + 86_400 * day)
            loop.update(time=1.7e9 + 86_400 * day + 3600)
        loop.update()
    return path


@pytest.mark.slow
def test_status_metrics_and_pins_agree_and_need_the_token(lived_in, cli):
    shutil.copy(lived_in, "a.journal")
    with running("--journal a.journal --learn-every 1d", env=os.environ | {"OFFPOLICY_TOKEN": "secret"}) as (
        _,
        client,
    ):
        for route in ("/", "/status", "/metrics"):
            assert client.get(route).status_code == client.get(route, auth=("", "wrong")).status_code == 401
        assert client.post("/pin", json={"version": "baseline"}).status_code == 401
        client.headers["Authorization"] = "Bearer secret"
        status = client.get("/status").json()
        with op.Loop("a.journal") as loop:
            assert status == loop.status().to_dict()
        metrics = dict(line.rsplit(" ", 1) for line in client.get("/metrics").text.splitlines())
        assert float(metrics["offpolicy_loop_lift_low"]) == status["lift_interval"][0] > 0
        assert (
            float(metrics['offpolicy_loop_action_share{action="old"}']) == status["actions"]["old"]["share"]
        )

        assert client.post("/pin", json={"version": "v99"}).json()["field"] == "version"
        assert client.post("/pin", json={"version": "baseline"}).json()["share"] == 0
        decided = client.post("/decide", json={"contexts": [{"x": 0}] * 50}).json()["decisions"]
        assert {(one["action"], one["propensity"], one["logger"]) for one in decided} == {
            ("old", 1, "baseline")
        }
        for _ in range(2):
            assert client.get("/status").json()["versions"]["baseline"]["decisions"] == 50
        assert client.post("/decide", json={"context": {}, "top": 2}).json()["field"] == "top"


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_the_page_in_a_browser(lived_in, cli):
    shutil.copy(lived_in, "a.journal")
    server = running("--journal a.journal --learn-every 1d", env=os.environ | {"OFFPOLICY_TOKEN": "secret"})
    with server as (_, client), sync_playwright() as playwright:
        client.headers["Authorization"] = "Bearer secret"
        client.post("/decide", json={"contexts": [{"x": 0}] * 7})
        lift = client.get("/status").json()["lift"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for width, scheme in ((360, "dark"), (1100, "light")):
            page = browser.new_page(
                viewport={"width": width, "height": 700},
                color_scheme=scheme,
                http_credentials={"username": "anyone", "password": "secret"},
            )
            urls, errors = [], []
            page.on("request", lambda request, urls=urls: urls.append(request.url))
            page.on("console", lambda message, errors=errors: errors.append(message.text))
            page.goto(str(client.base_url))
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            assert page.inner_text("h1") == "Ahead of the baseline" and f"{lift:+#.3g}" in page.inner_text(
                "#lift"
            )
            assert page.inner_text("#awaited") == "7" and page.locator("#pin").bounding_box()["y"] < 650
            assert SCRIPT in page.inner_text("#actions") and page.title() != "run"
            charts = page.locator("figure svg").all()
            assert len(charts) == 5 and all(chart.bounding_box()["width"] > 240 for chart in charts)
            assert all(chart.locator("path").first.bounding_box()["width"] > 200 for chart in charts)

            page.select_option("#version", "v3")
            page.click("#pin")
            expect(page.locator("#traffic")).to_contain_text("v3, which is pinned")
            assert client.get("/health").json()["logger"] == "v3"
            page.click("#unpin")
            expect(page.locator("#unpin")).to_have_count(0)
            assert client.get("/status").json()["pinned"] is None
            assert all(url.startswith(str(client.base_url)) for url in urls) and not errors


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("", "Name the POLICY"),
        ("a.policy --risk 0.1", "--risk is for a loop"),
        ("--learn-every 1h --explore 0.1", "Leave out --explore"),
        ("--learn-every often", '--learn-every: "often"'),
        ("missing.policy --learn-every 1h", "does not exist"),
    ],
)
def test_options_that_do_not_go_together(options, words, cli):
    ran = cli(f"serve {options} --journal a.journal --port 0")
    assert ran.status == 2 and words in ran.err and not os.path.exists("a.journal")


@pytest.mark.slow
def test_two_servers_share_a_journal(cli):
    shop = Shop()
    with running(LOOP) as (_, first), running(LOOP) as (_, second):
        wait_for(lambda: shop.visit(first) or shop.visit(second) or len(shop.versions()) > 8)
        first.post("/pin", json={"version": "v2"}).raise_for_status()
        assert second.post("/decide", json={"context": {"x": 0}}).json()["logger"] == "v2"
        wait_for(lambda: not second.get("/status").json()["awaited"])
        status = first.get("/status").json()
    assert status["settled"] == len(shop.decided) + 1 and status["fault"] is None
    assert status["mean_reward"] == pytest.approx(op.check("a.journal").logged_value)
