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
from offpolicy.evaluation.targets import OfLogger, OfProbabilities, Target
from offpolicy.logs.log import LogData, Need
from offpolicy.logs.rows import Rows
from offpolicy.logs.slates import Slots

CASCADE, WHOLE, PER_POSITION, PSEUDO_INVERSE = "cascade", "whole-slate", "per-position", "pseudo-inverse"
ASSUMPTIONS = {
    CASCADE: "a position's reward may depend on the items above it, but not on those below",
    WHOLE: "nothing about how the items of a slate act on each other",
    PER_POSITION: "a position's reward does not depend on its neighbours",
    PSEUDO_INVERSE: "a slate's reward is a sum of effects, one for each item in its position",
}
JUDGED_ROWS = 30
"""Effective rows. With fewer, a position's estimate is looser than bounds on its reward are."""
TELLING_SLATES = 20
"""With an unusual reward, to see whether it is the slate's or a position's."""


def slots_of(rows: Rows) -> Slots:
    assert rows.contexts.slate is not None and rows.contexts.position is not None
    return Slots(rows.contexts.slate, rows.contexts.position)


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


def pseudo_inverse_of_ranking(in_place: Floats, in_slate: Floats, offers: Floats, slots: Slots) -> Floats:
    """For a logger that ranks uniformly, from the policy's chance of each row's item there, and anywhere."""
    placed, shared = (np.bincount(slots.index, chances)[slots.index] for chances in (in_place, in_slate))
    left = offers - slots.length
    overlap = np.where(left > 0, (shared - slots.length) / left.clip(min=1), -1)
    return np.asarray(1 + (offers - 1) * (placed + overlap))


def _offers(rows: Rows) -> Floats:
    offers = rows.contexts.eligible
    return np.full(len(rows), len(rows.action.vocabulary)) if offers is None else offers.sizes


@dataclass(frozen=True)
class SlateWeights:
    kind: str
    is_ranking: bool = False
    """Whether the logger ranks uniformly, so that its marginal chances are known."""
    depths: Mapping[str, int] = field(default_factory=dict)
    """For each policy whose lower positions the log cannot judge, how many it can."""

    @property
    def allows_model(self) -> bool:
        """Whether a model of each item's reward may serve as the control variate."""
        return self.kind in (CASCADE, PER_POSITION)

    def view(self, rows: Rows) -> Rows:
        """As a policy is to see them: without the logged items above, it gives its marginal chances."""
        return (
            rows
            if self.kind in (CASCADE, WHOLE)
            else replace(rows, contexts=replace(rows.contexts, above=None))
        )

    def beyond(self, name: str, rows: Rows) -> Bools | None:
        assert rows.contexts.position is not None
        return rows.contexts.position >= self.depths[name] if name in self.depths else None

    def _ratio(self, rows: Rows, chance: Floats) -> Floats:
        """A marginal chance over a propensity given the items above misses the slates that had the item
        higher up. That shortfall counts as never tried, unless the logger's own marginal is known.
        """
        is_marginal = self.is_ranking and self.kind in (PER_POSITION, PSEUDO_INVERSE)
        return chance * _offers(rows) if is_marginal else chance / rows.propensity

    def weights(
        self, target: Target, rows: Rows, chance: Floats, draws: Floats
    ) -> tuple[Floats, Floats | float]:
        """Of each row's reward, and of a model's expectation there (Kiyohara and others, 2022)."""
        if isinstance(target, OfLogger):
            return chance / rows.propensity, 1.0
        ratio = self._ratio(rows, chance)
        if self.kind == PER_POSITION:
            return ratio, 1.0
        slots = slots_of(rows)
        if self.kind == CASCADE:
            return cascade(ratio, slots)
        if self.kind == WHOLE:
            return cascade(ratio, slots)[0][slots.at(slots.length - 1)], 1.0
        if not self.is_ranking:
            return pseudo_inverse(ratio, slots), 1.0
        anywhere = chance.copy()
        for shift in range(1, int(slots.length.max())):
            moved = replace(rows, action=rows.action[slots.at((slots.rank + shift) % slots.length)])
            anywhere += np.where(shift < slots.length, target.chances(moved, draws)[0], 0)
        return pseudo_inverse_of_ranking(chance, anywhere, _offers(rows), slots), 1.0

    def ceilings(self, name: str, target: Target, sample: Rows) -> dict[str, float]:
        """A logger that ranks uniformly leaves untried only the items that it lacks. A policy's probability
        on those shows in its mean ratio for each item and position, which varies far less than a product.
        """
        position, items = sample.contexts.position, len(sample.action.vocabulary)
        assert position is not None
        if sample.contexts.eligible is not None or not self.is_ranking:
            return {}
        ratio = self._ratio(sample, target.chances(self.view(sample), uniform(sample.contexts.number, 0))[0])
        cells, size = position * items + sample.action.codes, (int(position.max()) + 1) * items
        means = np.bincount(cells, ratio, size) / np.bincount(cells, minlength=size).clip(min=1)
        missing = (1 - means.reshape(-1, items).mean(axis=1)).clip(min=0)
        return {name: float(missing.cumsum().mean() if self.kind == CASCADE else missing.sum())}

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


def _rewards_are_the_slates(sample: Rows) -> bool:
    """Whether every row of a slate has the same reward, or only its top has any."""
    slots, reward = slots_of(sample), sample.reward
    lower, unusual = slots.rank > 0, reward != np.median(reward[slots.top])
    if np.count_nonzero(unusual[slots.top][lower]) < TELLING_SLATES:
        return False
    return bool((reward == reward[slots.top]).all() or not reward[lower].any())


def _draws_apart(sample: Rows) -> bool:
    """Whether no position had on offer an item of the one above it."""
    slots, offers = slots_of(sample), sample.contexts.eligible
    lower = np.flatnonzero(slots.rank > 0)
    return (
        offers is not None
        and not offers[lower].holds(sample.action[slots.at(slots.rank[lower] - 1, lower)]).any()
    )


def _ranks_uniformly(sample: Rows, marginal: bool) -> bool:
    left = _offers(sample) - (0 if marginal else slots_of(sample).rank)
    return bool(np.allclose(sample.propensity * left, 1, rtol=0.02))


def _moments(targets: Mapping[str, Target], positions: int, rows: Rows) -> Floats:
    """For each policy and position, the sum of the cascade's weights and of their squares."""
    assert rows.contexts.position is not None
    slots, draws = slots_of(rows), uniform(rows.contexts.number, 0)
    weights = [
        rows.weight * cascade(one.chances(rows, draws)[0] / rows.propensity, slots)[0]
        for one in targets.values()
    ]
    return np.array(
        [[np.bincount(rows.contexts.position, w**power, positions) for power in (1, 2)] for w in weights]
    )


def _depths(log: LogData, targets: Mapping[str, Target]) -> dict[str, int]:
    """From the weights alone, never from the rewards. The top is always left to the usual rules."""
    targets = {name: one for name, one in targets.items() if not isinstance(one, OfLogger)}
    need, positions = Need.of_all(one.need for one in targets.values()), len(log.roles.positions)
    moments = log.total(partial(_moments, targets, positions), need) if targets else None
    if moments is None:
        return {}
    judged = moments[:, 0] ** 2 / moments[:, 1].clip(min=1e-300) >= JUDGED_ROWS
    return {
        name: int(row.argmin()) for name, row in zip(targets, judged, strict=True) if row[0] and not row.all()
    }


def slate_weights(
    log: LogData, sample: Rows, asked: str | None, targets: Mapping[str, Target]
) -> SlateWeights | None:
    if not log.space.is_ranked:
        require(asked is None, f"`--estimator {asked}` is for slates. Name them with --slate and --position.")
        return None
    marginal, has_slates = log.roles.marginal, "slate" in log.roles.columns
    by_slate = has_slates and (log.pieces[0].source.slate_rewards or _rewards_are_the_slates(sample))
    apart = has_slates and _draws_apart(sample)
    is_ranking = not apart and _ranks_uniformly(sample, marginal)
    given = any(isinstance(one, OfProbabilities) for one in targets.values())
    kind = asked or (CASCADE if not marginal else PER_POSITION)
    if by_slate and not asked:
        kind = PSEUDO_INVERSE if apart or marginal else WHOLE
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
        kind != PSEUDO_INVERSE or apart or (has_slates and not given and is_ranking),
        f"`--estimator {PSEUDO_INVERSE}`, which a reward of the whole slate may call for, needs --slate and "
        "a logger that had different items on offer in each position; or one that ranked uniformly, and "
        "the policy itself.",
    )
    return SlateWeights(kind, is_ranking, _depths(log, targets) if kind == CASCADE else {})
