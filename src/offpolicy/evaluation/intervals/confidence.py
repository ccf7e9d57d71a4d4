"""How many standard errors an interval reaches: for one look, for any number, and for many figures."""

from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np
import scipy

from offpolicy.data.arrays import Floats

TIGHTEST_ROWS, TIGHTEST_STEP = 2_000, 8.0
"""A confidence sequence is tightest at this many effective rows. That must be fixed before any look."""
DRAWS = 40_000
SERIES_FREEDOM = 30


def student_critical_value(freedom: float, tail: float) -> float:
    """Importing SciPy's takes a quarter of a short `check`, so most logs get the expansion in 1 / freedom
    (Abramowitz and Stegun, 26.7.5).
    """
    if not freedom >= SERIES_FREEDOM:
        return float(-scipy.special.stdtrit(freedom, tail))
    z = -NormalDist().inv_cdf(tail)
    terms = (
        z,
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    )
    return float(sum(term / float(freedom) ** power for power, term in enumerate(terms)))


def sequence_critical_value(effective_rows: float, error: float) -> float:
    """The asymptotic confidence sequence of Waudby-Smith, Arbour, Sinha, Kennedy and Ramdas (2024)."""
    s = TIGHTEST_STEP * effective_rows / TIGHTEST_ROWS
    return float(np.sqrt(2 * (s + 1) / s * np.log(np.sqrt(s + 1) / error)))


def simultaneous_error(covariance: Floats, error: float, rng: np.random.Generator) -> float:
    """The error for each of these figures at which any of them errs with this chance.

    From the largest of their standardised errors (max-t; Westfall and Young, 1993).
    """
    varies = np.diag(covariance) > 0
    if varies.sum() < 2:
        return error
    spread = np.sqrt(np.diag(covariance)[varies])
    values, vectors = np.linalg.eigh(covariance[np.ix_(varies, varies)] / np.outer(spread, spread))
    errors = rng.standard_normal((DRAWS, len(spread))) @ (vectors * np.sqrt(values.clip(min=0))).T
    reach = np.quantile(np.abs(errors).max(axis=1), 1 - error)
    too_rare_to_draw = error * DRAWS < 100
    return (
        error / len(spread)
        if too_rare_to_draw
        else float(np.clip(2 * NormalDist().cdf(-reach), error / len(spread), error))
    )


@dataclass(frozen=True)
class Confidence:
    error: float
    """The chance that an interval misses."""
    anytime: bool = False

    def __truediv__(self, count: float) -> "Confidence":
        """With that many times less room for error."""
        return replace(self, error=self.error / count)

    def critical_value(self, freedom: float, size: float) -> float:
        """Return how many standard errors an interval reaches, on `size` effective rows or units."""
        student = student_critical_value(freedom, self.error / 2)
        if not self.anytime:
            return student
        return (
            sequence_critical_value(max(size, 2), self.error)
            * student
            / -NormalDist().inv_cdf(self.error / 2)
        )
