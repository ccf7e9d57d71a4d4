"""The one error that users are meant to see, and advice in the words of whoever is reading.

A message names an option by its flag, and a flag with its value in backticks, as in `--ignore age`. Python
users read those as keywords: ignore="age".
"""

import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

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
KEYWORDS = {"top": "k"}
OPTION = re.compile(
    r'"[^"\n]*"|`--(?P<name>[a-z][\w-]*) (?P<value>[^`\n]*)`|(?<![\w-])--(?P<bare>[a-z][\w-]*)'
)
"""Text in quotes is the user's own, and is matched only to be left alone."""
_on_command_line = False


@contextmanager
def command_line() -> Iterator[None]:
    global _on_command_line
    before, _on_command_line = _on_command_line, True
    try:
        yield
    finally:
        _on_command_line = before


def _as_flag(found: re.Match[str]) -> str:
    if not found["name"]:
        return found[0]
    return f'--{found["name"]} "{found["value"]}"' if " " in found["value"] else found[0].strip("`")


def _as_keyword(found: re.Match[str]) -> str:
    if not (flag := found["name"] or found["bare"]):
        return found[0]
    name, value = KEYWORDS.get(flag, flag.replace("-", "_")), found["value"]
    if value is None:
        return f"{name}=True" if name in SWITCHES else f"{name}="
    return f"{name}={value}" if re.fullmatch(r"-?[\d.]+(/\d+)?", value) else f'{name}="{value}"'


def advice(message: str) -> str:
    return OPTION.sub(_as_flag if _on_command_line else _as_keyword, message)


class InputError(ValueError):
    """Bad input or usage. The message says where, what, and what to do."""

    def __str__(self) -> str:
        return advice(super().__str__())


class NotShippingError(InputError):
    """A refusal because something did not ship. The command line exits with 1, as for `--require`."""


def require(holds: object, message: str) -> None:
    if not holds:
        raise InputError(message)


def one_of(option: str, value: str | None, allowed: tuple[str, ...]) -> None:
    """Refuse a value that is given and is not allowed."""
    require(
        value is None or value in allowed, f'{option} must be one of {", ".join(allowed)}, not "{value}".'
    )


def warn(message: str) -> None:
    """Where there is no result to carry a notice. It points at the caller's own line."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in ("offpolicy", "pyarrow"):
        frame, level = frame.f_back, level + 1
    warnings.warn(advice(message), stacklevel=level)
