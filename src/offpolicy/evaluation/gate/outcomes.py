"""Other outcomes and their guards, against the verdict's baseline and on its rows."""

from dataclasses import dataclass, replace

from offpolicy.evaluation.contrasts import Contrast
from offpolicy.evaluation.gate.judge import Judge, Trial
from offpolicy.evaluation.guards import Guard
from offpolicy.evaluation.results import Change, Decision, Guarded, Requirement
from offpolicy.evaluation.sums import Sums

ANSWERS: dict[str, Decision] = {"met": "ship", "broken": "do-not-ship", "not shown": "keep-testing"}


@dataclass(frozen=True)
class Outcome:
    """The contrast of one other outcome."""

    contrast: Contrast | None
    change: Change
    judge: Judge

    @staticmethod
    def of(judge: Judge, trial: Trial, sums: Sums) -> "Outcome":
        """Contrast the outcome whose sums these are."""
        judge, contrasts = replace(judge, sign=1), trial.contrasts.of_outcome(sums)
        contrast = contrasts.over(trial.baseline)
        target = contrast.target if contrast else contrasts.alone(contrasts.subject)
        found = judge.compare("", contrast)
        is_rate = sums.is_rate and sums.best.value > 0
        change = Change(
            target.value, judge.interval(target), found.lift, found.lift_interval, found.value, is_rate
        )
        return Outcome(contrast, change, judge)

    def guarded(self, guard: Guard) -> Guarded:
        """Judge a guard. A relative one is the contrast of the policy with (1 + x) times the baseline."""
        ends, theirs = self.change.change_interval, self.change.rival_value
        if self.contrast is None or ends is None or theirs is None:
            return Guarded(guard.text, guard.column, None if guard.is_relative else guard.amount, "not shown")
        bound = offset = guard.bound(theirs)
        if guard.is_relative and theirs:
            scaled = self.contrast.with_baseline_times(1 + bound / theirs)
            ends, offset = scaled.interval(self.judge.confidence) or ends, 0.0
        least, most = sorted(guard.side * (end - offset) for end in ends)
        return Guarded(
            guard.text, guard.column, bound, "met" if most <= 0 else "broken" if least > 0 else "not shown"
        )


def requirement(guarded: Guarded) -> Requirement:
    """Return what a guard asks of the decision."""
    return Requirement(ANSWERS[guarded.status], "guard", guard=guarded)
