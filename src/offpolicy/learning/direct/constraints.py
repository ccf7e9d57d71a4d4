"""Meet a budget and guards, each by a Lagrange multiplier on its cost or outcome that bisection finds.

A table here has shape (rows, eligible actions), and so have a policy's probabilities.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import ndtri

from offpolicy.data.arrays import Floats, Ints
from offpolicy.data.notices import Notice
from offpolicy.evaluation.guards import Guard
from offpolicy.learning.estimates import doubly_robust_rows, mean_and_error
from offpolicy.models.encoding.rows import EncodedRows

OUT_OF_REACH = "guard-out-of-reach"
"""The code of the warning that a guard cannot be met, or cannot be shown to be."""
PASSING_PROBABILITY = 0.9
"""The target probability that each guard passes on the test rows."""
LARGEST_MULTIPLIER = 1e4
"""The upper end of the bisection, in units at which a constraint's table varies as much as the reward's."""
ROUNDS = 4
"""The most passes over several constraints, since each one's multiplier moves the others'."""

PenalisedPolicy = Callable[[Floats], Floats]
"""Maps a table of penalties, which are taken off the rewards, to the resulting policy's probabilities."""


@dataclass(frozen=True)
class Constraint:
    """A limit on a policy's mean cost or outcome.

    Attributes:
        table: The quantity to keep low, for each row and eligible action.
        excess: Maps a policy's probabilities to the amount by which it is too high; at most 0 if it complies.
    """

    table: Floats
    excess: Callable[[Floats], float]


def budget_constraint(rows: EncodedRows, costs: Floats, budget: float) -> Constraint:
    """Require the mean cost plus one standard error to fit the budget, so that it holds on new rows."""

    def excess(probabilities: Floats) -> float:
        mean, error = mean_and_error((probabilities * costs).sum(axis=1), rows.weight, rows.unit)
        return mean + error - budget - 1e-12

    return Constraint(costs, excess)


@dataclass(frozen=True)
class GuardEstimate:
    """Predicts from the training rows whether a policy will pass a guard on the test rows.

    Attributes:
        guard: The guard.
        rows: The training rows, with the guarded outcome in place of the reward.
        table: The cross-fitted prediction of that outcome, for each row and eligible action.
        logged_column: The column of `table` that holds each row's logged action.
        baseline_weight: Each row's importance weight under the baseline.
        test_ratio: The number of test rows for each of these rows; 0 if there will be no test.
        level: The confidence level of the test's interval.
        allowance: The excess that is accepted, where the log is too short for the full safety margin.
    """

    guard: Guard
    rows: EncodedRows
    table: Floats
    logged_column: Ints
    baseline_weight: Floats
    test_ratio: float
    level: float
    allowance: float = 0.0

    def violation_and_margin(self, probabilities: Floats) -> tuple[float, float]:
        """Return by how much a policy goes past the guard's bound, and the safety margin that it needs.

        The first is a doubly robust estimate, and is negative within the bound. The second covers the width
        of the test's interval, and the sampling error of both this estimate and the test's.
        """
        rows = self.rows
        logged = np.arange(len(probabilities)), self.logged_column
        weight = probabilities[logged] / rows.denominator
        expected = (probabilities * self.table).sum(axis=1)
        values = doubly_robust_rows(expected, weight, rows.reward - self.table[logged])
        policy_mean = np.average(values, weights=rows.weight)
        baseline_mean = np.average(rows.reward, weights=rows.weight * self.baseline_weight)
        violation = self.guard.side * (policy_mean - baseline_mean - self.guard.bound(baseline_mean))

        influence = weight * (rows.reward - policy_mean) - self.baseline_weight * (
            rows.reward - baseline_mean
        )
        _, error = mean_and_error(influence, rows.weight, rows.unit)
        critical_value = -ndtri((1 - self.level) / 2)
        if self.test_ratio:
            test_error = error / np.sqrt(self.test_ratio)
            margin = critical_value * test_error + ndtri(PASSING_PROBABILITY) * np.hypot(error, test_error)
        else:
            margin = critical_value * error
        return float(violation), float(margin)

    @property
    def constraint(self) -> Constraint:
        """The constraint that a policy stays within the bound by the safety margin."""

        def excess(probabilities: Floats) -> float:
            violation, margin = self.violation_and_margin(probabilities)
            return violation + margin - self.allowance

        return Constraint(self.guard.side * self.table, excess)

    def modelled_constraint(self, refitted_table: Floats, cross_fitted_policy: Floats) -> Constraint:
        """Return the constraint for a policy that has seen these rows, whose weighted outcomes flatter it.

        It bounds the modelled outcome instead: that may exceed the cross-fitted policy's by as much as that
        policy has to spare.

        Args:
            refitted_table: The outcome as predicted by the model that the policy will be penalised with.
            cross_fitted_policy: The probabilities of a policy made of models that did not see each row.
        """

        def modelled(probabilities: Floats) -> float:
            outcome = (probabilities * self.table).sum(axis=1)
            return float(self.guard.side * np.average(outcome, weights=self.rows.weight))

        most = modelled(cross_fitted_policy) - self.constraint.excess(cross_fitted_policy)
        return Constraint(
            self.guard.side * refitted_table, lambda probabilities: modelled(probabilities) - most
        )

    def within_reach(self, safest_policy: Floats) -> tuple["GuardEstimate | None", list[Notice]]:
        """Return the estimate to aim by, or None if the guard cannot be met, and any warning.

        Args:
            safest_policy: The probabilities of the policy that minds this guard and nothing else.
        """
        violation, margin = self.violation_and_margin(safest_policy)
        if violation + margin <= 0:
            return self, []
        if violation > 0:
            message = f'No policy seems able to meet "{self.guard.text}", so it was not sought. Loosen it.'
            return None, [Notice(OUT_OF_REACH, message)]
        message = (
            f'"{self.guard.text}" can be met, but this log is probably too short to show it. '
            "Log more rows, or loosen it."
        )
        # The whole margin cannot be had, so aim halfway between the bound and the safest policy.
        return replace(self, allowance=violation / 2 + margin), [Notice(OUT_OF_REACH, message)]


def least_multiplier(is_met: Callable[[float], bool], unit: float, steps: int) -> float:
    """Find by bisection the least multiplier that meets a constraint, or the largest if none does.

    A root finder would not do: the constraint may be a step function, and the result must be on its
    feasible side.

    Args:
        is_met: Says whether a multiplier is large enough.
        unit: A multiplier of a typical size. The bisection is on t, where a multiplier is unit·t / (1 - t).
        steps: The number of halvings.
    """
    if is_met(0.0):
        return 0.0
    low = 0.0
    high = LARGEST_MULTIPLIER / (LARGEST_MULTIPLIER + 1)
    for _ in range(steps):
        middle = (low + high) / 2
        if is_met(unit * middle / (1 - middle)):
            high = middle
        else:
            low = middle
    return unit * high / (1 - high)


def penalty(constraints: Sequence[Constraint], multipliers: Sequence[float]) -> Floats:
    """Return what is taken off the rewards: each constraint's table times its multiplier, summed."""
    pairs = zip(constraints, multipliers, strict=True)
    return np.asarray(sum(multiplier * constraint.table for constraint, multiplier in pairs))


def find_multipliers(
    rewards: Floats, constraints: Sequence[Constraint], policy: PenalisedPolicy, steps: int
) -> list[float]:
    """Find a multiplier for each constraint in turn. The last is settled last, and so is the surest to hold.

    Args:
        rewards: The table of rewards, which only sets the scale of the multipliers.
        constraints: The constraints.
        policy: Gives the policy's probabilities under a table of penalties.
        steps: The number of halvings in each bisection.
    """
    multipliers = [0.0] * len(constraints)

    def is_met(index: int, multiplier: float) -> bool:
        multipliers[index] = multiplier
        return constraints[index].excess(policy(penalty(constraints, multipliers))) <= 0

    for _ in range(ROUNDS if len(constraints) > 1 else 1):
        before = list(multipliers)
        for index, constraint in enumerate(constraints):
            unit = _spread_within_rows(rewards) / _spread_within_rows(constraint.table)
            multipliers[index] = least_multiplier(partial(is_met, index), unit, steps)
        if np.allclose(before, multipliers, rtol=0.01):
            break
    return multipliers


def _spread_within_rows(table: Floats) -> float:
    """Return the typical gap between a row's eligible actions, or 1 if they all tie."""
    return float(np.sqrt(table.var(axis=1).mean())) or 1.0
