"""Slates: each position takes the best item that is left, under a reward model that knows the position.

A policy that is searched for its value learns only its first choice, so nothing else is raced.
"""

from dataclasses import dataclass

from offpolicy.learning.learner import TEMPERATURES
from offpolicy.learning.learners.blend import BlendedRewards
from offpolicy.learning.problems.features import FeatureProblem
from offpolicy.learning.results import LearnedPolicy, unraced


@dataclass(frozen=True)
class Ranking:
    problem: FeatureProblem
    learner: BlendedRewards

    def run(self) -> LearnedPolicy:
        (settings,), temperature = (
            self.learner.entrants(),
            self.problem.request.given.get("temperature", TEMPERATURES[0]),
        )
        fit, shown = self.learner.refit(settings), self.learner.shown(settings) | {"temperature": temperature}
        description = f"{self.learner.description}, for each position"
        return unraced(
            self.problem.as_learned(fit, temperature), self.learner.name, description, shown, fit.notices
        )
