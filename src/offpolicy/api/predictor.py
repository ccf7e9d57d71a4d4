"""Running a policy over a table of contexts, batch by batch."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from offpolicy.actions.base import ChosenActions
from offpolicy.api import cautions
from offpolicy.api.action_features import reads_features_from_ids, with_action_features
from offpolicy.api.picks import Pick
from offpolicy.api.predictions import is_pandas
from offpolicy.data.arrays import Column, Floats, Table
from offpolicy.data.ids import Vocabulary
from offpolicy.data.sources.base import Source
from offpolicy.data.sources.opening import Hints, open_sources
from offpolicy.data.sources.tables import column_of, is_column
from offpolicy.errors import require, warn
from offpolicy.logs.batches.rows import Contexts
from offpolicy.logs.loading.contexts import read_by_source
from offpolicy.policies import slates
from offpolicy.policies.file import StoredPolicy
from offpolicy.policies.policy import StochasticPolicy

MOST_MATRIX_CELLS = 100_000_000
"""The most rows × actions in a matrix of probabilities, which is 800 MB."""
UNREAD_COLUMN = "propensity"
"""A column that no policy reads. Contexts without any column get it, since a table needs one to have rows."""


class Predictor:
    """A policy that is set up to run on tables of contexts.

    Args:
        stored: The policy.
        name: What messages call it.
        action_features: A path or a table of new actions with their features, if any.
        force: Whether contexts that the verdict does not cover get a warning in place of a refusal.
        format: The format of files of contexts, if their suffix does not tell.
        encoding: The character encoding of text files.
    """

    def __init__(
        self,
        stored: StoredPolicy,
        name: str,
        *,
        action_features: Any = None,
        force: bool = False,
        format: str | None = None,
        encoding: str | None = None,
    ) -> None:
        self.stored = stored
        self.name = name
        self.force = force
        self.format = format
        self.encoding = encoding
        self.policy = with_action_features(stored.policy, action_features, encoding=encoding)

    def open(self, contexts: Any, keep: Sequence[str] = ()) -> list[Source]:
        """Open the files or the table of contexts. `keep` are further columns that they should have."""
        if isinstance(contexts, Mapping) and not all(map(is_column, contexts.values())):
            contexts = [contexts]  # one context, and not a dict of columns
        if is_pandas(contexts, "DataFrame") and contexts.columns.empty:
            contexts = contexts.assign(**{UNREAD_COLUMN: None})
        learned = self.stored.policy
        hints = Hints(
            [*learned.schema.names, *keep], keeps_blanks=True, lists_actions=reads_features_from_ids(learned)
        )
        return open_sources(contexts, hints, format=self.format, encoding=self.encoding)

    def tables(
        self, contexts: Any, pick: Pick, keep: Sequence[str] = (), value_title: str = "probability"
    ) -> Iterator[Table]:
        """Yield the picked actions in at least one table, so that even no rows give the columns.

        Args:
            contexts: A path or a table.
            pick: Which actions each row gets.
            keep: Columns of the contexts to copy into the tables.
            value_title: The title of the column with each action's number.
        """
        is_empty = True
        for batch, kept in self._covered_batches(contexts, keep):
            for chosen in pick(self.policy, batch):
                is_empty = False
                yield _table_of(chosen, batch, kept, value_title)
        if is_empty:
            types = {"row": pa.int64(), "action": pa.string(), value_title: pa.float64()}
            types |= {_title_of_kept(name, list(types)): pa.string() for name in keep}
            yield pa.schema(types).empty_table()

    def expected_rewards(self, contexts: Any, keep: Sequence[str] = ()) -> Iterator[Table]:
        """Yield tables of each eligible action's score, for a policy whose scores are expected rewards."""
        return self.tables(contexts, StochasticPolicy.scores, keep, value_title="expected")

    def probability_matrix(self, contexts: Any) -> tuple[Floats, Vocabulary]:
        """Return the probability of each action in each row, with shape (rows, actions), and the actions.

        They are the policy's own actions, and then any others that get some probability, such as eligible
        actions that it has never seen.
        """
        actions = self.policy.actions
        batches = []
        rows = 0
        for batch, _ in self._covered_batches(contexts):  # all are read first, to refuse before any scoring
            batches.append(batch)
            rows = int(batch.number.max(initial=rows - 1)) + 1
            _check_matrix_size(rows, len(actions))
        matrix = np.zeros((rows, len(actions)))
        for batch in batches:
            for chosen in self.policy.probabilities(batch):
                columns = actions.find(chosen.actions)
                if (columns < 0).any():
                    actions = actions.extended(Vocabulary(chosen.actions.filter(columns < 0).unique()))
                    _check_matrix_size(rows, len(actions))
                    matrix = np.pad(matrix, [(0, 0), (0, len(actions) - matrix.shape[1])])
                    columns = actions.find(chosen.actions)
                matrix[batch.number[chosen.rows], columns] = chosen.probability
        return matrix, actions

    def probability_of(self, contexts: Any, actions: Any) -> Floats:
        """Return the probability, or for an amount the density, of one given action in each row."""
        column = column_of(actions)
        parsed = self.policy.space.parse(column)
        parts = [np.zeros(0)]
        rows = 0
        for batch, _ in self._batches(self.open(contexts)):
            rows += len(batch)
            if rows <= len(column):
                parts.append(self.policy.probability(batch, parsed[batch.number]))
        require(
            rows == len(column),
            f"There are {rows:,} contexts but {len(column):,} actions. Give one for each row.",
        )
        return np.asarray(np.concatenate(parts) / self.policy.space.units(parsed))

    def _covered_batches(
        self, contexts: Any, keep: Sequence[str] = ()
    ) -> Iterator[tuple[Contexts, dict[str, Column]]]:
        """Yield each batch of contexts with its columns to keep, once the verdict is known to cover it."""
        sources = self.open(contexts, keep)
        cautions.warn_if_new_items_cannot_be_chosen(self.stored, self.name, self.policy, sources)
        return self._batches(sources, keep, cautions.CoverageCheck(self.stored, self.name, self.force))

    def _batches(
        self,
        sources: Sequence[Source],
        keep: Sequence[str] = (),
        coverage: cautions.CoverageCheck | None = None,
    ) -> Iterator[tuple[Contexts, dict[str, Column]]]:
        """Yield each batch of contexts with its columns to keep, and warn of what is odd in them."""
        for source in sources:
            for notice in source.notices:
                warn(notice.message)
        drift = cautions.DriftWarnings(self.policy)
        for source, batch, kept in read_by_source(sources, self.policy.schema, keep):
            if coverage is not None:
                coverage.check(source, batch)
            drift.check(batch)
            yield batch, kept


def _table_of(chosen: ChosenActions, batch: Contexts, kept: dict[str, Column], value_title: str) -> Table:
    """Return the actions that were chosen in a batch as a table, with rows numbered from 1."""
    columns = {
        "row": batch.number[chosen.rows] + 1,
        "action": chosen.actions,
        value_title: chosen.probability,
    }
    if isinstance(chosen, slates.SlateItems):
        columns["position"] = chosen.position
    taken = list(columns)
    for name, column in kept.items():
        columns[_title_of_kept(name, taken)] = column.take(chosen.rows)
    return pa.table(columns)


def _title_of_kept(name: str, taken: Sequence[str]) -> str:
    """Return the title of a copied column, which gets a suffix if the output has that title already."""
    return f"{name}_kept" if name in taken else name


def _check_matrix_size(rows: int, actions: int) -> None:
    """Refuse a matrix of probabilities that would be too large."""
    require(
        rows * actions <= MOST_MATRIX_CELLS,
        f"predict_proba gives at most {MOST_MATRIX_CELLS:,} probabilities, and {rows:,} rows or more of "
        f"{actions:,} actions are too many. Pass fewer rows at a time, or use top(contexts, k) for the most "
        "probable actions.",
    )
