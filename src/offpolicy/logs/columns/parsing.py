"""The columns that have a role, read and checked for one batch."""

import zlib
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from offpolicy.data import limits
from offpolicy.data.arrays import Floats, Hashes, Ints
from offpolicy.data.hashing import hash_texts, mix
from offpolicy.data.ids import Actions, Ids, Sets, Vocabulary, canonical
from offpolicy.data.inspection.inspector import Inspector
from offpolicy.data.sources.files import unpacked_name
from offpolicy.logs.batches.histories import HISTORY, Histories
from offpolicy.logs.batches.rows import EXCLUDE, REWARD
from offpolicy.logs.columns.roles import ACTION_OF, PROBABILITY_OF, OutcomeFormat, Roles

ONE_LOGGER = "log"
"""The logger's name in a log that names none."""


@dataclass(frozen=True)
class Parser:
    """A reader of each role's column in one batch. Bad cells are reported to the inspector, not raised."""

    inspector: Inspector
    """The batch, with its faults so far."""
    roles: Roles
    """The role of each column."""
    wanted: Collection[str]
    """The roles whose columns were read. Any other is treated as if no column had it."""
    file_logger: str = ONE_LOGGER
    """The name of the logger, if no column gives one."""

    def _column(self, role: str) -> str | None:
        return self.roles.columns.get(role) if role in self.wanted else None

    def _constant(self, value: float) -> Floats:
        """Return the same number for every row, in no memory."""
        return np.broadcast_to(np.float64(value), len(self.inspector.batch))

    def _constant_id(self, name: str) -> Ids:
        """Return the same id for every row, in no memory."""
        return Ids(np.broadcast_to(np.int32(0), len(self.inspector.batch)), _vocabulary_of_one(name))

    def action(self, role: str = "action") -> Actions:
        """Read the actions in this role's column. If it is not wanted, each row gets a placeholder."""
        if not (column := self._column(role)):
            return self._constant_id("")
        return self.roles.space.read(self.inspector, column)

    def item(self) -> Ids | None:
        """Read each row's current item, if the log has items."""
        column = self._column("item")
        return self.inspector.ids(column, "Every row needs its item.") if column else None

    def history(self) -> Histories | None:
        """Read each row's earlier items, if the log has them."""
        column = self._column(HISTORY)
        return self.inspector.read(Histories.of, column) if column else None

    def eligible(self, action: Actions) -> Sets | None:
        """Read each row's eligible actions, which must include the logged `action`.

        An empty cell gives an empty set, which stands for "every action".
        """
        if not (column := self._column("eligible")):
            return None
        eligible = self.inspector.sets(column)
        self.inspector.reject(
            (eligible.sizes > 0) & ~eligible.holds(action),
            self.roles.columns["action"],
            f'"{{}}" is not among the row\'s eligible actions in "{column}".\n'
            f"List it there as a|b|c, or pass `--ignore {column}`.",
        )
        return eligible

    def exclude(self, action: Actions) -> Sets | None:
        """Read the actions that were ruled out in each row, which must not include the logged `action`."""
        if not (column := self._column(EXCLUDE)):
            return None
        excluded = self.inspector.sets(column)
        self.inspector.reject(
            (action.into(excluded.vocabulary).codes >= 0) & excluded.holds(action),
            self.roles.columns["action"],
            f'"{{}}" was taken, although "{column}" rules it out.\n'
            f"If that column means something else, list it in --features or pass `--ignore {column}`.",
        )
        return excluded

    def outcomes(self) -> dict[str, Floats]:
        """Read the reward and the other outcomes, by role, with any loss negated.

        The reward is NaN in the rows of a journal that still wait for theirs.
        """
        return {
            role: self._outcome(self.roles.columns[role], outcome_format)
            for role, outcome_format in self.roles.outcomes.items()
        }

    def _outcome(self, column: str, outcome_format: OutcomeFormat) -> Floats:
        values = self.inspector.numbers(column)
        is_empty = np.isnan(values)
        if is_empty.any():
            is_reward = column == self.roles.columns[REWARD]
            if outcome_format.default is not None:
                values = np.where(is_empty, outcome_format.default, values)
            elif not (is_reward and self.inspector.source.awaits_rewards):
                noun = "reward" if is_reward else "outcome"
                problem = f"{{}} is no {noun}.\nIf it means that nothing happened, pass `--default-reward 0`."
                self.inspector.reject(is_empty, column, problem)
        return -values if outcome_format.is_loss else values

    def propensity(self) -> Floats:
        """Return the probability of each logged entry: for an amount, that of its step or point.

        Propensities that are still to be estimated are 1.
        """
        if column := self._column("propensity"):
            return self.probabilities(column, may_be_zero=False)
        if self.roles.split is None:
            return self._as_probabilities(self._constant(self.roles.constant_propensity or 1))
        shares = self.roles.split.propensities(self.action())
        problem = '"{}" is not in the split.\nGive its share in --propensity.'
        self.inspector.reject(np.isnan(shares), self.roles.columns["action"], problem)
        return shares

    def probabilities(self, column: str, may_be_zero: bool) -> Floats:
        """Read a column with some policy's probability, or density, of each logged action."""
        return self._as_probabilities(self.roles.space.read_propensities(self.inspector, column, may_be_zero))

    def _as_probabilities(self, written: Floats) -> Floats:
        """Turn propensities as they are written, which may be densities, into probabilities of entries."""
        space = self.roles.space
        if space.has_points:
            return np.asarray(written * space.units(self.action()))
        return written if space.unit == 1 else written * space.unit

    def logger(self) -> Ids:
        """Read the name of each row's logger."""
        if column := self._column("logger"):
            return self.inspector.ids(column, f"Name the logger in every row, or pass `--ignore {column}`.")
        return self._constant_id(self.file_logger)

    def weight(self) -> Floats:
        """Read each row's sampling weight, which is 1 if the log has none."""
        if not (column := self._column("weight")):
            return self._constant(1)
        values = self.inspector.numbers(column)
        self.inspector.reject(
            ~(values > 1e-30), column, "{} is not a weight above 0.\nUse 1 for a row kept as it is."
        )
        return values

    def count(self) -> Ints | None:
        """Read the number of decisions that were summed into each row, if the log has counts."""
        if not (column := self._column("count")):
            return None
        values = self.inspector.numbers(column)
        is_count = (values >= 0) & (values <= limits.COUNT) & (values == np.floor(values))
        problem = (
            f"{{}} is not a whole number from 0 to {limits.COUNT:.0e}.\n"
            "For a sampling weight, pass --weight instead."
        )
        self.inspector.reject(~is_count, column, problem)
        return np.where(is_count, values, 0).astype(np.int64)

    def targets(self) -> dict[str, Floats | Actions]:
        """Read the columns that hold another policy's probabilities or actions, by role."""
        targets: dict[str, Floats | Actions] = {}
        for role in self.wanted:
            if role.startswith(PROBABILITY_OF):
                targets[role] = self.probabilities(self.roles.columns[role], may_be_zero=True)
            elif role.startswith(ACTION_OF):
                targets[role] = self.action(role)
        return targets

    def group(self) -> Hashes | None:
        """Read a hash of each row's group, if the log has groups. An anonymous user's row is its own."""
        if not (column := self._column("group")):
            return None
        advice = f"Name the group in every row, or pass `--ignore {column}`."
        groups = self.inspector.ids(column, None if self.roles.has_users else advice)
        hashes = np.append(hash_texts(canonical(groups.vocabulary.names)), np.uint64(0))[groups.codes]
        is_anonymous = groups.codes < 0
        return np.where(is_anonymous, row_keys(self.inspector), hashes) if is_anonymous.any() else hashes

    def time(self) -> Floats | None:
        """Read each row's time, if the log has one. Dates become seconds since 1970, and numbers stay."""
        if not (column := self._column("time")):
            return None
        return self.inspector.seconds(column, self.roles.time_kind, may_decline="time" in self.roles.assumed)


@cache
def _vocabulary_of_one(name: str) -> Vocabulary:
    return Vocabulary([name])


def row_keys(inspector: Inspector) -> Hashes:
    """Return a hash that is different for each row of each file."""
    return mix(inspector.batch.places, zlib.crc32(inspector.source.name.encode(errors="replace")))


def file_loggers(names: list[str]) -> list[str]:
    """Name a logger after each file: by its name without suffixes, or by its path if two names are alike."""
    stems = [Path(unpacked_name(name)).stem for name in names]
    return stems if len(set(stems)) == len(stems) else names
