"""Several policies on one log, with intervals that hold all at once."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from offpolicy.data.notices import Notice
from offpolicy.data.seeds import Stream
from offpolicy.evaluation.baselines import Baseline
from offpolicy.evaluation.config import EvaluationConfig
from offpolicy.evaluation.gate.requirements import SERIOUS
from offpolicy.evaluation.gate.spending import OVERSPENT
from offpolicy.evaluation.intervals.confidence import Confidence, simultaneous_error
from offpolicy.evaluation.judging.case import Case
from offpolicy.evaluation.results import Change, Decision, Guarded, Interval, Judgement, Look, Verdict
from offpolicy.evaluation.variance import covariances

MOST_POLICIES = 50


@dataclass(frozen=True)
class Standing:
    value: float | None
    interval: Interval | None
    lift: float | None
    lift_interval: Interval | None
    verdict: Verdict
    decision: Decision
    """What the gate says of this one, allowing for the others that were tried."""
    effective_rows: float
    timeline: list[Look] | None
    outcomes: dict[str, Change]
    guards: list[Guarded]
    spent: float | None
    warnings: list[Notice]
    """Those that are not about the log as a whole."""
    _judgement: Judgement


@dataclass(frozen=True, repr=False)
class RankedPolicies:
    rows: int
    level: float
    anytime: bool
    design: str
    """What was found of how the log came about, in a sentence."""
    baseline: str
    """What every lift is measured from: `--against`, or the leader's hardest version in use."""
    against: str
    """The same name."""
    policies: dict[str, Standing]
    """The best first."""
    best: str | None
    """None if the log can judge none of them."""
    level_with_best: list[str]
    """The others that cannot be told from it."""
    passed: bool | None
    """Whether the decision is to ship the best; None if nothing was required."""
    warnings: list[Notice]
    _call: str = ""


def _together(cases: Sequence[Case], config: EvaluationConfig) -> Confidence:
    """Return the confidence at which every value and every lift hold at once.

    Over many looks their correlation does not help, so the errors add up.
    """
    contrasts = [found for case in cases if (found := case.judge.hardest.contrast) and found.figure]
    totals = [total for contrast in contrasts for total in (contrast.target.total, contrast.total)]
    if config.anytime or not totals:
        return config.confidence / max(len(totals), 1)
    covariance = covariances(cases[0].judge.contrasts.sums, totals)
    return Confidence(
        simultaneous_error(covariance, 1 - config.level, Stream.LEADERBOARD.generator(config.seed))
    )


def _shared_baseline(cases: Iterable[Case]) -> Baseline:
    """Return the baseline of the policy that stands best against its own."""
    trials = [case.judge.hardest for case in cases]
    judged = [trial for trial in trials if trial.comparison.lift_interval] or trials
    return max(
        judged, key=lambda trial: (trial.requirement.answer == "ship", trial.comparison.lift or 0)
    ).baseline


def _is_behind(case: Case, best: Case) -> bool:
    contrast = best.judge.contrasts.over(Baseline(case.name, case.judge.contrasts.subject))
    return best.judge.compare(case.name, contrast).verdict == "better"


def _standing(found: Judgement, shared: list[Notice]) -> Standing:
    return Standing(
        found.value,
        found.interval,
        found.lift,
        found.lift_interval,
        found.verdict,
        found.decision,
        found.effective_rows,
        found.timeline,
        found.outcomes,
        found.guards,
        found.spent,
        [notice for notice in found.warnings if notice not in shared],
        found,
    )


def _is_allowed(found: Judgement) -> bool:
    """One that breaks a guard or the budget leads only if all do."""
    budget = found._details.budget
    overspends = budget is not None and (found.spent or 0) > budget + OVERSPENT * abs(budget) + 1e-9
    return not overspends and all(one.status != "broken" for one in found.guards)


def leaderboard(measure_policies: Sequence[Case], config: EvaluationConfig) -> RankedPolicies:
    confidence = _together(measure_policies, config)
    cases = {case.name: case.at(confidence) for case in measure_policies}
    baseline = _shared_baseline(cases.values())
    judged = {name: case.judgement(baseline) for name, case in cases.items()}
    first = next(iter(judged.values()))
    shared = [notice for notice in first.warnings if all(notice in one.warnings for one in judged.values())]
    standings = {name: _standing(found, shared) for name, found in judged.items()}
    sound = [
        name
        for name, one in standings.items()
        if one.verdict != "unsupported" and not any(notice.code in SERIOUS for notice in one.warnings)
    ]
    allowed = [name for name in sound if _is_allowed(judged[name])] or sound
    ranked = sorted(allowed, key=lambda name: -(standings[name].lift or 0))
    best = ranked[0] if ranked else None
    return RankedPolicies(
        first.rows,
        config.level,
        config.anytime,
        first.design,
        baseline.name,
        baseline.name,
        {name: standings[name] for name in (*ranked, *standings)},
        best,
        [name for name in ranked[1:] if not _is_behind(cases[name], cases[ranked[0]])],
        (best is not None and standings[best].decision == "ship") if config.require else None,
        shared,
    )
