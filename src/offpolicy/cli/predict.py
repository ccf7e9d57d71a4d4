"""`offpolicy predict`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from offpolicy.cli.options import Encoding, Force, Format, RunnablePolicy, ThreadCount, listed
from offpolicy.errors import require, warn


def predict(
    policy: RunnablePolicy,
    contexts: Annotated[
        Path, typer.Argument(metavar="CONTEXTS", help="A file or folder with the policy's columns.")
    ],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="OUT",
            help="CSV, JSON Lines, Parquet or Feather, by its suffix. Default: CSV on stdout.",
        ),
    ] = None,
    top: Annotated[
        int | None,
        typer.Option(min=1, metavar="K", help="The K most probable actions; with --sample, a slate of K."),
    ] = None,
    sample: Annotated[
        bool, typer.Option("--sample", help="One draw for each row, with its propensity.")
    ] = False,
    explore: Annotated[
        float | None,
        typer.Option(
            metavar="E", help="With --sample: the share of rows chosen at random, within any budget."
        ),
    ] = None,
    probabilities: Annotated[
        bool, typer.Option("--probabilities", help="Every action with a probability above zero.")
    ] = False,
    expected: Annotated[
        bool, typer.Option("--expected", help="Each action's expected reward, before costs.")
    ] = False,
    keep: Annotated[
        list[str] | None, typer.Option(metavar="COL", help="Copy this column to the output.")
    ] = None,
    action_features: Annotated[
        Path | None, typer.Option(metavar="FILE", help="New actions, with their features.")
    ] = None,
    force: Force = False,
    format: Format = None,
    encoding: Encoding = None,
    seed: Annotated[
        int | None,
        typer.Option(min=0, metavar="N", help="Fixes the draws. Default: 0, or fresh ones with --sample."),
    ] = None,
    threads: ThreadCount = None,
) -> None:
    """Choose actions for contexts as the policy was judged, and write row,action,probability."""
    require(
        (top is not None or sample) + probabilities + expected <= 1,
        "Pass only one of --top or --sample, --probabilities and --expected.",
    )
    require(sample or explore is None, "--explore goes with --sample, which gives the propensity to log.")
    from threadpoolctl import threadpool_limits

    from offpolicy.api.own import runnable
    from offpolicy.api.policy import best, drawn, every
    from offpolicy.api.replacing import PREDICTIONS
    from offpolicy.cli import outputs
    from offpolicy.data.output import write_csv, write_table
    from offpolicy.data.workers import Threads

    inputs = outputs.files_of([policy, contexts, action_features], any_suffix=format is not None)
    outputs.check_outputs([(output, PREDICTIONS)], inputs, force)
    loaded, options = runnable(policy), (listed(keep), action_features, force, format, encoding)
    if caution := loaded._saved.caution(str(policy)):
        warn(caution)
    if sample:
        pick = drawn(seed, explore or 0.0, top)
    elif top is not None:
        loaded._warn_of_ties()
        pick = best(top)
    else:
        pick = every if probabilities else loaded._as_judged(seed or 0)
    tables = loaded._expected(contexts, *options) if expected else loaded._predict(contexts, pick, *options)
    with threadpool_limits(Threads(threads).count if threads else None):
        if output is None:
            stream = outputs.data_stream()
            with redirect_stdout(sys.stderr):  # what the user's own model prints is no part of the table
                write_csv(tables, stream)
            return
        from offpolicy.cli import terminal

        with terminal.working("Predicting"):
            write_table(tables, output)
