"""The options that say how a policy is judged."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from offpolicy.options.declare import Option, Panel, Range, Repeated, check_options

EstimatorName = Literal[
    "auto",
    "ips",
    "snips",
    "dr",
    "sndr",
    "dm",
    "switch-dr",
    "dr-shrunk",
    "weighted",
    "weighted-snips",
    "weighted-sndr",
    "balanced",
    "balanced-snips",
    "balanced-dr",
    "balanced-sndr",
    "cascade",
    "whole-slate",
    "per-position",
    "pseudo-inverse",
]
USUAL_LEVEL = 0.95
"""The default confidence level."""

Against = Annotated[
    Any,
    Option(
        "The baseline: a logger's name, a policy, an action, or log for the whole log. Default: the version "
        "in use that is hardest to beat.",
        "NAME",
        Panel.EVALUATION,
        flag_type=str,
    ),
]
Level = Annotated[
    float,
    Option(
        "The confidence level of the intervals.",
        "P",
        Panel.EVALUATION,
        within=Range(
            0,
            1,
            excludes_low=True,
            excludes_high=True,
            refusal="must be between 0 and 1, such as 0.95, not {value}.",
        ),
    ),
]


@dataclass(frozen=True)
class JudgingOptions:
    """What a policy is compared with and must achieve, in `learn`, `evaluate` and `compare`."""

    require: Annotated[
        Literal["better"] | None,
        Option(
            "Make the run a gate, which passes only if the policy is better and the decision is to ship. "
            "Otherwise a command exits with 1.",
            "better",
            in_python="The result's `passed` gives the outcome.",
        ),
    ] = None
    against: Against = None
    level: Level = USUAL_LEVEL
    estimator: Annotated[
        EstimatorName,
        Option(
            "The estimator of the value: auto, ips, snips, dr, sndr, dm, switch-dr or dr-shrunk. For several "
            "loggers also weighted, weighted-snips, weighted-sndr, balanced, balanced-snips, balanced-dr or "
            "balanced-sndr. For slates also cascade, whole-slate, per-position or pseudo-inverse.",
            "E",
            Panel.EVALUATION,
        ),
    ] = "auto"
    cost: Annotated[
        Mapping[Any, float] | str | None,
        Option(
            "The cost of each action. It is subtracted from the reward, unless there is a budget.",
            "A=1,B=0.4",
            Panel.COSTS,
            repeated=Repeated.JOINED,
            in_python='It is a dict from action to cost, or a text such as "a=1,b=0.4".',
        ),
    ] = None
    budget: Annotated[
        float | None, Option("The most that a decision may cost on average.", "B", Panel.COSTS)
    ] = None
    guard: Annotated[
        Sequence[str] | str,
        Option(
            "Guardrails: how far another outcome may change from the baseline, such as returns<=0.01, "
            "revenue>=-2% or revenue/orders>=0. There may be several.",
            "'COL<=X'",
            Panel.COSTS,
            repeated=Repeated.VALUES,
        ),
    ] = ()
    by: Annotated[
        Sequence[str],
        Option(
            "Also give the lift within each value of these columns, with intervals that hold all at once. "
            "Numbers and dates are cut into quarters.",
            "A,B",
            Panel.EVALUATION,
            repeated=Repeated.NAMES,
        ),
    ] = ()

    def __post_init__(self) -> None:
        check_options(self)


@dataclass(frozen=True)
class EvaluationOptions(JudgingOptions):
    """The options of `evaluate` and `compare`, whose policies are fixed before the log is seen."""

    anytime: Annotated[
        bool | None,
        Option(
            "Use intervals that stay valid however often you look at a growing log. Default: only on a "
            "journal.",
            panel=Panel.EVALUATION,
        ),
    ] = None
    reward_model: Annotated[
        Any,
        Option(
            "A scikit-learn regressor, whose clones are cross-fitted in place of the built-in reward model. "
            "A pipeline that picks columns by name gets a DataFrame of the log's features and its action.",
            has_flag=False,
        ),
    ] = None
