"""From the ways in which a user names a policy, a baseline or a constraint, to what an evaluation takes."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from offpolicy.actions.uses import Use
from offpolicy.api import own
from offpolicy.api.action_features import with_features_of_log
from offpolicy.api.adapting import adapted_to_log
from offpolicy.api.late_roles import by_columns, with_outcome, with_target
from offpolicy.api.policy import Policy, load
from offpolicy.api.reading import Log
from offpolicy.data.arrays import Table
from offpolicy.data.notices import listed
from offpolicy.data.sources.listing import is_path
from offpolicy.errors import require
from offpolicy.evaluation.baselines import WHOLE_LOG
from offpolicy.evaluation.config import EvaluationConfig
from offpolicy.evaluation.guards import Guard
from offpolicy.evaluation.targets import (
    ActionTarget,
    LoggerTarget,
    NamedPolicy,
    PolicyTarget,
    ProbabilityTarget,
)
from offpolicy.logs.columns.roles import ACTION_OF, PROBABILITY_OF
from offpolicy.logs.costs import Costs
from offpolicy.logs.log import LogData
from offpolicy.options.declare import Names, names
from offpolicy.policies.baselines import ALWAYS, baseline, is_baseline
from offpolicy.policies.file import StoredPolicy
from offpolicy.policies.policy import StochasticPolicy

WAYS_TO_NAME = (
    "a policy file, a baseline (uniform, popularity, repeat, always:ACTION), logger:NAME, action:COL, "
    "probability:COL or python:MODULE:NAME"
)
"""The ways to name a policy, as an error message lists them."""
POLICY_ARGUMENT = (
    "A `Policy` or the path of its file; a function or model, as `as_policy` takes it; or one of the names "
    '"uniform", "popularity" (the log\'s own mix of actions), "repeat" (the current item again), '
    '"always:ACTION", "logger:NAME" (a logger of this log), "action:COL" (a column with the action that it '
    'takes), "probability:COL" (a column with its probability of the logged action) and "python:MODULE:NAME".'
)
"""The description of a parameter that takes a policy."""


def _after_prefix(prefix: str, given: Any) -> str | None:
    """Return what follows the prefix in a name such as "action:COL", or else None.

    A file of that very name comes first, so it gives None too.
    """
    if isinstance(given, str) and given.startswith(prefix) and not os.path.isfile(given):
        return given.removeprefix(prefix)
    return None


def with_columns(log: Log, data: LogData, policies: Sequence[Any]) -> LogData:
    """Give their roles to the columns that these policies name, as "action:COL" does.

    They then stop being features. Call this before any of the policies is `named`, so that no model of the
    user's own gets such a column.
    """
    for given in policies:
        for prefix in (ACTION_OF, PROBABILITY_OF):
            column = _after_prefix(prefix, given)
            if column is not None and given not in data.roles.columns:
                data = with_target(log, data, prefix, column, f'"{given}" names it.')
    return data


def _logger_code(name: str, data: LogData) -> int:
    """Return a logger's code, and refuse a name that the log does not have."""
    code = data.loggers.code(name)
    require(code >= 0, f'The log has no logger "{name}". Its loggers are {listed(data.loggers.tolist())}.')
    return code


def named(given: Any, log: Log, data: LogData) -> NamedPolicy:
    """Resolve anything that `POLICY_ARGUMENT` describes into a policy that can be evaluated on this log."""
    if is_baseline(given):
        return NamedPolicy(given, PolicyTarget(baseline(given, data)))
    if (column := _after_prefix(ACTION_OF, given)) is not None:
        return NamedPolicy(column, ActionTarget(given, data.space))
    if (column := _after_prefix(PROBABILITY_OF, given)) is not None:
        return NamedPolicy(column, ProbabilityTarget(given))
    if (logger := _after_prefix(own.LOGGER, given)) is not None:
        return NamedPolicy(given, LoggerTarget(_logger_code(logger, data)))
    if own.is_import(given):
        return adapted_to_log(own.imported(given), log, data)
    if is_path(given):
        require(os.path.exists(given), f'"{given}" is not {WAYS_TO_NAME}.')
        return _adapted(load(given), log, data)
    return _adapted(own.as_policy(given), log, data)


def _adapted(policy: Policy, log: Log, data: LogData) -> NamedPolicy:
    """Fit a policy to the log, together with the reward model that it keeps, if it has one."""
    adapted = adapted_to_log(policy, log, data)
    if policy._saved.rewards is None:
        return adapted
    return replace(adapted, rewards=partial(_reward_model, policy._saved, policy._name, data.action_features))


def _reward_model(stored: StoredPolicy, name: str, action_features: Table | None) -> StochasticPolicy:
    return with_features_of_log(stored.reward_policy(name), action_features)


def against(given: Any, log: Log, data: LogData) -> NamedPolicy | str | None:
    """Resolve `--against` into a policy, a logger's name or `WHOLE_LOG`; or None if it was not given.

    A logger's name comes before `log`, a built-in policy or a file of the same name. After all those, the
    name of an action stands for always taking it.
    """
    if given is None:
        return None
    if not is_path(given):
        policy = own.as_policy(given)
        return replace(adapted_to_log(policy, log, data), name=policy._name_as_baseline)
    if isinstance(given, str):
        code = data.loggers.code(given)
        if code >= 0:
            return data.loggers[code]
        if given == WHOLE_LOG:
            return WHOLE_LOG
    if (logger := _after_prefix(own.LOGGER, given)) is not None:
        return data.loggers[_logger_code(logger, data)]
    has_prefix = isinstance(given, str) and given.startswith((ACTION_OF, PROBABILITY_OF, own.PYTHON))
    if has_prefix or is_baseline(given) or os.path.exists(given):
        return named(given, log, data)
    code = data.actions.code(str(given)) if data.space.is_single_choice else -1
    require(
        code >= 0,
        f'--against: "{given}" is not a logger ({listed(data.loggers.tolist())}), log, an action, '
        f"{WAYS_TO_NAME}.",
    )
    return named(ALWAYS + data.actions[code], log, data)


def file_of(given: Any) -> Path | None:
    """Return the file that a named or loaded policy is from, if it has one."""
    if isinstance(given, Policy):
        return given._file
    return Path(given).resolve() if is_path(given) and os.path.isfile(given) else None


def with_constraints(
    log: Log,
    data: LogData,
    config: EvaluationConfig,
    guard: Sequence[str] | str | None,
    cost: Mapping[Any, float] | str | None,
    budget: float | None,
    by: Names = (),
) -> tuple[LogData, EvaluationConfig]:
    """Add the constraints to an evaluation: the guards, the costs and the budget, as the user gave them.

    The columns of `by` are resolved here too, since none of them may be a guarded outcome.

    Returns:
        The log's data, in which each guarded column is an outcome whether or not it was read as one; and the
        configuration with the constraints.
    """
    if cost:
        data.space.require(Use.COSTS, "Subtract the cost from the reward.")
    if budget is not None:
        data.space.require(Use.BUDGET)
    guard_texts = [guard] if isinstance(guard, str) else guard or ()
    guards = []
    for text in guard_texts:
        parsed = Guard.parse(text)
        data, column = with_outcome(log, data, parsed.column, f'The guard "{parsed.text}" names it.')
        guards.append(replace(parsed, column=column))
    costs = Costs.of(cost, budget, data.actions)
    return data, replace(config, guards=tuple(guards), costs=costs, by=by_columns(log, data, names(by)))
