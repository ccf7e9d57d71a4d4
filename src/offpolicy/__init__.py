"""Turn logs of past decisions into a better policy, and learn whether it is safe to ship.

The public API is `__all__` and nothing else. Names are imported on first use, so that the command
line starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from offpolicy.errors import InputError

if TYPE_CHECKING:
    from offpolicy.api.checking import CheckResult, check
    from offpolicy.api.comparing import compare, plan
    from offpolicy.api.evaluating import evaluate
    from offpolicy.api.explaining import explain
    from offpolicy.api.joining import join
    from offpolicy.api.learning import learn
    from offpolicy.api.own import as_policy
    from offpolicy.api.policy import Choice, Policy, load
    from offpolicy.api.reading import Demos, Log, read_demos, read_log
    from offpolicy.api.results import Evaluation, Explanation, Leaderboard, LearnResult, Plan

__version__ = "0.4.0"
__all__ = [
    "CheckResult",
    "Choice",
    "Demos",
    "Evaluation",
    "Explanation",
    "InputError",
    "Leaderboard",
    "LearnResult",
    "Log",
    "Plan",
    "Policy",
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
_HOMES = {
    "checking": ("CheckResult", "check"),
    "comparing": ("compare", "plan"),
    "evaluating": ("evaluate",),
    "explaining": ("explain",),
    "joining": ("join",),
    "learning": ("learn",),
    "own": ("as_policy",),
    "policy": ("Choice", "Policy", "load"),
    "reading": ("Demos", "Log", "read_demos", "read_log"),
    "results": ("Evaluation", "Explanation", "Leaderboard", "LearnResult", "Plan"),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"offpolicy.api.{module}"), name)
    raise AttributeError(f"module 'offpolicy' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
