"""The importance weights of a slate's rows, under each assumption about how users respond.

A slate has one row for each position. Let ρ be a row's ratio of the policy's probability to the propensity.
The row's weight is then:

    cascade          the product of ρ from the top down to the row (McInerney and others, 2020)
    whole-slate      the product of ρ over the whole slate
    per-position     the row's own ρ, with the policy's marginal probability (Li and others, 2018)
    pseudo-inverse   for a reward that is a sum over the positions (Swaminathan and others, 2017)

`measuring/slate_selection.py` chooses among them.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from offpolicy.data.arrays import Bools, Floats
from offpolicy.data.notices import Notice
from offpolicy.evaluation.baselines import AGAINST
from offpolicy.evaluation.diagnostics.slates import eligible_counts, slots_of
from offpolicy.evaluation.targets import LoggerTarget, Target, logged_action_probabilities
from offpolicy.logs.batches.rows import Rows
from offpolicy.logs.columns.slates import Slots

CASCADE = "cascade"
WHOLE_SLATE = "whole-slate"
PER_POSITION = "per-position"
PSEUDO_INVERSE = "pseudo-inverse"
ASSUMPTIONS = {
    CASCADE: "that a position's reward may depend on the items above it, but not on those below",
    WHOLE_SLATE: "nothing about how the items of a slate act on each other",
    PER_POSITION: "that a position's reward does not depend on its neighbours",
    PSEUDO_INVERSE: "that a slate's reward is a sum of effects, one for each item in its position",
}
"""What each kind of weights assumes, as it continues the words "The verdict assumes"."""
MARGINAL_KINDS = (PER_POSITION, PSEUDO_INVERSE)
"""The kinds that use an item's marginal probability at its position, and not that given the items above."""


def cascade(ratio: Floats, slots: Slots) -> tuple[Floats, Floats]:
    """Compute the cascade weights (McInerney and others, 2020), from each row's ρ.

    Returns:
        For each row, the product of ρ from the top of its slate down to the row itself; and the product over
        only the rows above it.
    """
    # Along `slots.order`, each slate's rows follow one another from the top. All slates descend together.
    order = slots.order
    is_top = slots.rank[order] == 0
    has_next = np.append(~is_top[1:], False)
    product_above = np.ones(len(ratio))
    places = np.flatnonzero(is_top)
    while len(places):
        places = places[has_next[places]]
        upper_rows = order[places]
        places += 1
        product_above[order[places]] = product_above[upper_rows] * ratio[upper_rows]
    return product_above * ratio, product_above


def whole_slate(ratio: Floats, slots: Slots) -> Floats:
    """Compute for each row the product of ρ over its whole slate, which is plain IPS on slates."""
    return np.asarray(cascade(ratio, slots)[0][slots.at(slots.length - 1)])


def pseudo_inverse(ratio: Floats, slots: Slots) -> Floats:
    """Compute the pseudo-inverse weight, 1 + Σ (ρ - 1) over the slate (Swaminathan and others, 2017).

    This form holds for a logger that draws each position independently.
    """
    return np.asarray(1 + np.bincount(slots.index, ratio - 1)[slots.index])


def pseudo_inverse_of_ranking(in_place: Floats, in_slate: Floats, eligible: Floats, slots: Slots) -> Floats:
    """Compute the pseudo-inverse weight under a logger that ranks uniformly (Swaminathan and others, 2017).

    Args:
        in_place: The policy's probability of putting each row's item at that row's position.
        in_slate: Its probability of putting that item anywhere in the slate.
        eligible: The number of eligible items in each row.
        slots: The rows' slates and positions.
    """
    expected_matches = np.bincount(slots.index, in_place)[slots.index]
    expected_shared = np.bincount(slots.index, in_slate)[slots.index]
    unshown = eligible - slots.length
    overlap = np.where(unshown > 0, (expected_shared - slots.length) / unshown.clip(min=1), -1)
    return np.asarray(1 + (eligible - 1) * (expected_matches + overlap))


@dataclass(frozen=True)
class SlateWeights:
    """How the rows of one log of slates are weighted, for each policy.

    Attributes:
        kind: The kind of weights: a key of `ASSUMPTIONS`.
        ranks_uniformly: Whether the logger ranks uniformly, so that its marginal probabilities are known.
        judged_depths: For each policy whose lower positions the log cannot judge, by its key, the number of
            top positions that it can.
        whole_slate_policies: The keys of the policies that get whole-slate weights whatever `kind` is, since
            the log has enough slates for that.
        slate_outcomes: The roles of the other outcomes that need a weight for the whole slate, each with
            whether its value is logged only on the top row.
        outcome_kind: The kind of weights for those outcomes, or None if the propensities allow none.
        has_baseline_policy: Whether the baseline is another policy, which needs weights too.
    """

    kind: str
    ranks_uniformly: bool = False
    judged_depths: Mapping[str, int] = field(default_factory=dict)
    whole_slate_policies: frozenset[str] = frozenset()
    slate_outcomes: Mapping[str, bool] = field(default_factory=dict)
    outcome_kind: str | None = WHOLE_SLATE
    has_baseline_policy: bool = False

    def kind_of(self, key: str) -> str:
        """Return the kind of weights that the policy with this key gets."""
        return WHOLE_SLATE if key in self.whole_slate_policies else self.kind

    def assumption(self, key: str) -> str:
        """Say what the verdict on a policy assumes about users. Its baseline's weights count too."""
        if self.has_baseline_policy and AGAINST not in self.whole_slate_policies:
            return ASSUMPTIONS[self.kind]
        return ASSUMPTIONS[self.kind_of(key)]

    @property
    def allows_item_model(self) -> bool:
        """Whether a model of each item's own reward may serve as the control variate."""
        return self.kind in (CASCADE, PER_POSITION) and not self.whole_slate_policies

    def policy_view(self, rows: Rows) -> Rows:
        """Return the rows as a policy is to see them.

        For marginal weights the items above are hidden, so that the policy gives marginal probabilities.
        """
        if self.kind not in MARGINAL_KINDS:
            return rows
        return replace(rows, contexts=replace(rows.contexts, above=None))

    def weights(
        self, key: str, target: Target, rows: Rows, probability: Floats, draws: Floats
    ) -> tuple[Floats, Floats | float]:
        """Compute a policy's importance weights on a batch of whole slates.

        Args:
            key: The policy's key.
            target: The policy.
            rows: The batch, from `policy_view`.
            probability: The policy's probability of each row's logged item.
            draws: The uniform numbers with which that probability was computed.

        Returns:
            The weight of each row's reward; and the weight of a reward model's expectation in that row,
            which in a cascade is the weight of the rows above it (Kiyohara and others, 2022).
        """
        if isinstance(target, LoggerTarget):
            return probability / rows.propensity, 1.0
        ratio = self._ratio(rows, probability)
        kind = self.kind_of(key)
        if kind == PER_POSITION:
            return ratio, 1.0
        slots = slots_of(rows)
        if kind == CASCADE:
            return cascade(ratio, slots)
        if kind == WHOLE_SLATE:
            return whole_slate(ratio, slots), 1.0
        if not self.ranks_uniformly:
            return pseudo_inverse(ratio, slots), 1.0
        # Rotating each slate's items through its positions gives their probabilities at the other positions.
        # Only the total over a slate matters, so those may be added to any of its rows.
        in_slate = probability.copy()
        for shift in range(1, int(slots.length.max())):
            rotated = replace(rows, action=rows.action[slots.at((slots.rank + shift) % slots.length)])
            in_slate += np.where(shift < slots.length, target.probabilities(rotated, draws)[0], 0)
        return pseudo_inverse_of_ranking(probability, in_slate, eligible_counts(rows), slots), 1.0

    def _ratio(self, rows: Rows, probability: Floats) -> Floats:
        """Return ρ for each row: the policy's probability divided by the logger's.

        A marginal probability divided by a propensity given the items above misses the slates that had the
        item higher up, and that shortfall counts as unseen. So the logger's own marginal is used if known.
        """
        if self.ranks_uniformly and self.kind in MARGINAL_KINDS:
            return probability * eligible_counts(rows)
        return probability / rows.propensity

    def outcome_weights(self, key: str, target: Target, rows: Rows, draws: Floats) -> Floats:
        """Return a policy's weights for the `slate_outcomes`. They are 0 if the propensities allow none."""
        if self.outcome_kind is None:
            return np.zeros(len(rows))
        weighting = SlateWeights(self.outcome_kind, self.ranks_uniformly)
        rows = weighting.policy_view(rows)
        probability = target.probabilities(rows, draws)[0]
        return weighting.weights(key, target, rows, probability, draws)[0]

    def outcome_values(self, role: str, rows: Rows) -> Floats:
        """Return one of the `slate_outcomes` for each row.

        One that is logged only on the top row is copied to every row, so that its mean is that of a slate.
        """
        outcome = rows.outcomes[role]
        if not self.slate_outcomes[role]:
            return outcome
        slate = slots_of(rows).index
        return np.bincount(slate, outcome)[slate]

    def counted_once(self, rows: Rows) -> dict[str, Floats]:
        """Return the rows' outcomes, keeping only the top row of those that every row of a slate repeats."""
        repeated = [role for role, is_on_top_row in self.slate_outcomes.items() if not is_on_top_row]
        return rows.outcomes | {role: rows.outcomes[role] * (slots_of(rows).rank == 0) for role in repeated}

    def unjudged_rows(self, key: str, rows: Rows) -> Bools | None:
        """Mark the rows whose position is too low to judge a policy on, or return None if there is none."""
        assert rows.contexts.position is not None
        return rows.contexts.position >= self.judged_depths[key] if key in self.judged_depths else None

    def max_unseen(self, key: str, target: Target, sample: Rows) -> float | None:
        """Return an upper bound on a policy's unseen probability, or None if the logger allows no bound.

        A logger that ranks uniformly leaves unseen only the items that it lacks. A policy's probability on
        those shows in its mean ρ for each item and position, which varies far less than a product of ρ does.
        """
        position = sample.contexts.position
        assert position is not None
        if sample.contexts.eligible is not None or not self.ranks_uniformly:
            return None
        ratio = self._ratio(sample, logged_action_probabilities(target, self.policy_view(sample)))
        item_count = len(sample.action.vocabulary)
        pair = position * item_count + sample.action.codes
        pair_count = (int(position.max()) + 1) * item_count
        pair_rows = np.bincount(pair, minlength=pair_count).clip(min=1)
        mean_ratio = (np.bincount(pair, ratio, pair_count) / pair_rows).reshape(-1, item_count)
        unseen_by_position = (1 - mean_ratio.mean(axis=1)).clip(min=0)
        if self.kind_of(key) == CASCADE:  # a row is affected only by its own position and those above
            return float(unseen_by_position.cumsum().mean())
        return float(unseen_by_position.sum())

    def notices(self, key: str, position_count: int) -> list[Notice]:
        """Warn if the log cannot judge a policy's lower positions."""
        if key not in self.judged_depths:
            return []
        message = (
            "Too few logged slates begin as the policy's do to judge more than "
            f"{self.judged_depths[key]} of the {position_count} positions. Below that the estimate assumes "
            "no change, and the interval allows any reward. If a position's reward does not depend on its "
            f"neighbours, `--estimator {PER_POSITION}` judges them all."
        )
        return [Notice("slates-too-long", message)]
