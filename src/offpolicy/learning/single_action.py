"""The best single action, which any cleverer policy has to beat."""

import numpy as np

from offpolicy.data.arrays import Floats
from offpolicy.models.encoding.rows import EncodedRows

CLIPPED_QUANTILE = 0.999
LEAST_SIGNAL = 0.1
"""Of the least noise. Actions that seem all alike must still be put in some order."""
LEAST_OFFERS = 3


def has_lasting_actions(data: EncodedRows) -> bool:
    """Whether single actions can be ranked. Where every event brings new ones, none is ever offered again."""
    if not data.space.is_single_choice or data.eligible is None:
        return data.space.is_single_choice
    return bool(np.median(np.bincount(data.eligible.codes)[data.action]) >= LEAST_OFFERS)


def action_ranks(data: EncodedRows) -> Floats:
    """0 for the best single action, -1 for the next, and so on.

    Each action's self-normalised value is shrunk by its noise, so that a lucky rare action does not win.
    """
    actions, reward = len(data.encoding.actions), data.reward - np.average(data.reward, weights=data.weight)
    weight = data.weight / data.denominator
    weight = np.minimum(weight, np.quantile(weight, CLIPPED_QUANTILE))
    mass = np.bincount(data.action, weight, actions)
    tried = mass > 0
    value = np.bincount(data.action, weight * reward, actions)[tried] / mass[tried]
    noise = reward.var() * np.bincount(data.action, weight**2, actions)[tried] / mass[tried] ** 2 + 1e-300
    precision = noise.min() / noise
    centre = np.average(value, weights=precision)
    signal = max(np.average((value - centre) ** 2 - noise, weights=precision**2), LEAST_SIGNAL * noise.min())
    worth = np.full(actions, -np.inf)
    worth[tried] = (value - centre) * signal / (signal + noise)
    return -np.argsort(np.argsort(-worth, kind="stable")).astype(np.float32)
