"""A small sketch by which a policy knows the log that it learned from, however that is saved, cut or scored.

Rewards play no part in it: the same rows with another outcome flatter the policy just as much.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from offpolicy.data.arrays import Floats, Hashes, distinct
from offpolicy.data.cells.parse import Kinds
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

CONTEXTS = 1_024
RUNS = 256
WINDOW = 64
RARE = 8
"""A context with more rows than this is a kind of customer, not one customer."""
LEAST_KINDS = 6
"""With fewer kinds of row, a fresh log might have just as many of each."""
EVIDENCE = 14.0
"""In nats: chance gives this much once in a million logs."""


def _hashes(kinds: Kinds, rows: Rows) -> tuple[Hashes, Hashes]:
    """Of each context, and of each context with its action."""
    features = rows.contexts.read_as(kinds).features
    columns = [hash_feature(features[name]) for name in spaced(list(kinds))]
    if rows.contexts.item is not None:
        columns.append(hash_ids(rows.contexts.item))
    context = mix(hash_together(columns, len(rows)))
    # The low half alone depends on the action, so that the pairs of one context sort together.
    return context >> np.uint64(32), context ^ (mix(hash_ids(rows.action)) >> np.uint64(32))


def total_hash(kinds: Kinds, rows: Rows) -> int:
    """Those of several batches add up, modulo 2⁶⁴."""
    return int(mix(_hashes(kinds, rows)[1]).sum())


def _runs(hashes: Hashes, propensity: Floats | None = None) -> Hashes:
    """Of each run of `WINDOW` rows that varies enough not to come about twice by chance.

    Given the propensities, its draws alone must be that unlikely: the same customers may come again in order.
    """
    runs = hash_windows(hashes[:-1] ^ mix(hashes[1:]), WINDOW)

    def within(values: Floats) -> Floats:
        totals = np.cumsum(values)
        return np.asarray(totals[WINDOW:] - totals[:-WINDOW])

    telling = within(hashes[:-1] != hashes[1:]) >= WINDOW // 3
    if propensity is not None:
        telling &= within(-np.log(propensity[1:])) >= EVIDENCE
    return runs[telling]


def _among(ours: Hashes, theirs: Hashes) -> frozenset[int]:
    return frozenset(ours[np.isin(ours, theirs[theirs <= ours.max(initial=0)])].tolist())


@dataclass(frozen=True)
class Traces:
    """What of a fingerprint was found in another log."""

    runs: frozenset[int]
    total: int
    rows: frozenset[int] = frozenset()
    meetings: Floats | float = 0.0
    """For each known context: its rows, those with a known action, and how many chance would give."""

    def __add__(self, other: "Traces") -> "Traces":
        total = (self.total + other.total) % 2**64
        return Traces(self.runs | other.runs, total, self.rows | other.rows, self.meetings + other.meetings)


@dataclass(frozen=True)
class Sketch:
    """A fingerprint in the making."""

    pairs: Counts
    propensities: Counts
    runs: Counts
    total: int

    @staticmethod
    def of(kinds: Kinds, rows: Rows) -> "Sketch":
        pairs = _hashes(kinds, rows)[1]
        return Sketch(
            Counts.of(pairs, most=CONTEXTS),
            Counts.of(pairs, rows.propensity, most=CONTEXTS),
            Counts.of(_runs(pairs, rows.propensity), most=RUNS),
            int(mix(pairs).sum()),
        )

    def __add__(self, other: "Sketch") -> "Sketch":
        return Sketch(
            self.pairs + other.pairs,
            self.propensities + other.propensities,
            self.runs + other.runs,
            (self.total + other.total) % 2**64,
        )

    def fingerprint(self) -> "Fingerprint":
        pairs, counts = self.pairs.keys, self.pairs.totals
        contexts = pairs >> np.uint64(32)
        rare = Counts.of(contexts, counts)[contexts] <= RARE
        # A designed experiment has the same counts every time that it is run.
        telling = len(pairs) >= LEAST_KINDS and (np.ptp(counts) > 1 or counts.max() == 1)
        return Fingerprint(
            pairs[rare],
            (self.propensities.totals / counts)[rare].astype(np.float32),
            self.runs.keys[self.runs.totals == 1],
            self.total if telling else None,
        )


@dataclass(frozen=True)
class Fingerprint:
    """A log is the same if it has the same rows, some of the same runs of rows, or too many of the same
    draws.

    The same customers in a new campaign are not: their actions agree only as often as chance has it.
    """

    pairs: Hashes
    """Of a sample of the rare contexts, with the actions that were taken there."""
    propensities: Floats
    runs: Hashes
    total: int | None

    def traces(self, kinds: Kinds, rows: Rows) -> Traces:
        contexts, pairs = _hashes(kinds, rows)
        ours = self.pairs >> np.uint64(32)
        known, met = Counts.of(ours), np.isin(contexts, ours)
        place = np.searchsorted(known.keys, contexts[met])
        before = Counts.of(ours, self.propensities).totals[place]
        chance = np.maximum(before, known.totals[place] * rows.propensity[met]).clip(max=1)
        terms = None, np.isin(pairs[met], self.pairs), chance
        meetings = np.array([np.bincount(place, term, len(known.keys)) for term in terms], float)
        return Traces(_among(self.runs, _runs(pairs)), int(mix(pairs).sum()), meetings=meetings)

    def recognises(self, traces: Traces) -> bool:
        if traces.total == self.total or len(traces.runs) >= 2:
            return True
        rows, agreeing, expected = np.asarray(traces.meetings)
        if not (met := rows > 0).any():
            return False
        seen, chance = (float(np.mean(part[met] / rows[met])) for part in (agreeing, expected))
        return seen > chance and met.sum() * _divergence(seen, chance) > EVIDENCE

    def record(self) -> dict[str, Any]:
        return dict(vars(self))


def _divergence(seen: float, chance: float) -> float:
    """Kullback and Leibler's, between two coins. Times the tosses, it bounds the log of a tail (Chernoff)."""
    sides = (seen, chance), (1 - seen, 1 - chance)
    return float(sum(ours * np.log(ours / theirs) for ours, theirs in sides if ours > 0))


@dataclass(frozen=True)
class RewardFingerprint:
    """As in the policy files of format 1: the hashes cover the reward too."""

    rows: Hashes
    runs: Hashes
    total: int
    repeats: int
    count: int

    def traces(self, kinds: Kinds, rows: Rows) -> Traces:
        total = mix(hash_ids(rows.action)) ^ hash_numbers(np.abs(rows.reward))
        if rows.contexts.item is not None:
            total = mix(total) ^ hash_ids(rows.contexts.item)
        plain = [name for name, kind in kinds.items() if kind in ("number", "category")]
        for name in plain[:: max(len(plain) // 16, 1)]:
            column = rows.contexts.features[name]
            total = mix(total) ^ (
                hash_texts(column) if isinstance(column, pa.Array) else hash_numbers(column)
            )
        hashes = mix(total)
        return Traces(
            _among(self.runs, _runs(hashes)), int(hashes.sum()), _among(self.rows, distinct(hashes))
        )

    def recognises(self, traces: Traces) -> bool:
        rows_are_unique = self.count >= 200 and self.repeats <= self.count / 2000
        shares_rows = rows_are_unique and len(traces.rows) >= max(len(self.rows) // 16, 8)
        return traces.total == self.total or len(traces.runs) >= 2 or shares_rows

    def record(self) -> dict[str, Any]:
        return dict(vars(self))


AnyFingerprint = Fingerprint | RewardFingerprint


def restore_fingerprint(record: Mapping[str, Any]) -> AnyFingerprint:
    runs, total = record["runs"].astype(np.uint64).ravel(), record["total"]
    if "pairs" not in record:
        rows = record["rows"].astype(np.uint64).ravel()
        return RewardFingerprint(rows, runs, int(total), int(record["repeats"]), int(record["count"]))
    pairs = record["pairs"].astype(np.uint64).ravel()
    return Fingerprint(pairs, record["propensities"].reshape(pairs.shape), runs, total and int(total))
