"""Numbers that the user states for each action: costs, and the split of an A/B test."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from offpolicy.data.arrays import Floats
from offpolicy.data.cells import parse
from offpolicy.data.ids import Actions, Vocabulary
from offpolicy.data.sources.tables import column_of
from offpolicy.errors import InputError, require

NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?:/\d+|\s*%)?"
"""The pattern of a decimal number, a fraction such as 1/3, or a percentage."""
PAIR = re.compile(rf"\s*(.+?)\s*=\s*({NUMBER})\s*(?:,|$)")
"""The pattern of one `action=number`. An action's name may hold commas and equals signs."""
SUM_TOLERANCE = 0.015
"""A split may miss a sum of 1 by this much, as 0.33, 0.33 and 0.33 do."""


def numbers_by_action(given: Mapping[Any, float] | str, option: str, example: str) -> dict[str, float]:
    """Read a dict, or text such as `a=1,b=0.4`, into a number for each action's id.

    An error names the flag `option`, and shows `example` as the way to write its value.
    """
    if isinstance(given, Mapping):
        pairs = list(given.items())
    else:
        is_well_formed = isinstance(given, str) and not PAIR.sub("", given)
        require(is_well_formed, f'{option}: write "{given}" as {example}.')
        pairs = PAIR.findall(given)
    numbers: dict[str, float] = {}
    for action, number in pairs:
        name = parse.texts(column_of([action]))[0].as_py() or ""
        require(name not in numbers, f'{option} names "{name}" twice.')
        numbers[name] = _number(number, option)
    return numbers


def _number(written: Any, option: str) -> float:
    """Read a number, a fraction or a percentage."""
    try:
        if str(written).endswith("%"):
            return float(written[:-1]) / 100
        return float(Fraction(written) if "/" in str(written) else written)
    except (TypeError, ValueError, ZeroDivisionError):
        raise InputError(f'{option}: "{written}" is not a number.') from None


@dataclass(frozen=True, eq=False)
class StatedSplit:
    """The probability with which an A/B test was meant to take each action."""

    actions: Vocabulary
    """The arms of the test."""
    shares: Floats
    """The probability of each arm. They add up to 1."""

    @staticmethod
    def of(given: Mapping[Any, float] | str) -> "StatedSplit":
        """Read the value of `--propensity`."""
        numbers = numbers_by_action(given, "--propensity", "control=0.5,B=0.25,C=0.25")
        shares = np.array(list(numbers.values()))
        require((shares > 0).all(), "--propensity must give each action a share above 0.")
        require(
            abs(shares.sum() - 1) <= SUM_TOLERANCE,
            f"--propensity: the shares add up to {shares.sum():.4g}, not 1. Name every arm of the test.",
        )
        return StatedSplit(Vocabulary(list(numbers)), shares / shares.sum())

    def propensities(self, action: Actions) -> Floats:
        """Return the share of each row's action, or NaN where the split does not name it."""
        return np.asarray(np.append(self.shares, np.nan)[action.into(self.actions).codes])

    def __str__(self) -> str:
        pairs = zip(self.actions.tolist(), self.shares, strict=True)
        return ",".join(f"{name}={share:.4g}" for name, share in pairs)
