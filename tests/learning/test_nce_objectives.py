"""Collective NCE maximises the objectives of Zhang, Paquet and Hofmann.

The equations are checked against enumeration, their gradients and the twin's step against finite differences,
and what the trainer hands to the kernel against eqs. 6 and 9. `test_kernel.py` holds the kernel to the twin.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import softmax

import offpolicy as op
from offpolicy.learning.embeddings import objectives
from offpolicy.learning.embeddings.kernel import step as kernel
from offpolicy.learning.embeddings.kernel import twin
from offpolicy.learning.embeddings.kernel.layout import BIAS, BLOCK, SQUARES
from offpolicy.learning.embeddings.objectives import ScoredDemos, ScoredLog
from offpolicy.learning.embeddings.pairs import Pairs
from offpolicy.learning.embeddings.sampling import AliasSampler
from offpolicy.learning.embeddings.trainer import EmbeddingConfig, Trainer
from offpolicy.logs.batches.histories import Windows
from offpolicy.models.scoring.embedding import EmbeddingTables, Queries

SIZE = 5
DIM = 2
ALPHA = 0.25
TINY_RATE = 1e-7
"""A learning rate at which a step, with no adaptation, is the rate times the gradient at the start."""
SAMPLED = {
    "binary": (objectives.binary_objective, objectives.binary_gradient),
    "ranking": (objectives.ranking_objective, objectives.ranking_gradient),
}


def numeric_gradient(function, point, free=True, step=1e-5):
    """Differentiate by central differences, in the entries of `point` where `free` holds."""
    gradient = np.zeros(point.shape)
    for index in map(tuple, np.argwhere(np.broadcast_to(free, point.shape))):
        change = np.zeros(point.shape)
        change[index] = step
        gradient[index] = (function(point + change) - function(point - change)) / (2 * step)
    return gradient


def random_pairs(rng, count):
    """Return pairs whose actions are unevenly popular, so that the noise is not uniform."""
    return Pairs(rng.integers(SIZE, size=count), rng.choice(SIZE, count, p=softmax(np.arange(SIZE) / 3)))


def random_rows(rng, rewards):
    """Return a log of 7 rows and 4 demos, with random scores."""
    log = ScoredLog(
        scores=rng.normal(size=(7, SIZE)),
        disliked_scores=rng.normal(size=(7, SIZE)),
        action=rng.integers(SIZE, size=7),
        reward=np.resize(rewards, 7),
        propensity=rng.uniform(0.1, 0.9, 7),
    )
    return log, ScoredDemos(rng.normal(size=(4, SIZE)), rng.integers(SIZE, size=4))


def scored_log(tables, pairs, reward, propensity):
    queries = Queries(pairs.item)
    return ScoredLog(
        scores=tables.scores(queries, None),
        disliked_scores=tables.scores(queries, None, -1),
        action=pairs.action,
        reward=reward,
        propensity=propensity,
    )


def scored_demos(tables, pairs):
    return ScoredDemos(tables.scores(Queries(pairs.item), None), pairs.action)


def chosen_probabilities(rows):
    """Return eq. 3 as it is printed, one row at a time."""
    return np.array([np.exp(s[j]) / np.exp(s).sum() for s, j in zip(rows.scores, rows.action, strict=True)])


def test_objective_1_is_equations_4_to_6():
    log, demos = random_rows(np.random.default_rng(0), [1, -1, -1])
    demo_likelihood = chosen_probabilities(demos).prod()
    log_likelihood = 1.0
    for liked, disliked, j, r in zip(log.scores, log.disliked_scores, log.action, log.reward, strict=True):
        score = liked[j] if r == 1 else disliked[j]
        log_likelihood *= np.exp(score) / (np.exp(liked).sum() + np.exp(disliked).sum())
    expected = ALPHA / 7 * np.log(log_likelihood) + (1 - ALPHA) / 4 * np.log(demo_likelihood)
    assert objectives.demo_log_likelihood(demos) == pytest.approx(np.log(demo_likelihood))
    assert objectives.joint_log_likelihood(log) == pytest.approx(np.log(log_likelihood))
    assert objectives.likelihood_objective(log, demos, ALPHA) == pytest.approx(expected)


def test_objective_2_is_equations_7_to_9():
    log, demos = random_rows(np.random.default_rng(0), [1, 0, 0.4])
    weight = log.reward / log.propensity
    bound = weight @ np.log(chosen_probabilities(log)) / 7
    expected = ALPHA * bound + (1 - ALPHA) / 4 * np.log(chosen_probabilities(demos).prod())
    assert objectives.ips_value(log) == pytest.approx(weight @ chosen_probabilities(log) / 7)
    assert objectives.ips_value_bound(log) == pytest.approx(bound)
    assert objectives.ips_value_bound(log) < objectives.ips_value(log)
    assert objectives.value_objective(log, demos, ALPHA) == pytest.approx(expected)


def test_the_saved_models_likelihoods_are_equations_4_and_5():
    rng = np.random.default_rng(0)
    context, action = rng.normal(size=(2, SIZE + 1, DIM))
    tables = EmbeddingTables(context, action, rng.normal(size=SIZE + 1), 0.5)
    pairs = random_pairs(rng, 20)
    reward = rng.choice([-1.0, 1.0], 20)
    queries = Queries(pairs.item)
    assert tables.log_conditional(queries, pairs.action).sum() == pytest.approx(
        objectives.demo_log_likelihood(scored_demos(tables, pairs))
    )
    assert tables.log_joint(queries, pairs.action, reward).sum() == pytest.approx(
        objectives.joint_log_likelihood(scored_log(tables, pairs, reward, np.ones(20)))
    )


@pytest.mark.parametrize("objective", [objectives.likelihood_objective, objectives.value_objective])
def test_equation_10_is_the_gradient_of_either_objective(objective):
    log, demos = random_rows(np.random.default_rng(0), [1, -1])
    numeric = numeric_gradient(lambda s: objective(log, replace(demos, scores=s), ALPHA), demos.scores)
    assert objectives.demo_gradient(demos, ALPHA) == pytest.approx(numeric, abs=1e-8)


def test_equation_11_is_the_gradient_of_objective_1():
    log, demos = random_rows(np.random.default_rng(0), [1, -1])

    def objective(joint):
        moved = replace(log, scores=joint[:, :SIZE], disliked_scores=joint[:, SIZE:])
        return objectives.likelihood_objective(moved, demos, ALPHA)

    numeric = numeric_gradient(objective, log.joint_scores)
    assert objectives.likelihood_gradient(log, ALPHA) == pytest.approx(numeric, abs=1e-8)


def test_equation_12_is_the_gradient_of_objective_2():
    log, demos = random_rows(np.random.default_rng(0), [1, 0, 0.4])
    numeric = numeric_gradient(
        lambda s: objectives.value_objective(replace(log, scores=s), demos, ALPHA), log.scores
    )
    assert objectives.value_gradient(log, ALPHA) == pytest.approx(numeric, abs=1e-8)


def test_the_binary_objective_is_equation_14():
    model, noise = np.random.default_rng(0).uniform(0.01, 0.2, (2, 4))  # the pair's own, and 3 negatives
    is_data = model / (model + 3 * noise)
    scores = np.log(model / noise)
    expected = np.log(is_data[0]) + np.log(1 - is_data[1:]).sum()
    assert objectives.binary_objective(scores[:1], scores[None, 1:]) == pytest.approx([expected])


@pytest.mark.parametrize("loss", SAMPLED)
def test_a_sampled_objective_has_its_gradient(loss):
    objective, gradient = SAMPLED[loss]
    scores = np.random.default_rng(0).normal(size=(3, 6))
    numeric = numeric_gradient(lambda s: objective(s[:, 0], s[:, 1:]).sum(), scores)
    assert np.column_stack(gradient(scores[:, 0], scores[:, 1:])) == pytest.approx(numeric, abs=1e-8)


@pytest.mark.parametrize("loss", SAMPLED)
def test_a_sampled_gradient_approaches_equation_13_as_the_negatives_grow(loss):
    rng = np.random.default_rng(0)
    items = 25
    trials = 2000
    model = softmax(1.5 * rng.normal(size=items))
    noise = softmax(rng.normal(size=items))
    scores = np.log(model / noise)
    taken = int(np.argmax(scores))
    (exact,) = objectives.log_softmax_gradient(np.log(model)[None], np.array([taken]))
    _, gradient = SAMPLED[loss]

    def relative_error(negatives):
        drawn = AliasSampler(noise).draw(trials * negatives, rng).reshape(trials, negatives)
        grad_positive, grad_negatives = gradient(np.full(trials, scores[taken]), scores[drawn])
        mean = np.bincount(drawn.ravel(), grad_negatives.ravel(), items) / trials
        mean[taken] += grad_positive.mean()
        return np.linalg.norm(mean - exact) / np.linalg.norm(exact)

    errors = [relative_error(negatives) for negatives in (1, 10, 100, 2000)]
    assert errors == sorted(errors, reverse=True)
    assert errors[0] > 0.5
    assert errors[-1] < 0.03


@pytest.mark.parametrize("domains", [1, 2])
def test_the_proximal_step_minimises_equation_16(domains):
    start = np.random.default_rng(0).normal(size=(domains, 4))  # a vector of 3, and then a bias

    def objective(flat):
        point = flat.reshape(start.shape)
        penalty = objectives.embedding_penalty(point[:, :3], point[:, 3], l2=0.3, tie=1.1)
        return ((point - start) ** 2).sum() / (2 * 0.7) + penalty

    stepped = objectives.proximal_step(start[:, :3], start[:, 3], step=0.7, l2=0.3, tie=1.1)
    best = minimize(objective, np.zeros(start.size)).x
    assert np.column_stack(stepped).ravel() == pytest.approx(best, abs=1e-5)


def random_model(trainer, rng):
    """Return random rows in double precision, the items' and then the distances', and which columns count."""
    shape = trainer.shape
    is_parameter = np.zeros(shape.stride, bool)
    for domain in range(shape.domains):
        is_parameter[domain * shape.width : domain * shape.width + DIM] = True
        is_parameter[shape.extras_start + BIAS + domain] = True
    rows = rng.normal(0, 0.5, (len(trainer.rows) + len(trainer.distances), shape.stride)) * is_parameter
    rows[:, shape.extras_start + SQUARES] = 1
    return rows, is_parameter


def tables_at(trainer, rows, domain=-1):
    """Return the model that the trainer would save if it held these rows."""
    trainer.rows, trainer.distances = np.split(rows, [len(trainer.rows)])
    return trainer.tables(domain)


def twin_gradient(trainer, rows, blocks):
    """Return the gradient that the twin follows over these blocks, in the rows and in the repeat terms."""
    shape = trainer.shape._replace(rate=TINY_RATE, square_scale=0)
    moved = rows.copy()
    state, distances = np.split(moved, [len(trainer.rows)])
    repeats = np.array([0, 1e12, 0, 1e12])  # sums of squares so large that they stay as they are
    twin.train(state, repeats, distances, *blocks, shape)
    return (moved - rows) / TINY_RATE, repeats[::2] * 1e6 / TINY_RATE


@pytest.mark.parametrize("loss", SAMPLED)
@pytest.mark.parametrize("tables", ["separate", "shared"])
@pytest.mark.parametrize(("memory", "has_rewards"), [(0, False), (0, True), (3, True)])
def test_the_twin_steps_along_the_sampled_objective_of_the_saved_model(loss, tables, memory, has_rewards):
    rng = np.random.default_rng(0)
    history = Windows(rng.integers(SIZE, size=BLOCK), np.arange(BLOCK), np.arange(BLOCK) % 7)
    reward = rng.choice([-1.0, 1.0], BLOCK) if has_rewards else None
    pairs = replace(random_pairs(rng, BLOCK), reward=reward, history=history)
    config = EmbeddingConfig(dim=DIM, nce_loss=loss, tables=tables, memory=memory)
    trainer = Trainer(SIZE, [pairs], config, rng, 1)
    (block,) = trainer.packed
    noise = np.array([0, ~1, ~3, 3] if has_rewards else [0, 1, 3, 3])
    earlier = Windows(block.plays, block.ends, block.depths).codes(memory) if memory else None
    queries = Queries(block.items, earlier)
    log_noise = np.log(trainer.noise_samplers[0].probabilities)
    sampled_objective, _ = SAMPLED[loss]

    def objective(rows, repeat=0.0):
        model = replace(tables_at(trainer, rows), repeat=repeat)

        def scores(codes):
            items = np.where(codes < 0, ~codes, codes)
            return model.scores(queries, items[:, None], np.where(codes < 0, -1, 1))[:, 0] - log_noise[items]

        negatives = np.column_stack([scores(np.full(BLOCK, code)) for code in noise])
        return sampled_objective(scores(block.actions), negatives).sum()

    rows, is_parameter = random_model(trainer, rng)
    zero = np.zeros(1, int)
    grad_rows, grad_repeats = twin_gradient(trainer, rows, (block, zero, zero, noise[None], zero))
    step = 1e-3  # the saved repeat terms are in single precision
    for direction in rng.normal(size=(3, *rows.shape)) * is_parameter:
        numeric = (objective(rows + step * direction) - objective(rows - step * direction)) / (2 * step)
        assert (grad_rows * direction).sum() == pytest.approx(numeric, rel=1e-3, abs=1e-3)
    numeric = (objective(rows, step) - objective(rows, -step)) / (2 * step)
    assert grad_repeats[0] == pytest.approx(numeric, rel=1e-3, abs=1e-3)


def test_the_twin_takes_equation_16s_step_for_all_the_pairs_since_a_row_was_touched():
    rng = np.random.default_rng(0)
    domains = [random_pairs(rng, BLOCK), random_pairs(rng, BLOCK)]
    trainer = Trainer(SIZE, domains, EmbeddingConfig(dim=DIM, tables="shared"), rng, 1)
    rows, is_parameter = random_model(trainer, rng)
    l2 = 0.3
    tie = 1.1
    blocks_since = 5
    zero = np.zeros(1, int)
    blocks = (trainer.packed[0], zero, zero, np.arange(SIZE)[None], np.array([blocks_since]))

    def penalty(rows):
        shape = trainer.shape
        vectors = np.array(np.split(rows[:, : shape.extras_start], 2, axis=1))
        biases = rows[:, shape.extras_start + BIAS : shape.extras_start + BIAS + 2].T
        return objectives.embedding_penalty(vectors, biases, l2, tie)

    unpenalised, _ = twin_gradient(trainer, rows, blocks)
    trainer.shape = trainer.shape._replace(l2=l2, tie=tie)
    penalised, _ = twin_gradient(trainer, rows, blocks)
    expected = -BLOCK * blocks_since * numeric_gradient(penalty, rows, is_parameter)
    assert penalised - unpenalised == pytest.approx(expected, rel=1e-3, abs=0.1)


def collective_problem(name, negatives):
    """Return a trainer for objective 1 or 2, and that objective as a function of the model's rows."""
    rng = np.random.default_rng(0)
    demos = random_pairs(rng, 2 * BLOCK)
    logged = random_pairs(rng, 2 * BLOCK)
    propensity = rng.uniform(0.05, 0.9, len(logged))
    if name == "likelihood":
        objective = objectives.likelihood_objective
        reward = rng.choice([-1.0, 1.0], len(logged))
        logged = replace(logged, reward=reward)
    else:
        objective = objectives.value_objective
        reward = rng.choice([0, 0.3, 1], len(logged))
        logged = replace(logged, weight=reward / propensity)
        reward = reward / np.mean(reward / propensity)  # sampling keeps the weights' ratios, not their scale
    trainer = Trainer(
        SIZE, [demos, logged], EmbeddingConfig(dim=DIM, alpha=ALPHA, negatives=negatives), rng, 1
    )

    def value_at(rows):
        log = scored_log(tables_at(trainer, rows, 1), logged, reward, propensity)
        return objective(log, scored_demos(tables_at(trainer, rows, 0), demos), ALPHA)

    return trainer, value_at


def blocks_of_epochs(trainer, epochs, monkeypatch):
    """Return the pairs, starts, domains, noise and clock of each call that the kernel would get."""
    calls = []
    monkeypatch.setattr(kernel, "train", lambda *arguments: calls.append(arguments[3:8]))
    for _ in range(epochs):
        trainer.epoch()
    return calls


@pytest.mark.parametrize("name", ["likelihood", "value"])
def test_the_mean_log_probability_of_the_trainers_pairs_is_the_objective(name, monkeypatch):
    trainer, objective = collective_problem(name, negatives=1)
    calls = blocks_of_epochs(trainer, 300, monkeypatch)
    rows, _ = random_model(trainer, np.random.default_rng(1))
    rows *= 2
    models = [tables_at(trainer, rows, domain) for domain in (0, 1)]
    log_probabilities = []
    for packed, starts, domains, *_ in calls:
        for first, domain in zip(starts, domains, strict=True):
            queries = Queries(packed.items[first : first + BLOCK])
            codes = packed.actions[first : first + BLOCK]
            if name == "likelihood" and domain == 1:
                action = np.where(codes < 0, ~codes, codes)
                log_probabilities.append(models[1].log_joint(queries, action, np.where(codes < 0, -1, 1)))
            else:
                log_probabilities.append(models[domain].log_conditional(queries, codes))
    assert np.mean(log_probabilities) == pytest.approx(objective(rows), abs=0.015)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["likelihood", "value"])
def test_epochs_follow_the_gradient_of_the_objective(name, monkeypatch):
    """With the trainer's own pairs and noise, and the default loss. Sampling leaves some error."""
    trainer, objective = collective_problem(name, negatives=100)
    calls = blocks_of_epochs(trainer, 100, monkeypatch)
    rows, is_parameter = random_model(trainer, np.random.default_rng(1))
    pair_count = BLOCK * sum(len(starts) for _, starts, *_ in calls)
    mean_gradient = sum(twin_gradient(trainer, rows, blocks)[0] for blocks in calls) / pair_count
    exact = numeric_gradient(objective, rows, is_parameter)
    for domain in (0, 1):
        shape = trainer.shape
        columns = [*(domain * shape.width + np.arange(DIM)), shape.extras_start + BIAS + domain]
        error = np.linalg.norm((mean_gradient - exact)[:, columns])
        assert error < 0.12 * np.linalg.norm(exact[:, columns])


def pairs_given_to_the_trainer(method, monkeypatch):
    """Learn from a small log, and return it with the pairs that were trained on."""
    rng = np.random.default_rng(0)
    names = np.array(list("abcde"))
    table = pd.DataFrame(
        {
            "item": rng.choice(names, 200),
            "action": rng.choice(names, 200),
            "reward": rng.choice([-1, 1], 200, p=[0.7, 0.3]),
            "propensity": rng.uniform(0.15, 0.3, 200),
        }
    )
    trainers = []
    monkeypatch.setattr(Trainer, "epoch", lambda trainer: trainers.append(trainer))
    op.learn(op.read_log(table), method=method, l2=1e-3, epochs=1, test=0, threads=1)
    (pairs,) = trainers[-1].domains
    return table, pairs


def test_nce_likelihood_trains_on_each_row_with_its_reward(monkeypatch):
    table, pairs = pairs_given_to_the_trainer("nce-likelihood", monkeypatch)
    assert pairs.reward.tolist() == table["reward"].tolist()
    assert pairs.weight is None


def test_nce_value_weighs_each_row_by_its_shifted_reward_over_its_propensity(monkeypatch):
    table, pairs = pairs_given_to_the_trainer("nce-value", monkeypatch)
    expected = (table["reward"] + 1) / 2 / table["propensity"]
    assert pairs.weight == pytest.approx(expected.to_numpy(), abs=1e-5)
    assert pairs.reward is None
