"""What an item log knows of each decision beside its item: the history, user features and item features."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from offpolicy.data.arrays import Floats, Index, Ints, Table
from offpolicy.data.cells.kinds import Kinds
from offpolicy.data.ids import Vocabulary
from offpolicy.learning.embeddings.reward import terms
from offpolicy.learning.items.prior import Prior
from offpolicy.logs.batches.histories import MOST_MEMORY
from offpolicy.logs.batches.rows import Contexts
from offpolicy.models.encoding.descriptions import Catalogue
from offpolicy.models.encoding.users import UserEncoder
from offpolicy.models.scoring.embedding import EmbeddingTables, Queries
from offpolicy.policies.embedding import queries_of

ENCODER_ROWS = 200_000
"""The most rows from which the encoding of user features is fitted."""


@dataclass(frozen=True)
class ItemContexts:
    """The contexts of an item log's training rows, and the encoders of their features.

    Attributes:
        contexts: The context of each row.
        items: All the items that get a vector.
        memory: The number of earlier items to look at; 0 if the log has no usable history.
        kinds: The user features that a policy may use, with their kinds.
        action_features: The table that describes the items, if there is one.
        prior: The policy that a warm start goes on from, if any.
    """

    contexts: Contexts
    items: Vocabulary
    memory: int
    kinds: Kinds
    action_features: Table | None
    prior: Prior | None = None

    @cached_property
    def _sample(self) -> Contexts:
        return self.contexts[:: len(self.contexts) // ENCODER_ROWS + 1]

    @cached_property
    def user_encoder(self) -> UserEncoder | None:
        """The encoder of all the user features, or None if there are none. A warm start keeps its own."""
        return self.inherited_encoder or UserEncoder.fit(self._sample, self.kinds)

    @property
    def inherited_encoder(self) -> UserEncoder | None:
        """The encoder of the user features that a warm start already has weights for."""
        return self.prior.scorer.listener if self.prior else None

    @property
    def fits_history_vectors(self) -> bool:
        """Whether earlier items get vectors. An earlier reward model has its own, which are not added to."""
        return self.memory > 0 and (self.prior is None or self.prior.reward_span is None)

    def user_encoder_of(self, features: Collection[str]) -> UserEncoder | None:
        """Return an encoder of only these features, which gives them the same columns as `user_encoder`."""
        kinds = {name: kind for name, kind in self.kinds.items() if name in features}
        return UserEncoder.fit(self._sample, kinds, among=self.user_encoder)

    @cached_property
    def catalogue(self) -> Catalogue | None:
        """The encoded features of the items, or None if there are none."""
        return None if self.action_features is None else Catalogue.of(self.items, self.action_features)

    @property
    def has_only_items(self) -> bool:
        """Whether there is no history, no user feature and no item feature to learn from."""
        return not (self.memory or self.user_encoder or self.catalogue)

    def queries(self, rows: Index) -> Queries:
        """Return the contexts of these rows, encoded as an embedding scores them."""
        contexts = replace(self.contexts, eligible=None)[rows]
        reach = min(self.prior.scorer.tables.reach, MOST_MEMORY) if self.prior else 0
        return queries_of(contexts, self.items, max(self.memory, reach), self.user_encoder)

    @cached_property
    def _feature_vectors(self) -> Floats | None:
        """A vector for each item that is made of its features, or None if those give no such vector."""
        if not self.catalogue:
            return None
        vectors = self.catalogue.traits()
        return vectors if vectors.shape[1] else None

    def reward_terms(
        self, item_vectors: Sequence[Floats], demos: EmbeddingTables | None, action: Ints
    ) -> list[terms.RewardTerm]:
        """Return every term that is worth trying in the reward model, those with the fewest weights first.

        Args:
            item_vectors: Tables of a vector for each item, such as the demos' embedding.
            demos: The demos' model of what follows a history, if there is one.
            action: The logged action of each row.
        """
        described = self._feature_vectors
        spaces = list(item_vectors) if described is None else [described, *item_vectors]
        candidates: list[terms.RewardTerm] = []
        if self.memory:
            candidates.append(terms.HistoryRepeats(self.memory))
        if self.fits_history_vectors:
            candidates += [terms.HistorySimilarity(self.memory, space) for space in spaces]
            if demos:
                candidates.append(terms.DemoScore(demos))
        if self.catalogue and described is not None:
            candidates.append(terms.TraitSimilarity(described))
            candidates.append(terms.ItemMainEffect(self.catalogue.rows))
            candidates.append(terms.TraitInteraction(described))
        if self.user_encoder:
            candidates += self._user_terms(self.user_encoder, spaces, action)
        return candidates

    def _user_terms(
        self, encoder: UserEncoder, spaces: Sequence[Floats], action: Ints
    ) -> list[terms.RewardTerm]:
        """Return the user features' main effect, and their interactions with vectors and single items."""
        encoded = encoder.encode(self._sample)
        mean = np.asarray(encoded.mean(axis=0))
        columns = np.arange(1, encoder.width)  # the first is the constant
        nonzero_counts = (encoded != 0).sum(axis=0)[1:]
        commonest = np.argsort(-nonzero_counts, kind="stable")[: terms.MOST_CROSSED_COLUMNS]
        action_counts = np.bincount(action, minlength=len(self.items) + 1)
        return [
            terms.UserMainEffect(mean, columns),
            *(terms.UserItemInteraction(mean, columns, space) for space in spaces),
            terms.UserItemIdInteraction(mean, columns[commonest], action_counts),
        ]
