"""Turn logs of past decisions into a better policy, and learn whether it is safe to ship.

The public API is `__all__` and nothing else. Names are imported on first use, so that the command
line starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from offpolicy.errors import InputError

if TYPE_CHECKING:
    from offpolicy.api.evaluating import check, evaluate
    from offpolicy.api.joining import join
    from offpolicy.api.learning import learn
    from offpolicy.api.policy import Policy, load
    from offpolicy.api.reading import Demos, Log, read_demos, read_log
    from offpolicy.api.results import CheckResult, Evaluation, LearnResult

__version__ = "0.1.0"
__all__ = [
    "CheckResult",
    "Demos",
    "Evaluation",
    "InputError",
    "LearnResult",
    "Log",
    "Policy",
    "check",
    "evaluate",
    "join",
    "learn",
    "load",
    "read_demos",
    "read_log",
]
_HOMES = {
    "evaluating": ("check", "evaluate"),
    "joining": ("join",),
    "learning": ("learn",),
    "policy": ("Policy", "load"),
    "reading": ("Demos", "Log", "read_demos", "read_log"),
    "results": ("CheckResult", "Evaluation", "LearnResult"),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"offpolicy.api.{module}"), name)
    raise AttributeError(f"module 'offpolicy' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
