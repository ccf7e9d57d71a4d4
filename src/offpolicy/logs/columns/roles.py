"""Which column plays which part."""

import difflib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from fractions import Fraction
from typing import Any

from offpolicy.actions import CHOICE, LABEL_SETS, SLATE, space_named
from offpolicy.actions.amounts import amounts
from offpolicy.actions.base import ActionSpace
from offpolicy.data import limits
from offpolicy.data.cells.parse import DateKind, Kinds
from offpolicy.data.durations import Window
from offpolicy.data.sources.base import INDEX_COLUMN, Source, key
from offpolicy.errors import InputError, require
from offpolicy.logs.batches.histories import HISTORY
from offpolicy.logs.batches.rows import REWARD
from offpolicy.logs.columns.stated import StatedSplit

ASSUMED = ("logger", "item", "group", "eligible")
"""Roles that a column takes if it has that very name."""
GUESSED = ("time", "group", "logger", "weight", "position")
"""Roles that `usual_names.py` looks for under other names."""
NO_COLUMN = "none"
"""As the value of such a role's option: the log has no such column, and any likely one is a feature."""
PROBABILITY_OF, ACTION_OF = "probability:", "action:"
"""With a column's name, the role of holding another policy's probability of the logged action, or its
action.
"""
OUTCOME = "outcome:"
"""With a column's name, the role of another result of the decision."""
SYNONYMS = {
    "action": (
        "arm",
        "treatment",
        "variant",
        "segment",
        "choice",
        "chosen",
        "offer",
        "item",
        "product",
        "ad",
    ),
    "reward": (
        "click",
        "clicked",
        "conversion",
        "converted",
        "outcome",
        "visit",
        "revenue",
        "purchase",
        "label",
    ),
    "propensity": ("prob", "probability", "pscore", "p", "propensity"),
}


@dataclass(frozen=True)
class ReadingOptions:
    """The reading options, as the user gave them."""

    action: str | None = None
    reward: str | None = None
    loss: str | None = None
    propensity: str | float | Mapping[Any, float] | None = None
    logger: str | None = None
    logger_per_file: bool = False
    item: str | None = None
    group: str | None = None
    time: str | None = None
    weight: str | None = None
    eligible: str | None = None
    features: Sequence[str] | None = None
    ignore: Sequence[str] = ()
    label_sets: bool = False
    skip_bad_rows: bool = False
    default_reward: float | None = None
    count: str | None = None
    per_action: Sequence[str] = ()
    outcomes: Sequence[str] = ()
    slate: str | None = None
    position: str | None = None
    marginal: bool = False
    action_range: str | Sequence[float] | None = None
    history: str | None = None
    window: str | float | timedelta | None = None
    categorical: Sequence[str] = ()
    case_sensitive: bool = False

    def expected_columns(self) -> list[str]:
        return [
            self.action or "action",
            self.loss or self.reward or "reward",
            str(self.propensity or "propensity"),
            *filter(None, (self.logger, self.time)),
        ]


@dataclass(frozen=True)
class Outcome:
    """A result of a decision. Its column is the one whose role is its name."""

    is_loss: bool = False
    default: float | None = None
    """For an empty cell."""

    @property
    def sign(self) -> int:
        """Turns the user's scale into ours, where higher is better, and back."""
        return -1 if self.is_loss else 1


@dataclass(frozen=True)
class Roles:
    """The options, resolved against the columns that are there."""

    columns: dict[str, str]
    """Role to column, for the roles that a column fills."""
    space: ActionSpace
    outcomes: dict[str, Outcome]
    features: tuple[str, ...] = ()
    logger_propensities: tuple[str, ...] = ()
    constant_propensity: float | None = None
    skip_bad_rows: bool = False
    logger_per_file: bool = False
    time_kind: DateKind = "date"
    assumed: frozenset[str] = field(default_factory=frozenset)
    per_action: tuple[str, ...] = ()
    marginal: bool = False
    positions: tuple[float, ...] = ()
    """Those that a slate log has, from the top."""
    split: StatedSplit | None = None
    window: Window | None = None
    """Rewards come within this long of their decision."""
    open: frozenset[str] = frozenset()
    """The roles that no option has settled, and that a column may still take under a usual name."""
    unclaimed: tuple[str, ...] = ()
    """The columns that could take one."""
    has_users: bool = False
    """Whether the group is a user's id that was found by its name. Some rows may then lack one."""
    lists_features: bool = False
    """Whether the user named the features."""
    taken_from_features: tuple[str, ...] = ()
    """The columns that would be features, had they not taken a role. The user's own model still gets them."""
    declared: Kinds = field(default_factory=dict)
    """The features whose kind is not to be guessed from their cells."""
    case_sensitive: bool = False
    """Whether ids that differ only in letter case are meant to."""

    @property
    def paired(self) -> Kinds:
        """The features of a context and an action together."""
        return dict.fromkeys(self.per_action, "per-action")

    @property
    def estimates_propensity(self) -> bool:
        return not self.states_propensity and "propensity" not in self.columns

    @property
    def states_propensity(self) -> bool:
        """Say whether an option gives the propensities, as a constant or as a split."""
        return self.constant_propensity is not None or self.split is not None

    @property
    def propensity_needs_action(self) -> bool:
        """Say whether a row's propensity cannot be read without its action."""
        return self.split is not None or self.space.has_points

    @property
    def reward(self) -> Outcome:
        return self.outcomes[REWARD]

    @property
    def other_outcomes(self) -> list[str]:
        """Their columns."""
        return [self.columns[role] for role in self.outcomes if role != REWARD]

    def with_outcomes(self, names: Sequence[str]) -> "Roles":
        """They are then no features. Where an empty reward has a default, an empty outcome is 0."""
        for name in names:
            roles = [role for role in ("action", "propensity") if self.columns.get(role) == name]
            require(not roles, f'"{name}" is the {"".join(roles)}, so it cannot be an outcome.')
        added = Outcome(default=None if self.reward.default is None else 0.0)
        return replace(
            self,
            columns=self.columns | {OUTCOME + name: name for name in names},
            outcomes=self.outcomes | {OUTCOME + name: added for name in names},
            features=tuple(name for name in self.features if name not in names),
        )


def column_for(source: Source, name: str, option: str) -> str:
    """The source's spelling of a column that must be there; the error suggests the likely one.

    `option` is the flag that named the column, or else a sentence of advice.
    """
    found = source.find(name)
    if found is not None:
        return found
    role = option.removeprefix("--")
    likely = difflib.get_close_matches(key(name), list(map(key, source.columns)), 1, 0.7)
    for word in (role, *SYNONYMS.get(role, ())):
        holding = (column for column in source.columns if word in re.split(r"[\W_]+", key(column)))
        likely += sorted(holding, key=len)
    losses = [column for column in source.columns if key(column) in ("loss", "cost") and role == "reward"]
    spelled = [str(source.find(column)) for column in losses + likely]
    if " " in option:
        advice = option + (f' Is it "{spelled[0]}"?' if spelled else "")
    elif spelled:
        advice = f'If it is "{spelled[0]}", pass `{"--loss" if losses else option} {spelled[0]}`.'
    else:
        advice = f"Name the right one with {option}."
    if role == "propensity":
        advice += " A constant (`--propensity 1/3`) or `--propensity estimate` also works."
    shown = ", ".join(column[:40] for column in source.columns[:15])
    if len(source.columns) > 15:
        shown += ", ..."
    raise InputError(f'{source.name} has no column "{name}". Its columns are: {shown}.\n{advice}')


def require_features(source: Source, kinds: Kinds, advice: str) -> None:
    for name, kind in kinds.items():
        if kind != "per-action" or not source.family(name):
            column_for(source, name, advice)


def _named_columns(source: Source, name: str, option: str) -> list[str]:
    """The name of a nested record stands for all that is in it."""
    nested = [column for column in source.columns if key(column).startswith(key(name) + ".")]
    return [*source.present([name]), *nested] or [column_for(source, name, option)]


def _split(given: Any, source: Source, space: ActionSpace) -> StatedSplit | None:
    is_written = isinstance(given, str) and "=" in given and source.find(given) is None
    if not is_written and not isinstance(given, Mapping):
        return None
    require(
        space.is_single_choice,
        "A split in --propensity is of single actions, not of sets, slates or amounts.",
    )
    return StatedSplit.of(given)


def _constant(given: Any, source: Source, space: ActionSpace) -> float | None:
    if given is None or source.find(str(given)) is not None:
        return None
    try:
        value = float(Fraction(given) if "/" in str(given) else given)
    except (ValueError, ZeroDivisionError):
        return None
    require(
        1 / limits.LARGEST_NUMBER <= value * space.unit <= 1,
        f"`--propensity {given}` is not a probability in (0, 1].",
    )
    return value


def _space(options: ReadingOptions, source: Source) -> ActionSpace:
    slates = options.slate or options.position or options.marginal or "position" in source.defaults
    kinds = {
        "--label-sets": options.label_sets,
        "--position": slates,
        "--action-range": options.action_range is not None,
    }
    given = [flag for flag, is_given in kinds.items() if is_given]
    require(len(given) <= 1, f"{' and '.join(given)} are different kinds of action. Pass one of them.")
    if (ends := options.action_range) is not None:
        try:
            low, high = map(float, ends.split(":") if isinstance(ends, str) else ends)
        except (TypeError, ValueError):
            raise InputError(f'--action-range: write "{ends}" as LOW:HIGH, or in Python as a pair.') from None
        return amounts(low, high)
    return LABEL_SETS if options.label_sets else SLATE if slates else space_named(source.space or CHOICE.name)


def _check_space(space: ActionSpace, options: ReadingOptions, columns: dict[str, str]) -> None:
    flag = "--position" if space.is_slate else "--action-range" if space.is_enumerable else "--label-sets"
    require(
        space.has_eligible_actions or not {"item", "eligible"} & set(columns),
        f"{flag} does not go with an item or eligible column. Cancel it with --ignore.",
    )
    require(
        HISTORY not in columns or "item" in columns,
        "--history holds the items before the current one, so it needs that one too. Name it with --item.",
    )
    require(
        not options.per_action or (space.has_eligible_actions and "item" not in columns),
        "--per-action does not go with --label-sets, --action-range or an item column.",
    )
    require(
        space.is_single_choice or not space.is_enumerable or options.propensity != "estimate",
        f"{flag} needs the logged propensities, which cannot be estimated for it.",
    )
    if space.is_slate:
        require("position" in columns, "--slate and --marginal need --position.")
        require(
            "slate" in columns or options.marginal,
            "--position needs --slate, or else --marginal if a propensity is the chance of that item at "
            "that position.",
        )
        require("count" not in columns, "--count does not go with slates. Give each slate its own rows.")
        require(
            "item" not in columns,
            f"Slates do not go with an item column. Pass `--action {columns.get('item')}` if it is the "
            "item shown, or list it in --features.",
        )


def resolve(options: ReadingOptions, source: Source) -> Roles:
    """Find the columns that the options name, and those that have a role by their very name."""
    declined = [
        role for role in GUESSED if getattr(options, role) == NO_COLUMN and not source.find(NO_COLUMN)
    ]
    unset: dict[str, Any] = dict.fromkeys(declined)
    options = replace(options, **unset)
    require(not (options.reward and options.loss), "Pass --reward or --loss, not both.")
    require(not (options.logger and options.logger_per_file), "Pass --logger or --logger-per-file, not both.")
    default = options.default_reward
    require(
        default is None or abs(default) <= limits.LARGEST_NUMBER, "--default-reward must be a finite number."
    )
    require(
        not (options.reward and "loss" in source.defaults),
        f"{source.name} records a cost, so it is read as a loss. Leave out --reward.",
    )
    loss = options.loss or source.defaults.get("loss")
    space = _space(options, source)
    split = _split(options.propensity, source, space)
    constant = None if split else _constant(options.propensity, source, space)
    named = {
        role: getattr(options, role) or source.defaults.get(role)
        for role in (*ASSUMED, HISTORY, "time", "weight", "count", "slate", "position")
    }
    named = {"action": options.action or "action", "reward": loss or options.reward or "reward"} | named
    if constant is None and split is None and options.propensity != "estimate":
        named["propensity"] = str(options.propensity or "propensity")
    columns = {
        role: column_for(source, name, "--loss" if role == "reward" and loss else f"--{role}")
        for role, name in named.items()
        if name
    }
    ignored = {one for name in options.ignore for one in _named_columns(source, name, "--ignore")}
    named_features = (name for name in options.features or () if name not in options.per_action)
    chosen = [one for name in named_features for one in _named_columns(source, name, "--features")]
    per_action = tuple(dict.fromkeys(source.find(name) or name for name in options.per_action))
    paired: Kinds = dict.fromkeys(per_action, "per-action")
    require_features(
        source, paired, "--per-action needs a list column of that name, or a column NAME_<action>."
    )
    for column in source.behind(paired):
        require(column not in columns.values(), f'"{column}" has a role, so --per-action cannot use it.')
        ignored.add(column)
    for role in ("action", "reward", "propensity", *(one for one in ("count", HISTORY) if named[one])):
        name = columns.get(role)
        others = [other for other in columns if other != role and columns[other] == name]
        require(not others, f'"{name}" cannot be both the {role} and the {"".join(others[:1])}.')
        require(name not in ignored, f'"{name}" is the {role}, so it cannot be ignored.')
        require(name not in chosen, f'"{name}" is the {role}, so it cannot be a feature.')

    outcomes = [column_for(source, name, "--outcomes") for name in options.outcomes]
    for column in outcomes:
        require(column not in chosen, f'"{column}" is an outcome, so it cannot be a feature.')
    taken = {*columns.values(), *ignored, *chosen, *outcomes}
    found = {role: source.find(role) for role in ASSUMED if role not in (*columns, *declined)}
    if source.is_final:  # a key that some request happened to send must not make the rest unreadable
        found = {role: name for role, name in found.items() if role not in ("item", "group")}
    if source.clock and not {"time"} & {*columns, *declined} and source.clock not in ignored:
        columns["time"] = source.clock
    assumed = {role: name for role, name in found.items() if name and name not in taken}
    if {"item"} & {*columns, *assumed} and (name := source.find(HISTORY)) and name not in taken:
        require(
            HISTORY not in columns,
            f'In contexts, "{name}" is the history, so it cannot be a feature too. Rename it, or --ignore '
            "it.",
        )
        assumed[HISTORY] = name
    taken |= set(assumed.values())
    if options.logger_per_file:
        assumed.pop("logger", None)
    columns |= assumed
    _check_space(space, options, columns)
    others = [name for name in source.columns if name not in taken and not INDEX_COLUMN.fullmatch(key(name))]
    others = [name for name in others if name and name not in source.bookkeeping]
    propensities = [name for name in others if key(name).startswith("propensity_")]
    features = [name for name in others if name not in propensities and key(name) != "propensity"]
    require(split is None or "eligible" not in columns, "A split in --propensity does not go with offers.")
    categories = source.present(options.categorical)
    unclaimed = [
        name for name in (*features, *chosen) if name not in (*ignored, *columns.values(), *categories)
    ]
    settled = {*columns, *declined, *(["logger"] if options.logger_per_file else [])}
    return Roles(
        columns,
        space,
        {REWARD: Outcome(loss is not None, default)},
        tuple(features if options.features is None else dict.fromkeys(n for n in chosen if n not in ignored)),
        () if space.is_slate else tuple(propensities),
        constant_propensity=constant,
        skip_bad_rows=options.skip_bad_rows,
        logger_per_file=options.logger_per_file,
        assumed=frozenset(assumed),
        per_action=per_action,
        marginal=options.marginal,
        split=split,
        window=None if options.window is None else Window.of(options.window),
        open=frozenset(GUESSED) - settled - (set() if space.is_single_choice else {"position"}),
        unclaimed=tuple(unclaimed),
        lists_features=options.features is not None,
        declared=dict.fromkeys(categories, "category"),
        case_sensitive=options.case_sensitive or source.describes_actions or source.is_final,
    ).with_outcomes(outcomes)
