"""Other outcomes, their guards, and what a policy spends: on the rows and the weights of the verdict."""

from dataclasses import dataclass, replace

import numpy as np

from offpolicy.data.notices import Notice, listed
from offpolicy.evaluation.estimates import Estimate, LoggedMean
from offpolicy.evaluation.guards import Guard
from offpolicy.evaluation.results import Change, Decision, Guarded, Requirement
from offpolicy.evaluation.sums import ONE, Sums, Term, Total
from offpolicy.evaluation.verdict import Judge

ANSWERS: dict[str, Decision] = {"met": "ship", "broken": "do-not-ship", "not shown": "keep-testing"}
OVERSPENT = 0.05
"""The share by which a budget may seem exceeded, where that could be chance, without holding up the gate."""
SAME_SPENDING = 0.02


def is_rate(sums: Sums) -> bool:
    ends = {sums.best.value, -sums.worst.value}
    return ends in ({0, 1}, {0, -1}) and sums.best.rows + sums.worst.rows == sums.rows.sum()


def _judge_of(judge: Judge, sums: Sums) -> Judge:
    """There is no model of this outcome, and what is known of the reward's seasons says nothing of its."""
    estimator = replace(judge.lifts.estimator, formula="snips")
    lifts = replace(judge.lifts, sums=sums, estimator=estimator, season=lambda *_: None)
    return replace(judge, lifts=lifts, sign=1)


def change(judge: Judge, sums: Sums) -> Change:
    judge = _judge_of(judge, sums)
    found = None if judge.main_lift is None else judge.compare("", judge.main_lift)
    return Change(
        judge.lifts.headline.value,
        judge.interval(judge.lifts.headline),
        *((found.lift, found.lift_interval, found.value) if found else (None, None, None)),
        is_rate(sums) and sums.best.value > 0,
    )


def guarded(guard: Guard, found: Change) -> Guarded:
    if found.change_interval is None or found.rival_value is None:
        return Guarded(guard.text, guard.column, None if guard.is_relative else guard.amount, "not shown")
    bound = guard.bound(found.rival_value)
    least, most = sorted(guard.side * (end - bound) for end in found.change_interval)
    return Guarded(
        guard.text, guard.column, bound, "met" if most <= 0 else "broken" if least > 0 else "not shown"
    )


def requirement(one: Guarded) -> Requirement:
    return Requirement(ANSWERS[one.status], "guard", guard=one)


@dataclass(frozen=True)
class Spending:
    judge: Judge
    sums: Sums
    """With each row's cost in the place of the reward."""

    def _of(self, side: Estimate | LoggedMean) -> Total | None:
        sums = self.sums
        if isinstance(side, LoggedMean):
            return LoggedMean(sums, side.loggers).total
        if (known := Term("spent", side.policy)) in sums.terms:
            return sums.total(known, side.loggers) / sums.total(ONE, side.loggers)
        weighed = replace(
            side, sums=sums, estimator=replace(side.estimator, formula="snips"), coefficient=0.0
        )
        return None if weighed.value is None else weighed.total

    @property
    def spent(self) -> float | None:
        total = self._of(self.judge.lifts.headline)
        return None if total is None else total.value

    @property
    def rival_spent(self) -> float | None:
        total = None if self.judge.main_lift is None else self._of(self.judge.main_lift.rival)
        return None if total is None else total.value

    def affordable(self, cheapest: str) -> dict[int, float]:
        """For each logger over the budget, the share of its choices that could be kept."""
        budget, sums, shares = self.judge.question.budget, self.sums, {}
        for code in np.flatnonzero(sums.present).tolist() if budget is not None else ():
            own = LoggedMean(sums, self.judge.lifts.only(code))
            least = (sums.total(Term("spent", cheapest), own.loggers) / own.weight).value
            if budget is not None and own.value > max(budget + SAME_SPENDING * abs(budget), least):
                shares[code] = float(np.clip((budget - least) / (own.value - least), 0, 1))
        return shares

    def requirements(self) -> list[Requirement]:
        budget, total = self.judge.question.budget, self._of(self.judge.lifts.headline)
        if budget is None or total is None:
            return []
        excess = total.value - budget - 1e-6 * max(self.sums.best.value, abs(budget))
        reach = self.judge.confidence.reach(max(self.judge.lifts.headline.effective_groups - 1, 1))
        is_sure = excess > max(reach * np.sqrt(self.sums.variance(total)), SAME_SPENDING * abs(budget))
        if is_sure or excess > OVERSPENT * abs(budget):
            return [Requirement("do-not-ship" if is_sure else "keep-testing", "budget")]
        return []

    def notices(self) -> list[Notice]:
        judge, ours, theirs = self.judge, self.spent, self.rival_spent
        if judge.question.against is None and judge.affordable:
            who = (
                listed([judge.names[code] for code in judge.affordable])
                if len(judge.names) > 1
                else "The log"
            )
            message = (
                f"{who} spent more than the budget. So the decision compares with it cut back to the budget "
                "at random, with the cheapest action for the rest."
            )
        elif (
            judge.question.budget is not None
            and ours is not None
            and theirs is not None
            and theirs > ours + SAME_SPENDING * abs(ours)
        ):
            message = f"The rival spends more than the policy: {theirs:.3g} a decision against {ours:.3g}."
        else:
            return []
        return [Notice("rival-spends-more", message)]
