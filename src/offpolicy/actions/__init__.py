"""The kinds of action, one module for each. `base.py` says what other packages may ask of one."""

from offpolicy.actions.amounts import amounts
from offpolicy.actions.base import ActionSpace
from offpolicy.actions.choice import CHOICE
from offpolicy.actions.label_sets import LABEL_SETS
from offpolicy.actions.slates import SLATE

__all__ = ["CHOICE", "LABEL_SETS", "SLATE", "space_named"]

SPACES: dict[str, ActionSpace] = {space.name: space for space in (CHOICE, LABEL_SETS, SLATE)}
"""The action spaces that take no parameters, by name."""


def space_named(name: str) -> ActionSpace:
    """Return the action space with this `ActionSpace.name`, such as "choice" or "amount 0.0 10.0"."""
    kind, *numbers = name.split()
    if kind == "amount":
        return amounts(*map(float, numbers))
    return SPACES[name]
