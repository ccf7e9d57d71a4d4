"""The entry points of an evaluation, of one policy or several.

Call `prepare_study`, then `measure_policies`, and then `judgement()` on each policy that it returns.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from offpolicy.data.notices import Notice
from offpolicy.data.workers import Progress, Threads, silent
from offpolicy.evaluation.baselines import ContrastSide
from offpolicy.evaluation.config import EvaluationConfig
from offpolicy.evaluation.contrasts import ContrastBuilder
from offpolicy.evaluation.diagnostics.exploration import (
    candidate_winners,
    has_full_support,
    max_unlogged_share,
)
from offpolicy.evaluation.estimators.estimates import LOGGED, KnownSupport
from offpolicy.evaluation.gate.baseline_selection import BaselineSelection
from offpolicy.evaluation.gate.lifts import LiftTester
from offpolicy.evaluation.gate.spending import Spending
from offpolicy.evaluation.intervals.confidence import Confidence
from offpolicy.evaluation.judging.caveats import policy_notices
from offpolicy.evaluation.judging.disagreement import logger_disagreement
from offpolicy.evaluation.judging.judgement import MeasuredPolicy
from offpolicy.evaluation.judging.policy_set import PolicySet, assign_keys
from offpolicy.evaluation.judging.summing import sum_log, with_fitted_tails
from offpolicy.evaluation.measuring.measure import COST, Measurements
from offpolicy.evaluation.measuring.selection import headline_estimator
from offpolicy.evaluation.measuring.study import Study, unexplored_column
from offpolicy.evaluation.sums import Sums
from offpolicy.evaluation.targets import (
    LoggerTarget,
    NamedPolicy,
    PiecewiseTarget,
    logged_action_probabilities,
)
from offpolicy.logs.loading.reading import VARIES_WITHIN_SLATES
from offpolicy.logs.log import LogData


def prepare_study(
    log: LogData,
    subjects: Sequence[NamedPolicy],
    config: EvaluationConfig,
    threads: Threads,
    progress: Progress = silent,
    judged_share: float = 1.0,
) -> Study:
    """Work out a log's design and, if it has none, its propensities, in order to evaluate these subjects.

    `judged_share` is the share of the rows, from the latest, that the verdict will rest on.
    """
    targets = [*(subject.target for subject in subjects), *config.baselines.values()]
    study = Study.of(log, (target.need for target in targets), config.seed, judged_share)
    return study.with_propensities(threads, progress)


def early_measurements(
    study: Study, subject: NamedPolicy, config: EvaluationConfig, threads: Threads, progress: Progress
) -> Measurements | None:
    """Sum a log of which only a preview has been checked, so that one pass both checks and sums its rows.

    The result is for the `early` argument of `measure_policies`.
    """
    return sum_log(PolicySet(study, study, assign_keys([subject]), config), threads, progress)


def measure_policies(
    study: Study,
    subjects: Sequence[NamedPolicy],
    config: EvaluationConfig,
    threads: Threads,
    progress: Progress = silent,
    background: Study | None = None,
    early: Measurements | None = None,
) -> list[MeasuredPolicy]:
    """Measure some policies in one pass over a log, and return them in the same order, ready to be judged.

    Args:
        study: The rows to evaluate on.
        subjects: The policies to evaluate.
        config: The options of the evaluation.
        threads: The threads that fit the reward model.
        progress: Is told of each step as it begins.
        background: A larger log that these rows are part of, for the reward model and the warnings.
        early: The result of `early_measurements`. It spares the pass, if it was made under the same design.
    """
    log_notices = (background or study).notices
    if background is None:  # a feature that varies within slates harms only learning, not a verdict
        log_notices = [notice for notice in log_notices if notice.code != VARIES_WITHIN_SLATES]
    if config.costs is not None:
        study = study.with_transformed_log(config.costs.subtracted_from(study.log))
        if background is not None:
            background = background.with_transformed_log(config.costs.subtracted_from(background.log))
    policies = PolicySet(study, background or study, assign_keys(subjects), config)

    if early and study.design.has_same_cells_and_buckets(early.sums.design):
        measurements: Measurements | None = early.with_design(study.design)
    else:
        measurements = sum_log(policies, threads, progress)
    assert measurements is not None
    measurements = with_fitted_tails(measurements, policies.background.sample)

    builders = _contrast_builders(policies, measurements.sums)
    disagreement = logger_disagreement(list(builders.values()))
    if disagreement:  # the loggers' rows may not be pooled after all
        design = replace(study.design, cells=study.design.cells.with_loggers_apart())
        measurements = measurements.with_design(design)
        builders = _contrast_builders(policies, measurements.sums)

    confidences = _confidences(policies)
    return [
        _measured_policy(policies, key, measurements, builder, confidences[key], disagreement + log_notices)
        for key, builder in builders.items()
    ]


def _contrast_builders(policies: PolicySet, sums: Sums) -> dict[str, ContrastBuilder]:
    """Return each subject's contrast builder on the settled rows, by the subject's key."""
    log = policies.study.log
    logger_codes = np.arange(len(log.loggers))
    headline = headline_estimator(log, sums.design, policies.config)
    is_full_support = has_full_support(policies.study.sample, log.space)
    builders = {}
    for key, target in policies.targets.items():
        if isinstance(target, LoggerTarget):  # its value is its own rows' mean, with no reward model
            subject = ContrastSide(LOGGED, logger_codes == target.code)
            estimator = replace(headline, formula="snips")
        else:
            subject = ContrastSide(key, np.ones(len(log.loggers), bool))
            estimator = headline
        max_unseen = _max_unseen(policies, key)
        builders[key] = ContrastBuilder(
            sums=sums,
            subject=subject,
            estimator=estimator,
            included=sums.design.cells.is_settled,
            is_textbook=policies.config.formula != "auto",
            trusts_model=log.roles.estimates_propensity,
            support=KnownSupport(is_full_support, {} if max_unseen is None else {key: max_unseen}),
            daily_variance=sums.design.daily_variance,
        )
    return builders


def _max_unseen(policies: PolicySet, key: str) -> float | None:
    """Return an upper bound on a subject's unseen probability, if the log's design gives one."""
    study = policies.study
    target = policies.targets[key]
    if policies.slate_weights:
        return policies.slate_weights.max_unseen(key, target, study.sample)
    randomises_units = any(unit.shares_draws for unit in study.design.units)
    if randomises_units and study.log.space.is_single_choice and study.sample.contexts.eligible is None:
        return max_unlogged_share(study.sample, logged_action_probabilities(target, study.sample))
    return None


def _confidences(policies: PolicySet) -> dict[str, Confidence]:
    """Return the confidence at which each subject is tested, by its key.

    An outside policy may be the winner that an adaptive logger picked on these very rows, so its error rate
    is divided among the actions that could have won.
    """
    confidences = dict.fromkeys(policies.subjects, policies.config.confidence)
    outside_keys = [key for key, subject in policies.subjects.items() if _has_unknown_origin(subject)]
    study = policies.background
    if outside_keys and not study.log.roles.estimates_propensity:
        winners = candidate_winners(study.sample, study.design)
        for key in outside_keys:
            confidences[key] /= winners
    return confidences


def _has_unknown_origin(subject: NamedPolicy) -> bool:
    """Return whether a policy is neither a logger nor one that this library learned."""
    return subject.fingerprint is None and not isinstance(subject.target, LoggerTarget | PiecewiseTarget)


def _measured_policy(
    policies: PolicySet,
    key: str,
    measurements: Measurements,
    builder: ContrastBuilder,
    confidence: Confidence,
    log_notices: list[Notice],
) -> MeasuredPolicy:
    """Put together what was measured of one subject, with its baselines and its warnings."""
    log = policies.study.log
    cost_sums = measurements.outcomes.get(COST)
    selection = BaselineSelection(
        tester=LiftTester(builder, confidence, log.roles.reward.sign),
        logger_names=log.loggers.tolist(),
        against=policies.config.against,
        knows_unexplored=unexplored_column(log) is not None,
        spending=None if cost_sums is None else Spending(cost_sums, policies.config.budget),
    )
    notices = policy_notices(policies.subjects[key], policies.background, measurements.traces.get(key))
    notices += log_notices
    if policies.slate_weights:
        notices += policies.slate_weights.notices(key, len(log.roles.positions))
    return MeasuredPolicy(key, policies, measurements, selection, notices)
