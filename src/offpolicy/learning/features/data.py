"""The training rows of a feature log, encoded as numbers."""

from functools import cached_property

import numpy as np

from offpolicy.data.notices import Notice
from offpolicy.data.seeds import Stream
from offpolicy.learning.job import TrainingJob
from offpolicy.models.encoding.dates import follows_time
from offpolicy.models.encoding.rows import EncodedRows, Encoding
from offpolicy.models.scoring.model import Model

TUNING_CELLS = 8_000_000
"""The most rows × eligible actions on which one choice of settings is fitted, or validated."""
LEAST_THINNED_ROWS = 1_000
"""Thinning to a budget of scores keeps at least this many rows."""
SPREAD_ROWS = 300
"""Enough rows to know the scale of a model's scores to a tenth."""
SPREAD_ACTIONS = 200
"""Enough actions for the same."""


class FeatureData:
    """The encoded training rows that all learners of a feature log share.

    Attributes:
        job: The rows before encoding, and what was asked.
        trends: The numeric features that only count the days. They are left out, since no model has seen
            their later values.
        rows: The encoded rows, each with its fold.
        form: The shape of a linear policy's weights for these rows.
    """

    def __init__(self, job: TrainingJob) -> None:
        self.job = job
        self.trends = _trends(job)
        kinds = {name: kind for name, kind in job.log.kinds.items() if name not in self.trends}
        self.rows = Encoding.fit(job.log, job.rows, kinds, trend=False).decisions(job.rows, job.fold)
        self.form = self.rows.form()

    def outside(self, fold: int | None) -> EncodedRows:
        """Return the rows that are not in this fold; for None, all of them."""
        return self.rows if fold is None else self.rows[self.rows.fold != fold]

    @cached_property
    def row_cost(self) -> int:
        """The cost of scoring one row, in scores. An action described by words costs about one for each."""
        described = self.rows.action_features
        words = 1 if isinstance(described, np.ndarray) else described.nnz // described.shape[0]
        return self.rows.width * max(int(words), 1)

    def within_budget(self, rows: EncodedRows, scores: int) -> EncodedRows:
        """Thin some of the rows evenly, until one pass over them costs about this many scores."""
        return rows.thinned(max(scores // self.row_cost, LEAST_THINNED_ROWS))

    def score_spread(self, model: Model) -> float:
        """Return how far a model's scores typically are from those of uniform choice; 1 if they all tie."""
        sample = self.rows.thinned(SPREAD_ROWS)
        action_count = len(self.rows.encoding.actions)
        eligible = sample.padded_eligible()
        if eligible is None and sample.space.is_enumerable:
            some_actions = np.arange(0, action_count, max(action_count // SPREAD_ACTIONS, 1))
            eligible = np.tile(some_actions, (len(sample), 1))
        scores = sample.scores(model, eligible).astype(float)
        if eligible is None:
            scores = scores[:, :action_count]
        else:
            scores = np.where(eligible >= 0, scores, scores[:, :1])
        return sample.space.spread(scores) or 1.0

    def reward_model_rng(self) -> np.random.Generator:
        """Return a fresh generator for setting up reward models, so that every learner gets the same ones."""
        return Stream.REWARD_MODELS.generator(self.job.request.seed)

    def sampling_notices(self, fitted_on: str) -> list[Notice]:
        """Warn if these rows are only a sample. `fitted_on` says in words which rows the final fit used."""
        if self.job.is_unsampled:
            return []
        message = (
            f"Models were tuned on a sample of {len(self.rows):,} rows; the policy was then fitted on "
            f"{fitted_on}."
        )
        return [Notice("tuned-on-sample", message)]


def _trends(job: TrainingJob) -> list[str]:
    """Return the names of the numeric features that rise or fall with the time of the decision."""
    time = job.rows.time
    if time is None:
        return []
    numbers = [name for name, kind in job.log.kinds.items() if kind == "number"]
    return [name for name in numbers if follows_time(job.rows.contexts.features[name], time)]
