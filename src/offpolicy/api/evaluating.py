"""The public function `evaluate`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from threadpoolctl import threadpool_limits

from offpolicy.api.naming import POLICY_ARGUMENT
from offpolicy.api.outside import OutsidePolicy
from offpolicy.api.preparing import prepare
from offpolicy.api.ranking import evaluate_on_demos
from offpolicy.api.reading import LOG_ARGUMENT, PROGRESS_ARGUMENT, Demos, Log, LogLike, as_log
from offpolicy.api.results import Evaluation
from offpolicy.data.workers import Progress, silent
from offpolicy.errors import InputError, require
from offpolicy.evaluation.analyses.readout import readout
from offpolicy.evaluation.judging.evaluator import early_measurements
from offpolicy.options.declare import Names, from_arguments
from offpolicy.options.docstrings import documented
from offpolicy.options.judging import USUAL_LEVEL, EstimatorName, EvaluationOptions
from offpolicy.options.running import RunOptions


@documented(
    EvaluationOptions, RunOptions, log=LOG_ARGUMENT, policy=POLICY_ARGUMENT, progress=PROGRESS_ARGUMENT
)
def evaluate(  # noqa: D417
    log: LogLike | None = None,
    policy: Any = None,
    *,
    demos: Demos | Any = None,
    target_probability: Any = None,
    target_action: Any = None,
    estimator: EstimatorName = "auto",
    level: float = USUAL_LEVEL,
    require: Literal["better"] | None = None,
    against: Any = None,
    by: Names = (),
    guard: Sequence[str] | str = (),
    cost: Mapping[Any, float] | str | None = None,
    budget: float | None = None,
    anytime: bool | None = None,
    reward_model: Any = None,
    seed: int = 0,
    threads: int | None = None,
    cluster: str | None = None,
    progress: Progress = silent,
) -> Any:
    """Estimate from a log what a policy would earn, compare it with a baseline, and decide whether to ship.

    Give exactly one of `policy`, `target_probability` and `target_action`.

    Args:
        demos: In place of a log, later sequences or baskets, as `Demos` or anything that `read_demos` takes.
            The result is then a `Ranking`: how well an embedding policy foretells their items.
        target_probability: In place of a policy, its probability of each logged action: a column's name, or
            an array with a value for each row of the log.
        target_action: In place of a policy, the action that it would take in each row, likewise.

    Returns:
        An `Evaluation`: the policy's value and its lift over the baseline, with their intervals, the decision
        and any warnings. A log that cannot judge the policy gives the verdict "unsupported", and no error.

    Raises:
        InputError: The log is bad, an option is out of range, or the policy does not fit the log.

    Examples:
        >>> import numpy as np
        >>> import offpolicy as op
        >>> rng = np.random.default_rng(0)  # a simulated A/B test, in which mail works better
        >>> action = rng.choice(["mail", "call"], 2000)
        >>> reward = rng.binomial(1, np.where(action == "mail", 0.6, 0.2))
        >>> log = {"action": action, "reward": reward, "propensity": [0.5] * 2000}
        >>> result = op.evaluate(log, "always:mail")
        >>> round(result.value, 1), round(result.lift, 1), result.decision
        (0.6, 0.2, 'ship')
    """
    options = from_arguments(EvaluationOptions, locals())
    run = from_arguments(RunOptions, locals())
    if isinstance(log, Demos) and demos is None:
        log, demos = None, log
    if demos is not None:
        for_logs = {"log": log, "target_probability": target_probability, "target_action": target_action}
        return evaluate_on_demos(demos, policy, options, seed, for_logs)
    if log is None:
        raise InputError("Nothing to evaluate on: give a log, or --demos.")
    target = _only_target(policy, target_probability, target_action)
    log = as_log(log, cluster, threads)

    with threadpool_limits(1):
        early = None
        preview = log._preview
        if preview is not None:
            # The rows are checked in the same pass that sums them. The sums can be kept only if the first
            # rows had shown every action and logger; otherwise the checked log gets a pass of its own.
            first = prepare(log, [target], options, run, progress)
            findings = early_measurements(
                first.study, first.policies[0], first.config, first.threads, progress
            )
            early = findings if preview.was_foreseen else None
            log = Log(preview.completed(), log._sources)
        prepared = prepare(log, [target], options, run, progress)
        (measured,) = prepared.measure(early)
        judgement = readout(measured, prepared.threads)

    shown_options = {
        "target": prepared.policies[0].name,
        "estimator": estimator,
        "level": level,
        "against": against,
        "by": by or None,
        "guard": guard or None,
        "cost": cost,
        "budget": budget,
        "require": require,
        "anytime": prepared.config.anytime or None,
        "seed": seed,
    }
    details = replace(judgement._details, call=call_text("evaluate", log, shown_options))
    return Evaluation(**vars(replace(judgement, _details=details)))


def _only_target(policy: Any, probability: Any, action: Any) -> Any:
    """Return what is to be evaluated, as `prepare` takes it, and refuse a call with none or with several."""
    given = [target for target in (policy, probability, action) if target is not None]
    require(len(given) == 1, "Name one target: --policy, --target-probability or --target-action.")
    return OutsidePolicy(probability, action) if policy is None else policy


def call_text(verb: str, log: Log | None, options: dict[str, Any]) -> str:
    """Spell out a call of a public function, for the foot of a report that is made from Python.

    Only options with plain values are shown.
    """
    arguments = [repr(log)]
    for name, value in options.items():
        if isinstance(value, str | int | float | list | tuple | dict):
            arguments.append(f"{name}={value!r}")
    return f"offpolicy.{verb}({', '.join(arguments)})"
