"""The command `offpolicy predict`."""

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from offpolicy.cli.flags import command
from offpolicy.cli.shared import OUTPUT_FLAGS, Force, RunnablePolicy
from offpolicy.errors import require, warn
from offpolicy.options.declare import Option, Panel, Range, Repeated
from offpolicy.options.reading import Format, TextEncoding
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
    "offpolicy predict new.policy customers.csv --top 3",
    "offpolicy predict new.policy customers.csv --sample --explore 0.05",
)
def predict(
    policy: RunnablePolicy,
    contexts: Annotated[
        Path, typer.Argument(metavar="CONTEXTS", help="A file or folder with the policy's columns.")
    ],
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
    force: Force = False,
    format: Format = None,
    encoding: TextEncoding = None,
    threads: ThreadCount = None,
) -> None:
    """Choose an action for each row of a table, and write row,action,probability."""
    from threadpoolctl import threadpool_limits

    from offpolicy.api.own import runnable
    from offpolicy.api.predictor import Predictor
    from offpolicy.api.replacing import PREDICTIONS
    from offpolicy.cli import outputs
    from offpolicy.data.output import write_csv, write_table

    inputs = outputs.files_of([policy, contexts, action_features], any_suffix=format is not None)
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
    if picking.expected:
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
