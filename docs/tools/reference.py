"""Generate the reference pages for the commands, the Python API and the results. `make reference` runs it.

Their text comes from the code: the help of the Typer app, and Google-style docstrings.
"""

import dataclasses
import inspect
import re
import sys
import textwrap
from collections import defaultdict
from pathlib import Path
from types import NoneType, UnionType
from typing import Literal, Union, get_args, get_origin

import typer.main

import offpolicy
from offpolicy.cli.main import build_app

FOLDER = Path(__file__).resolve().parents[1] / "reference"
BANNER = (
    "<!-- Generated from the code by `make reference`. Edit the code, not this page. -->\n<!-- fmt:off -->"
)
"""The top of each page. Its second line keeps Ruff from reformatting the page's code blocks."""
RESULTS = (
    "CheckResult",
    "LearnResult",
    "Evaluation",
    "Leaderboard",
    "Plan",
    "Explanation",
    "Ranking",
    "LoopStatus",
)
"""The classes that the public functions return as results."""
PLAIN_TYPES = {str: "text", int: "integer", float: "number", bool: "Boolean", NoneType: "null"}
"""What the results' page calls each type of JSON value."""
GENERAL_PANELS = ("Essentials", "Resources")
"""Panels of `--help` whose options are listed under each command, even if many commands share them."""


# Markdown.


def prose(text):
    """Return plain text as Markdown. Flags become code, and signs that Markdown would act on are escaped."""
    pieces = re.split(r"(`[^`]+`)", text)
    for index in range(0, len(pieces), 2):
        piece = pieces[index].replace("<", "&lt;").replace("*", r"\*")
        pieces[index] = re.sub(r"(?<![\w-])--[a-z][a-z0-9-]*", r"`\g<0>`", piece)
    return "".join(pieces)


def table(header, rows):
    """Return a Markdown table."""
    lines = []
    for row in [header, ["---"] * len(header), *rows]:
        cells = [" ".join(cell.split()).replace("|", r"\|") for cell in row]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def code_block(language, code):
    return f"```{language}\n{code}\n```"


def page(title, blocks):
    return "\n\n".join([BANNER, f"# {title}", *filter(None, blocks)]) + "\n"


# Docstrings.


def sections_of(documented):
    """Split an object's own docstring into (heading, text). Text under no heading has the heading ""."""
    sections = [("", [])]
    for line in inspect.cleandoc(documented.__doc__ or "").splitlines():
        heading = re.fullmatch(r"([A-Z][a-z]+(?: [A-Za-z]+)?):", line)
        if heading:
            sections.append((heading[1], []))
            continue
        ends_a_section = sections[-1][0] and line and not line.startswith(" ")
        if ends_a_section:
            sections.append(("", []))
        sections[-1][1].append(line)
    return [(heading, textwrap.dedent("\n".join(lines)).strip()) for heading, lines in sections]


def entries_of(section):
    """Return the `name: description` entries of a section such as `Args`, by name."""
    entries = {}
    for entry in re.split(r"\n(?=\S)", section):
        name, _, description = entry.partition(":")
        entries[name.strip()] = description.strip()
    return entries


def free_text(text):
    """Return a docstring's paragraphs as Markdown, with its doctests and indented text as code."""
    blocks = []
    for paragraph in text.split("\n\n"):
        if paragraph.lstrip().startswith(">>>"):
            blocks.append(code_block("pycon", textwrap.dedent(paragraph)))
        elif paragraph.startswith("    "):
            blocks.append(code_block("none", textwrap.dedent(paragraph)))
        else:
            blocks.append(prose(paragraph))
    return "\n\n".join(blocks)


def docstring_blocks(documented):
    """Return a whole docstring as blocks of Markdown."""
    first_columns = {"Args": "parameter", "Attributes": "attribute", "Raises": "raises"}
    blocks = []
    for heading, text in sections_of(documented):
        if heading in first_columns:
            rows = [[f"`{name}`", prose(meaning)] for name, meaning in entries_of(text).items()]
            blocks.append(table([first_columns[heading], "meaning"], rows))
        elif heading and not heading.startswith("Example"):
            blocks.append(f"**{heading}:** {free_text(text)}")
        else:
            blocks.append(free_text(text))
    return blocks


# Commands.


def all_commands(group, prefix=""):
    """Yield (name, command) for every command, with the members of a group in the group's place."""
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from all_commands(command, f"{prefix}{name} ")
        else:
            yield prefix + name, command


def option_row(option):
    """Return an option's panel, its spelling and its meaning."""
    spelling = ", ".join([*option.opts, *option.secondary_opts])
    if not option.is_flag:
        spelling += f" {option.metavar or 'VALUE'}"
    meaning = prose(option.help or "")
    if option.required:
        meaning += " Required."
    elif option.show_default and option.default is not None and not option.is_flag:
        meaning += f" Default: {option.default}."
    return option.rich_help_panel or GENERAL_PANELS[0], f"`{spelling}`", meaning


def option_rows(command):
    return [option_row(option) for option in command.params if option.param_type_name == "option"]


def option_tables(rows):
    """Return a table for each panel."""
    by_panel = defaultdict(list)
    for panel, *row in rows:
        by_panel[panel].append(row)
    return [table([panel, "meaning"], panel_rows) for panel, panel_rows in by_panel.items()]


def command_blocks(name, command, reading_rows):
    """Return a command's section. If it has all of `reading_rows`, it links to them in their place."""
    arguments = [argument for argument in command.params if argument.param_type_name == "argument"]
    usage = " ".join(["offpolicy", name, *(argument.metavar for argument in arguments), "[OPTIONS]"])
    blocks = [f"## {name}", prose(inspect.cleandoc(command.help)), code_block("none", usage)]
    if arguments:
        rows = [[f"`{argument.metavar}`", prose(argument.help or "")] for argument in arguments]
        blocks.append(table(["Argument", "meaning"], rows))

    rows = option_rows(command)
    if set(reading_rows) <= set(rows):
        blocks += option_tables([row for row in rows if row not in reading_rows])
        blocks.append("It also takes the [options for reading a log](#options-for-reading-a-log).")
    else:
        blocks += option_tables(rows)

    examples = getattr(command.callback, "examples", ())
    if examples:
        blocks.append(code_block("console", "\n".join(f"$ {example}" for example in examples)))
    return blocks


def commands_page():
    commands = dict(all_commands(typer.main.get_command(build_app(None))))
    reading_rows = [row for row in option_rows(commands["check"]) if row[0] not in GENERAL_PANELS]
    overview = [
        [f"[`{name}`](#{name.replace(' ', '-')})", prose(command.help.split("\n\n")[0])]
        for name, command in commands.items()
    ]
    blocks = [
        "`offpolicy COMMAND -h` shows a command's essential options, and `--help` all of them.\n"
        "[Conventions](conventions.md) has the exit statuses, and the names of policies.",
        table(["command", "what it does"], overview),
    ]
    for name, command in commands.items():
        blocks += command_blocks(name, command, reading_rows)
    blocks += ["## Options for reading a log", "[Input files](input-files.md) has the details."]
    return page("Commands", blocks + option_tables(reading_rows))


# Results.


def public_fields(cls):
    return [field.name for field in dataclasses.fields(cls) if not field.name.startswith("_")]


def field_type(cls, name):
    """Return a field's type. A postponed annotation is evaluated in the module that declares the field."""
    owner = next(base for base in cls.__mro__ if name in inspect.get_annotations(base))
    annotation = inspect.get_annotations(owner)[name]
    if isinstance(annotation, str):
        return eval(annotation, vars(sys.modules[owner.__module__]))
    return annotation


def field_meanings(cls):
    """Return the entries of `Attributes` in a class and its bases. A class overrides its bases."""
    meanings = {}
    for base in reversed(cls.__mro__):
        for heading, text in sections_of(base):
            if heading == "Attributes":
                meanings |= entries_of(text)
    return meanings


def dataclasses_in(annotation):
    """Yield the dataclasses that a type mentions."""
    if dataclasses.is_dataclass(annotation):
        yield annotation
    for argument in get_args(annotation):
        yield from dataclasses_in(argument)


def result_classes():
    """Return the results' classes, followed by every class that is nested in one."""
    classes = [getattr(offpolicy, name) for name in RESULTS]
    for cls in classes:  # the list grows as it is walked
        for name in public_fields(cls):
            for nested in dataclasses_in(field_type(cls, name)):
                if nested not in classes:
                    classes.append(nested)
    return classes


def type_in_words(annotation):
    """Describe a field's type as JSON holds it."""
    origin = get_origin(annotation)
    arguments = get_args(annotation)
    if dataclasses.is_dataclass(annotation):
        return f"[{annotation.__name__}](#{annotation.__name__.lower()})"
    if origin in (Union, UnionType):
        return " or ".join(map(type_in_words, arguments))
    if origin is Literal:
        return ", ".join(f"`{value}`" for value in arguments)
    if origin is tuple and arguments == (float, float):
        return "two numbers"
    if origin in (list, tuple):
        return f"list of {type_in_words(arguments[0])}"
    if origin is not None and len(arguments) == 2:
        return f"map to {type_in_words(arguments[1])}"
    if annotation is offpolicy.Policy:
        return "[Policy](python.md#policy)"
    return PLAIN_TYPES.get(annotation, "any value")


def results_page():
    blocks = [
        "In Python a result is a frozen dataclass. With `--json` it is an object with the same keys.\n"
        "There a nested class and a map are objects, None and an undefined number are `null`,\n"
        "and the `policy` of a `LearnResult` is left out.\n"
        "[Concepts](../concepts.md) defines the terms."
    ]
    for cls in result_classes():
        name = cls.__name__
        meanings = field_meanings(cls)
        undescribed = [field for field in public_fields(cls) if field not in meanings]
        if undescribed:
            raise ValueError(f"The docstring of {name} lacks these under `Attributes`: {undescribed}")
        rows = [
            [f"`{field}`", type_in_words(field_type(cls, field)), prose(meanings[field])]
            for field in public_fields(cls)
        ]
        blocks += [f"## {name}", free_text(sections_of(cls)[0][1])]
        blocks.append(table(["field", "type", "meaning"], rows))
    return page("Results", blocks)


# Python.


def signature_block(name, function):
    """Return a function's signature. Annotations are left out: they print differently in each Python."""
    parameters = [
        parameter.replace(annotation=inspect.Parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    signature = f"{name}{inspect.Signature(parameters)}"
    signature = re.sub(r"<function (\w+) at \w+>", r"\1", signature)
    return code_block("py", textwrap.fill(signature, 90, subsequent_indent="    ", break_on_hyphens=False))


def member_blocks(cls):
    """Return a section for each public property and method of a class."""
    blocks = []
    for name, member in inspect.getmembers(cls):
        if name.startswith("_"):
            continue
        heading = f"### {cls.__name__}.{name}"
        if isinstance(member, property):
            blocks += [heading, *docstring_blocks(member)]
        elif inspect.isfunction(member):
            blocks += [heading, signature_block(name, member), *docstring_blocks(member)]
    return blocks


def python_page():
    public = {name: getattr(offpolicy, name) for name in offpolicy.__all__}
    functions = {name: member for name, member in public.items() if inspect.isfunction(member)}
    classes = {name: member for name, member in public.items() if inspect.isclass(member)}
    results = result_classes()
    nested = [name for name, cls in classes.items() if cls in results and name not in RESULTS]

    blocks = [
        "These are all the public names of the package `offpolicy`.\n"
        "[Conventions](conventions.md#in-python) says what they have in common."
    ]
    for name, function in functions.items():
        blocks += [f"## {name}()", signature_block(name, function), *docstring_blocks(function)]
    for name, cls in classes.items():
        if name in RESULTS:
            # "class" keeps the anchors of `Plan` and `plan` apart.
            blocks += [f"## {name} class", free_text(sections_of(cls)[0][1])]
            blocks += [f"[Results](results.md#{name.lower()}) lists its fields.", *member_blocks(cls)]
        elif name not in nested:
            is_made_by_users = cls is offpolicy.Loop
            blocks += [f"## {name}", signature_block(name, cls) if is_made_by_users else ""]
            blocks += [*docstring_blocks(cls), *member_blocks(cls)]
    if nested:
        links = [f"- [`{name}`](results.md#{name.lower()})" for name in nested]
        blocks += ["## Parts of results", "\n".join(links)]
    return page("Python", blocks)


PAGES = {"commands.md": commands_page, "python.md": python_page, "results.md": results_page}
"""The function that gives the text of each page in `FOLDER`."""

if __name__ == "__main__":
    for file_name, make_page in PAGES.items():
        (FOLDER / file_name).write_text(make_page(), encoding="utf-8")
