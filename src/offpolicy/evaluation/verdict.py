"""From lifts to a judgement, on the user's scale."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain

import numpy as np

from offpolicy.data.arrays import Bools
from offpolicy.data.notices import Notice, listed
from offpolicy.evaluation import gate
from offpolicy.evaluation.confidence import Confidence
from offpolicy.evaluation.diagnostics import cautions, refusal
from offpolicy.evaluation.estimates import Estimate, LoggedMean
from offpolicy.evaluation.estimators import ESTIMATORS, NAMES
from offpolicy.evaluation.intervals import Figure, figure, logged_interval
from offpolicy.evaluation.lifts import ArmLifts, Lift, Lifts, MixedLift
from offpolicy.evaluation.question import AGAINST, AT_RANDOM, BEST_ACTION, CHEAPEST, Question
from offpolicy.evaluation.results import (
    Comparison,
    Details,
    Diagnostics,
    Interval,
    Judgement,
    LoggerComparison,
    Requirement,
    Verdict,
)
from offpolicy.evaluation.sums import Term
from offpolicy.evaluation.targets import Named

MORE_ROWS = 2.0
"""Just enough rows to clear zero settle a verdict half the time; twice as many, four times in five."""


@dataclass(frozen=True)
class Judge:
    lifts: Lifts
    question: Question
    names: list[str]
    """Of the loggers."""
    retired: Bools
    knows_unexplored: bool
    """Whether each logger without its exploration is known exactly, as from a journal."""
    sign: int
    """-1 where the user's figures are losses."""
    confidence: Confidence
    """Stricter than the question's, where several policies are judged at once."""
    affordable: Mapping[int, float] = field(default_factory=dict)
    """For each logger that exceeds the budget, the share of its decisions that the budget would pay for."""

    @cached_property
    def main_lift(self) -> Lift | None:
        """Over the rival that was named, or else the whole log. None for a logger with no rows here."""
        rival = self.question.against
        if isinstance(rival, str):
            return self._over_loggers.get(self.names.index(rival))
        return self.lifts.over_log() if rival is None else self.lifts.over_policy(AGAINST)

    def _shown(self, value: float | None) -> float | None:
        return None if value is None else self.sign * value + 0.0

    def _ends(self, ends: Interval) -> Interval:
        low, high = sorted(self.sign * end + 0.0 for end in ends)
        return low, high

    def interval(self, estimate: Estimate) -> Interval | None:
        if refusal(estimate):
            return None
        low, high = figure(estimate).interval(self.confidence)
        if estimate.estimator.normalised:  # a weighted mean of rewards, so it lies among them
            value, sums = estimate.total.value, estimate.sums
            low, high = max(low, min(-sums.worst.value, value)), min(high, max(sums.best.value, value))
        return self._ends((low, high))

    def compare(self, name: str, lift: Lift) -> Comparison:
        theirs, gain = lift.rival_value, lift.gain
        if lift.figure is None:
            return Comparison(name, self._shown(theirs), gain, None, "unsupported", None)
        low, high = lift.figure.interval(self.confidence)
        verdict: Verdict = "better" if low > 0 else "worse" if high < 0 else "inconclusive"
        rows = int(self.lifts.sums.rows.sum())
        needed = rows_needed(lift.figure, self.confidence, rows) if verdict == "inconclusive" else None
        return Comparison(name, self._shown(theirs), gain, (low, high), verdict, needed)

    @cached_property
    def _over_loggers(self) -> dict[int, Lift]:
        return {code: self.lifts.over_logger(code) for code in np.flatnonzero(self.lifts.everyone).tolist()}

    @cached_property
    def _over_unexplored(self) -> dict[int, Lift]:
        found = {code: self.lifts.over_unexplored(code, self.knows_unexplored) for code in self._over_loggers}
        return {code: lift for code, lift in found.items() if lift is not None}

    def _cut_back(self, lift: Lift, share: float) -> Lift:
        """The rest of its decisions take the cheapest action."""
        return MixedLift(
            lift.target, lift.rival, lift.basis, lift.slack, self.lifts.over_policy(CHEAPEST), share
        )

    @cached_property
    def _within_budget(self) -> dict[int, Lift]:
        return {
            code: self._cut_back(self._over_loggers[code], share) for code, share in self.affordable.items()
        }

    @cached_property
    def _loggers(self) -> dict[int, LoggerComparison]:
        found, shares = {}, self.lifts.headline.logger_shares
        for code, lift in self._over_loggers.items():
            name, unexplored = self.names[code], self._over_unexplored.get(code)
            mean = LoggedMean(self.lifts.sums, self.lifts.only(code)).value
            found[code] = LoggerComparison(
                **vars(replace(self.compare(name, lift), value=self._shown(mean))),
                rows=int(self.lifts.sums.rows[code]),
                weight=float(shares[code]),
                unexplored=self.compare(f"{name} without its exploration", unexplored)
                if unexplored
                else None,
                within_budget=self.compare(f"{name} cut back to the budget", self._within_budget[code])
                if code in self._within_budget
                else None,
            )
        return found

    def _versus(self, key: str, rival: Named | str | None) -> Comparison | None:
        if isinstance(rival, Named):
            return self.compare(rival.name, self.lifts.over_policy(key))
        if rival is None:
            return None
        if (code := self.names.index(rival)) not in self._loggers:
            return Comparison(rival, None, None, None, "unsupported", None)
        one = self._loggers[code]
        return Comparison(rival, one.value, one.lift, one.lift_interval, one.verdict, one.rows_needed)

    @cached_property
    def _short_lived(self) -> Bools:
        """Retired loggers too small to be beaten one by one, as when a model is retrained every day."""
        rows = self.lifts.sums.rows
        small = self.retired & (rows > 0) & (rows < gate.SHORT_LIVED * rows.sum())
        return np.asarray(small & (small.sum() > 1))

    @cached_property
    def _excused(self) -> list[int]:
        """Retired loggers whose rows cannot settle a comparison."""
        return [
            code
            for code, lift in self._over_loggers.items()
            if self.retired[code] and not self._short_lived[code]
            if not gate.can_ever_settle(lift, self._loggers[code], self.confidence)
        ]

    def _over_short_lived(self) -> list[Requirement]:
        """The policy must beat them together, and lose to none by more than the luck of so many explains."""
        confidence, codes = self.confidence, np.flatnonzero(self._short_lived).tolist()
        if not codes:
            return []
        lift = self.lifts.on_own_rows(self._short_lived)
        if self.affordable:
            shares = [self.affordable.get(code, 1.0) for code in codes]
            lift = self._cut_back(lift, float(np.average(shares, weights=self.lifts.sums.rows[codes])))
        together = self.compare(f"the {len(codes)} short-lived loggers together", lift)
        found = (
            [gate.beats(lift, together, confidence)]
            if gate.can_ever_settle(lift, together, confidence)
            else []
        )
        for code in codes:
            one = self._over_loggers[code]
            if (
                code not in self.affordable
                and one.figure
                and one.figure.interval(confidence / len(codes))[1] < 0
            ):
                found.append(gate.beats(one, self._loggers[code], confidence))
        return [replace(one, retired=True) for one in found]

    def _over_logger(self, code: int, in_use: bool) -> list[Requirement]:
        one, confidence = self._loggers[code], self.confidence
        if one.within_budget and self.question.against is None:
            return [gate.beats(self._within_budget[code], one.within_budget, confidence)]
        found = [
            replace(gate.beats(self._over_loggers[code], one, confidence), retired=bool(self.retired[code]))
        ]
        if one.unexplored and in_use:
            found += gate.beats_unexplored(
                self._over_unexplored[code], one.unexplored, confidence, self.knows_unexplored
            )
        return found

    def _requirements(self, against: Comparison | None) -> list[Requirement]:
        rival = self.question.against
        if isinstance(rival, Named) and against:
            return [gate.beats(self.lifts.over_policy(AGAINST), against, self.confidence)]
        if isinstance(rival, str):
            code = self.names.index(rival)
            absent = [Requirement("keep-testing", "unsupported", against)]
            return self._over_logger(code, in_use=True) if code in self._loggers else absent
        others = [
            code
            for code in self._loggers
            if not (isinstance(self.lifts, ArmLifts) and code == self.lifts.arm)
        ]
        codes = [code for code in others if code not in self._excused and not self._short_lived[code]]
        each = (
            self._over_logger(code, in_use=not self.retired[code])
            for code in codes or others or self._loggers
        )
        return [*chain.from_iterable(each), *self._over_short_lived()]

    def _why_unsupported(self, name: str) -> str:
        """For a rival, where the rows can judge the target."""
        if isinstance(self.question.against, Named):
            rival = self.lifts.over_policy(AGAINST).rival
            why = refusal(rival) if isinstance(rival, Estimate) else None
            return f"These rows cannot judge {name}. {why.message if why else ''}"
        if name in self.names and self.names.index(name) not in self._loggers:
            return f"These rows cannot judge {name}. It wrote none of them. Compare with another logger."
        return (
            f"The rows of {name} cannot judge the policy, and the other loggers' may have had another "
            "season or audience. Let it explore, log each logger's probability as propensity_<logger>, or "
            "pass --against."
        )

    def _notices(self, whole: Lift, requirements: list[Requirement]) -> list[Notice]:
        """Where a comparison is not what it seems."""
        notices, apart = [], self.lifts.apart
        if assumed := [
            self.names[code] for code, lift in self._over_loggers.items() if lift.basis == "assumed"
        ]:
            message = (
                f"The rows of {listed(assumed)} cannot judge the policy, so the other loggers' do. That "
                "assumes that the policy would have earned the same then; the interval allows for the gap "
                "in what the same actions earned."
            )
            notices.append(Notice("pooled-across-periods", message))
        if self._excused and self.question.against is None:
            message = (
                f"The decision leaves out {listed([self.names[code] for code in self._excused])}: retired, "
                "and with no rows that could settle a comparison."
            )
            notices.append(Notice("retired-logger", message))
        if apart and (left := np.flatnonzero(self.lifts.everyone & ~whole.rival.loggers).tolist()):
            message = (
                "The value and the lift over the log leave out the rows of "
                f"{listed([self.names[k] for k in left])}, which cannot judge the policy."
            )
            notices.append(Notice("rows-left-out", message))
        if (deciding := gate.deciding(requirements)).answer == "ship" or not deciding.comparison:
            return notices
        if deciding.why == "unsupported" and not refusal(self.lifts.headline):
            notices.append(Notice("rival-unsupported", self._why_unsupported(deciding.comparison.name)))
        if deciding.unexplored and all(one.answer == "ship" for one in requirements if not one.unexplored):
            message = (
                "The policy beats the logger as it ran, but is not shown to beat "
                f"{deciding.comparison.name}. Merely not exploring is no improvement."
            )
            notices.append(Notice("exploration-only", message))
        return notices

    def _rival_interval(self, lift: Lift) -> Interval | None:
        rival = lift.rival
        own = (
            self.interval(rival)
            if isinstance(rival, Estimate)
            else self._ends(logged_interval(rival, self.confidence))
        )
        if not isinstance(lift, MixedLift) or lift.other is None:
            return own
        if own is None or (other := self._rival_interval(lift.other)) is None:
            return None
        low, high = lift.share * np.array(own) + (1 - lift.share) * np.array(other)
        return float(low), float(high)

    def _rival_intervals(self) -> dict[str, Interval]:
        named = {AGAINST: self.question.against, BEST_ACTION: self.question.best_action}
        lifts = {
            one.name: self.lifts.over_policy(key) for key, one in named.items() if isinstance(one, Named)
        }
        for code, one in self._loggers.items():
            lifts |= {one.unexplored.name: self._over_unexplored[code]} if one.unexplored else {}
            lifts |= {one.within_budget.name: self._within_budget[code]} if one.within_budget else {}
        found = {name: self._rival_interval(lift) for name, lift in lifts.items()}
        return {name: ends for name, ends in found.items() if ends}

    def judgement(
        self, estimators: list[str], found: list[Notice], target_name: str, limits: Sequence[Requirement] = ()
    ) -> Judgement:
        """`found` are the warnings that do not depend on the estimate; `limits` are guards and the budget."""
        lifts, question, sums = self.lifts, self.question, self.lifts.sums
        target, whole = lifts.headline, lifts.over_log()
        overall, against = self.compare("the whole log", whole), self._versus(AGAINST, question.against)
        refused, requirements = refusal(target), self._requirements(against)
        own = [refused] if refused else cautions(target)
        known = {notice.code for notice in own}
        warnings = [
            *own,
            *(one for one in found if one.code not in known),
            *self._notices(whole, requirements),
        ]
        deciding = gate.deciding([*gate.sound_log(warnings), *requirements, *limits])
        headline = question.formula if question.formula != "auto" else _name_of(target)
        each = {name: lifts.estimate(ESTIMATORS[name], lifts.everyone) for name in estimators}
        each = {
            name: one for name, one in each.items() if one.coefficient or one.estimator.formula != "sndr"
        } | {headline: target if question.formula == "auto" else each[headline]}
        intervals = {name: self.interval(estimate) for name, estimate in each.items()}
        means = {self.names[code]: LoggedMean(sums, lifts.only(code)) for code in self._loggers}
        details = Details(
            deciding,
            gate.deciding(requirements),
            target_name,
            self.sign < 0,
            logger_intervals={
                name: self._ends(logged_interval(one, self.confidence)) for name, one in means.items()
            },
            estimate_intervals={name: ends for name, ends in intervals.items() if ends},
            reason=refused.message if refused else None,
            whole=overall,
            seed=question.seed,
            rival_intervals=self._rival_intervals(),
            budget=question.budget,
        )
        return Judgement(
            rows=int(sums.rows.sum()),
            estimator=headline,
            level=question.level,
            value=self._shown(each[headline].value),
            interval=intervals[headline],
            logged_value=self.sign * LoggedMean(sums, lifts.everyone).value + 0.0,
            lift=overall.lift,
            lift_interval=overall.lift_interval,
            verdict=overall.verdict,
            decision=deciding.answer,
            rows_needed=overall.rows_needed,
            effective_rows=target.effective_rows,
            estimates={name: self._shown(estimate.value) for name, estimate in each.items()},
            loggers={self.names[code]: one for code, one in self._loggers.items()},
            against=against,
            best_action=self._versus(BEST_ACTION, question.best_action),
            diagnostics=Diagnostics(target.effective_groups, target.largest_share, 1 - target.unseen.share),
            passed=deciding.answer == "ship" if question.require else None,
            warnings=warnings,
            anytime=question.anytime,
            timeline=None,
            assumes=None,
            outcomes={},
            guards=[],
            spent=None,
            rival_spent=None,
            at_random=self.compare("the same actions at random", lifts.over_policy(AT_RANDOM))
            if Term("weight", AT_RANDOM) in sums.terms
            else None,
            _details=details,
        )


def _name_of(estimate: Estimate) -> str:
    """Without any of its control variate, `sndr` is `snips`."""
    return NAMES[estimate.estimator if estimate.coefficient else replace(estimate.estimator, formula="snips")]


def rows_needed(lift: Figure, confidence: Confidence, rows: int) -> int | None:
    """If the true lift is the one estimated. Within a standard error of zero, that is anyone's guess."""
    side = int(lift.value < 0)
    reach = abs(lift.value - lift.interval(confidence)[side]) - lift.bias[side]
    margin = abs(lift.value) - lift.bias[side]
    if margin <= reach / 2 or confidence.anytime:
        return None
    more = rows * (MORE_ROWS * (reach / margin) ** 2 - 1)
    return int(round(more, 1 - math.floor(math.log10(more))))
