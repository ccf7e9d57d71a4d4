"""The command `offpolicy serve`."""

import os
import socket
from importlib.util import find_spec
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated

from offpolicy.cli.flags import command
from offpolicy.cli.shared import RunnablePolicy
from offpolicy.errors import InputError, require
from offpolicy.options.declare import Option, Panel, Range

TOKEN_VARIABLE = "OFFPOLICY_TOKEN"
"""The environment variable with the secret that clients must send."""
LOCAL_HOSTS = ("localhost", "127.0.0.1", "[::1]")
"""The names by which a client on this machine may call a server that has no token."""
STOP_SECONDS = 3
"""How long requests under way get to finish on shutdown. One that is cut off then was never acknowledged."""
BACKLOG = 2048
"""The most connections that may wait to be accepted."""


@command(
    "offpolicy serve new.policy --journal live.journal",
    "offpolicy serve new.policy --journal live.journal --explore 0.1 --port 9000",
    "offpolicy serve python:models:ranker --journal live.journal",
)
def serve(
    policy: RunnablePolicy,
    journal: Annotated[
        Path, Option("The file that decisions and rewards are logged to. It is made if it is new.", "FILE")
    ],
    host: Annotated[
        str, Option(f"The address to listen on. Any but loopback needs a token in {TOKEN_VARIABLE}.", "HOST")
    ] = "127.0.0.1",
    port: Annotated[
        int, Option("The port to listen on; 0 takes a free one.", "N", within=Range(0, 65535))
    ] = 8000,
    explore: Annotated[
        float, Option("The share of decisions that are made at random, within any budget.", "E")
    ] = 0.05,
    no_auth: Annotated[bool, Option("Serve on any address without a token.")] = False,
    seed: Annotated[
        int | None,
        Option("The seed of the draws. Default: fresh draws.", "N", Panel.RESOURCES, within=Range(0)),
    ] = None,
) -> None:
    """Serve a policy over HTTP, and log its decisions for the next evaluation."""
    require(
        all(map(find_spec, ("fastapi", "uvicorn", "prometheus_client"))),
        'serve needs the [serve] extra. In the project\'s folder, run: pip install ".[serve]"',
    )
    import uvicorn

    from offpolicy.cli import outputs, terminal
    from offpolicy.serving.app import create_app
    from offpolicy.serving.service import DecisionService

    outputs.check_outputs([(journal, None)], [policy])  # a journal is added to, and refuses another file
    token = None if no_auth else _token_from_environment()
    may_be_public = no_auth or token is not None
    host_in_url = f"[{host}]" if ":" in host else host
    with _listen(host, port, may_be_public) as listener:
        service = DecisionService(policy, journal, explore, seed, terminal.note)
        address = f"http://{host_in_url}:{listener.getsockname()[1]}"
        terminal.note(
            f'Serving "{service.name}" at {address} ({explore:.0%} exploration), logging to {journal}.'
        )
        caution = service.saved.caution(str(policy))
        if caution:
            terminal.note(f"warning: {caution}")
        if service.saved.within_eligible:
            terminal.note(
                'It was judged among eligible actions: its verdict covers only requests with "eligible".'
            )
        # A web page can point its own name at this machine, but its requests then still bear that name.
        allowed_hosts = ["*"] if may_be_public else [*LOCAL_HOSTS, host_in_url]
        config = uvicorn.Config(
            create_app(service, token, allowed_hosts),
            log_level="warning",
            access_log=False,
            timeout_graceful_shutdown=STOP_SECONDS,
        )
        uvicorn.Server(config).run([listener])


def _token_from_environment() -> str | None:
    """Return the secret that clients must send, or None if there is none, or it is blank."""
    return os.environ.get(TOKEN_VARIABLE, "").strip() or None


def _listen(host: str, port: int, may_be_public: bool) -> socket.socket:
    """Open the listening socket. An address that other machines can reach needs `may_be_public`."""
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        require(
            may_be_public or ip_address(address[0]).is_loopback,
            f"Other machines can reach {host}. Put a secret in the environment variable {TOKEN_VARIABLE}, "
            "which clients then send as a bearer token, or pass --no-auth.",
        )
        listener = socket.create_server(address, family=family, backlog=BACKLOG)
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot listen on {host}:{port}: {error}.\nTry another --host or --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
