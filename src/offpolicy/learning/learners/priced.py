"""The best action under a reward model, less its cost and a price on each guarded outcome."""

from dataclasses import dataclass, replace

import numpy as np

from offpolicy.actions.choice import softmax
from offpolicy.data.arrays import Floats
from offpolicy.learning import limits
from offpolicy.learning.learner import TEMPERATURES, Fit, rounded
from offpolicy.learning.learners.blend import SPREAD, BlendedRewards
from offpolicy.learning.problems.features import FeatureProblem
from offpolicy.learning.results import LearnedPolicy, unraced
from offpolicy.learning.tables import Tables
from offpolicy.models.scoring.linear import per_action
from offpolicy.models.scoring.model import Blend, Model

STEPS = 45
"""Of bisection. The policy is sharp but not greedy, so a fine enough price splits tied rows at random."""
TOP_GAP = 0.02
"""The share of the budget by which always taking the likeliest action may spend otherwise."""


@dataclass(frozen=True)
class Priced:
    """There is nothing to tune, and so no race."""

    problem: FeatureProblem
    learner: BlendedRewards

    def _limited(self, tables: Tables, chances: limits.Choose) -> tuple[list[Model], list[limits.Limit]]:
        """Each guard's refitted model, and the limits on the policy that is made of such models.

        That policy has seen every row, so its weighted outcomes would flatter it. The folds' policies
        show what the modelled outcome must come down to, for the real one to meet the guard.
        """
        if not tables.guards:
            return [], tables.limits
        net = tables.rewards - tables.charged
        found = limits.multipliers(tables.rewards, tables.limits, lambda less: chances(net - less), STEPS)
        held_out = chances(net - limits.penalty(tables.limits, found))
        models, limited = [], []
        for estimate in tables.guards:
            guard, threads = estimate.guard, self.problem.threads
            models.append(tables.outcome_models[guard.column].refit(tables.outcome_data(guard), threads))
            limited.append(estimate.modelled_limit(tables.of_model(models[-1]), held_out))
        return models, [*limited, *tables.limits[len(limited) :]]

    def run(self) -> LearnedPolicy:
        problem, tables = self.problem, Tables(self.problem)
        config, temperature = tables.config, problem.request.given.get("temperature", TEMPERATURES[0])
        (settings,) = self.learner.entrants()
        rewards, notices = self.learner.refit_rewards(settings)
        sharpness = SPREAD / problem.spread(rewards)

        def chances(scores: Floats) -> Floats:
            return softmax(scores * (sharpness / temperature), tables.eligible)[0]

        models, limited = self._limited(tables, chances)
        gross = tables.of_model(rewards)
        found = limits.multipliers(gross, limited, lambda less: chances(gross - tables.charged - less), STEPS)
        final = chances(gross - tables.charged - limits.penalty(limited, found))
        parts, weights, shown = [rewards], [1.0], self.learner.shown(settings)
        for estimate, model, multiplier in zip(tables.guards, models, found, strict=False):
            shown[f"price of {estimate.guard.column}"] = rounded(multiplier)
            if multiplier:
                parts, weights = [*parts, model], [*weights, -estimate.guard.side * multiplier]
        if config.budget is not None:
            shown["price of cost"] = rounded(found[-1])
        if config.costs is not None:
            parts.append(per_action(config.costs.prices))
            weights.append(-1.0 if config.budget is None else -found[-1])
        spent = None if config.costs is None else tables.spent(final)
        fit = Fit[Model](Blend(parts, [sharpness * weight for weight in weights]), rewards=rewards)
        learned = problem.as_learned(fit, temperature)
        description = f"{self.learner.description}, after costs and guards"
        learned = unraced(
            learned,
            self.learner.name,
            description,
            shown | {"temperature": temperature},
            [*notices, *tables.notices],
        )
        needs_draws = config.budget is not None and _splits_ties(tables, final, config.budget)
        return replace(learned, spent=spent, needs_draws=needs_draws)


def _splits_ties(tables: Tables, chances: Floats, budget: float) -> bool:
    """Say whether the policy keeps to its budget only by drawing among rows that tie."""
    greedy = tables.spent(np.arange(chances.shape[1]) == chances.argmax(axis=1)[:, None])
    return abs(greedy - tables.spent(chances)) > TOP_GAP * abs(budget) + 1e-9
