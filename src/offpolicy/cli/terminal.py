"""Results go to stdout; progress, roles and warnings to stderr."""

import json
import re
import shlex
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout

from rich.console import Console, RenderableType
from rich.text import Text

from offpolicy.api.shown import Shown
from offpolicy.data.notices import Notice, printable
from offpolicy.data.workers import Progress
from offpolicy.logs.log import LogData
from offpolicy.reporting import text
from offpolicy.reporting.summary import Summary, features_text

QUIET_SECONDS = 5


def _print(part: RenderableType, stderr: bool = False) -> None:
    """Piped sentences are not wrapped, so that they can be searched."""
    console = Console(stderr=stderr, highlight=False)
    if not console.is_terminal:
        console.width = 160
    with console.capture() as shown:
        console.print(part, soft_wrap=isinstance(part, Text) and not console.is_terminal)
    print(re.sub(r" +$", "", shown.get(), flags=re.MULTILINE), end="", file=console.file, flush=True)


def say(message: str | RenderableType = "") -> None:
    _print(Text(printable(message)) if isinstance(message, str) else message)


def suggest(command: str) -> None:
    """Never wrapped, so that it can be copied."""
    print(f"  {printable(command)}")


def note(message: str) -> None:
    _print(Text(printable(message), style="dim"), stderr=True)


@contextmanager
def working(first: str) -> Iterator[Progress]:
    """A spinner on a terminal; elsewhere a line now and then."""
    console, last = Console(stderr=True), time.monotonic()
    if console.is_terminal:
        with console.status(first) as status:
            yield lambda message: status.update(Text(message))
        return

    def report(message: str) -> None:
        nonlocal last
        if time.monotonic() - last >= QUIET_SECONDS:
            last = time.monotonic()
            note(f"{message} ...")

    with redirect_stdout(sys.stderr):  # what the user's own model prints is no part of the result
        yield report


def show_roles(log: LogData) -> None:
    roles, constant = log.named_roles, log.roles.constant_propensity
    parts = [
        f"{role}={column} (assumed)" if role in log.roles.assumed else f"{role.partition(':')[0]}={column}"
        for role, column in roles.items()
        if not role.startswith("propensity_")
    ]
    if log.roles.split is not None:
        parts.append(f"propensity={log.roles.split}")
    elif "propensity" not in roles:
        parts.append(f"propensity={'estimate' if constant is None else format(constant, '.4g')}")
    if log.roles.logger_per_file:
        parts.append("one logger for each file")
    if log.reader.shares is not None:
        parts.append("balanced weights")
    note(f"Read {log.whole.rows:,} rows: {', '.join(parts)}.")
    if not log.skimmed:
        note(f"Features: {features_text(log.shown_kinds)}.")


def show_summary(summary: Summary) -> None:
    for part in text.renderables(summary):
        _print(part)


def show(result: Shown, as_json: bool) -> None:
    summary = result._summary()
    if as_json:
        print(json.dumps(result.to_dict(), allow_nan=False), flush=True)
    else:
        show_summary(summary)
    show_warnings(summary.warnings)


def show_warnings(notices: Iterable[Notice]) -> None:
    for notice in notices:
        _print(text.warning(notice), stderr=True)


def command_line() -> str:
    return shlex.join(["offpolicy", *sys.argv[1:]])
