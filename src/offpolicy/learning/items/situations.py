"""What an item log knows of each decision beside its item: the history, the listener, the descriptions."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from offpolicy.data.arrays import Floats, Index, Ints, Table
from offpolicy.data.cells.parse import Kinds
from offpolicy.data.ids import Vocabulary
from offpolicy.learning.embeddings.reward import terms
from offpolicy.logs.batches.rows import Contexts
from offpolicy.models.encoding.descriptions import Catalogue
from offpolicy.models.encoding.users import UserEncoder
from offpolicy.models.scoring.embedding import EmbeddingTables, Queries
from offpolicy.policies.embedding import queries_of

ENCODER_ROWS = 200_000


@dataclass(frozen=True)
class Situations:
    contexts: Contexts
    items: Vocabulary
    memory: int
    """0 where the log has no history."""
    kinds: Kinds
    action_features: Table | None

    @cached_property
    def _some(self) -> Contexts:
        return self.contexts[:: len(self.contexts) // ENCODER_ROWS + 1]

    @cached_property
    def listener(self) -> UserEncoder | None:
        return UserEncoder.fit(self._some, self.kinds)

    def listener_of(self, features: Collection[str]) -> UserEncoder | None:
        kinds = {name: kind for name, kind in self.kinds.items() if name in features}
        return UserEncoder.fit(self._some, kinds, among=self.listener)

    @cached_property
    def catalogue(self) -> Catalogue | None:
        return None if self.action_features is None else Catalogue.of(self.items, self.action_features)

    @property
    def are_bare(self) -> bool:
        return not (self.memory or self.listener or self.catalogue)

    def queries(self, rows: Index) -> Queries:
        return queries_of(replace(self.contexts, eligible=None)[rows], self.items, self.memory, self.listener)

    @cached_property
    def _traits(self) -> list[Floats]:
        return [traits] if self.catalogue and (traits := self.catalogue.traits()).shape[1] else []

    def terms(
        self, spaces: Sequence[Floats], demos: EmbeddingTables | None, action: Ints
    ) -> list[terms.Term]:
        """All that are worth trying, those with the fewest weights first."""
        spaces, found = [*self._traits, *spaces], list[terms.Term]()
        if self.memory:
            found += [terms.Replays(self.memory), *(terms.Echoes(self.memory, space) for space in spaces)]
            found += [terms.Sequel(demos)] if demos else []
        for traits in self._traits:
            assert self.catalogue is not None
            found += [terms.Likeness(traits), terms.Appeal(self.catalogue.rows), terms.Affinity(traits)]
        if self.listener:
            x = self.listener.encode(self._some)
            mean, columns = np.asarray(x.mean(axis=0)), np.arange(1, self.listener.width)
            common = np.argsort(-(x != 0).sum(axis=0)[1:], kind="stable")[: terms.MOST_FAVOURING]
            found += [terms.Mood(mean, columns), *(terms.Taste(mean, columns, space) for space in spaces)]
            found += [
                terms.Favourites(mean, columns[common], np.bincount(action, minlength=len(self.items) + 1))
            ]
        return found
