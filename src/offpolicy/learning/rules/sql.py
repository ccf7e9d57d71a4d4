"""Write a decision tree as one standard CASE expression that does to raw cells what the policy does."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from offpolicy.data.ids import Vocabulary
from offpolicy.learning.rules.phrasing import written_number
from offpolicy.learning.rules.sql_columns import PLAIN_NUMBER, Spelling
from offpolicy.policies.rules import EVERY_NUMBER, Condition, Tree, leaves

TRUTH_AS_TEXT = {0: ("false", "0", "0.0"), 1: ("true", "1", "1.0")}
"""The texts that a no or a yes turns into, if a database has loaded it as a boolean or a number."""


def _literal(value: Any) -> str:
    """Write a Python value as an SQL literal. Text is always quoted, even if it looks like a number."""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float):
        written = written_number(value)
        # A database reads a long decimal exactly only if its exponent marks it as floating-point.
        return f"{written}e0" if len(written) > 15 and "e" not in written else written
    if isinstance(value, str) or not re.match(PLAIN_NUMBER, str(value)):
        return "'" + str(value).replace("'", "''") + "'"
    return str(value)


def _among(expression: str, values: Iterable[Any]) -> str:
    """Write the condition that an expression is one of these values, which is false if there are none."""
    literals = ", ".join(dict.fromkeys(map(_literal, values)))
    return f"{expression} IN ({literals})" if literals else "1 = 0"


def _category_condition(test: Condition, name: str, spelling: Spelling) -> str:
    """Write the condition that a column's raw cell stands for one of a test's categories."""
    cells = [cell for cell, category in spelling.categories.items() if category in test.values]
    if spelling.is_text:
        cells = [*test.values, *cells]
    else:  # add the values that this log happens to lack, if the column's type could hold them
        seen = set(spelling.categories.values())
        unseen = (value for value in test.values if value not in seen)
        cells += [value for value in unseen if re.match(PLAIN_NUMBER, value) or not seen]
    if test.takes_empty:
        empties = set(spelling.empties)
        may_become_numbers = spelling.is_from_text_file and not spelling.has_words
        if spelling.is_text and not may_become_numbers:  # a database cannot compare a number with ''
            empties.add("")
        cells += sorted(empties)
    return _among(name, cells)


def _yes_or_no_condition(test: Condition, threshold: float, name: str, spelling: Spelling) -> str:
    """Write the condition that a column of words for yes (1) and no (0) is at most the threshold."""
    words = [cell for cell, value in spelling.odd_numbers.items() if value <= threshold]
    for value, texts in TRUTH_AS_TEXT.items():
        if value <= threshold:
            words += texts
    if test.takes_empty:
        words += sorted(spelling.empties)
    return _among(f"LOWER(TRIM(CAST({name} AS VARCHAR)))", (word.strip().lower() for word in words))


def _as_number(name: str, spelling: Spelling) -> str:
    """Return an expression for the number that the policy sees, which is NULL for a missing one."""
    cast = f"CAST({name} AS DOUBLE PRECISION)"
    if spelling.is_text and spelling.empties:
        is_empty = _among(f"CAST({name} AS VARCHAR)", sorted(spelling.empties))
        return f"CASE WHEN {is_empty} THEN NULL ELSE {cast} END"
    is_typed_text = spelling.is_text and not spelling.is_from_text_file
    number = cast if is_typed_text or spelling.is_single_precision else name
    return f"NULLIF({number}, 'NaN')" if spelling.empties else number


def _condition(test: Condition, spelling: Spelling) -> str:
    """Write one test as an SQL condition. NULL makes a comparison unknown, which a CASE takes for "no"."""
    subject = '"' + spelling.name.replace('"', '""') + '"'
    if test.threshold is None:
        condition = _category_condition(test, subject, spelling)
    elif spelling.is_yes_or_no:
        condition = _yes_or_no_condition(test, test.threshold, subject, spelling)
    elif spelling.is_boolean:
        condition = _among(subject, [truth for truth in (False, True) if truth <= test.threshold])
    else:
        subject = _as_number(subject, spelling)
        if test.threshold == EVERY_NUMBER:
            condition = f"{subject} IS NOT NULL"
        else:
            condition = f"{subject} <= {_literal(test.threshold)}"
    return f"({condition} OR {subject} IS NULL)" if test.takes_empty else condition


def in_sql(tree: Tree, actions: Vocabulary, spellings: Mapping[str, Spelling]) -> str:
    """Write a tree as a CASE expression that gives each row's action.

    The first WHEN that holds wins, so each lists only the tests that its leaf passes.

    Args:
        tree: The decision tree.
        actions: The vocabulary of the action codes in its leaves.
        spellings: How the log stores each column that the tree tests.
    """
    lines = []
    for path, leaf in leaves(tree):
        passed = " AND ".join(_condition(test, spellings[test.column]) for test, holds in path if holds)
        action = _literal(actions[leaf.order[0]])
        if passed:
            lines.append(f"WHEN {passed} THEN {action}")
        elif not path:  # the tree is one leaf, and a CASE needs a WHEN
            lines.append(f"WHEN 1 = 1 THEN {action}")
        else:
            lines.append(f"ELSE {action}")
    return "CASE\n  " + "\n  ".join(lines) + "\nEND"
