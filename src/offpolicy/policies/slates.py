"""Whole slates from any policy of single actions: each position chooses among the items that are left."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from offpolicy.actions.base import ChosenActions
from offpolicy.data.arrays import Floats, Ints
from offpolicy.data.cells import parse
from offpolicy.data.hashing import mix, uniform
from offpolicy.data.ids import Sets, Vocabulary
from offpolicy.logs.batches.rows import Contexts
from offpolicy.policies.policy import StochasticPolicy

Choose = Callable[[Contexts, Ints], Iterator[ChosenActions]]
"""One action for each of these contexts, which are those rows of the slots."""


@dataclass(frozen=True)
class Placed(ChosenActions):
    position: Ints
    """From 1."""


def _repeated(contexts: Contexts, lengths: Ints) -> tuple[Contexts, Ints]:
    """A row for each position of a slate for each context, and the context of each."""
    owners = np.repeat(np.arange(len(contexts)), lengths)
    return replace(contexts[owners], slate=owners, position=parse.positions(lengths)), owners


def _fill(slots: Contexts, choose: Choose) -> tuple[ChosenActions, Sets]:
    """The picks, less those of slates that ran out of items; and the items above each row."""
    assert slots.slate is not None and slots.position is not None
    slate, depth = np.unique(slots.slate, return_inverse=True)[1], int(slots.position.max(initial=-1)) + 1
    chosen, chances, names = np.full((len(slots), depth), -1, np.int32), np.zeros(len(slots)), Vocabulary([])

    def above(rows: Ints) -> Sets:
        assert slots.position is not None
        table = np.where(np.arange(depth) < slots.position[rows, None], chosen[slate[rows]], -1)
        return Sets(np.append(0, np.cumsum((table >= 0).sum(axis=1))), table[table >= 0], names)

    for position in np.unique(slots.position).tolist():
        rows = np.flatnonzero(slots.position == position)
        for picks in choose(replace(slots[rows], above=above(rows)), rows):
            ids, at = parse.ids(picks.actions), rows[picks.rows]
            names = names.extended(ids.vocabulary)
            codes = ids.into(names).codes
            is_new = (chosen[slate[at]] != codes[:, None]).all(axis=1)
            chosen[slate[at], position], chances[at] = np.where(is_new, codes, -1), picks.probability
    codes = chosen[slate, slots.position]
    filled = np.flatnonzero(codes >= 0)
    return ChosenActions(filled, names.names.take(codes[filled]), chances[filled]), above(
        np.arange(len(slots))
    )


def _slates(contexts: Contexts, length: int | Ints, choose: Callable[[Contexts, Ints], Choose]) -> Placed:
    """Contexts that already have a row for each position keep to those."""
    slots, owners = contexts, np.arange(len(contexts))
    if contexts.slate is None:
        slots, owners = _repeated(contexts, np.broadcast_to(length, len(contexts)))
    assert slots.position is not None
    picks, _ = _fill(slots, choose(slots, owners))
    return Placed(
        owners[picks.rows], picks.actions, picks.probability.clip(max=1), slots.position[picks.rows] + 1
    )


def best(policy: StochasticPolicy, contexts: Contexts, length: int) -> Placed:
    length = min(length, len(policy.actions)) if contexts.eligible is None and len(policy.actions) else length
    return _slates(contexts, length, lambda *_: lambda some, _: policy.top(some, 1))


def _drawing(policy: StochasticPolicy, slots: Contexts, draws: Floats, explore: float) -> Choose:
    """Each position gets a uniform number of its own, made from its slate's."""
    assert slots.position is not None
    own = uniform(mix((draws * 2.0**53).astype(np.uint64)) + slots.position.astype(np.uint64), 0)
    return lambda some, rows: policy.sample(some, own[rows], explore)


def drawn(
    policy: StochasticPolicy, contexts: Contexts, length: int | Ints, draws: Floats, explore: float
) -> Placed:
    """Each propensity is that of its item, given those above. Each position explores by itself."""
    return _slates(contexts, length, lambda slots, owners: _drawing(policy, slots, draws[owners], explore))


def with_own_items_above(policy: StochasticPolicy, contexts: Contexts, draws: Floats) -> Contexts:
    """With items that the policy itself draws for the positions above.

    A row's chances are then an unbiased sample of its marginal ones, and exact if the policy is greedy.
    """
    assert contexts.position is not None
    draws = uniform((draws * 2.0**53).astype(np.uint64), 1)
    if contexts.slate is not None and contexts.eligible is not None:  # each position has its own offers
        return replace(contexts, above=_fill(contexts, _drawing(policy, contexts, draws, 0.0))[1])
    slots, owners = _repeated(contexts, contexts.position + 1)
    above = _fill(slots, _drawing(policy, slots, draws[owners], 0.0))[1]
    return replace(contexts, above=above[np.cumsum(contexts.position + 1) - 1])
