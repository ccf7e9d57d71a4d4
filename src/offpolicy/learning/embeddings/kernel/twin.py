"""The NCE step in plain NumPy: the definition that the kernel is tested against."""

import numpy as np
from scipy.special import expit, log_expit, softmax

from offpolicy.data.arrays import Floats, Ints
from offpolicy.learning.embeddings.kernel.layout import BIAS, BLOCK, SQUARES, TOUCHED, Examples, Shape
from offpolicy.models.scoring.embedding import latest_plays, pair_score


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
    extras[TOUCHED] = max(now, extras[TOUCHED])  # another thread may be further on


def _histories(examples: Examples, first: int, memory: int) -> tuple[Ints, Ints]:
    """Pairs × distances: each earlier item's place in `plays`, and the item; -1 for none."""
    if not memory:
        return np.zeros((BLOCK, 0), int), np.zeros((BLOCK, 0), int)
    ends, depths = (part[first : first + BLOCK, None] for part in (examples.ends, examples.depths))
    places = np.where(np.arange(memory) < depths, ends - 1 - np.arange(memory), -1)
    return places, np.append(examples.plays, -1)[places]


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
) -> None:
    rows, spans = state.reshape(-1, shape.stride), distances.reshape(-1, shape.stride)
    for first, domain, drawn, now in zip(starts, domains, noise, clock, strict=True):
        item, taken = examples.items[first : first + BLOCK], examples.actions[first : first + BLOCK]
        action, reward = np.where(taken < 0, ~taken, taken), np.where(taken < 0, -1, 1)
        negative, sign = np.where(drawn < 0, ~drawn, drawn), np.where(drawn < 0, -1, 1)
        ours, bias_at = (
            slice(domain * shape.width, (domain + 1) * shape.width),
            shape.domains * shape.width + BIAS + domain,
        )
        vectors, bias, repeat = rows[:, ours], rows[:, bias_at], repeats[2 * domain : 2 * domain + 2]
        places, history = _histories(examples, first, shape.memory)
        earlier = vectors[shape.earlier + history] * (history >= 0)[..., None]
        weights, gains = np.split(spans[:, ours].copy(), 2)
        lengths = (places >= 0).sum(axis=1)[:, None] == np.arange(shape.memory)
        summed, gain = vectors[shape.contexts + item] + (earlier * weights).sum(axis=1), 1 + lengths @ gains
        u, v, n = gain * summed, vectors[action], vectors[negative]
        played, terms = latest_plays(item, history), np.append(repeat[0], spans[: shape.memory, bias_at])
        repeated, repeated_noise = played == action[:, None], played[:, None] == negative[:, None]

        own = pair_score(reward, (u * v).sum(axis=1) + repeated @ terms, bias[action])
        others = pair_score(sign, u @ n.T + repeated_noise @ terms, bias[negative])
        in_own, in_others = (binary_slopes if shape.binary else ranking_slopes)(own, others)
        pull, push = reward * in_own, sign * in_others
        in_u, in_terms = pull[:, None] * v + push @ n, pull @ repeated + np.tensordot(push, repeated_noise)
        in_summed, slots = gain * in_u, np.unique(places[history >= 0])
        in_slots = np.tensordot(slots[:, None, None] == places, in_summed[:, None] * weights)
        for table, targets, in_vectors, in_biases in (
            (rows, shape.contexts + item, in_summed, np.zeros(BLOCK)),
            (rows, action, pull[:, None] * u, in_own),
            (rows, negative, push.T @ u, in_others.sum(axis=0)),
            (rows, shape.earlier + examples.plays[slots], in_slots, np.zeros(len(slots))),
            (spans, range(shape.memory), (in_summed[:, None] * earlier).sum(axis=0), in_terms[1:]),
            (spans[shape.memory :], range(shape.memory), lengths.T @ (in_u * summed), np.zeros(shape.memory)),
        ):
            for target, in_vector, in_bias in zip(targets, in_vectors, in_biases, strict=True):
                _update(table[target], domain, in_vector, in_bias, now, shape)
        repeat[1] += in_terms[0] ** 2
        repeat[0] += shape.rate * in_terms[0] / np.sqrt(repeat[1])
