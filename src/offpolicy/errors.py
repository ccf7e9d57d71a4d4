"""The errors that users are meant to see, with options spelled for the command line or for Python.

A message names an option by its flag, and a flag with its value in backticks, as in `--ignore age`. Python
users read those as keywords: ignore="age".
"""

import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

SWITCHES = (
    "force",
    "label_sets",
    "logger_per_file",
    "skip_bad_rows",
    "progressive",
    "anytime",
    "marginal",
    "case_sensitive",
)
"""The keywords of the flags that take no value. Python users read them as `name=True`."""
KEYWORDS = {"top": "k"}
"""The Python keyword of each flag that is not simply its name with underscores."""
OPTION = re.compile(
    r'"[^"\n]*"|`--(?P<name>[a-z][\w-]*) (?P<value>[^`\n]*)`|(?<![\w-])--(?P<bare>[a-z][\w-]*)'
)
"""An option in a message: a flag's `name` and `value` in backticks, or a `bare` flag.

Text in quotes is the user's own, and is matched only to be left alone.
"""
_on_command_line = False


@contextmanager
def command_line() -> Iterator[None]:
    """Spell the options in messages as flags, throughout the process, until the block ends."""
    global _on_command_line
    before = _on_command_line
    _on_command_line = True
    try:
        yield
    finally:
        _on_command_line = before


def _as_flag(option: re.Match[str]) -> str:
    """Spell a match of `OPTION` as it is typed in a shell."""
    if not option["name"]:
        return option[0]
    if " " in option["value"]:
        return f'--{option["name"]} "{option["value"]}"'
    return option[0].strip("`")


def _as_keyword(option: re.Match[str]) -> str:
    """Spell a match of `OPTION` as a Python keyword argument."""
    flag = option["name"] or option["bare"]
    if not flag:
        return option[0]
    keyword = KEYWORDS.get(flag, flag.replace("-", "_"))
    value = option["value"]
    if value is None:
        return f"{keyword}=True" if keyword in SWITCHES else f"{keyword}="
    is_number = re.fullmatch(r"-?[\d.]+(/\d+)?", value)
    return f"{keyword}={value}" if is_number else f'{keyword}="{value}"'


def advice(message: str) -> str:
    """Respell the options in a message: as flags on the command line, and otherwise as keywords."""
    return OPTION.sub(_as_flag if _on_command_line else _as_keyword, message)


class InputError(ValueError):
    """Bad input or usage. The message says where, what, and what to do."""

    def __str__(self) -> str:
        return advice(super().__str__())


class NotShippingError(InputError):
    """A refusal because something did not ship. The command line exits with 1, as for `--require`."""


def require(holds: object, message: str) -> None:
    """Raise an `InputError` with this message unless `holds` is true."""
    if not holds:
        raise InputError(message)


def one_of(option: str, value: str | None, allowed: tuple[str, ...]) -> None:
    """Refuse an option's value unless it is None or among those allowed."""
    if value is not None:
        require(value in allowed, f'{option} must be one of {", ".join(allowed)}, not "{value}".')


def warn(message: str) -> None:
    """Issue a Python warning that points at the user's own line, where no result can carry a notice."""
    frame = sys._getframe()
    level = 1
    while frame.f_back and _package_of(frame) in ("offpolicy", "pyarrow"):
        frame = frame.f_back
        level += 1
    warnings.warn(advice(message), stacklevel=level)


def _package_of(frame: FrameType) -> str:
    """Return the top-level package whose code a stack frame runs."""
    module: str = frame.f_globals.get("__name__", "")
    return module.partition(".")[0]
