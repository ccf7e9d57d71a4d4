"""The baselines that a policy is compared with.

One baseline serves the reward, the guards, the costs, the segments, the timeline and a plan.
"""

from dataclasses import dataclass, replace

import numpy as np

from offpolicy.data.arrays import Bools
from offpolicy.evaluation.estimators.estimates import LOGGED
from offpolicy.logs.design.design import Design

AGAINST = "against"
"""The key of the policy that the user named as the baseline."""
BEST_ACTION = "best action"
"""The key of the policy that always takes the best single action."""
CHEAPEST = "cheapest"
"""The key of the policy that always takes the cheapest eligible action."""
AT_RANDOM = "at random"
"""The key of the policy that takes the subject's mix of labels without looking at the context."""
UNTARGETED_NAME = "the same spending without targeting"
"""The name that results give to the best way of spending what a policy does, whatever the context."""
UNEXPLORED = "unexplored"
"""The key of the policy that each row's logger would be without its exploration."""
WHOLE_LOG = "log"
"""The name by which users ask for the mean of all the rows as the baseline."""
WITHOUT_EXPLORATION = " without its exploration"
"""What follows a logger's name in that of its greedy policy."""
CUT_BACK = " cut back to the budget"
"""What follows a logger's name where only the affordable share of its decisions follow it."""


@dataclass(frozen=True, eq=False)
class ContrastSide:
    """One side of a contrast: a policy, and the rows on which it is estimated.

    Attributes:
        policy: The policy's key, or `LOGGED` for the loggers as they ran.
        loggers: Which loggers' rows are used, with shape (loggers,).
    """

    policy: str
    loggers: Bools

    @property
    def is_logged(self) -> bool:
        """Whether this side is the observed mean of some loggers' rows, and needs no importance weights."""
        return self.policy == LOGGED


@dataclass(frozen=True, eq=False)
class Baseline:
    """What a policy is compared with.

    Attributes:
        name: The name that results show.
        side: The baseline's policy, and the rows on which it is estimated.
        funded_share: The share of the decisions in which it is followed. Under a budget that it exceeds,
            the others take the cheapest action.
    """

    name: str
    side: ContrastSide
    funded_share: float = 1.0

    def without_exploration(self) -> "Baseline":
        """Return this logger as it would be had it always taken its most probable action."""
        return Baseline(self.name + WITHOUT_EXPLORATION, ContrastSide(UNEXPLORED, self.side.loggers))

    def cut_back(self, funded_share: float) -> "Baseline":
        """Return this logger as it would be had it been followed in only a random share of the decisions."""
        return replace(self, name=self.name + CUT_BACK, funded_share=funded_share)


def of_logger(logger_names: list[str], code: int) -> Baseline:
    """Return the baseline that is one logger as it ran. `code` is its index among the names."""
    return Baseline(logger_names[code], ContrastSide(LOGGED, np.arange(len(logger_names)) == code))


def of_whole_log(logger_names: list[str]) -> Baseline:
    """Return the baseline that is the observed mean of all the rows."""
    return Baseline(WHOLE_LOG, ContrastSide(LOGGED, np.ones(len(logger_names), bool)))


def of_policy(name: str, key: str, logger_count: int) -> Baseline:
    """Return the baseline that is the policy with this key, estimated on every logger's rows."""
    return Baseline(name, ContrastSide(key, np.ones(logger_count, bool)))


def in_use(design: Design, logger_names: list[str], candidates: Bools) -> list[Baseline]:
    """Return the baselines that a policy must beat: those of the `candidates` that are still in use.

    A recent run of short-lived loggers, as from daily retraining, is one baseline. If no candidate is in
    use, each of them counts.
    """
    recent_run = design.recent_run & candidates
    still_used = design.in_use & candidates
    separate = still_used & ~recent_run if still_used.any() or recent_run.any() else candidates
    baselines = [of_logger(logger_names, code) for code in np.flatnonzero(separate).tolist()]
    if recent_run.sum() == 1:
        baselines.append(of_logger(logger_names, int(recent_run.argmax())))
    elif recent_run.any():
        name = f"the latest {recent_run.sum()} versions"
        baselines.append(Baseline(name, ContrastSide(LOGGED, recent_run)))
    return baselines
