"""One decision from a dict of plain values, without the fixed costs of a batch.

It declines whatever is not plain, and the batch's reader then decides, so the two cannot disagree.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from offpolicy.data import limits
from offpolicy.data.arrays import Floats
from offpolicy.data.ids import canonical
from offpolicy.models.encoding.levels import Levels
from offpolicy.models.encoding.outliers import TAIL
from offpolicy.models.scoring.model import Inputs
from offpolicy.policies.exploration import Pricing
from offpolicy.policies.features import FeatureScorer
from offpolicy.policies.policy import StochasticPolicy

NUMBERS: Any = (int, float, np.integer, np.floating)
"""The types of value that count as a plain number."""
LACKING = object()
"""What stands for a feature that the context does not have, as opposed to an empty one."""


class QuickDecider:
    """Does for one context what `Encoder.encode` and `StochasticPolicy.sample` do for a batch.

    Attributes:
        numbers: For each numeric feature: its name, its column, its mean, its standard deviation, and the
            column of its indicator of an empty cell, or None if it has none.
        categories: For each categorical feature: its levels, and the column of the first.
    """

    def __init__(self, scorer: FeatureScorer, temperature: float, pricing: Pricing | None) -> None:
        encoder = scorer.encoding.encoder
        self.encoding = scorer.encoding
        self.model = scorer.model
        self.temperature = temperature
        self.pricing = pricing
        self.action_names = scorer.actions.tolist()
        self.width = encoder.width

        first_indicator = 1 + len(encoder.numbers)
        indicators = {int(index): first_indicator + rank for rank, index in enumerate(encoder.gaps)}
        self.numbers = [
            (
                name,
                1 + index,
                float(encoder.centre[index]),
                float(encoder.scale[index]),
                indicators.get(index),
            )
            for index, name in enumerate(encoder.numbers)
        ]
        self.categories: list[tuple[Levels, int]] = []
        start = encoder.levels_start
        for levels in encoder.levels:
            self.categories.append((levels, start))
            start += len(levels.names)

    @staticmethod
    def of(policy: StochasticPolicy) -> "QuickDecider | None":
        """Return a decider if the policy chooses one action from numbers and categories, or else None."""
        is_plain = set(policy.schema.features.values()) <= {"number", "category"} and not policy.schema.item
        if is_plain and policy.space.is_single_choice and isinstance(policy.scorer, FeatureScorer):
            return QuickDecider(policy.scorer, policy.temperature, policy.pricing)
        return None

    def _encode(self, context: Mapping[str, Any]) -> Floats | None:
        """Return the encoded context, or None if a value is missing, unexpectedly empty or not plain."""
        x = np.zeros(self.width, np.float32)
        x[0] = 1
        for name, column, centre, scale, indicator in self.numbers:
            value = context.get(name, LACKING)
            if value is None or (isinstance(value, float) and math.isnan(value)):
                if indicator is None:
                    return None
                x[indicator] = 1
            elif isinstance(value, NUMBERS) and abs(value) <= limits.LARGEST_NUMBER:
                standardised = (float(value) - centre) / scale
                kept = min(max(standardised, -TAIL), TAIL)
                x[column] = kept + math.asinh(standardised - kept)
            else:
                return None
        for levels, start in self.categories:
            value = context.get(levels.name, LACKING)
            if not (value is None or type(value) in (str, int)):
                return None
            code = _level_code(levels, "" if value is None else str(value))
            if code is None:
                return None
            if code >= 0:
                x[start + code] = 1
        return x

    def decide(
        self, context: Mapping[str, Any], eligible: Sequence[Any] | None, explore: float, draw: float
    ) -> tuple[str, float] | None:
        """Return an action and its propensity, or None to leave the decision to the batch's reader.

        Args:
            context: The value of each feature, by name.
            eligible: The ids of the actions to choose among, or None for all. An unknown one declines.
            explore: The share of exploration.
            draw: A uniform number from 0 to 1.
        """
        actions = self.encoding.actions
        codes = None
        if eligible is not None:
            codes = [actions.code(str(name)) if type(name) in (str, int) else -1 for name in eligible]
            if min(codes, default=-1) < 0:
                return None
            codes = list(dict.fromkeys(codes))
        x = self._encode(context)
        if x is None:
            return None

        inputs = Inputs(x[None].astype(float), self.encoding.action_features)
        eligible_codes = None if codes is None else np.array([codes])
        scores = self.model.scores(inputs, eligible_codes)[0] / self.temperature
        odds = np.exp(scores - scores.max())
        exploring = self.pricing.exploring(actions, eligible_codes) if self.pricing and explore else None
        exploring_shares = 1 / len(odds) if exploring is None else exploring[0]
        probabilities = odds * ((1 - explore) / odds.sum()) + explore * exploring_shares

        cumulative = probabilities.cumsum()
        index = int(cumulative.searchsorted(draw * cumulative[-1], side="right"))
        code = index if codes is None else codes[index]
        return self.action_names[code], min(float(probabilities[index]), 1.0)


def _level_code(levels: Levels, text: str) -> int | None:
    """Return the code of a category's value: -1 if it was never seen, or None if it has spaces to trim."""
    code = levels.code(text)
    if code >= 0:
        return code
    if text != text.strip():
        return None
    _, codes, _ = levels.encode(canonical(pa.array([text])))  # finds other spellings and letter cases
    return int(codes[0]) if len(codes) else -1
