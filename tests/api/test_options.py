"""An option is declared once, and what is spelled out elsewhere agrees with the declaration."""

import inspect
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, get_args

import pytest

import offpolicy as op
from offpolicy.evaluation.estimators.formulas import ESTIMATORS
from offpolicy.evaluation.slate_weights import ASSUMPTIONS
from offpolicy.options.declare import (
    Option,
    Range,
    Repeated,
    check_options,
    declaration_of,
    declarations,
    from_arguments,
)
from offpolicy.options.docstrings import documented, entries_of
from offpolicy.options.joining import JoinOptions
from offpolicy.options.judging import EstimatorName, EvaluationOptions, JudgingOptions
from offpolicy.options.reading import ReadingOptions

FUNCTIONS = [name for name in op.__all__ if getattr(getattr(op, name), "option_records", None)]


@dataclass(frozen=True)
class TreeOptions:
    depth: Annotated[int | None, Option("The depth. See --min-rows.", "N", within=Range(1, 6))] = None
    share: Annotated[float, Option("A share.", "X", within=Range(0, 1, excludes_low=True))] = 1.0
    split: Annotated[Literal["best", "random"], Option("How to split.", "S")] = "best"
    columns: Annotated[Sequence[str], Option("Columns.", "A,B", repeated=Repeated.NAMES)] = ()

    def __post_init__(self):
        check_options(self)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"depth": 7}, "depth= must be from 1 to 6."),
        ({"depth": 2.5}, "depth= must be a whole number."),
        ({"share": 0}, "share= must be above 0 and at most 1."),
        ({"share": math.nan}, "share= must be above 0 and at most 1."),
        ({"split": "worst"}, 'split= must be one of best, random, not "worst".'),
    ],
)
def test_checks_follow_from_the_declaration(given, message):
    with pytest.raises(op.InputError) as refusal:
        TreeOptions(**given)
    assert str(refusal.value) == message


def test_a_record_is_gathered_from_arguments():
    options = from_arguments(TreeOptions, {"depth": 6, "columns": "a, b", "unrelated": 1})
    assert options == TreeOptions(depth=6, columns=["a", "b"])


def test_a_docstring_is_completed_in_the_order_of_the_signature():
    @documented(TreeOptions, table="The rows.")
    def grow(table, *, depth=None, name="", split="best"):  # noqa: D417
        """Grow a tree.

        Args:
            name: What it is
                called.

        Returns:
            The tree.
        """

    assert list(entries_of(grow.__doc__, "Args").items()) == [
        ("table", "The rows."),
        ("depth", "The depth. See min_rows=. It must be from 1 to 6."),
        ("name", "What it is called."),
        ("split", "How to split. It is one of best, random."),
    ]
    assert grow.__doc__.endswith("\n\nReturns:\n    The tree.")


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_signature_has_the_declared_defaults_and_choices(name):
    function = getattr(op, name)
    parameters = inspect.signature(function).parameters
    for record in function.option_records:
        for declared in declarations(record).values():
            if declared.name not in parameters:
                continue
            parameter = parameters[declared.name]
            assert parameter.default == declared.default, declared.name
            spelled = declaration_of(declared.name, Annotated[parameter.annotation, declared.option], None)
            assert spelled.choices == declared.choices, declared.name


@pytest.mark.parametrize(
    ("name", "record"),
    [
        ("read_log", ReadingOptions),
        ("evaluate", EvaluationOptions),
        ("compare", EvaluationOptions),
        ("learn", JudgingOptions),
        ("join", JoinOptions),
    ],
)
def test_a_function_takes_every_option_of_its_record(name, record):
    assert set(declarations(record)) <= set(inspect.signature(getattr(op, name)).parameters)


def test_the_declared_estimators_are_those_that_exist():
    assert get_args(EstimatorName) == ("auto", *ESTIMATORS, *ASSUMPTIONS)
    help_text = declarations(JudgingOptions)["estimator"].option.help
    assert set(get_args(EstimatorName)) <= set(help_text.replace(",", " ").replace(".", " ").split())
