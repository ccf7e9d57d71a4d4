"""What a policy is compared with.

One baseline serves the reward, the guards, the costs, the segments, the timeline and a plan.
"""

from dataclasses import dataclass, replace

import numpy as np

from offpolicy.data.arrays import Bools
from offpolicy.evaluation.estimators.estimates import LOGGED
from offpolicy.logs.design.design import Design

AGAINST, BEST_ACTION, CHEAPEST, AT_RANDOM = "against", "best action", "cheapest", "at random"
UNEXPLORED = "unexplored"
"""The names, among the terms, of the policies that may serve as baselines."""
WHOLE_LOG = "log"


@dataclass(frozen=True, eq=False)
class Side:
    """One side of a contrast: a policy, or some loggers as they ran."""

    policy: str
    """Its name among the terms, or `LOGGED`."""
    loggers: Bools
    """Whose rows may show it."""


@dataclass(frozen=True, eq=False)
class Baseline:
    """A side with the name that results give it."""

    name: str
    side: Side
    kept: float = 1.0
    """Under a budget, the share of its decisions that are paid for. The rest take the cheapest action."""

    @property
    def is_unexplored(self) -> bool:
        """Say whether this is a version without its exploration."""
        return self.side.policy == UNEXPLORED

    def without_exploration(self) -> "Baseline":
        """Return the same version, had it always taken its favourite action."""
        return Baseline(f"{self.name} without its exploration", Side(UNEXPLORED, self.side.loggers))

    def cut_back(self, kept: float) -> "Baseline":
        """Return the same version, followed in only a random share of the decisions."""
        return replace(self, name=f"{self.name} cut back to the budget", kept=kept)


def of_version(names: list[str], code: int) -> Baseline:
    """Return one logger as it ran."""
    return Baseline(names[code], Side(LOGGED, np.arange(len(names)) == code))


def of_whole_log(names: list[str]) -> Baseline:
    """Return the mean of all the rows."""
    return Baseline(WHOLE_LOG, Side(LOGGED, np.ones(len(names), bool)))


def of_policy(name: str, policy: str, loggers: int) -> Baseline:
    """Return another policy, which every logger's rows may show."""
    return Baseline(name, Side(policy, np.ones(loggers, bool)))


def in_use(design: Design, names: list[str], among: Bools) -> list[Baseline]:
    """Return the versions that a policy must beat, from `among` those that wrote the rows at hand.

    The recent run of short-lived versions is one of them. If none of these versions is in use, all count.
    """
    run = design.recent_run & among
    single = design.in_use & among & ~run if (design.in_use & among).any() or run.any() else among
    found = [of_version(names, code) for code in np.flatnonzero(single).tolist()]
    if run.sum() == 1:
        found.append(of_version(names, int(run.argmax())))
    elif run.any():
        found.append(Baseline(f"the latest {run.sum()} versions", Side(LOGGED, run)))
    return found
