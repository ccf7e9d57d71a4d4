"""The NCE step in plain NumPy: the definition that the kernel is tested against."""

import numpy as np
from scipy.special import expit, log_expit, softmax

from offpolicy.data.arrays import Floats, Ints
from offpolicy.learning.nce.layout import BIAS, BLOCK, SQUARES, TOUCHED, Shape
from offpolicy.models.embedding import pair_score


def binary_objective(positive: Floats, negatives: Floats) -> Floats:
    """The log-probability of telling each pair from its noise (Zhang, Paquet and Hofmann, eq. 14).

    Here and below, the scores have had log q taken off.
    """
    shift = np.log(negatives.shape[1])
    return np.asarray(log_expit(positive - shift) + log_expit(shift - negatives).sum(axis=1))


def binary_slopes(positive: Floats, negatives: Floats) -> tuple[Floats, Floats]:
    """Its gradient in the scores (Zhang, Paquet and Hofmann, eq. 15)."""
    shift = np.log(negatives.shape[1])
    return expit(shift - positive), -expit(negatives - shift)


def ranking_slopes(positive: Floats, negatives: Floats) -> tuple[Floats, Floats]:
    """Of the log-probability of picking the pair out of the k + 1 (Ma and Collins, 2018).

    Unlike eq. 14, it does not need the model to normalise itself.
    """
    chances = softmax(np.column_stack([positive, negatives]), axis=1)
    return 1 - chances[:, 0], -chances[:, 1:]


def penalised(vectors: Floats, step: float, l2: float, tie: float) -> Floats:
    """An item's vector in each domain, after a proximal step on the penalties of eq. 16.

    It minimises |w - vectors|² / (2·step) + λ₁·Σ|w|² + λ₂·|wᵖ - wʳ|² (Zhang, Paquet and Hofmann).
    """
    mean = vectors.mean(axis=0)
    return np.asarray(mean / (1 + 2 * step * l2) + (vectors - mean) / (1 + 2 * step * (l2 + 2 * tie)))


def _update(row: Floats, domain: int, slope: Floats, in_bias: float, now: float, shape: Shape) -> None:
    vectors, extras = (
        row[: shape.domains * shape.width].reshape(shape.domains, -1),
        row[shape.domains * shape.width :],
    )
    extras[SQUARES] += (slope @ slope + in_bias**2) * shape.per_square
    rate = shape.rate / np.sqrt(extras[SQUARES])
    vectors[domain] += rate * slope
    extras[BIAS + domain] += rate * in_bias
    # For all the time since the row was last touched: a decay on each touch would punish popular items most.
    step = rate * BLOCK * max(now - extras[TOUCHED], 0)
    vectors[:] = penalised(vectors, step, shape.l2, shape.tie)
    extras[BIAS : BIAS + shape.domains] /= 1 + 2 * step * shape.l2
    extras[TOUCHED] = now


def train(
    state: Floats,
    repeats: Floats,
    items: Ints,
    actions: Ints,
    starts: Ints,
    domains: Ints,
    noise: Ints,
    clock: Floats,
    shape: Shape,
) -> None:
    rows = state.reshape(-1, shape.stride)
    for first, domain, drawn, now in zip(starts, domains, noise, clock, strict=True):
        item, taken = items[first : first + BLOCK], actions[first : first + BLOCK]
        action, reward = np.where(taken < 0, ~taken, taken), np.where(taken < 0, -1, 1)
        negative, sign = np.where(drawn < 0, ~drawn, drawn), np.where(drawn < 0, -1, 1)
        vectors = rows[:, domain * shape.width : (domain + 1) * shape.width]
        bias, repeat = (
            rows[:, shape.domains * shape.width + BIAS + domain],
            repeats[2 * domain : 2 * domain + 2],
        )
        u, v, n = vectors[shape.contexts + item], vectors[action], vectors[negative]
        repeated = np.where(item == action, 1.0, 0.0)
        repeated_noise = np.where(item[:, None] == negative, 1.0, 0.0)

        own = pair_score(reward, (u * v).sum(axis=1) + repeat[0] * repeated, bias[action])
        others = pair_score(sign, u @ n.T + repeat[0] * repeated_noise, bias[negative])
        in_own, in_others = (binary_slopes if shape.binary else ranking_slopes)(own, others)
        pull, push = reward * in_own, sign * in_others
        for targets, in_vectors, in_biases in (
            (shape.contexts + item, pull[:, None] * v + push @ n, np.zeros(BLOCK)),
            (action, pull[:, None] * u, in_own),
            (negative, push.T @ u, in_others.sum(axis=0)),
        ):
            for target, in_vector, in_bias in zip(targets, in_vectors, in_biases, strict=True):
                _update(rows[target], domain, in_vector, in_bias, now, shape)
        in_repeat = pull @ repeated + (push * repeated_noise).sum()
        repeat[1] += in_repeat**2
        repeat[0] += shape.rate * in_repeat / np.sqrt(repeat[1])
