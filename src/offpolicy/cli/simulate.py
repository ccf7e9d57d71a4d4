"""The group of commands `offpolicy simulate`."""

import shlex
from collections.abc import Sequence
from json import dumps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from offpolicy.cli.flags import CommandWithShortHelp, command
from offpolicy.cli.shared import OUTPUT_FLAGS, Force, Json, PolicyPath
from offpolicy.errors import require
from offpolicy.options.declare import Option, Range, Repeated
from offpolicy.options.reading import TextEncoding
from offpolicy.options.running import Seed

if TYPE_CHECKING:
    from offpolicy.simulation.made import Simulated

simulate = typer.Typer(
    help="Make a log of simulated feedback, with the truth kept aside.", no_args_is_help=True
)
Output = Annotated[
    Path, Option("The log to write, as CSV or Parquet. The truth goes beside it.", "LOG", flags=OUTPUT_FLAGS)
]


@simulate.command(cls=CommandWithShortHelp)
@command(
    "offpolicy simulate labels digits.csv --labels digit -o log.csv",
    "offpolicy simulate labels train.csv test.csv --labels 'tag_*' -o log.csv",
    "offpolicy simulate labels digits.csv --labels digit --logger old=2x8 -o log.csv",
)
def labels(
    table: Annotated[
        Path, typer.Argument(metavar="TABLE", help="Features and labels, with one row for each example.")
    ],
    test: Annotated[
        Path | None,
        typer.Argument(metavar="TEST", help="The examples for the truth. Default: a quarter of TABLE."),
    ] = None,
    *,
    output: Output,
    labels: Annotated[
        Sequence[str],
        Option(
            "The column with the class, or each label's column of 0 and 1. A * matches any text.",
            "A,B",
            repeated=Repeated.NAMES,
        ),
    ],
    logger: Annotated[
        Sequence[str],
        Option(
            "A logger: a weak classifier whose scores are multiplied by M, and that sees each example R "
            "times. It may be repeated. Default: good=1x4,bad=-0.5x4.",
            "NAME=MxR",
            repeated=Repeated.NAMES,
        ),
    ] = (),
    label_sets: Annotated[bool, Option("Read the one column of labels as sets, written a|b|c.")] = False,
    encoding: TextEncoding = None,
    force: Force = False,
    json: Json = False,
    seed: Seed = 0,
) -> None:
    """Turn a multi-class or multi-label table into a log of several loggers."""
    from offpolicy.cli import terminal
    from offpolicy.simulation.labels import DEFAULT_LOGGERS, Logger, simulate_labels
    from offpolicy.simulation.truth import CLASSES, LABELS

    require(labels, "Name the label's column with --labels.")
    loggers = [Logger.parse(text) for text in logger] or DEFAULT_LOGGERS
    _check_outputs(output, [table, test], force)
    with terminal.working("Simulating"):
        task = LABELS if label_sets else CLASSES
        simulated = simulate_labels(table, test, labels, task, loggers, seed, encoding)
    _deliver(simulated, output, ["--label-sets", "--loss", "loss"] if simulated.is_loss else [], json)


@simulate.command(cls=CommandWithShortHelp)
@command(
    "offpolicy simulate radio playlists.txt -o log.csv",
    "offpolicy simulate radio playlists.txt --rows 50000 --items 500 -o log.csv",
    "offpolicy simulate radio playlists.txt --listeners -o log.csv",
)
def radio(
    playlists: Annotated[
        Path, typer.Argument(metavar="PLAYLISTS", help="Sequences of items, in any form that --demos takes.")
    ],
    output: Output,
    rows: Annotated[int, Option("The number of plays to log.", "N", within=Range(1, 10**7))] = 10_000,
    items: Annotated[int, Option("The number of items: the radio has the N most played.", "N")] = 1_000,
    listeners: Annotated[bool, Option("Give each play a history and a region.")] = False,
    encoding: TextEncoding = None,
    force: Force = False,
    json: Json = False,
    seed: Seed = 0,
) -> None:
    """Turn playlists into a log of simulated listens and skips, and into demos.

    Some of the playlists set the simulated listeners' tastes, and the others become the demos.
    """
    from offpolicy.cli import terminal
    from offpolicy.data.output import write_table
    from offpolicy.logs.loading import demos
    from offpolicy.simulation.radio import simulate_radio

    demos_path = path_beside(output, "demos")
    _check_outputs(output, [playlists], force, demos_path)
    with terminal.working("Simulating"):
        simulated, demos_table = simulate_radio(demos.read(playlists, encoding), rows, items, seed, listeners)
        write_table([demos_table], demos_path)
    _deliver(simulated, output, ["--demos", str(demos_path)], json)


@simulate.command(cls=CommandWithShortHelp)
@command(
    "offpolicy simulate slates -o log.csv",
    "offpolicy simulate slates --rows 100000 -o log.parquet",
    "offpolicy simulate slates --seed 1 --json -o log.csv",
)
def slates(
    output: Output,
    rows: Annotated[int, Option("The number of slates to log.", "N", within=Range(1, 10**6))] = 20_000,
    force: Force = False,
    json: Json = False,
    seed: Seed = 0,
) -> None:
    """Simulate a carousel that shows three of twelve items."""
    from offpolicy.simulation.pages import simulate_slates

    _check_outputs(output, [], force)
    _deliver(simulate_slates(rows, seed), output, ["--slate", "page", "--position", "position"], json)


@simulate.command(cls=CommandWithShortHelp)
@command(
    "offpolicy simulate amounts -o log.csv",
    "offpolicy simulate amounts --rows 100000 -o log.parquet",
    "offpolicy simulate amounts --seed 1 --json -o log.csv",
)
def amounts(
    output: Output,
    rows: Annotated[int, Option("The number of prices to log.", "N", within=Range(1, 10**7))] = 20_000,
    force: Force = False,
    json: Json = False,
    seed: Seed = 0,
) -> None:
    """Simulate a shop that asks prices from 10 to 50."""
    from offpolicy.simulation.pages import PRICES, simulate_amounts

    _check_outputs(output, [], force)
    low, high = PRICES
    _deliver(simulate_amounts(rows, seed), output, ["--action-range", f"{low}:{high}"], json)


@simulate.command(cls=CommandWithShortHelp)
@command(
    "offpolicy simulate score new.policy log-truth.csv",
    "offpolicy simulate score new.policy log-truth.parquet",
    "offpolicy simulate score new.policy log-truth.csv --json",
)
def score(
    policy: PolicyPath,
    truth: Annotated[Path, typer.Argument(metavar="TRUTH", help="The file that a simulation kept aside.")],
    json: Json = False,
) -> None:
    """Compute a policy's true value in a simulation."""
    from offpolicy.policies import file
    from offpolicy.simulation.truth import true_value

    value, is_loss = true_value(file.read(policy, str(policy)).policy, truth)
    measure = "loss" if is_loss else "value"
    print(dumps({"value": value}) if json else f"True {measure}: {value:.4f}")


def path_beside(log: Path, part: str) -> Path:
    """Return the path of another part of a simulation: `log.csv.gz` and "truth" give `log-truth.csv.gz`."""
    stem = Path(log.name.removesuffix(".gz")).stem
    return log.with_name(f"{stem}-{part}{log.name.removeprefix(stem)}")


def _check_outputs(log: Path, inputs: list[Path | None], force: bool, *more_outputs: Path) -> None:
    """Refuse to write the log, its truth or further outputs over an input, or over what is no simulation."""
    from offpolicy.api.replacing import simulation_kind
    from offpolicy.cli import outputs

    truth = path_beside(log, "truth")
    kind = simulation_kind(truth)
    outputs.check_outputs(
        [(path, kind) for path in (log, truth, *more_outputs)], outputs.files_of(inputs), force
    )


def _deliver(simulated: "Simulated", log: Path, learn_flags: list[str], as_json: bool) -> None:
    """Write the log and its truth, and print what to run next. `learn` needs `learn_flags` to read it."""
    from offpolicy.cli import terminal
    from offpolicy.data.output import write_table

    truth = path_beside(log, "truth")
    write_table([simulated.log], log)
    write_table([simulated.truth], truth)
    rows = len(simulated.log)
    if as_json:
        print(dumps({"rows": rows, "loggers": simulated.loggers, "truth": str(truth)}))
        return
    measure = "loss" if simulated.is_loss else "value"
    values = ", ".join(f"{name} {value:.3f}" for name, value in simulated.loggers.items())
    terminal.say(f"Wrote {rows:,} rows of simulated feedback to {log}, and the truth to {truth}.")
    terminal.say(f"Each logger's true {measure}: {values}.\n\nNext:")
    terminal.suggest(shlex.join(["offpolicy", "learn", str(log), *learn_flags, "-o", "new.policy"]))
    terminal.suggest(shlex.join(["offpolicy", "simulate", "score", "new.policy", str(truth)]))
