"""Open a report in a real browser, and read it as a person would."""

import re
import shutil

import pytest
from playwright.sync_api import sync_playwright

NUMBER = r"[-+]?\d[\d,]*(?:\.\d+)?"
LABELS = """svgs => svgs.map(svg => {
    const frame = svg.getBoundingClientRect();
    return [...svg.querySelectorAll("text")].map(text => {
        const box = text.getBoundingClientRect();
        const size = parseFloat(getComputedStyle(text).fontSize) * frame.width / svg.viewBox.baseVal.width;
        const inside = box.left >= frame.left - 2 && box.right <= frame.right + 2
            && box.top >= frame.top - 2 && box.bottom <= frame.bottom + 2;
        return {text: text.textContent, size, inside, box: [box.left, box.top, box.right, box.bottom]};
    });
})"""
"""A script that gives each plot's labels, with the size and the place at which they appear."""


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


def opened(browser, result, path, width=1000, scheme="light"):
    """Open a result's report, which must be one small file that fits the screen and runs nothing."""
    result.report(path)
    page, requests = browser.new_page(viewport={"width": width, "height": 700}, color_scheme=scheme), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri())
    assert requests == [path.as_uri()] and path.stat().st_size < 2e6
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.locator("script, img").count() == 0
    return page


def for_everyone(page):
    """Return the text above the analyst's part."""
    return page.inner_text("body").partition("For the analyst")[0]


def section(page, title):
    return page.locator("main > section", has=page.get_by_role("heading", name=title, exact=True))


def rows_of(element):
    """Return the cells of every table in an element, row by row."""
    script = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
    return element.locator("tbody tr").evaluate_all(script)


def shows(text, *values, scale=1):
    """Say whether the figures in a text are these values, each to the places that it is shown with."""
    figures = re.findall(NUMBER, text)
    return len(figures) == len(values) and all(
        abs(float(figure.replace(",", "")) - scale * value) <= 0.5001 * 10 ** -len(figure.partition(".")[2])
        for figure, value in zip(figures, values, strict=True)
    )


def illegible_labels(page):
    """Return the plots' labels that are too small, are cut off, or cover another."""
    faulty = []
    for labels in page.locator("svg").evaluate_all(LABELS):
        for number, label in enumerate(labels):
            left, top, right, bottom = label["box"]
            covers_another = any(
                min(right, other["box"][2]) - max(left, other["box"][0]) > 1
                and min(bottom, other["box"][3]) - max(top, other["box"][1]) > 4
                for other in labels[:number]
            )
            if label["size"] < 11 or not label["inside"] or covers_another:
                faulty.append(label)
    return faulty
