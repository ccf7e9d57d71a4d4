"""The function `learn`, which translates its arguments for `offpolicy.learning` and wraps the result."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from threadpoolctl import threadpool_limits

from offpolicy.api import naming
from offpolicy.api.evaluating import call_text
from offpolicy.api.policy import Policy, load
from offpolicy.api.reading import PROGRESS_ARGUMENT, Demos, Log, LogLike, Path, as_demos, as_log, usable
from offpolicy.api.results import Evaluation, LearnResult
from offpolicy.data.workers import Progress, Threads, silent
from offpolicy.errors import InputError
from offpolicy.evaluation.config import EvaluationConfig
from offpolicy.learning.procedure.checks import check_judging, check_method
from offpolicy.learning.procedure.run import LearningProcedure
from offpolicy.learning.request import Request
from offpolicy.logs.log import LogData
from offpolicy.options.declare import Names, from_arguments
from offpolicy.options.docstrings import documented
from offpolicy.options.judging import USUAL_LEVEL, EstimatorName, JudgingOptions
from offpolicy.options.learning import (
    Divergence,
    GivenSettings,
    LearningOptions,
    NceLoss,
    SearchStart,
    Support,
    TableSharing,
)
from offpolicy.options.running import RunOptions
from offpolicy.policies.file import StoredPolicy


@documented(LearningOptions, JudgingOptions, GivenSettings, RunOptions, progress=PROGRESS_ARGUMENT)
def learn(  # noqa: D417
    log: LogLike | None = None,
    *,
    method: str = "auto",
    test: float | None = None,
    require: Literal["better"] | None = None,
    against: Any = None,
    by: Names = (),
    level: float = USUAL_LEVEL,
    estimator: EstimatorName = "auto",
    progressive: bool = False,
    cost: Mapping[Any, float] | str | None = None,
    budget: float | None = None,
    guard: Sequence[str] | str = (),
    demos: Demos | Any = None,
    warm_start: Policy | Path | None = None,
    memory: int | None = None,
    support: Support = "logged",
    l2: float | None = None,
    clip: float | None = None,
    variance_penalty: float | None = None,
    divergence: Divergence | None = None,
    start: SearchStart | None = None,
    temperature: float | None = None,
    depth: int | None = None,
    dim: int | None = None,
    negatives: int | None = None,
    alpha: float | None = None,
    tie: float | None = None,
    epochs: int | None = None,
    nce_loss: NceLoss | None = None,
    tables: TableSharing | None = None,
    seed: int = 0,
    threads: int | None = None,
    cluster: str | None = None,
    progress: Progress = silent,
) -> LearnResult:
    """Learn a policy from a log of past decisions, from demos, or from both.

    Some rows of the log are held out. Methods, and the settings that you do not give, are compared on the
    rest. The best is refitted, and is then judged once on the held-out rows.

    Args:
        log: A `Log`, or anything that `read_log` takes, which is then read with its defaults. Leave it out
            to learn from demos alone.
        demos: Sequences or baskets of items that people made, as `Demos` or anything that `read_demos`
            takes. Beside a log, they need one whose context is an item.
        warm_start: An embedding policy, or its file, to go on from. It learns the new demos, rows and items,
            and keeps the rest. What it has learned from already is told by its times, and is left out.

    Returns:
        The policy, how it was chosen, and its verdict on the held-out rows.

    Raises:
        InputError: If the log cannot be read or is too small to split, or the options do not go with it.

    Example:
        In this simulated A/B test, a coupon pays in Oslo and a gift pays in Lima.

        >>> import numpy as np
        >>> import offpolicy as op
        >>> rng = np.random.default_rng(0)
        >>> city = rng.choice(["Oslo", "Lima"], 1000)
        >>> action = rng.choice(["coupon", "gift"], 1000)
        >>> pays = (city == "Oslo") == (action == "coupon")
        >>> reward = rng.random(1000) < np.where(pays, 0.7, 0.1)
        >>> log = op.read_log({"city": city, "action": action, "reward": reward}, propensity=0.5)
        >>> result = op.learn(log, method="crm")
        >>> result.evaluation.decision
        'ship'
        >>> result.policy.decide({"city": "Lima"}).action
        'gift'
    """
    options = from_arguments(LearningOptions, locals())
    given = from_arguments(GivenSettings, locals())
    judging = from_arguments(JudgingOptions, locals())
    if log is None and demos is None:
        raise InputError("Nothing to learn from: give a log, --demos, or both.")

    opened = None if log is None else as_log(log, cluster, threads)
    data = (
        None if opened is None else naming.with_columns(opened, usable(opened, cluster, threads), [against])
    )
    request = Request.of(options, given, seed, data, _stored_policy(warm_start))
    check_judging(request, judging, has_log=data is not None)
    if judging.by and (data is None or not (request.test or request.progressive)):
        raise InputError("--by divides the lift on the test rows, so it needs a log and a --test above 0.")
    demo_data = None if demos is None else as_demos(demos)._data
    check_method(request, data, demo_data)

    call = _call_text(opened, request, judging)
    procedure = LearningProcedure(request, demo_data, Threads(threads), progress, call)
    with threadpool_limits(1):
        if opened is None or data is None:
            outcome = procedure.on_demos()
        else:
            outcome = procedure.on_log(*_with_judging(opened, data, judging, request.seed))
    return LearnResult(
        **vars(outcome.summary),
        evaluation=None if outcome.judgement is None else Evaluation(**vars(outcome.judgement)),
        policy=Policy(outcome.stored, baseline_file=naming.file_of(against)),
    )


def _stored_policy(given: Policy | Path | None) -> StoredPolicy | None:
    """Return what a policy holds, opening its file if need be."""
    if given is None:
        return None
    return (given if isinstance(given, Policy) else load(given))._saved


def _with_judging(
    log: Log, data: LogData, judging: JudgingOptions, seed: int
) -> tuple[LogData, EvaluationConfig]:
    """Resolve the baseline, costs and guards against a log. Return its data with any guarded outcomes too."""
    config = EvaluationConfig(
        estimator=judging.estimator, level=judging.level, require=judging.require, seed=seed
    )
    data, config = naming.with_constraints(
        log, data, config, judging.guard, judging.cost, judging.budget, judging.by
    )
    return data, replace(config, against=naming.against(judging.against, log, data))


def _call_text(log: Log | None, request: Request, judging: JudgingOptions) -> str:
    """Return the call as Python text, for the foot of a report."""
    arguments = {
        "method": request.method,
        "test": request.test,
        "progressive": request.progressive,
        "support": request.support,
        "seed": request.seed,
        **request.given_settings(),
        "require": judging.require,
        "against": judging.against,
        "by": judging.by or None,
        "guard": judging.guard or None,
        "cost": judging.cost,
        "budget": judging.budget,
        "estimator": None if judging.estimator == "auto" else judging.estimator,
    }
    return call_text("learn", log, arguments)
