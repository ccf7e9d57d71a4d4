"""Write a decision tree as one standard CASE expression that does to raw cells what the policy does."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from offpolicy.data.ids import Vocabulary
from offpolicy.learning.rules.phrasing import written_number
from offpolicy.learning.rules.sql_columns import PLAIN_NUMBER, Spelling
from offpolicy.policies.rules import EVERY_NUMBER, Test, Tree, leaves

TRUTH_AS_TEXT = {0: ("false", "0", "0.0"), 1: ("true", "1", "1.0")}
"""What a yes or a no turns into as text, if a database has loaded it as a boolean or a number."""


def _literal(value: Any) -> str:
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
    literals = ", ".join(dict.fromkeys(map(_literal, values)))
    return f"{expression} IN ({literals})" if literals else "1 = 0"


def _of_category(test: Test, name: str, spelling: Spelling) -> str:
    cells = [cell for cell, category in spelling.categories.items() if category in test.values]
    if spelling.is_text:
        cells = [*test.values, *cells]
    else:  # with the values that this log happens to lack
        seen = set(spelling.categories.values())
        unseen = (value for value in test.values if value not in seen)
        cells += [value for value in unseen if re.match(PLAIN_NUMBER, value) or not seen]
    if test.takes_empty:
        may_become_numbers = spelling.is_from_text_file and not spelling.has_words
        cells += sorted(spelling.empties | ({""} if spelling.is_text and not may_become_numbers else set()))
    return _among(name, cells)


def _of_yes_or_no(test: Test, threshold: float, name: str, spelling: Spelling) -> str:
    words = [cell for cell, value in spelling.odd_numbers.items() if value <= threshold]
    words += [word for value, texts in TRUTH_AS_TEXT.items() if value <= threshold for word in texts]
    words += sorted(spelling.empties) if test.takes_empty else []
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


def _condition(test: Test, spelling: Spelling) -> str:
    """Write one test. NULL makes a comparison unknown, which a CASE takes for "no"."""
    subject = '"' + spelling.name.replace('"', '""') + '"'
    if test.threshold is None:
        condition = _of_category(test, subject, spelling)
    elif spelling.is_yes_or_no:
        condition = _of_yes_or_no(test, test.threshold, subject, spelling)
    elif spelling.is_boolean:
        condition = _among(subject, [truth for truth in (False, True) if truth <= test.threshold])
    else:
        subject = _as_number(subject, spelling)
        is_any = test.threshold == EVERY_NUMBER
        condition = f"{subject} IS NOT NULL" if is_any else f"{subject} <= {_literal(test.threshold)}"
    return f"({condition} OR {subject} IS NULL)" if test.takes_empty else condition


def in_sql(tree: Tree, actions: Vocabulary, spellings: Mapping[str, Spelling]) -> str:
    """Write the tree as a CASE. The first WHEN that holds wins, so each lists only the tests it passes."""
    lines = []
    for path, leaf in leaves(tree):
        passed = " AND ".join(_condition(test, spellings[test.column]) for test, yes in path if yes)
        action = _literal(actions[leaf.order[0]])
        if passed or not path:
            lines.append(f"WHEN {passed or '1 = 1'} THEN {action}")
        else:
            lines.append(f"ELSE {action}")
    return "CASE\n  " + "\n  ".join(lines) + "\nEND"
