"""`offpolicy stream`."""

from typing import Annotated

import typer

from offpolicy.cli.options import PolicyPath, Seed


def stream(
    policy: PolicyPath,
    item: Annotated[str, typer.Argument(metavar="ITEM", help="The id to start from.")],
    count: Annotated[int, typer.Option("-n", min=1, metavar="N", help="How many items to play.")] = 20,
    seed: Seed = 0,
) -> None:
    """Play an embedding policy: each item is drawn after the one before."""
    import difflib

    from offpolicy.api.policy import load
    from offpolicy.cli import terminal
    from offpolicy.reporting.wording import printable

    loaded = load(policy)
    played = loaded.stream(item, count, seed)
    if item not in (known := loaded.actions):
        likely = "".join(f' Is it "{name}"?' for name in difflib.get_close_matches(item, known[:100_000], 1))
        terminal.note(
            f'warning: the policy has never met "{item}", '
            f"so the stream starts from its general favourites.{likely}"
        )
    print("\n".join(map(printable, played)), file=terminal.data_stream())
