"""One module for each kind of action. `base.py` says what the rest of the package may ask of one."""

from offpolicy.actions.amounts import amounts
from offpolicy.actions.base import ActionSpace
from offpolicy.actions.choice import CHOICE
from offpolicy.actions.label_sets import LABEL_SETS
from offpolicy.actions.slates import SLATE

__all__ = ["CHOICE", "LABEL_SETS", "SLATE", "space_named"]

SPACES: dict[str, ActionSpace] = {space.name: space for space in (CHOICE, LABEL_SETS, SLATE)}


def space_named(name: str) -> ActionSpace:
    kind, *ends = name.split()
    return amounts(*map(float, ends)) if kind == "amount" else SPACES[name]
