"""Warnings that travel with a result."""

import re
from dataclasses import dataclass, field

from offpolicy.errors import advice


@dataclass(frozen=True)
class Notice:
    """A warning of something that may make a result misleading.

    Attributes:
        code: A short name for the kind of warning, such as "total-row". It is stable between releases.
        message: What was noticed, and what to do about it. Its wording may change.
    """

    code: str
    message: str
    _without_cells: str | None = field(default=None, repr=False, compare=False)
    """The message that a report shows instead, if the full one quotes a cell that could be personal."""
    _feature: str | None = field(default=None, repr=False, compare=False)
    """The feature that the notice is about, if it no longer holds once that column takes a role."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "message", advice(self.message))

    def for_sharing(self) -> "Notice":
        """Return the notice as a report shows it, without any cell that could be personal."""
        return Notice(self.code, self._without_cells) if self._without_cells else self


def listed(names: list[str], most: int = 5) -> str:
    """Quote the first `most` names for a message, as in `"a", "b" and 3 more`."""
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(f'"{name}"' for name in names[:most]) + rest


def printable(text: str) -> str:
    """Replace control characters other than newlines, so that users' text cannot move a terminal's cursor."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "\N{REPLACEMENT CHARACTER}", text)
