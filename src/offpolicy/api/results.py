"""The results of the public functions: frozen dataclasses whose fields are the keys of the JSON.

The fields, and their descriptions, are those of a base class in the layer that computes them. A class here
adds the ways to show the result.
"""

from dataclasses import dataclass
from pathlib import Path as FilePath
from typing import Any, ClassVar, Literal

from offpolicy.api.policy import Policy
from offpolicy.api.reading import Path
from offpolicy.api.replacing import REPORT, check_kind
from offpolicy.api.shown import Shown, TableLayout, columns_of
from offpolicy.data.output import whole_file
from offpolicy.evaluation.analyses.leaderboard import RankedPolicies
from offpolicy.evaluation.analyses.planning import SampleSizes
from offpolicy.evaluation.results import EvaluationResult
from offpolicy.learning.results import LearnSummary
from offpolicy.learning.rules.explaining import Segments
from offpolicy.options.docstrings import inherits_attributes
from offpolicy.reporting import overviews, segments, standings, summary


class Reportable(Shown):
    """A result that can write an HTML report."""

    def _html(self, command: str | None) -> str:
        """Return the report. Its module loads Jinja and Matplotlib, so each subclass imports it only then."""
        raise NotImplementedError

    def report(self, path: Path, *, command: str | None = None, force: bool = False) -> None:
        """Write a report for a launch review: one HTML file that opens offline.

        Args:
            path: The file to write.
            command: What the report shows as having made the result. By default, the Python call.
            force: Whether to replace any file. Otherwise only another report is replaced.

        Raises:
            InputError: The file exists and is not a report.
        """
        html = self._html(command)
        if not force:
            check_kind(FilePath(path), REPORT)
        with whole_file(path) as scratch:
            scratch.write_text(html, encoding="utf-8")


@inherits_attributes
@dataclass(frozen=True, repr=False)
class Evaluation(Reportable, EvaluationResult):
    """The result of `evaluate`: a policy's value, its lift over the baseline, and whether to ship it."""

    _tables: ClassVar = {
        "loggers": TableLayout(("rows", "weight", "value", "lift", "lift_interval", "verdict"), "logger"),
        "outcomes": TableLayout(("value", "interval", "change", "change_interval", "rival_value"), "outcome"),
        "guards": TableLayout(("guard", "outcome", "bound", "status")),
        "timeline": TableLayout(("time", "rows", "lift", "lift_interval")),
        "by": TableLayout(("column", "value", "share", "lift", "lift_interval")),
        "frontier": TableLayout(("spent", "reached", "value", "interval", "untargeted")),
    }

    def _summary(self) -> summary.Summary:
        return overviews.summarise_evaluation(self)

    def _html(self, command: str | None) -> str:
        from offpolicy.reporting import page

        return page.report(self, None, None, command or self._details.call)

    def to_pandas(
        self, field: Literal["loggers", "outcomes", "guards", "timeline", "by", "frontier"] = "loggers"
    ) -> Any:
        """Return one of the fields that hold several records as a table.

        Args:
            field: The field to give. By default, the comparison with each logger.

        Returns:
            A pandas DataFrame with a row for each record, indexed by name for loggers and outcomes. An
            interval is two columns, such as `lift_low` and `lift_high`, and a missing number is NaN.
        """
        return self._frame(field)


@inherits_attributes
@dataclass(frozen=True, repr=False)
class LearnResult(Reportable, LearnSummary):
    """The result of `learn`: the policy, how it was chosen, and its evaluation on the test rows.

    Attributes:
        evaluation: The evaluation on rows that learning never saw. None if there was no test.
        policy: The learned policy.
    """

    evaluation: Evaluation | None
    policy: Policy

    _tables: ClassVar = {
        "candidates": TableLayout(("method", "settings", "validation_value", "standard_error", "chosen")),
        "learning_curve": TableLayout(("epoch", "validation_fit")),
    }

    def _summary(self) -> summary.Summary:
        return overviews.summarise_learning(self, self.evaluation)

    def _html(self, command: str | None) -> str:
        from offpolicy.reporting import page

        return page.report(self.evaluation, self, self.policy._saved.policy, command or self._call)

    def to_dict(self) -> dict[str, Any]:
        """Return the result as `--json` prints it.

        Returns:
            The public fields, except `policy`, as dicts, lists, numbers and text.
        """
        return {name: value for name, value in super().to_dict().items() if name != "policy"}

    def to_pandas(self, field: Literal["candidates", "learning_curve"] = "candidates") -> Any:
        """Return the candidates of model selection, or an embedding's learning curve, as a table.

        Args:
            field: The field to give.

        Returns:
            A pandas DataFrame with a row for each candidate or epoch. A missing number is NaN.
        """
        return self._frame(field)


@inherits_attributes
@dataclass(frozen=True, repr=False)
class Leaderboard(Reportable, RankedPolicies):
    """The result of `compare`: several policies' values and lifts, with intervals that hold all at once."""

    _tables: ClassVar = {
        "policies": TableLayout(
            ("value", "interval", "lift", "lift_interval", "verdict", "decision", "effective_rows", "spent"),
            index_title="policy",
        )
    }

    def _summary(self) -> summary.Summary:
        return standings.summarise_leaderboard(self)

    def _html(self, command: str | None) -> str:
        from offpolicy.reporting import page

        return page.board_report(self, command or self._call)

    def to_pandas(self) -> Any:
        """Return the policies as a table, in the order of `policies`.

        Returns:
            A pandas DataFrame indexed by the policies' names, with the columns `value`, `value_low`,
            `value_high`, `lift`, `lift_low`, `lift_high`, `verdict`, `decision`, `effective_rows` and
            `spent`. Each other outcome adds `NAME_change`, `NAME_change_low` and `NAME_change_high`. A
            missing number is NaN.
        """
        frame = self._frame("policies")
        rows = list(self.policies.values())
        for outcome in rows[0].outcomes:
            changes = [standing.outcomes[outcome] for standing in rows]
            for title, column in columns_of(changes, ("change", "change_interval")).items():
                frame[f"{outcome}_{title}"] = column
        return frame


@inherits_attributes
@dataclass(frozen=True, repr=False)
class Plan(Shown, SampleSizes):
    """The result of `plan`: how many decisions would detect a lift, and what exploring costs."""

    def _summary(self) -> summary.Summary:
        return standings.summarise_plan(self)


@inherits_attributes
@dataclass(frozen=True, repr=False)
class Explanation(Shown, Segments):
    """The result of `explain`: a policy as a few segments that cover every row, in words and in SQL."""

    _tables: ClassVar = {
        "segments": TableLayout(("rule", "action", "share", "lift", "lift_interval", "agreement", "slot"))
    }

    def _summary(self) -> summary.Summary:
        return segments.summarise_explanation(self)

    def to_pandas(self) -> Any:
        """Return the segments as a table, with the largest first.

        Returns:
            A pandas DataFrame with the columns `rule`, `action` (as text), `share`, `lift`, `lift_low`,
            `lift_high`, `agreement` and `slot`. A missing number is NaN.
        """
        return self._frame("segments")
