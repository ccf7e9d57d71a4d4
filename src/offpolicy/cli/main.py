"""The entry point of the command line, and its exit statuses.

Commands import the library only once they run, so that `--help` is instant.
"""

import io
import os
import sys
import traceback
import warnings
from contextlib import suppress
from importlib import import_module
from typing import Annotated, NoReturn

import typer

from offpolicy import __version__
from offpolicy.cli import process
from offpolicy.cli.flags import CommandWithShortHelp
from offpolicy.cli.shared import NOT_SHIPPING
from offpolicy.errors import InputError, NotShippingError, command_line

BAD_INPUT = 2
"""The exit status for bad input or usage, and for an output that cannot be written."""
CRASH = 3
"""The exit status for a fault of the program's own."""
CLOSED_PIPE = 141
"""The exit status when the reader of stdout has gone. A shell gives the same for SIGPIPE."""
COMMANDS = (
    "demo",
    "join",
    "check",
    "learn",
    "evaluate",
    "compare",
    "plan",
    "explain",
    "predict",
    "stream",
    "serve",
    "simulate",
)
"""The commands, in the order of the help. Each is a function, or a group, in the module of its name."""


def _print_version(is_asked: bool) -> None:
    """Print the version and exit, if `--version` was given."""
    if is_asked:
        print(f"offpolicy {__version__}")
        raise typer.Exit


def _before_any_command(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version."),
    ] = False,
) -> None:
    """Set the process up. Typer takes the program's own options from this signature."""
    process.prepare()


def build_app(asked: str | None = None) -> typer.Typer:
    """Build the program, with only the command that was asked for, if any. Each takes time to build."""
    app = typer.Typer(
        help="Off-policy evaluation and learning for contextual bandits.\n\n"
        "Turn logs of past decisions into a better policy, and learn whether it is safe to ship. To begin, "
        "run `offpolicy demo`. `offpolicy COMMAND -h` shows a command's essential options and examples.",
        epilog="Exit status: 0 done; 1 the policy did not ship; 2 bad input, usage or output; 3 a bug.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
        callback=_before_any_command,
    )
    for name in [str(asked)] if asked in COMMANDS else COMMANDS:
        command = getattr(import_module(f"offpolicy.cli.{name}"), name)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(cls=CommandWithShortHelp)(command)
    return app


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    """Print a Python warning as one line, without the place in the code."""
    from offpolicy.data.notices import printable

    print(f"warning: {printable(str(message))}", file=sys.stderr)


def _fail(message: str, status: int) -> NoReturn:
    """Print an error, if stderr still takes it, and exit."""
    from offpolicy.data.notices import printable

    with suppress(OSError):
        print(f"error: {printable(message)}", file=sys.stderr)
    _exit(status)


def _exit(status: int) -> NoReturn:
    """Exit with this status, even if a stream is broken.

    Python flushes the streams once more as it ends, and a failure there would change the status.
    """
    for output in (sys.stdout, sys.stderr):
        try:
            output.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), output.fileno())
    sys.exit(status)


def _run() -> None:
    """Run the command, and let a closed pipe show as the `BrokenPipeError` that it is."""
    first_word = sys.argv[1] if len(sys.argv) > 1 else None
    try:
        build_app(first_word)(prog_name="offpolicy")
    except SystemExit as stop:
        if isinstance(stop.__context__, BrokenPipeError):  # Typer and Rich turn that into status 1
            raise stop.__context__ from None
        sys.stdout.flush()
        raise


def main() -> None:
    """Run the command line, and turn every error into a message and an exit status.

    Status 1 must mean only that a gate was not passed. So no exception may escape to Python, which would exit
    with 1 too.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    with command_line(), warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            _run()
        except NotShippingError as error:
            _fail(str(error), NOT_SHIPPING)
        except InputError as error:
            _fail(str(error), BAD_INPUT)
        except BrokenPipeError:
            _exit(CLOSED_PIPE)
        except OSError as error:
            _fail(f"cannot use {error.filename or 'the output'}: {error.strerror or error}.", BAD_INPUT)
        except Exception:
            _fail(f"offpolicy failed by a fault of its own.\n{traceback.format_exc().rstrip()}", CRASH)
