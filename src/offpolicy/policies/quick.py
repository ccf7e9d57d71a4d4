"""One decision from a dict of plain values, without the fixed costs of a batch.

It declines whatever is not plain, and the batch's reader then decides, so the two cannot disagree.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from offpolicy.actions import CHOICE
from offpolicy.data import limits
from offpolicy.data.arrays import Floats
from offpolicy.data.ids import canonical
from offpolicy.models.encoding.features import TAIL, Levels
from offpolicy.models.scoring.model import Inputs
from offpolicy.policies.exploration import Pricing
from offpolicy.policies.features import FeatureScorer
from offpolicy.policies.policy import StochasticPolicy

NUMBERS: Any = (int, float, np.integer, np.floating)
LACKING = object()


class QuickDecider:
    def __init__(self, scorer: FeatureScorer, temperature: float, pricing: Pricing | None) -> None:
        self.pricing = pricing
        self.temperature, self.encoding, encoder = temperature, scorer.encoding, scorer.encoding.encoder
        self.model = scorer.model
        self.names, self.width = scorer.actions.tolist(), encoder.width
        marks = {int(k): 1 + len(encoder.numbers) + place for place, k in enumerate(encoder.gaps)}
        self.numbers = [
            (name, 1 + k, float(encoder.centre[k]), float(encoder.scale[k]), marks.get(k))
            for k, name in enumerate(encoder.numbers)
        ]
        sizes = [1 + len(encoder.numbers) + len(marks), *(len(one.names) for one in encoder.levels)]
        self.levels = list(zip(encoder.levels, np.cumsum(sizes).tolist(), strict=False))

    @staticmethod
    def of(policy: StochasticPolicy) -> "QuickDecider | None":
        plain = set(policy.schema.features.values()) <= {"number", "category"} and not policy.schema.item
        if plain and policy.space is CHOICE and isinstance(policy.scorer, FeatureScorer):
            return QuickDecider(policy.scorer, policy.temperature, policy.pricing)
        return None

    def _encode(self, context: Mapping[str, Any]) -> Floats | None:
        x = np.zeros(self.width, np.float32)
        x[0] = 1
        for name, column, centre, scale, mark in self.numbers:
            value = context.get(name, LACKING)
            if value is None or (isinstance(value, float) and math.isnan(value)):
                if mark is None:
                    return None
                x[mark] = 1
            elif isinstance(value, NUMBERS) and abs(value) <= limits.LARGEST_NUMBER:
                z = (float(value) - centre) / scale
                kept = min(max(z, -TAIL), TAIL)
                x[column] = kept + math.asinh(z - kept)
            else:
                return None
        for levels, start in self.levels:
            value = context.get(levels.name, LACKING)
            if not (value is None or type(value) in (str, int)):
                return None
            if (code := _code(levels, "" if value is None else str(value))) is None:
                return None
            if code >= 0:
                x[start + code] = 1
        return x

    def decide(
        self, context: Mapping[str, Any], eligible: Sequence[Any] | None, explore: float, draw: float
    ) -> tuple[str, float] | None:
        """The action and its propensity, or None to decline."""
        codes = None
        if eligible is not None:
            codes = [
                self.encoding.actions.code(str(one)) if type(one) in (str, int) else -1 for one in eligible
            ]
            if min(codes, default=-1) < 0:
                return None
            codes = list(dict.fromkeys(codes))
        if (x := self._encode(context)) is None:
            return None
        inputs = Inputs(x[None].astype(float), self.encoding.action_features)
        eligible_codes = None if codes is None else np.array([codes])
        scores = self.model.scores(inputs, eligible_codes)[0] / self.temperature
        odds = np.exp(scores - scores.max())
        exploring = (
            self.pricing.exploring(self.encoding.actions, eligible_codes)
            if self.pricing and explore
            else None
        )
        shares = 1 / len(odds) if exploring is None else exploring[0]
        chances = odds * ((1 - explore) / odds.sum()) + explore * shares
        edges = chances.cumsum()
        slot = int(edges.searchsorted(draw * edges[-1], side="right"))
        return self.names[slot if codes is None else codes[slot]], min(float(chances[slot]), 1.0)


def _code(levels: Levels, text: str) -> int | None:
    """-1 for a value that it never saw; None for one with spaces to trim."""
    if (code := levels.code(text)) >= 0:
        return code
    if text != text.strip():
        return None
    return int(next(iter(levels.encode(canonical(pa.array([text])))[1]), -1))
