"""Policy search: fit a linear policy to `crm`, `wcrm` or `dr`, on any rows, wherever they are."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from offpolicy.data.arrays import Floats
from offpolicy.data.decisions import Decisions, Space
from offpolicy.data.log import Need, Piece, Reader
from offpolicy.data.pool import Shards
from offpolicy.data.splits import Split
from offpolicy.evaluation.logger_weights import pools
from offpolicy.learning.objectives import Counterfactual, DoublyRobust
from offpolicy.learning.selection import rounded
from offpolicy.models.choice import Shard, loss_of, shards_of, sums_at, typical_curvature
from offpolicy.models.linear import Form, Linear
from offpolicy.models.optimise import minimise
from offpolicy.models.scorer import Scorer

STEPS = 50
KEPT_CELLS = 30_000_000
KEPT_WIDTH = 64
"""Within either bound a reward model's table is kept; beyond both, it is computed on every step."""


def alternatives(method: str, data: Decisions) -> dict[str, list[Any]]:
    """For each setting, the values to try; the first is the default.

    Without a reward model a policy overfits sooner, so it starts from a stronger penalty. A set's
    weight is a product over its labels, whose heavy tail calls for a lower clip.
    """
    strengths = (3, 30, 0.3) if method == "dr" else (30, 3, 300)
    return {
        "l2": [rounded(strength / len(data)) for strength in strengths],
        "variance_penalty": [1.0, 4.0],
        "clip": [3.0 if data.label_sets else 10.0, rounded(max(np.sqrt(len(data)), 20))],
    }


class Search:
    def __init__(self, data: Decisions, space: Space, loggers: int) -> None:
        self.form = Form.of(data.x.shape[1], space.traits)
        self.curvature = typical_curvature(self.form, data)
        self.centre, self.scale = (
            float(np.average(data.reward, weights=data.weight)),
            float(data.reward.std()) or 1.0,
        )
        self.worst, self.rows = float(data.reward.min()), np.bincount(data.logger, minlength=loggers)

    def objective(self, method: str, settings: Mapping[str, Any]) -> Counterfactual | DoublyRobust:
        # A policy worse than the log's mean, as at zero, would escape that centre by avoiding every
        # logged action. Measured from the worst reward, as in the paper, each logged action attracts.
        centre = self.worst if settings.get("start") == "zero" else self.centre
        common = centre, self.scale, settings["clip"], settings["variance_penalty"]
        if method == "dr":
            return DoublyRobust(*common)
        pool = np.unique(pools(self.rows), return_inverse=True)[1] * (method == "wcrm")
        return Counterfactual(pool, *common, settings.get("divergence", "guarded"))

    def fit(self, method: str, settings: Mapping[str, Any], shards: Shards[Shard], start: Floats) -> Linear:
        loss = loss_of(self.objective(method, settings), self.form, shards)
        l2 = self.form.pack(np.append(0.01, np.ones(self.form.own[1] - 1)), np.ones(1)) * settings["l2"]
        return self.form.unpack(minimise(loss, start, l2, self.curvature, STEPS, tolerance=1e-4))

    def logger_weights(self, settings: Mapping[str, Any], shards: Shards[Shard], model: Linear) -> Floats:
        """WCRM's weights at this policy. Pooled loggers share theirs by rows."""
        objective = self.objective("wcrm", settings)
        assert isinstance(objective, Counterfactual)
        shares, pool = (
            objective.shares(shards.total(partial(sums_at, objective, self.form, model))),
            objective.pool,
        )
        return np.asarray(shares[pool] * self.rows / np.bincount(pool, self.rows)[pool].clip(min=1))

    def like(self, reward: Linear, data: Decisions) -> Floats:
        """Weights that lean towards what a linear reward model prefers."""
        crossed = reward.crossed if self.form.crossed[0] else np.zeros(1)
        weights = self.form.pack(reward.own[: self.form.own[0]], crossed)
        model = self.form.unpack(weights)
        return np.asarray(weights * 2 / spread(model, data, self.form.traits))


def spread(scorer: Scorer, data: Decisions, traits: Any) -> float:
    """How much the scores typically differ within a row; for label sets, how far they are from zero."""
    some = data[:: max(len(data) // 300, 1)]
    if some.label_sets:
        return float(np.abs(scorer.scores(some.x, traits, None)[:, : traits.shape[0]]).mean()) or 1.0
    offers = np.tile(np.arange(0, traits.shape[0], max(traits.shape[0] // 200, 1)), (len(some), 1))
    offers = offers if some.offers is None else some.offers.padded()
    scores = scorer.scores(some.x, traits, offers).astype(float)
    return float(np.where(offers >= 0, scores, scores[:, :1]).std(axis=1).mean()) or 1.0


@dataclass(frozen=True)
class Preparation:
    """Turns rows into shards. Each row gets the reward model that did not see its fold."""

    space: Space
    models: Mapping[int, Scorer] | None
    rows: int

    def shards(self, data: Decisions) -> list[Shard]:
        width, traits = self.space.width(data), self.space.traits
        if self.models is None:
            return shards_of(data, width, traits)
        keep = width <= KEPT_WIDTH or width * self.rows <= KEPT_CELLS
        parts = ((data[data.fold == fold], model) for fold, model in self.models.items())
        return [shard for part, model in parts for shard in shards_of(part, width, traits, model, keep)]

    def read(self, reader: Reader, split: Split, piece: Piece) -> list[Shard]:
        batches = reader.read(piece, Need(self.space.encoder.kinds))
        return [
            shard for rows in batches for shard in self.shards(self.space.decisions(rows, split.fold(rows)))
        ]
