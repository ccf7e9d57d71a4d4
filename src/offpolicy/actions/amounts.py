"""An action is a number in a range, such as a price, and a propensity is a density.

The range is cut into steps, and a policy's density is flat within each. A policy is then a choice among the
steps, whose importance weight at any logged amount is exact, however the logger's own density varies. An
exact amount that many rows have, such as no discount, is a point: an entry with a probability of its own.
"""

from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import numpy as np
import pyarrow as pa

from offpolicy.actions.base import ActionSpace, ChosenActions, Marginals
from offpolicy.actions.choice import Categorical, Choice, draw, softmax
from offpolicy.actions.uses import Use
from offpolicy.data import limits
from offpolicy.data.arrays import Column, Floats, Ints
from offpolicy.data.cells import parse
from offpolicy.data.cells.inspector import Inspector
from offpolicy.data.ids import Actions, Ids, Vocabulary
from offpolicy.errors import require

STEPS, SHOWN_STEPS = 64, 8
RULE_WIDTH = 1 / 32
"""Of the range: the standard deviation with which a rule that names one amount is smoothed."""
REACH = 3.5
"""Standard deviations. A draw is never further than this from the best amount."""
SAME_AMOUNT = 1e-7
"""The relative gap within which an amount is a point, as it is after a trip through single precision."""
INSIDE = 1e-9
"""Of a step. A draw keeps this far from its ends, so that it reads back as the same step."""


@dataclass(frozen=True, kw_only=True)
class Density(Categorical):
    space: "Amount"

    def _amounts(self, rows: Ints, entries: Ints, within: Floats | float, chances: Floats) -> ChosenActions:
        """Turn entries into amounts. `within` is how far each lies along its step, from 0 to 1."""
        space, is_point = self.space, entries >= STEPS
        in_step = space.low + (entries + within) * space.unit
        amounts = np.where(is_point, space.numeric_values(space.vocabulary)[entries], in_step)
        return ChosenActions(rows, pa.array(amounts), np.where(is_point, chances, chances / space.unit))

    def sample(self, draws: Floats, explore: float = 0.0) -> ChosenActions:
        """What is left of a uniform number, once it has found its step, places the amount in it."""
        chances, rows = self._explored(explore), np.arange(len(draws))
        steps, edges = draw(chances, draws[:, None])[:, 0], np.cumsum(chances, axis=1)
        within = 1 - (edges[rows, steps] - draws * edges[:, -1]) / chances[rows, steps]
        return self._amounts(rows, steps, within.clip(INSIDE, 1 - INSIDE), chances[rows, steps])

    def top(self, k: int) -> ChosenActions:
        """The peak of the parabola through the best step and its neighbours: a normal curve's own centre."""
        require(k == 1, "A policy for amounts has one best amount, so --top must be 1.")
        rows, best = np.arange(len(self.scores)), self.scores.argmax(axis=1)
        middle = best.clip(1, STEPS - 2)
        below, at, above = (self.scores[rows, middle + side] for side in (-1, 0, 1))
        with np.errstate(invalid="ignore", divide="ignore"):
            peak = middle + 0.5 + (below - above) / (2 * (below + above - 2 * at))
        within = np.where(np.isfinite(peak), peak - best, 0.5).clip(INSIDE, 1 - INSIDE)
        return self._amounts(rows, best, within, self.probabilities[rows, best])

    def entries(self) -> ChosenActions:
        rows, steps = np.nonzero(self.probabilities)
        return self._amounts(rows, steps, 0.5, self.probabilities[rows, steps])


class Amount(Choice):
    """A range of amounts. Its entries are the steps, and then any points."""

    plural = "amounts"
    flag = "--action-range"
    uses = frozenset({Use.COUNT, Use.EXPECTED_REWARDS, Use.OWN_POLICY, Use.OWN_REWARD_MODEL})
    is_continuous = True
    entry = "step"
    has_eligible_actions = False
    is_single_choice = False
    vocabulary: Vocabulary

    def __init__(self, low: float, high: float, points: tuple[float, ...]) -> None:
        self.low, self.high, self.unit = low, high, (high - low) / STEPS
        self.points, self.has_points = points, bool(points)
        self.name = " ".join(["amount", *map(repr, (low, high, *points))])
        self.description = f"amounts: pass `--action-range {low:.12g}:{high:.12g}`"
        self._middles = [low + (step + 0.5) * self.unit for step in range(STEPS)]
        self.vocabulary = Vocabulary([*map(repr, self._middles), *(f"exactly {point!r}" for point in points)])

    def accepts(self, other: ActionSpace) -> bool:
        """Entries are matched by name, so the points may differ."""
        return isinstance(other, Amount) and (other.low, other.high) == (self.low, self.high)

    def numeric_values(self, actions: Vocabulary) -> Floats:
        return np.array([*self._middles, *self.points])

    def units(self, actions: Actions) -> Floats | float:
        return np.where(actions.codes >= STEPS, 1.0, self.unit) if self.points else self.unit

    def places(self, amounts: Floats) -> Floats:
        """In steps from the low end; NaN outside the range. Single precision may put an end just outside."""
        slack = 1e-6 * max(abs(self.low), abs(self.high))
        inside = (amounts >= self.low - slack) & (amounts <= self.high + slack)
        return np.where(inside, ((amounts - self.low) / self.unit).clip(0, STEPS - INSIDE), np.nan)

    def entries_of(self, amounts: Floats) -> Ids:
        """Return the point that each amount is, or else the step that it lies in."""
        codes = np.nan_to_num(self.places(amounts), nan=-1).astype(np.int32)
        for number, point in enumerate(self.points):
            codes[np.abs(amounts - point) <= SAME_AMOUNT * abs(point)] = STEPS + number
        return Ids(codes, self.vocabulary)

    def parse(self, column: Column) -> Ids:
        return self.entries_of(parse.numbers(column)[0])

    def read(self, inspector: Inspector, column: str) -> Ids:
        found = self.entries_of(inspector.numbers(column))
        problem = f"{{}} is not an amount from {self.low:g} to {self.high:g}.\nCheck --action-range."
        inspector.reject(found.codes < 0, column, problem)
        return found

    def read_propensities(self, inspector: Inspector, column: str, may_be_zero: bool) -> Floats:
        values, least = inspector.numbers(column), 0 if may_be_zero else 1 / limits.LARGEST_NUMBER
        inspector.reject(~(values >= least), column, "{} is not a density above 0.\nEvery row needs one.")
        return values

    def distribution(self, scores: Floats, vocabulary: Vocabulary, eligible: Ints | None = None) -> Density:
        return Density(scores, vocabulary, eligible, space=self)

    @staticmethod
    def around(places: Floats, width: float) -> Floats:
        """The scores of a normal curve at each place, whose standard deviation is this share of the range."""
        z = (np.arange(STEPS) + 0.5 - places[:, None]) / (width * STEPS)
        return np.where(np.abs(z) <= REACH, -(z**2) / 2, -np.inf)

    def scores_of_rule(self, amounts: Floats, side: int = 0) -> Floats:
        """Return the scores of a rule that names these amounts: a point as it is, and others smoothed.

        With a `side` of -1 or 1, only the steps below or above the amount's own are kept, if it has any.
        """
        entries = self.entries_of(amounts).codes
        scores = self.around(self.places(amounts), RULE_WIDTH)
        if side:
            beyond = side * (np.arange(STEPS) - entries[:, None]) > 0
            scores = np.where(beyond | ~beyond.any(axis=1, keepdims=True), scores, -np.inf)
        return with_points_taken(scores, entries - STEPS, len(self.points))

    def follow(self, taken: Actions, logged: Actions) -> tuple[Floats, Marginals]:
        chances = softmax(self.scores_of_rule(self.numeric_values(self.vocabulary)[taken.codes]))[0]
        rows, codes = np.arange(len(chances)), np.broadcast_to(np.arange(len(self.vocabulary)), chances.shape)
        return chances[rows, logged.codes], Marginals(rows, codes, chances)

    def grouped(self, vocabulary: Vocabulary) -> tuple[Vocabulary, Ints]:
        ends = np.linspace(self.low, self.high, SHOWN_STEPS + 1)
        names = [f"{low:.6g} to {high:.6g}" for low, high in pairwise(ends)]
        names += [f"exactly {point:.12g}" for point in self.points]
        of_steps = np.arange(STEPS) * SHOWN_STEPS // STEPS
        return Vocabulary(names), np.append(of_steps, SHOWN_STEPS + np.arange(len(self.points)))

    def scores_of_always(self, action: str, known: Vocabulary) -> tuple[Vocabulary, Floats]:
        amount = parse.numbers(pa.array([action]))[0]
        require(
            np.isfinite(self.places(amount)).all(),
            f"always:{action} is not an amount from {self.low:g} to {self.high:g}.",
        )
        return self.vocabulary, self.scores_of_rule(amount)[0]


def with_points_taken(scores: Floats, point: Ints, count: int) -> Floats:
    """Extend the steps' scores to so many points. A row whose `point` is not negative takes just that one."""
    if not count:
        return scores
    of_points = np.where(np.arange(count) == point[:, None], 0.0, -np.inf)
    return np.hstack([np.where(point[:, None] < 0, scores, -np.inf), of_points])


@cache
def amounts(low: float, high: float, *points: float) -> Amount:
    """There is one for each range, with its points."""
    limit = limits.LARGEST_NUMBER
    require(
        -limit <= low < high <= limit and high - low > 1e-5 * max(abs(low), abs(high)),
        f"--action-range needs a low end that is clearly below its high end, not {low:g}:{high:g}.",
    )
    return Amount(low, high, points)
