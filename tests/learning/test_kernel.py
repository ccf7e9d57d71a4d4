from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import approx_fprime, minimize
from scipy.special import softmax
from scipy.stats import chisquare

from offpolicy.learning.embeddings import examples
from offpolicy.learning.embeddings import trainer as trainer_module
from offpolicy.learning.embeddings.kernel import step as kernel
from offpolicy.learning.embeddings.kernel import twin
from offpolicy.learning.embeddings.kernel.layout import BIAS, BLOCK, SQUARES, Shape
from offpolicy.learning.embeddings.kernel.vectors import LANES, aligned
from offpolicy.learning.embeddings.noise import Alias
from offpolicy.learning.embeddings.pairs import Pairs
from offpolicy.learning.embeddings.trainer import Config, Trainer
from offpolicy.logs.batches.histories import Windows
from offpolicy.models.scoring.embedding import Queries

SIZE = 25


def sequences(rng, count=4 * BLOCK, least=-1):
    """Pairs that follow one another, in sequences of any length. Some earlier items are unknown."""
    depths = np.concatenate([np.arange(length) for length in rng.integers(1, 30, count)])[:count]
    history = Windows(rng.integers(least, SIZE, count), np.arange(count), depths)
    return Pairs(*rng.integers(SIZE, size=(2, count)), rng.choice([-1, 1], count), history=history)


@pytest.mark.parametrize(
    ("dim", "k", "memory"), [(2, 1, 0), (16, 5, 0), (33, 30, 0), (2, 5, 1), (33, 30, 11)]
)
@pytest.mark.parametrize("domains", [1, 2])
@pytest.mark.parametrize("separate", [False, True])
@pytest.mark.parametrize("binary", [False, True])
def test_the_kernel_equals_its_twin(dim, k, memory, domains, separate, binary):
    rng, width = np.random.default_rng(0), -(-dim // LANES) * LANES
    shape = Shape(width, domains, SIZE * separate, binary, 0.1, 1e-4, 1e-3, 1 / dim, memory, 2 * SIZE)
    state = aligned((3 * SIZE + 2 * memory) * shape.stride)
    rows = state.reshape(-1, shape.stride)
    for domain in range(domains):
        rows[:, domain * width : domain * width + dim] = rng.normal(0, 0.3, (len(rows), dim))
        rows[:, domains * width + BIAS + domain] = rng.normal(0, 0.3, len(rows))
    rows[:, domains * width + SQUARES] = 0.1
    pairs = sequences(rng)
    order = np.append(examples.shuffled(pairs, memory, rng)[BLOCK:], rng.integers(len(pairs), size=BLOCK))
    work = (
        examples.arranged(pairs, order, memory, rng),
        BLOCK * rng.permutation(4),
        (np.arange(4) % domains).astype(np.int8),
        rng.integers(-SIZE, SIZE, (4, k), dtype=np.int32),
        np.array([1, 30, 2, 31], np.float32),
    )
    repeats, cut = np.array([0.2, 1, -0.3, 1], np.float32), 3 * SIZE * shape.stride
    before, expected, expected_repeats = state.copy(), state.astype(float), repeats.astype(float)
    twin.train(expected[:cut], expected_repeats, expected[cut:], *work, shape)
    kernel.train(state[:cut], repeats, state[cut:], *work, shape, kernel.scratch(shape, k))
    np.testing.assert_allclose(state, expected, atol=2e-4, rtol=2e-4)
    np.testing.assert_allclose(repeats, expected_repeats, atol=2e-4, rtol=2e-4)
    assert np.abs(state - before).max() > 0.1 and not rows[:, dim:width].any()


@pytest.mark.parametrize("memory", [1, 3, 12])
def test_arranged_pairs_keep_their_histories(memory, monkeypatch):
    monkeypatch.setattr(examples, "FORGOTTEN", 0)
    rng = np.random.default_rng(0)
    first, second = sequences(rng, 70), sequences(rng, 45)
    orders = [np.resize(examples.shuffled(first, memory, rng), 96), rng.integers(45, size=64)]
    parts = [
        examples.arranged(pairs, order, memory, rng)
        for pairs, order in zip((first, second), orders, strict=True)
    ]
    found = examples.joined(parts)
    expected = np.vstack([first.history[orders[0]].codes(memory), second.history[orders[1]].codes(memory)])
    assert (Windows(found.plays, found.ends, found.depths).codes(memory) == expected).all()
    assert set(orders[0]) == set(range(70)) and len(parts[0].plays) < 96 * (1 + memory / 3)


def test_the_twin_steps_along_the_gradient_of_the_model_that_is_saved():
    """With a tiny rate and no adaptation, a step is the rate times the gradient."""
    rng, config = np.random.default_rng(0), Config(dim=3, negatives=4, nce_loss="binary", memory=3)
    pairs = replace(sequences(rng, BLOCK, least=0), reward=None)
    trainer = Trainer(SIZE, [pairs], config, rng, 1)
    shape, (block,), noise = trainer.shape._replace(rate=1e-6, per_square=0), trainer.examples, np.arange(4)
    queries = Queries(block.items, Windows(block.plays, block.ends, block.depths).codes(3))
    free = np.isin(np.arange(shape.stride), [0, 1, 2, shape.width + BIAS])
    start, direction = rng.normal(0, 0.5, (2, 3 * SIZE + 6, shape.stride)) * free
    start[:, shape.width + SQUARES] = 1

    def objective(rows):
        trainer.rows, trainer.distances = np.split(rows, [3 * SIZE])
        tables = replace(trainer.tables(), bias=rows[: SIZE + 1, shape.width + BIAS])
        own, others = (
            tables.scores(queries, one) for one in (block.actions[:, None], np.tile(noise, (BLOCK, 1)))
        )
        return twin.binary_objective(own[:, 0], others).sum()

    moved, zero = start.copy(), np.zeros(1, int)
    twin.train(
        moved[: 3 * SIZE], np.array([0.0, 1]), moved[3 * SIZE :], block, zero, zero, noise[None], zero, shape
    )
    numeric = (objective(start + 1e-3 * direction) - objective(start - 1e-3 * direction)) / 2e-3
    assert ((moved - start) * direction).sum() / 1e-6 == pytest.approx(numeric, rel=2e-3)


@pytest.mark.parametrize("binary", [False, True])
def test_the_gradient_approaches_the_softmaxs_as_k_grows(binary):
    rng = np.random.default_rng(0)
    model, noise = softmax(1.5 * rng.normal(size=SIZE)), softmax(rng.normal(size=SIZE))
    scores, taken, repeats = np.log(model / noise), int(np.argmax(model / noise)), 2000
    exact, gradient = np.eye(SIZE)[taken] - model, twin.binary_slopes if binary else twin.ranking_slopes

    def error(k):
        drawn = Alias(noise).draw(repeats * k, rng).reshape(repeats, k)
        in_own, in_others = gradient(np.full(repeats, scores[taken]), scores[drawn])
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


def test_threads_take_each_block_once_and_learn_as_one_does(monkeypatch):
    monkeypatch.setattr(trainer_module, "THREADED_ITEMS", 0)
    rng, taken, train = np.random.default_rng(0), [], kernel.train
    item = rng.integers(SIZE, size=600 * BLOCK)
    pairs = Pairs(item, (item + rng.integers(1, 4, len(item))) % SIZE)
    monkeypatch.setattr(kernel, "train", lambda *given: (taken.extend(given[4]), train(*given)))
    fits = []
    for threads in (1, 3):
        taken.clear()
        trainer = Trainer(SIZE, [pairs], Config(l2=1e-4), rng, threads)
        trainer.epoch()
        assert sorted(taken) == list(range(0, len(item), BLOCK))
        fits.append(trainer.tables().log_conditional(Queries(item), pairs.action).mean())
    assert fits[0] > -np.log(3) - 0.1 and fits[1] == pytest.approx(fits[0], abs=0.05)
