"""The public function `compare`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from threadpoolctl import threadpool_limits

from offpolicy.api import own
from offpolicy.api.evaluating import call_text
from offpolicy.api.preparing import prepare
from offpolicy.api.reading import LOG_ARGUMENT, PROGRESS_ARGUMENT, LogLike, as_log
from offpolicy.api.results import Leaderboard
from offpolicy.data.sources.listing import is_path
from offpolicy.data.workers import Progress, silent
from offpolicy.errors import require
from offpolicy.evaluation.analyses.leaderboard import MOST_POLICIES, leaderboard
from offpolicy.logs.log import LogData
from offpolicy.options.declare import Names, from_arguments
from offpolicy.options.docstrings import documented
from offpolicy.options.judging import USUAL_LEVEL, EstimatorName, EvaluationOptions
from offpolicy.options.running import RunOptions
from offpolicy.policies.baselines import ALWAYS

CONTROL_ARM = re.compile(r"(?i)(.*[\W_])?(control|ctrl|baseline|hold.?out|original)([\W_].*)?")
"""The name of an arm that is plainly the control, such as "Control" or "variant_0_original"."""


@documented(EvaluationOptions, RunOptions, log=LOG_ARGUMENT, progress=PROGRESS_ARGUMENT)
def compare(  # noqa: D417
    log: LogLike,
    policies: Mapping[str, Any] | Sequence[Any] | None = None,
    *,
    against: Any = None,
    by: Names = (),
    guard: Sequence[str] | str = (),
    cost: Mapping[Any, float] | str | None = None,
    budget: float | None = None,
    anytime: bool | None = None,
    estimator: EstimatorName = "auto",
    level: float = USUAL_LEVEL,
    require: Literal["better"] | None = None,
    reward_model: Any = None,
    seed: int = 0,
    threads: int | None = None,
    cluster: str | None = None,
    progress: Progress = silent,
) -> Leaderboard:
    """Evaluate several policies in one pass over a log, and rank them.

    The confidence intervals hold all at once, so picking the best of many does not flatter it.

    Args:
        policies: Up to 50 policies, as a list or as a dict by name. Each is anything that `evaluate` takes as
            its `policy`. By default each logged action is a policy "always:ACTION", as the arms of an A/B/n
            test are. An arm with a name such as "control" is then the default baseline.

    Returns:
        Each policy's value, lift and decision, and which is best. `to_pandas()` gives them as a table.

    Raises:
        InputError: The log is bad, an option is out of range, two policies have one name, or a policy does
            not fit the log.

    Examples:
        >>> import numpy as np
        >>> import offpolicy as op
        >>> rng = np.random.default_rng(0)  # a simulated A/B test, in which mail works better
        >>> action = rng.choice(["mail", "call"], 2000)
        >>> reward = rng.binomial(1, np.where(action == "mail", 0.6, 0.2))
        >>> log = {"action": action, "reward": reward, "propensity": [0.5] * 2000}
        >>> board = op.compare(log, ["always:call", "always:mail"])
        >>> board.best
        'always:mail'
        >>> board.to_pandas()["value"].round(1).to_dict()
        {'always:mail': 0.6, 'always:call': 0.2}
    """
    options = from_arguments(EvaluationOptions, locals())
    run = from_arguments(RunOptions, locals())
    log = as_log(log, cluster, threads)
    if policies is None:
        policies = _arms(log._data)
        if against is None:
            options = replace(options, against=_control_arm(log._data))
    by_name = _by_name(policies)

    with threadpool_limits(1):
        given = [_under_name(policy, name) for name, policy in by_name.items()]
        prepared = prepare(log, given, options, run, progress)
        named = [replace(policy, name=name) for name, policy in zip(by_name, prepared.policies, strict=True)]
        prepared = replace(prepared, policies=named)
        board = leaderboard(prepared.measure(), prepared.config)

    shown_options = {
        "policies": ", ".join(by_name),
        "against": options.against,
        "by": by or None,
        "guard": guard or None,
        "cost": cost,
        "budget": budget,
        "anytime": prepared.config.anytime or None,
        "level": level,
        "seed": seed,
    }
    return Leaderboard(**vars(replace(board, _call=call_text("compare", log, shown_options))))


def _arms(data: LogData) -> list[str]:
    """Return the policy that always takes each of the log's actions, and refuse a log that has no arms."""
    require(
        data.space.is_single_choice,
        f"With no --policy, compare ranks the logged actions, which cannot be {data.space.plural}.",
    )
    require(
        len(data.actions) <= MOST_POLICIES,
        f"With no --policy, compare ranks the logged actions: up to {MOST_POLICIES}, and this log has "
        f"{len(data.actions):,}. Name the policies to compare.",
    )
    return [ALWAYS + action for action in data.actions.tolist()]


def _control_arm(data: LogData) -> str | None:
    """Return the policy of the one arm whose name says that it is the control, if there is just one."""
    controls = [action for action in data.actions.tolist() if CONTROL_ARM.fullmatch(action)]
    return ALWAYS + controls[0] if len(controls) == 1 else None


def _by_name(policies: Mapping[str, Any] | Sequence[Any]) -> dict[str, Any]:
    """Return the policies by their names, and refuse too many of them, or two of one name."""
    if isinstance(policies, Mapping):
        by_name = {str(name): policy for name, policy in policies.items()}
    else:
        require(isinstance(policies, list | tuple), "Pass the policies as a dict by name, or as a list.")
        by_name = {}
        for policy in policies:
            name = str(policy) if is_path(policy) else own.as_policy(policy)._name
            require(
                name not in by_name,
                f'Two of the policies are called "{name}". Give each once, or its own name.',
            )
            by_name[name] = policy
    require(
        1 <= len(by_name) <= MOST_POLICIES,
        f"compare takes from 1 to {MOST_POLICIES} policies, not {len(by_name)}.",
    )
    return by_name


def _under_name(policy: Any, name: str) -> Any:
    """Rename a `Policy` or a model, so that its errors have the user's name for it. Text stays as it is."""
    return own.renamed(own.as_policy(policy), name) if own.is_model(policy) else policy
