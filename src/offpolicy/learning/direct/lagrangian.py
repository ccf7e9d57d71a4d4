"""The learner for costs, a budget and guards."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from offpolicy.actions.choice import softmax
from offpolicy.data.arrays import Floats
from offpolicy.learning.direct.adapted import AdaptedDirectLearner
from offpolicy.learning.direct.blend import BlendSettings
from offpolicy.learning.direct.constraints import Constraint, find_multipliers, penalty
from offpolicy.learning.direct.tables import ActionTables
from offpolicy.learning.features.data import FeatureData
from offpolicy.learning.learner import GREEDY_TEMPERATURE, Configuration, Fit
from offpolicy.learning.request import REWARD_MODEL_METHODS
from offpolicy.learning.settings import rounded
from offpolicy.models.scoring.linear import per_action
from offpolicy.models.scoring.model import Blend, Model

BISECTIONS = 45
"""The policy is sharp but not quite greedy, so a multiplier as fine as this splits tied rows at random."""
GREEDY_GAP = 0.02
"""The policy needs its draws if taking its first choice changes spending by this share of the budget."""


@dataclass(frozen=True)
class LagrangianSettings(BlendSettings):
    """The reward model and, once fitted, the multiplier of each guarded outcome and of "cost"."""

    multipliers: Mapping[str, float] = field(default_factory=dict)

    def shown(self) -> dict[str, Any]:
        """Return the blend's weights, and each multiplier as the price of its outcome."""
        prices = {f"price of {name}": rounded(multiplier) for name, multiplier in self.multipliers.items()}
        return super().shown() | prices


class LagrangianLearner(AdaptedDirectLearner[LagrangianSettings]):
    """Takes the action with the best predicted reward, less its cost and a penalty on each guarded outcome.

    Each penalty is the outcome's prediction times the least Lagrange multiplier that meets its guard. Under a
    budget the cost gets a multiplier too.
    """

    @classmethod
    def suits(cls, data: FeatureData) -> bool:
        """Say whether there are costs or guards on single actions, and the method follows a reward model."""
        job = data.job
        has_constraints = bool(job.config.costs or job.config.guards)
        return (
            has_constraints
            and data.rows.space.is_single_choice
            and job.request.method in REWARD_MODEL_METHODS
        )

    def candidates(self) -> list[Configuration[LagrangianSettings]]:
        """Return the one configuration, which is greedy. Its fit finds the multipliers."""
        settings = LagrangianSettings(self.direct.blend_settings().rewards)
        return [Configuration(settings, is_final=True, temperatures=[GREEDY_TEMPERATURE])]

    def fit(self, fold: int | None, settings: LagrangianSettings, start: Fit[Model] | None) -> Fit[Model]:
        """Refit the models of the reward and the outcomes, find the multipliers, and package the policy."""
        assert fold is None, "A lone final configuration is never validated."
        config = self.job.config
        tables = ActionTables(self.problem)
        reward_model, notices = self.direct.refit_rewards(settings)
        scale = self.direct.score_scale(reward_model)
        temperature = self.job.request.given.temperature or GREEDY_TEMPERATURE

        def policy_of(net_rewards: Floats) -> Floats:
            return softmax(net_rewards * (scale / temperature), tables.eligible)[0]

        outcome_models, constraints = self._refit_outcomes(tables, policy_of)
        gross = tables.of_model(reward_model)
        net = gross - tables.deducted_costs
        multipliers = find_multipliers(
            gross, constraints, lambda penalties: policy_of(net - penalties), BISECTIONS
        )
        probabilities = policy_of(net - penalty(constraints, multipliers))

        model = self._lagrangian(tables, reward_model, outcome_models, multipliers, scale)
        packaged = replace(
            self.problem.packager.package(model, temperature, reward_model),
            spent=None if config.costs is None else tables.mean_cost(probabilities),
            needs_draws=config.budget is not None and _splits_ties(tables, probabilities, config.budget),
        )
        names = [estimate.guard.column for estimate in tables.guards]
        if config.budget is not None:
            names.append("cost")
        return Fit(
            model,
            settings=replace(settings, multipliers=dict(zip(names, multipliers, strict=True))),
            notices=[*notices, *tables.notices],
            description=f"{self.direct.description}, after costs and guards",
            packaged=packaged,
        )

    def _refit_outcomes(
        self, tables: ActionTables, policy_of: Callable[[Floats], Floats]
    ) -> tuple[list[Model], list[Constraint]]:
        """Return each guard's refitted outcome model, and all the constraints on a policy made of those.

        That policy has seen every row, so its weighted outcomes would flatter it. The cross-fitted policy
        shows what the modelled outcome must come down to, for the real one to meet the guard.
        """
        constraints = tables.constraints
        if not tables.guards:
            return [], constraints
        net = tables.rewards - tables.deducted_costs
        multipliers = find_multipliers(
            tables.rewards, constraints, lambda penalties: policy_of(net - penalties), BISECTIONS
        )
        cross_fitted_policy = policy_of(net - penalty(constraints, multipliers))
        models = []
        for index, estimate in enumerate(tables.guards):
            guard = estimate.guard
            model = tables.outcome_models[guard.column].refit(tables.outcome_rows(guard), self.job.threads)
            models.append(model)
            constraints[index] = estimate.modelled_constraint(tables.of_model(model), cross_fitted_policy)
        return models, constraints

    def _lagrangian(
        self,
        tables: ActionTables,
        reward_model: Model,
        outcome_models: Sequence[Model],
        multipliers: Sequence[float],
        scale: float,
    ) -> Model:
        """Return the model whose scores are `scale` times the reward less the penalties and the cost.

        `multipliers` has those of the guards, and then that of any budget.
        """
        config = self.job.config
        parts = [reward_model]
        weights = [1.0]
        for estimate, model, multiplier in zip(tables.guards, outcome_models, multipliers, strict=False):
            if multiplier:
                parts.append(model)
                weights.append(-estimate.guard.side * multiplier)
        if config.costs is not None:
            parts.append(per_action(config.costs.prices))
            weights.append(-1.0 if config.budget is None else -multipliers[-1])
        return Blend(parts, [scale * weight for weight in weights])


def _splits_ties(tables: ActionTables, probabilities: Floats, budget: float) -> bool:
    """Say whether the policy keeps to its budget only by drawing among rows that tie."""
    is_first_choice = np.arange(probabilities.shape[1]) == probabilities.argmax(axis=1)[:, None]
    gap = abs(tables.mean_cost(is_first_choice) - tables.mean_cost(probabilities))
    return gap > GREEDY_GAP * abs(budget) + 1e-9
