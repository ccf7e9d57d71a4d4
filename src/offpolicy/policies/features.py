"""Scores from a model of the context's features: linear, trees, or a blend of reward models."""

from dataclasses import dataclass, replace
from typing import Any

from offpolicy.actions.base import ActionSpace
from offpolicy.data.arrays import Floats, Ints, Table
from offpolicy.data.ids import Vocabulary
from offpolicy.logs.batches.rows import Contexts
from offpolicy.logs.loading.contexts import spelled_features
from offpolicy.models.encoding.action_features import EncodedActions, actions_in
from offpolicy.models.encoding.features import Encoder
from offpolicy.models.encoding.outliers import CONSTANT_SCALE
from offpolicy.models.encoding.paired import PairEncoder
from offpolicy.models.encoding.rows import Encoding
from offpolicy.models.scoring.linear import Linear
from offpolicy.models.scoring.model import Blend, Model, Reranked
from offpolicy.models.scoring.records import Record
from offpolicy.models.scoring.trees import PerActionTrees, Trees
from offpolicy.policies import drift
from offpolicy.policies.scorer import Scorer, Scoring


@dataclass(frozen=True, eq=False)
class FeatureScorer(Scorer):
    """A model together with the encoding of its inputs.

    Attributes:
        encoding: How contexts and actions look to the model.
        model: Gives the scores.
        spelled: Whether an action's id spells out its features, so that any new one can be scored.
    """

    encoding: Encoding
    model: Model
    spelled: bool = False

    @property
    def actions(self) -> Vocabulary:
        """The actions that were logged or described."""
        return self.encoding.actions

    @property
    def _encoded_actions(self) -> EncodedActions:
        """The actions' features, with their encoder."""
        return EncodedActions(self.encoding.action_encoder, self.encoding.action_features)

    def prepare(self, contexts: Contexts) -> Scoring:
        """Encode a batch of contexts, and any new actions in it whose ids spell out their features."""
        encoding = self._with_spelled_actions(contexts).encoding
        inputs = encoding.encode(contexts)

        def score(rows: Ints, eligible: Ints | None) -> Floats:
            # In double precision, or a sharp policy's probabilities would vary with the shape of the batch.
            block = inputs[rows]
            return self.model.scores(replace(block, x=block.x.astype(float)), eligible)

        return Scoring(encoding.actions, score)

    def drift(self, contexts: Contexts) -> dict[str, str]:
        """Report eligible actions that cannot be scored, and features that have changed."""
        may_be_unknown = self.encoding.space.has_eligible_actions and not self.spelled
        eligible = contexts.eligible if may_be_unknown else None
        messages = drift.unknown_eligible(eligible, self.actions, are_scored=False)
        return messages | drift.changed_features(self.encoding, contexts)

    def feature_moments(self) -> dict[str, tuple[float, float]]:
        """Return the mean and standard deviation by which each number that varied is standardised."""
        encoder = self.encoding.encoder
        moments = zip(encoder.numbers, encoder.centre.tolist(), encoder.scale.tolist(), strict=True)
        return {name: (mean, spread) for name, mean, spread in moments if spread < CONSTANT_SCALE}

    def _with_spelled_actions(self, contexts: Contexts) -> "FeatureScorer":
        """Add the new eligible actions of these contexts, if their ids spell out their features."""
        if not self.spelled or contexts.eligible is None:
            return self
        eligible = contexts.eligible.vocabulary.names
        new = eligible.filter(self.actions.find(eligible) < 0)
        return self.with_actions(spelled_features(Vocabulary(new))) if len(new) else self

    def with_actions(self, table: Table) -> "FeatureScorer":
        """Add the actions in a table of action features, and update the features of those already known."""
        actions = self.actions.extended(actions_in(table))
        features = self._encoded_actions.updated(actions, table).rows
        return replace(self, encoding=replace(self.encoding, actions=actions, action_features=features))

    def record(self) -> dict[str, Any]:
        """Return the encoding and the model as a policy file holds them."""
        encoding = self.encoding
        return {
            "type": "features",
            "actions": encoding.actions.tolist(),
            "features": encoding.encoder.record(seals=True),
            "action_features": encoding.action_encoder.record()
            | {"table": self._encoded_actions.stored_rows()},
            "per_action": encoding.pair_encoder.record(),
            "model": self.model.record(),
            "spelled": self.spelled,
        }

    @staticmethod
    def restore(record: Record, space: ActionSpace) -> "FeatureScorer":
        """Read the scorer from a policy file."""
        actions = Vocabulary(record["actions"])
        action_record = record["action_features"]
        encoded_actions = EncodedActions.restore(action_record, action_record["table"], len(actions))
        encoding = Encoding(
            space=space,
            encoder=Encoder.restore(record["features"]),
            actions=actions,
            action_features=encoded_actions.rows,
            action_encoder=encoded_actions.encoder,
            pair_encoder=PairEncoder.restore(record.get("per_action", {})),
        )
        return FeatureScorer(encoding, restore_model(record["model"]), record["spelled"])


def restore_model(record: Record) -> Model:
    """Read any kind of model from a policy file."""
    match record["type"]:
        case "blend":
            return Blend([restore_model(part) for part in record["parts"]], record["weights"])
        case "reranked":
            return Reranked(restore_model(record["policy"]), restore_model(record["rewards"]))
        case "trees":
            return Trees.restore(record)
        case "own trees":
            return PerActionTrees.restore(record)
        case _:
            return Linear.restore(record)
