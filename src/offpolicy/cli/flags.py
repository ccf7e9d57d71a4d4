"""From declared options to Typer's flags, and the two lengths of help."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import is_dataclass
from pathlib import Path
from typing import Annotated, Any, Optional

import typer
from typer.core import TyperCommand

from offpolicy.options.declare import Declaration, Panel, Repeated, declaration_of, declarations, names

CommandFunction = Callable[..., None]

SHORT_HELP_PANELS = (Panel.ESSENTIALS.value, Panel.COLUMNS.value)
"""The titles of the panels that `-h` shows."""
PLAIN_TYPES = (str, bool, float, int, Path)
"""The types that a flag can have. An option that takes several of them gets the first."""


def command(*examples: str) -> Callable[[CommandFunction], CommandFunction]:
    """Return a decorator that gives a command's function its flags.

    A parameter whose type is a record of options stands for all the record's flags, and receives the record.
    A parameter annotated with an `Option` is one flag. Any other parameter, such as an argument, is left to
    Typer.

    Args:
        *examples: Three whole command lines, which end the command's help.
    """

    def decorate(function: CommandFunction) -> CommandFunction:
        records: dict[str, type] = {}
        flags: dict[str, Declaration] = {}
        undeclared = []
        for name, parameter in inspect.signature(function).parameters.items():
            declaration = declaration_of(name, parameter.annotation, parameter.default)
            if declaration is not None:
                flags[name] = declaration
            elif isinstance(parameter.annotation, type) and is_dataclass(parameter.annotation):
                records[name] = parameter.annotation
                flags |= _flags_of(parameter.annotation)
            else:
                undeclared.append(parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY))

        @functools.wraps(function)
        def run(**given: Any) -> None:
            for name, declaration in flags.items():
                given[name] = _value_of(declaration, given[name])
                declaration.check(given[name])
            for name, record in records.items():
                values = {field: given.pop(field) for field in _flags_of(record)}
                given[name] = record(**values)
            function(**given)

        # Typer shows the panels in the order of their first flags.
        in_order = sorted(flags.values(), key=lambda flag: list(Panel).index(flag.option.panel))
        parameters = [*undeclared, *map(_parameter_of, in_order)]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        vars(run).update(__signature__=inspect.Signature(parameters), examples=examples)
        return run

    return decorate


def _flags_of(record: type) -> dict[str, Declaration]:
    """Return the options of a record that the command line has."""
    return {name: declared for name, declared in declarations(record).items() if declared.option.has_flag}


def _flag_type(declaration: Declaration) -> Any:
    """Return the type as which Typer is to parse an option. Choices are text, and are checked afterwards."""
    option = declaration.option
    if option.flag_type is not None:
        value_type = option.flag_type
    elif option.repeated is not None:
        value_type = str
    else:
        value_type = next((plain for plain in PLAIN_TYPES if plain in declaration.types), str)
    return value_type if option.repeated is None else list[value_type]  # type: ignore[valid-type]


def _parameter_of(declaration: Declaration) -> inspect.Parameter:
    """Return the parameter from which Typer makes an option's flag."""
    option = declaration.option
    flag_type = _flag_type(declaration)
    default = declaration.default
    if option.repeated is not None and default is not inspect.Parameter.empty:
        default = None
    spellings = option.flags or (declaration.flag,)
    if flag_type is bool and default is not False:
        spellings = (f"{declaration.flag}/--no-{declaration.flag.removeprefix('--')}",)
    flag = typer.Option(
        *spellings,
        help=option.help,
        metavar=option.metavar or "",
        rich_help_panel=option.panel.value,
        show_default=default is not None and flag_type is not bool,
    )
    if default is None:
        flag_type = Optional[flag_type]  # noqa: UP045
    return inspect.Parameter(
        declaration.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=default,
        annotation=Annotated[flag_type, flag],
    )


def _value_of(declaration: Declaration, parsed: Any) -> Any:
    """Turn what Typer has parsed into the option's value. Only a flag that may be repeated needs it."""
    repeated = declaration.option.repeated
    if repeated is None:
        return parsed
    if not parsed:  # Typer has already refused a missing flag that has no default
        return declaration.default
    if repeated is Repeated.VALUES:
        return list(parsed)
    joined = ",".join(parsed)
    return names(joined) if repeated is Repeated.NAMES else joined


class CommandWithShortHelp(TyperCommand):
    """A command for which `-h` shows the essential options and `--help` all. Both end with its examples.

    Click's types differ between the supported versions of Typer, so its objects are annotated as `Any`.
    """

    wants_short_help = False

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Note which help is asked for, since Click does not tell the two spellings apart."""
        self.wants_short_help = "-h" in args and "--help" not in args
        return super().parse_args(ctx, args)

    def get_help_option(self, ctx: Any) -> Any:
        """Return the help option, moved among the essentials."""
        option: Any = super().get_help_option(ctx)
        option.rich_help_panel = Panel.ESSENTIALS.value
        option.metavar = ""
        option.help = "Show the essential options (-h), or all of them."
        return option

    def format_help(self, ctx: Any, formatter: Any) -> None:
        """Write the help. The examples are never wrapped, so that they can be copied."""
        parameters: list[Any] = self.params
        hidden_panels = []
        for parameter in parameters if self.wants_short_help else ():
            panel = parameter.rich_help_panel
            if panel is not None and panel not in SHORT_HELP_PANELS:
                parameter.hidden = True
                hidden_panels.append(panel.lower())
        super().format_help(ctx, formatter)
        formatter.write("\n Examples:\n")
        for example in getattr(self.callback, "examples", ()):
            formatter.write(f"   {example}\n")
        if hidden_panels:
            formatter.write_paragraph()
            formatter.write_text(f"--help also shows: {'; '.join(dict.fromkeys(hidden_panels))}.")
