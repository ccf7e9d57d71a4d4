"""Several items are shown together. Each position is a choice among the items that are not above it."""

from offpolicy.actions.choice import Choice


class Slate(Choice):
    name = "slate"
    description = "slates: pass --position, with --slate or --marginal"
    is_plain = False
    is_ranked = True


SLATE = Slate()
