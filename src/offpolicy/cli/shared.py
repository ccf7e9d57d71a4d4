"""The arguments, options and steps that several commands share."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from offpolicy.options.declare import Option, Panel
from offpolicy.options.reading import ReadingOptions
from offpolicy.options.running import RunOptions

if TYPE_CHECKING:
    from offpolicy.api.reading import Log
    from offpolicy.api.results import Evaluation, Leaderboard, LearnResult

NOT_SHIPPING = 1
"""The exit status when a policy did not pass a gate. Nothing else ends with it."""
OUTPUT_FLAGS = ("--output", "-o")
"""The spellings of the flag that names what a command writes."""
POLICY_NAMES = (
    "a policy file; uniform, popularity, repeat or always:ACTION; logger:NAME, action:COL or "
    "probability:COL; or python:MODULE:NAME"
)
"""The ways to name a policy beside a log."""

LogPaths = Annotated[
    list[Path],
    typer.Argument(
        metavar="LOG...",
        help="The log: files, folders, patterns, or - for standard input.",
        show_default=False,
    ),
]
OptionalLogPaths = Annotated[
    list[Path] | None,
    typer.Argument(
        metavar="LOG...",
        help="The log: files, folders, patterns, or - for standard input. Demos alone need none.",
        show_default=False,
    ),
]
PolicyPath = Annotated[Path, typer.Argument(metavar="POLICY", help="A policy file.", show_default=False)]
RunnablePolicy = Annotated[
    Path, typer.Argument(metavar="POLICY", help="A policy file, or python:MODULE:NAME.", show_default=False)
]
Json = Annotated[bool, Option("Print the result as one JSON object, and nothing else, on stdout.")]
Force = Annotated[
    bool,
    Option(
        "Go on in spite of a refusal, such as to replace a file. An input is still never replaced.",
        panel=Panel.FILES,
    ),
]


@dataclass(frozen=True)
class OutputOptions:
    """Where the result of `learn`, `evaluate` or `compare` goes."""

    report: Annotated[
        Path | None, Option("Also write a report: one HTML file that opens offline.", "HTML")
    ] = None
    json: Json = False
    force: Force = False


def read_log(
    paths: list[Path],
    reading: ReadingOptions,
    run: RunOptions,
    *,
    skim: bool = False,
    may_preview: bool = False,
) -> "Log":
    """Read the log, and say on stderr which column has which role. See `open_log` for the keywords."""
    from offpolicy.api.reading import open_log
    from offpolicy.cli import terminal

    with terminal.working("Reading the log"):
        log = open_log(paths, reading, run.cluster, run.threads, skim=skim, may_preview=may_preview)
    terminal.show_roles(log._data)
    return log


def report_and_exit(
    result: "Evaluation | Leaderboard | LearnResult",
    output: OutputOptions,
    *,
    failed: bool,
    note: str | None = None,
) -> None:
    """Write the report if one was asked for, print the result, and end the command.

    Args:
        result: What the command has found.
        output: Where it goes.
        failed: Whether a gate was not passed, which makes the exit status 1.
        note: A line for stderr after the result, such as on a file that was written.
    """
    from offpolicy.cli import terminal

    if output.report:
        result.report(output.report, command=terminal.command_line(), force=output.force)
    terminal.show(result, output.json)
    if note:
        terminal.note(note)
    if output.report:
        terminal.note(f"Wrote {output.report}.")
    raise typer.Exit(NOT_SHIPPING if failed else 0)
