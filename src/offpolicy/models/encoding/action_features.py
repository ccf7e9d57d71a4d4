"""The encoded features of each action, which a policy keeps so that it can be told of new actions later."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import scipy

from offpolicy.data.arrays import Matrix, Table, is_sparse
from offpolicy.data.ids import Vocabulary
from offpolicy.logs.loading.contexts import features_for
from offpolicy.models.encoding.features import Encoder
from offpolicy.models.scoring.records import Record, require_consistent


def actions_in(table: Table) -> Vocabulary:
    """Return the ids of the actions in a table of action features, which are its first column."""
    return Vocabulary(table.column(0).combine_chunks())


@dataclass(frozen=True)
class EncodedActions:
    """A matrix of action features, with the encoder that made it.

    Attributes:
        encoder: Turns the columns of a table of action features into rows of the matrix.
        rows: The matrix, dense or sparse, with a row for each action and then `spare_rows` more.
    """

    encoder: Encoder
    rows: Matrix
    spare_rows: ClassVar[int] = 0
    """The number of rows at the end that are of no action: 1 where the last stands for unknown ones."""

    def updated(self, actions: Vocabulary, table: Table) -> Self:
        """Return a row for each of `actions`, from the table if it is there, and otherwise as it was.

        Args:
            actions: The actions that have rows now, in the same order, followed by any new ones.
            table: Action features. A new action that it lacks gets a copy of the last row.
        """
        described = actions_in(table)
        new_rows = self.encoder.encode(features_for(described, table), len(described))
        if is_sparse(self.rows) or is_sparse(new_rows):
            both = [scipy.sparse.csr_array(rows) for rows in (self.rows, new_rows)]
            stacked = scipy.sparse.vstack(both, format="csr")
        else:
            stacked = np.vstack([self.rows, new_rows])
        old_count = self.rows.shape[0]
        table_row = np.append(described.find(actions.names), np.full(self.spare_rows, -1))
        old_row = np.arange(len(table_row)).clip(max=old_count - 1)
        return replace(self, rows=stacked[np.where(table_row >= 0, old_count + table_row, old_row)])

    def stored_rows(self) -> Any:
        """Return the matrix as a policy file holds it: one array, or the three of the CSR format."""
        if not is_sparse(self.rows):
            return self.rows
        return {"data": self.rows.data, "indices": self.rows.indices, "indptr": self.rows.indptr}

    @classmethod
    def restore(cls, encoder_record: Record, stored_rows: Any, row_count: int) -> Self:
        """Read the encoder and the matrix from a policy file, and check that it has `row_count` rows."""
        encoder = Encoder.restore(encoder_record)
        shape = row_count, encoder.width
        rows = stored_rows
        if isinstance(stored_rows, dict):
            arrays = stored_rows["data"], stored_rows["indices"], stored_rows["indptr"]
            rows = scipy.sparse.csr_array(arrays, shape)
            rows.check_format()
        require_consistent(rows.shape == shape)
        return cls(encoder, rows)
