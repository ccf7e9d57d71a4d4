"""Whole slates from any policy of single actions: each position chooses among the items that are left.

A slot is one position of one slate, as a row of contexts with its `slate` and `position` set.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from offpolicy.actions.base import ChosenActions
from offpolicy.data.arrays import Floats, Hashes, Ints
from offpolicy.data.cells import parse
from offpolicy.data.hashing import mix, uniform
from offpolicy.data.ids import Sets, Vocabulary
from offpolicy.logs.batches.rows import Contexts
from offpolicy.policies.policy import StochasticPolicy

Choose = Callable[[Contexts, Ints], Iterator[ChosenActions]]
"""A function that picks one action for each of some slots, given them and their indices among all slots."""


@dataclass(frozen=True)
class SlateItems(ChosenActions):
    """The items of some slates. `rows` gives each one's context, and `position` its position from 1."""

    position: Ints


def _new_slots(contexts: Contexts, lengths: Ints) -> tuple[Contexts, Ints]:
    """Return the slots of a slate of the given length for each context, and the context of each slot."""
    context_of_slot = np.repeat(np.arange(len(contexts)), lengths)
    slots = replace(contexts[context_of_slot], slate=context_of_slot, position=parse.positions(lengths))
    return slots, context_of_slot


def _slots(contexts: Contexts, length: int | Ints) -> tuple[Contexts, Ints]:
    """Return the same as `_new_slots`, unless the contexts are slots already. Then they keep to those."""
    if contexts.slate is not None:
        return contexts, np.arange(len(contexts))
    return _new_slots(contexts, np.broadcast_to(length, len(contexts)))


def _fill(slots: Contexts, choose: Choose) -> tuple[ChosenActions, Sets]:
    """Fill the slots from the top down, one position of every slate at a time.

    Returns:
        The item of each slot, leaving out those whose slate ran out of items; and the items above each slot.
    """
    assert slots.slate is not None and slots.position is not None
    positions = slots.position
    _, slate_of_slot = np.unique(slots.slate, return_inverse=True)
    depth = int(positions.max(initial=-1)) + 1
    items = Vocabulary([])
    chosen = np.full((len(slots), depth), -1, np.int32)  # slates × positions, as codes in `items`
    probability = np.zeros(len(slots))

    def items_above(rows: Ints) -> Sets:
        table = np.where(np.arange(depth) < positions[rows, None], chosen[slate_of_slot[rows]], -1)
        offsets = np.append(0, np.cumsum((table >= 0).sum(axis=1)))
        return Sets(offsets, table[table >= 0], items)

    for position in np.unique(positions).tolist():
        rows = np.flatnonzero(positions == position)
        for picks in choose(replace(slots[rows], above=items_above(rows)), rows):
            picked_rows = rows[picks.rows]
            slates = slate_of_slot[picked_rows]
            ids = parse.ids(picks.actions)
            items = items.extended(ids.vocabulary)
            codes = ids.into(items).codes
            is_new = (chosen[slates] != codes[:, None]).all(axis=1)
            chosen[slates, position] = np.where(is_new, codes, -1)
            probability[picked_rows] = picks.probability
    codes = chosen[slate_of_slot, positions]
    filled = np.flatnonzero(codes >= 0)
    picks = ChosenActions(filled, items.names.take(codes[filled]), probability[filled])
    return picks, items_above(np.arange(len(slots)))


def _placed(slots: Contexts, context_of_slot: Ints, choose: Choose) -> SlateItems:
    """Fill the slots, and return their items by context and position."""
    assert slots.position is not None
    picks, _ = _fill(slots, choose)
    return SlateItems(
        rows=context_of_slot[picks.rows],
        actions=picks.actions,
        probability=picks.probability.clip(max=1),
        position=slots.position[picks.rows] + 1,
    )


def best(policy: StochasticPolicy, contexts: Contexts, length: int) -> SlateItems:
    """Return for each context the slate in which every position takes the likeliest item that is left."""
    if contexts.eligible is None and len(policy.actions):
        length = min(length, len(policy.actions))
    slots, context_of_slot = _slots(contexts, length)
    return _placed(slots, context_of_slot, lambda at_position, _: policy.top(at_position, 1))


def _as_bits(draws: Floats) -> Hashes:
    """Return the 53 random bits of each uniform number, from which to hash further numbers."""
    return (draws * 2.0**53).astype(np.uint64)


def position_draws(draws: Floats, positions: Ints) -> Floats:
    """Return a uniform number for each slot, given its slate's uniform number and its position."""
    return uniform(mix(_as_bits(draws)) + positions.astype(np.uint64), 0)


def _sampler(policy: StochasticPolicy, slots: Contexts, draws: Floats, explore: float) -> Choose:
    """Return a way to draw the slots' items. Each gets a uniform number of its own, made from its slate's."""
    assert slots.position is not None
    slot_draws = position_draws(draws, slots.position)
    return lambda at_position, rows: policy.sample(at_position, slot_draws[rows], explore)


def drawn(
    policy: StochasticPolicy, contexts: Contexts, length: int | Ints, draws: Floats, explore: float
) -> SlateItems:
    """Draw a slate for each context. Each propensity is that of its item, given those above.

    Args:
        policy: Chooses the item of each position.
        contexts: One row for each slate, or else its slots.
        length: The number of positions, of all slates or of each.
        draws: A uniform number for each row of `contexts`.
        explore: The share of exploration, which each position does by itself.
    """
    slots, context_of_slot = _slots(contexts, length)
    return _placed(slots, context_of_slot, _sampler(policy, slots, draws[context_of_slot], explore))


def with_own_items_above(policy: StochasticPolicy, contexts: Contexts, draws: Floats) -> Contexts:
    """Return logged slots with the items that the policy itself draws for the positions above them.

    A slot's probabilities are then an unbiased sample of its marginal ones, and exact for a greedy policy.
    """
    assert contexts.position is not None
    draws = uniform(_as_bits(draws), 1)
    if contexts.slate is not None and contexts.eligible is not None:  # each position has its own candidates
        _, above = _fill(contexts, _sampler(policy, contexts, draws, 0.0))
        return replace(contexts, above=above)
    lengths = contexts.position + 1
    slots, context_of_slot = _new_slots(contexts, lengths)
    _, above = _fill(slots, _sampler(policy, slots, draws[context_of_slot], 0.0))
    last_slots = np.cumsum(lengths) - 1
    return replace(contexts, above=above[last_slots])
