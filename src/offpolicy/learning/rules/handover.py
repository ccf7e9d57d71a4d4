"""Decide whether an explanation's SQL is given out or withheld.

SQL that differs from the policy is a policy of its own, and must pass the release gate by itself.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import ClassVar

from offpolicy.actions import CHOICE
from offpolicy.actions.base import Marginals
from offpolicy.data.arrays import Floats
from offpolicy.data.notices import Notice, listed
from offpolicy.evaluation.results import Decision
from offpolicy.learning.rules.explaining import Segments
from offpolicy.learning.rules.sql_columns import Spelling
from offpolicy.learning.rules.surrogate import Explainer
from offpolicy.logs.batches.rows import Rows
from offpolicy.logs.log import NeededColumns

SQL_WITHHELD = "sql-withheld"
"""The code of the warning that says why the SQL is withheld."""


@dataclass(frozen=True)
class SqlTarget:
    """The SQL as a policy to evaluate. It takes each segment's first choice, whether or not that is eligible.

    Attributes:
        explainer: The tree that the SQL expresses.
    """

    explainer: Explainer
    has_full_distribution: ClassVar[bool] = True

    @property
    def need(self) -> NeededColumns:
        """The columns that the tree tests."""
        return NeededColumns(self.explainer.need.kinds)

    def probabilities(self, rows: Rows, draws: Floats) -> tuple[Floats, list[Marginals]]:
        """Return the SQL's probability of each logged action, which is 0 or 1, and its marginals."""
        probability, marginals = CHOICE.follow(self.explainer.first_choices(rows), rows.action)
        return probability, [marginals]

    def ineligible_rows(self, rows: Rows) -> int:
        """Count the rows to which the SQL gives an action that is not eligible there."""
        eligible = rows.contexts.eligible
        return 0 if eligible is None else int((~eligible.holds(self.explainer.first_choices(rows))).sum())


def _withhold(segments: Segments, message: str, force: bool) -> Segments:
    """Add a warning with this message, and remove the SQL unless `force` is given."""
    if not force:
        message += " --force gives the SQL anyway."
        segments = replace(segments, sql=None)
    return replace(segments, warnings=[*segments.warnings, Notice(SQL_WITHHELD, message)])


def judged(segments: Segments, decision: Decision, reason: str, force: bool) -> Segments:
    """Record the release decision on the SQL, and withhold the SQL unless that is to ship.

    Args:
        segments: The explanation, with its SQL.
        decision: The decision on the SQL as a policy of its own.
        reason: One or more sentences on why it does not ship.
        force: Whether to keep the SQL in any case, with the warning.
    """
    segments = replace(segments, sql_decision=decision)
    if decision == "ship":
        return segments
    message = (
        f"The SQL is not the policy, and does not ship by itself. {reason} Learn a policy that SQL can "
        "express, with `--method rules`, or run this one with predict."
    )
    return _withhold(segments, message, force)


def unless_unreadable(segments: Segments, spellings: Iterable[Spelling], force: bool) -> Segments:
    """Withhold the SQL if it tests numbers that the log writes in a way that a database would misread."""
    unreadable = [spelling.name for spelling in spellings if spelling.has_odd_numbers]
    if not unreadable:
        return segments
    message = (
        f"The SQL needs plain numbers in {listed(unreadable)}, which the log writes with separators, units "
        "or a decimal comma. Explain a log that has them as your database does."
    )
    return _withhold(segments, message, force)
