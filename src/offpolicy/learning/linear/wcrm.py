"""Weighted counterfactual risk minimisation (Su, Agarwal and Joachims), for a log with several loggers."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from offpolicy.data.arrays import Ints
from offpolicy.data.workers import Shards
from offpolicy.evaluation.estimators.logger_weights import group_totals, merge_small_loggers
from offpolicy.learning.features.data import FeatureData
from offpolicy.learning.linear.crm import L2_STRENGTHS
from offpolicy.learning.linear.risk import DIVERGENCES, CounterfactualRisk
from offpolicy.learning.linear.search import PolicySearch, SearchSettings
from offpolicy.models.fitting.training import Shard, sums_at
from offpolicy.models.scoring.linear import Linear


@dataclass(frozen=True)
class WcrmSettings(SearchSettings):
    """The settings of a policy search, and the key in `DIVERGENCES` of the way that loggers are weighed."""

    divergence: str = "guarded"


class Wcrm(PolicySearch[WcrmSettings]):
    """Minimises the counterfactual risk, in which loggers that are close to the policy count for more."""

    name = "wcrm"
    description = "a linear policy, weighted counterfactual risk minimisation"
    settings_type = WcrmSettings
    l2_strengths = L2_STRENGTHS

    @classmethod
    def suits(cls, data: FeatureData) -> bool:
        """Say whether the log has several loggers to weigh."""
        return len(data.job.log.loggers) > 1

    @cached_property
    def _rows_by_logger(self) -> Ints:
        return np.bincount(self.data.rows.logger, minlength=len(self.job.log.loggers))

    def objective(self, settings: WcrmSettings) -> CounterfactualRisk:
        """Return the counterfactual risk with a stratum for each logger; small loggers share one."""
        return CounterfactualRisk(
            strata=merge_small_loggers(self._rows_by_logger),
            centre=self.reward_centre(settings),
            scale=self.reward_scale,
            clip=settings.clip,
            variance_penalty=settings.variance_penalty,
            divergence=DIVERGENCES[settings.divergence],
        )

    def logger_weights(
        self, settings: WcrmSettings, shards: Shards[Shard], model: Linear
    ) -> dict[str, float]:
        """Return the weights of eq. 7 at this policy. A stratum's loggers share its weight by rows."""
        risk = self.objective(settings)
        sums = shards.total(partial(sums_at, risk, model))
        weights = risk.shares(sums)[risk.strata]
        weights *= self._rows_by_logger / group_totals(self._rows_by_logger, risk.strata).clip(min=1)
        return dict(zip(self.job.log.loggers.tolist(), weights.tolist(), strict=True))
