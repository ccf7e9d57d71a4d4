"""The parts of public docstrings that are written from declarations, so that each stands only once."""

import inspect
import re
import textwrap
from collections.abc import Callable
from typing import Any, TypeVar

from offpolicy.errors import advice
from offpolicy.options.declare import Declaration, declarations

Function = TypeVar("Function", bound=Callable[..., Any])
Class = TypeVar("Class", bound=type)

WIDTH = 100
"""The most characters in a line that is written here."""
INDENT = "    "
"""What an entry of a section is indented by."""


def description_of(declaration: Declaration) -> str:
    """Describe an option for a user of Python: its help, with keywords for flags, and what it accepts."""
    option = declaration.option
    sentences = [advice(option.help), option.in_python]
    if option.within is not None and option.within.refusal is None:
        sentences.append(f"It must be {option.within.in_words()}.")
    unnamed = [choice for choice in declaration.choices if choice not in option.help]
    if unnamed:
        sentences.append(f"It is one of {', '.join(declaration.choices)}.")
    return " ".join(sentence for sentence in sentences if sentence)


def entries_of(docstring: str, title: str) -> dict[str, str]:
    """Return the descriptions in a section of a dedented docstring, such as "Args", by name."""
    section = _section(title).search(docstring)
    if section is None:
        return {}
    # Splitting at the names gives the text before the first, and then names and descriptions in turn.
    _, *parts = re.split(rf"(?m)^{INDENT}(\w+):", section[1])
    descriptions = [" ".join(description.split()) for description in parts[1::2]]
    return dict(zip(parts[::2], descriptions, strict=True))


def with_entries(docstring: str, title: str, entries: dict[str, str]) -> str:
    """Return a dedented docstring in which this section has these entries.

    A section that is new goes before the first other section, or else at the end.
    """
    wrapper = textwrap.TextWrapper(
        WIDTH, initial_indent=INDENT, subsequent_indent=2 * INDENT, break_on_hyphens=False
    )
    lines = [wrapper.fill(f"{name}: {description}") for name, description in entries.items()]
    section = "\n".join([f"{title}:", *lines])
    old_section = _section(title).search(docstring)
    if old_section:
        return docstring[: old_section.start()] + section + docstring[old_section.end() :]
    next_section = _section(r"[A-Z]\w+").search(docstring)
    if next_section:
        return f"{docstring[: next_section.start()]}{section}\n\n{docstring[next_section.start() :]}"
    return f"{docstring}\n\n{section}"


def _section(title: str) -> re.Pattern[str]:
    """Return the pattern of a section's title and, as its first group, the indented lines under it."""
    return re.compile(rf"(?m)^{title}:((?:\n{INDENT}.*)+)")


def documented(*records: type, **shared: str) -> Callable[[Function], Function]:
    """Return a decorator that completes a function's `Args:`, in the order of its parameters.

    A description that the docstring has itself is kept. Ruff cannot see those that are added, so a function
    with an incomplete `Args:` needs `noqa: D417`.

    Args:
        *records: The classes that declare the function's options. The function gets them as its attribute
            `option_records`, from which the tests check that its signature agrees with them.
        **shared: Descriptions of other parameters, which several functions have in common.
    """

    def decorate(function: Function) -> Function:
        vars(function)["option_records"] = records
        if function.__doc__ is None:  # Python was started with -OO
            return function
        docstring = inspect.cleandoc(function.__doc__)
        parameters = inspect.signature(function).parameters
        descriptions = {}
        for record in records:
            for name, declaration in declarations(record).items():
                if name in parameters:
                    descriptions[name] = description_of(declaration)
        descriptions |= shared
        descriptions |= entries_of(docstring, "Args")
        in_order = {name: descriptions[name] for name in parameters if name in descriptions}
        function.__doc__ = with_entries(docstring, "Args", in_order)
        return function

    return decorate


def inherits_attributes(subclass: Class) -> Class:
    """Put the `Attributes:` of a class's bases into its own docstring, so that `help()` shows them all."""
    if subclass.__doc__ is None:  # Python was started with -OO
        return subclass
    attributes: dict[str, str] = {}
    for ancestor in reversed(subclass.__mro__):
        attributes |= entries_of(inspect.cleandoc(ancestor.__doc__ or ""), "Attributes")
    subclass.__doc__ = with_entries(inspect.cleandoc(subclass.__doc__), "Attributes", attributes)
    return subclass
