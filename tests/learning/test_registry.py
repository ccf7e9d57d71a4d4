"""The registry of learners, its agreement with the declared options, and the page on adding a learner."""

import re
import sys
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest
from worlds import FIXED, shop

import offpolicy as op
from offpolicy.learning import registry
from offpolicy.learning.linear import search
from offpolicy.learning.linear.risk import DIVERGENCES
from offpolicy.learning.registry import Registration, taking_part
from offpolicy.learning.rules.tree_search import MOST_DEPTH
from offpolicy.logs.batches.histories import MOST_MEMORY
from offpolicy.options.declare import declarations
from offpolicy.options.learning import METHOD_HELP, GivenSettings

PAGE = Path(__file__).parents[2] / "docs" / "adding-a-learner.md"


def toy(name, suited_to):
    return type(name, (), {"name": name, "suits": staticmethod(lambda data: data in suited_to)})


@pytest.mark.parametrize(
    ("method", "data", "expected"),
    [
        ("auto", "plain", ["unnamed", "general"]),
        ("on-request", "plain", ["on-request"]),
        ("unnamed", "plain", []),
        ("auto", "special", ["exclusive"]),
        ("general", "special", ["exclusive"]),
    ],
)
def test_which_learners_take_part(method, data, expected):
    entries = [
        Registration(toy("unnamed", ["plain", "special"]), is_method=False),
        Registration(toy("general", ["plain", "special"])),
        Registration(toy("on-request", [])),
        Registration(toy("exclusive", ["special"]), is_method=False, is_exclusive=True),
    ]
    assert [learner.name for learner in taking_part(entries, method, data)] == expected


def test_the_help_explains_every_method():
    assert {*registry.feature_methods(), *registry.ITEM_METHODS} <= set(re.findall(r"[\w-]+", METHOD_HELP))


@pytest.mark.slow
def test_the_item_methods_are_the_item_learners():
    assert {entry.learner.name for entry in registry.item_learners()} == set(registry.ITEM_METHODS)


def test_the_declared_settings_are_those_that_the_learners_accept():
    declared = declarations(GivenSettings)
    assert declared["depth"].option.within.high == MOST_DEPTH
    assert declared["memory"].option.within.high == MOST_MEMORY
    assert set(declared["divergence"].choices) == set(DIVERGENCES)


@pytest.mark.parametrize("method", ["crm", "dr"])
def test_a_linear_learner_begins_from_its_start(method, monkeypatch):
    began_from = []
    monkeypatch.setattr(search, "minimise", lambda loss, start, *_: began_from.append(start) or start)
    log = op.read_log(shop(300))
    for start in ("zero", "logger", None):
        op.learn(log, method=method, start=start, test=0, **FIXED | {"temperature": 1})
    zero, logger, default = began_from
    assert not zero.any()
    assert logger.any()
    assert np.array_equal(default, logger) == (method == "crm")


def test_the_manuals_toy_learner_works(monkeypatch, tmp_path):
    page = ModuleType("adding_a_learner")
    monkeypatch.setitem(sys.modules, page.__name__, page)
    monkeypatch.setattr(registry, "FEATURE_LEARNERS", list(registry.FEATURE_LEARNERS))
    for block in re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL):
        exec(block, vars(page))
    assert page.result.method == "means"
    assert page.result.evaluation.decision == "ship"
    page.result.policy.save(tmp_path / "toy.policy")
    assert op.load(tmp_path / "toy.policy").decide({"age": 70}).action == "b"

    registry.FEATURE_LEARNERS[1:] = [Registration(page.ActionMeans)]
    under_auto = op.learn(page.log, l2=5).candidates
    assert [candidate.method for candidate in under_auto] == ["constant", "means"]
    assert under_auto[1].settings["l2"] == 5
