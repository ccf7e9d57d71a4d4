"""Slates: several items that are shown together, one at each position."""

from offpolicy.actions.choice import SingleChoice
from offpolicy.actions.uses import Use


class Slate(SingleChoice):
    """The action space of slates. A row is one position: a choice among the items not shown above it."""

    name = "slate"
    plural = "slates"
    flag = "--position"
    uses = frozenset(
        {
            Use.ITEM,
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

    def __reduce__(self) -> str:
        return "SLATE"


SLATE = Slate()
