"""Put the rules of a decision tree into words."""

from collections.abc import Mapping, Sequence

from offpolicy.data.cells.kinds import YesNoSpelling
from offpolicy.policies.rules import EVERY_NUMBER, Path

MOST_LISTED = 6


def written_number(value: float) -> str:
    return str(int(value)) if value.is_integer() and abs(value) < 1e15 else repr(value)


def _either(values: Sequence[str], last: str = "or") -> str:
    shown = (
        list(values)
        if len(values) <= MOST_LISTED
        else [*values[: MOST_LISTED - 1], f"{len(values) - MOST_LISTED + 1} more"]
    )
    return shown[0] if len(shown) == 1 else f"{', '.join(shown[:-1])} {last} {shown[-1]}"


def _of_numbers(answers: Path, truth: YesNoSpelling | None) -> str:
    low = max(
        (test.threshold for test, yes in answers if not yes and test.threshold is not None), default=None
    )
    high = min((test.threshold for test, yes in answers if yes and test.threshold is not None), default=None)
    if low == EVERY_NUMBER:
        return "empty"
    if truth:
        return truth.yes[0] if low is not None else "not empty" if high == EVERY_NUMBER else truth.no[0]
    for test, yes in answers:
        if test.values:
            return test.values[0] if yes else test.others[0]
    above = [] if low is None else [f"above {written_number(low)}"]
    below = [] if high is None or high == EVERY_NUMBER else [f"at most {written_number(high)}"]
    return " and ".join(above + below) or "not empty"


def _of_categories(answers: Path) -> str:
    """By the values that it has or by those that it lacks, whichever is shorter."""
    seen = {value for test, _ in answers for value in (*test.values, *test.others)}
    inside = sorted(one for one in seen if all((one in test.values) == yes for test, yes in answers))
    outside, takes_rest = sorted(seen - set(inside)), not any(yes for _, yes in answers)
    if not takes_rest:
        return _either(inside) if inside else "empty"
    if inside and len(inside) <= max(len(outside), 2) and not any(test.saw_rare for test, _ in answers):
        return _either(inside)
    return "not empty" if not outside else f"not {_either(outside)}"


def in_words(path: Path, truths: Mapping[str, YesNoSpelling]) -> str:
    parts = []
    for column in dict.fromkeys(test.column for test, _ in path):
        answers = tuple(answer for answer in path if answer[0].column == column)
        is_number = answers[0][0].threshold is not None
        what = _of_numbers(answers, truths.get(column)) if is_number else _of_categories(answers)
        has_empty = all(test.takes_empty == yes for test, yes in answers) and answers[0][0].saw_empty
        parts.append(f"{column} is {what}{' (or empty)' if has_empty and what != 'empty' else ''}")
    return "; ".join(parts) or "everyone"
