"""How an option is declared, and the checks that follow from a declaration.

An option is a field of a frozen dataclass, here called a record, whose annotation carries an `Option`:

    @dataclass(frozen=True)
    class TreeOptions:
        depth: Annotated[int, Option("The depth of the tree.", "N", within=Range(1, 6))] = 3
        split: Annotated[Literal["best", "random"], Option("How a split is chosen.", "S")] = "best"

        def __post_init__(self) -> None:
            check_options(self)

The field gives the name, the type and the default, and a `Literal` type gives the choices. From the record,
`offpolicy.cli.flags.command` makes the flags, and `offpolicy.options.docstrings.documented` writes the
`Args:` of a Python function. That function keeps its explicit keywords, and gathers them with
`from_arguments`.
"""

import inspect
import math
from collections.abc import Mapping, Sequence
from dataclasses import MISSING
from enum import Enum
from numbers import Integral
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, Union, get_args, get_origin

from offpolicy.errors import one_of, require

Record = TypeVar("Record")
Names = str | Sequence[str]
"""Several names, as a sequence or as one text with commas between them."""


class Panel(Enum):
    """A group of options in `--help`, in the order in which they are shown. `-h` shows the first two."""

    ESSENTIALS = "Essentials"
    COLUMNS = "Columns"
    EVALUATION = "Evaluation"
    COSTS = "Costs and guardrails"
    ACTIONS = "Kind of action"
    SEQUENCES = "Sequences"
    FILES = "Files and bad rows"
    LINEAR = "Linear and rule settings"
    EMBEDDING = "Embedding settings"
    RESOURCES = "Resources"


class Repeated(Enum):
    """What becomes of the values of a flag that may be given several times."""

    NAMES = "Each value is split at its commas, and the option is the list of all the names."
    VALUES = "The option is the list of the values as they were given."
    JOINED = "The option is one text: the values with commas between them."


class Range(NamedTuple):
    """The numbers that an option accepts.

    Attributes:
        low: The lower end.
        high: The upper end.
        excludes_low: Whether the lower end itself is refused.
        excludes_high: Whether the upper end itself is refused.
        refusal: What follows the flag in the error message, in place of "must be from LOW to HIGH.".
            `{value}` stands for the value that was given.
    """

    low: float
    high: float = math.inf
    excludes_low: bool = False
    excludes_high: bool = False
    refusal: str | None = None

    def includes(self, value: float) -> bool:
        """Say whether the value is accepted. NaN never is."""
        is_high_enough = value > self.low if self.excludes_low else value >= self.low
        is_low_enough = value < self.high if self.excludes_high else value <= self.high
        return is_high_enough and is_low_enough

    def in_words(self) -> str:
        """Describe the range, as in "from 0 to 1" or "above 0"."""
        low = f"{self.low:,.10g}"
        high = f"{self.high:,.10g}"
        lower = f"above {low}" if self.excludes_low else f"at least {low}"
        if self.high == math.inf:
            return lower
        if not self.excludes_low and not self.excludes_high:
            return f"from {low} to {high}"
        upper = f"under {high}" if self.excludes_high else f"at most {high}"
        return f"{lower} and {upper}"


class Option(NamedTuple):
    """What an option's name, type and default do not say about it.

    Attributes:
        help: Full sentences, for both `--help` and the docstring. Name another option by its flag, which the
            docstring turns into a keyword. Say what a default of None means; other defaults are shown anyway.
        metavar: The placeholder for the value in `--help`. A switch has none.
        panel: Where `--help` lists it.
        within: The numbers that it accepts.
        repeated: What becomes of several values, if the flag may be repeated.
        flags: Its spellings on the command line. By default, its name with dashes.
        flag_type: The type of the flag's value, where that does not follow from the field's type.
        in_python: Sentences that only the docstring has, such as on further types that Python takes.
        has_flag: Whether the command line has it too.
    """

    help: str
    metavar: str | None = None
    panel: Panel = Panel.ESSENTIALS
    within: Range | None = None
    repeated: Repeated | None = None
    flags: tuple[str, ...] = ()
    flag_type: type | None = None
    in_python: str = ""
    has_flag: bool = True


class Declaration(NamedTuple):
    """All that is known of one option.

    Attributes:
        name: The Python keyword.
        types: The types that it takes, without None.
        default: Its value when it is not given, or `inspect.Parameter.empty` if it must be given.
        option: The rest.
    """

    name: str
    types: tuple[Any, ...]
    default: Any
    option: Option

    @property
    def flag(self) -> str:
        """The option's name on the command line, by which messages also call it."""
        return self.option.flags[0] if self.option.flags else flag_of(self.name)

    @property
    def choices(self) -> tuple[str, ...]:
        """The values of the option's `Literal` type, or none if it has another type."""
        literals = [member for member in self.types if get_origin(member) is Literal]
        return get_args(literals[0]) if literals else ()

    def check(self, value: Any) -> None:
        """Refuse a value that is out of range, or none of the choices. None stands for one not given."""
        if value is None:
            return
        if self.choices:
            one_of(self.flag, value, self.choices)
        within = self.option.within
        if within is None:
            return
        refusal = within.refusal or f"must be {within.in_words()}."
        require(within.includes(value), f"{self.flag} {refusal.format(value=value)}")
        if self.types == (int,):
            require(isinstance(value, Integral), f"{self.flag} must be a whole number.")


def flag_of(name: str) -> str:
    """Return the flag for a Python keyword: `--label-sets` for `label_sets`."""
    return "--" + name.replace("_", "-")


def names(given: Names) -> list[str]:
    """Return names as a list. One text is split at its commas."""
    if isinstance(given, str):
        return [name.strip() for name in given.split(",") if name.strip()]
    return list(given)


def declaration_of(name: str, annotation: Any, default: Any) -> Declaration | None:
    """Read the declaration of a field or parameter. Return None if its annotation carries no `Option`."""
    if get_origin(annotation) is not Annotated:
        return None
    declared_type, *extras = get_args(annotation)
    options = [extra for extra in extras if isinstance(extra, Option)]
    if not options:
        return None
    is_union = get_origin(declared_type) in (Union, UnionType)
    members = get_args(declared_type) if is_union else (declared_type,)
    types = tuple(member for member in members if member is not NoneType)
    return Declaration(name=name, types=types, default=default, option=options[-1])


def declarations(record: Any) -> dict[str, Declaration]:
    """Return the options of a record's class by name, in the order of its fields."""
    declared = {}
    for field in record.__dataclass_fields__.values():
        default = inspect.Parameter.empty if field.default is MISSING else field.default
        declaration = declaration_of(field.name, field.type, default)
        if declaration is not None:
            declared[field.name] = declaration
    return declared


def check_options(record: object) -> None:
    """Refuse a record of which an option is out of range, or none of its choices."""
    for name, declaration in declarations(type(record)).items():
        declaration.check(getattr(record, name))


def from_arguments(record: type[Record], arguments: Mapping[str, Any]) -> Record:
    """Make a record from a Python function's arguments of the same names, which `locals()` gives.

    An option that is not among the arguments keeps its default. Names that were given as one text are split.
    """
    values = {}
    for name, declaration in declarations(record).items():
        if name not in arguments:
            continue
        value = arguments[name]
        holds_names = declaration.option.repeated is Repeated.NAMES and value is not None
        values[name] = names(value) if holds_names else value
    return record(**values)


def as_arguments(record: object) -> dict[str, Any]:
    """Return a record's options as the keyword arguments of a Python function."""
    return {name: getattr(record, name) for name in declarations(type(record))}
