"""What can be evaluated."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, Protocol

import numpy as np

from offpolicy.data.arrays import Floats
from offpolicy.data.fingerprint import AnyFingerprint
from offpolicy.data.ids import Ids, Sets
from offpolicy.data.log import Need
from offpolicy.data.rows import Rows
from offpolicy.data.splits import Split
from offpolicy.policies.baselines import certain
from offpolicy.policies.rule import Outlook, Rule

FAVOURITE = 0.5 + 1e-6
"""A row with a greater propensity took its logger's most probable action."""


class Target(Protocol):
    @property
    def need(self) -> Need: ...

    @property
    def is_whole(self) -> bool:
        """Whether its probability of every action is known, not just that of the logged one."""

    def chances(self, rows: Rows, draws: Floats) -> tuple[Floats, list[Outlook]]:
        """Its probability of each logged action and, from these uniform numbers, its outlook."""


@dataclass(frozen=True)
class Named:
    name: str
    target: Target
    fingerprint: AnyFingerprint | None = None
    """Of the log that it learned from."""


@dataclass(frozen=True)
class OfRule:
    rule: Rule
    is_whole: ClassVar[bool] = True

    @property
    def need(self) -> Need:
        return Need(self.rule.schema.features)

    def chances(self, rows: Rows, draws: Floats) -> tuple[Floats, list[Outlook]]:
        return self.rule.outlook(rows.contexts, rows.action, draws)


@dataclass(frozen=True)
class OfProbabilities:
    """An outside model's probabilities: those in the log's column with this role, or these values."""

    given: str | Floats
    need: ClassVar[Need] = Need(decision=False)
    is_whole: ClassVar[bool] = False

    def chances(self, rows: Rows, draws: Floats) -> tuple[Floats, list[Outlook]]:
        return rows.targets[self.given] if isinstance(self.given, str) else self.given[
            rows.contexts.number
        ], []


@dataclass(frozen=True)
class OfActions:
    """An outside rule's actions: those in the log's column with this role, or these."""

    given: str | Ids | Sets
    need: ClassVar[Need] = Need()
    is_whole: ClassVar[bool] = True

    def chances(self, rows: Rows, draws: Floats) -> tuple[Floats, list[Outlook]]:
        taken = rows.targets[self.given] if isinstance(self.given, str) else self.given[rows.contexts.number]
        taken = taken.into(rows.action.vocabulary)
        if isinstance(taken, Sets) and isinstance(rows.action, Sets):
            same = (taken.indicators() == rows.action.indicators()).all(axis=1)
            return (same & (taken.sizes == rows.action.sizes)).astype(float), certain(taken)
        if (offers := rows.contexts.eligible) is not None and isinstance(taken, Ids):
            taken = replace(taken, codes=np.where(offers.holds(taken), taken.codes, -1))
        return (taken.codes == rows.action.codes).astype(float), certain(taken)


@dataclass(frozen=True)
class Favourite:
    """Each row's logger, had it always taken its most probable action; if that has over half the chance."""

    need: ClassVar[Need] = Need(decision=False)
    is_whole: ClassVar[bool] = False

    def chances(self, rows: Rows, draws: Floats) -> tuple[Floats, list[Outlook]]:
        return (rows.propensity > FAVOURITE).astype(float), []


@dataclass(frozen=True)
class Piecewise:
    """Another policy in each block of the log."""

    split: Split
    by_block: Mapping[int, Target]
    is_whole: ClassVar[bool] = True

    @property
    def need(self) -> Need:
        return Need.of_all(target.need for target in self.by_block.values())

    def chances(self, rows: Rows, draws: Floats) -> tuple[Floats, list[Outlook]]:
        blocks, found, outlooks = self.split.fold(rows), np.zeros(len(rows)), []
        for block, target in self.by_block.items():
            if len(inside := np.flatnonzero(blocks == block)):
                found[inside], parts = target.chances(rows[inside], draws[inside])
                outlooks += [replace(part, rows=inside[part.rows]) for part in parts]
        return found, outlooks
