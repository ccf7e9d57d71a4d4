"""The columns that have a role, read and checked for one batch."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from offpolicy.data import limits, times
from offpolicy.data.arrays import Bools, Floats, Hashes, Ints
from offpolicy.data.hashing import hash_texts
from offpolicy.data.ids import Ids, Sets, Vocabulary
from offpolicy.data.inspector import Inspector
from offpolicy.data.roles import ACTION_OF, PROBABILITY_OF, Roles

ONE_LOGGER = "log"
"""The logger's name in a log that names none."""


@dataclass(frozen=True)
class Parser:
    inspector: Inspector
    roles: Roles
    wanted: Collection[str]
    """The roles whose columns were read."""
    file_logger: str = ONE_LOGGER

    def _column(self, role: str) -> str | None:
        return self.roles.columns.get(role) if role in self.wanted else None

    def _constant(self, value: float) -> Floats:
        return np.broadcast_to(np.float64(value), len(self.inspector.batch))

    def _named(self, name: str) -> Ids:
        return Ids(np.broadcast_to(np.int32(0), len(self.inspector.batch)), Vocabulary([name]))

    def action(self, role: str = "action") -> Ids | Sets:
        if not (column := self._column(role)):
            return self._named("")
        if self.roles.label_sets:
            return self.inspector.sets(column)
        return self.inspector.ids(
            column, "Every row needs an action. If it is a set of labels, pass --label-sets."
        )

    def item(self) -> Ids | None:
        column = self._column("item")
        return self.inspector.ids(column, "Every row needs its item.") if column else None

    def eligible(self, action: Ids | Sets) -> Sets | None:
        """An empty cell gives an empty set, which stands for "every action"."""
        if not (column := self._column("eligible")) or isinstance(action, Sets):
            return None
        offers = self.inspector.sets(column)
        self.inspector.reject(
            (offers.sizes > 0) & ~offers.holds(action),
            self.roles.columns["action"],
            f'"{{}}" is not among the row\'s eligible actions in "{column}".\n'
            f"List it there as a|b|c, or pass --ignore {column}.",
        )
        return offers

    def reward(self) -> tuple[Floats, Bools | None]:
        """The rewards, and the rows of a journal that still wait for theirs."""
        column = self.roles.columns["reward"]
        values, waiting = self.inspector.numbers(column), None
        if (empty := np.isnan(values)).any():
            if self.roles.default_reward is not None:
                values = np.where(empty, self.roles.default_reward, values)
            elif self.inspector.source.awaits_rewards:
                waiting = empty
            else:
                problem = "{} is no reward.\nIf it means that nothing happened, pass --default-reward 0."
                self.inspector.reject(empty, column, problem)
        return -values if self.roles.is_loss else values, waiting

    def propensity(self) -> Floats:
        if column := self._column("propensity"):
            return self.inspector.probabilities(column, may_be_zero=False)
        return self._constant(self.roles.constant_propensity or 1)

    def logger(self) -> Ids:
        if column := self._column("logger"):
            return self.inspector.ids(column, f"Name the logger in every row, or pass --ignore {column}.")
        return self._named(self.file_logger)

    def weight(self) -> Floats:
        if not (column := self._column("weight")):
            return self._constant(1)
        values = self.inspector.numbers(column)
        self.inspector.reject(
            ~(values > 1e-30), column, "{} is not a weight above 0.\nUse 1 for a row kept as it is."
        )
        return values

    def count(self) -> Ints | None:
        if not (column := self._column("count")):
            return None
        values = self.inspector.numbers(column)
        whole = (values >= 0) & (values <= limits.COUNT) & (values == np.floor(values))
        problem = (
            f"{{}} is not a whole number from 0 to {limits.COUNT:.0e}.\nFor a sampling weight, pass "
            "--weight instead."
        )
        self.inspector.reject(~whole, column, problem)
        return np.where(whole, values, 0).astype(np.int64)

    def targets(self) -> dict[str, Floats | Ids | Sets]:
        found: dict[str, Floats | Ids | Sets] = {}
        for role in self.wanted:
            if role.startswith(PROBABILITY_OF):
                found[role] = self.inspector.probabilities(self.roles.columns[role], may_be_zero=True)
            elif role.startswith(ACTION_OF):
                found[role] = self.action(role)
        return found

    def group(self) -> Hashes | None:
        if not (column := self._column("group")):
            return None
        groups = self.inspector.ids(column, f"Name the group in every row, or pass --ignore {column}.")
        return np.append(hash_texts(groups.vocabulary.names), np.uint64(0))[groups.codes]

    def time(self) -> Floats | None:
        if not (column := self._column("time")):
            return None
        comma = self.inspector.source.decimal_comma
        values = self.inspector.read(lambda raw: times.seconds(raw, self.roles.day_first, comma), column)
        self.inspector.reject(
            ~np.isfinite(values), column, "{} is not a time.\nWrite it as 2024-03-31 14:05:00."
        )
        return values


def file_loggers(names: list[str]) -> list[str]:
    """A file's name without its suffixes, or its whole path where that would name two files."""
    stems = [Path(name.removesuffix(".gz")).stem for name in names]
    return stems if len(set(stems)) == len(stems) else names
