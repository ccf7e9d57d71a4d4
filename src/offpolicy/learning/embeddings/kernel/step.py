"""The NCE step, tuned. `twin.py` says the same in plain NumPy; read that first.

A block's rows are its contexts, then its actions, then its negatives. Their vectors are copied side by side,
three matrix products give their slopes, and `steps.py` writes them back.
"""

from typing import Any, NamedTuple

import numpy as np

from offpolicy.data.arrays import Floats, Ints
from offpolicy.learning.embeddings.kernel import adagrad as steps
from offpolicy.learning.embeddings.kernel import recall
from offpolicy.learning.embeddings.kernel.layout import BIAS, BLOCK, EXTRAS, Examples, Shape
from offpolicy.learning.embeddings.kernel.vectors import (
    FITS_A_REGISTER,
    LANES,
    add,
    aligned,
    compiled,
    div,
    dots,
    exp,
    f32,
    fma,
    get,
    inlined,
    load,
    matches,
    mul,
    onward,
    plain,
    prefetch,
    put,
    same,
    sign,
    signs,
    splat,
    store,
    total,
    totals,
    turn,
    whole,
)

ACTIONS, NEGATIVES = BLOCK, 2 * BLOCK
"""Where they begin among a block's rows."""
TILE = 4
"""Rows of a product that are summed at once."""
CACHED = 1 << 16
"""Floats. A state no larger stays in any core's own cache, and its rows need not be asked for ahead."""


class Scratch(NamedTuple):
    """One thread's working memory."""

    block: steps.Steps
    past: recall.Scratch
    ahead: Ints
    """The next block's rows."""
    turned: Floats
    """Dimensions × pairs: the context vectors."""
    odds: Floats
    """Negatives × pairs: scores, and then the objective's slopes in them."""
    positive: Floats
    """The same for each pair's own action."""
    biases: Floats
    rewards: Floats
    drawn: Ints
    """The negatives' rewards and ids."""


def scratch(shape: Shape, negatives: int) -> Scratch:
    padded = -(-negatives // LANES) * LANES
    rows = NEGATIVES + padded
    return Scratch(
        block=steps.scratch(rows, shape.width),
        past=recall.scratch(shape, negatives),
        ahead=np.zeros(rows + BLOCK * shape.memory, np.int64),
        turned=aligned(BLOCK * shape.width),
        odds=aligned(padded * BLOCK),
        positive=aligned(BLOCK),
        biases=aligned(rows),
        rewards=aligned(padded),
        drawn=np.zeros(negatives, np.int32),
    )


@inlined
def _tile(out: Floats, a: Floats, step: int, along: int, b: Floats, inner: int, width: int) -> None:
    """out[i] = Σₜ a[i·step + t·along] · b[t], for four rows and one vector's columns."""
    s0 = s1 = s2 = s3 = splat(f32(0))
    for t in range(inner):
        row, at = load(b, t * width), t * along
        s0 = fma(splat(get(a, at)), row, s0)
        s1 = fma(splat(get(a, at + step)), row, s1)
        s2 = fma(splat(get(a, at + 2 * step)), row, s2)
        s3 = fma(splat(get(a, at + 3 * step)), row, s3)
    store(out, 0, s0)
    store(out, width, s1)
    store(out, 2 * width, s2)
    store(out, 3 * width, s3)


@inlined
def _wide_tile(out: Floats, a: Floats, step: int, along: int, b: Floats, inner: int, width: int) -> None:
    """The same for two vectors' columns: it takes eight sums to keep both multipliers busy."""
    s0 = s1 = s2 = s3 = r0 = r1 = r2 = r3 = splat(f32(0))
    for t in range(inner):
        left, right, at = load(b, t * width), load(b, t * width + LANES), t * along
        a0, a1 = splat(get(a, at)), splat(get(a, at + step))
        a2, a3 = splat(get(a, at + 2 * step)), splat(get(a, at + 3 * step))
        s0, s1, s2, s3 = fma(a0, left, s0), fma(a1, left, s1), fma(a2, left, s2), fma(a3, left, s3)
        r0, r1, r2, r3 = fma(a0, right, r0), fma(a1, right, r1), fma(a2, right, r2), fma(a3, right, r3)
    for i, (left, right) in enumerate(((s0, r0), (s1, r1), (s2, r2), (s3, r3))):
        store(out, i * width, left)
        store(out, i * width + LANES, right)


@inlined
def _product(out: Floats, a: Floats, step: int, along: int, b: Floats, inner: int, width: int) -> None:
    """Four whole rows; `out` and `b` are `width` wide."""
    j = 0
    while FITS_A_REGISTER and j + LANES < width:
        _wide_tile(onward(out, j), a, step, along, onward(b, j), inner, width)
        j += 2 * LANES
    while j < width:
        _tile(onward(out, j), a, step, along, onward(b, j), inner, width)
        j += LANES


@inlined
def _find_rows(examples: Examples, first: int, noise: Ints, shape: Shape, rows: Ints) -> None:
    stride = shape.domains * shape.width + EXTRAS
    for i in range(BLOCK):
        rows[i] = (shape.contexts + whole(examples.items, first + i)) * stride
        rows[ACTIONS + i] = plain(whole(examples.actions, first + i)) * stride
    for m in range(len(noise)):
        rows[NEGATIVES + m] = plain(whole(noise, m)) * stride


@inlined
def _fetch(state: Floats, rows: Ints, done: int, more: int, count: int, stride: int) -> int:
    """Ask memory for a few more rows. This goes between the tiles of the products, which need none."""
    for r in range(done, min(done + more, count)):
        at = whole(rows, r)
        prefetch(state, at)  # no row is shorter than two lines, and most need no loop
        prefetch(state, at + LANES)
        prefetch(state, at + stride - LANES)
        for line in range(at + 2 * LANES, at + stride - LANES, LANES):
            prefetch(state, line)
    return done + more


@inlined
def _fetch_examples(examples: Examples, first: int, shape: Shape) -> None:
    for i in range(first, first + BLOCK + 1, LANES):  # they need not begin on a line
        prefetch(examples.items, i)
        prefetch(examples.actions, i)
        if shape.memory:
            prefetch(examples.depths, i)
            prefetch(examples.ends, i)
            prefetch(examples.ends, i + LANES // 2)


@inlined
def _gather(state: Floats, count: int, domain: int, shape: Shape, work: Scratch) -> None:
    rows, width = work.block.rows, shape.width
    steps.copy(state, work.block, count, domain, width)
    shift = f32(-np.log(count - NEGATIVES)) if shape.binary else f32(0)
    for r in range(ACTIONS, count):
        put(work.biases, r, get(state, whole(rows, r) + shape.domains * width + BIAS + domain) + shift)


@inlined
def _slopes(examples: Examples, first: int, noise: Ints, repeat: Any, shape: Shape, work: Scratch) -> Any:
    """Turn the products into the objective's slopes in them and in the biases. Returns that in `repeat`."""
    odds, positive, biases, in_biases = work.odds, work.positive, work.biases, work.block.in_biases
    items, k, one = examples.items, len(noise), splat(f32(1))
    drawn, rewards, in_repeat = work.drawn, work.rewards, splat(f32(0))
    for m in range(k):
        drawn[m], rewards[m] = plain(noise[m]), sign(noise[m])
    for i in range(0, BLOCK, LANES):
        liked, again = signs(examples.actions, first + i), same(items, first + i, examples.actions, first + i)
        own = fma(again, splat(repeat), load(positive, i))
        mass = own = exp(fma(liked, own, load(biases, ACTIONS + i)))
        for m in range(k):
            score = fma(matches(items, first + i, whole(drawn, m)), splat(repeat), load(odds, m * BLOCK + i))
            odd = exp(fma(score, splat(get(rewards, m)), splat(get(biases, NEGATIVES + m))))
            mass = add(mass, odd)
            store(odds, m * BLOCK + i, div(odd, add(odd, one)) if shape.binary else odd)
        scale = splat(f32(-1)) if shape.binary else div(splat(f32(-1)), mass)
        own = div(one, add(own, one)) if shape.binary else fma(own, scale, one)
        store(in_biases, ACTIONS + i, own)
        store(positive, i, mul(own, liked))
        in_repeat = fma(load(positive, i), again, in_repeat)
        for m in range(k):
            slope = mul(mul(load(odds, m * BLOCK + i), scale), splat(get(rewards, m)))
            store(odds, m * BLOCK + i, slope)
            in_repeat = fma(slope, matches(items, first + i, whole(drawn, m)), in_repeat)
    for m in range(0, k, LANES):
        summed = add(totals(odds, m * BLOCK, BLOCK), totals(odds, m * BLOCK + LANES, BLOCK))
        store(in_biases, NEGATIVES + m, mul(summed, load(rewards, m)))
    return total(in_repeat)


@compiled
def train(
    state: Floats,
    repeats: Floats,
    distances: Floats,
    examples: Examples,
    starts: Ints,
    domains: Ints,
    noise: Ints,
    clock: Floats,
    shape: Shape,
    work: Scratch,
) -> None:
    """One step for each block: the pairs from `starts[b]`, against the negatives `noise[b]`."""
    width, k, odds, positive = shape.width, noise.shape[1], work.odds, work.positive
    stride, count = shape.domains * width + EXTRAS, NEGATIVES + k
    u, in_u = work.block.vectors, work.block.in_vectors
    v, in_v = onward(u, ACTIONS * width), onward(in_u, ACTIONS * width)
    n, in_n = onward(u, NEGATIVES * width), onward(in_u, NEGATIVES * width)
    tiles = BLOCK // TILE + 2 * ((k + TILE - 1) // TILE)
    for block in range(len(starts)):
        first, domain, now = starts[block], int(domains[block]), clock[block]
        _find_rows(examples, first, noise[block], shape, work.block.rows)
        coming = done = 0
        if block + 3 < len(starts):
            _fetch_examples(examples, starts[block + 3], shape)
            if shape.memory:
                recall.fetch_plays(examples, starts[block + 2])
        if block + 1 < len(starts) and len(state) > CACHED:
            _find_rows(examples, starts[block + 1], noise[block + 1], shape, work.ahead)
            coming = count
            if shape.memory:
                coming += recall.find_rows(examples, starts[block + 1], shape, work.ahead[count:])
        share = (coming + tiles - 1) // tiles

        _gather(state, count, domain, shape, work)
        for i in range(0, BLOCK, LANES):
            store(positive, i, splat(f32(0)))
        if shape.memory:
            recall.gather(state, distances, examples, first, domain, shape, work.past, u, positive)
        for j in range(0, width, LANES):
            for i in range(0, BLOCK, LANES):
                store(positive, i, add(load(positive, i), dots(u, v, i * width + j, width)))
                turn(work.turned, j * BLOCK + i, u, i * width + j, width)
        for m in range(0, k, TILE):
            done = _fetch(state, work.ahead, done, share, coming, stride)
            _product(onward(odds, m * BLOCK), onward(n, m * width), width, 1, work.turned, width, BLOCK)
        if shape.memory:
            recall.add_repeats(examples, first, noise[block], shape, work.past, odds)

        in_repeat = _slopes(examples, first, noise[block], get(repeats, 2 * domain), shape, work)
        for i in range(0, BLOCK, TILE):
            done = _fetch(state, work.ahead, done, share, coming, stride)
            _product(onward(in_u, i * width), onward(odds, i), 1, BLOCK, n, k, width)
        for m in range(0, k, TILE):
            done = _fetch(state, work.ahead, done, share, coming, stride)
            _product(onward(in_n, m * width), onward(odds, m * BLOCK), BLOCK, 1, u, BLOCK, width)
        for j in range(0, width, LANES):
            for i in range(BLOCK):
                at, pull = i * width + j, splat(get(positive, i))
                store(in_u, at, fma(pull, load(v, at), load(in_u, at)))
                store(in_v, at, mul(pull, load(u, at)))
        if shape.memory:
            recall.gradient(examples, first, noise[block], shape, work.past, in_u, positive, odds)

        steps.take(state, work.block, count, domain, now, shape)
        if shape.memory:
            steps.take(state, work.past.earlier, recall.span(examples, first)[1], domain, now, shape)
            steps.take(distances, work.past.distances, 2 * shape.memory, domain, now, shape)
        seen = get(repeats, 2 * domain + 1) + in_repeat * in_repeat
        put(repeats, 2 * domain + 1, seen)
        put(repeats, 2 * domain, get(repeats, 2 * domain) + f32(shape.rate) * in_repeat / np.sqrt(seen))
