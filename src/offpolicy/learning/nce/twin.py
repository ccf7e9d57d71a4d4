"""The NCE step in plain NumPy: the definition that the kernel is tested against."""

import numpy as np
from scipy.special import expit, softmax

from offpolicy.data.arrays import Floats, Ints
from offpolicy.learning.nce.layout import BIAS, BLOCK, SQUARES, TOUCHED, Shape


def slopes(positive: Floats, negatives: Floats, binary: bool) -> tuple[Floats, Floats]:
    """Of the NCE objective in the scores, which have had log q taken off.

    Binary is eq. 15 of Zhang, Paquet and Hofmann. The ranking form (Ma and Collins, 2018) is the
    log-probability of picking the positive out of the k + 1, and needs no self-normalisation.
    """
    if binary:
        shift = np.log(negatives.shape[1])
        return expit(shift - positive), -expit(negatives - shift)
    chances = softmax(np.column_stack([positive, negatives]), axis=1)
    return 1 - chances[:, 0], -chances[:, 1:]


def _update(row: Floats, domain: int, slope: Floats, in_bias: float, now: float, shape: Shape) -> None:
    vectors, extras = (
        row[: shape.domains * shape.width].reshape(shape.domains, -1),
        row[shape.domains * shape.width :],
    )
    extras[SQUARES] += (slope @ slope + in_bias**2) * shape.per_square
    rate = shape.rate / np.sqrt(extras[SQUARES])
    vectors[domain] += rate * slope
    extras[BIAS + domain] += rate * in_bias
    # Eq. 16 as a proximal step: a decay on each touch would punish popular items most.
    due, mean = 2 * rate * BLOCK * max(now - extras[TOUCHED], 0), vectors.mean(axis=0)
    vectors[:] = mean / (1 + due * shape.l2) + (vectors - mean) / (1 + due * (shape.l2 + 2 * shape.tie))
    extras[BIAS : BIAS + shape.domains] /= 1 + due * shape.l2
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
        same, again = item == action, item[:, None] == negative

        own = reward * ((u * v).sum(axis=1) + repeat[0] * same) + bias[action]  # eq. 2
        in_own, in_others = slopes(own, sign * (u @ n.T + repeat[0] * again) + bias[negative], shape.binary)
        pull, push = reward * in_own, sign * in_others
        for targets, in_vectors, in_biases in (
            (shape.contexts + item, pull[:, None] * v + push @ n, np.zeros(BLOCK)),
            (action, pull[:, None] * u, in_own),
            (negative, push.T @ u, in_others.sum(axis=0)),
        ):
            for target, in_vector, in_bias in zip(targets, in_vectors, in_biases, strict=True):
                _update(rows[target], domain, in_vector, in_bias, now, shape)
        in_repeat = pull @ same + (push * again).sum()
        repeat[1] += in_repeat**2
        repeat[0] += shape.rate * in_repeat / np.sqrt(repeat[1])
