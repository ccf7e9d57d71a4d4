"""Guards: limits on how far a policy may change an outcome other than the reward."""

import re
from dataclasses import dataclass

from offpolicy.errors import InputError

GUARD_SYNTAX = re.compile(
    r"\s*(.*[^\s<>=])"  # the column
    r"\s*(<=|>=|≤|≥)"  # the comparison
    r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,2})?)"  # the number
    r"\s*(%?)\s*"  # a per cent sign, which makes the guard relative
)
"""The form of a guard, such as `unsubscribed<=0.001` or `revenue>=-2%`."""


@dataclass(frozen=True)
class Guard:
    """A guardrail: a bound on the policy's mean of one outcome minus the baseline's.

    Attributes:
        text: The guard as the user wrote it.
        column: The outcome's column.
        side: 1 if the change may be at most the bound, and -1 if it must be at least the bound.
        amount: The bound, in the outcome's own units or as a percentage.
        is_relative: Whether `amount` is a percentage of the baseline's mean.
    """

    text: str
    column: str
    side: int
    amount: float
    is_relative: bool

    @staticmethod
    def parse(text: str) -> "Guard":
        """Read a guard such as `revenue>=-2%`, or raise an `InputError` that shows the form."""
        match = GUARD_SYNTAX.fullmatch(str(text))
        if not match:
            raise InputError(
                f'--guard: "{text}" is not a guard. Write COL<=X or COL>=X, in quotes on a command line. '
                "X bounds the change, as in unsubscribed<=0.001 or revenue>=-2%."
            )
        column, comparison, amount, percent = match.groups()
        return Guard(
            text=text.strip(),
            column=column,
            side=1 if comparison in ("<=", "≤") else -1,
            amount=float(amount),
            is_relative=bool(percent),
        )

    def bound(self, baseline_mean: float) -> float:
        """Return the bound on the change in the outcome's own units, given the baseline's mean of it."""
        return self.amount / 100 * abs(baseline_mean) if self.is_relative else self.amount
