"""What a learner hands back."""

from dataclasses import dataclass, field, replace
from typing import Any

from offpolicy.data.notices import Notice
from offpolicy.evaluation.results import LogDescription, SampledChoices
from offpolicy.policies.policy import StochasticPolicy
from offpolicy.policies.scales import Scales


@dataclass(frozen=True)
class Candidate:
    method: str
    settings: dict[str, Any]
    validation_value: float | None
    """Estimated value on the user's scale; with demos alone, the mean log-likelihood."""
    standard_error: float | None
    """Of the difference from the candidate with the best value."""
    chosen: bool


@dataclass(frozen=True)
class Point:
    """On a learning curve."""

    epoch: int
    validation_fit: float
    """Mean log-likelihood of the validation rows, weighted as the objective weighs them."""


@dataclass(frozen=True)
class Transfer:
    """Validation values of the best candidates with and without the demos."""

    with_demos: float
    without_demos: float
    gain: float
    standard_error: float
    used: bool


@dataclass(frozen=True)
class Share:
    logged: float
    policy: float


@dataclass(frozen=True)
class Behaviour:
    actions: dict[str, Share] = field(default_factory=dict)
    """How often each of the commonest actions is taken."""
    features: dict[str, float] = field(default_factory=dict)
    """The share of decisions that change when a feature's values are shuffled."""
    _top_share: float = 1.0
    """The mean probability of its most probable action."""


@dataclass(frozen=True)
class RowCounts:
    train: int
    validation: int
    test: int


@dataclass(frozen=True)
class LearnedPolicy:
    """The problem gives the policy and what it knows of it; the race adds how it was chosen."""

    policy: StochasticPolicy
    behaviour: Behaviour = field(default_factory=Behaviour)
    transfer: Transfer | None = None
    best_action: tuple[str, StochasticPolicy] | None = None
    notices: list[Notice] = field(default_factory=list)
    within_eligible: bool = False
    method: str = ""
    description: str = ""
    settings: dict[str, Any] = field(default_factory=dict)
    candidates: list[Candidate] = field(default_factory=list)
    folds: int = 0
    """On how many folds the candidates were compared; 0 if there was nothing to tune."""
    curve: list[Point] = field(default_factory=list)
    logger_weights: dict[str, float] = field(default_factory=dict)
    rewards: StochasticPolicy | None = None
    """Its scores are the expected rewards, on the user's scale and before costs."""
    spent: float | None = None
    needs_draws: bool = False
    """Whether always taking its first choice would be another policy."""
    scales: Scales = field(default_factory=dict)


def unraced(
    learned: LearnedPolicy, method: str, description: str, settings: dict[str, Any], notices: list[Notice]
) -> LearnedPolicy:
    return replace(
        learned,
        method=method,
        description=description,
        settings=settings,
        candidates=[Candidate(method, settings, None, None, True)],
        notices=[*notices, *learned.notices],
    )


@dataclass(frozen=True, repr=False)
class LearnSummary:
    """How a policy was learned."""

    method: str
    settings: dict[str, Any]
    rows: RowCounts
    folds: int
    candidates: list[Candidate]
    learning_curve: list[Point]
    logger_weights: dict[str, float]
    """WCRM's own weights at the fitted policy; for other methods, each logger's share in the verdict."""
    demos: Transfer | None
    behaviour: Behaviour
    warnings: list[Notice]
    spent: float | None
    """The mean cost of a decision: on the test rows, or without them on the others."""
    _about: LogDescription
    _choices: SampledChoices | None = field(compare=False)
    """Where there is no verdict to hold them."""
    _description: str
    _is_loss: bool
    _has_log: bool
    _seed: int
    _progressive: bool
    _call: str
