"""Whether a log overlaps enough with a policy to judge it: when to refuse a verdict, and when to warn."""

from offpolicy.data.notices import Notice
from offpolicy.evaluation.diagnostics.propensities import ROUNDING_TOLERANCE, WRONG_PROPENSITIES
from offpolicy.evaluation.diagnostics.rewards import few_rewards
from offpolicy.evaluation.estimators.estimates import SIGNIFICANT_Z, Estimate

MIN_GROUPS = 10
"""With fewer effective groups than this, there is no verdict."""
RELIABLE_GROUPS = 100
"""With fewer effective groups than this, an interval's ends are themselves uncertain."""
MAX_UNSEEN = 0.2
"""With more of the policy's probability unseen there is no verdict, as the interval would be guesswork."""
NOTABLE_UNSEEN = 1e-3
"""More unseen probability than this gets a warning."""
HEAVY_SHARE = 0.1
"""A row with more than this share of the importance weight gets a warning."""
FEW_REWARDS = 10
"""Fewer rows than this with an unusual reward, such as a click, get a warning."""
ADVICE_TO_EXPLORE = (
    "Log a share of random choices among all the actions that the policy may take, with their propensities."
)


def unsupported_notice(estimate: Estimate) -> Notice | None:
    """Return the warning that says why the rows cannot support an estimate, or None if they can."""
    sums = estimate.sums
    unseen = estimate.unseen
    if estimate.effective_rows == 0:
        return Notice("no-overlap", f"The policy never takes an action that was logged. {ADVICE_TO_EXPLORE}")
    if sums.best.value == -sums.worst.value:
        message = (
            "Every row has the same reward, so no policy can differ. Check the reward column, "
            "or log more rows."
        )
        return Notice("constant-reward", message)
    if unseen.certain_share > MAX_UNSEEN:
        message = (
            f"About {unseen.certain_share:.0%} of the policy's probability is on choices that the log does "
            f"not show. {ADVICE_TO_EXPLORE}"
        )
        return Notice("unseen-actions", message)
    if estimate.effective_groups < MIN_GROUPS - 1e-9:
        groups = estimate.group_name
        message = (
            f"The estimate rests on only {estimate.effective_groups:.1f} effective {groups}, "
            f"and needs {MIN_GROUPS}. Log more {groups}, or log with a policy closer to this one."
        )
        return Notice("too-few-rows", message)
    excess_weight = -unseen.share
    if excess_weight > max(MAX_UNSEEN, 2 * SIGNIFICANT_Z * unseen.standard_error):
        return _mean_weight_too_high(estimate)
    return None


def is_supported(estimate: Estimate) -> bool:
    """Return whether the rows can support an estimate with an interval."""
    return unsupported_notice(estimate) is None


def overlap_warnings(estimate: Estimate) -> list[Notice]:
    """Return the warnings about an estimate that the rows do support. They change no figure."""
    unseen = estimate.unseen
    notices = []
    if unseen.certain_share > NOTABLE_UNSEEN:
        message = (
            f"About {unseen.certain_share:.1%} of the policy's probability is on choices that the log does "
            f"not show, so the interval allows them any reward. {ADVICE_TO_EXPLORE}"
        )
        notices.append(Notice("unseen-actions", message))
    excess_weight = -unseen.share
    if excess_weight > SIGNIFICANT_Z * unseen.standard_error + ROUNDING_TOLERANCE:
        notices.append(_mean_weight_too_high(estimate))
    largest_share = estimate.largest_share or 0
    if largest_share > HEAVY_SHARE:
        message = (
            f"One row carries {largest_share:.0%} of the importance weight. Log more rows, "
            "or keep small propensities above a floor."
        )
        notices.append(Notice("heavy-weights", message))
    if estimate.effective_groups < RELIABLE_GROUPS:
        groups = estimate.group_name
        message = (
            f"The estimate rests on {estimate.effective_groups:.0f} effective {groups}, so its interval is "
            f"only approximate. More {groups} would make it reliable."
        )
        notices.append(Notice("few-effective-rows", message))
    return [*notices, *few_rewards(estimate.sums, FEW_REWARDS)]


def _mean_weight_too_high(estimate: Estimate) -> Notice:
    message = (
        f"The mean importance weight is {1 - estimate.unseen.share:.2f}, "
        "where true propensities give at most 1. "
        "Log the probability with which the action was really chosen, and pass --weight if rows were "
        "dropped. A policy fitted on these very rows, as `popularity` is, can also cause this."
    )
    return Notice(WRONG_PROPENSITIES, message)
