"""`offpolicy explain`."""

from typing import Annotated

import typer

from offpolicy.cli.options import (
    Against,
    Force,
    Json,
    Level,
    LogPaths,
    Reading,
    Seed,
    ThreadCount,
    reads_a_log,
)
from offpolicy.errors import require


@reads_a_log
def explain(
    policy: Annotated[
        str,
        typer.Argument(metavar="POLICY", help="A policy file, a baseline, action:COL or python:MODULE:NAME."),
    ],
    logs: LogPaths,
    reading: Reading,
    depth: Annotated[int, typer.Option(metavar="N", help="The most questions to ask of a row.")] = 3,
    sql: Annotated[
        bool, typer.Option("--sql", help="Print only the segments, as one CASE expression, if that ships.")
    ] = False,
    against: Against = None,
    level: Level = 0.95,
    force: Force = False,
    json: Json = False,
    seed: Seed = 0,
    threads: ThreadCount = None,
) -> None:
    """Say who gets what: a policy as a few segments, each with its lift."""
    require(not (sql and json), "Pass --sql or --json, not both. The JSON has the SQL too.")
    from offpolicy.api import explaining
    from offpolicy.cli import outputs, terminal
    from offpolicy.reporting.summary import fidelity_sentence

    log = reading.read(logs, threads)
    with terminal.working("Explaining"):
        result = explaining.explain(
            policy, log, against=against, depth=depth, level=level, force=force, seed=seed, threads=threads
        )
    if sql:
        if result.sql is not None:
            print(result.sql, file=outputs.data_stream())
        terminal.note(fidelity_sentence(result))
        terminal.show_warnings(result.warnings)
        raise typer.Exit(int(result.sql is None))
    terminal.show(result, json)
