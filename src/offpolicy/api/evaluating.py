"""`evaluate`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from offpolicy.api import naming
from offpolicy.api.reading import Log, usable, with_target
from offpolicy.api.results import Evaluation
from offpolicy.data.cells.inspector import Inspector
from offpolicy.data.sources.base import Batch
from offpolicy.data.sources.tables import Memory, column_of
from offpolicy.data.workers import Progress, Threads, silent
from offpolicy.errors import require as insist
from offpolicy.evaluation.config import EvaluationConfig
from offpolicy.evaluation.judging.evaluator import early_findings, measure_policies, prepare_study
from offpolicy.evaluation.measuring.study import Study
from offpolicy.evaluation.targets import ActionTarget, NamedPolicy, ProbabilityTarget
from offpolicy.logs.columns.roles import ACTION_OF, PROBABILITY_OF
from offpolicy.logs.log import LogData


def grows(data: LogData) -> bool:
    """Say whether the log is a journal, which gains rows and is looked at again."""
    return any(piece.source.awaits_rewards for piece in data.pieces)


def _column(values: Any, name: str, data: LogData) -> Inspector:
    column = column_of(values)
    insist(
        len(column) == data.length,
        f"{name} has {len(column):,} values, but the log has {data.length:,} rows.",
    )
    return Inspector(Memory({name: column}, "the array"), Batch({name: column}, np.arange(len(column))))


def _subject(log: Log, data: LogData, probability: Any, action: Any) -> tuple[LogData, NamedPolicy]:
    """An outside target, given as a column's name or as an array."""
    if isinstance(probability, str):
        data = with_target(log, data, PROBABILITY_OF, probability, "--target-probability")
        return data, NamedPolicy(probability, ProbabilityTarget(PROBABILITY_OF + probability))
    if isinstance(action, str):
        data = with_target(log, data, ACTION_OF, action, "--target-action")
        return data, NamedPolicy(action, ActionTarget(ACTION_OF + action, data.space))
    if probability is not None:
        inspector = _column(probability, "target_probability", data)
        subject = NamedPolicy(
            "the target",
            ProbabilityTarget(
                data.space.read_propensities(inspector, "target_probability", may_be_zero=True), data.space
            ),
        )
    else:
        inspector = _column(action, "target_action", data)
        subject = NamedPolicy(
            "the target", ActionTarget(data.space.read(inspector, "target_action"), data.space)
        )
    inspector.insist()
    return data, subject


def call_text(verb: str, log: Log | None, options: dict[str, Any]) -> str:
    """For the foot of a report made from Python."""
    shown = [
        f"{name}={value!r}"
        for name, value in options.items()
        if isinstance(value, str | int | float | list | tuple | dict) and name != "given"
    ]
    return f"offpolicy.{verb}({', '.join([repr(log), *shown])})"


def evaluate(
    log: Log,
    policy: Any = None,
    *,
    target_probability: Any = None,
    target_action: Any = None,
    estimator: str = "auto",
    level: float = 0.95,
    require: str | None = None,
    against: Any = None,
    guard: Sequence[str] | str = (),
    cost: Mapping[Any, float] | str | None = None,
    budget: float | None = None,
    anytime: bool | None = None,
    reward_model: Any = None,
    seed: int = 0,
    threads: int | None = None,
    cluster: str | None = None,
    progress: Progress = silent,
) -> Evaluation:
    """Judge one target on a log.

    The target is a policy, your own function or model, or any name that docs/reference.md lists; or an
    outside model's probability of each logged action, or an outside rule's action, as a column's name or
    an array. `against` is a logger, another policy or "log"; by default the baseline is the version in use
    that is hardest to beat. With `require="better"`, the result's `passed` says
    whether its `decision` is to ship. With `anytime`, which is the default on a journal, the intervals
    hold however often you look.
    `guard`, `cost` and `budget` are as docs/campaigns.md describes them.
    `reward_model` is a scikit-learn regressor, whose clones are cross-fitted in place of ours.
    """
    given = [policy, target_probability, target_action]
    insist(
        sum(target is not None for target in given) == 1,
        "Name one target: --policy, --target-probability or --target-action.",
    )
    usable(log, cluster, threads)
    anytime = grows(log._data) if anytime is None else anytime
    asked = EvaluationConfig(
        estimator, level, require, seed=abs(seed), anytime=anytime, reward_model=reward_model
    )

    def prepared(log: Log) -> tuple[Study, NamedPolicy, EvaluationConfig]:
        data = naming.with_columns(log, usable(log, cluster, threads), [policy, against])
        data, config = naming.with_limits(log, data, asked, guard, cost, budget)
        if policy is None:
            data, subject = _subject(log, data, target_probability, target_action)
        else:
            subject = naming.named(policy, log, data)
        config = replace(config, against=naming.against(against, log, data))
        return prepare_study(data, [subject], config, Threads(threads), progress), subject, config

    with threadpool_limits(1):
        early = None
        if preview := log._preview:
            early = early_findings(*prepared(log), Threads(threads), progress)
            early = early if preview.was_foreseen else None
            log = Log(preview.completed(), log._sources)
        study, subject, config = prepared(log)
        found = measure_policies(study, [subject], config, Threads(threads), progress, early=early)[
            0
        ].judgement()
    options = {
        "target": subject.name,
        "estimator": estimator,
        "level": level,
        "against": against,
        "guard": guard or None,
        "cost": cost,
        "budget": budget,
        "require": require,
        "anytime": anytime or None,
        "seed": seed,
    }
    return Evaluation(
        **vars(replace(found, _details=replace(found._details, call=call_text("evaluate", log, options))))
    )
