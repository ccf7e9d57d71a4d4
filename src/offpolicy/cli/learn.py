"""The command `offpolicy learn`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from offpolicy.cli.flags import command
from offpolicy.cli.shared import OutputOptions, read_log, report_and_exit
from offpolicy.errors import NotShippingError, require
from offpolicy.options.declare import Option, Panel, Repeated, as_arguments
from offpolicy.options.judging import JudgingOptions
from offpolicy.options.learning import GivenSettings, LearningOptions
from offpolicy.options.reading import ReadingOptions
from offpolicy.options.running import RunOptions

if TYPE_CHECKING:
    from offpolicy.api.reading import Demos
    from offpolicy.api.results import LearnResult


@command(
    "offpolicy learn log.csv -o new.policy",
    "offpolicy learn log.csv -o new.policy --method rules --report review.html",
    "offpolicy learn ab.csv -o new.policy --action arm --reward sale --propensity 1/2",
)
def learn(
    logs: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="LOG...",
            help="The log: files, folders, patterns, or - for standard input. Demos alone need none.",
            show_default=False,
        ),
    ] = None,
    *,
    policy_file: Annotated[Path, Option("The policy file to write.", "POLICY", flags=("--output", "-o"))],
    demos: Annotated[
        Sequence[Path],
        Option(
            "Sequences or baskets of items that people made, such as playlists, to learn from beside an item "
            "log or alone. There may be several.",
            "FILE",
            Panel.SEQUENCES,
            repeated=Repeated.VALUES,
            flag_type=Path,
        ),
    ] = (),
    sequence: Annotated[
        str | None,
        Option(
            "The column of the demos whose rows with one id are a sequence, such as a user. Default: found "
            "by its name. --item and --time name columns of the demos too.",
            "COL",
            Panel.SEQUENCES,
        ),
    ] = None,
    basket: Annotated[
        str | None,
        Option(
            "The column of the demos whose rows with one id are a basket, in which the order means nothing. "
            "Default: found by its name.",
            "COL",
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

    require(demos or not (sequence or basket), "--sequence and --basket name columns of --demos.")
    inputs = outputs.files_of([*(logs or ()), reading.action_features], any_suffix=reading.format is not None)
    inputs += outputs.files_of(demos, any_suffix=True)
    outputs.check_outputs([(policy_file, POLICY), (output.report, REPORT)], inputs, output.force)
    # The new policy may replace its baseline's file, but the report may not.
    outputs.check_outputs([(output.report, None)], outputs.files_of([judging.against]))

    log = read_log(logs, reading, run) if logs else None
    with terminal.working("Learning") as progress:
        result = learning.learn(
            log,
            demos=_read_demos(demos, sequence, basket, reading, has_log=log is not None) if demos else None,
            seed=run.seed,
            threads=run.threads,
            progress=progress,
            **as_arguments(options),
            **as_arguments(judging),
            **as_arguments(settings),
        )
    refusal = _save(result, policy_file, output.force)
    report_and_exit(result, output, failed=refusal is not None, note=refusal or f"Wrote {policy_file}.")


def _read_demos(
    paths: Sequence[Path], sequence: str | None, basket: str | None, reading: ReadingOptions, has_log: bool
) -> "Demos":
    """Read the demos. The table of action features goes with the log if there is one, and else with them."""
    from offpolicy.api.reading import open_demos
    from offpolicy.logs.columns.demo_columns import NamedColumns

    return open_demos(
        list(paths),
        NamedColumns(sequence, basket, item=reading.item, time=reading.time, are_the_logs=has_log),
        encoding=reading.encoding,
        action_features=None if has_log else reading.action_features,
        categorical=reading.categorical,
        case_sensitive=reading.case_sensitive,
    )


def _save(result: "LearnResult", path: Path, force: bool) -> str | None:
    """Save the policy and return None, or return the reason why it may not be saved."""
    if result.evaluation is not None and result.evaluation.passed is False:
        return f"{path} was not written."
    try:
        result.policy.save(path, force=force)
    except NotShippingError as error:
        return str(error)
    return None
