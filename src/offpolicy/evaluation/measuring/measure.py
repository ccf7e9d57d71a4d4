"""The pass over the rows that turns policies into sums."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np

from offpolicy.actions.base import Marginals
from offpolicy.data.arrays import Floats, Hashes, Ints, blocks
from offpolicy.data.counts import Counts
from offpolicy.data.hashing import uniform
from offpolicy.data.seeds import Stream
from offpolicy.data.workers import add_up
from offpolicy.evaluation.diagnostics.rounding import relative_errors
from offpolicy.evaluation.estimators.estimates import MODEL, TARGET
from offpolicy.evaluation.measuring.reward_model import Control
from offpolicy.evaluation.slate_weights import SlateWeights
from offpolicy.evaluation.sums import REWARD, Denominator, Sums, Term
from offpolicy.evaluation.targets import NamedPolicy, Target
from offpolicy.logs.batches.rows import Rows
from offpolicy.logs.checks.fingerprint import Traces
from offpolicy.logs.columns.roles import OUTCOME
from offpolicy.logs.costs import Costs
from offpolicy.logs.design.design import Design
from offpolicy.logs.log import LogData, NeededColumns

K = TypeVar("K")
V = TypeVar("V")
Terms = dict[Term, Floats]
WEIGHT_EDGES = 10.0 ** (np.arange(-8.5, 21) / 4)
"""Of the histogram of importance weights."""
HISTOGRAM_ROWS = 2_048
"""Of each batch."""
POLICY_ROWS = 1 << 20
"""Rows × policies whose terms are held at once."""
ANY_LOGGER = -1
COST = "cost"
GAINS = {"weight": "gain", "beyond": "gain beyond"}
OF_WEIGHTS = ("weight", "untried", "logged once", "beyond")
"""The quantities that do not depend on the outcome."""


@dataclass(frozen=True)
class Tried:
    """How often each action was logged, by each logger and by any."""

    counts: Counts

    @staticmethod
    def of(log: LogData) -> "Tried | None":
        """Count over the whole input: an action that a filter leaves out could still have been logged."""
        counts = log.unfiltered_total(_count_actions, NeededColumns()) if log.space.is_enumerable else None
        return Tried(counts) if counts else None

    def times(self, logger: Ints | int, action: Ints) -> Floats:
        """Return how often each logger took each action."""
        return np.where(action >= 0, self.counts[_keys(logger, action)], 0)

    def terms(
        self, rows: Rows, marginals: list[Marginals], weight: Floats, is_mixed: bool
    ) -> dict[str, Floats]:
        """Return a policy's probability on actions never logged, and its weight on those logged once."""
        logger = np.full(len(rows), ANY_LOGGER) if is_mixed else rows.logger
        untried = np.zeros(len(rows))
        for part in marginals:
            never = self.times(logger[part.rows, None], part.codes) == 0
            untried[part.rows] = part.shares.sum(axis=1, where=never)
        once = self.times(logger, rows.action.codes) == 1
        return {"untried": untried, "logged once": np.where(once, weight, 0)}


def _keys(logger: Ints | int, action: Ints) -> Hashes:
    return np.asarray(((np.asarray(logger, np.int64) + 1) << 32) + action)


def _count_actions(rows: Rows) -> Counts:
    count = partial(Counts.of, weights=rows.count)
    return count(_keys(rows.logger, rows.action.codes)) + count(_keys(ANY_LOGGER, rows.action.codes))


def merged(ours: Mapping[K, V], theirs: Mapping[K, V]) -> dict[K, V]:
    """Join two mappings, adding the values that both have."""
    return {**ours, **theirs} | {
        name: add_up([ours[name], theirs[name]]) for name in ours.keys() & theirs.keys()
    }


@dataclass(frozen=True)
class Findings:
    """All that the pass finds. Those of two batches add up."""

    sums: Sums
    traces: dict[str, Traces]
    histograms: dict[Term, Floats]
    """Of each subject's weights, from a thinning of each batch: they are only drawn."""
    outcomes: dict[str, Sums]
    """By role, with that outcome in the place of the reward; and `COST`."""

    def __add__(self, other: "Findings") -> "Findings":
        return Findings(
            self.sums + other.sums,
            merged(self.traces, other.traces),
            merged(self.histograms, other.histograms),
            merged(self.outcomes, other.outcomes),
        )

    def under(self, design: Design) -> "Findings":
        """Return the same sums as those of another design, which has the same cells and units."""
        outcomes = {role: replace(sums, design=design) for role, sums in self.outcomes.items()}
        return replace(self, sums=replace(self.sums, design=design), outcomes=outcomes)


@dataclass(frozen=True)
class Measure:
    """Turns a batch into findings."""

    design: Design
    subjects: Mapping[str, NamedPolicy]
    """By their names among the terms. One is `TARGET`, and it is known whole if any of them is."""
    baselines: Mapping[str, Target]
    pivot: float
    seed: int = 0
    control: Control | None = None
    tried: Tried | None = None
    tame: Callable[[Floats], Floats] | None = None
    """For an estimator that corrects the reward model with other weights."""
    costs: Costs | None = None
    slates: SlateWeights | None = None
    rounding: float = 0.0
    """The most by which rounding can have moved a propensity."""

    @property
    def policies(self) -> dict[str, Target]:
        """Return every policy that is measured, by its name among the terms."""
        return {**{name: subject.target for name, subject in self.subjects.items()}, **self.baselines}

    @property
    def need(self) -> NeededColumns:
        """Return the columns that the pass must read."""
        needs = [policy.need for policy in self.policies.values()]
        return NeededColumns.of_all(
            [
                *needs,
                NeededColumns(decision=self.costs is not None),
                *([self.control.need] if self.control else []),
            ]
        )

    def __call__(self, rows: Rows) -> Findings:
        if self.slates:  # a slate's rows must stay together
            return self._measured(rows)
        return add_up(self._measured(rows[run]) for run in blocks(len(rows), len(self.policies), POLICY_ROWS))

    def _measured(self, rows: Rows) -> Findings:
        needs_draws = any(policy.has_full_distribution for policy in self.policies.values())
        draws = (
            uniform(rows.contexts.number, Stream.EXPECTATIONS.salt(self.seed)) if needs_draws else np.zeros(0)
        )
        viewed = self.slates.view(rows) if self.slates else rows
        found = {name: policy.probabilities(viewed, draws) for name, policy in self.policies.items()}
        marginals = {name: parts for name, (_, parts) in found.items() if parts}
        terms = {REWARD: rows.reward - self.pivot, **self._model_terms(viewed, marginals)}
        for name, (probability, parts) in found.items():
            if self.slates:
                terms |= self._slate_terms(self.slates, terms, name, viewed, probability, draws)
            else:
                terms |= self._plain_terms(terms, name, rows, probability, parts)
        weights = [term for term in terms if term.quantity == "weight" and term.policy in self.subjects]
        return Findings(
            Sums.of(terms | self._rounding_terms(terms, rows, terms[REWARD]), rows, self.design, self.pivot),
            {
                name: subject.fingerprint.traces(subject.target.need.features, rows)
                for name, subject in self.subjects.items()
                if subject.fingerprint
            },
            {term: _histogram(terms[term], rows) for term in weights},
            self._outcomes(terms, rows, draws) | self._costs(terms, rows, {} if self.slates else marginals),
        )

    def _plain_terms(
        self, terms: Terms, name: str, rows: Rows, probability: Floats, parts: list[Marginals]
    ) -> Terms:
        found: Terms = {}
        for denominator, values in _denominators(rows).items():
            weighted = self._weighted_terms(terms, name, probability / values)
            if parts and self.tried:
                weighted |= self.tried.terms(rows, parts, weighted["weight"], denominator != "own")
            found |= {Term(quantity, name, denominator): column for quantity, column in weighted.items()}
        return found

    def _slate_terms(
        self, slates: SlateWeights, terms: Terms, name: str, rows: Rows, probability: Floats, draws: Floats
    ) -> Terms:
        """Where a position cannot be judged, the logged row stands in for the policy's."""
        weight, reached = slates.weights(name, self.policies[name], rows, probability, draws)
        beyond, found = slates.beyond(name, rows), {}
        if MODEL in terms:
            expected = reached * terms[Term("expected", name)]
            found["expected"] = expected if beyond is None else np.where(beyond, terms[MODEL], expected)
        if beyond is not None:
            weight = np.where(beyond, 1.0, weight)
            found |= {"beyond": beyond.astype(float), "gain beyond": beyond * terms[REWARD]}
        found |= self._weighted_terms(terms, name, weight)
        return {Term(quantity, name): values for quantity, values in found.items()}

    def _model_terms(self, rows: Rows, marginals: Mapping[str, list[Marginals]]) -> Terms:
        if self.control is None:
            return {}
        predicted, expected = self.control.apply(rows, {} if self.control.blind else marginals)
        if self.control.blind:
            return {Term("expected", TARGET): predicted - self.pivot}
        terms = {Term("expected", name): values - self.pivot for name, values in expected.items()}
        return terms | {MODEL: predicted - self.pivot}

    def _weighted_terms(self, terms: Terms, policy: str, weight: Floats) -> dict[str, Floats]:
        weighted = {"weight": weight, "gain": weight * terms[REWARD]}
        if MODEL in terms and Term("expected", policy) in terms:
            weighted["predicted"] = weight * terms[MODEL]
            if self.tame:
                weighted["tamed"] = self.tame(weight) * (terms[REWARD] - terms[MODEL])
        if self.control and (
            self.control.blind or not all(other.has_full_distribution for other in self.policies.values())
        ):
            weighted["blind"] = weight * terms[Term("expected", TARGET)]
        return weighted

    def _rounding_terms(self, terms: Terms, rows: Rows, reward: Floats) -> Terms:
        """Return how each weight changes if rounding has flattered the policy as far as it can."""
        if not self.rounding:
            return {}
        found, denominators = {}, _denominators(rows)
        side = np.where(reward > 0, 1.0, -1.0)
        for term, weight in terms.items():
            if term.quantity == "weight":
                change = weight * side * relative_errors(denominators[term.denominator], self.rounding)
                found[term._replace(quantity="rounding")] = change
                found[term._replace(quantity="rounding gain")] = change * reward
        return found

    def _summed(self, terms: Terms, rows: Rows, values: Floats, more: Terms) -> Sums:
        """Sum another outcome in the place of the reward, with the weights among these terms."""
        shared = {term: column for term, column in terms.items() if term.quantity in OF_WEIGHTS}
        gains = {
            term._replace(quantity=GAINS[term.quantity]): weight * values
            for term, weight in shared.items()
            if term.quantity in GAINS
        }
        own = replace(rows, outcomes={"reward": values})
        return Sums.of({REWARD: values, **shared, **gains, **more}, own, self.design, 0.0)

    def _outcomes(self, terms: Terms, rows: Rows, draws: Floats) -> dict[str, Sums]:
        found = {}
        for role, values in rows.outcomes.items():
            if not role.startswith(OUTCOME):
                continue
            weights = terms
            if self.slates and role in self.slates.of_the_page:
                values = self.slates.spread_over_the_page(role, rows)
                weights = {
                    Term("weight", name): self.slates.page_weights(name, policy, rows, draws)
                    for name, policy in self.policies.items()
                }
            found[role] = self._summed(weights, rows, values, self._rounding_terms(weights, rows, values))
        return found

    def _costs(self, terms: Terms, rows: Rows, marginals: Mapping[str, list[Marginals]]) -> dict[str, Sums]:
        """What a policy spends needs no weights, where all of its probabilities are known."""
        if self.costs is None:
            return {}
        spent = {Term("spent", name): np.zeros(len(rows)) for name in marginals}
        for name, parts in marginals.items():
            for part in parts:
                spent[Term("spent", name)][part.rows] = (self.costs.at(part.codes) * part.shares).sum(axis=1)
        return {COST: self._summed(terms, rows, self.costs.of_actions(rows.action), spent)}


def _denominators(rows: Rows) -> dict[Denominator, Floats]:
    every: dict[Denominator, Floats | None] = {
        "own": rows.propensity,
        "mixture": rows.mixture,
        "local mixture": rows.local_mixture,
    }
    return {name: values for name, values in every.items() if values is not None}


def _histogram(weights: Floats, rows: Rows) -> Floats:
    step = max(len(rows) // HISTOGRAM_ROWS, 1)
    bins = np.searchsorted(WEIGHT_EDGES, weights[::step])
    counts = None if rows.count is None else rows.count[::step]
    return np.bincount(bins, counts, len(WEIGHT_EDGES) + 1) * float(step)
