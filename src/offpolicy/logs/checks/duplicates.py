"""Rows that repeat more exactly than chance allows, found from small sketches that merge.

Equal rows prove nothing: with a few categories, most rows have a twin. Three things do.

1. A long stretch of the log comes again, as when an export is saved twice or two exports overlap.
2. Every row comes a multiple of k times, as after a join.
3. Rows with the same context agree on the action more often than their propensities allow, and on the
   reward too. The action alone would not do: a feature may describe it.
"""

from dataclasses import dataclass

import numpy as np

from offpolicy.data.arrays import Floats, Hashes, Ints
from offpolicy.data.counts import Counts
from offpolicy.data.hashing import hash_windows, mix
from offpolicy.data.notices import Notice
from offpolicy.logs.batches.rows import Columnar

DUPLICATE_ROWS = "duplicate-rows"
SKETCH, SPARE = 16_384, 1.25
"""Rows or keys that are kept; and how far a sample may grow before it is cut again."""
STRETCH = 32
"""Changes of the reward. Each carries at least 1.5 bits, so this many hardly ever recur by chance."""
LEAST_SHARE = 0.01
"""Fewer copies than this narrow an interval by under 1%."""
CHANCE = 1e-4
"""How likely a common divisor may be in a sound log."""
SURE = 5.0
"""Standard errors."""
AGREEMENT = 0.6
"""Cohen's κ. A context seldom settles the reward this far."""


@dataclass(frozen=True)
class Decisions(Columnar):
    """Some rows, as hashes."""

    context: Hashes
    action: Hashes
    reward: Hashes
    outcome: Hashes
    """Of the action, the reward and the propensity."""
    propensity: Floats
    """NaN where it is to be estimated."""
    weight: Floats
    group: Hashes | None

    def least(self, ceiling: np.uint64, most: float = SPARE * SKETCH) -> tuple["Decisions", np.uint64]:
        """All the rows of the least contexts, cut to `SKETCH` if over `most`; and the bound on those."""
        below = np.flatnonzero(self.context < ceiling)
        if len(below) > most:
            ceiling = np.partition(self.context[below], SKETCH)[SKETCH]
            below = np.flatnonzero(self.context < ceiling)
        return self if len(below) == len(self.context) else self[below], ceiling


@dataclass(frozen=True)
class Repeats:
    stretches: Counts
    rows: Counts
    divisor: int
    """The greatest common divisor of the distances between changes of the reward."""
    changes: int
    sample: Decisions
    ceiling: np.uint64

    @staticmethod
    def of(batch: Decisions, so_far: "Repeats | None") -> "Repeats":
        """`so_far` is of any other rows of the log. What it shows cannot enter the sketches is left out."""
        changed = np.flatnonzero(batch.reward[1:] != batch.reward[:-1]) + 1
        distances = np.diff(changed).astype(np.int64, copy=False)
        stretches = hash_windows(distances.view(np.uint64) ^ batch.outcome.take(changed[1:]), STRETCH)
        rows, ceiling = batch.context + batch.outcome, np.uint64(np.iinfo(np.uint64).max)
        if so_far is not None:
            stretches = stretches[stretches <= so_far.stretches.ceiling]
            rows, ceiling = rows[rows <= so_far.rows.ceiling], so_far.ceiling
        return Repeats(
            Counts.of(stretches, most=SKETCH),
            Counts.of(rows, most=SKETCH),
            1 if (distances == 1).any() else int(np.gcd.reduce(distances[:SKETCH])),
            len(distances),
            *batch.least(ceiling),
        )

    def __add__(self, other: "Repeats") -> "Repeats":
        return Repeats(
            self.stretches + other.stretches,
            self.rows + other.rows,
            int(np.gcd(self.divisor, other.divisor)),
            self.changes + other.changes,
            *Decisions.join([self.sample, other.sample]).least(min(self.ceiling, other.ceiling)),
        )

    def copied_share(self) -> float:
        """About what share of the rows are surely copies of others."""
        shares = [_surplus(self.stretches.totals), _too_alike(self.sample.least(self.ceiling, SKETCH)[0])]
        if self.sample.group is None:  # copies within a group are counted as one by every interval
            shares.append(_multiplied(int(np.gcd.reduce(self.rows.totals.astype(int))), len(self.rows.keys)))
            shares.append(_multiplied(self.divisor, self.changes // 2))
        return max(shares)

    def notices(self) -> list[Notice]:
        if (share := self.copied_share()) < LEAST_SHARE:
            return []
        message = (
            f"About {share:.0%} of the rows are copies of others, more than chance allows. Copies make "
            "noise look like evidence. Look for an export saved twice or a join that multiplied rows, and "
            "keep each decision once; if one draw served several rows, name what they share with --group."
        )
        return [Notice(DUPLICATE_ROWS, message)]


def _surplus(counts: Floats) -> float:
    return float(1 - len(counts) / counts.sum()) if len(counts) else 0.0


def _multiplied(divisor: int, numbers: int) -> float:
    return 1 - 1 / divisor if divisor > 1 and numbers * np.log(divisor) > -np.log(CHANCE) else 0.0


def _alike(keys: Hashes) -> Ints:
    """For each key, how many are equal to it."""
    return Counts.of(keys)[keys]


def _too_alike(sample: Decisions) -> float:
    if sample.group is not None:
        sample = sample[np.unique(mix(sample.context + sample.outcome) ^ sample.group, return_index=True)[1]]
    if not len(sample.context) or not _rewards_agree(sample):
        return 0.0
    estimated = np.isnan(sample.propensity).any()
    return (
        _surplus(Counts.of(sample.context + sample.outcome).totals)
        if estimated or _actions_agree(sample)
        else 0.0
    )


def _agreement(cell: Hashes, value: Hashes, chance: Floats) -> tuple[Floats, Floats]:
    """For each cell of several rows: how often two have the same value, and how often chance would."""
    others, equal = _alike(cell) - 1, _alike(mix(cell) + value) - 1
    shared = others > 0
    cell, others = cell[shared], others[shared]
    seen = Counts.of(cell, equal[shared] / others / (others + 1))
    return seen.totals, Counts.of(cell, chance[shared] / (others + 1)).totals


def _actions_agree(sample: Decisions) -> bool:
    """Another draw in the same context repeats a row with at most that row's propensity."""
    # Down-sampling makes the kept rows commoner, and a wrong propensity is another warning's business.
    kept = sample.propensity * sample.weight.max() / sample.weight
    chance = np.maximum(kept, _alike(sample.action) / len(kept)).clip(max=1)
    seen, expected = _agreement(sample.context, sample.outcome, chance)
    variance = np.maximum((seen - expected) ** 2, expected * (1 - expected))
    return bool((seen - expected).sum() > SURE * np.sqrt(variance.sum()))


def _rewards_agree(sample: Decisions) -> bool:
    """Among rows with the same context and action, beside any two rows with that action."""
    chance = _alike(mix(sample.action) + sample.reward) / _alike(sample.action)
    seen, expected = _agreement(mix(sample.context) + sample.action, sample.reward, chance)
    differing, due = (1 - seen).sum(), (1 - expected).sum()
    return bool(due > -np.log(CHANCE) and differing < (1 - AGREEMENT) * due)
