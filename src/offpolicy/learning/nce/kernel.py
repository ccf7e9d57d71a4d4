"""The NCE step, tuned. `twin.py` says the same in plain NumPy; read that first."""

from functools import partial
from typing import Any, cast

import numba
import numpy as np

from offpolicy.data.arrays import Floats, Ints
from offpolicy.learning.nce import recall
from offpolicy.learning.nce.layout import BIAS, BLOCK, EXTRAS, SQUARES, TOUCHED, Examples, Shape
from offpolicy.learning.nce.vectors import (
    LANES,
    F,
    add,
    aligned,
    div,
    exp,
    f32,
    fma,
    get,
    inlined,
    load,
    matches,
    mul,
    plain,
    prefetch,
    put,
    sign,
    splat,
    store,
    total,
)


def compiled(function: F) -> F:
    """Cached and free of the interpreter lock. These allocate nothing, so they need no reference counts."""
    jit = partial(numba.njit, nogil=True, fastmath=True, error_model="numpy", _nrt=False)
    try:
        return cast(F, jit(cache=True)(function))
    except RuntimeError:  # no folder can be written, so it is compiled in every process
        return cast(F, jit()(function))


@inlined
def _product(
    out: Floats, a: Floats, step: int, along: int, b: Floats, rows: int, inner: int, width: int
) -> None:
    """out[i] = Σₜ a[i·step + t·along] · b[t], four rows at a time; `out` and `b` are `width` wide."""
    for i in range(0, rows, 4):
        for j in range(0, width, LANES):
            s0 = s1 = s2 = s3 = splat(f32(0))
            for t in range(inner):
                row, at = load(b, t * width + j), i * step + t * along
                s0 = fma(splat(get(a, at)), row, s0)
                s1 = fma(splat(get(a, at + step)), row, s1)
                s2 = fma(splat(get(a, at + 2 * step)), row, s2)
                s3 = fma(splat(get(a, at + 3 * step)), row, s3)
            store(out, i * width + j, s0)
            store(out, (i + 1) * width + j, s1)
            store(out, (i + 2) * width + j, s2)
            store(out, (i + 3) * width + j, s3)


@inlined
def _fetch(state: Floats, row: int, stride: int) -> None:
    for j in range(0, stride, LANES):
        prefetch(state, row * stride + j)


@inlined
def _update(
    state: Floats, at: int, domain: int, slope: Floats, start: int, in_bias: Any, now: Any, shape: Shape
) -> None:
    """An Adagrad step, then eq. 16's penalties for all the time since the row was last touched."""
    width, extras = shape.width, at + shape.domains * shape.width
    squares = splat(f32(0))
    for j in range(0, width, LANES):
        squares = fma(load(slope, start + j), load(slope, start + j), squares)
    seen = get(state, extras + SQUARES) + (total(squares) + in_bias * in_bias) * f32(shape.per_square)
    rate = f32(shape.rate) / np.sqrt(seen)
    due = f32(2 * BLOCK) * rate * max(now - get(state, extras + TOUCHED), f32(0))
    keep = f32(1) / (f32(1) + due * f32(shape.l2))
    put(state, extras + SQUARES, seen)
    put(state, extras + TOUCHED, now)
    put(state, extras + BIAS + domain, (get(state, extras + BIAS + domain) + rate * in_bias) * keep)
    ours = at + domain * width
    if shape.domains == 1:
        for j in range(0, width, LANES):
            store(
                state,
                ours + j,
                mul(fma(splat(rate), load(slope, start + j), load(state, ours + j)), splat(keep)),
            )
        return
    theirs, apart = at + (1 - domain) * width, f32(1) / (f32(1) + due * f32(shape.l2 + 2 * shape.tie))
    same, other = splat(f32(0.5) * (keep + apart)), splat(f32(0.5) * (keep - apart))
    put(state, extras + BIAS + 1 - domain, get(state, extras + BIAS + 1 - domain) * keep)
    for j in range(0, width, LANES):
        a, b = fma(splat(rate), load(slope, start + j), load(state, ours + j)), load(state, theirs + j)
        store(state, ours + j, fma(a, same, mul(b, other)))
        store(state, theirs + j, fma(b, same, mul(a, other)))


@inlined
def _update_past(
    state: Floats,
    distances: Floats,
    examples: Examples,
    first: int,
    ahead: int,
    domain: int,
    now: Any,
    shape: Shape,
    past: recall.Scratch,
) -> None:
    stride = shape.domains * shape.width + EXTRAS
    count = recall.span(examples, first)[1]
    coming, more = recall.span(examples, ahead)
    for slot in range(max(count, more)):
        if slot < more:
            _fetch(state, shape.earlier + examples.plays[coming + slot], stride)
        if slot < count and past.slots[slot] >= 0:
            at = (shape.earlier + past.slots[slot]) * stride
            _update(state, at, domain, past.in_vectors, slot * shape.width, f32(0), now, shape)
    for d in range(2 * shape.memory):
        in_repeat = get(past.in_repeats, d) if d < shape.memory else f32(0)
        _update(distances, d * stride, domain, past.in_weights, d * shape.width, in_repeat, now, shape)


def scratch(shape: Shape, negatives: int) -> tuple[Floats, ...]:
    """One thread's working memory."""
    padded = -(-negatives // 4) * 4
    sizes = [BLOCK * shape.width] * 4 + [padded * shape.width] * 2 + [padded * BLOCK, padded, BLOCK]
    return tuple(aligned(size) for size in sizes)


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
    work: tuple[Floats, ...],
    past: recall.Scratch,
) -> None:
    """One step for each block: the pairs from `starts[b]`, against the negatives `noise[b]`."""
    u, turned, v, in_u, n, in_n, odds, in_bias, positive = work
    items, actions, width, k = examples.items, examples.actions, shape.width, noise.shape[1]
    stride, padded, bias = shape.domains * width + EXTRAS, len(in_bias), shape.domains * width + BIAS
    shift = f32(-np.log(k)) if shape.binary else f32(0)
    one, last = splat(f32(1)), len(starts) - 1
    for block in range(len(starts)):
        first, domain, now = starts[block], int(domains[block]), clock[block]
        repeat, following = get(repeats, 2 * domain), min(block + 1, last)
        ahead = starts[following]

        # Gather, while the next block's rows are on their way from memory.
        if shape.memory:
            recall.gather(state, distances, examples, first, domain, shape, past, u, positive)
        for i in range(BLOCK):
            item, code = items[first + i], actions[first + i]
            context, action = (shape.contexts + item) * stride + domain * width, plain(code) * stride
            _fetch(state, shape.contexts + items[ahead + i], stride)
            dot = splat(f32(0))
            for j in range(0, width, LANES):
                left, right = load(state, context + j), load(state, action + domain * width + j)
                left = load(u, i * width + j) if shape.memory else left
                store(u, i * width + j, left)
                store(v, i * width + j, right)
                dot = fma(left, right, dot)
            score = total(dot) + (repeat if item == plain(code) else f32(0))
            score += get(positive, i) if shape.memory else f32(0)
            put(positive, i, sign(code) * score + get(state, action + bias + domain) + shift)
        for m in range(k):
            at = plain(noise[block, m]) * stride
            for j in range(0, width, LANES):
                store(n, m * width + j, load(state, at + domain * width + j))
            put(in_bias, m, get(state, at + bias + domain) + shift)
        for j in range(width):
            for i in range(BLOCK):
                put(turned, j * BLOCK + i, get(u, i * width + j))

        # Scores, negatives × pairs, become the objective's slopes in place.
        _product(odds, n, width, 1, turned, padded, width, BLOCK)
        if shape.memory:
            recall.add_repeats(examples, first, noise[block], shape, past, odds)
        for i in range(0, BLOCK, LANES):
            own = exp(load(positive, i))
            mass = own
            for m in range(k):
                code = noise[block, m]
                score = fma(matches(items, first + i, plain(code)), splat(repeat), load(odds, m * BLOCK + i))
                odd = exp(fma(score, splat(sign(code)), splat(get(in_bias, m))))
                mass = add(mass, odd)
                store(odds, m * BLOCK + i, div(odd, add(odd, one)) if shape.binary else odd)
            scale = splat(f32(-1)) if shape.binary else div(splat(f32(-1)), mass)
            store(positive, i, div(one, add(own, one)) if shape.binary else fma(own, scale, one))
            for m in range(k):
                store(odds, m * BLOCK + i, mul(load(odds, m * BLOCK + i), scale))
        repeated = splat(f32(0))
        for m in range(k):
            code, mass = noise[block, m], splat(f32(0))
            _fetch(state, plain(noise[following, m]), stride)
            for i in range(0, BLOCK, LANES):
                slope = load(odds, m * BLOCK + i)
                mass, slope = add(mass, slope), mul(slope, splat(sign(code)))
                store(odds, m * BLOCK + i, slope)
                repeated = fma(slope, matches(items, first + i, plain(code)), repeated)
            put(in_bias, m, total(mass))
        _product(in_u, odds, 1, BLOCK, n, BLOCK, k, width)
        _product(in_n, odds, BLOCK, 1, u, padded, BLOCK, width)

        # Scatter.
        in_repeat = total(repeated)
        for i in range(BLOCK):
            code = actions[first + i]
            pull = sign(code) * get(positive, i)
            in_repeat += pull if items[first + i] == plain(code) else f32(0)
            for j in range(i * width, (i + 1) * width, LANES):
                store(in_u, j, fma(splat(pull), load(v, j), load(in_u, j)))
                store(v, j, mul(splat(pull), load(u, j)))
        if shape.memory:
            recall.slopes(distances, examples, first, noise[block], domain, shape, past, in_u, positive, odds)
        for i in range(BLOCK):
            _fetch(state, plain(actions[ahead + i]), stride)
            _update(
                state,
                (shape.contexts + items[first + i]) * stride,
                domain,
                in_u,
                i * width,
                f32(0),
                now,
                shape,
            )
        for i in range(BLOCK):
            _update(
                state, plain(actions[first + i]) * stride, domain, v, i * width, get(positive, i), now, shape
            )
        for m in range(k):
            _update(
                state, plain(noise[block, m]) * stride, domain, in_n, m * width, get(in_bias, m), now, shape
            )
        if shape.memory:
            _update_past(state, distances, examples, first, ahead, domain, now, shape, past)
        seen = get(repeats, 2 * domain + 1) + in_repeat * in_repeat
        put(repeats, 2 * domain + 1, seen)
        put(repeats, 2 * domain, repeat + f32(shape.rate) * in_repeat / np.sqrt(seen))
