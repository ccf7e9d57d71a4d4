"""Options that several commands share."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from offpolicy.cli.flags import command
from offpolicy.cli.shared import read_log
from offpolicy.options.declare import declarations
from offpolicy.options.reading import ReadingOptions
from offpolicy.options.running import RunOptions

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
class Reading(ReadingOptions):
    """The reading options, with the cluster that reads."""

    cluster: Annotated[str | None, declarations(RunOptions)["cluster"].option] = None

    def read(self, paths: list[Path], threads: int | None) -> "Log":
        """Read the log, and say which roles were assumed."""
        return read_log(paths, self, RunOptions(threads=threads, cluster=self.cluster))


def listed(values: Sequence[str] | None) -> list[str]:
    """Return the names in a repeated option, of which each value may name several with commas."""
    return [name.strip() for value in values or () for name in value.split(",") if name.strip()]


reads_a_log = command()
