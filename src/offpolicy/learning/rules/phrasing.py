"""Put the rules of a decision tree into words.

A path is the tests on the way to a leaf, each with whether it holds there.
"""

from collections.abc import Mapping, Sequence

from offpolicy.data.inspection.profiles import YesNoSpelling
from offpolicy.policies.rules import EVERY_NUMBER, Path

MOST_LISTED = 6
"""The most entries in a list of a category's values. A longer list ends with a count of the rest."""


def written_number(value: float) -> str:
    """Write a number exactly, without a decimal point if it is whole."""
    return str(int(value)) if value.is_integer() and abs(value) < 1e15 else repr(value)


def _alternatives(values: Sequence[str]) -> str:
    """Write one or more values as "a, b or c"."""
    shown = list(values)
    if len(shown) > MOST_LISTED:
        named = MOST_LISTED - 1
        shown = [*values[:named], f"{len(values) - named} more"]
    if len(shown) == 1:
        return shown[0]
    return f"{', '.join(shown[:-1])} or {shown[-1]}"


def _describe_number(path: Path, yes_no: YesNoSpelling | None) -> str:
    """Describe the range that a path's tests on one number leave, such as "above 3 and at most 7".

    A column of yes and no is described in its own words, and a number with two values by its value.
    """
    thresholds = [(test.threshold, holds) for test, holds in path if test.threshold is not None]
    low = max((threshold for threshold, holds in thresholds if not holds), default=None)
    high = min((threshold for threshold, holds in thresholds if holds), default=None)
    if low == EVERY_NUMBER:
        return "empty"
    if yes_no:
        if low is not None:
            return yes_no.yes[0]
        return "not empty" if high == EVERY_NUMBER else yes_no.no[0]
    for test, holds in path:
        if test.values:
            return test.values[0] if holds else test.others[0]
    bounds = []
    if low is not None:
        bounds.append(f"above {written_number(low)}")
    if high is not None and high != EVERY_NUMBER:
        bounds.append(f"at most {written_number(high)}")
    return " and ".join(bounds) or "not empty"


def _describe_category(path: Path) -> str:
    """Describe what a path's tests on one category leave, by the values in or those out, if fewer."""
    seen: set[str] = set()
    for test, _ in path:
        seen.update(test.values, test.others)
    included = sorted(value for value in seen if all((value in test.values) == holds for test, holds in path))
    excluded = sorted(seen - set(included))
    includes_unlisted = not any(holds for _, holds in path)  # no test holds for a value that it does not list
    if not includes_unlisted:
        return _alternatives(included) if included else "empty"
    has_rare_values = any(test.saw_rare for test, _ in path)
    if included and len(included) <= max(len(excluded), 2) and not has_rare_values:
        return _alternatives(included)
    return f"not {_alternatives(excluded)}" if excluded else "not empty"


def in_words(path: Path, yes_no_spellings: Mapping[str, YesNoSpelling]) -> str:
    """Describe the rows that follow a path, column by column, as in "age is above 30, and country is DE".

    Args:
        path: The path to a leaf.
        yes_no_spellings: The log's words for yes and no, in each column that holds such words.
    """
    clauses = []
    for column in dict.fromkeys(test.column for test, _ in path):
        column_path = tuple((test, holds) for test, holds in path if test.column == column)
        first_test, _ = column_path[0]
        if first_test.threshold is None:
            description = _describe_category(column_path)
        else:
            description = _describe_number(column_path, yes_no_spellings.get(column))
        includes_empty = all(test.takes_empty == holds for test, holds in column_path)
        if includes_empty and first_test.saw_empty and description != "empty":
            description += " (or empty)"
        clauses.append(f"{column} is {description}")
    return ", and ".join(clauses) or "everyone"
