import shutil

import pytest
from playwright.sync_api import sync_playwright
from worlds import FIXED, learned, playlists, shop

import offpolicy as op

SCRIPT, DOLLARS = "<script>x=1</script>", r"$5 \off$ 東京"
ODD = {"v0": SCRIPT, "v1": DOLLARS, "c": "<img src=x>", "d": "$_{$"}


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


def opened(browser, result, path, width=1000):
    result.report(path)
    page, requests = browser.new_page(viewport={"width": width, "height": 700}), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri())
    assert requests == [path.as_uri()] and path.stat().st_size < 2e6
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    return page


@pytest.mark.parametrize("width", [360, 1000])
def test_the_first_screen_has_the_verdict_and_text_stays_text(width, browser, tmp_path):
    result = op.learn(op.read_log(shop().replace(ODD)), method="dr", seed=7, **FIXED)
    page = opened(browser, result, tmp_path / "a.html", width)
    assert page.inner_text(".verdict").startswith(f"Ship: the new policy beats the best logger, {SCRIPT}")
    plot = page.locator("header svg")
    assert plot.bounding_box()["y"] + plot.bounding_box()["height"] < 700
    assert {SCRIPT, DOLLARS, f"{result.evaluation.value:.3f}"} <= set(
        plot.locator("text").all_text_contents()
    )
    assert page.locator("script, img").count() == 0 and "Seed 7" in page.inner_text("footer")
    assert page.pdf().startswith(b"%PDF")


def test_embeddings_get_their_own_sections(browser, tmp_path):
    titles = (
        opened(browser, learned("embedding")[0], tmp_path / "a.html", 360).locator("h2").all_inner_texts()
    )
    assert {"Learning curve", "What the demos added", "Map of the items", "Sample streams"} <= set(titles)


def test_results_with_no_verdict_to_give(browser, tmp_path):
    refused = op.evaluate(op.read_log(shop(300)), "always:never tried")
    assert (
        opened(browser, refused, tmp_path / "a.html")
        .inner_text(".verdict")
        .startswith("Keep testing: this log cannot")
    )
    alone = op.learn(demos=op.read_demos(playlists()), dim=2, epochs=2, l2=1e-4)
    assert opened(browser, alone, tmp_path / "b.html").inner_text(".verdict").startswith("No verdict")


def test_many_loggers_still_fit(browser, tmp_path):
    table = shop(3000).assign(logger=[f"a long name for model {k % 300:040}" for k in range(3000)])
    page = opened(browser, op.evaluate(op.read_log(table), "uniform"), tmp_path / "a.html", 360)
    assert "The best 5 of 300 loggers" in page.inner_text("header")


def test_the_notebook_form_escapes_too():
    log = op.read_log(shop(300).replace(ODD))
    for result in (op.check(log), op.evaluate(log, "uniform")):
        assert "&lt;script&gt;" in result._repr_html_() and "<script" not in result._repr_html_()
