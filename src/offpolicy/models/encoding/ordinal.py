"""Actions that are numbers, such as a ladder of discounts, share strength with their neighbours."""

from collections.abc import Callable

import numpy as np
import scipy

from offpolicy.data.arrays import Floats, Matrix, dense
from offpolicy.logs.batches.rows import Rows
from offpolicy.logs.log import LogData

ORDINAL_PREFIX = "\0rung "
"""How the names of these features begin."""
RUNGS = range(6, 1_001)
BUMPS = 7
SLOW_WAVES, TRIED_COLUMNS, CHANCE = 3, 30, 0.005
"""Whole numbers may be mere ids. They are a ladder if rewards follow their order more than chance allows."""


def ladder_places(log: LogData, rows: Rows, encoded: Callable[[], Matrix]) -> Floats | None:
    """Each action's place from 0 to 1, if the actions are a ladder."""
    if not log.space.is_enumerable or log.has_items or len(log.actions) not in RUNGS:
        return None
    values = log.space.numeric_values(log.actions)
    if not np.isfinite(values).all():
        return None
    rank = np.argsort(np.argsort(values))
    surely = log.space.is_continuous or (values % 1 > 0).any()
    return (
        rank / rank.max()
        if surely or _rewards_follow(rank, rows, dense(encoded()[:, :TRIED_COLUMNS]))
        else None
    )


def _rewards_follow(rank: Floats, rows: Rows, x: Floats) -> bool:
    """Whether the rewards, or their slope in some feature, change along the ladder mostly in slow waves."""
    rung, count = rank[rows.action.codes], len(rank)
    members = scipy.sparse.csr_array((np.ones(len(rung)), (rung, np.arange(len(rung)))), (count, len(rung)))
    x = np.column_stack([x[:, :1], x[:, 1:] - x[:, 1:].mean(axis=0)])
    terms = x * (rows.reward - rows.reward.mean())[:, None]
    sizes = np.bincount(rung, minlength=count).clip(min=1)[:, None]
    effects = (members @ terms - sizes * terms.mean(axis=0)) / np.sqrt(sizes)
    waves = np.cos(np.pi * np.outer(np.arange(1, count), np.arange(count) + 0.5) / count)
    energy = (waves @ effects) ** 2
    slow, fast = energy[:SLOW_WAVES].mean(axis=0), energy[SLOW_WAVES:].mean(axis=0)
    chances = scipy.special.fdtrc(SLOW_WAVES, count - 1 - SLOW_WAVES, slow / (fast + 1e-300))
    return bool(min(chances[0], chances.min() * len(chances)) < CHANCE)


def ladder_features(places: Floats) -> dict[str, Floats]:
    """The place itself, for trees, and smooth bumps along it, for linear models."""
    centres = np.linspace(0, 1, BUMPS)
    bumps = np.exp(-(((places[:, None] - centres) * (BUMPS - 1)) ** 2) / 2)
    return {ORDINAL_PREFIX + "place": places} | {
        f"{ORDINAL_PREFIX}{k}": bump for k, bump in enumerate(bumps.T)
    }
