"""`offpolicy compare`."""

from typing import Annotated

import typer

from offpolicy.cli.options import (
    POLICY_NAMES,
    Against,
    Anytime,
    Budget,
    Cost,
    Estimator,
    Force,
    Guards,
    Json,
    Level,
    LogPaths,
    Reading,
    Report,
    Require,
    Seed,
    ThreadCount,
    reads_a_log,
)


@reads_a_log
def compare(
    logs: LogPaths,
    reading: Reading,
    policy: Annotated[list[str], typer.Option(metavar="NAME", help=f"Give it once for each. {POLICY_NAMES}")],
    against: Against = None,
    guard: Guards = None,
    cost: Cost = None,
    budget: Budget = None,
    anytime: Anytime = None,
    estimator: Estimator = "auto",
    level: Level = 0.95,
    require: Require = None,
    report: Report = None,
    force: Force = False,
    json: Json = False,
    seed: Seed = 0,
    threads: ThreadCount = None,
) -> None:
    """Rank several policies on a log, with intervals that hold all at once."""
    from offpolicy.api import comparing
    from offpolicy.api.replacing import REPORT
    from offpolicy.cli import outputs, terminal

    inputs = outputs.files_of([*logs, *policy, against, reading.action_features], reading.format is not None)
    outputs.check_outputs([(report, REPORT)], inputs, force)
    log = reading.read(logs, threads)
    with terminal.working("Judging") as progress:
        result = comparing.compare(
            log,
            policy,
            against=against,
            guard=guard or (),
            cost=",".join(cost or ()),
            budget=budget,
            anytime=anytime,
            estimator=estimator,
            level=level,
            require=require,
            seed=seed,
            threads=threads,
            progress=progress,
        )
    if report:
        result.report(report, command=terminal.command_line(), force=force)
    terminal.show(result, json)
    if report:
        terminal.note(f"Wrote {report}.")
    raise typer.Exit(int(result.passed is False))
