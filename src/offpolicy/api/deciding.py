"""One decision at a time. `Policy.decide` documents the arguments."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from offpolicy.actions.uses import Use
from offpolicy.api import picks, predictions
from offpolicy.api.predictor import UNREAD_COLUMN, Predictor
from offpolicy.data import limits
from offpolicy.data.arrays import Floats, Table
from offpolicy.data.cells import parse
from offpolicy.data.hashing import uniform
from offpolicy.data.sources.base import key
from offpolicy.data.sources.tables import column_of
from offpolicy.errors import InputError, require
from offpolicy.logs.batches.rows import EXCLUDE
from offpolicy.policies.file import StoredPolicy
from offpolicy.policies.quick import QuickDecider
from offpolicy.policies.quick_items import QuickItemDecider
from offpolicy.policies.slates import position_draws


@dataclass(frozen=True)
class Choice:
    """One decision, as `Policy.decide` returns it. Log the propensity along with the action.

    Attributes:
        action: The action's id as text, or an amount as a number. For a slate, its first item.
        propensity: The probability with which that action was drawn, exploration included. For an amount it
            is a density.
        actions: A slate's items, from the top. Empty for a single action.
        propensities: The probability of each of those items, given the items above it.
    """

    action: Any
    propensity: float
    actions: tuple[str, ...] = ()
    propensities: tuple[float, ...] = ()


class Decider:
    """Decides for single contexts: by a fast path where they are plain, and otherwise as a table of one row.

    Args:
        stored: The policy.
        name: What messages call it.
    """

    def __init__(self, stored: StoredPolicy, name: str) -> None:
        self._stored = stored
        self._name = name
        self._by_features = QuickDecider.of(stored.policy)
        self._by_items = QuickItemDecider.of(stored.policy)

    def decide(
        self, context: Any, eligible: Any, exclude: Any, explore: float, top: int | None, seed: int | None
    ) -> Choice:
        """Draw an action or a slate."""
        policy = self._stored.policy
        row = dict(context) if isinstance(context, Mapping) else _row_as_dict(context)
        eligible_column = policy.schema.eligible or "eligible"
        if eligible is None:
            eligible = row.get(eligible_column, row.get("eligible"))
        elif not isinstance(eligible, str):
            eligible = list(eligible)
            require(
                eligible, "eligible= is empty, so there is nothing to choose. Pass None for every action."
            )
        if exclude is not None:
            self._add_excluded(row, exclude)
        if 0 <= explore <= 1 and (eligible is not None or not self._stored.within_eligible):
            choice = self._decide_quickly(row, eligible, explore, top, seed)
            if choice is not None:
                return choice

        if eligible is not None:
            policy.space.require(Use.ELIGIBLE, "Leave eligible= out.")
            row[eligible_column] = eligible
        if not row:
            row[UNREAD_COLUMN] = None
        predictor = Predictor(self._stored, self._name, force=True)
        return _choice_of(pa.concat_tables(predictor.tables([row], picks.drawn(seed, explore, top))))

    def _add_excluded(self, row: dict[str, Any], exclude: Any) -> None:
        """Put the actions of the argument `exclude` into a context, beside any that it lists itself."""
        policy = self._stored.policy
        require(policy.space.has_eligible_actions, f"exclude= does not go with {policy.space.plural}.")
        require(
            policy.schema.exclude_names, f'exclude= cannot be used, as the policy has a feature "{EXCLUDE}".'
        )
        lists = [exclude if isinstance(exclude, str | int) else list(exclude)]
        lists += [row.pop(name) for name in list(row) if key(str(name)) == EXCLUDE]
        if len(lists) == 1:
            row[EXCLUDE] = lists[0]
            return
        row[EXCLUDE] = [name for cell in lists for name in parse.sets(column_of([cell])).used().tolist()]

    def _decide_quickly(
        self, row: Mapping[str, Any], eligible: Any, explore: float, top: int | None, seed: int | None
    ) -> Choice | None:
        """Decide without building a table. Return None for whatever needs one, or its messages."""
        policy = self._stored.policy
        is_slate = top is not None or policy.space.is_slate
        if self._by_items is not None:
            length = policy.schema.positions if top is None else top
            if is_slate and not 1 <= length <= limits.POSITIONS:
                return None
            draws = position_draws(_draw(seed), np.arange(length)) if is_slate else _draw(seed)
            drawn = self._by_items.decide(row, eligible, explore, draws)
            return None if drawn is None else _choice(*drawn, is_slate)
        if self._by_features is None or is_slate or not isinstance(eligible, list | None):
            return None
        if any(str(name).strip().casefold() == EXCLUDE and row[name] is not None for name in row):
            return None
        action_and_propensity = self._by_features.decide(row, eligible, explore, float(_draw(seed)[0]))
        return None if action_and_propensity is None else Choice(*action_and_propensity)


def _draw(seed: int | None) -> Floats:
    """Return an array of one uniform number. With a seed, it is what `sample` draws for its first row."""
    return np.array([secrets.randbits(53) * 2.0**-53]) if seed is None else uniform(np.zeros(1, int), seed)


def _row_as_dict(row: Any) -> dict[str, Any]:
    """Return a row of a pandas table as a dict, and refuse anything else."""
    if not predictions.is_pandas(row, "Series"):
        raise InputError(
            f"decide takes one context as a dict or a pandas row, not a {type(row).__name__}. For a table, "
            "use predict or sample."
        )
    return dict(row.to_dict())


def _choice_of(drawn: Table) -> Choice:
    """Turn what `sample` gives for one row into a `Choice`."""
    is_slate = "position" in drawn.column_names
    return _choice(drawn["action"].to_pylist(), drawn["probability"].to_pylist(), is_slate)


def _choice(actions: list[Any], propensities: list[float], is_slate: bool) -> Choice:
    if not is_slate:
        return Choice(actions[0], propensities[0])
    return Choice(actions[0], propensities[0], actions=tuple(actions), propensities=tuple(propensities))
