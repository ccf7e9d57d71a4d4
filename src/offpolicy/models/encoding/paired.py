"""Per-action features as a matrix with one run of columns for each action."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from offpolicy.data.arrays import Column, Floats, Ints, Matrix
from offpolicy.data.cells import parse
from offpolicy.data.cells.parse import Kind
from offpolicy.data.ids import Vocabulary
from offpolicy.logs.batches.pairs import find_actions
from offpolicy.logs.batches.rows import Contexts
from offpolicy.models.encoding.features import squeeze


def entries(column: Column, actions: Vocabulary) -> tuple[Ints, Ints, Floats]:
    """The row, the action's code and the value of each entry. An action counts once in a row."""
    names, values = column.flatten().flatten()
    rows, codes = np.repeat(np.arange(len(column)), parse.sizes_of(column)), find_actions(actions, names)
    known = np.flatnonzero(codes >= 0)
    known = known[np.unique(rows[known] * len(actions) + codes[known], return_index=True)[1]]
    return rows[known], codes[known], parse.numbers(values)[0][known]


@dataclass(frozen=True)
class PairEncoder:
    """An action's run holds each standardised value, then a mark for each that is not always given."""

    names: tuple[str, ...] = ()
    centre: tuple[float, ...] = ()
    scale: tuple[float, ...] = ()
    gaps: tuple[int, ...] = ()

    @staticmethod
    def fit(contexts: Contexts, names: list[str], actions: Vocabulary) -> "PairEncoder":
        values = [entries(contexts.features[name], actions)[2] for name in names]
        eligible = len(contexts) * len(actions) if contexts.eligible is None else len(contexts.eligible.codes)
        return PairEncoder(
            tuple(names),
            tuple(float(one.mean()) if len(one) else 0.0 for one in values),
            tuple(float(one.std() if len(one) else 0) or 1.0 for one in values),
            tuple(k for k, one in enumerate(values) if len(one) < eligible),
        )

    @property
    def kinds(self) -> dict[str, Kind]:
        return dict.fromkeys(self.names, "per-action")

    @property
    def sources(self) -> list[str]:
        """The feature behind each column of a run."""
        return [*self.names, *(self.names[k] for k in self.gaps)]

    def encode(self, contexts: Contexts, actions: Vocabulary) -> Matrix | None:
        if not self.names:
            return None
        width, parts = len(self.sources), []
        for k, name in enumerate(self.names):
            rows, codes, values = entries(contexts.features[name], actions)
            parts.append((squeeze((values - self.centre[k]) / self.scale[k]), rows, codes * width + k))
            if k in self.gaps:
                parts.append((np.ones(len(rows)), rows, codes * width + len(self.names) + self.gaps.index(k)))
        values, rows, columns = map(np.concatenate, zip(*parts, strict=True))
        shape = len(contexts), len(actions) * width
        return scipy.sparse.csr_array((values.astype(np.float32), (rows, columns)), shape)

    def record(self) -> dict[str, Any]:
        return {name: list(part) for name, part in vars(self).items()}

    @staticmethod
    def restore(record: Mapping[str, Any]) -> "PairEncoder":
        return PairEncoder(**{name: tuple(part) for name, part in record.items()})
