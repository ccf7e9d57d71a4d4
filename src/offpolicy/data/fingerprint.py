"""A small sketch by which a policy knows the log that it learned from, however that is saved or cut."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from offpolicy.data.arrays import Hashes, distinct
from offpolicy.data.hashing import hash_numbers, hash_runs, hash_texts, mix
from offpolicy.data.ids import Ids, Sets
from offpolicy.data.rows import Kinds, Rows

KEPT = 256
WINDOW = 64


def _hash_ids(ids: Ids | Sets) -> Hashes:
    if len(ids.vocabulary) > len(ids.codes):
        hashes = hash_texts(ids.vocabulary.names.take(ids.codes))
    else:
        hashes = hash_texts(ids.vocabulary.names)[ids.codes]
    return hash_runs(hashes, ids.offsets) if isinstance(ids, Sets) else hashes


def row_hashes(rows: Rows, kinds: Kinds) -> Hashes:
    """Of the action, the reward, the item and a few features. Propensities may have been re-estimated."""
    total = mix(_hash_ids(rows.action)) ^ hash_numbers(np.abs(rows.reward))
    if rows.contexts.item is not None:
        total = mix(total) ^ _hash_ids(rows.contexts.item)
    plain = [name for name, kind in kinds.items() if kind != "sparse"]
    for name in plain[:: max(len(plain) // 16, 1)]:
        column = rows.contexts.features[name]
        total = mix(total) ^ (hash_texts(column) if isinstance(column, pa.Array) else hash_numbers(column))
    return mix(total)


def _run_hashes(hashes: Hashes) -> Hashes:
    """Of each run of `WINDOW` rows that varies enough not to come about twice by chance."""
    if len(hashes) <= WINDOW:
        return hashes[:0]
    ends = np.cumsum(mix(hashes[:-1] ^ mix(hashes[1:])), dtype=np.uint64)
    # Sums of neighbouring pairs forget much of the order; summing them once more, by position, restores it.
    area = np.cumsum(ends, dtype=np.uint64)
    runs = area[WINDOW:] - area[:-WINDOW] - np.uint64(WINDOW) * ends[:-WINDOW]
    changes = np.cumsum(hashes[:-1] != hashes[1:])
    return np.asarray(mix(runs)[changes[WINDOW:] - changes[:-WINDOW] >= WINDOW // 3])


@dataclass(frozen=True)
class Fingerprint:
    """The least hashes of rows and of runs of rows, and the sum over all rows."""

    rows: Hashes
    runs: Hashes
    total: int
    repeats: int
    """Rows equal to another in their batch. Where rows repeat, a fresh log would share some too."""
    count: int

    @staticmethod
    def of(kinds: Kinds, rows: Rows) -> "Fingerprint":
        hashes = row_hashes(rows, kinds)
        seen, runs = distinct(hashes), distinct(_run_hashes(hashes))
        return Fingerprint(seen[:KEPT], runs[:KEPT], int(hashes.sum()), len(hashes) - len(seen), len(hashes))

    def __add__(self, other: "Fingerprint") -> "Fingerprint":
        rows, runs = (
            distinct(np.concatenate(pair))[:KEPT]
            for pair in ((self.rows, other.rows), (self.runs, other.runs))
        )
        total = (self.total + other.total) % 2**64
        return Fingerprint(rows, runs, total, self.repeats + other.repeats, self.count + other.count)

    def traces(self, kinds: Kinds, rows: Rows) -> "Traces":
        hashes = row_hashes(rows, kinds)
        runs = _run_hashes(hashes)
        found = [
            ours[np.isin(ours, theirs[theirs <= ours.max(initial=0)])]
            for ours, theirs in ((self.rows, hashes), (self.runs, runs))
        ]
        return Traces(frozenset(found[0].tolist()), frozenset(found[1].tolist()), int(hashes.sum()))

    def recognises(self, traces: "Traces") -> bool:
        rows_are_unique = self.count >= 200 and self.repeats <= self.count / 2000
        shares_rows = rows_are_unique and len(traces.rows) >= max(len(self.rows) // 16, 8)
        return traces.total == self.total or len(traces.runs) >= 2 or shares_rows

    @staticmethod
    def restore(record: Mapping[str, Any]) -> "Fingerprint":
        rows, runs = (record[name].astype(np.uint64).ravel() for name in ("rows", "runs"))
        return Fingerprint(rows, runs, int(record["total"]), int(record["repeats"]), int(record["count"]))


@dataclass(frozen=True)
class Traces:
    """What of a fingerprint was found in another log."""

    rows: frozenset[int]
    runs: frozenset[int]
    total: int

    def __add__(self, other: "Traces") -> "Traces":
        return Traces(self.rows | other.rows, self.runs | other.runs, (self.total + other.total) % 2**64)
