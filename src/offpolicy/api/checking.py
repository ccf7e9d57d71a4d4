"""`check`, which loads no model and so starts quickly."""

from dataclasses import dataclass

from offpolicy.api.reading import Log, usable
from offpolicy.api.shown import Shown
from offpolicy.evaluation.analyses.checkup import LogCheck, check_up
from offpolicy.reporting import summary


@dataclass(frozen=True, repr=False)
class CheckResult(Shown, LogCheck):
    """What a log holds, and what in it will mislead."""

    def _summary(self) -> summary.Summary:
        return summary.of_checkup(self)


def check(log: Log, *, seed: int = 0, threads: int | None = None, cluster: str | None = None) -> CheckResult:
    """What the log holds, and what in it will mislead."""
    return CheckResult(**vars(check_up(usable(log, cluster, threads, waiting_is_fine=True), abs(seed))))
