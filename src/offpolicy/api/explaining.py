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
from offpolicy.evaluation.choices import choices_of
from offpolicy.evaluation.evaluator import measured, studied
from offpolicy.evaluation.gate.requirements import OWN_LOG
from offpolicy.evaluation.question import Question
from offpolicy.evaluation.study import SAMPLE_ROWS, Study
from offpolicy.evaluation.targets import Named
from offpolicy.learning import tree_search
from offpolicy.learning.explaining import explainer_of
from offpolicy.logs.fingerprint import total_hash
from offpolicy.logs.splits import FOLDS

MOST_SCORES = 50_000_000
"""Rows × actions from which the segments are found."""


def _held_out(study: Study, subject: Named) -> tuple[Study, list[Notice]]:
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


def explain(
    policy: Any,
    log: Log,
    *,
    against: Any = None,
    depth: int = tree_search.USUAL_DEPTH,
    level: float = 0.95,
    seed: int = 0,
    threads: int | None = None,
    cluster: str | None = None,
) -> Explanation:
    """Who gets what: the policy as a few segments of this log, each with its lift, and as one SQL expression.

    The lifts are over the same baseline as in `evaluate`: `against`, or else the version in use.
    On the log that the policy learned from, the lifts come from the rows that `learn` kept for its test.
    """
    tree_search.check_depth(depth)
    question, data = (
        Question(level=level, seed=abs(seed)),
        naming.with_columns(log, usable(log, cluster, threads), [policy, against]),
    )
    require(data.space.is_plain, "explain tells of single actions, and not of label sets, slates or amounts.")
    with threadpool_limits(1):
        subject = naming.named(policy, log, data)
        require(
            subject.target.is_whole,
            f"{policy} does not say which action a row gets, so it cannot be explained.",
        )
        question = replace(question, against=naming.against(against, log, data))
        study = studied(data, [subject], question, Threads(threads))
        data = replace(study.log, kinds={**study.log.kinds, **subject.target.need.features})
        choices = choices_of(
            subject.target, data.sample(SAMPLE_ROWS, study.need, question.seed), data, MOST_SCORES
        )
        explainer = explainer_of(choices, depth, data.roles.columns.get("item"))
        judged, warnings = _held_out(study, subject)
        unmarked = replace(subject, fingerprint=None)
        (case,) = measured(judged, [unmarked], question, Threads(threads), background=study)
        segmenting = case.judgement()._details.segmenting
        assert segmenting is not None
        sums = judged.log.total(partial(explainer.sums, segmenting), study.need | segmenting.need)
    assert sums is not None
    if untold := [
        name for name in subject.target.need.features if name not in tree_search.usable(data.kinds)
    ]:
        message = f"Segments are made of numbers and categories, so they leave out {listed(untold)}."
        warnings.append(Notice("unused-features", message))
    return Explanation(**vars(explainer.told(choices, level, [*warnings, *study.notices], segmenting, sums)))
