"""The options that say how decisions are joined with the events that followed them."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Annotated

from offpolicy.options.declare import Option, Repeated
from offpolicy.options.reading import CaseSensitive, TextEncoding

Keys = Annotated[
    Sequence[str],
    Option(
        "The columns that tie an event to a decision, such as the user's id.", "COL", repeated=Repeated.NAMES
    ),
]


@dataclass(frozen=True)
class JoinOptions:
    """How to join decisions with events, as the user gave it."""

    on: Keys
    time: Annotated[
        str | None,
        Option(
            "The time column of both tables; or that of each, as sent_at,ordered_at; or none. Default: found "
            "from the tables.",
            "COL",
        ),
    ] = None
    window: Annotated[
        str | float | timedelta | None,
        Option("How long after a decision an event still counts, such as 7d. Default: no limit.", "7d"),
    ] = None
    until: Annotated[
        str | float | datetime | None,
        Option("The time up to which the events are complete. Default: that of the last one.", "TIME"),
    ] = None
    ignore: Annotated[
        Sequence[str],
        Option("Columns of the events that are not to be summed.", "A,B", repeated=Repeated.NAMES),
    ] = ()
    case_sensitive: CaseSensitive = False
    encoding: TextEncoding = None
