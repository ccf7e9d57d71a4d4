"""What a policy does in a sample of the rows, from which a report says who gets what."""

import math

from offpolicy.data.hashing import uniform
from offpolicy.evaluation.results import Choices
from offpolicy.evaluation.targets import OfPolicy, Piecewise, Target
from offpolicy.logs.log import LogData
from offpolicy.logs.rows import Rows
from offpolicy.policies.rules import RuleScorer

CHOICE_SCORES, LEAST_CHOICES = 2_000_000, 50
"""Rows × eligible actions that are scored, and the fewest rows."""


def choices_of(target: Target, rows: Rows, log: LogData, most_scores: int = CHOICE_SCORES) -> Choices:
    """Return the policy's probabilities in as many of these rows as can be scored at little cost."""
    offers = rows.contexts.eligible
    width = len(log.actions) if offers is None else offers.sizes.mean()
    rows = rows[:: math.ceil(len(rows) / max(most_scores // width, LEAST_CHOICES))]
    marginals = target.chances(rows, uniform(rows.contexts.number, 0))[1]
    if isinstance(target, Piecewise) and len(target.by_block) == 1:
        (target,) = target.by_block.values()
    scorer = target.policy.scorer if isinstance(target, OfPolicy) else None
    own = (scorer.tree, scorer.actions) if isinstance(scorer, RuleScorer) else None
    return Choices(rows, log.kinds, marginals, log.truths, own)
