"""The command `offpolicy plan`."""

from typing import Annotated

from offpolicy.cli.flags import command
from offpolicy.cli.shared import POLICY_NAMES, Json, LogPaths, read_log
from offpolicy.options.declare import Option
from offpolicy.options.judging import USUAL_LEVEL, Against, Level
from offpolicy.options.reading import ReadingOptions
from offpolicy.options.running import RunOptions


@command(
    "offpolicy plan pilot.csv --policy new.policy --lift 0.005",
    "offpolicy plan pilot.csv --policy always:mail --lift 0.01 --against v2",
    "offpolicy plan pilot.csv --policy new.policy --lift 0.005 --explore 0.1",
)
def plan(
    logs: LogPaths,
    *,
    policy: Annotated[str, Option(f"The policy to plan for: {POLICY_NAMES}.", "NAME")],
    lift: Annotated[
        float, Option("The least gain per decision that is worth detecting, in the reward's units.", "X")
    ],
    explore: Annotated[
        float | None,
        Option("Plan the log that the policy itself would write, with this share of random decisions.", "E"),
    ] = None,
    against: Against = None,
    level: Level = USUAL_LEVEL,
    json: Json = False,
    reading: ReadingOptions,
    run: RunOptions,
) -> None:
    """Estimate how many decisions would detect a lift, and what exploring costs."""
    from offpolicy.api import planning
    from offpolicy.cli import terminal

    log = read_log(logs, reading, run)
    with terminal.working("Planning") as progress:
        result = planning.plan(
            log,
            policy,
            lift=lift,
            explore=explore,
            against=against,
            level=level,
            seed=run.seed,
            threads=run.threads,
            progress=progress,
        )
    terminal.show(result, json)
