"""The linear learners' objectives against their formulas, and their gradients against finite differences."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax
from worlds import ACTION_FEATURES, shop, tags

import offpolicy as op
from offpolicy.data.workers import LocalShards, Threads
from offpolicy.learning.linear.dr import DoublyRobustRisk
from offpolicy.learning.linear.risk import DIVERGENCES, CounterfactualRisk
from offpolicy.models.encoding.rows import Encoding
from offpolicy.models.fitting import training
from offpolicy.models.fitting.families import OneRightAction, RewardScale
from offpolicy.models.scoring.linear import Linear, WeightLayout

STRATA = np.array([0, 1])
SETTINGS = {"centre": 0.4, "scale": 0.5, "clip": 2.0, "variance_penalty": 1.5}
OBJECTIVES = {
    "crm": CounterfactualRisk(STRATA * 0, **SETTINGS),
    **{name: CounterfactualRisk(STRATA, **SETTINGS, divergence=kind) for name, kind in DIVERGENCES.items()},
    "dr": DoublyRobustRisk(0.4, 0.5, 2.0, 1.5),
    "likelihood": training.RowMean(),
    "one right action": OneRightAction(RewardScale(0, 1, True)),
}
LOGS = {
    "plain": lambda: op.read_log(shop(120)),
    "weights": lambda: op.read_log(shop(120, balanced=True).assign(n=np.arange(120) % 3 + 1), weight="n"),
    "eligible actions and action features": lambda: op.read_log(
        shop(120).pipe(lambda t: t.assign(eligible=t["action"] + "|c|d")), action_features=ACTION_FEATURES
    ),
    "label sets": lambda: op.read_log(tags(120).assign(logger=["a", "b"] * 60), label_sets=True, loss="loss"),
}


def prepared(kind, objective):
    """Return the objective as a function of the weights, a random point, the rows, and a reward model."""
    log, rng = LOGS[kind]()._data, np.random.default_rng(0)
    rows = log.sample(1000, log.everything, 0)
    encoding = Encoding.fit(log, rows, log.kinds)
    encoding = replace(encoding, action_features=encoding.action_features.astype(float))
    data = encoding.decisions(rows, np.zeros(len(rows), int))
    data = replace(data, x=data.x.astype(float))
    form = WeightLayout.of(data.inputs)
    scores = len(encoding.actions) if log.space.is_enumerable else len(encoding.actions) + 1
    model = Linear(0.2 * rng.normal(size=(scores, data.x.shape[1])))
    shards = [one for part in (data[:50], data[50:]) for one in training.shards_of(part, model)]
    loss = training.loss_of(objective, form, LocalShards(shards, Threads(1)))
    return loss, 0.3 * rng.normal(size=form.size), data, model


@pytest.mark.parametrize("name", OBJECTIVES)
@pytest.mark.parametrize("kind", LOGS)
def test_gradient(name, kind):
    loss, point, *_ = prepared(kind, OBJECTIVES[name])
    numeric = [(loss(point + step)[0] - loss(point - step)[0]) / 2e-6 for step in 1e-6 * np.eye(len(point))]
    assert loss(point)[1] == pytest.approx(numeric, abs=1e-6)
    assert np.abs(numeric).max() > 1e-3


@pytest.mark.parametrize("name", ["crm", *DIVERGENCES])
def test_equation_13(name):
    loss, point, data, _ = prepared("plain", OBJECTIVES[name])
    probability = softmax(data.x @ point.reshape(4, -1).T, axis=1)[np.arange(120), data.action]
    weight = probability / data.propensity
    u = (0.4 - data.reward) / 0.5 * np.minimum(weight, 2)
    assert 0.05 < np.mean(weight > 2) < 0.5
    sides = [data.logger >= 0] if name == "crm" else [data.logger == k for k in STRATA]
    n, g, eq8 = np.array([(side.sum(), u[side].mean(), u[side].var(ddof=1)) for side in sides]).T

    def eq12(weights):
        return np.array([((u[s] / weights[s].mean() - u.mean()) ** 2).sum() / (s.sum() - 1) for s in sides])

    as_printed, clipped = eq12(weight), eq12(np.minimum(weight, 2))
    p = n / {"empirical": eq8, "unclipped": as_printed, "self-normalized": clipped}.get(
        name, np.maximum(eq8, clipped)
    )
    p /= p.sum()
    assert loss(point)[0] == pytest.approx(p @ g + 1.5 * np.sqrt(p**2 @ (eq8 / n)), rel=1e-5)


def test_doubly_robust_value():
    loss, point, data, model = prepared("plain", OBJECTIVES["dr"])
    policy = softmax(data.x @ point.reshape(4, -1).T, axis=1)
    predicted = data.x @ model.own.T
    taken = (np.arange(120), data.action)
    weight = np.minimum(policy[taken] / data.propensity, 2)
    values = (policy * predicted).sum(axis=1) + weight * (data.reward - predicted[taken])
    assert loss(point)[0] == pytest.approx((1.5 * values.std() / np.sqrt(120) - values.mean() + 0.4) / 0.5)


def test_two_passes_equal_one(monkeypatch):
    loss, point, *_ = prepared("plain", OBJECTIVES["guarded"])
    monkeypatch.setattr(training, "REMEMBERED_CELLS", 0)
    assert prepared("plain", OBJECTIVES["guarded"])[0](point)[1] == pytest.approx(loss(point)[1])
