"""When to refuse a verdict, and when to warn."""

from offpolicy.data.notices import Notice
from offpolicy.evaluation.diagnostics.propensities import ROUNDING, WRONG_PROPENSITIES
from offpolicy.evaluation.estimators.estimates import REAL_GAP, Estimate

LEAST_GROUPS = 10
ROUGH_GROUPS = 100
"""With fewer effective groups, an interval's ends are themselves uncertain."""
MOST_UNSEEN = 0.2
"""With more of the policy's probability untried, the interval would be mostly guesswork."""
NOTABLE_UNSEEN, HEAVY_SHARE, FEW_REWARDS = 1e-3, 0.1, 10
"""Where the warnings begin. They change no figure."""
EXPLORE = (
    "Log a share of random choices among all the actions that the policy may take, with their propensities."
)


def refusal(estimate: Estimate) -> Notice | None:
    """Return why the rows cannot judge this estimate, or None if they can."""
    sums, unseen = estimate.sums, estimate.unseen
    if estimate.effective_rows == 0:
        return Notice("no-overlap", f"The policy never takes an action that was logged. {EXPLORE}")
    if sums.best.value == -sums.worst.value:
        message = (
            "Every row has the same reward, so no policy can differ. Check the reward column, "
            "or log more rows."
        )
        return Notice("constant-reward", message)
    if unseen.real > MOST_UNSEEN:
        message = (
            f"About {unseen.real:.0%} of the policy's probability is on choices that the log does not show. "
            f"{EXPLORE}"
        )
        return Notice("unseen-actions", message)
    if estimate.effective_groups < LEAST_GROUPS - 1e-9:
        units = estimate.fewest_units[1]
        message = (
            f"The estimate rests on only {estimate.effective_groups:.1f} effective {units}, "
            f"and needs {LEAST_GROUPS}. Log more {units}, or log with a policy closer to this one."
        )
        return Notice("too-few-rows", message)
    if -unseen.share > max(MOST_UNSEEN, 2 * REAL_GAP * unseen.error):
        return _wrong_propensities(estimate)
    return None


def _wrong_propensities(estimate: Estimate) -> Notice:
    message = (
        f"The mean importance weight is {1 - estimate.unseen.share:.2f}, "
        "where true propensities give at most 1. "
        "Log the probability with which the action was really chosen, and pass --weight if rows were "
        "dropped. A policy fitted on these very rows, as `popularity` is, can also cause this."
    )
    return Notice(WRONG_PROPENSITIES, message)


def cautions(estimate: Estimate) -> list[Notice]:
    """Return the warnings about an estimate that the rows can judge."""
    sums, unseen, notices = estimate.sums, estimate.unseen, []
    if unseen.real > NOTABLE_UNSEEN:
        message = (
            f"About {unseen.real:.1%} of the policy's probability is on choices that the log does "
            f"not show, so the interval allows them any reward. {EXPLORE}"
        )
        notices.append(Notice("unseen-actions", message))
    if -unseen.share > REAL_GAP * unseen.error + ROUNDING:
        notices.append(_wrong_propensities(estimate))
    if (share := estimate.largest_share or 0) > HEAVY_SHARE:
        message = (
            f"One row carries {share:.0%} of the weight. Log more rows, "
            "or keep small propensities above a floor."
        )
        notices.append(Notice("heavy-weights", message))
    if estimate.effective_groups < ROUGH_GROUPS:
        units = estimate.fewest_units[1]
        message = (
            f"The estimate rests on {estimate.effective_groups:.0f} effective {units}, so its interval is "
            f"rough. More {units} would firm it up."
        )
        notices.append(Notice("few-effective-rows", message))
    if (unusual := sums.unusual_rows) < FEW_REWARDS:
        message = (
            f"Only {unusual} rows differ from the commonest reward. Log more rows, "
            "or use a more frequent outcome."
        )
        notices.append(Notice("few-rewards", message))
    return notices
