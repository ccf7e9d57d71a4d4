"""Policy search: fit a linear softmax policy to a counterfactual objective, wherever the rows are held."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from typing import Any, ClassVar, TypeVar

import numpy as np

from offpolicy.data.arrays import Floats
from offpolicy.data.workers import LocalShards, Shards, Threads
from offpolicy.learning.features.data import TUNING_CELLS
from offpolicy.learning.features.learner import FeatureLearner
from offpolicy.learning.features.problem import FeatureProblem
from offpolicy.learning.learner import Configuration, Fit, SearchStep
from offpolicy.learning.settings import LearnerSettings, rounded
from offpolicy.logs.log import NeededColumns, Piece, Reader
from offpolicy.logs.splits import Split
from offpolicy.models.encoding.rows import EncodedRows, Encoding
from offpolicy.models.fitting.optimise import minimise
from offpolicy.models.fitting.training import Objective, Shard, loss_of, shards_of, typical_curvature
from offpolicy.models.scoring.linear import Linear
from offpolicy.models.scoring.model import Model

OPTIMISER_STEPS = 50
"""The most steps of the optimiser. The policy is sharpened afterwards, so only its direction must settle."""
TOLERANCE = 1e-4
"""The optimiser's tolerance, which is loose for the same reason."""
INTERCEPT_PENALTY = 0.01
"""The L2 penalty on each action's intercept, as a share of that on the other weights."""
VARIANCE_PENALTIES = (1.0, 4.0)
"""The standard errors to take off the estimated value: the default, and then those that tuning tries."""
LEAST_WIDE_CLIP = 20
"""Tuning tries a clip of √rows, but at least this."""
COMPARED_CELLS = 200_000
"""The budget of scores for a trial beside other learners. A search that wins is refitted on every row."""
KEPT_CELLS = 30_000_000
"""A reward model's scores are kept between the optimiser's steps if there are at most this many in all."""
KEPT_WIDTH = 64
"""They are also kept if a row has at most this many. Otherwise they are computed again on every step."""


@dataclass(frozen=True)
class SearchSettings(LearnerSettings):
    """The settings of a policy search.

    Attributes:
        l2: The penalty on squared weights, beside a mean loss.
        variance_penalty: The standard errors that are taken off the estimated value.
        clip: The largest importance weight.
        start: "zero" or "logger" if the user chose where the search begins; otherwise None.
    """

    l2: float
    variance_penalty: float
    clip: float
    start: str | None = None

    def shown(self) -> dict[str, Any]:
        """Return the settings by name, without `start` unless it was given."""
        return {name: value for name, value in asdict(self).items() if value is not None}


SearchSettingsT = TypeVar("SearchSettingsT", bound=SearchSettings)


class PolicySearch(FeatureLearner[SearchSettingsT]):
    """A learner that minimises an objective over the weights of a linear policy.

    Rewards are centred and divided by their standard deviation, so that the penalties have no unit.

    Attributes:
        settings_type: The class of the settings.
        l2_strengths: The L2 penalties on the summed objective: the default, and then those that tuning tries.
        reward_scale: The standard deviation of the rewards.
    """

    settings_type: ClassVar[Any] = SearchSettings
    l2_strengths: ClassVar[tuple[float, ...]]

    def __init__(self, problem: FeatureProblem) -> None:
        super().__init__(problem)
        self.reward_scale = float(self.data.rows.reward.std()) or 1.0
        self._shards_by_fold: dict[int, list[Shard]] = {}

    @abstractmethod
    def objective(self, settings: SearchSettingsT) -> Objective:
        """Return the objective to minimise."""

    def default_start(self, fold: int | None) -> Fit[Model]:
        """Return the fit that the search begins from unless `--start` is given: the best logger's clone.

        From zero, WCRM can lock on to a bad logger.
        """
        return self.problem.imitation.fit(fold)

    def tuning_reward_model(self, fold: int) -> Model | None:
        """Return the reward model for a fit on the rows outside this fold, if the objective uses one."""
        return None

    def final_reward_models(self) -> Mapping[int, Model] | None:
        """Return the reward model for each fold's rows in the final fit, if the objective uses any."""
        return None

    def logger_weights(
        self, settings: SearchSettingsT, shards: Shards[Shard], model: Linear
    ) -> dict[str, float]:
        """Return the weight that the objective gives each logger at the fitted policy, if it weighs them."""
        return {}

    def reward_centre(self, settings: SearchSettingsT) -> float:
        """Return the reward from which losses are measured: the mean, or the worst for a start from zero.

        A policy that is worse than the log's mean, as it is at zero, would improve on that centre by
        avoiding every logged action. Measured from the worst reward, as in the paper, each one attracts.
        """
        rows = self.data.rows
        if settings.start == "zero":
            return float(rows.reward.min())
        return float(np.average(rows.reward, weights=rows.weight))

    def candidates(self) -> list[Configuration[SearchSettingsT]]:
        """Start from the defaults, and tune the L2 penalty, the variance penalty and the clip in turn."""
        row_count = len(self.data.rows)
        l2s = [rounded(strength / row_count) for strength in self.l2_strengths]
        wide_clip = rounded(max(np.sqrt(row_count), LEAST_WIDE_CLIP))
        defaults = self.settings_type(
            l2=l2s[0], variance_penalty=VARIANCE_PENALTIES[0], clip=self.data.rows.space.usual_clip
        )
        steps = [
            SearchStep("l2", lambda _: l2s[1:]),
            SearchStep("variance_penalty", lambda _: VARIANCE_PENALTIES[1:]),
            SearchStep("clip", lambda _: [wide_clip]),
        ]
        given = self.job.request.given
        starts: dict[str | None, Callable[[int | None], Fit[Model]] | None] = {
            None: self.default_start,
            "logger": self.problem.imitation.fit,
            "zero": None,
        }
        configuration = Configuration(
            self.job.request.applied_to(defaults),
            steps,
            start=starts[given.start],
            is_final=None not in (given.l2, given.clip, given.variance_penalty),
        )
        return [configuration]

    def fit(self, fold: int | None, settings: SearchSettingsT, start: Fit[Model] | None) -> Fit[Model]:
        """Minimise the objective, from the `parameters` of `start` or else from zero."""
        form = self.data.form
        shards = self._final_shards() if fold is None else self._tuning_shards(fold)
        loss = loss_of(self.objective(settings), form, shards)
        penalty_shares = np.append(INTERCEPT_PENALTY, np.ones(form.own[1] - 1))
        l2 = settings.l2 * form.pack(penalty_shares, np.ones(1), INTERCEPT_PENALTY)
        initial = np.zeros(form.size) if start is None or start.parameters is None else start.parameters
        weights = minimise(loss, initial, l2, self._curvature, OPTIMISER_STEPS, TOLERANCE)
        model = form.unpack(weights)
        if fold is not None:
            return Fit(model, parameters=weights)
        return Fit(
            model,
            parameters=weights,
            logger_weights=self.logger_weights(settings, shards, model),
            notices=self.data.sampling_notices("every training row"),
        )

    @cached_property
    def _curvature(self) -> Floats:
        return typical_curvature(self.data.form, self.data.rows)

    def _tuning_shards(self, fold: int) -> Shards[Shard]:
        """Return as many rows outside this fold as a trial can afford. They are kept for the next trial."""
        if fold not in self._shards_by_fold:
            budget = TUNING_CELLS if self.problem.has_one_learner else COMPARED_CELLS
            rows = self.data.within_budget(self.data.outside(fold), budget)
            self._shards_by_fold[fold] = shards_of(rows, self.tuning_reward_model(fold))
        return LocalShards(self._shards_by_fold[fold], Threads(1))

    def _final_shards(self) -> Shards[Shard]:
        """Return every training row: from memory if all are there, and otherwise read on the workers."""
        self._shards_by_fold.clear()
        job = self.job
        builder = ShardBuilder(self.data.rows.encoding, self.final_reward_models(), job.log.whole.rows)
        if job.is_unsampled and not job.log.workers.remote:
            return LocalShards(builder.shards(self.data.rows), job.threads)
        return job.log.workers.keep(partial(builder.read, job.log.reader, job.split), job.log.pieces)


@dataclass(frozen=True)
class ShardBuilder:
    """Turns rows into shards for the optimiser. It is small enough to send to a cluster's workers.

    Attributes:
        encoding: Encodes raw rows.
        reward_models: For each fold, the reward model that did not see it; None if the objective uses none.
        total_rows: The number of rows in the whole log, which decides whether scores can be kept.
    """

    encoding: Encoding
    reward_models: Mapping[int, Model] | None
    total_rows: int

    def shards(self, rows: EncodedRows) -> list[Shard]:
        """Cut encoded rows into shards, each with the reward model for its fold."""
        if self.reward_models is None:
            return shards_of(rows)
        keeps_scores = rows.width <= KEPT_WIDTH or rows.width * self.total_rows <= KEPT_CELLS
        shards = []
        for fold, model in self.reward_models.items():
            shards += shards_of(rows[rows.fold == fold], model, keeps_scores)
        return shards

    def read(self, reader: Reader, split: Split, piece: Piece) -> list[Shard]:
        """Read one piece of the log, and return its shards."""
        shards = []
        for batch in reader.read(piece, NeededColumns(self.encoding.kinds)):
            shards += self.shards(self.encoding.decisions(batch, split.fold(batch)))
        return shards
