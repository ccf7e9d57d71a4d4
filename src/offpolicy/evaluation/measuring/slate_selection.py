"""Choose the importance weights for a log of slates: those asked for, or those that assume the least."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from offpolicy.data.arrays import Floats
from offpolicy.errors import require
from offpolicy.evaluation.baselines import AGAINST
from offpolicy.evaluation.diagnostics.slates import (
    eligible_counts,
    has_independent_positions,
    is_slate_outcome,
    items_below_matter,
    slots_of,
)
from offpolicy.evaluation.slate_weights import (
    CASCADE,
    MARGINAL_KINDS,
    PER_POSITION,
    PSEUDO_INVERSE,
    WHOLE_SLATE,
    SlateWeights,
    cascade,
)
from offpolicy.evaluation.targets import LoggerTarget, ProbabilityTarget, Target, fixed_draws
from offpolicy.logs.batches.rows import REWARD, Rows
from offpolicy.logs.log import LogData, NeededColumns

MIN_POSITION_ROWS = 30
"""With fewer effective rows, a position's estimate is looser than plain bounds on its reward are."""
MIN_WHOLE_SLATES = 400
"""With this many effective slates, a policy gets whole-slate weights, which assume nothing."""


def choose_slate_weights(
    log: LogData, sample: Rows, requested: str | None, targets: Mapping[str, Target]
) -> SlateWeights | None:
    """Choose how to weight a log's slates, or refuse the way that was requested.

    Args:
        log: The log.
        sample: A sample of its slates.
        requested: The kind of weights that the user asked for, if any.
        targets: Every policy that will be measured, by its key.

    Returns:
        The weights, or None if this is not a log of slates.
    """
    if not log.space.is_slate:
        require(
            requested is None,
            f"`--estimator {requested}` is for slates. Name them with --slate and --position.",
        )
        return None
    is_marginal = log.roles.marginal
    has_slate_ids = "slate" in log.roles.columns
    has_slate_rewards = has_slate_ids and (
        log.pieces[0].source.slate_rewards or is_slate_outcome(sample, sample.reward)
    )
    is_independent = has_independent_positions(sample)
    ranks_uniformly = not is_independent and _ranks_uniformly(sample, is_marginal)
    has_probability_target = any(isinstance(target, ProbabilityTarget) for target in targets.values())
    allows_pseudo_inverse = is_independent or (
        has_slate_ids and ranks_uniformly and not has_probability_target
    )

    kind = requested or _default_kind(sample, is_marginal, has_slate_rewards, is_independent)
    require(
        not has_slate_rewards or kind in (WHOLE_SLATE, PSEUDO_INVERSE),
        f"These rewards are of whole slates, so they need `--estimator {WHOLE_SLATE}` or `--estimator "
        f"{PSEUDO_INVERSE}`.",
    )
    require(
        not is_marginal or kind in MARGINAL_KINDS,
        f"`--estimator {kind}` needs each item's propensity given those above it, which --marginal says is "
        "not logged.",
    )
    require(
        kind != PER_POSITION or is_marginal or is_independent or not has_probability_target,
        f"`--estimator {kind}` needs the target's marginal probabilities. Pass the policy itself, or "
        "marginal probabilities with --marginal.",
    )
    require(
        kind != PSEUDO_INVERSE or allows_pseudo_inverse,
        f"`--estimator {PSEUDO_INVERSE}`, which a reward of the whole slate may call for, needs --slate and "
        "a logger that had different eligible items in each position; or one that ranked uniformly, and "
        "the policy itself.",
    )

    if is_marginal:
        outcome_kind = PSEUDO_INVERSE if allows_pseudo_inverse else None
    else:
        outcome_kind = PSEUDO_INVERSE if kind == PSEUDO_INVERSE else WHOLE_SLATE
    weights = SlateWeights(
        kind,
        ranks_uniformly,
        slate_outcomes=_slate_outcomes(sample, kind) if has_slate_ids else {},
        outcome_kind=outcome_kind,
        has_baseline_policy=AGAINST in targets,
    )
    if kind != CASCADE:
        return weights
    return _with_cascade_depths(weights, log, targets, may_use_whole_slates=requested is None)


def _default_kind(sample: Rows, is_marginal: bool, has_slate_rewards: bool, is_independent: bool) -> str:
    """Return the kind of weights that suits a log's rewards and propensities."""
    if has_slate_rewards:
        return PSEUDO_INVERSE if is_independent or is_marginal else WHOLE_SLATE
    if is_marginal:
        return PER_POSITION
    return WHOLE_SLATE if items_below_matter(sample, sample.reward) else CASCADE


def _ranks_uniformly(sample: Rows, is_marginal: bool) -> bool:
    """Return whether every propensity is 1 over the number of items that were left to draw from."""
    remaining = eligible_counts(sample) - (0 if is_marginal else slots_of(sample).rank)
    return bool(np.allclose(sample.propensity * remaining, 1, rtol=0.02))


def _slate_outcomes(sample: Rows, kind: str) -> dict[str, bool]:
    """Find the other outcomes that belong to the whole slate, or that depend on the items below.

    Returns:
        For the role of each such outcome, whether its value is logged only on the top row.
    """
    is_below_top = slots_of(sample).rank > 0
    is_top_only = {}
    for role, outcome in sample.outcomes.items():
        if role == REWARD:
            continue
        if is_slate_outcome(sample, outcome, min_slates=1):
            is_top_only[role] = not outcome[is_below_top].any()
        elif kind == CASCADE and items_below_matter(sample, outcome):
            is_top_only[role] = False
    return is_top_only


def _with_cascade_depths(
    weights: SlateWeights, log: LogData, targets: Mapping[str, Target], may_use_whole_slates: bool
) -> SlateWeights:
    """Find which policies can do without the cascade's assumption, and how deep it can judge the others."""
    whole_slate_policies = set()
    judged_depths = {}
    for key, effective_sizes in _effective_sizes(log, targets).items():
        is_judged = effective_sizes[:-1] >= MIN_POSITION_ROWS
        if may_use_whole_slates and effective_sizes[-1] >= MIN_WHOLE_SLATES:
            whole_slate_policies.add(key)
        elif is_judged[0] and not is_judged.all():  # too few rows even at the top is for `overlap.py` to say
            judged_depths[key] = int(is_judged.argmin())
    return replace(weights, judged_depths=judged_depths, whole_slate_policies=frozenset(whole_slate_policies))


def _effective_sizes(log: LogData, targets: Mapping[str, Target]) -> dict[str, Floats]:
    """Return each policy's effective rows at each position, followed by its effective whole slates.

    This takes a pass over the log. It uses no reward, so choices made by it cannot favour a lucky result.
    """
    targets = {key: target for key, target in targets.items() if not isinstance(target, LoggerTarget)}
    if not targets:
        return {}
    need = NeededColumns.of_all(target.need for target in targets.values())
    moments = log.total(partial(_weight_moments, targets, len(log.roles.positions)), need)
    if moments is None:
        return {}
    return dict(zip(targets, moments[:, 0] ** 2 / moments[:, 1].clip(min=1e-300), strict=True))


def _weight_moments(targets: Mapping[str, Target], position_count: int, rows: Rows) -> Floats:
    """Sum each policy's cascade weights and their squares in one batch, by position.

    The result has shape (policies, 2, positions + 1). The last entry is for whole slates, whose weight is
    that of their bottom row.
    """
    assert rows.contexts.position is not None
    slots = slots_of(rows)
    draws = fixed_draws(rows)
    is_bottom = slots.rank == slots.length - 1
    bins = np.append(rows.contexts.position, np.full(is_bottom.sum(), position_count))
    moments = []
    for target in targets.values():
        ratio = target.probabilities(rows, draws)[0] / rows.propensity
        weight = rows.weight * cascade(ratio, slots)[0]
        weight = np.append(weight, weight[is_bottom])
        moments.append([np.bincount(bins, weight**power, position_count + 1) for power in (1, 2)])
    return np.array(moments)
