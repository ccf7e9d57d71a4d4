"""Ordinal actions: those that are numbers, such as discounts, share strength with their neighbours."""

from collections.abc import Callable

import numpy as np
import scipy

from offpolicy.data.arrays import Floats, Ints, Matrix, dense
from offpolicy.logs.batches.rows import Rows
from offpolicy.logs.log import LogData

ORDINAL_PREFIX = "\0rung "
"""How the names of the features of ordinal actions begin, in policy files too."""
ORDINAL_ACTIONS = range(6, 1_001)
"""How many actions there may be, for them to be treated as ordinal."""
BUMPS = 7
"""The number of Gaussian bumps along the actions' order."""
LOW_FREQUENCIES = 3
"""How many of the slowest cosines along the actions' order count as a smooth effect."""
TESTED_COLUMNS = 30
"""How many leading columns of the context are tested for such an effect."""
SIGNIFICANCE = 0.005
"""The p-value below which whole numbers are taken to be ordinal, and not mere ids."""


def ordinal_positions(log: LogData, rows: Rows, encode_contexts: Callable[[], Matrix]) -> Floats | None:
    """Return each action's rank, scaled to run from 0 to 1, or None if the actions are not ordinal.

    Amounts and fractions always are. Whole numbers may be mere ids, and so are ordinal only if the rewards
    follow their order.

    Args:
        log: The log whose actions are in question.
        rows: Some of its rows.
        encode_contexts: Gives the encoded contexts of those rows. It is called only for whole numbers.
    """
    if not log.space.is_enumerable or log.has_items or len(log.actions) not in ORDINAL_ACTIONS:
        return None
    values = log.space.numeric_values(log.actions)
    if not np.isfinite(values).all():
        return None
    rank = np.argsort(np.argsort(values))
    may_be_ids = not log.space.is_continuous and not (values % 1 > 0).any()
    if may_be_ids and not _rewards_follow_order(rank, rows, dense(encode_contexts()[:, :TESTED_COLUMNS])):
        return None
    return np.asarray(rank / rank.max())


def _rewards_follow_order(rank: Ints, rows: Rows, x: Floats) -> bool:
    """Say whether the reward, or its covariance with some column of `x`, changes smoothly with the rank.

    Under an arbitrary order the actions' effects are white noise. So an F-test compares their power at low
    frequencies with that at the others, with a Bonferroni correction for all columns but the constant.
    """
    action_count = len(rank)
    effects = _effects_by_rank(rank[rows.action.codes], action_count, rows.reward, x)
    power = scipy.fft.dct(effects, axis=0)[1:] ** 2
    low_power = power[:LOW_FREQUENCIES].mean(axis=0)
    high_power = power[LOW_FREQUENCIES:].mean(axis=0)
    high_frequencies = action_count - 1 - LOW_FREQUENCIES
    p_values = scipy.special.fdtrc(LOW_FREQUENCIES, high_frequencies, low_power / (high_power + 1e-300))
    return bool(min(p_values[0], p_values.min() * len(p_values)) < SIGNIFICANCE)


def _effects_by_rank(row_rank: Ints, action_count: int, reward: Floats, x: Floats) -> Floats:
    """Return how far each action's mean of reward × column is from the overall mean.

    The shape is (actions, columns). Each action is scaled by the root of its number of rows, so that all
    have the same noise.
    """
    row_count = len(row_rank)
    membership = scipy.sparse.csr_array(
        (np.ones(row_count), (row_rank, np.arange(row_count))), (action_count, row_count)
    )
    centred = np.column_stack([x[:, :1], x[:, 1:] - x[:, 1:].mean(axis=0)])
    terms = centred * (reward - reward.mean())[:, None]
    sizes = np.bincount(row_rank, minlength=action_count).clip(min=1)[:, None]
    return np.asarray((membership @ terms - sizes * terms.mean(axis=0)) / np.sqrt(sizes))


def ordinal_features(positions: Floats) -> dict[str, Floats]:
    """Return action features: the position itself for trees, and smooth bumps along it for linear models."""
    centres = np.linspace(0, 1, BUMPS)
    bumps = np.exp(-(((positions[:, None] - centres) * (BUMPS - 1)) ** 2) / 2)
    features = {ORDINAL_PREFIX + "place": positions}
    return features | {f"{ORDINAL_PREFIX}{number}": bump for number, bump in enumerate(bumps.T)}
