"""When to refuse a verdict, and when to warn."""

from offpolicy.data.notices import Notice
from offpolicy.evaluation.estimators import Estimate
from offpolicy.evaluation.intervals import REAL_GAP, has_real_gap

LEAST_GROUPS = 10
MOST_UNSEEN = 0.2
EXPLORE = (
    "Log a share of random choices among all the actions that the policy may take, with their propensities."
)


def refusal(estimate: Estimate) -> Notice | None:
    sums, (unseen, _) = estimate.sums, estimate.unseen
    if estimate.effective_rows == 0:
        return Notice("no-overlap", f"The policy never takes an action that was logged. {EXPLORE}")
    if sums.best.value == -sums.worst.value:
        message = (
            "Every row has the same reward, so no policy can differ. Check the reward column, "
            "or log more rows."
        )
        return Notice("constant-reward", message)
    if unseen > MOST_UNSEEN and has_real_gap(estimate):
        message = (
            f"About {unseen:.0%} of the policy's probability is on choices that the log does not show. "
            f"{EXPLORE}"
        )
        return Notice("unseen-actions", message)
    if estimate.effective_groups < LEAST_GROUPS - 1e-9:
        units = "groups" if sums.cells else "rows"
        message = (
            f"The estimate rests on only {estimate.effective_groups:.1f} effective {units}, "
            f"and needs {LEAST_GROUPS}. "
            f"Log more {units}, or log with a policy closer to this one."
        )
        return Notice("too-few-rows", message)
    if unseen < -MOST_UNSEEN and _overweight(estimate, 2 * REAL_GAP):
        return _wrong_propensities(estimate)
    return None


def _overweight(estimate: Estimate, errors: float) -> bool:
    unseen, error = estimate.unseen
    return unseen < -errors * error - 1e-3


def _wrong_propensities(estimate: Estimate) -> Notice:
    message = (
        f"The mean importance weight is {1 - estimate.unseen[0]:.2f}, "
        "where true propensities give at most 1. "
        "Log the probability with which the action was really chosen, and pass --weight if rows were "
        "dropped. A policy fitted on these very rows, as `popularity` is, can also cause this."
    )
    return Notice("wrong-propensities", message)


def cautions(estimate: Estimate) -> list[Notice]:
    sums, notices = estimate.sums, []
    if has_real_gap(estimate) and estimate.unseen[0] > 1e-3:
        message = (
            f"About {estimate.unseen[0]:.1%} of the policy's probability is on choices that the log does "
            "not show, "
            f"so the interval allows them any reward. {EXPLORE}"
        )
        notices.append(Notice("unseen-actions", message))
    if _overweight(estimate, REAL_GAP):
        notices.append(_wrong_propensities(estimate))
    if (share := estimate.largest_share or 0) > 0.1:
        message = (
            f"One row carries {share:.0%} of the weight. Log more rows, "
            "or keep small propensities above a floor."
        )
        notices.append(Notice("heavy-weights", message))
    if estimate.effective_groups < 100:
        units = "groups" if sums.cells else "rows"
        message = (
            f"The estimate rests on {estimate.effective_groups:.0f} effective {units}, "
            "so its interval is rough. "
            f"Log more {units} before you rely on it."
        )
        notices.append(Notice("few-effective-rows", message))
    if (unusual := int(sums.rows.sum()) - max(sums.best.rows, sums.worst.rows)) < 10:
        message = (
            f"Only {unusual} rows differ from the commonest reward. Log more rows, "
            "or use a more frequent outcome."
        )
        notices.append(Notice("few-rewards", message))
    return notices
