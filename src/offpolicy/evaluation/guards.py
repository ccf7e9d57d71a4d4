"""Guards: how far another outcome may change."""

import re
from dataclasses import dataclass

from offpolicy.errors import InputError

FORM = re.compile(
    r"\s*(.*[^\s<>=])\s*(<=|>=|≤|≥)\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,2})?)\s*(%?)\s*"
)


@dataclass(frozen=True)
class Guard:
    text: str
    column: str
    side: int
    """1 if the change may be at most the bound, -1 if it must be at least that."""
    amount: float
    is_relative: bool

    @staticmethod
    def parse(text: str) -> "Guard":
        if not (found := FORM.fullmatch(str(text))):
            raise InputError(
                f'--guard: "{text}" is not a guard. Write COL<=X or COL>=X, in quotes on a command line. '
                "X bounds the change, as in unsubscribed<=0.001 or revenue>=-2%."
            )
        column, sign, amount, percent = found.groups()
        return Guard(text.strip(), column, 1 if sign in ("<=", "≤") else -1, float(amount), bool(percent))

    def bound(self, rival_mean: float) -> float:
        return self.amount / 100 * abs(rival_mean) if self.is_relative else self.amount
