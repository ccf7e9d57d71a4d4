"""`offpolicy evaluate`."""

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
from offpolicy.errors import require as insist


@reads_a_log
def evaluate(
    logs: LogPaths,
    reading: Reading,
    policy: Annotated[
        str | None,
        typer.Option(metavar="NAME", help=POLICY_NAMES),
    ] = None,
    target_probability: Annotated[
        str | None, typer.Option(metavar="COL", help="An outside model's probability of the logged action.")
    ] = None,
    target_action: Annotated[
        str | None, typer.Option(metavar="COL", help="The action that an outside rule would have taken.")
    ] = None,
    estimator: Estimator = "auto",
    level: Level = 0.95,
    require: Require = None,
    against: Against = None,
    guard: Guards = None,
    cost: Cost = None,
    budget: Budget = None,
    anytime: Anytime = None,
    report: Report = None,
    force: Force = False,
    json: Json = False,
    seed: Seed = 0,
    threads: ThreadCount = None,
) -> None:
    """Judge a policy on a log: its value, its lift, and a verdict."""
    targets = sum(target is not None for target in (policy, target_probability, target_action))
    insist(targets == 1, "Name one target: --policy, --target-probability or --target-action.")
    from offpolicy.api import evaluating
    from offpolicy.api.replacing import REPORT
    from offpolicy.cli import outputs, terminal

    inputs = outputs.files_of([*logs, policy, against, reading.action_features], reading.format is not None)
    outputs.check_outputs([(report, REPORT)], inputs, force)
    needs_features = reading.propensity == "estimate" or str(against).startswith("python:")
    skim = target_probability is not None and not needs_features
    needs_tallies = against is not None or bool(cost) or budget is not None
    log = reading.read(logs, threads, skim, may_preview=skim and not needs_tallies)
    with terminal.working("Judging") as progress:
        result = evaluating.evaluate(
            log,
            policy,
            target_probability=target_probability,
            target_action=target_action,
            estimator=estimator,
            level=level,
            require=require,
            against=against,
            guard=guard or (),
            cost=",".join(cost or ()),
            budget=budget,
            anytime=anytime,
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
