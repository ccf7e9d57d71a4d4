"""Amounts: an action is a number in a range, such as a price, and a propensity is a density.

The range is cut into steps, and a policy's density is flat within each. A policy is then a choice among the
steps, whose importance weight at any logged amount is exact, however the logger's own density varies. An
exact amount that many rows have, such as no discount, is a point: an entry with a probability of its own.
"""

from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from offpolicy.actions.base import ActionSpace, ChosenActions, Marginals
from offpolicy.actions.choice import Categorical, SingleChoice, draw, softmax
from offpolicy.actions.uses import Use
from offpolicy.data import limits
from offpolicy.data.arrays import Column, Floats, Ints
from offpolicy.data.cells import parse
from offpolicy.data.ids import Actions, Ids, Vocabulary
from offpolicy.data.inspection.inspector import Inspector
from offpolicy.errors import require

STEPS = 64
"""The number of equal steps into which the range is cut."""
SHOWN_STEPS = 8
"""The number of wider intervals into which a report groups the steps."""
RULE_WIDTH = 1 / 32
"""The standard deviation with which a rule that names one amount is smoothed, as a share of the range."""
MOST_DEVIATIONS = 3.5
"""The number of standard deviations from its centre at which a normal curve is cut off."""
SAME_AMOUNT = 1e-7
"""The relative gap within which an amount is a point, as it is after a trip through single precision."""
STEP_MARGIN = 1e-9
"""The share of a step by which a draw keeps clear of its ends, so that it reads back as the same step."""


@dataclass(frozen=True, kw_only=True)
class Density(Categorical):
    """A distribution over amounts: a softmax over the steps and points, and uniform within each step."""

    space: "Amount"
    """The range and its points."""

    def _amounts(
        self, rows: Ints, entries: Ints, within: Floats | float, probabilities: Floats
    ) -> ChosenActions:
        """Turn entries into amounts, and the probabilities of steps into densities.

        `within` is how far each amount lies along its step, from 0 to 1.
        """
        space = self.space
        is_point = entries >= STEPS
        in_step = space.low + (entries + within) * space.unit
        amounts = np.where(is_point, space.numeric_values(space.vocabulary)[entries], in_step)
        propensities = np.where(is_point, probabilities, probabilities / space.unit)
        return ChosenActions(rows, pa.array(amounts), propensities)

    def sample(self, draws: Floats, explore: float = 0.0) -> ChosenActions:
        """Draw one amount in each row. One uniform number picks both the step and the place within it."""
        probabilities = self._with_exploration(explore)
        rows = np.arange(len(draws))
        steps = draw(probabilities, draws[:, None])[:, 0]
        edges = np.cumsum(probabilities, axis=1)
        of_step = probabilities[rows, steps]
        within = 1 - (edges[rows, steps] - draws * edges[:, -1]) / of_step
        return self._amounts(rows, steps, within.clip(STEP_MARGIN, 1 - STEP_MARGIN), of_step)

    def top(self, k: int) -> ChosenActions:
        """Return each row's best amount: the peak of a parabola through the best step and its neighbours.

        For the scores of a normal curve, that is exactly its centre.
        """
        require(k == 1, "A policy for amounts has one best amount, so --top must be 1.")
        rows = np.arange(len(self.scores))
        best = self.scores.argmax(axis=1)
        middle = best.clip(1, STEPS - 2)
        below, at, above = (self.scores[rows, middle + side] for side in (-1, 0, 1))
        with np.errstate(invalid="ignore", divide="ignore"):
            peak = middle + 0.5 + (below - above) / (2 * (below + above - 2 * at))
        within = np.where(np.isfinite(peak), peak - best, 0.5).clip(STEP_MARGIN, 1 - STEP_MARGIN)
        return self._amounts(rows, best, within, self.probabilities[rows, best])

    def entries(self) -> ChosenActions:
        """Return the middle of each possible step with its density, and each point with its probability."""
        rows, steps = np.nonzero(self.probabilities)
        return self._amounts(rows, steps, 0.5, self.probabilities[rows, steps])


class Amount(SingleChoice):
    """The action space of one range of amounts. Get it from `amounts`, which keeps one for each range.

    Its entries are the steps, with codes below `STEPS`, and then the points.

    Attributes:
        low: The lower end of the range.
        high: The upper end of the range.
        points: The exact amounts that have a probability of their own.
    """

    plural = "amounts"
    flag = "--action-range"
    uses = frozenset({Use.COUNT, Use.EXPECTED_REWARDS, Use.OWN_POLICY, Use.OWN_REWARD_MODEL})
    is_continuous = True
    entry = "step"
    has_eligible_actions = False
    is_single_choice = False
    vocabulary: Vocabulary

    def __init__(self, low: float, high: float, points: tuple[float, ...]) -> None:
        self.low = low
        self.high = high
        self.unit = (high - low) / STEPS
        self.points = points
        self.has_points = bool(points)
        self.name = " ".join(["amount", *map(repr, (low, high, *points))])
        self.description = f"amounts: pass `--action-range {low:.12g}:{high:.12g}`"
        self._middles = [low + (step + 0.5) * self.unit for step in range(STEPS)]
        self.vocabulary = Vocabulary([*map(repr, self._middles), *(f"exactly {point!r}" for point in points)])

    def __reduce__(self) -> tuple[Any, ...]:
        return amounts, (self.low, self.high, *self.points)

    def accepts(self, other: ActionSpace) -> bool:
        """Say whether the other space has the same range. Entries match by name, so points may differ."""
        return isinstance(other, Amount) and (other.low, other.high) == (self.low, self.high)

    def numeric_values(self, actions: Vocabulary) -> Floats:
        """Return the middle of each step, and then the points."""
        return np.array([*self._middles, *self.points])

    def units(self, actions: Actions) -> Floats | float:
        """Return a step's width for each amount in a step, and 1 for each point."""
        return np.where(actions.codes >= STEPS, 1.0, self.unit) if self.points else self.unit

    def places(self, amounts: Floats) -> Floats:
        """Return each amount's distance from the low end, in steps, or NaN if it is outside the range."""
        slack = 1e-6 * max(abs(self.low), abs(self.high))  # single precision may put an end just outside
        is_inside = (amounts >= self.low - slack) & (amounts <= self.high + slack)
        places = ((amounts - self.low) / self.unit).clip(0, STEPS - STEP_MARGIN)
        return np.where(is_inside, places, np.nan)

    def entries_of(self, amounts: Floats) -> Ids:
        """Return the point that each amount is, or else the step that it lies in, or else the code -1."""
        codes = np.nan_to_num(self.places(amounts), nan=-1).astype(np.int32)
        for number, point in enumerate(self.points):
            codes[np.abs(amounts - point) <= SAME_AMOUNT * abs(point)] = STEPS + number
        return Ids(codes, self.vocabulary)

    def parse(self, column: Column) -> Ids:
        """Read each cell as a number, and return its step or point."""
        return self.entries_of(parse.numbers(column)[0])

    def read(self, inspector: Inspector, column: str) -> Ids:
        """Read the step or point of each cell, and reject cells that are no amount in the range."""
        entries = self.entries_of(inspector.numbers(column))
        problem = f"{{}} is not an amount from {self.low:g} to {self.high:g}.\nCheck --action-range."
        inspector.reject(entries.codes < 0, column, problem)
        return entries

    def read_propensities(self, inspector: Inspector, column: str, may_be_zero: bool) -> Floats:
        """Read a column of densities, which may exceed 1."""
        values = inspector.numbers(column)
        least = 0 if may_be_zero else 1 / limits.LARGEST_NUMBER
        inspector.reject(~(values >= least), column, "{} is not a density above 0.\nEvery row needs one.")
        return values

    def distribution(self, scores: Floats, vocabulary: Vocabulary, eligible: Ints | None = None) -> Density:
        """Return the density that is flat within each step."""
        return Density(scores, vocabulary, eligible, space=self)

    @staticmethod
    def around(places: Floats, width: float) -> Floats:
        """Return the scores of a truncated normal curve in each row, with shape (rows, STEPS).

        Args:
            places: The centre of each row's curve, in steps from the low end.
            width: The standard deviation, as a share of the range.
        """
        z = (np.arange(STEPS) + 0.5 - places[:, None]) / (width * STEPS)
        return np.where(np.abs(z) <= MOST_DEVIATIONS, -(z**2) / 2, -np.inf)

    def scores_of_rule(self, amounts: Floats, side: int = 0) -> Floats:
        """Return the scores of a rule that names one amount in each row, with shape (rows, entries).

        A point is taken as it is. Any other amount is smoothed, since no logged amount would equal it.

        Args:
            amounts: The rule's amounts, with shape (rows,).
            side: With -1 or 1, keep only the steps below or above the amount's own, if it has any.
        """
        entries = self.entries_of(amounts).codes
        scores = self.around(self.places(amounts), RULE_WIDTH)
        if side:
            beyond = side * (np.arange(STEPS) - entries[:, None]) > 0
            scores = np.where(beyond | ~beyond.any(axis=1, keepdims=True), scores, -np.inf)
        return with_points_taken(scores, entries - STEPS, len(self.points))

    def follow(self, taken: Actions, logged: Actions) -> tuple[Floats, Marginals]:
        """Smooth a rule's amounts, and return its probability of each logged entry, and its marginals."""
        amounts = self.numeric_values(self.vocabulary)[taken.codes]
        probabilities = softmax(self.scores_of_rule(amounts))[0]
        rows = np.arange(len(probabilities))
        codes = np.broadcast_to(np.arange(len(self.vocabulary)), probabilities.shape)
        return probabilities[rows, logged.codes], Marginals(rows, codes, probabilities)

    def grouped(self, vocabulary: Vocabulary) -> tuple[Vocabulary, Ints]:
        """Group the steps into `SHOWN_STEPS` intervals. Each point is a group of its own."""
        ends = np.linspace(self.low, self.high, SHOWN_STEPS + 1)
        names = [f"{low:.6g} to {high:.6g}" for low, high in pairwise(ends)]
        names += [f"exactly {point:.12g}" for point in self.points]
        of_steps = np.arange(STEPS) * SHOWN_STEPS // STEPS
        return Vocabulary(names), np.append(of_steps, SHOWN_STEPS + np.arange(len(self.points)))

    def scores_of_always(self, action: str, known: Vocabulary) -> tuple[Vocabulary, Floats]:
        """Return the scores of a rule that always names this amount, which must be in the range."""
        amount = parse.numbers(pa.array([action]))[0]
        require(
            np.isfinite(self.places(amount)).all(),
            f"always:{action} is not an amount from {self.low:g} to {self.high:g}.",
        )
        return self.vocabulary, self.scores_of_rule(amount)[0]


def with_points_taken(scores: Floats, point: Ints, count: int) -> Floats:
    """Extend the scores of the steps with scores for the points.

    Args:
        scores: The scores of the steps, with shape (rows, STEPS).
        point: The index of the point that each row takes for certain. A row where it is negative keeps its
            scores, and takes no point.
        count: The number of points.

    Returns:
        The scores, with shape (rows, STEPS + count).
    """
    if not count:
        return scores
    of_points = np.where(np.arange(count) == point[:, None], 0.0, -np.inf)
    return np.hstack([np.where(point[:, None] < 0, scores, -np.inf), of_points])


@cache
def amounts(low: float, high: float, *points: float) -> Amount:
    """Return the one action space for this range and these points. Refuse a range that is too narrow."""
    limit = limits.LARGEST_NUMBER
    require(
        -limit <= low < high <= limit and high - low > 1e-5 * max(abs(low), abs(high)),
        f"--action-range needs a low end that is clearly below its high end, not {low:g}:{high:g}.",
    )
    return Amount(low, high, points)
