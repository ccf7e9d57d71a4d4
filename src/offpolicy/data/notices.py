"""Warnings that travel with a result."""

import re
from dataclasses import dataclass, field

from offpolicy.errors import advice


@dataclass(frozen=True)
class Notice:
    """Something that may mislead. The code is stable; the message says what to do."""

    code: str
    message: str
    _without_cells: str | None = field(default=None, repr=False, compare=False)
    """What a report says instead, where the message quotes a cell that could be somebody's own."""
    _feature: str | None = field(default=None, repr=False, compare=False)
    """The feature that it is about, if it no longer holds once that column takes a role."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "message", advice(self.message))

    def for_sharing(self) -> "Notice":
        """Return it as a report shows it."""
        return Notice(self.code, self._without_cells) if self._without_cells else self


def listed(names: list[str], most: int = 5) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(f'"{name}"' for name in names[:most]) + rest


def printable(text: str) -> str:
    """Users' text must not move a terminal's cursor."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "\N{REPLACEMENT CHARACTER}", text)
