"""Thompson sampling with exact propensities, from a fixed set of draws of the posterior."""

import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from offpolicy.data.arrays import Bools, Floats
from offpolicy.online.model import cells
from offpolicy.online.model.cells import Context
from offpolicy.online.model.columns import BASELINE_COLUMN, Columns

DRAWS = 48
"""The number of draws. They come in pairs that lie opposite each other about the mean."""
UNIFORM_SHARE = 0.03
"""The share of the probability that is spread evenly, so that the journal can evaluate any policy."""
CACHED_LINEUPS = 16
"""The most lists of actions whose weights are kept at hand."""
CACHED_ACTIONS = 4_000
"""The most new actions whose draws are kept at hand."""


def with_mean_and_opposites(mean: Floats, deviations: Floats) -> Floats:
    """Return the mean and then the draws, along a last axis of length 1 + `DRAWS`."""
    centre = mean[..., None]
    return np.concatenate([centre, centre + deviations, centre - deviations], axis=-1).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Ensemble:
    """A version of the loop's policy. An action's probability is the share of the draws in which it is best.

    Attributes:
        columns: The encoding of contexts.
        actions: The actions that have weights. With none, every action is equally likely.
        weights: Their mean weights and the draws, with shape (actions, width, 1 + draws).
        shared: The same for the part that all actions share, with shape (width, 1 + draws).
        spread: The standard deviation of a new action's weights about that part, in each column.
        salt: Makes a new action's draws differ from one version to the next.
        described: The actions that have features, and no weights yet.
        components: Their features, with shape (described, components).
        effects: What each component adds to an action's mean weights, with shape (components, width).
    """

    columns: Columns
    actions: list[str]
    weights: Floats
    shared: Floats
    spread: Floats
    salt: int
    described: list[str] = field(default_factory=list)
    components: Floats = field(default_factory=lambda: np.zeros(0))
    effects: Floats = field(default_factory=lambda: np.zeros(0))
    _new_weights: dict[str, Floats] = field(default_factory=dict, repr=False)
    _lineups: dict[tuple[str, ...], Floats] = field(default_factory=dict, repr=False)

    @staticmethod
    def ignorant() -> "Ensemble":
        """Return the version that has learned nothing."""
        return Ensemble(Columns.first(()), [], np.zeros(0), np.zeros(0), np.zeros(0), 0)

    def record(self) -> dict[str, Any]:
        """Return the version as the journal holds it."""
        stored = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        return stored | {"columns": asdict(self.columns)}

    @staticmethod
    def restore(record: dict[str, Any]) -> "Ensemble":
        """Read a version from the journal, and raise a `ValueError` if it could not decide."""
        ensemble = replace(Ensemble(**record), columns=Columns.restore(record["columns"]))
        lineup = (*ensemble.actions[-1:], *ensemble.described[-1:], "")
        everything = np.ones((1, len(lineup)), bool)
        ensemble.probabilities([{}], np.zeros(1), lineup, everything, everything / len(lineup))
        return ensemble

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {action: code for code, action in enumerate(self.actions)}

    @cached_property
    def _described_codes(self) -> dict[str, int]:
        return {action: code for code, action in enumerate(self.described)}

    def _weights_of(self, action: str) -> Floats:
        """Return an action's mean weights and their draws."""
        if action in self._codes:
            return np.asarray(self.weights[self._codes[action]])
        if action not in self._new_weights:
            if len(self._new_weights) >= CACHED_ACTIONS:
                self._new_weights.clear()
            self._new_weights[action] = self._drawn_from_prior(action)
        return self._new_weights[action]

    def _drawn_from_prior(self, action: str) -> Floats:
        """Return the weights of an action that has never been taken. Its name fixes the draws."""
        rng = np.random.default_rng([self.salt, zlib.crc32(action.encode(errors="replace"))])
        noise = self.spread[:, None] * rng.standard_normal((len(self.spread), self.shared.shape[1] // 2))
        code = self._described_codes.get(action)
        mean = np.zeros(len(noise)) if code is None else self.components[code] @ self.effects
        return self.shared + with_mean_and_opposites(mean, noise)

    def _lineup_weights(self, lineup: tuple[str, ...]) -> Floats:
        """Return the weights of some actions, with shape (width, 1 + draws, actions)."""
        if lineup not in self._lineups:
            if len(self._lineups) >= CACHED_LINEUPS:
                self._lineups.clear()
            self._lineups[lineup] = np.stack([self._weights_of(action) for action in lineup], axis=2)
        return self._lineups[lineup]

    def probabilities(
        self,
        contexts: Sequence[Context],
        times: Floats,
        lineup: tuple[str, ...],
        is_eligible: Bools,
        baseline: Floats | None,
    ) -> tuple[Floats, Floats]:
        """Return each action's probability in each row, and what it would be with no exploration.

        Args:
            contexts: The contexts.
            times: The time of each decision.
            lineup: The actions that are eligible in any of the rows.
            is_eligible: Which of them each row may take, with shape (rows, actions).
            baseline: The baseline's probabilities in the same shape, if there is a baseline.
        """
        uniform = is_eligible / is_eligible.sum(axis=1, keepdims=True)
        if not self.actions:
            return uniform, uniform
        rows, count = is_eligible.shape
        weights = self._lineup_weights(lineup)
        x = self.columns.encode(contexts, times).astype(np.float32)
        scores = (x @ weights.reshape(len(weights), -1)).reshape(rows, -1, count)
        if baseline is not None:
            scores += baseline.astype(np.float32)[:, None] * weights[BASELINE_COLUMN]
        for column, name in enumerate(self.columns.per_action, BASELINE_COLUMN + 1):
            raw = cells.numbers(contexts, [f"{name}.{action}" for action in lineup])
            scores += self.columns.per_action_values(name, raw)[:, None] * weights[column]
        if not is_eligible.all():
            scores += np.where(is_eligible, 0, -np.inf)[:, None]
        winners = scores.argmax(axis=2) + count * np.arange(rows)[:, None]
        wins = np.bincount(winners[:, 1:].ravel(), minlength=rows * count).reshape(rows, count)
        greedy = np.bincount(winners[:, 0], minlength=rows * count).reshape(rows, count)
        return wins * ((1 - UNIFORM_SHARE) / (winners.shape[1] - 1)) + UNIFORM_SHARE * uniform, greedy
