"""The roles of a log's columns, such as action, reward and propensity, and how to find a named column."""

import difflib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from offpolicy.actions.base import ActionSpace
from offpolicy.data.cells.kinds import DateKind, Kinds
from offpolicy.data.durations import Window
from offpolicy.data.sources.base import Source, key
from offpolicy.errors import InputError, require
from offpolicy.logs.batches.rows import REWARD
from offpolicy.logs.columns.stated import StatedSplit

ASSUMED = ("logger", "item", "group", "eligible")
"""The roles that a column takes if it has that very name."""
GUESSED = ("time", "group", "logger", "weight", "position")
"""The roles that `usual_names.py` looks for under other names."""
NO_COLUMN = "none"
"""The value of such a role's option which says that no column has the role, so a likely one is a feature."""
PROBABILITY_OF = "probability:"
"""The prefix, before a column's name, of the role of another policy's probability of the logged action."""
ACTION_OF = "action:"
"""The prefix, before a column's name, of the role of another policy's action."""
OUTCOME = "outcome:"
"""The prefix, before a column's name, of the role of an outcome other than the reward."""
LOGGER_PROPENSITY = "propensity_"
"""The prefix, before a logger's name, of the role and the column of its probability of the logged action."""
SYNONYMS = {
    "action": "arm treatment variant segment choice chosen offer item product ad",
    "reward": "click clicked conversion converted outcome visit revenue purchase label",
    "propensity": "prob probability pscore p propensity",
}
"""For each role, the words of column names that an error suggests when the role's column is missing."""
LISTED_COLUMNS = 15
"""The number of a source's columns that such an error lists."""


@dataclass(frozen=True)
class OutcomeFormat:
    """How the column of a reward, or of another outcome of the decision, is to be read."""

    is_loss: bool = False
    """Whether lower is better."""
    default: float | None = None
    """The value of an empty cell, if cells may be empty."""

    @property
    def sign(self) -> int:
        """The factor that turns the user's scale into one where higher is better, and back."""
        return -1 if self.is_loss else 1


@dataclass(frozen=True)
class Roles:
    """The reading options, resolved against the columns that a log has."""

    columns: dict[str, str]
    """The column of each role that a column fills."""
    space: ActionSpace
    """The kind of action."""
    outcomes: dict[str, OutcomeFormat]
    """The format of the reward and of each other outcome, by role."""
    features: tuple[str, ...] = ()
    """The columns that make up the context."""
    logger_propensities: tuple[str, ...] = ()
    """The columns named `propensity_<something>`, which may hold a logger's probabilities."""
    constant_propensity: float | None = None
    """The propensity of every row, if an option gives it."""
    skip_bad_rows: bool = False
    """Whether a bad row is dropped, and not an error."""
    logger_per_file: bool = False
    """Whether each file is a logger of its own."""
    time_kind: DateKind = "date"
    """The order of day and month in the time column."""
    assumed: frozenset[str] = field(default_factory=frozenset)
    """The roles that a column took because of its name, with no option."""
    per_action: tuple[str, ...] = ()
    """The names of the features that have a value for each action."""
    marginal: bool = False
    """Whether a slate's propensities are marginal, and not conditional on the items above."""
    positions: tuple[float, ...] = ()
    """The values in a slate log's position column, from the top."""
    split: StatedSplit | None = None
    """The propensity of each action, if an option gives the split of an A/B test."""
    window: Window | None = None
    """The time within which rewards come after their decision, if an option gives it."""
    unsettled: frozenset[str] = frozenset()
    """The roles that no option has settled, and that a column may still take under a usual name."""
    unclaimed: tuple[str, ...] = ()
    """The columns that could take one of those roles."""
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
    ratios: dict[str, tuple[str, str]] = field(default_factory=dict)
    """The outcomes that are one column's total divided by another's, by name, each with those two columns."""

    @property
    def paired(self) -> Kinds:
        """The features of a context and an action together, each with the kind "per-action"."""
        return dict.fromkeys(self.per_action, "per-action")

    @property
    def estimates_propensity(self) -> bool:
        """Whether the propensities must be estimated, because no column or option gives them."""
        return not self.states_propensity and "propensity" not in self.columns

    @property
    def states_propensity(self) -> bool:
        """Whether an option gives the propensities, as a constant or as a split."""
        return self.constant_propensity is not None or self.split is not None

    @property
    def propensity_needs_action(self) -> bool:
        """Whether a row's propensity cannot be read without its action."""
        return self.split is not None or self.space.has_points

    @property
    def reward(self) -> OutcomeFormat:
        """The format of the reward."""
        return self.outcomes[REWARD]

    @property
    def other_outcomes(self) -> list[str]:
        """The columns of the outcomes other than the reward."""
        return [self.columns[role] for role in self.outcomes if role != REWARD]

    def with_outcomes(self, names: Sequence[str]) -> "Roles":
        """Return the roles with these columns as further outcomes, and no longer as features.

        Where an empty reward has a default, an empty outcome is 0.
        """
        for name in names:
            for role in ("action", "propensity"):
                require(
                    self.columns.get(role) != name, f'"{name}" is the {role}, so it cannot be an outcome.'
                )
        outcome_format = OutcomeFormat(default=None if self.reward.default is None else 0.0)
        return replace(
            self,
            columns=self.columns | {OUTCOME + name: name for name in names},
            outcomes=self.outcomes | {OUTCOME + name: outcome_format for name in names},
            features=tuple(name for name in self.features if name not in names),
        )

    def with_outcome(self, columns: Sequence[str]) -> "Roles":
        """Return the roles with one more outcome, given its columns as `outcome_columns` finds them."""
        roles = self.with_outcomes(columns)
        if len(columns) == 1:
            return roles
        numerator, denominator = columns
        return replace(roles, ratios=self.ratios | {"/".join(columns): (numerator, denominator)})


def outcome_columns(source: Source, name: str, option: str) -> list[str]:
    """Return the column that an outcome's name stands for, or the two columns of a ratio such as `a/b`.

    A column may have a slash in its own name, and that comes first. The arguments are those of `column_for`.
    """
    if source.find(name) or "/" not in name:
        return [column_for(source, name, option)]
    splits = [(name[:place], name[place + 1 :]) for place, letter in enumerate(name) if letter == "/"]
    parts = max(splits, key=lambda split: len(source.present(split)))
    numerator, denominator = (column_for(source, part.strip(), option) for part in parts)
    require(numerator != denominator, f'"{name}" divides a column by itself. Name two columns.')
    return [numerator, denominator]


def column_for(source: Source, name: str, option: str) -> str:
    """Return the source's spelling of a column that must be there.

    Args:
        source: The table.
        name: The column's name, as the user or a policy spells it.
        option: The flag that named the column, or else a sentence of advice for the error.

    Raises:
        InputError: If the column is missing. The message suggests the likely one.
    """
    column = source.find(name)
    if column is not None:
        return column
    columns = ", ".join(column[:40] for column in source.columns[:LISTED_COLUMNS])
    if len(source.columns) > LISTED_COLUMNS:
        columns += ", ..."
    advice = _advice_on_missing(source, name, option)
    raise InputError(f'{source.name} has no column "{name}". Its columns are: {columns}.\n{advice}')


def _advice_on_missing(source: Source, name: str, option: str) -> str:
    """Say what to do about a missing column. The arguments are those of `column_for`."""
    role = option.removeprefix("--")
    losses = [column for column in source.columns if key(column) in ("loss", "cost") and role == "reward"]
    likely = losses[0] if losses else _likely_column(source, name, role)
    is_sentence = " " in option
    if is_sentence:
        advice = option if likely is None else f'{option} Is it "{likely}"?'
    elif likely is None:
        advice = f"Name the right one with {option}."
    else:
        flag = "--loss" if losses else option
        advice = f'If it is "{likely}", pass `{flag} {likely}`.'
    if role == "propensity":
        advice += " A constant (`--propensity 1/3`) or `--propensity estimate` also works."
    return advice


def _likely_column(source: Source, name: str, role: str) -> str | None:
    """Return the column that is spelled most like `name`, or else the shortest with a word for the role."""
    close = difflib.get_close_matches(key(name), list(map(key, source.columns)), n=1, cutoff=0.7)
    if close:
        return source.find(close[0])
    for word in (role, *SYNONYMS.get(role, "").split()):
        with_word = [column for column in source.columns if word in re.split(r"[\W_]+", key(column))]
        if with_word:
            return min(with_word, key=len)
    return None


def require_features(source: Source, kinds: Kinds, advice: str) -> None:
    """Refuse a source that lacks one of these features. A per-action one may be columns `name_<action>`."""
    for name, kind in kinds.items():
        if kind != "per-action" or not source.family(name):
            column_for(source, name, advice)
