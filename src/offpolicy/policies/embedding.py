"""Scores from an embedding of the current item, of those before it, and of the listener."""

from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Self

import numpy as np

from offpolicy.actions import CHOICE
from offpolicy.actions.base import ActionSpace
from offpolicy.data.arrays import Bools, Floats, Ints, Table, sigmoid
from offpolicy.data.ids import Ids, Sets, Vocabulary
from offpolicy.data.notices import listed
from offpolicy.logs.batches.histories import HISTORY, Histories
from offpolicy.logs.batches.rows import Contexts
from offpolicy.models.encoding.descriptions import Catalogue, Descriptions
from offpolicy.models.encoding.rows import Encoding
from offpolicy.models.encoding.users import UserEncoder
from offpolicy.models.scoring.embedding import EmbeddingTables, Queries
from offpolicy.policies.drift import changed_features, unknown_offers
from offpolicy.policies.policy import StochasticPolicy
from offpolicy.policies.scorer import Scorer, Scoring

ITEM_TABLES = ("context", "action", "bias", "earlier")


def queries_of(contexts: Contexts, items: Vocabulary, memory: int, listener: UserEncoder | None) -> Queries:
    """Contexts with no features at all stand for a listener of whom nothing is known."""
    return Queries(
        contexts.items_in(items),
        contexts.history.codes_in(items, memory) if contexts.history and memory else None,
        listener.encode(contexts) if listener and contexts.features else None,
    )


@dataclass(frozen=True, eq=False)
class Embedded(Scorer):
    """What an embedding policy and its reward model share."""

    items: Vocabulary
    tables: EmbeddingTables
    _: KW_ONLY
    listener: UserEncoder | None = None
    descriptions: Descriptions | None = None

    @property
    def actions(self) -> Vocabulary:
        return self.items

    def queries(self, contexts: Contexts) -> Queries:
        return queries_of(contexts, self.items, self.tables.memory, self.listener)

    def by_item(self) -> dict[str, Floats]:
        """Every table that has a row for each item."""
        return {name: one for name in ITEM_TABLES if (one := getattr(self.tables, name)) is not None}

    def _grown(self, items: Vocabulary, by_item: Mapping[str, Floats]) -> Self:
        ours: dict[str, Any] = {name: by_item[name] for name in ITEM_TABLES if name in by_item}
        return replace(self, items=items, tables=replace(self.tables, **ours))

    def described(self, catalogue: Catalogue, met: Bools, table: Table) -> Self:
        """Learn what descriptions say from the items that were `met`, and add the table's others."""
        descriptions = Descriptions.fit(catalogue, met, self.by_item())
        return replace(self, descriptions=descriptions).with_actions(table)

    def with_actions(self, table: Table) -> Self:
        """Add the table's items, and update the descriptions of those already known."""
        assert self.descriptions is not None
        items = self.items.extended(Vocabulary(table.column(0).combine_chunks()))
        catalogue = self.descriptions.catalogue.with_rows(items, table)
        descriptions, by_item = self.descriptions.redescribed(catalogue, self.by_item())
        return replace(self._grown(items, by_item), descriptions=descriptions)

    def record(self) -> dict[str, Any]:
        return {
            "actions": self.items.tolist(),
            "tables": {name: part for name, part in vars(self.tables).items() if part is not None},
            "features": self.listener and self.listener.record(),
            "descriptions": self.descriptions and self.descriptions.record(),
        }

    def _completed(self, record: Mapping[str, Any]) -> Self:
        """With the parts that a file may lack."""
        listener = UserEncoder.restore(record["features"]) if record.get("features") else None
        if any(len(one) != len(self.items) + 1 for one in self.by_item().values()):
            raise ValueError("its parts do not fit together")
        self.tables.check(listener.width if listener else 0)
        described = record.get("descriptions")
        descriptions = Descriptions.restore(described, self.by_item()) if described else None
        return replace(self, listener=listener, descriptions=descriptions)


@dataclass(frozen=True, eq=False)
class EmbeddingScorer(Embedded):
    support: Sets | None = None
    """For each item, and last for an unknown one, the actions that it may be followed by; empty for any."""
    vectors: Mapping[str, Floats] = field(default_factory=dict)
    """By domain, for users to look at; no score depends on them."""
    mean_reward: float | None = None
    """Of the log that it learned from: a reward above it counted as +1, any other as -1."""

    def prepare(self, contexts: Contexts) -> Scoring:
        queries, support = self.queries(contexts), self.support
        return Scoring(
            self.items,
            lambda rows, eligible: self.tables.scores(queries[rows], eligible),
            None if support is None else lambda: support[queries.item],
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
        if (
            contexts.item
            and contexts.history
            and (doubt := contexts.history.doubt(contexts.item, self.items))
        ):
            found[HISTORY] = doubt
        if self.listener and contexts.features:
            encoding = Encoding(CHOICE, self.listener.encoder, self.items, None, self.listener.encoder)
            found |= changed_features(encoding, replace(contexts, item=None))
        return found

    def by_item(self) -> dict[str, Floats]:
        return super().by_item() | dict(self.vectors)

    def _grown(self, items: Vocabulary, by_item: Mapping[str, Floats]) -> Self:
        added, support = (0, len(items) - len(self.items)), self.support
        return replace(
            super()._grown(items, by_item),
            support=support and Sets(np.pad(support.offsets, added, "edge"), support.codes, items),
            vectors={domain: by_item[domain] for domain in self.vectors},
        )

    def record(self) -> dict[str, Any]:
        return {
            "type": "embedding",
            **super().record(),
            "support": self.support and {"offsets": self.support.offsets, "codes": self.support.codes},
            "vectors": dict(self.vectors),
            "mean_reward": self.mean_reward,
        }

    @staticmethod
    def restore(record: Mapping[str, Any], space: ActionSpace) -> "EmbeddingScorer":
        items, tables, listed = (
            Vocabulary(record["actions"]),
            EmbeddingTables(**record["tables"]),
            record["support"],
        )
        support = listed and Sets(listed["offsets"], listed["codes"], items)
        if support is not None and not _is_sound(support, len(items)):
            raise ValueError("its parts do not fit together")
        return EmbeddingScorer(
            items, tables, support, record["vectors"], record.get("mean_reward")
        )._completed(record)


def _is_sound(support: Sets, items: int) -> bool:
    ends = support.offsets[[0, -1]].tolist() == [0, len(support.codes)]
    sizes = len(support.sizes) == items + 1 and (support.sizes >= 0).all()
    return bool(ends and sizes and np.isin(support.codes, range(items)).all())


def stream(policy: StochasticPolicy, start: Contexts, length: int, rng: np.random.Generator) -> Iterator[str]:
    """From one context, whose history then grows.

    Nothing comes twice while the policy has anything else to offer; a sharp one would soon loop.
    """
    items, before = policy.actions, start.history
    earlier = before.into(items).codes[0] if before else []
    played = np.array([*start.items_in(items), *earlier], np.int32)  # the latest first
    for _ in range(length):
        contexts = replace(start, item=Ids(played[:1], items), history=Histories(played[None, 1:], items))
        ((_, offered),) = next(policy.runs(contexts))
        codes = np.arange(len(items)) if offered.eligible is None else offered.eligible
        fresh = np.where(np.isin(codes, played), -np.inf, offered.scores)
        if np.isfinite(fresh).any():
            offered = policy.space.distribution(fresh, offered.vocabulary, offered.eligible)
        name = str(offered.sample(rng.random(1)).actions[0].as_py())
        played = np.insert(played, 0, items.code(name))
        yield name


@dataclass(frozen=True, eq=False)
class PairRewardScorer(Embedded):
    """An embedding's reward model: offset + span · link(its score + the item's and the listener's level)."""

    level: Floats
    offset: float
    span: float
    binary: bool
    moods: Floats | None = None
    """What each encoded feature adds to the level."""

    def rewards(self, queries: Queries, eligible: Ints | None) -> Floats:
        level = self.level[queries.item]
        if self.moods is not None and queries.listener is not None:
            level = level + queries.listener @ self.moods
        z = self.tables.scores(queries, eligible) + level[:, None]
        return self.offset + self.span * (sigmoid(z) if self.binary else z)

    def prepare(self, contexts: Contexts) -> Scoring:
        queries = self.queries(contexts)
        return Scoring(
            self.items, lambda rows, eligible: self.rewards(queries[rows], eligible), scores_unknown=True
        )

    def by_item(self) -> dict[str, Floats]:
        return super().by_item() | {"level": self.level}

    def _grown(self, items: Vocabulary, by_item: Mapping[str, Floats]) -> Self:
        return replace(super()._grown(items, by_item), level=by_item["level"])

    def record(self) -> dict[str, Any]:
        link = {name: getattr(self, name) for name in ("level", "offset", "span", "binary", "moods")}
        return {"type": "pair rewards", **super().record(), **link}

    @staticmethod
    def restore(record: Mapping[str, Any], space: ActionSpace) -> "PairRewardScorer":
        items, tables = Vocabulary(record["actions"]), EmbeddingTables(**record["tables"])
        level, offset, span, binary = (record[name] for name in ("level", "offset", "span", "binary"))
        return PairRewardScorer(items, tables, level, offset, span, binary, record.get("moods"))._completed(
            record
        )
