"""Check a warm start, and keep it honest: a row that the earlier policy learned from tests no new one."""

from dataclasses import replace
from functools import partial

import numpy as np

from offpolicy.data.arrays import Bools
from offpolicy.data.notices import listed
from offpolicy.errors import InputError, require
from offpolicy.learning.job import TrainingJob
from offpolicy.learning.request import AUTO, ITEM_REWARD_METHOD, RECOMMENDER_METHOD, Request
from offpolicy.logs.batches.rows import Rows
from offpolicy.logs.checks.fingerprint import AnyFingerprint, Fingerprint
from offpolicy.logs.clock import Clock
from offpolicy.logs.loading.demos import DemoData
from offpolicy.logs.log import LogData, NeededColumns
from offpolicy.options.declare import flag_of
from offpolicy.policies.embedding import EmbeddingScorer
from offpolicy.policies.file import StoredPolicy

FIXED_SETTINGS = ("dim", "memory", "tables", "nce_loss")
"""The settings that shape an embedding, which a warm start on demos cannot change."""
CLOCK_ROWS = 1_000
"""The number of rows from which a log's clock is recognised."""


def check_warm_start(request: Request, log: LogData | None, demos: DemoData | None) -> None:
    """Refuse a warm start that could not go on from its policy, or only by forgetting some of it."""
    start = request.warm_start
    if start is None:
        return
    scorer = start.policy.scorer
    if not isinstance(scorer, EmbeddingScorer) or (log is not None and not log.has_items):
        raise InputError(
            "--warm-start goes on from an embedding, with demos or a log that has an item column. Any other "
            "policy is learned afresh."
        )
    method = RECOMMENDER_METHOD if log is None else ITEM_REWARD_METHOD
    require(request.method in (AUTO, method), f"--warm-start goes on by {method}, not by {request.method}.")
    has_features = any(part is not None and part.action_features is not None for part in (log, demos))
    require(
        scorer.descriptions is None or has_features,
        "The policy of --warm-start was learned with --action-features. Give them again.",
    )
    if log is not None:
        require(not request.ignores_log, "`--alpha 0` does not go with --warm-start and a log.")
        changed = [name for name, kind in start.policy.schema.features.items() if log.kinds.get(name) != kind]
        require(not changed, f"The policy of --warm-start uses {listed(changed)}, which this log lacks.")
        return
    require(
        start.fingerprint is None, "The policy of --warm-start learned from a log. Give its new rows too."
    )
    require(
        scorer.training is not None,
        "The policy of --warm-start keeps no counts of its demos: it is from an earlier release, or from "
        "`--method nce-likelihood`. Learn it afresh once.",
    )
    for name, value in request.given_settings().items():
        is_kept = name not in FIXED_SETTINGS or value == start.settings[name]
        require(is_kept, f"{flag_of(name)} cannot change in a warm start. It is {start.settings.get(name)}.")


def new_rows(start: StoredPolicy | None, log: LogData) -> LogData:
    """Return the rows of a log that come after those which the policy of a warm start learned from.

    Raises:
        InputError: No row is left, or there are no times to go by and the policy recognises some rows.
    """
    if start is None:
        return log
    start_features = start.policy.schema.features
    until = _learned_until(start)
    if until is not None and "time" in log.roles.columns:
        times = log.quick_sample(CLOCK_ROWS, NeededColumns(decision=False), seed=0).time
        assert times is not None
        log = log.where(partial(_is_after, Clock.of(times), until))
        require(log.whole.rows, "No row of this log is later than those that --warm-start learned from.")
    elif start.fingerprint is not None:
        traces = log.total(partial(start.fingerprint.traces, start_features), NeededColumns(start_features))
        require(
            traces is None or not start.fingerprint.recognises(traces),
            "The policy of --warm-start learned from rows of this log, which would flatter the new one.\n"
            "Give only the new rows, or learn from them all without --warm-start.",
        )
    return log


def _learned_until(start: StoredPolicy) -> float | None:
    """Return the time of a policy's last row or event. A demo up to then may be a logged row's reward."""
    scorer = start.policy.scorer
    if isinstance(scorer, EmbeddingScorer) and scorer.training is not None:
        return scorer.training.sketch.until
    return start.learned_until


def _is_after(clock: Clock, moment: float, rows: Rows) -> Bools:
    assert rows.time is not None
    return np.asarray(clock.moments(rows.time) > moment)


def with_lineage(stored: StoredPolicy, start: StoredPolicy | None, job: TrainingJob) -> StoredPolicy:
    """Note in an embedding when its rows end, and which rows the policy that it went on from had learned."""
    if not job.log.has_items:
        return stored
    if job.rows.time is not None:
        latest_times = job.log.total(_latest_time, NeededColumns(decision=False)) or []
        until = Clock.of(job.rows.time).moments(np.array(latest_times)).max()
        stored = replace(stored, learned_until=float(until))
    return replace(stored, fingerprint=_merged(stored.fingerprint, start.fingerprint if start else None))


def _latest_time(rows: Rows) -> list[float]:
    assert rows.time is not None
    return [float(rows.time.max())]


def _merged(own: AnyFingerprint | None, earlier: AnyFingerprint | None) -> AnyFingerprint | None:
    """Return a policy's own fingerprint, with the earlier policy's runs of rows added."""
    if not isinstance(own, Fingerprint) or not isinstance(earlier, Fingerprint):
        return own
    return replace(own, runs=np.union1d(own.runs, earlier.runs))
