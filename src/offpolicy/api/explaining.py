"""`explain`."""

from dataclasses import replace
from functools import partial
from typing import Any

from threadpoolctl import threadpool_limits

from offpolicy.api import naming
from offpolicy.api.evaluating import with_propensities
from offpolicy.api.reading import Log, usable
from offpolicy.api.results import Explanation
from offpolicy.data.notices import Notice, listed
from offpolicy.data.workers import Threads, silent
from offpolicy.errors import require
from offpolicy.evaluation.checkup import SAMPLE_ROWS, log_notices
from offpolicy.evaluation.gate import OWN_LOG
from offpolicy.evaluation.question import Question
from offpolicy.evaluation.run import choices_of
from offpolicy.evaluation.targets import Named
from offpolicy.learning import tree_search
from offpolicy.learning.explaining import explainer_of
from offpolicy.logs.fingerprint import total_hash
from offpolicy.logs.log import LogData, Need
from offpolicy.logs.splits import FOLDS

MOST_SCORES = 50_000_000
"""Rows × actions from which the segments are found."""


def _held_out(log: LogData, subject: Named) -> tuple[LogData, list[Notice]]:
    """The rows that the policy did not learn from, if it learned from this log and they can be found."""
    need = subject.target.need
    if subject.fingerprint is None:
        return log, []
    traces = log.total(partial(subject.fingerprint.traces, need.features), need)
    if traces is None or not subject.fingerprint.recognises(traces):
        return log, []
    if subject.tested is not None:
        tested = log.where(partial(subject.tested.split.among, range(FOLDS, FOLDS + 1)))
        if (tested.total(partial(total_hash, need.features), need) or 0) % 2**64 == subject.tested.total:
            return tested, []
    message = (
        "The policy learned from these rows, so the lifts flatter it. Explain it on a later log, or on "
        "this one exactly as `learn` read it, with a --test above 0."
    )
    return log, [Notice(OWN_LOG, message)]


def explain(
    policy: Any,
    log: Log,
    *,
    depth: int = tree_search.USUAL_DEPTH,
    level: float = 0.95,
    seed: int = 0,
    threads: int | None = None,
    cluster: str | None = None,
) -> Explanation:
    """Who gets what: the policy as a few segments of this log, each with its lift, and as one SQL expression.

    On the log that the policy learned from, the lifts come from the rows that `learn` kept for its test.
    """
    tree_search.check_depth(depth)
    question, data = (
        Question(level=level, seed=abs(seed)),
        naming.with_columns(log, usable(log, cluster, threads), [policy]),
    )
    require(data.space.is_plain, "explain tells of single actions, and not of label sets, slates or amounts.")
    with threadpool_limits(1):
        subject = naming.named(policy, log, data)
        require(
            subject.target.is_whole,
            f"{policy} does not say which action a row gets, so it cannot be explained.",
        )
        data = replace(data, kinds={**data.kinds, **subject.target.need.features})
        data = with_propensities(data, question.seed, Threads(threads), silent)
        need = subject.target.need | Need(lenient=data.kinds)
        choices = choices_of(subject.target, data.sample(SAMPLE_ROWS, need, question.seed), data, MOST_SCORES)
        explainer = explainer_of(choices, depth, data.roles.columns.get("item"))
        judged, warnings = _held_out(data, subject)
        sums = judged.total(explainer.sums, need)
    assert sums is not None
    if untold := [
        name for name in subject.target.need.features if name not in tree_search.usable(data.kinds)
    ]:
        message = f"Segments are made of numbers and categories, so they leave out {listed(untold)}."
        warnings.append(Notice("unused-features", message))
    return Explanation(**vars(explainer.told(choices, sums, level, [*warnings, *log_notices(data)])))
