"""What the user asked of `learn`."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields, replace
from numbers import Integral
from typing import Any, TypeVar

from offpolicy.data.notices import Notice
from offpolicy.errors import one_of, require
from offpolicy.learning.rules.tree_search import MOST_DEPTH
from offpolicy.logs.batches.histories import MOST_MEMORY

S = TypeVar("S")
TEST_SHARE = 0.2
SLATE_TEST_SHARE = 1 / 3
"""Weights that multiply down a slate leave fewer rows to judge with."""
CHOICES = {
    "divergence": ("guarded", "self-normalized", "unclipped", "empirical"),
    "start": ("zero", "logger"),
    "nce_loss": ("ranking", "binary"),
    "tables": ("shared", "separate"),
}
RANGES = {
    "variance_penalty": (0, 1e6),
    "clip": (1e-6, math.inf),
    "l2": (0, 1e6),
    "temperature": (1e-6, 1e6),
    "dim": (1, 4096),
    "negatives": (1, 10_000),
    "alpha": (0, 1),
    "tie": (0, 1e6),
    "epochs": (1, 1e6),
    "memory": (0, MOST_MEMORY),
    "depth": (1, MOST_DEPTH),
}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


@dataclass(frozen=True)
class Request:
    method: str = "auto"
    test: float = TEST_SHARE
    progressive: bool = False
    support: str = "logged"
    seed: int = 0
    given: Mapping[str, Any] = field(default_factory=dict)
    """The settings that are not to be tuned, by name."""

    def __post_init__(self) -> None:
        one_of("--support", self.support, ("logged", "all"))
        require(
            0 <= self.test < 1, f"--test is a share of the rows, at least 0 and under 1, not {self.test}."
        )
        for name, value in self.given.items():
            if name in CHOICES:
                one_of(flag(name), value, CHOICES[name])
            else:
                least, most = RANGES[name]
                require(least <= value <= most, f"{flag(name)} must be from {least:g} to {most:g}.")
        require(isinstance(self.given.get("memory", 0), Integral), "--memory must be a whole number.")

    def unused(self, taken: Collection[str]) -> list[Notice]:
        flags = [flag(name) for name in self.given if name not in taken]
        return (
            [Notice("unused-options", f"{', '.join(flags)} had no effect on this method.")] if flags else []
        )

    def gives(self, *names: str) -> bool:
        return all(name in self.given for name in names)

    def applied_to(self, settings: S, *but: str) -> S:
        """A learner's settings, with those that were given in their place."""
        defaults: Any = settings
        names = {part.name for part in fields(defaults)} - set(but)
        changed: S = replace(defaults, **{name: value for name, value in self.given.items() if name in names})
        return changed
