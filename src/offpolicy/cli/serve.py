"""The command `offpolicy serve`."""

import os
import socket
from importlib.util import find_spec
from ipaddress import ip_address
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from offpolicy.cli.flags import command
from offpolicy.errors import InputError, require
from offpolicy.options.declare import Option, Panel, Range, as_arguments, flag_of
from offpolicy.options.looping import LoopOptions

if TYPE_CHECKING:
    from offpolicy.serving.learning import ServedLoop
    from offpolicy.serving.service import DecisionService

TOKEN_VARIABLE = "OFFPOLICY_TOKEN"
"""The environment variable with the secret that clients must send."""
LOCAL_HOSTS = ("localhost", "127.0.0.1", "[::1]")
"""The names by which a client on this machine may call a server that has no token."""
STOP_SECONDS = 3
"""How long requests under way get to finish on shutdown. One that is cut off then was never acknowledged."""
BACKLOG = 2048
"""The most connections that may wait to be accepted."""
USUAL_EXPLORATION = 0.05
"""The share of a served policy's decisions that are made at random, unless another is given."""

PolicyOrBaseline = Annotated[
    Path | None,
    typer.Argument(
        metavar="[POLICY]",
        help="A policy file, or python:MODULE:NAME. A loop needs none, and also takes uniform, "
        "always:ACTION, action:COL, or none to drop the journal's baseline.",
        show_default=False,
    ),
]


@command(
    "offpolicy serve new.policy --journal live.journal",
    "offpolicy serve --journal live.journal --learn-every 1h --window 2d --actions a,b,c",
    "offpolicy serve action:usual --journal live.journal --learn-every 1h --risk 0.02",
)
def serve(
    journal: Annotated[
        Path, Option("The file that decisions and rewards are logged to. It is made if it is new.", "FILE")
    ],
    loop: LoopOptions,
    policy: PolicyOrBaseline = None,
    learn_every: Annotated[
        str | None,
        Option(
            "Run a loop that learns as it serves, with an update this often. POLICY is its baseline.", "1h"
        ),
    ] = None,
    host: Annotated[
        str, Option(f"The address to listen on. Any but loopback needs a token in {TOKEN_VARIABLE}.", "HOST")
    ] = "127.0.0.1",
    port: Annotated[
        int, Option("The port to listen on; 0 takes a free one.", "N", within=Range(0, 65535))
    ] = 8000,
    explore: Annotated[
        float | None,
        Option(
            "The share of POLICY's decisions that are made at random, within any budget. Default: "
            f"{USUAL_EXPLORATION}. A loop explores by itself.",
            "E",
        ),
    ] = None,
    no_auth: Annotated[bool, Option("Serve on any address without a token.")] = False,
    seed: Annotated[
        int | None,
        Option("The seed of the draws. Default: fresh draws.", "N", Panel.RESOURCES, within=Range(0)),
    ] = None,
) -> None:
    """Serve a policy over HTTP, and log its decisions for the next evaluation; or learn as it serves."""
    require(
        all(map(find_spec, ("fastapi", "uvicorn", "prometheus_client"))),
        'serve needs the [serve] extra. In the project\'s folder, run: pip install ".[serve]"',
    )
    import uvicorn

    from offpolicy.cli import outputs
    from offpolicy.serving.app import create_app

    _check_mode(policy, learn_every, explore, loop)
    inputs = [path for path in (policy, loop.action_features) if path]
    outputs.check_outputs([(journal, None)], inputs)  # a journal is added to, and refuses another file
    token = None if no_auth else _token_from_environment()
    may_be_public = no_auth or token is not None
    host_in_url = f"[{host}]" if ":" in host else host
    with _listen(host, port, may_be_public) as listener:
        address = f"http://{host_in_url}:{listener.getsockname()[1]}"
        if learn_every is None:
            assert policy is not None
            served_loop = None
            share = USUAL_EXPLORATION if explore is None else explore
            service = _policy_service(policy, journal, share, loop, seed, address)
        else:
            served_loop = _served_loop(policy, journal, learn_every, loop, seed, address)
            service = served_loop.service
        # A web page can point its own name at this machine, but its requests then still bear that name.
        allowed_hosts = ["*"] if may_be_public else [*LOCAL_HOSTS, host_in_url]
        config = uvicorn.Config(
            create_app(service, token, allowed_hosts, served_loop),
            log_level="warning",
            access_log=False,
            timeout_graceful_shutdown=STOP_SECONDS,
        )
        uvicorn.Server(config).run([listener])


def _check_mode(
    policy: Path | None, learn_every: str | None, explore: float | None, loop: LoopOptions
) -> None:
    """Refuse the options of a loop without one, and those of a single policy with one."""
    if learn_every is not None:
        require(explore is None, "A loop explores by its own uncertainty. Leave out --explore.")
        return
    require(policy, "Name the POLICY to serve, or pass `--learn-every 1h` to learn one from nothing.")
    for name, value in as_arguments(loop).items():
        require(
            value is None or name == "window", f"{flag_of(name)} is for a loop, so it needs --learn-every."
        )


def _policy_service(
    policy: Path, journal: Path, explore: float, options: LoopOptions, seed: int | None, address: str
) -> "DecisionService":
    """Open the service of one policy, and say what it serves."""
    from offpolicy.api.loop_setup import seconds_in
    from offpolicy.cli import terminal
    from offpolicy.online.fixed import PolicyDecider
    from offpolicy.serving.service import DecisionService

    window = None if options.window is None else seconds_in(options.window, "--window")
    service = DecisionService.of_policy(policy, journal, explore, seed, terminal.note, window)
    decider = service.decider
    assert isinstance(decider, PolicyDecider)
    terminal.note(f'Serving "{decider.name}" at {address} ({explore:.0%} exploration), logging to {journal}.')
    if caution := decider.saved.caution(str(policy)):
        terminal.note(f"warning: {caution}")
    if decider.saved.within_eligible:
        terminal.note(
            'It was judged among eligible actions: its verdict covers only requests with "eligible".'
        )
    return service


def _served_loop(
    baseline: Path | None,
    journal: Path,
    learn_every: str,
    options: LoopOptions,
    seed: int | None,
    address: str,
) -> "ServedLoop":
    """Open a loop and its service, and say how it runs."""
    from offpolicy.api.loop_setup import open_loop, seconds_in
    from offpolicy.cli import terminal
    from offpolicy.data.durations import in_words
    from offpolicy.serving.learning import ServedLoop
    from offpolicy.serving.service import DecisionService

    every = seconds_in(learn_every, "--learn-every")
    decider = open_loop(journal, baseline, options, seed)
    state = decider.state
    settings = state.settings
    terminal.note(f'Serving "{decider.name}" at {address} (open it for the status), logging to {journal}.')
    terminal.note(f"Updates are {in_words(every)} apart. A reward counts within {in_words(state.window)}.")
    if settings.baseline is None:
        terminal.note("There is no baseline, so no loss is bounded and no lift is measured.")
    else:
        terminal.note(f"It may fall {100 * settings.risk:g}% behind its baseline, {settings.baseline}.")
    if pinned := state.serving.pinned:
        terminal.note(f'warning: "{pinned}" is pinned, so no newer version serves.')
    service = DecisionService(state.store, decider, terminal.note)
    return ServedLoop(service, decider, every, seed, options.action_features)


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
