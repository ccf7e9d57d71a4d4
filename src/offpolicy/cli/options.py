"""Options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from offpolicy.api.reading import Log


def _reading(help: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(
        *names, help=help, metavar=metavar, rich_help_panel="Reading the log", show_default=False
    )


Seed = Annotated[int, typer.Option(min=0, metavar="N", help="Fixes everything left to chance.")]
DrawSeed = Annotated[
    int | None,
    typer.Option(min=0, metavar="N", help="Fixes the draws. Default: fresh ones.", show_default=False),
]
ThreadCount = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Default: the cores available.", show_default=False)
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object, and nothing else, on stdout.")]
Level = Annotated[float, typer.Option(help="The confidence level of the intervals.")]
Require = Annotated[
    str | None,
    typer.Option(metavar="better", help="Exit with 1 unless the decision is to ship."),
]
Against = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", help="The baseline: a logger, a policy, or log. Default: the version in use."
    ),
]
POLICY_NAMES = (
    "A policy file; uniform, popularity, repeat or always:ACTION; logger:NAME, action:COL or "
    "probability:COL; or python:MODULE:NAME."
)
Estimator = Annotated[
    str,
    typer.Option(
        metavar="E",
        help="auto, ips, snips, dr, sndr, dm, switch-dr or dr-shrunk. For several loggers also weighted, "
        "weighted-snips, weighted-sndr, balanced, balanced-snips, balanced-dr or balanced-sndr. For slates "
        "also cascade, whole-slate, per-position or pseudo-inverse.",
    ),
]
Guards = Annotated[
    list[str] | None,
    typer.Option("--guard", metavar="'COL<=X'", help="How far an outcome may change; X may be a per cent."),
]
Cost = Annotated[
    list[str] | None,
    typer.Option(metavar="A=1,B=0.4", help="Of each action. Taken off the reward, unless there is a budget."),
]
Budget = Annotated[
    float | None, typer.Option(metavar="B", help="The most that a decision may cost on average.")
]
Anytime = Annotated[
    bool | None,
    typer.Option(
        "--anytime/--no-anytime",
        help="Intervals that hold however often you look. Default: on a journal.",
        show_default=False,
    ),
]
Force = Annotated[
    bool, typer.Option("--force", help="Go on in spite of a refusal. An input is still never replaced.")
]
Report = Annotated[Path | None, typer.Option(metavar="HTML", help="Write a report that opens offline.")]
Format = Annotated[
    str | None,
    _reading("csv, jsonl, parquet, feather, excel, vw, dsjson or journal. Default: by suffix.", "F"),
]
Encoding = Annotated[str | None, _reading("Of text files. Default: UTF-8.", "E")]
CaseSensitive = Annotated[
    bool, _reading("Ids that differ only in letter case are different ids.", None, "--case-sensitive")
]
LogPaths = Annotated[
    list[Path],
    typer.Argument(
        metavar="LOG...", help="Files, folders, patterns, or - for standard input.", show_default=False
    ),
]
PolicyPath = Annotated[Path, typer.Argument(metavar="POLICY", help="A policy file.", show_default=False)]
RunnablePolicy = Annotated[
    Path, typer.Argument(metavar="POLICY", help="A policy file, or python:MODULE:NAME.", show_default=False)
]


@dataclass(frozen=True)
class Reading:
    action: Annotated[str | None, _reading("The action taken. Default: action.", "COL")] = None
    reward: Annotated[str | None, _reading("Its outcome; higher is better. Default: reward.", "COL")] = None
    loss: Annotated[str | None, _reading("Its outcome, where lower is better.", "COL")] = None
    propensity: Annotated[
        str | None,
        _reading(
            "Its probability: a column, a constant such as 1/3, a split such as a=0.9,b=0.1, or estimate.",
            "COL",
        ),
    ] = None
    logger: Annotated[str | None, _reading("The model version or A/B arm. Default: by its name.", "COL")] = (
        None
    )
    logger_per_file: Annotated[bool, _reading("Each file is one logger.", None, "--logger-per-file")] = False
    item: Annotated[str | None, _reading("The context is this item. Default: item, if present.", "COL")] = (
        None
    )
    history: Annotated[
        str | None,
        _reading("The items before it, oldest first, as a|b|c. Default: history, if present.", "COL"),
    ] = None
    group: Annotated[
        str | None, _reading("The user, or other rows that belong together. Default: by its name.", "COL")
    ] = None
    time: Annotated[str | None, _reading("When the decision was made. Default: by its name.", "COL")] = None
    window: Annotated[
        str | None, _reading("Rewards come within this long; younger decisions are left out.", "7d")
    ] = None
    weight: Annotated[str | None, _reading("A sampling weight: 10 if one in ten was kept.", "COL")] = None
    count: Annotated[str | None, _reading("How many identical decisions were summed into a row.", "COL")] = (
        None
    )
    eligible: Annotated[
        str | None, _reading("The actions on offer, as a|b|c. Default: eligible, if present.", "COL")
    ] = None
    features: Annotated[list[str] | None, _reading("Default: every column with no role.", "A,B")] = None
    ignore: Annotated[list[str] | None, _reading("Columns to leave out.", "A,B")] = None
    categorical: Annotated[
        list[str] | None, _reading("Features that are categories, whatever they look like.", "A,B")
    ] = None
    case_sensitive: CaseSensitive = False
    action_features: Annotated[Path | None, _reading("A table with one row for each action.", "FILE")] = None
    per_action: Annotated[
        list[str] | None, _reading("A value for each action: the columns NAME_<action>, or a list.", "NAME")
    ] = None
    outcomes: Annotated[list[str] | None, _reading("Other results of a decision; never features.", "A,B")] = (
        None
    )
    label_sets: Annotated[bool, _reading("An action is a set of labels, as a|b|c.", None, "--label-sets")] = (
        False
    )
    slate: Annotated[str | None, _reading("Rows with one id here were shown together.", "COL")] = None
    position: Annotated[str | None, _reading("Each row's place in its slate.", "COL")] = None
    marginal: Annotated[
        bool, _reading("A propensity is the chance of that item at that position.", None, "--marginal")
    ] = False
    action_range: Annotated[
        str | None, _reading("An action is an amount, and a propensity a density.", "LOW:HIGH")
    ] = None
    skip_bad_rows: Annotated[
        bool, _reading("Count and drop bad rows instead of stopping.", None, "--skip-bad-rows")
    ] = False
    default_reward: Annotated[float | None, _reading("The reward of a row that has none.", "X")] = None
    format: Format = None
    encoding: Encoding = None
    cluster: Annotated[str | None, _reading("Spread the work over a Dask cluster.", "local|ADDRESS")] = None

    def read(
        self, paths: list[Path], threads: int | None, skim: bool = False, may_preview: bool = False
    ) -> "Log":
        """Read the log, and say which roles were assumed."""
        from offpolicy.api.reading import open_log
        from offpolicy.cli import terminal
        from offpolicy.logs.columns.roles import ReadingOptions

        given = {part.name: getattr(self, part.name) for part in fields(ReadingOptions)}
        given |= {
            "features": None if self.features is None else listed(self.features),
            "ignore": listed(self.ignore),
            "categorical": listed(self.categorical),
            "outcomes": listed(self.outcomes),
            "per_action": listed(self.per_action),
        }
        with terminal.working("Reading the log"):
            log = open_log(
                paths,
                ReadingOptions(**given),
                self.action_features,
                self.format,
                self.encoding,
                self.cluster,
                threads,
                skim,
                may_preview,
            )
        terminal.show_roles(log._data)
        return log


def listed(values: list[str] | None) -> list[str]:
    """An option may be repeated, and each value may name several things with commas."""
    return [name.strip() for value in values or () for name in value.split(",") if name.strip()]


def reads_a_log(command: Callable[..., None]) -> Callable[..., None]:
    """Replace the command's `reading` parameter by the options of `Reading`."""
    own = [part for part in inspect.signature(command).parameters.values() if part.name != "reading"]
    shared = list(inspect.signature(Reading).parameters.values())
    parameters = [part.replace(kind=inspect.Parameter.KEYWORD_ONLY) for part in own + shared]

    @functools.wraps(command)
    def run(**given: Any) -> None:
        command(reading=Reading(**{part.name: given.pop(part.name) for part in shared}), **given)

    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {part.name: part.annotation for part in parameters}
    return run
