"""What an output may replace: a file of its own kind, and a policy that shipped only if the new one does."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from offpolicy.data.sources.opening import Hints, open_sources
from offpolicy.errors import InputError, NotShippingError, require
from offpolicy.policies import file

REPORT_TITLE = b"<title>Launch review: "
"""What every report has near its start."""
REPORT_HEAD_BYTES = 1_000
"""How much of a file is searched for that title."""
PREDICTED_COLUMNS = (
    ["row", "action", "probability"],
    ["row", "action", "expected"],
    ["sequence", "rank", "action", "probability"],
)
"""The ways in which the output of `predict` starts."""
JOINED_COUNT = re.compile(r"events(_events)*")
"""The name of the column in which `join` counts events. It gets a suffix where the name is taken."""


@dataclass(frozen=True)
class FileKind:
    """A kind of output, and how to recognise an earlier one.

    Attributes:
        name: What a message calls such a file, with its article.
        recognises: A function that says whether an existing file is of this kind.
    """

    name: str
    recognises: Callable[[Path], bool]


def _columns(path: Path, expected: list[str]) -> list[str]:
    """Return a file's column names, or none if it is no table. `expected` helps to find its header."""
    try:
        return list(open_sources(path, Hints(expected))[0].columns)
    except InputError:
        return []


def _is_policy(path: Path) -> bool:
    """Say whether a file opens as a policy."""
    try:
        file.decision_in(path)
    except InputError:
        return False
    return True


def _is_report(path: Path) -> bool:
    """Say whether a file starts as a report does."""
    with path.open("rb") as stream:
        return REPORT_TITLE in stream.read(REPORT_HEAD_BYTES)


def _holds_predictions(path: Path) -> bool:
    """Say whether a file starts with the columns that `predict` writes."""
    columns = _columns(path, ["row", "sequence"])
    return any(columns[: len(start)] == start for start in PREDICTED_COLUMNS)


def _is_joined(path: Path) -> bool:
    """Say whether a file has the column of counts that `join` adds."""
    return any(map(JOINED_COUNT.fullmatch, _columns(path, ["events"])))


POLICY = FileKind("a policy", _is_policy)
REPORT = FileKind("a report", _is_report)
PREDICTIONS = FileKind("a table of predictions", _holds_predictions)
JOINED_LOG = FileKind("a log that `join` made", _is_joined)


def simulation_kind(truth: Path) -> FileKind:
    """Return the kind of a simulation's files, which are known by their truth lying beside them."""
    return FileKind("part of a simulation", lambda _: truth.is_file())


def check_kind(path: Path, kind: FileKind) -> None:
    """Refuse to replace a file of another kind. An empty one holds nothing to lose."""
    require(
        not path.is_file() or not path.stat().st_size or kind.recognises(path),
        f"{path} exists and is not {kind.name}, so it is left alone. Name another file, or pass --force.",
    )


def check_successor(path: Path, decision: str | None, is_baseline: bool = False) -> None:
    """Refuse to replace a policy that may be live with one that did not ship.

    Args:
        path: Where the new policy is to be written.
        decision: The new policy's decision, or None if it has none.
        is_baseline: Whether the policy at that path is the one that it had to beat.
    """
    if decision == "ship" or not _is_policy(path):
        return
    old_decision = file.decision_in(path)
    if is_baseline:
        held = "the baseline"
    elif old_decision == file.UNKNOWN:
        held = "a policy of an earlier release, which may have shipped"
    elif old_decision == "ship":
        held = "a policy that shipped"
    else:
        return
    shortcoming = "did not ship" if decision in ("keep-testing", "do-not-ship") else "has no verdict"
    raise NotShippingError(
        f"{path} was not replaced: it holds {held}, and the new one {shortcoming}. Name another file, "
        "or pass --force."
    )
