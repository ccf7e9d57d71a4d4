"""A server's journal, with the further propensities that its stored policies can give.

These are every logger's probability of every logged action, for balanced estimators, and the probability
that a row's own logger would have had without its exploration.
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
from offpolicy.data.inspection.inspector import Inspector
from offpolicy.data.sources.base import Batch, key
from offpolicy.data.sources.files import File
from offpolicy.data.sources.journal import Journal
from offpolicy.data.sources.journal_format import SLOT
from offpolicy.logs.loading.contexts import contexts_of
from offpolicy.policies import file as policy_file
from offpolicy.policies.policy import StochasticPolicy

UNEXPLORED = "propensity_(unexplored)"
"""The column with each logged action's probability under its own logger, had that never explored."""


class ReplayedJournal(Journal):
    """A journal that computes those columns, when they are asked for, by running its stored policies."""

    unexplored = UNEXPLORED
    bookkeeping = (*Journal.bookkeeping, UNEXPLORED)

    def __init__(self, file: File) -> None:
        super().__init__(file.path, file.name)
        are_all_stored = all(logger.own_actions is None for logger in self.loggers)
        can_replay = len(self.loggers) > 1 and are_all_stored and not self.has_slates
        self.replays = {f"propensity_{logger.name}": logger for logger in self.loggers} if can_replay else {}
        """The logger whose probabilities each column `propensity_<logger>` holds."""
        self.columns += [*self.replays, UNEXPLORED]

    @cached_property
    def policies(self) -> dict[str, StochasticPolicy]:
        """The stored policy of each logger, by its name. A model of the user's own is not stored."""
        query = "SELECT policy FROM loggers WHERE number = ?"
        policies = {}
        with self.connect() as connection:
            for logger in self.loggers:
                (stored,) = connection.execute(query, [logger.number]).fetchone()
                if stored:
                    label = f"{self.name}: {logger.name}"
                    policies[logger.name] = policy_file.read(io.BytesIO(stored), label).policy
        return policies

    def needed_keys(self, sent: Iterable[str]) -> set[str]:
        """Return those of the contexts' keys that a stored policy reads, which are columns however rare."""
        columns: set[str] = set()
        per_action_stems: list[str] = []
        for policy in self.policies.values():
            schema = policy.schema
            columns.update(map(key, (*schema.required(), *schema.history_names, schema.time or "")))
            per_action_stems += [key(name) for name, kind in schema.features.items() if kind == "per-action"]
        stems = tuple(per_action_stems)
        return {name for name in sent if key(name) in columns or key(name).startswith(stems)}

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        """Yield these columns in batches. Computing a column takes all the stored ones, so those come too."""
        replays = {column: logger for column, logger in self.replays.items() if column in columns}
        computes_any = bool(replays) or UNEXPLORED in columns
        for batch in super().batches(self.columns if computes_any else columns):
            computed = {}
            for column, logger in replays.items():
                computed[column] = pa.array(self._replay(batch, slice(None), logger.name, logger.explore))
            if UNEXPLORED in columns:
                computed[UNEXPLORED] = pa.array(self._without_exploration(batch))
            yield replace(batch, columns={**batch.columns, **computed})

    def _replay(self, batch: Batch, rows: Index, logger: str, explore: float) -> Floats:
        """Return a logger's propensity for the logged action in these rows, with this much exploration.

        A feature that a row lacks, because the row is older than the policy, counts as an empty cell.
        """
        policy = self.policies[logger]
        contexts = contexts_of(Inspector(self, batch), policy.schema, self.find("eligible"), 0)
        space = policy.space
        if isinstance(space, Amount):
            # An exact amount with a probability of its own under any version must be read as such a point,
            # and not as an amount that this version might have drawn from its density.
            space = amounts(space.low, space.high, *sorted(set(self.points)))
        actions = space.parse(batch.columns["action"])[rows]
        probabilities = policy.probability(contexts[rows], actions, explore).clip(max=1)
        return np.asarray(probabilities / space.units(actions))

    def _without_exploration(self, batch: Batch) -> Floats:
        """Return the column `UNEXPLORED` of a batch: by replay, or else by arithmetic on the propensity."""
        probabilities = np.zeros(len(batch))
        logger_ids = parse.ids(batch.columns["logger"])
        loggers_by_name = {logger.name: logger for logger in self.loggers}
        for code, name in enumerate(logger_ids.vocabulary.tolist()):
            rows = np.flatnonzero(logger_ids.codes == code)
            logger = loggers_by_name[name]
            action_count = logger.own_actions
            if action_count is None and not self.has_slates:
                probabilities[rows] = self._replay(batch, rows, name, explore=0.0)
                continue
            if action_count is None:
                action_count = len(self.policies[name].actions)
            probabilities[rows] = _exploration_removed(batch, logger.explore, action_count)[rows]
        return probabilities


def _exploration_removed(batch: Batch, explore: float, action_count: int) -> Floats:
    """Solve propensity = (1 - explore) * p + explore / choices for the policy's own probability p.

    The choices are a row's eligible actions, or else all `action_count`, less the items above it in a slate.
    """
    propensity = parse.numbers(batch.columns["propensity"])[0]
    if explore in (0, 1):
        return propensity
    choices = np.full(len(batch), action_count)
    if "eligible" in batch.columns:
        eligible_counts = parse.sizes_of(batch.columns["eligible"])
        choices = np.where(eligible_counts > 0, eligible_counts, action_count)
    if SLOT["position"] in batch.columns:
        items_above = parse.numbers(batch.columns[SLOT["position"]])[0] - 1
        choices = choices - items_above
    uniform = 1 / choices.clip(min=1)
    return np.asarray(((propensity - explore * uniform) / (1 - explore)).round(12).clip(0, 1))
