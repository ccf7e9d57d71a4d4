"""`offpolicy join`."""

from pathlib import Path
from typing import Annotated

import typer

from offpolicy.cli.options import CaseSensitive, Encoding, Force, listed


def join(
    decisions: Annotated[
        list[Path], typer.Argument(metavar="DECISIONS...", help="Files or folders.", show_default=False)
    ],
    events: Annotated[list[Path], typer.Option(metavar="FILE", help="What happened; may be repeated.")],
    on: Annotated[
        list[str], typer.Option(metavar="COL", help="Ties an event to its decision, as a user does.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="LOG", help="The log to write.")],
    time: Annotated[
        str | None,
        typer.Option(metavar="COL", help="The time in both tables, or A,B for each. Default: found."),
    ] = None,
    window: Annotated[
        str | None, typer.Option(metavar="7d", help="How long after a decision an event still counts.")
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="TIME", help="The events are complete up to it. Default: the last.")
    ] = None,
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="Columns of the events that are not to be summed.")
    ] = None,
    case_sensitive: CaseSensitive = False,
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
        terms = joining.terms_of(window, until, listed(ignore), case_sensitive)
        joined = joining.prepare(decisions, events, listed(on), time, terms, encoding)
        write_table(joined.tables(), output)
    tally = joined.tally
    terminal.say(
        f"Wrote {output}: {tally.decisions:,} decisions, with {tally.matched:,} of {tally.events:,} events."
    )
    if joined.decisions.time:
        terminal.say(f"Times: {joined.decisions.time} of the decisions, {joined.events.time} of the events.")
    for omission in tally.omissions:
        terminal.say(omission)
    if joined.not_summed:
        terminal.say(f"Not summed, because they hold no amounts: {', '.join(joined.not_summed)}.")
    terminal.say(
        f"New columns: {', '.join(joined.titles)}. Name one with --reward, and the others with --outcomes."
    )
    joining.warn_if_unmatched(joined)
