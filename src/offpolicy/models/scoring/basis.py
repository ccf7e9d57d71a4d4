"""Basis expansions: extra columns with which a linear model can fit curves.

A saved policy applies them at every prediction, and importing scikit-learn would add over a second to each
`predict`. Its `SplineTransformer` also takes 6 times as long as `LinearSplines` (50,000 rows, 10 numbers).
"""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from offpolicy.data.arrays import Floats, Ints, Matrix, dense
from offpolicy.models.scoring.records import Record, from_record, to_record

SPLINE_PIECES = 8
"""The most linear pieces in the spline of one number."""
NARROWEST_PIECE = 1e-4
"""The width, in standard deviations, up to which a piece is dropped."""
KNOT_ROWS = 20_000
"""About how many rows the knots are placed on."""
LANDMARKS = 400
"""The most landmarks of the Nyström features."""
NEIGHBOURS = 10
"""The most rows that are averaged into one landmark."""
KERNEL_GAIN = 4
"""The factor that makes kernel features about as long as standardised numbers, so the same penalties suit."""


@dataclass(frozen=True)
class LinearSplines:
    """Each number as a sum of ramps between its quantiles. An L2 penalty then prefers smooth curves.

    A ramp is 0 below one knot and 1 above the next. Every attribute has shape (ramps,).

    Attributes:
        columns: The column of the encoded context that each ramp reads.
        low: The knot at which it starts to rise.
        high: The knot at which it reaches 1.
        mean: Its mean in training, which is subtracted.
    """

    columns: Ints
    low: Floats
    high: Floats
    mean: Floats

    @staticmethod
    def fit(x: Matrix, numbers: int) -> "LinearSplines":
        """Place knots at the quantiles of the first `numbers` columns after the constant."""
        stride = max(x.shape[0] // KNOT_ROWS, 1)
        sample = dense(x[::stride, : 1 + numbers])
        pieces = []
        for column, values in enumerate(sample.T):
            knots = np.unique(np.quantile(values, np.linspace(0, 1, SPLINE_PIECES + 1)))
            if len(knots) > 2:
                pieces += [
                    (column, low, high) for low, high in pairwise(knots) if high - low > NARROWEST_PIECE
                ]
        columns, low, high = np.array(pieces, np.float32).reshape(-1, 3).T
        uncentred = LinearSplines(columns.astype(int), low, high, mean=np.zeros_like(low))
        return replace(uncentred, mean=uncentred._ramps(sample).mean(axis=0))

    def _ramps(self, x: Floats) -> Floats:
        """Return the centred value of each ramp, with shape (rows, ramps)."""
        return np.asarray(((x[:, self.columns] - self.low) / (self.high - self.low)).clip(0, 1) - self.mean)

    def expand(self, x: Matrix) -> Matrix:
        """Return the columns that have no spline, followed by the ramps of the others."""
        x = dense(x)
        kept = np.setdiff1d(np.arange(x.shape[1]), self.columns)
        return np.hstack([x[:, kept], self._ramps(x)])

    def record(self) -> dict[str, Any]:
        """Return the splines as a policy file holds them."""
        return {"type": "ramps", **to_record(self)}


@dataclass(frozen=True)
class NystromFeatures:
    """Gaussian-kernel features (the Nyström method; Williams and Seeger, 2001).

    scikit-learn's `Nystroem` keeps the directions that the landmarks hardly span: with two features, 400
    columns where 57 do, and every fit on them is slower by as much.

    Attributes:
        points: The landmarks, already multiplied by `stretch`, with shape (landmarks, columns).
        stretch: The factor on each column before distances are measured.
        whitening: The map from kernel values to uncorrelated features, with shape (landmarks, features).
        mean: The mean kernel value of each landmark, which is subtracted.
    """

    points: Floats
    stretch: Floats
    whitening: Floats
    mean: Floats

    @staticmethod
    def fit(x: Matrix, stretch: Floats, rng: np.random.Generator) -> "NystromFeatures":
        """Choose landmarks among the rows of `x`, and take the rows' median distance as the bandwidth.

        `stretch` weighs the columns in a distance.
        """
        points, rows = _landmarks(x, stretch, rng)
        distances = _squared_distances(points, points)
        # Landmarks are means, which lie closer together than rows do. Their distances would be too short.
        row_distances = _squared_distances(rows, rows)
        is_apart = ~np.eye(len(rows), dtype=bool) & (row_distances > 0)
        bandwidth = np.sqrt(np.median(row_distances[is_apart]) if is_apart.any() else 1)
        eigenvalues, eigenvectors = np.linalg.eigh(np.exp(-distances.astype(float) / bandwidth**2))
        kept = eigenvalues > 1e-4 * eigenvalues.mean()
        whitening = KERNEL_GAIN * eigenvectors[:, kept] / np.sqrt(eigenvalues[kept])
        mean = np.exp(-_squared_distances(rows, points) / bandwidth**2).mean(axis=0)
        return NystromFeatures(
            points=(points / bandwidth).astype(np.float32),
            stretch=(stretch / bandwidth).astype(np.float32),
            whitening=whitening.astype(np.float32),
            mean=mean.astype(np.float32),
        )

    def expand(self, x: Matrix) -> Matrix:
        """Return the constant column, followed by the kernel features."""
        x = dense(x)
        kernel = np.exp(-_squared_distances(x * self.stretch, self.points).clip(max=30)) - self.mean
        return np.hstack([x[:, :1], kernel @ self.whitening])

    def record(self) -> dict[str, Any]:
        """Return the features as a policy file holds them."""
        return {"type": "landmarks", **to_record(self)}


def _landmarks(x: Matrix, stretch: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Return landmarks, and the rows that they were made around.

    Each is the mean of some neighbouring rows, so a policy file holds nobody's own.
    """
    drawn = rng.permutation(x.shape[0])[: 3 * LANDMARKS]
    candidates = np.unique(dense(x[drawn]), axis=0) * stretch
    centres = rng.permutation(candidates)[:LANDMARKS]
    neighbours = int(np.clip(len(candidates) // 20, 1, NEIGHBOURS))
    nearest = np.argsort(_squared_distances(centres, candidates), axis=1, kind="stable")[:, :neighbours]
    return candidates[nearest].mean(axis=1), centres


def _squared_distances(a: Floats, b: Floats) -> Floats:
    """Return the squared Euclidean distance from each row of `a` to each row of `b`."""
    return np.asarray(((a * a).sum(axis=1)[:, None] + (b * b).sum(axis=1) - 2 * a @ b.T).clip(min=0))


Basis = LinearSplines | NystromFeatures


def restore_basis(record: Record) -> Basis:
    """Read either kind of basis from a policy file."""
    classes: dict[str, type[Basis]] = {"ramps": LinearSplines, "landmarks": NystromFeatures}
    return from_record(classes[record["type"]], record)
