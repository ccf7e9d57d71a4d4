"""The pass over the rows that turns policies into sums."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np

from offpolicy.actions.base import Marginals
from offpolicy.data.arrays import Floats, Hashes, Ints
from offpolicy.data.counts import Counts
from offpolicy.data.hashing import uniform
from offpolicy.data.seeds import Stream
from offpolicy.data.workers import add_up
from offpolicy.evaluation.control import Control
from offpolicy.evaluation.estimates import TARGET
from offpolicy.evaluation.periods import Clock
from offpolicy.evaluation.slates import SlateWeights
from offpolicy.evaluation.sums import REWARD, Sums, Term
from offpolicy.evaluation.targets import Named, Target
from offpolicy.logs.costs import Costs
from offpolicy.logs.fingerprint import Traces
from offpolicy.logs.log import LogData, Need
from offpolicy.logs.roles import OUTCOME
from offpolicy.logs.rows import Rows

K = TypeVar("K")
V = TypeVar("V")
WEIGHT_EDGES = 10.0 ** (np.arange(-8.5, 21) / 4)
"""Of the histogram of importance weights."""
HISTOGRAM_ROWS = 2_048
"""Of each batch."""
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
        """Over the whole input: an action that a filter happens to leave out could still have been logged."""
        counts = log.unfiltered_total(_count_actions, Need()) if log.space.enumerable else None
        return Tried(counts) if counts else None

    def times(self, logger: Ints | int, action: Ints) -> Floats:
        return np.where(action >= 0, self.counts[_keys(logger, action)], 0)

    def terms(
        self, rows: Rows, marginals: list[Marginals], weight: Floats, balanced: bool
    ) -> dict[str, Floats]:
        logger = np.full(len(rows), ANY_LOGGER) if balanced else rows.logger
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


@dataclass(frozen=True)
class Period:
    """The rows of one stretch of time."""

    sums: Sums
    end: float

    def __add__(self, other: "Period") -> "Period":
        return Period(self.sums + other.sums, max(self.end, other.end))


def _added(ours: Mapping[K, V], theirs: Mapping[K, V]) -> dict[K, V]:
    return {**ours, **theirs} | {
        name: add_up([ours[name], theirs[name]]) for name in ours.keys() & theirs.keys()
    }


@dataclass(frozen=True)
class Findings:
    sums: Sums
    schedule: Floats
    traces: dict[str, Traces]
    histograms: dict[str, Floats]
    """Of each subject's own and balanced weights, from a thinning of each batch: they are only drawn."""
    periods: dict[int, Period]
    outcomes: dict[str, Sums]
    """By role, with that outcome in the place of the reward; and `COST`."""

    def __add__(self, other: "Findings") -> "Findings":
        return Findings(
            self.sums + other.sums,
            self.schedule + other.schedule,
            _added(self.traces, other.traces),
            _added(self.histograms, other.histograms),
            _added(self.periods, other.periods),
            _added(self.outcomes, other.outcomes),
        )


@dataclass(frozen=True)
class Measure:
    """Batch to findings."""

    subjects: Mapping[str, Named]
    """By their names among the terms. One is `TARGET`, and it is known whole if any of them is."""
    rivals: Mapping[str, Target]
    control: Control | None
    tried: Tried | None
    clock: Clock
    pivot: float
    seed: int
    tame: Callable[[Floats], Floats] | None = None
    """For an estimator that corrects the reward model with other weights."""
    looks: Floats | None = None
    """The times that divide the periods of a timeline."""
    costs: Costs | None = None
    slates: SlateWeights | None = None

    @property
    def policies(self) -> dict[str, Target]:
        return {**{name: one.target for name, one in self.subjects.items()}, **self.rivals}

    @property
    def need(self) -> Need:
        needs = [policy.need for policy in self.policies.values()]
        return Need.of_all(
            [*needs, Need(decision=self.costs is not None), *([self.control.need] if self.control else [])]
        )

    def __call__(self, rows: Rows) -> Findings:
        needs_draws = any(policy.is_whole for policy in self.policies.values())
        draws = (
            uniform(rows.contexts.number, Stream.EXPECTATIONS.salt(self.seed)) if needs_draws else np.zeros(0)
        )
        rows = self.slates.view(rows) if self.slates else rows
        found = {name: policy.chances(rows, draws) for name, policy in self.policies.items()}
        marginals = {name: parts for name, (_, parts) in found.items() if parts}
        terms = {REWARD: rows.reward - self.pivot, **self._model_terms(rows, marginals)}
        denominators = {False: rows.propensity} | ({} if rows.mixture is None else {True: rows.mixture})
        for name, (chance, parts) in found.items():
            if self.slates:
                terms |= self._slate_terms(self.slates, terms, name, rows, chance, draws)
                continue
            for balanced, denominator in denominators.items():
                weighted = self._weighted_terms(terms, name, chance / denominator)
                if parts and self.tried:
                    weighted |= self.tried.terms(rows, parts, weighted["weight"], balanced)
                terms |= {Term(quantity, name, balanced): values for quantity, values in weighted.items()}
        return Findings(
            Sums.of(terms, rows, self.clock.loggers, self.pivot),
            self.clock.schedule(rows),
            {
                name: one.fingerprint.traces(one.target.need.features, rows)
                for name, one in self.subjects.items()
                if one.fingerprint
            },
            {
                name: np.array([_histogram(terms[Term("weight", name, side)], rows) for side in denominators])
                for name in self.subjects
            },
            self._periods(terms, rows),
            self._outcomes(terms, rows, {} if self.slates else marginals),
        )

    def _slate_terms(
        self,
        slates: SlateWeights,
        terms: Mapping[Term, Floats],
        name: str,
        rows: Rows,
        chance: Floats,
        draws: Floats,
    ) -> dict[Term, Floats]:
        """Where a position cannot be judged, the logged row stands in for the policy's."""
        weight, reached = slates.weights(self.policies[name], rows, chance, draws)
        beyond, found = slates.beyond(name, rows), {}
        if Term("model") in terms:
            expected = reached * terms[Term("expected", name)]
            found["expected"] = (
                expected if beyond is None else np.where(beyond, terms[Term("model")], expected)
            )
        if beyond is not None:
            weight = np.where(beyond, 1.0, weight)
            found |= {"beyond": beyond.astype(float), "gain beyond": beyond * terms[REWARD]}
        found |= self._weighted_terms(terms, name, weight)
        return {Term(quantity, name): values for quantity, values in found.items()}

    def _outcomes(
        self, terms: Mapping[Term, Floats], rows: Rows, marginals: Mapping[str, list[Marginals]]
    ) -> dict[str, Sums]:
        """What a policy spends needs no weights, where all of its probabilities are known."""
        shared = {term: values for term, values in terms.items() if term.quantity in OF_WEIGHTS}

        def summed(values: Floats, more: Mapping[Term, Floats]) -> Sums:
            gains = {
                term._replace(quantity=GAINS[term.quantity]): w * values
                for term, w in shared.items()
                if term.quantity in GAINS
            }
            own = replace(rows, outcomes={"reward": values})
            return Sums.of({REWARD: values, **shared, **gains, **more}, own, self.clock.loggers, 0.0)

        found = {
            role: summed(values, {}) for role, values in rows.outcomes.items() if role.startswith(OUTCOME)
        }
        if self.costs is not None:
            spent = {Term("spent", name): np.zeros(len(rows)) for name in marginals}
            for name, parts in marginals.items():
                for part in parts:
                    spent[Term("spent", name)][part.rows] = (self.costs.at(part.codes) * part.shares).sum(
                        axis=1
                    )
            found[COST] = summed(self.costs.of_actions(rows.action), spent)
        return found

    def _periods(self, terms: Mapping[Term, Floats], rows: Rows) -> dict[int, Period]:
        if self.looks is None or rows.time is None:
            return {}
        numbers, found = np.searchsorted(self.looks, rows.time, side="right"), {}
        for number in np.unique(numbers).tolist():
            inside = np.flatnonzero(numbers == number)
            values = {term: column[inside] for term, column in terms.items()}
            sums = Sums.of(values, rows[inside], self.clock.loggers, self.pivot)
            found[number] = Period(sums, float(rows.time[inside].max()))
        return found

    def _model_terms(self, rows: Rows, marginals: Mapping[str, list[Marginals]]) -> dict[Term, Floats]:
        if self.control is None:
            return {}
        predicted, expected = self.control.apply(rows, {} if self.control.blind else marginals)
        if self.control.blind:
            return {Term("expected", TARGET): predicted - self.pivot}
        terms = {Term("expected", name): values - self.pivot for name, values in expected.items()}
        return terms | {Term("model"): predicted - self.pivot}

    def _weighted_terms(self, terms: Mapping[Term, Floats], policy: str, weight: Floats) -> dict[str, Floats]:
        weighted = {"weight": weight, "gain": weight * terms[REWARD]}
        if Term("model") in terms and Term("expected", policy) in terms:
            weighted["predicted"] = weight * terms[Term("model")]
            if self.tame:
                weighted["tamed"] = self.tame(weight) * (terms[REWARD] - terms[Term("model")])
        if self.control and (self.control.blind or not all(one.is_whole for one in self.policies.values())):
            weighted["baseline"] = weight * terms[Term("expected", TARGET)]
        return weighted


def _histogram(weights: Floats, rows: Rows) -> Floats:
    step = max(len(rows) // HISTOGRAM_ROWS, 1)
    bins, counts = (
        np.searchsorted(WEIGHT_EDGES, weights[::step]),
        None if rows.count is None else rows.count[::step],
    )
    return np.bincount(bins, counts, len(WEIGHT_EDGES) + 1) * float(step)
