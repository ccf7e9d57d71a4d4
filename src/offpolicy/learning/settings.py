"""What the user asked of `learn`. A setting left as None is tuned."""

import math
from dataclasses import dataclass
from typing import Any

from offpolicy.errors import one_of, require

LINEAR = ("crm", "wcrm", "dr")
NCE = ("nce-likelihood", "nce-value", "nce-reward")
METHODS = ("auto", *LINEAR, "trees", *NCE)
APPLIES = {
    "variance_penalty": LINEAR,
    "clip": LINEAR,
    "start": LINEAR,
    "divergence": ("wcrm",),
    "l2": LINEAR + NCE,
    **dict.fromkeys(("dim", "negatives", "alpha", "tie", "epochs", "nce_loss", "tables"), NCE),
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
}


@dataclass(frozen=True)
class Settings:
    method: str = "auto"
    test: float = 0.2
    seed: int = 0
    variance_penalty: float | None = None
    clip: float | None = None
    l2: float | None = None
    divergence: str | None = None
    start: str | None = None
    temperature: float | None = None
    dim: int | None = None
    negatives: int | None = None
    alpha: float | None = None
    tie: float | None = None
    epochs: int | None = None
    nce_loss: str | None = None
    tables: str | None = None
    support: str = "logged"
    progressive: bool = False

    def __post_init__(self) -> None:
        one_of("--method", self.method, METHODS)
        one_of("--divergence", self.divergence, ("guarded", "self-normalized", "empirical"))
        one_of("--start", self.start, ("zero", "logger"))
        one_of("--nce-loss", self.nce_loss, ("ranking", "binary"))
        one_of("--tables", self.tables, ("shared", "separate"))
        one_of("--support", self.support, ("logged", "all"))
        require(
            0 <= self.test < 1, f"--test is a share of the rows, at least 0 and under 1, not {self.test}."
        )
        for name, (least, most) in RANGES.items():
            value = getattr(self, name)
            require(
                value is None or least <= value <= most,
                f"{_option(name)} must be from {least:g} to {most:g}.",
            )

    def given(self, *names: str) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}

    def unused(self, embedding: bool) -> list[str]:
        """The given options that no method in the race takes."""
        methods = {self.method} if self.method != "auto" else set(NCE if embedding else LINEAR)
        unused = [_option(name) for name in self.given(*APPLIES) if not methods & set(APPLIES[name])]
        return unused + (["--test"] if self.progressive and self.test != Settings.test else [])


def _option(name: str) -> str:
    return "--" + name.replace("_", "-")
