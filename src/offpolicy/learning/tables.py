"""Each offer's expected reward, cost and guarded outcomes in some rows, by models that did not see them."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from offpolicy.actions.choice import softmax
from offpolicy.data.arrays import Floats
from offpolicy.data.hashing import uniform
from offpolicy.data.notices import Notice
from offpolicy.data.seeds import Stream
from offpolicy.evaluation.guards import Guard
from offpolicy.evaluation.targets import NamedPolicy
from offpolicy.learning.limits import GuardEstimate, Limit, budget_limit
from offpolicy.learning.problems.features import TUNING_CELLS, FeatureProblem
from offpolicy.logs.columns.roles import OUTCOME
from offpolicy.logs.design.versions import SHORT_LIFE
from offpolicy.logs.splits import FOLDS
from offpolicy.models.encoding.rows import EncodedRows
from offpolicy.models.fitting import reward
from offpolicy.models.fitting.cross_fitting import RewardModel, blend
from offpolicy.models.scoring.model import Model


class Tables:
    def __init__(self, problem: FeatureProblem, most_cells: int = TUNING_CELLS) -> None:
        self.problem, self.job, self.config = problem, problem.job, problem.job.config
        thin = slice(None, None, max(len(problem.data) * problem.data.width // most_cells, 1))
        self.thin, self.data, self.rows = thin, problem.data[thin], problem.job.rows[thin]
        self.eligible = self.data.padded_eligible()
        self.located = self.data.space.locate(self.data.action, self.eligible)
        self.notices: list[Notice] = []
        sought = self.config.guards if self.data.space.is_single_choice else ()
        self.guards = [one for guard in sought if (one := self._reachable(guard))]

    def of_model(self, model: Model) -> Floats:
        """In double precision, as a policy scores."""
        return self._offered(replace(self.data, x=self.data.x.astype(float)).scores(model, self.eligible))

    def _offered(self, table: Floats) -> Floats:
        """Padding repeats the first offer, so that it adds nothing to a row's spread."""
        return table if self.eligible is None else np.where(self.eligible >= 0, table, table[:, :1])

    def _cross_fitted(self, model: RewardModel) -> Floats:
        table = np.zeros((len(self.data), self.data.width))
        for fold in range(FOLDS):
            if (inside := self.data.fold == fold).any():
                eligible = None if self.eligible is None else self.eligible[inside]
                table[inside] = self.data[inside].scores(model.without(fold), eligible)
        return self._offered(table)

    @cached_property
    def rewards(self) -> Floats:
        return self._cross_fitted(self.problem.rewards)

    @cached_property
    def prices(self) -> Floats:
        codes = (
            np.tile(np.arange(self.data.width), (len(self.data), 1))
            if self.eligible is None
            else self.eligible
        )
        return self._offered(
            np.zeros(codes.shape) if self.config.costs is None else self.config.costs.at(codes)
        )

    @property
    def charged(self) -> Floats:
        """What is taken off the reward."""
        return self.prices * (self.config.budget is None)

    def outcome_data(self, guard: Guard) -> EncodedRows:
        return replace(self.problem.data, reward=self.job.rows.outcomes[OUTCOME + guard.column])

    @cached_property
    def outcome_models(self) -> dict[str, RewardModel]:
        models = {}
        for guard in self.config.guards:
            if guard.column not in models:
                self.job.progress(f"Fitting {guard.column}")
                data, rng = self.outcome_data(guard), Stream.REWARD_MODELS.generator(self.job.request.seed)
                families = [reward.linear_family(data), *reward.suitable_trees(data, rng)]
                models[guard.column] = blend(reward.cross_fit(families, data, self.job.threads), data)
        return models

    def _baseline_weights(self) -> Floats:
        """Return each row's importance weight under the likely baseline, with a mean of 1.

        A baseline that these rows do not show is taken to be like the log.
        """
        against, rows = self.config.against, self.rows
        if isinstance(against, NamedPolicy):
            weights = (
                against.target.probabilities(rows, uniform(rows.contexts.number, 0))[0] / rows.denominator
            )
        elif against is None:
            weights = self._within_budget(self._best_in_use())
        else:
            weights = (rows.logger == self.job.log.loggers.code(against)).astype(float)
        return weights / np.average(weights, weights=rows.weight) if weights.any() else np.ones(len(rows))

    def _best_in_use(self) -> Floats:
        """Mark the rows of the version in use that earned most, or of all in use if each has few."""
        rows, size = self.rows, len(self.job.in_use)
        sizes = np.bincount(rows.logger, rows.weight, size) * self.job.in_use
        means = np.bincount(rows.logger, rows.weight * rows.reward, size) / sizes.clip(min=1e-300)
        is_large = sizes > SHORT_LIFE * sizes.sum()
        best = (
            np.arange(size) == np.where(is_large, means, -np.inf).argmax()
            if is_large.any()
            else self.job.in_use
        )
        return np.asarray(best[rows.logger], float)

    def _within_budget(self, version: Floats) -> Floats:
        """Mix a version's weights with those of the cheapest action, until it keeps to the budget."""
        budget, rows, everyone = self.config.budget, self.rows, np.arange(len(self.rows))
        if budget is None or not version.any():
            return version
        is_cheapest = self.prices == self.prices.min(axis=1, keepdims=True)
        is_cheapest &= True if self.eligible is None else self.eligible >= 0
        spent, least = (
            np.average(prices, weights=version * rows.weight)
            for prices in (self.prices[everyone, self.located], self.prices.min(axis=1))
        )
        kept = 1.0 if spent <= max(budget, least) else (budget - least) / (spent - least)
        cheapest = is_cheapest[everyone, self.located] / is_cheapest.sum(axis=1) / rows.propensity
        return np.asarray(version * (kept + (1 - kept) * cheapest))

    def _reachable(self, guard: Guard) -> GuardEstimate | None:
        table = self._cross_fitted(self.outcome_models[guard.column])
        ratio = self.job.test_rows / len(self.data)
        data = self.outcome_data(guard)[self.thin]
        estimate = GuardEstimate(
            guard, data, table, self.located, self._baseline_weights(), ratio, self.config.level
        )
        found, notices = estimate.within_reach(
            softmax(-guard.side * table / (1e-6 * table.std() or 1), self.eligible)[0]
        )
        self.notices += notices
        return found

    @property
    def limits(self) -> list[Limit]:
        """The guards, then any budget."""
        budget = self.config.budget
        spending = [] if budget is None else [budget_limit(self.data, self.prices, budget)]
        return [*(one.limit for one in self.guards), *spending]

    def spent(self, chances: Floats) -> float:
        return float(np.average((chances * self.prices).sum(axis=1), weights=self.data.weight))
