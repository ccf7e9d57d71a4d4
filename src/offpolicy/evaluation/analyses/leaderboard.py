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
    """The result of one policy in a leaderboard.

    Attributes:
        value: The policy's estimated mean reward (or loss) per decision. None if the rows give it no value.
        interval: The confidence interval of `value`, as (low, high). None if the rows cannot judge the
            policy.
        lift: How much better it is than the leaderboard's baseline. Positive is better, for a loss too.
            None if either has no value.
        lift_interval: The confidence interval of `lift`. None if the verdict is `unsupported`.
        verdict: `better` or `worse` if `lift_interval` excludes zero, `inconclusive` if it contains zero,
            and `unsupported` if these rows cannot judge the policy or the baseline.
        decision: `ship`, `do-not-ship` or `keep-testing`, allowing for the other policies that were tried.
        effective_rows: The effective sample size: how many rows of a live test of the policy would say as
            much.
        timeline: The lift as the log grew. None without `anytime` and a time column.
        outcomes: The effect on each outcome other than the reward, by its column.
        guards: The result of each guard, in the order given.
        spent: The policy's mean cost per decision. None if the actions have no costs.
        warnings: The warnings about this policy. Those that all the policies share are the leaderboard's.
    """

    value: float | None
    interval: Interval | None
    lift: float | None
    lift_interval: Interval | None
    verdict: Verdict
    decision: Decision
    effective_rows: float
    timeline: list[Look] | None
    outcomes: dict[str, Change]
    guards: list[Guarded]
    spent: float | None
    warnings: list[Notice]
    _judgement: Judgement
    """The policy's full result, for the summary and the report."""


@dataclass(frozen=True, repr=False)
class RankedPolicies:
    """Several policies evaluated on one log and ranked, with intervals that all hold at once.

    Attributes:
        rows: The number of settled rows. Decisions whose rewards may still come are left out.
        level: The probability that all the intervals of the values and lifts hold together, such as 0.95.
        anytime: Whether the intervals stay valid however often a growing log is evaluated.
        design: A sentence on how the log came about: its periods, its independent units such as users, and
            any rows that still wait for their rewards.
        baseline: The name of the policy that every lift is measured from: the one that `against` named, or
            else the version in use that the leading policy finds hardest to beat.
        against: The same name as `baseline`.
        policies: The result of each policy by its name, in falling order of lift. Those that cannot be
            `best` come last.
        best: The name of the policy with the highest lift, among those that the log can judge and that have
            no serious warning of their own. One that breaks a guard or the budget is best only if all do.
            None if no policy qualifies.
        level_with_best: The names of the other policies that are not shown to be worse than `best`.
        passed: Whether the decision on `best` is `ship`. None unless `require` was given.
        warnings: The warnings that all the policies share, such as those about the log.
    """

    rows: int
    level: float
    anytime: bool
    design: str
    baseline: str
    against: str
    policies: dict[str, Standing]
    best: str | None
    level_with_best: list[str]
    passed: bool | None
    warnings: list[Notice]
    _call: str = ""
    """The Python call that made the result, for the report."""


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
