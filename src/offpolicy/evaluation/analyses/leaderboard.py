"""Rank several policies on one log, with simultaneous confidence intervals."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from offpolicy.data.notices import Notice
from offpolicy.evaluation.analyses.next_step import with_next_step
from offpolicy.evaluation.analyses.subgroups import with_subgroups
from offpolicy.evaluation.baselines import Baseline
from offpolicy.evaluation.config import EvaluationConfig
from offpolicy.evaluation.gate.requirements import SERIOUS_WARNINGS
from offpolicy.evaluation.intervals.confidence import Confidence
from offpolicy.evaluation.judging.judgement import MeasuredPolicy
from offpolicy.evaluation.results import (
    Decision,
    EvaluationResult,
    GuardResult,
    Interval,
    OutcomeChange,
    Subgroup,
    TimelinePoint,
    Verdict,
)

MOST_POLICIES = 50
"""The most policies in one leaderboard. The sums of products grow with the square of their number."""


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
        by: The lift within each value of the columns that `by` named. The intervals hold at once for all
            the policies.
        warnings: The warnings about this policy. Those that all the policies share are the leaderboard's.
    """

    value: float | None
    interval: Interval | None
    lift: float | None
    lift_interval: Interval | None
    verdict: Verdict
    decision: Decision
    effective_rows: float
    timeline: list[TimelinePoint] | None
    outcomes: dict[str, OutcomeChange]
    guards: list[GuardResult]
    spent: float | None
    by: list[Subgroup]
    warnings: list[Notice]
    _judgement: EvaluationResult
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
        policies: The result of each policy by its name, in falling order of lift. Those that ship come
            first, and those that cannot be `best` last.
        best: The name of the policy with the highest lift among those that ship. If none does, it is that
            among those that the log can judge and that have no serious warning of their own; one that breaks
            a guard or the budget is then best only if all do. None if no policy qualifies.
        level_with_best: The names of the other policies that are not shown to be worse than `best`.
        by: The `by` of the best policy or, if that is the baseline itself, of the next.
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
    by: list[Subgroup]
    passed: bool | None
    warnings: list[Notice]
    _lead: str | None
    """The policy that a summary is about: the best one that is not the baseline itself."""
    _call: str = ""
    """The Python call that made the result, for the report."""


def leaderboard(measured: Sequence[MeasuredPolicy], config: EvaluationConfig) -> RankedPolicies:
    """Judge policies that were measured in one pass against one baseline, and rank them by their lift."""
    confidence = _simultaneous_confidence(measured, config)
    policies = {policy.name: policy.with_confidence(confidence) for policy in measured}
    baseline = _shared_baseline(policies.values())
    results = [
        with_next_step(policy.judgement(baseline), policy, policy.test_against(baseline))
        for policy in policies.values()
    ]
    judgements = dict(zip(policies, with_subgroups(results, config.by), strict=True))

    first, *others = judgements.values()
    shared_warnings = first.warnings
    for other in others:
        shared_warnings = [notice for notice in shared_warnings if notice in other.warnings]
    standings = {name: _standing(judgement, shared_warnings) for name, judgement in judgements.items()}

    ranked = _ranked_contenders(standings)
    best = ranked[0] if ranked else None
    lead = next((name for name in ranked if name != baseline.name), best)
    best_ships = best is not None and standings[best].decision == "ship"
    return RankedPolicies(
        rows=first.rows,
        level=config.level,
        anytime=config.anytime,
        design=first.design,
        baseline=baseline.name,
        against=baseline.name,
        policies={name: standings[name] for name in (*ranked, *standings)},
        best=best,
        level_with_best=[name for name in ranked[1:] if not _beats(policies[ranked[0]], policies[name])],
        by=standings[lead].by if lead else [],
        passed=best_ships if config.require else None,
        warnings=shared_warnings,
        _lead=lead,
    )


def _simultaneous_confidence(policies: Sequence[MeasuredPolicy], config: EvaluationConfig) -> Confidence:
    """Return the confidence for each interval at which all the policies' values and lifts hold at once."""
    totals = []
    for policy in policies:
        contrast = policy.selection.hardest.contrast
        if contrast and contrast.interval_estimate:
            totals += [contrast.target.total, contrast.total]
    return config.simultaneous_confidence(policies[0].sums, totals)


def _shared_baseline(policies: Iterable[MeasuredPolicy]) -> Baseline:
    """Return the hardest baseline of the policy that does best against its own hardest baseline."""
    tests = [policy.selection.hardest for policy in policies]
    supported = [test for test in tests if test.comparison.lift_interval] or tests
    leading = max(supported, key=lambda test: (test.passes, test.comparison.lift or 0))
    return leading.baseline


def _standing(judgement: EvaluationResult, shared_warnings: list[Notice]) -> Standing:
    """Cut a policy's full result down to its row of the leaderboard."""
    return Standing(
        value=judgement.value,
        interval=judgement.interval,
        lift=judgement.lift,
        lift_interval=judgement.lift_interval,
        verdict=judgement.verdict,
        decision=judgement.decision,
        effective_rows=judgement.effective_rows,
        timeline=judgement.timeline,
        outcomes=judgement.outcomes,
        guards=judgement.guards,
        spent=judgement.spent,
        by=judgement.by,
        warnings=[notice for notice in judgement.warnings if notice not in shared_warnings],
        _judgement=judgement,
    )


def _ranked_contenders(standings: Mapping[str, Standing]) -> list[str]:
    """Return the names of the policies that may be best: those that ship first, each from the highest lift.

    One that breaks a guard or the budget is among them only if all the credible ones do.
    """
    credible = [name for name, standing in standings.items() if _is_credible(standing)]
    contenders = [name for name in credible if _keeps_constraints(standings[name]._judgement)] or credible
    return sorted(
        contenders, key=lambda name: (standings[name].decision != "ship", -(standings[name].lift or 0))
    )


def _is_credible(standing: Standing) -> bool:
    """Return whether the log can judge a policy, and no serious warning of its own stands."""
    has_serious_warning = any(notice.code in SERIOUS_WARNINGS for notice in standing.warnings)
    return standing.verdict != "unsupported" and not has_serious_warning


def _keeps_constraints(judgement: EvaluationResult) -> bool:
    """Return whether a policy breaks neither a guard nor the budget."""
    if any(requirement.cause == "budget" for requirement in judgement._details.requirements):
        return False
    return all(guard.status != "broken" for guard in judgement.guards)


def _beats(policy: MeasuredPolicy, other: MeasuredPolicy) -> bool:
    """Return whether one policy is significantly better than another, by a paired comparison."""
    contrast = policy.tester.builder.against(Baseline(other.name, other.tester.builder.subject))
    return policy.tester.compare(other.name, contrast).verdict == "better"
