"""`offpolicy demo`."""

from pathlib import Path
from typing import Annotated

import typer

from offpolicy.cli.options import Force, Seed, ThreadCount


def demo(
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="The folder to write to.")
    ] = Path("offpolicy-demo"),
    force: Force = False,
    seed: Seed = 0,
    threads: ThreadCount = None,
) -> None:
    """Watch it learn from simulated feedback, and compare the verdict with the truth."""
    from offpolicy.cli.tour import Tour

    Tour(output, seed, threads).run(force)
