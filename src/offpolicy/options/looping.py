"""The options of a loop, which `Loop` and `serve --learn-every` share."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any

from offpolicy.options.declare import Option, Range, Repeated, check_options


@dataclass(frozen=True)
class LoopOptions:
    """How a loop is set up. The journal keeps all of this, so it need be given only once."""

    actions: Annotated[
        Sequence[Any] | None,
        Option(
            "The actions that a loop chooses among, unless a request lists its eligible ones. Default: those "
            "that the journal has, or else the baseline's.",
            "A,B",
            repeated=Repeated.NAMES,
        ),
    ] = None
    window: Annotated[
        str | timedelta | None,
        Option(
            "How long after a decision its reward may come, such as 30m or 2d. Silence is then a reward "
            "of 0. Default: the journal's window, or else 2d for a loop.",
            "2d",
            flag_type=str,
        ),
    ] = None
    risk: Annotated[
        float | None,
        Option(
            "The share of the baseline's earnings that a loop may fall behind. Default: the journal's, or "
            "else 0.05.",
            "R",
            within=Range(0, 1, excludes_low=True, excludes_high=True),
        ),
    ] = None
    start: Annotated[
        Any,
        Option(
            "A log of earlier decisions for a new loop to learn from first. A loop that has learned "
            "ignores it.",
            "LOG",
            flag_type=Path,
        ),
    ] = None
    action_features: Annotated[
        Any,
        Option(
            "A table with the column action, and features that let a loop judge an action before trying it. "
            "A file is read again at each update.",
            "FILE",
            flag_type=Path,
        ),
    ] = None
    per_action: Annotated[
        Sequence[str] | None,
        Option(
            "Keys of the context that hold one number for each action, such as a price, for a loop to use.",
            "A,B",
            repeated=Repeated.NAMES,
        ),
    ] = None

    def __post_init__(self) -> None:
        check_options(self)
