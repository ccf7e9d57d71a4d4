"""Tables of each eligible action's expected reward, cost and guarded outcomes, in a sample of the rows."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from offpolicy.actions.choice import softmax
from offpolicy.data.arrays import Floats
from offpolicy.data.hashing import uniform
from offpolicy.data.notices import Notice
from offpolicy.evaluation.guards import Guard
from offpolicy.evaluation.targets import NamedPolicy
from offpolicy.learning.direct.constraints import Constraint, GuardEstimate, budget_constraint
from offpolicy.learning.features.data import TUNING_CELLS
from offpolicy.learning.features.problem import FeatureProblem
from offpolicy.logs.columns.roles import OUTCOME
from offpolicy.logs.design.versions import SHORT_LIFE
from offpolicy.logs.splits import FOLDS
from offpolicy.models.encoding.rows import EncodedRows
from offpolicy.models.fitting import reward
from offpolicy.models.fitting.cross_fitting import RewardModel, blend
from offpolicy.models.scoring.model import Model


class ActionTables:
    """Tables with shape (rows, eligible actions), for evenly spaced training rows within `most_cells`.

    Attributes:
        encoded: The sampled rows, encoded.
        raw: The same rows before encoding.
        eligible: The action code behind each column, padded with -1; None if every action is eligible.
        logged_column: The column that holds each row's logged action.
        guards: An estimate for each guard that a policy can be steered to meet.
        notices: Warnings about guards that are out of reach.
    """

    def __init__(self, problem: FeatureProblem, most_cells: int = TUNING_CELLS) -> None:
        self._problem = problem
        self._job = problem.job
        self._config = problem.job.config
        all_rows = problem.data.rows
        self._sampled = slice(None, None, max(len(all_rows) * all_rows.width // most_cells, 1))
        self.encoded = all_rows[self._sampled]
        self.raw = problem.job.rows[self._sampled]
        self.eligible = self.encoded.padded_eligible()
        self.logged_column = self.encoded.space.locate(self.encoded.action, self.eligible)
        self.guards: list[GuardEstimate] = []
        self.notices: list[Notice] = []
        if self.encoded.space.is_single_choice:
            for guard in self._config.guards:
                self._add_guard(guard)

    def at_logged(self, table: Floats) -> Floats:
        """Return each row's entry for its logged action."""
        return np.asarray(table[np.arange(len(table)), self.logged_column])

    def of_model(self, model: Model) -> Floats:
        """Return the table of a model's scores, in double precision as a saved policy computes them."""
        precise = replace(self.encoded, x=self.encoded.x.astype(float))
        return self._with_padding_filled(precise.scores(model, self.eligible))

    def _with_padding_filled(self, table: Floats) -> Floats:
        """Fill each row's padding with its first entry, so that it adds nothing to the row's spread."""
        return table if self.eligible is None else np.where(self.eligible >= 0, table, table[:, :1])

    def _cross_fitted(self, model: RewardModel) -> Floats:
        """Return the table of predictions, each row's by the model that did not see its fold."""
        table = np.zeros((len(self.encoded), self.encoded.width))
        for fold in range(FOLDS):
            in_fold = self.encoded.fold == fold
            if in_fold.any():
                eligible = None if self.eligible is None else self.eligible[in_fold]
                table[in_fold] = self.encoded[in_fold].scores(model.without(fold), eligible)
        return self._with_padding_filled(table)

    @cached_property
    def rewards(self) -> Floats:
        """The table of cross-fitted expected rewards."""
        return self._cross_fitted(self._problem.reward_models.blended)

    @cached_property
    def costs(self) -> Floats:
        """The table of the actions' costs; all 0 if none were given."""
        codes = self.eligible
        if codes is None:
            codes = np.tile(np.arange(self.encoded.width), (len(self.encoded), 1))
        if self._config.costs is None:
            return np.zeros(codes.shape)
        return self._with_padding_filled(self._config.costs.at(codes))

    @property
    def deducted_costs(self) -> Floats:
        """The costs that come off the reward. Under a budget none do, since they are a constraint instead."""
        return self.costs if self._config.budget is None else np.zeros_like(self.costs)

    @property
    def constraints(self) -> list[Constraint]:
        """The constraints of the guards, and then that of any budget."""
        constraints = [estimate.constraint for estimate in self.guards]
        if self._config.budget is not None:
            constraints.append(budget_constraint(self.encoded, self.costs, self._config.budget))
        return constraints

    def mean_cost(self, probabilities: Floats) -> float:
        """Return the mean cost of a decision under a policy with this table of probabilities."""
        return float(np.average((probabilities * self.costs).sum(axis=1), weights=self.encoded.weight))

    def outcome_rows(self, guard: Guard) -> EncodedRows:
        """Return all the encoded training rows, with the guard's outcome in place of the reward."""
        return replace(self._problem.data.rows, reward=self._outcome(guard.column))

    def _outcome(self, name: str) -> Floats:
        """Return a guarded outcome in all the training rows. A ratio is made into one number for each row.

        That number is b + (numerator - b·denominator) / D, where b is the ratio at its guard's bound and D
        the baseline's mean denominator. Its mean is the ratio itself under the baseline, and under any policy
        it is on the same side of b as the ratio is.
        """
        outcomes = self._job.rows.outcomes
        columns = self._job.log.roles.ratios.get(name)
        if columns is None:
            return outcomes[OUTCOME + name]
        numerator, denominator = (outcomes[OUTCOME + column] for column in columns)
        weights = self.raw.weight * self._baseline_weights()
        mean_denominator = np.average(denominator[self._sampled], weights=weights) or 1.0
        baseline_ratio = np.average(numerator[self._sampled], weights=weights) / mean_denominator
        guard = next(guard for guard in self._config.guards if guard.column == name)
        at_bound = baseline_ratio + guard.bound(baseline_ratio)
        return np.asarray(at_bound + (numerator - at_bound * denominator) / mean_denominator)

    @cached_property
    def outcome_models(self) -> dict[str, RewardModel]:
        """The cross-fitted model of each guarded outcome, by its column."""
        models = {}
        for guard in self._config.guards:
            if guard.column in models:
                continue
            self._job.progress(f"Fitting {guard.column}")
            rows = self.outcome_rows(guard)
            trees = reward.suitable_trees(rows, self._problem.data.reward_model_rng())
            fits = reward.cross_fit([reward.linear_family(rows), *trees], rows, self._job.threads)
            models[guard.column] = blend(fits, rows)
        return models

    def _add_guard(self, guard: Guard) -> None:
        """Model a guard's outcome, and add it to `guards` unless no policy can meet it."""
        table = self._cross_fitted(self.outcome_models[guard.column])
        estimate = GuardEstimate(
            guard,
            rows=self.outcome_rows(guard)[self._sampled],
            table=table,
            logged_column=self.logged_column,
            baseline_weight=self._baseline_weights(),
            test_ratio=self._job.test_rows / len(self.encoded),
            level=self._config.level,
        )
        greedy_temperature = 1e-6 * table.std() or 1
        safest_policy = softmax(-guard.side * table / greedy_temperature, self.eligible)[0]
        reachable, notices = estimate.within_reach(safest_policy)
        self.notices += notices
        if reachable is not None:
            self.guards.append(reachable)

    def _baseline_weights(self) -> Floats:
        """Return each row's importance weight under the likely baseline, with a mean of 1.

        A baseline that these rows do not show is taken to be like the log.
        """
        against = self._config.against
        rows = self.raw
        if isinstance(against, NamedPolicy):
            probability = against.target.probabilities(rows, uniform(rows.contexts.number, 0))[0]
            weights = probability / rows.denominator
        elif against is None:
            weights = self._within_budget(self._best_in_use())
        else:
            weights = (rows.logger == self._job.log.loggers.code(against)).astype(float)
        return weights / np.average(weights, weights=rows.weight) if weights.any() else np.ones(len(rows))

    def _best_in_use(self) -> Floats:
        """Mark with 1 the rows of the version in use that earned most, or of all in use if each has few."""
        rows = self.raw
        in_use = self._job.in_use
        sizes = np.bincount(rows.logger, rows.weight, len(in_use)) * in_use
        means = np.bincount(rows.logger, rows.weight * rows.reward, len(in_use)) / sizes.clip(min=1e-300)
        is_large = sizes > SHORT_LIFE * sizes.sum()
        if not is_large.any():
            return np.asarray(in_use[rows.logger], float)
        best_logger = np.where(is_large, means, -np.inf).argmax()
        return np.asarray(rows.logger == best_logger, float)

    def _within_budget(self, version_weights: Floats) -> Floats:
        """Mix a version's importance weights with the cheapest action's, until it keeps to the budget."""
        budget = self._config.budget
        if budget is None or not version_weights.any():
            return version_weights
        least_costs = self.costs.min(axis=1)
        weight = version_weights * self.raw.weight
        spent = np.average(self.at_logged(self.costs), weights=weight)
        least = np.average(least_costs, weights=weight)
        kept_share = 1.0 if spent <= max(budget, least) else (budget - least) / (spent - least)

        is_cheapest = self.costs == least_costs[:, None]
        if self.eligible is not None:
            is_cheapest &= self.eligible >= 0
        cheapest_weights = self.at_logged(is_cheapest) / is_cheapest.sum(axis=1) / self.raw.propensity
        return np.asarray(version_weights * (kept_share + (1 - kept_share) * cheapest_weights))
