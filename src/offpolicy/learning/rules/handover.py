"""Whether an explanation's SQL may be handed over. Where it is not the policy, it must ship by itself."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import ClassVar

from offpolicy.actions import CHOICE
from offpolicy.actions.base import Marginals
from offpolicy.data.arrays import Floats
from offpolicy.data.notices import Notice, listed
from offpolicy.evaluation.results import Decision, SampledChoices
from offpolicy.learning.rules.explaining import Explainer, Segments
from offpolicy.learning.rules.sql_columns import Spelling
from offpolicy.logs.batches.rows import Rows
from offpolicy.logs.log import NeededColumns
from offpolicy.policies.rules import tests

SQL_WITHHELD = "sql-withheld"


@dataclass(frozen=True)
class SqlTarget:
    """The SQL as a target. It takes each segment's first choice, whether or not that is eligible."""

    explainer: Explainer
    need: NeededColumns
    has_full_distribution: ClassVar[bool] = True

    @staticmethod
    def of(explainer: Explainer, choices: SampledChoices) -> "SqlTarget":
        """Make the target, which reads the columns that the tree tests."""
        tested = {test.column for test in tests(explainer.tree)}
        return SqlTarget(
            explainer, NeededColumns({name: kind for name, kind in choices.kinds.items() if name in tested})
        )

    def probabilities(self, rows: Rows, draws: Floats) -> tuple[Floats, list[Marginals]]:
        """Return its probability of each logged action, and its marginals."""
        probability, marginals = CHOICE.follow(self.explainer.first_choices(rows), rows.action)
        return probability, [marginals]

    def ineligible_rows(self, rows: Rows) -> int:
        """Count the rows to which it gives an action that they may not have."""
        eligible = rows.contexts.eligible
        return 0 if eligible is None else int((~eligible.holds(self.explainer.first_choices(rows))).sum())


def judged(told: Segments, decision: Decision, reason: str, force: bool) -> Segments:
    """Record the SQL's own decision, and withhold it unless that is to ship or it is forced."""
    if decision == "ship":
        return replace(told, sql_decision=decision)
    message = (
        f"The SQL is not the policy, and does not ship by itself. {reason} Learn a policy that SQL can "
        "express, with `--method rules`, or run this one with predict."
    ) + " --force gives the SQL anyway." * (not force)
    return replace(
        told,
        sql=told.sql if force else None,
        sql_decision=decision,
        warnings=[*told.warnings, Notice(SQL_WITHHELD, message)],
    )


def unless_unreadable(told: Segments, spellings: Iterable[Spelling], force: bool) -> Segments:
    """Withhold the SQL if it tests numbers that the log writes in a way that a database would misread."""
    unreadable = [spelling.name for spelling in spellings if spelling.has_odd_numbers]
    if not unreadable:
        return told
    message = (
        f"The SQL needs plain numbers in {listed(unreadable)}, which the log writes with separators, units "
        "or a decimal comma. Explain a log that has them as your database does."
    ) + " --force gives the SQL anyway." * (not force)
    return replace(
        told, sql=told.sql if force else None, warnings=[*told.warnings, Notice(SQL_WITHHELD, message)]
    )
