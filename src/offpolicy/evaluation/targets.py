"""What can be evaluated, and the pass over the rows that turns it into sums."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from offpolicy.data.arrays import Floats, Ints, Matrix
from offpolicy.data.decisions import Space
from offpolicy.data.fingerprint import Fingerprint, Traces
from offpolicy.data.hashing import uniform
from offpolicy.data.ids import Ids, Sets
from offpolicy.data.log import Need
from offpolicy.data.rows import Rows
from offpolicy.data.splits import FOLDS, Split
from offpolicy.evaluation.estimators import prefix_for, terms_for
from offpolicy.evaluation.sums import Sums
from offpolicy.models.choice import logged, predict
from offpolicy.models.scorer import Scorer
from offpolicy.policies.baselines import certain
from offpolicy.policies.rule import Outlook, Rule

WEIGHT_EDGES = 10.0 ** (np.arange(-8.5, 21) / 4)
"""Of the histogram of importance weights."""


class Target(Protocol):
    @property
    def need(self) -> Need: ...

    def chances(self, rows: Rows, draws: Floats | None) -> tuple[Floats, list[Outlook]]:
        """Its probability of each logged action and, given uniform numbers, its outlook."""


@dataclass(frozen=True)
class OfRule:
    rule: Rule
    fingerprint: Fingerprint | None = None

    @property
    def need(self) -> Need:
        return Need(self.rule.schema.features)

    def chances(self, rows: Rows, draws: Floats | None) -> tuple[Floats, list[Outlook]]:
        if draws is None:
            return self.rule.probability(rows.contexts, rows.action), []
        return self.rule.outlook(rows.contexts, rows.action, draws)


@dataclass(frozen=True)
class OfProbabilities:
    """An outside model's probabilities: the log's column, or else these values."""

    values: Floats | None = None
    need = Need(decision=False)

    def chances(self, rows: Rows, draws: Floats | None) -> tuple[Floats, list[Outlook]]:
        return np.asarray(
            rows.target_probability if self.values is None else self.values[rows.contexts.number]
        ), []


@dataclass(frozen=True)
class OfActions:
    """An outside rule's actions: the log's column, or else these, in the log's codes."""

    values: Ids | Sets | None = None
    need = Need()

    def chances(self, rows: Rows, draws: Floats | None) -> tuple[Floats, list[Outlook]]:
        taken = rows.target_action if self.values is None else self.values[rows.contexts.number]
        if isinstance(taken, Sets) and isinstance(rows.action, Sets):
            same = (taken.indicators() == rows.action.indicators()).all(axis=1) & (
                taken.sizes == rows.action.sizes
            )
        else:
            assert taken is not None
            same = taken.codes == rows.action.codes
        return same.astype(float), [] if draws is None else certain(taken)


@dataclass(frozen=True)
class CrossFitted:
    """A reward model that never predicts a row whose group it was fitted on."""

    space: Space
    split: Split
    by_fold: Mapping[int, Scorer]
    mean: float
    """The reward that it expects of an action which the log never showed."""

    def apply(self, rows: Rows, outlooks: Mapping[str, list[Outlook]]) -> tuple[Floats, dict[str, Floats]]:
        """Its reward for each logged action, and its expectation under each policy."""
        data = self.space.decisions(rows, self.split.fold(rows).clip(max=FOLDS - 1))
        predicted, expected = np.zeros(len(rows)), {name: np.zeros(len(rows)) for name in outlooks}
        for fold, model in self.by_fold.items():
            if not (inside := data.fold == fold).any():
                continue
            predicted[inside] = predict(model, data[inside], self.space.traits)
            for name, parts in outlooks.items():
                for part in parts:
                    if (ours := inside[part.rows]).any():
                        actions = None if part.actions is None else part.actions[ours]
                        x = data.x[part.rows[ours]]
                        expected[name][part.rows[ours]] = self._expect(model, x, actions, part.shares[ours])
        return predicted, expected

    def _expect(self, model: Scorer, x: Matrix, actions: Ints | None, shares: Floats) -> Floats:
        table = model.scores(x, self.space.traits, actions)
        if actions is None:
            return logged(table, shares)
        return np.asarray((np.where(actions >= 0, table, self.mean) * shares).sum(axis=1))


@dataclass(frozen=True)
class Findings:
    sums: Sums
    traces: Traces | None
    histogram: Floats
    """Of the target's weights, from a thinning of each large batch: it is only drawn."""

    def __add__(self, other: "Findings") -> "Findings":
        traces = self.traces and other.traces and self.traces + other.traces
        return Findings(self.sums + other.sums, traces, self.histogram + other.histogram)


@dataclass(frozen=True)
class Measure:
    """Batch to findings. The policy under judgement is called "target"."""

    policies: Mapping[str, Target]
    denominators: tuple[bool, ...]
    """Which to use: False for a row's own propensity, True for the loggers' mixture."""
    model: CrossFitted | None
    pivot: float
    loggers: int
    weighted: bool
    seed: int

    def __call__(self, rows: Rows) -> Findings:
        draws = None if self.model is None else uniform(rows.contexts.number, self.seed + 7)
        found = {name: policy.chances(rows, draws) for name, policy in self.policies.items()}
        modelled: dict[str, tuple[Floats, Floats]] = {}
        if self.model is not None:
            predicted, expected = self.model.apply(
                rows, {name: outlooks for name, (_, outlooks) in found.items()}
            )
            modelled = {
                name: (predicted - self.pivot, values - self.pivot) for name, values in expected.items()
            }
        terms = {"reward": rows.reward - self.pivot}
        for name, (chance, _) in found.items():
            for balanced in self.denominators:
                below = rows.mixture if balanced and rows.mixture is not None else rows.propensity
                terms |= terms_for(
                    prefix_for(name, balanced), chance, below, terms["reward"], modelled.get(name)
                )
        sums = Sums.of(
            terms, rows.reward, rows.weight if self.weighted else None, rows.logger, self.loggers, rows.group
        )

        target, traces = self.policies["target"], None
        if isinstance(target, OfRule) and target.fingerprint:
            traces = target.fingerprint.traces(target.rule.schema.features, rows)
        shown = terms[prefix_for("target", self.denominators[-1]) + "weight"][:: max(len(rows) // 2048, 1)]
        counts = np.bincount(np.searchsorted(WEIGHT_EDGES, shown), minlength=len(WEIGHT_EDGES) + 1)
        return Findings(sums, traces, counts * len(rows) / len(shown))
