"""The compiled NCE step. `twin.py` says the same in plain NumPy; read that first.

Equations are those of Zhang, Paquet and Hofmann, and `objectives.py` states them. For each block of pairs:

1. Copy the vectors of its contexts, its actions and its negatives side by side.
2. Take the products wᵢᵀwⱼ of eq. 2.
3. Turn them into the sampled objective's gradient (eq. 15, or its ranking form), which stands in for eq. 13.
4. Carry that gradient back to the vectors.
5. Update the rows by Adagrad, and apply the penalties of eq. 16 (`adagrad.py`).

Steps 2 and 4 are three small matrix products, during which the next block's rows are prefetched. Every pair
counts alike: the weights of eqs. 10 to 12 lie in how often the trainer hands a pair over.

Throughout, `first` is a block's first pair, i counts pairs, j dimensions and m negatives.
"""

from typing import Any, NamedTuple

import numpy as np

from offpolicy.data.arrays import Floats, Ints
from offpolicy.learning.embeddings.kernel import adagrad, history
from offpolicy.learning.embeddings.kernel.layout import BIAS, BLOCK, EXTRAS, PackedPairs, Shape
from offpolicy.learning.embeddings.kernel.numba_internals import compiled, inlined
from offpolicy.learning.embeddings.kernel.vectors import (
    FITS_A_REGISTER,
    LANES,
    add,
    aligned,
    div,
    exp,
    f32,
    fma,
    get,
    get_int,
    item_of,
    load,
    load_rewards,
    match_codes,
    match_item,
    mul,
    prefetch,
    put,
    reward_of,
    round_up,
    row_dots,
    row_totals,
    splat,
    store,
    tail,
    total,
    transpose,
)

ACTIONS = BLOCK
"""The entry at which the actions begin among a block's rows. The contexts come before them."""
NEGATIVES = 2 * BLOCK
"""The entry at which the negatives begin."""
TILE = 4
"""The number of rows of a matrix product that are computed at once."""
CACHED_FLOATS = 1 << 16
"""The size up to which a state stays in any core's own cache, so that its rows need no prefetching."""


class StepScratch(NamedTuple):
    """One thread's working memory. Its tables are flattened.

    Attributes:
        block: The update of each of the block's rows: its contexts, then its actions, then its negatives.
        past: The working memory for the block's histories.
        next_offsets: The index in the state of each row of the next block.
        transposed_contexts: The context vectors, with shape (width, pairs).
        action_products: Each pair's wᵢᵀwⱼ for its own action. Step 3 overwrites it with the gradient in it.
        negative_products: The same for the negatives, with shape (negatives, pairs).
        biases: The bias of each of the block's rows, less log k under the binary objective.
        negative_rewards: The reward, ±1, that was drawn with each negative.
        negative_items: The item of each negative.
    """

    block: adagrad.RowUpdates
    past: history.HistoryScratch
    next_offsets: Ints
    transposed_contexts: Floats
    action_products: Floats
    negative_products: Floats
    biases: Floats
    negative_rewards: Floats
    negative_items: Ints


def allocate(shape: Shape, negatives: int) -> StepScratch:
    """Allocate one thread's working memory for blocks with this many negatives."""
    padded_negatives = round_up(negatives, LANES)
    entries = NEGATIVES + padded_negatives
    return StepScratch(
        block=adagrad.allocate(entries, shape.width),
        past=history.allocate(shape, negatives),
        next_offsets=np.zeros(entries + BLOCK * shape.memory, np.int64),
        transposed_contexts=aligned(BLOCK * shape.width),
        action_products=aligned(BLOCK),
        negative_products=aligned(padded_negatives * BLOCK),
        biases=aligned(entries),
        negative_rewards=aligned(padded_negatives),
        negative_items=np.zeros(negatives, np.int32),
    )


@inlined
def _tile(out: Floats, a: Floats, row_step: int, inner_step: int, b: Floats, inner: int, width: int) -> None:
    """Compute the first 16 columns of `_multiply_four_rows`, keeping each row's sum in a register."""
    sum0 = sum1 = sum2 = sum3 = splat(f32(0))
    for t in range(inner):
        b_row = load(b, t * width)
        at = t * inner_step
        sum0 = fma(splat(get(a, at)), b_row, sum0)
        sum1 = fma(splat(get(a, at + row_step)), b_row, sum1)
        sum2 = fma(splat(get(a, at + 2 * row_step)), b_row, sum2)
        sum3 = fma(splat(get(a, at + 3 * row_step)), b_row, sum3)
    store(out, 0, sum0)
    store(out, width, sum1)
    store(out, 2 * width, sum2)
    store(out, 3 * width, sum3)


@inlined
def _wide_tile(
    out: Floats, a: Floats, row_step: int, inner_step: int, b: Floats, inner: int, width: int
) -> None:
    """Compute the first 32 columns of `_multiply_four_rows`. Eight sums keep both multipliers busy."""
    left0 = left1 = left2 = left3 = splat(f32(0))
    right0 = right1 = right2 = right3 = splat(f32(0))
    for t in range(inner):
        b_left = load(b, t * width)
        b_right = load(b, t * width + LANES)
        at = t * inner_step
        a0 = splat(get(a, at))
        a1 = splat(get(a, at + row_step))
        a2 = splat(get(a, at + 2 * row_step))
        a3 = splat(get(a, at + 3 * row_step))
        left0 = fma(a0, b_left, left0)
        left1 = fma(a1, b_left, left1)
        left2 = fma(a2, b_left, left2)
        left3 = fma(a3, b_left, left3)
        right0 = fma(a0, b_right, right0)
        right1 = fma(a1, b_right, right1)
        right2 = fma(a2, b_right, right2)
        right3 = fma(a3, b_right, right3)
    for row, (left, right) in enumerate(((left0, right0), (left1, right1), (left2, right2), (left3, right3))):
        store(out, row * width, left)
        store(out, row * width + LANES, right)


@inlined
def _multiply_four_rows(
    out: Floats, a: Floats, row_step: int, inner_step: int, b: Floats, inner: int, width: int
) -> None:
    """Write four rows of a matrix product: out[row] = Σₜ a[row · row_step + t · inner_step] · b[t].

    The rows of `out` and `b` are `width` long, and t runs up to `inner`. Swapping the steps transposes `a`.
    """
    column = 0
    while FITS_A_REGISTER and column + LANES < width:
        _wide_tile(tail(out, column), a, row_step, inner_step, tail(b, column), inner, width)
        column += 2 * LANES
    while column < width:
        _tile(tail(out, column), a, row_step, inner_step, tail(b, column), inner, width)
        column += LANES


@inlined
def _find_rows(pairs: PackedPairs, first: int, noise: Ints, shape: Shape, offsets: Ints) -> None:
    """Write to `offsets` where the rows of a block's contexts, actions and negatives begin in the state."""
    stride = shape.domains * shape.width + EXTRAS
    for i in range(BLOCK):
        offsets[i] = (shape.context_start + get_int(pairs.items, first + i)) * stride
        offsets[ACTIONS + i] = item_of(get_int(pairs.actions, first + i)) * stride
    for m in range(len(noise)):
        offsets[NEGATIVES + m] = item_of(get_int(noise, m)) * stride


@inlined
def _prefetch_rows(state: Floats, offsets: Ints, done: int, more: int, count: int, stride: int) -> int:
    """Prefetch `more` of the `count` rows in `offsets`, after the first `done`. Return the new `done`.

    This goes between the tiles of the matrix products, which need nothing from main memory themselves.
    """
    for entry in range(done, min(done + more, count)):
        offset = get_int(offsets, entry)
        prefetch(state, offset)  # no row is shorter than two cache lines, and most need no loop
        prefetch(state, offset + LANES)
        prefetch(state, offset + stride - LANES)
        for line in range(offset + 2 * LANES, offset + stride - LANES, LANES):
            prefetch(state, line)
    return done + more


@inlined
def _prefetch_pairs(pairs: PackedPairs, first: int, shape: Shape) -> None:
    """Prefetch a block's entries in `pairs`, apart from its `plays`."""
    for index in range(first, first + BLOCK + 1, LANES):  # they need not begin on a cache line
        prefetch(pairs.items, index)
        prefetch(pairs.actions, index)
        if shape.memory:
            prefetch(pairs.depths, index)
            prefetch(pairs.ends, index)
            prefetch(pairs.ends, index + LANES // 2)


@inlined
def _copy_rows(state: Floats, count: int, domain: int, shape: Shape, work: StepScratch) -> None:
    """Copy the vectors of the block's `count` rows, and the biases of its actions and negatives."""
    adagrad.copy_vectors(state, work.block, count, domain, shape.width)
    bias_column = shape.domains * shape.width + BIAS + domain
    minus_log_k = f32(-np.log(count - NEGATIVES)) if shape.binary else f32(0)
    for entry in range(ACTIONS, count):
        put(work.biases, entry, get(state, get_int(work.block.offsets, entry) + bias_column) + minus_log_k)


@inlined
def _differentiate(
    pairs: PackedPairs, first: int, noise: Ints, repeat: Any, shape: Shape, work: StepScratch
) -> Any:
    """Overwrite the products in `work` with the sampled objective's gradient in them, and set the biases'.

    With e = exp(s) for the score s of eq. 2, the gradient in a score is:

                              the pair's action      a negative
        binary (eq. 15)       1 / (1 + e)            -e / (1 + e)
        ranking               1 - e / Σe             -e / Σe

    That is the gradient in the bias too, and the gradient in the product is the reward times it.

    Returns:
        The gradient in `repeat`, which is the term that is added to a product where j = i.
    """
    action_products = work.action_products
    negative_products = work.negative_products
    negative_items = work.negative_items
    negative_rewards = work.negative_rewards
    grad_biases = work.block.grad_biases
    negatives = len(noise)
    one = splat(f32(1))
    grad_repeat = splat(f32(0))
    for m in range(negatives):
        negative_items[m] = item_of(noise[m])
        negative_rewards[m] = reward_of(noise[m])

    for i in range(0, BLOCK, LANES):
        rewards = load_rewards(pairs.actions, first + i)
        action_repeats = match_codes(pairs.items, first + i, pairs.actions, first + i)
        product = fma(action_repeats, splat(repeat), load(action_products, i))
        action_exp = exp(fma(rewards, product, load(work.biases, ACTIONS + i)))
        total_exp = action_exp
        for m in range(negatives):
            repeats = match_item(pairs.items, first + i, get_int(negative_items, m))
            product = fma(repeats, splat(repeat), load(negative_products, m * BLOCK + i))
            score = fma(product, splat(get(negative_rewards, m)), splat(get(work.biases, NEGATIVES + m)))
            negative_exp = exp(score)
            total_exp = add(total_exp, negative_exp)
            unscaled = div(negative_exp, add(negative_exp, one)) if shape.binary else negative_exp
            store(negative_products, m * BLOCK + i, unscaled)

        if shape.binary:
            scale = splat(f32(-1))
            grad_action_score = div(one, add(action_exp, one))
        else:
            scale = div(splat(f32(-1)), total_exp)
            grad_action_score = fma(action_exp, scale, one)
        store(grad_biases, ACTIONS + i, grad_action_score)
        store(action_products, i, mul(grad_action_score, rewards))
        grad_repeat = fma(load(action_products, i), action_repeats, grad_repeat)
        for m in range(negatives):
            grad_score = mul(load(negative_products, m * BLOCK + i), scale)
            grad_product = mul(grad_score, splat(get(negative_rewards, m)))
            store(negative_products, m * BLOCK + i, grad_product)
            repeats = match_item(pairs.items, first + i, get_int(negative_items, m))
            grad_repeat = fma(grad_product, repeats, grad_repeat)

    for m in range(0, negatives, LANES):  # a negative's bias serves all 32 pairs
        first_half = row_totals(negative_products, m * BLOCK, BLOCK)
        second_half = row_totals(negative_products, m * BLOCK + LANES, BLOCK)
        store(grad_biases, NEGATIVES + m, mul(add(first_half, second_half), load(negative_rewards, m)))
    return total(grad_repeat)


@inlined
def _update_repeat_term(repeats: Floats, domain: int, gradient: Any, rate: float) -> None:
    """Take an Adagrad step on a domain's term for repeating the current item."""
    squares = get(repeats, 2 * domain + 1) + gradient * gradient
    put(repeats, 2 * domain + 1, squares)
    put(repeats, 2 * domain, get(repeats, 2 * domain) + f32(rate) * gradient / np.sqrt(squares))


@compiled
def train(
    state: Floats,
    repeats: Floats,
    distances: Floats,
    pairs: PackedPairs,
    starts: Ints,
    domains: Ints,
    noise: Ints,
    clock: Floats,
    shape: Shape,
    work: StepScratch,
) -> None:
    """Take one step on each block b: the pairs from `starts[b]`, against the negatives `noise[b]`.

    The arguments are those of `twin.train`, and then the calling thread's own memory from `allocate`.
    """
    width = shape.width
    stride = shape.domains * width + EXTRAS
    negatives = noise.shape[1]
    row_count = NEGATIVES + negatives
    tiles = BLOCK // TILE + 2 * ((negatives + TILE - 1) // TILE)
    action_products = work.action_products
    negative_products = work.negative_products
    contexts = work.block.vectors
    actions = tail(contexts, ACTIONS * width)
    negative_vectors = tail(contexts, NEGATIVES * width)
    grad_contexts = work.block.grad_vectors
    grad_actions = tail(grad_contexts, ACTIONS * width)
    grad_negatives = tail(grad_contexts, NEGATIVES * width)

    for block in range(len(starts)):
        first = starts[block]
        domain = int(domains[block])
        now = clock[block]
        _find_rows(pairs, first, noise[block], shape, work.block.offsets)

        # Look ahead. A block's pairs say where its plays are, and those say where its rows are.
        next_count = 0
        fetched = 0
        if block + 3 < len(starts):
            _prefetch_pairs(pairs, starts[block + 3], shape)
            if shape.memory:
                history.prefetch_plays(pairs, starts[block + 2])
        if block + 1 < len(starts) and len(state) > CACHED_FLOATS:
            _find_rows(pairs, starts[block + 1], noise[block + 1], shape, work.next_offsets)
            next_count = row_count
            if shape.memory:
                next_count += history.find_rows(
                    pairs, starts[block + 1], shape, work.next_offsets[row_count:]
                )
        per_tile = (next_count + tiles - 1) // tiles

        # 1. Copy the rows.
        _copy_rows(state, row_count, domain, shape, work)
        for i in range(0, BLOCK, LANES):
            store(action_products, i, splat(f32(0)))
        if shape.memory:
            history.add_to_contexts(
                state, distances, pairs, first, domain, shape, work.past, contexts, action_products
            )

        # 2. Eq. 2's products: each context · its action, and negatives × contextsᵀ.
        for j in range(0, width, LANES):
            for i in range(0, BLOCK, LANES):
                at = i * width + j
                store(
                    action_products, i, add(load(action_products, i), row_dots(contexts, actions, at, width))
                )
                transpose(work.transposed_contexts, j * BLOCK + i, contexts, at, width)
        for m in range(0, negatives, TILE):
            fetched = _prefetch_rows(state, work.next_offsets, fetched, per_tile, next_count, stride)
            out = tail(negative_products, m * BLOCK)
            left = tail(negative_vectors, m * width)
            _multiply_four_rows(out, left, width, 1, work.transposed_contexts, width, BLOCK)
        if shape.memory:
            history.add_repeat_terms(pairs, first, noise[block], shape, work.past, negative_products)

        # 3. Eq. 15 or its ranking form. From here on, the products' arrays hold the gradients in them.
        grad_repeat = _differentiate(pairs, first, noise[block], get(repeats, 2 * domain), shape, work)

        # 4. The gradients in the vectors: gradientsᵀ × negatives, gradients × contexts, and the actions'.
        for i in range(0, BLOCK, TILE):
            fetched = _prefetch_rows(state, work.next_offsets, fetched, per_tile, next_count, stride)
            out = tail(grad_contexts, i * width)
            _multiply_four_rows(out, tail(negative_products, i), 1, BLOCK, negative_vectors, negatives, width)
        for m in range(0, negatives, TILE):
            fetched = _prefetch_rows(state, work.next_offsets, fetched, per_tile, next_count, stride)
            out = tail(grad_negatives, m * width)
            _multiply_four_rows(out, tail(negative_products, m * BLOCK), BLOCK, 1, contexts, BLOCK, width)
        for j in range(0, width, LANES):
            for i in range(BLOCK):
                at = i * width + j
                grad_product = splat(get(action_products, i))
                store(grad_contexts, at, fma(grad_product, load(actions, at), load(grad_contexts, at)))
                store(grad_actions, at, mul(grad_product, load(contexts, at)))
        if shape.memory:
            history.backpropagate_contexts(pairs, first, shape, work.past, grad_contexts)
            history.backpropagate_repeat_terms(
                pairs, first, noise[block], shape, work.past, action_products, negative_products
            )

        # 5. Adagrad, and eq. 16.
        adagrad.update_rows(state, work.block, row_count, domain, now, shape)
        if shape.memory:
            slot_count = history.slot_range(pairs, first)[1]
            adagrad.update_rows(state, work.past.earlier, slot_count, domain, now, shape)
            adagrad.update_rows(distances, work.past.distances, 2 * shape.memory, domain, now, shape)
        _update_repeat_term(repeats, domain, grad_repeat, shape.rate)
