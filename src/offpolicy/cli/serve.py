"""`offpolicy serve`."""

import os
import socket
from importlib.util import find_spec
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated

import typer

from offpolicy.cli.options import DrawSeed, RunnablePolicy
from offpolicy.errors import InputError, require

TOKEN = "OFFPOLICY_TOKEN"
LOCAL_HOSTS = ("localhost", "127.0.0.1", "[::1]")
STOP_SECONDS = 3
"""For requests under way to finish. One that is cut off then was never acknowledged."""


def _listen(host: str, port: int, guarded: bool) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        require(
            guarded or ip_address(address[0]).is_loopback,
            f"Other machines can reach {host}. Put a secret in the environment variable {TOKEN}, which "
            "clients then send as a bearer token, or pass --no-auth.",
        )
        listener = socket.create_server(address, family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot listen on {host}:{port}: {error}.\nTry another --host or --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve(
    policy: RunnablePolicy,
    journal: Annotated[Path, typer.Option(metavar="FILE", help="The log to add to; made if it is new.")],
    host: Annotated[str, typer.Option(help=f"Any but loopback needs a token in {TOKEN}.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="0 takes a free one.")] = 8000,
    explore: Annotated[
        float, typer.Option(help="The share of decisions made at random, within any budget.")
    ] = 0.05,
    no_auth: Annotated[bool, typer.Option("--no-auth", help="Serve any address without a token.")] = False,
    seed: DrawSeed = None,
) -> None:
    """Serve a policy over HTTP, and write the next log."""
    require(
        all(map(find_spec, ("fastapi", "uvicorn", "prometheus_client"))),
        'serve needs the [serve] extra. In the project\'s folder, run: pip install ".[serve]"',
    )
    import uvicorn

    from offpolicy.cli import outputs, terminal
    from offpolicy.serving.app import create_app
    from offpolicy.serving.service import DecisionService

    outputs.check_outputs([(journal, None)], [policy])  # a journal is added to, and refuses another file
    token = None if no_auth else os.environ.get(TOKEN, "").strip() or None
    with _listen(host, port, no_auth or token is not None) as listener:
        service = DecisionService(policy, journal, explore, seed, terminal.note)
        address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        terminal.note(
            f'Serving "{service.name}" at {address} ({explore:.0%} exploration), logging to {journal}.'
        )
        if caution := service.saved.caution(str(policy)):
            terminal.note(f"warning: {caution}")
        if service.saved.within_eligible:
            terminal.note(
                'It was judged among eligible actions: its verdict covers only requests with "eligible".'
            )
        # A web page can point its own name at this machine, but its requests then still bear that name.
        hosts = ["*"] if no_auth or token else [*LOCAL_HOSTS, f"[{host}]" if ":" in host else host]
        config = uvicorn.Config(
            create_app(service, token, hosts),
            log_level="warning",
            access_log=False,
            timeout_graceful_shutdown=STOP_SECONDS,
        )
        uvicorn.Server(config).run([listener])
