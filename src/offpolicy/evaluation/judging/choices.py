"""What a policy does on a sample of the rows, from which a report says who gets what."""

import math

from offpolicy.evaluation.results import SampledChoices
from offpolicy.evaluation.targets import PiecewiseTarget, PolicyTarget, Target, fixed_draws
from offpolicy.logs.batches.rows import Rows
from offpolicy.logs.log import LogData
from offpolicy.policies.rules import RuleScorer

MAX_SCORES = 2_000_000
"""By default, rows are thinned until their number times the eligible actions is below this."""
MIN_ROWS = 50
"""Rows are never thinned to much fewer than this."""


def choices_of(target: Target, rows: Rows, log: LogData, most_scores: int = MAX_SCORES) -> SampledChoices:
    """Compute a policy's probability of every action, on as many of these rows as `most_scores` allows."""
    eligible = rows.contexts.eligible
    actions_per_row = len(log.actions) if eligible is None else eligible.sizes.mean()
    max_rows = max(most_scores // actions_per_row, MIN_ROWS)
    rows = rows[:: math.ceil(len(rows) / max_rows)]
    _, marginals = target.probabilities(rows, fixed_draws(rows))

    if isinstance(target, PiecewiseTarget) and len(target.by_block) == 1:
        (target,) = target.by_block.values()
    scorer = target.policy.scorer if isinstance(target, PolicyTarget) else None
    rules = (scorer.tree, scorer.actions) if isinstance(scorer, RuleScorer) else None
    return SampledChoices(
        rows=rows, kinds=log.kinds, marginals=marginals, yes_no_spellings=log.yes_no_spellings, rules=rules
    )
