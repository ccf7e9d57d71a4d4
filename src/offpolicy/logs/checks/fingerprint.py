"""A small sketch by which a policy knows the log that it learned from, however that is saved, cut or scored.

Rewards play no part in it: the same rows with another outcome flatter the policy just as much.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from offpolicy.data.arrays import Floats, Hashes, distinct
from offpolicy.data.cells.kinds import Kinds
from offpolicy.data.counts import Counts
from offpolicy.data.hashing import (
    hash_feature,
    hash_ids,
    hash_numbers,
    hash_texts,
    hash_together,
    hash_windows,
    mix,
    spaced,
)
from offpolicy.logs.batches.rows import Rows

KEPT_PAIRS = 1_024
"""The number of pairs of a context and an action that a sketch keeps."""
KEPT_RUNS = 256
"""The number of runs of rows that a sketch keeps."""
RUN_LENGTH = 64
"""The number of consecutive rows in a run."""
LEAST_SHARED_RUNS = 2
"""The number of runs that two logs must share to count as the same."""
MOST_RARE_ROWS = 8
"""A context with more rows than this is a kind of customer, not one customer."""
LEAST_DISTINCT_PAIRS = 6
"""With fewer distinct pairs than this, a fresh log might have just as many rows of each."""
LEAST_EVIDENCE = 14.0
"""The evidence, in nats, that shows two logs to be the same. Chance gives it once in a million logs."""
HALF_BITS = np.uint64(32)
"""The shift that leaves the high half of a pair's hash, which is the hash of its context."""


def _context_and_pair_hashes(kinds: Kinds, rows: Rows) -> tuple[Hashes, Hashes]:
    """Return a hash of each row's context, and one of its context together with its action."""
    features = rows.contexts.read_as(kinds).features
    columns = [hash_feature(features[name]) for name in spaced(list(kinds))]
    if rows.contexts.item is not None:
        columns.append(hash_ids(rows.contexts.item))
    context = mix(hash_together(columns, len(rows)))
    # The low half alone depends on the action, so that the pairs of one context sort together.
    return context >> HALF_BITS, context ^ (mix(hash_ids(rows.action)) >> HALF_BITS)


def total_hash(kinds: Kinds, rows: Rows) -> int:
    """Return a hash of the rows' contexts and actions that does not depend on their order.

    The hashes of several batches add up, modulo 2⁶⁴. `kinds` are the features that make up a context.
    """
    _, pairs = _context_and_pair_hashes(kinds, rows)
    return int(mix(pairs).sum())


def _run_hashes(hashes: Hashes, propensity: Floats | None = None) -> Hashes:
    """Return a hash of each run of `RUN_LENGTH` rows that varies enough not to come about twice by chance.

    Given the propensities, its draws alone must be that unlikely: the same customers may come again in order.
    """
    runs = hash_windows(hashes[:-1] ^ mix(hashes[1:]), RUN_LENGTH)
    is_distinctive = _run_totals(hashes[:-1] != hashes[1:]) >= RUN_LENGTH // 3
    if propensity is not None:
        is_distinctive &= _run_totals(-np.log(propensity[1:])) >= LEAST_EVIDENCE
    return runs[is_distinctive]


def _run_totals(values: Floats) -> Floats:
    """Return the sum of the values in each run."""
    cumulative = np.cumsum(values)
    return np.asarray(cumulative[RUN_LENGTH:] - cumulative[:-RUN_LENGTH])


def _shared(stored: Hashes, seen: Hashes) -> frozenset[int]:
    """Return the stored hashes that were seen. Those are their log's smallest, so few others can match."""
    candidates = seen[seen <= stored.max(initial=0)]
    return frozenset(stored[np.isin(stored, candidates)].tolist())


@dataclass(frozen=True)
class Traces:
    """The parts of a fingerprint that were found in some rows of a log. Those of batches can be added."""

    runs: frozenset[int]
    """The fingerprint's runs that the rows have too."""
    total: int
    """The rows' own total hash."""
    rows: frozenset[int] = frozenset()
    """The rows of a `RewardFingerprint` that they have too."""
    context_counts: Floats | float = 0.0
    """Three counts for each context of the fingerprint, with shape (3, contexts): its rows, those of them
    with an action that the fingerprint has there, and the number of those that fresh draws would give."""

    def __add__(self, other: "Traces") -> "Traces":
        return Traces(
            runs=self.runs | other.runs,
            total=(self.total + other.total) % 2**64,
            rows=self.rows | other.rows,
            context_counts=self.context_counts + other.context_counts,
        )


@dataclass(frozen=True)
class Sketch:
    """The sums over some rows from which their fingerprint is made. Those of batches can be added."""

    pairs: Counts
    """The number of rows of each of a sample of the pairs of a context and an action."""
    propensities: Counts
    """The sum of the propensities of those rows."""
    runs: Counts
    """The number of times that each of a sample of the runs came."""
    total: int
    """The `total_hash` of the rows."""

    @staticmethod
    def of(kinds: Kinds, rows: Rows) -> "Sketch":
        """Sketch one batch, whose contexts are made up of the features `kinds`."""
        _, pairs = _context_and_pair_hashes(kinds, rows)
        return Sketch(
            pairs=Counts.of(pairs, most=KEPT_PAIRS),
            propensities=Counts.of(pairs, rows.propensity, most=KEPT_PAIRS),
            runs=Counts.of(_run_hashes(pairs, rows.propensity), most=KEPT_RUNS),
            total=int(mix(pairs).sum()),
        )

    def __add__(self, other: "Sketch") -> "Sketch":
        return Sketch(
            pairs=self.pairs + other.pairs,
            propensities=self.propensities + other.propensities,
            runs=self.runs + other.runs,
            total=(self.total + other.total) % 2**64,
        )

    def fingerprint(self) -> "Fingerprint":
        """Return the fingerprint, which keeps only what another log would hardly share by chance."""
        pairs = self.pairs.keys
        counts = self.pairs.totals
        contexts = pairs >> HALF_BITS
        is_rare = Counts.of(contexts, counts)[contexts] <= MOST_RARE_ROWS
        # A designed experiment has the same counts every time that it is run.
        is_total_distinctive = len(pairs) >= LEAST_DISTINCT_PAIRS and (
            np.ptp(counts) > 1 or counts.max() == 1
        )
        return Fingerprint(
            pairs=pairs[is_rare],
            propensities=(self.propensities.totals / counts)[is_rare].astype(np.float32),
            runs=self.runs.keys[self.runs.totals == 1],
            total=self.total if is_total_distinctive else None,
        )


@dataclass(frozen=True)
class Fingerprint:
    """The hashes by which a policy recognises the log that it learned from.

    A log is the same if it has the same rows, some of the same runs of rows, or too many of the same draws.
    The same customers in a new campaign are not: their actions agree only as often as chance has it.
    """

    pairs: Hashes
    """The hashes of a sample of the rare contexts, each with an action that was taken there."""
    propensities: Floats
    """The mean propensity of each of those pairs."""
    runs: Hashes
    """The hashes of a sample of the runs that came just once."""
    total: int | None
    """The `total_hash` of the log, or None if another log could well have the same."""

    def traces(self, kinds: Kinds, rows: Rows) -> Traces:
        """Look for this fingerprint in a batch, whose contexts are made up of the features `kinds`."""
        contexts, pairs = _context_and_pair_hashes(kinds, rows)
        stored_contexts = self.pairs >> HALF_BITS
        actions_by_context = Counts.of(stored_contexts)
        is_stored = np.isin(contexts, stored_contexts)
        place = np.searchsorted(actions_by_context.keys, contexts[is_stored])
        # The probability that a fresh draw is a stored action: by the stored propensities or the new ones.
        by_stored = Counts.of(stored_contexts, self.propensities).totals[place]
        by_new = actions_by_context.totals[place] * rows.propensity[is_stored]
        probability = np.maximum(by_stored, by_new).clip(max=1)
        size = len(actions_by_context.keys)
        context_counts = [
            np.bincount(place, minlength=size),
            np.bincount(place, np.isin(pairs[is_stored], self.pairs), size),
            np.bincount(place, probability, size),
        ]
        return Traces(
            runs=_shared(self.runs, _run_hashes(pairs)),
            total=int(mix(pairs).sum()),
            context_counts=np.array(context_counts, float),
        )

    def recognises(self, traces: Traces) -> bool:
        """Say whether the traces of a whole log show it to hold rows that the policy learned from."""
        if traces.total == self.total or len(traces.runs) >= LEAST_SHARED_RUNS:
            return True
        rows, agreeing, expected = np.asarray(traces.context_counts)
        is_met = rows > 0
        if not is_met.any():
            return False
        agreeing_share = float(np.mean(agreeing[is_met] / rows[is_met]))
        expected_share = float(np.mean(expected[is_met] / rows[is_met]))
        if agreeing_share <= expected_share:
            return False
        return bool(is_met.sum() * _bernoulli_divergence(agreeing_share, expected_share) > LEAST_EVIDENCE)

    def record(self) -> dict[str, Any]:
        """Return the form in which a policy file stores this. Its keys are the fields' names."""
        return dict(vars(self))


def _bernoulli_divergence(observed: float, expected: float) -> float:
    """Return the Kullback-Leibler divergence between two coins with these probabilities of heads.

    Times the number of tosses, it bounds minus the log of the probability of so many heads (Chernoff).
    """
    from scipy.special import rel_entr

    return float(rel_entr(observed, expected) + rel_entr(1 - observed, 1 - expected))


@dataclass(frozen=True)
class RewardFingerprint:
    """The fingerprint in policy files of format 1, whose hashes cover the reward too."""

    rows: Hashes
    """The hashes of a sample of the rows."""
    runs: Hashes
    """The hashes of a sample of the runs."""
    total: int
    """The sum of the hashes of all rows."""
    repeats: int
    """The number of rows equal to another in their batch. Where rows repeat, a fresh log shares some too."""
    count: int
    """The number of rows."""

    def traces(self, kinds: Kinds, rows: Rows) -> Traces:
        """Look for this fingerprint in a batch, whose contexts are made up of the features `kinds`."""
        hashes = mix(hash_ids(rows.action)) ^ hash_numbers(np.abs(rows.reward))
        if rows.contexts.item is not None:
            hashes = mix(hashes) ^ hash_ids(rows.contexts.item)
        plain_features = [name for name, kind in kinds.items() if kind in ("number", "category")]
        for name in plain_features[:: max(len(plain_features) // 16, 1)]:
            column = rows.contexts.features[name]
            cell_hashes = hash_texts(column) if isinstance(column, pa.Array) else hash_numbers(column)
            hashes = mix(hashes) ^ cell_hashes
        hashes = mix(hashes)
        return Traces(
            runs=_shared(self.runs, _run_hashes(hashes)),
            total=int(hashes.sum()),
            rows=_shared(self.rows, distinct(hashes)),
        )

    def recognises(self, traces: Traces) -> bool:
        """Say whether the traces of a whole log show it to hold rows that the policy learned from."""
        rows_are_unique = self.count >= 200 and self.repeats <= self.count / 2000
        shares_rows = rows_are_unique and len(traces.rows) >= max(len(self.rows) // 16, 8)
        return traces.total == self.total or len(traces.runs) >= LEAST_SHARED_RUNS or shares_rows

    def record(self) -> dict[str, Any]:
        """Return the form in which a policy file stores this. Its keys are the fields' names."""
        return dict(vars(self))


AnyFingerprint = Fingerprint | RewardFingerprint
"""The fingerprint of a policy file of any format."""


def restore_fingerprint(record: Mapping[str, Any]) -> AnyFingerprint:
    """Read what the `record` of either kind of fingerprint wrote."""
    runs = record["runs"].astype(np.uint64).ravel()
    total = record["total"]
    if "pairs" not in record:
        return RewardFingerprint(
            rows=record["rows"].astype(np.uint64).ravel(),
            runs=runs,
            total=int(total),
            repeats=int(record["repeats"]),
            count=int(record["count"]),
        )
    pairs = record["pairs"].astype(np.uint64).ravel()
    return Fingerprint(
        pairs=pairs,
        propensities=record["propensities"].reshape(pairs.shape),
        runs=runs,
        total=total and int(total),
    )
