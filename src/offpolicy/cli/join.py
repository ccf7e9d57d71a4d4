"""The command `offpolicy join`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from offpolicy.cli.flags import command
from offpolicy.cli.shared import OUTPUT_FLAGS, Force
from offpolicy.options.declare import Option, Repeated
from offpolicy.options.joining import JoinOptions

if TYPE_CHECKING:
    from offpolicy.logs.joining.join import Join


@command(
    "offpolicy join sent.csv --events orders.csv --on user -o log.csv",
    "offpolicy join sent.csv --events orders.csv --on user --window 7d -o log.csv",
    "offpolicy join sent/ --events orders/ --on user --time sent,paid -o log.csv",
)
def join(
    decisions: Annotated[
        list[Path],
        typer.Argument(
            metavar="DECISIONS...", help="Files or folders with a row for each decision.", show_default=False
        ),
    ],
    events: Annotated[
        Sequence[Path],
        Option(
            "A file or folder with a row for each thing that happened. It may be repeated.",
            "FILE",
            repeated=Repeated.VALUES,
            flag_type=Path,
        ),
    ],
    output: Annotated[Path, Option("The log to write.", "LOG", flags=OUTPUT_FLAGS)],
    options: JoinOptions,
    force: Force = False,
) -> None:
    """Join decisions with the events that followed them, into a log."""
    from offpolicy.api import joining
    from offpolicy.api.replacing import JOINED_LOG
    from offpolicy.cli import outputs, terminal
    from offpolicy.data.output import check_writable, write_table

    outputs.check_outputs([(output, JOINED_LOG)], outputs.files_of([*decisions, *events]), force)
    check_writable(output)
    with terminal.working("Joining"):
        joined = joining.open_join(decisions, events, options)
        write_table(joined.tables(), output)
    for line in _account_of(joined, output):
        terminal.say(line)
    joining.warn_if_unmatched(joined)


def _account_of(joined: "Join", output: Path) -> list[str]:
    """Return the lines that say what was joined, what was left out, and how to read the new log."""
    tally = joined.tally
    lines = [
        f"Wrote {output}: {tally.decisions:,} decisions, with {tally.matched:,} of {tally.events:,} events."
    ]
    if joined.decisions.time:
        lines.append(f"Times: {joined.decisions.time} of the decisions, {joined.events.time} of the events.")
    lines += tally.omissions
    if joined.not_summed:
        lines.append(f"Not summed, because they hold no amounts: {', '.join(joined.not_summed)}.")
    lines.append(
        f"New columns: {', '.join(joined.titles)}. Name one with --reward, and the others with --outcomes."
    )
    return lines
