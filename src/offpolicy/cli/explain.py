"""The command `offpolicy explain`."""

from typing import Annotated

import typer

from offpolicy.cli.flags import command
from offpolicy.cli.shared import NOT_SHIPPING, Json, LogPaths, read_log
from offpolicy.errors import require
from offpolicy.options.declare import Option, Panel
from offpolicy.options.judging import USUAL_LEVEL, Against, Level
from offpolicy.options.reading import ReadingOptions
from offpolicy.options.running import RunOptions


@command(
    "offpolicy explain new.policy log.csv",
    "offpolicy explain new.policy log.csv --depth 2 --against v2",
    "offpolicy explain new.policy log.csv --sql > rule.sql",
)
def explain(
    policy: Annotated[
        str,
        typer.Argument(
            metavar="POLICY",
            help="A policy file, a built-in policy such as uniform, action:COL or python:MODULE:NAME.",
        ),
    ],
    logs: LogPaths,
    *,
    depth: Annotated[
        int | None,
        Option(
            "The most conditions in a segment's rule. Default: 3, or as many as a policy of rules has.", "N"
        ),
    ] = None,
    sql: Annotated[
        bool,
        Option(
            "Print only the segments, as one SQL CASE expression. Exit with 1 if it differs from the policy "
            "and does not ship."
        ),
    ] = False,
    against: Against = None,
    level: Level = USUAL_LEVEL,
    force: Annotated[bool, Option("Give the SQL even if it does not ship.", panel=Panel.EVALUATION)] = False,
    json: Json = False,
    reading: ReadingOptions,
    run: RunOptions,
) -> None:
    """Describe a policy as a few segments, each with its action and its lift."""
    require(not (sql and json), "Pass --sql or --json, not both. The JSON has the SQL too.")
    from offpolicy.actions.uses import Use
    from offpolicy.api import explaining
    from offpolicy.cli import outputs, terminal
    from offpolicy.reporting.segments import fidelity_sentence

    log = read_log(logs, reading, run)
    if sql:
        log._data.space.require(Use.RULES, "So there is no SQL.")
    with terminal.working("Explaining"):
        result = explaining.explain(
            policy,
            log,
            against=against,
            depth=depth,
            level=level,
            force=force,
            seed=run.seed,
            threads=run.threads,
        )
    if not sql:
        terminal.show(result, json)
        return
    if result.sql is not None:
        print(result.sql, file=outputs.data_stream())
    terminal.note(fidelity_sentence(result))
    terminal.show_warnings(result.warnings)
    raise typer.Exit(NOT_SHIPPING if result.sql is None else 0)
