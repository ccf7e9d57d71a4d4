"""Critical values: for one test, for any number of looks at a growing log, and for many tests at once."""

from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np
import scipy

from offpolicy.data.arrays import Floats

TIGHTEST_ROWS = 2_000
"""The effective sample size at which a confidence sequence is tightest. It must be fixed before any look."""
TIGHTEST_SCALE = 8.0
"""The value of n·ρ² in the paper's boundary at which it is about tightest, at the 95% level."""
MAX_T_DRAWS = 40_000
"""The number of Monte Carlo draws behind a max-t critical value."""
MIN_TAIL_DRAWS = 100
"""With fewer draws expected beyond the critical value, it is too noisy, and Bonferroni's bound is used."""
SERIES_FREEDOM = 30
"""The degrees of freedom from which the series for Student's t agrees with SciPy to about five digits."""


def normal_critical_value(tail: float) -> float:
    """Return the value that a standard normal variable exceeds with the probability `tail`."""
    return -NormalDist().inv_cdf(tail)


def student_critical_value(degrees_of_freedom: float, tail: float) -> float:
    """Return the value that Student's t exceeds with the probability `tail`.

    `scipy.special.stdtrit` gives this, but `check` would then have to import `scipy.special`, which takes a
    quarter of its time on a small log. So SciPy is used only for few degrees of freedom, and otherwise the
    series in 1 / degrees of freedom (Abramowitz and Stegun, 26.7.5).
    """
    if not degrees_of_freedom >= SERIES_FREEDOM:
        return float(-scipy.special.stdtrit(degrees_of_freedom, tail))
    z = normal_critical_value(tail)
    terms = (
        z,
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    )
    return float(sum(term / float(degrees_of_freedom) ** power for power, term in enumerate(terms)))


def sequence_critical_value(effective_size: float, error_rate: float) -> float:
    """Return the half-width, in standard errors, of an interval that holds at all sample sizes at once.

    It is the asymptotic confidence sequence of Waudby-Smith, Arbour, Sinha, Kennedy and Ramdas (2024).
    """
    scale = TIGHTEST_SCALE * effective_size / TIGHTEST_ROWS
    return float(np.sqrt(2 * (scale + 1) / scale * np.log(np.sqrt(scale + 1) / error_rate)))


def simultaneous_error_rate(covariance: Floats, family_error_rate: float, rng: np.random.Generator) -> float:
    """Return the error rate to give each of several intervals, so that they all hold at once.

    It comes from simulating the largest of their standardised errors (max-t; Westfall and Young, 1993), and
    lies between Bonferroni's rate and `family_error_rate`.

    Args:
        covariance: The covariance matrix of the estimates.
        family_error_rate: The allowed probability that any of the intervals misses.
        rng: The source of the simulation's draws.
    """
    varies = np.diag(covariance) > 0
    count = int(varies.sum())
    if count < 2:
        return family_error_rate
    bonferroni = family_error_rate / count
    if family_error_rate * MAX_T_DRAWS < MIN_TAIL_DRAWS:
        return bonferroni
    standard_errors = np.sqrt(np.diag(covariance)[varies])
    correlation = covariance[np.ix_(varies, varies)] / np.outer(standard_errors, standard_errors)
    # The matrix is often singular, and rounding can leave its zero eigenvalues slightly negative.
    draws = rng.multivariate_normal(
        np.zeros(count), correlation, MAX_T_DRAWS, check_valid="ignore", method="eigh"
    )
    critical_value = np.quantile(np.abs(draws).max(axis=1), 1 - family_error_rate)
    return float(np.clip(2 * NormalDist().cdf(-critical_value), bonferroni, family_error_rate))


@dataclass(frozen=True)
class Confidence:
    """How sure a two-sided interval must be.

    Attributes:
        error_rate: The probability that the interval misses the truth: 1 minus the confidence level.
        anytime: Whether that must hold over any number of looks at a growing log.
    """

    error_rate: float
    anytime: bool = False

    def __truediv__(self, count: float) -> "Confidence":
        """Divide the error rate among `count` tests, as Bonferroni's correction does."""
        return replace(self, error_rate=self.error_rate / count)

    def critical_value(self, degrees_of_freedom: float, effective_size: float) -> float:
        """Return the half-width of the interval, in standard errors.

        A confidence sequence is widened for few degrees of freedom by the same factor as a plain interval.
        """
        tail = self.error_rate / 2
        student = student_critical_value(degrees_of_freedom, tail)
        if not self.anytime:
            return student
        sequence = sequence_critical_value(max(effective_size, 2), self.error_rate)
        return sequence * student / normal_critical_value(tail)
