"""The learning problem of a feature log: its parts, and the rules that are its own in model selection."""

from collections.abc import Sequence

from offpolicy.learning.features.data import FeatureData
from offpolicy.learning.features.held_out import FeatureHeldOutRows
from offpolicy.learning.features.imitation import LoggerImitation
from offpolicy.learning.features.packaging import FeaturePackager
from offpolicy.learning.features.reward_models import RewardNeeds, SharedRewardModels
from offpolicy.learning.held_out import LogProblem
from offpolicy.learning.learner import GREEDY_TEMPERATURE, Fit
from offpolicy.learning.results import LearnedPolicy
from offpolicy.learning.validation import PROMISING, TIE, ValidationTrial
from offpolicy.models.scoring.linear import Linear
from offpolicy.models.scoring.model import Model

CHEAP_CELLS = 100_000
"""Where one pass over the rows costs at most this many scores, every learner is tuned."""


class FeatureProblem(LogProblem[Model]):
    """Learn from a log whose contexts are features. A cross-fitted reward model validates every learner.

    Attributes:
        data: The encoded training rows.
        reward_models: The cross-fitted reward models.
        imitation: The linear imitation of the best logger.
        packager: Turns a fitted model into a policy.
    """

    def __init__(self, data: FeatureData, needs: Sequence[RewardNeeds]) -> None:
        """Set the problem up, given the reward models that each learner which takes part `needs`."""
        self.data = data
        self.reward_models = SharedRewardModels(data, needs)
        self.imitation = LoggerImitation(data)
        self.packager = FeaturePackager(data, self.reward_models)
        held_out = FeatureHeldOutRows(data, self.reward_models)
        super().__init__(data.job, held_out, data.job.threads, has_one_learner=len(needs) == 1)

    def is_worth_tuning(self, trial: ValidationTrial, baseline: ValidationTrial | None) -> bool:
        """Tune every learner where fits are cheap, and otherwise only one that already leads the baseline."""
        if baseline is None or len(self.data.rows) * self.data.row_cost <= CHEAP_CELLS:
            return True
        return self.validation.is_behind(baseline, trial, PROMISING)

    def contenders(self, finalists: Sequence[ValidationTrial]) -> Sequence[ValidationTrial]:
        """Drop the best single action where it would win only by being the simplest, against the evidence.

        Policy values are noisier than rewards. Where the rewards show that the gaps between actions depend
        on the context, one action for everyone is no longer the safe bet, and must itself win clearly.
        """
        validation = self.validation
        simplest, *others = finalists
        if not simplest.ignores_context or not others:
            return finalists
        if validation.choose(finalists, self.margin) is not simplest:
            return finalists
        lead, error = validation.lead(simplest, validation.choose(others, self.margin))
        wins_clearly = lead >= self.margin * error - TIE
        if wins_clearly or not self.reward_models.actions_interact():
            return finalists
        return others

    def package(
        self, fit: Fit[Model], winner: ValidationTrial, trials: Sequence[ValidationTrial]
    ) -> LearnedPolicy:
        """Turn the final fit into a policy. A greedy linear one also gets a ranking of its runners-up.

        A soft policy must keep its probabilities, and one that learned among varying eligible actions has a
        ranking already.
        """
        rows = self.data.rows
        model = fit.model
        lacks_ranking = rows.space.is_enumerable and rows.eligible is None and rows.width > 2
        is_greedy = winner.temperature <= GREEDY_TEMPERATURE
        if isinstance(model, Linear) and lacks_ranking and is_greedy and not winner.ignores_context:
            model = self.packager.with_runners_up(model)
        return self.packager.package(model, winner.temperature, fit.reward_model)
