"""What a policy does on a sample of the rows, from which `explain` and a report say who gets what."""

import math
from dataclasses import dataclass, replace

import numpy as np

from offpolicy.data.arrays import Floats, Index, Ints
from offpolicy.data.cells import parse
from offpolicy.data.ids import Vocabulary
from offpolicy.evaluation.measuring.breakdown import Breakdown
from offpolicy.evaluation.measuring.study import SAMPLE_ROWS, Study
from offpolicy.evaluation.results import SampledChoices
from offpolicy.evaluation.targets import ActionTarget, PiecewiseTarget, PolicyTarget, Target, fixed_draws
from offpolicy.logs.batches.rows import Rows

MAX_SCORES = 50_000_000
"""Rows are thinned until their number times the eligible actions is below this."""
MIN_ROWS = 50
"""Rows are never thinned to much fewer than this."""


@dataclass(frozen=True, eq=False)
class Choices:
    """A policy's probabilities on some rows: exactly, or as an unbiased sample where the actions are many.

    Attributes:
        rows: The rows. Their vocabulary of actions also has any that only the policy takes.
        codes: The codes of each row's possible actions, padded with -1, with shape (rows, k).
        shares: The probability of each of those, with the same shape.
    """

    rows: Rows
    codes: Ints
    shares: Floats

    def __getitem__(self, rows: Index) -> "Choices":
        return Choices(self.rows[rows], self.codes[rows], self.shares[rows])

    @property
    def actions(self) -> Vocabulary:
        """The vocabulary that the codes refer to."""
        return self.rows.action.vocabulary

    @property
    def mix(self) -> Floats:
        """The share of the decisions in which each entry of the vocabulary is taken."""
        is_known = self.codes >= 0
        weights = (self.shares * self.rows.weight[:, None])[is_known]
        return np.bincount(self.codes[is_known], weights, len(self.actions)) / float(self.rows.weight.sum())


def sample_for(study: Study, target: Target, seed: int) -> SampledChoices:
    """Draw the rows on which a policy is described, with the features that it reads, as it reads them."""
    log = replace(study.log, kinds={**study.log.kinds, **target.need.features})
    return SampledChoices(
        target=target,
        rows=log.sample(SAMPLE_ROWS, target.need | study.need, seed),
        space=log.space,
        kinds=log.kinds,
        yes_no_spellings=log.yes_no_spellings,
        item=log.roles.columns.get("item"),
    )


def sample_behind(breakdown: Breakdown, seed: int) -> SampledChoices:
    """Draw the rows on which the policy of a verdict is described: from the whole log, test rows or not."""
    target = breakdown.target
    if not isinstance(target, PiecewiseTarget):
        return sample_for(breakdown.background, target, seed)
    if len(target.by_block) > 1:  # no one policy was judged, and the first block has none
        return sample_for(breakdown.study, target, seed)
    (only_policy,) = target.by_block.values()
    return sample_for(breakdown.background, only_policy, seed)


def choices_of(target: Target, rows: Rows, most_scores: int = MAX_SCORES) -> Choices:
    """Compute a policy's probabilities on as many of these rows as `most_scores` allows.

    In a slate, the policy fills the positions above with its own items, and not with the logged ones.
    """
    rows = _thinned(rows, most_scores)
    rows = replace(rows, contexts=replace(rows.contexts, above=None))
    choices = _on_rows(target, rows)
    if not choices.shares[choices.codes < 0].any():
        return choices
    actions = rows.action.vocabulary.extended(_actions_taken(target, rows))
    return _on_rows(target, replace(rows, action=rows.action.into(actions)))


def _thinned(rows: Rows, most_scores: int) -> Rows:
    """Keep evenly spaced rows, or whole slates, so that they have at most about so many scores."""
    eligible = rows.contexts.eligible
    actions_per_row = len(rows.action.vocabulary) if eligible is None else eligible.sizes.mean()
    step = math.ceil(len(rows) / max(most_scores // actions_per_row, MIN_ROWS))
    if rows.contexts.slate is None:
        return rows[::step]
    return rows[np.unique(rows.contexts.slate, return_inverse=True)[1] % step == 0]


def _on_rows(target: Target, rows: Rows) -> Choices:
    """Run a policy on rows, and gather its blocks of marginals into one table."""
    _, blocks = target.probabilities(rows, fixed_draws(rows))
    width = max(block.codes.shape[1] for block in blocks)
    codes = np.full((len(rows), width), -1)
    shares = np.zeros((len(rows), width))
    for block in blocks:
        codes[block.rows, : block.codes.shape[1]] = block.codes
        shares[block.rows, : block.codes.shape[1]] = block.shares
    return Choices(rows, codes, shares)


def _actions_taken(target: Target, rows: Rows) -> Vocabulary:
    """Return the actions that a policy takes on these rows, whether or not the log has them."""
    if isinstance(target, ActionTarget):
        given = rows.targets[target.given] if isinstance(target.given, str) else target.given
        return given.used()
    if not isinstance(target, PolicyTarget) or not target.policy.space.is_enumerable:
        return Vocabulary([])
    contexts = rows.contexts.read_as(target.policy.schema.features)
    draws = target.policy.sample(contexts, fixed_draws(rows))
    return Vocabulary.union(parse.ids(chosen.actions).vocabulary for chosen in draws)
