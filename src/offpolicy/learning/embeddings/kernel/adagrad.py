"""Update some rows of a model: an Adagrad step, then a proximal step on the penalties of eq. 16.

The result is that of `twin._update_row` on each row in turn. A row's learning rate does not depend on its
vectors, though, so the roots and quotients are taken for sixteen rows at once. Equations are those of Zhang,
Paquet and Hofmann.
"""

from typing import Any, NamedTuple

import numpy as np

from offpolicy.data.arrays import Floats, Ints
from offpolicy.learning.embeddings.kernel.layout import BIAS, BLOCK, SQUARES, TOUCHED, Shape
from offpolicy.learning.embeddings.kernel.numba_internals import called, inlined
from offpolicy.learning.embeddings.kernel.vectors import (
    LANES,
    add,
    aligned,
    div,
    f32,
    fma,
    get,
    get_int,
    load,
    mul,
    put,
    round_up,
    row_dots,
    splat,
    sqrt,
    store,
)

USUAL_WIDTH = 32
"""The width that gets its own unrolled code, as loops over so short a vector cost more than their work."""


class RowUpdates(NamedTuple):
    """Working memory for updating some rows, with an entry for each. A row may come twice.

    Attributes:
        offsets: The index at which each row begins in the model's array, or -1 for an entry to skip.
        vectors: Copies of the rows' vectors in one domain, with shape (entries, width), flattened.
        grad_vectors: The objective's gradient in those vectors, likewise.
        grad_biases: Its gradient in each row's bias.
        rates: Each row's learning rate.
        shrinkages: The factor that the penalties put on the biases, and on the mean of the domains' vectors.
        difference_shrinkages: The factor that they put on the difference between the domains' vectors.
    """

    offsets: Ints
    vectors: Floats
    grad_vectors: Floats
    grad_biases: Floats
    rates: Floats
    shrinkages: Floats
    difference_shrinkages: Floats


def allocate(entries: int, width: int) -> RowUpdates:
    """Allocate working memory for this many rows, rounded up to whole lanes."""
    entries = round_up(entries, LANES)
    return RowUpdates(
        offsets=np.zeros(entries, np.int64),
        vectors=aligned(entries * width),
        grad_vectors=aligned(entries * width),
        grad_biases=aligned(entries),
        rates=aligned(entries),
        shrinkages=aligned(entries),
        difference_shrinkages=aligned(entries),
    )


@inlined
def _copy_vectors(state: Floats, updates: RowUpdates, count: int, domain: int, width: int) -> None:
    """Do the work of `copy_vectors`. It is inlined, so that a constant `width` unrolls its inner loop."""
    for entry in range(count):
        offset = get_int(updates.offsets, entry)
        for j in range(0, width, LANES):
            vector = load(state, offset + domain * width + j) if offset >= 0 else splat(f32(0))
            store(updates.vectors, entry * width + j, vector)


@called
def copy_vectors(state: Floats, updates: RowUpdates, count: int, domain: int, width: int) -> None:
    """Copy the first `count` rows' vectors in one domain to `updates.vectors`, with zeros for a skip."""
    if width == USUAL_WIDTH:
        _copy_vectors(state, updates, count, domain, USUAL_WIDTH)
    else:
        _copy_vectors(state, updates, count, domain, width)


@inlined
def _set_rates(state: Floats, updates: RowUpdates, count: int, now: Any, shape: Shape) -> None:
    """Work out each row's learning rate and shrinkages, and bring its `SQUARES` and `TOUCHED` up to date."""
    width = shape.width
    one = splat(f32(1))
    # Until the last loop, two of the results' arrays hold what they are computed from.
    squares = updates.rates
    blocks_since = updates.shrinkages

    for entry in range(0, count, LANES):
        square = mul(load(updates.grad_biases, entry), load(updates.grad_biases, entry))
        for j in range(0, width, LANES):
            square = add(
                square, row_dots(updates.grad_vectors, updates.grad_vectors, entry * width + j, width)
            )
        store(squares, entry, mul(square, splat(f32(shape.square_scale))))

    for entry in range(count):  # one at a time, since a row may come twice
        if get_int(updates.offsets, entry) >= 0:
            extras = get_int(updates.offsets, entry) + shape.domains * width
            accumulated = get(state, extras + SQUARES) + get(squares, entry)
            put(squares, entry, accumulated)
            touched = get(state, extras + TOUCHED)
            put(blocks_since, entry, max(now - touched, f32(0)))
            put(state, extras + SQUARES, accumulated)
            put(state, extras + TOUCHED, max(now, touched))

    for entry in range(0, count, LANES):  # the factors of `objectives.proximal_step`
        rate = div(splat(f32(shape.rate)), sqrt(load(squares, entry)))
        twice_step = mul(mul(rate, load(blocks_since, entry)), splat(f32(2 * BLOCK)))
        store(updates.rates, entry, rate)
        store(updates.shrinkages, entry, div(one, fma(twice_step, splat(f32(shape.l2)), one)))
        if shape.domains == 2:
            difference_penalty = splat(f32(shape.l2 + 2 * shape.tie))
            store(updates.difference_shrinkages, entry, div(one, fma(twice_step, difference_penalty, one)))


@inlined
def _move_rows(state: Floats, updates: RowUpdates, count: int, domain: int, domains: int, width: int) -> None:
    """Add to each row its rate times its gradient, and then shrink it in every domain."""
    for entry in range(count):
        offset = get_int(updates.offsets, entry)
        rate = get(updates.rates, entry)
        shrinkage = get(updates.shrinkages, entry)
        if offset < 0:
            continue
        biases = offset + domains * width + BIAS
        moved_bias = get(state, biases + domain) + rate * get(updates.grad_biases, entry)
        put(state, biases + domain, moved_bias * shrinkage)
        if domains == 1:
            for j in range(0, width, LANES):
                moved = fma(
                    splat(rate), load(updates.grad_vectors, entry * width + j), load(state, offset + j)
                )
                store(state, offset + j, mul(moved, splat(shrinkage)))
            continue

        # Shrinking the mean and the difference of two vectors makes each a mix of itself and the other.
        this_vector = offset + domain * width
        other_vector = offset + (1 - domain) * width
        self_share = splat(f32(0.5) * (shrinkage + get(updates.difference_shrinkages, entry)))
        cross_share = splat(f32(0.5) * (shrinkage - get(updates.difference_shrinkages, entry)))
        put(state, biases + 1 - domain, get(state, biases + 1 - domain) * shrinkage)
        for j in range(0, width, LANES):
            gradient = load(updates.grad_vectors, entry * width + j)
            moved = fma(splat(rate), gradient, load(state, this_vector + j))
            other = load(state, other_vector + j)
            store(state, this_vector + j, fma(moved, self_share, mul(other, cross_share)))
            store(state, other_vector + j, fma(other, self_share, mul(moved, cross_share)))


@called
def update_rows(state: Floats, updates: RowUpdates, count: int, domain: int, now: Any, shape: Shape) -> None:
    """Apply the first `count` entries' gradients to `state`, and eq. 16's penalties up to the time `now`."""
    _set_rates(state, updates, count, now, shape)
    if shape.domains == 1 and shape.width == USUAL_WIDTH:
        _move_rows(state, updates, count, 0, 1, USUAL_WIDTH)
    else:
        _move_rows(state, updates, count, domain, shape.domains, shape.width)
