"""One decision or slate of an embedding policy from plain values, without the fixed costs of a batch.

It declines whatever is not plain, and the batch's reader then decides, so the two cannot disagree.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from offpolicy.data.arrays import Floats, Ints
from offpolicy.data.sources.base import key
from offpolicy.logs.batches.histories import MOST_MEMORY
from offpolicy.logs.batches.rows import EXCLUDE
from offpolicy.models.scoring.embedding import Queries
from offpolicy.policies.embedding import EmbeddingScorer
from offpolicy.policies.policy import StochasticPolicy
from offpolicy.policies.urn import Urn


@dataclass(frozen=True)
class _PlainContext:
    """A context as codes of the policy's items.

    Attributes:
        played: The current item and then all the earlier ones, the latest first. An unknown one is -1.
        eligible: The distinct eligible items, all known; or None if the context lists none.
        excluded: The items that must not be chosen.
    """

    played: Ints
    eligible: Ints | None
    excluded: Ints


class QuickItemDecider:
    """Does for one context what `StochasticPolicy.sample` and `slates.drawn` do for a batch."""

    def __init__(self, policy: StochasticPolicy, scorer: EmbeddingScorer) -> None:
        self.policy = policy
        self.scorer = scorer
        schema = policy.schema
        self.column_names = {key(name): name for name in (str(schema.item), *schema.history_names, EXCLUDE)}
        """The names under which a context's values are read, by the key that finds any spelling."""

    @staticmethod
    def of(policy: StochasticPolicy) -> "QuickItemDecider | None":
        """Return a decider if the policy is an embedding with no user features and no costs, or else None."""
        if isinstance(policy.scorer, EmbeddingScorer) and not policy.schema.features and not policy.pricing:
            return QuickItemDecider(policy, policy.scorer)
        return None

    def _codes(self, names: Any) -> Ints | None:
        """Return the code of each id in a list or in `a|b|c`, or None if any is not plain."""
        if names is None:
            names = []
        elif isinstance(names, str) and not names.startswith("["):
            names = names.split("|")
        if not isinstance(names, list | tuple) or not set(map(type, names)) <= {str, int}:
            return None
        items = self.scorer.items
        texts = list(map(str, names))
        codes = items.codes(texts)
        if any(texts[index] != texts[index].strip() for index in np.flatnonzero(codes < 0)):
            return None
        return codes

    def _read(self, context: Mapping[str, Any], eligible: Any) -> _PlainContext | None:
        """Code a context, or return None if anything in it is missing, not plain or spelled otherwise."""
        schema = self.policy.schema
        if any(self.column_names.get(key(str(name)), name) != name for name in context):
            return None
        item = self._codes([context.get(str(schema.item))])
        history = self._codes(next((context[name] for name in schema.history_names if name in context), None))
        excluded = self._codes(context.get(EXCLUDE))
        offered = self._codes(eligible)
        if item is None or history is None or excluded is None or offered is None or (offered < 0).any():
            return None
        if len(set(offered.tolist())) < len(offered):
            return None
        return _PlainContext(np.append(item, history[::-1]), offered if len(offered) else None, excluded)

    def decide(
        self, context: Mapping[str, Any], eligible: Any, explore: float, draws: Floats
    ) -> tuple[list[str], list[float]] | None:
        """Return distinct items and the propensity of each given those before it, or None to decline.

        Args:
            context: The item, and any history and items to exclude, by their columns' names.
            eligible: The ids of the items to choose among, or None for the policy's own choice.
            explore: The share of exploration.
            draws: A uniform number from 0 to 1 for each item to draw.
        """
        plain = self._read(context, eligible)
        if plain is None:
            return None
        scorer = self.scorer
        candidates = plain.eligible
        if candidates is None and scorer.support is not None:
            supported = scorer.support[plain.played[:1]].codes
            candidates = supported if len(supported) else None
        removed = np.append(plain.excluded, plain.played) if scorer.skips_seen else plain.excluded
        removed = removed[removed >= 0]
        if candidates is None:
            closed_slots = np.unique(removed)
        else:
            closed_slots = np.flatnonzero((candidates[:, None] == removed).any(axis=1))
        width = len(scorer.items) if candidates is None else len(candidates)
        if width - len(closed_slots) < len(draws):  # the batch knows what to do when items run out
            return None

        played = plain.played[None]
        if scorer.is_unordered:
            played = scorer.in_fixed_order(played[:, : 1 + MOST_MEMORY])
        queries = Queries(played[:, 0], played[:, 1 : 1 + min(scorer.tables.reach, MOST_MEMORY)])
        scores = scorer.tables.scores(queries, None if candidates is None else candidates[None])[0]
        urn = Urn(scores, self.policy.temperature, closed_slots)
        slots, propensities = zip(*(urn.take(draw, explore) for draw in draws.tolist()), strict=True)
        codes = slots if candidates is None else candidates[list(slots)]
        return [scorer.items[code] for code in codes], list(propensities)
