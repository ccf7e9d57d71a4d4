"""Policy search: what the learners share that fit a linear policy to an objective, wherever the rows are."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from typing import Any, ClassVar, TypeVar

import numpy as np

from offpolicy.data.arrays import Floats
from offpolicy.data.workers import LocalShards, Shards, Threads
from offpolicy.learning.learner import Fit, Move, rounded
from offpolicy.learning.problems.features import FeatureLearner, FeatureProblem
from offpolicy.logs.log import NeededColumns, Piece, Reader
from offpolicy.logs.splits import Split
from offpolicy.models.encoding.rows import EncodedRows, Encoding
from offpolicy.models.fitting.optimise import minimise
from offpolicy.models.fitting.training import Objective, Shard, loss_of, shards_of, typical_curvature
from offpolicy.models.scoring.linear import Linear
from offpolicy.models.scoring.model import Model

STEPS, TOLERANCE = 50, 1e-4
"""Of the optimiser. The policy is sharpened afterwards, so only its direction needs to settle."""
LEVEL_PENALTY = 0.01
"""On each action's own level, as a share of that on the other weights."""
VARIANCE_PENALTIES = (1.0, 4.0)
LEAST_WIDE_CLIP = 20
KEPT_CELLS, KEPT_WIDTH = 30_000_000, 64
"""Within either bound a reward model's table is kept; beyond both, it is computed on every step."""


@dataclass(frozen=True)
class SearchSettings:
    l2: float
    variance_penalty: float
    clip: float
    start: str | None = None


S = TypeVar("S", bound=SearchSettings)


class PolicySearch(FeatureLearner[S]):
    """Rewards are centred and scaled, so that the penalties have no unit."""

    settings_type: ClassVar[Any] = SearchSettings
    strengths: ClassVar[tuple[float, ...]]
    """L2 penalties on the summed objective; the first is the default."""

    def __init__(self, problem: FeatureProblem) -> None:
        super().__init__(problem)
        self.form, self.scale = problem.form, float(self.data.reward.std()) or 1.0
        self._tuning: dict[int, list[Shard]] = {}

    @abstractmethod
    def objective(self, settings: S) -> Objective: ...

    def centre(self, settings: S) -> float:
        """A policy worse than the log's mean, as at zero, would escape that centre by avoiding every logged
        action. Measured from the worst reward, as in the paper, each logged action attracts.
        """
        if settings.start == "zero":
            return float(self.data.reward.min())
        return float(np.average(self.data.reward, weights=self.data.weight))

    def start(self, settings: S, fold: int | None) -> Floats:
        """From zero, WCRM can lock on to a bad logger."""
        return np.zeros(self.form.size) if settings.start == "zero" else self.problem.clone(fold)

    def tuning_rewards(self, fold: int) -> Model | None:
        """A reward model for the rows outside this fold, if the objective uses one."""
        return None

    def final_rewards(self) -> Mapping[int, Model] | None:
        """The same for each fold's own rows."""
        return None

    def logger_weights(self, settings: S, shards: Shards[Shard], model: Linear) -> dict[str, float]:
        return {}

    def entrants(self) -> list[S]:
        l2 = rounded(self.strengths[0] / len(self.data))
        return [
            self.job.request.applied_to(
                self.settings_type(l2, VARIANCE_PENALTIES[0], self.data.space.usual_clip)
            )
        ]

    def moves(self, settings: S) -> Iterable[Move]:
        rows = len(self.data)
        yield Move("l2", lambda _: [rounded(strength / rows) for strength in self.strengths[1:]])
        yield Move("variance_penalty", lambda _: VARIANCE_PENALTIES[1:])
        yield Move("clip", lambda _: [rounded(max(np.sqrt(rows), LEAST_WIDE_CLIP))])

    def given_in_full(self) -> S | None:
        return self.entrants()[0] if self.job.request.gives("l2", "clip", "variance_penalty") else None

    def shown(self, settings: Any) -> dict[str, Any]:
        return {name: value for name, value in asdict(settings).items() if value is not None}

    @cached_property
    def _curvature(self) -> Floats:
        return typical_curvature(self.form, self.data)

    def _search(self, settings: S, shards: Shards[Shard], fold: int | None) -> Linear:
        loss = loss_of(self.objective(settings), self.form, shards)
        l2 = settings.l2 * self.form.pack(
            np.append(LEVEL_PENALTY, np.ones(self.form.own[1] - 1)), np.ones(1), LEVEL_PENALTY
        )
        return self.form.unpack(
            minimise(loss, self.start(settings, fold), l2, self._curvature, STEPS, TOLERANCE)
        )

    def fit(self, settings: S, fold: int) -> Fit[Model]:
        if fold not in self._tuning:
            self._tuning[fold] = shards_of(self.problem.to_search(fold), self.tuning_rewards(fold))
        return Fit(self._search(settings, LocalShards(self._tuning[fold], Threads(1)), fold))

    def refit(self, settings: S) -> Fit[Model]:
        self._tuning.clear()
        job, preparation = (
            self.job,
            Preparation(self.data.encoding, self.final_rewards(), self.job.log.whole.rows),
        )
        shards: Shards[Shard]
        if job.is_unsampled and not job.log.workers.remote:
            shards = LocalShards(preparation.shards(self.data), job.threads)
        else:
            shards = job.log.workers.keep(
                partial(preparation.read, job.log.reader, job.split), job.log.pieces
            )
        model = self._search(settings, shards, None)
        return Fit(
            model,
            logger_weights=self.logger_weights(settings, shards, model),
            notices=self.problem.sampling_notices("every training row"),
        )


@dataclass(frozen=True)
class Preparation:
    """Turns rows into shards. Each row gets the reward model that did not see its fold."""

    encoding: Encoding
    models: Mapping[int, Model] | None
    rows: int

    def shards(self, data: EncodedRows) -> list[Shard]:
        if self.models is None:
            return shards_of(data)
        keep = data.width <= KEPT_WIDTH or data.width * self.rows <= KEPT_CELLS
        return [
            one
            for fold, model in self.models.items()
            for one in shards_of(data[data.fold == fold], model, keep)
        ]

    def read(self, reader: Reader, split: Split, piece: Piece) -> list[Shard]:
        batches = reader.read(piece, NeededColumns(self.encoding.kinds))
        return [
            one for rows in batches for one in self.shards(self.encoding.decisions(rows, split.fold(rows)))
        ]
