"""What each budget would buy, with targeting and without: the Qini curve for several actions.

Every policy on the curve is estimated just as the verdict's own was, with the same estimator and the same
weights on the same rows. This takes one more pass over the log.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import permutations

import numpy as np

from offpolicy.data.arrays import Floats
from offpolicy.data.ids import Ids
from offpolicy.data.workers import Threads
from offpolicy.evaluation.analyses.allocation import Allocator, OwnRewards, RewardTable
from offpolicy.evaluation.baselines import UNTARGETED_NAME
from offpolicy.evaluation.contrasts import Contrast
from offpolicy.evaluation.estimators.estimates import Estimate
from offpolicy.evaluation.estimators.overlap import is_supported
from offpolicy.evaluation.gate.lifts import LiftTest
from offpolicy.evaluation.judging.choices import choices_of
from offpolicy.evaluation.judging.judgement import MeasuredPolicy
from offpolicy.evaluation.judging.summing import model_of_actions
from offpolicy.evaluation.measuring.measure import BatchMeasurer
from offpolicy.evaluation.results import EvaluationResult, FrontierPoint
from offpolicy.evaluation.sums import Sums
from offpolicy.evaluation.targets import ActionTarget
from offpolicy.logs.batches.rows import REWARD, Rows

SAMPLED_SCORES = 2_000_000
"""The most rows × actions from which the share of the decisions that the policy pays for is counted."""


@dataclass(frozen=True)
class _Candidate:
    """One policy that was measured for the frontier.

    Attributes:
        estimate: Its value.
        spent: Its mean cost.
        reached: The share of the decisions in which it takes a dearer action than the cheapest.
    """

    estimate: Estimate
    spent: float
    reached: float


Mixture = list[tuple[float, _Candidate]]
"""Some policies, each with the share of the decisions that it gets at random."""


@dataclass(frozen=True)
class _Totals:
    """What the pass collects. Two batches are merged with `+`.

    Attributes:
        sums: The sums of every policy's terms.
        spent: Each frontier policy's total cost in each cell, with shape (policies, cells).
        reached: The decisions in which it takes a dearer action than the cheapest, with the same shape.
    """

    sums: Sums
    spent: Floats
    reached: Floats

    def __add__(self, other: "_Totals") -> "_Totals":
        return _Totals(self.sums + other.sums, self.spent + other.spent, self.reached + other.reached)


@dataclass(frozen=True)
class _FrontierMeasurer:
    """The function that the pass applies to each batch. `keys` are those of the allocator's policies."""

    measure: BatchMeasurer
    allocator: Allocator
    keys: Sequence[str]

    def __call__(self, rows: Rows) -> _Totals:
        chosen, least_costs = self.allocator.choices(rows)
        actions = {
            key: Ids(codes, rows.action.vocabulary) for key, codes in zip(self.keys, chosen, strict=True)
        }
        rows = replace(rows, targets=rows.targets | actions, outcomes={REWARD: rows.reward})

        def by_cell(table: Floats) -> Floats:
            assert rows.cell is not None
            cell_count = len(self.measure.design.cells)
            return np.array([np.bincount(rows.cell, values * rows.weight, cell_count) for values in table])

        costs = self.allocator.costs.at(chosen)
        return _Totals(self.measure(rows).sums, by_cell(costs), by_cell(costs > least_costs))


def with_frontier(
    result: EvaluationResult, policy: MeasuredPolicy, test: LiftTest, threads: Threads
) -> EvaluationResult:
    """Add the frontier and, under a budget, the comparison with the best untargeted spending.

    The result stays as it is without costs, or unless each decision is a choice of one action.
    """
    costs = policy.config.costs
    study = policy.policies.study
    target = test.builder.subject_estimate(test.contrast)
    if costs is None or not study.log.space.is_single_choice or not target.rows.value:
        return result
    rewards = _reward_table(policy, threads)
    sample = study.settled_sample
    if not rewards.need.features.items() <= study.need.kinds.items():
        sample = study.part(study.log, rewards.need).settled_sample
    allocator = Allocator.fit(rewards, costs, sample, result.spent or 0.0)
    if allocator is None:
        return result

    own_estimate, candidates = _measure(policy, allocator, target)
    targeted = candidates[: len(allocator.multipliers)]
    untargeted = candidates[len(allocator.multipliers) :]
    result = replace(result, frontier=_points(policy, targeted, untargeted))
    mixture = None if result.spent is None else _best_mixture(untargeted, result.spent)
    untargeted_value = policy.tester.user_value(_value_of(mixture)) if mixture else None
    details = replace(result._details, reached=_reached(policy), untargeted=untargeted_value)
    if costs.budget is None or mixture is None:
        return replace(result, _details=details)

    parts = [(share, candidate.estimate) for share, candidate in mixture]
    contrast = Contrast(own_estimate, parts, test.builder.daily_variance)
    mix = {}
    if sample.contexts.eligible is None:
        for share, candidate in mixture:
            ranking = allocator.rankings[untargeted.index(candidate)]
            mix[study.log.actions[allocator.shortlist[ranking[allocator.shortlist].argmax()]]] = share
    return replace(
        result,
        at_random=policy.tester.compare(UNTARGETED_NAME, contrast),
        _details=replace(details, untargeted_mix=mix),
    )


def _reward_table(policy: MeasuredPolicy, threads: Threads) -> RewardTable:
    """Return the policy's own reward model if the log has its features, and otherwise a cross-fitted one."""
    log = policy.policies.study.log
    open_rewards = policy.policies.subjects[policy.key].rewards
    model = open_rewards() if open_rewards else None
    if model and model.schema.features.keys() <= log.kinds.keys():
        return OwnRewards(model, log.roles.reward.sign)
    fitted = policy.measurer.reward_model
    return fitted if fitted and not fitted.is_context_only else model_of_actions(policy.policies, threads)


def _measure(
    policy: MeasuredPolicy, allocator: Allocator, target: Estimate
) -> tuple[Estimate, list[_Candidate]]:
    """Measure the allocator's policies as `target` was. Return that on the new sums too, to compare with."""
    log = policy.policies.study.log
    keys = [f"frontier {number}" for number in range(len(allocator.multipliers) + len(allocator.rankings))]
    uses_model = target.control_coefficient or target.estimator.formula not in ("ips", "snips", "sndr")
    measure = replace(
        policy.measurer,
        baselines={**policy.measurer.baselines, **{key: ActionTarget(key, log.space) for key in keys}},
        reward_model=policy.measurer.reward_model if uses_model else None,
        costs=None,
        ratios={},
    )
    totals = log.total(_FrontierMeasurer(measure, allocator, keys), measure.need | allocator.rewards.need)
    assert totals is not None
    sums = replace(totals.sums, design=policy.sums.design, best=policy.sums.best, worst=policy.sums.worst)
    target = replace(target, sums=sums)
    cell_shares = target.factors / target.rows.value
    candidates = [
        _Candidate(replace(target, policy=key), float(spent @ cell_shares), float(reached @ cell_shares))
        for key, spent, reached in zip(keys, totals.spent, totals.reached, strict=True)
    ]
    return target, candidates


def _points(
    policy: MeasuredPolicy, targeted: list[_Candidate], untargeted: list[_Candidate]
) -> list[FrontierPoint]:
    """Return the frontier's points, with intervals that all hold at once."""
    supported = [candidate.estimate.total for candidate in targeted if is_supported(candidate.estimate)]
    sums = targeted[0].estimate.sums
    confidence = policy.config.simultaneous_confidence(sums, supported)
    tester = policy.with_confidence(confidence).tester
    points = []
    for candidate in targeted:
        mixture = _best_mixture(untargeted, candidate.spent)
        points.append(
            FrontierPoint(
                spent=candidate.spent,
                reached=candidate.reached,
                value=tester.user_value(candidate.estimate.value),
                interval=None if sums.design.is_too_young else tester.user_interval(candidate.estimate),
                untargeted=tester.user_value(_value_of(mixture)) if mixture else None,
            )
        )
    return points


def _value_of(mixture: Mixture) -> float:
    return sum(share * candidate.estimate.total.value for share, candidate in mixture)


def _best_mixture(untargeted: list[_Candidate], budget: float) -> Mixture | None:
    """Return the mixture that earns most for at most a budget, or None if the rows can judge none.

    One policy or two are always enough. It is chosen on the very rows that judge it, which flatters it a
    little, and so errs against saying that targeting pays.
    """
    costs = [candidate.spent for candidate in untargeted]
    budget = max(budget, min(costs))
    slack = 1e-9 * max(map(abs, costs))
    supported = [candidate for candidate in untargeted if is_supported(candidate.estimate)]
    mixtures: list[Mixture] = [[(1.0, each)] for each in supported if each.spent <= budget + slack]
    for cheap, dear in permutations(supported, 2):
        if cheap.spent + slack < budget < dear.spent - slack:
            share = (budget - cheap.spent) / (dear.spent - cheap.spent)
            mixtures.append([(share, dear), (1 - share, cheap)])
    return max(mixtures, key=_value_of, default=None)


def _reached(policy: MeasuredPolicy) -> float | None:
    """Return the share of the decisions in which the policy takes a dearer action than the cheapest."""
    costs = policy.config.costs
    target = policy.policies.targets[policy.key]
    if costs is None or not target.has_full_distribution:
        return None
    choices = choices_of(target, policy.policies.study.settled_sample, SAMPLED_SCORES)
    eligible = choices.rows.contexts.eligible
    least_costs = np.full(len(choices.rows), costs.prices.min())
    if eligible is not None:
        least_costs = np.minimum.reduceat(costs.at(eligible.codes), eligible.offsets[:-1])
    is_dearer = costs.at(choices.codes) > least_costs[:, None]
    return float(np.average((choices.shares * is_dearer).sum(axis=1), weights=choices.rows.weight))
