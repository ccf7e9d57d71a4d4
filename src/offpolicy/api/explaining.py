"""The public function `explain`."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from threadpoolctl import threadpool_limits

from offpolicy.api import naming
from offpolicy.api.late_roles import has_outcome
from offpolicy.api.preparing import PreparedEvaluation, prepare
from offpolicy.api.reading import LOG_ARGUMENT, LogLike, as_log
from offpolicy.api.results import Explanation
from offpolicy.data.notices import Notice, listed
from offpolicy.errors import require
from offpolicy.evaluation.config import EvaluationConfig
from offpolicy.evaluation.gate.requirements import OWN_LOG
from offpolicy.evaluation.guards import Guard
from offpolicy.evaluation.judging.choices import sample_for
from offpolicy.evaluation.judging.evaluator import measure_policies
from offpolicy.evaluation.measuring.study import Study
from offpolicy.evaluation.results import Decision, EvaluationResult, SampledChoices
from offpolicy.evaluation.targets import NamedPolicy, PolicyTarget
from offpolicy.learning.rules import handover, tree_search
from offpolicy.learning.rules.explaining import Segments, explained
from offpolicy.learning.rules.handover import SqlTarget
from offpolicy.learning.rules.sql import in_sql
from offpolicy.learning.rules.sql_columns import spellings_of
from offpolicy.learning.rules.surrogate import Explainer
from offpolicy.logs.checks.fingerprint import total_hash
from offpolicy.logs.log import LogData
from offpolicy.logs.splits import FOLDS
from offpolicy.options.declare import from_arguments
from offpolicy.options.docstrings import documented
from offpolicy.options.judging import USUAL_LEVEL, EvaluationOptions
from offpolicy.options.running import RunOptions
from offpolicy.policies.rules import tests
from offpolicy.reporting.headline import headline, main_comparison


@documented(EvaluationOptions, RunOptions, log=LOG_ARGUMENT, policy=naming.POLICY_ARGUMENT)
def explain(  # noqa: D417
    policy: Any,
    log: LogLike,
    *,
    against: Any = None,
    depth: int | None = None,
    level: float = USUAL_LEVEL,
    force: bool = False,
    seed: int = 0,
    threads: int | None = None,
    cluster: str | None = None,
) -> Explanation:
    """Describe a policy as a few segments of a log, each with its action and its lift, and as SQL.

    The segments are the leaves of a small decision tree that imitates the policy, as in its report. Their
    lifts add up to that of `evaluate`, with any costs and budget that the policy was learned with. On the log
    that the policy learned from, they come from the rows that `learn` held out for its test.

    Where the SQL differs from the policy, it is evaluated on those rows as a policy of its own, with the
    policy's costs and guards. Each slot of a slate gets segments, with no lifts. Only single actions get SQL.

    Args:
        depth: The most conditions in a segment's rule, which is the depth of the tree. Default: that of a
            policy of rules, and otherwise 3, or for a slate's slot at most 2.
        force: Whether to give the SQL even if it differs from the policy and does not ship. Otherwise `sql`
            is then None.

    Returns:
        The segments, how closely they follow the policy, and the SQL. `to_pandas()` gives a table.

    Raises:
        InputError: The log is bad; the policy does not fit it, or is only a column of probabilities; or the
            actions are label sets.

    Examples:
        >>> import numpy as np
        >>> import offpolicy as op
        >>> rng = np.random.default_rng(0)  # a simulated A/B test, in which calls work better in Oslo
        >>> city = rng.choice(["Oslo", "Lima"], 2000, p=[0.7, 0.3])
        >>> action = rng.choice(["mail", "call"], 2000)
        >>> reward = rng.binomial(1, np.where((city == "Oslo") == (action == "call"), 0.6, 0.2))
        >>> log = {"city": city, "action": action, "reward": reward, "propensity": [0.5] * 2000}
        >>> def by_city(rows):
        ...     return rows["city"].map({"Lima": "mail", "Oslo": "call"})
        >>> op.explain(by_city, log).to_pandas()[["rule", "action"]]
                   rule action
        0  city is Oslo   call
        1  city is Lima   mail
    """
    options = EvaluationOptions(against=against, level=level)
    run = from_arguments(RunOptions, locals())
    if depth is not None:
        tree_search.check_depth(depth)
    log = as_log(log, cluster, threads)
    require(
        log._data.space.is_enumerable, "explain describes single actions, slates and amounts, not label sets."
    )
    with threadpool_limits(1):
        prepared = prepare(log, [policy], options, run)
        constraints = _constraints_of_policy(prepared)
        prepared = replace(prepared, data=constraints.data)
        require(
            prepared.policies[0].target.has_full_distribution,
            f"{policy} does not say which action a row gets, so it cannot be explained.",
        )
        segments = _explained(prepared, constraints, depth, force)
    return Explanation(**vars(segments))


@dataclass(frozen=True)
class _PolicyConstraints:
    """The guards, costs and budget that a policy was learned with, which its SQL must keep to as well.

    Attributes:
        data: The log's data, with the guarded columns as outcomes.
        config: The configuration with those constraints, and as yet no baseline.
        missing_outcomes: The guarded columns that this log lacks.
    """

    data: LogData
    config: EvaluationConfig
    missing_outcomes: list[str]


@dataclass(frozen=True)
class _TestRows:
    """The rows of the log on which lifts are estimated.

    Attributes:
        study: Those rows: the ones that the policy did not learn from, as far as they can be told.
        prepared: The evaluation of the whole log, which gives the reward model and the warnings.
        notices: A warning if the policy did learn from these rows.
    """

    study: Study
    prepared: PreparedEvaluation
    notices: list[Notice]

    def judge(self, policy: NamedPolicy, config: EvaluationConfig) -> EvaluationResult:
        """Evaluate a policy on these rows."""
        whole = self.prepared
        (measured,) = measure_policies(self.study, [policy], config, whole.threads, background=whole.study)
        return measured.judgement()


def _constraints_of_policy(prepared: PreparedEvaluation) -> _PolicyConstraints:
    """Apply the prepared policy's own constraints to the log."""
    (policy,) = prepared.policies
    guards = []
    missing_outcomes = []
    for text in dict.fromkeys(policy.guards):
        column = Guard.parse(text).column
        if has_outcome(prepared.log, column):
            guards.append(text)
        else:
            missing_outcomes.append(column)
    pricing = policy.target.policy.pricing if isinstance(policy.target, PolicyTarget) else None
    costs = {name: pricing.cost_of(name) for name in prepared.data.actions.tolist()} if pricing else None
    budget = pricing.budget if pricing else None
    data, config = naming.with_constraints(
        prepared.log, prepared.data, prepared.config_without_baseline, guards, costs, budget
    )
    return _PolicyConstraints(data, config, missing_outcomes)


def _explained(
    prepared: PreparedEvaluation, constraints: _PolicyConstraints, depth: int | None, force: bool
) -> Segments:
    """Fit the tree, estimate its segments' lifts, and add the SQL unless it is to be withheld."""
    (policy,) = prepared.policies
    sample = sample_for(prepared.study, policy.target, prepared.config.seed)
    test_rows = _test_rows(prepared)
    # `_test_rows` has dealt with rows that the policy learned from, so the evaluation need not look for them.
    config = replace(prepared.config, costs=constraints.config.costs)
    evaluation = test_rows.judge(replace(policy, fingerprint=None), config)
    segments, explainer = explained(sample, evaluation, depth)
    # The evaluation's own warnings are passed on where they say why there are no lifts to believe.
    notices = prepared.study.notices if main_comparison(evaluation) else evaluation.warnings
    segments = replace(segments, warnings=[*test_rows.notices, *notices])

    if explainer is not None and sample.space.is_single_choice:
        spellings = spellings_of(prepared.log._sources, tests(explainer.tree))
        segments = replace(segments, sql=in_sql(explainer.tree, explainer.actions, spellings))
        decision_and_reason = _decision_on_sql(explainer, sample, segments, test_rows, constraints)
        if decision_and_reason is not None:
            segments = handover.judged(segments, *decision_and_reason, force)
        segments = handover.unless_unreadable(segments, spellings.values(), force)

    usable_features = tree_search.usable(sample.kinds)
    left_out = [name for name in policy.target.need.features if name not in usable_features]
    if left_out:
        message = f"Segments are made of numbers and categories, so they leave out {listed(left_out)}."
        segments = replace(segments, warnings=[*segments.warnings, Notice("unused-features", message)])
    return segments


def _test_rows(prepared: PreparedEvaluation) -> _TestRows:
    """Return the whole log or, if the policy learned from it, the rows that `learn` held out."""
    (policy,) = prepared.policies
    study = prepared.study
    need = policy.target.need
    if policy.fingerprint is None:
        return _TestRows(study, prepared, [])
    traces = study.log.total(partial(policy.fingerprint.traces, need.features), need)
    if traces is None or not policy.fingerprint.recognises(traces):
        return _TestRows(study, prepared, [])
    if policy.tested is not None:
        # The same split gives the same rows only if the log is read as it was then, which their hash shows.
        held_out = study.log.where(partial(policy.tested.split.among, range(FOLDS, FOLDS + 1)))
        hash_of_rows = held_out.total(partial(total_hash, need.features), need) or 0
        if hash_of_rows % 2**64 == policy.tested.total:
            return _TestRows(study.part(held_out, need), prepared, [])
    message = (
        "The policy learned from these rows, so the lifts flatter it. Explain it on a later log, or on "
        "this one exactly as `learn` read it, with a --test above 0."
    )
    return _TestRows(study, prepared, [Notice(OWN_LOG, message)])


def _decision_on_sql(
    explainer: Explainer,
    sample: SampledChoices,
    segments: Segments,
    test_rows: _TestRows,
    constraints: _PolicyConstraints,
) -> tuple[Decision, str] | None:
    """Decide whether the SQL may ship, and say why. Return None if it does what the policy does."""
    prepared = test_rows.prepared
    sql = SqlTarget(explainer)
    if sample.rows.contexts.eligible is not None:
        count = prepared.study.log.total(sql.ineligible_rows, sql.need)
        if count:
            reason = (
                f"It knows nothing of eligible actions, and gives {count:,} rows one that they may not have."
            )
            return "do-not-ship", reason
    if segments.is_faithful:
        return None
    if constraints.missing_outcomes:
        return "keep-testing", f"The log lacks the guarded {listed(constraints.missing_outcomes)}."
    if test_rows.notices:
        return "keep-testing", test_rows.notices[0].message
    config = replace(constraints.config, against=prepared.config.against)
    judgement = test_rows.judge(NamedPolicy("the SQL", sql), config)
    return judgement.decision, headline(judgement)
