"""Extra columns that let a linear model bend.

A saved policy applies them at every prediction, and importing scikit-learn would add over a second to each
`predict`. Its `SplineTransformer` also takes 6 times as long as `Ramps` (50,000 rows, 10 numbers).
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from offpolicy.data.arrays import Floats, Ints, Matrix, dense

RAMPS = 8
"""For each number."""
KNOT_ROWS = 20_000
LANDMARKS, NEIGHBOURS = 400, 10
KERNEL_GAIN = 4
"""Gives kernel features about the length of a row of standardised numbers, so that the same penalties suit.
"""


@dataclass(frozen=True)
class Ramps:
    """Each number as a sum of ramps between its quantiles. An L2 penalty then prefers smooth curves."""

    columns: Ints
    low: Floats
    high: Floats
    mean: Floats

    @staticmethod
    def fit(x: Matrix, numbers: int) -> "Ramps":
        sample = dense(x[:: max(x.shape[0] // KNOT_ROWS, 1), : 1 + numbers])
        knots = [np.unique(np.quantile(column, np.linspace(0, 1, RAMPS + 1))) for column in sample.T]
        spans = [(k, a, b) for k, at in enumerate(knots) if len(at) > 2 for a, b in pairwise(at)]
        columns, low, high = np.array([s for s in spans if s[2] - s[1] > 1e-4], np.float32).reshape(-1, 3).T
        bare = Ramps(columns.astype(int), low, high, np.zeros_like(low))
        return Ramps(bare.columns, low, high, bare.ramps(sample).mean(axis=0))

    def ramps(self, x: Floats) -> Floats:
        return np.asarray(((x[:, self.columns] - self.low) / (self.high - self.low)).clip(0, 1) - self.mean)

    def expand(self, x: Matrix) -> Matrix:
        x = dense(x)
        kept = np.setdiff1d(np.arange(x.shape[1]), self.columns)
        return np.hstack([x[:, kept], self.ramps(x)])

    def record(self) -> dict[str, Any]:
        return {"type": "ramps", **vars(self)}


@dataclass(frozen=True)
class Landmarks:
    """Gaussian-kernel features (the Nyström method; Williams and Seeger, 2001).

    scikit-learn's `Nystroem` keeps the directions that the landmarks hardly span: with two features, 400
    columns where 57 do, and every fit on them is slower by as much.
    """

    points: Floats
    stretch: Floats
    whitening: Floats
    mean: Floats

    @staticmethod
    def fit(x: Matrix, stretch: Floats, rng: np.random.Generator) -> "Landmarks":
        """`stretch` weighs the columns in a distance; it is rescaled to the typical distance.

        Each landmark is the mean of some neighbouring rows, so that a policy file holds nobody's own.
        """
        drawn = np.unique(dense(x[rng.permutation(x.shape[0])[: 3 * LANDMARKS]]), axis=0) * stretch
        centres = rng.permutation(drawn)[:LANDMARKS]
        count = int(np.clip(len(drawn) // 20, 1, NEIGHBOURS))
        nearest = np.argsort(_squared_distances(centres, drawn), axis=1, kind="stable")[:, :count]
        points = drawn[nearest].mean(axis=1)
        distances = _squared_distances(points, points)
        typical = np.sqrt(np.median(distances[distances > 0]) if distances.any() else 1)
        values, vectors = np.linalg.eigh(np.exp(-distances.astype(float) / typical**2))
        kept = values > 1e-4 * values.mean()
        whitening = KERNEL_GAIN * vectors[:, kept] / np.sqrt(values[kept])
        mean = np.exp(-distances / typical**2).mean(axis=0)
        return Landmarks(
            *(a.astype(np.float32) for a in (points / typical, stretch / typical, whitening, mean))
        )

    def expand(self, x: Matrix) -> Matrix:
        x = dense(x)
        near = np.exp(-_squared_distances(x * self.stretch, self.points).clip(max=30)) - self.mean
        return np.hstack([x[:, :1], near @ self.whitening])

    def record(self) -> dict[str, Any]:
        return {"type": "landmarks", **vars(self)}


def _squared_distances(a: Floats, b: Floats) -> Floats:
    return np.asarray(((a * a).sum(axis=1)[:, None] + (b * b).sum(axis=1) - 2 * a @ b.T).clip(min=0))


Basis = Ramps | Landmarks


def restore_basis(record: Mapping[str, Any]) -> Basis:
    arrays = {name: value for name, value in record.items() if name != "type"}
    kinds: dict[str, type[Basis]] = {"ramps": Ramps, "landmarks": Landmarks}
    return kinds[record["type"]](**arrays)
