"""Single decisions and slates of embeddings, and `exclude` for every policy."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from worlds import shop

import offpolicy as op
from offpolicy.models.scoring.embedding import Queries
from offpolicy.policies import urn


@cache
def recommender(kind):
    rng = np.random.default_rng(0)
    scenes = [20 * rng.integers(5) + rng.choice(20, 8, replace=kind == "repeats") for _ in range(400)]
    demos = [set(items) if kind == "baskets" else items.tolist() for items in scenes]
    temperature = 0.01 if kind == "greedy" else None
    return op.learn(demos=demos, l2=1e-3, dim=8, epochs=6, temperature=temperature, threads=1).policy


@pytest.mark.parametrize("kind", ["sequences", "repeats", "baskets", "greedy"])
def test_decide_draws_what_sample_draws(kind, monkeypatch):
    monkeypatch.setattr(urn, "GROUP", 16)
    policy = recommender(kind)
    rng = np.random.default_rng(1)
    for seed in range(25):
        context = {
            "item": str(rng.integers(105)),
            "history": list(map(str, rng.integers(105, size=seed % 7 * 3))),
        }
        if seed % 2:
            context["eligible"] = list(map(str, rng.choice(100, 30, replace=False)))
        if seed % 3:
            context["exclude"] = "|".join(map(str, rng.integers(105, size=5)))
        options = {"explore": seed % 4 / 4, "top": [None, 1, 6][seed % 5 % 3]}
        drawn = policy.sample([context], seed, **options)
        with monkeypatch.context() as patched:
            patched.setattr("offpolicy.api.deciding.Predictor", None)  # so it must take the fast path
            choice = policy.decide(context, seed=seed, **options)
        assert list(choice.actions or [choice.action]) == drawn["action"].to_pylist()
        propensities = choice.propensities or [choice.propensity]
        assert propensities == pytest.approx(drawn["probability"].to_pylist(), rel=1e-3)


def test_links_add_the_same_to_one_row_a_batch_and_eligible_items(monkeypatch):
    tables = recommender("repeats")._saved.policy.scorer.tables
    rng = np.random.default_rng(0)
    queries = Queries(rng.integers(-1, 100, 9), rng.integers(-1, 100, (9, 40)))
    eligible = rng.integers(100, size=(9, 7))
    whole = tables.scores(queries, None)
    for most in (2000, 10):  # a small catalogue is made dense, and a large one is not
        monkeypatch.setattr("offpolicy.models.scoring.links.LINKS_PER_ROW", most)
        assert tables.scores(queries, eligible) == pytest.approx(
            np.take_along_axis(whole, eligible, 1), abs=1e-4
        )
    assert tables.scores(queries[3:4], None) == pytest.approx(whole[3:4], abs=1e-4)


def test_the_urn_draws_by_its_propensities():
    scores = np.log(np.array([4, 3, 2, 1, 50], np.float32))
    rng = np.random.default_rng(0)
    pairs = {}
    for _ in range(4000):
        drawing = urn.Urn(scores.copy(), 1.0, np.array([4]))
        (first, chance), (second, next_chance) = (drawing.take(rng.random(), 0.2) for _ in range(2))
        pairs.setdefault((first, second), []).append(chance * next_chance)
    assert len(pairs) == 12
    assert pairs[0, 1][0] == pytest.approx((0.8 * 0.4 + 0.05) * (0.8 * 0.5 + 0.2 / 3))
    for chances in pairs.values():
        assert len(chances) / 4000 == pytest.approx(chances[0], abs=0.02)


@pytest.mark.parametrize(
    "policy",
    [
        lambda: op.learn(op.read_log(shop(600)), method="dr", test=0).policy,
        lambda: op.as_policy(lambda rows: [[3, 2, 1, 0]] * len(rows), actions=["007", "NA", "c", "d"]),
    ],
)
def test_exclude_is_like_leaving_an_action_out_of_eligible(policy):
    policy = policy()
    contexts = pd.DataFrame({"x": [-1.0, 0.0, 1.0], "y": 0.5, "city": "Oslo"})
    for excluded in policy.actions:
        others = "|".join(name for name in policy.actions if name != excluded)
        expected = policy.predict_proba(contexts.assign(eligible=others))
        assert policy.predict_proba(contexts.assign(Exclude=excluded)).to_numpy() == pytest.approx(
            expected.to_numpy()
        )
        drawn = {
            policy.decide(contexts.iloc[0], exclude=[excluded], explore=1, seed=seed).action
            for seed in range(20)
        }
        assert drawn == set(policy.actions) - {excluded}


def test_both_ways_to_exclude_add_up_and_may_not_leave_nothing():
    policy = recommender("sequences")
    assert policy.decide({"item": 1, "exclude": "2|3"}, [2, 3, 4, 5], exclude=[4]).action == "5"
    with pytest.raises(op.InputError, match='Row 1: "exclude" leaves no action'):
        policy.decide({"item": 1}, [2, 3], exclude="2|3")
    with pytest.raises(op.InputError, match='Row 2: "exclude" leaves no action'):
        policy.top({"item": [1, 1], "exclude": [[], list(range(100))]})


def test_a_seen_item_is_taken_only_when_nothing_else_is_eligible():
    policy = recommender("sequences")
    context = {"item": 1, "history": [2]}
    assert policy.decide(context, [1, 2, 77], top=3).actions == ("77",)
    assert policy.decide(context, [2]).action == "2"
