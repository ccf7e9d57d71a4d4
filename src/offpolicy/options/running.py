"""The options that say where the work runs, and that make it repeatable."""

from dataclasses import dataclass
from typing import Annotated

from offpolicy.options.declare import Option, Panel, Range

Seed = Annotated[
    int,
    Option(
        "The seed of all random draws, such as the split into folds.",
        "N",
        Panel.RESOURCES,
        within=Range(0),
    ),
]
ThreadCount = Annotated[
    int | None,
    Option("The number of threads. Default: the cores available.", "N", Panel.RESOURCES, within=Range(1)),
]


@dataclass(frozen=True)
class RunOptions:
    """The seed and the resources of a run over a log. Only the command line checks their ranges."""

    seed: Seed = 0
    threads: ThreadCount = None
    cluster: Annotated[
        str | None,
        Option(
            "Spread the work over a Dask cluster: local, or a scheduler's address.",
            "ADDRESS",
            Panel.RESOURCES,
        ),
    ] = None
