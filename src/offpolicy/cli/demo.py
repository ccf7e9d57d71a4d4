"""The command `offpolicy demo`."""

from pathlib import Path
from typing import Annotated

from offpolicy.cli.flags import command
from offpolicy.cli.shared import OUTPUT_FLAGS, Force
from offpolicy.options.declare import Option
from offpolicy.options.running import Seed, ThreadCount

USUAL_FOLDER = Path("offpolicy-demo")
"""Where the demo writes, unless another folder is named."""


@command("offpolicy demo", "offpolicy demo -o tour", "offpolicy demo --seed 1")
def demo(
    output: Annotated[
        Path, Option("The folder for the logs, policies and reports.", "DIR", flags=OUTPUT_FLAGS)
    ] = USUAL_FOLDER,
    force: Force = False,
    seed: Seed = 0,
    threads: ThreadCount = None,
) -> None:
    """Learn from simulated feedback, and compare the estimates with the truth."""
    from offpolicy.cli.tour import Tour

    Tour(output, seed, threads).run(force)
