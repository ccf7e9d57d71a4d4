"""The base of every learner's settings."""

from dataclasses import asdict, dataclass, fields
from typing import Any


@dataclass(frozen=True)
class LearnerSettings:
    """One choice of a learner's hyperparameters. A learner that has none uses this class itself.

    A subclass is a frozen dataclass. A field that is named as an option of `learn` can be given by the
    user, and is then not tuned.
    """

    def shown(self) -> dict[str, Any]:
        """Return the settings by name, as results and the policy file give them."""
        return asdict(self)

    def options(self) -> set[str]:
        """Return the names of the options that affect this learner. Giving any other earns a warning."""
        return {field.name for field in fields(self)}


def rounded(value: float) -> float:
    """Round to two significant digits, so that a tuned setting can be typed back as it is shown."""
    return float(f"{value:.2g}")
