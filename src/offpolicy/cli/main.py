"""The entry point. Commands import the library only once they run, so that `--help` is instant."""

import os
import sys
import warnings
from typing import Annotated

import typer

from offpolicy import __version__
from offpolicy.cli import check, demo, evaluate, learn, predict, serve, simulate, stream
from offpolicy.errors import InputError, command_line

app = typer.Typer(
    help="Turn logs of past decisions into a better policy, and learn whether it is safe to ship.",
    epilog="Exit status: 0 done, 1 --require not met, 2 bad input or usage.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    demo.demo,
    check.check,
    learn.learn,
    evaluate.evaluate,
    predict.predict,
    stream.stream,
    serve.serve,
):
    app.command()(command)
app.add_typer(simulate.app, name="simulate")


def _version(asked: bool) -> None:
    if asked:
        print(f"offpolicy {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    # The work is spread over threads of our own; BLAS threads on top of them only spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    from offpolicy.reporting.wording import printable

    print(f"warning: {printable(str(message))}", file=sys.stderr)


def _keep_freed_memory() -> None:
    """glibc keeps freed memory up to twice the largest block that it has had back. Without this one, every
    batch's temporaries go back to the system and are faulted in again, which is a fifth of a pass.
    """
    bytes(16 << 20)


def main() -> None:
    _keep_freed_memory()
    with command_line(), warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            app(prog_name="offpolicy")
        except InputError as error:
            from offpolicy.reporting.wording import printable

            print(f"error: {printable(str(error))}", file=sys.stderr)
            sys.exit(2)
