"""A linear imitation of the best logger, which a low temperature then sharpens."""

from dataclasses import dataclass

from offpolicy.learning.learner import Fit
from offpolicy.learning.problems.features import FeatureLearner
from offpolicy.models.scoring.model import Model


@dataclass(frozen=True)
class CloneSettings:
    logger: str


class Clone(FeatureLearner[CloneSettings]):
    name = "clone"
    description = "a sharpened copy of the best logger"
    settings_type = CloneSettings

    def suits(self) -> bool:
        return self.problem.logger_uses_context

    def entrants(self) -> list[CloneSettings]:
        return [CloneSettings(self.job.log.loggers[self.problem.best_logger])]

    def fit(self, settings: CloneSettings, fold: int) -> Fit[Model]:
        return Fit(self.problem.form.unpack(self.problem.clone(fold)))

    def refit(self, settings: CloneSettings) -> Fit[Model]:
        model = self.problem.form.unpack(self.problem.clone(None))
        return Fit(model, notices=self.problem.sampling_notices("the same rows"))
