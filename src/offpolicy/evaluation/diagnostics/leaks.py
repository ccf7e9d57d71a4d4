"""Detect leakage: features that were recorded after the action, and so can fake a lift.

There are three searches. `outcome_features` finds features that give the reward away or respond to the
action, and `_features_predicting_action` those that reveal the action. Both get a warning. The more sensitive
`action_dependent_features` only keeps a feature out of the reward model.
"""

from dataclasses import replace

import numpy as np

from offpolicy.data.arrays import Bools, Floats
from offpolicy.data.cells.kinds import Kinds
from offpolicy.data.hashing import hash_ids, mix, uniform
from offpolicy.data.notices import Notice
from offpolicy.evaluation.diagnostics.columns import (
    COLUMN_Z,
    MIN_GROUP_ROWS,
    feature_matrix,
    flagged_features,
    independent_draws,
)
from offpolicy.evaluation.diagnostics.propensities import ROUNDING_TOLERANCE
from offpolicy.evaluation.variance import cluster_sums
from offpolicy.logs.batches.rows import Rows
from offpolicy.logs.design.design import Design
from offpolicy.models.encoding.paired import entries

OUTCOME_AS_FEATURE = "outcome-as-feature"
"""The code of the warning."""
MIN_ROWS = 50
"""Fewer rows than this say nothing about a feature."""
TESTED_ACTIONS = 10
"""This many of the most common actions are tested. Rarer ones cost time, and have too few rows to tell."""
STAKES = (0.01, 0.05, 0.25, 0.7)
"""The shares of its wealth that a betting test stakes on each row. Each is tried."""
FALSE_ALARM_RATE = 1e-4
"""The probability that any of the betting tests rejects, if no feature leaks."""
GIVEAWAY_CORRELATION = 0.95
"""A correlation with the reward that nothing known before the action reaches."""
GUARANTEE_ROWS = 15
"""A column must guarantee an unusual reward on this many rows and units, to count as giving it away."""
NEARLY_ALWAYS = 0.99
"""The share of the rows from which something counts as always happening."""
EXPLORING_PROPENSITY = 0.7
"""Rows whose median propensity is below this come from a logger that explored there."""
EVEN_WEIGHT_GAP = 0.05
"""A log explores evenly only if the uniform policy's mean importance weight is this near 1."""
EVEN_EFFECTIVE_SHARE = 0.3
"""A log explores evenly only if the uniform policy's effective rows are this share of all the rows."""
IMBALANCE_Z = 3.5
"""The standard errors at which a feature is kept from the reward model. A false alarm only widens an
interval, so this is lower than `COLUMN_Z`."""
COVERED_WEIGHT_GAP = 0.1
"""A log covers a policy well only if the policy's mean importance weight is this near 1."""
COVERED_ROWS = 100
"""A log covers a policy well only if the policy has more than this many effective rows."""
WITHIN_ACTION_SHARE = 0.1
"""A column with under this share of its variance left within each action describes the action."""


def leak_notices(rows: Rows, kinds: Kinds, design: Design, trusts_propensities: bool) -> list[Notice]:
    """Warn of each feature that seems to have been recorded after the action.

    Args:
        rows: A sample of the log.
        kinds: The features to test, each with its kind.
        design: The design of the log.
        trusts_propensities: Whether the propensities can be taken as true, which one of the tests needs.
    """
    leaking = set(outcome_features(rows, kinds))
    if trusts_propensities:
        leaking.update(_features_predicting_action(rows, kinds, design))
    return [
        Notice(
            OUTCOME_AS_FEATURE,
            f'"{name}" looks like an outcome of the action, not something known before it. '
            f"If so, the lift is not real: pass `--outcomes {name}` or `--ignore {name}`.",
        )
        for name in kinds
        if name in leaking
    ]


def _common_actions(rows: Rows) -> list[int]:
    """Return the codes of the `TESTED_ACTIONS` most common actions."""
    return list(np.argsort(-np.bincount(rows.action.codes))[:TESTED_ACTIONS])


def _features_predicting_action(rows: Rows, kinds: Kinds, design: Design) -> list[str]:
    """Return the features that predict the action better than the propensities do, by a betting test.

    Given anything that was known beforehand, 1(action) / propensity has a mean of at most 1. So a gambler who
    bets on an action at those odds, wherever a column is high or low, seldom gets rich (Ville, 1939). That
    holds however little the logger explored.
    """
    kinds = {name: kind for name, kind in kinds.items() if kind != "per-action"}
    if not kinds or len(rows) < MIN_ROWS or rows.action.as_ids() is None:
        return []
    keep_probability = rows.weight / rows.weight.max()  # thinning by this undoes any down-sampling
    rows = independent_draws(rows[uniform(rows.key, 0) < keep_probability], design)
    if len(rows) < MIN_ROWS:
        return []
    rows, features, column_features = feature_matrix(rows, kinds)

    # Each column gives four sets of rows to bet on, so `bets` has shape (rows, 4 × columns).
    row_sets = [*_top_half_and_quarter(features), *_top_half_and_quarter(-features)]
    bets = np.column_stack(row_sets).astype(np.float32)
    # The odds are lowered by as much as rounding may have lowered the propensities.
    has_two_decimals = np.allclose(rows.propensity, rows.propensity.round(2))
    max_propensity = rows.propensity * (1 + ROUNDING_TOLERANCE) + (0.005 if has_two_decimals else 0.0)
    payoffs = np.array([rows.action.codes == code for code in _common_actions(rows)]) / max_propensity
    log_growth = np.vstack([np.log1p(stake * (payoffs - 1)) for stake in STAKES]).astype(np.float32)

    gambler_count = len(log_growth) * max(bets.shape[1], 1)
    gets_rich = log_growth @ bets > np.log(gambler_count / FALSE_ALARM_RATE)
    flagged = gets_rich.any(axis=0).reshape(len(row_sets), -1).any(axis=0)
    return flagged_features(flagged, column_features)


def _top_half_and_quarter(features: Floats) -> tuple[Bools, Bools]:
    """Mark in each column the rows above its median, and the rows above the median of those."""
    ordered = np.sort(features, axis=0)
    is_high = features > ordered[len(features) // 2]
    middle_of_high = len(features) - 1 - is_high.sum(axis=0) // 2
    return is_high, features > ordered[middle_of_high, np.arange(features.shape[1])]


def outcome_features(rows: Rows, kinds: Kinds) -> list[str]:
    """Return the features that look like outcomes: they give the reward away, or respond to the action."""
    if not kinds or len(rows) < MIN_ROWS or rows.reward.min() == rows.reward.max():
        return []
    per_action = [name for name, kind in kinds.items() if kind == "per-action"]
    outcomes = {name for name in per_action if _is_per_action_outcome(rows, name)}

    rows, features, column_features = feature_matrix(rows, kinds)
    centred = features - features.mean(axis=0)
    reward = rows.reward - rows.reward.mean()
    correlation = reward @ centred / (np.linalg.norm(centred, axis=0) * np.linalg.norm(reward) + 1e-30)
    flagged = (np.abs(correlation) > GIVEAWAY_CORRELATION) | _guarantees_reward(features, rows)
    is_correlated = np.abs(correlation) * np.sqrt(len(rows)) > COLUMN_Z
    flagged[is_correlated] |= _responds_to_action(centred[:, is_correlated], rows)
    outcomes.update(flagged_features(flagged, column_features))
    return [name for name in kinds if name in outcomes]


def _is_per_action_outcome(rows: Rows, name: str) -> bool:
    """Return whether a per-action feature gives the reward away, or is given only for the logged action."""
    row_of_entry, codes, values = entries(rows.contexts.features[name], rows.action.vocabulary)
    is_taken = codes == rows.action.codes[row_of_entry]
    if is_taken.sum() < MIN_ROWS:
        return False
    taken_values = values[is_taken]
    reward = rows.reward[row_of_entry[is_taken]]
    both_vary = np.ptp(taken_values) and np.ptp(reward)
    if both_vary and abs(np.corrcoef(taken_values, reward)[0, 1]) > GIVEAWAY_CORRELATION:
        return True
    logger_explored = np.median(rows.propensity[row_of_entry]) < EXPLORING_PROPENSITY
    return bool(is_taken.mean() > NEARLY_ALWAYS and logger_explored)


def _guarantees_reward(features: Floats, rows: Rows) -> Bools:
    """Mark the columns that, when off their median, all but guarantee an otherwise uncommon reward.

    The size of a basket, which is 0 unless there was a purchase, is such a column.
    """
    median_reward = np.sort(rows.reward)[len(rows) // 2]
    is_unusual = rows.reward != median_reward
    if is_unusual.mean() > 0.5:
        return np.zeros(features.shape[1], bool)
    is_off_median = features != np.median(features, axis=0)
    off_rows = is_off_median.sum(axis=0)
    rewarded_rows = is_off_median[is_unusual].sum(axis=0)
    flagged = (off_rows >= GUARANTEE_ROWS) & (rewarded_rows >= NEARLY_ALWAYS * off_rows)
    for column in np.flatnonzero(flagged):
        # A logger that knows the right action in some contexts also always wins there, but does not explore.
        suspects = rows[is_off_median[:, column]]
        logger_explored = np.median(suspects.propensity) < EXPLORING_PROPENSITY
        flagged[column] = logger_explored and len(np.unique(suspects.unit)) >= GUARANTEE_ROWS
    return np.asarray(flagged)


def _responds_to_action(centred: Floats, rows: Rows) -> Bools:
    """Mark the columns that are higher, or lower, after a better action. `centred` has column means of 0.

    Once the rows are reweighted to a uniform choice, nothing known beforehand correlates with any function
    of the action. The function tested is the action's mean reward, estimated on the other half of the units.
    """
    nothing = np.zeros(centred.shape[1], bool)
    if rows.action.as_ids() is None or not centred.size:
        return nothing
    action = rows.action.codes
    action_count = len(rows.action.vocabulary)
    eligible = rows.contexts.eligible
    weight = rows.weight / (rows.propensity * (action_count if eligible is None else eligible.sizes))
    mean_weight = weight.sum() / rows.weight.sum()
    effective_rows = weight.sum() ** 2 / (weight @ weight)
    if abs(mean_weight - 1) > EVEN_WEIGHT_GAP or effective_rows < EVEN_EFFECTIVE_SHARE * len(rows):
        return nothing  # too little exploration for the identity to show

    reward = rows.reward - rows.reward.mean()
    in_first_half = mix(rows.unit) % 2 == 0
    weighted_advantage = np.zeros(len(rows))
    for tested in (in_first_half, ~in_first_half):
        shrunk_counts = np.bincount(action[~tested], minlength=action_count) + MIN_GROUP_ROWS
        action_value = np.bincount(action[~tested], reward[~tested], action_count) / shrunk_counts
        if eligible is None:
            uniform_value = action_value.mean()
        else:
            uniform_value = np.bincount(eligible.owners(), action_value[eligible.codes]) / eligible.sizes
        weighted_advantage[tested] = (weight * (action_value[action] - uniform_value))[tested]
    by_unit = cluster_sums(rows.unit, weighted_advantage * centred.T)
    return np.asarray(np.abs(by_unit.sum(axis=1)) > (COLUMN_Z - 0.5) * np.linalg.norm(by_unit, axis=1))


def action_dependent_features(rows: Rows, kinds: Kinds, target_probabilities: list[Floats]) -> list[str]:
    """Return the features that may depend on the action taken, such as its price, by a balance test.

    With true propensities, no policy's importance weight correlates with what was known beforehand. The
    policies tested are the targets, the uniform policy, and always taking one of the most common actions.

    Args:
        rows: A sample of the log.
        kinds: The features to test, each with its kind.
        target_probabilities: For each policy under evaluation, its probability of each row's logged action.
    """
    if not kinds or len(rows) < MIN_ROWS:
        return []
    probabilities = list(target_probabilities)
    if actions := rows.action.as_ids():
        eligible = rows.contexts.eligible
        choices = np.full(len(rows), len(actions.vocabulary)) if eligible is None else eligible.sizes
        probabilities.append(1 / choices)
        probabilities += [actions.codes == code for code in _common_actions(rows)]
    # The probabilities ride on the rows, so that they are thinned along with them.
    rows = replace(rows, targets={"probabilities": np.column_stack(probabilities)})
    rows, features, column_features = feature_matrix(rows, kinds)
    weights = (rows.targets["probabilities"] / rows.propensity[:, None]).T  # shape (policies, rows)
    mean_weight = weights @ rows.weight / rows.weight.sum()

    # A policy other than a target can show the identity only if the log covers it well.
    has_enough_rows = weights.sum(axis=1) ** 2 > COVERED_ROWS * (weights**2).sum(axis=1)
    is_tested = (np.abs(mean_weight - 1) < COVERED_WEIGHT_GAP) & has_enough_rows
    is_tested[: len(target_probabilities)] = True

    centred_weights = (rows.weight * (weights - mean_weight[:, None]))[is_tested]
    centred = features - np.average(features, 0, rows.weight)
    standard_errors = np.sqrt(centred_weights**2 @ centred**2)
    is_imbalanced = np.abs(centred_weights @ centred) > IMBALANCE_Z * standard_errors + 1e-6
    flagged = np.asarray(is_imbalanced.any(axis=0)) | _determined_by_action(centred, rows)
    return flagged_features(flagged, column_features)


def _determined_by_action(centred: Floats, rows: Rows) -> Bools:
    """Mark the columns that hardly differ between two rows with the same action."""
    action = hash_ids(rows.action)
    order = np.argsort(action, kind="stable")
    pairs = np.flatnonzero(action[order][1:] == action[order][:-1])  # neighbours with the same action
    if len(pairs) < MIN_ROWS:
        return np.zeros(centred.shape[1], bool)
    variance_within = ((centred[order[pairs]] - centred[order[pairs + 1]]) ** 2).mean(axis=0) / 2
    return np.asarray(variance_within < WITHIN_ACTION_SHARE * (centred**2).mean(axis=0))
