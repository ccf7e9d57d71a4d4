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
from offpolicy.data.arrays import Floats
from offpolicy.data.cells import parse
from offpolicy.data.inspection.inspector import Inspector
from offpolicy.data.sources.base import Batch, key
from offpolicy.data.sources.files import File
from offpolicy.data.sources.journal import Journal
from offpolicy.data.sources.journal_format import LOGGER_NUMBER, RECORDED_UNEXPLORED, SLOT, JournalLogger
from offpolicy.logs.columns.slates import Slots
from offpolicy.logs.loading.contexts import contexts_of
from offpolicy.policies import file as policy_file
from offpolicy.policies.policy import StochasticPolicy

UNEXPLORED = "propensity_(unexplored)"
"""The column with each logged action's probability under its own logger, had that never explored."""
MOST_REPLAYED = 8
"""The most loggers whose probabilities are all computed in every row, which costs rows × loggers."""
MOST_HELD = 32
"""The most stored policies that are held in memory."""


def _is_stored(logger: JournalLogger) -> bool:
    """Say whether the journal holds a logger's policy. It holds neither a loop's nor the user's own."""
    return logger.own_actions is None and not logger.is_of_loop


class ReplayedJournal(Journal):
    """A journal that computes those columns, when they are asked for, by running its stored policies."""

    unexplored = UNEXPLORED
    bookkeeping = (*Journal.bookkeeping, UNEXPLORED)

    def __init__(self, file: File) -> None:
        super().__init__(file.path, file.name)
        can_replay = (
            1 < len(self.loggers) <= MOST_REPLAYED
            and all(map(_is_stored, self.loggers))
            and not self.has_slates
        )
        self.replays = {f"propensity_{logger.name}": logger for logger in self.loggers} if can_replay else {}
        """The logger whose probabilities each column `propensity_<logger>` holds."""
        self.columns += [*self.replays, UNEXPLORED]

    @cached_property
    def _policies(self) -> dict[int, StochasticPolicy]:
        """The stored policies that were read last, by the number of their logger."""
        return {}

    @cached_property
    def _worked_out(self) -> Floats | None:
        """`UNEXPLORED` by decision, as far as it is known, where each pass would read the policies again."""
        is_needed = len(self.loggers) > MOST_HELD and not self.records_unexplored
        return np.full(self.last_decision + 1, np.nan) if is_needed else None

    def _policy(self, logger: JournalLogger) -> StochasticPolicy:
        """Return a logger's stored policy."""
        policy = self._policies.get(logger.number)
        if policy is None:
            with self.connect() as connection:
                query = "SELECT policy FROM loggers WHERE number = ?"
                (stored,) = connection.execute(query, [logger.number]).fetchone()
            policy = policy_file.read(io.BytesIO(stored), f"{self.name}: {logger.name}").policy
            if len(self._policies) >= MOST_HELD:
                self._policies.clear()
            self._policies[logger.number] = policy
        return policy

    def needed_keys(self, sent: Iterable[str]) -> set[str]:
        """Return those of the contexts' keys that a stored policy reads, which are columns however rare."""
        columns: set[str] = set()
        per_action_stems: list[str] = []
        for logger in filter(_is_stored, self.loggers):
            schema = self._policy(logger).schema
            columns.update(map(key, (*schema.required(), *schema.history_names, schema.time or "")))
            per_action_stems += [key(name) for name, kind in schema.features.items() if kind == "per-action"]
        stems = tuple(per_action_stems)
        return {name for name in sent if key(name) in columns or key(name).startswith(stems)}

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        """Yield these columns in batches. Running a policy takes all the stored ones, so those come too."""
        replays = {column: logger for column, logger in self.replays.items() if column in columns}
        needs_contexts = replays or (UNEXPLORED in columns and not self.records_unexplored)
        for batch in super().batches(self.columns if needs_contexts else columns):
            computed = {}
            for column, logger in replays.items():
                computed[column] = pa.array(self._replay(batch, logger, logger.explore))
            if UNEXPLORED in columns:
                computed[UNEXPLORED] = pa.array(self._without_exploration(batch))
            yield replace(batch, columns={**batch.columns, **computed})

    def _replay(self, batch: Batch, logger: JournalLogger, explore: float) -> Floats:
        """Return a logger's propensity for each logged action of a batch, with this much exploration.

        A feature that a row lacks, because the row is older than the policy, counts as an empty cell.
        """
        policy = self._policy(logger)
        contexts = contexts_of(Inspector(self, batch), policy.schema, self.find("eligible"), 0)
        space = policy.space
        if isinstance(space, Amount):
            # An exact amount with a probability of its own under any version must be read as such a point,
            # and not as an amount that this version might have drawn from its density.
            space = amounts(space.low, space.high, *sorted(set(self.points)))
        actions = space.parse(batch.columns["action"])
        if self.has_slates:
            slate, position = (parse.numbers(batch.columns[name])[0].astype(int) for name in SLOT.values())
            above = Slots(slate, position - 1).above(actions)
            contexts = replace(contexts, slate=slate, position=position - 1, above=above)
        probabilities = policy.probability(contexts, actions, explore).clip(max=1)
        return np.asarray(probabilities / space.units(actions))

    def _without_exploration(self, batch: Batch) -> Floats:
        """Return the column `UNEXPLORED` of a batch. Each logger is asked about its own rows alone."""
        probabilities = parse.numbers(batch.columns[RECORDED_UNEXPLORED])[0].copy()
        if self._worked_out is not None:
            probabilities = np.fmax(probabilities, self._worked_out[batch.places])
        numbers = np.asarray(batch.columns[LOGGER_NUMBER])
        unrecorded = np.flatnonzero(np.isnan(probabilities))
        order = unrecorded[np.argsort(numbers[unrecorded], kind="stable")]
        for rows in filter(len, np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1)):
            logger = self.logger_by_number[numbers[rows[0]]]
            own = Batch({name: cells.take(rows) for name, cells in batch.columns.items()}, batch.places[rows])
            if logger.own_actions is not None:
                probabilities[rows] = _exploration_removed(own, logger.explore, logger.own_actions)
            else:
                probabilities[rows] = self._replay(own, logger, explore=0.0)
        if self._worked_out is not None:
            self._worked_out[batch.places] = probabilities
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
