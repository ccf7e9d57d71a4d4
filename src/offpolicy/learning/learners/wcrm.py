"""Weighted counterfactual risk minimisation (Su, Agarwal and Joachims): near loggers count for more."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from offpolicy.data.arrays import Ints
from offpolicy.data.workers import Shards
from offpolicy.evaluation.estimators.logger_weights import merge_small_loggers, stratum_totals
from offpolicy.learning.learners.crm import STRENGTHS
from offpolicy.learning.linear.risk import DIVERGENCES, CounterfactualRisk
from offpolicy.learning.linear.search import PolicySearch, SearchSettings
from offpolicy.models.fitting.training import Shard, sums_at
from offpolicy.models.scoring.linear import Linear


@dataclass(frozen=True)
class WcrmSettings(SearchSettings):
    divergence: str = "guarded"


class Wcrm(PolicySearch[WcrmSettings]):
    name = "wcrm"
    description = "a linear policy, weighted counterfactual risk minimisation"
    settings_type = WcrmSettings
    strengths = STRENGTHS

    def suits(self) -> bool:
        return len(self.job.log.loggers) > 1

    @cached_property
    def _rows(self) -> Ints:
        return np.bincount(self.data.logger, minlength=len(self.job.log.loggers))

    def objective(self, settings: WcrmSettings) -> CounterfactualRisk:
        return CounterfactualRisk(
            merge_small_loggers(self._rows),
            self.centre(settings),
            self.scale,
            settings.clip,
            settings.variance_penalty,
            DIVERGENCES[settings.divergence],
        )

    def logger_weights(
        self, settings: WcrmSettings, shards: Shards[Shard], model: Linear
    ) -> dict[str, float]:
        """Eq. 7 at this policy. The loggers of one stratum share its weight by their rows."""
        risk = self.objective(settings)
        shares = risk.shares(shards.total(partial(sums_at, risk, self.form, model)))[risk.strata]
        shares *= self._rows / stratum_totals(self._rows, risk.strata).clip(min=1)
        return dict(zip(self.job.log.loggers.tolist(), shares.tolist(), strict=True))
