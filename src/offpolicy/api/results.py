"""The results that the verbs return: frozen dataclasses whose fields are the JSON keys."""

from dataclasses import dataclass
from pathlib import Path as FilePath
from typing import Any

from offpolicy.api.policy import Policy
from offpolicy.api.reading import Path
from offpolicy.api.replacing import REPORT, check_kind
from offpolicy.api.shown import Shown
from offpolicy.data.output import whole_file
from offpolicy.evaluation.analyses.leaderboard import RankedPolicies
from offpolicy.evaluation.analyses.planning import SampleSizes
from offpolicy.evaluation.results import Judgement
from offpolicy.learning.results import LearnSummary
from offpolicy.learning.rules.explaining import Segments
from offpolicy.reporting import standings, summary


def _write(path: Path, html: str, force: bool) -> None:
    if not force:
        check_kind(FilePath(path), REPORT)
    with whole_file(path) as scratch:
        scratch.write_text(html, encoding="utf-8")


@dataclass(frozen=True, repr=False)
class Evaluation(Shown, Judgement):
    """A policy's value and lift with their intervals, and the verdict."""

    def _summary(self) -> summary.Summary:
        return summary.of_judgement(self)

    def report(self, path: Path, *, command: str | None = None, force: bool = False) -> None:
        """Write one offline HTML file, which shows `command` as what made it.

        It replaces only another report, unless `force` is given.
        """
        from offpolicy.reporting import page

        _write(path, page.report(self, None, None, command or self._details.call), force)


@dataclass(frozen=True, repr=False)
class LearnResult(Shown, LearnSummary):
    """The learned policy, how it was chosen, and its verdict on the test rows."""

    evaluation: Evaluation | None
    policy: Policy

    def to_dict(self) -> dict[str, Any]:
        return {name: part for name, part in super().to_dict().items() if name != "policy"}

    def _summary(self) -> summary.Summary:
        return summary.of_account(self, self.evaluation)

    def report(self, path: Path, *, command: str | None = None, force: bool = False) -> None:
        """Write one offline HTML file, which shows `command` as what made it.

        It replaces only another report, unless `force` is given.
        """
        from offpolicy.reporting import page

        _write(
            path, page.report(self.evaluation, self, self.policy._saved.policy, command or self._call), force
        )


@dataclass(frozen=True, repr=False)
class Leaderboard(Shown, RankedPolicies):
    """Several policies' values and lifts, with intervals that hold all at once."""

    def _summary(self) -> summary.Summary:
        return standings.of_board(self)

    def report(self, path: Path, *, command: str | None = None, force: bool = False) -> None:
        """Write one offline HTML file, which shows `command` as what made it.

        It replaces only another report, unless `force` is given.
        """
        from offpolicy.reporting import page

        _write(path, page.board_report(self, command or self._call), force)


@dataclass(frozen=True, repr=False)
class Plan(Shown, SampleSizes):
    """How many decisions would show a lift, and what exploring costs."""

    def _summary(self) -> summary.Summary:
        return standings.of_plan(self)


@dataclass(frozen=True, repr=False)
class Explanation(Shown, Segments):
    """Who gets what, in words and in SQL."""

    def _summary(self) -> summary.Summary:
        return summary.of_segments(self)
