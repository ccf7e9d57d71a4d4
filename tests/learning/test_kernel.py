"""The compiled kernel against its NumPy twin, and the code that feeds it."""

import numpy as np
import pytest
from scipy.stats import chisquare

from offpolicy.learning.embeddings import packing
from offpolicy.learning.embeddings import trainer as trainer_module
from offpolicy.learning.embeddings.kernel import step as kernel
from offpolicy.learning.embeddings.kernel import twin
from offpolicy.learning.embeddings.kernel.layout import BIAS, BLOCK, SQUARES, Shape
from offpolicy.learning.embeddings.kernel.vectors import LANES, aligned, round_up
from offpolicy.learning.embeddings.pairs import Pairs
from offpolicy.learning.embeddings.sampling import AliasSampler
from offpolicy.learning.embeddings.trainer import EmbeddingConfig, Trainer
from offpolicy.logs.batches.histories import Windows
from offpolicy.models.scoring.embedding import Queries

SIZE = 25


def sequences(rng, count=4 * BLOCK):
    """Return pairs that follow one another, in sequences of any length. Some earlier items are unknown."""
    depths = np.concatenate([np.arange(length) for length in rng.integers(1, 30, count)])[:count]
    history = Windows(rng.integers(-1, SIZE, count), np.arange(count), depths)
    item, action = rng.integers(SIZE, size=(2, count))
    return Pairs(item, action, reward=rng.choice([-1, 1], count), history=history)


@pytest.mark.parametrize(
    ("dim", "negatives", "memory"), [(2, 1, 0), (16, 5, 0), (32, 30, 0), (33, 30, 0), (2, 5, 1), (33, 30, 11)]
)
@pytest.mark.parametrize("domains", [1, 2])
@pytest.mark.parametrize("separate", [False, True])
@pytest.mark.parametrize("binary", [False, True])
def test_the_kernel_equals_its_twin(dim, negatives, memory, domains, separate, binary):
    rng = np.random.default_rng(0)
    width = round_up(dim, LANES)
    shape = Shape(
        width=width,
        domains=domains,
        context_start=SIZE if separate else 0,
        binary=binary,
        rate=0.1,
        l2=1e-4,
        tie=1e-3,
        square_scale=1 / dim,
        memory=memory,
        earlier_start=2 * SIZE,
    )
    model = aligned((3 * SIZE + 2 * memory) * shape.stride)  # the items' rows, and then the distances'
    rows = model.reshape(-1, shape.stride)
    for domain in range(domains):
        rows[:, domain * width : domain * width + dim] = rng.normal(0, 0.3, (len(rows), dim))
        rows[:, shape.extras_start + BIAS + domain] = rng.normal(0, 0.3, len(rows))
    rows[:, shape.extras_start + SQUARES] = 0.1
    repeats = np.array([0.2, 1, -0.3, 1], np.float32)

    pairs = sequences(rng)
    in_runs = packing.shuffled_order(pairs, memory, rng)[BLOCK:]
    packed = packing.pack(pairs, np.append(in_runs, rng.integers(len(pairs), size=BLOCK)), memory, rng)
    starts = BLOCK * rng.permutation(4)
    block_domains = (np.arange(4) % domains).astype(np.int8)
    noise = rng.integers(-SIZE, SIZE, (4, negatives), dtype=np.int32)
    clock = np.array([1, 30, 2, 31], np.float32)
    blocks = (packed, starts, block_domains, noise, clock)

    before = model.copy()
    expected = model.astype(float)
    expected_repeats = repeats.astype(float)
    cut = 3 * SIZE * shape.stride
    twin.train(expected[:cut], expected_repeats, expected[cut:], *blocks, shape)
    kernel.train(model[:cut], repeats, model[cut:], *blocks, shape, kernel.allocate(shape, negatives))
    np.testing.assert_allclose(model, expected, atol=2e-4, rtol=2e-4)
    np.testing.assert_allclose(repeats, expected_repeats, atol=2e-4, rtol=2e-4)
    assert np.abs(model - before).max() > 0.1
    assert not rows[:, dim:width].any()


@pytest.mark.parametrize("memory", [1, 3, 12])
def test_packed_pairs_keep_their_histories(memory, monkeypatch):
    monkeypatch.setattr(packing, "HISTORY_DROPOUT", 0)
    rng = np.random.default_rng(0)
    first = sequences(rng, 70)
    second = sequences(rng, 45)
    first_order = np.resize(packing.shuffled_order(first, memory, rng), 96)
    second_order = rng.integers(45, size=64)
    parts = [packing.pack(first, first_order, memory, rng), packing.pack(second, second_order, memory, rng)]
    joined = packing.concatenate(parts)
    expected = np.vstack(
        [first.history[first_order].codes(memory), second.history[second_order].codes(memory)]
    )
    assert (Windows(joined.plays, joined.ends, joined.depths).codes(memory) == expected).all()
    assert set(first_order) == set(range(70))
    assert len(parts[0].plays) < 96 * (1 + memory / 3)


@pytest.mark.parametrize("weights", [np.ones(7), 1 / np.arange(1, 60), np.array([1000.0, 1, 1, 50, 900])])
def test_noise_follows_its_distribution(weights):
    drawn = AliasSampler(weights).draw(200_000, np.random.default_rng(0), signed=True)
    signed_weights = np.concatenate([weights[::-1], weights])
    counts = np.bincount(drawn + len(weights), minlength=len(signed_weights))
    assert chisquare(counts, 200_000 * signed_weights / signed_weights.sum()).pvalue > 1e-3


def test_threads_take_each_block_once_and_learn_as_one_does(monkeypatch):
    rng = np.random.default_rng(0)
    item = rng.integers(SIZE, size=600 * BLOCK)
    pairs = Pairs(item, (item + rng.integers(1, 4, len(item))) % SIZE)
    taken = []
    train = kernel.train

    def record_and_train(state, repeats, distances, packed, starts, *others):
        taken.extend(starts)
        train(state, repeats, distances, packed, starts, *others)

    monkeypatch.setattr(kernel, "train", record_and_train)
    monkeypatch.setattr(trainer_module, "THREADED_ITEMS", 0)
    fits = []
    for threads in (1, 3):
        taken.clear()
        trainer = Trainer(SIZE, [pairs], EmbeddingConfig(l2=1e-4), rng, threads)
        trainer.epoch()
        assert sorted(taken) == list(range(0, len(item), BLOCK))
        fits.append(trainer.tables().log_conditional(Queries(item), pairs.action).mean())
    assert fits[0] > -np.log(3) - 0.1
    assert fits[1] == pytest.approx(fits[0], abs=0.05)
