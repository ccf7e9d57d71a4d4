"""An action is a number in a range, such as a price, and a propensity is a density.

The range is cut into steps, and a policy's density is flat within each. A policy is then a choice among the
steps, whose importance weight at any logged amount is exact, however the logger's own density varies.
"""

from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import numpy as np
import pyarrow as pa

from offpolicy.actions.base import Marginals, Picks
from offpolicy.actions.choice import Categorical, Choice, draw, softmax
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
INSIDE = 1e-9
"""Of a step. A draw keeps this far from its ends, so that it reads back as the same step."""


@dataclass(frozen=True, kw_only=True)
class Density(Categorical):
    space: "Amount"

    def _amounts(self, rows: Ints, places: Floats, chances: Floats) -> Picks:
        """`places` are in steps from the low end."""
        return Picks(rows, pa.array(self.space.low + places * self.space.unit), chances / self.space.unit)

    def sample(self, draws: Floats, explore: float = 0.0) -> Picks:
        """What is left of a uniform number, once it has found its step, places the amount in it."""
        chances, rows = self._explored(explore), np.arange(len(draws))
        steps, edges = draw(chances, draws[:, None])[:, 0], np.cumsum(chances, axis=1)
        within = 1 - (edges[rows, steps] - draws * edges[:, -1]) / chances[rows, steps]
        return self._amounts(rows, steps + within.clip(INSIDE, 1 - INSIDE), chances[rows, steps])

    def top(self, k: int) -> Picks:
        """The peak of the parabola through the best step and its neighbours: a normal curve's own centre."""
        require(k == 1, "A policy for amounts has one best amount, so --top must be 1.")
        rows, best = np.arange(len(self.scores)), self.scores.argmax(axis=1)
        middle = best.clip(1, STEPS - 2)
        below, at, above = (self.scores[rows, middle + side] for side in (-1, 0, 1))
        with np.errstate(invalid="ignore", divide="ignore"):
            peak = middle + 0.5 + (below - above) / (2 * (below + above - 2 * at))
        places = np.where(np.isfinite(peak), peak, best + 0.5).clip(best + INSIDE, best + 1 - INSIDE)
        return self._amounts(rows, places, self.chances[rows, best])

    def entries(self) -> Picks:
        rows, steps = np.nonzero(self.chances)
        return self._amounts(rows, steps + 0.5, self.chances[rows, steps])


class Amount(Choice):
    entry = "step"
    takes_offers = False
    is_plain = False

    def __init__(self, low: float, high: float) -> None:
        self.low, self.high, self.unit = low, high, (high - low) / STEPS
        self.name = f"amount {low!r} {high!r}"
        self.description = f"amounts: pass `--action-range {low:.12g}:{high:.12g}`"
        self.steps = Vocabulary([repr(low + (step + 0.5) * self.unit) for step in range(STEPS)])
        self.vocabulary = self.steps

    def places(self, amounts: Floats) -> Floats:
        """In steps from the low end; NaN outside the range. Single precision may put an end just outside."""
        slack = 1e-6 * max(abs(self.low), abs(self.high))
        inside = (amounts >= self.low - slack) & (amounts <= self.high + slack)
        return np.where(inside, ((amounts - self.low) / self.unit).clip(0, STEPS - INSIDE), np.nan)

    def _steps(self, amounts: Floats) -> Ids:
        return Ids(np.nan_to_num(self.places(amounts), nan=-1).astype(np.int32), self.steps)

    def parse(self, column: Column) -> Ids:
        return self._steps(parse.numbers(column)[0])

    def read(self, inspector: Inspector, column: str) -> Ids:
        found = self._steps(inspector.numbers(column))
        problem = f"{{}} is not an amount from {self.low:g} to {self.high:g}.\nCheck --action-range."
        inspector.reject(found.codes < 0, column, problem)
        return found

    def read_chances(self, inspector: Inspector, column: str, may_be_zero: bool) -> Floats:
        values, least = inspector.numbers(column), 0 if may_be_zero else 1 / limits.LARGEST_NUMBER
        inspector.reject(~(values >= least), column, "{} is not a density above 0.\nEvery row needs one.")
        return values * self.unit

    def distribution(self, scores: Floats, vocabulary: Vocabulary, offers: Ints | None = None) -> Density:
        return Density(scores, vocabulary, offers, space=self)

    @staticmethod
    def around(places: Floats, width: float) -> Floats:
        """The scores of a normal curve at each place, whose standard deviation is this share of the range."""
        z = (np.arange(STEPS) + 0.5 - places[:, None]) / (width * STEPS)
        return np.where(np.abs(z) <= REACH, -(z**2) / 2, -np.inf)

    def follow(self, taken: Actions, logged: Actions) -> tuple[Floats, Marginals]:
        chances, rows = softmax(self.around(taken.codes + 0.5, RULE_WIDTH))[0], np.arange(len(taken.codes))
        return chances[rows, logged.codes], Marginals(
            rows, np.broadcast_to(np.arange(STEPS), chances.shape), chances
        )

    def grouped(self, vocabulary: Vocabulary) -> tuple[Vocabulary, Ints]:
        ends = np.linspace(self.low, self.high, SHOWN_STEPS + 1)
        names = [f"{low:.6g} to {high:.6g}" for low, high in pairwise(ends)]
        return Vocabulary(names), np.arange(STEPS) * SHOWN_STEPS // STEPS

    def scores_of_always(self, action: str, known: Vocabulary) -> tuple[Vocabulary, Floats]:
        places = self.places(parse.numbers(pa.array([action]))[0])
        require(
            np.isfinite(places).all(), f"always:{action} is not an amount from {self.low:g} to {self.high:g}."
        )
        return self.steps, self.around(places, RULE_WIDTH)[0]


@cache
def amounts(low: float, high: float) -> Amount:
    """There is one for each range."""
    limit = limits.LARGEST_NUMBER
    require(
        -limit <= low < high <= limit and high - low > 1e-5 * max(abs(low), abs(high)),
        f"--action-range needs a low end that is clearly below its high end, not {low:g}:{high:g}.",
    )
    return Amount(low, high)
