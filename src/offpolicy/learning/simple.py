"""The candidates that any cleverer policy has to beat: one action for everyone, and the best logger."""

import numpy as np

from offpolicy.data.arrays import Floats
from offpolicy.data.decisions import Decisions
from offpolicy.evaluation.logger_weights import FEW_ROWS


def best_logger(data: Decisions) -> int:
    """By mean reward less a standard error, among those with enough rows."""
    rows, size = np.bincount(data.logger), np.bincount(data.logger, data.weight).clip(min=1e-300)
    value = np.bincount(data.logger, data.weight * data.reward) / size - data.reward.std() / np.sqrt(
        rows.clip(min=1)
    )
    return int(np.argmax(np.where(rows >= min(FEW_ROWS, rows.max()), value, -np.inf)))


def action_ranks(data: Decisions, actions: int) -> Floats:
    """0 for the best single action, -1 for the next, and so on.

    Each action's self-normalised value is shrunk by its noise, so that a lucky rare action does not win.
    """
    weight, reward = (
        data.weight / data.denominator,
        data.reward - np.average(data.reward, weights=data.weight),
    )
    weight = np.minimum(weight, np.quantile(weight, 0.999))
    mass = np.bincount(data.action, weight, actions)
    tried = mass > 0
    value = np.bincount(data.action, weight * reward, actions)[tried] / mass[tried]
    noise = reward.var() * np.bincount(data.action, weight**2, actions)[tried] / mass[tried] ** 2 + 1e-300
    centre = np.average(value, weights=noise.min() / noise)
    signal = max(
        np.average((value - centre) ** 2 - noise, weights=(noise.min() / noise) ** 2), noise.min() / 10
    )
    worth = np.full(actions, -np.inf)
    worth[tried] = (value - centre) * signal / (signal + noise)
    return -np.argsort(np.argsort(-worth, kind="stable")).astype(np.float32)
