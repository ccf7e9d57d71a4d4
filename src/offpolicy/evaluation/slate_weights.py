"""The importance weights of a slate's rows, under each assumption about users.

With ρ a row's own ratio of the policy's chance to its propensity:

    cascade          the product of ρ down to the row (McInerney and others, 2020)
    whole-slate      the product over the whole slate
    per-position     the row's ρ, with the policy's marginal chance (Li and others, 2018)
    pseudo-inverse   for a reward that is a sum over the positions (Swaminathan and others, 2017)
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise

import numpy as np

from offpolicy.data.arrays import Bools, Floats
from offpolicy.data.hashing import uniform
from offpolicy.data.notices import Notice
from offpolicy.errors import require
from offpolicy.evaluation.baselines import AGAINST
from offpolicy.evaluation.diagnostics.slates import (
    draws_apart,
    is_of_the_page,
    items_below_matter,
    offer_counts,
    slots_of,
)
from offpolicy.evaluation.targets import LoggerTarget, ProbabilityTarget, Target
from offpolicy.logs.batches.rows import REWARD, Rows
from offpolicy.logs.columns.slates import Slots
from offpolicy.logs.log import LogData, NeededColumns

CASCADE, WHOLE, PER_POSITION, PSEUDO_INVERSE = "cascade", "whole-slate", "per-position", "pseudo-inverse"
ASSUMPTIONS = {
    CASCADE: "that a position's reward may depend on the items above it, but not on those below",
    WHOLE: "nothing about how the items of a slate act on each other",
    PER_POSITION: "that a position's reward does not depend on its neighbours",
    PSEUDO_INVERSE: "that a slate's reward is a sum of effects, one for each item in its position",
}
JUDGED_ROWS = 30
"""Effective rows. With fewer, a position's estimate is looser than bounds on its reward are."""
WHOLE_SLATES = 400
"""Effective slates, from which whole-slate weights are used, and nothing is assumed."""


def cascade(ratio: Floats, slots: Slots) -> tuple[Floats, Floats]:
    """The product down to each row, and that of the rows above it."""
    prefix = np.ones(len(ratio))
    lower = np.flatnonzero(slots.rank > 0)
    lower = lower[np.argsort(slots.rank[lower].astype(np.int8), kind="stable")]
    above = slots.at(slots.rank[lower] - 1, lower)
    for start, stop in pairwise(np.cumsum(np.bincount(slots.rank[lower]))):
        prefix[lower[start:stop]] = prefix[above[start:stop]] * ratio[above[start:stop]]
    return prefix * ratio, prefix


def pseudo_inverse(ratio: Floats, slots: Slots) -> Floats:
    """For a logger that draws each position by itself."""
    return np.asarray(1 + np.bincount(slots.index, ratio - 1)[slots.index])


def pseudo_inverse_of_ranking(in_place: Floats, in_slate: Floats, eligible: Floats, slots: Slots) -> Floats:
    """For a logger that ranks uniformly, from the policy's chance of each row's item there, and anywhere."""
    placed, shared = (np.bincount(slots.index, chances)[slots.index] for chances in (in_place, in_slate))
    left = eligible - slots.length
    overlap = np.where(left > 0, (shared - slots.length) / left.clip(min=1), -1)
    return np.asarray(1 + (eligible - 1) * (placed + overlap))


@dataclass(frozen=True)
class SlateWeights:
    """How the rows of a log of slates are weighed."""

    kind: str
    is_ranking: bool = False
    """Whether the logger ranks uniformly, so that its marginal chances are known."""
    depths: Mapping[str, int] = field(default_factory=dict)
    """For each policy whose lower positions the log cannot judge, how many it can."""
    whole: frozenset[str] = frozenset()
    """The policies that get whole-slate weights whatever `kind` is, since the log has the rows for them."""
    of_the_page: Mapping[str, bool] = field(default_factory=dict)
    """The other outcomes that need the whole slate's weight, each with whether only the top row holds it."""
    page_kind: str | None = WHOLE
    """How those are weighed, or None if the propensities allow no way."""
    has_baseline: bool = False
    """Whether another policy is the baseline."""

    def kind_of(self, name: str) -> str:
        """Return the kind of weights that a policy gets."""
        return WHOLE if name in self.whole else self.kind

    def assumption(self, name: str) -> str:
        """Say what a policy's verdict assumes of users. Its baseline's weights count too."""
        return ASSUMPTIONS[
            self.kind if self.has_baseline and AGAINST not in self.whole else self.kind_of(name)
        ]

    @property
    def allows_model(self) -> bool:
        """Say whether a model of each item's reward may serve as the control variate."""
        return self.kind in (CASCADE, PER_POSITION) and not self.whole

    def view(self, rows: Rows) -> Rows:
        """Return the rows as a policy is to see them. Without the items above, it gives marginal chances."""
        if self.kind in (CASCADE, WHOLE):
            return rows
        return replace(rows, contexts=replace(rows.contexts, above=None))

    def page_weights(self, name: str, target: Target, rows: Rows, draws: Floats) -> Floats:
        """Return the weights of an outcome that belongs to the whole slate."""
        if self.page_kind is None:
            return np.zeros(len(rows))
        page = SlateWeights(self.page_kind, self.is_ranking)
        rows = page.view(rows)
        return page.weights(name, target, rows, target.probabilities(rows, draws)[0], draws)[0]

    def spread_over_the_page(self, role: str, rows: Rows) -> Floats:
        """Return an outcome with the top row's value on every row, so that its mean is that of a page."""
        outcome = rows.outcomes[role]
        return (
            np.bincount(slots_of(rows).index, outcome)[slots_of(rows).index]
            if self.of_the_page[role]
            else outcome
        )

    def beyond(self, name: str, rows: Rows) -> Bools | None:
        assert rows.contexts.position is not None
        return rows.contexts.position >= self.depths[name] if name in self.depths else None

    def _ratio(self, rows: Rows, chance: Floats) -> Floats:
        """A marginal chance over a propensity given the items above misses the slates that had the item
        higher up. That shortfall counts as never tried, unless the logger's own marginal is known.
        """
        is_marginal = self.is_ranking and self.kind in (PER_POSITION, PSEUDO_INVERSE)
        return chance * offer_counts(rows) if is_marginal else chance / rows.propensity

    def weights(
        self, name: str, target: Target, rows: Rows, chance: Floats, draws: Floats
    ) -> tuple[Floats, Floats | float]:
        """Of each row's reward, and of a model's expectation there (Kiyohara and others, 2022)."""
        if isinstance(target, LoggerTarget):
            return chance / rows.propensity, 1.0
        ratio, kind = self._ratio(rows, chance), self.kind_of(name)
        if kind == PER_POSITION:
            return ratio, 1.0
        slots = slots_of(rows)
        if kind == CASCADE:
            return cascade(ratio, slots)
        if kind == WHOLE:
            return cascade(ratio, slots)[0][slots.at(slots.length - 1)], 1.0
        if not self.is_ranking:
            return pseudo_inverse(ratio, slots), 1.0
        anywhere = chance.copy()
        for shift in range(1, int(slots.length.max())):
            moved = replace(rows, action=rows.action[slots.at((slots.rank + shift) % slots.length)])
            anywhere += np.where(shift < slots.length, target.probabilities(moved, draws)[0], 0)
        return pseudo_inverse_of_ranking(chance, anywhere, offer_counts(rows), slots), 1.0

    def ceilings(self, name: str, target: Target, sample: Rows) -> dict[str, float]:
        """A logger that ranks uniformly leaves untried only the items that it lacks. A policy's probability
        on those shows in its mean ratio for each item and position, which varies far less than a product.
        """
        position, items = sample.contexts.position, len(sample.action.vocabulary)
        assert position is not None
        if sample.contexts.eligible is not None or not self.is_ranking:
            return {}
        ratio = self._ratio(
            sample, target.probabilities(self.view(sample), uniform(sample.contexts.number, 0))[0]
        )
        cells, size = position * items + sample.action.codes, (int(position.max()) + 1) * items
        means = np.bincount(cells, ratio, size) / np.bincount(cells, minlength=size).clip(min=1)
        missing = (1 - means.reshape(-1, items).mean(axis=1)).clip(min=0)
        return {name: float(missing.cumsum().mean() if self.kind_of(name) == CASCADE else missing.sum())}

    def notices(self, name: str, positions: int) -> list[Notice]:
        if name not in self.depths:
            return []
        depth = self.depths[name]
        message = (
            f"Too few logged slates begin as the policy's do to judge more than {depth} of the {positions} "
            "positions. Below that the estimate assumes no change, and the interval allows any reward. If a "
            f"position's reward does not depend on its neighbours, `--estimator {PER_POSITION}` judges "
            "them all."
        )
        return [Notice("slates-too-long", message)]


def _ranks_uniformly(sample: Rows, marginal: bool) -> bool:
    left = offer_counts(sample) - (0 if marginal else slots_of(sample).rank)
    return bool(np.allclose(sample.propensity * left, 1, rtol=0.02))


def _moments(targets: Mapping[str, Target], positions: int, rows: Rows) -> Floats:
    """Sum each policy's cascade weights and their squares: by position, and then for whole slates."""
    assert rows.contexts.position is not None
    slots, draws, found = slots_of(rows), uniform(rows.contexts.number, 0), []
    is_last = slots.rank == slots.length - 1
    places = np.append(rows.contexts.position, np.full(is_last.sum(), positions))
    for target in targets.values():
        weight = rows.weight * cascade(target.probabilities(rows, draws)[0] / rows.propensity, slots)[0]
        weight = np.append(weight, weight[is_last])
        found.append([np.bincount(places, weight**power, positions + 1) for power in (1, 2)])
    return np.array(found)


def _effective_rows(log: LogData, targets: Mapping[str, Target]) -> dict[str, Floats]:
    """Return each policy's effective rows by position, and its effective slates. Rewards play no part."""
    targets = {name: target for name, target in targets.items() if not isinstance(target, LoggerTarget)}
    need, positions = (
        NeededColumns.of_all(target.need for target in targets.values()),
        len(log.roles.positions),
    )
    moments = log.total(partial(_moments, targets, positions), need) if targets else None
    if moments is None:
        return {}
    return dict(zip(targets, moments[:, 0] ** 2 / moments[:, 1].clip(min=1e-300), strict=True))


def _cascaded(
    weights: SlateWeights, log: LogData, targets: Mapping[str, Target], is_asked: bool
) -> SlateWeights:
    """Find how deep the cascade can judge each policy, and which policies need no cascade."""
    effective = _effective_rows(log, targets)
    whole = frozenset(name for name, rows in effective.items() if rows[-1] >= WHOLE_SLATES and not is_asked)
    judged = {name: rows[:-1] >= JUDGED_ROWS for name, rows in effective.items() if name not in whole}
    # The top is always left to the usual rules.
    depths = {name: int(enough.argmin()) for name, enough in judged.items() if enough[0] and not enough.all()}
    return replace(weights, depths=depths, whole=whole)


def _page_outcomes(sample: Rows, kind: str) -> dict[str, bool]:
    """Find the other outcomes that belong to the whole slate, or depend on the items below."""
    found, is_lower = {}, slots_of(sample).rank > 0
    for role, outcome in sample.outcomes.items():
        if role == REWARD:
            continue
        if is_of_the_page(sample, outcome, least_slates=1):
            found[role] = not outcome[is_lower].any()
        elif kind == CASCADE and items_below_matter(sample, outcome):
            found[role] = False
    return found


def slate_weights(
    log: LogData, sample: Rows, asked: str | None, targets: Mapping[str, Target]
) -> SlateWeights | None:
    """Choose the weights of a log of slates: those asked for, or those that assume the least."""
    if not log.space.is_slate:
        require(asked is None, f"`--estimator {asked}` is for slates. Name them with --slate and --position.")
        return None
    marginal, has_slates = log.roles.marginal, "slate" in log.roles.columns
    by_slate = has_slates and (log.pieces[0].source.slate_rewards or is_of_the_page(sample, sample.reward))
    apart = draws_apart(sample)
    is_ranking = not apart and _ranks_uniformly(sample, marginal)
    given = any(isinstance(one, ProbabilityTarget) for one in targets.values())
    kind = asked or (CASCADE if not marginal else PER_POSITION)
    if by_slate and not asked:
        kind = PSEUDO_INVERSE if apart or marginal else WHOLE
    elif kind == CASCADE and not asked and items_below_matter(sample, sample.reward):
        kind = WHOLE
    allows_pseudo_inverse = apart or (has_slates and not given and is_ranking)
    require(
        not by_slate or kind in (WHOLE, PSEUDO_INVERSE),
        f"These rewards are of whole slates, so they need `--estimator {WHOLE}` or `--estimator "
        f"{PSEUDO_INVERSE}`.",
    )
    require(
        not marginal or kind in (PER_POSITION, PSEUDO_INVERSE),
        f"`--estimator {kind}` needs each item's propensity given those above it, which --marginal says is "
        "not logged.",
    )
    require(
        kind != PER_POSITION or marginal or apart or not given,
        f"`--estimator {kind}` needs the target's marginal chances. Pass the policy itself, or marginal "
        "figures with --marginal.",
    )
    require(
        kind != PSEUDO_INVERSE or allows_pseudo_inverse,
        f"`--estimator {PSEUDO_INVERSE}`, which a reward of the whole slate may call for, needs --slate and "
        "a logger that had different items on offer in each position; or one that ranked uniformly, and "
        "the policy itself.",
    )
    page_kind: str | None = kind if kind == PSEUDO_INVERSE else WHOLE
    if marginal:
        page_kind = PSEUDO_INVERSE if allows_pseudo_inverse else None
    weights = SlateWeights(
        kind,
        is_ranking,
        of_the_page=_page_outcomes(sample, kind) if has_slates else {},
        page_kind=page_kind,
        has_baseline=AGAINST in targets,
    )
    return _cascaded(weights, log, targets, asked is not None) if kind == CASCADE else weights
