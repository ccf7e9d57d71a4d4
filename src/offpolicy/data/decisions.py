"""Rows encoded for a model."""

from dataclasses import dataclass

import numpy as np

from offpolicy.data.arrays import Floats, Ints, Matrix
from offpolicy.data.contexts import features_for, kinds_of
from offpolicy.data.features import Encoder, Features
from offpolicy.data.ids import Sets, Vocabulary
from offpolicy.data.log import LogData
from offpolicy.data.rows import Columnar, Contexts, Kinds, Rows

ITEM = "\0item"
"""The name under which an item is a category to models that are not embeddings."""


@dataclass(frozen=True)
class Decisions(Columnar):
    x: Matrix
    action: Ints
    """Codes; for label sets, a row of booleans."""
    offers: Sets | None
    reward: Floats
    propensity: Floats
    mixture: Floats | None
    weight: Floats
    logger: Ints
    unit: Ints
    fold: Ints

    def __len__(self) -> int:
        return len(self.reward)

    @property
    def label_sets(self) -> bool:
        return self.action.ndim == 2

    @property
    def denominator(self) -> Floats:
        """Of the importance weight: balanced where the log allows."""
        return self.propensity if self.mixture is None else self.mixture


@dataclass(frozen=True)
class Space:
    """How a log's contexts and actions look to a model."""

    encoder: Encoder
    actions: Vocabulary
    traits: Matrix
    """A row of features for each action. The first is a constant, and may be the only one."""
    trait_encoder: Encoder

    @staticmethod
    def fit(log: LogData, rows: Rows, kinds: Kinds) -> "Space":
        kinds = {**kinds, ITEM: "category"} if log.has_items else kinds
        encoder = Encoder.fit(_features(rows.contexts), kinds, len(rows))
        table, actions = log.action_features, log.actions
        if table is not None:
            actions = actions.extended(Vocabulary.union([Vocabulary(table.column(0).combine_chunks())]))
        described = {} if table is None else features_for(actions, table)
        trait_kinds = {} if table is None else kinds_of(table)
        traits = Encoder.fit(described, trait_kinds, len(actions), least=2)
        return Space(encoder, actions, traits.encode(described, len(actions)), traits)

    def encode(self, contexts: Contexts) -> Matrix:
        return self.encoder.encode(_features(contexts), len(contexts))

    def decisions(self, rows: Rows, fold: Ints) -> Decisions:
        """The log's codes hold here too: its actions come first."""
        return Decisions(
            self.encode(rows.contexts),
            rows.action.indicators() if isinstance(rows.action, Sets) else rows.action.codes,
            rows.contexts.eligible,
            rows.reward,
            rows.propensity,
            rows.mixture,
            np.array(rows.weight),
            rows.logger,
            rows.unit,
            fold,
        )

    def width(self, data: Decisions) -> int:
        """How many actions are scored in each row, at most."""
        return len(self.actions) if data.offers is None else int(data.offers.sizes.max(initial=1))


def _features(contexts: Contexts) -> Features:
    return contexts.features if contexts.item is None else {**contexts.features, ITEM: contexts.item.texts()}
