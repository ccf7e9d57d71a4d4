"""The entry point. Commands import the library only once they run, so that `--help` is instant."""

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
from offpolicy.errors import InputError, NotShippingError, command_line

NOT_SHIPPING, BAD_INPUT, CRASH, CLOSED_PIPE = 1, 2, 3, 141
COMMANDS = (
    "demo", "join", "check", "learn", "evaluate", "compare", "plan", "explain", "predict", "stream", "serve",
    "simulate",
)  # fmt: skip
"""Each is a function, or a group of commands, in the module of its name."""


def _version(asked: bool) -> None:
    if asked:
        print(f"offpolicy {__version__}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    process.prepare()


def _app(asked: str | None) -> typer.Typer:
    """With only the command that was asked for, if it is known: each takes time to build."""
    app = typer.Typer(
        help="Turn logs of past decisions into a better policy, and learn whether it is safe to ship.",
        epilog="Exit status: 0 done, 1 it did not ship, 2 bad input, usage or output, 3 its own fault.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
        callback=_options,
    )
    for name in [asked] if asked in COMMANDS else COMMANDS:
        command = getattr(import_module(f"offpolicy.cli.{name}"), str(name))
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(cls=CommandWithShortHelp)(command)
    return app


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    from offpolicy.data.notices import printable

    print(f"warning: {printable(str(message))}", file=sys.stderr)


def _fail(message: str, status: int) -> NoReturn:
    from offpolicy.data.notices import printable

    with suppress(OSError):
        print(f"error: {printable(message)}", file=sys.stderr)
    _exit(status)


def _exit(status: int) -> NoReturn:
    """Python flushes the streams once more as it ends, and a failure there would change the status."""
    for output in (sys.stdout, sys.stderr):
        try:
            output.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), output.fileno())
    sys.exit(status)


def _run() -> None:
    try:
        _app(next(iter(sys.argv[1:]), None))(prog_name="offpolicy")
    except SystemExit as stop:
        if isinstance(stop.__context__, BrokenPipeError):  # Typer and Rich turn that into status 1
            raise stop.__context__ from None
        sys.stdout.flush()
        raise


def main() -> None:
    """Status 1 means only that the gate was not met, so nothing may escape to Python, which would use it."""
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
