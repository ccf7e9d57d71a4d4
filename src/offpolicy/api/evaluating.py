"""`check` and `evaluate`."""

from dataclasses import replace
from pathlib import Path as FilePath
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from offpolicy.api.policy import Policy, load
from offpolicy.api.reading import Log, Path, usable, with_target
from offpolicy.api.results import CheckResult, Evaluation
from offpolicy.data.cells.inspector import Inspector
from offpolicy.data.notices import listed
from offpolicy.data.sources.base import Batch
from offpolicy.data.sources.tables import Memory, column_of
from offpolicy.data.workers import Progress, Threads, silent
from offpolicy.errors import require as insist
from offpolicy.evaluation.checkup import check_up
from offpolicy.evaluation.question import Question
from offpolicy.evaluation.run import judge
from offpolicy.evaluation.targets import Named, OfActions, OfPolicy, OfProbabilities
from offpolicy.logs.log import LogData
from offpolicy.logs.roles import ACTION_OF, PROBABILITY_OF, require_features
from offpolicy.policies.baselines import baseline, is_baseline


def check(log: Log, *, seed: int = 0, threads: int | None = None, cluster: str | None = None) -> CheckResult:
    """What the log holds, and what in it will mislead."""
    return CheckResult(**vars(check_up(usable(log, cluster, threads, waiting_is_fine=True), abs(seed))))


def with_propensities(data: LogData, seed: int, threads: Threads, progress: Progress) -> LogData:
    if not data.roles.estimates_propensity:
        return data
    from offpolicy.models import propensity

    progress("Estimating propensities")
    return propensity.with_propensities(data, seed, threads)


def named_policy(given: Policy | Path, log: Log, data: LogData) -> Named:
    if is_baseline(given):
        return Named(str(given), OfPolicy(baseline(str(given), data)))
    insist(
        isinstance(given, Policy) or FilePath(given).exists(),
        f'"{given}" is neither a policy file nor a baseline (uniform, popularity, repeat, always:ACTION).',
    )
    policy = given if isinstance(given, Policy) else load(given)
    name, judged = policy._name, policy._for_log(data.action_features)
    insist(judged.space is data.space, f"{name} chooses {judged.space.description}.")
    insist(
        data.has_items or not judged.schema.item,
        f"{name} follows an item. Name the log's column with --item.",
    )
    for source in log._sources:
        require_features(source, judged.schema.features, f"{name} was learned with it.")
    insist(
        "time" in data.roles.columns or not judged.schema.time,
        f"{name} uses the age of a date. Name the column with each decision's time, as in "
        f"`--time {log._sources[0].clock or judged.schema.time}`.",
    )
    return Named(name, OfPolicy(judged), policy._saved.fingerprint)


def rival(given: Policy | Path | None, log: Log, data: LogData) -> Named | str | None:
    """A logger's name comes before a baseline or a file of the same name."""
    if given is None or (isinstance(given, str) and data.loggers.code(given) >= 0):
        return given
    insist(
        isinstance(given, Policy) or is_baseline(given) or FilePath(given).exists(),
        f'--against: "{given}" is not a logger ({listed(data.loggers.tolist())}), '
        "a baseline or a policy file.",
    )
    found = named_policy(given, log, data)
    return replace(found, name="the other policy") if found.name == "the policy" else found


def _column(values: Any, name: str, data: LogData) -> Inspector:
    column = column_of(values)
    insist(
        len(column) == data.length,
        f"{name} has {len(column):,} values, but the log has {data.length:,} rows.",
    )
    return Inspector(Memory({name: column}, "the array"), Batch({name: column}, np.arange(len(column))))


def _subject(log: Log, data: LogData, probability: Any, action: Any) -> tuple[LogData, Named]:
    """An outside target, given as a column's name or as an array."""
    if isinstance(probability, str):
        data = with_target(log, data, PROBABILITY_OF, probability, "--target-probability")
        return data, Named(probability, OfProbabilities(PROBABILITY_OF + probability))
    if isinstance(action, str):
        data = with_target(log, data, ACTION_OF, action, "--target-action")
        return data, Named(action, OfActions(ACTION_OF + action, data.space))
    if probability is not None:
        inspector = _column(probability, "target_probability", data)
        subject = Named(
            "the target", OfProbabilities(inspector.probabilities("target_probability", may_be_zero=True))
        )
    else:
        inspector = _column(action, "target_action", data)
        subject = Named("the target", OfActions(data.space.read(inspector, "target_action"), data.space))
    inspector.insist()
    return data, subject


def call_text(verb: str, log: Log | None, options: dict[str, Any]) -> str:
    """For the foot of a report made from Python."""
    shown = [f"{name}={value!r}" for name, value in options.items() if isinstance(value, str | int | float)]
    return f"offpolicy.{verb}({', '.join([repr(log), *shown])})"


def evaluate(
    log: Log,
    policy: Policy | Path | None = None,
    *,
    target_probability: Any = None,
    target_action: Any = None,
    estimator: str = "auto",
    level: float = 0.95,
    require: str | None = None,
    against: Policy | Path | None = None,
    seed: int = 0,
    threads: int | None = None,
    cluster: str | None = None,
    progress: Progress = silent,
) -> Evaluation:
    """Judge one target on a log.

    The target is a policy, a policy file or a baseline's name; or an outside model's probability of
    each logged action, or an outside rule's action, as a column's name or an array. `against` is a
    logger, a baseline or another policy. With `require="better"`, the result's `passed` says
    whether its `decision` is to ship.
    """
    given = [policy, target_probability, target_action]
    insist(
        sum(target is not None for target in given) == 1,
        "Name one target: --policy, --target-probability or --target-action.",
    )
    question, data = Question(estimator, level, require, seed=abs(seed)), usable(log, cluster, threads)
    with threadpool_limits(1):
        if policy is None:
            data, subject = _subject(log, data, target_probability, target_action)
        else:
            subject = named_policy(policy, log, data)
        question = replace(question, against=rival(against, log, data))
        data = with_propensities(data, question.seed, Threads(threads), progress)
        found = judge(data, subject, question, Threads(threads), progress)
    options = {
        "target": subject.name,
        "estimator": estimator,
        "level": level,
        "against": against,
        "seed": seed,
    }
    return Evaluation(
        **vars(replace(found, _details=replace(found._details, call=call_text("evaluate", log, options))))
    )
