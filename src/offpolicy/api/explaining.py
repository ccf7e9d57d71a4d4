"""`explain`."""

from dataclasses import replace
from functools import partial
from typing import Any

from threadpoolctl import threadpool_limits

from offpolicy.api import naming
from offpolicy.api.reading import Log, usable
from offpolicy.api.results import Explanation
from offpolicy.data.notices import Notice, listed
from offpolicy.data.workers import Threads
from offpolicy.errors import require
from offpolicy.evaluation.config import EvaluationConfig
from offpolicy.evaluation.gate.requirements import OWN_LOG
from offpolicy.evaluation.guards import Guard
from offpolicy.evaluation.judging.choices import choices_of
from offpolicy.evaluation.judging.evaluator import measure_policies, prepare_study
from offpolicy.evaluation.measuring.study import SAMPLE_ROWS, Study
from offpolicy.evaluation.targets import NamedPolicy, PolicyTarget
from offpolicy.learning.rules import handover, tree_search
from offpolicy.learning.rules.explaining import explainer_of
from offpolicy.learning.rules.handover import SqlTarget
from offpolicy.learning.rules.sql import in_sql
from offpolicy.learning.rules.sql_columns import spellings_of
from offpolicy.logs.checks.fingerprint import total_hash
from offpolicy.logs.log import LogData
from offpolicy.logs.splits import FOLDS
from offpolicy.policies.rules import tests
from offpolicy.reporting.headline import headline

MOST_SCORES = 50_000_000
"""Rows × actions from which the segments are found."""


def _held_out(study: Study, subject: NamedPolicy) -> tuple[Study, list[Notice]]:
    """Return the rows that the policy did not learn from, if they can be found in this log."""
    log, need = study.log, subject.target.need
    if subject.fingerprint is None:
        return study, []
    traces = log.total(partial(subject.fingerprint.traces, need.features), need)
    if traces is None or not subject.fingerprint.recognises(traces):
        return study, []
    if subject.tested is not None:
        tested = log.where(partial(subject.tested.split.among, range(FOLDS, FOLDS + 1)))
        if (tested.total(partial(total_hash, need.features), need) or 0) % 2**64 == subject.tested.total:
            return study.part(tested, need), []
    message = (
        "The policy learned from these rows, so the lifts flatter it. Explain it on a later log, or on "
        "this one exactly as `learn` read it, with a --test above 0."
    )
    return study, [Notice(OWN_LOG, message)]


def _with_own_limits(
    subject: NamedPolicy, log: Log, data: LogData, config: EvaluationConfig
) -> tuple[LogData, EvaluationConfig, list[str]]:
    """Add the policy's own costs and guards, and return also the guarded outcomes that the log lacks."""
    pricing = subject.target.policy.pricing if isinstance(subject.target, PolicyTarget) else None
    columns = {text: Guard.parse(text).column for text in subject.guards}
    guards = [text for text in columns if all(source.find(columns[text]) for source in log._sources)]
    costs = {name: pricing.cost_of(name) for name in data.actions.tolist()} if pricing else None
    budget = pricing.budget if pricing else None
    data, config = naming.with_limits(log, data, config, guards, costs, budget)
    return data, config, [column for text, column in columns.items() if text not in guards]


def explain(
    policy: Any,
    log: Log,
    *,
    against: Any = None,
    depth: int = tree_search.USUAL_DEPTH,
    level: float = 0.95,
    force: bool = False,
    seed: int = 0,
    threads: int | None = None,
    cluster: str | None = None,
) -> Explanation:
    """Who gets what: the policy as a few segments of this log, each with its lift, and as one SQL expression.

    The lifts are over the same baseline as in `evaluate`: `against`, or else the version in use.
    On the log that the policy learned from, the lifts come from the rows that `learn` kept for its test.
    Where the SQL is not the policy, it is judged on those rows too, with the policy's own costs and guards.
    Unless it ships or `force` is given, `sql` is then None.
    """
    tree_search.check_depth(depth)
    config, data = (
        EvaluationConfig(level=level, seed=abs(seed)),
        naming.with_columns(log, usable(log, cluster, threads), [policy, against]),
    )
    require(
        data.space.is_single_choice,
        "explain tells of single actions, and not of label sets, slates or amounts.",
    )
    with threadpool_limits(1):
        subject = naming.named(policy, log, data)
        data, limited, unguarded = _with_own_limits(subject, log, data, config)
        require(
            subject.target.has_full_distribution,
            f"{policy} does not say which action a row gets, so it cannot be explained.",
        )
        config = replace(config, against=naming.against(against, log, data))
        study = prepare_study(data, [subject], config, Threads(threads))
        data = replace(study.log, kinds={**study.log.kinds, **subject.target.need.features})
        choices = choices_of(
            subject.target, data.sample(SAMPLE_ROWS, study.need, config.seed), data, MOST_SCORES
        )
        explainer = explainer_of(choices, depth, data.roles.columns.get("item"))
        judged, warnings = _held_out(study, subject)
        unmarked = replace(subject, fingerprint=None)
        (case,) = measure_policies(judged, [unmarked], config, Threads(threads), background=study)
        segmenting = case.judgement()._details.segmenting
        assert segmenting is not None
        sums = judged.log.total(partial(explainer.sums, segmenting), study.need | segmenting.need)
        assert sums is not None
        told = explainer.told(choices, level, [*warnings, *study.notices], segmenting, sums)
        spellings = spellings_of(log._sources, tests(explainer.tree))
        told = replace(told, sql=in_sql(explainer.tree, explainer.actions, spellings))
        sql = SqlTarget.of(explainer, choices)
        if choices.rows.contexts.eligible is not None and (
            count := study.log.total(sql.ineligible_rows, sql.need)
        ):
            reason = (
                f"It knows nothing of eligible actions, and gives {count:,} rows one that they may not have."
            )
            told = handover.judged(told, "do-not-ship", reason, force)
        elif not told.is_faithful and (unguarded or warnings):
            reason = f"The log lacks the guarded {listed(unguarded)}." if unguarded else warnings[0].message
            told = handover.judged(told, "keep-testing", reason, force)
        elif not told.is_faithful:
            limited = replace(limited, against=config.against)
            (case,) = measure_policies(
                judged, [NamedPolicy("the SQL", sql)], limited, Threads(threads), background=study
            )
            found = case.judgement()
            told = handover.judged(told, found.decision, headline(found), force)
    told = handover.unless_unreadable(told, spellings.values(), force)
    if untold := [
        name for name in subject.target.need.features if name not in tree_search.usable(data.kinds)
    ]:
        message = f"Segments are made of numbers and categories, so they leave out {listed(untold)}."
        told = replace(told, warnings=[*told.warnings, Notice("unused-features", message)])
    return Explanation(**vars(told))
