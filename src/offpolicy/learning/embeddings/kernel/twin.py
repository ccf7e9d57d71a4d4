"""The NCE step in plain NumPy: the definition that the compiled kernel is tested against.

A step on one block of pairs goes up the gradient of a sampled objective from `objectives.py`, by Adagrad, and
then applies eq. 16's penalties to the rows that it touched. `layout.py` describes the arrays. A name such as
`grad_x` is the gradient of the block's objective with respect to x.
"""

from dataclasses import dataclass

import numpy as np

from offpolicy.data.arrays import Floats, Ints
from offpolicy.learning.embeddings.kernel.layout import BIAS, BLOCK, SQUARES, TOUCHED, PackedPairs, Shape
from offpolicy.learning.embeddings.objectives import binary_gradient, proximal_step, ranking_gradient
from offpolicy.models.scoring.embedding import latest_plays, pair_score


@dataclass(frozen=True)
class _RowGradient:
    """The gradient in the vector and the bias of one row, which is a view into the model."""

    row: Floats
    grad_vector: Floats
    grad_bias: float


def _decode(codes: Ints) -> tuple[Ints, Ints]:
    """Split signed codes into their items and their rewards of ±1."""
    return np.where(codes < 0, ~codes, codes), np.where(codes < 0, -1, 1)


def _histories(pairs: PackedPairs, first: int, memory: int) -> tuple[Ints, Ints]:
    """Return the index in `plays` of each earlier item of a block, and the item itself.

    Both have shape (pairs, distances), with the latest first, and -1 where there is none.
    """
    if not memory:
        return np.zeros((BLOCK, 0), int), np.zeros((BLOCK, 0), int)
    ends = pairs.ends[first : first + BLOCK, None]
    depths = pairs.depths[first : first + BLOCK, None]
    places = np.where(np.arange(memory) < depths, ends - 1 - np.arange(memory), -1)
    return places, np.append(pairs.plays, -1)[places]


def _block_gradient(
    rows: Floats,
    distance_rows: Floats,
    repeat: float,
    pairs: PackedPairs,
    first: int,
    noise: Ints,
    domain: int,
    shape: Shape,
) -> tuple[list[_RowGradient], float]:
    """Differentiate the sampled objective of the block that begins at the pair `first`.

    Returns:
        The gradients of the rows, in the order in which they are to be applied, and the gradient of the term
        for repeating the current item. An item that comes twice in the block has two entries.
    """
    item = pairs.items[first : first + BLOCK]
    action, reward = _decode(pairs.actions[first : first + BLOCK])
    negative, negative_reward = _decode(noise)
    places, history = _histories(pairs, first, shape.memory)
    vector_columns = slice(domain * shape.width, (domain + 1) * shape.width)
    bias_column = shape.extras_start + BIAS + domain
    vectors = rows[:, vector_columns]
    bias = rows[:, bias_column]

    # The context vector is the current item's plus the weighted earlier items', times a short history's gain.
    earlier = vectors[shape.earlier_start + history] * (history >= 0)[..., None]
    weights, gains = np.split(distance_rows[:, vector_columns], 2)
    has_length = (places >= 0).sum(axis=1)[:, None] == np.arange(shape.memory)
    summed = vectors[shape.context_start + item] + (earlier * weights).sum(axis=1)
    gain = 1 + has_length @ gains
    context = gain * summed

    # Eq. 2, with a term for repeating the current item or an earlier one. The bias leaves out log P_n.
    played = latest_plays(item, history)
    repeat_terms = np.append(repeat, distance_rows[: shape.memory, bias_column])
    action_repeats = played == action[:, None]
    negative_repeats = played[:, None] == negative[:, None]
    action_products = (context * vectors[action]).sum(axis=1) + action_repeats @ repeat_terms
    negative_products = context @ vectors[negative].T + negative_repeats @ repeat_terms
    action_scores = pair_score(reward, action_products, bias[action])
    negative_scores = pair_score(negative_reward, negative_products, bias[negative])

    # The chain rule, back through the same steps.
    gradient = binary_gradient if shape.binary else ranking_gradient
    grad_action_scores, grad_negative_scores = gradient(action_scores, negative_scores)
    grad_action_products = reward * grad_action_scores
    grad_negative_products = negative_reward * grad_negative_scores
    grad_repeat_terms = grad_action_products @ action_repeats
    grad_repeat_terms += np.tensordot(grad_negative_products, negative_repeats)
    grad_actions = grad_action_products[:, None] * context
    grad_negatives = grad_negative_products.T @ context
    grad_context = (
        grad_action_products[:, None] * vectors[action] + grad_negative_products @ vectors[negative]
    )
    grad_summed = gain * grad_context
    grad_gains = has_length.T @ (grad_context * summed)
    grad_weights = (grad_summed[:, None] * earlier).sum(axis=0)
    slots = np.unique(places[history >= 0])
    grad_slots = np.tensordot(slots[:, None, None] == places, grad_summed[:, None] * weights)

    row_gradients = [
        *_by_row(rows, shape.context_start + item, grad_summed),
        *_by_row(rows, action, grad_actions, grad_action_scores),
        *_by_row(rows, negative, grad_negatives, grad_negative_scores.sum(axis=0)),
        *_by_row(rows, shape.earlier_start + pairs.plays[slots], grad_slots),
        *_by_row(distance_rows, np.arange(shape.memory), grad_weights, grad_repeat_terms[1:]),
        *_by_row(distance_rows, shape.memory + np.arange(shape.memory), grad_gains),
    ]
    return row_gradients, grad_repeat_terms[0]


def _by_row(
    table: Floats, indices: Ints, grad_vectors: Floats, grad_biases: Floats | None = None
) -> list[_RowGradient]:
    """Pair these rows of a table with their gradients. Rows whose bias is not used get 0 for it."""
    if grad_biases is None:
        grad_biases = np.zeros(len(indices))
    return [
        _RowGradient(table[index], grad_vector, grad_bias)
        for index, grad_vector, grad_bias in zip(indices, grad_vectors, grad_biases, strict=True)
    ]


def _update_row(gradient: _RowGradient, domain: int, now: float, shape: Shape) -> None:
    """Take an Adagrad step on one row in place, and then a proximal step on eq. 16's penalties."""
    vectors = gradient.row[: shape.extras_start].reshape(shape.domains, -1)
    extras = gradient.row[shape.extras_start :]
    biases = extras[BIAS : BIAS + shape.domains]

    square = gradient.grad_vector @ gradient.grad_vector + gradient.grad_bias**2
    extras[SQUARES] += square * shape.square_scale
    rate = shape.rate / np.sqrt(extras[SQUARES])
    vectors[domain] += rate * gradient.grad_vector
    biases[domain] += rate * gradient.grad_bias

    # The penalties are due for every pair since the row was last touched. A fixed decay on each touch would
    # shrink popular items most.
    pairs_since = BLOCK * max(now - extras[TOUCHED], 0)
    vectors[:], biases[:] = proximal_step(vectors, biases, rate * pairs_since, shape.l2, shape.tie)
    extras[TOUCHED] = max(now, extras[TOUCHED])  # another thread may be further on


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
) -> None:
    """Take one step on each of some blocks, changing `state`, `repeats` and `distances` in place.

    Args:
        state: The items' rows.
        repeats: The terms for repeating the current item.
        distances: The rows for the history's distances and lengths.
        pairs: The examples of all domains.
        starts: The first pair of each block, with shape (blocks,).
        domains: The domain of each block.
        noise: The signed codes of each block's k negatives, with shape (blocks, k).
        clock: The time of each block's step, counted in blocks.
        shape: The model's sizes and settings.
    """
    rows = state.reshape(-1, shape.stride)
    distance_rows = distances.reshape(-1, shape.stride)
    for first, domain, block_noise, now in zip(starts, domains, noise, clock, strict=True):
        row_gradients, grad_repeat = _block_gradient(
            rows, distance_rows, repeats[2 * domain], pairs, first, block_noise, domain, shape
        )
        for gradient in row_gradients:
            _update_row(gradient, domain, now, shape)
        repeats[2 * domain + 1] += grad_repeat**2
        repeats[2 * domain] += shape.rate * grad_repeat / np.sqrt(repeats[2 * domain + 1])
