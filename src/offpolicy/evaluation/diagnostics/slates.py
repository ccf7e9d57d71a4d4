"""What a log of slates shows of itself: which propensities it has, and whether items act on those above."""

from typing import Literal

import numpy as np

from offpolicy.data.arrays import Floats
from offpolicy.data.hashing import mix
from offpolicy.data.ids import Ids, Sets
from offpolicy.data.notices import Notice
from offpolicy.evaluation.diagnostics.propensities import ROUNDING, WRONG_PROPENSITIES
from offpolicy.logs.batches.rows import Rows
from offpolicy.logs.columns.slates import Slots
from offpolicy.logs.log import LogData

PropensityKind = Literal["conditional", "marginal", "joint", "unknown"]
MEANINGS: dict[PropensityKind, str] = {
    "conditional": "each item's probability given the items above it",
    "marginal": "each item's probability at its position, whatever is above it",
    "joint": "the probability of the whole slate",
}
SURE = 3.0
"""Standard errors."""
TELLING_SLATES = 20
"""With an unusual reward, to see whether it is the slate's or a position's."""
EVEN_GAP, SHRINKING_ROWS = 0.15, 20


def slots_of(rows: Rows) -> Slots:
    """Return the slate and the position of each row."""
    assert rows.contexts.slate is not None and rows.contexts.position is not None
    return Slots(rows.contexts.slate, rows.contexts.position)


def offer_counts(rows: Rows) -> Floats:
    """Return how many items each row had on offer."""
    eligible = rows.contexts.eligible
    return np.full(len(rows), len(rows.action.vocabulary)) if eligible is None else eligible.sizes


def draws_apart(sample: Rows) -> bool:
    """Say whether no position had on offer an item of the one above it."""
    if sample.contexts.slate is None or sample.contexts.eligible is None:
        return False
    slots = slots_of(sample)
    lower = np.flatnonzero(slots.rank > 0)
    return (
        not sample.contexts.eligible[lower].holds(sample.action[slots.at(slots.rank[lower] - 1, lower)]).any()
    )


def propensity_kind(sample: Rows) -> PropensityKind:
    """Say which kind of propensity a log of slates probably has.

    The mean of 1 / propensity is the number of items that could have been drawn. Given the items above, that
    falls by one with each position. For marginal propensities it stays the same.
    """
    assert sample.contexts.position is not None
    eligible, position, propensity = offer_counts(sample), sample.contexts.position, sample.propensity
    surplus, is_lower = 1 / propensity - eligible, position > 0
    if min(is_lower.sum(), (~is_lower).sum()) < TELLING_SLATES:
        return "unknown"

    def errors_from_zero(values: Floats) -> float:
        error = values.std() / np.sqrt(len(values)) + ROUNDING / 4 * eligible.mean()
        return float(values.mean() / error)

    at_top = errors_from_zero(surplus[~is_lower])
    if (
        sample.contexts.slate is not None
        and at_top > SURE
        and (propensity == propensity[slots_of(sample).top]).all()
    ):
        return "joint"
    if abs(at_top) > SURE or draws_apart(sample):
        return "unknown"
    fits: dict[PropensityKind, bool] = {
        "conditional": abs(errors_from_zero((surplus + position)[is_lower])) <= SURE,
        "marginal": abs(errors_from_zero(surplus[is_lower])) <= SURE,
    }
    fitting = [kind for kind, fit in fits.items() if fit]
    return fitting[0] if len(fitting) == 1 else "unknown"


def mistaken_kind(log: LogData, sample: Rows) -> list[Notice]:
    """Warn if the propensities of slates are not of the kind that the options say."""
    kind = propensity_kind(sample) if log.space.is_slate else "unknown"
    if kind in ("unknown", "marginal" if log.roles.marginal else "conditional"):
        return []
    advice = {
        "conditional": "Leave out --marginal, and name the slates with --slate.",
        "marginal": "If so, pass --marginal.",
        "joint": f"Log {MEANINGS['conditional']}.",
    }
    return [Notice(WRONG_PROPENSITIES, f"The propensities look like {MEANINGS[kind]}. {advice[kind]}")]


def is_of_the_page(sample: Rows, outcome: Floats, least_slates: int = TELLING_SLATES) -> bool:
    """Say whether an outcome belongs to the whole slate: the same in all its rows, or only on top."""
    slots = slots_of(sample)
    lower, is_unusual = slots.rank > 0, outcome != np.median(outcome[slots.top])
    if not lower.any() or np.count_nonzero(is_unusual[slots.top][lower]) < least_slates:
        return False
    return bool((outcome == outcome[slots.top]).all() or not outcome[lower].any())


def items_below_matter(sample: Rows, outcome: Floats) -> bool:
    """Say whether a position's outcome depends on the items below it, which the cascade assumes it does not.

    Each item gets a score from one half of the slates: its own outcome, and that of the positions above it.
    Reweighted to a uniform choice, a lower item's score is unrelated to everything above it, if so.
    """
    slots, items = slots_of(sample), len(sample.action.vocabulary)
    action, above, eligible = sample.action.codes, slots.above(sample.action), sample.contexts.eligible
    was_offered = (
        np.ones(len(above.codes)) if eligible is None else eligible[above.owners()].holds(_ids(above))
    )
    left = offer_counts(sample) - np.bincount(above.owners(), was_offered, len(sample))
    weight = np.where(slots.rank > 0, sample.weight / (sample.propensity * left.clip(min=1)), 0)
    if not weight.any() or abs(weight.sum() / sample.weight[slots.rank > 0].sum() - 1) > EVEN_GAP:
        return False  # the logger rules items out, so the identity does not hold

    def mean_by(keys: Floats, values: Floats, weights: Floats, size: int = 0) -> Floats:
        return np.bincount(keys, weights * values, size) / (np.bincount(keys, weights, size) + SHRINKING_ROWS)

    centred = outcome - (np.bincount(slots.rank, outcome) / np.bincount(slots.rank))[slots.rank]
    residual = centred - mean_by(action, centred, sample.weight)[action]
    running = np.cumsum(residual[slots.order]) - residual[slots.order]
    before = np.empty(len(sample))
    before[slots.order] = running
    before -= before[slots.top]

    units = np.unique(sample.unit, return_inverse=True)[1]
    for half in (0, 1):
        is_taught = mix(sample.unit) % 2 == half
        scores = [mean_by(action, centred, is_taught * sample.weight, items)]
        scores.append(mean_by(action, before, is_taught * weight, items))
        for score in scores:
            offered = (
                score.sum() if eligible is None else np.bincount(eligible.owners(), score[eligible.codes])
            )
            usual = (
                offered - np.bincount(above.owners(), was_offered * score[above.codes], len(sample))
            ) / left.clip(min=1)
            pulls = np.bincount(units, ~is_taught * weight * (score[action] - usual) * before)
            if abs(pulls.sum()) > SURE * np.linalg.norm(pulls) > 0:
                return True
    return False


def _ids(sets: Sets) -> Ids:
    return Ids(sets.codes, sets.vocabulary)
