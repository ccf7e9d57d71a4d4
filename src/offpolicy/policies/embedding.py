"""Scores from an embedding of the current item."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from offpolicy.actions.base import ActionSpace
from offpolicy.data.arrays import Floats, Ints, sigmoid
from offpolicy.data.ids import Ids, Sets, Vocabulary
from offpolicy.data.notices import listed
from offpolicy.logs.rows import Contexts
from offpolicy.models.embedding import Tables
from offpolicy.policies.drift import unknown_offers
from offpolicy.policies.policy import StochasticPolicy
from offpolicy.policies.scorer import Scorer, Scoring


@dataclass(frozen=True, eq=False)
class EmbeddingScorer(Scorer):
    items: Vocabulary
    tables: Tables
    support: Sets | None = None
    """For each item, and last for an unknown one, the actions that it may be followed by; empty for any."""
    vectors: Mapping[str, Floats] = field(default_factory=dict)
    """By domain, for users to look at; no score depends on them."""
    mean_reward: float | None = None
    """Of the log that it learned from: a reward above it counted as +1, any other as -1."""

    @property
    def actions(self) -> Vocabulary:
        return self.items

    def prepare(self, contexts: Contexts) -> Scoring:
        items, support = contexts.items_in(self.items), self.support
        return Scoring(
            self.items,
            lambda rows, offers: self.tables.scores(items[rows], offers),
            None if support is None else lambda: support[items],
            scores_unknown=True,
        )

    def drift(self, contexts: Contexts) -> dict[str, str]:
        found = unknown_offers(contexts.eligible, self.items, are_scored=True)
        if contexts.item and len(contexts.item.used()) and (contexts.items_in(self.items) < 0).all():
            found["item"] = (
                f"The policy has met none of these items, such as "
                f"{listed(contexts.item.used().tolist()[:3])}, "
                "so it plays its general favourites."
            )
        return found

    def record(self) -> dict[str, Any]:
        return {
            "type": "embedding",
            "actions": self.items.tolist(),
            "tables": vars(self.tables),
            "support": self.support and {"offsets": self.support.offsets, "codes": self.support.codes},
            "vectors": dict(self.vectors),
            "mean_reward": self.mean_reward,
        }

    @staticmethod
    def restore(record: Mapping[str, Any], space: ActionSpace) -> "EmbeddingScorer":
        items, tables, listed = Vocabulary(record["actions"]), Tables(**record["tables"]), record["support"]
        support = listed and Sets(listed["offsets"], listed["codes"], items)
        parts = tables.context, tables.action, tables.bias, *record["vectors"].values()
        fits = all(len(part) == len(items) + 1 for part in parts)
        if not fits or (support is not None and not _is_sound(support, len(items))):
            raise ValueError("its parts do not fit together")
        return EmbeddingScorer(items, tables, support, record["vectors"], record.get("mean_reward"))


def _is_sound(support: Sets, items: int) -> bool:
    ends = support.offsets[[0, -1]].tolist() == [0, len(support.codes)]
    sizes = len(support.sizes) == items + 1 and (support.sizes >= 0).all()
    return bool(ends and sizes and np.isin(support.codes, range(items)).all())


def stream(policy: StochasticPolicy, item: str, length: int, rng: np.random.Generator) -> Iterator[str]:
    """Nothing comes twice while the policy has anything else to offer; a sharp one would soon loop."""
    played = [policy.actions.code(item)]
    for _ in range(length):
        contexts = Contexts(np.zeros(1, int), item=Ids(np.array(played[-1:]), policy.actions))
        ((_, offered),) = next(policy.runs(contexts))
        codes = np.arange(len(policy.actions)) if offered.offers is None else offered.offers
        fresh = np.where(np.isin(codes, played), -np.inf, offered.scores)
        if np.isfinite(fresh).any():
            offered = policy.space.distribution(fresh, offered.vocabulary, offered.offers)
        name = str(offered.sample(rng.random(1)).actions[0].as_py())
        played.append(policy.actions.code(name))
        yield name


@dataclass(frozen=True, eq=False)
class PairRewardScorer(Scorer):
    """An embedding's reward model: offset + span · link(its score + the item's level)."""

    items: Vocabulary
    tables: Tables
    level: Floats
    offset: float
    span: float
    binary: bool

    @property
    def actions(self) -> Vocabulary:
        return self.items

    def prepare(self, contexts: Contexts) -> Scoring:
        items = contexts.items_in(self.items)

        def score(rows: Ints, offers: Ints | None) -> Floats:
            z = self.tables.scores(items[rows], offers) + self.level[items[rows], None]
            return self.offset + self.span * (sigmoid(z) if self.binary else z)

        return Scoring(self.items, score, scores_unknown=True)

    def record(self) -> dict[str, Any]:
        parts = {name: part for name, part in vars(self).items() if name != "items"}
        return {"type": "pair rewards", **parts, "tables": vars(self.tables)}

    @staticmethod
    def restore(record: Mapping[str, Any], space: ActionSpace) -> "PairRewardScorer":
        link = (record[name] for name in ("level", "offset", "span", "binary"))
        return PairRewardScorer(Vocabulary(record["actions"]), Tables(**record["tables"]), *link)
