"""User features, as the columns on which an embedding has weights."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from offpolicy.data.arrays import Matrix, dense, side_by_side
from offpolicy.data.cells.kinds import Kinds
from offpolicy.data.privacy import People
from offpolicy.logs.batches.rows import Contexts
from offpolicy.models.encoding.features import Encoder, Features
from offpolicy.models.encoding.rows import features_of
from offpolicy.models.scoring.records import Record

KNOTS = np.arange(-2, 3, dtype=np.float32)
"""Where a number's triangular splines peak, in steps of `KNOT_SPACING` from its mean."""
KNOT_SPACING = 0.75
"""The distance between knots, in standard deviations."""
MOST_CURVED = 20
"""The most numbers that get splines."""
LEAST_DISTINCT = 4
"""How many different values a number needs to get splines."""


def _user_features(contexts: Contexts) -> Features:
    """Return the contexts' features without the current item, which has its own vector."""
    return features_of(replace(contexts, item=None))


@dataclass(frozen=True)
class UserEncoder:
    """Encodes user features, adding linear splines so that, say, each age may like its own music.

    Attributes:
        encoder: Gives the first columns.
        curved: The names of the numbers whose splines follow, with a column for each knot.
    """

    encoder: Encoder
    curved: tuple[str, ...]

    @staticmethod
    def fit(contexts: Contexts, kinds: Kinds, among: "UserEncoder | None" = None) -> "UserEncoder | None":
        """Fit an encoder of the features in `kinds`, or return None if none of them is usable.

        `among` is an encoder of more features, fitted on the same contexts. The result then has the same
        columns as that one for the features that they share, in the same order.
        """
        features = _user_features(contexts)
        encoder = Encoder.fit(features, kinds, len(contexts), trend=False, people=People(contexts.person))
        if encoder.width == 1:
            return None
        if among:
            varied = list(among.curved)
        else:
            features = encoder.with_date_parts(features)
            varied = [name for name in encoder.numbers if len(np.unique(features[name])) >= LEAST_DISTINCT]
        return UserEncoder(encoder, tuple(name for name in varied[:MOST_CURVED] if name in encoder.numbers))

    @cached_property
    def _curved_columns(self) -> list[int]:
        """The encoder's column for each number that has splines."""
        return [1 + self.encoder.numbers.index(name) for name in self.curved]

    @cached_property
    def sources(self) -> list[str]:
        """The name of the feature behind each column."""
        sources = list(self.encoder.sources)
        for column in self._curved_columns:
            sources += [sources[column]] * len(KNOTS)
        return sources

    @property
    def width(self) -> int:
        """The number of columns."""
        return len(self.sources)

    def encode(self, contexts: Contexts) -> Matrix:
        """Return the encoded user of each context, with shape (rows, width)."""
        x = self.encoder.encode(_user_features(contexts), len(contexts))
        if not self.curved:
            return x
        numbers = dense(x[:, self._curved_columns])
        splines = (1 - np.abs(numbers[..., None] / KNOT_SPACING - KNOTS)).clip(min=0)
        return side_by_side([x, splines.reshape(len(contexts), len(self.curved) * len(KNOTS))])

    def record(self) -> dict[str, Any]:
        """Return the encoder as a policy file holds it, with digests for the names of levels."""
        return self.encoder.record(seals=True) | {"curved": list(self.curved)}

    @staticmethod
    def restore(record: Record) -> "UserEncoder":
        """Read the encoder from a policy file."""
        return UserEncoder(Encoder.restore(record), tuple(record["curved"]))
