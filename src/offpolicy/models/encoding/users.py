"""A listener's features, as the columns on which an embedding has weights."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from offpolicy.data.arrays import Matrix, dense, side_by_side
from offpolicy.data.cells.parse import Kinds
from offpolicy.data.privacy import People
from offpolicy.logs.batches.rows import Contexts
from offpolicy.models.encoding.features import Encoder
from offpolicy.models.encoding.rows import features_of

PEAKS, SPACING = np.arange(-2, 3, dtype=np.float32), 0.75
"""Of a number's bumps, in standard deviations. With them, each age may like its own music."""
MOST_CURVED = 20


@dataclass(frozen=True)
class UserEncoder:
    """The encoder's columns, and then the bumps of each curved number."""

    encoder: Encoder
    curved: tuple[str, ...]

    @staticmethod
    def fit(contexts: Contexts, kinds: Kinds, among: "UserEncoder | None" = None) -> "UserEncoder | None":
        """Given some of the features `among` another's, and the same contexts, it has that one's columns for
        them, in the same order.
        """
        features = features_of(replace(contexts, item=None))
        encoder = Encoder.fit(features, kinds, len(contexts), trend=False, people=People(contexts.person))
        features = encoder.with_parts(features)
        varied = (
            among.curved if among else [one for one in encoder.numbers if len(np.unique(features[one])) > 3]
        )
        curved = tuple(name for name in varied[:MOST_CURVED] if name in encoder.numbers)
        return UserEncoder(encoder, curved) if encoder.width > 1 else None

    @cached_property
    def _places(self) -> list[int]:
        return [1 + self.encoder.numbers.index(name) for name in self.curved]

    @cached_property
    def sources(self) -> list[str]:
        """The feature behind each column."""
        sources = self.encoder.sources
        return [*sources, *(sources[place] for place in self._places for _ in PEAKS)]

    @property
    def width(self) -> int:
        return len(self.sources)

    def encode(self, contexts: Contexts) -> Matrix:
        x = self.encoder.encode(features_of(replace(contexts, item=None)), len(contexts))
        if not self.curved:
            return x
        bumps = (1 - np.abs(dense(x[:, self._places])[..., None] / SPACING - PEAKS)).clip(min=0)
        return side_by_side([x, bumps.reshape(len(contexts), len(self.curved) * len(PEAKS))])

    def record(self) -> dict[str, Any]:
        return self.encoder.record(seals=True) | {"curved": list(self.curved)}

    @staticmethod
    def restore(record: Mapping[str, Any]) -> "UserEncoder":
        return UserEncoder(Encoder.restore(record), tuple(record["curved"]))
