"""What a log of slates shows about itself: its kind of propensity, and what its outcomes depend on."""

from typing import Literal

import numpy as np

from offpolicy.data.arrays import Floats, Ints
from offpolicy.data.hashing import mix
from offpolicy.data.ids import Ids
from offpolicy.data.notices import Notice
from offpolicy.evaluation.diagnostics.propensities import ROUNDING_TOLERANCE, WRONG_PROPENSITIES
from offpolicy.evaluation.variance import cluster_sums
from offpolicy.logs.batches.rows import Rows
from offpolicy.logs.columns.slates import Slots
from offpolicy.logs.log import LogData

PropensityKind = Literal["conditional", "marginal", "joint", "unknown"]
PROPENSITY_MEANINGS: dict[PropensityKind, str] = {
    "conditional": "each item's probability given the items above it",
    "marginal": "each item's probability at its position, whatever is above it",
    "joint": "the probability of the whole slate",
}
"""What each kind of propensity is, in the words that messages use."""
SLATE_Z = 3.0
"""The standard errors at which a test in this module is significant."""
MIN_SLATES = 20
"""Fewer slates than this, or fewer with an unusual outcome, show nothing."""
EVEN_WEIGHT_GAP = 0.15
"""A logger can show every item if the uniform policy's mean importance weight is this near 1."""
PRIOR_ROWS = 20
"""An item's mean is shrunk towards 0, as if by this many more rows."""


def slots_of(rows: Rows) -> Slots:
    """Return the slate and the position of each row."""
    assert rows.contexts.slate is not None and rows.contexts.position is not None
    return Slots(rows.contexts.slate, rows.contexts.position)


def eligible_counts(rows: Rows) -> Floats:
    """Return the number of eligible items in each row, including any that are already shown above it."""
    eligible = rows.contexts.eligible
    return np.full(len(rows), len(rows.action.vocabulary)) if eligible is None else eligible.sizes


def has_independent_positions(sample: Rows) -> bool:
    """Return whether each position has items of its own, so that the logger drew them independently.

    That is taken to be so if the item shown at a position is never eligible at the next.
    """
    if sample.contexts.slate is None or sample.contexts.eligible is None:
        return False
    slots = slots_of(sample)
    lower_rows = np.flatnonzero(slots.rank > 0)
    items_just_above = sample.action[slots.at(slots.rank[lower_rows] - 1, lower_rows)]
    return not sample.contexts.eligible[lower_rows].holds(items_just_above).any()


def propensity_kind(sample: Rows) -> PropensityKind:
    """Infer which kind of propensity a log of slates holds.

    The mean of 1 / propensity is the number of items that could have been drawn. Given the items above, that
    falls by one with each position. For marginal propensities it stays the same.
    """
    position = sample.contexts.position
    assert position is not None
    is_top = position == 0
    if min(is_top.sum(), (~is_top).sum()) < MIN_SLATES:
        return "unknown"
    eligible = eligible_counts(sample)
    propensity = sample.propensity
    surplus = 1 / propensity - eligible

    def z_score(values: Floats) -> float:
        standard_error = values.std() / np.sqrt(len(values)) + ROUNDING_TOLERANCE / 4 * eligible.mean()
        return float(values.mean() / standard_error)

    top_z = z_score(surplus[is_top])
    may_be_joint = sample.contexts.slate is not None and top_z > SLATE_Z
    if may_be_joint and (propensity == propensity[slots_of(sample).top]).all():
        return "joint"
    if abs(top_z) > SLATE_Z or has_independent_positions(sample):
        return "unknown"
    fits_conditional = abs(z_score((surplus + position)[~is_top])) <= SLATE_Z
    fits_marginal = abs(z_score(surplus[~is_top])) <= SLATE_Z
    if fits_conditional == fits_marginal:
        return "unknown"
    return "conditional" if fits_conditional else "marginal"


def wrong_propensity_kind(log: LogData, sample: Rows) -> list[Notice]:
    """Warn if the propensities of a log of slates are not of the kind that its options say."""
    if not log.space.is_slate:
        return []
    kind = propensity_kind(sample)
    stated_kind = "marginal" if log.roles.marginal else "conditional"
    if kind in ("unknown", stated_kind):
        return []
    advice = {
        "conditional": "Leave out --marginal, and name the slates with --slate.",
        "marginal": "If so, pass --marginal.",
        "joint": f"Log {PROPENSITY_MEANINGS['conditional']}.",
    }
    return [
        Notice(WRONG_PROPENSITIES, f"The propensities look like {PROPENSITY_MEANINGS[kind]}. {advice[kind]}")
    ]


def is_slate_outcome(sample: Rows, outcome: Floats, min_slates: int = MIN_SLATES) -> bool:
    """Return whether an outcome belongs to the whole slate: it is the same in all its rows, or only on top.

    The answer is no unless at least `min_slates` rows lie under a top row with an unusual outcome.
    """
    slots = slots_of(sample)
    is_lower = slots.rank > 0
    top_outcome = outcome[slots.top]
    has_unusual_top = top_outcome != np.median(top_outcome)
    if not is_lower.any() or np.count_nonzero(has_unusual_top[is_lower]) < min_slates:
        return False
    return bool((outcome == top_outcome).all() or not outcome[is_lower].any())


def items_below_matter(sample: Rows, outcome: Floats) -> bool:
    """Test whether a position's outcome depends on the items below it, which the cascade assumes it does not.

    Each item gets two scores from one half of the units: its own mean outcome, and that of the positions
    above it. Under the cascade, once the rows are reweighted to a uniform choice, an item's score is
    uncorrelated with the outcomes above it. That is tested on the other half.
    """
    slots = slots_of(sample)
    action = sample.action.codes
    item_count = len(sample.action.vocabulary)
    eligible = sample.contexts.eligible
    is_lower = slots.rank > 0

    # A row's item was drawn from its eligible items, less those that are already shown above it.
    above = slots.above(sample.action)
    if eligible is None:
        above_is_eligible = np.ones(len(above.codes))
    else:
        above_is_eligible = eligible[above.owners()].holds(Ids(above.codes, above.vocabulary))
    remaining = eligible_counts(sample) - np.bincount(above.owners(), above_is_eligible, len(sample))
    remaining = remaining.clip(min=1)
    weight = np.where(is_lower, sample.weight / (sample.propensity * remaining), 0)
    if not weight.any() or abs(weight.sum() / sample.weight[is_lower].sum() - 1) > EVEN_WEIGHT_GAP:
        return False  # the logger rules items out, so the identity does not hold

    def mean_of_remaining(score: Floats) -> Floats:
        """Return for each row the mean score of the items that it could have drawn."""
        total = score.sum() if eligible is None else np.bincount(eligible.owners(), score[eligible.codes])
        shown_above = np.bincount(above.owners(), above_is_eligible * score[above.codes], len(sample))
        return np.asarray((total - shown_above) / remaining)

    centred = outcome - (np.bincount(slots.rank, outcome) / np.bincount(slots.rank))[slots.rank]
    residual = centred - _shrunk_means(action, centred, sample.weight, item_count)[action]
    residual_above = _total_above(residual, slots)
    for half in (0, 1):
        is_training = mix(sample.unit) % 2 == half
        own_outcome = _shrunk_means(action, centred, is_training * sample.weight, item_count)
        outcome_above = _shrunk_means(action, residual_above, is_training * weight, item_count)
        for score in (own_outcome, outcome_above):
            centred_score = score[action] - mean_of_remaining(score)
            by_unit = cluster_sums(sample.unit, ~is_training * weight * centred_score * residual_above)
            if abs(by_unit.sum()) > SLATE_Z * np.linalg.norm(by_unit) > 0:
                return True
    return False


def _shrunk_means(item: Ints, values: Floats, weights: Floats, item_count: int) -> Floats:
    """Return each item's weighted mean of `values`, shrunk towards 0, with shape (item_count,)."""
    totals = np.bincount(item, weights * values, item_count)
    return totals / (np.bincount(item, weights, item_count) + PRIOR_ROWS)


def _total_above(values: Floats, slots: Slots) -> Floats:
    """Return for each row the total of `values` over the rows above it in its slate."""
    ordered = values[slots.order]
    running_total = np.empty(len(values))
    running_total[slots.order] = np.cumsum(ordered) - ordered
    return np.asarray(running_total - running_total[slots.top])
