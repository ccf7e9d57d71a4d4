"""The options that say how a log is read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any

from offpolicy.options.declare import Option, Panel, Repeated

Format = Annotated[
    str | None,
    Option(
        "The files' format: csv, jsonl, parquet, feather, excel, vw, dsjson or journal. Default: by suffix.",
        "F",
        Panel.FILES,
    ),
]
TextEncoding = Annotated[
    str | None, Option("The character encoding of text files. Default: UTF-8.", "E", Panel.FILES)
]
CaseSensitive = Annotated[
    bool, Option("Accept ids that differ only in letter case, without a warning.", panel=Panel.FILES)
]


def _column(help: str, panel: Panel = Panel.COLUMNS) -> Option:
    """Declare an option that names one column."""
    return Option(help, "COL", panel)


def _columns(help: str, panel: Panel = Panel.COLUMNS) -> Option:
    """Declare an option that names several columns."""
    return Option(help, "A,B", panel, repeated=Repeated.NAMES)


@dataclass(frozen=True)
class ReadingOptions:
    """How to read a log, as the user gave it. `offpolicy.logs` resolves it against the log's columns."""

    action: Annotated[str | None, _column("The column with the action that was taken. Default: action.")] = (
        None
    )
    reward: Annotated[
        str | None, _column("The column with the reward, where higher is better. Default: reward.")
    ] = None
    loss: Annotated[
        str | None, _column("The column with a loss, where lower is better, in place of a reward.")
    ] = None
    propensity: Annotated[
        str | float | Mapping[Any, float] | None,
        Option(
            "The probability with which the logged action was chosen: a column, a constant such as 1/3, an "
            "A/B split such as a=0.9,b=0.1, or estimate. Default: propensity.",
            "COL",
            Panel.COLUMNS,
            in_python="A split may be a dict from action to probability.",
        ),
    ] = None
    logger: Annotated[
        str | None,
        _column("The column with the model version or A/B arm that chose. Default: found by its name."),
    ] = None
    logger_per_file: Annotated[
        bool, Option("Take each file for the log of one logger.", panel=Panel.FILES)
    ] = False
    item: Annotated[
        str | None,
        _column(
            "The column with the current item, which the action follows. Default: item, if present.",
            Panel.SEQUENCES,
        ),
    ] = None
    history: Annotated[
        str | None,
        _column(
            "The column with the items before the current one, oldest first, as a|b|c. Default: history, if "
            "present.",
            Panel.SEQUENCES,
        ),
    ] = None
    group: Annotated[
        str | None,
        _column("The column with the user, or another id of dependent rows. Default: found by its name."),
    ] = None
    time: Annotated[
        str | None, _column("The column with the time of the decision. Default: found by its name.")
    ] = None
    window: Annotated[
        str | float | timedelta | None,
        Option(
            "How long a reward may take to arrive, such as 7d. Younger decisions are left out.",
            "7d",
            Panel.EVALUATION,
        ),
    ] = None
    weight: Annotated[
        str | None,
        _column("The column with a sampling weight: 10 if one such row in ten was kept.", Panel.FILES),
    ] = None
    count: Annotated[
        str | None,
        _column("The column with the number of identical decisions that a row sums up.", Panel.FILES),
    ] = None
    eligible: Annotated[
        str | None,
        _column(
            "The column with each row's eligible actions, as a|b|c. Default: eligible, if present.",
            Panel.ACTIONS,
        ),
    ] = None
    features: Annotated[
        Sequence[str] | None, _columns("The columns that describe the context. Default: all with no role.")
    ] = None
    ignore: Annotated[Sequence[str], _columns("Columns to leave out.")] = ()
    categorical: Annotated[
        Sequence[str], _columns("Features that are categories, even if they look like numbers or dates.")
    ] = ()
    case_sensitive: CaseSensitive = False
    action_features: Annotated[
        Any,
        Option(
            "A table of the actions' own features, with one row for each action.",
            "FILE",
            Panel.ACTIONS,
            flag_type=Path,
            in_python="It is a path or a table in memory.",
        ),
    ] = None
    per_action: Annotated[
        Sequence[str],
        Option(
            "Features with a value for each action in each row: the columns NAME_<action>, or a list.",
            "NAME",
            Panel.ACTIONS,
            repeated=Repeated.NAMES,
        ),
    ] = ()
    outcomes: Annotated[
        Sequence[str],
        _columns(
            "Columns with other results of a decision. They are reported, and never features. "
            "revenue/orders is the ratio of two columns' totals.",
            Panel.COSTS,
        ),
    ] = ()
    label_sets: Annotated[
        bool, Option("Read each action as a set of labels, written a|b|c.", panel=Panel.ACTIONS)
    ] = False
    slate: Annotated[
        str | None,
        _column("The column with a slate's id. Rows with the same id were shown together.", Panel.ACTIONS),
    ] = None
    position: Annotated[
        str | None, _column("The column with each row's position in its slate.", Panel.ACTIONS)
    ] = None
    marginal: Annotated[
        bool,
        Option(
            "Read a slate's propensities as marginal: the probability of that item at that position, "
            "whatever is above it.",
            panel=Panel.ACTIONS,
        ),
    ] = False
    action_range: Annotated[
        str | Sequence[float] | None,
        Option(
            "Read each action as an amount in this range, and its propensity as a density.",
            "LOW:HIGH",
            Panel.ACTIONS,
            in_python='It is a pair (low, high), or "low:high".',
        ),
    ] = None
    skip_bad_rows: Annotated[
        bool, Option("Drop bad rows and count them, instead of stopping at the first.", panel=Panel.FILES)
    ] = False
    default_reward: Annotated[
        float | None, Option("The reward of a row whose reward is empty.", "X", Panel.FILES)
    ] = None
    format: Format = None
    encoding: TextEncoding = None

    def expected_columns(self) -> list[str]:
        """Return names that the header probably has, by which it is told from title lines above it."""
        return [
            self.action or "action",
            self.loss or self.reward or "reward",
            str(self.propensity or "propensity"),
            *filter(None, (self.logger, self.time)),
        ]
