"""What can pass for lift: loggers that saw different worlds, and outcomes used as features."""

from dataclasses import replace

import numpy as np

from offpolicy.data.arrays import Bools, Column, Floats, dense
from offpolicy.data.cells import times
from offpolicy.data.cells.parse import DATES, Kind, Kinds
from offpolicy.data.hashing import hash_ids, mix
from offpolicy.data.ids import Vocabulary
from offpolicy.data.notices import Notice, listed
from offpolicy.logs.rows import Rows
from offpolicy.models.features import Encoder
from offpolicy.models.paired import entries

SURE = 5.0
"""Standard errors. High, because every column is tried."""
MOST_CELLS = 10_000_000
CONTEXTS_DIFFER = "contexts-differ"
OUTCOME_AS_FEATURE = "outcome-as-feature"
UNBALANCED = 3.5
"""Standard errors at which a feature is kept from the reward model. A false alarm only widens an interval."""
LEAST_ROWS = 50
"""To say anything about a feature."""
LEAST_SIDE = 20
"""Rows of a logger, of a category's value or of an action, below which a mean is mostly noise."""
RARE_VALUE = 200
"""A category's value is looked at if one row in this many has it."""
COMPARED_LOGGERS, TRIED_ACTIONS = 20, 10
"""The commonest of each. The cost grows with them, and rarer ones have too few rows to show anything."""
NOTABLE_GAP = 0.2
"""In standard deviations: a small effect, by Cohen's convention."""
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


def _columns(rows: Rows, kinds: Kinds) -> tuple[Rows, Floats, list[str]]:
    """The encoded features of as many rows as fit, without the constant and the rarest categories."""
    features = dict(rows.contexts.features)
    if rows.contexts.item is not None:
        features, kinds = features | {"item": rows.contexts.item.texts()}, {**kinds, "item": "category"}
    encoder = Encoder.fit(features, kinds, len(rows), least=max(len(rows) // RARE_VALUE, LEAST_SIDE))
    thin = slice(None, None, max(len(rows) * encoder.width // MOST_CELLS, 1))
    return rows[thin], dense(encoder.encode(features, len(rows))[thin])[:, 1:], encoder.sources[1:]


def _named(flagged: Bools, sources: list[str]) -> list[str]:
    return list(dict.fromkeys(source for source, flag in zip(sources, flagged, strict=True) if flag))


def _is_date(kind: Kind, column: Column) -> bool:
    return kind in DATES or (kind == "category" and times.is_written_out(column.drop_null()[:1]))


def audiences(rows: Rows, kinds: Kinds, loggers: Vocabulary) -> list[Notice]:
    """Whether the loggers saw different contexts. Dates are left to `periods.py`."""
    kinds = {name: kind for name, kind in kinds.items() if not _is_date(kind, rows.contexts.features[name])}
    if len(loggers) < 2 or not (kinds or rows.contexts.item):
        return []
    rows = rows[np.unique(mix(rows.unit) ^ mix(rows.logger, 1), return_index=True)[1]]
    sizes = np.bincount(rows.logger)
    kept, x, sources = _columns(rows, kinds)
    flagged = np.zeros(len(sources), bool)
    for code in np.argsort(-sizes)[:COMPARED_LOGGERS]:
        if LEAST_SIDE <= sizes[code] <= len(rows) - LEAST_SIDE:
            own = kept.logger == code
            flagged |= _differs(x, own, NOTABLE_GAP) & ~_due_to_actions(x, own, kept)
    message = (
        f"The loggers saw different contexts ({listed(_named(flagged, sources))}), so each lift comes from "
        "that logger's own rows, where an easier audience cannot pass for one."
    )
    return [Notice(CONTEXTS_DIFFER, message)] if flagged.any() else []


def _differs(x: Floats, side: Bools, size: float) -> Bools:
    """Columns whose mean differs between the sides surely, and by at least `size` standard deviations."""
    if side.all() or not side.any():
        return np.zeros(x.shape[1], bool)
    gap = np.abs(x[side].mean(axis=0, dtype=float) - x[~side].mean(axis=0, dtype=float))
    least = max(size, SURE * np.sqrt(1 / side.sum() + 1 / (~side).sum()))
    return np.asarray(gap > least * x.std(axis=0, dtype=float) + 1e-6)


def _due_to_actions(x: Floats, own: Bools, rows: Rows) -> Bools:
    """A column that describes the chosen action differs between loggers on the very same traffic.

    Its gap, unlike a context's, closes once a logger's rows are reweighted to the mixture of all loggers.
    """
    if rows.mixture is None or not own.any():
        return np.zeros(x.shape[1], bool)
    ours, usual = x[own], x.mean(axis=0, dtype=float)
    reweighted = np.average(ours, axis=0, weights=(rows.mixture / rows.propensity)[own])
    return np.asarray(np.abs(reweighted - usual) < np.abs(ours.mean(axis=0, dtype=float) - usual) / 2)


def leaks(rows: Rows, kinds: Kinds) -> list[Notice]:
    return [
        Notice(
            OUTCOME_AS_FEATURE,
            f'"{name}" looks like an outcome of the action, not something known before it. '
            f"If so, the lift is not real: pass `--outcomes {name}` or `--ignore {name}`.",
        )
        for name in outcomes_among(rows, kinds)
    ]


def outcomes_among(rows: Rows, kinds: Kinds) -> list[str]:
    """Features that were measured after the action: they give the reward away, or move with the action."""
    if not kinds or len(rows) < LEAST_ROWS or rows.reward.min() == rows.reward.max():
        return []
    filled_in = [
        name for name, kind in kinds.items() if kind == "per-action" and _filled_in_later(rows, name)
    ]
    rows, x, sources = _columns(rows, kinds)
    centred, reward = x - x.mean(axis=0), rows.reward - rows.reward.mean()
    correlation = reward @ centred / (np.linalg.norm(centred, axis=0) * np.linalg.norm(reward) + 1e-30)
    flagged = (np.abs(correlation) > GIVES_AWAY) | _settles_reward(x, rows)
    related = np.abs(correlation) * np.sqrt(len(rows)) > SURE
    flagged[related] |= _moves_with_action(centred[:, related], rows)
    found = {*filled_in, *_named(flagged, sources)}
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
        offers = rows.contexts.eligible
        chances.append(np.full(len(rows), 1 / len(action.vocabulary)) if offers is None else 1 / offers.sizes)
        chances += [action.codes == code for code in np.argsort(-np.bincount(action.codes))[:TRIED_ACTIONS]]
    kept, x, sources = _columns(replace(rows, targets={"chances": np.column_stack(chances)}), kinds)
    weights = (kept.targets["chances"] / kept.propensity[:, None]).T
    mean = weights @ kept.weight / kept.weight.sum()
    # Of the other policies, only one that the log covers well can show the identity.
    covered = (np.abs(mean - 1) < COVERED_GAP) & (
        weights.sum(axis=1) ** 2 > COVERED_ROWS * (weights**2).sum(axis=1)
    )
    covered[: len(targets)] = True
    pull, centred = (kept.weight * (weights - mean[:, None]))[covered], x - np.average(x, 0, kept.weight)
    flagged = np.abs(pull @ centred) > UNBALANCED * np.sqrt(pull**2 @ centred**2) + 1e-6
    return _named(np.asarray(flagged.any(axis=0)) | _fixed_by_action(centred, kept), sources)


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
    action, offers, count = rows.action.codes, rows.contexts.eligible, len(rows.action.vocabulary)
    weight = rows.weight / (rows.propensity * (count if offers is None else offers.sizes))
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
            if offers is None
            else np.bincount(offers.owners(), worth[offers.codes]) / offers.sizes
        )
        pull[side] = (weight * (worth[action] - usual))[side]
    units = np.unique(rows.unit, return_inverse=True)[1]
    totals = np.array([np.bincount(units, pull * column) for column in centred.T])
    return np.asarray(np.abs(totals.sum(axis=1)) > (SURE - 0.5) * np.linalg.norm(totals, axis=1))
