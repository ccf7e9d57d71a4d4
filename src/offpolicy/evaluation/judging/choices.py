"""What a policy does in a sample of the rows, from which a report says who gets what."""

import math

from offpolicy.data.hashing import uniform
from offpolicy.evaluation.results import SampledChoices
from offpolicy.evaluation.targets import PiecewiseTarget, PolicyTarget, Target
from offpolicy.logs.batches.rows import Rows
from offpolicy.logs.log import LogData
from offpolicy.policies.rules import RuleScorer

CHOICE_SCORES, LEAST_CHOICES = 2_000_000, 50
"""Rows × eligible actions that are scored, and the fewest rows."""


def choices_of(target: Target, rows: Rows, log: LogData, most_scores: int = CHOICE_SCORES) -> SampledChoices:
    """Return the policy's probabilities in as many of these rows as can be scored at little cost."""
    eligible = rows.contexts.eligible
    width = len(log.actions) if eligible is None else eligible.sizes.mean()
    rows = rows[:: math.ceil(len(rows) / max(most_scores // width, LEAST_CHOICES))]
    marginals = target.probabilities(rows, uniform(rows.contexts.number, 0))[1]
    if isinstance(target, PiecewiseTarget) and len(target.by_block) == 1:
        (target,) = target.by_block.values()
    scorer = target.policy.scorer if isinstance(target, PolicyTarget) else None
    own = (scorer.tree, scorer.actions) if isinstance(scorer, RuleScorer) else None
    return SampledChoices(rows, log.kinds, marginals, log.truths, own)
