"""Rank single actions by their value. The best of them is what any personalised policy has to beat."""

import numpy as np

from offpolicy.data.arrays import Floats
from offpolicy.models.encoding.rows import EncodedRows

CLIPPED_QUANTILE = 0.999
"""Importance weights are clipped at this quantile."""
LEAST_SIGNAL = 0.1
"""The floor on the variance between actions, as a share of the smallest sampling variance.

It keeps shrinkage from making all the actions tie.
"""
LEAST_TIMES_ELIGIBLE = 3
"""The median logged action must be eligible in this many rows for actions to count as lasting."""


def has_lasting_actions(data: EncodedRows) -> bool:
    """Say whether single actions can be ranked. They cannot where every row brings new eligible actions."""
    if not data.space.is_single_choice:
        return False
    if data.eligible is None:
        return True
    times_eligible = np.bincount(data.eligible.codes)[data.action]
    return bool(np.median(times_eligible) >= LEAST_TIMES_ELIGIBLE)


def action_ranks(data: EncodedRows) -> Floats:
    """Return a score for each action: 0 for the best single action, -1 for the next, and so on.

    Each action's self-normalised IPS value is shrunk towards the mean by its sampling variance (empirical
    Bayes), so that a lucky rare action does not win. Actions that were never tried come last.
    """
    action_count = len(data.encoding.actions)
    reward = data.reward - np.average(data.reward, weights=data.weight)
    weight = data.weight / data.denominator
    weight = np.minimum(weight, np.quantile(weight, CLIPPED_QUANTILE))

    def sum_by_action(values: Floats) -> Floats:
        return np.bincount(data.action, values, action_count)

    total_weight = sum_by_action(weight)
    is_tried = total_weight > 0
    total_weight = total_weight[is_tried]
    value = sum_by_action(weight * reward)[is_tried] / total_weight
    sampling_variance = reward.var() * sum_by_action(weight**2)[is_tried] / total_weight**2 + 1e-300

    precision = sampling_variance.min() / sampling_variance
    deviation = value - np.average(value, weights=precision)
    between_variance = max(
        np.average(deviation**2 - sampling_variance, weights=precision**2),
        LEAST_SIGNAL * sampling_variance.min(),
    )
    shrunk = np.full(action_count, -np.inf)
    shrunk[is_tried] = deviation * between_variance / (between_variance + sampling_variance)
    best_first = np.argsort(-shrunk, kind="stable")
    return -np.argsort(best_first).astype(np.float32)
