"""Resolve the reading options against a source's columns, and refuse options that contradict one another."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import reduce
from itertools import chain
from typing import Any

from offpolicy.actions import CHOICE, LABEL_SETS, SLATE, space_named
from offpolicy.actions.amounts import amounts
from offpolicy.actions.base import ActionSpace
from offpolicy.actions.uses import Use
from offpolicy.data import limits
from offpolicy.data.cells.kinds import Kinds
from offpolicy.data.durations import Window
from offpolicy.data.sources.base import INDEX_COLUMN, Source, key
from offpolicy.errors import InputError, require
from offpolicy.logs.batches.histories import HISTORY
from offpolicy.logs.batches.rows import EXCLUDE, REWARD
from offpolicy.logs.columns.roles import (
    ASSUMED,
    GUESSED,
    LOGGER_PROPENSITY,
    NO_COLUMN,
    OutcomeFormat,
    Roles,
    column_for,
    outcome_columns,
    require_features,
)
from offpolicy.logs.columns.stated import StatedSplit
from offpolicy.options.reading import ReadingOptions


def resolve(options: ReadingOptions, source: Source) -> Roles:
    """Find the columns that the options name, and those that have a role by their very name."""
    options, declined = _without_declined_roles(options, source)
    _check_options(options, source)
    loss = options.loss or source.defaults.get("loss")
    space = _action_space(options, source)
    split = _stated_split(options.propensity, source, space)
    constant = None if split else _constant_propensity(options.propensity, source, space)
    has_propensity_column = constant is None and split is None and options.propensity != "estimate"

    # First come the columns that an option names.
    columns = _named_roles(options, source, loss, has_propensity_column)
    ignored = set(_expand_names(source, options.ignore, "--ignore"))
    feature_names = [name for name in options.features or () if name not in options.per_action]
    listed_features = _expand_names(source, feature_names, "--features")
    per_action = tuple(dict.fromkeys(source.find(name) or name for name in options.per_action))
    ignored.update(_per_action_columns(source, per_action, columns))
    _check_exclusive_roles(columns, ignored, listed_features)
    outcomes = _outcome_columns(options, source, listed_features)
    taken = {*columns.values(), *ignored, *listed_features, *chain.from_iterable(outcomes)}

    # Then come those that have a role with no option.
    if source.clock and "time" not in (*columns, *declined) and source.clock not in ignored:
        columns["time"] = source.clock
    assumed = _assumed_roles(source, columns, declined, taken)
    taken.update(assumed.values())
    if options.logger_per_file:
        assumed.pop("logger", None)
    columns |= assumed
    _check_roles_suit_space(space, options, columns)
    require(
        split is None or "eligible" not in columns,
        "A split in --propensity does not go with an eligible column.",
    )

    # What is left makes up the context, unless the features are listed.
    logger_propensities, other_columns = _remaining_columns(source, taken)
    if options.features is None:
        features = other_columns
    else:
        features = list(dict.fromkeys(name for name in listed_features if name not in ignored))
    categorical = source.present(options.categorical)
    claimed = {*ignored, *columns.values(), *categorical}
    roles = Roles(
        columns=columns,
        space=space,
        outcomes={REWARD: OutcomeFormat(is_loss=loss is not None, default=options.default_reward)},
        features=tuple(features),
        logger_propensities=() if space.is_slate else tuple(logger_propensities),
        constant_propensity=constant,
        skip_bad_rows=options.skip_bad_rows,
        logger_per_file=options.logger_per_file,
        assumed=frozenset(assumed),
        per_action=per_action,
        marginal=options.marginal,
        split=split,
        window=None if options.window is None else Window.of(options.window),
        unsettled=_unsettled_roles(options, space, settled=[*columns, *declined]),
        unclaimed=tuple(name for name in (*other_columns, *listed_features) if name not in claimed),
        lists_features=options.features is not None,
        declared=dict.fromkeys(categorical, "category"),
        case_sensitive=options.case_sensitive or source.describes_actions or source.is_final,
    )
    return reduce(Roles.with_outcome, outcomes, roles)


def _without_declined_roles(options: ReadingOptions, source: Source) -> tuple[ReadingOptions, list[str]]:
    """Return the options with each one like `--time none` unset, and the roles that were so declined."""
    if source.find(NO_COLUMN):
        return options, []
    declined = [role for role in GUESSED if getattr(options, role) == NO_COLUMN]
    unset: dict[str, Any] = dict.fromkeys(declined)
    return replace(options, **unset), declined


def _check_options(options: ReadingOptions, source: Source) -> None:
    """Refuse options that are wrong whatever the columns are."""
    require(not (options.reward and options.loss), "Pass --reward or --loss, not both.")
    require(not (options.logger and options.logger_per_file), "Pass --logger or --logger-per-file, not both.")
    require(
        options.default_reward is None or abs(options.default_reward) <= limits.LARGEST_NUMBER,
        "--default-reward must be a finite number.",
    )
    require(
        not (options.reward and "loss" in source.defaults),
        f"{source.name} records a cost, so it is read as a loss. Leave out --reward.",
    )


def _action_space(options: ReadingOptions, source: Source) -> ActionSpace:
    """Return the kind of action that the options ask for, or else the one that the source's format has."""
    has_slates = options.slate or options.position or options.marginal or "position" in source.defaults
    is_asked_for = {
        "--label-sets": options.label_sets,
        "--position": has_slates,
        "--action-range": options.action_range is not None,
    }
    flags = [flag for flag, is_given in is_asked_for.items() if is_given]
    require(len(flags) <= 1, f"{' and '.join(flags)} are different kinds of action. Pass one of them.")
    if options.action_range is not None:
        return amounts(*_range_ends(options.action_range))
    if options.label_sets:
        return LABEL_SETS
    if has_slates:
        return SLATE
    return space_named(source.space or CHOICE.name)


def _range_ends(given: str | Sequence[float]) -> tuple[float, float]:
    """Read the value of `--action-range` as its low and its high end."""
    try:
        low, high = map(float, given.split(":") if isinstance(given, str) else given)
    except (TypeError, ValueError):
        raise InputError(f'--action-range: write "{given}" as LOW:HIGH, or in Python as a pair.') from None
    return low, high


def _stated_split(given: Any, source: Source, space: ActionSpace) -> StatedSplit | None:
    """Read the value of `--propensity` as the split of an A/B test, or return None if it is not one."""
    is_written_split = isinstance(given, str) and "=" in given and source.find(given) is None
    if not is_written_split and not isinstance(given, Mapping):
        return None
    space.require(Use.STATED_SPLIT, "A split is of single actions.")
    return StatedSplit.of(given)


def _constant_propensity(given: Any, source: Source, space: ActionSpace) -> float | None:
    """Read the value of `--propensity` as a number or a fraction, or return None if it is not one."""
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


def _named_roles(
    options: ReadingOptions, source: Source, loss: str | None, has_propensity_column: bool
) -> dict[str, str]:
    """Return the column of each role that every log has, or that an option or the source's format names."""
    names = {"action": options.action or "action", "reward": loss or options.reward or "reward"}
    for role in (*ASSUMED, HISTORY, "time", "weight", "count", "slate", "position"):
        if name := getattr(options, role) or source.defaults.get(role):
            names[role] = name
    if has_propensity_column:
        names["propensity"] = str(options.propensity or "propensity")
    columns = {}
    for role, name in names.items():
        flag = "--loss" if role == "reward" and loss else f"--{role}"
        columns[role] = column_for(source, name, flag)
    return columns


def _expand_names(source: Source, names: Sequence[str], flag: str) -> list[str]:
    """Return the columns that an option lists. The name of a nested record stands for all that is in it."""
    columns = []
    for name in names:
        nested = [column for column in source.columns if key(column).startswith(key(name) + ".")]
        columns += [*source.present([name]), *nested] or [column_for(source, name, flag)]
    return columns


def _per_action_columns(source: Source, per_action: Sequence[str], columns: Mapping[str, str]) -> list[str]:
    """Return the columns that hold the per-action features. They must exist, and have no role."""
    kinds: Kinds = dict.fromkeys(per_action, "per-action")
    require_features(
        source, kinds, "--per-action needs a list column of that name, or a column NAME_<action>."
    )
    holding = source.behind(kinds)
    for column in holding:
        require(column not in columns.values(), f'"{column}" has a role, so --per-action cannot use it.')
    return holding


def _check_exclusive_roles(
    columns: Mapping[str, str], ignored: Collection[str], listed_features: Collection[str]
) -> None:
    """Refuse a second use of the column of the action, the reward, the propensity, the count or history."""
    for role in ("action", "reward", "propensity", "count", HISTORY):
        if role not in columns:
            continue
        name = columns[role]
        for other_role, other_name in columns.items():
            if other_name == name and other_role != role:
                raise InputError(f'"{name}" cannot be both the {role} and the {other_role}.')
        require(name not in ignored, f'"{name}" is the {role}, so it cannot be ignored.')
        require(name not in listed_features, f'"{name}" is the {role}, so it cannot be a feature.')


def _outcome_columns(
    options: ReadingOptions, source: Source, listed_features: Collection[str]
) -> list[list[str]]:
    """Return the column of each outcome other than the reward, or a ratio's two. None may be a feature."""
    outcomes = [outcome_columns(source, name, "--outcomes") for name in options.outcomes]
    for column in chain.from_iterable(outcomes):
        require(column not in listed_features, f'"{column}" is an outcome, so it cannot be a feature.')
    return outcomes


def _assumed_roles(
    source: Source, columns: Mapping[str, str], declined: Collection[str], taken: Collection[str]
) -> dict[str, str]:
    """Return the column of each role that is still free, where a column has the role's very name.

    Args:
        source: The table.
        columns: The column of each role that is filled already.
        declined: The roles that no column is to have.
        taken: The columns that an option has given some other use.
    """
    unavailable = {*columns, *declined}
    if source.is_final:  # a key that some request happened to send must not make the rest unreadable
        unavailable |= {"item", "group"}
    assumed = {}
    for role in ASSUMED:
        name = source.find(role)
        if name and name not in taken and role not in unavailable:
            assumed[role] = name
    has_items = "item" in columns or "item" in assumed
    history = source.find(HISTORY)
    if has_items and history and history not in taken:
        require(
            HISTORY not in columns,
            f'In contexts, "{history}" is the history, so it cannot be a feature too. '
            "Rename it, or --ignore it.",
        )
        assumed[HISTORY] = history
    exclude = source.find(EXCLUDE)
    if (has_items or source.is_final) and exclude and exclude not in taken:
        assumed[EXCLUDE] = exclude
    return assumed


def _check_roles_suit_space(space: ActionSpace, options: ReadingOptions, columns: Mapping[str, str]) -> None:
    """Refuse roles and options that do not go with the kind of action, or with one another."""
    if "item" in columns:
        space.require(Use.ITEM, "Cancel it with --ignore.")
    if "eligible" in columns:
        space.require(Use.ELIGIBLE, "Cancel it with --ignore.")
    require(
        HISTORY not in columns or "item" in columns,
        "--history holds the items before the current one, so it needs that one too. Name it with --item.",
    )
    if options.per_action:
        space.require(Use.PER_ACTION)
        require("item" not in columns, "--per-action does not go with an item column.")
    if options.propensity == "estimate":
        space.require(Use.ESTIMATED_PROPENSITIES, "They need the logged propensities.")
    if space.is_slate:
        require("position" in columns, "--slate and --marginal need --position.")
        require(
            "slate" in columns or options.marginal,
            "--position needs --slate, or else --marginal if a propensity is the probability of that item at "
            "that position.",
        )
    if "count" in columns:
        space.require(Use.COUNT, "Give each slate its own rows.")


def _remaining_columns(source: Source, taken: Collection[str]) -> tuple[list[str], list[str]]:
    """Sort the columns that have no use yet into those named `propensity_<logger>` and possible features.

    A saved index, a format's own bookkeeping and an unused propensity column are neither.
    """
    logger_propensities = []
    features = []
    for name in source.columns:
        if not name or name in taken or name in source.bookkeeping or INDEX_COLUMN.fullmatch(key(name)):
            continue
        if key(name).startswith(LOGGER_PROPENSITY):
            logger_propensities.append(name)
        elif key(name) != "propensity":
            features.append(name)
    return logger_propensities, features


def _unsettled_roles(options: ReadingOptions, space: ActionSpace, settled: Collection[str]) -> frozenset[str]:
    """Return the roles that a column may still take under a usual name."""
    unsettled = set(GUESSED).difference(settled)
    if options.logger_per_file:
        unsettled.discard("logger")
    if not space.is_single_choice:
        unsettled.discard("position")
    return frozenset(unsettled)
