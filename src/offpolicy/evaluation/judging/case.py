"""One policy, measured, and the judgement that is written from it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from offpolicy.data.arrays import Floats
from offpolicy.data.notices import Notice
from offpolicy.evaluation import baselines
from offpolicy.evaluation.baselines import AT_RANDOM, BEST_ACTION, Baseline
from offpolicy.evaluation.estimators.estimates import Estimate
from offpolicy.evaluation.estimators.formulas import ESTIMATORS, NAMES, Estimator
from offpolicy.evaluation.estimators.overlap import cautions, refusal
from offpolicy.evaluation.gate import outcomes, requirements
from offpolicy.evaluation.gate.judge import Judge, Trial
from offpolicy.evaluation.gate.notices import of_decision, why_unsupported
from offpolicy.evaluation.intervals.confidence import Confidence
from offpolicy.evaluation.judging.timeline import timeline
from offpolicy.evaluation.measuring.segments import Segmenting
from offpolicy.evaluation.results import (
    Comparison,
    Details,
    Diagnostics,
    Interval,
    Judgement,
    LogDescription,
    LoggerComparison,
    SampledChoices,
)
from offpolicy.evaluation.sums import Denominator, Sums, Term


@dataclass(frozen=True)
class Case:
    """All that was measured of one policy."""

    name: str
    judge: Judge
    estimators: list[str]
    """Those whose textbook values are listed."""
    warnings: list[Notice]
    """Those that do not depend on the estimate."""
    histograms: Mapping[Denominator, Floats]
    outcomes: Mapping[str, Sums]
    """The sums of each other outcome, by its column."""
    about: LogDescription
    choices: SampledChoices | None
    assumes: str | None
    segmenting: Segmenting

    def at(self, confidence: Confidence) -> "Case":
        """Return the same case at this confidence, unless its own is stricter."""
        stricter = min(confidence, self.judge.confidence, key=lambda candidate: candidate.error)
        return replace(self, judge=replace(self.judge, confidence=stricter))

    def judgement(self, baseline: Baseline | None = None) -> Judgement:
        """Write the result. Its figures are over `baseline`, or else over the policy's own hardest."""
        judge, config, sums = self.judge, self.judge.config, self.judge.contrasts.sums
        trial = judge.hardest if baseline is None else judge.trial(baseline)
        target = _target_of(trial)
        others = {name: outcomes.Outcome.of(judge, trial, own) for name, own in self.outcomes.items()}
        guards = [others[guard.column].guarded(guard) for guard in config.guards]
        limits = [outcomes.requirement(guard) for guard in guards]
        if judge.spending:
            limits += judge.spending.requirements(target, judge.confidence)

        about_reward = judge.requirements()
        warnings = [*self._warnings(trial, target), *of_decision(judge, trial, about_reward)]
        deciding = requirements.deciding([*requirements.sound_log(warnings), *about_reward, *limits])
        estimator = _name_of(target) if config.estimator == "auto" else config.estimator
        estimates = self._estimates(estimator, target)
        settled = sums.design.cells.is_settled
        details = Details(
            deciding,
            trial.requirement,
            self.name,
            judge.sign < 0,
            tuple(self.histograms.get(target.denominator, self.histograms["own"]).tolist()),
            estimate_intervals={
                name: ends for name, own in estimates.items() if (ends := judge.interval(own))
            },
            baseline_intervals=self._baseline_intervals(trial),
            reason=why_unsupported(judge, trial, target),
            seed=config.seed,
            about=self._about,
            budget=config.budget,
            choices=self.choices,
            segmenting=replace(self.segmenting, baseline=trial.baseline, within=trial.contrasts.within),
            has_faded=trial.has_faded,
        )
        return Judgement(
            rows=int(sums.rows[settled].sum()),
            design=self._about.design,
            estimator=estimator,
            level=config.level,
            value=judge.shown(target.value),
            interval=judge.interval(target),
            logged_value=judge.shown(Estimate(sums, settled.astype(float)).value) or 0.0,
            baseline=trial.baseline.name,
            lift=trial.comparison.lift,
            lift_interval=trial.comparison.lift_interval,
            verdict=trial.comparison.verdict,
            decision=deciding.answer,
            effective_rows=target.effective_rows,
            estimates={name: judge.shown(estimate.value) for name, estimate in estimates.items()},
            loggers=self._loggers(target),
            against=None if config.against is None else trial.comparison,
            best_action=self._versus(
                BEST_ACTION, config.best_action.name if config.best_action else "", trial
            ),
            diagnostics=Diagnostics(target.effective_groups, target.largest_share, 1 - target.unseen.share),
            passed=deciding.answer == "ship" if config.require else None,
            warnings=warnings,
            assumes=self.assumes,
            anytime=config.anytime,
            timeline=timeline(judge, trial.baseline) if config.anytime and sums.design.span else None,
            outcomes={name: outcome.change for name, outcome in others.items()},
            guards=guards,
            spent=judge.spending.of(target) if judge.spending else None,
            rival_spent=judge.spending.of_baseline(trial.contrast) if judge.spending else None,
            at_random=self._versus(AT_RANDOM, "the same actions at random", trial),
            _details=details,
        )

    def _warnings(self, trial: Trial, target: Estimate) -> list[Notice]:
        refused = refusal(target) if target.rows.value else None
        own = [refused] if refused else cautions(target) if target.rows.value else []
        known = {notice.code for notice in own}
        spending = self.judge.spending
        of_spending = spending.notices(target, trial.baseline, trial.contrast) if spending else []
        return [*own, *(notice for notice in self.warnings if notice.code not in known), *of_spending]

    def _estimates(self, headline: str, target: Estimate) -> dict[str, Estimate]:
        """Return the textbook estimates. `sndr` is left out where it is the same as `snips`."""
        found = {name: self.judge.contrasts.textbook(ESTIMATORS[name]) for name in self.estimators}
        listed = {
            name: estimate
            for name, estimate in found.items()
            if estimate.coefficient or estimate.estimator.formula != "sndr" or name == headline
        }
        return listed if headline in listed else listed | {headline: target}

    def _versus(self, policy: str, name: str, trial: Trial) -> Comparison | None:
        """Compare with another policy, if it was measured, on the verdict's rows."""
        judge = self.judge
        if Term("weight", policy) not in judge.contrasts.sums.columns:
            return None
        other = baselines.of_policy(name, policy, len(judge.names))
        return judge.compare(name, trial.contrasts.over(other))

    def _loggers(self, target: Estimate) -> dict[str, LoggerComparison]:
        judge, sums, shares = self.judge, target.sums, target.logger_shares
        rows = np.bincount(sums.design.cells.logger, sums.rows * sums.design.cells.is_settled)
        unexplored = {trial.baseline.name: trial.comparison for trial in judge.unexplored_trials}
        found = {}
        for code, trial in judge.versions.items():
            comparison, cut_back = trial.comparison, judge.within_budget(trial.baseline)
            if comparison.verdict == "unsupported":
                comparison = replace(
                    comparison, value=judge.shown(judge.contrasts.alone(trial.baseline.side).value)
                )
            found[trial.baseline.name] = LoggerComparison(
                **vars(comparison),
                rows=int(rows[code]),
                weight=float(shares[code]),
                unexplored=unexplored.get(trial.baseline.without_exploration().name),
                within_budget=cut_back.comparison if cut_back else None,
            )
        return found

    def _baseline_intervals(self, trial: Trial) -> dict[str, Interval]:
        """Return the interval of each baseline's own value, for the report."""
        judge, best = self.judge, self.judge.config.best_action
        contrasts = {own.baseline.name: own.contrast for own in (*judge.versions.values(), trial)}
        if best is not None:
            contrasts[best.name] = trial.contrasts.over(
                baselines.of_policy(best.name, BEST_ACTION, len(judge.names))
            )
        found = {}
        for name, contrast in contrasts.items():
            parts = [(share, judge.interval(side)) for share, side in contrast.baseline] if contrast else []
            known = [share * np.array(ends) for share, ends in parts if ends is not None]
            if parts and len(known) == len(parts):
                low, high = np.sum(known, axis=0).tolist()
                found[name] = low, high
        return found

    @property
    def _about(self) -> LogDescription:
        sums, sign, config = self.judge.contrasts.sums, self.judge.sign, self.judge.config
        is_amount = min(sign * sums.best.value, -sign * sums.worst.value) >= 0
        is_net = config.costs is not None and config.budget is None
        return replace(
            self.about,
            design=sums.design.sentence(self.judge.names),
            is_rate=is_amount and not is_net and sums.is_rate,
            is_amount=is_amount,
            is_net=is_net,
        )


def _target_of(trial: Trial) -> Estimate:
    """Return the policy's value on the baseline's rows or, if the two share none, on its own."""
    return trial.contrast.target if trial.contrast else trial.contrasts.alone(trial.contrasts.subject)


def _name_of(estimate: Estimate) -> str:
    """Name the estimator that was in effect."""
    cells = estimate.sums.design.cells
    used = estimate.factors > 0
    pools_loggers = len(np.unique(cells.stratum[used])) < len(
        set(zip(cells.stratum[used], cells.logger[used], strict=True))
    )
    weighing = estimate.estimator.weighing if pools_loggers else "pooled"
    return NAMES[Estimator("sndr" if estimate.coefficient else "snips", weighing)]
