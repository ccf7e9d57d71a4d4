"""A journal with the columns that its stored policies allow: every logger's probability for every row, and
that of the row's own logger without its exploration.
"""

import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from offpolicy.actions.amounts import Amount, amounts
from offpolicy.data.arrays import Floats, Index
from offpolicy.data.cells import parse
from offpolicy.data.cells.inspector import Inspector
from offpolicy.data.sources.base import Batch, key
from offpolicy.data.sources.files import File
from offpolicy.data.sources.journal import SLOT, Journal
from offpolicy.logs.loading.contexts import contexts_of
from offpolicy.policies import file as policy_file
from offpolicy.policies.policy import StochasticPolicy

UNEXPLORED = "propensity_(unexplored)"


class ReplayedJournal(Journal):
    unexplored = UNEXPLORED
    bookkeeping = (*Journal.bookkeeping, UNEXPLORED)

    def __init__(self, file: File) -> None:
        super().__init__(file.path, file.name)
        replayable = (
            len(self.loggers) > 1
            and not self.has_slates
            and all(one.own_actions is None for one in self.loggers)
        )
        self.replays = {f"propensity_{served.name}": served for served in self.loggers if replayable}
        self.columns += [*self.replays, UNEXPLORED]

    @cached_property
    def policies(self) -> dict[str, StochasticPolicy]:
        query = "SELECT policy FROM loggers WHERE number = ?"
        with self.connect() as connection:
            stored = {one.name: connection.execute(query, [one.number]).fetchone()[0] for one in self.loggers}
        return {
            name: policy_file.read(io.BytesIO(data), f"{self.name}: {name}").policy
            for name, data in stored.items()
            if data
        }

    def needed_keys(self, sent: Iterable[str]) -> set[str]:
        schemas = [policy.schema for policy in self.policies.values()]
        own = {
            key(name)
            for schema in schemas
            for name in (*schema.required(), *schema.history_names, schema.time or "")
        }
        stems = tuple(
            key(name) for one in schemas for name, kind in one.features.items() if kind == "per-action"
        )
        return {name for name in sent if key(name) in own or key(name).startswith(stems)}

    def _replay(self, batch: Batch, rows: Index, logger: str, explore: float) -> Floats:
        """A feature that a row lacks, because it is older than this policy, counts as an empty cell."""
        policy = self.policies[logger]
        contexts = contexts_of(Inspector(self, batch), policy.schema, self.find("eligible"), 0)
        space = policy.space
        if isinstance(space, Amount):  # another version's point is no amount that this one would draw
            space = amounts(space.low, space.high, *sorted(set(self.points)))
        taken = space.parse(batch.columns["action"])[rows]
        chances = policy.probability(contexts[rows], taken, explore).clip(max=1)
        return np.asarray(chances / space.units(taken))

    def _without_exploration(self, batch: Batch) -> Floats:
        chances, loggers = np.zeros(len(batch)), parse.ids(batch.columns["logger"])
        for code, name in enumerate(loggers.vocabulary.tolist()):
            own = np.flatnonzero(loggers.codes == code)
            served = next(one for one in self.loggers if one.name == name)
            if served.own_actions is None and not self.has_slates:
                chances[own] = self._replay(batch, own, name, 0.0)
            else:
                actions = (
                    len(self.policies[name].actions) if served.own_actions is None else served.own_actions
                )
                chances[own] = _unmixed(batch, served.explore, actions)[own]
        return chances

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        asked = {column: served for column, served in self.replays.items() if column in columns}
        for batch in super().batches(self.columns if asked or UNEXPLORED in columns else columns):
            chances = {
                name: self._replay(batch, slice(None), one.name, one.explore) for name, one in asked.items()
            }
            if UNEXPLORED in columns:
                chances[UNEXPLORED] = self._without_exploration(batch)
            yield replace(
                batch, columns={**batch.columns, **{name: pa.array(one) for name, one in chances.items()}}
            )


def _unmixed(batch: Batch, explore: float, actions: int) -> Floats:
    """A propensity with its exploration taken out, which needs no replay."""
    propensity = parse.numbers(batch.columns["propensity"])[0]
    if explore in (0, 1):
        return propensity
    eligible = (
        parse.sizes_of(batch.columns["eligible"]) if "eligible" in batch.columns else np.zeros(len(batch))
    )
    above = parse.numbers(batch.columns[SLOT["position"]])[0] - 1 if SLOT["position"] in batch.columns else 0
    uniform = 1 / (np.where(eligible, eligible, actions) - above).clip(min=1)
    return np.asarray(((propensity - explore * uniform) / (1 - explore)).round(12).clip(0, 1))
