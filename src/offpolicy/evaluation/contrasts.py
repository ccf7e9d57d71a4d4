"""A policy's lift over a baseline, compared within each stratum and combined with weights that use no reward.

Both sides give each stratum the same share, so a time effect moves them alike and cancels in the lift.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product

import numpy as np

from offpolicy.data.arrays import Bools, Floats
from offpolicy.data.workers import add_up
from offpolicy.evaluation.baselines import CHEAPEST, Baseline, ContrastSide
from offpolicy.evaluation.estimators.estimates import LOGGED, SIGNIFICANT_Z, TARGET, Estimate, KnownSupport
from offpolicy.evaluation.estimators.formulas import Estimator
from offpolicy.evaluation.estimators.logger_weights import divergences
from offpolicy.evaluation.estimators.overlap import RELIABLE_GROUPS, is_supported
from offpolicy.evaluation.intervals.confidence import Confidence
from offpolicy.evaluation.intervals.interval_estimate import Combination, IntervalEstimate, interval_estimate
from offpolicy.evaluation.sums import Denominator, Sums, Term, Total
from offpolicy.evaluation.targets import one_sided_keys
from offpolicy.evaluation.variance import covariances, effective_units, variance

MIN_VARIANCE_REDUCTION = 0.05
"""The share of a lift's variance that the reward model must remove to be used at all."""
OWN_ROWS_VARIANCE_RATIO = 0.3
"""A lift uses only the baseline logger's own rows if that leaves less than this share of the variance."""
SAME_POLICY_TOLERANCE = 1e-3
"""Two policies that differ on less than about this share of the rows count as the same."""
MAX_DIVERGENCE = 16.0
"""Cap on the χ² divergence by which a day's variance is scaled, since a policy's mix can only move so far."""


@dataclass(frozen=True, eq=False)
class Contrast:
    """The target policy's estimated value minus its baseline's.

    Attributes:
        target: The target's estimate.
        baseline: The estimates that make up the baseline, with their shares. The first is the baseline's own
            policy. A baseline that is cut back to a budget has the cheapest action as a second.
        daily_variance: The day-to-day variance of an action's mean reward, for logs with too few days.
        variants: The same contrast with each deterministic policy for amounts smoothed from below or from
            above. The interval covers all of them.
    """

    target: Estimate
    baseline: Combination
    daily_variance: float = 0.0
    variants: tuple["Contrast", ...] = ()

    @property
    def combination(self) -> Combination:
        """The lift as a linear combination of estimates."""
        return [(1.0, self.target), *((-share, estimate) for share, estimate in self.baseline)]

    @property
    def estimates(self) -> list[Estimate]:
        """The estimates of both sides, the target's first."""
        return [estimate for _, estimate in self.combination]

    @property
    def baseline_value(self) -> float | None:
        """The baseline's value, or None if it has none."""
        if any(estimate.value is None for _, estimate in self.baseline):
            return None
        return sum(share * estimate.total.value for share, estimate in self.baseline)

    @property
    def lift(self) -> float | None:
        """The lift, or None if a side has no value."""
        target_value = self.target.value
        baseline_value = self.baseline_value
        return None if target_value is None or baseline_value is None else target_value - baseline_value

    @property
    def total(self) -> Total:
        """The lift with its gradient."""
        return add_up(estimate.total * coefficient for coefficient, estimate in self.combination)

    @cached_property
    def interval_estimate(self) -> IntervalEstimate | None:
        """The lift with its uncertainty, or None if the rows cannot support one of the sides."""
        if not all(map(is_supported, self.estimates)):
            return None
        # The more two policies' actions differ, the more a day's effect on each action moves their lift.
        divergence = 0.0 if self.target.is_logged else self._row_weight_variance * self.target.rows.value
        return interval_estimate(self.combination, self.daily_variance * min(divergence, MAX_DIVERGENCE))

    def interval(self, confidence: Confidence) -> tuple[float, float] | None:
        """Return the interval of the lift, or None if the rows cannot support it or one of its variants."""
        intervals = []
        for contrast in (self, *self.variants):
            if contrast.interval_estimate is None:
                return None
            intervals.append(contrast.interval_estimate.interval(confidence))
        return min(low for low, _ in intervals), max(high for _, high in intervals)

    def with_baseline_times(self, factor: float) -> "Contrast":
        """Return the contrast of the target with `factor` times the baseline, as a relative guard needs."""
        return replace(
            self,
            baseline=[(factor * share, estimate) for share, estimate in self.baseline],
            variants=tuple(variant.with_baseline_times(factor) for variant in self.variants),
        )

    @cached_property
    def _weight_difference(self) -> Total:
        """The total to which each row contributes its share of the target's weight minus the baseline's."""
        return add_up(estimate.shares * coefficient for coefficient, estimate in self.combination)

    @property
    def _row_weight_variance(self) -> float:
        """The variance that the lift would have if the rewards were independent, with variance 1."""
        return self.target.sums.row_products(self._weight_difference, self._weight_difference)

    @property
    def weight_variance(self) -> float:
        """The variance that the lift would have if the rewards had variance 1, and were equal within a unit.

        It depends on the weights alone, so choices made by it cannot favour a lucky result.
        """
        return variance(self.target.sums, self._weight_difference, over_time=False)

    @property
    def is_same_policy(self) -> bool:
        """Whether the target and its baseline weight the rows so alike that they are the same policy."""
        shares = self.baseline[0][1].shares
        baseline_variance = self.target.sums.row_products(shares, shares)
        return self._row_weight_variance < SAME_POLICY_TOLERANCE * baseline_variance

    @property
    def has_few_groups(self) -> bool:
        """Whether a side rests on so few groups of unequal size that the interval is only approximate.

        Units that are stretches of time have equal lengths, and do not count.
        """
        sums = self.target.sums
        unequal_units = [unit.name for unit in sums.design.units if not unit.length]
        for estimate in self.estimates:
            counts = effective_units(sums, estimate.shares)
            if any(counts[unit] < RELIABLE_GROUPS for unit in unequal_units):
                return True
        return False


@dataclass(frozen=True, eq=False)
class ContrastBuilder:
    """Builds the contrasts of one policy with any baseline, from the sums of one outcome.

    Attributes:
        sums: The sums of the outcome.
        subject: The policy under evaluation.
        estimator: The estimator of each side that is not a logger's own mean.
        included: Which cells count, with shape (cells,).
        is_textbook: Whether the user named the estimator, so that it is applied as it was published.
        trusts_model: Whether the reward model always counts in full. With estimated propensities it must,
            since it is there to remove bias and not only variance.
        support: What the loggers' design says about unseen probability.
        daily_variance: The day-to-day variance of an action's mean reward, for logs with too few days.
    """

    sums: Sums
    subject: ContrastSide
    estimator: Estimator
    included: Bools
    is_textbook: bool = False
    trusts_model: bool = False
    support: KnownSupport = field(default_factory=KnownSupport)
    daily_variance: float = 0.0

    def on_cells(self, cells: Bools) -> "ContrastBuilder":
        """Return a builder that counts these cells, in place of `included`."""
        return replace(self, included=cells)

    def for_outcome(self, sums: Sums) -> "ContrastBuilder":
        """Return a builder for the sums of another outcome. It uses SNIPS, as that outcome has no model."""
        estimator = replace(self.estimator, formula="snips")
        return replace(self, sums=sums, estimator=estimator, daily_variance=0.0)

    def standalone_estimate(self, side: ContrastSide) -> Estimate:
        """Estimate one side by itself, on all the included cells of its loggers."""
        return self._estimate(side, self.sums.design.cells.in_stratum(self._cell_weights(side)))

    def subject_estimate(self, contrast: Contrast | None = None) -> Estimate:
        """Return the subject's estimate in a contrast or, if there is no contrast, by itself."""
        return contrast.target if contrast else self.standalone_estimate(self.subject)

    def against(self, baseline: Baseline) -> Contrast | None:
        """Return the subject's contrast with a baseline, or None if the two share no stratum.

        Against one logger, the other loggers' rows help to estimate the subject. But a subject that is much
        like that logger shares its noise on the logger's own rows, where the noise then cancels. So those
        rows alone are used if the lift's variance is clearly lower on them.
        """
        pooled = self.pooled_contrast(baseline)
        if pooled is None or self.is_textbook or self.subject.is_logged:
            return pooled
        baseline_loggers = baseline.side.loggers
        if not pooled.target.logger_shares[~baseline_loggers].any():
            return pooled
        on_own_rows = replace(self, subject=ContrastSide(self.subject.policy, baseline_loggers))
        paired = on_own_rows.pooled_contrast(baseline)
        assert paired is not None
        has_less_variance = paired.weight_variance < OWN_ROWS_VARIANCE_RATIO * pooled.weight_variance
        return paired if has_less_variance and is_supported(paired.target) else pooled

    def pooled_contrast(self, baseline: Baseline) -> Contrast | None:
        """Return the contrast in which each side uses all its loggers' rows, or None if they never meet."""
        stratum_weights = self._stratum_weights(baseline.side)
        if stratum_weights is None:
            return None
        contrast = self._contrast(self.subject, baseline, stratum_weights)
        variants = []
        for subject, side in product(self._smoothings(self.subject), self._smoothings(baseline.side)):
            if (subject.policy, side.policy) != (self.subject.policy, baseline.side.policy):
                variants.append(self._contrast(subject, replace(baseline, side=side), stratum_weights))
        return replace(contrast, variants=tuple(variants))

    def textbook_estimate(self, estimator: Estimator) -> Estimate:
        """Estimate the subject by a published estimator, on all the included cells as one stratum."""
        builder = replace(self, estimator=estimator, is_textbook=True)
        all_loggers = ContrastSide(LOGGED, np.ones_like(self.subject.loggers))
        target = builder._weighted_estimate(self.subject, builder._cell_weights(self.subject), "mixture")
        logged = builder._weighted_estimate(all_loggers, builder._cell_weights(all_loggers), "own")
        # The control variate's coefficient is chosen for a lift, here that over the log's mean.
        return builder._with_control_variate(target, [(1.0, logged)]).target

    def _smoothings(self, side: ContrastSide) -> list[ContrastSide]:
        """Return a side's one-sided smoothings if they were summed, and otherwise the side itself."""
        keys = [key for key in one_sided_keys(side.policy) if Term("weight", key) in self.sums.columns]
        return [replace(side, policy=key) for key in keys] or [side]

    def _contrast(self, subject: ContrastSide, baseline: Baseline, stratum_weights: Floats) -> Contrast:
        """Estimate both sides with the same weights on the strata."""
        target = self._estimate(subject, stratum_weights)
        baseline_estimate = self._estimate(baseline.side, stratum_weights)
        if baseline_estimate.is_logged and not target.is_logged:
            # Averaging the reward model over the baseline's contexts makes their sampling noise cancel.
            target = replace(target, context_factors=baseline_estimate.factors)
        baseline_parts = [(baseline.funded_share, baseline_estimate)]
        if baseline.funded_share < 1:
            cheapest = self._estimate(ContrastSide(CHEAPEST, np.ones_like(subject.loggers)), stratum_weights)
            baseline_parts.append((1 - baseline.funded_share, cheapest))
        return self._with_control_variate(target, baseline_parts)

    # How much each stratum and each cell counts. Every array here has shape (cells,).

    def _stratum_weights(self, baseline: ContrastSide) -> Floats | None:
        """Return the weight of each cell's stratum in a lift, or None if no stratum shows both sides."""
        in_stratum = self.sums.design.cells.in_stratum
        subject_precision = in_stratum(self._precision(self.subject))
        baseline_precision = in_stratum(self._precision(baseline))
        if not (subject_precision * baseline_precision).any():
            return None
        if baseline.is_logged and baseline.loggers.sum() > 1:
            # The baseline is to stay the plain mean of these loggers' rows.
            return np.where(subject_precision > 0, baseline_precision, 0)
        if self.is_textbook and not self.subject.is_logged:
            return np.where(baseline_precision > 0, in_stratum(self._cell_weights(self.subject)), 0)
        # Cochran's (1954) weights, which are the precision of the difference in each stratum.
        total_precision = (subject_precision + baseline_precision).clip(min=1e-300)
        return np.asarray(subject_precision * baseline_precision / total_precision)

    def _cell_sizes(self, side: ContrastSide) -> Floats:
        """Return the total sampling weight of each cell that a side uses, and 0 for the others."""
        return np.where(self.included & side.loggers[self.sums.design.cells.logger], self.sums.sizes, 0)

    def _precision(self, side: ContrastSide) -> Floats:
        """Return how many rows of a live test of this side each cell's rows are worth."""
        if side.is_logged:
            return self._cell_sizes(side)
        denominator = self._denominator(side, self._stratum_mixture)
        by_variance = self.estimator.weighting == "by variance"
        divergence = divergences(self.sums, side.policy, denominator, by_variance)
        return np.asarray(self._cell_sizes(side) / divergence)

    def _cell_weights(self, side: ContrastSide) -> Floats:
        """Return the cells' relative weights: their precision if loggers are weighted, else their size."""
        weights_loggers = self.estimator.weighting in ("by weights", "by variance")
        return self._precision(side) if weights_loggers else self._cell_sizes(side)

    def _denominator(self, side: ContrastSide, mixture: Denominator) -> Denominator:
        """Return `mixture` if this side is to have balanced weights, and otherwise "own".

        Balanced weights are valid only on the rows of all the loggers in the mixture together.
        """
        if side.is_logged or not self.estimator.is_balanced or not side.loggers.all():
            return "own"
        return mixture if Term("weight", side.policy, mixture) in self.sums.columns else "own"

    @property
    def _is_stratified(self) -> bool:
        """Whether the log has more than one stratum."""
        return bool(self.sums.design.cells.stratum.any())

    @property
    def _stratum_mixture(self) -> Denominator:
        """The denominator that is the mixture of the loggers in a row's stratum."""
        return "local mixture" if self._is_stratified else "mixture"

    def _estimate(self, side: ContrastSide, stratum_weights: Floats) -> Estimate:
        """Estimate one side, where `stratum_weights` gives for each cell the weight of its whole stratum."""
        cell_weights = self._cell_weights(side)
        group_totals = self.sums.design.cells.in_stratum(cell_weights).clip(min=1e-300)
        weights = stratum_weights * cell_weights / group_totals
        estimate = self._weighted_estimate(side, weights, self._stratum_mixture)
        may_centre = not self.is_textbook or self.subject.is_logged
        is_centred = may_centre and self._is_stratified and self.estimator.is_self_normalised
        return replace(estimate, is_centred=is_centred)

    def _weighted_estimate(self, side: ContrastSide, weights: Floats, mixture: Denominator) -> Estimate:
        """Estimate one side, with each cell as a whole counting in proportion to its entry in `weights`."""
        sizes = self.sums.sizes
        to_mean_one = sizes[weights > 0].sum() / (weights.sum() or 1)
        factors = weights / sizes.clip(min=1e-300) * to_mean_one
        if side.is_logged:
            return Estimate(self.sums, factors)
        return Estimate(
            self.sums,
            factors,
            policy=side.policy,
            estimator=self.estimator,
            denominator=self._denominator(side, mixture),
            support=self.support,
        )

    # The reward model as a control variate.

    def _with_control_variate(self, target: Estimate, baseline: Combination) -> Contrast:
        """Make a contrast in which every policy has the same kind of control variate and coefficient."""
        estimates = [target, *(estimate for _, estimate in baseline)]
        policies = [estimate for estimate in estimates if not estimate.is_logged]
        is_context_only = not all(policy.has("weighted prediction") for policy in policies)

        def contrast_with(coefficient: float) -> Contrast:
            return Contrast(
                _controlled(target, is_context_only, coefficient),
                [(share, _controlled(part, is_context_only, coefficient)) for share, part in baseline],
                self.daily_variance,
            )

        uncontrolled = contrast_with(0.0)
        has_model = self.estimator.formula == "sndr" and Term("expected", TARGET) in self.sums.columns
        coefficient = self._control_coefficient(uncontrolled) if has_model else 0.0
        return contrast_with(coefficient) if coefficient else uncontrolled

    def _control_coefficient(self, uncontrolled: Contrast) -> float:
        """Return the coefficient of the control variate, from 0 to 1, that minimises the lift's variance.

        It is 0 if the gain is small, or if the log cannot check the model.
        """
        policies = [(factor, part) for factor, part in uncontrolled.combination if not part.is_logged]
        if not policies or uncontrolled.lift is None:
            return 0.0
        if self.trusts_model:
            return 1.0
        if not all(self._can_check_model(policy) for _, policy in policies):
            return 0.0
        control = add_up(policy.control_variate * factor for factor, policy in policies)
        (lift_variance, covariance), (_, control_variance) = covariances(
            self.sums, [uncontrolled.total, control]
        )
        coefficient = float(np.clip(-covariance / (control_variance or 1), 0, 1))
        reduction = -2 * coefficient * covariance - coefficient**2 * control_variance
        return coefficient if reduction > MIN_VARIANCE_REDUCTION * lift_variance else 0.0

    def _can_check_model(self, policy: Estimate) -> bool:
        """Return whether the log covers a policy well, and its control variate is within noise of 0.

        Otherwise the model would speak for rows that the log lacks. A policy that was fitted to such a model
        seeks out the very places where the model is too optimistic.
        """
        if policy.effective_groups < RELIABLE_GROUPS or policy.unseen.certain_share:
            return False
        standard_error = np.sqrt(variance(self.sums, policy.control_variate, over_time=False))
        return bool(abs(policy.control_variate.value) <= SIGNIFICANT_Z * standard_error + 1e-12)


def _controlled(estimate: Estimate, is_context_only: bool, coefficient: float) -> Estimate:
    """Return a policy's estimate with this control variate. A logger's own mean has none."""
    if estimate.is_logged:
        return estimate
    if is_context_only and estimate.estimator.is_biased:
        # A model of the context alone says nothing of a policy, so it must be corrected in full.
        estimate = replace(estimate, estimator=replace(estimate.estimator, formula="dr"))
    return replace(estimate, is_context_only=is_context_only, control_coefficient=coefficient)
