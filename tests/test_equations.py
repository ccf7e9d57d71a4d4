"""The manual lists every numbered equation of both papers, and the functions that it names exist."""

import ast
import re
from functools import cache
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "methods" / "papers.md"
EQUATION_COUNTS = {"Multiple loggers": 14, "Collective NCE": 16}
WITHOUT_A_FUNCTION = {"Multiple loggers": {1, 2, 3, 11}, "Collective NCE": set()}
"""Definitions, and a number that the paper leaves empty."""


def section_of(paper):
    return PAGE.read_text("utf-8").split(f"\n## {paper}\n")[1].split("\n## ")[0]


def table_of(paper):
    """Return the number and the cells "stated by" and "run by" of each row of a paper's table of code."""
    rows = re.findall(r"^\| (\d+) \| [^|]+ \| ([^|]+) \| ([^|]+) \|$", section_of(paper), re.M)
    return [(int(number), stated_by, run_by) for number, stated_by, run_by in rows]


def names_in(cell):
    return re.findall(r"`([\w.]+)`", cell)


@cache
def defined_functions():
    """Return each function of the package by its name alone, and after its module's or its class's name."""
    names = set()
    for path in (ROOT / "src" / "offpolicy").rglob("*.py"):
        module = ast.parse(path.read_text("utf-8"))
        owners = {node.name: node for node in module.body if isinstance(node, ast.ClassDef)}
        owners[path.stem] = module
        for owner, node in owners.items():
            for member in node.body:
                if isinstance(member, ast.FunctionDef):
                    names |= {member.name, f"{owner}.{member.name}"}
    return names


@pytest.mark.parametrize("paper", EQUATION_COUNTS)
def test_every_equation_is_listed_once(paper):
    assert [number for number, _, _ in table_of(paper)] == list(range(1, EQUATION_COUNTS[paper] + 1))


@pytest.mark.parametrize("paper", EQUATION_COUNTS)
def test_every_equation_but_a_definition_is_written_out_and_has_a_function(paper):
    written_out = {int(number) for number in re.findall(r"^ ?\((\d+)\) ", section_of(paper), re.M)}
    for number, stated_by, _ in table_of(paper):
        if number not in WITHOUT_A_FUNCTION[paper]:
            assert number in written_out
            assert names_in(stated_by), f"No function states eq. {number}."


@pytest.mark.parametrize("paper", EQUATION_COUNTS)
def test_every_named_function_exists(paper):
    named = set()
    for _, stated_by, run_by in table_of(paper):
        named.update(names_in(stated_by), names_in(run_by))
    missing = sorted(named - defined_functions())
    assert not missing, f"{PAGE.name} names functions that src/offpolicy does not define: {missing}"
