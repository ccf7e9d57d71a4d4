"""The columns that have a role, read and checked for one batch."""

import zlib
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from offpolicy.data import limits
from offpolicy.data.arrays import Floats, Hashes, Ints
from offpolicy.data.cells import times
from offpolicy.data.cells.inspector import Inspector
from offpolicy.data.hashing import hash_texts, mix
from offpolicy.data.ids import Actions, Ids, Sets, Vocabulary, canonical
from offpolicy.data.sources.files import unpacked_name
from offpolicy.logs.batches.histories import HISTORY, Histories
from offpolicy.logs.batches.rows import REWARD
from offpolicy.logs.columns.roles import ACTION_OF, PROBABILITY_OF, Outcome, Roles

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
        return Ids(np.broadcast_to(np.int32(0), len(self.inspector.batch)), _only(name))

    def action(self, role: str = "action") -> Actions:
        if not (column := self._column(role)):
            return self._named("")
        return self.roles.space.read(self.inspector, column)

    def item(self) -> Ids | None:
        column = self._column("item")
        return self.inspector.ids(column, "Every row needs its item.") if column else None

    def history(self) -> Histories | None:
        column = self._column(HISTORY)
        return self.inspector.read(Histories.of, column) if column else None

    def eligible(self, action: Actions) -> Sets | None:
        """An empty cell gives an empty set, which stands for "every action"."""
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

    def outcomes(self) -> dict[str, Floats]:
        """NaN in the rows of a journal that still wait for theirs."""
        return {
            name: self._outcome(self.roles.columns[name], one) for name, one in self.roles.outcomes.items()
        }

    def _outcome(self, column: str, outcome: Outcome) -> Floats:
        values = self.inspector.numbers(column)
        if (empty := np.isnan(values)).any():
            if outcome.default is not None:
                values = np.where(empty, outcome.default, values)
            elif not self.inspector.source.awaits_rewards or column != self.roles.columns[REWARD]:
                what = "reward" if column == self.roles.columns[REWARD] else "outcome"
                problem = f"{{}} is no {what}.\nIf it means that nothing happened, pass `--default-reward 0`."
                self.inspector.reject(empty, column, problem)
        return -values if outcome.is_loss else values

    def propensity(self) -> Floats:
        """Return the probability of each logged entry: for an amount, that of its step or point."""
        if column := self._column("propensity"):
            return self.probabilities(column, may_be_zero=False)
        if self.roles.split is None:
            return self._scaled(self._constant(self.roles.constant_propensity or 1))
        shares = self.roles.split.propensities(self.action())
        problem = '"{}" is not in the split.\nGive its share in --propensity.'
        self.inspector.reject(np.isnan(shares), self.roles.columns["action"], problem)
        return shares

    def probabilities(self, column: str, may_be_zero: bool) -> Floats:
        """Read a column with some policy's probability, or density, of each logged action."""
        return self._scaled(self.roles.space.read_propensities(self.inspector, column, may_be_zero))

    def _scaled(self, written: Floats) -> Floats:
        space = self.roles.space
        if space.has_points:
            return np.asarray(written * space.units(self.action()))
        return written if space.unit == 1 else written * space.unit

    def logger(self) -> Ids:
        if column := self._column("logger"):
            return self.inspector.ids(column, f"Name the logger in every row, or pass `--ignore {column}`.")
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

    def targets(self) -> dict[str, Floats | Actions]:
        found: dict[str, Floats | Actions] = {}
        for role in self.wanted:
            if role.startswith(PROBABILITY_OF):
                found[role] = self.probabilities(self.roles.columns[role], may_be_zero=True)
            elif role.startswith(ACTION_OF):
                found[role] = self.action(role)
        return found

    def group(self) -> Hashes | None:
        if not (column := self._column("group")):
            return None
        advice = f"Name the group in every row, or pass `--ignore {column}`."
        groups = self.inspector.ids(column, None if self.roles.has_users else advice)
        hashes = np.append(hash_texts(canonical(groups.vocabulary.names)), np.uint64(0))[groups.codes]
        is_anonymous = groups.codes < 0
        return np.where(is_anonymous, row_keys(self.inspector), hashes) if is_anonymous.any() else hashes

    def time(self) -> Floats | None:
        if not (column := self._column("time")):
            return None
        mark = self.inspector.source.decimal_mark
        values = self.inspector.read(lambda raw: times.seconds(raw, self.roles.time_kind, mark), column)
        problem = "{} is not a time.\nWrite it as 2024-03-31 14:05:00"
        problem += ", or pass `--time none`." if "time" in self.roles.assumed else "."
        self.inspector.reject_unread_times(~np.isfinite(values), column, problem)
        return values


@cache
def _only(name: str) -> Vocabulary:
    return Vocabulary([name])


def row_keys(inspector: Inspector) -> Hashes:
    """Return a hash that is different for each row of each file."""
    return mix(inspector.batch.places, zlib.crc32(inspector.source.name.encode(errors="replace")))


def file_loggers(names: list[str]) -> list[str]:
    """A file's name without its suffixes, or its whole path where that would name two files."""
    stems = [Path(unpacked_name(name)).stem for name in names]
    return stems if len(set(stems)) == len(stems) else names
