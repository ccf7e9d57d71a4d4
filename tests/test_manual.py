"""The manual's examples run and print what it quotes, its links work, and its reference is complete.

A page's `sh` and `python` blocks are run in order, and its `text` blocks quote what they print. Blocks of
other languages, such as `console`, are only shown.
"""

import gzip
import re
import runpy
import shlex
from pathlib import Path

import duckdb
import pandas as pd
import pytest
from worlds import ROOT, shared

import offpolicy as op

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.rglob("*.md"))]
NUMBER = r"[-+]?\d[\d,]*(?:\.\d+)?(?:e-\d+)?"
"""A figure, as the commands print it."""


def code_blocks(page):
    """Return the language and the text of each fenced block."""
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def squeezed(text):
    """Return text without the padding of its tables."""
    return " ".join(re.sub("─+", "─", text).split())


def is_near(quoted, printed):
    """Say whether two figures agree. Counts must be equal; other figures vary a little by processor."""
    quoted_value = float(quoted.replace(",", ""))
    printed_value = float(printed.replace(",", ""))
    if "," in quoted:
        return quoted_value == printed_value
    return abs(quoted_value - printed_value) <= max(0.03 * abs(quoted_value), 0.003)


def is_quoted_from(line, printed):
    """Say whether the output has the line's words, with figures near the line's."""
    pattern = f"({NUMBER})".join(map(re.escape, re.split(NUMBER, squeezed(line))))
    figures = re.findall(NUMBER, squeezed(line))
    matches = re.finditer(pattern, squeezed(printed))
    return any(all(map(is_near, figures, match.groups())) for match in matches)


def test_a_wrong_figure_is_not_taken_for_a_quote():
    printed = "Ship: value 0.183 against 0.146, on 12,800 rows."
    assert is_quoted_from("value 0.184 against 0.146", printed)
    assert not is_quoted_from("value 0.2 against 0.146", printed)
    assert not is_quoted_from("12,801 rows", printed)


@pytest.fixture
def follow(cli, capsys):
    """Give a function that runs a page in a scratch folder, checks its quotes, and returns what it printed.

    With `module`, the page's first Python block is saved under that name, and is not run.
    """

    def run_commands(block):
        printed = ""
        for line in block.replace("\\\n", "").splitlines():
            if line.startswith(("offpolicy ", "make demo")):
                ran = cli("", *shlex.split(line, comments=True)[1:])
                assert ran.status == int("# exits with 1" in line), ran.err
                printed += ran.out + ran.err
        return printed

    def follow_page(page, module=None):
        printed = ""
        quoted = []
        namespace = {}
        for language, block in code_blocks(page):
            if language == "text":
                quoted += block.splitlines()
            elif language == "sh":
                printed += run_commands(block)
            elif language == "python" and module and not Path(module).exists():
                Path(module).write_text(block)
            elif language == "python":
                exec(block, namespace)
                printed += capsys.readouterr().out
        assert quoted
        assert [line for line in quoted if not is_quoted_from(line, printed)] == [], printed
        return printed

    return follow_page


def unpack(name, *parts):
    """Unpack a file of outside data into the current folder, or skip the test if there is none."""
    Path(name).write_bytes(gzip.decompress(shared("data", *parts).read_bytes()))


@pytest.mark.slow
def test_the_readme(follow, cli):
    printed = follow(ROOT / "README.md")
    without_demos = float(re.search(r"log alone .* (\S+)\n", printed)[1])
    with_demos = float(re.search(r"simulated playlists .* (\S+)\n", printed)[1])
    assert with_demos > without_demos + 0.3
    suggested = re.findall(r"^  offpolicy (.*)", printed, re.M)
    assert suggested
    for line in suggested:
        assert cli(line).status == 0


@pytest.mark.slow
def test_the_tutorial(follow):
    follow(DOCS / "tutorial.md")
    assert op.load("trees.policy").decision == "ship"
    assert len(pd.read_csv("send.csv")) == 3


@pytest.mark.slow
def test_evaluating_ones_own_model(follow, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    follow(DOCS / "how-to/evaluate-your-model.md", module="shop.py")
    assert len(pd.read_csv("send.csv")) == 20_000


@pytest.mark.slow
def test_an_ab_test(follow):
    follow(DOCS / "how-to/run-an-ab-test.md")


@pytest.mark.slow
def test_reading_an_ab_test(follow):
    follow(DOCS / "how-to/read-an-ab-test.md")


@pytest.mark.slow
def test_choosing_actions(follow):
    follow(DOCS / "how-to/predict.md")


@pytest.mark.slow
def test_a_mailing_with_a_budget(follow):
    unpack("mail.csv", "hillstrom", "hillstrom.csv.gz")
    printed = follow(DOCS / "how-to/budgets-and-guardrails.md")
    sql = re.search(r"^CASE.*?^END", printed, re.M | re.S)[0]
    ((mailed,),) = duckdb.sql(f"SELECT avg(({sql} <> 'No E-Mail')::INT) FROM 'mail.csv'").fetchall()
    assert 0.25 < mailed <= 0.305
    assert len(pd.read_csv("visits.csv")) == 3 * 64_000


@pytest.mark.slow
def test_recommending_from_sequences(follow):
    printed = follow(DOCS / "how-to/recommend-from-sequences.md")
    plain_value, personalised_value = map(float, re.findall(r"True value: (\S+)", printed))
    assert plain_value > 0.8
    assert personalised_value > 0.88
    without_history, after_metal = re.findall(r"((?:.*\n){3})warning: plays.policy", printed)
    assert without_history.count("jazz") >= 2
    assert after_metal.count("metal") >= 2


@pytest.mark.slow
def test_building_a_recommender(follow):
    follow(DOCS / "how-to/build-a-recommender.md")
    assert len(pd.read_csv("lists.csv")) == 10 * 2_000
    listed = op.load("v1-next.policy").recommend([["ska-01", "ska-02"]], 5)["action"].to_pylist()
    assert all(name.startswith("ska") for name in listed)


@pytest.mark.slow
def test_slates(follow):
    unpack("bts-men.csv", "open-bandit", "bts-men.csv.gz")
    follow(DOCS / "how-to/slates.md")
    assert len(pd.read_csv("pages.csv")) == 3 * 5000


@pytest.mark.slow
def test_amounts(follow):
    follow(DOCS / "how-to/amounts.md")
    assert pd.read_csv("offers.csv")["action"].between(10, 50).all()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_work_in_the_repository(page):
    """`mkdocs build --strict` checks them on the site."""
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        if path.startswith("https://"):
            continue
        target = page.parent / (path or page.name)
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


def test_the_readme_lists_every_page():
    linked = {ROOT / path for path in re.findall(r"\]\((docs/[^)#]*)", PAGES[0].read_text("utf-8"))}
    assert set(DOCS.rglob("*.md")) <= linked


def test_every_warning_code_is_listed():
    source = "".join(path.read_text("utf-8") for path in (ROOT / "src").rglob("*.py"))
    codes = set(re.findall(r'Notice\(\s*(?:code=)?"([a-z-]+)"', source))
    for constant in re.findall(r"Notice\(\s*(?:code=)?([A-Z_]+),", source):
        codes.add(re.search(rf'\b{constant} = "(.*)"', source)[1])
    listed = set(re.findall(r"^\| `(.*?)`", (DOCS / "reference/warnings.md").read_text("utf-8"), re.M))
    assert codes
    assert codes <= listed
    assert [code for code in listed if f'"{code}"' not in source] == []


@pytest.fixture(scope="module")
def generated_pages():
    """Give the function that makes each generated page, by the page's file name."""
    return runpy.run_path(DOCS / "tools/reference.py")["PAGES"]


@pytest.mark.parametrize("name", ["commands.md", "python.md", "results.md"])
def test_the_generated_reference_is_up_to_date(generated_pages, name):
    committed = (DOCS / "reference" / name).read_text("utf-8")
    assert committed == generated_pages[name](), "Run `make reference`."


def test_the_reference_names_every_public_name():
    page = (DOCS / "reference/python.md").read_text("utf-8")
    assert [name for name in op.__all__ if not re.search(rf"^(## |- \[`){name}\b", page, re.M)] == []


def fields_in(value):
    """Yield (class name, field name) for every public field of a result, at any depth."""
    if hasattr(value, "__dataclass_fields__"):
        for name in value.__dataclass_fields__:
            if not name.startswith("_"):
                yield type(value).__name__, name
                yield from fields_in(getattr(value, name))
    elif isinstance(value, list | tuple | dict):
        for member in value.values() if isinstance(value, dict) else value:
            yield from fields_in(member)


@pytest.mark.slow
def test_the_reference_lists_every_field_of_real_results():
    """The page follows the classes' annotations. This follows the objects that the functions return."""
    table = pd.DataFrame({"x": range(600), "action": ["a", "b", "b", "a"] * 150, "propensity": 0.5})
    table["reward"] = 1 * ((table["action"] == "a") == (table["x"] < 300))
    log = op.read_log(table.assign(spend=table["x"] % 7), outcomes=["spend"])
    learned = op.learn(log, method="rules", guard=["spend>=-1"], threads=1)
    results = [
        learned,
        op.check(log),
        op.compare(log, ["always:a", "uniform"]),
        op.plan(log, "always:a", lift=0.1),
        op.explain(learned.policy, log),
    ]
    page = (DOCS / "reference/results.md").read_text("utf-8")
    sections = dict(re.findall(r"^## (\w+)\n(.*?)(?=^## |\Z)", page, re.M | re.S))
    missing = {
        (cls, name) for cls, name in fields_in(results) if f"| `{name}` |" not in sections.get(cls, "")
    }
    assert not missing
