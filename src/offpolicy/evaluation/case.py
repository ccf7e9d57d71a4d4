"""One policy, measured and ready for its judgement."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from offpolicy.data.arrays import Floats
from offpolicy.data.notices import Notice
from offpolicy.evaluation import outcomes
from offpolicy.evaluation.confidence import Confidence
from offpolicy.evaluation.measure import COST, Period
from offpolicy.evaluation.outcomes import Spending
from offpolicy.evaluation.question import CHEAPEST
from offpolicy.evaluation.results import About, Choices, Judgement
from offpolicy.evaluation.sums import Sums
from offpolicy.evaluation.timeline import timeline
from offpolicy.evaluation.verdict import Judge
from offpolicy.logs.roles import OUTCOME


@dataclass(frozen=True)
class Case:
    name: str
    judge: Judge
    estimators: list[str]
    warnings: list[Notice]
    histograms: Floats
    periods: Mapping[int, Period]
    outcomes: Mapping[str, Sums]
    about: About
    choices: Choices | None
    assumes: str | None

    def at(self, confidence: Confidence) -> "Case":
        return replace(self, judge=replace(self.judge, confidence=confidence))

    def judgement(self) -> Judgement:
        judge, spending = self.judge, None
        if COST in self.outcomes:
            judge = replace(judge, affordable=Spending(judge, self.outcomes[COST]).affordable(CHEAPEST))
            spending = Spending(judge, self.outcomes[COST])
        changes = {
            role.removeprefix(OUTCOME): outcomes.change(judge, sums)
            for role, sums in self.outcomes.items()
            if role != COST
        }
        guards = [outcomes.guarded(guard, changes[guard.column]) for guard in judge.question.guards]
        limits = [*map(outcomes.requirement, guards), *(spending.requirements() if spending else ())]
        warnings = [*self.warnings, *(spending.notices() if spending else ())]
        found = judge.judgement(self.estimators, warnings, self.name, limits)
        if (asked := judge.question.estimator) != judge.question.formula:
            intervals = found._details.estimate_intervals | (
                {asked: found.interval} if found.interval else {}
            )
            details = replace(found._details, estimate_intervals=intervals)
            found = replace(
                found, estimator=asked, estimates=found.estimates | {asked: found.value}, _details=details
            )
        histogram = self.histograms[int(judge.lifts.headline.estimator.balanced)]
        return replace(
            found,
            timeline=timeline(self.judge, self.periods) if self.periods else None,
            assumes=self.assumes,
            outcomes=changes,
            guards=guards,
            spent=spending.spent if spending else None,
            rival_spent=spending.rival_spent if spending else None,
            _details=replace(
                found._details, histogram=tuple(histogram.tolist()), about=self._about, choices=self.choices
            ),
        )

    @property
    def _about(self) -> About:
        sums, sign, question = self.judge.lifts.sums, self.judge.sign, self.judge.question
        is_amount = min(sign * sums.best.value, -sign * sums.worst.value) >= 0
        is_net = question.costs is not None and question.budget is None
        return replace(
            self.about,
            is_rate=is_amount and not is_net and outcomes.is_rate(sums),
            is_amount=is_amount,
            is_net=is_net,
        )
