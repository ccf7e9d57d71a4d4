"""The kernel's work on the earlier items of one block, for a model with a memory.

A slot is one of the block's entries in `PackedPairs.plays`, counted from the block's first. Throughout,
`first` is the block's first pair, i counts pairs, j dimensions, m negatives, and d distances into the past.
"""

from typing import NamedTuple

import numpy as np

from offpolicy.data.arrays import Floats, Ints
from offpolicy.learning.embeddings.kernel import adagrad
from offpolicy.learning.embeddings.kernel.layout import BIAS, BLOCK, EXTRAS, PackedPairs, Shape
from offpolicy.learning.embeddings.kernel.numba_internals import called, inlined
from offpolicy.learning.embeddings.kernel.vectors import (
    LANES,
    add,
    aligned,
    f32,
    fma,
    get,
    get_int,
    item_of,
    load,
    match_codes,
    match_item,
    prefetch,
    put,
    splat,
    store,
    total,
)


class HistoryScratch(NamedTuple):
    """One thread's working memory for the histories of a block.

    Attributes:
        earlier: The update of the row of each slot's item.
        distances: The update of each row of the model's `distances`.
        ungained_contexts: The context vectors before a short history's gain, with shape (pairs, width).
        repeat_terms: The term for repeating the item at each distance.
        slot_items: The item in each slot, followed by sixteen of -1.
        next_slots: For each slot, the next one with the same item within a memory's length. Where there is
            none, it is the number of slots.
        latest_plays: The item at each distance of each pair, with shape (distances, pairs). It is -1 where
            there is none or where the item comes again later, since only its latest play has a repeat term.
        is_repeat: Whether each negative is in any slot. Few are, and the others need no more work.
    """

    earlier: adagrad.RowUpdates
    distances: adagrad.RowUpdates
    ungained_contexts: Floats
    repeat_terms: Floats
    slot_items: Ints
    next_slots: Ints
    latest_plays: Ints
    is_repeat: Ints


def allocate(shape: Shape, negatives: int) -> HistoryScratch:
    """Allocate working memory for blocks with this many negatives."""
    most_slots = BLOCK * shape.memory
    distances = adagrad.allocate(2 * shape.memory, shape.width)
    distances.offsets[:] = shape.stride * np.arange(len(distances.offsets))
    return HistoryScratch(
        earlier=adagrad.allocate(most_slots, shape.width),
        distances=distances,
        ungained_contexts=aligned(BLOCK * shape.width),
        repeat_terms=aligned(shape.memory),
        slot_items=np.zeros(most_slots + LANES, np.int32),
        next_slots=np.zeros(most_slots, np.int32),
        latest_plays=np.zeros(most_slots, np.int32),
        is_repeat=np.zeros(negatives, np.int32),
    )


@inlined
def slot_range(pairs: PackedPairs, first: int) -> tuple[int, int]:
    """Return the index in `plays` at which a block's slots begin, and their number."""
    start = get_int(pairs.ends, first) - get_int(pairs.depths, first)
    return start, get_int(pairs.ends, first + BLOCK - 1) - start


@inlined
def prefetch_plays(pairs: PackedPairs, first: int) -> None:
    """Start to bring a block's entries in `plays` into the cache."""
    start, count = slot_range(pairs, first)
    for index in range(start, start + count + LANES, LANES):
        prefetch(pairs.plays, index)


@inlined
def find_rows(pairs: PackedPairs, first: int, shape: Shape, offsets: Ints) -> int:
    """Write to `offsets` where each slot's row begins in the state, and return the number of slots."""
    start, count = slot_range(pairs, first)
    stride = shape.domains * shape.width + EXTRAS
    for slot in range(count):
        item = get_int(pairs.plays, start + slot)
        offsets[slot] = (shape.earlier_start + item) * stride if item >= 0 else -1
    return count


@inlined
def _begin_updates(state: Floats, updates: adagrad.RowUpdates, count: int, domain: int, width: int) -> None:
    """Copy the vectors of the first `count` rows, and set their gradients to zero."""
    adagrad.copy_vectors(state, updates, count, domain, width)
    for index in range(0, count * width, LANES):
        store(updates.grad_vectors, index, splat(f32(0)))


@inlined
def _link_slots(plays: Ints, start: int, count: int, memory: int, work: HistoryScratch) -> None:
    """Fill in `work.slot_items` and `work.next_slots`, for the `count` slots that begin at plays[start]."""
    for slot in range(count):
        work.slot_items[slot] = get_int(plays, start + slot)
    for slot in range(count, count + LANES):
        work.slot_items[slot] = -1
    for slot in range(count):
        next_slot = count
        for later in range(min(slot + memory, count) - 1, slot, -1):
            is_same_item = get_int(work.slot_items, later) == get_int(work.slot_items, slot)
            next_slot = later if is_same_item else next_slot
        work.next_slots[slot] = next_slot


@called
def add_to_contexts(
    state: Floats,
    distances: Floats,
    pairs: PackedPairs,
    first: int,
    domain: int,
    shape: Shape,
    work: HistoryScratch,
    contexts: Floats,
    action_products: Floats,
) -> None:
    """Add each pair's history to its vector in `contexts`, and its repeat terms to `action_products`.

    This also fills in `work`, which the other functions of this module then read for the same block.
    """
    width = shape.width
    memory = shape.memory
    start = slot_range(pairs, first)[0]
    count = find_rows(pairs, first, shape, work.earlier.offsets)
    _begin_updates(state, work.earlier, count, domain, width)
    _begin_updates(distances, work.distances, 2 * memory, domain, width)
    _link_slots(pairs.plays, start, count, memory, work)

    earlier = work.earlier.vectors
    weights = work.distances.vectors
    for i in range(BLOCK):
        latest = get_int(pairs.ends, first + i) - start - 1
        depth = get_int(pairs.depths, first + i)
        for j in range(0, width, LANES):
            vector = load(contexts, i * width + j)
            for d in range(depth):
                vector = fma(load(weights, d * width + j), load(earlier, (latest - d) * width + j), vector)
            if depth < memory:  # a short history's gain
                store(work.ungained_contexts, i * width + j, vector)
                vector = fma(load(weights, (memory + depth) * width + j), vector, vector)
            store(contexts, i * width + j, vector)
        current_item = get_int(pairs.items, first + i)
        for d in range(depth):
            item = get_int(work.slot_items, latest - d)
            is_latest = (item != current_item) & (get_int(work.next_slots, latest - d) > latest)
            work.latest_plays[d * BLOCK + i] = item if is_latest else -1
        for d in range(depth, memory):
            work.latest_plays[d * BLOCK + i] = -1

    for d in range(memory):
        term = get(distances, get_int(work.distances.offsets, d) + shape.domains * width + BIAS + domain)
        put(work.repeat_terms, d, term)
        for i in range(0, BLOCK, LANES):
            repeats = match_codes(work.latest_plays, d * BLOCK + i, pairs.actions, first + i)
            store(action_products, i, fma(repeats, splat(term), load(action_products, i)))


@called
def add_repeat_terms(
    pairs: PackedPairs, first: int, noise: Ints, shape: Shape, work: HistoryScratch, negative_products: Floats
) -> None:
    """Add to `negative_products` the repeat term of each negative that is in a pair's history."""
    count = slot_range(pairs, first)[1]
    for m in range(len(noise)):
        item = item_of(noise[m])
        matches = splat(f32(0))
        for slot in range(0, count, LANES):
            matches = add(matches, match_item(work.slot_items, slot, item))
        work.is_repeat[m] = total(matches) > 0
        if not work.is_repeat[m]:
            continue
        for i in range(0, BLOCK, LANES):
            products = load(negative_products, m * BLOCK + i)
            for d in range(shape.memory):
                repeats = match_item(work.latest_plays, d * BLOCK + i, item)
                products = fma(repeats, splat(get(work.repeat_terms, d)), products)
            store(negative_products, m * BLOCK + i, products)


@called
def backpropagate_contexts(
    pairs: PackedPairs, first: int, shape: Shape, work: HistoryScratch, grad_contexts: Floats
) -> None:
    """Carry the gradient in the context vectors back to the earlier items, their weights and the gains.

    `grad_contexts` becomes the gradient before the gains, which is that of the current items' vectors.
    """
    width = shape.width
    memory = shape.memory
    start = slot_range(pairs, first)[0]
    earlier = work.earlier.vectors
    grad_earlier = work.earlier.grad_vectors
    weights = work.distances.vectors
    grad_weights = work.distances.grad_vectors
    for i in range(BLOCK):
        latest = get_int(pairs.ends, first + i) - start - 1
        depth = get_int(pairs.depths, first + i)
        for j in range(0, width, LANES):
            gradient = load(grad_contexts, i * width + j)
            if depth < memory:
                gain_at = (memory + depth) * width + j
                ungained = load(work.ungained_contexts, i * width + j)
                store(grad_weights, gain_at, fma(gradient, ungained, load(grad_weights, gain_at)))
                gradient = fma(load(weights, gain_at), gradient, gradient)
                store(grad_contexts, i * width + j, gradient)
            for d in range(depth):
                slot_at = (latest - d) * width + j
                weight_at = d * width + j
                summed = fma(gradient, load(weights, weight_at), load(grad_earlier, slot_at))
                store(grad_earlier, slot_at, summed)
                summed = fma(gradient, load(earlier, slot_at), load(grad_weights, weight_at))
                store(grad_weights, weight_at, summed)


@called
def backpropagate_repeat_terms(
    pairs: PackedPairs,
    first: int,
    noise: Ints,
    shape: Shape,
    work: HistoryScratch,
    grad_action_products: Floats,
    grad_negative_products: Floats,
) -> None:
    """Sum the gradient in each distance's repeat term, over the actions and negatives that repeat there."""
    grad_terms = work.distances.grad_biases
    for d in range(shape.memory):
        summed = splat(f32(0))
        for i in range(0, BLOCK, LANES):
            repeats = match_codes(work.latest_plays, d * BLOCK + i, pairs.actions, first + i)
            summed = fma(repeats, load(grad_action_products, i), summed)
        put(grad_terms, d, total(summed))
    for m in range(len(noise)):
        if not work.is_repeat[m]:
            continue
        for d in range(shape.memory):
            summed = splat(f32(0))
            for i in range(0, BLOCK, LANES):
                repeats = match_item(work.latest_plays, d * BLOCK + i, item_of(noise[m]))
                summed = fma(repeats, load(grad_negative_products, m * BLOCK + i), summed)
            put(grad_terms, d, get(grad_terms, d) + total(summed))
