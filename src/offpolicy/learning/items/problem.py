"""The learning problem of a log whose context is an item, with or without demos."""

from collections.abc import Sequence
from dataclasses import replace

from offpolicy.data.workers import Threads
from offpolicy.learning.embeddings.trainer import THREADED_ITEMS
from offpolicy.learning.held_out import LogProblem
from offpolicy.learning.items.data import ItemData
from offpolicy.learning.items.held_out import ItemHeldOutRows
from offpolicy.learning.items.packaging import ItemPackager
from offpolicy.learning.items.reward_tuning import ItemRewardModels
from offpolicy.learning.learner import Fit
from offpolicy.learning.results import DemoGain, LearnedPolicy
from offpolicy.learning.validation import ValidationTrial
from offpolicy.models.scoring.embedding import EmbeddingTables
from offpolicy.options.learning import GivenSettings


class ItemProblem(LogProblem[EmbeddingTables]):
    """Learn an embedding from an item log. A reward model over pairs of items validates every learner.

    Attributes:
        data: The training rows and the demos.
        reward_models: The cross-fitted reward models.
        margin: Twice the usual, because the paper's objectives are tried on one fold only.
    """

    margin = 2.0

    def __init__(self, data: ItemData, has_one_learner: bool, has_direct_learner: bool) -> None:
        """Set the problem up. The user's penalties apply to the reward model only if a learner follows it."""
        job = data.job
        self.data = data
        self.reward_models = ItemRewardModels(
            data, job.request.given if has_direct_learner else GivenSettings()
        )
        # In a large catalogue each fit uses all the threads, so the fits take turns.
        threads = job.threads if len(data.items) < THREADED_ITEMS else Threads(1)
        super().__init__(job, ItemHeldOutRows(data, self.reward_models), threads, has_one_learner)

    def package(
        self, fit: Fit[EmbeddingTables], winner: ValidationTrial, trials: Sequence[ValidationTrial]
    ) -> LearnedPolicy:
        """Turn the final fit into a policy, and say what the demos added."""
        packager = ItemPackager(self.data, self.reward_models)
        learned = packager.package(fit, winner.temperature, was_validated=bool(trials))
        return replace(learned, transfer=self._transfer(winner, trials))

    def _transfer(self, winner: ValidationTrial, trials: Sequence[ValidationTrial]) -> DemoGain | None:
        """Compare the best trial with demos against the best without, or return None if either is missing.

        Use the winning learner's trials if it ran both, and otherwise all the trials. Each search lists its
        best trial first.
        """
        of_winning_learner = [trial for trial in trials if trial.method == winner.method]
        for compared in (of_winning_learner, trials):
            with_demos = [trial for trial in compared if trial.settings.uses_demos]
            without_demos = [trial for trial in compared if not trial.settings.uses_demos]
            if not with_demos or not without_demos:
                continue
            leader = self.validation.leader(trials)
            gain, error = self.validation.lead(with_demos[0], without_demos[0])
            return DemoGain(
                with_demos=self.validation.value(with_demos[0], leader),
                without_demos=self.validation.value(without_demos[0], leader),
                gain=gain,
                standard_error=error,
                used=winner.settings.uses_demos,
            )
        return None
