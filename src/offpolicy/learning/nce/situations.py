"""What an item log knows of each decision beside its item: the history, the listener, the descriptions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from offpolicy.data.arrays import Floats, Index, Ints, Table
from offpolicy.data.cells.parse import Kinds
from offpolicy.data.ids import Vocabulary
from offpolicy.learning.nce import terms
from offpolicy.logs.rows import Contexts
from offpolicy.models.decisions import features_of
from offpolicy.models.descriptions import Catalogue
from offpolicy.models.embedding import Queries, Tables
from offpolicy.models.features import Encoder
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

    def encoder_of(self, kinds: Kinds) -> Encoder | None:
        """A feature's columns are the same, and in the same order, whichever others it comes with."""
        encoder = Encoder.fit(
            features_of(replace(self._some, item=None)), kinds, len(self._some), trend=False
        )
        return encoder if encoder.width > 1 else None

    @cached_property
    def encoder(self) -> Encoder | None:
        return self.encoder_of(self.kinds)

    @cached_property
    def catalogue(self) -> Catalogue | None:
        return None if self.action_features is None else Catalogue.of(self.items, self.action_features)

    @property
    def are_bare(self) -> bool:
        return not (self.memory or self.encoder or self.catalogue)

    def queries(self, rows: Index) -> Queries:
        return queries_of(replace(self.contexts, eligible=None)[rows], self.items, self.memory, self.encoder)

    @cached_property
    def _traits(self) -> list[Floats]:
        return [traits] if self.catalogue and (traits := self.catalogue.traits()).shape[1] else []

    def terms(self, spaces: Sequence[Floats], demos: Tables | None, action: Ints) -> list[terms.Term]:
        """All that are worth trying, those with the fewest weights first."""
        spaces, found = [*self._traits, *spaces], list[terms.Term]()
        if self.memory:
            found += [terms.Replays(self.memory), *(terms.Echoes(self.memory, space) for space in spaces)]
            found += [terms.Sequel(demos)] if demos else []
        for traits in self._traits:
            assert self.catalogue is not None
            found += [terms.Likeness(traits), terms.Appeal(self.catalogue.rows), terms.Affinity(traits)]
        if self.encoder:
            x = queries_of(self._some, self.items, 0, self.encoder).listener
            assert x is not None
            mean, columns = np.asarray(x.mean(axis=0)), np.arange(1, self.encoder.width)
            common = np.argsort(-(x != 0).sum(axis=0)[1:], kind="stable")[: terms.MOST_FAVOURING]
            found += [terms.Mood(mean, columns), *(terms.Taste(mean, columns, space) for space in spaces)]
            found += [
                terms.Favourites(mean, columns[common], np.bincount(action, minlength=len(self.items) + 1))
            ]
        return found
