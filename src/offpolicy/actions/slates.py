"""Several items are shown together. Each position is a choice among the items that are not above it."""

from offpolicy.actions.choice import Choice
from offpolicy.actions.uses import Use


class Slate(Choice):
    name = "slate"
    plural = "slates"
    flag = "--position"
    uses = frozenset(
        {
            Use.ELIGIBLE,
            Use.ACTION_FEATURES,
            Use.PER_ACTION,
            Use.COSTS,
            Use.RANKING,
            Use.EXPECTED_REWARDS,
            Use.OWN_POLICY,
            Use.OWN_REWARD_MODEL,
        }
    )
    description = "slates: pass --position, with --slate or --marginal"
    is_single_choice = False
    is_slate = True


SLATE = Slate()
