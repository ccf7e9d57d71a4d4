"""Make the pass of an evaluation: fit the reward model, sum every row's terms, and fit the rewards' tails."""

from dataclasses import replace
from functools import partial

from offpolicy.data.cells.kinds import Kinds
from offpolicy.data.workers import Progress, Threads
from offpolicy.evaluation.contrasts import MIN_VARIANCE_REDUCTION
from offpolicy.evaluation.diagnostics import leaks
from offpolicy.evaluation.diagnostics.rounding import rounding_error
from offpolicy.evaluation.estimators.formulas import ESTIMATORS, SHRUNK_WEIGHTS
from offpolicy.evaluation.intervals.tails import with_tails
from offpolicy.evaluation.judging.policy_set import PolicySet
from offpolicy.evaluation.measuring.action_counts import ActionCounts
from offpolicy.evaluation.measuring.measure import COST, RATIO, BatchMeasurer, CentredRatio, Measurements
from offpolicy.evaluation.measuring.reward_model import CrossFittedRewardModel
from offpolicy.evaluation.targets import LoggerTarget, logged_action_probabilities
from offpolicy.logs.batches.rows import Rows
from offpolicy.logs.columns.roles import OUTCOME


def sum_log(policies: PolicySet, threads: Threads, progress: Progress) -> Measurements | None:
    """Sum the terms of every policy over every row, or return None if the log has no rows."""
    study = policies.study
    config = policies.config
    has_marginals = any(policy.has_full_distribution for policy in policies.all_policies.values())
    reward_model = _fit_reward_model(policies, threads, progress)
    counts_unseen = has_marginals and not policies.slate_weights
    shrink = SHRUNK_WEIGHTS.get(config.formula)
    measure = BatchMeasurer(
        design=study.design,
        subjects=policies.subjects,
        baselines=policies.baselines,
        reward_offset=study.mean_reward,
        seed=config.seed,
        reward_model=reward_model,
        action_counts=ActionCounts.of(study.log) if counts_unseen else None,
        shrink_weights=partial(shrink, rows=study.log.whole.rows) if shrink else None,
        costs=config.costs,
        slate_weights=policies.slate_weights,
        rounding_error=rounding_error(policies.background.log, policies.background.sample),
        ratios={
            RATIO + name: CentredRatio.of(OUTCOME + numerator, OUTCOME + denominator, study.sample)
            for name, (numerator, denominator) in study.log.roles.ratios.items()
        },
    )
    progress("Judging")
    measurements = study.log.total(measure, measure.need)
    return None if measurements is None else replace(measurements, measurer=measure)


def with_fitted_tails(measurements: Measurements, sample: Rows) -> Measurements:
    """Allow for a heavy tail in the reward and in each other outcome. Costs are known, and have none."""
    assert measurements.measurer is not None
    ratios = measurements.measurer.ratios
    values = sample.outcomes | {role: ratio.residuals(sample.outcomes) for role, ratio in ratios.items()}
    outcomes = {
        role: sums if role == COST else with_tails(sums, sample, values[role])
        for role, sums in measurements.outcomes.items()
    }
    return replace(measurements, sums=with_tails(measurements.sums, sample, sample.reward), outcomes=outcomes)


def _fit_reward_model(
    policies: PolicySet, threads: Threads, progress: Progress
) -> CrossFittedRewardModel | None:
    """Cross-fit a reward model, or return None if no estimator uses one or it would be of no use."""
    log = policies.background.log
    is_context_only = not policies.model_sees_action
    estimators = []
    for key in policies.subjects:
        estimators += [ESTIMATORS[name] for name in policies.estimator_names(key)]
    has_context = bool(log.kinds) or log.has_items or log.space.is_slate
    if (is_context_only and not has_context) or not any(each.uses_reward_model for each in estimators):
        return None

    progress("Fitting a reward model")
    rows = policies.background.settled_sample
    model = CrossFittedRewardModel.fit(
        log, rows, _safe_features(policies), is_context_only, policies.config, threads
    )
    # A model of the context alone serves only to cut the variance, so it is dropped if it explains little.
    explains_reward = model.residuals.var() < (1 - MIN_VARIANCE_REDUCTION / 2) * rows.reward.var()
    return model if explains_reward or not is_context_only else None


def model_of_actions(policies: PolicySet, threads: Threads) -> CrossFittedRewardModel:
    """Cross-fit a reward model that sees the action, whether or not an estimator has any use for one."""
    background = policies.background
    features = _safe_features(policies)
    return CrossFittedRewardModel.fit(
        background.log, background.settled_sample, features, False, policies.config, threads
    )


def _safe_features(policies: PolicySet) -> Kinds:
    """Return the features that the reward model may use: those that seem not to depend on the action."""
    log = policies.background.log
    unsafe = leaks.outcome_features(policies.background.settled_sample, log.kinds)
    if log.kinds and not log.roles.estimates_propensity:
        sample = policies.study.sample
        targets = [target for target in policies.targets.values() if not isinstance(target, LoggerTarget)]
        probabilities = [logged_action_probabilities(target, sample) for target in targets]
        unsafe += leaks.action_dependent_features(sample, log.kinds, probabilities)
    return {name: kind for name, kind in log.kinds.items() if name not in unsafe}
