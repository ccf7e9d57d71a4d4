"""The permutation importance of a feature log's features, measured on the encoded rows."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from offpolicy.actions.base import Distribution
from offpolicy.data.arrays import Bools, Ints, Matrix
from offpolicy.data.seeds import Stream
from offpolicy.learning import behaviour
from offpolicy.models.encoding.rows import POSITION, EncodedRows
from offpolicy.models.scoring.model import Model

SCORES = 400_000
"""The budget of rows × eligible actions × features."""
MOST_FEATURES = 300
"""No more features than this are shuffled."""


def feature_importance(model: Model, temperature: float, rows: EncodedRows, seed: int) -> dict[str, float]:
    """Return the share of decisions that change when each feature is shuffled, the largest first."""
    encoding = rows.encoding
    context_labels = np.array(encoding.encoder.labels)  # the feature behind each column; first, the constant
    per_action_labels = np.array(encoding.pair_encoder.sources, str)
    context_names = [name for name in context_labels[1:].tolist() if name != POSITION]
    affordable = min(SCORES // (behaviour.IMPORTANCE_ROWS[0] * rows.width), MOST_FEATURES)
    names = list(dict.fromkeys([*per_action_labels.tolist(), *context_names]))[:affordable]

    rng = Stream.BEHAVIOUR.generator(seed)
    size = behaviour.importance_rows(SCORES, rows.width, len(names))
    sample = rows[rng.permutation(len(rows))[:size]]
    eligible = sample.padded_eligible()
    order = rng.permutation(len(sample))

    def distributions(changed: EncodedRows) -> list[Distribution]:
        return [encoding.distribution(changed.scores(model, eligible) / temperature, eligible)]

    def shuffled(name: str) -> list[Distribution]:
        if name in per_action_labels:
            columns = np.tile(per_action_labels == name, len(encoding.actions))
            return distributions(replace(sample, pairs=_reordered(sample.pairs, columns, order)))
        return distributions(replace(sample, x=_reordered(sample.x, context_labels == name, order)))

    usual = distributions(sample)
    return behaviour.permutation_importance(names, len(sample), lambda: usual, shuffled)


def _reordered(table: Matrix, columns: Bools, order: Ints) -> Matrix:
    """Return a dense or sparse table with its rows put in this order in these columns only."""
    mask = columns.astype(table.dtype)
    mixed = table * (1 - mask) + table[order] * mask
    return mixed.tocsr() if sparse.issparse(mixed) else mixed
