"""The kernel's work on the earlier items of one block. A slot is one of the block's entries in `plays`."""

from typing import NamedTuple

import numpy as np

from offpolicy.data.arrays import Floats, Ints
from offpolicy.learning.embeddings.kernel import adagrad as steps
from offpolicy.learning.embeddings.kernel.layout import BIAS, BLOCK, EXTRAS, Examples, Shape
from offpolicy.learning.embeddings.kernel.vectors import (
    LANES,
    add,
    aligned,
    called,
    f32,
    fma,
    get,
    inlined,
    load,
    matches,
    plain,
    prefetch,
    put,
    same,
    splat,
    store,
    total,
    whole,
)


class Scratch(NamedTuple):
    """One thread's working memory."""

    earlier: steps.Steps
    """A row for each slot."""
    distances: steps.Steps
    plain_u: Floats
    """The context vectors before their gains."""
    repeats: Floats
    slots: Ints
    next_plays: Ints
    """For each slot, the next one with its item, if that is within a memory's length."""
    recent: Ints
    """Distances × pairs: the item whose latest play is there, or -1."""
    is_repeat: Ints
    """Whether each negative is in any slot. Few are, and the others need no more work."""


def scratch(shape: Shape, negatives: int) -> Scratch:
    slots, distances = BLOCK * shape.memory, steps.scratch(2 * shape.memory, shape.width)
    distances.rows[:] = shape.stride * np.arange(len(distances.rows))
    return Scratch(
        steps.scratch(slots, shape.width),
        distances,
        *map(aligned, (BLOCK * shape.width, shape.memory)),
        *(np.zeros(size, np.int32) for size in (slots + LANES, slots, slots, negatives)),
    )


@inlined
def span(examples: Examples, first: int) -> tuple[int, int]:
    """Where a block's slots begin in `plays`, and how many they are."""
    start = whole(examples.ends, first) - whole(examples.depths, first)
    return start, whole(examples.ends, first + BLOCK - 1) - start


@inlined
def fetch_plays(examples: Examples, first: int) -> None:
    start, count = span(examples, first)
    for slot in range(start, start + count + LANES, LANES):
        prefetch(examples.plays, slot)


@inlined
def find_rows(examples: Examples, first: int, shape: Shape, rows: Ints) -> int:
    """Where each slot's row begins in the state. Returns how many they are."""
    (start, count), stride = span(examples, first), shape.domains * shape.width + EXTRAS
    for slot in range(count):
        item = whole(examples.plays, start + slot)
        rows[slot] = (shape.earlier + item) * stride if item >= 0 else -1
    return count


@inlined
def _copy_rows(state: Floats, copies: steps.Steps, count: int, domain: int, width: int) -> None:
    """With slopes of zero."""
    steps.copy(state, copies, count, domain, width)
    for j in range(0, count * width, LANES):
        store(copies.in_vectors, j, splat(f32(0)))


@called
def gather(
    state: Floats,
    distances: Floats,
    examples: Examples,
    first: int,
    domain: int,
    shape: Shape,
    past: Scratch,
    u: Floats,
    positive: Floats,
) -> None:
    """Add the history to each pair's context vector, and its repeat terms to the pair's own score."""
    width, memory, start = shape.width, shape.memory, span(examples, first)[0]
    count = find_rows(examples, first, shape, past.earlier.rows)
    _copy_rows(state, past.earlier, count, domain, width)
    _copy_rows(distances, past.distances, 2 * memory, domain, width)
    for slot in range(count):
        past.slots[slot] = whole(examples.plays, start + slot)
    for slot in range(count, count + LANES):
        past.slots[slot] = -1
    for slot in range(count):
        found = count
        for later in range(min(slot + memory, count) - 1, slot, -1):
            found = later if whole(past.slots, later) == whole(past.slots, slot) else found
        past.next_plays[slot] = found
    earlier, weights = past.earlier.vectors, past.distances.vectors
    for i in range(BLOCK):
        latest, depth = whole(examples.ends, first + i) - start - 1, whole(examples.depths, first + i)
        for j in range(0, width, LANES):
            vector = load(u, i * width + j)
            for d in range(depth):
                vector = fma(load(weights, d * width + j), load(earlier, (latest - d) * width + j), vector)
            if depth < memory:
                store(past.plain_u, i * width + j, vector)
                vector = fma(load(weights, (memory + depth) * width + j), vector, vector)
            store(u, i * width + j, vector)
        current = whole(examples.items, first + i)
        for d in range(depth):
            item = whole(past.slots, latest - d)
            is_latest = (item != current) & (whole(past.next_plays, latest - d) > latest)
            past.recent[d * BLOCK + i] = item if is_latest else -1
        for d in range(depth, memory):
            past.recent[d * BLOCK + i] = -1
    for d in range(memory):
        term = get(distances, whole(past.distances.rows, d) + shape.domains * width + BIAS + domain)
        put(past.repeats, d, term)
        for i in range(0, BLOCK, LANES):
            again = same(past.recent, d * BLOCK + i, examples.actions, first + i)
            store(positive, i, fma(again, splat(term), load(positive, i)))


@called
def add_repeats(
    examples: Examples, first: int, noise: Ints, shape: Shape, past: Scratch, odds: Floats
) -> None:
    """To the scores of the negatives."""
    count = span(examples, first)[1]
    for m in range(len(noise)):
        item, found = plain(noise[m]), splat(f32(0))
        for slot in range(0, count, LANES):
            found = add(found, matches(past.slots, slot, item))
        past.is_repeat[m] = total(found) > 0
        for i in range(0, BLOCK * past.is_repeat[m], LANES):
            scores = load(odds, m * BLOCK + i)
            for d in range(shape.memory):
                scores = fma(matches(past.recent, d * BLOCK + i, item), splat(get(past.repeats, d)), scores)
            store(odds, m * BLOCK + i, scores)


@called
def gradient(
    examples: Examples,
    first: int,
    noise: Ints,
    shape: Shape,
    past: Scratch,
    in_u: Floats,
    positive: Floats,
    odds: Floats,
) -> None:
    """From the slopes in the context vectors and the scores, to those in all that the history brought.

    `in_u` becomes the slope before the gains.
    """
    width, memory, start = shape.width, shape.memory, span(examples, first)[0]
    earlier, in_earlier = past.earlier.vectors, past.earlier.in_vectors
    weights, in_weights = past.distances.vectors, past.distances.in_vectors
    for i in range(BLOCK):
        latest, depth = whole(examples.ends, first + i) - start - 1, whole(examples.depths, first + i)
        for j in range(0, width, LANES):
            slope = load(in_u, i * width + j)
            if depth < memory:
                gain = (memory + depth) * width + j
                store(in_weights, gain, fma(slope, load(past.plain_u, i * width + j), load(in_weights, gain)))
                slope = fma(load(weights, gain), slope, slope)
                store(in_u, i * width + j, slope)
            for d in range(depth):
                slot, weight = (latest - d) * width + j, d * width + j
                store(in_earlier, slot, fma(slope, load(weights, weight), load(in_earlier, slot)))
                store(in_weights, weight, fma(slope, load(earlier, slot), load(in_weights, weight)))
    for d in range(memory):
        summed = splat(f32(0))
        for i in range(0, BLOCK, LANES):
            summed = fma(
                same(past.recent, d * BLOCK + i, examples.actions, first + i), load(positive, i), summed
            )
        put(past.distances.in_biases, d, total(summed))
    for m in range(len(noise)):
        for d in range(memory * past.is_repeat[m]):
            summed = splat(f32(0))
            for i in range(0, BLOCK, LANES):
                again = matches(past.recent, d * BLOCK + i, plain(noise[m]))
                summed = fma(again, load(odds, m * BLOCK + i), summed)
            put(past.distances.in_biases, d, get(past.distances.in_biases, d) + total(summed))
