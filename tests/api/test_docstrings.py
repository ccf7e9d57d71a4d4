"""`help()` is all that a user of the wheel has, so it must be whole, and its examples must run."""

import dataclasses
import doctest
import inspect
import re
from importlib import import_module
from pathlib import Path

import pytest

import offpolicy as op
from offpolicy.options.docstrings import entries_of

PACKAGE = Path(op.__file__).parent
MODULES_WITH_EXAMPLES = sorted(
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
    for path in PACKAGE.rglob("*.py")
    if ">>> " in path.read_text(encoding="utf-8")
)
PUBLIC = {name: getattr(op, name) for name in op.__all__}
FUNCTIONS = {name: thing for name, thing in PUBLIC.items() if inspect.isfunction(thing)}
RECORDS = {name: thing for name, thing in PUBLIC.items() if dataclasses.is_dataclass(thing)}
METHODS = {
    f"{name}.{member}": method
    for name, thing in PUBLIC.items()
    if inspect.isclass(thing)
    for member, method in inspect.getmembers(thing, inspect.isfunction)
    if not member.startswith("_")
}


@pytest.mark.parametrize("module", MODULES_WITH_EXAMPLES)
def test_the_examples_run(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outcome = doctest.testmod(import_module(module), verbose=False)
    assert outcome.attempted
    assert not outcome.failed


@pytest.mark.parametrize("name", FUNCTIONS | METHODS)
def test_each_parameter_is_described(name):
    function = (FUNCTIONS | METHODS)[name]
    parameters = [parameter for parameter in inspect.signature(function).parameters if parameter != "self"]
    assert list(entries_of(inspect.getdoc(function), "Args")) == parameters


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_says_what_it_returns_and_raises_and_has_an_example(name):
    docstring = inspect.getdoc(FUNCTIONS[name])
    for part in ("Returns:", "Raises:", ">>> "):
        assert part in docstring


@pytest.mark.parametrize("name", RECORDS)
def test_each_field_is_described(name):
    fields = {field.name for field in dataclasses.fields(RECORDS[name]) if not field.name.startswith("_")}
    assert set(entries_of(inspect.getdoc(RECORDS[name]), "Attributes")) == fields


def test_no_docstring_needs_the_manual_or_names_a_flag_as_an_argument():
    for name, thing in (PUBLIC | METHODS).items():
        docstring = inspect.getdoc(thing)
        assert "docs/" not in docstring, name
        assert not re.search(r"(?<![\w-])--[a-z]", " ".join(entries_of(docstring, "Args").values())), name
