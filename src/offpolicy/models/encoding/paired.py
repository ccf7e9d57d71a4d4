"""Per-action features as a matrix with one run of columns for each action."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from offpolicy.data.arrays import Column, Floats, Ints, Matrix
from offpolicy.data.cells import parse
from offpolicy.data.cells.kinds import Kind
from offpolicy.data.ids import Vocabulary
from offpolicy.logs.batches.pairs import find_actions
from offpolicy.logs.batches.rows import Contexts
from offpolicy.models.encoding.outliers import squeeze
from offpolicy.models.scoring.records import Record, from_record, to_record


def entries(column: Column, actions: Vocabulary) -> tuple[Ints, Ints, Floats]:
    """Return the row, the action's code and the value of each entry of a per-action feature.

    Entries of unknown actions are left out, and an action counts once in a row.
    """
    names, values = column.flatten().flatten()
    rows = np.repeat(np.arange(len(column)), parse.sizes_of(column))
    codes = find_actions(actions, names)
    known = np.flatnonzero(codes >= 0)
    _, first_of_pair = np.unique(rows[known] * len(actions) + codes[known], return_index=True)
    kept = known[first_of_pair]
    return rows[kept], codes[kept], parse.numbers(values)[0][kept]


@dataclass(frozen=True)
class PairEncoder:
    """Encodes the per-action features, which belong to a pair of a row and an action.

    An action's run of columns holds each standardised value, and then an indicator that it was given, for
    each feature that is not always given.

    Attributes:
        names: The features' names.
        centre: The mean of each.
        scale: The standard deviation of each.
        gaps: The indices in `names` of those that some eligible action lacked.
    """

    names: tuple[str, ...] = ()
    centre: tuple[float, ...] = ()
    scale: tuple[float, ...] = ()
    gaps: tuple[int, ...] = ()

    @staticmethod
    def fit(contexts: Contexts, names: list[str], actions: Vocabulary) -> "PairEncoder":
        """Measure the named per-action features in these contexts."""
        pair_count = (
            len(contexts) * len(actions) if contexts.eligible is None else len(contexts.eligible.codes)
        )
        centre = []
        scale = []
        gaps = []
        for index, name in enumerate(names):
            _, _, values = entries(contexts.features[name], actions)
            centre.append(float(values.mean()) if len(values) else 0.0)
            spread = float(values.std()) if len(values) else 0.0
            scale.append(spread or 1.0)
            if len(values) < pair_count:
                gaps.append(index)
        return PairEncoder(tuple(names), tuple(centre), tuple(scale), tuple(gaps))

    @property
    def kinds(self) -> dict[str, Kind]:
        """The kind of each column that the encoder reads."""
        return dict.fromkeys(self.names, "per-action")

    @property
    def sources(self) -> list[str]:
        """The name of the feature behind each column of a run."""
        return [*self.names, *(self.names[index] for index in self.gaps)]

    def encode(self, contexts: Contexts, actions: Vocabulary) -> Matrix | None:
        """Return a sparse matrix with shape (rows, actions × columns of a run), or None with no features."""
        if not self.names:
            return None
        width = len(self.sources)
        triples = []
        for index, name in enumerate(self.names):
            rows, codes, values = entries(contexts.features[name], actions)
            standardised = squeeze((values - self.centre[index]) / self.scale[index])
            triples.append((standardised, rows, codes * width + index))
            if index in self.gaps:
                indicator = len(self.names) + self.gaps.index(index)
                triples.append((np.ones(len(rows)), rows, codes * width + indicator))
        values, rows, columns = map(np.concatenate, zip(*triples, strict=True))
        shape = len(contexts), len(actions) * width
        return scipy.sparse.csr_array((values.astype(np.float32), (rows, columns)), shape)

    def record(self) -> dict[str, Any]:
        """Return the encoder as a policy file holds it."""
        return to_record(self)

    @staticmethod
    def restore(record: Record) -> "PairEncoder":
        """Read the encoder from a policy file. An empty record has no features."""
        return from_record(PairEncoder, record, optional=("names", "centre", "scale", "gaps"))
