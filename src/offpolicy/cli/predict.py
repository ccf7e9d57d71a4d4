"""The command `offpolicy predict`."""

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from offpolicy.cli.demos import DemoOptions
from offpolicy.cli.flags import command
from offpolicy.cli.shared import OUTPUT_FLAGS, Force, RunnablePolicy
from offpolicy.errors import require, warn
from offpolicy.options.declare import Option, Panel, Range, Repeated
from offpolicy.options.reading import Format, ReadingOptions, TextEncoding
from offpolicy.options.running import ThreadCount

if TYPE_CHECKING:
    from offpolicy.api.picks import Pick
    from offpolicy.api.policy import Policy


@dataclass(frozen=True)
class PickingOptions:
    """Which actions `predict` writes for each row. With none given, it does what the policy was judged on."""

    top: Annotated[
        int | None,
        Option("Write the K most probable actions; with --sample, draw a slate of K.", "K", within=Range(1)),
    ] = None
    sample: Annotated[bool, Option("Draw one action for each row, and write its propensity.")] = False
    explore: Annotated[
        float | None, Option("With --sample: the share of rows chosen at random, within any budget.", "E")
    ] = None
    probabilities: Annotated[bool, Option("Write every action that has a probability above zero.")] = False
    expected: Annotated[bool, Option("Write each action's expected reward, before costs.")] = False
    seed: Annotated[
        int | None,
        Option(
            "The seed of the draws. Default: 0, or fresh draws with --sample.",
            "N",
            Panel.RESOURCES,
            within=Range(0),
        ),
    ] = None

    def __post_init__(self) -> None:
        modes = [self.top is not None or self.sample, self.probabilities, self.expected]
        require(sum(modes) <= 1, "Pass only one of --top or --sample, --probabilities and --expected.")
        require(
            self.sample or self.explore is None,
            "--explore goes with --sample, which gives the propensity to log.",
        )

    def pick(self, policy: "Policy") -> "Pick":
        """Return the way of picking this policy's actions that the options ask for."""
        from offpolicy.api import cautions, picks

        if self.sample:
            return picks.drawn(self.seed, self.explore or 0.0, self.top)
        if self.top is not None:
            cautions.warn_if_ranking_ignores_budget(policy._saved, policy._name)
            return picks.best(self.top)
        return picks.every if self.probabilities else picks.as_judged(policy._saved, self.seed or 0)


@command(
    "offpolicy predict new.policy customers.csv --keep id -o actions.csv",
    "offpolicy predict new.policy --demos plays.csv --top 10",
    "offpolicy predict new.policy customers.csv --sample --explore 0.05",
)
def predict(
    policy: RunnablePolicy,
    contexts: Annotated[
        Path | None,
        typer.Argument(
            metavar="CONTEXTS",
            help="A file or folder with the policy's columns. With --demos, leave it out.",
            show_default=False,
        ),
    ] = None,
    *,
    output: Annotated[
        Path | None,
        Option(
            "The file to write: CSV, JSON Lines, Parquet or Feather, by its suffix. Default: CSV on stdout.",
            "OUT",
            flags=OUTPUT_FLAGS,
        ),
    ] = None,
    picking: PickingOptions,
    keep: Annotated[
        Sequence[str],
        Option("Columns to copy into the output, such as an id.", "A,B", repeated=Repeated.NAMES),
    ] = (),
    action_features: Annotated[
        Path | None, Option("A table of new actions, with their features.", "FILE", Panel.ACTIONS)
    ] = None,
    demos: DemoOptions,
    item: Annotated[
        str | None,
        Option("The demos' column with the item. Default: found by its name.", "COL", Panel.SEQUENCES),
    ] = None,
    time: Annotated[
        str | None,
        Option(
            "The demos' column that orders a sequence. Default: found by its name.", "COL", Panel.SEQUENCES
        ),
    ] = None,
    force: Force = False,
    format: Format = None,
    encoding: TextEncoding = None,
    threads: ThreadCount = None,
) -> None:
    """Choose an action for each row of a table, and write row,action,probability.

    With --demos, write sequence,rank,action,probability: the best next items of each sequence or basket.
    """
    require((contexts is None) == bool(demos.demos), "Give a table of contexts, or else --demos.")
    require(demos.demos or not (item or time), "--item and --time name columns of --demos.")
    is_plain_ranking = picking == PickingOptions(top=picking.top) and not keep
    require(
        is_plain_ranking or not demos.demos, "With --demos, the only way to pick is --top, with no --keep."
    )
    from threadpoolctl import threadpool_limits

    from offpolicy.api.own import runnable
    from offpolicy.api.predictor import Predictor
    from offpolicy.api.recommending import USUAL_LENGTH, recommendations
    from offpolicy.api.replacing import PREDICTIONS
    from offpolicy.cli import outputs
    from offpolicy.data.output import write_csv, write_table

    inputs = outputs.files_of([policy, contexts, action_features], any_suffix=format is not None)
    inputs += outputs.files_of(demos.demos, any_suffix=True)
    outputs.check_outputs([(output, PREDICTIONS)], inputs, force)
    loaded = runnable(policy)
    caution = loaded._saved.caution(str(policy))
    if caution:
        warn(caution)
    predictor = Predictor(
        loaded._reward_model if picking.expected else loaded._saved,
        loaded._name,
        action_features=action_features,
        force=force,
        format=format,
        encoding=encoding,
    )
    sequences = demos.read(ReadingOptions(item=item, time=time, encoding=encoding), has_log=False)
    if sequences is not None:
        tables = recommendations(predictor, sequences._interactions, picking.top or USUAL_LENGTH)
    elif picking.expected:
        tables = predictor.expected_rewards(contexts, keep)
    else:
        tables = predictor.tables(contexts, picking.pick(loaded), keep)

    # The tables are computed as they are written.
    with threadpool_limits(threads):
        if output is None:
            stream = outputs.data_stream()
            with redirect_stdout(sys.stderr):  # what the user's own model prints is no part of the table
                write_csv(tables, stream)
        else:
            from offpolicy.cli import terminal

            with terminal.working("Predicting"):
                write_table(tables, output)
