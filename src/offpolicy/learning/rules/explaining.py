"""Explain any policy as a few segments of the rows, each with its rule, its action and its lift.

`explain` and the report both come here, so that they show the same segments.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from offpolicy.actions.amounts import STEPS, Amount
from offpolicy.data.ids import Ids
from offpolicy.data.notices import Notice
from offpolicy.evaluation.judging.choices import Choices, choices_of
from offpolicy.evaluation.measuring.breakdown import PartLift
from offpolicy.evaluation.results import Decision, EvaluationResult, Interval, SampledChoices
from offpolicy.learning.rules.phrasing import in_words
from offpolicy.learning.rules.surrogate import Explainer, explainer_of
from offpolicy.policies.rules import leaves

FAITHFUL = 1 - 5e-4
"""The fidelity above which the segments count as being the policy."""
MOST_SLOTS = 12
"""The most positions of a slate that are described, from the top."""
MOST_LISTED = 8
"""The most actions whose shares are listed, for all decisions or for one slot."""
LEAST_LISTED_SHARE = 0.005
"""A smaller share would be shown as 0, and is not listed."""
NEAR_AMOUNT = 0.1
"""An amount agrees with its segment's if it is within this share of the range."""


@dataclass(frozen=True)
class Segment:
    """A group of rows that one rule picks out, and the action that they get.

    Attributes:
        rule: The condition on the features, in words, such as "age is above 30, and country is DE or FR".
            It is "everyone" if there is only one segment.
        share: The share of the rows that meet the rule, from 0 to 1. Where there are lifts, it is of the
            rows behind those.
        action: The action that the segment gets. A row for which it is not eligible gets the next best. An
            amount is described, as in "about 25 (mostly 22 to 28)".
        agreement: The share of the segment's rows in which the policy takes that very action, from 0 to 1.
            For an amount, it is that in which the policy is within a tenth of the range of it.
        lift: How much better the policy is than the baseline in this segment, per decision. The lifts, each
            times its share, add up to the policy's whole lift. It is None where either has no value, where
            the rows cannot judge the whole policy, and for slates.
        lift_interval: The confidence interval of `lift`, as (low, high), or None where the segment's rows
            cannot judge the policy. Those of all the segments hold at once.
        slot: For slates, the position that the segment is about, from 1. Each has segments of its own.
            Otherwise None.
    """

    rule: str
    share: float
    action: str
    agreement: float
    lift: float | None = None
    lift_interval: Interval | None = None
    slot: int | None = None


@dataclass(frozen=True)
class ActionUse:
    """How often a policy takes one action or label.

    Attributes:
        action: The action or label.
        share: The share of the decisions that take it, from 0 to 1.
        slot: For slates, the position that the share is of, from 1. Otherwise None.
    """

    action: str
    share: float
    slot: int | None = None


@dataclass(frozen=True, repr=False)
class Segments:
    """A policy described as a few segments that cover every row and do not overlap.

    Attributes:
        segments: The segments, with the largest first. For slates they go by slot, down to the 12th.
        actions: Up to 8 of the actions that the policy takes most often, for slates in each slot. It is
            empty for amounts.
        fidelity: The share of the rows on which the segments choose the policy's action, from 0 to 1.
            For a stochastic policy, it is the mean probability that they do.
        sql: The segments as one SQL `CASE` expression that gives each row's action. It is None for slates
            and amounts, and where it is withheld. A `sql-withheld` warning then says why: it differs from
            the policy and does not pass the release gate by itself, or a database would misread the numbers
            that it tests.
        rows: The number of logged rows from which the lifts were estimated.
        baseline: The name of the baseline that the lifts are measured against.
        level: The probability that all the intervals hold together, such as 0.95.
        warnings: Reasons to doubt the explanation, each with a code and a message.
        sql_decision: The release decision for the SQL as a policy of its own: "ship", "keep-testing" or
            "do-not-ship". It is None where the SQL does what the policy does, and so needs none.
    """

    segments: list[Segment]
    actions: list[ActionUse]
    fidelity: float
    sql: str | None = None
    rows: int = 0
    baseline: str = ""
    level: float = 0.95
    warnings: list[Notice] = field(default_factory=list)
    sql_decision: Decision | None = None
    _is_of_amounts: bool = False
    """Whether the actions are amounts."""
    _evaluation: EvaluationResult | None = None
    """The evaluation whose lift the segments divide, for the summary."""

    @property
    def _agreement(self) -> float:
        """The share of the rows that get the very action which their segment names."""
        return _mean_agreement(self.segments) if self.segments else 0.0

    @property
    def is_faithful(self) -> bool:
        """Whether the segments choose as the policy does, on over 99.95% of the rows."""
        return self.fidelity > FAITHFUL


def explained(
    sample: SampledChoices, evaluation: EvaluationResult | None, depth: int | None = None
) -> tuple[Segments, Explainer | None]:
    """Describe a policy, as yet with no SQL.

    Args:
        sample: The policy, with the rows on which it is described.
        evaluation: Its evaluation, or None to leave out the lifts. They take a pass over its rows.
        depth: The most conditions in a rule. By default a policy of rules keeps its own.

    Returns:
        The segments, and their tree if one tree makes them all. Label sets get no segments, only shares.
    """
    choices = choices_of(sample.target, sample.rows)
    explainer = None
    if sample.space.is_slate:
        segments = _by_slot(sample, choices, depth)
    elif sample.space.is_single_choice or sample.space.is_continuous:
        explainer = explainer_of(sample, choices, depth)
        described = _described(sample, choices, explainer)
        segments = Segments(
            segments=_largest_first(_with_lifts(described, explainer, evaluation)),
            actions=[] if sample.space.is_continuous else _commonest(choices),
            fidelity=_fidelity(described, explainer, choices),
            _is_of_amounts=sample.space.is_continuous,
        )
    else:
        segments = Segments([], _commonest(choices), fidelity=0.0)
    if evaluation is not None:
        segments = replace(
            segments,
            rows=evaluation._details.counted_rows,
            baseline=evaluation.baseline,
            level=evaluation.level,
            _evaluation=evaluation,
        )
    return segments, explainer


def _by_slot(sample: SampledChoices, choices: Choices, depth: int | None) -> Segments:
    """Describe each position of a slate by a tree of its own. The more there are, the smaller is each."""
    position = choices.rows.contexts.position
    assert position is not None
    positions = np.unique(position).tolist()[:MOST_SLOTS]
    depth = depth or (2 if len(positions) <= 3 else 1)
    segments = []
    actions = []
    fidelities = []
    for place in positions:
        in_slot = choices[position == place]
        explainer = explainer_of(sample, in_slot, depth)
        described = _described(sample, in_slot, explainer)
        fidelities.append(_fidelity(described, explainer, in_slot))
        segments += [replace(segment, slot=place + 1) for segment in _largest_first(described)]
        actions += [replace(use, slot=place + 1) for use in _commonest(in_slot)]
    return Segments(segments, actions, float(np.mean(fidelities)))


def _largest_first(segments: list[Segment]) -> list[Segment]:
    return sorted(segments, key=lambda segment: -segment.share)


def _mean_agreement(segments: list[Segment]) -> float:
    shares = [segment.share for segment in segments]
    return min(float(np.average([segment.agreement for segment in segments], weights=shares)), 1.0)


def _fidelity(segments: list[Segment], explainer: Explainer, choices: Choices) -> float:
    """Return how often a tree chooses as the policy does. Unlike agreement, that counts its next best too."""
    if choices.rows.contexts.eligible is None:
        return _mean_agreement(segments)
    return min(_share_taking(explainer.eligible_choices(choices.rows), choices), 1.0)


def _share_taking(actions: Ids, choices: Choices) -> float:
    """Return the policy's mean probability of one given action in each row."""
    is_taken = choices.codes == actions.codes[:, None]
    return float(np.average(choices.shares.sum(axis=1, where=is_taken), weights=choices.rows.weight))


def _commonest(choices: Choices) -> list[ActionUse]:
    mix = choices.mix
    codes = np.argsort(-mix, kind="stable")[:MOST_LISTED]
    return [
        ActionUse(choices.actions[code], float(mix[code]))
        for code in codes
        if mix[code] >= LEAST_LISTED_SHARE
    ]


def _described(sample: SampledChoices, choices: Choices, explainer: Explainer) -> list[Segment]:
    """Return a segment with no lift for each leaf of the tree, in the leaves' order."""
    rows = choices.rows
    leaf_of_row = explainer.segment_numbers(rows)
    segments = []
    for number, (path, leaf) in enumerate(leaves(explainer.tree)):
        members = choices[leaf_of_row == number]
        weight = members.rows.weight
        if not len(weight):  # a leaf of the policy's own tree, which this log does not reach
            action, agreement = explainer.actions[leaf.order[0]], 1.0
        elif isinstance(sample.space, Amount):
            action, agreement = _amount_in_words(sample.space, members)
        else:
            action = explainer.actions[leaf.order[0]]
            agreement = _share_taking(explainer.first_choices(members.rows), members)
        share = float(weight.sum() / rows.weight.sum())
        segments.append(Segment(in_words(path, sample.yes_no_spellings), share, action, min(agreement, 1.0)))
    return segments


def _amount_in_words(space: Amount, choices: Choices) -> tuple[str, float]:
    """Describe the amounts that some rows get, and return the share of them that are near that amount."""
    mix = choices.mix
    amounts = space.numeric_values(choices.actions)
    commonest = int(mix.argmax())
    if commonest >= STEPS and mix[commonest] > 0.5:
        return f"exactly {amounts[commonest]:.12g}", float(mix[commonest])
    mean = float(mix @ amounts)
    low, high = np.quantile(amounts, [0.1, 0.9], weights=mix, method="inverted_cdf")
    length = space.high - space.low
    places = max(1 - math.floor(math.log10(length / 5)), 0)
    text = f"about {mean:,.{places}f} (mostly {low:,.{places}f} to {high:,.{places}f})"
    return text, float(mix[np.abs(amounts - mean) <= NEAR_AMOUNT * length].sum())


def _with_lifts(
    segments: list[Segment], explainer: Explainer, evaluation: EvaluationResult | None
) -> list[Segment]:
    """Give the segments their lifts, and their shares of the rows behind those."""
    breakdown = evaluation._details.breakdown if evaluation and evaluation.lift_interval else None
    if breakdown is None:
        return segments
    (lifts,) = breakdown.lifts([explainer.segment_numbers], explainer.need)
    parts = [lifts.get(number, PartLift(0.0)) for number in range(len(segments))]
    return [
        replace(segment, share=part.share, lift=part.lift, lift_interval=part.interval)
        for segment, part in zip(segments, parts, strict=True)
    ]
