"""Off-policy evaluation and learning for contextual bandits.

From a log of past decisions, `learn` fits a better policy, and `evaluate` estimates what any policy would
have earned and whether it is safe to ship. A log has a row for each decision: its context, the action, the
reward, and the propensity, which is the probability with which that action was chosen.

    >>> import numpy as np
    >>> import offpolicy as op
    >>> rng = np.random.default_rng(0)  # a simulated A/B test, in which mail works better
    >>> action = rng.choice(["mail", "call"], 2000)
    >>> reward = rng.binomial(1, np.where(action == "mail", 0.6, 0.2))
    >>> log = {"action": action, "reward": reward, "propensity": [0.5] * 2000}
    >>> op.evaluate(log, "always:mail").decision
    'ship'

The public API is `__all__` and nothing else. Names are imported on first use, so that the command line starts
quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from offpolicy.errors import InputError

if TYPE_CHECKING:
    from offpolicy.api.checking import CheckResult, check
    from offpolicy.api.comparing import compare
    from offpolicy.api.deciding import Choice
    from offpolicy.api.evaluating import evaluate
    from offpolicy.api.explaining import explain
    from offpolicy.api.joining import join
    from offpolicy.api.learning import learn
    from offpolicy.api.loop import Loop, LoopChoice, LoopStatus
    from offpolicy.api.own import as_policy
    from offpolicy.api.planning import plan
    from offpolicy.api.policy import Policy, load
    from offpolicy.api.ranking import Ranking
    from offpolicy.api.reading import Demos, Log, read_demos, read_log
    from offpolicy.api.results import Evaluation, Explanation, Leaderboard, LearnResult, Plan
    from offpolicy.data.notices import Notice
    from offpolicy.evaluation.analyses.checkup import ActionFacts, LoggerFacts
    from offpolicy.evaluation.analyses.leaderboard import Standing
    from offpolicy.evaluation.analyses.ranking import RankingQuality
    from offpolicy.evaluation.results import (
        Comparison,
        Diagnostics,
        FrontierPoint,
        GuardResult,
        LoggerComparison,
        OutcomeChange,
        Subgroup,
        TimelinePoint,
    )
    from offpolicy.learning.results import ActionShare, Behaviour, Candidate, CurvePoint, DemoGain, RowCounts
    from offpolicy.learning.rules.explaining import ActionUse, Segment
    from offpolicy.online.status import LoopPeriod, TrafficFacts

__version__ = "0.5.0"
__all__ = [
    "ActionFacts",
    "ActionShare",
    "ActionUse",
    "Behaviour",
    "Candidate",
    "CheckResult",
    "Choice",
    "Comparison",
    "CurvePoint",
    "DemoGain",
    "Demos",
    "Diagnostics",
    "Evaluation",
    "Explanation",
    "FrontierPoint",
    "GuardResult",
    "InputError",
    "Leaderboard",
    "LearnResult",
    "Log",
    "LoggerComparison",
    "LoggerFacts",
    "Loop",
    "LoopChoice",
    "LoopPeriod",
    "LoopStatus",
    "Notice",
    "OutcomeChange",
    "Plan",
    "Policy",
    "Ranking",
    "RankingQuality",
    "RowCounts",
    "Segment",
    "Standing",
    "Subgroup",
    "TimelinePoint",
    "TrafficFacts",
    "as_policy",
    "check",
    "compare",
    "evaluate",
    "explain",
    "join",
    "learn",
    "load",
    "plan",
    "read_demos",
    "read_log",
]
_NAMES_BY_MODULE = {
    "offpolicy.api.checking": ("CheckResult", "check"),
    "offpolicy.api.comparing": ("compare",),
    "offpolicy.api.deciding": ("Choice",),
    "offpolicy.api.evaluating": ("evaluate",),
    "offpolicy.api.explaining": ("explain",),
    "offpolicy.api.joining": ("join",),
    "offpolicy.api.learning": ("learn",),
    "offpolicy.api.loop": ("Loop", "LoopChoice", "LoopStatus"),
    "offpolicy.api.own": ("as_policy",),
    "offpolicy.api.planning": ("plan",),
    "offpolicy.api.policy": ("Policy", "load"),
    "offpolicy.api.ranking": ("Ranking",),
    "offpolicy.api.reading": ("Demos", "Log", "read_demos", "read_log"),
    "offpolicy.api.results": ("Evaluation", "Explanation", "Leaderboard", "LearnResult", "Plan"),
    "offpolicy.data.notices": ("Notice",),
    "offpolicy.evaluation.analyses.checkup": ("ActionFacts", "LoggerFacts"),
    "offpolicy.evaluation.analyses.leaderboard": ("Standing",),
    "offpolicy.evaluation.analyses.ranking": ("RankingQuality",),
    "offpolicy.evaluation.results": (
        "OutcomeChange",
        "Comparison",
        "Diagnostics",
        "GuardResult",
        "FrontierPoint",
        "LoggerComparison",
        "Subgroup",
        "TimelinePoint",
    ),
    "offpolicy.learning.results": (
        "Behaviour",
        "Candidate",
        "CurvePoint",
        "RowCounts",
        "ActionShare",
        "DemoGain",
    ),
    "offpolicy.learning.rules.explaining": ("ActionUse", "Segment"),
    "offpolicy.online.status": ("LoopPeriod", "TrafficFacts"),
}
"""Where each public name is imported from when it is first used."""


def __getattr__(name: str) -> Any:
    """Import a public name."""
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(import_module(module), name)
    raise AttributeError(f"module 'offpolicy' has no attribute {name!r}")


def __dir__() -> list[str]:
    """List the public names, also those that have not been imported yet."""
    return [*__all__, "__version__"]
