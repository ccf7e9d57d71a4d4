"""The pass over a log that turns policies into sums. It runs on every row, so it must stay fast.

For one row, let w be a policy's importance weight, r the reward, m the reward model's prediction for the
logged action, and d its expectation under the policy. `Sums.reward_offset` is subtracted from r, m and d.
These are the quantities that a `Term` may name:

    reward, prediction            r and m, which belong to no policy
    weight                        w
    weighted reward               w·r
    expected                      d
    weighted prediction           w·m
    weighted context prediction   w times the `TARGET` policy's d, which depends on the context alone
    shrunk residual               ŵ·(r - m), where ŵ is one of `SHRUNK_WEIGHTS` applied to w
    never logged                  the policy's probability on actions that the log never shows
    logged once                   w, if the row's action was logged only this once, and otherwise 0
    unjudged, unjudged reward     1 and r in slate positions that are too low to judge, and otherwise 0
    rounding, rounding reward     the change in w under the worst rounding of the propensity, and that times r
    spent                         the policy's expected cost
    denominator                   in the sums of a ratio, its denominator, which belongs to no policy
    weighted denominator          w times that
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np

from offpolicy.actions.base import Marginals
from offpolicy.data.arrays import Floats, blocks
from offpolicy.data.hashing import uniform
from offpolicy.data.seeds import Stream
from offpolicy.data.workers import add_up
from offpolicy.evaluation.diagnostics.rounding import relative_errors
from offpolicy.evaluation.estimators.estimates import PREDICTION, TARGET
from offpolicy.evaluation.measuring.action_counts import ActionCounts
from offpolicy.evaluation.measuring.reward_model import CrossFittedRewardModel
from offpolicy.evaluation.slate_weights import SlateWeights
from offpolicy.evaluation.sums import REWARD, Denominator, Sums, Term
from offpolicy.evaluation.targets import NamedPolicy, Target
from offpolicy.logs.batches.rows import Rows
from offpolicy.logs.checks.fingerprint import Traces
from offpolicy.logs.columns.roles import OUTCOME
from offpolicy.logs.costs import Costs
from offpolicy.logs.design.design import Design
from offpolicy.logs.log import NeededColumns

K = TypeVar("K")
V = TypeVar("V")
Terms = dict[Term, Floats]
"""The value of each term in each row of a batch."""
WEIGHT_EDGES = 10.0 ** (np.arange(-8.5, 21) / 4)
"""The edges of the bins of the histogram of importance weights, four to each power of ten."""
HISTOGRAM_ROWS = 2_048
"""About this many rows of each batch go into the histogram, which is only ever plotted."""
MAX_POLICY_ROWS = 1 << 20
"""A batch is cut up so that its rows times the policies stay below this, to bound the terms' memory."""
COST = "cost"
"""The role under which the sums of the actions' costs are kept, among those of the other outcomes."""
OUTCOME_FREE_QUANTITIES = ("weight", "never logged", "logged once", "unjudged")
"""The quantities that do not depend on the outcome, and so serve the other outcomes too."""
TIMES_OUTCOME = {"weight": "weighted reward", "unjudged": "unjudged reward"}
"""For some of those quantities, the name of their product with the outcome."""
OF_DENOMINATOR = {"reward": "denominator", "weighted reward": "weighted denominator"}
"""For the quantities of which a mean is made, the names of the same for the denominator of a ratio."""
RATIO = "ratio:"
"""The prefix, before a ratio's name, of the role under which its sums are kept."""


def add_by_key(first: Mapping[K, V], second: Mapping[K, V]) -> dict[K, V]:
    """Merge two mappings, adding the values of the keys that both have."""
    shared = {key: add_up([first[key], second[key]]) for key in first.keys() & second.keys()}
    return {**first, **second, **shared}


@dataclass(frozen=True)
class CentredRatio:
    """A ratio of two outcomes, as the pass sums it. `gate/ratios.py` has the method.

    Attributes:
        numerator: The role of the outcome above the line.
        denominator: The role of the outcome below it.
        centre: Roughly the log's own ratio.
    """

    numerator: str
    denominator: str
    centre: float

    @staticmethod
    def of(numerator: str, denominator: str, sample: Rows) -> "CentredRatio":
        """Centre the ratio of the outcomes with these roles on its value in a sample."""
        above, below = (sample.weight @ sample.outcomes[role] for role in (numerator, denominator))
        return CentredRatio(numerator, denominator, float(above / below) if below else 0.0)

    def residuals(self, outcomes: Mapping[str, Floats]) -> Floats:
        """Return by how much each row's numerator exceeds `centre` times its denominator."""
        return outcomes[self.numerator] - self.centre * outcomes[self.denominator]


@dataclass(frozen=True)
class Measurements:
    """Everything that the pass collects. Those of two batches are merged with `+`.

    Attributes:
        sums: The sums of the reward.
        traces: For each subject with a fingerprint, by its key, what these rows share with its training log.
        histograms: For each subject's weight term, the number of rows in each bin of `WEIGHT_EDGES`.
        outcomes: The sums of each other outcome and of each ratio by its role, and of the costs under
            `COST`. In each, that outcome takes the place of the reward.
        measurer: Once the pass is over, the function that made it, for any further pass.
    """

    sums: Sums
    traces: dict[str, Traces]
    histograms: dict[Term, Floats]
    outcomes: dict[str, Sums]
    measurer: "BatchMeasurer | None" = None

    def __add__(self, other: "Measurements") -> "Measurements":
        return Measurements(
            sums=self.sums + other.sums,
            traces=add_by_key(self.traces, other.traces),
            histograms=add_by_key(self.histograms, other.histograms),
            outcomes=add_by_key(self.outcomes, other.outcomes),
        )

    def with_design(self, design: Design) -> "Measurements":
        """Return the same sums under another design, which must have the same cells and units."""
        outcomes = {role: replace(sums, design=design) for role, sums in self.outcomes.items()}
        return replace(self, sums=replace(self.sums, design=design), outcomes=outcomes)


@dataclass(frozen=True)
class BatchMeasurer:
    """The function that the pass applies to each batch: it computes the rows' terms, and sums them.

    Attributes:
        design: The design of the log.
        subjects: The policies under evaluation, by their keys. One has the key `TARGET`, and it has a full
            distribution if any of them does.
        baselines: The other policies to measure, by their keys.
        reward_offset: The constant to subtract from the rewards, to keep the sums precise.
        seed: The seed of the draws with which policies sample their marginals.
        reward_model: The cross-fitted reward model, if an estimator needs one.
        action_counts: How often each action was logged, if unseen probability can be counted.
        shrink_weights: The function from w to ŵ, if the estimator is one of `SHRUNK_WEIGHTS`.
        costs: The actions' costs, if they have any.
        slate_weights: How to weight the rows, in a log of slates.
        rounding_error: The most by which rounding can have moved a propensity.
        ratios: The ratios of outcomes to sum, by their roles.
    """

    design: Design
    subjects: Mapping[str, NamedPolicy]
    baselines: Mapping[str, Target]
    reward_offset: float
    seed: int = 0
    reward_model: CrossFittedRewardModel | None = None
    action_counts: ActionCounts | None = None
    shrink_weights: Callable[[Floats], Floats] | None = None
    costs: Costs | None = None
    slate_weights: SlateWeights | None = None
    rounding_error: float = 0.0
    ratios: Mapping[str, CentredRatio] = field(default_factory=dict)

    @property
    def policies(self) -> dict[str, Target]:
        """Every policy that is measured, by its key."""
        return {**{key: subject.target for key, subject in self.subjects.items()}, **self.baselines}

    @property
    def need(self) -> NeededColumns:
        """The columns that the pass must read."""
        needs = [policy.need for policy in self.policies.values()]
        needs.append(NeededColumns(decision=self.costs is not None))
        if self.reward_model:
            needs.append(self.reward_model.need)
        return NeededColumns.of_all(needs)

    def __call__(self, rows: Rows) -> Measurements:
        """Measure one batch."""
        return add_up(map(self._measure, self.runs(rows)))

    def runs(self, rows: Rows) -> Iterator[Rows]:
        """Cut a batch into runs of rows that are few enough to hold all their terms."""
        if self.slate_weights:  # a slate's rows must stay together
            return iter([rows])
        return (rows[run] for run in blocks(len(rows), len(self.policies), MAX_POLICY_ROWS))

    def terms(self, rows: Rows) -> Terms:
        """Return the reward's terms in one of the `runs`."""
        return self._terms_and_marginals(rows, self._draws(rows))[0]

    def _draws(self, rows: Rows) -> Floats:
        """Return a uniform number for each row, if any policy may need one to sample its marginals."""
        if not any(policy.has_full_distribution for policy in self.policies.values()):
            return np.zeros(0)
        return uniform(rows.contexts.number, Stream.EXPECTATIONS.salt(self.seed))

    def _terms_and_marginals(self, rows: Rows, draws: Floats) -> tuple[Terms, dict[str, list[Marginals]]]:
        """Run every policy. Return the reward's terms, and the marginals of each policy that has them."""
        policies = self.policies
        view = self.slate_weights.policy_view(rows) if self.slate_weights else rows
        outputs = {key: policy.probabilities(view, draws) for key, policy in policies.items()}
        marginals = {key: parts for key, (_, parts) in outputs.items() if parts}

        terms = {REWARD: rows.reward - self.reward_offset, **self._model_terms(view, marginals)}
        for key, (probability, parts) in outputs.items():
            if self.slate_weights:
                terms |= self._slate_terms(self.slate_weights, terms, key, view, probability, draws)
            else:
                terms |= self._policy_terms(terms, key, rows, probability, parts)
        return terms | self._rounding_terms(terms, rows, terms[REWARD]), marginals

    def _measure(self, rows: Rows) -> Measurements:
        """Sum the terms of the reward and of every other outcome, in one of the `runs`."""
        draws = self._draws(rows)
        terms, marginals = self._terms_and_marginals(rows, draws)
        outcomes = self._outcome_sums(terms, rows, draws)
        if self.costs is not None:
            # A slate's marginals are given the logged items above, so they are not what the policy spends.
            outcomes[COST] = self._cost_sums(self.costs, terms, rows, {} if self.slate_weights else marginals)
        weight_terms = [term for term in terms if term.quantity == "weight" and term.policy in self.subjects]
        return Measurements(
            sums=Sums.of(terms, rows, self.design, self.reward_offset),
            traces={
                key: subject.fingerprint.traces(subject.target.need.features, rows)
                for key, subject in self.subjects.items()
                if subject.fingerprint
            },
            histograms={term: _histogram(terms[term], rows) for term in weight_terms},
            outcomes=outcomes,
        )

    def _model_terms(self, rows: Rows, marginals: Mapping[str, list[Marginals]]) -> Terms:
        """Return the reward model's prediction, and its expectation under each policy that has marginals."""
        model = self.reward_model
        if model is None:
            return {}
        if model.is_context_only:  # it looks at the context alone, so it expects the same of every policy
            predicted, _ = model.apply(rows, {})
            return {Term("expected", TARGET): predicted - self.reward_offset}
        predicted, expected = model.apply(rows, marginals)
        terms = {Term("expected", key): values - self.reward_offset for key, values in expected.items()}
        terms[PREDICTION] = predicted - self.reward_offset
        return terms

    def _policy_terms(
        self, terms: Terms, key: str, rows: Rows, probability: Floats, marginals: list[Marginals]
    ) -> Terms:
        """Return one policy's terms for each denominator that the rows have. `terms` are those so far."""
        policy_terms: Terms = {}
        for denominator, logging_probability in _denominators(rows).items():
            weight = probability / logging_probability
            quantities = self._weighted_quantities(terms, key, weight)
            if marginals and self.action_counts:
                by_any_logger = denominator != "own"
                quantities |= self.action_counts.quantities(rows, marginals, weight, by_any_logger)
            for quantity, values in quantities.items():
                policy_terms[Term(quantity, key, denominator)] = values
        return policy_terms

    def _slate_terms(
        self, weighting: SlateWeights, terms: Terms, key: str, rows: Rows, probability: Floats, draws: Floats
    ) -> Terms:
        """Return one policy's terms in a log of slates. `terms` are those so far.

        At a position that is too low to judge, the logged row stands in for the policy's, with weight 1.
        """
        weight, model_weight = weighting.weights(key, self.policies[key], rows, probability, draws)
        is_unjudged = weighting.unjudged_rows(key, rows)
        quantities = {}
        if PREDICTION in terms:
            expected = model_weight * terms[Term("expected", key)]
            if is_unjudged is not None:
                expected = np.where(is_unjudged, terms[PREDICTION], expected)
            quantities["expected"] = expected
        if is_unjudged is not None:
            weight = np.where(is_unjudged, 1.0, weight)
            quantities["unjudged"] = is_unjudged.astype(float)
            quantities["unjudged reward"] = is_unjudged * terms[REWARD]
        quantities |= self._weighted_quantities(terms, key, weight)
        return {Term(quantity, key): values for quantity, values in quantities.items()}

    def _weighted_quantities(self, terms: Terms, key: str, weight: Floats) -> dict[str, Floats]:
        """Return a policy's weight, and its products with the reward and with the model's predictions."""
        quantities = {"weight": weight, "weighted reward": weight * terms[REWARD]}
        if PREDICTION in terms and Term("expected", key) in terms:
            quantities["weighted prediction"] = weight * terms[PREDICTION]
            if self.shrink_weights:
                residual = terms[REWARD] - terms[PREDICTION]
                quantities["shrunk residual"] = self.shrink_weights(weight) * residual
        if self._needs_context_prediction:
            quantities["weighted context prediction"] = weight * terms[Term("expected", TARGET)]
        return quantities

    @property
    def _needs_context_prediction(self) -> bool:
        """Whether some contrast will need a control variate that depends on the context alone."""
        if self.reward_model is None:
            return False
        policies = self.policies.values()
        return self.reward_model.is_context_only or not all(
            policy.has_full_distribution for policy in policies
        )

    def _rounding_terms(self, terms: Terms, rows: Rows, reward: Floats) -> Terms:
        """Return how each weight in `terms` would change if rounding had favoured the policy all it can."""
        if not self.rounding_error:
            return {}
        denominators = _denominators(rows)
        direction = np.where(reward > 0, 1.0, -1.0)
        rounding_terms = {}
        for term, weight in terms.items():
            if term.quantity == "weight":
                errors = relative_errors(denominators[term.denominator], self.rounding_error)
                change = weight * direction * errors
                rounding_terms[term._replace(quantity="rounding")] = change
                rounding_terms[term._replace(quantity="rounding reward")] = change * reward
        return rounding_terms

    def _outcome_sums(self, terms: Terms, rows: Rows, draws: Floats) -> dict[str, Sums]:
        """Sum each outcome other than the reward, and return the sums by the outcome's role."""
        of_whole_slate = self.slate_weights.slate_outcomes if self.slate_weights else {}
        slate_terms: Terms = {}
        if self.slate_weights and of_whole_slate:
            for key, policy in self.policies.items():
                slate_terms[Term("weight", key)] = self.slate_weights.outcome_weights(
                    key, policy, rows, draws
                )

        by_role = {}
        for role, values in rows.outcomes.items():
            if not role.startswith(OUTCOME):
                continue
            weights = terms
            if self.slate_weights and role in of_whole_slate:
                values = self.slate_weights.outcome_values(role, rows)
                weights = slate_terms
            rounding_terms = self._rounding_terms(weights, rows, values)
            by_role[role] = self._sum_as_reward(values, weights, rounding_terms, rows)
        for role, ratio in self.ratios.items():
            is_of_slate = ratio.numerator in of_whole_slate or ratio.denominator in of_whole_slate
            by_role[role] = self._ratio_sums(ratio, slate_terms if is_of_slate else terms, rows)
        return by_role

    def _ratio_sums(self, ratio: CentredRatio, terms: Terms, rows: Rows) -> Sums:
        """Sum a ratio's residuals in the place of the reward, and its denominator beside them."""
        outcomes = self.slate_weights.counted_once(rows) if self.slate_weights else rows.outcomes
        residuals = ratio.residuals(outcomes)
        denominator = outcomes[ratio.denominator]
        extra_terms = {Term("denominator"): denominator, **self._rounding_terms(terms, rows, residuals)}
        for term, weight in terms.items():
            if term.quantity == "weight":
                extra_terms[term._replace(quantity="weighted denominator")] = weight * denominator
        return self._sum_as_reward(residuals, terms, extra_terms, rows)

    def _cost_sums(
        self, costs: Costs, terms: Terms, rows: Rows, marginals: Mapping[str, list[Marginals]]
    ) -> Sums:
        """Sum the logged actions' costs, and the exact expected cost of each policy that has marginals."""
        spent_terms = {}
        for key, parts in marginals.items():
            spent = np.zeros(len(rows))
            for part in parts:
                spent[part.rows] = (costs.at(part.codes) * part.shares).sum(axis=1)
            spent_terms[Term("spent", key)] = spent
        return self._sum_as_reward(costs.of_actions(rows.action), terms, spent_terms, rows)

    def _sum_as_reward(self, values: Floats, terms: Terms, extra_terms: Terms, rows: Rows) -> Sums:
        """Sum another outcome's `values` in the place of the reward, with the weights among `terms`."""
        shared = {term: column for term, column in terms.items() if term.quantity in OUTCOME_FREE_QUANTITIES}
        products = {
            term._replace(quantity=TIMES_OUTCOME[term.quantity]): column * values
            for term, column in shared.items()
            if term.quantity in TIMES_OUTCOME
        }
        rows = replace(rows, outcomes={"reward": values})
        return Sums.of({REWARD: values, **shared, **products, **extra_terms}, rows, self.design, 0.0)


def _denominators(rows: Rows) -> dict[Denominator, Floats]:
    """Return each logging probability that the rows have, by which an importance weight may divide."""
    candidates: dict[Denominator, Floats | None] = {
        "own": rows.propensity,
        "mixture": rows.mixture,
        "local mixture": rows.local_mixture,
    }
    return {name: values for name, values in candidates.items() if values is not None}


def _histogram(weights: Floats, rows: Rows) -> Floats:
    """Estimate the number of decisions in each bin of `WEIGHT_EDGES`, from evenly spaced rows of a batch."""
    step = max(len(rows) // HISTOGRAM_ROWS, 1)
    bins = np.searchsorted(WEIGHT_EDGES, weights[::step])
    counts = None if rows.count is None else rows.count[::step]
    return np.bincount(bins, counts, len(WEIGHT_EDGES) + 1) * float(step)
