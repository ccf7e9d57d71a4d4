"""Scores from a model of the context's features: linear, trees, or a blend of reward models."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy

from offpolicy.actions.base import ActionSpace
from offpolicy.data.arrays import Floats, Ints, Table, is_sparse
from offpolicy.data.ids import Vocabulary
from offpolicy.logs.batches.rows import Contexts
from offpolicy.logs.loading.contexts import features_for, spelled_features
from offpolicy.models.encoding.features import Encoder
from offpolicy.models.encoding.paired import PairEncoder
from offpolicy.models.encoding.rows import Encoding
from offpolicy.models.scoring.linear import Linear
from offpolicy.models.scoring.model import Blend, Model, Reranked
from offpolicy.models.scoring.trees import OwnTrees, Trees
from offpolicy.policies import drift
from offpolicy.policies.scorer import Scorer, Scoring


@dataclass(frozen=True, eq=False)
class FeatureScorer(Scorer):
    encoding: Encoding
    model: Model
    spelled: bool = False
    """Whether an action's id spells out its features, so that any new one can be scored."""

    @property
    def actions(self) -> Vocabulary:
        return self.encoding.actions

    def prepare(self, contexts: Contexts) -> Scoring:
        encoding = self._knowing_offers(contexts).encoding
        inputs = encoding.encode(contexts)

        def score(rows: Ints, eligible: Ints | None) -> Floats:
            # In double precision, or a sharp policy's probabilities would vary with the shape of the batch.
            some = inputs[rows]
            return self.model.scores(replace(some, x=some.x.astype(float)), eligible)

        return Scoring(encoding.actions, score)

    def drift(self, contexts: Contexts) -> dict[str, str]:
        eligible = (
            contexts.eligible if self.encoding.space.has_eligible_actions and not self.spelled else None
        )
        found = drift.unknown_offers(eligible, self.actions, are_scored=False)
        return found | drift.changed_features(self.encoding, contexts)

    def _knowing_offers(self, contexts: Contexts) -> "FeatureScorer":
        if not self.spelled or contexts.eligible is None:
            return self
        offered = contexts.eligible.vocabulary.names
        new = offered.filter(self.actions.find(offered) < 0)
        return self.with_actions(spelled_features(Vocabulary(new))) if len(new) else self

    def with_actions(self, table: Table) -> "FeatureScorer":
        """Add the table's actions, and update the features of those already known."""
        encoding, given = self.encoding, Vocabulary(table.column(0).combine_chunks())
        actions = encoding.actions.extended(given)
        described = encoding.action_encoder.encode(features_for(given, table), len(given))
        stack = scipy.sparse.vstack if is_sparse(described) else np.vstack
        found = given.find(actions.names)
        order = np.where(found >= 0, len(encoding.actions) + found, np.arange(len(actions)))
        features = stack([encoding.action_features, described])[order]
        return replace(self, encoding=replace(encoding, actions=actions, action_features=features))

    def record(self) -> dict[str, Any]:
        encoding, table = self.encoding, self.encoding.action_features
        if is_sparse(table):
            table = {"data": table.data, "indices": table.indices, "indptr": table.indptr}
        return {
            "type": "features",
            "actions": encoding.actions.tolist(),
            "features": encoding.encoder.record(seals=True),
            "action_features": encoding.action_encoder.record() | {"table": table},
            "per_action": encoding.pair_encoder.record(),
            "model": self.model.record(),
            "spelled": self.spelled,
        }

    @staticmethod
    def restore(record: Mapping[str, Any], space: ActionSpace) -> "FeatureScorer":
        actions, action_encoder = Vocabulary(record["actions"]), Encoder.restore(record["action_features"])
        table, shape = record["action_features"]["table"], (len(actions), action_encoder.width)
        if isinstance(table, dict):
            table = scipy.sparse.csr_array((table["data"], table["indices"], table["indptr"]), shape)
            table.check_format()
        if table.shape != shape:
            raise ValueError("its parts do not fit together")
        encoder, paired = (
            Encoder.restore(record["features"]),
            PairEncoder.restore(record.get("per_action", {})),
        )
        encoding = Encoding(space, encoder, actions, table, action_encoder, paired)
        return FeatureScorer(encoding, restore_model(record["model"]), record["spelled"])


def restore_model(record: Mapping[str, Any]) -> Model:
    if record["type"] == "blend":
        return Blend([restore_model(part) for part in record["parts"]], record["weights"])
    if record["type"] == "reranked":
        return Reranked(restore_model(record["policy"]), restore_model(record["rewards"]))
    readers: dict[str, Callable[[Mapping[str, Any]], Model]] = {
        "trees": Trees.restore,
        "own trees": OwnTrees.restore,
    }
    return readers.get(record["type"], Linear.restore)(record)
