"""Rows encoded for a model."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from offpolicy.actions.base import ActionSpace, Distribution
from offpolicy.data.arrays import LEAST_WIDTH, Floats, Ints, Matrix, blocks
from offpolicy.data.cells.parse import Kinds
from offpolicy.data.ids import Sets, Vocabulary
from offpolicy.data.privacy import People
from offpolicy.logs.batches.rows import SHARED, Columnar, Contexts, Rows
from offpolicy.logs.loading.contexts import features_for, kinds_of
from offpolicy.logs.log import LogData
from offpolicy.models.encoding.dates import TIME
from offpolicy.models.encoding.features import Encoder, Features
from offpolicy.models.encoding.ordinal import ladder_features, ladder_places
from offpolicy.models.encoding.paired import PairEncoder
from offpolicy.models.scoring.linear import MOST_WEIGHTS, Form
from offpolicy.models.scoring.model import Inputs, Model

ITEM = "\0item"
"""The name under which an item is a category to models that are not embeddings."""
POSITION = "\0position"


@dataclass(frozen=True)
class Encoding:
    """How a log's contexts and actions look to a model."""

    space: ActionSpace
    encoder: Encoder
    actions: Vocabulary
    action_features: Matrix
    """A row of features for each action. The first is a constant, and may be the only one."""
    action_encoder: Encoder
    pair_encoder: PairEncoder = field(default_factory=PairEncoder)
    rows: int = MOST_WEIGHTS
    """That it was fitted on."""

    @staticmethod
    def fit(log: LogData, rows: Rows, kinds: Kinds, trend: bool = True) -> "Encoding":
        """Without `trend`, for a model that is stored and used on later days. It learns of no one person."""
        paired = [name for name, kind in kinds.items() if kind == "per-action"]
        kinds = {name: kind for name, kind in kinds.items() if name not in paired}
        kinds |= {ITEM: "category"} if log.has_items else {}
        kinds |= {POSITION: "category"} if log.space.is_slate else {}
        people = None if trend else People(rows.contexts.person)
        encoder = Encoder.fit(features_of(rows.contexts), kinds, len(rows), trend=trend, people=people)
        table, actions = log.action_features, log.actions
        described: Features = {}
        action_kinds: Kinds = {}
        if table is not None:
            actions = actions.extended(Vocabulary.union([Vocabulary(table.column(0).combine_chunks())]))
            described, action_kinds = features_for(actions, table), kinds_of(table)
        elif (
            places := ladder_places(log, rows, partial(encoder.encode, features_of(rows.contexts), len(rows)))
        ) is not None:
            described = ladder_features(places)
            action_kinds = dict.fromkeys(described, "number")
        least = 2 * max(round(len(actions) / len(rows)), 1)  # so that a word is likely to be logged twice
        action_encoder = Encoder.fit(described, action_kinds, len(actions), least)
        return Encoding(
            log.space,
            encoder,
            actions,
            action_encoder.encode(described, len(actions)),
            action_encoder,
            PairEncoder.fit(rows.contexts, paired, actions),
            len(rows),
        )

    @property
    def kinds(self) -> Kinds:
        """Of the columns that it reads."""
        return {
            name: kind for name, kind in self.encoder.kinds.items() if name != POSITION
        } | self.pair_encoder.kinds

    @cached_property
    def depth(self) -> int:
        """How many positions it knows."""
        return next(
            (1 + max(map(int, one.names.tolist())) for one in self.encoder.levels if one.name == POSITION), 0
        )

    def features(self, contexts: Contexts) -> Features:
        """A position below those that it knows is like the last of them, and with none it is the first."""
        if self.depth:
            position = np.zeros(len(contexts), int) if contexts.position is None else contexts.position
            contexts = replace(contexts, position=position.clip(max=self.depth - 1))
        return features_of(contexts)

    def encode(self, contexts: Contexts) -> Inputs:
        x = self.encoder.encode(self.features(contexts), len(contexts))
        return Inputs(x, self.action_features, self.pair_encoder.encode(contexts, self.actions))

    def distribution(self, scores: Floats, eligible: Ints | None) -> Distribution:
        return self.space.distribution(scores, self.actions, eligible)

    def decisions(self, rows: Rows, fold: Ints) -> "EncodedRows":
        """The log's codes hold here too: its actions come first."""
        inputs = self.encode(rows.contexts)
        return EncodedRows(
            inputs.x,
            inputs.pairs,
            self.space.encode(rows.action),
            rows.contexts.eligible,
            rows.reward,
            rows.propensity,
            rows.denominator,
            np.array(rows.weight),
            rows.logger,
            rows.unit,
            fold,
            self,
        )


@dataclass(frozen=True)
class EncodedRows(Columnar):
    x: Matrix
    pairs: Matrix | None
    action: Ints
    """As the action space encodes it."""
    eligible: Sets | None
    reward: Floats
    propensity: Floats
    denominator: Floats
    weight: Floats
    logger: Ints
    unit: Ints
    fold: Ints
    encoding: Encoding = field(metadata=SHARED)

    def __len__(self) -> int:
        return len(self.reward)

    @property
    def space(self) -> ActionSpace:
        return self.encoding.space

    @property
    def action_features(self) -> Matrix:
        return self.encoding.action_features

    @property
    def inputs(self) -> Inputs:
        return Inputs(self.x, self.action_features, self.pairs)

    @property
    def width(self) -> int:
        """How many actions are scored in each row, at most."""
        return (
            len(self.encoding.actions) if self.eligible is None else int(self.eligible.sizes.max(initial=1))
        )

    def form(self, shared: bool = False) -> Form:
        return Form.of(self.inputs, shared, self.encoding.rows)

    def padded_eligible(self) -> Ints | None:
        return None if self.eligible is None else self.eligible.padded()

    def scores(self, model: Model, eligible: Ints | None) -> Floats:
        return model.scores(self.inputs, eligible)

    def predict(self, model: Model) -> Floats:
        """A reward model's estimate for each logged action."""
        parts = [
            self.space.reward_of(self.action[rows], partial(model.scores, self.inputs[rows]))
            for rows in blocks(len(self), LEAST_WIDTH)
        ]
        return np.concatenate([np.zeros(0), *parts])

    def thinned(self, most: int) -> "EncodedRows":
        """Evenly spaced rows: all of them, or from `most` to twice that."""
        return self[:: max(len(self) // max(most, 1), 1)]


def features_of(contexts: Contexts) -> Features:
    item = {} if contexts.item is None else {ITEM: contexts.item.texts()}
    position = {} if contexts.position is None else {POSITION: pa.array(contexts.position).cast(pa.string())}
    return contexts.features | item | position | ({} if contexts.time is None else {TIME: contexts.time})
