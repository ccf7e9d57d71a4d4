"""Check that a policy has the same value on each logger's rows, as it must if those may be pooled.

A difference shows a time effect or a covariate shift that the log's columns do not reveal.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from offpolicy.data.notices import Notice
from offpolicy.evaluation.baselines import Baseline, ContrastSide
from offpolicy.evaluation.contrasts import ContrastBuilder
from offpolicy.evaluation.diagnostics.covariate_shift import CONTEXTS_DIFFER
from offpolicy.evaluation.estimators.formulas import SNIPS
from offpolicy.evaluation.estimators.overlap import RELIABLE_GROUPS
from offpolicy.evaluation.intervals.confidence import normal_critical_value
from offpolicy.evaluation.variance import variance
from offpolicy.logs.design.design import PERIODS_DIFFER

FALSE_ALARM_RATE = 0.01
"""The probability, in each direction, of taking loggers that agree to disagree. It only widens intervals."""
TESTED_LOGGERS = 8
"""This many of the largest loggers are compared."""


def logger_disagreement(builders: Sequence[ContrastBuilder]) -> list[Notice]:
    """Warn if any subject's value differs significantly between loggers that share a stratum."""
    design = builders[0].sums.design
    if not design.cells.pools_loggers:
        return []
    z_scores = []
    for builder in builders:
        z_scores += _z_scores(builder)
    if not z_scores or max(z_scores) <= normal_critical_value(FALSE_ALARM_RATE / len(z_scores)):
        return []
    message = (
        "The policy's value differs between the loggers' rows, as if they ran at different times or on "
        "different traffic, so each lift comes from that logger's own rows."
    )
    return [Notice(CONTEXTS_DIFFER if design.span else PERIODS_DIFFER, message)]


def _z_scores(builder: ContrastBuilder) -> list[float]:
    """Return, in standard errors, the gap in a subject's value between each large logger and the others.

    Only loggers whose rows support the subject well take part.
    """
    if builder.subject.is_logged:
        return []
    builder = replace(builder, estimator=SNIPS, is_textbook=False)
    sums = builder.sums
    policy = builder.subject.policy
    codes = np.arange(len(builder.subject.loggers))
    logger_rows = np.bincount(sums.design.cells.logger, sums.rows)

    reliable = []
    for code in np.argsort(-logger_rows)[:TESTED_LOGGERS]:
        estimate = builder.standalone_estimate(ContrastSide(policy, codes == code))
        if estimate.effective_groups >= RELIABLE_GROUPS and not estimate.unseen.certain_share:
            reliable.append(code)
    if len(reliable) < 2:
        return []

    z_scores = []
    for code in reliable:
        on_this_logger = replace(builder, subject=ContrastSide(policy, codes == code))
        on_the_others = Baseline("", ContrastSide(policy, np.isin(codes, reliable) & (codes != code)))
        contrast = on_this_logger.pooled_contrast(on_the_others)
        if contrast and all(estimate.effective_groups >= RELIABLE_GROUPS for estimate in contrast.estimates):
            standard_error = np.sqrt(variance(sums, contrast.total))
            z_scores.append(abs(contrast.total.value) / (standard_error + 1e-9))
    return z_scores
