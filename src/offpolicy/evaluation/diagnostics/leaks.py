"""Features that were filled in after the action, and so can pass for a lift."""

from dataclasses import replace

import numpy as np

from offpolicy.data.arrays import Bools, Floats
from offpolicy.data.cells.parse import Kinds
from offpolicy.data.hashing import hash_ids, mix, uniform
from offpolicy.data.notices import Notice
from offpolicy.evaluation.diagnostics.columns import LEAST_SIDE, SURE, encoded, independent_draws, named
from offpolicy.evaluation.diagnostics.propensities import ROUNDING
from offpolicy.logs.batches.rows import Rows
from offpolicy.logs.design.design import Design
from offpolicy.models.encoding.paired import entries

OUTCOME_AS_FEATURE = "outcome-as-feature"
UNBALANCED = 3.5
"""Standard errors at which a feature is kept from the reward model. A false alarm only widens an interval."""
LEAST_ROWS = 50
"""To say anything about a feature."""
TRIED_ACTIONS = 10
"""The commonest. The cost grows with them, and rarer ones have too few rows to show anything."""
STAKES, CHANCE = (0.01, 0.05, 0.25, 0.7), 1e-4
"""The shares of its wealth that a bet on an action stakes, and how often any bet may win by chance."""
GIVES_AWAY = 0.95
"""A correlation with the reward that nothing known beforehand reaches."""
COVERED_GAP, COVERED_ROWS = 0.1, 100
"""A policy is covered if its mean weight is this near 1, on this many effective rows."""
WITHIN_ACTION = 0.1
"""A column with under this share of its variance left within actions describes the action."""
SETTLING_ROWS, SETTLING_SHARE, EXPLORING = 15, 0.99, 0.7
"""A column settles the reward on so many rows, in this share of them, where propensities are below this."""
EVEN_GAP, EVEN_ROWS = 0.05, 0.3
"""A log explores evenly if the uniform policy's mean weight is this near 1, on this share of the rows."""


def leak_notices(rows: Rows, kinds: Kinds, design: Design, trusts_propensities: bool) -> list[Notice]:
    """Warn of each of these features that seems to have been measured after the action."""
    foretelling = _foretelling(rows, kinds, design) if trusts_propensities else []
    found = {*outcomes_among(rows, kinds), *foretelling}
    return [
        Notice(
            OUTCOME_AS_FEATURE,
            f'"{name}" looks like an outcome of the action, not something known before it. '
            f"If so, the lift is not real: pass `--outcomes {name}` or `--ignore {name}`.",
        )
        for name in kinds
        if name in found
    ]


def _foretelling(rows: Rows, kinds: Kinds, design: Design) -> list[str]:
    """Return the features that tell the action better than the propensities do.

    Given anything that was known beforehand, 1(action) / propensity has a mean of at most 1. So a gambler who
    bets on an action at those odds, wherever a column is high or low, seldom gets rich (Ville, 1939). That
    holds however little the logger explored.
    """
    kinds = {name: kind for name, kind in kinds.items() if kind != "per-action"}
    if not kinds or len(rows) < LEAST_ROWS or rows.action.as_ids() is None:
        return []
    keeping = rows.weight / rows.weight.max()  # undoes any down-sampling
    rows = rows[uniform(rows.key, 0) < keeping]
    rows = independent_draws(rows, design)
    if len(rows) < LEAST_ROWS:
        return []
    rows, x, sources = encoded(rows, kinds)
    common = np.argsort(-np.bincount(rows.action.codes))[:TRIED_ACTIONS]
    bets = np.column_stack([*_high_rows(x), *_high_rows(-x)]).astype(np.float32)
    on_a_grid = np.allclose(rows.propensity, rows.propensity.round(2))
    odds = (rows.action.codes == common[:, None]) / (rows.propensity * (1 + ROUNDING) + 0.005 * on_a_grid)
    growth = np.vstack([np.log1p(stake * (odds - 1)) for stake in STAKES]).astype(np.float32)
    wins = growth @ bets > np.log(len(growth) * max(bets.shape[1], 1) / CHANCE)
    return named(wins.any(axis=0).reshape(4, -1).any(axis=0), sources)


def _high_rows(x: Floats) -> tuple[Bools, Bools]:
    """Mark in each column the rows above its median, and those above the median of these."""
    ordered = np.sort(x, axis=0)
    is_high = x > ordered[len(x) // 2]
    middle_of_high = len(x) - 1 - is_high.sum(axis=0) // 2
    return is_high, x > ordered[middle_of_high, np.arange(x.shape[1])]


def outcomes_among(rows: Rows, kinds: Kinds) -> list[str]:
    """Features that were measured after the action: they give the reward away, or move with the action."""
    if not kinds or len(rows) < LEAST_ROWS or rows.reward.min() == rows.reward.max():
        return []
    filled_in = [
        name for name, kind in kinds.items() if kind == "per-action" and _filled_in_later(rows, name)
    ]
    rows, x, sources = encoded(rows, kinds)
    centred, reward = x - x.mean(axis=0), rows.reward - rows.reward.mean()
    correlation = reward @ centred / (np.linalg.norm(centred, axis=0) * np.linalg.norm(reward) + 1e-30)
    flagged = (np.abs(correlation) > GIVES_AWAY) | _settles_reward(x, rows)
    related = np.abs(correlation) * np.sqrt(len(rows)) > SURE
    flagged[related] |= _moves_with_action(centred[:, related], rows)
    found = {*filled_in, *named(flagged, sources)}
    return [name for name in kinds if name in found]


def _filled_in_later(rows: Rows, name: str) -> bool:
    """Whether a per-action feature gives the reward away, or is there for the logged action alone."""
    owners, codes, values = entries(rows.contexts.features[name], rows.action.vocabulary)
    taken = codes == rows.action.codes[owners]
    if taken.sum() < LEAST_ROWS:
        return False
    own, reward = values[taken], rows.reward[owners[taken]]
    if np.ptp(own) and np.ptp(reward) and abs(np.corrcoef(own, reward)[0, 1]) > GIVES_AWAY:
        return True
    return bool(taken.mean() > SETTLING_SHARE and np.median(rows.propensity[owners]) < EXPLORING)


def about_the_action(rows: Rows, kinds: Kinds, targets: list[Floats]) -> list[str]:
    """Features that may depend on the action taken, such as its price. `targets` are the judged policies'
    chances of that action.

    With true propensities, no policy's importance weight correlates with what was known beforehand. The
    policies tried are the targets, the uniform one, and always taking one of the commonest actions.
    """
    if not kinds or len(rows) < LEAST_ROWS:
        return []
    chances = list(targets)
    if action := rows.action.as_ids():
        eligible = rows.contexts.eligible
        chances.append(
            np.full(len(rows), 1 / len(action.vocabulary)) if eligible is None else 1 / eligible.sizes
        )
        chances += [action.codes == code for code in np.argsort(-np.bincount(action.codes))[:TRIED_ACTIONS]]
    kept, x, sources = encoded(replace(rows, targets={"chances": np.column_stack(chances)}), kinds)
    weights = (kept.targets["chances"] / kept.propensity[:, None]).T
    mean = weights @ kept.weight / kept.weight.sum()
    # Of the other policies, only one that the log covers well can show the identity.
    covered = (np.abs(mean - 1) < COVERED_GAP) & (
        weights.sum(axis=1) ** 2 > COVERED_ROWS * (weights**2).sum(axis=1)
    )
    covered[: len(targets)] = True
    pull, centred = (kept.weight * (weights - mean[:, None]))[covered], x - np.average(x, 0, kept.weight)
    flagged = np.abs(pull @ centred) > UNBALANCED * np.sqrt(pull**2 @ centred**2) + 1e-6
    return named(np.asarray(flagged.any(axis=0)) | _fixed_by_action(centred, kept), sources)


def _fixed_by_action(centred: Floats, rows: Rows) -> Bools:
    """Columns that hardly differ between two rows with the same action."""
    action = hash_ids(rows.action)
    order = np.argsort(action, kind="stable")
    pairs = np.flatnonzero(action[order][1:] == action[order][:-1])
    if len(pairs) < LEAST_ROWS:
        return np.zeros(centred.shape[1], bool)
    within = ((centred[order[pairs]] - centred[order[pairs + 1]]) ** 2).mean(axis=0) / 2
    return np.asarray(within < WITHIN_ACTION * (centred**2).mean(axis=0))


def _settles_reward(x: Floats, rows: Rows) -> Bools:
    """Off its usual value the column all but guarantees an otherwise uncommon reward, whatever the action."""
    ordered = np.sort(rows.reward)
    usual = ordered[len(ordered) // 2]
    unusual = rows.reward != usual
    if unusual.mean() > 0.5:
        return np.zeros(x.shape[1], bool)
    off = x != np.median(x, axis=0)
    count, hits = off.sum(axis=0), off[unusual].sum(axis=0)
    sure = (count >= SETTLING_ROWS) & (hits >= SETTLING_SHARE * count)
    for column in np.flatnonzero(sure):
        # A logger that knows the right action in some contexts also always wins there.
        chosen = rows[off[:, column]]
        sure[column] = (
            np.median(chosen.propensity) < EXPLORING and len(np.unique(chosen.unit)) >= SETTLING_ROWS
        )
    return np.asarray(sure)


def _moves_with_action(centred: Floats, rows: Rows) -> Bools:
    """With true propensities, nothing known beforehand correlates with a weighted function of the action.

    The function tried is the action's mean reward, taken from the other half of the rows.
    """
    none = np.zeros(centred.shape[1], bool)
    if rows.action.as_ids() is None or not centred.size:
        return none
    action, eligible, count = rows.action.codes, rows.contexts.eligible, len(rows.action.vocabulary)
    weight = rows.weight / (rows.propensity * (count if eligible is None else eligible.sizes))
    mean_weight, effective = weight.sum() / rows.weight.sum(), weight.sum() ** 2 / (weight @ weight)
    if abs(mean_weight - 1) > EVEN_GAP or effective < EVEN_ROWS * len(rows):
        return none  # too little exploration for the identity to show
    half, pull = mix(rows.unit) % 2 == 0, np.zeros(len(rows))
    reward = rows.reward - rows.reward.mean()
    for side in (half, ~half):
        worth = np.bincount(action[~side], reward[~side], count) / (
            np.bincount(action[~side], minlength=count) + LEAST_SIDE
        )
        usual = (
            worth.mean()
            if eligible is None
            else np.bincount(eligible.owners(), worth[eligible.codes]) / eligible.sizes
        )
        pull[side] = (weight * (worth[action] - usual))[side]
    units = np.unique(rows.unit, return_inverse=True)[1]
    totals = np.array([np.bincount(units, pull * column) for column in centred.T])
    return np.asarray(np.abs(totals.sum(axis=1)) > (SURE - 0.5) * np.linalg.norm(totals, axis=1))
