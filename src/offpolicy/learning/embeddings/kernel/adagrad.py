"""Adagrad's steps on some rows of the state, with eq. 16's penalties for the time since each was touched.

The result is that of taking the rows in turn. A row's rate does not depend on its vectors, though, so the
roots and quotients are taken for sixteen rows at once.
"""

from typing import Any, NamedTuple

import numpy as np

from offpolicy.data.arrays import Floats, Ints
from offpolicy.learning.embeddings.kernel.layout import BIAS, BLOCK, SQUARES, TOUCHED, Shape
from offpolicy.learning.embeddings.kernel.vectors import (
    LANES,
    add,
    aligned,
    called,
    div,
    dots,
    f32,
    fma,
    get,
    inlined,
    load,
    mul,
    put,
    root,
    splat,
    store,
    whole,
)

USUAL_WIDTH = 32
"""Loops over so short a vector cost more than their work, so this width gets code without them."""


class Steps(NamedTuple):
    """Working memory, with an entry for each row. A row may come twice."""

    rows: Ints
    """Where each begins in the state; -1 for none."""
    vectors: Floats
    in_vectors: Floats
    in_biases: Floats
    rates: Floats
    keeps: Floats
    """What the penalties leave of the mean of the domains' vectors."""
    aparts: Floats
    """And of their difference."""


def scratch(rows: int, width: int) -> Steps:
    rows = -(-rows // LANES) * LANES
    return Steps(np.zeros(rows, np.int64), *map(aligned, (rows * width, rows * width, *[rows] * 4)))


@inlined
def _copy(state: Floats, steps: Steps, count: int, domain: int, width: int) -> None:
    for r in range(count):
        at = whole(steps.rows, r)
        for j in range(0, width, LANES):
            store(
                steps.vectors,
                r * width + j,
                load(state, at + domain * width + j) if at >= 0 else splat(f32(0)),
            )


@called
def copy(state: Floats, steps: Steps, count: int, domain: int, width: int) -> None:
    """Put the first `count` rows' vectors side by side."""
    if width == USUAL_WIDTH:
        _copy(state, steps, count, domain, USUAL_WIDTH)
    else:
        _copy(state, steps, count, domain, width)


@inlined
def _rates(state: Floats, steps: Steps, count: int, now: Any, shape: Shape) -> None:
    rows, _, in_vectors, in_biases, rates, keeps, aparts = steps
    width, one = shape.width, splat(f32(1))
    for r in range(0, count, LANES):
        squares = mul(load(in_biases, r), load(in_biases, r))
        for j in range(0, width, LANES):
            squares = add(squares, dots(in_vectors, in_vectors, r * width + j, width))
        store(rates, r, mul(squares, splat(f32(shape.per_square))))
    for r in range(count):
        if whole(rows, r) >= 0:
            extras = whole(rows, r) + shape.domains * width
            seen = get(state, extras + SQUARES) + get(rates, r)
            put(rates, r, seen)
            touched = get(state, extras + TOUCHED)
            put(keeps, r, max(now - touched, f32(0)))
            put(state, extras + SQUARES, seen)
            put(state, extras + TOUCHED, max(now, touched))
    for r in range(0, count, LANES):
        rate = div(splat(f32(shape.rate)), root(load(rates, r)))
        due = mul(mul(rate, load(keeps, r)), splat(f32(2 * BLOCK)))
        store(rates, r, rate)
        store(keeps, r, div(one, fma(due, splat(f32(shape.l2)), one)))
        if shape.domains == 2:
            store(aparts, r, div(one, fma(due, splat(f32(shape.l2 + 2 * shape.tie)), one)))


@inlined
def _move(state: Floats, steps: Steps, count: int, domain: int, domains: int, width: int) -> None:
    rows, _, in_vectors, in_biases, rates, keeps, aparts = steps
    bias = domains * width + BIAS
    for r in range(count):
        at, rate, keep = whole(rows, r), get(rates, r), get(keeps, r)
        if at < 0:
            continue
        put(state, at + bias + domain, (get(state, at + bias + domain) + rate * get(in_biases, r)) * keep)
        if domains == 1:
            for j in range(0, width, LANES):
                moved = fma(splat(rate), load(in_vectors, r * width + j), load(state, at + j))
                store(state, at + j, mul(moved, splat(keep)))
            continue
        ours, theirs = at + domain * width, at + (1 - domain) * width
        own, tied = splat(f32(0.5) * (keep + get(aparts, r))), splat(f32(0.5) * (keep - get(aparts, r)))
        put(state, at + bias + 1 - domain, get(state, at + bias + 1 - domain) * keep)
        for j in range(0, width, LANES):
            moved = fma(splat(rate), load(in_vectors, r * width + j), load(state, ours + j))
            other = load(state, theirs + j)
            store(state, ours + j, fma(moved, own, mul(other, tied)))
            store(state, theirs + j, fma(other, own, mul(moved, tied)))


@called
def take(state: Floats, steps: Steps, count: int, domain: int, now: Any, shape: Shape) -> None:
    """On the first `count` rows."""
    _rates(state, steps, count, now, shape)
    if shape.domains == 1 and shape.width == USUAL_WIDTH:
        _move(state, steps, count, 0, 1, USUAL_WIDTH)
    else:
        _move(state, steps, count, domain, shape.domains, shape.width)
