"""The permutation importance of an item log's user features and history."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from offpolicy.actions.base import Distribution
from offpolicy.data.seeds import Stream
from offpolicy.learning import behaviour
from offpolicy.logs.batches.histories import HISTORY
from offpolicy.logs.batches.rows import Contexts
from offpolicy.policies.policy import StochasticPolicy

SCORES = 20_000_000
"""The budget of rows × eligible actions × features."""


def context_importance(policy: StochasticPolicy, contexts: Contexts, seed: int) -> dict[str, float]:
    """Return the share of decisions that change when a feature or the history is shuffled, largest first."""
    names = list(policy.schema.features)
    if policy.schema.history and contexts.history:
        names.append(HISTORY)
    if not names:
        return {}
    width = len(policy.actions) if contexts.eligible is None else int(contexts.eligible.sizes.max())
    size = behaviour.importance_rows(SCORES, width, len(names))
    chosen = Stream.BEHAVIOUR.generator(seed).permutation(len(contexts))[:size]
    sample = contexts[chosen]
    donors = contexts[np.roll(chosen, 1)]

    def distributions(changed: Contexts) -> Iterator[Distribution]:
        for run in policy.runs(changed):
            for _, distribution in run:
                yield distribution

    def shuffled(name: str) -> Iterator[Distribution]:
        if name in policy.schema.features:
            return distributions(replace(sample, features=sample.features | {name: donors.features[name]}))
        return distributions(replace(sample, history=donors.history))

    affordable = names[: max(SCORES // (width * size), behaviour.MOST_SHOWN)]
    return behaviour.permutation_importance(affordable, len(sample), lambda: distributions(sample), shuffled)
