# ruff: noqa: F811
from datetime import date
from typing import get_args

import numpy as np
import pytest
from browsing import browser, illegible_labels, opened  # noqa: F401
from worlds import ACTIONS, FIXED, learned, playlists, shop

import offpolicy as op
from offpolicy.evaluation.gate.requirements import SERIOUS_WARNINGS
from offpolicy.learning.registry import FEATURE_LEARNERS, ITEM_METHODS
from offpolicy.learning.request import RECOMMENDER_METHOD
from offpolicy.options.judging import EstimatorName
from offpolicy.reporting import glossary, headline, next_step
from offpolicy.reporting.wording import labels

SCRIPT, DOLLARS = "<script>x=1</script>", r"$5 \off$ 東京"
ODD = {"v0": SCRIPT, "v1": DOLLARS, "c": "<img src=x>", "d": "$_{$"}


@pytest.mark.parametrize("width", [360, 1000])
@pytest.mark.slow
def test_the_first_screen_has_the_verdict_and_text_stays_text(width, browser, tmp_path):
    result = op.learn(op.read_log(shop().replace(ODD)), method="dr", seed=7, **FIXED)
    page = opened(browser, result, tmp_path / "a.html", width)
    assert page.inner_text(".verdict").startswith("Ship: reward rises from 5")
    assert f'against the version "{SCRIPT}"' in page.inner_text("header")
    assert " ".join(repr(result).split()).startswith(page.inner_text(".verdict"))
    plot = page.locator("header svg")
    assert plot.bounding_box()["y"] + plot.bounding_box()["height"] < 700
    assert {f'"{SCRIPT}"', f"{result.evaluation.value:.1%}"} <= set(plot.locator("text").all_text_contents())
    assert DOLLARS in page.locator("main svg text").all_text_contents()
    assert page.locator("script, img").count() == 0 and "Seed\n7" in page.inner_text("footer")
    assert page.pdf().startswith(b"%PDF")


@pytest.mark.slow
def test_embeddings_get_their_own_sections(browser, tmp_path):
    page = opened(browser, learned("embedding")[0], tmp_path / "a.html", 360)
    titles = page.locator("h2, h3").all_inner_texts()
    page.locator("summary", has_text="C").click()
    best = learned("embedding")[0].policy.top({"item": ["c7"]})["action"][0].as_py()
    assert page.locator("details[open] tbody tr").nth(7).inner_text().split()[:2] == ["c7", best]
    assert {"Learning curve", "What the demos added", "Map of the items", "Sample streams"} <= set(titles)


@pytest.mark.slow
def test_results_with_no_verdict_to_give(browser, tmp_path):
    refused = op.evaluate(op.read_log(shop(300)), "always:never tried")
    assert (
        opened(browser, refused, tmp_path / "a.html")
        .inner_text(".verdict")
        .startswith("Keep testing: this log cannot")
    )
    alone = op.learn(demos=op.read_demos(playlists()), dim=2, epochs=2, l2=1e-4)
    page = opened(browser, alone, tmp_path / "b.html")
    assert "not what showing it would earn" in page.inner_text(".verdict")
    assert f"{alone.ranking['policy'].hit_rate:.1%}" in page.inner_text("header table")
    untested = op.learn(shop(600), method="rules", test=0)
    assert opened(browser, untested, tmp_path / "c.html").inner_text(".verdict").startswith("No verdict")


@pytest.mark.slow
def test_many_loggers_still_fit(browser, tmp_path):
    table = shop(3000).assign(logger=[f"a long name for model {k % 300:040}" for k in range(3000)])
    page = opened(browser, op.evaluate(op.read_log(table), "uniform"), tmp_path / "a.html", 360)
    assert "and 280 more loggers" in page.inner_text("main") and illegible_labels(page) == []


def test_the_notebook_form_escapes_too():
    log = op.read_log(shop(300).replace(ODD))
    for result in (op.check(log), op.evaluate(log, "uniform")):
        assert "&lt;script&gt;" in result._repr_html_() and "<script" not in result._repr_html_()


TABLE = shop(4000, skills=[0.3]).assign(left=lambda t: (t.action == "c") * 1)


def east(rows):
    return np.where(rows.x > 0, "007", "NA")


@pytest.mark.slow
def test_a_caveat_changes_the_banner(browser, tmp_path):
    log = op.read_log(TABLE, outcomes="left", propensity="estimate")
    page = opened(browser, op.evaluate(log, east, estimator="snips"), tmp_path / "a.html", 820)
    assert "ship caution" in page.get_attribute(".verdict", "class") and "Take care" in page.inner_text(
        "header"
    )
    assert date.today().isoformat()[:4] in page.inner_text("h1")
    assert page.locator("h2").all_inner_texts() == ["Who gets what", "For the analyst"]


def test_every_method_is_explained():
    assert {
        registration.learner.name for registration in FEATURE_LEARNERS if not registration.is_exclusive
    } | {*ITEM_METHODS, RECOMMENDER_METHOD} <= set(glossary.METHODS)
    assert all(glossary.estimator_note([name]) for name in get_args(EstimatorName) if name != "auto")
    assert set(SERIOUS_WARNINGS) == set(headline.FAULTS) == set(next_step.REMEDIES)


@pytest.mark.slow
def test_a_dark_theme_and_long_names(browser, tmp_path):
    names = {one: f"{'the same long beginning ' * 4}{one}{' and the same long end' * 4}" for one in ACTIONS}
    result = op.learn(op.read_log(shop().replace({"action": names})), method="rules", test=0)
    page = opened(browser, result, tmp_path / "a.html", 360, "dark")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(21, 24, 29)"
    assert (
        page.locator("svg text").first.evaluate("text => getComputedStyle(text).fill") == "rgb(228, 231, 235)"
    )
    assert len(set(page.locator("main section").first.locator("td:first-child").all_inner_texts())) >= 4
    assert illegible_labels(page) == []
    assert len(set(labels(list(names.values()), 20))) == 4


@pytest.mark.parametrize("width", [360, 820])
@pytest.mark.slow
def test_a_leaderboard(width, browser, tmp_path):
    log = op.read_log(TABLE.assign(day=np.arange(4000) // 400), time="day", outcomes="left")
    board = op.compare(
        log, {SCRIPT: east, "python:a_long_module:a_long_name": "uniform", "new": "always:z"}, anytime=True
    )
    page = opened(browser, board, tmp_path / "a.html", width)
    assert page.locator("tr.marked td").first.inner_text() == SCRIPT and "As the log grew" in page.inner_text(
        "main"
    )
