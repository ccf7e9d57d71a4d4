"""The command `offpolicy compare`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from offpolicy.cli.flags import command
from offpolicy.cli.shared import POLICY_NAMES, LogPaths, OutputOptions, read_log, report_and_exit
from offpolicy.options.declare import Option, Repeated, as_arguments
from offpolicy.options.judging import EvaluationOptions
from offpolicy.options.reading import ReadingOptions
from offpolicy.options.running import RunOptions


@command(
    "offpolicy compare log.csv --policy a.policy --policy b.policy",
    "offpolicy compare ab.csv --action variant --reward sale --propensity 1/3 --by device",
    "offpolicy compare log.csv --policy a.policy --policy uniform --against v2",
)
def compare(
    logs: LogPaths,
    *,
    policy: Annotated[
        Sequence[str],
        Option(
            f"A policy to evaluate; repeat it for each: {POLICY_NAMES}. Default: each logged action, as the "
            "arms of an A/B/n test. An arm with a name such as control is then the default baseline.",
            "NAME",
            repeated=Repeated.VALUES,
        ),
    ] = (),
    judging: EvaluationOptions,
    output: OutputOptions,
    reading: ReadingOptions,
    run: RunOptions,
) -> None:
    """Rank several policies, or the arms of a test, with intervals that hold all at once."""
    from offpolicy.api import comparing
    from offpolicy.api.replacing import REPORT
    from offpolicy.cli import outputs, terminal

    named_inputs: list[Path | str | None] = [*logs, *policy, judging.against, reading.action_features]
    inputs = outputs.files_of(named_inputs, any_suffix=reading.format is not None)
    outputs.check_outputs([(output.report, REPORT)], inputs, output.force)
    log = read_log(logs, reading, run)
    with terminal.working("Evaluating") as progress:
        result = comparing.compare(
            log,
            policy or None,
            seed=run.seed,
            threads=run.threads,
            progress=progress,
            **as_arguments(judging),
        )
    report_and_exit(result, output, failed=result.passed is False)
