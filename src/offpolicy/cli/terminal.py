"""Printing. Results go to stdout, and progress, roles and warnings to stderr."""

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
"""The least time between two lines of progress, where stderr is no terminal."""
PIPED_WIDTH = 160
"""The width of tables where the output is no terminal."""


def _print(part: RenderableType, stderr: bool = False) -> None:
    """Print without trailing spaces. Piped sentences are not wrapped, so that they can be searched."""
    console = Console(stderr=stderr, highlight=False)
    if not console.is_terminal:
        console.width = PIPED_WIDTH
    with console.capture() as captured:
        console.print(part, soft_wrap=isinstance(part, Text) and not console.is_terminal)
    print(re.sub(r" +$", "", captured.get(), flags=re.MULTILINE), end="", file=console.file, flush=True)


def say(message: str | RenderableType = "") -> None:
    """Print a part of the result on stdout. Text is never read as markup."""
    _print(Text(printable(message)) if isinstance(message, str) else message)


def suggest(command: str) -> None:
    """Print a command to run next. It is never wrapped, so that it can be copied."""
    print(f"  {printable(command)}")


def note(message: str) -> None:
    """Print a remark on stderr, dimmed."""
    _print(Text(printable(message), style="dim"), stderr=True)


@contextmanager
def working(first_message: str) -> Iterator[Progress]:
    """Show that work is going on, and yield the callback that reports its progress.

    A terminal gets a spinner, and anything else a line now and then.
    """
    console = Console(stderr=True)
    if console.is_terminal:
        with console.status(first_message) as status:
            yield lambda message: status.update(Text(message))
        return
    last_printed = time.monotonic()

    def report(message: str) -> None:
        nonlocal last_printed
        if time.monotonic() - last_printed >= QUIET_SECONDS:
            last_printed = time.monotonic()
            note(f"{message} ...")

    with redirect_stdout(sys.stderr):  # what the user's own model prints is no part of the result
        yield report


def show_roles(log: LogData) -> None:
    """Say on stderr how a log was read: which column has which role, and which are features."""
    roles = log.roles
    parts = []
    for role, column in log.named_roles.items():
        if role.startswith("propensity_"):  # a column for each logger; "balanced weights" stands for them all
            continue
        if role in roles.assumed:
            parts.append(f"{role}={column} (assumed)")
        else:
            parts.append(f"{role.partition(':')[0]}={column}")
    if roles.split is not None:
        parts.append(f"propensity={roles.split}")
    elif "propensity" not in log.named_roles:
        constant = roles.constant_propensity
        parts.append("propensity=estimate" if constant is None else f"propensity={constant:.4g}")
    if roles.logger_per_file:
        parts.append("one logger for each file")
    if log.reader.shares is not None:
        parts.append("balanced weights")
    note(f"Read {log.whole.rows:,} rows: {', '.join(parts)}.")
    if not log.skimmed:
        note(f"Features: {features_text(log.shown_kinds)}.")


def show_summary(summary: Summary) -> None:
    """Print a summary's sentences and tables on stdout, without its warnings."""
    for part in text.renderables(summary):
        _print(part)


def show(result: Shown, as_json: bool) -> None:
    """Print a result on stdout, as its summary or as JSON, and its warnings on stderr."""
    summary = result._summary()
    if as_json:
        print(json.dumps(result.to_dict(), allow_nan=False), flush=True)
    else:
        show_summary(summary)
    show_warnings(summary.warnings)


def show_warnings(notices: Iterable[Notice]) -> None:
    """Print warnings on stderr."""
    for notice in notices:
        _print(text.warning(notice), stderr=True)


def command_line() -> str:
    """Return the command that is running, quoted for a shell, for the foot of a report."""
    return shlex.join(["offpolicy", *sys.argv[1:]])
