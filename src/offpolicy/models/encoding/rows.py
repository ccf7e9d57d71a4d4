"""A log's rows, encoded for a model."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from offpolicy.actions.base import ActionSpace, Distribution
from offpolicy.data.arrays import LEAST_WIDTH, Floats, Ints, Matrix, blocks
from offpolicy.data.cells.kinds import Kinds
from offpolicy.data.ids import Sets, Vocabulary
from offpolicy.data.privacy import People
from offpolicy.logs.batches.rows import SHARED, Columnar, Contexts, Rows
from offpolicy.logs.loading.contexts import features_for, kinds_of
from offpolicy.logs.log import LogData
from offpolicy.models.encoding.action_features import actions_in
from offpolicy.models.encoding.dates import TIME
from offpolicy.models.encoding.features import Encoder, Features
from offpolicy.models.encoding.ordinal import ordinal_features, ordinal_positions
from offpolicy.models.encoding.paired import PairEncoder
from offpolicy.models.scoring.linear import MOST_WEIGHTS, WeightLayout
from offpolicy.models.scoring.model import Inputs, Model

ITEM = "\0item"
"""The name under which the current item is a category to models that are not embeddings."""
POSITION = "\0position"
"""The name under which the position in a slate is a category."""


@dataclass(frozen=True)
class Encoding:
    """How a log's contexts and actions look to a model.

    Attributes:
        space: The kind of action.
        encoder: The encoder of the contexts.
        actions: The log's actions, followed by any others in its table of action features.
        action_features: A row for each of those. The first column is a constant, and may be the only one.
        action_encoder: The encoder that made `action_features`.
        pair_encoder: The encoder of the per-action features.
        rows: The number of rows that it was fitted on, which limits the number of weights.
    """

    space: ActionSpace
    encoder: Encoder
    actions: Vocabulary
    action_features: Matrix
    action_encoder: Encoder
    pair_encoder: PairEncoder = field(default_factory=PairEncoder)
    rows: int = MOST_WEIGHTS

    @staticmethod
    def fit(log: LogData, rows: Rows, kinds: Kinds, trend: bool = True) -> "Encoding":
        """Fit the encoders on some rows of a log.

        Args:
            log: The log, for its actions and their features.
            rows: The rows to learn from.
            kinds: The kind of each feature to use.
            trend: False for a model that is stored and used on later days. It then has no feature for a
                date itself, and none for a value that only a few people have.
        """
        per_action = [name for name, kind in kinds.items() if kind == "per-action"]
        context_kinds = {name: kind for name, kind in kinds.items() if name not in per_action}
        if log.has_items:
            context_kinds[ITEM] = "category"
        if log.space.is_slate:
            context_kinds[POSITION] = "category"
        features = features_of(rows.contexts)
        people = None if trend else People(rows.contexts.person)
        encoder = Encoder.fit(features, context_kinds, len(rows), trend=trend, people=people)

        encode_contexts = partial(encoder.encode, features, len(rows))
        actions, descriptions, action_kinds = _describe_actions(log, rows, encode_contexts)
        least = 2 * max(round(len(actions) / len(rows)), 1)  # so that a word is likely to be logged twice
        action_encoder = Encoder.fit(descriptions, action_kinds, len(actions), least)
        return Encoding(
            space=log.space,
            encoder=encoder,
            actions=actions,
            action_features=action_encoder.encode(descriptions, len(actions)),
            action_encoder=action_encoder,
            pair_encoder=PairEncoder.fit(rows.contexts, per_action, actions),
            rows=len(rows),
        )

    @property
    def kinds(self) -> Kinds:
        """The kind of each feature that it reads."""
        context_kinds = {name: kind for name, kind in self.encoder.kinds.items() if name != POSITION}
        return context_kinds | self.pair_encoder.kinds

    @cached_property
    def depth(self) -> int:
        """The number of positions in a slate that it knows, or 0 if the position is not a feature."""
        for levels in self.encoder.levels:
            if levels.name == POSITION:
                return 1 + max(map(int, levels.names.tolist()))
        return 0

    def features(self, contexts: Contexts) -> Features:
        """Return what the encoder reads of these contexts.

        A position below those that it knows counts as the last of them, and no position as the first.
        """
        if self.depth:
            position = np.zeros(len(contexts), int) if contexts.position is None else contexts.position
            contexts = replace(contexts, position=position.clip(max=self.depth - 1))
        return features_of(contexts)

    def encode(self, contexts: Contexts) -> Inputs:
        """Return what a model sees of these contexts."""
        x = self.encoder.encode(self.features(contexts), len(contexts))
        return Inputs(x, self.action_features, self.pair_encoder.encode(contexts, self.actions))

    def distribution(self, scores: Floats, eligible: Ints | None) -> Distribution:
        """Turn a model's scores of these padded codes, or of every action for None, into a distribution."""
        return self.space.distribution(scores, self.actions, eligible)

    def decisions(self, rows: Rows, fold: Ints) -> "EncodedRows":
        """Encode logged rows, given the fold of each.

        The log's codes of actions hold here too, since its actions come first.
        """
        inputs = self.encode(rows.contexts)
        return EncodedRows(
            x=inputs.x,
            pairs=inputs.pairs,
            action=self.space.encode(rows.action),
            eligible=rows.contexts.eligible,
            reward=rows.reward,
            propensity=rows.propensity,
            denominator=rows.denominator,
            weight=np.array(rows.weight),
            logger=rows.logger,
            unit=rows.unit,
            fold=fold,
            encoding=self,
        )


def _describe_actions(
    log: LogData, rows: Rows, encode_contexts: Callable[[], Matrix]
) -> tuple[Vocabulary, Features, Kinds]:
    """Return the actions that a model will know, their features, and the kinds of those.

    The features are the log's table of them if it has one, or else those of ordinal actions, or else none.
    """
    table = log.action_features
    if table is not None:
        actions = log.actions.extended(Vocabulary.union([actions_in(table)]))
        return actions, features_for(actions, table), kinds_of(table)
    positions = ordinal_positions(log, rows, encode_contexts)
    features = {} if positions is None else ordinal_features(positions)
    return log.actions, features, dict.fromkeys(features, "number")


@dataclass(frozen=True)
class EncodedRows(Columnar):
    """Logged decisions as arrays that a model can be fitted on. Indexing selects rows.

    Attributes:
        x: The encoded contexts, as in `Inputs`.
        pairs: The encoded per-action features, as in `Inputs`.
        action: The logged action, as the action space encodes it.
        eligible: The eligible actions of each row, or None if all are.
        reward: The reward, of which more is better.
        propensity: The probability with which the row's logger took the action.
        denominator: What an importance weight divides by: the loggers' mixture, where that is known.
        weight: How many of the system's decisions the row stands for.
        logger: The number of the row's logger.
        unit: A key such that rows with different units are independent.
        fold: The row's fold in cross-fitting.
        encoding: What the rows were encoded with.
    """

    x: Matrix
    pairs: Matrix | None
    action: Ints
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
        """The kind of action."""
        return self.encoding.space

    @property
    def action_features(self) -> Matrix:
        """The encoded actions, with shape (actions, action columns)."""
        return self.encoding.action_features

    @property
    def inputs(self) -> Inputs:
        """What a model sees of these rows."""
        return Inputs(self.x, self.action_features, self.pairs)

    @property
    def width(self) -> int:
        """The most actions that are scored in one row."""
        if self.eligible is None:
            return len(self.encoding.actions)
        return int(self.eligible.sizes.max(initial=1))

    def form(self, shared: bool = False) -> WeightLayout:
        """Return the layout of a linear model of these rows; with `shared`, the context has a main effect."""
        return WeightLayout.of(self.inputs, shared, self.encoding.rows)

    def padded_eligible(self) -> Ints | None:
        """Return the eligible codes with shape (rows, width), padded with -1; or None if all are eligible."""
        return None if self.eligible is None else self.eligible.padded()

    def scores(self, model: Model, eligible: Ints | None) -> Floats:
        """Return a model's scores of these padded codes in each row, or of every action for None."""
        return model.scores(self.inputs, eligible)

    def predict(self, model: Model) -> Floats:
        """Return a reward model's estimate for each logged action."""
        parts = [
            self.space.reward_of(self.action[rows], partial(model.scores, self.inputs[rows]))
            for rows in blocks(len(self), LEAST_WIDTH)
        ]
        return np.concatenate([np.zeros(0), *parts])

    def thinned(self, most: int) -> "EncodedRows":
        """Return evenly spaced rows: all of them, or from `most` to twice that."""
        stride = max(len(self) // max(most, 1), 1)
        return self[::stride]


def features_of(contexts: Contexts) -> Features:
    """Return the contexts' features, with their item, position and time under reserved names."""
    features = dict(contexts.features)
    if contexts.item is not None:
        features[ITEM] = contexts.item.texts()
    if contexts.position is not None:
        features[POSITION] = pa.array(contexts.position).cast(pa.string())
    if contexts.time is not None:
        features[TIME] = contexts.time
    return features
