"""The command `offpolicy evaluate`."""

from typing import Annotated

from offpolicy.cli.demos import DemoOptions
from offpolicy.cli.flags import command
from offpolicy.cli.shared import POLICY_NAMES, OptionalLogPaths, OutputOptions, read_log, report_and_exit
from offpolicy.errors import InputError, require
from offpolicy.options.declare import Option, as_arguments
from offpolicy.options.judging import EvaluationOptions
from offpolicy.options.reading import ReadingOptions
from offpolicy.options.running import RunOptions


@command(
    "offpolicy evaluate log.csv --policy new.policy",
    "offpolicy evaluate log.csv --policy always:coupon --against v2 --require better",
    "offpolicy evaluate log.csv --target-probability p_new --report review.html",
)
def evaluate(
    logs: OptionalLogPaths = None,
    *,
    policy: Annotated[str | None, Option(f"The policy to evaluate: {POLICY_NAMES}.", "NAME")] = None,
    target_probability: Annotated[
        str | None,
        Option("In place of a policy: the column with its probability of each logged action.", "COL"),
    ] = None,
    target_action: Annotated[
        str | None, Option("In place of a policy: the column with the action that it would take.", "COL")
    ] = None,
    demos: DemoOptions,
    judging: EvaluationOptions,
    output: OutputOptions,
    reading: ReadingOptions,
    run: RunOptions,
) -> None:
    """Estimate a policy's value and its lift from a log, and decide whether to ship it."""
    targets = [target for target in (policy, target_probability, target_action) if target is not None]
    require(len(targets) == 1, "Name one target: --policy, --target-probability or --target-action.")
    from offpolicy.api import evaluating
    from offpolicy.api.replacing import REPORT
    from offpolicy.cli import outputs, terminal

    if demos.demos:
        require(not logs, "Give a log or --demos, not both.")
        require(policy, "With --demos, name a policy file with --policy.")
        require(
            not output.report, "--report does not go with --demos, which have no rewards and get no verdict."
        )
        with terminal.working("Ranking"):
            later = demos.read(reading, has_log=False)
            ranking = evaluating.evaluate(policy=policy, demos=later, seed=run.seed, **as_arguments(judging))
        terminal.show(ranking, output.json)
        return
    if not logs:
        raise InputError("Nothing to evaluate on: give a log, or --demos.")

    named_inputs = [*logs, policy, judging.against, reading.action_features]
    inputs = outputs.files_of(named_inputs, any_suffix=reading.format is not None)
    outputs.check_outputs([(output.report, REPORT)], inputs, output.force)

    # A column of probabilities needs no model, so a long log's features need not be read in full. Unless the
    # loggers or actions must be known beforehand, its rows can even be checked in the pass that sums them.
    needs_features = reading.propensity == "estimate" or str(judging.against).startswith("python:")
    skim = target_probability is not None and not needs_features and not judging.by
    needs_tallies = judging.against is not None or judging.cost is not None or judging.budget is not None
    log = read_log(logs, reading, run, skim=skim, may_preview=skim and not needs_tallies)
    with terminal.working("Evaluating") as progress:
        result = evaluating.evaluate(
            log,
            policy,
            target_probability=target_probability,
            target_action=target_action,
            seed=run.seed,
            threads=run.threads,
            progress=progress,
            **as_arguments(judging),
        )
    report_and_exit(result, output, failed=result.passed is False)
