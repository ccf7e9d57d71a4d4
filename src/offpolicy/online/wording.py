"""A loop's status in sentences, for the terminal and for the server's page."""

from offpolicy.data.durations import in_words
from offpolicy.online.state import BASELINE
from offpolicy.online.status import LoopFacts


def amount(value: float | None, sign: str = "") -> str:
    """Write a mean reward or a lift."""
    if value is None:
        return "–"
    if abs(value) >= 99.95 or not value:
        return f"{value:{sign},.0f}"
    return f"{value:{sign}#.3g}"


def verdict(facts: LoopFacts) -> str:
    """Say in a few words whether the loop beats its baseline."""
    if facts.baseline is None:
        return "Learning, with no baseline"
    if facts.lift_interval is None:
        return "Too early to tell"
    low, high = facts.lift_interval
    if low > 0:
        return "Ahead of the baseline"
    return "Behind the baseline" if high < 0 else "Not yet apart from the baseline"


def lift_sentence(facts: LoopFacts) -> str:
    """Say by how much the loop beats its baseline, and how surely."""
    if not facts.settled:
        return f"No decision is settled yet. That takes {in_words(facts.window)}, and then an update."
    if facts.baseline is None:
        return f"The mean reward is {amount(facts.mean_reward)}. A lift needs a baseline, such as uniform."
    if facts.lift is None or facts.lift_interval is None:
        return f"Too few rewards have come for a comparison with {facts.baseline}."
    low, high = (amount(end, "+") for end in facts.lift_interval)
    relative = ""
    if facts.baseline_value and facts.baseline_value > facts.lift_interval[1] - facts.lift:
        relative = f" ({facts.lift / facts.baseline_value:+.1%})"
    return (
        f"The lift over {facts.baseline} is {amount(facts.lift, '+')} a decision{relative}. "
        f"Its 95% interval is {low} to {high}, and holds however often you look."
    )


def traffic_sentence(facts: LoopFacts) -> str:
    """Say what decides now, and why."""
    if facts.pinned == BASELINE:
        return "The baseline is pinned, and makes every decision."
    version = f"{facts.version}, which is pinned," if facts.pinned else facts.version
    if facts.baseline is None:
        return f"Version {version} makes every decision."
    reasons = {
        "ahead": "It has lately been surely ahead",
        "behind": "It has lately been surely behind",
        "unclear": "It is not surely ahead",
    }
    return (
        f"Version {version} has {facts.share:.0%} of the traffic. {reasons[facts.standing or 'unclear']}, "
        f"and the loop may fall at most {100 * facts.risk:g}% behind the baseline."
    )


def cautions(facts: LoopFacts) -> list[str]:
    """Return what needs somebody's attention."""
    found = []
    if facts.fault:
        found.append(f"The latest update failed, so {facts.version} goes on serving. {facts.fault}")
    if facts.late:
        found.append(late_rewards(facts.late, facts.window))
    return found


def late_rewards(count: int, window: float) -> str:
    """Say that some rewards missed their window."""
    rewards = "1 reward" if count == 1 else f"{count:,} rewards"
    return f"{rewards} came more than {in_words(window)} after the decision, too late to count."
