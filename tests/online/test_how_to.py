"""The how-to page's program and commands run, and print what it quotes."""

import re

import pytest
from worlds import ROOT


@pytest.mark.slow
def test_learning_as_one_serves(cli, capsys):
    page = (ROOT / "docs/how-to/learn-as-you-serve.md").read_text("utf-8")
    blocks = dict(re.findall(r"^```(\w+)\n(.*?)^```", page, re.M | re.S))
    exec(blocks["python"], {})
    printed = capsys.readouterr().out
    assert all(line in printed for line in blocks["text"].splitlines()) and printed.endswith("\nsneakers\n")
    for line in blocks["sh"].splitlines():
        ran = cli(line.removeprefix("offpolicy "))
        assert ran.status == 0, ran.err
