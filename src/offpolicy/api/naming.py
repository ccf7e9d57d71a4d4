"""From the ways in which a policy may be named to what is judged."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from offpolicy.actions import CHOICE
from offpolicy.actions.amounts import Amount
from offpolicy.api import own
from offpolicy.api.policy import Policy, load
from offpolicy.api.reading import Log, with_outcome, with_target
from offpolicy.data.notices import listed
from offpolicy.data.sources.base import key
from offpolicy.data.sources.listing import is_path
from offpolicy.errors import require, warn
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
from offpolicy.logs.batches.histories import HISTORY
from offpolicy.logs.columns.roles import ACTION_OF, PROBABILITY_OF
from offpolicy.logs.costs import Costs
from offpolicy.logs.loading.contexts import Schema
from offpolicy.logs.log import LogData
from offpolicy.policies.amounts import OwnAmounts
from offpolicy.policies.baselines import baseline, is_baseline
from offpolicy.policies.own import OwnScorer
from offpolicy.policies.policy import StochasticPolicy

LOGGER = "logger:"
NAMES = (
    "a policy file, a baseline (uniform, popularity, repeat, always:ACTION), logger:NAME, action:COL, "
    "probability:COL or python:MODULE:NAME"
)


def _after(prefix: str, given: Any) -> str | None:
    named = isinstance(given, str) and given.startswith(prefix) and not os.path.isfile(given)
    return given.removeprefix(prefix) if named else None


def with_columns(log: Log, data: LogData, givens: Sequence[Any]) -> LogData:
    """The columns that are named as policies stop being features. This comes before any is `named`."""
    for given in givens:
        for kind in (ACTION_OF, PROBABILITY_OF):
            if (column := _after(kind, given)) is not None and given not in data.roles.columns:
                data = with_target(log, data, kind, column, f'"{given}" names it.')
    return data


def _logger(name: str, data: LogData) -> int:
    code = data.loggers.code(name)
    require(code >= 0, f'The log has no logger "{name}". Its loggers are {listed(data.loggers.tolist())}.')
    return code


def named(given: Any, log: Log, data: LogData) -> NamedPolicy:
    if is_baseline(given):
        return NamedPolicy(given, PolicyTarget(baseline(given, data)))
    if (column := _after(ACTION_OF, given)) is not None:
        return NamedPolicy(column, ActionTarget(given, data.space))
    if (column := _after(PROBABILITY_OF, given)) is not None:
        return NamedPolicy(column, ProbabilityTarget(given))
    if (name := _after(LOGGER, given)) is not None:
        code = _logger(name, data)
        return NamedPolicy(given, LoggerTarget(code))
    if own.is_import(given):
        return _of_policy(own.imported(given), log, data)
    if is_path(given):
        require(os.path.exists(given), f'"{given}" is not {NAMES}.')
        return _of_policy(load(given), log, data)
    return _of_policy(own.as_policy(given), log, data)


def _of_policy(policy: Policy, log: Log, data: LogData) -> NamedPolicy:
    name, judged = policy._name, policy._for_log(data.action_features)
    if isinstance(judged.scorer, OwnScorer):
        judged = _with_frame(judged, judged.scorer, data)
    if judged.space is CHOICE and data.space.is_slate:  # it fills a slate with its best items, in turn
        judged = replace(judged, space=data.space)
    require(data.space.accepts(judged.space), f"{name} chooses {judged.space.description}.")
    require(
        data.has_items or not judged.schema.item,
        f"{name} follows an item. Name the log's column with --item.",
    )
    for source in log._sources:
        judged.schema.insist_on(source, f"{name} was learned with it.")
    if judged.schema.item and not judged.schema.takes_frame:
        _check_listener(name, judged.schema, data)
    outcomes = [one for one in data.roles.other_outcomes if key(one) in map(key, judged.schema.features)]
    require(not outcomes, f"{name} uses {listed(outcomes)}, which is an outcome and so not known beforehand.")
    require(
        "time" in data.roles.columns or not judged.schema.time,
        f"{name} uses the age of a date. Name the column with each decision's time, as in "
        f"`--time {log._sources[0].clock or judged.schema.time}`.",
    )
    saved = policy._saved
    return NamedPolicy(name, PolicyTarget(judged), saved.fingerprint, saved.tested, saved.guards)


def _check_listener(name: str, schema: Schema, data: LogData) -> None:
    """An embedding must be judged on all that it will see."""
    has_history = HISTORY in data.roles.columns
    require(
        not data.roles.estimates_propensity or not (schema.features or (schema.history and has_history)),
        f"{name} looks at more than the item, while `--propensity estimate` only counts what followed each "
        "item. Judge it on a log that has its propensities.",
    )
    if schema.history and not has_history:
        column = next((one for one in data.kinds if key(one) == key(schema.history)), None)
        require(column is None, f"{name} looks at the history. Name its column, as in `--history {column}`.")
        warn(
            f"{name} looks at the history, and this log has none, so the verdict covers only choices made "
            "without one."
        )


def _with_frame(policy: StochasticPolicy, scorer: OwnScorer, data: LogData) -> StochasticPolicy:
    """It gets the log's features, or the columns that it names, but never what came of the decision."""
    roles = data.roles
    require(
        data.space.is_enumerable, f"{scorer.name} must choose one action. Judge label sets as action:COL."
    )
    features = [
        *data.pieces[0].source.behind(data.kinds),
        *filter(None, map(roles.columns.get, ("item", HISTORY))),
        *roles.taken_from_features,
    ]
    columns = tuple(features) if scorer.columns is None else scorer.columns
    for role in ("action", "propensity", *roles.outcomes):
        require(
            key(roles.columns.get(role, "\0")) not in map(key, columns),
            f'{scorer.name} uses "{roles.columns.get(role)}", which is not known before the decision.',
        )
    texts = {key(name) for name, kind in data.kinds.items() if kind in ("category", "text")}
    texts |= {key(roles.columns[HISTORY])} if HISTORY in roles.columns else set()
    schema = replace(policy.schema, raw={name: key(name) in texts for name in columns})
    scorer = replace(scorer, columns=columns)
    if isinstance(data.space, Amount):
        return StochasticPolicy(schema, data.space, OwnAmounts(scorer, data.space))
    return replace(policy, schema=schema, scorer=scorer)


def against(given: Any, log: Log, data: LogData) -> NamedPolicy | str | None:
    """Resolve `--against`. A logger's name comes before `log`, a baseline or a file of the same name."""
    if given is None:
        return None
    if isinstance(given, str) and (code := data.loggers.code(given)) >= 0:
        return data.loggers[code]
    if isinstance(given, str) and given == WHOLE_LOG:
        return WHOLE_LOG
    if (name := _after(LOGGER, given)) is not None:
        return data.loggers[_logger(name, data)]
    prefixed = isinstance(given, str) and given.startswith((ACTION_OF, PROBABILITY_OF, own.PYTHON))
    require(
        not is_path(given) or prefixed or is_baseline(given) or os.path.exists(given),
        f'--against: "{given}" is not a logger ({listed(data.loggers.tolist())}), log, {NAMES}.',
    )
    found = named(given, log, data)
    return (
        replace(found, name=found.name.replace("the ", "the other "))
        if found.name in ("the policy", "the function")
        else found
    )


def file_of(given: Any) -> Path | None:
    """Return the file that a named or loaded policy is from, if it has one."""
    if isinstance(given, Policy):
        return given._file
    return Path(given).resolve() if is_path(given) and os.path.isfile(given) else None


def with_limits(
    log: Log, data: LogData, config: EvaluationConfig, guard: Any, cost: Any, budget: float | None
) -> tuple[LogData, EvaluationConfig]:
    """A guarded column is an outcome, whether or not the log was read with it as one."""
    require(
        not cost or not data.space.is_continuous, "--cost does not go with amounts. Take it off the reward."
    )
    require(budget is None or not data.space.is_slate, "--budget does not go with slates.")
    guards = []
    for one in map(Guard.parse, [guard] if isinstance(guard, str) else guard or ()):
        data, column = with_outcome(log, data, one.column, f'The guard "{one.text}" names it.')
        guards.append(replace(one, column=column))
    return data, replace(config, guards=tuple(guards), costs=Costs.of(cost, budget, data.actions))
