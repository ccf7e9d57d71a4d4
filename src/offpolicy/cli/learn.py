"""The command `offpolicy learn`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from offpolicy.cli.demos import DemoOptions
from offpolicy.cli.flags import command
from offpolicy.cli.shared import OptionalLogPaths, OutputOptions, read_log, report_and_exit
from offpolicy.errors import NotShippingError
from offpolicy.options.declare import Option, Panel, as_arguments
from offpolicy.options.judging import JudgingOptions
from offpolicy.options.learning import GivenSettings, LearningOptions
from offpolicy.options.reading import ReadingOptions
from offpolicy.options.running import RunOptions

if TYPE_CHECKING:
    from offpolicy.api.results import LearnResult


@command(
    "offpolicy learn log.csv -o new.policy",
    "offpolicy learn log.csv -o new.policy --method rules --report review.html",
    "offpolicy learn ab.csv -o new.policy --action arm --reward sale --propensity 1/2",
)
def learn(
    logs: OptionalLogPaths = None,
    *,
    policy_file: Annotated[Path, Option("The policy file to write.", "POLICY", flags=("--output", "-o"))],
    demos: DemoOptions,
    warm_start: Annotated[
        Path | None,
        Option(
            "An embedding policy to go on from. It learns the new demos, rows and items, and keeps the rest.",
            "POLICY",
            Panel.SEQUENCES,
        ),
    ] = None,
    options: LearningOptions,
    judging: JudgingOptions,
    settings: GivenSettings,
    output: OutputOptions,
    reading: ReadingOptions,
    run: RunOptions,
) -> None:
    """Learn a policy from a log, save it, and judge it on rows that it never saw."""
    from offpolicy.api import learning
    from offpolicy.api.replacing import POLICY, REPORT
    from offpolicy.cli import outputs, terminal

    inputs = outputs.files_of([*(logs or ()), reading.action_features], any_suffix=reading.format is not None)
    inputs += outputs.files_of(demos.demos, any_suffix=True)
    outputs.check_outputs([(policy_file, POLICY), (output.report, REPORT)], inputs, output.force)
    # The new policy may replace the file of its baseline or of its start, but the report may not.
    outputs.check_outputs([(output.report, None)], outputs.files_of([judging.against, warm_start]))

    log = read_log(logs, reading, run) if logs else None
    with terminal.working("Learning") as progress:
        result = learning.learn(
            log,
            demos=demos.read(reading, has_log=log is not None),
            warm_start=warm_start,
            seed=run.seed,
            threads=run.threads,
            progress=progress,
            **as_arguments(options),
            **as_arguments(judging),
            **as_arguments(settings),
        )
    refusal = _save(result, policy_file, output.force)
    report_and_exit(result, output, failed=refusal is not None, note=refusal or f"Wrote {policy_file}.")


def _save(result: "LearnResult", path: Path, force: bool) -> str | None:
    """Save the policy and return None, or return the reason why it may not be saved."""
    if result.evaluation is not None and result.evaluation.passed is False:
        return f"{path} was not written."
    try:
        result.policy.save(path, force=force)
    except NotShippingError as error:
        return str(error)
    return None
