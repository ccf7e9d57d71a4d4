"""The manual's commands run, and print what it quotes."""

import gzip
import re
import shlex
import shutil
from functools import partial
from pathlib import Path

import duckdb
import pytest
from worlds import ROOT, shared

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text("utf-8"), re.M | re.S)


NUMBER = r"[-+]?\d[\d,]*(?:\.\d+)?(?:e-\d+)?"


def plain(text):
    return " ".join(re.sub("─+", "─", text).split())


def is_near(error, quoted, printed):
    """Counts are exact. Other figures differ from one processor to the next, well within their own error."""
    ours, theirs = (float(one.replace(",", "")) for one in (quoted, printed))
    return ours == theirs if "," in quoted else abs(ours - theirs) <= max(0.03 * abs(ours), 0.003, error / 2)


def is_quoted_from(line, printed):
    error = max(map(float, re.findall(r"± (\d\.\d+)", line)), default=0)
    pattern = f"({NUMBER})".join(map(re.escape, re.split(NUMBER, plain(line))))
    figures = re.findall(NUMBER, plain(line))
    return any(
        all(map(partial(is_near, error), figures, found.groups()))
        for found in re.finditer(pattern, plain(printed))
    )


def test_a_wrong_figure_is_not_taken_for_a_quote():
    printed = "Ship: value 0.183 against 0.146, on 12,800 rows."
    assert is_quoted_from("value 0.184 against 0.146", printed)
    assert not is_quoted_from("value 0.2 against 0.146", printed) and not is_quoted_from(
        "12,801 rows", printed
    )


def follow(page, cli, module=None):
    """With `module`, the first Python block is saved under that name, and the others are run."""
    printed, names = "", {}
    for language, block in re.findall(
        r"^```(sh|python)\n(.*?)^```", (ROOT / page).read_text("utf-8"), re.M | re.S
    ):
        if language == "python" and module and not Path(module).exists():
            Path(module).write_text(block)
        elif language == "python" and module:
            exec(block, names)
        for line in block.replace("\\\n", "").splitlines() if language == "sh" else ():
            if line.startswith(("offpolicy ", "make demo")):
                ran = cli("", *shlex.split(line, comments=True)[1:])
                assert ran.status == int("# exits with 1" in line), ran.err
                printed += ran.out + ran.err
    quoted = "".join(blocks(page, "text")).splitlines()
    assert quoted and [line for line in quoted if not is_quoted_from(line, printed)] == [], printed
    return printed


def unpack(name, *parts):
    Path(name).write_bytes(gzip.decompress(shared("data", *parts).read_bytes()))


def test_the_readme_and_the_python_example(cli):
    printed = follow("README.md", cli)
    alone, helped = (
        float(re.search(rf"{name} .* (\S+)\n", printed)[1]) for name in ("log alone", "simulated playlists")
    )
    assert helped > alone + 0.3
    suggested = re.findall(r"^  offpolicy (.*)", printed, re.M)
    assert suggested and all(cli(line).status == 0 for line in suggested)
    names = {}
    exec(*blocks("docs/reference.md", "python"), names)
    assert (names["result"].evaluation.verdict, names["judged"].passed) == ("better", False)


def test_the_walk_through(cli):
    unpack("mail.csv", "hillstrom", "hillstrom.csv.gz")
    sql = re.search(r"^CASE.*?^END", follow("docs/walkthrough.md", cli), re.M | re.S)[0]
    ((mailed,),) = duckdb.sql(f"SELECT avg(({sql} <> 'No E-Mail')::INT) FROM 'mail.csv'").fetchall()
    assert 0.25 < mailed <= 0.305 and len(Path("chances.csv").read_text().splitlines()) == 3 * 64_000 + 1


def test_playlists_to_radio(cli):
    unpack("playlists.txt", "playlists", "artists.txt.gz")
    printed = follow("docs/radio.md", cli)
    plain, listening = map(float, re.findall(r"True value: (\S+)", printed))
    streams = re.findall(r"((?:.*\n){3})warning: plays.policy", printed)
    assert plain > 0.8 and listening > 0.88 and len(set(streams)) == 3


def test_slates(cli):
    shutil.copy(shared("data", "open-bandit", "bts-men.csv.gz"), ".")
    follow("docs/slates.md", cli)
    assert len(Path("pages.csv").read_text().splitlines()) == 3 * 5000 + 1


def test_amounts(cli):
    follow("docs/amounts.md", cli)
    assert duckdb.sql("SELECT min(action) >= 10 AND max(action) <= 50 FROM 'offers.csv'").fetchall() == [
        (True,)
    ]


def test_a_month_with_ones_own_model(cli, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    follow("docs/own-model.md", cli, module="shop.py")
    assert len(Path("send.csv").read_text().splitlines()) == 20_001


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


def test_every_warning_code_is_listed():
    source = "".join(path.read_text("utf-8") for path in (ROOT / "src").rglob("*.py"))
    codes = set(re.findall(r'Notice\(\s*"([a-z-]+)"', source))
    codes |= {
        re.search(rf'{name} = "(.*)"', source)[1] for name in re.findall(r"Notice\(\s*([A-Z_]+),", source)
    }
    assert codes and codes <= set(re.findall("`(.*?)`", (ROOT / "docs" / "verdicts.md").read_text("utf-8")))


def test_every_equation_has_its_function():
    listed = re.findall(r"`(\S+\.py)`: (.*) \|$", (ROOT / "docs" / "papers.md").read_text("utf-8"), re.M)
    assert len(listed) > 15
    for path, names in listed:
        source = (ROOT / "src" / "offpolicy" / path).read_text("utf-8")
        assert all(f"def {name}(" in source for name in re.findall(r"`(\w+)`", names)), path
