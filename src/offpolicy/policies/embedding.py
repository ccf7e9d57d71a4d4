"""Scores from an embedding of the current item, of those before it, and of the user's features."""

from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from offpolicy.actions import CHOICE
from offpolicy.actions.base import ActionSpace
from offpolicy.data.arrays import Bools, Floats, Ints, Table, sigmoid
from offpolicy.data.ids import Ids, Sets, Vocabulary
from offpolicy.data.notices import listed
from offpolicy.logs.batches.histories import HISTORY, MOST_MEMORY, Histories
from offpolicy.logs.batches.rows import Contexts
from offpolicy.models.encoding.action_features import actions_in
from offpolicy.models.encoding.descriptions import Catalogue, Descriptions
from offpolicy.models.encoding.rows import Encoding
from offpolicy.models.encoding.users import UserEncoder
from offpolicy.models.scoring.embedding import EmbeddingTables, Queries, latest_plays
from offpolicy.models.scoring.links import Links
from offpolicy.models.scoring.records import Record, require_consistent, to_record
from offpolicy.policies.demo_training import DemoTraining
from offpolicy.policies.drift import changed_features, unknown_eligible
from offpolicy.policies.policy import StochasticPolicy
from offpolicy.policies.scorer import Scorer, Scoring

ITEM_TABLES = ("context", "action", "bias", "earlier")
"""The fields of `EmbeddingTables` that have a row for each item."""


def queries_of(contexts: Contexts, items: Vocabulary, memory: int, listener: UserEncoder | None) -> Queries:
    """Encode contexts for an embedding.

    Args:
        contexts: The contexts. With no features at all, they stand for a user of whom nothing is known.
        items: The vocabulary of the embedding's tables.
        memory: How many earlier items it looks at.
        listener: The encoder of its user features, if it has any.
    """
    return Queries(
        item=contexts.items_in(items),
        history=contexts.history.codes_in(items, memory) if contexts.history and memory else None,
        listener=listener.encode(contexts) if listener and contexts.features else None,
        position=contexts.position,
    )


@dataclass(frozen=True, eq=False)
class ItemScorer(Scorer):
    """What an embedding policy and its reward model share.

    Attributes:
        items: The items that the tables have rows for.
        tables: The weights.
        listener: The encoder of the user features, if it uses any.
        descriptions: The maps from action features to rows of the tables, if the items were described.
    """

    items: Vocabulary
    tables: EmbeddingTables
    _: KW_ONLY
    listener: UserEncoder | None = None
    descriptions: Descriptions | None = None

    @property
    def actions(self) -> Vocabulary:
        """The items, any of which may be played next."""
        return self.items

    def queries(self, contexts: Contexts) -> Queries:
        """Encode contexts for these tables."""
        return queries_of(contexts, self.items, self.tables.reach, self.listener)

    def item_tables(self) -> dict[str, Floats]:
        """Return every array that has a row for each item, by name."""
        tables = {name: getattr(self.tables, name) for name in ITEM_TABLES}
        return {name: table for name, table in tables.items() if table is not None}

    def _with_item_tables(self, items: Vocabulary, item_tables: Mapping[str, Floats]) -> Self:
        """Return the scorer for more items, given each of `item_tables()` with a row for every one."""
        replaced: dict[str, Any] = {name: item_tables[name] for name in ITEM_TABLES if name in item_tables}
        return replace(self, items=items, tables=replace(self.tables, **replaced))

    def described(self, catalogue: Catalogue, met: Bools, table: Table) -> Self:
        """Learn what descriptions say from the items that were `met`, and add the table's other items."""
        descriptions = Descriptions.fit(catalogue, met, self.item_tables())
        return replace(self, descriptions=descriptions).with_actions(table)

    def with_actions(self, table: Table) -> Self:
        """Add the items in a table of action features, and update the descriptions of those already known."""
        assert self.descriptions is not None
        items = self.items.extended(actions_in(table))
        catalogue = self.descriptions.catalogue.updated(items, table)
        descriptions, item_tables = self.descriptions.redescribed(catalogue, self.item_tables())
        return replace(self._with_item_tables(items, item_tables), descriptions=descriptions)

    def record(self) -> dict[str, Any]:
        """Return the shared fields as a policy file holds them."""
        tables = to_record(self.tables, links=self.tables.links and self.tables.links.record())
        return {
            "actions": self.items.tolist(),
            "tables": {name: table for name, table in tables.items() if table is not None},
            "features": self.listener and self.listener.record(),
            "descriptions": self.descriptions and self.descriptions.record(),
        }

    def _with_optional_parts(self, record: Record) -> Self:
        """Read the user features and the descriptions, which a file may lack, and check all the shapes."""
        users = UserEncoder.restore(record["features"]) if record.get("features") else None
        require_consistent(all(len(table) == len(self.items) + 1 for table in self.item_tables().values()))
        self.tables.check(users.width if users else 0)
        descriptions = None
        if record.get("descriptions"):
            descriptions = Descriptions.restore(record["descriptions"], self.item_tables())
        return replace(self, listener=users, descriptions=descriptions)


@dataclass(frozen=True, eq=False)
class EmbeddingScorer(ItemScorer):
    """An embedding whose scores are a policy's log-odds of each next item.

    Attributes:
        support: For each item, and last for an unknown one, the actions that may follow it where a row lists
            none. An empty set, or None, allows any.
        vectors: The items' vectors in each domain, for users to look at. No score depends on them.
        mean_reward: The mean of the log that it learned from. A reward above it counted as +1, and any
            other as -1.
        skips_seen: Whether the current item and all before it are passed over.
        is_unordered: Whether the current item and its history are one basket, whose order means nothing.
        training: The state in which its training ended, if it learned from demos alone by counts too.
    """

    support: Sets | None = None
    vectors: Mapping[str, Floats] = field(default_factory=dict)
    mean_reward: float | None = None
    skips_seen: bool = False
    is_unordered: bool = False
    training: DemoTraining | None = None

    @staticmethod
    def in_fixed_order(played: Ints) -> Ints:
        """Return each row's distinct known items, by falling code and padded with -1, in the same shape."""
        return -np.sort(-latest_plays(played[:, 0], played[:, 1:]), axis=1)

    def queries(self, contexts: Contexts) -> Queries:
        """Encode contexts for these tables. A basket gives the same queries in any order."""
        if not self.is_unordered:
            return super().queries(contexts)
        played = self.in_fixed_order(queries_of(contexts, self.items, MOST_MEMORY, None).played)
        return Queries(played[:, 0], played[:, 1:])

    @cached_property
    def directions(self) -> Floats:
        """A vector of length 1 for each item, whose products with the others say how alike the items are.

        Two items are alike if they follow the same items and lead to the same items. Popularity lies in the
        biases, in the vectors' lengths and in the direction that they all share, so all three are left out.
        """
        roles = [self.tables.action, self.tables.context]
        halves = [_unit_rows(table[:-1] - table[:-1].mean(axis=0)) for table in roles]
        return _unit_rows(np.hstack(halves))

    def prepare(self, contexts: Contexts) -> Scoring:
        """Encode a batch of contexts."""
        queries = self.queries(contexts)
        support = self.support
        return Scoring(
            self.items,
            score=lambda rows, eligible: self.tables.scores(queries[rows], eligible),
            default_eligible=None if support is None else lambda: support[queries.item],
            scores_unknown=True,
            ignores_eligible=True,
            seen=seen_items(contexts) if self.skips_seen else None,
        )

    def drift(self, contexts: Contexts) -> dict[str, str]:
        """Report unknown eligible actions and items, doubtful histories, and changed user features."""
        messages = unknown_eligible(contexts.eligible, self.items, are_scored=True)
        item = contexts.item
        if item and len(item.used()) and (contexts.items_in(self.items) < 0).all():
            messages["item"] = (
                f"The policy has met none of these items, such as {listed(item.used().tolist()[:3])}, "
                "so it plays its general favourites."
            )
        doubt = contexts.history.doubt(item, self.items) if item and contexts.history else None
        if doubt:
            messages[HISTORY] = doubt
        if self.listener and contexts.features:
            encoder = self.listener.encoder
            contexts_only = Encoding(
                CHOICE, encoder, self.items, action_features=None, action_encoder=encoder
            )
            messages |= changed_features(contexts_only, replace(contexts, item=None))
        return messages

    def item_tables(self) -> dict[str, Floats]:
        """Return every array that has a row for each item, the vectors for users to look at included."""
        return super().item_tables() | dict(self.vectors)

    def _with_item_tables(self, items: Vocabulary, item_tables: Mapping[str, Floats]) -> Self:
        """Return the scorer for more items. A new one may be followed by any action."""
        support = self.support
        if support:
            offsets = np.pad(support.offsets, (0, len(items) - len(self.items)), "edge")
            support = Sets(offsets, support.codes, items)
        return replace(
            super()._with_item_tables(items, item_tables),
            support=support,
            vectors={domain: item_tables[domain] for domain in self.vectors},
        )

    def record(self) -> dict[str, Any]:
        """Return the scorer as a policy file holds it."""
        return {
            "type": "embedding",
            **super().record(),
            "support": self.support and {"offsets": self.support.offsets, "codes": self.support.codes},
            "vectors": dict(self.vectors),
            "mean_reward": self.mean_reward,
            "skips_seen": self.skips_seen,
            "is_unordered": self.is_unordered,
            "training": self.training and self.training.record(),
        }

    @staticmethod
    def restore(record: Record, space: ActionSpace) -> "EmbeddingScorer":
        """Read the scorer from a policy file."""
        items = Vocabulary(record["actions"])
        scorer = EmbeddingScorer(
            items=items,
            tables=_restore_tables(record),
            support=None if record["support"] is None else _restore_support(record["support"], items),
            vectors=record["vectors"],
            mean_reward=record.get("mean_reward"),
            skips_seen=bool(record.get("skips_seen")),
            is_unordered=bool(record.get("is_unordered")),
            training=DemoTraining.restore(record["training"], len(items)) if record.get("training") else None,
        )
        return scorer._with_optional_parts(record)


def _unit_rows(table: Floats) -> Floats:
    """Scale each row of a table to the length 1, in place, and return the table. Zeros stay as they are."""
    table /= np.sqrt(np.einsum("nd,nd->n", table, table))[:, None] + np.float32(1e-12)
    return table


def seen_items(contexts: Contexts) -> Sets:
    """Return the current item of each row and all before it, whether or not a policy knows them."""
    item = contexts.item
    assert item is not None
    rows = np.arange(len(contexts))
    if contexts.history is None:
        return Sets.from_pairs(len(rows), rows, item.codes, item.vocabulary)
    earlier = contexts.history.members()
    vocabulary = earlier.vocabulary
    if vocabulary is not item.vocabulary:
        vocabulary = vocabulary.extended(item.used())
    owners = np.append(rows, earlier.owners())
    return Sets.from_pairs(
        len(rows), owners, np.append(item.into(vocabulary).codes, earlier.codes), vocabulary
    )


def _restore_tables(record: Record) -> EmbeddingTables:
    """Read the tables from the record of their scorer."""
    tables = dict(record["tables"])
    if "links" in tables:
        tables["links"] = Links.restore(tables["links"], len(record["actions"]))
    return EmbeddingTables(**tables)


def _restore_support(record: Record, items: Vocabulary) -> Sets:
    """Read the support from a policy file, and check that it has a set of known items for each item."""
    support = Sets(record["offsets"], record["codes"], items)
    require_consistent(support.offsets[[0, -1]].tolist() == [0, len(support.codes)])
    require_consistent(len(support.sizes) == len(items) + 1)
    require_consistent(bool((support.sizes >= 0).all()))
    require_consistent(bool(np.isin(support.codes, range(len(items))).all()))
    return support


def stream(policy: StochasticPolicy, start: Contexts, length: int, rng: np.random.Generator) -> Iterator[str]:
    """Draw `length` items one after another from one context, whose history grows with each.

    Nothing comes twice while the policy has anything else to choose, since a sharp one would soon loop.
    """
    items = policy.actions
    earlier = start.history.into(items).codes[0] if start.history else []
    played = np.array([*start.items_in(items), *earlier], np.int32)  # the latest first
    for _ in range(length):
        contexts = replace(start, item=Ids(played[:1], items), history=Histories(played[None, 1:], items))
        ((_, distribution),) = next(policy.runs(contexts))
        codes = np.arange(len(items)) if distribution.eligible is None else distribution.eligible
        unplayed_scores = np.where(np.isin(codes, played), -np.inf, distribution.scores)
        if np.isfinite(unplayed_scores).any():
            distribution = policy.space.distribution(
                unplayed_scores, distribution.vocabulary, distribution.eligible
            )
        name = str(distribution.sample(rng.random(1)).actions[0].as_py())
        played = np.insert(played, 0, items.code(name))
        yield name


@dataclass(frozen=True, eq=False)
class PairRewardScorer(ItemScorer):
    """An embedding that predicts the reward: offset + span · link(its score + the main effects).

    Attributes:
        level: The main effect of each current item, and last that of an unknown one.
        offset: What is added to the prediction, to return it to the rewards' scale.
        span: What the prediction is multiplied by before that.
        binary: Whether the link is logistic, and not the identity.
        moods: The main effect of each encoded user feature, if it has any.
        positions: The main effect of each position in a slate, against the top one. Lower ones get the last.
    """

    level: Floats
    offset: float
    span: float
    binary: bool
    moods: Floats | None = None
    positions: Floats | None = None

    def rewards(self, queries: Queries, eligible: Ints | None) -> Floats:
        """Predict the reward of these padded codes in each row, or of every item for None."""
        main_effects = self.level[queries.item]
        if self.moods is not None and queries.listener is not None:
            main_effects = main_effects + queries.listener @ self.moods
        if self.positions is not None and queries.position is not None:
            main_effects = main_effects + self.positions.take(queries.position, mode="clip")
        margins = self.tables.scores(queries, eligible) + main_effects[:, None]
        return self.offset + self.span * (sigmoid(margins) if self.binary else margins)

    def prepare(self, contexts: Contexts) -> Scoring:
        """Encode a batch of contexts. The scores are then expected rewards."""
        queries = self.queries(contexts)
        return Scoring(
            self.items, lambda rows, eligible: self.rewards(queries[rows], eligible), scores_unknown=True
        )

    def item_tables(self) -> dict[str, Floats]:
        """Return every array that has a row for each item, their main effects included."""
        return super().item_tables() | {"level": self.level}

    def _with_item_tables(self, items: Vocabulary, item_tables: Mapping[str, Floats]) -> Self:
        """Return the scorer for more items, with their main effects."""
        return replace(super()._with_item_tables(items, item_tables), level=item_tables["level"])

    def record(self) -> dict[str, Any]:
        """Return the scorer as a policy file holds it."""
        return {
            "type": "pair rewards",
            **super().record(),
            "level": self.level,
            "offset": self.offset,
            "span": self.span,
            "binary": self.binary,
            "moods": self.moods,
            "positions": self.positions,
        }

    @staticmethod
    def restore(record: Record, space: ActionSpace) -> "PairRewardScorer":
        """Read the scorer from a policy file."""
        scorer = PairRewardScorer(
            items=Vocabulary(record["actions"]),
            tables=_restore_tables(record),
            level=record["level"],
            offset=record["offset"],
            span=record["span"],
            binary=record["binary"],
            moods=record.get("moods"),
            positions=record.get("positions"),
        )
        return scorer._with_optional_parts(record)
