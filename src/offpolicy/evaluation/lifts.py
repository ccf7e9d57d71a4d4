"""Which rows judge the target against which rival, and how far the reward model is trusted."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, TypeVar

import numpy as np
from scipy.special import ndtri

from offpolicy.data.arrays import Bools, Floats
from offpolicy.evaluation.diagnostics import ROUGH_GROUPS, refusal
from offpolicy.evaluation.estimates import REAL_GAP, TARGET, Estimate, LoggedMean
from offpolicy.evaluation.estimators import Estimator
from offpolicy.evaluation.intervals import NO_SLACK, Figure, Rival, Slack, figure
from offpolicy.evaluation.propensities import ROUNDING
from offpolicy.evaluation.sums import Sums, Term, Total

T = TypeVar("T", float, Floats)
UNEXPLORED = "unexplored"
"""The name, among the terms, of each row's logger without its exploration."""
LEAST_GAIN = 0.05
"""The share of a lift's variance that the reward model must remove to be used at all."""
SIZEABLE = 100
"""Rows. That a smaller logger cannot judge the target may be luck, and is no reason to leave it out."""
DISAGREEMENT = 0.01
"""How often loggers that ran side by side may be taken to disagree."""
ALIKE = 1e-3
"""Two policies that differ on less than about this share of the rows are the same."""
WELL_MEASURED = 0.05
"""The standard error of a mean weight, below which its being near 1 shows that no context is missed."""


def as_run(logger: int) -> str:
    """The name, among the terms, of a logger's own policy."""
    return f"logger {logger}"


@dataclass(frozen=True)
class Lift:
    target: Estimate
    rival: Rival
    basis: Literal["same rows", "other rows", "assumed"] = "same rows"
    """Whether the rival's own rows could not judge the target, so that its policy was judged on other rows,
    or other rows were assumed to be like its own."""
    slack: Slack = NO_SLACK

    @cached_property
    def figure(self) -> Figure | None:
        """None where these rows cannot judge one of the two."""
        refused = refusal(self.target) or (isinstance(self.rival, Estimate) and refusal(self.rival))
        return None if refused else figure(self.target, self.rival, self.slack)

    @property
    def rival_value(self) -> float | None:
        return self.rival.value

    @property
    def gain(self) -> float | None:
        ours, theirs = self.target.value, self.rival.value
        return None if ours is None or theirs is None else ours - theirs

    @property
    def rival_shares(self) -> Total:
        return self.rival.weight * (1 / self.rival.weight.value)

    @property
    def imbalance(self) -> float:
        """The lift's variance, were every reward's 1. It depends on the weights alone."""
        return self.target.sums.variance(self.target.shares - self.rival_shares)

    @property
    def is_of_itself(self) -> bool:
        return self.imbalance < ALIKE * self.target.sums.variance(self.rival_shares)

    @property
    def is_rough(self) -> bool:
        sides = [self.target, *([self.rival] if isinstance(self.rival, Estimate) else [])]
        return min(side.effective_groups for side in sides) < ROUGH_GROUPS


@dataclass(frozen=True)
class MixedLift(Lift):
    """Over a rival that is followed in a share of the decisions, at random, and another in the rest."""

    other: Lift | None = None
    share: float = 1.0

    def _mixed(self, ours: T, theirs: T) -> T:
        return ours * self.share + theirs * (1 - self.share)

    @property
    def rival_value(self) -> float | None:
        ours, theirs = self.rival.value, self.other.rival_value if self.other else None
        return None if ours is None or theirs is None else self._mixed(ours, theirs)

    @property
    def gain(self) -> float | None:
        ours, theirs = super().gain, self.other.gain if self.other else None
        return None if ours is None or theirs is None else self._mixed(ours, theirs)

    @cached_property
    def figure(self) -> Figure | None:
        own, other = Lift(self.target, self.rival, self.basis, self.slack), self.other
        if own.figure is None or other is None or other.figure is None:
            return None
        a, b = own.figure, other.figure
        totals = [lift.target.total - lift.rival.total for lift in (own, other)]
        shared = 2 * self.share * (1 - self.share) * self.target.sums.covariance(*totals)
        return Figure(
            self._mixed(a.value, b.value),
            max(self.share**2 * a.variance + (1 - self.share) ** 2 * b.variance + shared, 0),
            min(a.freedom, b.freedom),
            self._mixed(a.steps, b.steps),
            self._mixed(a.gaps, b.gaps),
            self._mixed(a.bias, b.bias),
        )


@dataclass(frozen=True)
class Lifts:
    sums: Sums
    estimator: Estimator
    """For the loggers taken together, where they may be."""
    apart: bool
    """Whether each logger had a season or an audience of its own."""
    season: Callable[[Bools, Bools], Slack | None]
    """For the first loggers judged by the rows of the second; None where that is not safe."""
    trusts_model: bool = False
    """Where the propensities are estimates, the reward model is there to remove bias, and counts in full."""
    experiment: bool = False
    policy: str = TARGET
    """The target's name among the terms."""
    ceilings: Mapping[str, float] = field(default_factory=dict)

    @property
    def everyone(self) -> Bools:
        return self.sums.present

    def only(self, logger: int) -> Bools:
        return np.asarray(np.arange(len(self.everyone)) == logger)

    def estimate(self, estimator: Estimator, loggers: Bools) -> Estimate:
        """The target's value, with the coefficient that suits its lift over these loggers."""
        return self._paired(
            Estimate(
                self.sums, estimator, loggers, self.policy, experiment=self.experiment, ceilings=self.ceilings
            ),
            LoggedMean(self.sums, loggers),
        ).target

    def _own_rows(self, loggers: Bools) -> Estimate:
        return self.estimate(replace(self.estimator, weighing="pooled"), loggers)

    @cached_property
    def _by_logger(self) -> dict[int, Estimate]:
        return {code: self._own_rows(self.only(code)) for code in np.flatnonzero(self.everyone).tolist()}

    @cached_property
    def unable(self) -> Bools:
        """The loggers whose own rows surely cannot judge the target."""
        unable = np.zeros_like(self.everyone)
        for code, own in self._by_logger.items() if self.apart else ():
            unable[code] = self.sums.rows[code] >= SIZEABLE and refusal(own) is not None
        return unable

    @cached_property
    def headline(self) -> Estimate:
        together, able = self.estimate(self.estimator, self.everyone), self.everyone & ~self.unable
        if not self.apart:
            return together
        own = self._own_rows(able if able.any() else self.everyone)
        largest = self.only(int(self.sums.rows.argmax()))
        falls_back = refusal(own) and not refusal(together) and self.season(largest, ~largest) is not None
        return together if falls_back else own

    @property
    def _rests_on_all_loggers(self) -> bool:
        return self.apart and self.headline.estimator.weighing != "pooled"

    def loggers_disagree(self) -> bool:
        """Whether the target earns surely more on some logger's rows than on the others'."""
        sound = [
            own
            for own in self._by_logger.values()
            if own.effective_groups >= ROUGH_GROUPS and not own.unseen.real
        ]
        together = np.any([own.loggers for own in sound], axis=0)
        for own in sound if len(sound) > 1 else ():
            gap = own.total - self._own_rows(together & ~own.loggers).total
            if abs(gap.value) > -ndtri(DISAGREEMENT / len(sound)) * np.sqrt(self.sums.variance(gap)) + 1e-9:
                return True
        return False

    def on_own_rows(self, loggers: Bools) -> Lift:
        return Lift(self._own_rows(loggers), LoggedMean(self.sums, loggers))

    def over_log(self) -> Lift:
        """Loggers whose rows can neither judge the target nor be judged from the rest are left out."""
        target, whole = self.headline, LoggedMean(self.sums, self.everyone)
        left_out = (
            self.only(int(self.sums.rows.argmax()))
            if self._rests_on_all_loggers
            else self.everyone & ~target.loggers
        )
        if not left_out.any():
            return Lift(target, whole)
        if (slack := self.season(left_out, target.loggers & ~left_out)) is None:
            return Lift(target, LoggedMean(self.sums, target.loggers))
        return Lift(
            target, whole, "assumed", slack * (LoggedMean(self.sums, left_out).weight / whole.weight).value
        )

    def over_logger(self, logger: int) -> Lift:
        mean = LoggedMean(self.sums, self.only(logger))
        if not self.apart:
            return Lift(replace(self.headline, contexts=mean.loggers), mean)
        own = Lift(self._by_logger[logger], mean)
        if own.figure is None and Term("weight", as_run(logger)) in self.sums.terms:
            replayed = replace(self.over_policy(as_run(logger)), basis="other rows")
            if replayed.figure is not None:
                return replayed
        return own if own.figure is not None else self._assumed(own)

    def _assumed(self, own: Lift) -> Lift:
        slack = self.season(own.rival.loggers, self.headline.loggers & ~own.rival.loggers)
        if slack is None or refusal(self.headline):
            return own
        return replace(self._paired(self.headline, own.rival), basis="assumed", slack=slack)

    def over_policy(self, policy: str) -> Lift:
        """On the same rows, with the same estimator."""
        lift = self._paired(self.headline, replace(self.headline, policy=policy))
        assert isinstance(lift.rival, Estimate)
        if lift.target.coefficient and self.headline.coefficient and not lift.target.on_baseline:
            return Lift(self.headline, replace(lift.rival, coefficient=self.headline.coefficient))
        return lift

    def over_unexplored(self, logger: int, exact: bool) -> Lift | None:
        """Over the logger without its exploration. None if it did not explore, or has no one favourite."""
        if Term("weight", UNEXPLORED) not in self.sums.terms:
            return None
        target = self._by_logger[logger]
        own = self._paired(target, replace(target, policy=UNEXPLORED))
        assert isinstance(own.rival, Estimate)
        unseen, as_it_ran = own.rival.unseen, Lift(own.rival, LoggedMean(self.sums, target.loggers))
        everywhere = unseen.error <= WELL_MEASURED and abs(unseen.share) <= REAL_GAP * unseen.error + ROUNDING
        if not (exact or everywhere) or refusal(own.rival) or as_it_ran.is_of_itself:
            return None
        if self.apart:
            return own if own.figure is not None else self._assumed(own)
        together = self._paired(replace(self.headline, contexts=target.loggers), own.rival)
        return own if own.figure is not None and own.imbalance <= together.imbalance else together

    def _paired(self, target: Estimate, rival: Rival) -> Lift:
        """Both sides with the same kind of control variate, and the same coefficient for it."""
        sides = [target, *([rival] if isinstance(rival, Estimate) else [])]
        blind = any(Term("predicted", side.policy) not in self.sums.terms for side in sides)
        sides = [replace(side, on_baseline=blind, coefficient=0.0) for side in sides]
        if blind and target.estimator.is_biased:  # the model says nothing of a rival that is not known whole
            sides = [replace(side, estimator=replace(side.estimator, formula="dr")) for side in sides]
        if target.estimator.formula == "sndr" and Term("expected", TARGET) in self.sums.terms:
            coefficient = self._coefficient(sides, rival)
            sides = [replace(side, coefficient=coefficient) for side in sides]
        return Lift(sides[0], sides[-1] if isinstance(rival, Estimate) else rival)

    def _coefficient(self, sides: list[Estimate], rival: Rival) -> float:
        """The share of the control variate that leaves the lift the least variance.

        It is 0 where the model would speak for rows that the log lacks: a policy that was fitted to such a
        model seeks out the very places where it is too hopeful.
        """
        if any(side.value is None for side in sides):
            return 0.0
        if self.trusts_model:
            return 1.0
        for side in sides:
            if side.effective_groups < ROUGH_GROUPS or side.unseen.real:
                return 0.0
            if abs(side.control.value) > REAL_GAP * np.sqrt(self.sums.variance(side.control)) + 1e-12:
                return 0.0
        target, *others = sides
        lift = target.total - (others[0] if others else rival).total
        control = target.control - others[0].control if others else target.control
        variance = self.sums.variance(lift)
        best = float(np.clip(-self.sums.covariance(lift, control) / (self.sums.variance(control) or 1), 0, 1))
        return best if self.sums.variance(lift + control * best) < (1 - LEAST_GAIN) * variance else 0.0


@dataclass(frozen=True)
class ArmLifts(Lifts):
    """Of one logger as it ran, which only its own rows show."""

    arm: int = 0

    @cached_property
    def unable(self) -> Bools:
        return np.zeros_like(self.everyone)

    @cached_property
    def headline(self) -> Estimate:
        return self._own_rows(self.only(self.arm))

    def over_log(self) -> Lift:
        return super().over_log() if self.apart else Lift(self.headline, LoggedMean(self.sums, self.everyone))

    def over_unexplored(self, logger: int, exact: bool) -> None:
        """Two arms are compared as they ran, each with its exploration."""
