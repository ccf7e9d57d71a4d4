import numpy as np
import pytest
from scipy.optimize import approx_fprime, minimize
from scipy.special import softmax
from scipy.stats import chisquare

from offpolicy.learning.nce import kernel, twin
from offpolicy.learning.nce.layout import BLOCK, SQUARES, Shape
from offpolicy.learning.nce.noise import Alias
from offpolicy.learning.nce.vectors import LANES

SIZE = 25


@pytest.mark.parametrize(("dim", "k"), [(2, 1), (16, 5), (33, 30)])
@pytest.mark.parametrize("domains", [1, 2])
@pytest.mark.parametrize("separate", [False, True])
@pytest.mark.parametrize("binary", [False, True])
def test_the_kernel_equals_its_twin(dim, k, domains, separate, binary):
    rng, width = np.random.default_rng(0), -(-dim // LANES) * LANES
    shape = Shape(width, domains, SIZE * separate, binary, 0.1, 1e-4, 1e-3, 1 / dim)
    state = kernel.aligned((SIZE + shape.contexts) * shape.stride)
    rows = state.reshape(-1, shape.stride)
    for domain in range(domains):
        rows[:, domain * width : domain * width + dim] = rng.normal(0, 0.3, (len(rows), dim))
    rows[:, domains * width + SQUARES] = 0.1
    work = (
        rng.integers(SIZE, size=4 * BLOCK, dtype=np.int32),
        rng.integers(-SIZE, SIZE, 4 * BLOCK, dtype=np.int32),
        BLOCK * rng.permutation(4),
        (np.arange(4) % domains).astype(np.int8),
        rng.integers(-SIZE, SIZE, (4, k), dtype=np.int32),
        np.arange(1, 5, dtype=np.float32),
    )
    repeats = np.array([0.2, 1, -0.3, 1], np.float32)
    before, expected, expected_repeats = state.copy(), state.astype(float), repeats.astype(float)
    twin.train(expected, expected_repeats, *work, shape)
    kernel.train(state, repeats, *work, shape, kernel.scratch(shape, k))
    np.testing.assert_allclose(state, expected, atol=2e-4, rtol=2e-4)
    np.testing.assert_allclose(repeats, expected_repeats, atol=2e-4, rtol=2e-4)
    assert np.abs(state - before).max() > 0.1 and not rows[:, dim:width].any()


@pytest.mark.parametrize("binary", [False, True])
def test_the_gradient_approaches_the_softmaxs_as_k_grows(binary):
    rng = np.random.default_rng(0)
    model, noise = softmax(1.5 * rng.normal(size=SIZE)), softmax(rng.normal(size=SIZE))
    scores, taken, repeats = np.log(model / noise), int(np.argmax(model / noise)), 2000
    exact, slopes = np.eye(SIZE)[taken] - model, twin.binary_slopes if binary else twin.ranking_slopes

    def error(k):
        drawn = Alias(noise).draw(repeats * k, rng).reshape(repeats, k)
        in_own, in_others = slopes(np.full(repeats, scores[taken]), scores[drawn])
        found = (
            np.bincount(drawn.ravel(), in_others.ravel(), SIZE) / repeats
            + np.eye(SIZE)[taken] * in_own.mean()
        )
        return np.linalg.norm(found - exact) / np.linalg.norm(exact)

    errors = [error(k) for k in (1, 10, 100, 2000)]
    assert errors == sorted(errors, reverse=True) and errors[0] > 0.5 and errors[-1] < 0.03


@pytest.mark.parametrize("weights", [np.ones(7), 1 / np.arange(1, 60), np.array([1000.0, 1, 1, 50, 900])])
def test_noise_follows_its_distribution(weights):
    drawn = Alias(weights).draw(200_000, np.random.default_rng(0), signed=True)
    both = np.concatenate([weights[::-1], weights])
    assert (
        chisquare(np.bincount(drawn + len(weights), minlength=len(both)), 200_000 * both / both.sum()).pvalue
        > 1e-3
    )


def test_equation_15_is_the_gradient_of_equation_14():
    scores = np.random.default_rng(0).normal(size=6)
    numeric = approx_fprime(scores, lambda s: twin.binary_objective(s[:1], s[None, 1:])[0])
    assert np.append(*twin.binary_slopes(scores[:1], scores[None, 1:])) == pytest.approx(numeric, abs=1e-6)


def test_the_penalty_step_minimises_equation_16():
    start = np.array([[1.0, -2.0], [0.5, 3.0]])

    def objective(flat):
        w = flat.reshape(2, 2)
        return ((w - start) ** 2).sum() / (2 * 0.7) + 0.3 * (w**2).sum() + 1.1 * ((w[0] - w[1]) ** 2).sum()

    assert twin.penalised(start, 0.7, 0.3, 1.1).ravel() == pytest.approx(
        minimize(objective, np.zeros(4)).x, abs=1e-5
    )
