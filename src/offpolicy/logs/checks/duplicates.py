"""Rows that repeat more exactly than chance allows, found from small sketches that merge.

Equal rows prove nothing: with a few categories, most rows have a twin. Three signs do.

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
"""The code of the warning."""
SKETCH_SIZE = 16_384
"""The number of rows or keys that each sketch keeps."""
SAMPLE_SLACK = 1.25
"""The factor by which the sample of rows may outgrow that size before it is cut again."""
STRETCH_LENGTH = 32
"""The number of changes of the reward in a stretch. Each carries at least 1.5 bits, so this many hardly ever
recur by chance."""
LEAST_SHARE = 0.01
"""The smallest share of copies that is warned of. Fewer narrow an interval by under 1%."""
FALSE_ALARM_PROBABILITY = 1e-4
"""The greatest probability that a sound log may have of showing a common divisor, or rewards that agree."""
CRITICAL_VALUE = 5.0
"""The number of standard errors by which actions must agree more often than their propensities allow."""
LEAST_REWARD_AGREEMENT = 0.6
"""Cohen's κ from which rewards count as agreeing. A context seldom settles the reward this far."""


@dataclass(frozen=True)
class HashedRows(Columnar):
    """Some rows, reduced to hashes."""

    context: Hashes
    """The hash of the features, the item, the history, the position and the time."""
    action: Hashes
    """The hash of the action."""
    reward: Hashes
    """The hash of the reward."""
    outcome: Hashes
    """The hash of the action, the reward and the propensity together."""
    propensity: Floats
    """The propensity, or NaN where it is to be estimated."""
    weight: Floats
    """The sampling weight."""
    group: Hashes | None
    """The hash of the group, if the log has groups."""

    def sampled(
        self, ceiling: np.uint64, most: float = SAMPLE_SLACK * SKETCH_SIZE
    ) -> tuple["HashedRows", np.uint64]:
        """Return the rows whose context's hash is below a ceiling, and that ceiling.

        If there are over `most` such rows, the ceiling is first lowered to leave about `SKETCH_SIZE`. A
        context is thus in the sample with all its rows, or not at all.
        """
        below = np.flatnonzero(self.context < ceiling)
        if len(below) > most:
            ceiling = np.partition(self.context[below], SKETCH_SIZE)[SKETCH_SIZE]
            below = np.flatnonzero(self.context < ceiling)
        sample = self if len(below) == len(self.context) else self[below]
        return sample, ceiling


@dataclass(frozen=True)
class DuplicateSketch:
    """The evidence of copied rows in a part of a log. The sketches of two parts can be added."""

    stretches: Counts
    """The number of times that each of a sample of stretches came (sign 1)."""
    rows: Counts
    """The number of times that each of a sample of rows came (sign 2)."""
    divisor: int
    """The greatest common divisor of the distances between changes of the reward (sign 2)."""
    changes: int
    """The number of those distances."""
    sample: HashedRows
    """All the rows of a sample of the contexts (sign 3)."""
    ceiling: np.uint64
    """The hash below which a context is in that sample."""

    @staticmethod
    def of(batch: HashedRows, known: "DuplicateSketch | None") -> "DuplicateSketch":
        """Sketch one batch.

        `known` is the sketch of any other rows of the log. Hashes above its ceilings could never enter the
        sum of the two, so they are left out at once.
        """
        changed = np.flatnonzero(batch.reward[1:] != batch.reward[:-1]) + 1
        distances = np.diff(changed).astype(np.int64, copy=False)
        stretches = hash_windows(distances.view(np.uint64) ^ batch.outcome.take(changed[1:]), STRETCH_LENGTH)
        rows = batch.context + batch.outcome
        ceiling = np.uint64(np.iinfo(np.uint64).max)
        if known is not None:
            stretches = stretches[stretches <= known.stretches.ceiling]
            rows = rows[rows <= known.rows.ceiling]
            ceiling = known.ceiling
        sample, ceiling = batch.sampled(ceiling)
        return DuplicateSketch(
            stretches=Counts.of(stretches, most=SKETCH_SIZE),
            rows=Counts.of(rows, most=SKETCH_SIZE),
            divisor=1 if (distances == 1).any() else int(np.gcd.reduce(distances[:SKETCH_SIZE])),
            changes=len(distances),
            sample=sample,
            ceiling=ceiling,
        )

    def __add__(self, other: "DuplicateSketch") -> "DuplicateSketch":
        both_samples = HashedRows.join([self.sample, other.sample])
        sample, ceiling = both_samples.sampled(min(self.ceiling, other.ceiling))
        return DuplicateSketch(
            stretches=self.stretches + other.stretches,
            rows=self.rows + other.rows,
            divisor=int(np.gcd(self.divisor, other.divisor)),
            changes=self.changes + other.changes,
            sample=sample,
            ceiling=ceiling,
        )

    def copied_share(self) -> float:
        """Estimate the share of the rows that are surely copies of others: the most that any sign shows."""
        sample, _ = self.sample.sampled(self.ceiling, SKETCH_SIZE)
        shares = [_repeated_share(self.stretches.totals), _share_by_agreement(sample)]
        if self.sample.group is None:  # copies within a group are counted as one by every interval
            divisor_of_counts = int(np.gcd.reduce(self.rows.totals.astype(int)))
            shares.append(_share_by_divisor(divisor_of_counts, len(self.rows.keys)))
            shares.append(_share_by_divisor(self.divisor, self.changes // 2))
        return max(shares)

    def notices(self) -> list[Notice]:
        """Warn if enough rows are copies to matter."""
        share = self.copied_share()
        if share < LEAST_SHARE:
            return []
        message = (
            f"About {share:.0%} of the rows are copies of others, more than chance allows. Copies make "
            "noise look like evidence. Look for an export saved twice or a join that multiplied rows, and "
            "keep each decision once; if one draw served several rows, name what they share with --group."
        )
        return [Notice(DUPLICATE_ROWS, message)]


def _repeated_share(counts: Floats) -> float:
    """Return the share of all occurrences that repeat an earlier one, given how often each key came."""
    return float(1 - len(counts) / counts.sum()) if len(counts) else 0.0


def _share_by_divisor(divisor: int, numbers: int) -> float:
    """Return the share of copies if every row comes `divisor` times, or 0 if that may be a coincidence.

    `numbers` is how many counts or distances have the divisor. By chance, each has it once in `divisor`.
    """
    if divisor > 1 and numbers * np.log(divisor) > -np.log(FALSE_ALARM_PROBABILITY):
        return 1 - 1 / divisor
    return 0.0


def _share_by_agreement(sample: HashedRows) -> float:
    """Return the share of copies in a sample, or 0 unless rows with the same context are too much alike."""
    if sample.group is not None:  # keep one of the copies within each group
        row_in_group = mix(sample.context + sample.outcome) ^ sample.group
        sample = sample[np.unique(row_in_group, return_index=True)[1]]
    if not len(sample.context) or not _rewards_agree(sample):
        return 0.0
    knows_propensities = not np.isnan(sample.propensity).any()
    if knows_propensities and not _actions_agree(sample):
        return 0.0
    return _repeated_share(Counts.of(sample.context + sample.outcome).totals)


def _occurrences(keys: Hashes) -> Ints:
    """Return for each key the number of keys that are equal to it, itself included."""
    return Counts.of(keys)[keys]


def _agreement(key: Hashes, value: Hashes, probability: Floats) -> tuple[Floats, Floats]:
    """Return the observed and the expected share of agreeing pairs, for each key that has several rows.

    Args:
        key: What the rows of a pair have in common.
        value: What they may agree on.
        probability: For each row, the probability that an independent row would have its value.
    """
    others = _occurrences(key) - 1
    agreeing_others = _occurrences(mix(key) + value) - 1
    is_paired = others > 0
    key = key[is_paired]
    others = others[is_paired]
    observed = Counts.of(key, agreeing_others[is_paired] / others / (others + 1))
    expected = Counts.of(key, probability[is_paired] / (others + 1))
    return observed.totals, expected.totals


def _actions_agree(sample: HashedRows) -> bool:
    """Say whether rows with the same context repeat one another more often than their propensities allow.

    Another draw in the same context repeats a row with at most that row's propensity.
    """
    # Down-sampling makes the kept rows commoner, and a wrong propensity is another warning's business.
    propensity_if_kept = sample.propensity * sample.weight.max() / sample.weight
    action_share = _occurrences(sample.action) / len(sample.action)
    probability = np.maximum(propensity_if_kept, action_share).clip(max=1)
    observed, expected = _agreement(sample.context, sample.outcome, probability)
    variance = np.maximum((observed - expected) ** 2, expected * (1 - expected))
    return bool((observed - expected).sum() > CRITICAL_VALUE * np.sqrt(variance.sum()))


def _rewards_agree(sample: HashedRows) -> bool:
    """Say whether rows of one context and action share their reward far more than any with that action do."""
    probability = _occurrences(mix(sample.action) + sample.reward) / _occurrences(sample.action)
    observed, expected = _agreement(mix(sample.context) + sample.action, sample.reward, probability)
    differing = (1 - observed).sum()
    expected_differing = (1 - expected).sum()
    has_enough_pairs = expected_differing > -np.log(FALSE_ALARM_PROBABILITY)
    return bool(has_enough_pairs and differing < (1 - LEAST_REWARD_AGREEMENT) * expected_differing)
