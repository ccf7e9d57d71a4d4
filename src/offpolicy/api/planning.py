"""The public function `plan`."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from offpolicy.api import naming
from offpolicy.api.preparing import PreparedEvaluation, prepare
from offpolicy.api.reading import LOG_ARGUMENT, PROGRESS_ARGUMENT, LogLike, as_log
from offpolicy.api.results import Plan
from offpolicy.data.workers import Progress, silent
from offpolicy.errors import require
from offpolicy.evaluation.analyses import planning
from offpolicy.evaluation.measuring.study import SAMPLE_ROWS
from offpolicy.learning.single_action import action_ranks
from offpolicy.models.encoding.rows import Encoding
from offpolicy.options.declare import from_arguments
from offpolicy.options.docstrings import documented
from offpolicy.options.judging import USUAL_LEVEL, EvaluationOptions
from offpolicy.options.running import RunOptions


@documented(
    EvaluationOptions, RunOptions, log=LOG_ARGUMENT, policy=naming.POLICY_ARGUMENT, progress=PROGRESS_ARGUMENT
)
def plan(  # noqa: D417
    log: LogLike,
    policy: Any,
    *,
    lift: float,
    explore: float | None = None,
    against: Any = None,
    level: float = USUAL_LEVEL,
    seed: int = 0,
    threads: int | None = None,
    cluster: str | None = None,
    progress: Progress = silent,
) -> Plan:
    """Estimate from a pilot log how many decisions would detect a lift, with 80% power.

    It answers both for decisions that are logged as the pilot was, and for a live A/B test.

    Args:
        lift: The least gain per decision that is worth detecting, in the reward's own units.
        explore: A share of random decisions, above 0 and at most 1. With it, the plan is for the log that the
            policy itself would write, and for using that log to evaluate the best single action. It does not
            go with `against`.

    Returns:
        The numbers of decisions needed and, with `explore`, the reward per decision that exploring gives up.

    Raises:
        InputError: The log is bad, an option is out of range, or the policy does not fit the log.

    Examples:
        >>> import numpy as np
        >>> import offpolicy as op
        >>> rng = np.random.default_rng(0)  # a simulated A/B test, in which mail works better
        >>> action = rng.choice(["mail", "call"], 2000)
        >>> reward = rng.binomial(1, np.where(action == "mail", 0.6, 0.2))
        >>> log = {"action": action, "reward": reward, "propensity": [0.5] * 2000}
        >>> small, large = (op.plan(log, "always:mail", lift=lift) for lift in (0.01, 0.05))
        >>> small.rows > 10 * large.rows
        True
    """
    options = EvaluationOptions(against=against, level=level, anytime=False)
    run = from_arguments(RunOptions, locals())
    require(
        0 < lift < math.inf,
        f"--lift is the gain for each decision that is worth finding, above 0, not {lift}.",
    )
    if explore is not None:
        require(0 < explore <= 1, f"--explore is a share above 0 and at most 1, not {explore}.")
        require(against is None, "--explore plans a log against its own policy, so it takes no --against.")
    log = as_log(log, cluster, threads)

    with threadpool_limits(1):
        prepared = prepare(log, [policy], options, run, progress)
        if explore is None:
            (measured,) = prepared.measure()
            sizes = planning.plan(measured, lift)
        else:
            require(
                prepared.policies[0].target.has_full_distribution,
                f"--explore needs all of a policy's probabilities, which {policy} does not give.",
            )
            sizes = _plan_exploring(prepared, lift, explore)
    return Plan(**vars(sizes))


def _plan_exploring(prepared: PreparedEvaluation, lift: float, explore: float) -> planning.SampleSizes:
    """Plan the log that the policy would write if it explored, to evaluate the best single action."""
    data = prepared.data
    require(
        data.space.is_single_choice,
        f"--explore plans for the best single action, so it does not go with {data.space.plural}.",
    )
    (policy,) = prepared.policies
    prepared = replace(prepared, policies=[policy, naming.named("uniform", prepared.log, data)])
    measured_policy, measured_uniform = prepared.measure()

    sample = prepared.study.log.sample(SAMPLE_ROWS, policy.target.need, prepared.config.seed)
    one_fold = np.zeros(len(sample), int)
    decisions = Encoding.fit(data, sample, {}).decisions(sample, one_fold)
    best_action = int(action_ranks(decisions).argmax())
    return planning.plan_exploring(
        measured_policy, measured_uniform, sample, policy.target, best_action, lift, explore
    )
