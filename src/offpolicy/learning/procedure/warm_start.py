"""Keep a warm start honest: a row that the earlier policy learned from must never test the new one."""

from dataclasses import replace
from functools import partial

import numpy as np

from offpolicy.data.arrays import Bools
from offpolicy.errors import require
from offpolicy.learning.job import TrainingJob
from offpolicy.logs.batches.rows import Rows
from offpolicy.logs.checks.fingerprint import AnyFingerprint, Fingerprint
from offpolicy.logs.clock import Clock
from offpolicy.logs.log import LogData, NeededColumns
from offpolicy.policies.file import StoredPolicy

CLOCK_ROWS = 1_000
"""The number of rows from which a log's clock is recognised."""


def new_rows(start: StoredPolicy | None, log: LogData) -> LogData:
    """Return the rows of a log that come after those which the policy of a warm start learned from.

    Raises:
        InputError: No row is left, or the policy recognises some of those that are.
    """
    if start is None:
        return log
    start_features = start.policy.schema.features
    missing = [name for name in start_features if name not in log.kinds]
    require(not missing, f"The policy of --warm-start uses the features {missing}, which this log lacks.")
    if start.learned_until is not None and "time" in log.roles.columns:
        times = log.quick_sample(CLOCK_ROWS, NeededColumns(decision=False), seed=0).time
        assert times is not None
        log = log.where(partial(_is_after, Clock.of(times), start.learned_until))
        require(log.whole.rows, "No row of this log is later than those that --warm-start learned from.")
    if start.fingerprint is not None:
        traces = log.total(partial(start.fingerprint.traces, start_features), NeededColumns(start_features))
        require(
            traces is None or not start.fingerprint.recognises(traces),
            "The policy of --warm-start learned from rows of this log, which would flatter the new one.\n"
            "Give only the new rows, or learn from them all without --warm-start.",
        )
    return log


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
