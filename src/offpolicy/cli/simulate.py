"""`offpolicy simulate`."""

import shlex
from json import dumps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from offpolicy.cli.options import Encoding, Force, Json, PolicyPath, Seed, listed

if TYPE_CHECKING:
    from offpolicy.simulation.made import Simulated

simulate = typer.Typer(
    help="Make a log of simulated feedback, with the truth kept aside.", no_args_is_help=True
)
Output = Annotated[
    Path, typer.Option("--output", "-o", metavar="LOG", help="CSV or Parquet. The truth goes beside it.")
]


def beside(log: Path, what: str) -> Path:
    """log.csv.gz gives log-truth.csv.gz."""
    stem = Path(log.name.removesuffix(".gz")).stem
    return log.with_name(f"{stem}-{what}{log.name.removeprefix(stem)}")


def _check_outputs(log: Path, inputs: list[Path | None], force: bool, *others: str) -> None:
    from offpolicy.api.replacing import simulation
    from offpolicy.cli import outputs

    paths = [log, *(beside(log, what) for what in ("truth", *others))]
    kind = simulation(beside(log, "truth"))
    outputs.check_outputs([(path, kind) for path in paths], outputs.files_of(inputs), force)


def _deliver(made: "Simulated", log: Path, options: list[str], as_json: bool) -> None:
    from offpolicy.cli import terminal
    from offpolicy.data.output import write_table

    truth = beside(log, "truth")
    write_table([made.log], log)
    write_table([made.truth], truth)
    if as_json:
        print(dumps({"rows": len(made.log), "loggers": made.loggers, "truth": str(truth)}))
        return
    values = ", ".join(f"{name} {value:.3f}" for name, value in made.loggers.items())
    terminal.say(f"Wrote {len(made.log):,} rows of simulated feedback to {log}, and the truth to {truth}.")
    terminal.say(f"Each logger's true {'loss' if made.is_loss else 'value'}: {values}.\n\nNext:")
    terminal.suggest(shlex.join(["offpolicy", "learn", str(log), *options, "-o", "new.policy"]))
    terminal.suggest(shlex.join(["offpolicy", "simulate", "score", "new.policy", str(truth)]))


@simulate.command()
def labels(
    table: Annotated[Path, typer.Argument(metavar="TABLE", help="Features and labels, one row an example.")],
    output: Output,
    labels: Annotated[
        list[str],
        typer.Option(
            metavar="A,B", help="The class's column, or each label's 0/1 column; * matches any text."
        ),
    ],
    test: Annotated[
        Path | None, typer.Argument(metavar="[TEST]", help="The truth's rows. Default: a quarter of TABLE.")
    ] = None,
    logger: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=MxR", help="Multiplier and replays; repeat it. Default: good=1x4, bad=-0.5x4."
        ),
    ] = None,
    label_sets: Annotated[bool, typer.Option("--label-sets", help="The one column holds a|b|c.")] = False,
    encoding: Encoding = None,
    force: Force = False,
    json: Json = False,
    seed: Seed = 0,
) -> None:
    """Turn a multi-class or multi-label table into a log written by several loggers."""
    from offpolicy.cli import terminal
    from offpolicy.errors import require
    from offpolicy.simulation.labels import DEFAULT_LOGGERS, Logger, simulate_labels
    from offpolicy.simulation.truth import CLASSES, LABELS

    require(listed(labels), "Name the label's column with --labels.")
    loggers = [Logger.parse(text) for text in listed(logger)] or DEFAULT_LOGGERS
    _check_outputs(output, [table, test], force)
    with terminal.working("Simulating"):
        made = simulate_labels(
            table, test, listed(labels), LABELS if label_sets else CLASSES, loggers, seed, encoding
        )
    _deliver(made, output, ["--label-sets", "--loss", "loss"] if made.is_loss else [], json)


@simulate.command()
def radio(
    playlists: Annotated[Path, typer.Argument(metavar="PLAYLISTS", help="In any form that --demos takes.")],
    output: Output,
    rows: Annotated[int, typer.Option(min=1, max=10**7, metavar="N", help="Plays to log.")] = 10_000,
    items: Annotated[int, typer.Option(metavar="N", help="The radio has the N most played.")] = 1_000,
    listeners: Annotated[
        bool, typer.Option("--listeners", help="Give each play a history and a region.")
    ] = False,
    encoding: Encoding = None,
    force: Force = False,
    json: Json = False,
    seed: Seed = 0,
) -> None:
    """Turn playlists into a log of listens and skips, and demos that did not shape the listeners."""
    from offpolicy.cli import terminal
    from offpolicy.data.output import write_table
    from offpolicy.logs.loading import demos
    from offpolicy.simulation.radio import simulate_radio

    _check_outputs(output, [playlists], force, "demos")
    with terminal.working("Simulating"):
        made, shown = simulate_radio(demos.read(playlists, encoding), rows, items, seed, listeners)
        write_table([shown], beside(output, "demos"))
    _deliver(made, output, ["--demos", str(beside(output, "demos"))], json)


@simulate.command()
def slates(
    output: Output,
    rows: Annotated[int, typer.Option(min=1, max=10**6, metavar="N", help="Pages to log.")] = 20_000,
    force: Force = False,
    json: Json = False,
    seed: Seed = 0,
) -> None:
    """Log a carousel that shows three of twelve items."""
    from offpolicy.simulation.pages import simulate_slates

    _check_outputs(output, [], force)
    _deliver(simulate_slates(rows, seed), output, ["--slate", "page", "--position", "position"], json)


@simulate.command()
def amounts(
    output: Output,
    rows: Annotated[int, typer.Option(min=1, max=10**7, metavar="N", help="Offers to log.")] = 20_000,
    force: Force = False,
    json: Json = False,
    seed: Seed = 0,
) -> None:
    """Log a shop that asks prices from 10 to 50."""
    from offpolicy.simulation.pages import PRICES, simulate_amounts

    _check_outputs(output, [], force)
    _deliver(simulate_amounts(rows, seed), output, ["--action-range", "{}:{}".format(*PRICES)], json)


@simulate.command()
def score(
    policy: PolicyPath,
    truth: Annotated[Path, typer.Argument(metavar="TRUTH", help="The file that a simulation kept aside.")],
    json: Json = False,
) -> None:
    """Give a policy's true value in a simulation."""
    from offpolicy.policies import file
    from offpolicy.simulation.truth import true_value

    value, is_loss = true_value(file.read(policy, str(policy)).policy, truth)
    print(dumps({"value": value}) if json else f"True {'loss' if is_loss else 'value'}: {value:.4f}")
