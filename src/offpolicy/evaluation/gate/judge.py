"""Whether a policy beats the versions in use, and which of them is its baseline."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from offpolicy.data.arrays import Bools
from offpolicy.evaluation import baselines
from offpolicy.evaluation.baselines import AGAINST, UNEXPLORED, Baseline
from offpolicy.evaluation.config import EvaluationConfig
from offpolicy.evaluation.contrasts import Contrast, Contrasts
from offpolicy.evaluation.diagnostics.propensities import ROUNDING
from offpolicy.evaluation.estimators.estimates import LOGGED, REAL_GAP, Estimate
from offpolicy.evaluation.estimators.overlap import refusal
from offpolicy.evaluation.gate.recency import since_the_fall
from offpolicy.evaluation.gate.requirements import rank
from offpolicy.evaluation.gate.spending import Spending
from offpolicy.evaluation.intervals.confidence import Confidence
from offpolicy.evaluation.intervals.figures import value_interval
from offpolicy.evaluation.results import Comparison, Decision, Interval, Requirement, Verdict
from offpolicy.evaluation.sums import Term
from offpolicy.evaluation.targets import NamedPolicy

ROUGH_MARGIN = 10
"""On few effective units, a lift must also hold with this many times less room for error. Few rows need no
such margin: allowing for one more row is enough."""
FIRM_FAVOURITE = 0.75
"""A logger that takes its favourite more often is a rule with some exploration. One that takes it less
often is an uneven test, and settling on its favourite is a change like any other."""
WELL_MEASURED = 0.05
"""The standard error of a mean weight, below which its being near 1 shows that no context is missed."""


@dataclass(frozen=True, eq=False)
class Trial:
    """The policy against one baseline."""

    baseline: Baseline
    contrasts: Contrasts
    """On the cells that count against this baseline."""
    contrast: Contrast | None
    comparison: Comparison
    requirement: Requirement
    has_faded: bool = False
    """Whether the lift has fallen, so that only the latest periods count."""


@dataclass(frozen=True, eq=False)
class Judge:
    """Tries one policy against each baseline."""

    contrasts: Contrasts
    config: EvaluationConfig
    names: list[str]
    """The names of the loggers."""
    sign: int
    """-1 where the user's figures are losses."""
    confidence: Confidence
    """Stricter than the question's, where the policy is one of several."""
    knows_unexplored: bool = False
    """Whether each logger without its exploration is known exactly, as from a journal."""
    spending: Spending | None = None

    def shown(self, value: float | None) -> float | None:
        """Return a value on the user's scale."""
        return None if value is None else self.sign * value + 0.0

    def interval(self, estimate: Estimate) -> Interval | None:
        """Return the interval of a value on the user's scale, or None if the rows cannot judge it."""
        if refusal(estimate):
            return None
        low, high = sorted(self.sign * end + 0.0 for end in value_interval(estimate, self.confidence))
        return low, high

    def compare(self, name: str, contrast: Contrast | None) -> Comparison:
        """Return a contrast as results show it."""
        if contrast is None:
            return Comparison(name, None, None, None, "unsupported")
        value = self.shown(contrast.baseline_value)
        ends = None if contrast.target.sums.design.is_too_young else contrast.interval(self.confidence)
        if ends is None:
            return Comparison(name, value, contrast.lift, None, "unsupported")
        verdict: Verdict = "better" if ends[0] > 0 else "worse" if ends[1] < 0 else "inconclusive"
        return Comparison(name, value, contrast.lift, ends, verdict)

    def trial(self, baseline: Baseline, contrasts: Contrasts | None = None) -> Trial:
        """Try the policy against a baseline. A lift that has fallen is judged on the periods since then."""
        contrasts = contrasts or self.contrasts
        contrast = contrasts.over(baseline)
        comparison = self.compare(baseline.name, contrast)
        if contrast is not None and comparison.verdict in ("better", "inconclusive"):
            latest = since_the_fall(contrast, comparison.verdict == "better")
            if latest is not None:
                return replace(self.trial(baseline, contrasts.on(contrasts.within & latest)), has_faded=True)
        if comparison.verdict != "better":
            answer: Decision = "do-not-ship" if comparison.verdict == "worse" else "keep-testing"
            requirement = Requirement(answer, comparison.verdict, comparison)
            return Trial(baseline, contrasts, contrast, comparison, requirement)
        assert contrast is not None
        stricter = contrast.interval(self.confidence / ROUGH_MARGIN) if contrast.is_rough else None
        is_close = stricter is not None and stricter[0] <= 0
        requirement = Requirement(
            "keep-testing" if is_close else "ship", "rough" if is_close else "better", comparison
        )
        return Trial(baseline, contrasts, contrast, comparison, requirement)

    @cached_property
    def present(self) -> Bools:
        """Say for each logger whether it wrote any of the rows at hand."""
        sums = self.contrasts.sums
        return np.bincount(sums.design.cells.logger, sums.rows, len(self.names)) > 0

    @cached_property
    def versions(self) -> dict[int, Trial]:
        """Return the trial against each logger as it ran."""
        codes = np.flatnonzero(self.present).tolist()
        return {code: self.trial(baselines.of_version(self.names, code)) for code in codes}

    @property
    def _others(self) -> Bools:
        """Mark the loggers that are not the subject itself."""
        subject = self.contrasts.subject
        others = self.present & ~subject.loggers if subject.policy == LOGGED else self.present
        return others if others.any() else self.present

    @cached_property
    def _to_beat(self) -> list[Baseline]:
        against = self.config.against
        if isinstance(against, NamedPolicy):
            return [baselines.of_policy(against.name, AGAINST, len(self.names))]
        if against in self.names:
            return [baselines.of_version(self.names, self.names.index(against))]
        if against is not None:
            return [baselines.of_whole_log(self.names)]
        return baselines.in_use(self.contrasts.sums.design, self.names, self._others)

    def _as_it_ran(self, baseline: Baseline) -> Trial:
        is_version = baseline.side.policy == LOGGED and baseline.side.loggers.sum() == 1
        known = self.versions.get(int(baseline.side.loggers.argmax())) if is_version else None
        return known or self.trial(baseline)

    def within_budget(self, baseline: Baseline) -> Trial | None:
        """Return the trial against a version cut back to the budget, or None if it keeps to that."""
        kept = self.spending.affordable(baseline) if self.spending else 1.0
        return None if kept == 1 else self.trial(baseline.cut_back(kept))

    def without_exploration(self, version: Baseline) -> Trial | None:
        """Return the trial against a version's favourite actions: merely not exploring is no improvement.

        There is none if the version did not explore, or has no one favourite in some contexts.
        """
        contrasts = self.contrasts
        is_known = Term("weight", UNEXPLORED) in contrasts.sums.columns
        if not is_known or contrasts.subject.policy == LOGGED or version.side.policy != LOGGED:
            return None
        baseline = version.without_exploration()
        to_itself = replace(contrasts, subject=baseline.side).over(version)
        if to_itself is None or refusal(to_itself.target) or to_itself.is_of_itself:
            return None
        unseen = to_itself.target.unseen
        is_everywhere = (
            unseen.error <= WELL_MEASURED and abs(unseen.share) <= REAL_GAP * unseen.error + ROUNDING
        )
        if not (self.knows_unexplored or is_everywhere):
            return None
        trial = self.trial(baseline)
        if trial.contrast is None or not trial.contrast.is_of_itself:
            return trial
        favourite = to_itself.target
        taken = favourite.effective_rows / contrasts.sums.rows[favourite.factors > 0].sum()
        is_firm = self.knows_unexplored or taken >= FIRM_FAVOURITE
        return (
            replace(trial, requirement=Requirement("do-not-ship", "same", trial.comparison))
            if is_firm
            else None
        )

    @cached_property
    def trials(self) -> list[Trial]:
        """Return a trial against each baseline that must be beaten, as it ran or within the budget."""
        is_named = self.config.against is not None
        return [
            (None if is_named else self.within_budget(baseline)) or self._as_it_ran(baseline)
            for baseline in self._to_beat
        ]

    @cached_property
    def unexplored_trials(self) -> list[Trial]:
        """Return a trial against each of those versions without its exploration, where there is one."""
        is_whole_log = self.config.against is not None and self._to_beat[0].side.loggers.sum() > 1
        versions = [trial.baseline for trial in self.trials if trial.baseline.kept == 1 and not is_whole_log]
        return list(filter(None, map(self.without_exploration, versions)))

    @cached_property
    def hardest(self) -> Trial:
        """Return the trial against the baseline: `--against`, or the hardest version in use."""
        as_run = min(self.trials, key=lambda trial: rank(trial.requirement))
        failed = [trial for trial in self.unexplored_trials if trial.requirement.answer != "ship"]
        if failed and as_run.requirement.answer == "ship" and self.config.against is None:
            return min(failed, key=lambda trial: rank(trial.requirement))
        return as_run

    def vetoes(self) -> list[Requirement]:
        """Return a failed requirement for each other version that the policy surely loses to."""
        if self.config.against is not None:
            return []
        single = [baseline.side.loggers for baseline in self._to_beat if baseline.side.loggers.sum() == 1]
        codes = np.flatnonzero(
            self._others & ~np.any([np.zeros_like(self.present), *single], axis=0)
        ).tolist()
        found = []
        for code in codes:
            trial = self.within_budget(self.versions[code].baseline) or self.versions[code]
            ends = trial.contrast.interval(self.confidence / len(codes)) if trial.contrast else None
            if ends is not None and ends[1] < 0 and not trial.has_faded:
                found.append(Requirement("do-not-ship", "veto", trial.comparison))
        return found

    def doubts(self, trial: Trial) -> list[Requirement]:
        """Return a failed requirement if the lift is missing from young rows that may be settled after all.

        Late rewards would shrink the lift there along with the baseline's own value.
        """
        design, settled = self.contrasts.sums.design, trial.contrast
        if not design.settling.is_doubtful or settled is None or settled.figure is None:
            return []
        young = trial.contrasts.on(~design.cells.is_settled).over(trial.baseline)
        if young is None or young.figure is None or not settled.baseline_value:
            return []
        come = float(np.clip((young.baseline_value or 0) / settled.baseline_value, 0, 1))
        low, high = young.figure.interval(self.confidence)
        is_missing = low <= 0 and high < come * settled.figure.interval(self.confidence)[0]
        return [Requirement("keep-testing", "doubt")] if is_missing else []

    def requirements(self) -> list[Requirement]:
        """Return all the requirements that are about the reward. Those of the baseline come first."""
        trials = [self.hardest, *self.trials, *self.unexplored_trials]
        return [*(trial.requirement for trial in trials), *self.vetoes(), *self.doubts(self.hardest)]
