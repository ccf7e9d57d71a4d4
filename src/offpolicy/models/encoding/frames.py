"""Rows as a pandas DataFrame under the log's own column names, for a user's model that picks them by name."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from offpolicy.data.arrays import Column, Floats, Index, Ints
from offpolicy.data.cells.kinds import DATES, Kind, Kinds
from offpolicy.data.ids import Vocabulary
from offpolicy.logs.batches.rows import Contexts
from offpolicy.logs.columns.roles import Roles
from offpolicy.logs.log import LogData
from offpolicy.models.encoding import paired
from offpolicy.models.encoding.levels import entries_of
from offpolicy.models.encoding.rows import Encoding
from offpolicy.models.scoring.model import Inputs


@dataclass(frozen=True)
class ContextFrame:
    """A DataFrame of contexts that stands in for the matrix `Inputs.x`, and is indexed by row as that is."""

    table: Any

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and columns."""
        return len(self.table), len(self.table.columns)

    def __getitem__(self, rows: Index) -> "ContextFrame":
        return ContextFrame(self.table.iloc[rows])


@dataclass(frozen=True, kw_only=True)
class FrameEncoding(Encoding):
    """An encoding that leaves the features as they were read, for a model that encodes them itself.

    Attributes:
        feature_kinds: The kind of each feature in the frame.
        roles: The log's roles, for the names of its action, item and position columns.
        action_values: What the action's column holds for each code: its id as text, or its amount.
    """

    feature_kinds: Kinds
    roles: Roles
    action_values: Any

    @staticmethod
    def of(encoding: Encoding, log: LogData, kinds: Kinds) -> "FrameEncoding":
        """Keep an encoding's actions, and replace its matrix of contexts by a frame of these features."""
        if log.space.is_continuous:
            action_values = log.space.numeric_values(log.actions)
        else:
            action_values = np.array(encoding.actions.tolist(), object)
        return FrameEncoding(
            space=encoding.space,
            encoder=encoding.encoder,
            actions=encoding.actions,
            action_features=encoding.action_features,
            action_encoder=encoding.action_encoder,
            feature_kinds=kinds,
            roles=log.roles,
            action_values=action_values,
        )

    @property
    def kinds(self) -> Kinds:
        """The kind of each feature that it reads."""
        return self.feature_kinds

    def encode(self, contexts: Contexts) -> Inputs:
        """Return the contexts as a `ContextFrame`, with their item and position if they have those."""
        import pandas as pd

        columns = {
            name: _cells(contexts.features[name], kind, self.actions) for name, kind in self.kinds.items()
        }
        if contexts.item is not None:
            columns[self._column("item")] = contexts.item.texts().to_pandas()
        if contexts.position is not None:
            columns[self._column("position")] = np.array(self.roles.positions)[contexts.position]
        table = pd.DataFrame(columns, index=pd.RangeIndex(len(contexts)))
        return Inputs(ContextFrame(table), self.action_features)

    def pair_frame(self, inputs: Inputs, actions: Ints) -> Any:
        """Return a DataFrame with a row for each context and each of its actions.

        A per-action feature holds its value for that row's action, or NaN if it has none.

        Args:
            inputs: What `encode` returned, or some rows of that.
            actions: The codes, with shape (rows, actions in each). Padding counts as the first action.
        """
        rows = np.repeat(np.arange(len(actions)), actions.shape[1])
        codes = actions.ravel().clip(min=0)
        frame = inputs.x.table.iloc[rows].reset_index(drop=True)
        for name, kind in self.kinds.items():
            if kind == "per-action":
                cells = zip(frame[name], codes.tolist(), strict=True)
                frame[name] = [by_action.get(code, np.nan) for by_action, code in cells]
        frame[self._column("action")] = self.action_values[codes]
        return frame

    def _column(self, role: str) -> str:
        """Return the name of the log's column that has this role."""
        return self.roles.columns.get(role, role)


def _cells(column: Floats | Column, kind: Kind, actions: Vocabulary) -> Any:
    """Return one feature as pandas holds it.

    Numbers are floats, categories text, dates timestamps in UTC, and free text its words with spaces
    between. Any other cell is a dict from a name, or for a per-action feature an action's code, to a value.
    """
    import pandas as pd

    arrow: Column = column
    if kind == "number":
        return column
    if kind == "category":
        return arrow.to_pandas()
    if kind in DATES:
        return pd.to_datetime(column, unit="s", utc=True)
    if kind == "per-action":
        rows, codes, values = paired.entries(column, actions)
        keys = codes.tolist()
    else:
        rows, names, values = entries_of(column, kind)
        keys = names.to_pylist()
    cells: list[dict[Any, float]] = [{} for _ in range(len(column))]
    for row, key, value in zip(rows.tolist(), keys, values.tolist(), strict=True):
        cells[row][key] = value
    return [" ".join(words) for words in cells] if kind == "text" else cells
