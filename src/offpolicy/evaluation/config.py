"""The options of an evaluation."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from offpolicy.data.cells.kinds import Kinds
from offpolicy.data.seeds import Stream
from offpolicy.evaluation.baselines import AGAINST, BEST_ACTION
from offpolicy.evaluation.guards import Guard
from offpolicy.evaluation.intervals.confidence import Confidence, simultaneous_error_rate
from offpolicy.evaluation.slate_weights import ASSUMPTIONS
from offpolicy.evaluation.sums import Sums, Total
from offpolicy.evaluation.targets import NamedPolicy, Target
from offpolicy.evaluation.variance import covariances
from offpolicy.logs.costs import Costs


@dataclass(frozen=True)
class EvaluationConfig:
    """The options of an evaluation, checked when they are put together.

    Attributes:
        estimator: "auto", a name in `ESTIMATORS`, or a way to weight slates that `ASSUMPTIONS` names.
        level: The confidence level of the intervals.
        require: "better" if the result is to say whether the policy passed the gate.
        against: The baseline: another policy, a logger's name, or `WHOLE_LOG`. With None, the policy must
            beat every version in use.
        best_action: The policy that always takes the best single action, to compare with as well.
        seed: The seed of all sampling and of the reward model.
        anytime: Whether to use confidence sequences, which stay valid under repeated evaluation.
        reward_model: A scikit-learn regressor to use in place of the built-in reward model.
        guards: The limits on other outcomes.
        costs: The actions' costs and any budget.
        by: The columns by whose values the lift is broken down, each with its kind.
    """

    estimator: str = "auto"
    level: float = 0.95
    require: str | None = None
    against: NamedPolicy | str | None = None
    best_action: NamedPolicy | None = None
    seed: int = 0
    anytime: bool = False
    reward_model: Any = None
    guards: tuple[Guard, ...] = ()
    costs: Costs | None = None
    by: Kinds = field(default_factory=dict)

    @property
    def slate_weighting(self) -> str | None:
        """The way to weight slates that `estimator` names, or None if it names none."""
        return self.estimator if self.estimator in ASSUMPTIONS else None

    @property
    def formula(self) -> str:
        """The name in `ESTIMATORS` that was asked for, or "auto".

        A slate estimator only says how rows are weighted, so it leaves the formula to be chosen.
        """
        return "auto" if self.slate_weighting else self.estimator

    @property
    def budget(self) -> float | None:
        """The most that a decision may cost on average, or None if there is no budget."""
        return None if self.costs is None else self.costs.budget

    @property
    def confidence(self) -> Confidence:
        """The error rate and the kind of the intervals."""
        return Confidence(1 - self.level, self.anytime)

    def simultaneous_confidence(self, sums: Sums, totals: Sequence[Total]) -> Confidence:
        """Return the confidence for each interval at which those of all these estimates hold at once.

        Over repeated looks their correlation does not help, so with `anytime` each gets an equal share of
        the error rate.
        """
        if self.anytime or not totals:
            return self.confidence / max(len(totals), 1)
        rng = Stream.LEADERBOARD.generator(self.seed)
        return Confidence(simultaneous_error_rate(covariances(sums, totals), 1 - self.level, rng))

    @property
    def baselines(self) -> dict[str, Target]:
        """The policies that were named to compare with, by their keys."""
        named = {AGAINST: self.against, BEST_ACTION: self.best_action}
        return {key: policy.target for key, policy in named.items() if isinstance(policy, NamedPolicy)}
