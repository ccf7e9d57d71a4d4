"""A policy's lift over a baseline, compared within each stratum and combined with weights that use no reward.

Both sides give each stratum the same share, so a good season helps them alike.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from offpolicy.data.arrays import Bools, Floats
from offpolicy.data.workers import add_up
from offpolicy.evaluation.baselines import CHEAPEST, Baseline, Side
from offpolicy.evaluation.estimators.estimates import LOGGED, REAL_GAP, TARGET, Estimate, Support
from offpolicy.evaluation.estimators.formulas import Estimator
from offpolicy.evaluation.estimators.logger_weights import divergences
from offpolicy.evaluation.estimators.overlap import ROUGH_GROUPS, refusal
from offpolicy.evaluation.intervals.confidence import Confidence
from offpolicy.evaluation.intervals.figures import Figure, Parts, figure
from offpolicy.evaluation.sums import Denominator, Sums, Term, Total
from offpolicy.evaluation.targets import one_sided_names
from offpolicy.evaluation.variance import covariances, effective_units, variance

LEAST_GAIN = 0.05
"""The share of a lift's variance that the reward model must remove to be used at all."""
STEADIER = 0.3
"""The share of the variance below which a version's own rows are preferred to all."""
ALIKE = 1e-3
"""Two policies that differ on less than about this share of the rows are the same."""
MOST_DIVERGENCE = 16.0
"""Caps the χ² divergence by which a day's variance is scaled, since a policy's mix can only move so far."""


@dataclass(frozen=True, eq=False)
class Contrast:
    """The target's value less its baseline's."""

    target: Estimate
    baseline: Parts
    """The estimates that make up the baseline, with their shares. The first is the baseline itself."""
    daily_variance: float = 0.0
    variants: tuple["Contrast", ...] = ()
    """The same with each rule for amounts smoothed from below or from above. The interval holds them all."""

    @property
    def parts(self) -> Parts:
        """Return the lift as a sum of estimates."""
        return [(1.0, self.target), *((-share, side) for share, side in self.baseline)]

    @property
    def baseline_value(self) -> float | None:
        """Return the baseline's value, or None if it has none."""
        if any(side.value is None for _, side in self.baseline):
            return None
        return sum(share * side.total.value for share, side in self.baseline)

    @property
    def lift(self) -> float | None:
        """Return the lift, or None if a side has no value."""
        ours, theirs = self.target.value, self.baseline_value
        return None if ours is None or theirs is None else ours - theirs

    @property
    def total(self) -> Total:
        """Return the lift with its gradient."""
        return add_up(side.total * factor for factor, side in self.parts)

    @cached_property
    def figure(self) -> Figure | None:
        """Return the lift with its uncertainty, or None where these rows cannot judge one of the sides."""
        if any(refusal(side) for _, side in self.parts):
            return None
        divergence = 0.0 if self.target.is_logged else self.imbalance_of_rows * self.target.rows.value
        return figure(self.parts, self.daily_variance * min(divergence, MOST_DIVERGENCE))

    def interval(self, confidence: Confidence) -> tuple[float, float] | None:
        """Return the lift's interval, or None where it has none."""
        figures = [contrast.figure for contrast in (self, *self.variants)]
        ends = [found.interval(confidence) for found in figures if found is not None]
        if len(ends) < len(figures):
            return None
        return min(low for low, _ in ends), max(high for _, high in ends)

    def with_baseline_times(self, factor: float) -> "Contrast":
        """Return the target less so many times the baseline, as a relative guard asks."""
        return replace(
            self,
            baseline=[(factor * share, side) for share, side in self.baseline],
            variants=tuple(variant.with_baseline_times(factor) for variant in self.variants),
        )

    @cached_property
    def _weight_gap(self) -> Total:
        return add_up(side.shares * factor for factor, side in self.parts)

    @property
    def imbalance_of_rows(self) -> float:
        """Return the lift's variance over independent rows whose rewards all have the variance 1."""
        return self.target.sums.row_products(self._weight_gap, self._weight_gap)

    @property
    def imbalance(self) -> float:
        """Return the same where the rows of a unit share their reward. It depends on the weights alone."""
        return variance(self.target.sums, self._weight_gap, over_time=False)

    @property
    def is_of_itself(self) -> bool:
        """Say whether the target is its baseline."""
        shares = self.baseline[0][1].shares
        return self.imbalance_of_rows < ALIKE * self.target.sums.row_products(shares, shares)

    @property
    def is_rough(self) -> bool:
        """Say whether the lift rests on so few groups of unequal size that its interval is unsure."""
        sums = self.target.sums
        unequal = [unit.name for unit in sums.design.units if not unit.length]
        counts = [effective_units(sums, side.shares) for _, side in self.parts]
        return any(count[name] < ROUGH_GROUPS for count in counts for name in unequal)


@dataclass(frozen=True, eq=False)
class Contrasts:
    """Makes the contrasts of one subject from the sums of one outcome."""

    sums: Sums
    subject: Side
    estimator: Estimator
    within: Bools
    """The cells that count."""
    is_textbook: bool = False
    """Whether the estimator was named, and so is applied as it was published."""
    trusts_model: bool = False
    """Where the propensities are estimates, the reward model is there to remove bias, and counts in full."""
    support: Support = field(default_factory=Support)
    daily_variance: float = 0.0

    def on(self, cells: Bools) -> "Contrasts":
        """Return the same for only these cells."""
        return replace(self, within=cells)

    def of_outcome(self, sums: Sums) -> "Contrasts":
        """Return the same for another outcome, of which there is no model."""
        return replace(
            self, sums=sums, estimator=replace(self.estimator, formula="snips"), daily_variance=0.0
        )

    def alone(self, side: Side) -> Estimate:
        """Return the value of one side over all the cells that show it."""
        return self._estimate(side, self.sums.design.cells.in_stratum(self._allotted(side)))

    def over(self, baseline: Baseline) -> Contrast | None:
        """Return the subject's contrast with a baseline, or None if the two share no stratum.

        Against a version, the other loggers' rows help to show the subject. But a subject that is much like
        the version shares its luck on its own rows, and those alone are used where that is clearly steadier.
        """
        pooled, version = self.on_all_rows(baseline), baseline.side.loggers
        is_pooled = pooled is not None and pooled.target.logger_shares[~version].any()
        if self.is_textbook or self.subject.policy == LOGGED or not is_pooled:
            return pooled
        own = replace(self, subject=Side(self.subject.policy, version)).on_all_rows(baseline)
        assert own is not None and pooled is not None
        return own if own.imbalance < STEADIER * pooled.imbalance and not refusal(own.target) else pooled

    def on_all_rows(self, baseline: Baseline) -> Contrast | None:
        """Return the contrast on every row that shows either side."""
        cells = self.sums.design.cells
        ours, theirs = (cells.in_stratum(self._precision(side)) for side in (self.subject, baseline.side))
        if not (ours * theirs).any():
            return None
        if baseline.side.policy == LOGGED and baseline.side.loggers.sum() > 1:
            shares = theirs * (ours > 0)  # a mean of several loggers' rows keeps its meaning
        elif self.is_textbook and self.subject.policy != LOGGED:
            shares = cells.in_stratum(self._allotted(self.subject)) * (theirs > 0)
        else:
            shares = ours * theirs / (ours + theirs).clip(min=1e-300)  # Cochran's (1954) weights
        plain = self._contrast(self.subject, baseline, shares)
        pairs = [
            (
                replace(self.subject, policy=target),
                replace(baseline, side=replace(baseline.side, policy=other)),
            )
            for target in self._smoothings(self.subject)
            for other in self._smoothings(baseline.side)
            if (target, other) != (self.subject.policy, baseline.side.policy)
        ]
        return replace(plain, variants=tuple(self._contrast(*pair, shares) for pair in pairs))

    def textbook(self, estimator: Estimator) -> Estimate:
        """Return the subject's value by a named estimator, on all these cells as if they were one stratum."""
        named = replace(self, estimator=estimator, is_textbook=True)
        everyone = Side(LOGGED, np.ones_like(self.subject.loggers))
        target = named._with_factors(self.subject, named._allotted(self.subject), "mixture")
        logged = named._with_factors(everyone, named._allotted(everyone), "own")
        return named._paired(target, [(1.0, logged)]).target

    def _smoothings(self, side: Side) -> list[str]:
        names = [name for name in one_sided_names(side.policy) if Term("weight", name) in self.sums.columns]
        return names or [side.policy]

    def _contrast(self, subject: Side, baseline: Baseline, shares: Floats) -> Contrast:
        target, other = self._estimate(subject, shares), self._estimate(baseline.side, shares)
        if other.is_logged and not target.is_logged:  # the luck of the baseline's contexts then cancels
            target = replace(target, contexts=other.factors)
        parts = [(baseline.kept, other)]
        if baseline.kept < 1:
            cheapest = self._estimate(Side(CHEAPEST, np.ones_like(subject.loggers)), shares)
            parts.append((1 - baseline.kept, cheapest))
        return self._paired(target, parts)

    def _denominator(self, side: Side, mixture: Denominator) -> Denominator:
        """Balanced weights need the rows of every logger in the mixture."""
        if side.policy == LOGGED or not self.estimator.balanced or not side.loggers.all():
            return "own"
        return mixture if Term("weight", side.policy, mixture) in self.sums.columns else "own"

    @property
    def _stratum_mixture(self) -> Denominator:
        return "local mixture" if self.sums.design.cells.stratum.any() else "mixture"

    def _sizes(self, side: Side) -> Floats:
        return np.where(self.within & side.loggers[self.sums.design.cells.logger], self.sums.sizes, 0)

    def _precision(self, side: Side) -> Floats:
        """Return how many rows of a live test each cell's rows are worth to this side."""
        if side.policy == LOGGED:
            return self._sizes(side)
        denominator = self._denominator(side, self._stratum_mixture)
        by_variance = self.estimator.weighing == "by variance"
        return np.asarray(self._sizes(side) / divergences(self.sums, side.policy, denominator, by_variance))

    def _allotted(self, side: Side) -> Floats:
        """Return the cells' weights within a stratum: by their precision if the estimator weighs loggers."""
        weighs_loggers = self.estimator.weighing in ("by weights", "by variance")
        return self._precision(side) if weighs_loggers else self._sizes(side)

    def _estimate(self, side: Side, shares: Floats) -> Estimate:
        """Return a side's value, where `shares` gives for each cell the weight of its whole stratum."""
        allotted = self._allotted(side)
        weights = shares * allotted / self.sums.design.cells.in_stratum(allotted).clip(min=1e-300)
        estimate = self._with_factors(side, weights, self._stratum_mixture)
        is_centred = bool(self.sums.design.cells.stratum.any()) and self.estimator.normalised
        return replace(
            estimate, is_centred=is_centred and (not self.is_textbook or self.subject.policy == LOGGED)
        )

    def _with_factors(self, side: Side, weights: Floats, mixture: Denominator) -> Estimate:
        sizes = self.sums.sizes
        factors = weights / sizes.clip(min=1e-300) * (sizes[weights > 0].sum() / (weights.sum() or 1))
        if side.policy == LOGGED:
            return Estimate(self.sums, factors)
        denominator = self._denominator(side, mixture)
        return Estimate(self.sums, factors, side.policy, self.estimator, denominator, support=self.support)

    def _paired(self, target: Estimate, baseline: Parts) -> Contrast:
        """Give every policy in a contrast the same kind of control variate, and the same share of it."""
        sides = [target, *(side for _, side in baseline)]
        is_blind = any(not side.is_logged and not side.has("predicted") for side in sides)

        def contrast(coefficient: float) -> Contrast:
            first, *others = (self._controlled(side, is_blind, coefficient) for side in sides)
            shares = (share for share, _ in baseline)
            return Contrast(first, list(zip(shares, others, strict=True)), self.daily_variance)

        plain = contrast(0.0)
        has_model = self.estimator.formula == "sndr" and Term("expected", TARGET) in self.sums.columns
        coefficient = self._coefficient(plain) if has_model else 0.0
        return contrast(coefficient) if coefficient else plain

    @staticmethod
    def _controlled(side: Estimate, is_blind: bool, coefficient: float) -> Estimate:
        if side.is_logged:
            return side
        if is_blind and side.estimator.is_biased:  # the model says nothing of a policy not known whole
            side = replace(side, estimator=replace(side.estimator, formula="dr"))
        return replace(side, is_blind=is_blind, coefficient=coefficient)

    def _coefficient(self, plain: Contrast) -> float:
        """Return the share of the control variate that leaves the lift the least variance.

        It is 0 where the model would speak for rows that the log lacks: a policy that was fitted to such a
        model seeks out the very places where it is too hopeful.
        """
        policies = [(factor, side) for factor, side in plain.parts if not side.is_logged]
        if not policies or plain.lift is None:
            return 0.0
        if self.trusts_model:
            return 1.0
        for _, side in policies:
            if side.effective_groups < ROUGH_GROUPS or side.unseen.real:
                return 0.0
            error = np.sqrt(variance(self.sums, side.control, over_time=False))
            if abs(side.control.value) > REAL_GAP * error + 1e-12:
                return 0.0
        control = add_up(side.control * factor for factor, side in policies)
        (of_lift, shared), (_, of_control) = covariances(self.sums, [plain.total, control])
        best = float(np.clip(-shared / (of_control or 1), 0, 1))
        return best if -2 * best * shared - best**2 * of_control > LEAST_GAIN * of_lift else 0.0
