"""The objectives of collective NCE, in plain NumPy. Equations are those of Zhang, Paquet and Hofmann (2016).

In the paper's symbols, i is the current item, j the next, r the reward and s(i, j, r) the score of eq. 2.
D_P holds the demos (its playlists) and D_R the log (its radio), whose logger chose j with P_D(j | i).

These functions are the definitions that training is tested against. Eqs. 4 to 13 sum over every item for each
row, which a large catalogue cannot afford, so `kernel/` maximises them through a sampled objective:
`binary_objective` or `ranking_objective`. Every gradient here is with respect to the scores.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, log_expit, log_softmax, softmax

from offpolicy.data.arrays import Floats, Ints


@dataclass(frozen=True)
class ScoredDemos:
    """The demos D_P, with a model's scores.

    Attributes:
        scores: s(i, j', 1) for each row's item i and every item j', with shape (rows, items).
        action: The item j that came next in each row.
    """

    scores: Floats
    action: Ints


@dataclass(frozen=True)
class ScoredLog:
    """The log D_R, with a model's scores.

    Attributes:
        scores: s(i, j', 1) for each row's item i and every item j', with shape (rows, items).
        disliked_scores: s(i, j', -1), likewise.
        action: The item j that the logger chose in each row.
        reward: Each row's r. Objective 1 needs it to be ±1, and objective 2 to be at least 0.
        propensity: Each row's P_D(j | i).
    """

    scores: Floats
    disliked_scores: Floats
    action: Ints
    reward: Floats
    propensity: Floats

    @property
    def joint_scores(self) -> Floats:
        """The score of every outcome (j', r'), with shape (rows, 2 · items). Those with r' = 1 come first."""
        return np.hstack([self.scores, self.disliked_scores])

    @property
    def outcome(self) -> Ints:
        """The column of each row's own (j, r) in `joint_scores`."""
        return np.where(self.reward > 0, self.action, self.scores.shape[1] + self.action)


def log_softmax_at(scores: Floats, chosen: Ints) -> Floats:
    """Return each row's log(exp s[chosen] / Σ exp s): eq. 3 over the items, or eq. 1 over the outcomes."""
    return np.asarray(log_softmax(scores, axis=1)[np.arange(len(chosen)), chosen])


def task_weights(alpha: float) -> tuple[float, float]:
    """Return the weights of the demos' term and of the log's term in eqs. 6 and 9: 1 - α and α."""
    return 1 - alpha, alpha


def demo_log_likelihood(demos: ScoredDemos) -> float:
    """Return log L_P = Σ log P(j | i, r = 1), the logarithm of eq. 4."""
    return float(log_softmax_at(demos.scores, demos.action).sum())


def joint_log_likelihood(log: ScoredLog) -> float:
    """Return log L_R = Σ log P(j, r | i), the logarithm of eq. 5."""
    return float(log_softmax_at(log.joint_scores, log.outcome).sum())


def likelihood_objective(log: ScoredLog, demos: ScoredDemos, alpha: float) -> float:
    """Return objective 1, α / |D_R| · log L_R + (1 - α) / |D_P| · log L_P (eq. 6)."""
    log_term = joint_log_likelihood(log) / len(log.action)
    demo_term = demo_log_likelihood(demos) / len(demos.action)
    return alpha * log_term + (1 - alpha) * demo_term


def ips_value(log: ScoredLog) -> float:
    """Return the policy's IPS value, the mean of r / P_D(j | i) · P(j | i, r' = 1) (eq. 7)."""
    return float(np.mean(log.reward / log.propensity * np.exp(log_softmax_at(log.scores, log.action))))


def ips_value_bound(log: ScoredLog) -> float:
    """Return the mean of r / P_D(j | i) · log P(j | i, r' = 1) (eq. 8).

    It is a lower bound on eq. 7 where r ≥ 0, since log x < x.
    """
    return float(np.mean(log.reward / log.propensity * log_softmax_at(log.scores, log.action)))


def value_objective(log: ScoredLog, demos: ScoredDemos, alpha: float) -> float:
    """Return objective 2, α · (eq. 8) + (1 - α) / |D_P| · log L_P (eq. 9)."""
    return alpha * ips_value_bound(log) + (1 - alpha) * demo_log_likelihood(demos) / len(demos.action)


def demo_gradient(demos: ScoredDemos, alpha: float) -> Floats:
    """Return the gradient of either objective in the demos' `scores` (eq. 10)."""
    return (1 - alpha) / len(demos.action) * log_softmax_gradient(demos.scores, demos.action)


def likelihood_gradient(log: ScoredLog, alpha: float) -> Floats:
    """Return the gradient of objective 1 in the log's `joint_scores` (eq. 11)."""
    return alpha / len(log.action) * log_softmax_gradient(log.joint_scores, log.outcome)


def value_gradient(log: ScoredLog, alpha: float) -> Floats:
    """Return the gradient of objective 2 in the log's `scores` (eq. 12)."""
    weight = log.reward / log.propensity
    return alpha / len(log.action) * weight[:, None] * log_softmax_gradient(log.scores, log.action)


def log_softmax_gradient(scores: Floats, chosen: Ints) -> Floats:
    """Return the gradient of `log_softmax_at`: 1 for the chosen column, less each probability (eq. 13)."""
    is_chosen = np.arange(scores.shape[1]) == chosen[:, None]
    return np.asarray(is_chosen - softmax(scores, axis=1))


def binary_objective(positive: Floats, negatives: Floats) -> Floats:
    """Return each pair's log-probability of being told apart from its k noise items (eq. 14).

    As in eq. 15, exp s stands for the model's probability, so the model has to normalise itself.

    Args:
        positive: The score of each pair's own action, less its log P_n under the noise, with shape (pairs,).
        negatives: The same for the noise items, with shape (pairs, k).
    """
    log_k = np.log(negatives.shape[1])
    return np.asarray(log_expit(positive - log_k) + log_expit(log_k - negatives).sum(axis=1))


def binary_gradient(positive: Floats, negatives: Floats) -> tuple[Floats, Floats]:
    """Return the gradient of `binary_objective` in `positive` and in `negatives` (eq. 15)."""
    log_k = np.log(negatives.shape[1])
    return expit(log_k - positive), -expit(negatives - log_k)


def ranking_objective(positive: Floats, negatives: Floats) -> Floats:
    """Return each pair's log-probability of being picked out of the k + 1 (Ma and Collins, 2018).

    This is the default. Unlike eq. 14, it does not need the model to normalise itself. Its arguments are
    those of `binary_objective`.
    """
    return np.asarray(log_softmax(np.column_stack([positive, negatives]), axis=1)[:, 0])


def ranking_gradient(positive: Floats, negatives: Floats) -> tuple[Floats, Floats]:
    """Return the gradient of `ranking_objective` in `positive` and in `negatives`."""
    probabilities = softmax(np.column_stack([positive, negatives]), axis=1)
    return 1 - probabilities[:, 0], -probabilities[:, 1:]


def embedding_penalty(vectors: Floats, biases: Floats, l2: float, tie: float) -> float:
    """Return λ₁ · Σ (|w|² + b²) + λ₂ · Σ |wᵖ - wʳ|², which eq. 16 adds to the negated objective.

    Args:
        vectors: The items' vectors w, with one or two domains along the first axis.
        biases: Their biases b, likewise.
        l2: λ₁, which shrinks everything towards zero.
        tie: λ₂, which pulls an item's vectors in the two domains together.
    """
    return float(
        l2 * ((vectors**2).sum() + (biases**2).sum()) + tie * ((vectors[0] - vectors[-1]) ** 2).sum()
    )


def proximal_step(
    vectors: Floats, biases: Floats, step: float, l2: float, tie: float
) -> tuple[Floats, Floats]:
    """Return the vectors and biases that minimise |change|² / (2 · step) + `embedding_penalty` (eq. 16).

    The mean of the domains' vectors feels only λ₁, and their difference feels λ₁ + 2λ₂.
    """
    mean = vectors.mean(axis=0)
    divisor = 1 + 2 * step * l2
    difference_divisor = 1 + 2 * step * (l2 + 2 * tie)
    return mean / divisor + (vectors - mean) / difference_divisor, biases / divisor
