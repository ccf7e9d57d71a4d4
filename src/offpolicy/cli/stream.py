"""`offpolicy stream`."""

from typing import Annotated

import typer

from offpolicy.cli.options import PolicyPath, Seed
from offpolicy.errors import require


def stream(
    policy: PolicyPath,
    item: Annotated[str, typer.Argument(metavar="ITEM", help="The id to start from.")],
    count: Annotated[int, typer.Option("-n", min=1, metavar="N", help="How many items to play.")] = 20,
    context: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=VALUE", help="A feature of the listener, or history=a|b|c; may be repeated."
        ),
    ] = None,
    seed: Seed = 0,
) -> None:
    """Play an embedding policy: each item is drawn after those before."""
    import difflib

    from offpolicy.api.policy import load
    from offpolicy.cli import outputs, terminal
    from offpolicy.data.notices import printable

    for one in context or ():
        require("=" in one, f'--context: write "{one}" as NAME=VALUE.')
    loaded = load(policy)
    played = loaded.stream(item, count, seed, context=dict(one.split("=", 1) for one in context or ()))
    if item not in (known := loaded.actions):
        likely = "".join(f' Is it "{name}"?' for name in difflib.get_close_matches(item, known[:100_000], 1))
        terminal.note(
            f'warning: the policy has never met "{item}", '
            f"so the stream starts from its general favourites.{likely}"
        )
    print("\n".join(map(printable, played)), file=outputs.data_stream())
