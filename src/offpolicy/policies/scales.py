"""The scale of each number that a policy learned from. Its verdict does not cover contexts far off that."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from offpolicy.data.arrays import Bools, Floats
from offpolicy.logs.batches.rows import Contexts
from offpolicy.models.encoding import paired
from offpolicy.policies.policy import StochasticPolicy

TAIL = 0.005
"""The share of the distinct values that lies beyond each end of the usual range."""
MARGIN = 0.5
"""A value is far off if it is outside the usual range by this share of its width."""
OTHER_UNIT = 25
"""The factor between typical sizes that shows another unit, which a long tail would hide from the range."""
LEAST_ROWS = 3
"""The fewest values that can be called mostly far off."""
LEAST_TYPICAL_ROWS = 30
"""The fewest values other than 0 that are judged by themselves."""
SAMPLE_ROWS = 2_000
"""About how many rows of each batch are looked at."""


@dataclass(frozen=True)
class FeatureScale:
    """How large a feature's values were. The figures are rounded, so that none is anybody's own.

    Attributes:
        low: The lower end of the usual range.
        high: Its upper end.
        typical: The median size of the values other than 0; or 0 if it is not known.
    """

    low: float
    high: float
    typical: float

    @staticmethod
    def of(values: Floats) -> "FeatureScale | None":
        """Measure the values that a policy learns from. A number that never varied has no scale."""
        distinct = np.unique(values)
        if len(distinct) < 2:
            return None
        low = np.quantile(distinct, TAIL, method="lower")
        high = np.quantile(distinct, 1 - TAIL, method="higher")
        step = 10 ** np.floor(np.log10((high - low) / 10))
        return FeatureScale(
            low=float(np.floor(low / step) * step),
            high=float(np.ceil(high / step) * step),
            typical=float(f"{_typical_size(values):.2g}"),
        )

    def are_far(self, values: Floats) -> Bools:
        """Mark the values that lie far outside the usual range."""
        margin = MARGIN * (self.high - self.low)
        return np.asarray((values < self.low - margin) | (values > self.high + margin))

    def fault(self, values: Floats) -> str | None:
        """Say how these values are mostly far off the scale, or return None if they are not."""
        nonzero = values[values != 0]  # a zero is the same in any unit
        has_enough_nonzero = len(nonzero) >= LEAST_TYPICAL_ROWS
        is_mostly_far = len(values) >= LEAST_ROWS and self.are_far(values).mean() > 0.5
        if is_mostly_far or (has_enough_nonzero and self.are_far(nonzero).mean() > 0.5):
            shown = np.quantile(values[self.are_far(values)], 0.5, method="lower")
            return f"mostly holds values such as {shown:.4g}, and ran from {self.low:.4g} to {self.high:.4g}"
        if has_enough_nonzero and self.typical:
            size = _typical_size(nonzero)
            if not self.typical / OTHER_UNIT < size < self.typical * OTHER_UNIT:
                return f"is typically about {size:.2g} in size, and was about {self.typical:.2g}"
        return None


Scales = Mapping[str, FeatureScale]
"""The scale of each number, by its name."""


def _typical_size(values: Floats) -> float:
    """Return the median absolute value of those other than 0."""
    return float(np.median(np.abs(values[values != 0])))


def numbers_in(policy: StochasticPolicy, contexts: Contexts) -> Iterator[tuple[str, Floats, Floats]]:
    """Yield the name of each number that the policy uses, with the row and the value of every filled cell."""
    for name, kind in policy.schema.features.items():
        if kind == "per-action":
            rows, _, values = paired.entries(contexts.features[name], policy.actions)
            yield name, rows, values
        elif kind == "number":
            rows = np.flatnonzero(~np.isnan(contexts.features[name]))
            yield name, rows, contexts.features[name][rows]


def scales_of(policy: StochasticPolicy, contexts: Contexts) -> Scales:
    """Measure the contexts that a policy learned from."""
    measured = {name: FeatureScale.of(values) for name, _, values in numbers_in(policy, contexts)}
    return {name: scale for name, scale in measured.items() if scale}


def scales_from_moments(policy: StochasticPolicy) -> Scales:
    """Return scales for a file of format 1 or 2, which holds only each number's mean and standard deviation.

    A value is then far off beyond six standard deviations.
    """
    scales = {}
    for name, (mean, spread) in policy.scorer.feature_moments().items():
        if name in policy.schema.features:
            typical = abs(mean) if abs(mean) > spread else 0.0
            scales[name] = FeatureScale(low=mean - 3 * spread, high=mean + 3 * spread, typical=typical)
    return scales


def far_rows(scales: Scales, policy: StochasticPolicy, contexts: Contexts) -> Bools:
    """Mark the rows in which some number is far off its scale."""
    is_far = np.zeros(len(contexts), bool)
    for name, rows, values in numbers_in(policy, contexts):
        if name in scales:
            is_far[rows[scales[name].are_far(values)]] = True
    return is_far


def first_fault(scales: Scales, policy: StochasticPolicy, batches: Iterator[Contexts]) -> str | None:
    """Name a number that is mostly far off its scale in these contexts, and say how; or return None.

    Every batch is sampled as densely as the first, so that a short last one counts no more than its share.
    """
    samples: dict[str, list[Floats]] = {}
    stride = None
    for batch in batches:
        if stride is None:
            stride = len(batch) // SAMPLE_ROWS + 1
        for name, _, values in numbers_in(policy, batch[::stride]):
            samples.setdefault(name, []).append(values)
    for name, parts in samples.items():
        fault = scales[name].fault(np.concatenate(parts)) if name in scales else None
        if fault:
            return f'"{name}" {fault}'
    return None
