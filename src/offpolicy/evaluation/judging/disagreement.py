"""Whether a policy earns the same on each logger's rows, as it must if they had one audience and season."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import NormalDist

import numpy as np

from offpolicy.data.notices import Notice
from offpolicy.evaluation.baselines import Baseline, Side
from offpolicy.evaluation.contrasts import Contrasts
from offpolicy.evaluation.diagnostics.covariate_shift import CONTEXTS_DIFFER
from offpolicy.evaluation.estimators.estimates import LOGGED
from offpolicy.evaluation.estimators.formulas import Estimator
from offpolicy.evaluation.estimators.overlap import ROUGH_GROUPS
from offpolicy.evaluation.variance import variance
from offpolicy.logs.design.design import PERIODS_DIFFER

CHANCE = 0.01
"""How often loggers that ran side by side may be taken to disagree. That only costs narrower intervals."""
COMPARED_LOGGERS = 8


def disagreement(subjects: Sequence[Contrasts]) -> list[Notice]:
    """Warn if some policy earns surely more on one logger's rows than on the others' in the same strata."""
    design = subjects[0].sums.design
    gaps = [gap for contrasts in subjects for gap in _gaps(contrasts)] if design.cells.pools_loggers else []
    if not gaps or max(gaps) <= -NormalDist().inv_cdf(CHANCE / len(gaps)):
        return []
    message = (
        "The policy earns differently on different loggers' rows, as if they had different seasons or "
        "audiences, so each lift comes from that logger's own rows."
    )
    return [Notice(CONTEXTS_DIFFER if design.span else PERIODS_DIFFER, message)]


def _gaps(contrasts: Contrasts) -> list[float]:
    """Return, in standard errors, the gap in the policy's value between each large logger and the others."""
    sums, policy = contrasts.sums, contrasts.subject.policy
    if policy == LOGGED:
        return []
    contrasts = replace(contrasts, estimator=Estimator("snips"), is_textbook=False)
    codes, rows = np.arange(len(contrasts.subject.loggers)), np.bincount(sums.design.cells.logger, sums.rows)
    sound = []
    for code in np.argsort(-rows)[:COMPARED_LOGGERS]:
        own = contrasts.alone(Side(policy, codes == code))
        if own.effective_groups >= ROUGH_GROUPS and not own.unseen.real:
            sound.append(code)
    gaps = []
    for code in sound if len(sound) > 1 else ():
        others = Baseline("", Side(policy, np.isin(codes, sound) & (codes != code)))
        contrast = replace(contrasts, subject=Side(policy, codes == code)).on_all_rows(others)
        if contrast and min(side.effective_groups for _, side in contrast.parts) >= ROUGH_GROUPS:
            gaps.append(abs(contrast.total.value) / (np.sqrt(variance(sums, contrast.total)) + 1e-9))
    return gaps
