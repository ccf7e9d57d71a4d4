"""`offpolicy join`."""

from pathlib import Path
from typing import Annotated

import typer

from offpolicy.cli.options import Encoding, Force, listed


def join(
    decisions: Annotated[
        list[Path], typer.Argument(metavar="DECISIONS...", help="Files or folders.", show_default=False)
    ],
    events: Annotated[list[Path], typer.Option(metavar="FILE", help="What happened; may be repeated.")],
    on: Annotated[
        list[str], typer.Option(metavar="COL", help="Ties an event to its decision, as a user does.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="LOG", help="The log to write.")],
    time: Annotated[str | None, typer.Option(metavar="COL", help="In both tables.")] = None,
    window: Annotated[
        str | None, typer.Option(metavar="7d", help="How long after a decision an event still counts.")
    ] = None,
    encoding: Encoding = None,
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
        joined = joining.prepare(decisions, events, listed(on), time, window, encoding)
        write_table(joined.tables(), output)
    tally = joined.tally
    terminal.say(
        f"Wrote {output}: {tally.decisions:,} decisions, with {tally.matched:,} of {tally.events:,} events."
    )
    if tally.still_open:
        terminal.say(f"{tally.still_open:,} decisions are left out, because their window is still open.")
    terminal.say(
        f"New columns: {', '.join(joined.titles)}. Name one with --reward, and the others with --outcomes."
    )
    joining.warn_if_unmatched(joined)
