"""What a loop learns, judged by the true rewards of simulated worlds."""

from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import offpolicy as op
from offpolicy.online.model import learner
from offpolicy.online.model.posterior import Evidence, Posterior, Prior

HOUR = 3600
START = 1.78e9


def play(loop, world, rounds, first=0, seed=0):
    """Return each round's true mean reward. `world(rng, n)` gives contexts and a table of mean rewards."""
    rng, means = np.random.default_rng([seed, first]), []
    for number in range(first, first + rounds):
        contexts, truth = world(rng, number)
        chosen = loop.sample(contexts, time=START + number * HOUR).to_pandas()
        mean = truth.to_numpy()[np.arange(len(truth)), truth.columns.get_indexer(chosen.action)]
        loop.reward(chosen.id[rng.random(len(mean)) < mean], 1, time=START + number * HOUR)
        loop.update(time=START + (number + 1) * HOUR)
        means.append(mean.mean())
    return means


def two_kinds(is_first):
    return pd.DataFrame({"a": np.where(is_first, 0.7, 0.1), "b": np.where(is_first, 0.1, 0.7)})


WORDS = [f"word{k}" for k in range(80)]
MONDAY = datetime(2026, 3, 2)
FEATURES = {
    "number": lambda rng, first: rng.normal() + 4 * first,
    "bent number": lambda rng, first: (
        rng.uniform(-1, 1) if first else rng.choice([-2, 2]) + rng.uniform(-1, 1)
    ),
    "number as text": lambda rng, first: f"${1000 + 5000 * first + rng.integers(900):,}.00",
    "missing number": lambda rng, first: None if first else rng.normal(),
    "flag": lambda rng, first: bool(first),
    "category": lambda rng, first: rng.choice(["Oslo", " OSLO"] if first else ["Lima", "Pune"]),
    "text": lambda rng, first: " ".join([*rng.choice(WORDS, 4), "cheap" if first else "warm"]),
    "list": lambda rng, first: [*rng.choice(WORDS, rng.integers(3)), "red" if first else "blue"],
    "vector": lambda rng, first: rng.normal(size=8) + 2 * first,
    "wide vector": lambda rng, first: rng.normal(size=220) + first,
    "integer code": lambda rng, first: 2 * int(rng.integers(6)) + int(first),
    "two that interact": lambda rng, first: {"x": (x := rng.normal()), "y": "uv"[int((x > 0) == first)]},
    "nested": lambda rng, first: {"user": {"new": int(first)}},
    "date": lambda rng, first: MONDAY + timedelta(days=int(rng.integers(50)), hours=(6 if first else 18)),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", FEATURES)
def test_every_kind_of_feature_is_learned(kind, tmp_path):
    def world(rng, _):
        is_first = rng.random(400) < 0.5
        return [{"f": FEATURES[kind](rng, first)} for first in is_first], two_kinds(is_first)

    with op.Loop(tmp_path / "a.journal", actions="a,b", window="1h", seed=0) as loop:
        means = play(loop, world, 4)
    assert means[0] < 0.45 and means[-1] > 0.62
    assert op.check(tmp_path / "a.journal").rows == 1600


@pytest.mark.slow
def test_a_feature_that_comes_later_is_taken_up_and_junk_does_no_harm(tmp_path):
    junk = [1e30, -1e30, "n/a", None, [1, "a"], "1e999", "inf", True]

    def world(rng, number):
        is_first = rng.random(800) < 0.5
        noise = [junk[k % 8] if number > 2 and k < 16 else rng.normal() for k in range(800)]
        contexts = [{"noise": cell, "user_id": int(rng.integers(1e9))} for cell in noise]
        for context, first in zip(contexts, is_first, strict=True) if number >= 4 else ():
            context["plan"] = "gold" if first else "free"
        return contexts, two_kinds(is_first)

    with op.Loop(tmp_path / "a.journal", actions="a,b", window="1h", seed=0) as loop:
        means = play(loop, world, 8)
        assert loop.status().fault is None
    assert means[3] < 0.45 and means[-1] > 0.66


@pytest.mark.slow
@pytest.mark.parametrize(
    "reward",
    [
        lambda rng, good: (rng.random(len(good)) < 0.2) * rng.lognormal(3 + good, 0.7),
        lambda rng, good: 1e6 + good + rng.normal(size=len(good)),
        lambda rng, good: -rng.exponential(3 - 2 * good),
        lambda rng, good: np.where(rng.random(len(good)) < 0.3 + 0.4 * good, 1, -1),
        lambda rng, good: np.where(good, 100 * (rng.random(len(good)) < 0.05), 1),
    ],
    ids=["revenue", "far from 0", "costs", "plus or minus", "a jackpot beats a steady trickle"],
)
def test_rewards_that_are_not_clicks(reward, tmp_path):
    rng = np.random.default_rng(0)
    with op.Loop(tmp_path / "a.journal", actions="a,b", window="1h", seed=0) as loop:
        for number in range(6):
            x = rng.normal(size=1200)
            chosen = loop.sample({"x": x}, time=START + number * HOUR).to_pandas()
            good = ((chosen.action == "a") == (x > 0)).to_numpy()
            rewards = reward(rng, good).astype(float)
            rewards[0] = 1e30 if number == 3 else rewards[0]  # a caller's mistake
            loop.reward(chosen.id, rewards, time=START + number * HOUR)
            loop.update(time=START + (number + 1) * HOUR)
    assert good.mean() > 0.8


@pytest.mark.slow
def test_a_new_action_is_tried_at_once_and_a_withdrawn_one_is_dropped(tmp_path, monkeypatch):
    monkeypatch.setattr(learner, "IDLE_ROWS", 500)

    def world(offered):
        truth = pd.DataFrame([{"a": 0.1, "b": 0.13, "c": 0.07, "new": 0.25}] * 1000)
        return lambda rng, _: ({"x": rng.normal(size=1000), "eligible": [offered] * 1000}, truth)

    with op.Loop(tmp_path / "a.journal", window="1h", seed=0) as loop:
        play(loop, world("a|b|c"), 5)
        means = play(loop, world("a|b|new"), 4, first=5)
        assert loop.status().timeline[5].actions["new"].share > 0.08
        assert means[2] > 0.22
        loop.decide({"x": 0}, ["a"])
        assert "c" not in loop._decider.ensemble.actions


@pytest.mark.slow
def test_it_follows_a_change_of_tastes(tmp_path):
    def world(rng, number):
        x = rng.normal(size=1000)
        return {"x": x}, two_kinds((x > 0) == (number < 15)) / 3

    with op.Loop(tmp_path / "a.journal", actions="a,b", window="1h", seed=0) as loop:
        means = play(loop, world, 21)
    assert means[14] > 0.22 and means[15] < 0.05 and min(means[19:]) > 0.2


@pytest.mark.slow
def test_a_clear_winner_stays_while_all_rewards_swing(tmp_path):
    def world(rng, number):
        level = 1 + 0.6 * np.sin(number)
        return {"x": rng.normal(size=800)}, level * pd.DataFrame([{"a": 0.1, "b": 0.06, "c": 0.06}] * 800)

    with op.Loop(tmp_path / "a.journal", actions="a,b,c", window="1h", seed=0) as loop:
        play(loop, world, 30)
        shares = [period.actions["a"].share for period in loop.status().timeline[8:]]
    assert np.mean(shares) > 0.85


@pytest.mark.slow
def test_action_features_place_actions_that_were_never_tried(tmp_path):
    size = np.random.default_rng(0).normal(size=60)
    names = np.array([f"item{k}" for k in range(60)])

    def world(offered):
        def contexts_and_truth(rng, _):
            x = rng.normal(size=1000)
            truth = pd.DataFrame(expit(-1 + np.outer(x, size)), columns=names)
            return {"x": x, "eligible": ["|".join(offered)] * 1000}, truth

        return contexts_and_truth

    def on_new_actions(name, **options):
        with op.Loop(tmp_path / name, window="1h", seed=0, **options) as loop:
            play(loop, world(names[:40]), 3)
            return play(loop, world(names[40:]), 1, first=3)[0]

    assert on_new_actions("a.journal", action_features={"action": names, "size": size}) > 0.5
    assert on_new_actions("b.journal") < 0.36


@pytest.mark.slow
@pytest.mark.parametrize("form", ["columns", "object", "list"])
def test_per_action_features(form, tmp_path):
    def world(rng, _):
        fit = pd.DataFrame(rng.random((500, 3)), columns=list("abc"))
        contexts = {
            "columns": fit.add_prefix("fit_"),
            "object": [{"fit": row} for row in fit.to_dict("records")],
            "list": {"fit": fit.to_numpy().tolist()},
        }
        return contexts[form], fit

    with op.Loop(tmp_path / "a.journal", actions="a,b,c", window="1h", per_action="fit", seed=0) as loop:
        assert play(loop, world, 3)[-1] > 0.72
    assert op.check(op.read_log(tmp_path / "a.journal", per_action="fit")).features == {"fit": "per-action"}


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["number", "category", "text", "list", "vector", "date"])
def test_it_starts_from_a_log(kind, tmp_path):
    def world(rng, _, size=300):
        is_first = rng.random(size) < 0.5
        return pd.DataFrame({"f": [FEATURES[kind](rng, first) for first in is_first]}), two_kinds(is_first)

    rng = np.random.default_rng(1)
    contexts, truth = world(rng, 0, 1500)
    action = rng.integers(2, size=1500)
    loss = rng.random(1500) > truth.to_numpy()[np.arange(1500), action]
    log = op.read_log(contexts.assign(action=np.take(["a", "b"], action), reward=1 - loss), propensity=0.5)
    with op.Loop(tmp_path / "a.journal", actions="a,b", window="1h", start=log, seed=0) as loop:
        assert min(play(loop, world, 2)) > 0.64


def test_the_posterior_is_that_of_the_whole_model():
    """The oracle solves for the shared weights and every action's own at once."""
    rng, actions, width = np.random.default_rng(0), 4, 3
    x = rng.normal(size=(actions, 5, width))
    evidence = Evidence(x.transpose(0, 2, 1) @ x, rng.normal(size=(actions, width)))
    features = np.column_stack([np.ones(actions), rng.normal(size=actions)])
    prior = Prior.first([("", "constant"), ("", "baseline"), ("x", "line")])
    mean, variance = prior.shared(2)
    lift = np.kron(features, np.eye(width))
    prior_precision = np.linalg.inv(lift * variance.ravel() @ lift.T + np.diag(np.tile(prior.own, actions)))
    curvature = np.einsum("kl,kij->kilj", np.eye(actions), evidence.curvature).reshape(actions * width, -1)
    covariance = np.linalg.inv(prior_precision + curvature)
    expected = covariance @ (evidence.pull.ravel() + prior_precision @ lift @ mean.ravel())

    posterior = Posterior(evidence, prior, features)
    assert posterior.mean.ravel() == pytest.approx(expected)
    draws = posterior.deviations(100_000, rng)[0].reshape(actions * width, -1)
    assert np.cov(draws) == pytest.approx(covariance, abs=0.01)


ODD_VALUES = [
    *(
        None,
        "",
        " ",
        "n/a",
        "inf",
        "1e999",
        "#DIV/0!",
        "\0",
        "é\ud800",
        "01/02/2024",
        "13/13/2024",
        "a|b",
        "[1, 2",
    ),
    *("2026-03-01 10:00 IST", "9999-12-31", True, 0, -1e30, 1e30, 1e-300, 10**25),
    *([], [None], [1, "a"], [1e30] * 3, ["a"] * 3, {}, {"a": 1}, {"a": [None]}),
]


@pytest.mark.slow
@pytest.mark.parametrize("odd_share", [0.02, 1])
def test_no_value_that_is_accepted_stops_deciding_or_learning(odd_share, tmp_path):
    """Each kind of feature is learned first, unless all values are odd. Those come alone and in batches."""
    kinds = [kind for kind in FEATURES if kind != "wide vector"]

    def world(rng, _):
        is_first = rng.random(150) < 0.5
        contexts = [{kind: FEATURES[kind](rng, first) for kind in kinds} for first in is_first]
        for context in contexts:
            odd = {kind: ODD_VALUES[rng.integers(len(ODD_VALUES))] for kind in [*kinds, "price.a"]}
            context.update((kind, value) for kind, value in odd.items() if rng.random() < odd_share)
        return contexts, two_kinds(is_first)

    with op.Loop(tmp_path / "a.journal", "a,b", window="1h", per_action="price", seed=0) as loop:
        means = play(loop, world, 3)
        for value in ODD_VALUES:
            assert 0 < loop.decide(dict.fromkeys([*kinds, "price.a"], value), time=START).propensity < 1
        play(loop, world, 1, first=3)
        assert loop.status().fault is None and (odd_share == 1 or means[-1] > 0.6)
    assert op.check(tmp_path / "a.journal").rows == 600 + len(ODD_VALUES)
