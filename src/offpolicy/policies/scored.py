"""A softmax over a scorer's scores: linear policies, trees, and blends of reward models."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from offpolicy.data.arrays import Floats, Ints, Table
from offpolicy.data.contexts import Schema, features_for, spelled_features
from offpolicy.data.decisions import Space
from offpolicy.data.features import Encoder
from offpolicy.data.ids import Vocabulary
from offpolicy.data.rows import Contexts
from offpolicy.models.linear import Linear
from offpolicy.models.scorer import Blend, Scorer
from offpolicy.models.trees import Trees
from offpolicy.policies.one_of_k import OneOfK, Score


@dataclass(eq=False)
class Scored(OneOfK):
    schema: Schema
    space: Space
    model: Scorer
    temperature: float
    spelled: bool = False
    """Whether an action's id spells out its features, so that any new one can be scored."""

    def __post_init__(self) -> None:
        self.actions = self.space.actions

    def scorer(self, contexts: Contexts) -> Score:
        # In double precision, or a sharp policy's probabilities would vary with the shape of the batch.
        x = self.space.encode(contexts)

        def score(rows: Ints, offers: Ints | None) -> Floats:
            scores = self.model.scores(x[rows].astype(float), self.space.traits, offers)
            scores /= self.temperature
            return scores

        return score

    def ready_for(self, contexts: Contexts) -> "Scored":
        if not self.spelled or contexts.eligible is None:
            return self
        offered = contexts.eligible.vocabulary.names
        new = offered.filter(self.actions.find(offered) < 0)
        return self.with_actions(spelled_features(Vocabulary(new))) if len(new) else self

    def with_actions(self, table: Table) -> "Scored":
        """Add the table's actions, and update the features of those already known."""
        space, given = self.space, Vocabulary(table.column(0).combine_chunks())
        actions = space.actions.extended(given)
        described = space.trait_encoder.encode(features_for(given, table), len(given))
        stacked = (sparse.vstack if sparse.issparse(described) else np.vstack)([space.traits, described])
        found = given.find(actions.names)
        order = np.where(found >= 0, len(space.actions) + found, np.arange(len(actions)))
        return replace(self, space=replace(space, actions=actions, traits=stacked[order]))

    def record(self) -> dict[str, Any]:
        return {
            "kind": "scored",
            **record_model(self.space, self.model, self.temperature),
            "spelled": self.spelled,
        }

    @staticmethod
    def restore(schema: Schema, record: Mapping[str, Any]) -> "Scored":
        return Scored(schema, *restore_model(record), record["spelled"])


def record_model(space: Space, model: Scorer, temperature: float) -> dict[str, Any]:
    traits = space.traits
    if sparse.issparse(traits):
        traits = {"data": traits.data, "indices": traits.indices, "indptr": traits.indptr}
    return {
        "actions": space.actions.tolist(),
        "features": space.encoder.record(),
        "action_features": space.trait_encoder.record() | {"table": traits},
        "model": model.record(),
        "temperature": temperature,
    }


def restore_model(record: Mapping[str, Any]) -> tuple[Space, Scorer, float]:
    actions, described = Vocabulary(record["actions"]), Encoder.restore(record["action_features"])
    traits, shape = record["action_features"]["table"], (len(actions), described.width)
    if isinstance(traits, dict):
        traits = sparse.csr_array((traits["data"], traits["indices"], traits["indptr"]), shape)
        traits.check_format()
    if traits.shape != shape or not record["temperature"] > 0:
        raise ValueError("its parts do not fit together")
    space = Space(Encoder.restore(record["features"]), actions, traits, described)
    return space, _restore_scorer(record["model"]), record["temperature"]


def _restore_scorer(record: Mapping[str, Any]) -> Scorer:
    if record["type"] == "blend":
        return Blend([_restore_scorer(part) for part in record["parts"]], record["weights"])
    return Trees.restore(record) if record["type"] == "trees" else Linear.restore(record)
