"""The policies that one pass measures: the subjects, and every policy that a baseline may be made of."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from offpolicy.evaluation.baselines import AT_RANDOM, CHEAPEST, UNEXPLORED
from offpolicy.evaluation.config import EvaluationConfig
from offpolicy.evaluation.estimators.estimates import TARGET
from offpolicy.evaluation.judging.choices import choices_of
from offpolicy.evaluation.measuring.selection import listed_estimators
from offpolicy.evaluation.measuring.slate_selection import choose_slate_weights
from offpolicy.evaluation.measuring.study import Study, unexplored_column
from offpolicy.evaluation.slate_weights import SlateWeights
from offpolicy.evaluation.targets import (
    GREEDY_PROPENSITY,
    GreedyLoggerTarget,
    NamedPolicy,
    ProbabilityTarget,
    Target,
    cheapest_policy,
    one_sided_smoothings,
    untargeted_policy,
)
from offpolicy.logs.columns.roles import PROBABILITY_OF

MIN_GREEDY_CONTEXTS = 0.7
"""The loggers' greedy policy is measured only if, for some logger, this share of the sampled contexts seems
to have an action with a propensity above one half."""


def assign_keys(subjects: Sequence[NamedPolicy]) -> dict[str, NamedPolicy]:
    """Give each subject a key, keeping their order. The first with a full distribution gets `TARGET`."""
    first = next((index for index, subject in enumerate(subjects) if subject.target.has_full_distribution), 0)
    keys = [TARGET if index == first else f"candidate {index}" for index in range(len(subjects))]
    return dict(zip(keys, subjects, strict=True))


@dataclass(frozen=True)
class PolicySet:
    """The policies of one evaluation, and how they can be estimated on its log.

    Attributes:
        study: The rows to evaluate on.
        background: The log that those rows are part of, which may be the same. The reward model and the
            checks use it.
        subjects: The policies under evaluation, by the keys that `assign_keys` gives them.
        config: The options of the evaluation.
    """

    study: Study
    background: Study
    subjects: Mapping[str, NamedPolicy]
    config: EvaluationConfig

    @property
    def targets(self) -> dict[str, Target]:
        """The subjects' policies, by their keys."""
        return {key: subject.target for key, subject in self.subjects.items()}

    @cached_property
    def baselines(self) -> dict[str, Target]:
        """The other policies to measure, by their keys: possible baselines, and one-sided smoothings."""
        log = self.study.log
        policies = dict(self.config.baselines)
        for key, target in (self.targets | self.config.baselines).items():
            policies |= one_sided_smoothings(key, target, log.space)

        costs = self.config.costs
        if costs is not None and costs.budget is not None:
            costs.require_affordable(costs.least(self.study.sample, log.space))
            policies[CHEAPEST] = cheapest_policy(log, costs)
            subject = self.targets[TARGET]
            # For single actions, the frontier finds the best untargeted policy.
            if not log.space.is_single_choice and len(self.subjects) == 1 and subject.has_full_distribution:
                mix = choices_of(subject, self.study.settled_sample).mix
                policies[AT_RANDOM] = untargeted_policy(log, mix[: len(log.actions)])

        if column := unexplored_column(log):
            policies[UNEXPLORED] = ProbabilityTarget(PROBABILITY_OF + column)
        elif _may_have_greedy_policy(self.study):
            policies[UNEXPLORED] = GreedyLoggerTarget()
        return policies

    @property
    def all_policies(self) -> dict[str, Target]:
        """The `targets` and the `baselines` together."""
        return self.targets | self.baselines

    @cached_property
    def slate_weights(self) -> SlateWeights | None:
        """How the rows are weighted, if this is a log of slates."""
        return choose_slate_weights(
            self.study.log, self.background.sample, self.config.slate_weighting, self.all_policies
        )

    @property
    def model_sees_action(self) -> bool:
        """Whether the reward model may use the action, and not only the context.

        That needs the target's full distribution. In a slate it needs every policy's, because what the model
        expects of one policy depends on the logged items above, and so is no control variate for another.
        """
        if self.slate_weights is None:
            return self.targets[TARGET].has_full_distribution
        all_are_known = all(policy.has_full_distribution for policy in self.all_policies.values())
        return self.slate_weights.allows_item_model and all_are_known

    def estimator_names(self, key: str) -> list[str]:
        """Return the estimators that a subject's result lists, or refuse the one that was requested."""
        return listed_estimators(self.study.log, self.targets[key], self.config, self.model_sees_action)


def _may_have_greedy_policy(study: Study) -> bool:
    """Return whether some logger seems to give one action over half the probability in most contexts."""
    if study.log.space.is_continuous:  # a density favours no single amount
        return False
    rows = study.sample
    # A row that took such an action stands for 1 / propensity contexts that have one.
    contexts = np.where(rows.propensity > GREEDY_PROPENSITY, rows.weight / rows.propensity, 0)
    greedy_contexts = np.bincount(rows.logger, contexts)
    all_contexts = np.bincount(rows.logger, rows.weight)
    return bool((greedy_contexts > MIN_GREEDY_CONTEXTS * all_contexts).any())
