"""The command `offpolicy stream`."""

from collections.abc import Sequence
from typing import Annotated

import typer

from offpolicy.cli.flags import command
from offpolicy.cli.shared import PolicyPath
from offpolicy.errors import require
from offpolicy.options.declare import Option, Range, Repeated
from offpolicy.options.running import Seed

MOST_SEARCHED_IDS = 100_000
"""The most ids among which one that is spelled like an unknown item is looked for."""


@command(
    "offpolicy stream radio.policy jazz-01",
    "offpolicy stream radio.policy jazz-01 -n 50 --seed 1",
    "offpolicy stream radio.policy jazz-01 --context region=north",
)
def stream(
    policy: PolicyPath,
    item: Annotated[str, typer.Argument(metavar="ITEM", help="The id of the item to start from.")],
    count: Annotated[int, Option("How many items to draw.", "N", within=Range(1), flags=("-n",))] = 20,
    context: Annotated[
        Sequence[str],
        Option(
            "A feature of the user, or the earlier items as history=a|b|c. It may be repeated.",
            "NAME=VALUE",
            repeated=Repeated.VALUES,
        ),
    ] = (),
    seed: Seed = 0,
) -> None:
    """Draw a playlist from an embedding policy, each item given those before it."""
    import difflib

    from offpolicy.api.policy import load
    from offpolicy.cli import outputs, terminal
    from offpolicy.data.notices import printable

    features = {}
    for pair in context:
        name, equals, value = pair.partition("=")
        require(equals, f'--context: write "{pair}" as NAME=VALUE.')
        features[name] = value
    loaded = load(policy)
    items = loaded.stream(item, count, seed, context=features)
    known = loaded.actions
    if item not in known:
        similar = difflib.get_close_matches(item, known[:MOST_SEARCHED_IDS], 1)
        suggestion = f' Is it "{similar[0]}"?' if similar else ""
        terminal.note(
            f'warning: the policy has never seen "{item}", '
            f"so the stream starts from its general favourites.{suggestion}"
        )
    print("\n".join(map(printable, items)), file=outputs.data_stream())
