"""One module for each kind of action. `base.py` says what the rest of the package may ask of one."""

from offpolicy.actions.base import ActionSpace
from offpolicy.actions.choice import CHOICE
from offpolicy.actions.label_sets import LABEL_SETS

__all__ = ["CHOICE", "LABEL_SETS", "SPACES"]

SPACES: dict[str, ActionSpace] = {space.name: space for space in (CHOICE, LABEL_SETS)}
