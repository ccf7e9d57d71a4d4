"""The results of learning: the records that users see, and the finished policy inside the package."""

from dataclasses import dataclass, field
from typing import Any

from offpolicy.data.notices import Notice
from offpolicy.evaluation.analyses.ranking import RankedEvents, RankingQuality
from offpolicy.evaluation.results import LogDescription, SampledChoices
from offpolicy.policies.policy import StochasticPolicy
from offpolicy.policies.scales import Scales


@dataclass(frozen=True)
class Candidate:
    """One method with one choice of settings that model selection tried.

    Attributes:
        method: The method's name, such as "blend" or "dr".
        settings: Its settings by name. For a blend of reward models, the weight of each model.
        validation_value: The estimated mean reward (or loss) of its policy on the validation rows. With
            demos alone, the mean log-likelihood of held-out pairs. None if nothing was validated.
        standard_error: The standard error of the paired difference between this candidate and the one
            with the best value. None if nothing was validated.
        chosen: Whether this candidate was refitted and became the policy.
    """

    method: str
    settings: dict[str, Any]
    validation_value: float | None
    standard_error: float | None
    chosen: bool


@dataclass(frozen=True)
class CurvePoint:
    """One point on an embedding's learning curve.

    Attributes:
        epoch: The number of epochs trained so far, from 1.
        validation_fit: The mean log-likelihood of the validation rows, weighted as the objective weighs
            them. Higher is better.
    """

    epoch: int
    validation_fit: float


@dataclass(frozen=True)
class DemoGain:
    """What the demos added, from the best candidates with and without them.

    Attributes:
        with_demos: The validation value of the best candidate that used the demos.
        without_demos: The validation value of the best candidate that used the log alone.
        gain: The paired difference between the two. It is positive where the demos helped, also for a loss.
        standard_error: The standard error of `gain`.
        used: Whether the chosen policy uses the demos.
    """

    with_demos: float
    without_demos: float
    gain: float
    standard_error: float
    used: bool


@dataclass(frozen=True)
class ActionShare:
    """How often one action is taken, as a share of all decisions.

    Attributes:
        logged: Its share in the training rows of the log.
        policy: Its share under the learned policy, in the same contexts.
    """

    logged: float
    policy: float


@dataclass(frozen=True)
class Behaviour:
    """What the learned policy does, measured on a sample of the training rows.

    Attributes:
        actions: For up to 12 of the commonest actions, how often the log and the policy take each. Actions
            that the log never took are summed under "(never logged)".
        features: The permutation importance of up to 12 features, the largest first: the share of
            decisions that change when that feature's values are shuffled among the rows.
    """

    actions: dict[str, ActionShare] = field(default_factory=dict)
    features: dict[str, float] = field(default_factory=dict)
    _top_share: float = 1.0
    """The mean probability that the policy gives to its most probable action."""


@dataclass(frozen=True)
class RowCounts:
    """How the rows were divided. With demos alone, these count pairs of items, and there is no test.

    Attributes:
        train: The rows that candidates were fitted on. The final policy also learned from `validation`.
        validation: The rows of the first validation fold; 0 if there was nothing to tune.
        test: The rows that the verdict rests on; 0 if there was no test.
    """

    train: int
    validation: int
    test: int


@dataclass(frozen=True)
class LearnedPolicy:
    """A finished policy, with what is known of it. Users see its parts in `LearnSummary`.

    The problem fills in the fields up to `needs_draws`, model selection adds how the policy was chosen, and
    the procedure adds what deployment needs.

    Attributes:
        policy: The policy.
        behaviour: Which actions it takes, and which features it depends on.
        transfer: What the demos added, if candidates with and without them were tried.
        best_action: The name and the policy of the best single action, which is a baseline in the verdict.
        notices: Warnings for the user.
        rewards: A policy whose scores are the expected rewards, on the user's scale and before costs.
        spent: The mean cost of a decision in the training rows, if there are costs.
        needs_draws: Whether always taking its first choice would be another policy.
        method: The name of the learner that was chosen.
        description: That method in a few words.
        settings: Its settings by name.
        candidates: Everything that was tried.
        folds: The number of folds on which it was validated; 0 if there was nothing to tune.
        curve: Its learning curve.
        logger_weights: The weight that its objective gave to each logger, by name.
        within_eligible: Whether it was learned among each row's eligible actions, and so needs them.
        scales: The usual scale of each feature, against which new contexts are checked.
        ranked: How well it ranked the latest events of its demos, before it learned from those too.
    """

    policy: StochasticPolicy
    behaviour: Behaviour = field(default_factory=Behaviour)
    transfer: DemoGain | None = None
    best_action: tuple[str, StochasticPolicy] | None = None
    notices: list[Notice] = field(default_factory=list)
    rewards: StochasticPolicy | None = None
    spent: float | None = None
    needs_draws: bool = False
    method: str = ""
    description: str = ""
    settings: dict[str, Any] = field(default_factory=dict)
    candidates: list[Candidate] = field(default_factory=list)
    folds: int = 0
    curve: list[CurvePoint] = field(default_factory=list)
    logger_weights: dict[str, float] = field(default_factory=dict)
    within_eligible: bool = False
    scales: Scales = field(default_factory=dict)
    ranked: RankedEvents | None = None


@dataclass(frozen=True, repr=False)
class LearnSummary:
    """How a policy was learned.

    Attributes:
        method: The method that was chosen, such as "blend", "dr" or "nce-reward".
        settings: That method's settings by name, whether given or tuned.
        rows: How many rows went to training, validation and the test.
        folds: The number of validation folds on which the chosen candidate was compared; 0 if there was
            nothing to tune.
        candidates: Every method and choice of settings that was tried, with its validation value.
        learning_curve: For an embedding, its fit to the validation rows after each epoch. Otherwise empty.
        logger_weights: The weight of each logger, by name. For "wcrm" these are the objective's own weights
            at the fitted policy; for other methods, each logger's share in the verdict.
        demos: What the demos added, or None unless candidates both with and without them were tried.
        behaviour: Which actions the policy takes, and which features it depends on.
        warnings: Anything that may mislead, from both learning and the verdict.
        spent: The policy's mean cost for a decision, on the test rows or, where this very policy was not
            tested, on the training rows. None if no costs were given.
        ranking: For demos alone, the hit rate and NDCG at 10 of the `policy`, of `neighbours` (co-occurrence
            counts) and of `popularity`. They are from the latest events, before the policy learned from
            those too. None beside a log, under `--method nce-likelihood`, or with too few events.
    """

    method: str
    settings: dict[str, Any]
    rows: RowCounts
    folds: int
    candidates: list[Candidate]
    learning_curve: list[CurvePoint]
    logger_weights: dict[str, float]
    demos: DemoGain | None
    behaviour: Behaviour
    warnings: list[Notice]
    spent: float | None
    ranking: dict[str, RankingQuality] | None
    _ranked: RankedEvents | None
    """Those figures, with the number of events behind them."""
    _about: LogDescription
    """The description of the log that heads a report."""
    _choices: SampledChoices | None = field(compare=False)
    """The policy's choices in a sample of rows, for a report that has no verdict to take them from."""
    _description: str
    """The chosen method in a few words."""
    _is_loss: bool
    """Whether the log's outcome is a loss, so that lower values are better."""
    _has_log: bool
    """Whether there was a log, and not only demos."""
    _seed: int
    """The seed that was used."""
    _progressive: bool
    """Whether the verdict is on the procedure, by progressive validation, and not on this very policy."""
    _call: str
    """The Python call that made this result, for the foot of a report."""
