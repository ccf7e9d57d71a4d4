"""The kernel's work on the earlier items of one block."""

from typing import NamedTuple

import numpy as np

from offpolicy.data.arrays import Floats, Ints
from offpolicy.learning.nce.layout import BIAS, BLOCK, EXTRAS, Examples, Shape
from offpolicy.learning.nce.vectors import (
    LANES,
    add,
    aligned,
    f32,
    fma,
    get,
    inlined,
    load,
    matches,
    plain,
    put,
    sign,
    splat,
    store,
    total,
)


class Scratch(NamedTuple):
    """One thread's working memory. A slot is one of the block's entries in `plays`."""

    vectors: Floats
    in_vectors: Floats
    in_weights: Floats
    """For each row of `distances`."""
    plain_u: Floats
    """The context vectors before their gains."""
    repeats: Floats
    in_repeats: Floats
    slots: Ints
    recent: Ints
    """Distances × pairs: the item there, or -1."""
    is_repeat: Ints
    """Whether each negative is in any slot. Few are, and the others need no more work."""


def scratch(shape: Shape, negatives: int) -> Scratch:
    slots, width = BLOCK * shape.memory, shape.width
    floats = slots * width, slots * width, 2 * shape.memory * width, BLOCK * width, shape.memory, shape.memory
    return Scratch(
        *map(aligned, floats), *(np.zeros(size, np.int32) for size in (slots + LANES, slots, negatives))
    )


@inlined
def span(examples: Examples, first: int) -> tuple[int, int]:
    """Where a block's slots begin in `plays`, and how many they are."""
    start = examples.ends[first] - examples.depths[first]
    return start, examples.ends[first + BLOCK - 1] - start


@inlined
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
    """Each pair's context vector, and the history's repeat terms in its own score."""
    width, (start, count) = shape.width, span(examples, first)
    stride = shape.domains * width + EXTRAS
    for slot in range(count):
        past.slots[slot] = item = examples.plays[start + slot]
        at = (shape.earlier + item) * stride + domain * width
        for j in range(0, width, LANES):
            store(past.vectors, slot * width + j, load(state, at + j) if item >= 0 else splat(f32(0)))
            store(past.in_vectors, slot * width + j, splat(f32(0)))
    for slot in range(count, count + LANES):
        past.slots[slot] = -1
    for d in range(shape.memory):
        put(past.repeats, d, get(distances, d * stride + shape.domains * width + BIAS + domain))
    for i in range(BLOCK):
        latest, depth = examples.ends[first + i] - start - 1, examples.depths[first + i]
        context = (shape.contexts + examples.items[first + i]) * stride + domain * width
        for j in range(0, width, LANES):
            vector = load(state, context + j)
            for d in range(depth):
                weights = load(distances, d * stride + domain * width + j)
                vector = fma(weights, load(past.vectors, (latest - d) * width + j), vector)
            if depth < shape.memory:
                store(past.plain_u, i * width + j, vector)
                vector = fma(
                    load(distances, (shape.memory + depth) * stride + domain * width + j), vector, vector
                )
            store(u, i * width + j, vector)
        action, term = plain(examples.actions[first + i]), f32(0)
        for d in range(shape.memory):
            past.recent[d * BLOCK + i] = item = past.slots[latest - d] if d < depth else -1
            term += get(past.repeats, d) if item == action else f32(0)
        put(positive, i, term)


@inlined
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


@inlined
def slopes(
    distances: Floats,
    examples: Examples,
    first: int,
    noise: Ints,
    domain: int,
    shape: Shape,
    past: Scratch,
    in_u: Floats,
    positive: Floats,
    odds: Floats,
) -> None:
    """From the slopes in the context vectors and the scores, to those in all that the history brought.

    `in_u` becomes the slope before the gains.
    """
    width, start = shape.width, span(examples, first)[0]
    stride = shape.domains * width + EXTRAS
    for d in range(shape.memory):
        put(past.in_repeats, d, f32(0))
    for j in range(0, 2 * shape.memory * width, LANES):
        store(past.in_weights, j, splat(f32(0)))
    for i in range(BLOCK):
        latest, code = examples.ends[first + i] - start - 1, examples.actions[first + i]
        gain = shape.memory + examples.depths[first + i]
        for j in range(0, width, LANES):
            slope = load(in_u, i * width + j)
            if gain < 2 * shape.memory:
                at = gain * width + j
                store(
                    past.in_weights,
                    at,
                    fma(slope, load(past.plain_u, i * width + j), load(past.in_weights, at)),
                )
                slope = fma(load(distances, gain * stride + domain * width + j), slope, slope)
                store(in_u, i * width + j, slope)
            for d in range(examples.depths[first + i]):
                at, weights = (latest - d) * width + j, load(distances, d * stride + domain * width + j)
                store(past.in_vectors, at, fma(slope, weights, load(past.in_vectors, at)))
                summed = fma(slope, load(past.vectors, at), load(past.in_weights, d * width + j))
                store(past.in_weights, d * width + j, summed)
        for d in range(examples.depths[first + i]):
            if past.recent[d * BLOCK + i] == plain(code):
                put(past.in_repeats, d, get(past.in_repeats, d) + sign(code) * get(positive, i))
    for m in range(len(noise)):
        for d in range(shape.memory * past.is_repeat[m]):
            summed = splat(f32(0))
            for i in range(0, BLOCK, LANES):
                summed = fma(
                    matches(past.recent, d * BLOCK + i, plain(noise[m])), load(odds, m * BLOCK + i), summed
                )
            put(past.in_repeats, d, get(past.in_repeats, d) + total(summed))
