"""`offpolicy plan`."""

from typing import Annotated

import typer

from offpolicy.cli.options import (
    POLICY_NAMES,
    Against,
    Json,
    Level,
    LogPaths,
    Reading,
    Seed,
    ThreadCount,
    reads_a_log,
)


@reads_a_log
def plan(
    logs: LogPaths,
    reading: Reading,
    policy: Annotated[str, typer.Option(metavar="NAME", help=POLICY_NAMES)],
    lift: Annotated[
        float, typer.Option(metavar="X", help="The gain for each decision that is worth finding.")
    ],
    explore: Annotated[
        float | None,
        typer.Option(metavar="E", help="Plan the log that the policy would write, exploring so much."),
    ] = None,
    against: Against = None,
    level: Level = 0.95,
    json: Json = False,
    seed: Seed = 0,
    threads: ThreadCount = None,
) -> None:
    """Say how many decisions would show a lift, and what exploring costs."""
    from offpolicy.api import comparing
    from offpolicy.cli import terminal

    log = reading.read(logs, threads)
    with terminal.working("Planning") as progress:
        result = comparing.plan(
            log,
            policy,
            lift=lift,
            explore=explore,
            against=against,
            level=level,
            seed=seed,
            threads=threads,
            progress=progress,
        )
    terminal.show(result, json)
