"""What is asked of an evaluation."""

from dataclasses import dataclass
from typing import Any

from offpolicy.errors import one_of, require
from offpolicy.evaluation.baselines import AGAINST, BEST_ACTION
from offpolicy.evaluation.estimators.formulas import ESTIMATORS
from offpolicy.evaluation.guards import Guard
from offpolicy.evaluation.intervals.confidence import Confidence
from offpolicy.evaluation.slate_weights import ASSUMPTIONS
from offpolicy.evaluation.targets import NamedPolicy, Target
from offpolicy.logs.costs import Costs


@dataclass(frozen=True)
class EvaluationConfig:
    estimator: str = "auto"
    level: float = 0.95
    require: str | None = None
    against: NamedPolicy | str | None = None
    """Another policy, a logger's name, or `WHOLE_LOG`."""
    best_action: NamedPolicy | None = None
    seed: int = 0
    anytime: bool = False
    reward_model: Any = None
    """A scikit-learn regressor, in place of ours."""
    guards: tuple[Guard, ...] = ()
    costs: Costs | None = None

    @property
    def formula(self) -> str:
        """A slate's estimator says how its rows are weighed, and leaves the formula to us."""
        return "auto" if self.estimator in ASSUMPTIONS else self.estimator

    def __post_init__(self) -> None:
        one_of("--estimator", self.estimator, ("auto", *ESTIMATORS, *ASSUMPTIONS))
        one_of("--require", self.require, ("better",))
        require(0 < self.level < 1, f"--level must be between 0 and 1, such as 0.95, not {self.level}.")

    @property
    def budget(self) -> float | None:
        return None if self.costs is None else self.costs.budget

    @property
    def confidence(self) -> Confidence:
        return Confidence(1 - self.level, self.anytime)

    @property
    def baselines(self) -> dict[str, Target]:
        """Return the policies that were named to compare with, by their names among the terms."""
        named = {AGAINST: self.against, BEST_ACTION: self.best_action}
        return {key: one.target for key, one in named.items() if isinstance(one, NamedPolicy)}
